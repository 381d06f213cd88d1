"""Likelihood, posterior entropy and Viterbi score of a hidden Markov model with Gaussian emissions."""

import math


def inputs(rng):
    return rng.normal(0, 0.5, 15), list(rng.normal(0, 1, 5))


def loss(np, params, observations):
    class HMM:
        def __init__(self, vector, k):
            logits, self.mu, log_sd = np.split(vector, [k * k, k * k + k])
            self.A = np.exp(logits).reshape((k, k))
            self.A /= self.A.sum(1)[:, np.newaxis]
            self.sd, self.k = np.exp(log_sd), k
            self.pi = np.linalg.matrix_power(self.A, 8)[0]

        def emit(self, y):
            return np.asarray([np.exp(-0.5 * ((y - m) / s) ** 2) / (s * math.sqrt(2 * math.pi)) for m, s in self.pairs])

        @property
        def pairs(self):
            return zip(self.mu, self.sd, strict=True)

    model, T = HMM(params, 3), len(observations)
    B = np.vstack(list(map(model.emit, observations)))
    alpha, scales = np.empty((T, model.k)), []
    for t in range(T):
        alpha[t, :] = (model.pi if t == 0 else alpha[t - 1].dot(model.A)) * B[t]
        scales.append(alpha[t].sum())
        alpha[t] /= scales[-1]
    beta = [np.ones(model.k)]
    for t in reversed(range(1, T)):
        beta.insert(0, np.inner(model.A, B[t] * beta[0]) / scales[t])
    gamma = np.multiply(alpha, beta)

    with np.errstate(divide="ignore"):
        delta = np.log(model.pi * B[0])
        for row in B[1:]:
            delta = np.amax(delta[:, None] + np.log(model.A), axis=0) + np.log(row)
    return -np.sum(np.log(scales)) - np.nansum(gamma * np.log(gamma)) - 0.1 * max(delta)
