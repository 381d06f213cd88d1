"""A user's function as a solver calls it, on the tapes or for its values alone."""

import contextlib
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import numpy

import minipy.numpy as np
from minipy.array.types import AnyArray, ArrayLike, Function, Kwargs, Operand
from minipy.array.values import Stored, Value, fresh
from minipy.autodiff import tape
from minipy.autodiff.entries import Recorder
from minipy.autodiff.host_call import map_nested, stored_in
from minipy.autodiff.kinds import OPAQUE
from minipy.autodiff.primitive import Primitive, copy_of, fill, hold
from minipy.dispatch import scope
from minipy.dispatch.observer import Observer
from minipy.errors import user_line
from minipy.numpy._reducing.sorting import SEARCHSORTED
from minipy.scipy._trials import trial
from minipy.scipy.sparse._state import Sparse, plain

F = TypeVar("F", bound=Callable[..., Any])


def _flipped(distance: Any, count: Any) -> Any:
    """Return a triangular wave. A sine would change sign some roundings away from the jump, which is then missed."""
    return distance * (1 - 2 * (count % 2))


def _from_a_multiple(a: Any, b: Any) -> Any:
    rest = np.remainder(a, b)
    return _flipped(np.where(rest / b < 0.5, rest, b - rest), np.floor_divide(a, b))


_JUMPS = frozenset("less less_equal greater greater_equal".split())
_MARGINS: dict[Function, Function] = {
    **{getattr(numpy, name): lambda a, b: a - b for name in _JUMPS},
    **dict.fromkeys((numpy.sign, numpy.signbit, numpy.heaviside, numpy.arctan2), lambda a, *rest: a),
    **dict.fromkeys((numpy.floor, numpy.ceil, numpy.trunc), lambda a: _flipped(a - np.rint(a), np.rint(a))),
    **dict.fromkeys((numpy.remainder, numpy.fmod, numpy.floor_divide), _from_a_multiple),
    numpy.rint: lambda a: _flipped(0.5 - np.abs(a - np.rint(a)), np.rint(a)),
    SEARCHSORTED.function: lambda table, x: np.reshape(x, (-1, 1)) - table,
    numpy.copysign: lambda a, b: b,
}
_KINKS: dict[Function, Function] = {
    **dict.fromkeys((numpy.maximum, numpy.minimum, numpy.fmax, numpy.fmin), lambda a, b: a - b),
    **dict.fromkeys((numpy.absolute, numpy.fabs), lambda a: a),
}


def margin_formulas() -> dict[Function, Function]:
    """Return, for each ufunc that changes branch, a formula of its operands that changes sign where it does.

    Where only the slope jumps, a first derivative has no further term.
    """
    return _MARGINS | _KINKS if tape.depth() > 1 else _MARGINS


def readable(function: F) -> F:
    """Let `jit` compile a function of ours from its source, together with the user's function that it calls."""
    function._readable = True  # type: ignore[attr-defined]
    return function


def stop_gradient(x: Operand) -> Any:
    """Return the same values, through which no gradient flows."""
    return copy_of(hold(x), detach=True)


def _value_of(x: object) -> object:
    return x.asnumpy()[()] if isinstance(x, Value) else plain(x) if isinstance(x, Sparse) else x


def values_of(x: ArrayLike | Sequence[Operand] | None) -> Any:
    """Return numbers, or nested sequences of them, with NumPy's in the place of minipy's."""
    return map_nested(_value_of, x)


def as_floats(x: ArrayLike | Sequence[ArrayLike] | None) -> Any:
    """Return a new array in double precision."""
    x = np.array(x)
    return x.astype(complex if x.dtype.kind == "c" else float)


def any_tracked(*values: object) -> bool:
    """Tell whether a gradient could flow through some value in these."""
    return any(map(tape.is_tracked, stored_in(values)))


PINNED = Primitive("pinned", OPAQUE, lambda x, value: numpy.array(value)[()], lambda g: g, None)


def pinned(x: Operand, value: ArrayLike) -> Any:
    """Return `value`, with the derivatives of `x`, which is the same up to a solver's error."""
    return PINNED.apply(x, numpy.asarray(value))


class _Branches(Observer):
    """Takes down how far each choice that a function makes is from going the other way."""

    follows_math = True  # or `math.sqrt` would look at a constant and not at a tracked value, and shift the numbering

    def __init__(self) -> None:
        self.margins: list[AnyArray] = []
        self._formulas, self._busy = margin_formulas(), False

    def call(self, primitive: Primitive, operands: Sequence[Any], params: Kwargs, out: object) -> None:
        truncates = primitive.function is fill.function and operands[0] is not None and out.dtype.kind in "iu"  # type: ignore[attr-defined]
        self._note(numpy.trunc if truncates else primitive.function, operands)

    def peek(self, x: Stored) -> None:
        if not x.shape:  # it may be `int(x)`, and a needless margin does no harm
            self._note(numpy.trunc, [x])

    def _note(self, function: Function, operands: Sequence[Any]) -> None:
        formula = None if self._busy else self._formulas.get(function)
        if formula and numpy.result_type(*[getattr(x, "dtype", type(x)) for x in operands]).kind == "f":
            self._busy = True
            try:
                self.margins.append(np.array(formula(*[x + 0.0 for x in operands])).reshape(-1))
            finally:
                self._busy = False

    def varies(self, x: Stored) -> bool:
        return True  # arithmetic on a settled scalar is not reported


class Callback:
    """A function of arrays and numbers that Python runs. What it closes over is on the tapes as ever."""

    may_branch = True
    is_native = False

    def __init__(self, function: Function) -> None:
        self._function, self._line = function, ""
        self._met: dict[Recorder, Stored] = {}

    @property
    def sources(self) -> Sequence[AnyArray]:
        """For each tape that could have followed `values` or its choices, something that it tracks."""
        return list(self._met.values())

    @property
    def met_tracked(self) -> bool:
        """Whether there is such a tape."""
        return any_tracked(self.sources)

    def _meet(self, x: Any) -> None:
        self._met = dict.fromkeys(tape.sources((x,)), x) | self._met

    def _run(self, *args: Operand) -> Any:
        # The function may write a tracked value to a copy of its argument.
        return self._function(*[fresh(x.copy()) if type(x) is numpy.ndarray else x for x in args])

    __call__ = _run

    def values(self, *args: numpy.ndarray | float) -> Any:
        """Return the result as NumPy's."""
        # What a callback computes once and keeps, it computes in its first call.
        with trial("a solver", self._line) if self._line else contextlib.nullcontext():
            result = self._run(*args)
            self._meet(result)
        self._line = self._line or user_line()
        return values_of(result)

    def switches_with_tracked(self, points: Iterable[Sequence[numpy.ndarray | float]]) -> bool:
        """Tell whether a gradient could flow through where it changes branch, although no result is tracked."""
        for point in points if tape.is_recording() and self.may_branch else ():
            self._meet(self.margins(*point))
            if self.met_tracked:
                return True
        return False

    def at_each(self, points: numpy.ndarray) -> Any:
        """Return its results at many values of its one argument; or None, if that is no quicker than one by one."""
        return None

    def margin_values(self, *args: numpy.ndarray | float) -> Any:
        """Return `margins` as NumPy's."""
        return values_of(self.margins(*args))

    def margins(self, *args: Operand) -> Any:
        """Return a vector with a member that changes sign wherever the function changes branch."""
        branches = _Branches()
        scope.call(self, [x if type(x) is numpy.ndarray else hold(x) for x in args], {}, observer=branches)
        return np.concatenate([numpy.zeros(0), *branches.margins])
