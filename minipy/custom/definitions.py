"""An operator as the user wrote it, whatever its arrays: a function with rules, or a class with two methods."""

import collections
import contextlib
import functools
import inspect
import operator
import types
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, Self, SupportsIndex

from minipy.array.types import AnyArray, Function, Kwargs, Shape
from minipy.array.values import Stored
from minipy.autodiff import tape
from minipy.autodiff.host_call import INERT
from minipy.basics import tree
from minipy.basics.tree import Path
from minipy.custom.recorder import run_body
from minipy.errors import NoGradientFuncError

__all__: list[str] = []

Key = Hashable
"""An argument's position, or its name if it has none."""
Maker = Callable[..., Callable[[Any], Any]]
Rule = tuple[Maker | None, tuple[Key, ...], bool]
"""A maker (None for zero), the arguments that it serves, and whether its gradients come in a tuple."""

ARGUMENTS = tree.Walker((list, tuple, collections.deque, dict), tree.field_names, INERT)

ZERO: Any = object()
"""A gradient that the user declared to be zero."""


class Operator:
    """What every kind of custom operator has: a definition, rules, and one key for each argument."""

    def __init__(self, definition: Function) -> None:
        if not callable(definition):
            raise TypeError(f"customop decorates a function or a class, not {type(definition).__name__}.")
        self._is_class = isinstance(definition, type)
        functools.update_wrapper(self, definition, updated=() if self._is_class else ("__dict__",))  # type: ignore[arg-type]
        self._definition = definition
        self._name = getattr(definition, "__name__", type(definition).__name__)
        self._operation = tape.Operation(self._name)
        self._rules: dict[Key, Rule] = {}
        self._positions: dict[str, int] = {}
        body = _checked_forward(definition) if isinstance(definition, type) else definition
        with contextlib.suppress(TypeError, ValueError):
            parameters = inspect.signature(body).parameters.values()
            self._positions = {p.name: i for i, p in enumerate(parameters) if p.kind is p.POSITIONAL_OR_KEYWORD}

    def __repr__(self) -> str:
        return f"<customop {self._name}>"

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None or self._is_class else types.MethodType(self, instance)  # type: ignore[arg-type]

    def __reduce__(self) -> str:
        return self.__qualname__  # type: ignore[attr-defined]

    def def_grad(self, maker: Maker, argnum: int = 0) -> Self:
        """Give argument `argnum` a rule: `maker(ans, *args, **kwargs)` returns a function `g -> gradient`.

        With several outputs, `ans` and `g` are tuples. The maker runs right after the operator.
        """
        return self._define(maker, (_position(argnum),), several=False)

    def def_grad_kw(self, maker: Maker, key: str) -> Self:
        """Give the keyword argument `key` a rule, as `def_grad` does."""
        if not isinstance(key, str):
            raise TypeError(f"def_grad_kw takes the name of an argument, not {key!r}.")
        return self._define(maker, (self._key(key),), several=False)

    def def_grad_zero(self, argnum: int = 0) -> Self:
        """Declare that the gradient of argument `argnum` is zero."""
        return self._add({_position(argnum): (None, (), False)})

    def def_multiple_grad(self, maker: Maker, argnums: Sequence[int]) -> Self:
        """Give several arguments one rule, whose function returns a gradient for each of `argnums`."""
        return self._define(maker, tuple(map(_position, argnums)), several=True)

    def _define(self, maker: Maker, keys: tuple[Key, ...], several: bool) -> Self:
        if not callable(maker):
            raise TypeError(f"A rule of {self._name} must be a function (ans, *args) -> (g -> gradient).")
        return self._add(dict.fromkeys(keys, (maker, keys, several)))

    def _add(self, rules: dict[Key, Rule]) -> Self:
        if self._is_class:
            raise TypeError(f"The custom operator {self._name} is a class, so its backward method is its rule.")
        self._rules |= rules
        return self

    def _key(self, name: str) -> Key:
        """An argument has one rule whether it is passed by position or by name."""
        return self._positions.get(name, name)

    def _keyed(self, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[Key, Any]:
        return dict([*enumerate(args), *((self._key(name), value) for name, value in kwargs.items())])

    def _new_call(self) -> "Call":
        return _ClassCall(self) if self._is_class else Call(self)


def _checked_forward(kind: type) -> Callable[..., Any]:
    """Return a class's `forward` without its `self`, or raise if the class cannot be an operator."""
    forward = getattr(kind, "forward", None)
    if not callable(forward):
        raise TypeError(f"The custom operator {kind.__name__} needs a method forward(self, *inputs, **options).")
    try:
        inspect.signature(kind).bind()
    except TypeError:
        raise TypeError(
            f"Each call of the custom operator {kind.__name__} makes an instance without arguments. Move the "
            "parameters of __init__ to forward, as keywords."
        ) from None
    is_method = isinstance(inspect.getattr_static(kind, "forward"), types.FunctionType)
    return functools.partial(forward, None) if is_method else forward


class Call:
    """One call of a function: its forward pass, and what that leaves for the backward pass."""

    def __init__(self, op: Operator) -> None:
        self.op, self.name, self.body = op, op._name, op._definition
        self.several = False
        self._pullbacks: dict[Rule, Any] = {}

    def forward(self, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
        """Run the body, and return its outputs."""
        answer = run_body(f"the custom operator {self.name}", self.body, args, kwargs)
        self.several = isinstance(answer, (tuple, list))
        outputs = list(answer) if self.several else [answer]
        if any(isinstance(x, (tuple, list, dict)) for x in outputs):
            raise TypeError(f"The custom operator {self.name} must return an array or a flat tuple of them.")
        return outputs

    def grouped(self, outputs: Iterable[object]) -> Any:
        """Return one value for each output, in a tuple if the body returned one."""
        return tuple(outputs) if self.several else next(iter(outputs))

    def has_rule(self, key: Key) -> bool:
        return key in self.op._rules

    def prepare(self, keys: Sequence[Key], outputs: Callable[[], Any], args: Sequence[object], kwargs: Kwargs) -> None:
        """Run the makers of the arguments `keys`. `outputs()` gives the outputs for them to keep."""
        rules = [rule for rule in dict.fromkeys(map(self.op._rules.get, keys)) if rule and rule[0]]
        answer = self.grouped(outputs()) if rules else None
        self._pullbacks = {rule: rule[0](answer, *args, **kwargs) for rule in rules}  # type: ignore[misc]

    def gradients(self, paths: Sequence[Path], cotangents: Callable[[], Any], line: str) -> list[Any]:
        """Return the gradient of each array, or ZERO. `cotangents()` gives a new copy of each output's."""
        found = self._by_argument(list(dict.fromkeys(path[0] for path in paths)), cotangents, line)
        return [self._part(found[key], inside) for key, *inside in paths]

    def _part(self, gradient: object, inside: Sequence[Any]) -> Any:
        for step in inside if gradient is not ZERO else ():
            gradient = ARGUMENTS.members(gradient).get(step)
        return gradient

    def _missing(self, key: Key, line: str, remedy: str) -> NoGradientFuncError:
        return NoGradientFuncError(
            f"The custom operator {self.name} has no gradient for argument {key!r}, and the result depends on it "
            f"({line}).\n{remedy}, or wrap that argument in minipy.stop_gradient."
        )

    def _by_argument(self, keys: Sequence[Key], cotangents: Callable[[], Any], line: str) -> dict[Key, Any]:
        found, done = {}, {}
        for key in keys:
            if not self.has_rule(key):
                raise self._missing(key, line, "Give the customop a rule with def_grad or def_grad_zero")
            rule = maker, served, several = self.op._rules[key]
            if maker is None:
                found[key] = ZERO
                continue
            if rule not in done:
                done[rule] = self._pull(rule, self.grouped(cotangents()))
            found[key] = done[rule][served.index(key)] if several else done[rule]
        return found

    def _pull(self, rule: Rule, g: object) -> Any:
        pullback, (_, keys, several) = self._pullbacks.get(rule), rule
        if not callable(pullback):
            raise TypeError(
                f"A rule of the custom operator {self.name} must return a function g -> gradient, as in "
                "lambda ans, x: lambda g: ..., and be defined before the operator is called."
            )
        gradient = pullback(g)
        if several and not (isinstance(gradient, (tuple, list)) and len(gradient) == len(keys)):
            raise ValueError(
                f"The rule of the custom operator {self.name} for arguments {keys} must return a tuple "
                f"of {len(keys)} gradients."
            )
        return gradient


class _ClassCall(Call):
    """One call of a class, with an instance of its own."""

    def __init__(self, op: Operator) -> None:
        super().__init__(op)
        self.instance = op._definition()
        self.body = self.instance.forward

    def has_rule(self, key: Key) -> bool:
        return hasattr(self.instance, "backward")

    def prepare(self, keys: Sequence[Key], outputs: Callable[[], Any], args: Sequence[object], kwargs: Kwargs) -> None:
        self._least = len(args)
        self._most = max(len(args), 1 + max(self.op._positions.values(), default=-1))
        self._takes_one_list = len(args) == 1 and isinstance(args[0], (list, tuple))

    def _part(self, gradient: object, inside: Sequence[Any]) -> Any:
        for step in inside:
            if gradient is not None:
                # A member that is left out is a mistake, unlike one that is None.
                gradient = ARGUMENTS.members(gradient).get(step, "nothing")
        return ZERO if gradient is None else gradient

    def _by_argument(self, keys: Sequence[Key], cotangents: Callable[[], Any], line: str) -> dict[Key, Any]:
        if not self.has_rule(keys[0]):
            raise self._missing(keys[0], line, "Give the class a method backward(self, *output_grads)")
        found = self.instance.backward(*cotangents())
        if not isinstance(found, (tuple, list)) or (isinstance(found, list) and self._takes_one_list):
            found = (found,)
        if not self._least <= len(found) <= self._most:
            raise ValueError(
                f"The backward method of the custom operator {self.name} returned {len(found)} gradients for "
                f"{self._least} inputs ({line}). Return a gradient or None for each, and pass options by keyword."
            )
        for key in keys:
            if not isinstance(key, int) or key >= len(found):
                name = next((name for name, n in self.op._positions.items() if n == key), key)
                raise self._missing(name, line, "Make it an input, for which backward returns a gradient")
        return dict(enumerate(found))


def tracked_in(arguments: dict[Key, Any]) -> dict[Path, Stored]:
    """Return each tracked value among an operator's arguments, by the keys that lead to it."""
    return {path: x for path, x in ARGUMENTS.paths(arguments) if tape.is_tracked(x)}


def check_gradient(found: AnyArray, given: object, name: str, key: Key, shape: Shape, line: str) -> Any:
    """Return `found`, the array made of what a rule has `given`, or raise unless it can be a gradient."""
    if found.dtype.kind not in "biufc" or found.shape != shape:
        text = f"shape {found.shape}" if found.dtype.kind in "biufc" else repr(given)
        raise ValueError(
            f"The rule of the custom operator {name} returned {text} for argument {key!r}, which has shape "
            f"{shape} ({line}). A gradient must have its argument's shape: sum over any axes that were broadcast."
        )
    return found


def _position(argnum: SupportsIndex) -> int:
    if isinstance(argnum, bool) or not hasattr(argnum, "__index__"):
        raise TypeError(f"argnum must be an argument's position, not {argnum!r}. For a name use def_grad_kw.")
    if operator.index(argnum) < 0:
        raise ValueError(f"argnum counts arguments from 0, so it cannot be {argnum}.")
    return operator.index(argnum)
