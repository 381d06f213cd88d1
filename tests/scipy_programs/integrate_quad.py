"""A luminosity distance from quad."""

import numpy as np
from scipy.integrate import quad

z = np.linspace(0.1, 1.5, 6)
x0 = np.array([0.3, 0.7])


def loss(p):
    om, h = p
    d = np.array([quad(lambda u: 1 / np.sqrt(om * (1 + u) ** 3 + 1 - om), 0, zi)[0] for zi in z])
    return np.sum(((1 + z) * d / h - 2 * z) ** 2)
