"""SciPy's array functions under `jit`: one trace serves new values of every argument."""

import numpy
import pytest

import minipy
import minipy.numpy as np
from minipy.scipy import fft, linalg, ndimage, signal
from minipy.scipy.spatial import distance
from minipy.scipy.spatial.transform import Rotation

pytestmark = pytest.mark.compilers
PROGRAMS = {
    "fft": lambda x, p: fft.dctn(fft.irfft2(fft.rfft2(x) * p)),
    "gaussian": lambda x, p: ndimage.gaussian_filter(x, p),
    "convolve": lambda x, p: ndimage.convolve(x, x[:2] * p, mode="constant", cval=p),
    "shift": lambda x, p: ndimage.shift(x, p) + ndimage.shift(x, 9 * p, order=0),
    "rotate": lambda x, p: ndimage.rotate(x, 30 * p, reshape=False, order=1),
    "lfilter": lambda x, p: signal.filtfilt([p, 0.3], [1, -p / 2], x, axis=0),
    "sosfilt": lambda x, p: signal.sosfilt([[p, 0.3, 0.1, 1, -p / 2, 0.1]], x),
    "welch": lambda x, p: signal.welch(signal.savgol_filter(x.ravel(), 5, 2, 1, p), p, nperseg=8)[1],
    "lstsq": lambda x, p: linalg.lstsq(x, x[:, 0] ** 2 + p)[0],
    "cdist": lambda x, p: distance.cdist(x, x * p) + distance.squareform(distance.pdist(x, "cosine")),
    "rotation": lambda x, p: (Rotation.from_rotvec(x) * Rotation.from_euler("z", p)).as_euler("xyz"),
}


@pytest.mark.parametrize("name", PROGRAMS)
@pytest.mark.parametrize("transform", [lambda f: f, lambda f: minipy.grad(f, (0, 1))], ids=["value", "grad"])
def test_new_values(name, transform):
    program = PROGRAMS[name]
    eager = transform(lambda x, p: (np.sum(np.sin(program(x, p))),))
    jitted, rng = minipy.jit(eager), numpy.random.default_rng(0)
    for p in (0.7, 0.75, 0.8):
        x = rng.normal(size=(8, 3))
        for got, expected in zip(jitted(x, p), eager(x, p), strict=True):
            numpy.testing.assert_allclose(got, expected, rtol=1e-8, atol=1e-10)
    assert "2 compiled calls" in jitted.explain(), jitted.explain()


def test_rotations_enter_and_leave():
    turns = Rotation.from_rotvec([[0, 0, 1.0]])
    closing, passing = minipy.jit(lambda x: turns.apply(x)), minipy.jit(lambda r: r.inv())
    for angle in (0.1, 0.2, 0.3, 0.4):
        turns[0] = Rotation.from_euler("z", angle)
        numpy.testing.assert_allclose(closing(np.ones(3)), turns.apply(np.ones(3)))
        numpy.testing.assert_allclose(passing(Rotation.from_euler("z", angle)).as_rotvec(), [0, 0, -angle])
