"""Reading expressions."""

import abc
import ast
import contextlib
import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

from minipy.array.values import Scalar, host
from minipy.compiler.graph.nodes import BOOL
from minipy.compiler.loops.reading import sparse
from minipy.compiler.loops.reading.labels import Variant, is_label, tag_of
from minipy.compiler.loops.reading.objects import Objects, is_plain
from minipy.compiler.loops.reading.sheets import Row
from minipy.compiler.loops.reading.world import Place, Scope, Unusable, class_of, container_kind, is_users_class
from minipy.compiler.loops.routine.ir import Ref, Unrollable, tried
from minipy.compiler.loops.symbolic import ragged
from minipy.compiler.loops.symbolic.symbols import Form, Symbol, form_of, is_number
from minipy.compiler.loops.syntax.liveness import bound_names
from minipy.compiler.loops.syntax.source import Definition

T = TypeVar("T")

OPERATORS: dict[type[ast.AST], Callable[..., object]] = {
    **{ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: operator.truediv},
    **{ast.FloorDiv: operator.floordiv, ast.Mod: operator.mod, ast.Pow: operator.pow, ast.MatMult: operator.matmul},
    **{ast.LShift: operator.lshift, ast.RShift: operator.rshift},
    **{ast.BitAnd: operator.and_, ast.BitOr: operator.or_, ast.BitXor: operator.xor},
    **{ast.Lt: operator.lt, ast.LtE: operator.le, ast.Gt: operator.gt, ast.GtE: operator.ge},
    **{ast.Eq: operator.eq, ast.NotEq: operator.ne},
    **{ast.USub: operator.neg, ast.UAdd: operator.pos, ast.Invert: operator.invert},
}


@dataclass(eq=False)
class Closure:
    """A function that the body defines."""

    node: Definition
    scope: Scope
    defaults: dict[str, object]


def _is_object(x: object) -> bool:
    """Tell whether the user's class says what operators do to a value."""
    return is_users_class(class_of(x)) and not isinstance(x, tuple) and not is_plain(x)


class Expressions(Objects):
    """The part of the reader that evaluates. `inner` is the comprehension that it is in, if any."""

    inner: Scope | None = None

    @property
    def scope(self) -> Scope:
        return self.inner or self.frame.scope

    @abc.abstractmethod
    def assign(self, target: ast.expr, value: object) -> None:
        """Bind a target."""

    @abc.abstractmethod
    def called(self, node: ast.Call) -> object:
        """Return the value of a call."""

    def evaluate(self, node: ast.expr) -> object:
        """Return the value of an expression."""
        match node:
            case ast.Constant():
                return node.value
            case ast.Name():
                return self.world.read(self.world.variable(self.scope, node.id))
            case ast.BinOp():
                return self.operate(OPERATORS[type(node.op)], self.evaluate(node.left), self.evaluate(node.right))
            case ast.UnaryOp(op=ast.Not()):
                return self._negated(self.test(node.operand))
            case ast.UnaryOp():
                return self.operate(OPERATORS[type(node.op)], self.evaluate(node.operand))
            case ast.Attribute():
                return self.attribute(self.evaluate(node.value), node.attr)
            case ast.Subscript():
                return self.getitem(self.evaluate(node.value), self.evaluate(node.slice))
            case ast.Slice():
                return slice(*(part and self.evaluate(part) for part in (node.lower, node.upper, node.step)))
            case ast.Call():
                return self.called(node)
            case ast.Tuple():
                return tuple(self.spread(node.elts))
            case ast.List():
                return self.world.make(list, tuple(self.spread(node.elts)))
            case ast.Dict():
                pairs: list[tuple[object, object]] = []
                for k, v in zip(node.keys, node.values, strict=True):
                    first = self.evaluate(k or v)
                    pairs += [(first, self.evaluate(v))] if k else self.entries([first], {}).items()
                return self.new_dict(pairs)
            case ast.JoinedStr():
                return "".join(str(self.evaluate(part)) for part in node.values)
            case ast.FormattedValue(conversion=-1):
                value, form = self.evaluate(node.value), node.format_spec
                return self.text(format, value, self.evaluate(form) if form else "")
            case ast.Compare() if (found := self._label_test(node)) is not None:
                return found
            case ast.Compare():
                return self._compared(self.evaluate(node.left), node.ops, node.comparators)
            case ast.BoolOp():
                return self._chained(node.values, isinstance(node.op, ast.And), self.evaluate)
            case ast.IfExp():
                arms = (functools.partial(self.evaluate, arm) for arm in (node.body, node.orelse))
                return self.choose(self.test(node.test), *arms)
            case ast.NamedExpr() if self.inner is None:
                self.assign(node.target, value := self.evaluate(node.value))
                return value
            case ast.Lambda():
                return self.closure(node)
            case ast.ListComp():
                return self.world.make(list, tuple(self.comprehended(node, lambda: self.evaluate(node.elt))))
            case ast.DictComp():
                return self.new_dict(
                    self.comprehended(node, lambda: (self.evaluate(node.key), self.evaluate(node.value)))
                )  # type: ignore[arg-type]
        raise Unrollable(f"it has a {type(node).__name__}")

    @staticmethod
    def text(function: Callable[..., object], *args: object) -> object:
        """Return text that is the same in every trip, such as the key `f"W{layer}"`."""
        if all(type(x) in (str, int) for x in args):
            with contextlib.suppress(ValueError, TypeError, LookupError, AttributeError):
                if is_plain(found := function(*args)):
                    return found
        raise Unrollable("it formats text")

    def spread(self, nodes: Sequence[ast.expr]) -> Iterator[object]:
        """Yield the values of some expressions, each starred one item by item."""
        for node in nodes:
            yield from (
                self.items(self.evaluate(node.value)) if isinstance(node, ast.Starred) else (self.evaluate(node),)
            )

    def new_dict(self, pairs: Sequence[tuple[object, object]]) -> object:
        """Return a dict with constant keys."""
        if not all(is_plain(key) for key, _ in pairs):
            raise Unrollable("it makes a dict with keys that vary")
        return self.world.make(dict, dict(pairs))

    def entries(self, args: Sequence[object], kwargs: dict[str, object]) -> dict[object, object]:
        """Return the items of `dict(*args, **kwargs)`."""
        if len(args) == 1 and container_kind(args[0]) is dict:
            return {**self.world.contents(args[0]), **kwargs}  # type: ignore[dict-item]
        pairs = [self.items(pair) for x in args for pair in self.items(x)]
        if len(args) > 1 or not all(len(pair) == 2 and is_plain(pair[0]) for pair in pairs):
            raise Unrollable("it makes a dict with keys that vary")
        return {key: value for key, value in (*pairs, *kwargs.items())}

    def closure(self, node: Definition) -> Closure:
        """Return the function that a definition makes here."""
        given = node.args
        pairs = [
            *zip([*given.posonlyargs, *given.args][::-1], given.defaults[::-1], strict=False),
            *zip(given.kwonlyargs, given.kw_defaults, strict=True),
        ]
        return Closure(node, self.scope, {name.arg: self.evaluate(value) for name, value in pairs if value})

    def new_scope(self, names: frozenset[str]) -> Scope:
        """Return a scope for a comprehension."""
        outer = self.scope
        scope = Scope(names, outer.analysis, outer.code, outer.globals, parent=outer)
        self.world.made[id(scope)] = scope
        return scope

    def comprehended(
        self, node: ast.ListComp | ast.DictComp | ast.GeneratorExp, element: Callable[[], T], first: object = None
    ) -> list[T]:
        """Return the elements of a comprehension. `first` is its first iterable, if that has been evaluated."""
        found: list[T] = []

        def fill(parts: Sequence[ast.comprehension], iterable: object) -> None:
            for item in self.items(iterable):
                self.assign(parts[0].target, item)
                tests = (self.test(test) for test in parts[0].ifs)
                if all(self._constant(test) for test in tests):
                    fill(parts[1:], self.evaluate(parts[1].iter)) if parts[1:] else found.append(element())

        iterable = self.evaluate(node.generators[0].iter) if first is None else first
        outer, self.inner = self.inner, self.new_scope(bound_names(part.target for part in node.generators))
        try:
            fill(node.generators, iterable)
            if not any(isinstance(part, ast.Lambda) for part in ast.walk(node)):
                self.forget(self.inner)
        finally:
            self.inner = outer
        return found

    def forget(self, scope: Scope, kept: frozenset[str | None] = frozenset()) -> None:
        """Drop the variables of a scope that has ended."""
        values = self.world.values
        for slot in [slot for slot in values if slot.holder == id(scope) and slot.key not in kept]:
            del values[slot]

    @staticmethod
    def _constant(test: Ref | bool) -> bool:
        if isinstance(test, Ref):
            raise Unrollable("a comprehension filters on values that vary")
        return test

    # Operators

    def operate(self, function: Callable[..., object], *operands: object) -> object:
        if any(map(sparse.is_matrix, operands)):
            return sparse.operate(self.algebra, self.world, function, operands)
        name, (first, *others) = function.__name__.rstrip("_"), operands
        if _is_object(first):
            if any(class_of(x) is not class_of(first) and issubclass(class_of(x), class_of(first)) for x in others):
                raise Unrollable("it combines an object with one of a subclass")  # which Python asks first
            return self.special(first, f"__{name}__", *others)
        if others and _is_object(others[0]) and is_number(first) and form_of(first) is Form.PYTHON:
            return self.special(others[0], f"__r{name}__", first)
        if any(isinstance(x, Symbol) for x in operands):
            given = [self.world.resolved(x) for x in operands]
            if function is operator.matmul:
                return ragged.product(self.algebra, *given)
            return self.algebra.operate(function, *given)
        kinds = list(map(container_kind, operands))
        joins = function in (operator.add, operator.mul) and all(
            isinstance(x, (tuple, int)) or kind is list for x, kind in zip(operands, kinds, strict=True)
        )
        if not joins and not all(map(is_plain, operands)):
            return self.special(first, f"__{name}__", *others)
        real = (list(self.world.contents(x)) if kind else x for x, kind in zip(operands, kinds, strict=True))
        found = tried("an operator", lambda: function(*real))
        return self.world.make(list, tuple(found)) if isinstance(found, list) else self.constant(found)

    def constant(self, x: object) -> object:
        """Return what arithmetic on constants gave. minipy's booleans are stored values, and here need not be."""
        return host(x) if isinstance(x, Scalar) else x

    def _label_test(self, node: ast.Compare) -> Symbol | bool | None:
        """Return the comparison of a variant with labels that are written out, if the node is one."""
        world, left, (op, *more), right = self.world, node.left, node.ops, node.comparators[0]
        x: object = None
        if isinstance(left, ast.Name):
            x = world.values.get(world.variable(self.scope, left.id))
        elif isinstance(left, ast.Attribute) and isinstance(left.value, ast.Name):
            x = world.values.get(
                world.slot(Place.ATTRIBUTE, world.get(world.variable(self.scope, left.value.id)), left.attr)
            )
        if (
            type(x) is not Variant
            or more
            or any(isinstance(part, (ast.Call, ast.NamedExpr)) for part in ast.walk(right))
        ):
            return None
        if not isinstance(op, (ast.Eq, ast.NotEq, ast.Is, ast.IsNot, ast.In, ast.NotIn)):
            return None
        value = self.evaluate(right)
        labels = self.items(value) if isinstance(op, (ast.In, ast.NotIn)) and type(value) is not str else [value]
        if not all(map(is_label, labels)) or (type(value) is str and not isinstance(op, (ast.Eq, ast.NotEq))):
            return None
        found = self._contains(tuple(tag_of(label, world.labels) for label in labels), x.tag)
        return self._negated(found) if isinstance(op, (ast.NotEq, ast.IsNot, ast.NotIn)) else self._as_bool(found)

    def _compared(self, left: object, ops: Sequence[ast.cmpop], others: Sequence[ast.expr]) -> object:
        right, op = self.evaluate(others[0]), ops[0]
        if isinstance(op, (ast.Is, ast.IsNot)):
            if left is not right and Symbol in (type(left), type(right)) and is_number(left) and is_number(right):
                raise Unrollable("it compares values by identity")
            copies = self.algebra.aliases.frozen
            is_copy = id(left) in copies or id(right) in copies or isinstance(left, Row)
            if left is not right and class_of(left) is class_of(right) and is_copy:
                raise Unrollable("it compares objects by identity")
            result: object = (left is right) == isinstance(op, ast.Is)
        elif isinstance(op, (ast.In, ast.NotIn)):
            found = self._contains(right, left)
            result = self._negated(found) if isinstance(op, ast.NotIn) else self._as_bool(found)
        else:
            result = self.operate(OPERATORS[type(op)], left, right)
        if len(ops) == 1:
            return result
        return self.choose(self.truth(result), lambda: self._compared(right, ops[1:], others[1:]), lambda: result)

    def _contains(self, container: object, x: object) -> Ref | bool:
        if isinstance(container, (range, str, frozenset, set)) and is_plain(x):
            return x in container  # type: ignore[operator]
        if isinstance(container, (Symbol, str)):
            raise Unrollable("it searches an array")
        tests = [self.truth(self.operate(operator.eq, x, item)) for item in self.items(container)]
        varying = [test for test in tests if isinstance(test, Ref)]
        if any(test is True for test in tests) or not varying:
            return any(test is True for test in tests)
        return functools.reduce(lambda a, b: self.builder.map("logical_or", (a, b), BOOL), varying)

    # Truth

    def truth(self, x: object) -> Ref | bool:
        """Return `bool(x)`."""
        if isinstance(x, Symbol):
            return self.algebra.truth(x)
        if container_kind(x):
            return self.truth(self.length(x))
        if isinstance(x, tuple) or is_plain(x):
            return bool(x)
        name = next((name for name in ("__bool__", "__len__") if hasattr(class_of(x), name)), None)
        return name is None or self.truth(self.special(x, name))

    def test(self, node: ast.expr) -> Ref | bool:
        """Return the truth of an expression. The parts of `a and b` then need not be of one type."""
        if isinstance(node, ast.BoolOp):
            part = lambda operand: self._as_bool(self.test(operand))
            return self.truth(self._chained(node.values, isinstance(node.op, ast.And), part))
        return self.truth(self.evaluate(node))

    @staticmethod
    def _as_bool(test: Ref | bool) -> Symbol | bool:
        return Symbol(test, Form.PYTHON) if isinstance(test, Ref) else test

    def _negated(self, test: Ref | bool) -> Symbol | bool:
        return self._as_bool(self.builder.map("logical_not", (test,), BOOL) if isinstance(test, Ref) else not test)

    def _chained(self, nodes: Sequence[ast.expr], is_and: bool, evaluate: Callable[[ast.expr], object]) -> object:
        first = evaluate(nodes[0])
        if len(nodes) == 1:
            return first
        arms = lambda: self._chained(nodes[1:], is_and, evaluate), lambda: first
        return self.choose(self.truth(first), *(arms if is_and else arms[::-1]))

    def choose(self, test: Ref | bool, then: Callable[[], object], otherwise: Callable[[], object]) -> object:
        if not isinstance(test, Ref):
            return then() if test else otherwise()
        slot = self.world.slot(Place.VARIABLE, self.new_scope(frozenset()))

        def keep(arm: Callable[[], object]) -> None:
            value = arm()
            self.world.values[slot] = value

        self.fork(test, [functools.partial(keep, arm) for arm in (then, otherwise)], None)
        value = self.world.values.pop(slot)
        if type(value) is Unusable:
            raise Unrollable(value.reason)
        return value
