"""A solve as one primitive, so that a trace does not see how many steps it takes. Its derivative is another such."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy

from minipy.array.types import AnyArray, Function, Kwargs
from minipy.array.values import Stored, fresh, host
from minipy.autodiff import tape
from minipy.autodiff.backward import backward
from minipy.autodiff.kinds import OPAQUE
from minipy.autodiff.primitive import Primitive, copy_of, hold
from minipy.dispatch import scope
from minipy.dispatch.observer import PureFunction
from minipy.dispatch.policy import OnlyNumPyPolicy
from minipy.scipy._integration.callbacks import Callback
from minipy.scipy._integration.compiling import Call, Compiled, OnlyPython, in_python

Memo = dict[str, Any]
"""What a body has worked out from the values of its operands, for its next run on the same ones."""
Body = Callable[[Sequence[Callback], Sequence[AnyArray], Memo], Sequence[Any]]

_policy = functools.cache(OnlyNumPyPolicy)  # its own, so that these calls stay out of the user's statistics


def on_host(function: Function, *args: object) -> Any:
    """Call a function on NumPy, out of the sight of observers that would repeat its steps."""
    observer = scope.current().observer
    return scope.call(function, args, {}, policy=_policy(), alone=not (observer and observer.only_watches))


class _Sealed(Primitive):
    """`body(operands, memo)`, which may look at values. The memo belongs to the first `inputs` operands."""

    def __init__(self, name: str, body: Function, inputs: int, last: list[tuple[list[bytes], Memo]]) -> None:
        super().__init__(name, OPAQUE, self._compute)
        self.differentiable = True
        self._body, self._inputs, self._last = body, inputs, last

    def _compute(self, *operands: numpy.ndarray | None) -> tuple[numpy.ndarray, ...]:
        key = [numpy.asarray(x).tobytes() for x in operands[: self._inputs]]
        known, memo = self._last[0]
        if known != key or self._inputs == len(operands):  # each call solves, and so warns, anew
            self._last[0] = _, memo = key, {}
        given = [x if x is None else numpy.array(x) for x in operands]
        return tuple(numpy.array(host(x)) for x in on_host(self._body, given, memo))

    def _record(self, operands: Sequence[object], out: tuple[Stored, ...], params: Kwargs) -> None:  # type: ignore[override]
        tape.record(self, operands, out, self._rule, operands)

    def _rule(self, g: Sequence[AnyArray | None], wanted: tuple[bool, ...], *saved: AnyArray) -> list[AnyArray | None]:
        seeded = [k for k, part in enumerate(g) if part is not None]
        pulled = functools.partial(_pull, self._body, wanted, seeded)
        found = iter(_Sealed(self.backward_name, pulled, self._inputs, self._last)(*saved, *(g[k] for k in seeded)))
        return [next(found) if asked else None for asked in wanted]


def _pull(
    body: Function, wanted: Sequence[bool], seeded: Sequence[int], operands: Sequence[AnyArray], memo: Memo
) -> list[AnyArray]:
    """Return the cotangents of the wanted operands of `body`. Those of its `seeded` results follow the operands."""
    given = [copy_of(hold(x)) if asked else x for x, asked in zip(operands, wanted, strict=False)]
    record = tape.Tape()
    try:
        record.open()
        variables = [record.watch(x) for x, asked in zip(given, wanted, strict=True) if asked]  # type: ignore[arg-type]
        results = body(given, memo)
        places = tape.sources([results[k] for k in seeded]).get(record.recorder, [])
        record.close()
        seeds = [(place, g) for place, g in zip(places, operands[len(wanted) :], strict=False) if place]
        found = backward(record, seeds, variables)
    finally:
        record.release()
    return [fresh(numpy.zeros(x.shape, x.dtype)) if g is None else g for g, x in zip(found, variables, strict=True)]


class Solve:
    """The callbacks and arrays of one call of a solver, as they are at that call."""

    def __init__(self, name: str, calls: Sequence[Call], arrays: Sequence[AnyArray]) -> None:
        self._name, self._calls, self._arrays = name, calls, arrays
        self._pure: list[PureFunction] = []
        self._closures: list[Stored] = []
        self._last: list[tuple[list[bytes], Memo]] = [([], {})]
        observer = scope.current().observer
        for call in calls if observer is not None else ():
            found = observer.compiled(name, *call.request())  # type: ignore[union-attr]
            if found is None:
                self._pure = []
                break
            self._pure.append(found[0])
            self._closures += map(copy_of, found[1])

    @property
    def is_sealed(self) -> bool:
        """Whether `run` is one primitive, and may be called after the user's variables have changed."""
        return bool(self._pure)

    def run(self, body: Body, *more: AnyArray) -> Sequence[Any]:
        """Return `body(callbacks, arrays + more, memo)`, a sequence of arrays."""
        if self._pure:
            pure, count = self._pure, len(self._closures)

            def opened(operands: Sequence[AnyArray], memo: Memo) -> Sequence[Any]:
                supply = iter(operands)
                return body([Compiled(f, [next(supply) for _ in range(f.closed)]) for f in pure], list(supply), memo)

            sealed = _Sealed(self._name, opened, count + len(self._arrays), self._last)
            try:
                return sealed.apply(*self._closures, *self._arrays, *more)
            except Exception:
                if more:
                    raise
                self._pure, self._last = [], [([], {})]  # Python raises the user's own exception, or does better
        try:
            return body(in_python(self._calls), [*self._arrays, *more], self.memo)
        except OnlyPython:
            self.memo.clear()
            return body([Callback(call.function) for call in self._calls], [*self._arrays, *more], self.memo)

    @property
    def memo(self) -> Memo:
        """What the last run has left."""
        return self._last[0][1]
