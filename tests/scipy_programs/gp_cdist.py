"""Gaussian-process marginal likelihood with one length scale for each input."""

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.spatial.distance import cdist

rng = np.random.default_rng(0)
X = rng.normal(size=(150, 3))
y = np.sin(X[:, 0]) + 0.1 * rng.normal(size=150)
x0 = np.array([0.1, 0.2, 0.3, 0.1, -2.0])


def loss(theta):
    ell, amp, noise = np.exp(theta[:3]), np.exp(theta[3]), np.exp(theta[4])
    K = amp * np.exp(-0.5 * cdist(X / ell, X / ell, "sqeuclidean"))
    K[np.diag_indices_from(K)] += noise
    c = cho_factor(K, lower=True)
    return 0.5 * y @ cho_solve(c, y) + np.log(np.diag(c[0])).sum()
