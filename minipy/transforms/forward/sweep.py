"""`jvp`, and the tape beneath it: one tangent for each tracked storage, in the storage's own layout."""

import functools
import math
import threading
import weakref
from collections.abc import Iterable, Sequence
from typing import Any

import numpy

from minipy.array.access import storage_behind
from minipy.array.storage import owner_of
from minipy.array.types import Function
from minipy.array.values import Array, Scalar, Stored, host, own, view_of
from minipy.autodiff import kinks, tape
from minipy.autodiff.backward import backward
from minipy.autodiff.entries import Entry, Node, Place, Recorder, Write, node_at
from minipy.autodiff.host_call import Proxy, settle
from minipy.autodiff.primitive import copy_of, fill, hold
from minipy.autodiff.writes import write, write_raw
from minipy.basics import layout, tree
from minipy.dispatch import monitor, scope
from minipy.errors import NoGradientFuncError
from minipy.transforms.forward.rules import Pairs, Tangent, tangents_of, transposed
from minipy.transforms.recording import Recording, is_label, matching, numeric

__all__: list[str] = []

_MOST_ENTRIES, _MOST_BYTES = 32, 1 << 19  # that wait to be used up; each round has a cost of its own


class _Forward(Recorder):
    """Carries tangents through its entries, a few steps behind the function."""

    __slots__ = ("_bytes", "_doubts", "_observer", "_older", "_owned", "_bare", "_tangents", "tape")

    def __init__(self) -> None:
        super().__init__()
        self._observer, self._older = scope.current().observer, set(tape.open_recorders())
        self._bare = not (self._older or scope.current().observed)
        self._tangents: weakref.WeakKeyDictionary[Node, Any] = weakref.WeakKeyDictionary()
        self._owned: weakref.WeakSet[Node] = weakref.WeakSet()  # whose tangents are shared with nothing
        # A call with no derivative gives NaN, and its error is raised if a NaN reaches a result that depends on it.
        self._doubts: weakref.WeakKeyDictionary[Node, str] = weakref.WeakKeyDictionary()
        self._bytes = 0
        self.tape = tape.Tape(self)

    def append(self, entry: Entry) -> None:
        # The newest entry waits, since other tapes have yet to see its call. A copy may be part of a write.
        if getattr(entry.operation, "function", None) is not fill.function:
            self.catch_up()
        super().append(entry)
        self._bytes += sum(node.size * node.dtype.itemsize for node in entry.nodes)

    def catch_up(self) -> None:
        is_due = self._bytes > _MOST_BYTES or len(self.tape.entries) >= _MOST_ENTRIES
        # Another thread's entries may be unfinished, and the observers are this thread's.
        if is_due and not self.held and self.thread == threading.get_ident():
            self.aside(self._use_up)

    def aside(self, function: Function, *args: object) -> Any:
        """Call a function that works on tangents. Only the tapes and observers outside `jvp` see it."""
        inner = [recorder for recorder in tape.open_recorders() if recorder not in self._older]
        with numpy.errstate(all="ignore"):
            return tape.unseen_by(inner, scope.call, function, args, {}, None, self._observer, True)

    def _use_up(self) -> None:
        entries, self._bytes = self.tape.entries, 0
        waiting = (entries[0] for _ in range(len(entries)))
        if monitor.monitors():
            monitor.follow(self._carry_all, waiting, deeper=1)
        else:
            self._carry_all(waiting)

    def _carry_all(self, entries: Iterable[Entry]) -> None:
        for entry in entries:
            if self._is_at_kink(entry):
                self.held += 1  # for good: only a backward pass can tell whether the kink is squared away
                break
            self._carry(entry)
            self.tape.drop_first()

    def _is_at_kink(self, entry: Entry) -> bool:
        if not (self._older and kinks.is_length(entry.operation)):
            return False
        out = entry.steps[0].saved[0]
        return tape.is_tracked(out) and bool((out == 0).any())

    def _carry(self, entry: Entry) -> None:
        places, nodes = [place for step in entry.steps for place in step.places], entry.nodes
        if self._doubts and (doubt := next(filter(None, (self._doubts.get(node_at(p)) for p in places)), None)):
            self._doubts.update(dict.fromkeys(nodes, doubt))
        if isinstance(entry, Write):
            return self._write(entry)
        if not nodes or (places and not any(node_at(place) in self._tangents for place in places)):
            return None
        try:
            if not places:  # what a solver's callback computed
                entry.steps[0].rule(numpy.ones(1), ())
            found = tangents_of(entry, self.read, self._bare)
        except NoGradientFuncError as error:
            found = [node.dtype.type(math.nan) for node in nodes]
            self._doubts.update(dict.fromkeys(nodes, str(error)))
        for node, t in zip(nodes, found, strict=True):
            if t is not None:
                self.set(node, t)
                for source in map(node_at, places if self._owned else ()):
                    if source in self._owned and _share_memory(self._tangents[node], self._tangents[source]):
                        self._tangents[node] = self._allocated(node, t)
        return None

    def set(self, node: Node, t: Tangent) -> None:
        """Give a node a tangent, which broadcasts to it."""
        t = numpy.asarray(host(t)) if self._bare else hold(t)
        if t.dtype != node.dtype:
            t = (t if node.dtype.kind == "c" else t.real).astype(node.dtype)
        if t.shape != node.shape:
            t = numpy.broadcast_to(t, node.shape)
        self._tangents[node] = t if self._bare else hold(t)

    def _allocated(self, node: Node, value: Tangent) -> Any:
        make = fill.function if self._bare else fill.apply
        return make(host(value) if self._bare else value, shape=node.shape, dtype=node.dtype, strides=node.strides)

    def _writable(self, node: Node) -> Any:
        if node not in self._owned:
            self._tangents[node] = self._allocated(node, self._tangents.get(node, 0))
            self._owned.add(node)
        return self._tangents[node]

    def _window(self, t: Any, place: Place) -> Any:
        if isinstance(place, Node):
            return t
        return layout.window(t, place.where) if self._bare else view_of(t, place.where)

    def read(self, place: Place) -> Tangent:
        """Return the tangent of a place, which may be a view of its node's."""
        node = node_at(place)
        if node not in self._tangents:
            return None
        return self._tangents[node] if place is node else self._window(self._writable(node), place)

    def _write(self, entry: Write) -> None:
        node, t = node_at(entry.result), entry.source and self.read(entry.source)
        if t is None and (entry.accumulate or node not in self._tangents):
            return
        target = self._window(self._writable(node), entry.result)
        if t is not None and t.dtype.kind == "c" and target.dtype.kind != "c":
            t = t.real
        if self._bare:
            write_raw(target, 0 if t is None else t, [host(i) for i in entry.index], entry.accumulate)
        else:
            write(target, 0 if t is None else t, [hold(i) for i in entry.index], entry.accumulate)

    def finish(self, places: Sequence[Place | None]) -> list[Stored | None]:
        """Return a new array with the tangent of each of the function's results."""
        self._use_up()
        wanted = [place for place in places if place is not None]
        found = (
            transposed(wanted, functools.partial(self._pull, wanted)) if self.tape.entries else map(self.read, wanted)
        )
        tangents = dict(zip(wanted, found, strict=True))
        for place, t in tangents.items():
            doubt = self._doubts.get(node_at(place)) or (self.tape.entries and next(iter(self._doubts.values()), ""))
            if doubt and t is not None and numpy.isnan(t).any():
                raise NoGradientFuncError(doubt)
        return [None if (t := tangents.get(p)) is None else self._new(t) for p in places]  # type: ignore[arg-type]

    def _new(self, t: Any) -> Stored:
        return own(numpy.array(host(t))) if self._bare else copy_of(hold(t))

    def _pull(self, places: Sequence[Place], given: Sequence[Stored]) -> Pairs:
        tangents = dict(self._tangents)
        found = backward(self.tape, list(zip(places, given, strict=True)), list(tangents), keep_tape=True)
        return [(c, t) for c, t in zip(found, tangents.values(), strict=True) if c is not None]

    def forget(self) -> None:
        """Let go of the tangents, which the function's results would otherwise keep."""
        self._tangents.clear()
        self.tape.release()
        del self.tape


def _share_memory(x: Any, y: Any) -> bool:
    return storage_behind(x) is storage_behind(y) if isinstance(x, Stored) else owner_of(x) is owner_of(y)


def _finished(y: object, t: Stored | None) -> Any:
    if y is None or (is_label(y) and type(y) is not bool):
        return None
    y = numeric(y, "The function's results")
    if t is None:
        t = fill.apply(0, shape=y.shape, dtype=y.dtype if y.dtype.kind in "fc" else numpy.dtype(float), strides=None)
    t.__class__ = Array if type(y) is Array else Scalar
    return settle(t)


def jvp(fun: Function, primals: Sequence[object], tangents: Sequence[object]) -> tuple[Any, Any]:
    """Return `fun(*primals)`, and its derivative in the direction `tangents`.

    `tangents` has a member for each of `primals`, shaped and nested like it; None stands for zeros. This is forward
    mode: one run gives the derivative of every output, and its memory does not grow with the length of the run.

    >>> jvp(lambda x: x**2, [numpy.array([1.0, 3.0])], [numpy.array([1.0, 10.0])])
    (array([1., 9.]), array([ 2., 60.]))
    """
    if not callable(fun):
        raise TypeError(f"jvp takes a function, not {type(fun).__name__}: write jvp(f, (x,), (v,)).")
    if not isinstance(primals, (tuple, list)) or not isinstance(tangents, (tuple, list)):
        raise TypeError("jvp takes the function's arguments and their tangents in tuples: write jvp(f, (x,), (v,)).")
    if len(primals) != len(tangents):
        raise ValueError(f"jvp got {len(primals)} primals and {len(tangents)} tangents. Give None for a constant's.")
    moving = [k for k, t in enumerate(tangents) if t is not None]
    seeds = [t for k in moving for t in matching(primals[k], tangents[k], f"primal {k}", "tangent")]
    seeds = [t if t is None else copy_of(t) for t in seeds]  # the function may write to the caller's
    forward, found = _Forward(), list[Any]()

    def carried(*args: object) -> object:
        for x, t in zip(tree.leaves([args[k] for k in moving]), seeds, strict=True):
            if t is not None:
                if t.dtype.kind == "c" and x.dtype.kind != "c":
                    raise TypeError("A real primal cannot have a complex tangent.")
                forward.aside(forward.set, tape.node_of(storage_behind(x), forward), t)
        seeds.clear()
        value = tree.map_leaves(lambda y: y.as_array() if isinstance(y, Proxy) else y, scope.prepared(fun)(*args), True)
        found.extend(
            forward.aside(forward.finish, [tape.sources((y,)).get(forward, [None])[0] for y in tree.leaves(value)])
        )
        return value

    try:
        recording = Recording(carried, primals, {}, moving, record=forward.tape)
    finally:
        forward.forget()
    if recording.value is None:
        raise TypeError("The function returned None. Return the value to differentiate.")
    recording.warn_if_constant()
    monitor.gave(found, "derivative")
    return recording.value, tree.with_leaves(recording.value, map(_finished, tree.leaves(recording.value), found))
