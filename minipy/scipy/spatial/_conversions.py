"""The methods of SciPy's `Rotation`, as functions of quaternions that have derivatives.

Each function's body is its composite. With nothing tracked, SciPy's method of that name runs in its place.
"""

import functools
import math
import re
from typing import Any

import numpy
from scipy.spatial.transform import Rotation

from minipy.array.types import AnyArray, Args, ArrayLike, Axes, Function, Kwargs
from minipy.errors import Unsupported
from minipy.numpy._routing import convert
from minipy.numpy._routing.passing import pass_through
from minipy.numpy._routing.routes import call
from minipy.scipy._arrays import detached, number, serves
from minipy.scipy._namespace import host_form
from minipy.scipy.spatial import _quaternions as quaternions
from minipy.scipy.spatial._metrics import ROOT

_DEGREE = math.pi / 180
_ON_HOST: dict[str, Function] = {}


def _register(name: str, rotations: int) -> Function:
    """Register a method whose first few arguments are `rotations`, each a quaternion or None."""

    def on_host(*args: Any, **kwargs: Any) -> Any:
        owners = [None if q is None else Rotation(q, normalize=False) for q in args[:rotations]]
        result = (Rotation if name == "__init__" else getattr(Rotation, name))(*owners, *args[rotations:], **kwargs)
        parts = [x.as_quat() if isinstance(x, Rotation) else x for x in (result if type(result) is tuple else [result])]
        parts = [numpy.float64(x) if type(x) is float else x for x in parts]
        return tuple(parts) if type(result) is tuple else parts[0]

    on_host.__name__, on_host.__module__ = f"Rotation.{name}", "scipy.spatial"
    _ON_HOST[name] = host_form(on_host)
    return _ON_HOST[name]


def _method(name: str, rotations: int = 1) -> Function:
    return serves(_register(name, rotations))


def run(name: str, args: Args, kwargs: Kwargs) -> Any:
    """Call the method `name`, with quaternions for the rotations among its arguments and results."""
    return call(_ON_HOST[name], args, kwargs)


def _known(name: str, *args: object, **kwargs: object) -> Any:
    """Return SciPy's result, for the signs and branches that it chose."""
    return pass_through(_ON_HOST[name], detached(args), {key: detached(x) for key, x in kwargs.items()})


_floats = functools.partial(convert.array, dtype=float)


def _radians(angles: ArrayLike, degrees: bool) -> AnyArray:
    return _floats(angles) * _DEGREE if degrees else _floats(angles)


def _rows(x: ArrayLike, length: int) -> AnyArray:
    rows = _floats(x)
    if rows.shape[-1:] != (length,):
        raise ValueError(f"The last axis must have the length {length}, and the shape is {rows.shape}.")
    return rows


def _euler_axes(seq: str) -> AnyArray:
    if not re.fullmatch("[xyz]{1,3}|[XYZ]{1,3}", seq) or re.search(r"(.)\1", seq):
        raise ValueError(f"{seq!r} must be up to three of 'xyz' or of 'XYZ', with no axis twice in a row.")
    return convert.array(numpy.eye(3)[["xyz".index(letter) for letter in seq.lower()]])


@_method("__init__", 0)
def _from_quat(quat: ArrayLike, normalize: bool = True, copy: bool = True, scalar_first: bool = False) -> AnyArray:
    q = numpy.roll(_rows(quat, 4), -1, -1) if scalar_first else _rows(quat, 4)
    if normalize and (q == 0).all(-1).any():
        raise ValueError("A quaternion is zero, which is no rotation.")
    return quaternions.unit(q) if normalize else q.copy()


@_method("from_rotvec", 0)
def _from_rotvec(rotvec: ArrayLike, degrees: bool = False) -> AnyArray:
    return quaternions.from_rotvec(_radians(_rows(rotvec, 3), degrees))


@_method("from_mrp", 0)
def _from_mrp(mrp: ArrayLike) -> AnyArray:
    p = _rows(mrp, 3)
    square = (p * p).sum(-1, keepdims=True)
    return numpy.concatenate([2 * p, 1 - square], -1) / (1 + square)


def _per_axis(angles: AnyArray, count: int) -> AnyArray:
    """Return angles with a last axis of this length. Older SciPy takes a vector as many turns about one axis."""
    return _rows(angles[..., None] if count == 1 and angles.shape[-1:] != (1,) else angles, count)


@_method("from_euler", 0)
def _from_euler(seq: str, angles: ArrayLike, degrees: bool = False) -> AnyArray:
    return quaternions.from_angles(_euler_axes(seq), _per_axis(_radians(angles, degrees), len(seq)), seq.isupper())


@_method("from_davenport", 0)
def _from_davenport(axes: ArrayLike, order: str, angles: ArrayLike, degrees: bool = False) -> AnyArray:
    known, units = _known("from_davenport", axes, order, angles, degrees), quaternions.unit(_floats(axes))
    units = numpy.atleast_2d(units)
    turns = _per_axis(_radians(angles, degrees), units.shape[-2])
    return quaternions.from_angles(units, turns, order.startswith("i")).reshape(known.shape)


@_method("from_matrix", 0)
def _from_matrix(matrix: ArrayLike, **options: bool) -> AnyArray:
    known, form = _known("from_matrix", matrix, **options), quaternions.agreement(_floats(matrix))
    if not options.get("assume_valid"):
        return quaternions.best(form, known)  # SciPy takes the nearest rotation
    # For a rotation, each row of this matrix is a multiple of its quaternion. SciPy reads the largest.
    rows = form + numpy.eye(4)
    largest = numpy.diagonal(rows, axis1=-2, axis2=-1).argmax(-1)
    return quaternions.unit(numpy.take_along_axis(rows, largest[..., None, None], -2)[..., 0, :])


@_method("as_quat")
def _as_quat(q: AnyArray, canonical: bool = False, *, scalar_first: bool = False) -> AnyArray:
    return numpy.roll(quaternions.canonical(q) if canonical else q, int(scalar_first), -1)


@_method("as_rotvec")
def _as_rotvec(q: AnyArray, degrees: bool = False) -> AnyArray:
    return quaternions.to_rotvec(q) / _DEGREE if degrees else quaternions.to_rotvec(q)


@_method("as_mrp")
def _as_mrp(q: AnyArray) -> AnyArray:
    q = numpy.where(q[..., 3:] < 0, -q, q)
    return q[..., :3] / (1 + q[..., 3:])


def _angles(q: AnyArray, axes: AnyArray, intrinsic: bool, known: AnyArray, degrees: bool) -> AnyArray:
    angles = quaternions.to_angles(q, axes, intrinsic, _radians(known, degrees))
    return angles / _DEGREE if degrees else angles


@_method("as_euler")
def _as_euler(q: AnyArray, seq: str, degrees: bool = False, **options: bool) -> AnyArray:
    return _angles(q, _euler_axes(seq), seq.isupper(), _known("as_euler", q, seq, degrees, **options), degrees)


@_method("as_davenport")
def _as_davenport(q: AnyArray, axes: ArrayLike, order: str, degrees: bool = False, **options: bool) -> AnyArray:
    known = _known("as_davenport", q, axes, order, degrees, **options)
    return _angles(q, quaternions.unit(_floats(axes)), order.startswith("i"), known, degrees)


_method("as_matrix")(quaternions.to_matrix)
_method("inv")(quaternions.inverse)
_register("approx_equal", 2)


@_method("__mul__", 2)
def _compose(p: AnyArray, q: AnyArray) -> AnyArray:
    return quaternions.unit(quaternions.product(p, q))


@_method("__pow__")
def _power(q: AnyArray, n: ArrayLike, modulus: None = None) -> AnyArray:
    return quaternions.power(q, number(n))


@_method("apply")
def _apply(q: AnyArray, vectors: ArrayLike, inverse: bool = False) -> AnyArray:
    return quaternions.turned(quaternions.inverse(q) if inverse else q, _rows(vectors, 3))


@_method("magnitude")
def _magnitude(q: AnyArray) -> AnyArray:
    return numpy.linalg.norm(quaternions.to_rotvec(q), axis=-1)


@_method("mean")
def _mean(q: AnyArray, weights: ArrayLike | None = None, axis: Axes = None) -> AnyArray:
    known = _known("mean", q, weights, *([] if axis is None else [axis]))
    weighted = q if weights is None else q * _floats(weights)[..., None]
    form = (weighted[..., None] * q[..., None, :]).sum(convert.axis_tuple(axis, q.ndim - 1))
    return quaternions.best(form.reshape(*known.shape, 4), known)


@_method("reduce", 3)
def _reduce(
    q: AnyArray, left: AnyArray | None, right: AnyArray | None, return_indices: bool
) -> AnyArray | tuple[AnyArray, AnyArray | None, AnyArray | None]:
    if left is None and right is None:
        return (q.copy(), None, None) if return_indices else q.copy()
    known, i, j = _known("reduce", q, left, right, True)
    q = q if left is None else quaternions.product(numpy.atleast_2d(left)[i], q)
    q = q if right is None else quaternions.product(q, numpy.atleast_2d(right)[j])
    q = quaternions.facing(q.reshape(known.shape), known)
    return (q, i, j) if return_indices else q


@_method("align_vectors", 0)
def _align_vectors(
    a: ArrayLike, b: ArrayLike, weights: ArrayLike | None = None, return_sensitivity: bool = False
) -> tuple[AnyArray, AnyArray]:
    if return_sensitivity:
        raise Unsupported("with return_sensitivity")
    known = _known("align_vectors", a, b, weights)[0]
    a, b = numpy.atleast_2d(_floats(a)), numpy.atleast_2d(_floats(b))
    w = _floats(numpy.ones(len(a)) if weights is None else weights)
    if numpy.isinf(w).any():
        raise Unsupported("with an infinite weight")
    if len(a) == 1:
        q = quaternions.facing(quaternions.shortest_arc(a[0], b[0]), known)
    else:
        q = quaternions.best(quaternions.agreement((a.T * w) @ b), known)
    return q, ROOT.apply((w[:, None] * (a - quaternions.turned(q, b)) ** 2).sum())
