"""Reading statements, loops apart."""

import abc
import ast
import functools
import operator
from collections.abc import Sequence

import numpy

from minipy.compiler.graph.nodes import BOOL, Const
from minipy.compiler.loops.reading.calls import Calls
from minipy.compiler.loops.reading.expressions import OPERATORS
from minipy.compiler.loops.reading.paths import Ended, Frame
from minipy.compiler.loops.reading.sequences import Described, DictView
from minipy.compiler.loops.reading.world import UNBOUND, Place, Scope, Unusable, class_of, container_kind
from minipy.compiler.loops.routine.ir import Check, Ref, Unrollable
from minipy.compiler.loops.symbolic.symbols import Form, Symbol
from minipy.compiler.loops.syntax.liveness import LoopNode
from minipy.errors import line_of

_MOST_NESTED_CALLS = 24


class Statements(Calls):
    """The part of the reader that executes."""

    depth = 0

    @abc.abstractmethod
    def loop(self, node: LoopNode) -> None:
        """Read an inner loop."""

    def run(self, statements: Sequence[ast.stmt]) -> None:
        """Read a block."""
        for node in statements:
            outer, line = (
                self.builder.line,
                line_of(self.frame.scope.code, getattr(node, "lineno", 0) or self.frame.scope.code.co_firstlineno),
            )
            self.builder.line = line
            try:
                self._execute(node)
            except Unrollable as error:
                error.line = error.line or line
                raise
            finally:
                self.builder.line = outer

    def _execute(self, node: ast.stmt) -> None:
        match node:
            case ast.Expr():
                self.evaluate(node.value)
            case ast.Assign():
                value = self.evaluate(node.value)
                for target in node.targets:
                    self.assign(target, value)
            case ast.AnnAssign():
                if node.value is not None:
                    self.assign(node.target, self.evaluate(node.value))
            case ast.AugAssign():
                self._augment(node)
            case ast.If():
                self._branch(node)
            case ast.For() | ast.While():
                self.loop(node)
            case ast.Break() | ast.Continue():
                jumps = self.frame.loops[-1]
                (jumps.breaks if isinstance(node, ast.Break) else jumps.continues).append(self.here())
                raise Ended
            case ast.Return():
                self._return(node.value and self.evaluate(node.value))
            case ast.Raise() if any(self.frame.mark()):  # other paths have jumped past it, as out of a search
                self.builder.emit(Check(Const.of(True, BOOL), f"it raises an exception ({self.builder.line})"))
                raise Ended
            case ast.Assert():
                self._require(self.test(node.test))
            case ast.FunctionDef() if not node.decorator_list:
                self.world.values[self.world.variable(self.scope, node.name)] = self.closure(node)
            case ast.Delete() if all(isinstance(target, ast.Name) for target in node.targets):
                for target in node.targets:
                    self.evaluate(target)
                    self.assign(target, UNBOUND)
            case ast.With() if all(map(self._silences_numpy, node.items)):
                self.run(node.body)
            case ast.Try() if not node.finalbody:  # a trip that raises is Python's, and so is its handler
                self.run([*node.body, *node.orelse])
            case ast.Pass() | ast.Global() | ast.Nonlocal():
                pass
            case _:
                raise Unrollable(f"it has a `{type(node).__name__.lower()}` statement")

    def _silences_numpy(self, item: ast.withitem) -> bool:
        call = item.context_expr
        if item.optional_vars or not isinstance(call, ast.Call) or call.args:
            return False
        return self.evaluate(call.func) is numpy.errstate and all(
            getattr(k.value, "value", "") == "ignore" for k in call.keywords
        )

    def _require(self, test: Ref | bool) -> None:
        if isinstance(test, Ref):
            self.builder.check(self.builder.map("logical_not", (test,), BOOL), "an assertion fails")
        elif not test:
            raise Unrollable("an assertion fails")

    def _branch(self, node: ast.If) -> None:
        test = self.test(node.test)
        if isinstance(test, Ref):
            arms = [functools.partial(self.run, block) for block in (node.body, node.orelse)]
            self.fork(test, arms, self.frame.scope.analysis.after.get(node))
        else:
            self.run(node.body if test else node.orelse)

    def _return(self, value: object) -> None:
        self.world.values[self.world.slot(Place.VARIABLE, self.frame.scope)] = value
        self.frame.returns.append(self.here())
        raise Ended

    def enter(self, scope: Scope, arguments: dict[str, object]) -> object:
        if self.depth >= _MOST_NESTED_CALLS:
            raise Unrollable(f"its calls nest over {_MOST_NESTED_CALLS} deep")
        world, around, outer = self.world, self.builder.block, (self.frame, self.inner)
        world.made[id(scope)] = scope
        world.values.update((world.slot(Place.VARIABLE, scope, name), x) for name, x in arguments.items())
        self.frame, self.inner, self.depth = Frame(scope), None, self.depth + 1
        try:
            try:
                self.run(scope.analysis.body)
                self._return(None)
            except Ended:
                if not self.frame.returns:
                    raise Unrollable("a function never returns") from None
                self.join(self.frame.returns, around, True, frozenset())
        finally:
            (self.frame, self.inner), self.depth = outer, self.depth - 1
        result = world.values[world.slot(Place.VARIABLE, scope)]
        self.forget(scope, frozenset(scope.analysis.captured) if _holds_closure(result) else frozenset())
        if type(result) is Unusable:
            raise Unrollable(result.reason)
        return result

    def assign(self, target: ast.expr, value: object) -> None:
        if isinstance(value, Described | DictView) and not isinstance(target, ast.Tuple | ast.List):
            raise Unrollable("it keeps an iterator or a view of a dict, which changes as it is used")
        match target:
            case ast.Name():
                self.world.values[self.world.variable(self.scope, target.id)] = value
            case ast.Attribute():
                self.set_attribute(self.evaluate(target.value), target.attr, value)
            case ast.Subscript():
                self.setitem(self.evaluate(target.value), self.evaluate(target.slice), value)
            case ast.Tuple() | ast.List():
                self._unpack(target.elts, self.items(value))

    def _unpack(self, targets: Sequence[ast.expr], values: list[object]) -> None:
        for k, target in enumerate(targets):
            if isinstance(target, ast.Starred) and len(values) >= len(targets) - 1:
                rest = slice(k, len(values) - (len(targets) - 1 - k))
                values[rest] = [self.world.make(list, tuple(values[rest]))]
        if len(values) != len(targets):
            raise Unrollable("it unpacks the wrong number of values")
        for target, value in zip(targets, values, strict=True):
            self.assign(target.value if isinstance(target, ast.Starred) else target, value)

    def _augment(self, node: ast.AugAssign) -> None:
        target, function = node.target, OPERATORS[type(node.op)]
        if isinstance(target, ast.Name):
            old, store = self.evaluate(target), functools.partial(self.assign, target)
        elif isinstance(target, ast.Attribute):
            owner = self.evaluate(target.value)
            old, store = self.attribute(owner, target.attr), functools.partial(self.set_attribute, owner, target.attr)
        else:
            owner, key = self.evaluate(target.value), self.evaluate(target.slice)
            old, store = self.getitem(owner, key), functools.partial(self.setitem, owner, key)
        value = self.evaluate(node.value)
        if isinstance(old, Symbol) and old.form is Form.ARRAY and function is not operator.matmul:
            self.algebra.update(function, old, self.world.resolved(value))
        elif container_kind(old) is list and function is operator.add and not isinstance(value, Symbol):
            self.call(self.attribute(old, "extend"), (value,), {})
        elif isinstance(old, Symbol) and old.form is Form.ARRAY:
            raise Unrollable("it takes a matrix product in place")
        elif hasattr(class_of(old), name := f"__i{function.__name__.rstrip('_')}__"):
            old = self.special(old, name, value)
        else:
            old = self.operate(function, old, value)
        store(old)


def _holds_closure(result: object) -> bool:
    """Tell whether a function's result may keep its variables in use."""
    return any(map(_holds_closure, result)) if isinstance(result, tuple) else not isinstance(result, Symbol)
