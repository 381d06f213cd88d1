"""The entries that one call left on a tape, cut loose so that they can stand for other calls which take its path.

A later call then needs just one entry. Its rule sweeps over these, with that call's saved values in their places.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy

from minipy.array.types import Operand
from minipy.array.values import Stored, Value, geometry_of
from minipy.autodiff import tape
from minipy.autodiff.backward import backward
from minipy.autodiff.entries import Entry, Node, Place, Recorder, Region, Saved, Step, Write, node_at
from minipy.autodiff.host_call import INERT
from minipy.basics import layout
from minipy.basics.layout import Geometry

__all__: list[str] = []

_SPARSEST = 8  # times its own size, that an argument's cotangent may span
_SMALL = 1 << 15  # bytes, up to which that does not matter

Getter = Callable[[Mapping[int, Operand]], Operand]
"""Finds one saved value among those that a call has kept."""


class Unrepeatable(Exception):
    """The entries hold for their own call only. The text says why."""


class Extent(NamedTuple):
    """Bytes of one storage that a call was given, and the positions of its arrays that lie in them."""

    low: int
    high: int
    members: tuple[int, ...]


class _Wanted(NamedTuple):
    """Stands for a saved value."""

    get: Getter


class Inlet(NamedTuple):
    """Memory that a call is given. It is the call's array number `array`, or else `flat` from where that starts."""

    array: int
    flat: Geometry | None
    node: Node  # stands for that memory in the stretch

    def place(self, arrays: Sequence[Stored], node: Node) -> Place:
        """Return where it lies in a call, given the node of its storage."""
        x = arrays[self.array]
        if self.flat is None:
            return tape.place(x, node)
        return Region(node, self.flat._replace(offset=self.flat.offset + geometry_of(x).offset))


def _where(place: Place) -> Geometry:
    return place.where if isinstance(place, Region) else Geometry(0, place.shape, place.strides, place.dtype)


def _places(entry: Entry) -> list[Place]:
    read = [place for step in entry.steps for place in step.places]
    return [*read, entry.result] if isinstance(entry, Write) else read


def _is_within(place: Place, extent: Extent) -> bool:
    offset, shape, strides, dtype = _where(place)
    low, high = layout.extent(offset, shape, strides, dtype.itemsize)
    return low == high or (extent.low <= low and high <= extent.high)


def is_plain(x: object) -> bool:
    if type(x) is tuple:
        return all(map(is_plain, x))
    return type(x) in INERT or (isinstance(x, Value) and not isinstance(x, Stored))


def saved_by(entries: Sequence[Entry]) -> list[Stored]:
    """Return the stored values that some entries saved, or raise if their rules need more than what they saved."""
    found: list[Stored] = []
    for entry in entries:
        saved = [x for step in entry.steps for x in step.saved]
        if not (entry.operation.repeatable and all(isinstance(x, Stored) or is_plain(x) for x in saved)):
            name = entry.operation.name if not entry.operation.repeatable else "checkpoint"
            raise Unrepeatable(f"the derivative of `{name}` needs what only an eager call leaves behind")
        found += [x for x in saved if isinstance(x, Stored)]
    return found


class Stretch:
    """Calling it pulls cotangents back: from `results` and then `written`, to `read`."""

    def __init__(
        self,
        entries: Sequence[Entry],
        recorder: Recorder,
        arrays: Sequence[Stored],
        extents: Sequence[Extent],
        tracked: Sequence[bool],
        getter: Callable[[Stored], Getter],
    ) -> None:
        """`tracked` tells which of the call's `arrays` the tape tracked beforehand."""
        self.read: list[Inlet] = []
        self.written: list[Inlet] = []
        self._results: list[Node] = []
        given: dict[Node, list[Extent]] = {}
        for extent in extents:
            if node := tape.node_of(arrays[extent.members[0]]._storage, recorder):
                given.setdefault(node, []).append(extent)
        self._made = {node for entry in entries if getattr(entry, "first", True) for node in entry.nodes} - given.keys()
        uses: dict[tuple[int, ...], list[Place]] = {}
        for place in (place for entry in entries for place in _places(entry) if node_at(place) not in self._made):
            around = [extent for extent in given.get(node_at(place), ()) if _is_within(place, extent)]
            if not around:
                raise Unrepeatable("it uses a tracked array that is neither an argument nor state")
            uses.setdefault(around[0].members, []).append(place)
        written = {(node_at(e.result), _where(e.result)) for e in entries if isinstance(e, Write)}
        moved: dict[tuple[Node, Geometry], Place] = {}
        for extent in extents:
            if places := uses.get(extent.members):
                inlet = _inlet(arrays, extent, places, moved)
                if tracked[inlet.array]:
                    self.read.append(inlet)
                if any((node_at(place), _where(place)) in written for place in places):
                    self.written.append(inlet)

        def move(place: Place) -> Place:
            return place if node_at(place) in self._made else moved[node_at(place), _where(place)]

        self._entries = [
            remade_entry(entry, move, lambda x: _Wanted(getter(x)) if isinstance(x, Stored) else x) for entry in entries
        ]
        for entry in self._entries:
            if isinstance(entry, Write) and node_at(entry.result) not in self._made:
                entry.first = False

    def gives(self, node: Node | None) -> bool:
        """Tell whether the entries made `node`, and if so count it as the next result."""
        if node is None or node not in self._made:
            return False
        self._results.append(node)
        return True

    def _reached_by_jit(self) -> tuple[()]:
        return ()

    def __call__(self, g: Mapping[int, Operand], kept: Mapping[int, Operand]) -> list[Stored | None]:
        """Return a cotangent or None for each of `read`. `g` leaves out the results that nothing depends on."""
        ends = [*self._results, *(inlet.node for inlet in self.written)]
        record = tape.Tape()
        try:
            record.recorder.nested = True  # keeps the sweep on minipy's arrays, as `kept` are
            record.entries += [
                remade_entry(entry, lambda place: place, lambda x: x.get(kept) if type(x) is _Wanted else x)
                for entry in self._entries
            ]
            return backward(record, [(ends[k], part) for k, part in g.items()], [inlet.node for inlet in self.read])
        finally:
            record.release()


def _inlet(
    arrays: Sequence[Stored], extent: Extent, places: Sequence[Place], moved: dict[tuple[Node, Geometry], Place]
) -> Inlet:
    """Give an extent a node of its own, and enter in `moved` where each of `places` lies in that."""
    first, nbytes = extent.members[0], extent.high - extent.low
    x, where = arrays[first], geometry_of(arrays[first])
    if any(arrays[k].dtype != x.dtype for k in extent.members) or x.dtype.kind not in "fc" or nbytes % x.itemsize:
        raise Unrepeatable("it takes tracked memory under more than one dtype")
    alone = len(extent.members) == 1
    as_it_is = alone and not layout.may_repeat(*where[1:3], x.itemsize) and all(_where(p) == where for p in places)
    flat = None
    if not (as_it_is or (x._raw.flags.c_contiguous and x.nbytes == nbytes)):
        if nbytes > max(_SMALL, _SPARSEST * sum(arrays[k].nbytes for k in extent.members)):
            raise Unrepeatable("it takes parts of a thin slice of a tracked array; pass a copy of the slice")
        flat = Geometry(extent.low - where.offset, (nbytes // x.itemsize,), (x.itemsize,), x.dtype)
    node = Node(Recorder(), numpy.empty(x.shape if flat is None else flat.shape, x.dtype))
    for place in places:
        old = _where(place)
        new = old._replace(offset=0 if 0 in old.shape else old.offset - extent.low)
        moved[node_at(place), old] = node if as_it_is or new == _where(node) else Region(node, new)
    return Inlet(first, flat, node)


def remade_entry(entry: Entry, move: Callable[[Place], Place], convert: Callable[[object], object]) -> Entry:
    """Return a copy of an entry with other places and saved values."""

    def saved(values: Saved) -> Saved:
        return [convert(x) for x in values]

    if isinstance(entry, Write):
        source = entry.source and move(entry.source)
        remade: Entry = Write(move(entry.result), source, saved(entry.index), entry.accumulate, entry.first)
    else:
        moved = lambda source: [p and move(p) for p in source] if isinstance(source, list) else move(source)
        steps = [Step(moved(s.source), s.rule, saved(s.saved)) for s in entry.steps]
        remade = Entry(entry.operation, entry.result, steps, entry.params)
    remade.site = getattr(entry, "site", None)
    return remade
