"""A call's arguments, split into what a program takes as input and what selects the program."""

import pickle
import types
from collections.abc import Iterable
from typing import Any

import numpy

from minipy.array.access import layout_of
from minipy.array.values import HOST_SCALARS, Array, Scalar, Stored, borrow, own
from minipy.autodiff.arguments import LENT, is_container, is_list_of_ints
from minipy.autodiff.host_call import INERT
from minipy.transforms.weak import Weak, WeakInt, weak

LONGEST_LIST_OF_INPUTS = 32
"""A longer list of plain numbers selects the program by its values."""

_NUMPY_SCALARS = frozenset({numpy.bool_, *HOST_SCALARS, *HOST_SCALARS.values()})
_STATIC = INERT - _NUMPY_SCALARS - {float, complex, type}
PROMOTES_BY_VALUE = numpy.lib.NumpyVersion(numpy.__version__) < "2.0.0"


def as_input(x: Any) -> Any:
    """Return a leaf of the arguments as a traced function gets it."""
    if type(x) is float:
        return weak(x)
    if type(x) in _NUMPY_SCALARS:
        return own(x)
    return borrow(x) if type(x) is numpy.ndarray else x


class Signature:
    """`tokens` must match for a program to serve a call. `others` are objects whose state is guarded."""

    __slots__ = ("arrays", "by_value", "containers", "floats", "lent", "lists_as_inputs", "others", "tokens")

    def __init__(
        self,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        by_value: bool = PROMOTES_BY_VALUE,
        lists_as_inputs: bool = False,
    ) -> None:
        """With `by_value`, tokens also give the range of each scalar, by which NumPy 1 promotes.

        With `lists_as_inputs`, the members of a short list of ints are among the `arrays`.
        """
        self.by_value, self.lists_as_inputs = by_value, lists_as_inputs
        self.tokens: list[Any] = []
        self.arrays: list[Stored] = []
        self.floats: list[Any] = []
        self.others: list[Any] = []
        self.containers: list[Any] = []
        self.lent: dict[int, Stored] = {}
        self._add_all(args if len(args) <= LONGEST_LIST_OF_INPUTS else (args,))  # as `lent` sees them
        if kwargs:
            self.tokens.append(tuple(kwargs))
            self._add_all(kwargs.values())

    def _add_all(self, items: Iterable[Any]) -> None:
        tokens = self.tokens
        for x in items:
            kind = type(x)
            if kind is numpy.ndarray:
                x, kind = self.lent.setdefault(id(x), borrow(x)), Array  # one that is passed twice stays one
            elif kind in _NUMPY_SCALARS:
                x = as_input(x)
                kind = type(x)
            if kind is Array or kind is Scalar or kind is WeakInt:
                data = layout_of(x)
                tokens += (kind, data.shape, data.strides, data.dtype)
                self.arrays.append(x)
                if not data.ndim and self.by_value:
                    tokens.append(numpy.min_scalar_type(x._host()))
            elif kind is float or kind is Weak:
                tokens.append(numpy.min_scalar_type(x if kind is float else x._host()) if self.by_value else float)
                self.floats.append(x)
            elif kind is list or kind is tuple:
                tokens += (kind, len(x))
                self.containers.append(x)
                if len(x) > LONGEST_LIST_OF_INPUTS and INERT.issuperset(map(type, x)):
                    tokens.append(pickle.dumps(x))
                else:
                    self._add_all(map(weak, x) if self.lists_as_inputs and is_list_of_ints(x) else x)
            elif kind is dict:
                tokens += (kind, tuple(x))
                self.containers.append(x)
                self._add_all(x.values())
            elif kind in _STATIC:
                tokens += (kind, x)
            elif kind is complex:
                tokens += (kind, repr(x))  # unlike `==`, this tells the zeros apart and matches a NaN
            elif kind is types.MethodType:  # made anew for each call, so its parts say which state it has
                tokens.append(kind)
                self.others += (x.__func__, x.__self__)
            elif kind is slice and _STATIC.issuperset(map(type, (x.start, x.stop, x.step))):
                tokens += (kind, repr(x))
            elif is_container(x, LONGEST_LIST_OF_INPUTS):
                members = LENT.members(x)
                tokens += (kind, tuple(members))
                self.containers.append(x)
                self._add_all(members.values())
                self.others.append(kind)  # for its methods and class attributes
                if isinstance(x, (list, tuple, dict)) and getattr(x, "__dict__", x) is not x and vars(x):
                    self.others.append(vars(x))
            else:
                tokens.append(object)
                self.others.append(x)
