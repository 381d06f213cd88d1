"""NumPy's iterator classes, giving elements and views that tapes, traces and engines can follow."""

from collections.abc import Sequence
from typing import Any

import numpy

from minipy.array.access import layout_of, storage_behind
from minipy.array.types import ArrayLike
from minipy.array.values import Array, borrow, view_of
from minipy.autodiff import tape
from minipy.autodiff.writes import share
from minipy.basics import layout
from minipy.basics.stable_names import publish
from minipy.errors import no_derivative, user_line
from minipy.numpy._routing import convert
from minipy.numpy._routing.registry import EXTRAS

_COPYING = {"buffered", "copy_if_overlap", "copy", "updateifcopy"}


def _bare(x: ArrayLike) -> Any:
    return convert.array(numpy.asarray(x) if isinstance(x, numpy.ndarray) else x)


class ndenumerate(numpy.ndenumerate):
    """Iterate over the pairs `(index, element)` of an array, in C order."""

    def __init__(self, arr: ArrayLike) -> None:
        self.iter = _bare(arr).flat


class broadcast:
    """The shape that the arguments broadcast to, and an iterator over their elements. See `numpy.broadcast`."""

    def __init__(self, *arrays: "ArrayLike | broadcast") -> None:
        members = [x for item in arrays for x in (item._arrays if isinstance(item, broadcast) else (_bare(item),))]
        model = numpy.broadcast(*(layout_of(x) for x in members))
        self.shape, self.size, self.numiter = model.shape, model.size, len(members)
        self.nd = self.ndim = model.ndim
        self._arrays: list[Any] = [numpy.broadcast_to(x, self.shape) for x in members]
        self.reset()

    def reset(self) -> None:
        """Go back to the first elements."""
        self.iters, self.index = tuple(x.flat for x in self._arrays), 0

    def __iter__(self) -> "broadcast":
        return self

    def __next__(self) -> tuple[Any, ...]:
        if self.index >= self.size:
            raise StopIteration
        self.index += 1
        return tuple(map(next, self.iters))


class nditer:
    """See `numpy.nditer`. Tracked operands can be read and written, unless a flag has NumPy copy or buffer them."""

    _walk: Any
    _arrays: list[Any]
    _copies: bool

    def __init__(
        self,
        op: ArrayLike | Sequence[ArrayLike | None],
        flags: Sequence[str] | None = None,
        op_flags: Sequence[str | Sequence[str]] | None = None,
        *args: Any,
        **kwargs: Any,
    ) -> None:
        arrays = [None if x is None else _bare(x) for x in (op if isinstance(op, (list, tuple)) else (op,))]
        named = [flag for item in op_flags or () for flag in ((item,) if isinstance(item, str) else item)]
        copies = not _COPYING.isdisjoint([*(flags or ()), *named])
        if copies and any(map(tape.is_tracked, arrays)):
            raise no_derivative("numpy.nditer with buffering or copying", user_line())
        # Without copies NumPy only works out addresses, and reads no value.
        raws = [None if x is None else share(x) if copies else layout_of(x) for x in arrays]
        walk = numpy.nditer(raws, flags, op_flags, *args, **kwargs)  # type: ignore[arg-type]
        given = list(zip(arrays, walk.operands, strict=True))
        if not copies and any(x is not None and x.dtype != raw.dtype for x, raw in given):
            # NumPy casts an operand with no axes unasked. Casting it first keeps its gradient.
            cast = [None if x is None else convert.array(x, raw.dtype) for x, raw in given]
            nditer.__init__(self, cast, flags, op_flags, *args, **kwargs)
            return
        made = [borrow(raw) if x is None else x for x, raw in given]
        vars(self).update(_walk=walk, _arrays=made, _copies=copies)

    def _wrap(self, views: numpy.ndarray | tuple[numpy.ndarray, ...], positions: Any) -> Any:
        if isinstance(views, tuple):
            return tuple(map(self._wrap, views, positions))
        if self._copies:
            return views
        x = self._arrays[positions if isinstance(positions, int) else positions[0]]
        view: Array = view_of(x, layout.geometry(views, storage_behind(x).root))
        layout_of(view).setflags(write=views.flags.writeable)
        return view

    @property
    def operands(self) -> tuple[Any, ...]:
        """The arrays, with those that the iterator allocated."""
        return tuple(map(borrow, self._walk.operands)) if self._copies else tuple(self._arrays)

    @property
    def value(self) -> Any:
        """The present view of each operand."""
        return self._wrap(self._walk.value, range(len(self)))

    @property
    def itviews(self) -> tuple[Any, ...]:
        """A view of each operand, with its axes in the order of iteration."""
        return self._wrap(self._walk.itviews, range(len(self)))

    def copy(self) -> "nditer":
        """Return an iterator that goes on from here on its own."""
        twin = object.__new__(nditer)
        vars(twin).update(vars(self), _walk=self._walk.copy())
        return twin

    __copy__ = copy

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_walk"), name)

    def __setattr__(self, name: str, value: object) -> None:
        setattr(self._walk, name, value)

    def __len__(self) -> int:
        return len(self._walk)

    def __iter__(self) -> "nditer":
        return self

    def __next__(self) -> Any:
        return self._wrap(next(self._walk), range(len(self)))

    def __getitem__(self, key: int | slice) -> Any:
        return self._wrap(self._walk[key], range(len(self))[key])

    def __setitem__(self, key: int | slice, value: Any) -> None:
        for view, member in zip(self[key], value, strict=True) if type(key) is slice else ((self[key], value),):
            view[...] = member

    def __enter__(self) -> "nditer":
        self._walk.__enter__()
        return self

    def __exit__(self, *exception: object) -> None:
        self._walk.close()


EXTRAS.update(ndenumerate=ndenumerate, broadcast=broadcast, nditer=nditer)

publish("minipy.numpy", broadcast, ndenumerate, nditer)
