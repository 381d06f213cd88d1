"""The record of the calls and writes that a gradient flows back through.

A tape tracks storages, not arrays: each gets a `Node`, and a view is a `Region` of one, so views
need no derivative rules. The record is a flat list of entries `(operation, result, steps, params)`:

- `result` is the node of the call's result, a tuple of them, or the target of a write;
- a step `(source, rule, saved)` says that `rule(g, *saved, **params)` is the cotangent of `source`.
  If `source` is a list, the rule returns one cotangent for each member that is not None.

`backward.py` walks it.
"""

import math
import os
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy

from minipy.array.storage import Storage, known_storage
from minipy.array.values import Array, Stored, geometry_of
from minipy.basics import layout
from minipy.basics.locking import holding
from minipy.dispatch import scope
from minipy.errors import no_derivative, user_line

__all__: list[str] = []

Entry = tuple[Any, Any, Any, Any]

_lock = threading.RLock()
if hasattr(os, "register_at_fork"):  # a child would wait for ever on a lock that another thread held
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)
_tapes: tuple["weakref.ref[Tape]", ...] = ()
_SHARE_SNAPSHOTS_FROM = 4096  # bytes; below this a copy is cheaper than a comparison

aliased: dict["Recorder", list[Storage]] = {}
"""For each open tape, what it tracks of memory that plain NumPy arrays share. There is seldom any.

Such a storage must outlive minipy's arrays over it, since a plain one can lead back to it.
"""


class Recorder:
    """The part of a tape that its nodes refer to. Once closed it holds nothing, so no array keeps a tape."""

    __slots__ = ("entries", "keys", "missed", "nested", "refusal", "snapshots", "thread")

    def __init__(self) -> None:
        self.entries: Any = None  # the tape's, while it is open
        self.keys: set[Node] = set()  # the scalars that were hashed
        self.refusal = ""  # an error that stands even if the library that met it goes on
        self.missed = False  # whether a thread with no tape of its own used a shared variable
        self.nested = False  # whether another tape tracks a value that this one saved
        self.snapshots: dict[Any, Array] = {}
        self.thread = threading.get_ident()


class Node:
    """One storage on one tape. A `shared` one is tracked for the tape's own thread alone."""

    __slots__ = ("dtype", "recorder", "shape", "shared", "strides")

    def __init__(self, recorder: Recorder, root: numpy.ndarray) -> None:
        self.recorder = recorder
        self.shape = root.shape
        self.dtype = root.dtype
        self.strides = root.strides
        self.shared = False

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class Region:
    """A view of a node."""

    __slots__ = ("dtype", "node", "shape", "where")

    def __init__(self, node: Node, where: layout.Geometry) -> None:
        self.node = node
        self.where = where
        self.shape = where.shape
        self.dtype = where.dtype


class Tape:
    """Records from `open` until `close`, and keeps the values it saved safe until `release`."""

    @holding(_lock)
    def __init__(self) -> None:
        global _tapes
        self.entries: list[Entry] = []
        self.recorder = Recorder()
        self._shared: list[Storage] = []
        self.forget_index()
        _tapes = (*(ref for ref in _tapes if ref() is not None), weakref.ref(self))

    def open(self) -> None:
        """Start recording. This is apart from creation so that it can stand in the `try` that releases the tape."""
        self.recorder.entries = self.entries

    def watch(self, x: Stored, shared: bool = False) -> Node | Region:
        """Track the storage of `x` from now on, and return the place of `x` on this tape."""
        node = node_of(x._storage, self.recorder)
        if node is None:
            if shared:
                # An earlier `make_vjp` is a constant. It must not follow the array in some of what it saved.
                protect(x._storage, _is_finished_here)
                self._shared.append(x._storage)
            node = attach(x, self.recorder, shared)
        return place(x, node)

    def close(self) -> None:
        """Stop recording. What this tape tracked is ordinary again."""
        self.recorder.entries = None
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

    def forget_index(self) -> None:
        """Drop the index of saved values, which would keep them alive while the entries are used up."""
        self._indexed = 0
        self._saved: dict[Storage, list[tuple[list[Any], int]]] = {}

    def _take_saved(self, storage: Storage) -> Sequence[tuple[list[Any], int]]:
        """Return the slots that refer to `storage`. Indexing on demand spares programs that never write."""
        recent = self.entries[self._indexed :]
        self._indexed += len(recent)
        for entry in recent:
            for _, _, saved in entry[2]:
                for position, value in enumerate(saved):
                    if type(value) is Array:
                        self._saved.setdefault(value._storage, []).append((saved, position))
        return self._saved.pop(storage, ())


def is_open(tape: Tape) -> bool:
    """Tell whether a tape records."""
    return tape.recorder.entries is not None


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
def _saved_slots(storage: Storage, only: Callable[[Tape], bool] | None) -> list[tuple[list[Any], int]]:
    slots: list[tuple[list[Any], int]] = []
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


def live_nodes(storage: Storage) -> Sequence[Node]:
    """Return the nodes of `storage` on the tapes that record this thread's calls, and forget closed ones."""
    nodes = storage.nodes
    for node in nodes:
        if node.recorder.entries is None or node.shared:
            break
    else:
        return nodes
    nodes = _update_nodes(storage)
    thread = threading.get_ident()
    hidden = [node for node in nodes if node.shared and node.recorder.thread != thread]
    if hidden and not any((tape := ref()) and tape.recorder.thread == thread for ref in _tapes):
        for node in hidden:
            node.recorder.missed = True
    return [node for node in nodes if node not in hidden]


def is_tracked(x: Any) -> bool:
    """Tell whether a gradient could flow through `x`."""
    return (
        isinstance(x, Stored) and bool(x._storage.nodes) and x._raw.dtype.kind in "fc" and bool(live_nodes(x._storage))
    )


def node_of(storage: Storage, recorder: Recorder) -> Node | None:
    """Return the node of `storage` on one tape."""
    for node in storage.nodes:
        if node.recorder is recorder:
            return node
    return None


def attach(x: Stored, recorder: Recorder, shared: bool = False) -> Node:
    """Start tracking the storage of `x` on one tape."""
    node = Node(recorder, x._storage.root)
    node.shared = shared  # before another thread can see the node, and record on this tape
    place(x, node)
    if known_storage(x._storage.root) is x._storage:
        aliased.setdefault(recorder, []).append(x._storage)
    _update_nodes(x._storage, node)
    return node


def place(x: Stored, node: Node) -> Node | Region:
    """Return where `x` lies in its node."""
    data, root = x._raw, x._storage.root
    if data is root:
        return node
    if data.dtype != node.dtype and data.real.dtype != root.real.dtype:
        raise no_derivative(f"Reading the memory of a {node.dtype} array as {data.dtype}", user_line())
    where = layout.geometry(data, root)
    return node if where == (0, node.shape, node.strides, node.dtype) else Region(node, where)


def sources(operands: Sequence[Any]) -> dict[Recorder, list[Any]]:
    """Return, for each tape that tracks an operand, the place of each operand on it, or None."""
    found: dict[Recorder, list[Any]] = {}
    for position, x in enumerate(operands):
        if isinstance(x, Stored) and x._storage.nodes and x._raw.dtype.kind in "fc":
            for node in live_nodes(x._storage):
                if node.recorder not in found:
                    found[node.recorder] = [None] * len(operands)
                found[node.recorder][position] = place(x, node)
    if len(found) > 1:
        for recorder in found:
            recorder.nested = True
    return found


def track_results(result: Any, recorder: Recorder) -> Any:
    """Give a node to a call's fresh result, or to each of a tuple of them. Whole numbers get None."""
    if isinstance(result, tuple):
        return tuple(track_results(member, recorder) for member in result)
    if not isinstance(result, Stored) or result._raw.dtype.kind not in "fc":
        return None
    node = Node(recorder, result._storage.root)
    result._storage.nodes += (node,)
    return node


def keep(x: Any, recorder: Recorder) -> Any:
    """Return `x` in a form that a rule can use later: a snapshot if plain NumPy code could change it."""
    if type(x) is not Array or not x._storage.foreign:
        return x
    if x._raw.nbytes < _SHARE_SNAPSHOTS_FROM or x._storage.nodes or scope.current().observer is not None:
        return x.copy(order="K")
    key = (layout.address(x._raw), x._raw.shape, x._raw.strides, x._raw.dtype)
    snapshot = recorder.snapshots.get(key)
    if snapshot is None or not _same_bits(snapshot._host(), x._raw):
        snapshot = recorder.snapshots[key] = x.copy(order="K")
    return snapshot


def _same_bits(a: numpy.ndarray, b: numpy.ndarray) -> bool:
    if a.itemsize not in (1, 2, 4, 8) or a.dtype.hasobject:
        return a.tobytes() == b.tobytes()
    return numpy.array_equal(a.view(f"u{a.itemsize}"), b.view(f"u{a.itemsize}"))


class Operation:
    """What an entry says about its call beyond the steps."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.backward_name = f"{name} (backward)"


def record(
    operation: Operation,
    operands: Sequence[Any],
    result: Any,
    rule: Callable[..., Sequence[Any]],
    saved: Sequence[Any] = (),
) -> None:
    """Record a call whose one `rule(g, wanted, *saved)` gives a cotangent for each operand.

    `wanted` tells which of them are needed. For a tuple of results `g` is a tuple, with None for
    those that nothing depends on.
    """
    for recorder, places in sources(operands).items():
        wanted = tuple(place is not None for place in places)
        step = (places, rule, [wanted, *(keep(value, recorder) for value in saved)])
        recorder.entries.append((operation, track_results(result, recorder), (step,), None))


def record_no_derivative(name: str, operands: Sequence[Any], result: Any) -> None:
    """Record a call that raises in the backward pass if the differentiated result depends on it."""
    line = user_line()

    def refuse(g: Any, wanted: Sequence[bool]) -> list[None]:
        # A result stored in a buffer gets zeros if only other parts of that buffer are used. Zeros that
        # an outer tape tracks do not count: they may hide a higher derivative.
        parts = [part for part in (g if isinstance(g, tuple) else (g,)) if part is not None]
        if any(is_tracked(part) or part.any() for part in parts):
            raise no_derivative(name, line)
        return [None] * len(wanted)

    record(Operation(name), operands, result, refuse)
