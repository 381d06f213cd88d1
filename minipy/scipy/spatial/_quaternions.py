"""Rotations as unit quaternions along the last axis, the scalar part last. The other axes broadcast."""

import numpy

from minipy.array.types import AnyArray, Operand
from minipy.errors import Unsupported
from minipy.scipy._arrays import detached

_NEWTON_STEPS = 3
"""From an exact solution, each step doubles the number of correct Taylor terms: here, up to the seventh derivative."""


def _joined(vector: AnyArray, scalar: AnyArray) -> AnyArray:
    return numpy.concatenate([vector, scalar], -1)


def _dot(u: AnyArray, v: AnyArray) -> AnyArray:
    return (u * v).sum(-1, keepdims=True)


def unit(x: AnyArray) -> AnyArray:
    """Return vectors scaled to the length 1."""
    return x / numpy.sqrt(_dot(x, x))


def facing(q: AnyArray, other: AnyArray) -> AnyArray:
    """Return whichever of `q` and `-q`, which are the same rotation, lies nearer to `other`."""
    return numpy.where(_dot(q, other) < 0, -q, q)


def inverse(q: AnyArray) -> AnyArray:
    """Return the opposite rotations."""
    return _joined(-q[..., :3], q[..., 3:])


def product(p: AnyArray, q: AnyArray) -> AnyArray:
    """Return the rotations by `q` and then by `p`."""
    u, a, v, b = p[..., :3], p[..., 3:], q[..., :3], q[..., 3:]
    return _joined(a * v + b * u + numpy.cross(u, v), a * b - _dot(u, v))


def canonical(q: AnyArray) -> AnyArray:
    """Return the sign of `q` whose first part that is not zero, from the scalar on, is positive."""
    return numpy.where((numpy.sign(detached(q)) * [4, 2, 1, 8]).sum(-1, keepdims=True) < 0, -q, q)


def turned(q: AnyArray, x: AnyArray) -> AnyArray:
    """Return the vectors `x` after the rotations."""
    twice = 2 * numpy.cross(q[..., :3], x)
    return x + q[..., 3:] * twice + numpy.cross(q[..., :3], twice)


def to_matrix(q: AnyArray) -> AnyArray:
    """Return the rotations' matrices."""
    return numpy.swapaxes(turned(q[..., None, :], numpy.eye(3)), -1, -2)


def _series(x: AnyArray, *coefficients: float) -> AnyArray:
    total = x * coefficients[-1]
    for coefficient in coefficients[-2:0:-1]:
        total = (total + coefficient) * x
    return total + coefficients[0]


def from_rotvec(v: AnyArray) -> AnyArray:
    """Return the rotations about vectors by their lengths. Near zero they are series in the square of the length."""
    square = _dot(v, v) / 4
    small = square < 1e-3
    half = numpy.sqrt(numpy.where(small, 1, square))
    ratio = numpy.where(small, _series(square, 1, -1 / 6, 1 / 120, -1 / 5040, 1 / 362880), numpy.sin(half) / half)
    cosine = numpy.where(small, _series(square, 1, -1 / 2, 1 / 24, -1 / 720, 1 / 40320), numpy.cos(half))
    return _joined(v * (ratio / 2), cosine)


def to_rotvec(q: AnyArray) -> AnyArray:
    """Invert `from_rotvec`, with angles up to pi."""
    q = canonical(q)
    square = _dot(q[..., :3], q[..., :3])
    small = square < 1e-3
    sine = numpy.sqrt(numpy.where(small, 1, square))
    near_zero = _series(square, 1, 1 / 6, 3 / 40, 5 / 112, 35 / 1152, 63 / 2816)
    return 2 * q[..., :3] * numpy.where(small, near_zero, numpy.arctan2(sine, q[..., 3:]) / sine)


def power(q: AnyArray, n: Operand) -> AnyArray:
    """Return the rotations by `n` times the angles. As in SciPy, the powers 1 and -1 keep the sign of `q`."""
    result = from_rotvec(n * to_rotvec(q))
    return numpy.where(n == 1, facing(result, q), numpy.where(n == -1, facing(result, inverse(q)), result))


def _about(axis: AnyArray, angle: AnyArray) -> AnyArray:
    vector = axis * numpy.sin(angle / 2)
    return _joined(vector, numpy.broadcast_to(numpy.cos(angle / 2), (*vector.shape[:-1], 1)))


def from_angles(axes: AnyArray, angles: AnyArray, intrinsic: bool) -> AnyArray:
    """Return the rotations about each of the unit `axes` in turn, which move along if they are `intrinsic`."""
    q = _about(axes[..., 0, :], angles[..., :1])
    for k in range(1, axes.shape[-2]):
        step = _about(axes[..., k, :], angles[..., k : k + 1])
        q = product(q, step) if intrinsic else product(step, q)
    return q


def _newton_step(jacobian: AnyArray, residual: AnyArray) -> AnyArray:
    """Return the step for the part of a residual that varies, so that the solution's value stays SciPy's."""
    return numpy.linalg.solve(jacobian, (residual - detached(residual))[..., None])[..., 0]


def to_angles(q: AnyArray, axes: AnyArray, intrinsic: bool, known: AnyArray) -> AnyArray:
    """Return the `known` angles of `q` about three axes, with the derivatives of the solution of `from_angles`."""
    if not intrinsic:
        return to_angles(q, axes[..., ::-1, :], True, known[..., ::-1])[..., ::-1]
    angles = known
    for step in range(_NEWTON_STEPS):
        reached = [from_angles(axes[..., :k, :], angles, True) for k in (1, 2, 3)]
        spins = numpy.stack([turned(frame, axes[..., k, :]) for k, frame in enumerate(reached)], -1)
        gap = product(facing(q, reached[2]), inverse(reached[2]))
        if not step and (abs(numpy.linalg.det(detached(spins))) < 2e-7).any():
            raise Unsupported("in gimbal lock")
        angles = angles + _newton_step(spins, 2 * gap[..., :3])
    return angles


def agreement(m: AnyArray) -> AnyArray:
    """Return the symmetric matrix whose quadratic form in `q` is `(to_matrix(q) * m).sum()`."""
    trace = numpy.trace(m, axis1=-2, axis2=-1)[..., None, None]
    skew = (m[..., [2, 0, 1], [1, 2, 0]] - m[..., [1, 2, 0], [2, 0, 1]])[..., None, :]
    block = m + numpy.swapaxes(m, -1, -2) - trace * numpy.eye(3)
    return numpy.concatenate([_joined(block, numpy.swapaxes(skew, -1, -2)), _joined(skew, trace)], -2)


def best(form: AnyArray, known: AnyArray) -> AnyArray:
    """Return the `known` maximum of a quadratic form, with its derivatives. Lesser eigenvalues may be repeated."""
    q, form = known, form / abs(detached(form)).max(axis=(-2, -1), keepdims=True)
    for step in range(_NEWTON_STEPS):
        image = (form @ q[..., None])[..., 0]
        value = _dot(q, image)
        # The last term makes the matrix regular along `q`, where the residual has no part.
        jacobian = value[..., None] * numpy.eye(4) - form + q[..., None] * q[..., None, :]
        if not step and (abs(numpy.linalg.det(detached(jacobian))) < 1e-14).any():
            raise Unsupported("several rotations fit equally well")
        q = unit(q + _newton_step(jacobian, image - value * q))
    return q


def shortest_arc(a: AnyArray, b: AnyArray) -> AnyArray:
    """Return the least rotation that turns the direction of `b` into that of `a`."""
    a, b = unit(a), unit(b)
    halfway = a + b
    if (_dot(halfway, halfway) < 1e-20).any():
        raise Unsupported("the vectors are opposite")
    halfway = unit(halfway)
    return _joined(numpy.cross(b, halfway), _dot(b, halfway))
