"""The operators' C++, and the choice between it and NumPy's or CuPy's arithmetic."""

import functools
from collections.abc import Callable
from importlib import resources
from typing import Any, NamedTuple

import numpy

from minipy.compiler.tracing.offers import Planner
from minipy.native import steps
from minipy.native.runtime import function_address

_TYPES = {numpy.dtype("float32"): "float", numpy.dtype("float64"): "double"}


class Stages(NamedTuple):
    """A step before its functions are looked up."""

    chunks: dict[str, int]  # of each function, in order
    numbers: list[int]
    workspace: int = 0  # elements


class Library(NamedTuple):
    """Some files, built for one dtype."""

    functions: Any
    lanes: int  # in a vector
    itemsize: int

    def step(self, stages: Stages) -> steps.NativeStep | None:
        """Look the functions up. Returns None if a number, such as a stride, is too large for their arithmetic."""
        if max(map(abs, stages.numbers)) >= 2**48:
            return None
        launches = tuple((function_address(self.functions[name]), chunks) for name, chunks in stages.chunks.items())
        return steps.NativeStep(launches, tuple(map(int, stages.numbers)), stages.workspace * self.itemsize)


@functools.cache
def library(dtype: numpy.dtype, *files: str) -> Library | None:
    """Return None for a dtype that the files do not serve, or if there is no working compiler."""
    if dtype not in _TYPES:
        return None
    texts = [resources.files(__package__).joinpath(name).read_text() for name in ("_lanes.h", *files)]
    functions = steps.library(f"typedef {_TYPES[dtype]} T;\n" + "".join(texts))
    return None if functions is None else Library(functions, functions.lanes(), dtype.itemsize)


def preferring(planner: Planner, pays: Callable[..., bool], otherwise: Callable[..., Any]) -> Callable[..., Any]:
    """Return a primitive's function: its step for a call on the host that `pays` for a build, or else `otherwise`."""

    @functools.wraps(otherwise)
    def function(*operands: Any, **params: Any) -> Any:
        dtype = params["dtype"]
        if all(x is None or (type(x) is numpy.ndarray and x.size and x.dtype == dtype) for x in operands):
            shapes = [None if x is None else x.shape for x in operands]
            if pays(*shapes, **params) and (step := planner(*shapes, **params)):
                return step.run(operands, numpy.empty(params["shape"], dtype))
        return otherwise(*operands, **params)

    return function


def parts(whole: int, part: int) -> int:
    """Return how many parts cover a whole."""
    return -(-whole // part)


def rounded(count: int, unit: int) -> int:
    """Return `count` rounded up to whole units."""
    return parts(count, unit) * unit
