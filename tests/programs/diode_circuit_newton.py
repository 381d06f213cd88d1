"""Operating point and small-signal gain of a diode circuit, by nodal analysis and Newton's method."""

import math
from dataclasses import dataclass

import numpy

VT = 0.2585
FREQUENCIES = numpy.logspace(-1, 1, 2)


@dataclass
class Part:
    kind: str
    nodes: tuple
    value: object


def inputs(rng):
    return (rng.normal([0.0, 0.3, 0.5, -2.0, -1.0], 0.05),)


def loss(np, logs):
    r1, r2, r3, saturation, c = 10**logs
    parts = [Part("R", (1, 0), r1), Part("R", (1, 2), r2), Part("R", (2, 0), r3), Part("D", (2, 0), saturation)]
    stamp = np.array([[1, -1], [-1, 1]])
    v = np.zeros(3)
    for _ in range(30):
        G, residual = np.zeros([3, 3]), np.array([0.0, -1.0, 0.0])
        for part in parts:
            a, b = part.nodes
            drop = v[a] - v[b]
            if part.kind == "R":
                g = np.reciprocal(part.value)
                current = g * drop
            else:
                current = part.value * np.expm1(drop / VT)
                g = (current + part.value) / VT
            G[np.ix_(part.nodes, part.nodes)] += g * stamp
            residual[[a, b]] += current, -current
        G = np.delete(np.delete(G, 0, 0), 0, 1)
        step = np.linalg.solve(G, -residual[1:])
        v[1:] += step
        if np.linalg.norm(step, np.inf) < 1e-8:
            break
    else:
        raise RuntimeError(f"no convergence: {v}")
    gains = []
    for f in FREQUENCIES:
        Y = G.astype("complex")
        Y[-1, -1] += np.complex128(2j * math.pi * f * c)
        gains += [np.linalg.inv(Y)[1][0]]
    return v[2] + np.mean(20 * np.log10(np.absolute(gains))) + np.unwrap(np.angle(gains))[-1]
