"""Riccati's equations. SciPy solves them, and each step of Newton's, a Lyapunov equation, hands on the derivatives."""

from collections.abc import Callable

import numpy
from scipy import linalg

from minipy.array.types import AnyArray, ArrayLike, Function
from minipy.autodiff import tape
from minipy.autodiff.kinds import OPAQUE
from minipy.autodiff.primitive import Primitive
from minipy.errors import Unsupported
from minipy.numpy._routing.registry import composite
from minipy.numpy._routing.routes import call
from minipy.scipy._implicit import detached, with_derivative_of
from minipy.scipy._solvers import floating

Gain = Callable[[AnyArray, AnyArray, AnyArray, AnyArray, AnyArray], AnyArray]
"""The best feedback, from `a`, `b`, `r`, `s` and the solution."""


def _register(original: Function, gain: Gain, cost_of: Callable[[AnyArray, AnyArray], AnyArray]) -> None:
    """`cost_of` gives the total cost from the closed loop's matrix and the cost at each moment."""
    solved = Primitive(
        original.__name__, OPAQUE, lambda a, b, q, r, s=None, *, balanced: original(a, b, q, r, None, s, balanced)
    )

    @composite(original)
    def implementation(
        a: ArrayLike,
        b: ArrayLike,
        q: ArrayLike,
        r: ArrayLike,
        e: ArrayLike | None = None,
        s: ArrayLike | None = None,
        balanced: bool = True,
    ) -> AnyArray:
        given = [numpy.atleast_2d(x) for x in floating(a, b, q, r, *([] if s is None else [s]))]
        if e is not None or any(x.ndim > 2 or x.dtype.kind == "c" for x in given):
            raise Unsupported("it is given `e`, a batch or complex matrices")
        x = value = solved.apply(*map(detached, given), balanced=bool(balanced))
        A, B, Q, R, S = (*given, numpy.zeros(given[1].shape))[:5]
        for _ in range(len(tape.sources(given))):
            k = gain(A, B, (R + R.T) / 2, S, x)
            cost = Q + k.T @ R @ k - 2 * S @ k
            x = with_derivative_of(value, cost_of(A - B @ k, (cost + cost.T) / 2))
        return x


_register(
    linalg.solve_continuous_are,
    lambda a, b, r, s, x: numpy.linalg.solve(r, b.T @ x + s.T),
    lambda loop, cost: call(linalg.solve_continuous_lyapunov, (loop.T, -cost), {}),
)
_register(
    linalg.solve_discrete_are,
    lambda a, b, r, s, x: numpy.linalg.solve(r + b.T @ x @ b, b.T @ x @ a + s.T),
    lambda loop, cost: call(linalg.solve_discrete_lyapunov, (loop.T, cost), {}),
)
