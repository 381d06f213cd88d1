"""The record of the calls and writes that a gradient flows back through.

It is a flat list of the entries that `entries.py` describes, and `backward.py` walks it.
"""

import contextlib
import os
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import numpy

from minipy.array.storage import Storage, is_known
from minipy.array.types import AnyArray
from minipy.array.values import Array, Stored, View, geometry_of
from minipy.autodiff.entries import (
    Entry,
    Node,
    Operation,
    Place,
    Places,
    Recorder,
    Region,
    Repeatable,
    Results,
    Rule,
    Saved,
    Step,
    Write,
)
from minipy.basics import layout
from minipy.basics.extension.structs import dtype_of
from minipy.basics.locking import holding
from minipy.dispatch import scope
from minipy.errors import no_derivative, user_line
from minipy.native import large

__all__: list[str] = []

Result = TypeVar("Result")
_DOUBLE = numpy.dtype(float)

Slot = tuple[Saved, int]
"""Where a step holds a value."""

_lock = threading.RLock()
if hasattr(os, "register_at_fork"):  # a child would wait for ever on a lock that another thread held
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)
_tapes: tuple["weakref.ref[Tape]", ...] = ()
_SHARE_SNAPSHOTS_FROM = 4096  # bytes; below this a copy is cheaper than a comparison

aliased: dict[Recorder, list[Storage]] = {}
"""For each open tape, what it tracks of memory that plain NumPy arrays share. There is seldom any.

Such a storage must outlive minipy's arrays over it, since a plain one can lead back to it.
"""


class Tape:
    """Records from `open` until `close`, and keeps the values it saved safe until `release`."""

    @holding(_lock)
    def __init__(self, recorder: Recorder | None = None) -> None:
        global _tapes
        self.entries: list[Entry] = []
        self.recorder = recorder or Recorder()
        self._shared: list[Storage] = []
        self.work = 0  # the elements of large calls while it was open
        self._work_before = large.work
        self.forget_index()
        _tapes = (*(ref for ref in _tapes if ref() is not None), weakref.ref(self))

    def open(self) -> None:
        """Start recording. This is apart from creation so that it can stand in the `try` that releases the tape."""
        self.recorder.entries = self.entries
        _update_direct(self.recorder)

    def watch(self, x: Stored, shared: bool = False) -> Place:
        """Track the storage of `x` from now on, and return the place of `x` on this tape."""
        node = node_of(x._storage, self.recorder)
        if node is None:
            if shared:
                # An earlier `make_vjp` is a constant. It must not follow the array in some of what it saved.
                protect(x._storage, _is_finished_here)
                self._shared.append(x._storage)
            node = track(x, self.recorder, shared)
        return place(x, node)

    def close(self) -> None:
        """Stop recording. What this tape tracked is ordinary again."""
        if self.recorder.entries is not None:
            self.work = large.work - self._work_before
        self.recorder.entries, self.recorder.direct = None, False
        self.recorder.snapshots.clear()
        self.recorder.keys.clear()
        aliased.pop(self.recorder, None)
        for storage in self._shared:
            live_nodes(storage)
        self._shared.clear()

    def release(self) -> None:
        """Close, and let go of all that was saved."""
        self.close()
        self._unlist()

    @holding(_lock)
    def _unlist(self) -> None:
        global _tapes
        _tapes = tuple(ref for ref in _tapes if ref() not in (self, None))
        self.entries.clear()
        self.forget_index()

    @holding(_lock)
    def drop_first(self) -> None:
        """Forget the oldest entry."""
        del self.entries[0]
        if self._indexed:
            self.forget_index()

    def forget_index(self) -> None:
        """Drop the index of saved values, which would keep them alive while the entries are used up."""
        self._indexed = 0
        self._saved: dict[Storage, list[Slot]] = {}

    def _take_saved(self, storage: Storage) -> Sequence[Slot]:
        """Return the slots that refer to `storage`. Indexing on demand spares programs that never write."""
        recent = self.entries[self._indexed :]
        self._indexed += len(recent)
        entry: Entry
        step: Step
        for entry in recent:
            for step in entry.steps:
                for position, value in enumerate(step.saved):
                    if type(value) is Array:
                        self._saved.setdefault(value._storage, []).append((step.saved, position))
        return self._saved.pop(storage, ())


def is_open(tape: Tape) -> bool:
    """Tell whether a tape records."""
    return tape.recorder.entries is not None


def _update_direct(recorder: Recorder) -> None:
    recorder.direct = recorder.entries is not None and not recorder.paused and type(recorder) is Recorder


def exist() -> bool:
    """Tell whether any thread has a tape, open or not. Without one, no write needs `protect`."""
    return bool(_tapes)


def open_recorders() -> list[Recorder]:
    """Return the recorders of all threads' open tapes, the oldest first."""
    return [tape.recorder for ref in _tapes if (tape := ref()) and tape.recorder.entries is not None]


@holding(_lock)
def _set_paused(recorders: Sequence[Recorder], paused: bool) -> None:
    thread = threading.get_ident()
    for recorder in recorders:
        others = tuple(other for other in recorder.paused if other != thread)
        recorder.paused = (*others, thread) if paused else others
        _update_direct(recorder)


def unseen_by(recorders: Sequence[Recorder], function: Callable[..., Result], *args: object) -> Result:
    """Call `function` with some tapes blind to it: what they alone track is a constant there."""
    thread = threading.get_ident()
    recorders = [recorder for recorder in recorders if thread not in recorder.paused]
    if not recorders:
        return function(*args)
    try:
        _set_paused(recorders, True)
        return function(*args)
    finally:
        _set_paused(recorders, False)


@contextlib.contextmanager
def held() -> Iterator[None]:
    """Make this thread's tapes keep their entries meanwhile, which forward mode otherwise uses up."""
    recorders = [recorder for recorder in open_recorders() if recorder.thread == threading.get_ident()]
    for recorder in recorders:
        recorder.held += 1
    try:
        yield
    finally:
        for recorder in recorders:
            recorder.held -= 1
    for recorder in recorders:
        if not recorder.paused:
            recorder.catch_up()


def _is_finished_here(tape: Tape) -> bool:
    return tape.recorder.entries is None and tape.recorder.thread == threading.get_ident()


def protect(storage: Storage, only: Callable[[Tape], bool] | None = None) -> None:
    """Give every entry that saved a view of `storage` a copy instead, because it is about to be written.

    The copy is an ordinary call, so outer tapes record it; second derivatives depend on that.
    """
    if not _tapes:
        return
    try:
        slots = _saved_slots(storage, only)
        copies: dict[layout.Geometry, Array] = {}
        for saved, position in slots:
            where = geometry_of(saved[position])
            if where not in copies:
                copies[where] = saved[position].copy(order="K")
            saved[position] = copies[where]
    except BaseException:
        # Say, memory ran out. What has not been copied must be found again by the next write.
        _forget_indexes()
        raise


@holding(_lock)
def _saved_slots(storage: Storage, only: Callable[[Tape], bool] | None) -> list[Slot]:
    slots: list[Slot] = []
    for ref in _tapes:
        tape = ref()
        if tape is not None and (only is None or only(tape)):
            slots += tape._take_saved(storage)
    return slots


@holding(_lock)
def _forget_indexes() -> None:
    for ref in _tapes:
        if tape := ref():
            tape.forget_index()


@holding(_lock)
def _update_nodes(storage: Storage, *new: Node) -> tuple[Node, ...]:
    """Drop the nodes of closed tapes from `storage`, and add `new`."""
    nodes = storage.nodes = (*[node for node in storage.nodes if node.recorder.entries is not None], *new)
    return nodes


def is_recording() -> bool:
    """Tell whether this thread has a tape open."""
    for ref in _tapes:
        tape = ref()
        if tape and tape.recorder.entries is not None and tape.recorder.thread == threading.get_ident():
            return True
    return False


def depth() -> int:
    """Return how many tapes this thread has open."""
    recorders = [tape.recorder for ref in _tapes if (tape := ref())]
    return sum(x.entries is not None and x.thread == threading.get_ident() for x in recorders)


def live_nodes(storage: Storage) -> Sequence[Node]:
    """Return the nodes of `storage` on the tapes that record this thread's calls, and forget closed ones."""
    node: Node
    nodes = storage.nodes
    for node in nodes:
        if not node.recorder.direct or node.shared:
            return _seen_by_thread(storage)
    return nodes


def _seen_by_thread(storage: Storage) -> Sequence[Node]:
    nodes = _update_nodes(storage)
    thread = threading.get_ident()
    hidden = [node for node in nodes if node.shared and node.recorder.thread != thread]
    if hidden and not any((tape := ref()) and tape.recorder.thread == thread for ref in _tapes):
        for node in hidden:
            node.recorder.missed = True
    return [node for node in nodes if node not in hidden and thread not in node.recorder.paused]


def is_inexact(dtype: numpy.dtype) -> bool:
    """Tell whether values of a dtype have gradients."""
    return dtype is _DOUBLE or dtype.kind in "fc"


def is_tracked(x: object) -> bool:
    """Tell whether a gradient could flow through `x`."""
    if not isinstance(x, View):
        return False
    view: View = x
    return bool(view._storage.nodes) and is_inexact(dtype_of(view._raw)) and bool(live_nodes(view._storage))


def node_of(storage: Storage, recorder: Recorder) -> Node | None:
    """Return the node of `storage` on one tape."""
    node: Node
    for node in storage.nodes:
        if node.recorder is recorder:
            return node
    return None


def track(x: Stored, recorder: Recorder, shared: bool = False) -> Node:
    """Start tracking the storage of `x` on one tape."""
    node = Node(recorder, x._storage.root)
    node.shared = shared  # before another thread can see the node, and record on this tape
    place(x, node)
    if is_known(x._storage):
        aliased.setdefault(recorder, []).append(x._storage)
    _update_nodes(x._storage, node)
    return node


def place(x: Stored, node: Node) -> Place:
    """Return where `x` lies in its node."""
    view: View = x
    data, root = view._raw, view._storage.root
    if data is root:
        return node
    if data.dtype is not node.dtype and data.dtype != node.dtype and data.real.dtype != root.real.dtype:
        raise no_derivative(f"Reading the memory of a {node.dtype} array as {data.dtype}", user_line())
    where = layout.geometry(data, root)
    return node if where == (0, node.shape, node.strides, node.dtype) else Region(node, where)


def sources(operands: Sequence[object]) -> dict[Recorder, Places]:
    """Return, for each tape that tracks an operand, the place of each operand on it, or None."""
    found: dict[Recorder, Places] = {}
    node: Node
    for position, x in enumerate(operands):
        if isinstance(x, View):
            view: View = x
            if view._storage.nodes and is_inexact(dtype_of(view._raw)):
                for node in live_nodes(view._storage):
                    if node.recorder not in found:
                        found[node.recorder] = [None] * len(operands)
                    found[node.recorder][position] = place(x, node)  # type: ignore[arg-type]
    if len(found) > 1:
        for recorder in found:
            recorder.nested = True
    return found


def track_results(result: object, recorder: Recorder) -> Node | Results:
    """Give a node to a call's fresh result, or to each of a tuple of them. A single one of whole numbers gets `()`."""
    if isinstance(result, tuple):
        return tuple([_track_result(member, recorder) for member in result])
    return _track_result(result, recorder) or ()


def _track_result(result: object, recorder: Recorder) -> Node | None:
    if not isinstance(result, View):
        return None
    view: View = result
    if not is_inexact(dtype_of(view._raw)):
        return None
    node = Node(recorder, view._storage.root)
    view._storage.nodes += (node,)
    return node


def keep(x: object, recorder: Recorder) -> object:
    """Return `x` in a form that a rule can use later: a snapshot if plain NumPy code could change it."""
    if type(x) is not Array:
        return x
    view: View = x
    if not view._storage.foreign:
        return x
    if x._raw.nbytes < _SHARE_SNAPSHOTS_FROM or x._storage.nodes or scope.current().observer is not None:
        return x.copy(order="K")
    key = layout.Geometry(layout.address(x._raw), x._raw.shape, x._raw.strides, x._raw.dtype)
    snapshot = recorder.snapshots.get(key)
    if snapshot is None or not _same_bits(snapshot._host(), x._raw):
        snapshot = recorder.snapshots[key] = x.copy(order="K")
    return snapshot


def _same_bits(a: numpy.ndarray, b: numpy.ndarray) -> bool:
    if a.itemsize not in (1, 2, 4, 8) or a.dtype.hasobject:
        return a.tobytes() == b.tobytes()
    return numpy.array_equal(a.view(f"u{a.itemsize}"), b.view(f"u{a.itemsize}"))


def record(
    operation: Operation,
    operands: Sequence[object],
    result: object,
    rule: Rule,
    saved: Sequence[object] = (),
) -> None:
    """Record a call whose one `rule(g, wanted, *saved)` gives a cotangent for each operand.

    `wanted` tells which of them are needed. For a tuple of results `g` is a tuple, with None for
    those that nothing depends on.
    """
    for recorder, places in sources(operands).items():
        wanted = tuple(place is not None for place in places)
        step = Step(places, rule, [wanted, *(keep(value, recorder) for value in saved)])
        recorder.append(Entry(operation, track_results(result, recorder), (step,)))
        announce(operation, recorder, [*operands, *(result if type(result) is tuple else [result])])


def announce(operation: Operation, recorder: Recorder, values: Sequence[object]) -> None:
    """Tell the observers of an entry, unless it is of a primitive, whose call they have heard of."""
    if (observer := scope.current().observer) is not None and not hasattr(operation, "apply"):
        observer.recorded(operation.name, recorder, values)


def record_no_derivative(name: str, operands: Sequence[object], result: object) -> None:
    """Record a call that raises in the backward pass if the differentiated result depends on it."""
    record(Repeatable(name), operands, result, _refusal(name, user_line()))


def _refusal(name: str, line: str) -> Rule:
    def refuse(g: AnyArray | tuple[AnyArray | None, ...], wanted: Sequence[bool]) -> list[None]:
        # A result stored in a buffer gets zeros if only other parts of that buffer are used. Zeros that
        # an outer tape tracks do not count: they may hide a higher derivative.
        parts = [part for part in (g if isinstance(g, tuple) else (g,)) if part is not None]
        if any(is_tracked(part) or part.any() for part in parts):
            raise no_derivative(name, line)
        return [None] * len(wanted)

    return refuse


@contextlib.contextmanager
def discarding(name: str, line: str) -> Iterator[None]:
    """Free what this thread's tapes save meanwhile. A result of those calls, which `name` names, has no derivative."""
    tapes = [found for ref in _tapes if (found := ref()) and found.recorder.thread == threading.get_ident()]
    starts = [(found, len(found.entries)) for found in tapes if is_open(found)]
    with held():
        yield
        for found, start in starts:
            _discard(found, start, _refusal(name, line), name)


def _discard(found: Tape, start: int, refusal: Rule, name: str) -> None:
    recent = found.entries[start:]
    nodes = {node for entry in recent if type(entry) is not Write or entry.first for node in entry.nodes}
    # An entry with no result holds values for a checkpoint, and an older array's history must stay whole.
    if recent and all(entry.nodes and nodes.issuperset(entry.nodes) for entry in recent):
        found.entries[start:] = [Entry(Repeatable(name), tuple(nodes), (Step([], refusal, [()]),))]
        found._indexed, found.recorder.smooth = min(found._indexed, start), min(found.recorder.smooth, start)
