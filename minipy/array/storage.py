"""One allocation: which engines hold a current copy of it, and which tapes track it."""

import gc
import logging
import os
import threading
import weakref
from typing import Any, final

import numpy
from numpy.lib.stride_tricks import as_strided

from minipy.basics import layout
from minipy.basics.extension.structs import acyclic, is_c_contiguous
from minipy.basics.locking import holding
from minipy.dispatch import scope
from minipy.dispatch.stats import HOST
from minipy.engines.base import Engine
from minipy.errors import Unsupported

__all__: list[str] = []

_log = logging.getLogger("minipy.array")
_lock = threading.RLock()
# By the `id` of the array that owns the memory. A `WeakValueDictionary` would be most of the cost of `np.asarray`.
_by_owner: "dict[int, weakref.ref[Storage]]" = {}
_sweep_at = 64  # entries, at which the dead ones are dropped
if hasattr(os, "register_at_fork"):  # the thread that held the lock at a fork does not exist in the child
    os.register_at_fork(after_in_child=_lock._at_fork_reinit)  # type: ignore[attr-defined]


@acyclic
@final
class Storage:
    """The memory behind an array and all its views.

    `root` is a dense NumPy array over the whole allocation. It exists even when the values live on
    another engine: it is then `stale`, its pages are never touched, and it serves to let NumPy work
    out every view's shape and strides.

    A `foreign` storage can be written behind minipy's back, because a plain NumPy array shares it.
    Its host copy is the only one, and whoever needs its values later must take a snapshot.
    """

    __slots__ = ("__weakref__", "copies", "foreign", "nodes", "published", "root", "stale")

    nodes: tuple[Any, ...]
    copies: dict[Engine, Any] | None
    stale: bool
    foreign: bool
    published: bool  # whether `storage_of` may know it

    def __init__(self, root: numpy.ndarray) -> None:
        self.root = root
        self.nodes = ()
        self.copies = None
        self.stale = self.foreign = self.published = False

    @holding(_lock)
    def fetch(self) -> None:
        """Make the host copy current."""
        if self.stale and self.copies:
            engine, buffer = next(iter(self.copies.items()))
            # The user may have made the array read-only since the engine wrote it.
            writable = self.root.flags.writeable
            self.root.setflags(write=True)
            memory = layout.in_memory_order(self.root).view()
            self.root.setflags(write=writable)
            engine.download(buffer, memory)
            count_move(engine.name, HOST, self.root.nbytes)
            self.stale = False

    def buffer(self, engine: Engine) -> Any:
        """Return the engine's copy of the whole allocation, uploading it if there is none."""
        copies = self.copies or {}
        if engine not in copies:
            self.fetch()
            self.copies = copies = {**copies, engine: upload(engine, layout.in_memory_order(self.root))}
        return copies[engine]

    def view(self, engine: Engine, data: numpy.ndarray) -> Any:
        """Return the engine's version of `data`, which is a view of `root`."""
        copies = self.copies
        resident = copies is not None and engine in copies
        if resident and data is self.root and layout.is_c_order(data.strides):
            return copies[engine]  # type: ignore[index]
        if resident or self.belongs_on(engine, data):
            try:
                return engine.view(self.buffer(engine), layout.geometry(data, self.root))
            except Unsupported:
                pass
        self.fetch()
        return upload(engine, data)

    def belongs_on(self, engine: Engine, data: numpy.ndarray) -> bool:
        """Tell whether a use of the view `data` should bring the whole allocation to the engine, to stay."""
        root = self.root
        if self.foreign or not engine.holds(root.dtype):
            return False
        return engine.strided or (data.size >= root.size and data.dtype == root.dtype)

    def written_on(self, engine: Engine, buffer: Any) -> None:
        """Note that `buffer` is now the only current copy."""
        if self.copies is not None:
            self._release()
        self.copies, self.stale = {engine: buffer}, True

    def claim_for_host(self) -> None:
        """Make the host copy current and drop the others, ahead of a write to it."""
        if self.copies is not None:
            self.fetch()
            self._release()
            self.copies = None

    def _release(self) -> None:
        for engine, buffer in (self.copies or {}).items():
            engine.release(buffer)

    def publish(self) -> None:
        """Let `storage_of` find this storage, since a plain NumPy view of it is being handed out."""
        self.published = True
        _register(owner_of(self.root), self)


def count_move(source: str, destination: str, size: int) -> None:
    """Add a copy between two engines to the statistics and the log."""
    scope.current().policy.stats.bytes_moved[source, destination] += size
    _log.info("Copied %d bytes from %s to %s.", size, source, destination)


def upload(engine: Engine, host: numpy.ndarray) -> Any:
    """Return the engine's copy of `host`."""
    native = engine.upload(host)
    count_move(HOST, engine.name, host.nbytes)
    return native


def owner_of(array: numpy.ndarray) -> numpy.ndarray:
    """Return the last NumPy array in the chain of objects that `array` borrows its memory from."""
    link: Any = array.base
    while link is not None:
        if issubclass(type(link), numpy.ndarray):
            array = link
        elif type(link).__name__ == "_buffer_wrapper":  # Python's own, between a buffer and what `__buffer__` gave
            link = gc.get_referents(link)[0]
        elif type(getattr(link, "_storage", None)) is Storage:  # one of minipy's, whose buffer NumPy has let go of
            link = link._raw
            continue
        behind = link.obj if isinstance(link, memoryview) else getattr(link, "base", None)
        # A Cython array passes `base` on to a view of itself, which gives the array back.
        link = None if behind is link else behind
    return array


def spanning(owner: numpy.ndarray) -> numpy.ndarray:
    """Return a dense array over all the memory that `owner` reaches."""
    root = owner if type(owner) is numpy.ndarray else owner.view(numpy.ndarray)
    if is_c_contiguous(root) or layout.is_dense(root.shape, root.strides, root.itemsize):
        return root
    low, high = layout.extent(0, root.shape, root.strides, root.itemsize)
    lowest = root[tuple(slice(None, None, -1 if stride < 0 else 1) for stride in root.strides)]
    return as_strided(lowest, ((high - low) // root.itemsize,), (root.itemsize,))


def known_storage(array: numpy.ndarray) -> Storage | None:
    """Return the storage of a plain NumPy array's memory, if it has one."""
    return _registered(owner_of(array))


def is_known(storage: Storage) -> bool:
    """Tell whether a plain NumPy array can lead to `storage`."""
    return storage.published and known_storage(storage.root) is storage


def storage_of(array: numpy.ndarray) -> Storage:
    """Return the one storage of a plain NumPy array's memory. Two would lose gradients."""
    owner = array if array.base is None else owner_of(array)
    storage = _registered(owner)
    if storage is None:
        storage = Storage(spanning(owner))
        storage.foreign = storage.published = True
        storage = _register(owner, storage)
    return storage


def _registered(owner: numpy.ndarray) -> Storage | None:
    reference = _by_owner.get(id(owner))
    return None if reference is None else reference()


@holding(_lock)
def _register(owner: numpy.ndarray, storage: Storage) -> Any:
    """Make `storage` that of the memory of `owner` if it has none, and return the one that it has."""
    global _sweep_at
    if (known := _registered(owner)) is not None:
        return known
    _by_owner[id(owner)] = weakref.ref(storage)
    if len(_by_owner) >= _sweep_at:
        for key in list(_by_owner):
            if (reference := _by_owner.get(key)) is not None and reference() is None:
                del _by_owner[key]
        _sweep_at = 2 * len(_by_owner) + 64
    return storage
