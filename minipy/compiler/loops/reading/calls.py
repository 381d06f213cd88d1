"""Reading a call: its arguments, and what kind of function it goes to. A user's function is read in turn."""

import abc
import ast
import collections
import copy
import dataclasses
import functools
import inspect
import types
from collections.abc import Sequence

from minipy import math as our_math
from minipy.compiler.loops.reading import instances
from minipy.compiler.loops.reading.copies import copied
from minipy.compiler.loops.reading.derivatives import TRANSFORMS, Derivative, derivative_of, differentiate
from minipy.compiler.loops.reading.draws import Draws, generator_of
from minipy.compiler.loops.reading.expressions import Closure
from minipy.compiler.loops.reading.library import Library, is_pure
from minipy.compiler.loops.reading.objects import Bound, Method, Parent
from minipy.compiler.loops.reading.sequences import (
    COMBINERS,
)
from minipy.compiler.loops.reading.tables import TAKE_AN_ARRAY
from minipy.compiler.loops.reading.world import Scope, container_kind, is_made_instance, is_simple
from minipy.compiler.loops.routine.ir import Unrollable
from minipy.compiler.loops.symbolic.symbols import Symbol
from minipy.compiler.loops.syntax.comprehensions import Comprehension, Use, can_be_function
from minipy.compiler.loops.syntax.liveness import analysis, parameters
from minipy.compiler.loops.syntax.source import Definition, is_users, source_of
from minipy.numpy._routing import conversions

_MOST_APART = 8  # items of a comprehension that are read one by one, when a loop could do it


class Calls(Library):
    """The part of the reader that calls."""

    @functools.cached_property
    def draws(self) -> Draws:
        return Draws(self)

    @abc.abstractmethod
    def enter(self, scope: Scope, arguments: dict[str, object]) -> object:
        """Return what a function's body gives."""

    @abc.abstractmethod
    def folded(self, node: Comprehension, use: Use, iterable: object, callee: object) -> object:
        """Return what a comprehension gives as a loop."""

    @abc.abstractmethod
    def tabulated(self, node: ast.ListComp, iterable: object, count: int, summed: bool) -> Symbol | None:
        """Return the items of a comprehension as an array that a loop fills, or None if they must stay apart."""

    def _list_for(self, function: object, node: ast.ListComp) -> object:
        """Return a comprehension as the first argument of a function."""
        head, found = node.generators[0], None
        iterable = self.evaluate(head.iter)
        takes_an_array = function is sum or any(function is taker for taker in TAKE_AN_ARRAY)
        is_plain_map = len(node.generators) == 1 and not head.ifs and can_be_function(node)
        if takes_an_array and is_plain_map and isinstance(count := self.length(iterable), int) and count > _MOST_APART:
            found = self.tabulated(node, iterable, count, function is sum)
        if found is not None:
            return found
        return self.world.make(list, tuple(self.comprehended(node, lambda: self.evaluate(node.elt), iterable)))

    def called(self, node: ast.Call) -> object:
        function, first = self.evaluate(node.func), node.args[0] if node.args else None
        if function is super and not node.args and self.inner is None and "__class__" in self.scope.cells:
            code = self.scope.code
            return Parent(*(self.evaluate(ast.Name(name)) for name in ("__class__", code.co_varnames[0])))  # type: ignore[arg-type]
        if isinstance(first, ast.GeneratorExp) and function in (sum, min, max, any, all, list, tuple):
            iterable = self.evaluate(first.generators[0].iter)
            count = self.length(iterable)
            is_long = not isinstance(count, int) or count > _MOST_APART or any(part.ifs for part in first.generators)
            if function in (sum, min, max) and is_long and not node.args[1:] + node.keywords and can_be_function(first):
                return self.folded(first, Use.SUM if function is sum else Use.EXTREME, iterable, function)
            before, writes = dict(self.world.values), len(self.algebra.aliases.writes)
            old = set(self.world.made)
            args = [
                tuple(self.comprehended(first, lambda: self.evaluate(first.elt), iterable)),
                *self.spread(node.args[1:]),
            ]
            if function in (any, all) and (
                len(self.algebra.aliases.writes) > writes
                or any(
                    before.get(slot) is not x and (slot.holder in old or slot.holder not in self.world.made)
                    for slot, x in self.world.values.items()
                )
            ):
                raise Unrollable("the items of `any` or `all`, which may stop early, have effects")
        elif isinstance(first, ast.ListComp):
            args = [self._list_for(function, first), *self.spread(node.args[1:])]
        else:
            args = list(self.spread(node.args))
        kwargs: dict[str, object] = {}
        for keyword in node.keywords:
            value = self.evaluate(keyword.value)
            if keyword.arg is None and container_kind(value) is not dict:
                raise Unrollable("it unpacks keywords from something other than a dict")
            pairs = [(keyword.arg, value)] if keyword.arg else self.world.contents(value).items()  # type: ignore[union-attr]
            for name, member in pairs:
                if kwargs.setdefault(name, member := self.world.inputs.imported(member)) is not member:  # type: ignore[arg-type]
                    raise Unrollable("it passes a keyword twice")
        return self.call(function, args, kwargs)

    def call(self, function: object, args: Sequence[object], kwargs: dict[str, object]) -> object:
        imported = self.world.inputs.imported
        if isinstance(function, Bound):
            if instances.is_generated(function.function):
                return instances.fill_fields(self, function, args, kwargs)  # type: ignore[func-returns-value]
            if function.function is object.__init__ and not args and not kwargs:
                return None
            return self.call(function.function, (function.owner, *args), kwargs)
        if is_made_instance(function):
            return self.call(self.attribute(function, "__call__"), args, kwargs)
        if isinstance(function, type) and is_simple(function):
            return instances.constructed(self, function, args, kwargs)
        if function is dataclasses.replace and len(args) == 1:
            return instances.replaced(self, args[0], kwargs)
        if isinstance(function, Closure):
            outer = function.scope
            scope = Scope(
                analysis(function.node).locals, analysis(function.node), outer.code, outer.globals, parent=outer
            )
            return self.enter(scope, self._bound(function.node, args, kwargs, function.defaults))
        if isinstance(function, types.FunctionType) and (is_users(function) or hasattr(function, "_readable")):
            return self._users(function, args, kwargs)
        if type(function) in (types.FunctionType, type(our_math.sqrt)) and function in our_math.ORIGINALS:
            return self._math(our_math.ORIGINALS[function], args, kwargs)
        if isinstance(function, types.FunctionType) and function.__module__ == conversions.__name__:
            return self._kept(function.__name__.removeprefix("kept_"), args)
        if isinstance(function, Method):
            return self._method(*function, args, kwargs)
        if (drawing := generator_of(function)) is not None:
            return self.draws.draw(*drawing, args, kwargs)
        if (derivative := derivative_of(function)) is not None:
            return differentiate(self, derivative, args, kwargs)
        if any(function is transform for transform in TRANSFORMS):
            return self._native(Derivative, (function, *args), kwargs)
        if type(function) is functools.partial:
            keywords = {name: imported(x) for name, x in function.keywords.items()}
            return self.call(function.func, (*map(imported, function.args), *args), keywords | kwargs)
        if (inner := inspect.getattr_static(function, "_inlined", None)) is not None:
            return self.call(inner, args, kwargs)
        if any(function is maker for maker in COMBINERS):
            return self._combined(function, args, kwargs)
        if (function is copy.copy or function is copy.deepcopy) and len(args) == 1 and not kwargs:
            return copied(self, args[0], {} if function is copy.deepcopy else None)
        if is_pure(function):
            return self._library(function, args, kwargs)  # type: ignore[arg-type]
        if isinstance(function, types.MethodType):
            if function.__name__ == "_replace" and function.__func__.__globals__ is vars(collections):
                return self._native(function, args, kwargs)
            return self.call(function.__func__, (function.__self__, *args), kwargs)
        if isinstance(function, type) and str(getattr(function.__new__, "__module__", "")).startswith("namedtuple_"):
            return self._native(function, args, kwargs)
        if isinstance(function, (types.BuiltinFunctionType, type)):
            return self._builtin(function, args, kwargs)
        if isinstance(method := type(function).__call__, types.FunctionType) and is_users(method):
            return self._users(method, (function, *args), kwargs)
        raise Unrollable(f"it calls {getattr(function, '__name__', type(function).__name__)}")

    def _users(self, function: types.FunctionType, args: Sequence[object], kwargs: dict[str, object]) -> object:
        code = function.__code__
        source = source_of(code)
        if source is None:
            raise Unrollable(f"it calls {code.co_qualname}, which is a generator, or whose source cannot be found")
        names = code.co_varnames[: code.co_argcount]
        defaults = dict(zip(names[::-1], (function.__defaults__ or ())[::-1], strict=False))
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        scope = Scope(analysis(source.node).locals, analysis(source.node), code, function.__globals__, cells)
        return self.enter(scope, self._bound(source.node, args, kwargs, defaults | (function.__kwdefaults__ or {})))

    def _bound(
        self, node: Definition, args: Sequence[object], kwargs: dict[str, object], defaults: dict[str, object]
    ) -> dict[str, object]:
        given, Parameter = node.args, inspect.Parameter
        kinds = [
            *[Parameter.POSITIONAL_ONLY] * len(given.posonlyargs),
            *[Parameter.POSITIONAL_OR_KEYWORD] * len(given.args),
            *[Parameter.VAR_POSITIONAL] * bool(given.vararg),
            *[Parameter.KEYWORD_ONLY] * len(given.kwonlyargs),
            *[Parameter.VAR_KEYWORD] * bool(given.kwarg),
        ]
        pairs = zip(parameters(node), kinds, strict=True)
        signature = inspect.Signature(
            [Parameter(name, kind, default=defaults.get(name, Parameter.empty)) for name, kind in pairs]
        )
        try:
            bound = signature.bind(*args, **kwargs)
        except TypeError as error:
            raise Unrollable(f"a call has the wrong arguments: {error}") from None
        bound.apply_defaults()
        found = {name: self.world.inputs.imported(x) for name, x in bound.arguments.items()}
        return found | ({given.kwarg.arg: self.world.make(dict, found[given.kwarg.arg])} if given.kwarg else {})
