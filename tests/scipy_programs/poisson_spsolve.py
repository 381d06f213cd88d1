"""Recover a log-conductivity from a 2-D Poisson solution: sparse assembly and a direct solve."""

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import spsolve

n = 24
D1 = sp.diags([-1.0, 1.0], [-1, 0], shape=(n + 1, n)) * (n + 1)
Dx, Dy = sp.kron(D1, sp.eye(n)).tocsr(), sp.kron(sp.eye(n), D1).tocsr()


def solve(m):
    k = np.pad(np.exp(m.reshape(n, n)), 1, mode="edge")
    kx = 0.5 * (k[1:, 1:-1] + k[:-1, 1:-1])
    ky = 0.5 * (k[1:-1, 1:] + k[1:-1, :-1])
    A = Dx.T @ sp.diags(kx.ravel()) @ Dx + Dy.T @ sp.diags(ky.ravel()) @ Dy
    return spsolve(A.tocsc(), np.ones(n * n))


data = solve(np.random.default_rng(0).normal(0, 0.5, n * n))
x0 = np.full(n * n, 0.1)


def loss(m):
    return 1e3 * np.sum((solve(m) - data) ** 2) + 1e-3 * np.sum(m**2)
