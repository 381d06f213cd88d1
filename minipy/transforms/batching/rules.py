"""One call of a primitive, or one write, for a whole batch. Most primitives need only their kind for it."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy

from minipy.array.access import layout_of, with_layout
from minipy.array.types import Kwargs, Operand
from minipy.array.values import Array, Stored, fresh, host
from minipy.autodiff.kinds import ALONG_AXIS, POINTWISE, REDUCTION, STACKED
from minipy.autodiff.primitive import Primitive, copy_of, fill, hold
from minipy.autodiff.writes import gather, last_writes, write
from minipy.numpy._arranging.indexing import NONZERO
from minipy.numpy._linalg.pinv import PINV
from minipy.numpy._linalg.products import MATMUL
from minipy.numpy._linalg.solve import SOLVE, SOLVE_FACTORED
from minipy.numpy._linalg.triangular import SOLVE_TRIANGULAR, identity_like
from minipy.numpy._reducing.sets import ISIN
from minipy.numpy._reducing.sorting import SEARCHSORTED

__all__: list[str] = []


class Call(NamedTuple):
    """A call on the running example. An operand that differs between examples has a twin, and the others None."""

    primitive: Primitive
    operands: Sequence[Any]
    twins: Sequence[Array | None]
    params: Kwargs
    results: tuple[Stored, ...]
    size: int

    def given(self) -> list[Any]:
        """Return each operand's twin, or else the operand."""
        return [x if twin is None else twin for x, twin in zip(self.operands, self.twins, strict=True)]

    def spread(self) -> list[Any]:
        """Like `given`, with every array as a batch."""
        return [
            twin if twin is not None else repeated(x, self.size) if getattr(x, "ndim", 0) else x
            for x, twin in zip(self.operands, self.twins, strict=True)
        ]

    def only(self, position: int) -> bool:
        """Tell whether no other operand differs between examples."""
        return all(twin is None for k, twin in enumerate(self.twins) if k != position)


Batched = Array | tuple[Array, ...] | None
"""The results for a batch, or None if the rule has no way to get them."""


def repeated(x: Operand, count: int) -> Array:
    """Return a view of `x` as a batch."""
    x = hold(x)
    return with_layout(x, numpy.broadcast_to(layout_of(x), (count, *x.shape)))


def padded(twin: Array, rank: int) -> Array:
    """Return a twin whose examples have `rank` axes, as broadcasting would give them."""
    extra = rank + 1 - twin.ndim
    if not extra:
        return twin
    return with_layout(twin, layout_of(twin)[(slice(None), *((None,) * extra or (0,) * -extra))])


def _pointwise(call: Call) -> Batched:
    rank, operands = call.results[0].ndim, call.given()
    for k, (x, twin) in enumerate(zip(call.operands, call.twins, strict=True)):
        if twin is None:
            continue
        if rank and not x.ndim and x.dtype.kind in "ifc":
            # A Python float takes an array's precision, as any scalar does in NumPy 1. A batch of them would not.
            common = numpy.result_type(*(layout_of(y) if type(y) is Array else host(y) for y in call.operands))
            if common.kind in "fc" and not numpy.can_cast(x.dtype, common):
                twin = copy_of(twin, common)
        operands[k] = padded(twin, rank)
    found = call.primitive.apply(*operands, **call.params)
    return tuple(
        y if (y.shape[1:], y.dtype) == (x.shape, x.dtype) and y.ndim else _filled(y, x, call.size)
        for x, y in zip(call.results, found if isinstance(found, tuple) else (found,), strict=True)
    )


def _filled(value: Operand, like: Stored, count: int) -> Array:
    return fill.apply(value, shape=(count, *like.shape), dtype=like.dtype, strides=None)


def _along_axes(call: Call) -> Batched:
    operands, axis = call.spread(), call.params.get("axis", -1)
    rank = call.operands[0].ndim
    if axis is None and "keepdims" not in call.params:  # as for `argmax`, which takes one axis at most
        operands[0], axis = operands[0].reshape(call.size, call.operands[0].size), 1
    elif axis is None or isinstance(axis, tuple):
        axis = tuple(a % rank + 1 for a in (range(rank) if axis is None else axis))
    else:
        axis = axis % rank + 1
    return call.primitive.apply(*operands, **call.params | {"axis": axis})


def _stacked(call: Call) -> Batched:
    return call.primitive.apply(*call.spread(), **call.params)


def _solve(call: Call) -> Batched:
    (a, b, *factors), rank = call.operands, call.results[0].ndim
    if call.only(1) and a.ndim == b.ndim == 2:  # more columns for one matrix
        columns = call.given()[1].transpose(1, 0, 2).reshape(len(b), call.size * b.shape[1])
        found = call.primitive.apply(a, columns, *factors, **call.params)
        return found.reshape(len(b), call.size, b.shape[1]).transpose(1, 0, 2)
    if factors:
        return SOLVE.apply(*(padded(x, rank) for x in call.spread()[:2]))
    return call.primitive.apply(*(padded(x, rank) for x in call.spread()), **call.params)


def _matmul(call: Call) -> Batched:
    (a, b), (left, right), shape = call.operands, call.twins, (call.size, *call.results[0].shape)

    def product(x: Array, y: Array) -> Array:
        return MATMUL.apply(x, y, **call.params | {"ndims": (x.ndim, y.ndim)})

    # Where it can, the batch joins the rows of one product.
    if left is not None and right is None and b.ndim <= 2:
        return product(left.reshape(math.prod(left.shape[:-1]), a.shape[-1]), b).reshape(shape)
    if left is None and right is not None and a.ndim <= 2 and b.ndim == 1:
        return product(right, a.T)
    if left is None and right is not None and a.ndim == b.ndim == 2 and b.shape[1] == 1:
        return product(right[..., 0], a.T)[..., None]
    x, y = call.given()
    x, y = x[..., None, :] if a.ndim == 1 else x, y[..., None] if b.ndim == 1 else y
    rank = max(a.ndim, b.ndim, 2)
    return product(x if left is None else padded(x, rank), y if right is None else padded(y, rank)).reshape(shape)


def _fill(call: Call) -> Batched:
    (out,) = call.results
    strides = None if call.params["strides"] is None or not out.size else (out.nbytes, *out.strides)
    value = padded(call.given()[0], out.ndim)
    return call.primitive.apply(value, shape=(call.size, *out.shape), dtype=out.dtype, strides=strides)


def _index(index: Sequence[Stored], twins: Sequence[Array | None], count: int) -> list[Any]:
    """Return an index into a batch: each example's own, after the positions of the examples."""
    rank = max(i.ndim for i in index)
    each = [i if twin is None else padded(twin, rank) for i, twin in zip(index, twins, strict=True)]
    return [fresh(numpy.arange(count).reshape(-1, *[1] * rank).copy()), *each]


def _gather(call: Call) -> Batched:
    examples, *index = _index(call.operands[1:], call.twins[1:], call.size)
    if call.twins[0] is None:
        return gather.apply(call.operands[0], *index)
    return gather.apply(call.twins[0], examples, *index)


def _last_writes(call: Call) -> Batched:
    index = _index(call.operands, call.twins, call.size)
    return last_writes.apply(*index, lengths=(call.size, *call.params["lengths"]))


def _nonzero(call: Call) -> Batched:
    """The run has kept only the examples with as many as its own."""
    return tuple(i.reshape(call.size, call.results[0].size) for i in NONZERO.apply(call.twins[0])[1:])


def _pointwise_in(position: int) -> Callable[[Call], Batched]:
    return lambda call: call.primitive.apply(*call.given(), **call.params) if call.only(position) else None


_BY_KIND = {POINTWISE: _pointwise, REDUCTION: _along_axes, ALONG_AXIS: _along_axes, STACKED: _stacked}
_BY_FUNCTION: dict[object, Callable[[Call], Batched]] = {
    **dict.fromkeys((SOLVE.function, SOLVE_TRIANGULAR.function, SOLVE_FACTORED.function), _solve),
    MATMUL.function: _matmul,
    fill.function: _fill,
    gather.function: _gather,
    last_writes.function: _last_writes,
    NONZERO.function: _nonzero,
    SEARCHSORTED.function: _pointwise_in(1),
    PINV.function: _pointwise_in(0),
    ISIN.function: _pointwise_in(0),
}


def ignores_values(primitive: Primitive) -> bool:
    """Tell whether a primitive gives the same for all operands of one shape."""
    return primitive is identity_like


def batched(call: Call) -> Batched:
    """Return the results of a call for each example."""
    own = call.primitive.over_batch(tuple(twin is not None for twin in call.twins))
    if own is not None:
        return own(*call.given(), **call.params)
    rule = _BY_FUNCTION.get(call.primitive.function) or next(
        (rule for kind, rule in _BY_KIND.items() if kind in call.primitive.kind), None
    )
    return None if rule is None else rule(call)


def batched_write(target: Array, operands: Sequence[Any], twins: Sequence[Array | None], accumulate: bool) -> None:
    """Write to the twin `target`. The operands are the value and then the index."""
    (value, *index), rank = operands, target.ndim - 1
    if index:
        rank += max(i.ndim for i in index) - len(index)
        index = _index(index, twins[1:], len(target))
    write(target, value if twins[0] is None else padded(twins[0], rank), index, accumulate)
