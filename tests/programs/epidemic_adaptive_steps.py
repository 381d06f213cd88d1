"""An SIR epidemic, integrated by an embedded Runge-Kutta pair with step control and fitted to case counts."""

import copy

import numpy

A = [[], [1 / 2], [0, 3 / 4], [2 / 9, 1 / 3, 4 / 9]]
HIGH = numpy.array([2 / 9, 1 / 3, 4 / 9, 0])
LOW = numpy.array([7 / 24, 1 / 4, 1 / 3, 1 / 8])


def inputs(rng):
    return rng.normal([0.9, 0.3, -3.0], 0.02), {"days": numpy.array([0.5, 1.5, 2.5]), "cases": [7, 11, 19]}


def loss(np, theta, data):
    p = dict(zip(["beta", "gamma", "seed"], theta, strict=True))

    def rhs(y):
        S, infected, _ = y
        dy = np.zeros_like(y)
        dy[0] = -p["beta"] * S * infected
        dy[2] = p["gamma"] * infected
        dy[1] = -dy[[0, 2]].sum()
        return dy

    first = np.exp(p["seed"])
    state = {"t": 0.0, "h": 0.5, "y": np.array((1 - first, first, 0), np.float64)}
    history = [copy.deepcopy(state)]
    while state["t"] < 3:
        h, y = state["h"], state["y"]
        K = np.zeros((4, y.size))
        for i, row in enumerate(A):
            K[i] = rhs(y + h * sum(a * k for a, k in zip(row, K, strict=False)))
        error = h * np.abs(K.T @ (HIGH - LOW)).max()
        if not np.isfinite(error):
            return np.inf
        if error <= 2e-3:
            y += h * np.dot(HIGH, K)
            state["t"] += h
            history.append(copy.deepcopy(state))
        state["h"] = h * np.clip(0.9 * (2e-3 / error) ** (1 / 3), 0.2, 2)
    times, curve = [s["t"] for s in history], np.array([s["y"] for s in history])
    expected = 100 * np.interp(data["days"], times, curve[:, 1])
    return np.sum(expected - data["cases"] * np.log(expected))
