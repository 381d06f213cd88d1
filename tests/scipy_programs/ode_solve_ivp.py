"""SIR fit through solve_ivp, with a prior."""

import numpy as np
from scipy.integrate import solve_ivp


def sir(t, y, beta, gamma):
    S, I, R = y
    return [-beta * S * I, beta * S * I - gamma * I, gamma * I]


days = np.arange(0.0, 60.0)


def infected(p):
    return solve_ivp(sir, (0, 59), [0.99, 0.01, 0.0], t_eval=days, args=tuple(p), rtol=1e-9, atol=1e-11).y[1]


data = infected(np.array([0.4, 0.1]))
x0 = np.array([0.3, 0.15])


def loss(p):
    return np.sum((infected(p) - data) ** 2) + 0.01 * np.sum(p**2)
