"""One write: keep what the tapes saved safe, change the memory, and record it."""

from collections.abc import Sequence
from typing import Any

import numpy
import numpy.typing

from minipy.array import offload
from minipy.array.storage import is_known
from minipy.array.types import AnyArray, Kwargs, Operand
from minipy.array.values import Array, Scalar, Stored, View, fresh, geometry_of, host, view_of
from minipy.autodiff import escapes, tape
from minipy.autodiff.entries import Entry, Places, Recorder, Step, Write
from minipy.autodiff.kinds import DATA_MOVEMENT, LINEAR
from minipy.autodiff.primitive import Primitive, copy_of
from minipy.autodiff.untracked import DECLINED, bare
from minipy.basics import layout
from minipy.basics.extension.structs import size_of
from minipy.dispatch.scope import current
from minipy.dispatch.settings import Settings
from minipy.errors import no_derivative, user_line
from minipy.native import large

__all__: list[str] = []


def write_raw(
    target: numpy.ndarray, value: numpy.typing.ArrayLike, index: Sequence[numpy.ndarray] = (), accumulate: bool = False
) -> None:
    """Do a write on NumPy arrays."""
    if target.size >= large.FROM and large.write(target, value, index, accumulate):
        return
    if not accumulate:
        target[tuple(index) if len(index) else ...] = value
    elif len(index):
        # Given a flat value for an index of more dimensions, NumPy's fast path reads past the value's end.
        flat = target.ndim == 1 and numpy.ndim(value) == 1 and numpy.ndim(index[0]) > 1
        numpy.add.at(target, tuple(index), numpy.expand_dims(value, 0) if flat else value)
    else:
        numpy.add(target, value, out=target)


def write(
    target: Array, value: Operand, index: Sequence[Stored] = (), accumulate: bool = False, private: bool = False
) -> None:
    """Do `target[index] = value`, or with `accumulate` add it there, once for each time an index occurs.

    `index` holds integer arrays for the leading axes. `value` is a stored value or a number that
    broadcasts to the selection; it is read in full before anything is written. A `private` target
    belongs to a backward pass, so no closed tape can have saved it.
    """
    if isinstance(value, Stored) and value._storage.nodes and not private:
        _check_first_tracked(target, value)
    storage, data = target._storage, target._raw
    if not data.flags.writeable:
        raise ValueError("assignment destination is read-only")
    if isinstance(value, Stored) and value._storage is storage:
        if not (index or accumulate) and geometry_of(value) == geometry_of(target):
            return  # the second half of `x[a:b] += y`
        value = copy_of(value)
    if index:
        index = [copy_of(i) if i._storage is storage else i for i in index]
    if layout.may_repeat(data.shape, data.strides, data.itemsize):
        line, positions = layout.as_flat_index(geometry_of(target))
        flat = fresh(positions)[tuple(index) or ...]
        return write(view_of(target, line), value, [flat], accumulate, private)

    places = _places(target, value) if storage.nodes or isinstance(value, Stored) else {}
    tape.protect(storage, tape.is_open if private else None)
    scope = current()
    if scope.observer is not None:
        scope.observer.write(target, value, index, accumulate)
    deputy = scope.observer.deputy if storage.stale and scope.observer is not None and not index else None
    try:
        if deputy is not None and deputy.write(target, value, accumulate):
            pass
        elif scope.plain or scope.engine is None or not offload.write(scope.engine, target, value, index, accumulate):
            raws = host(value), [host(i) for i in index]
            storage.claim_for_host()
            write_raw(data, *raws, accumulate)
    except Exception:
        scope.saw_exception()
        raise
    recorder: Recorder
    for recorder, (destination, source) in places.items():
        if accumulate and source is None:
            continue
        first = destination is None
        if destination is None:
            destination = tape.place(target, tape.track(target, recorder))
        kept = [tape.keep(i, recorder) for i in index] if index else []
        recorder.append(Write(destination, source, kept, accumulate, first))
    return None


def _check_first_tracked(target: Array, value: Stored) -> None:
    if not is_known(target._storage) or target._raw.dtype.kind not in "fc":
        return
    if tape.is_tracked(value) and not tape.is_tracked(target) and target._raw.flags.writeable:
        tape.protect(target._storage)  # so that no tape's index refers to the storage
        escapes.warn_if_aliased(target)


def _places(target: Array, value: Operand) -> dict[Recorder, Places]:
    """Return the target's and the value's place on each tape, or raise if the write cannot be recorded."""
    data, root = target._raw, target._storage.root
    if data.dtype.kind not in "fc":
        if root.dtype.kind in "fc" and tape.live_nodes(target._storage):
            raise no_derivative(f"Writing to a {root.dtype} array through a {data.dtype} view", user_line())
        if data.dtype.kind not in "biu" and tape.is_tracked(value):
            raise no_derivative(f"Storing a value in an array of dtype {data.dtype}", user_line())
        return {}
    places = tape.sources((target, value))
    if places and data.dtype != root.dtype and data.real.dtype != root.real.dtype:
        raise no_derivative(f"Storing a value in an array of dtype {root.dtype}", user_line())
    return places


def writable_host(target: Stored) -> numpy.ndarray:
    """Return the host view of an array that is neither tracked nor traced, ready for NumPy to write to."""
    view: View = target
    tape.protect(view._storage)
    if view._storage.copies is not None:
        view._storage.claim_for_host()
    return view._raw


def update(ufunc: numpy.ufunc, name: str, x: Array, y: Any) -> bool:
    """Do `ufunc(x, y, out=x)` for an augmented assignment, if it needs no temporary, and tell whether it was done."""
    scope: Settings = current()
    if scope.plain and bare(x) is not DECLINED and (other := bare(y)) is not DECLINED:
        data = writable_host(x)
        if size_of(data) < large.FROM or not large.update(ufunc, data, other):
            ufunc(data, other, data)
    elif ufunc is numpy.add and _adds_as_it_is(x, y) and current().engine is None:
        write(x, y, (), True)  # the reverse of adding in place leaves the target's shadow alone
    else:
        return False
    scope.host_calls[name] += 1
    return True


def _adds_as_it_is(x: Array, y: Any) -> bool:
    kind, data = type(y), x._raw
    if kind is Array or kind is Scalar:
        return tape.is_inexact(data.dtype) and y._raw.dtype == data.dtype and y._raw.shape in (data.shape, ())
    return tape.is_inexact(data.dtype) and (kind is float or kind is int)


def share(x: Array) -> numpy.ndarray:
    """Return the host view of an untracked array for other code to keep, and to write to at any time."""
    observer = current().observer
    if observer is not None:
        observer.abandon("an array's memory was handed to other code")
    data = writable_host(x)
    x._storage.foreign = True
    x._storage.publish()
    return data.view()


class Scatter:
    """A cotangent that is zero except at `index`. Adding it costs its own size, not the array's."""

    __slots__ = ("index", "values")

    def __init__(self, index: Sequence[AnyArray], values: AnyArray) -> None:
        self.index, self.values = index, values


class _Gather(Primitive):
    def _record(self, operands: Sequence[object], out: Stored | tuple[Stored, ...], params: Kwargs) -> None:
        for recorder, places in tape.sources(operands).items():
            step = Step(places[0] or [], _scatter, [tape.keep(i, recorder) for i in operands[1:]])
            recorder.append(Entry(self, tape.track_results(out, recorder), (step,)))


def _scatter(g: AnyArray, *index: AnyArray) -> Scatter:
    return Scatter(index, g)


gather = _Gather("gather", DATA_MOVEMENT | LINEAR, lambda x, *index: x[index], _scatter)
"""`x[index]`, for integer arrays that index the leading axes."""


def _last_writes(*index: numpy.ndarray, lengths: layout.Shape) -> Any:
    flat: Any = 0
    for positions, length in zip(index, lengths, strict=True):
        flat = flat * length + positions.astype(numpy.intp) % max(length, 1)
    line = numpy.ravel(flat)
    order = numpy.argsort(line, kind="stable")
    last = numpy.ones_like(line, dtype=bool)
    last[order[:-1]] = line[order[:-1]] != line[order[1:]]
    return last.reshape(numpy.shape(flat))


last_writes = Primitive("last_writes", DATA_MOVEMENT, _last_writes)
"""Which members of an index, into axes of these `lengths`, no later member repeats."""
