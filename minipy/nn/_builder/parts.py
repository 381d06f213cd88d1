"""What modules and models have in common: members, a mode, and a store of parameters."""

from __future__ import annotations

import collections
import contextlib
import threading
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any, Self

import numpy

from minipy.array import wrap

if TYPE_CHECKING:
    from minipy.nn._builder.layer import Layer
    from minipy.nn._builder.model import Model
    from minipy.nn._builder.record import Record

_SPELLINGS = {"training": "training", "train": "training", "inference": "inference", "test": "inference"}


class Mode(str):
    """`"training"` or `"inference"`, equal to `"train"` or `"test"` too: `nn.layers` and the solver say those."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, str) and _SPELLINGS.get(str(other)) == str(self)

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = str.__hash__


def is_mode(name: object) -> bool:
    return isinstance(name, str) and name in _SPELLINGS


def mode_named(name: str) -> Mode:
    if not is_mode(name):
        raise ValueError(f"mode must be 'training' (or 'train') or 'inference' (or 'test'), not {name!r}.")
    return Mode(_SPELLINGS[name])


def own_array(x: Any) -> Any:
    """Return a plain NumPy array as minipy's, and anything else as it is."""
    return wrap(x) if type(x) is numpy.ndarray else x


class Store:
    """The parameters of some layers. Models that have a layer in common have one store."""

    def __init__(self) -> None:
        self.params: dict[str, Any] = {}
        self.aux_params: dict[str, Any] = {}
        self.layers: dict[str, Layer] = {}  # by the name of each parameter, whether or not it is made yet
        self.has_model = False
        self.successor: Store | None = None

    def absorb(self, other: Store) -> None:
        if other is self:
            return
        if clashes := sorted(self.layers.keys() & other.layers.keys()):
            raise ValueError(f"Two layers of one model both have a parameter {clashes[0]!r}. Give them distinct names.")
        self.layers.update(other.layers)
        for mine, theirs in ((self.params, other.params), (self.aux_params, other.aux_params)):
            mine.update({name: value for name, value in theirs.items() if name not in mine})
        other.params, other.aux_params, other.layers, other.successor = {}, {}, {}, self


class Pass:
    """One forward pass of a model.

    It holds the modes that are set while it runs. So it changes no attribute, which lets `jit` compile it
    and several threads run it at once.
    """

    def __init__(self, model: Model, outer: Pass | None) -> None:
        self.model = model
        self.modes: dict[Part, str] = dict(outer.modes) if outer else {}
        self.record: Record | None = outer.record if outer else None


class _Thread(threading.local):
    current: Pass | None = None


_thread = _Thread()


def current_pass() -> Pass | None:
    return _thread.current


@contextlib.contextmanager
def running(model: Model) -> Iterator[Pass]:
    outer = _thread.current
    _thread.current = Pass(model, outer)
    try:
        yield _thread.current
    finally:
        _thread.current = outer


class Part:
    """A module or a model. Its own attributes have long names, to keep clear of those in a user's subclass."""

    _builder_mode: str | None
    _builder_store: Store

    def __new__(cls, *args: object, **kwargs: object) -> Self:
        self = super().__new__(cls)
        vars(self).update(_builder_mode=None, _builder_store=Store())
        return self

    @property
    def _mode(self) -> Mode:
        """The mode that was set last. A part that was never switched follows the model that calls it."""
        now = current_pass()
        if now is None:
            return Mode(self._builder_mode or "training")
        mode = now.modes.get(self) or self._builder_mode or now.modes.get(now.model)
        return Mode(mode or "training")

    @_mode.setter
    def _mode(self, mode: str) -> None:
        mode, now = str(mode_named(mode)), current_pass()
        if now is None:
            self._builder_mode = mode
        else:
            now.modes[self] = mode

    def training(self) -> None:
        """Put this and every module in it into training mode."""
        self._switch_to("training")

    def inference(self) -> None:
        """Put this and every module in it into inference mode."""
        self._switch_to("inference")

    def _switch_to(self, mode: str) -> None:
        for part in parts_in([self]):
            part._mode = mode
            if part is not self and getattr(type(part), mode) is not getattr(Part, mode):
                getattr(part, mode)()

    def _as_member(self, *args: Any) -> Any:
        """Return the output for some inputs, as a container needs it."""
        raise NotImplementedError


def store_of(part: Part) -> Store:
    store = part._builder_store
    while store.successor is not None:
        store = store.successor
    return store


_HOLDERS = (Part, list, tuple, dict, collections.deque)


def parts_in(values: Iterable[object]) -> list[Part]:
    """Return each part that `values` hold, through attributes, lists, tuples and dicts, once and in order."""
    found, seen, waiting = [], set(), [x for x in values if isinstance(x, _HOLDERS)][::-1]
    while waiting:
        holder = waiting.pop()
        if id(holder) in seen:
            continue
        seen.add(id(holder))
        if isinstance(holder, Part):
            found.append(holder)
            holder = vars(holder)
        members = holder.values() if isinstance(holder, dict) else holder
        waiting += [x for x in members if issubclass(type(x), _HOLDERS)][::-1]
    return found


def enrol(model: Part, values: Iterable[object]) -> list[Part]:
    """Make the layers and models in `values` keep their parameters in `model`, and return all the parts."""
    parts, store = parts_in(values), store_of(model)
    for part in parts:
        theirs = store_of(part)
        if theirs.layers or theirs.has_model:
            store.absorb(theirs)
    return parts
