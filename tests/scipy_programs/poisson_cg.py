"""Recover a source term: a constant sparse Laplacian and conjugate gradients."""

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import cg

n = 24
T = sp.diags([-1.0, 2.0, -1.0], [-1, 0, 1], shape=(n, n))
A = sp.kronsum(T, T).tocsr()
data = cg(A, np.random.default_rng(0).normal(size=n * n), rtol=1e-12)[0]
x0 = np.linspace(0.0, 0.1, n * n)
STEP = 1e-4


def loss(f):
    u, info = cg(A, f, rtol=1e-12)
    return np.sum((u - data) ** 2) + 1e-3 * f @ f
