"""A spectral Poisson solve with scipy.fft."""

import numpy as np
from scipy import fft

k2 = fft.fftfreq(24, 1 / 24)[:, None] ** 2 + fft.rfftfreq(24, 1 / 24) ** 2 + 1.0
x0 = np.random.default_rng(0).normal(size=(24, 24))


def loss(f):
    return np.sum(fft.irfft2(fft.rfft2(f) / k2) ** 2)
