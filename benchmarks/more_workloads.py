"""Three workloads of other kinds than those in `workloads.py`, to keep the compiler's gains general."""

import numpy
from workloads import log_softmax, loop, normal, rng


def n_body(scale):
    """Gravitating bodies stepped 5 times: all pairs by broadcasting, with a short last axis and sums along two."""
    n = {"cpu": 256, "gpu": 4096}[scale]

    def loss(np, params, mass, target):
        def step(t, state):
            position, velocity = state
            gap = position[None, :, :] - position[:, None, :]
            pull = mass[None, :] * (np.sum(gap * gap, axis=-1) + 0.1) ** -1.5
            velocity = velocity + 0.01 * np.sum(gap * pull[:, :, None], axis=1)
            return position + 0.01 * velocity, velocity

        position, _ = loop(np, 5, step, tuple(params))
        return np.mean((position - target) ** 2)

    params = [normal(n, 3, dtype="float64"), normal(n, 3, dtype="float64")]
    return loss, params, [rng.uniform(0.5, 1.5, n), normal(n, 3, dtype="float64")]


def embedding(scale):
    """A bag of embedded tokens and a linear classifier: a gather forwards, a scattered sum backwards."""
    batch, length, words, n = {"cpu": (512, 32, 5000, 64), "gpu": (16384, 64, 50000, 256)}[scale]

    def loss(np, params, tokens, rows, labels):
        table, w = params
        bag = np.mean(np.tanh(table[tokens]), axis=1)
        return -np.mean(log_softmax(np, bag @ w)[rows, labels])

    data = [rng.integers(words, size=(batch, length)), numpy.arange(batch), rng.integers(16, size=batch)]
    return loss, [normal(words, n, scale=0.5), normal(n, 16, scale=0.5)], data


def sinkhorn(scale):
    """Optimal transport in the log domain for 10 rounds: log-sum-exp along rows and columns in turn."""
    n = {"cpu": 384, "gpu": 4096}[scale]

    def log_sum_exp(np, z, axis):
        top = np.max(z, axis=axis, keepdims=True)
        return top + np.log(np.sum(np.exp(z - top), axis=axis, keepdims=True))

    def loss(np, params, y, g):
        (x,) = params
        cost = np.sum(x * x, axis=1)[:, None] + np.sum(y * y, axis=1)[None, :] - 2 * (x @ y.T)

        def step(t, g):
            f = -log_sum_exp(np, g - cost, 1)
            return -log_sum_exp(np, f - cost, 0)

        g = loop(np, 10, step, g)
        return np.sum(np.exp(g - cost - log_sum_exp(np, g - cost, 1)) * cost) / n

    return loss, [normal(n, 4, scale=0.5)], [normal(n, 4, scale=0.5), numpy.zeros((1, n), "float32")]


WORKLOADS = {f.__name__: f for f in (n_body, embedding, sinkhorn)}
