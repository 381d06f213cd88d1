"""Where each NaN and infinity in an array came from.

A storage that holds any has a twin of the same layout and dtype, with the number of an origin in the place of each.
So a view of the storage is the same view of its twin, and a write is the same write.
"""

import dataclasses
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy

from minipy.array.access import storage_behind
from minipy.array.storage import Storage
from minipy.array.types import Kwargs
from minipy.array.values import Stored, geometry_of, host
from minipy.autodiff.kinds import DATA_MOVEMENT, LINEAR, POINTWISE, SELECTION
from minipy.autodiff.primitive import Primitive, fill
from minipy.basics import layout
from minipy.basics.sites import Site

Marks: TypeAlias = numpy.ndarray
"""For each element of a value, the number of its origin; 0 for a finite one. Earlier origins have lower numbers."""

_MOST_TRIALS = 12
_LAST = numpy.iinfo(numpy.int64).max


class Origin(NamedTuple):
    """A call at which a value turned bad, came in bad, or went from an infinity to NaN."""

    site: Site | None
    step: str
    is_nan: bool
    given: bool = False
    """Whether the value was an operand from outside, and not the call's result."""
    earlier: int = 0
    """The origin that this one continues."""
    inner: Site | None = None
    """The line of a user's derivative rule."""
    detail: str = ""

    @property
    def is_copy(self) -> bool:
        """Whether the value has only been put in an array so far, so that its first use is worth telling too."""
        return self.given and self.step == fill.name


def _key(site: Site | None) -> Hashable:
    return site and (id(site.code), site.offset, site.order, site.backward, _key(site.caller))


@dataclasses.dataclass
class Twin:
    """The marks of one storage, and what tells whether it is a result."""

    storage: weakref.ref[Storage]
    numbers: numpy.ndarray
    made_at: int = -1
    """The offset of the block's instruction during which it was last written."""
    unread: bool = True
    """Whether no call has computed with it since."""
    unused: bool = True
    """Whether none has but during that instruction, which is a call of the function that made it."""


def bad_places(x: object) -> numpy.ndarray | None:
    """Return where a value is not finite, or None if it is finite or holds no floats."""
    raw = host(x)
    if not isinstance(raw, (float, complex, numpy.inexact)) and not (
        isinstance(raw, numpy.ndarray) and raw.dtype.kind in "fc"
    ):
        return None
    finite = numpy.isfinite(numpy.asarray(raw))
    return None if finite.all() else numpy.asarray(~finite)


def numbers_in(twin: numpy.ndarray) -> Marks:
    """Return part of a twin as marks."""
    return numpy.array(numpy.maximum(twin.real, twin.imag) if twin.dtype.kind == "c" else twin, numpy.int64)


def as_dtype(marks: Marks, dtype: numpy.dtype) -> numpy.ndarray:
    """Return marks as a twin holds them. Each half of a complex number has one, since it may be viewed alone."""
    return numpy.asarray(marks * (1 + 1j) if dtype.kind == "c" else marks).astype(dtype)


class Ledger:
    """The origins so far, and the twins. A call that comes round again keeps its number, so loops add nothing."""

    def __init__(self, died: Callable[[Twin], None]) -> None:
        self.origins = [Origin(None, "", False)]
        self.twins: dict[int, Twin] = {}
        self._numbers: dict[Hashable, int] = {}
        self._died = died

    def number(self, origin: Origin, detail: Callable[[], str] = str) -> int:
        """Return the number of an origin. If it is new, it gets a `detail`."""
        key = _key(origin.site), _key(origin.inner), *origin[1:5]
        if key not in self._numbers:
            self._numbers[key] = len(self.origins)
            self.origins.append(origin._replace(detail=detail()))
        return self._numbers[key]

    def twin_of(self, x: object) -> Twin | None:
        return self.twins.get(id(storage_behind(x))) if isinstance(x, Stored) else None

    def window(self, x: Stored, now: int) -> numpy.ndarray:
        """Return the part of a twin that goes with `x`, which is being written."""
        storage, twin = storage_behind(x), self.twin_of(x)
        if twin is None:
            root, key = storage.root, id(storage)
            zeros = fill.function(0, shape=root.shape, dtype=root.dtype, strides=root.strides)
            twin = self.twins[key] = Twin(weakref.ref(storage, lambda _: self._bury(key)), zeros)
        twin.made_at, twin.unread, twin.unused = now, True, True
        return layout.window(twin.numbers, geometry_of(x))

    def _bury(self, key: int) -> None:
        if (twin := self.twins.pop(key, None)) is not None:
            self._died(twin)

    def known(self, x: Any, bad: numpy.ndarray) -> Marks:
        """Return the marks that `x` has been given, with 0 for the `bad` places that have none."""
        twin = self.twin_of(x)
        if twin is None:
            return numpy.zeros(bad.shape, numpy.int64)
        marks = numbers_in(layout.window(twin.numbers, geometry_of(x)))
        return numpy.where(bad & (marks > 0) & (marks < len(self.origins)), marks, 0)

    def are_nan(self, marks: Marks) -> numpy.ndarray:
        return numpy.array([origin.is_nan for origin in self.origins])[marks]

    def ranked(self, marks: Sequence[Marks | None]) -> list[int]:
        """Return the origins among some marks. Those of NaNs come first, since a NaN spoils whatever it meets."""
        found = {int(n) for part in marks if part is not None for n in numpy.unique(part[part > 0])}
        return sorted(found, key=lambda n: (not self.origins[n].is_nan, n))

    def elementwise(self, marks: Sequence[Marks | None], shape: layout.Shape) -> Marks:
        """Return the marks that a result inherits from operands which broadcast to it."""
        rank, count = numpy.full(shape, _LAST), len(self.origins)
        for part in marks:
            if part is not None:
                numpy.minimum(rank, numpy.where(part > 0, part + count * ~self.are_nan(part), _LAST), out=rank)
        return numpy.where(rank == _LAST, 0, rank % count)

    def inherited(
        self,
        primitive: Primitive,
        raws: Sequence[Any],
        marks: Sequence[Marks | None],
        params: Kwargs,
        outs: Sequence[Any],
    ) -> list[Marks]:
        """Return the marks that each result of a call inherits. Only its bad places count; 0 there means new."""
        shapes, ranked = [numpy.shape(out) for out in outs], self.ranked(marks)
        if not ranked:
            return [numpy.zeros(shape, numpy.int64) for shape in shapes]
        if POINTWISE in primitive.kind and SELECTION not in primitive.kind:
            return [self.elementwise(marks, shape) for shape in shapes]
        try:
            if DATA_MOVEMENT | LINEAR in primitive.kind and marks[0] is not None:
                moved = primitive.function(as_dtype(marks[0], numpy.asarray(raws[0]).dtype), *raws[1:], **params)
                return [numbers_in(numpy.asarray(moved))]
            return _by_trial(lambda *given: primitive.function(*given, **params), raws, marks, ranked, outs)
        except Exception:  # a function may refuse the stand-ins, as a Cholesky factor does
            return [numpy.full(shape, ranked[0]) for shape in shapes]


def _by_trial(
    function: Callable[..., Any],
    raws: Sequence[Any],
    marks: Sequence[Marks | None],
    ranked: list[int],
    outs: Sequence[Any],
) -> list[Marks]:
    """Run a pure function again with one origin's values left bad at a time, to see where each of them gets to."""

    def trial(kept: int) -> list[Any]:
        given = [x if m is None else _mended(x, (m > 0) & (m != kept)) for x, m in zip(raws, marks, strict=True)]
        result = function(*given)
        return [bad_places(x) for x in (result if isinstance(result, tuple) else (result,))]

    found = [numpy.zeros(numpy.shape(out), numpy.int64) for out in outs]
    left = [bad_places(out) for out in outs]
    for kept in (0, *ranked[:_MOST_TRIALS]):  # with none kept, what is still bad arises here
        for k, reached in enumerate(trial(kept)):
            if reached is not None and (open_ := left[k]) is not None:
                found[k][open_ & reached] = kept
                left[k] = open_ & ~reached
        if not any(part is not None and part.any() for part in left):
            break
    for part, open_ in zip(found, left, strict=True):
        if open_ is not None:
            part[open_] = ranked[min(_MOST_TRIALS, len(ranked) - 1)]
    return found


def _mended(x: Any, places: numpy.ndarray) -> Any:
    """Return an operand with ordinary numbers in some places. They differ, so as to make no matrix singular."""
    if not isinstance(x, numpy.ndarray):
        return type(x)(0.5) if places else x
    mended = x.copy(order="K")
    mended[places] = 0.5 + 0.25 * numpy.sin(numpy.arange(numpy.count_nonzero(places)) ** 2.0)
    return mended
