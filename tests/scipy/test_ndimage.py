import numpy
import scipy.ndimage
from oracle import cplx, real, reseed, while_tracked
from scipy_oracle import case, checks

import minipy
import minipy.numpy as np
from minipy.scipy import ndimage

reseed(62)
MODES = ("reflect", "constant", "nearest", "mirror", "wrap", "grid-wrap", "grid-constant")


def each(name, *inputs, over=({},), tag="", **fixed):
    def function(sp, *args):
        return [getattr(sp.ndimage, name)(*args, **options, **fixed) for options in over]

    return case(f"{name}{tag}", function, *inputs)


def modes(name, *inputs, **fixed):
    def function(sp, cval, *args):
        return [getattr(sp.ndimage, name)(*args, mode=mode, cval=cval, **fixed) for mode in MODES]

    return case(f"{name}-modes-{fixed.get('order', '')}", function, 0.7, *inputs)


ORDERS = [{"order": order} for order in range(6)]
CASES = [
    *(modes(f, real(3, 4), real(2, 3), origin=(-1, 1)) for f in ("correlate", "convolve")),
    *(modes(f, real(3, 2), real(8), axis=0, origin=1) for f in ("correlate1d", "convolve1d")),
    *(each(f, cplx(4, 3), cplx(2, 2), tag="-complex") for f in ("correlate", "convolve")),
    *(each(f, real(5), cplx(2), tag="-complex") for f in ("correlate1d", "convolve1d")),
    each("convolve", real(3, 2, 4), real(2, 3), over=[{"axes": (0, 2)}, {"axes": (2, 0), "origin": (1, 0)}]),
    modes("gaussian_filter", real(4, 3), [0.7, 1.2]),
    each("gaussian_filter", real(4, 3), 0.8, over=[{"order": (1, 3)}, {"radius": 1, "axes": 1}, {"output": "d"}]),
    each("gaussian_filter1d", real(4, 3), 0.8, axis=0, order=2, truncate=2.0),
    each("uniform_filter", real(4, 3), over=[{}, {"size": (2, 1), "origin": (-1, 0), "mode": ("wrap", "mirror")}]),
    each("uniform_filter1d", real(4, 3), size=4, mode="constant", cval=2.0),
    *(each(f, real(3, 2, 3), over=[{}, {"mode": MODES[:3], "cval": 1.0}]) for f in ("sobel", "prewitt", "laplace")),
    *(
        each(f, real(4, 3), 0.8, over=[{}, {"mode": MODES[:2], "truncate": 2.0}, {"axes": (1,)}])
        for f in ("gaussian_laplace", "gaussian_gradient_magnitude")
    ),
    *(
        each(f"fourier_{f}", cplx(4, 3), [0.7, 1.2], over=[{}, {"n": 5}, {"n": 6, "axis": 0}])
        for f in ("gaussian", "uniform", "shift")
    ),
    each("fourier_ellipsoid", real(4, 3), size=2.0),
    each("spline_filter", real(3, 34), over=[{"mode": m, "order": k} for m in MODES for k in (2, 5)]),
    each("spline_filter1d", cplx(3, 4), over=ORDERS, axis=0, output=complex),
    *(modes("map_coordinates", real(4, 5), real(2, 6, low=-3, high=7), order=k) for k in (0, 1, 3)),
    each("map_coordinates", cplx(3, 4, 2), real(3, 2, 2, low=0, high=1), over=[*ORDERS, {"prefilter": False}]),
    modes("shift", real(4, 5), [0.3, -1.6], order=2),
    each("zoom", real(3, 4), over=[*ORDERS, {"grid_mode": True, "mode": "grid-constant"}], zoom=(1.7, 0.6)),
    each("affine_transform", real(4, 5), real(2, 2), real(2), mode="mirror", output_shape=(2, 3)),
    each("affine_transform", real(4, 5), real(2), real(), mode="nearest", tag="-diagonal"),
    each("affine_transform", real(4, 5), numpy.eye(2, 3) + real(2, 3) / 9, tag="-augmented"),
    each("rotate", real(4, 2, 3), 25.0, over=[{"axes": (2, 0)}, {"reshape": False, "order": 1, "mode": "reflect"}]),
]
VALUES = [
    each("gaussian_filter", numpy.arange(9), 1.0, over=[{}, {"output": float}], tag="-int"),
    *(each("rotate", real(4, 5), angle, over=ORDERS[:4], tag=f"-{angle}") for angle in (0.0, 45.0, 90.0, 180.0)),
    each("zoom", real(4, 28), over=[{"zoom": z, "order": k} for z in (1, 0.3, 2, 6.72) for k in (0, 1)], tag="-edges"),
    *(modes("shift", real(3, 1), [4.0, 0.5], order=k) for k in (0, 1, 4)),
    *(modes("map_coordinates", real(5), numpy.arange(-30, 30, 0.5)[None], order=k) for k in range(6)),
]
INVALID = [
    each("correlate", real(3, 3), real(2)),
    each("correlate1d", real(3), real(2), origin=1),
    each("gaussian_filter", real(3, 3), [1.0, 1.0, 1.0]),
    each("sobel", real(3), mode="edge"),
    each("map_coordinates", real(3, 3), real(1, 4)),
    each("shift", real(3), 1.0, order=6),
]
test_values, test_derivatives, test_errors = checks(CASES, VALUES, INVALID)


def test_the_border_is_where_scipy_puts_it():
    for angle in range(0, 360, 15):
        (turned,) = each("rotate", real(7, 9), float(angle), order=1).values
        numpy.testing.assert_allclose(while_tracked(turned, turned.inputs)[0], turned.on_numpy()[0], atol=1e-12)


def test_output_is_written_and_keeps_the_gradient():
    def in_place(x):
        y = x * 1
        assert ndimage.uniform_filter(y, 3, y) is y
        return y[0]

    numpy.testing.assert_allclose(minipy.grad(in_place)(numpy.ones(4)), [2 / 3, 1 / 3, 0, 0])
    out = np.zeros(3)
    ndimage.laplace(np.arange(3.0), out)
    numpy.testing.assert_array_equal(out, scipy.ndimage.laplace(numpy.arange(3.0)))


def test_tiny_cotangents_and_ignored_nans():
    x = numpy.array([1.0, 2.0, 4.0, 8.0, numpy.nan])
    g = minipy.grad(lambda w: 1e-30 * ndimage.correlate1d(x, w)[1])(numpy.ones(3))
    numpy.testing.assert_allclose(g, 1e-30 * x[:3])
