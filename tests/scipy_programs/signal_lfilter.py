"""Fit an ARMA model by conditional least squares."""

import numpy as np
from scipy.signal import lfilter

y = lfilter([1, 0.4], [1, -0.7], np.random.default_rng(0).normal(size=300))
x0 = np.array([0.5, 0.2])


def loss(p):
    return np.sum(lfilter([1, -p[0]], [1, p[1]], y) ** 2) + p @ p
