"""`vmap` of convolution and pooling. The examples become more images, or more groups of channels."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy

from minipy.array.types import AnyArray, Function
from minipy.autodiff.primitive import Primitive
from minipy.ops._windows import result


def _spread(operands: Sequence[AnyArray | None], batched: Sequence[bool]) -> tuple[int, list[Any]]:
    count = next(len(x) for x, is_batch in zip(operands, batched, strict=True) if is_batch and x is not None)
    pairs = zip(operands, batched, strict=True)
    return count, [x if is_batch or x is None else numpy.broadcast_to(x, (count, *x.shape)) for x, is_batch in pairs]


def _joined(x: AnyArray, axis: int) -> AnyArray:
    """Return a batch with its examples side by side along one of their axes."""
    x = x.transpose(*range(1, axis + 1), 0, *range(axis + 1, x.ndim))
    return x.reshape(*x.shape[:axis], x.shape[axis] * x.shape[axis + 1], *x.shape[axis + 2 :])


def _side_by_side(
    primitive: Primitive, batched: Sequence[bool], axes: Sequence[int], out: int, *operands: AnyArray, **params: Any
) -> AnyArray:
    """Make one call, with the examples along `axes` of the first operands and along `out` of the result."""
    count, spread = _spread(operands[: len(axes)], batched[: len(axes)])
    joined: list[Any] = [x if x is None else _joined(x, axis) for x, axis in zip(spread, axes, strict=True)]
    before, (n, *after) = params["shape"][:out], params["shape"][out:]
    if 1 in axes:
        params["groups"] *= count
    found = primitive(*joined, *operands[len(axes) :], **params | result((*before, count * n, *after), joined[0]))
    return numpy.moveaxis(found.reshape(*before, count, n, *after), out, 0)


def as_images(primitive: Primitive) -> None:
    """Declare that all the operands of a primitive are images, which it treats separately."""

    def over_batch(batched: tuple[bool, ...]) -> Function:
        return functools.partial(_side_by_side, primitive, batched, [0] * len(batched), 0)

    primitive.over_batch = over_batch  # type: ignore[method-assign]


def as_groups(primitive: Primitive, channels: Sequence[int], out: int) -> None:
    """Declare the axis that groups divide, in each operand of a convolution and in its result."""

    def over_batch(batched: tuple[bool, ...]) -> Function:
        shares_filters = out == 1 and not any(batched[1:])
        return functools.partial(_side_by_side, primitive, batched, *(([0], 0) if shares_filters else (channels, out)))

    primitive.over_batch = over_batch  # type: ignore[method-assign]
