"""Users' own operators, written for raw NumPy or MXNet arrays."""

import collections
import contextlib
import functools
import inspect
import operator
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy

from minipy import tape
from minipy.array import Stored, from_other_library, host, read_only
from minipy.dispatch import scope as scopes
from minipy.dispatch.stats import HOST
from minipy.engines import mxnet_engine
from minipy.errors import NoGradientFuncError, TrackedValueError, user_line
from minipy.host_call import INERT, Exchange, Handle, call_on_host, map_nested, settle, stored_in
from minipy.storage import count_move

__all__: list[str] = []

Key = int | str
Path = tuple[Any, ...]
"""An argument's key, then the keys that lead to an array inside it."""
Maker = Callable[..., Callable[[Any], Any]]

_MXNET_DTYPES = ("float16", "float32", "float64", "bool", "int8", "uint8", "int32", "int64")


class _NumPyKind:
    """How values cross into and out of a `customop('numpy')`."""

    engine_name = HOST

    def give(self, raw: Any, private: bool) -> Any:
        """Return a host value as user code gets it. A `private` one is safe from later writes."""
        if isinstance(raw, numpy.ndarray):
            return read_only(raw.copy(order="K") if private else raw)
        return raw

    def take(self, x: Any) -> Any:
        """Return a value from user code as a host value that the user holds no reference to."""
        if tape.is_tracked(x):
            raise TrackedValueError(
                "A custom operator used a tracked value that was not one of its arguments, so its rule "
                "cannot give that value a gradient. Pass the value as an argument, bare or in a list, a tuple or "
                "a plain dict."
            )
        copied = from_other_library(x)
        if copied is not None:
            count_move(self.engine_name, HOST, copied.nbytes)
            return copied
        x = host(x)
        if isinstance(x, numpy.ndarray):
            return numpy.array(x, order="K")
        return numpy.asarray(x)[()] if isinstance(x, (int, float, complex)) else x

    def shaped_like(self, gradient: numpy.ndarray, shape: tuple[int, ...]) -> Any:
        return gradient


class _MXNetKind(_NumPyKind):
    """The same for `customop('mxnet')`. `mxnet.nd` has no 0-d arrays, so scalars have shape (1,) there."""

    engine_name = "MXNet"

    def give(self, raw: Any, private: bool) -> Any:
        if not isinstance(raw, (numpy.ndarray, numpy.floating)):
            return raw
        if raw.dtype.name not in _MXNET_DTYPES or not raw.size:
            raise TypeError(
                f"mxnet.nd cannot hold an array of dtype {raw.dtype} and shape {raw.shape}. Convert it, or use "
                "customop('numpy')."
            )
        scope = scopes.current()
        on_engine = scope.engine is not None and scope.engine.name == self.engine_name
        engine: Any = scope.engine if on_engine else mxnet_engine(scopes.Device("cpu", 0))
        count_move(HOST, self.engine_name, raw.nbytes)
        return engine.upload(numpy.atleast_1d(raw)).as_nd_ndarray()

    def shaped_like(self, gradient: numpy.ndarray, shape: tuple[int, ...]) -> Any:
        return gradient.reshape(()) if (gradient.shape, shape) == ((1,), ()) else gradient


_KINDS = {"numpy": _NumPyKind(), "mxnet": _MXNetKind()}


class CustomOp:
    """A function on raw arrays, called like any other minipy function. `customop` makes one."""

    def __init__(self, function: Callable[..., Any], kind: _NumPyKind) -> None:
        functools.update_wrapper(self, function)
        self._function, self._kind = function, kind
        self._name = getattr(function, "__name__", type(function).__name__)
        self._operation = tape.Operation(self._name)
        self._rules: dict[Key, tuple[Maker | None, tuple[Key, ...], bool]] = {}
        self._positions: dict[str, int] = {}
        with contextlib.suppress(TypeError, ValueError):
            parameters = inspect.signature(function).parameters.values()
            self._positions = {p.name: i for i, p in enumerate(parameters) if p.kind is p.POSITIONAL_OR_KEYWORD}

    def __repr__(self) -> str:
        return f"<customop {self._name}>"

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> str:
        return self.__qualname__  # type: ignore[attr-defined]

    def def_grad(self, maker: Maker, argnum: int = 0) -> "CustomOp":
        """Give argument `argnum` a rule: `maker(ans, *args, **kwargs)` returns a function `g -> gradient`.

        With several outputs, `ans` and `g` are tuples. The maker runs right after the operator.
        """
        return self._define(maker, (_position(argnum),), several=False)

    def def_grad_kw(self, maker: Maker, key: str) -> "CustomOp":
        """Give the keyword argument `key` a rule, as `def_grad` does."""
        if not isinstance(key, str):
            raise TypeError(f"def_grad_kw takes the name of an argument, not {key!r}.")
        return self._define(maker, (self._key(key),), several=False)

    def def_grad_zero(self, argnum: int = 0) -> "CustomOp":
        """Declare that the gradient of argument `argnum` is zero."""
        self._rules[_position(argnum)] = (None, (), False)
        return self

    def def_multiple_grad(self, maker: Maker, argnums: Sequence[int]) -> "CustomOp":
        """Give several arguments one rule, whose function returns a gradient for each of `argnums`."""
        return self._define(maker, tuple(map(_position, argnums)), several=True)

    def _define(self, maker: Maker, keys: tuple[Key, ...], several: bool) -> "CustomOp":
        if not callable(maker):
            raise TypeError(f"A rule of {self._name} must be a function (ans, *args) -> (g -> gradient).")
        self._rules |= dict.fromkeys(keys, (maker, keys, several))
        return self

    def _key(self, name: str) -> Key:
        """An argument has one rule whether it is passed by position or by name."""
        return self._positions.get(name, name)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        arguments = dict(enumerate(args)) | {self._key(name): value for name, value in kwargs.items()}
        tracked = dict(_tracked_in(arguments))
        forward = functools.partial(self._forward, tuple(path[0] for path in tracked))
        outputs, pullbacks = call_on_host(forward, args, kwargs, Exchange(), effects=True)
        scopes.current().policy.stats.calls[self._kind.engine_name][self._name] += 1
        if tracked:
            self._record(tracked, stored_in((args, kwargs)), outputs, pullbacks)
        return settle(outputs)

    def _forward(self, tracked: tuple[Key, ...], /, *args: Any, **kwargs: Any) -> tuple[Any, Handle]:
        give = functools.partial(self._kind.give, private=bool(tracked))
        args, kwargs = map_nested(give, args), map_nested(give, kwargs)
        try:
            answer = self._function(*args, **kwargs)
        except ValueError as error:
            if "read-only" in str(error):
                error.add_note(f"The arguments of the custom operator {self._name} are read-only: copy them.")
            raise
        several = isinstance(answer, (tuple, list))
        outputs = [self._kind.take(x) for x in (answer if several else (answer,))]
        if any(isinstance(x, (tuple, list, dict)) for x in outputs):
            raise TypeError(f"The custom operator {self._name} must return an array or a flat tuple of them.")
        pullbacks: dict[Any, Any] = {}
        if tracked:
            kept = tuple(map(give, outputs)) if several else give(outputs[0])
            for rule in {self._rules[key] for key in tracked if key in self._rules}:
                if rule[0] is not None:
                    pullbacks[rule] = rule[0](kept, *args, **kwargs)
        return tuple(outputs) if several else outputs[0], Handle(pullbacks)

    def _record(self, tracked: dict[Path, Stored], inputs: list[Stored], outputs: Any, pullbacks: Handle) -> None:
        line = user_line()
        operands = list(tracked.values())
        layouts = [(path, x.shape) for path, x in tracked.items()]
        several = isinstance(outputs, tuple)
        members = outputs if several else (outputs,)
        blanks = [(x._data.shape, x._data.dtype) if isinstance(x, Stored) else None for x in members]
        # Only an outer tape looks at the inputs again, to learn that this gradient depends on them.
        watched = inputs if len(tape.sources(inputs)) > 1 else []

        def rule(g: Any, wanted: Sequence[bool], *inputs: Any) -> list[Any]:
            asked = tuple(slot for slot, needed in zip(layouts, wanted, strict=True) if needed)
            backward = functools.partial(self._backward, asked, blanks, line)
            gradients = call_on_host(backward, (pullbacks, g if several else g[0]), {}, Exchange(), effects=True)
            scopes.current().policy.stats.calls[self._kind.engine_name][self._operation.backward_name] += 1
            name = f"The gradient rule of the custom operator {self._name}"
            tape.record_no_derivative(name, stored_in((g, inputs)), gradients)
            supply = iter(gradients)
            return [next(supply) if needed else None for needed in wanted]

        # The backward pass counts an entry with a bare result as NumPy's, and this rule counts itself.
        tape.record(self._operation, operands, members, rule, watched)

    def _backward(self, asked: Any, blanks: Any, line: str, pullbacks: Handle, g: Any) -> Any:
        def give(part: Any, blank: Any) -> Any:
            part = numpy.zeros(*blank) if part is None and blank else part
            # A rule may work in place on `g`, so it gets a copy that it can write to.
            given = self._kind.give(part, private=False)
            return numpy.array(given) if isinstance(given, numpy.ndarray) else given

        gradients: list[numpy.ndarray | None] = []
        done = {}
        for (key, *inside), shape in asked:
            if key not in self._rules:
                raise NoGradientFuncError(
                    f"The custom operator {self._name} has no gradient for argument {key!r}, and the result "
                    f"depends on it ({line}).\nGive the customop a rule with def_grad or def_grad_zero, or wrap "
                    "that argument in minipy.stop_gradient."
                )
            rule = maker, keys, several = self._rules[key]
            if maker is None:
                gradients.append(None)
                continue
            if rule not in done:
                given = tuple(map(give, g, blanks)) if isinstance(g, tuple) else give(g, blanks[0])
                done[rule] = self._pull(pullbacks.value.get(rule), given, keys if several else None)
            gradient = done[rule][keys.index(key)] if several else done[rule]
            for step in inside:
                gradient = _members(gradient).get(step)
            gradients.append(self._checked(gradient, key, shape, line))
        return tuple(gradients)

    def _pull(self, pullback: Any, g: Any, keys: tuple[Key, ...] | None) -> Any:
        if not callable(pullback):
            raise TypeError(
                f"A rule of the custom operator {self._name} must return a function g -> gradient, as in "
                "lambda ans, x: lambda g: ..., and be defined before the operator is called."
            )
        gradient = pullback(g)
        if keys is not None and not (isinstance(gradient, (tuple, list)) and len(gradient) == len(keys)):
            raise ValueError(
                f"The rule of the custom operator {self._name} for arguments {keys} must return a tuple "
                f"of {len(keys)} gradients."
            )
        return gradient

    def _checked(self, gradient: Any, key: Key, shape: tuple[int, ...], line: str) -> numpy.ndarray:
        array = self._kind.shaped_like(numpy.asarray(self._kind.take(gradient)), shape)
        if array.dtype.kind not in "biufc" or array.shape != shape:
            found = f"shape {array.shape}" if array.dtype.kind in "biufc" else repr(gradient)
            raise ValueError(
                f"The rule of the custom operator {self._name} returned {found} for argument {key!r}, which "
                f"has shape {shape} ({line}). A gradient must have its argument's shape: sum over any axes "
                "that were broadcast."
            )
        return array


def _members(x: Any) -> dict[Any, Any]:
    """Return what a container holds, by position or by name; nothing for anything else."""
    if isinstance(x, (list, tuple, collections.deque)):
        return dict(enumerate(x))
    if isinstance(x, dict):
        return x
    return {name: getattr(x, name, None) for name in getattr(type(x), "__dataclass_fields__", ())}


def _tracked_in(container: Any, path: Path = ()) -> Iterator[tuple[Path, Stored]]:
    for key, x in _members(container).items():
        if tape.is_tracked(x):
            yield (*path, key), x
        elif type(x) not in INERT:
            yield from _tracked_in(x, (*path, key))


def _position(argnum: Any) -> int:
    if isinstance(argnum, bool) or not hasattr(argnum, "__index__"):
        raise TypeError(f"argnum must be an argument's position, not {argnum!r}. For a name use def_grad_kw.")
    if operator.index(argnum) < 0:
        raise ValueError(f"argnum counts arguments from 0, so it cannot be {argnum}.")
    return operator.index(argnum)


def customop(op_type: str) -> Callable[[Callable[..., Any]], CustomOp]:
    """Return a decorator that makes an operator of a function on raw `'numpy'` or `'mxnet'` arrays.

    >>> @customop("numpy")
    ... def softplus(x):
    ...     return numpy.logaddexp(0, x)
    >>> softplus.def_grad(lambda ans, x: lambda g: g / (1 + numpy.exp(-x)))
    <customop softplus>
    """
    if not isinstance(op_type, str) or op_type not in _KINDS:
        kinds = " or ".join(f"@customop({name!r})" for name in _KINDS)
        raise ValueError(f"{op_type!r} is no kind of custom operator. Write {kinds}.")
    return lambda function: CustomOp(function, _KINDS[op_type])
