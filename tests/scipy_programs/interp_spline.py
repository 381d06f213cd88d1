"""Fit the knot values of a cubic spline."""

import numpy as np
from scipy.interpolate import CubicSpline

knots, t = np.linspace(0, 1, 8), np.linspace(0, 1, 50)
x0 = np.cos(3 * knots)


def loss(y):
    s = CubicSpline(knots, y)
    return np.sum((s(t) - np.sin(6 * t)) ** 2) + 1e-4 * np.sum(s(t, 2) ** 2)
