"""A recursive filter, given by its poles and zeros, fitted in frequency and in time."""

import math
from collections import deque


def inputs(rng):
    return rng.normal([0.7, 0.6, 2.2, 0.2], 0.02), rng.integers(-100, 100, 6).astype("int16")


def loss(np, design, samples):
    radius, pole_angle, zero_angle, gain = design.T
    pole = radius * np.exp(1j * pole_angle)
    a = np.poly([pole, pole.conjugate()]).real
    b = gain * np.convolve([1, -2 * np.cos(zero_angle), 1], [0.5, 0.5])
    if np.any(np.abs(np.roots(a)) >= 1):
        return 1e6

    w = np.linspace(0, math.pi, 8, endpoint=False)
    z = np.e ** (-1j * w)
    response = np.polynomial.polynomial.polyval(z, b) / np.poly1d(a[::-1])(z)
    wanted = np.piecewise(w, [w < 1, w >= 1], [1, lambda v: np.exp(1 - v)])
    ripple = np.mean((abs(response) - wanted) ** 2)

    x = samples / np.float32(128)
    xs, ys = deque([0] * len(b), maxlen=len(b)), np.zeros(len(a) - 1)
    output = np.zeros(x.shape)
    for n, sample in np.ndenumerate(x):
        xs.appendleft(sample)
        output[n] = np.dot(b, list(xs)) - np.dot(a[1:], ys)
        ys[1:] = ys[:-1]
        ys[0] = output[n]
    spectrum = np.fft.rfft(output * np.hanning(len(output)), n=8)
    return ripple + (spectrum * spectrum.conj()).real[2:].sum() + output.var(ddof=1)
