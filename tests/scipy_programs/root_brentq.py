"""Kepler's equation solved with brentq inside a misfit."""

import numpy as np
from scipy.optimize import brentq

M = np.linspace(0.3, 3.0, 8)


def anomaly(e):
    return np.array([brentq(lambda E: E - e * np.sin(E) - m, 0, 2 * np.pi, xtol=1e-14) for m in M])  # noqa: B023


data = 2.0 * (1 - 0.4 * np.cos(anomaly(0.4)))
x0 = np.array([1.5, 0.3])


def loss(p):
    a, e = p
    return np.sum((a * (1 - e * np.cos(anomaly(e))) - data) ** 2)
