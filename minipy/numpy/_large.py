"""Which of minipy's primitives and NumPy's functions are calls that `native/large` can run on all cores."""

from typing import Any

import numpy

from minipy.array.types import Function
from minipy.autodiff import large_sweep  # noqa: F401
from minipy.autodiff.primitive import fill
from minipy.autodiff.writes import gather
from minipy.native import large
from minipy.native.large import pointwise, reductions, rows
from minipy.native.large.library import Library
from minipy.numpy._elementwise.pointwise import select
from minipy.numpy._reducing.reductions import MAX, MIN, SUM
from minipy.numpy._routing import chain

__all__: list[str] = []


def _reduction(ufunc: numpy.ufunc) -> Function:
    return lambda library, function, x, **params: reductions.reduce(library, function, ufunc, x, **params)


def _fill(library: Library, function: Function, value: object, **layout: Any) -> Any:
    if not pointwise.is_plain(layout["dtype"]):
        return None
    return pointwise.copy(library, numpy.copyto, library.empty(**layout), value)


for _primitive in (chain.CHAIN, chain.CHAIN_OVER, chain.step, chain.reaches, select):
    large.own_loop(_primitive.function, _primitive.name)
for _primitive, _ufunc in ((SUM, numpy.add), (MAX, numpy.maximum), (MIN, numpy.minimum)):
    large.WAYS[_primitive.function] = _reduction(_ufunc)
large.WAYS[fill.function] = _fill
large.WAYS[gather.function] = rows.take
