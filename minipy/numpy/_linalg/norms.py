"""Norms of vectors and matrices, and condition numbers."""

import math

import numpy
from numpy.linalg import LinAlgError

from minipy.array.types import AnyArray, ArrayLike, Axes, Operand
from minipy.array.values import Stored
from minipy.autodiff import kinks, tape
from minipy.autodiff.kinds import POINTWISE, REDUCTION
from minipy.autodiff.primitive import Primitive, copy_of
from minipy.numpy._linalg.det import SLOGDET
from minipy.numpy._linalg.solve import INV, matrices
from minipy.numpy._linalg.spectra import singular_values
from minipy.numpy._linalg.triangular import identity_like
from minipy.numpy._reducing.reductions import Reduced, unreduced
from minipy.numpy._routing import convert
from minipy.numpy._routing.chain import chain, chain_over
from minipy.numpy._routing.passing import rehearse
from minipy.numpy._routing.registry import composite
from minipy.numpy._routing.ufuncs import lift_ufunc

_power = lift_ufunc(numpy.power)


def squared(x: AnyArray) -> AnyArray:
    """Return `abs(x) ** 2`, smoothly."""
    return x.real * x.real + x.imag * x.imag if x.dtype.kind == "c" else x * x


def _length_rule(g: AnyArray, out: AnyArray, x: AnyArray, *, axis: Reduced) -> AnyArray:
    g, out, limits = unreduced(g, axis, False), unreduced(out, axis, False), numpy.finfo(out.dtype)
    least = numpy.sqrt(limits.tiny / limits.eps)
    if x.dtype.kind == "c":
        x = x.conj()
    if type(x) is numpy.ndarray and (not out.ndim and least < out < math.inf or _all_between(least, out)):
        return chain(g / out, x)
    # The squares of a tiny or a huge vector are out of range, and NumPy's length is then 0 or inf. A power of two
    # brings them back without turning the vector.
    one = limits.dtype.type(1)
    factor = numpy.ldexp(one, limits.maxexp * 7 // 10)
    if limits.bits == 16:  # no one factor suits so short a range
        x = x.astype(numpy.float32)
    else:
        x = x * numpy.where(out < least, factor, numpy.where(out == math.inf, one / factor, one))
    length = unreduced(LENGTH(x, axis=axis), axis, False)
    return chain(g, chain_over(x, numpy.where(length == 0, length.dtype.type(math.inf), length)))


def _all_between(least: numpy.floating, lengths: AnyArray) -> bool:
    return bool(lengths.size and least < lengths.min() and lengths.max() < math.inf)


LENGTH = Primitive("norm", REDUCTION, lambda x, *, axis: numpy.sqrt(squared(x).sum(axis=axis)), _length_rule)
"""The Euclidean norm."""
kinks.declare(LENGTH, lambda g, x, *, axis: chain(unreduced(2 * g, axis, False), x.conj()))


_ROOT = Primitive("power", POINTWISE, numpy.power, lambda g, out, x, y: chain(g, y * x ** (y - 1)), None, names="xy")
kinks.declare(_ROOT, None)


def _of_order(x: Stored, ord: float, reciprocal: Operand, axes: Reduced) -> AnyArray:
    """Return a norm of any order. Tracked vectors whose powers are out of range are scaled first."""
    sizes = abs(x)
    if not (tape.is_tracked(x) and x.size and ord > 0):
        return _power((sizes**ord).sum(axis=axes), reciprocal)
    largest, limits = copy_of(sizes, detach=True).max(axis=axes), numpy.finfo(sizes.dtype)
    with numpy.errstate(all="ignore"):
        peak = largest**ord
    extreme = (
        ((peak < limits.tiny / limits.eps) | (peak > limits.max * limits.eps)) & (largest > 0) & (largest < math.inf)
    )
    scale = numpy.where(extreme, largest, limits.dtype.type(1))
    return _ROOT.apply(((sizes / unreduced(scale, axes, False)) ** ord).sum(axis=axes), reciprocal) * scale


def _extreme(sizes: AnyArray, largest: bool, axes: Axes) -> AnyArray:
    if not largest:
        return sizes.min(axis=axes)
    return sizes.max(axis=axes) if sizes.size else sizes.sum(axis=axes)


def _of_vectors(x: Stored, ord: float | str | None, axes: Reduced) -> AnyArray:
    if tape.is_tracked(ord) and ord not in (0, math.inf, -math.inf):
        ord = convert.stored(ord, x.real.dtype)
        return _power((abs(x) ** ord).sum(axis=axes), numpy.reciprocal(ord))
    ord = convert.plain(ord)
    if ord is None or ord == 2:
        return LENGTH.apply(x, axis=None if axes is None else convert.axis_tuple(axes, x.ndim))
    if isinstance(ord, str):
        raise ValueError(f"Vectors have no norm of order {ord!r}.")
    if ord == 0:
        return (x != 0).sum(axis=axes, dtype=x.real.dtype)
    if abs(ord) == math.inf:
        return _extreme(abs(x), ord > 0, axes)
    if ord == 1:
        return abs(x).sum(axis=axes)
    return _of_order(x, float(ord), x.real.dtype.type(1 / ord), axes)


def _of_matrices(x: Stored, ord: float | str | None) -> AnyArray:
    if ord in (None, "fro", "f"):
        return _of_vectors(x, 2, (-2, -1))
    if ord == "nuc":
        return singular_values(x).sum(axis=-1)
    if ord in (2, -2):
        return _extreme(singular_values(x), ord > 0, -1)
    if ord in (1, -1, math.inf, -math.inf):
        return _extreme(abs(x).sum(axis=-2 if abs(ord) == 1 else -1), ord > 0, -1)
    raise ValueError(f"Matrices have no norm of order {ord!r}.")


def _shaped(result: AnyArray, x: AnyArray, axes: tuple[int, ...], keepdims: bool) -> AnyArray:
    return result.reshape([1 if a in axes else n for a, n in enumerate(x.shape)]) if keepdims else result


@composite(numpy.linalg.norm, verify=False)
def _norm(x: ArrayLike, ord: float | str | None = None, axis: Axes = None, keepdims: bool = False) -> AnyArray:
    x = convert.array(convert.inexact(x))
    if not x.size:  # NumPy's versions differ on which norms an empty array has
        rehearse(numpy.linalg.norm, (x, ord, axis), {})
    axes = convert.axis_tuple(axis if axis is None or isinstance(axis, tuple) else int(axis), x.ndim)
    if len(axes) == 1 or (axis is None and ord is None):
        result = _of_vectors(x, ord, None if axis is None else axes)
    elif len(axes) == 2:
        result = _of_matrices(numpy.moveaxis(x, axes, (-2, -1)), convert.plain(ord))
    else:
        raise ValueError(f"A norm is taken over one axis or two, not {len(axes)}.")
    return _shaped(result, x, axes, keepdims)


@composite("linalg.matrix_norm", verify=False)
def _matrix_norm(x: ArrayLike, /, *, keepdims: bool = False, ord: float | str | None = "fro") -> AnyArray:
    return _norm(x, ord, (-2, -1), keepdims)


@composite("linalg.vector_norm", verify=False)
def _vector_norm(
    x: ArrayLike, /, *, axis: Axes = None, keepdims: bool = False, ord: float | str | None = 2
) -> AnyArray:
    x = convert.array(convert.inexact(x))
    if not x.size:
        rehearse(numpy.linalg.vector_norm, (x,), {"axis": axis, "ord": ord})
    axes = convert.axis_tuple(axis, x.ndim)
    return _shaped(_of_vectors(x, ord, axes), x, axes, keepdims)


@composite(numpy.linalg.cond, verify=False)
def _cond(x: ArrayLike, p: float | str | None = None) -> AnyArray:
    x, p = matrices(convert.inexact(x)), convert.plain(p)
    if 0 in x.shape[-2:]:
        raise LinAlgError("An empty matrix has no condition number.")
    with numpy.errstate(all="ignore"):
        if p in (None, 2, -2):
            s = singular_values(x)
            ratio = s[..., -1] / s[..., 0] if p == -2 else s[..., 0] / s[..., -1]
            singular = s[..., 0] == 0
        else:
            singular = convert.array(SLOGDET.apply(x)[0]) == 0
            inverse = INV.apply(numpy.where(singular[..., None, None], identity_like.apply(x), x))
            ratio = _of_matrices(x, p) * _of_matrices(inverse, p)
    dtype = numpy.linalg.cond(numpy.ones((1, 1), x.dtype), p).dtype  # complex in some versions of NumPy
    return convert.as_result(convert.array(numpy.where(singular, ratio.dtype.type(math.inf), ratio), dtype))
