"""The values of the workloads in `loops.py` in Numba, which has no gradients, as a yardstick for native speed."""

import numpy as np
from numba import njit


@njit
def rate(y, p):
    return np.array([p[0] * y[0] - p[1] * y[0] * y[1], p[2] * y[0] * y[1] - p[3] * y[1]])


@njit
def predator_prey(p, seen):
    steps = 100 * len(seen)
    h, ys = 10 / steps, np.zeros((steps + 1, 2))
    ys[0] = np.array([10.0, 5.0])
    for i in range(steps):
        k1 = rate(ys[i], p)
        k2 = rate(ys[i] + h / 2 * k1, p)
        k3 = rate(ys[i] + h / 2 * k2, p)
        k4 = rate(ys[i] + h * k3, p)
        ys[i + 1] = ys[i] + h / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
    return np.mean((ys[1::100] - seen) ** 2)


@njit
def garch(p, returns):
    variance, total = 1.0, 0.0
    for r in returns:
        total += np.log(variance) + r * r / variance
        variance = p[0] + p[1] * r * r + p[2] * variance
    return total / len(returns)


@njit
def kalman(q, r, zs):
    move, look = np.eye(4) + 0.1 * np.eye(4, k=2), np.eye(2, 4)
    x, cov, total = np.zeros(4), np.eye(4), 0.0
    for z in zs:
        x, cov = move @ x, move @ cov @ move.T + np.diag(np.exp(q))
        miss, spread = z - look @ x, look @ cov @ look.T + np.diag(np.exp(r))
        gain = np.linalg.solve(spread, look @ cov).T
        total += miss @ np.linalg.solve(spread, miss) + np.log(np.linalg.det(spread))
        x, cov = x + gain @ miss, cov - gain @ spread @ gain.T
    return total / len(zs)


@njit
def thomas(k, u0):
    n = len(k)
    u, c, d = u0.copy(), np.zeros(n), np.zeros(n)
    for _ in range(200):
        c[0], d[0] = -k[0] / (1 + 2 * k[0]), u[0] / (1 + 2 * k[0])
        for i in range(1, n):
            pivot = 1 + 2 * k[i] + k[i] * c[i - 1]
            c[i], d[i] = -k[i] / pivot, (u[i] + k[i] * d[i - 1]) / pivot
        u[-1] = d[-1]
        for i in range(n - 2, -1, -1):
            u[i] = d[i] - c[i] * u[i + 1]
    return np.sum(u**2)


@njit
def conjugate_gradients(k, b):
    u, r, p, size, q = np.zeros(b.shape), b, b, np.sum(b * b), np.zeros((len(b) + 2, len(b) + 2))
    while size > 1e-16:
        q[1:-1, 1:-1] = p
        product = (4 + k) * p - q[2:, 1:-1] - q[:-2, 1:-1] - q[1:-1, 2:] - q[1:-1, :-2]
        alpha = size / np.sum(p * product)
        u, r = u + alpha * p, r - alpha * product
        new = np.sum(r * r)
        p, size = r + new / size * p, new
    return np.mean(u**2)


@njit
def compressor(p, signal):
    level, out = 0.0, np.empty(len(signal))
    for i, sample in enumerate(signal):
        if abs(sample) > level:
            level += p[0] * (abs(sample) - level)
        else:
            level *= 1 - p[1]
        out[i] = sample / max(1.0, p[2] * level)
    return np.mean(out**2)


@njit
def cholesky(a):
    low = np.zeros(a.shape)
    for i in range(len(a)):
        for j in range(i):
            low[i, j] = (a[i, j] - low[i, :j] @ low[j, :j]) / low[j, j]
        low[i, i] = np.sqrt(a[i, i] - low[i, :i] @ low[i, :i])
    return np.sum(low**3)


@njit
def seismic(speed, start):
    old, u = start.copy(), start.copy()
    for _ in range(2500):
        curvature = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1]
        old[1:-1, 1:-1] = 2 * u[1:-1, 1:-1] - old[1:-1, 1:-1] + speed * curvature
        old, u = u, old
    return np.sum(u[len(u) // 4] ** 2)
