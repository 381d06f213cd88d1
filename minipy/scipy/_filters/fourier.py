"""`scipy.fft`: Fourier transforms on NumPy's primitives, and the cosine, sine and Hankel transforms."""

import operator
from collections.abc import Sequence
from typing import TypeAlias

import numpy
from scipy import fft

from minipy.array.types import AnyArray, ArrayLike
from minipy.autodiff.kinds import ALONG_AXIS, LINEAR, OPAQUE
from minipy.autodiff.primitive import Primitive
from minipy.errors import Unsupported
from minipy.numpy._routing import convert
from minipy.numpy._routing.routes import lift
from minipy.numpy._sequences.fft import OPPOSITE, Norm, resized, transform
from minipy.scipy._arrays import beside, lying_along, option, serves

Integers: TypeAlias = int | Sequence[int] | None

TRANSPOSED_TYPE = {1: 1, 2: 3, 3: 2, 4: 4}
_HALVED_ENDS = {("dct", 1): [0, -1], ("dct", 3): [0], ("dst", 3): [-1]}
"""The terms that count half in a transform's sum. Without them, transposing a transform only changes its type."""
_ON_OTHER_AXES = {"fft": "fft", "ifft": "ifft", "rfft": "fft", "irfft": "ifft", "hfft": "fft", "ihfft": "ifft"}


def samples(x: ArrayLike) -> AnyArray:
    """Return an array in the precision in which SciPy transforms it."""
    array = convert.array(convert.inexact(x))
    return convert.array(array, numpy.promote_types(array.dtype, numpy.float32))


def _lengths(x: AnyArray, s: Integers, axes: Integers) -> list[tuple[int, int]]:
    """Return each axis to transform, with its length in the transform."""
    sizes, chosen = (None if v is None else numpy.atleast_1d(convert.plain(v)).tolist() for v in (s, axes))
    if chosen is None:
        chosen = range(-(x.ndim if sizes is None else len(sizes)), 0)
    pairs = zip(convert.axis_tuple(tuple(chosen), x.ndim), [-1] * len(chosen) if sizes is None else sizes, strict=True)
    return [(axis, x.shape[axis] if operator.index(n) == -1 else n) for axis, n in pairs]


def fourier(name: str, x: ArrayLike, n: int | None = None, axis: int = -1, norm: Norm = None) -> AnyArray:
    """Do the one-dimensional Fourier transform that SciPy calls `name`."""
    x = samples(x)
    if name in ("rfft", "ihfft") and x.dtype.kind == "c":
        raise TypeError(f"{name} takes real numbers.")
    dtype = numpy.finfo(x.dtype).dtype if name in ("irfft", "hfft") else numpy.promote_types(x.dtype, "F")
    return convert.array(transform(name, x, n, axis, norm), dtype)


def fourier_axes(name: str, x: ArrayLike, s: Integers, axes: Integers, norm: Norm = None) -> AnyArray:
    """Do the transform `name` along the last of `axes`, and its complex counterpart along the others."""
    x, from_half = samples(x), name in ("irfft", "hfft")
    lengths = _lengths(x, s, axes)
    if not lengths:
        raise Unsupported("there is no axis to transform")
    *others, (last, length) = lengths
    steps = [(_ON_OTHER_AXES[name], axis, n) for axis, n in others]
    steps.append((name, last, 2 * length - 2 if from_half and s is None else length))
    for step, axis, n in steps if from_half else reversed(steps):
        x = fourier(step, x, n, axis, norm)
    return x


def _register_fourier(name: str) -> None:
    def unplanned(plan: object) -> None:
        if plan is not None:
            raise Unsupported("it was given a plan")

    @serves(getattr(fft, name), verify=False)
    def along_one(
        x: ArrayLike,
        n: int | None = None,
        axis: int = -1,
        norm: Norm = None,
        overwrite_x: bool = False,
        workers: int | None = None,
        *,
        plan: object = None,
    ) -> AnyArray:
        unplanned(plan)
        return fourier(name, x, n, axis, norm)

    def register_many(suffix: str, default: Integers) -> None:
        @serves(getattr(fft, name + suffix), verify=False)
        def along_many(
            x: ArrayLike,
            s: Integers = None,
            axes: Integers = default,
            norm: Norm = None,
            overwrite_x: bool = False,
            workers: int | None = None,
            *,
            plan: object = None,
        ) -> AnyArray:
            unplanned(plan)
            return fourier_axes(name, x, s, axes, norm)

    register_many("2", (-2, -1))
    register_many("n", None)


def _trigonometric(x: AnyArray, *, family: str, type: int, axis: int, norm: Norm, orthogonal: bool) -> AnyArray:
    # CuPy's functions lack this option, so it is passed only where it matters.
    options = {} if orthogonal == (norm == "ortho") else {"orthogonalize": orthogonal}
    return beside(x, fft, family)(x, type, axis=axis, norm=norm, **options)


def _trigonometric_rule(g: AnyArray, *, family: str, type: int, axis: int, norm: Norm, orthogonal: bool) -> AnyArray:
    def weighted(x: AnyArray, type: int, factor: float) -> AnyArray:
        if orthogonal or (family, type) not in _HALVED_ENDS:
            return x
        weights = numpy.ones(x.shape[axis], numpy.finfo(x.dtype).dtype)
        weights[_HALVED_ENDS[family, type]] = factor
        return x * lying_along(weights, axis, x.ndim)

    other = TRANSPOSED_TYPE[type]
    back = _TRIGONOMETRIC(weighted(g, other, 2), family=family, type=other, axis=axis, norm=norm, orthogonal=orthogonal)
    return weighted(back, type, 0.5)


_TRIGONOMETRIC = Primitive("fft.dct", ALONG_AXIS | LINEAR, _trigonometric, _trigonometric_rule)


def trigonometric(
    family: str, x: ArrayLike, type: int, s: Integers, axes: Integers, norm: Norm, orthogonalize: bool | None = None
) -> AnyArray:
    """Do the forward transform of a `family`, "dct" or "dst", along each of `axes`."""
    x, orthogonal = samples(x), norm == "ortho" if orthogonalize is None else bool(orthogonalize)
    for axis, n in _lengths(x, s, axes):
        if n < 1:
            raise ValueError(f"There is no transform of {n} points.")
        params = {"family": family, "type": operator.index(type), "axis": axis, "norm": norm, "orthogonal": orthogonal}
        x = _TRIGONOMETRIC.apply(resized(x, n, axis), **params)
    return x


def one_length(n: int | None) -> int | None:
    """Return the length of a one-dimensional transform, where -1 is no shorthand."""
    if n is not None and operator.index(n) < 1:
        raise ValueError(f"There is no transform of {n} points.")
    return n


def _register_trigonometric(name: str) -> None:
    @serves(getattr(fft, f"{name}n"), verify=False)
    def along_many(
        x: ArrayLike,
        type: int = 2,
        s: Integers = None,
        axes: Integers = None,
        norm: Norm = None,
        overwrite_x: bool = False,
        workers: int | None = None,
        orthogonalize: bool | None = None,
    ) -> AnyArray:
        if name.startswith("i"):
            type, norm = TRANSPOSED_TYPE[type], OPPOSITE[norm]  # type: ignore[assignment]
        return trigonometric(name[-3:], x, type, s, axes, norm, orthogonalize)

    @serves(getattr(fft, name), verify=False)
    def along_one(
        x: ArrayLike,
        type: int = 2,
        n: int | None = None,
        axis: int = -1,
        norm: Norm = None,
        overwrite_x: bool = False,
        workers: int | None = None,
        orthogonalize: bool | None = None,
    ) -> AnyArray:
        return along_many(x, type, one_length(n), axis, norm, orthogonalize=orthogonalize)


for _name in _ON_OTHER_AXES:
    _register_fourier(_name)
for _name in ("dct", "idct", "dst", "idst"):
    _register_trigonometric(_name)

_HANKEL: Primitive = Primitive(
    "fft.fht",
    OPAQUE,
    lambda x, *, name, options: getattr(fft, name)(x, *options),
    lambda g, **params: _HANKEL(g, **params),  # its matrix is symmetric, with a bias too
)


def _hankel(name: str, x: ArrayLike, *options: float) -> AnyArray:
    return _HANKEL.apply(samples(x), name=name, options=tuple(map(float, option(options, "dln, mu, offset, bias"))))


@serves(fft.fht, verify=False)
def _fht(a: ArrayLike, dln: float, mu: float, offset: float = 0.0, bias: float = 0.0) -> AnyArray:
    return _hankel("fht", a, dln, mu, offset, bias)


@serves(fft.ifht, verify=False)
def _ifht(A: ArrayLike, dln: float, mu: float, offset: float = 0.0, bias: float = 0.0) -> AnyArray:
    return _hankel("ifht", A, dln, mu, offset, bias)


for _name in ("fftshift", "ifftshift", "fftfreq", "rfftfreq"):
    if getattr(fft, _name) is not getattr(numpy.fft, _name):
        serves(getattr(fft, _name), verify=False)(lift(getattr(numpy.fft, _name)))
