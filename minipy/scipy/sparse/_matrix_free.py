"""The derivative of a solution whose equation is known only as a function, and is too large for a dense Jacobian.

As in `_implicit.py`, Newton steps of length zero hand on the derivative of the residual. Here each iterates.
"""

import functools
from collections.abc import Callable

import numpy
from scipy.sparse import linalg

from minipy.array.access import storage_behind
from minipy.array.types import AnyArray, Function
from minipy.array.values import Value, host
from minipy.autodiff import tape
from minipy.autodiff.backward import backward
from minipy.autodiff.entries import Operation
from minipy.autodiff.primitive import copy_of, hold
from minipy.errors import NoGradientFuncError, user_line
from minipy.scipy._callbacks import Callback, run
from minipy.scipy._implicit import detached

Product = Callable[[AnyArray], AnyArray]


def transpose_of(function: Product, at: AnyArray) -> Product:
    """Return the product with the transposed Jacobian of `function` as it is now, whatever it closes over later."""
    record, variable = tape.Tape(), detached(at)
    try:
        record.open()
        start = record.watch(variable)
        y = hold(function(variable))
        node = tape.node_of(storage_behind(y), record.recorder)
        if node is None:
            raise NoGradientFuncError(
                f"The product of a linear operator drops the gradient of its argument ({user_line()}).\n"
                "Write it with minipy.numpy and minipy.scipy, or give it a rule with minipy.customop."
            )
        end = tape.place(y, node)
    finally:
        record.close()
    return lambda g: hold(backward(record, [(end, hold(g).astype(y.dtype))], [start], keep_tape=True)[0])  # type: ignore[arg-type]


def iterate(
    A: linalg.LinearOperator, b: numpy.ndarray, M: linalg.LinearOperator | None, *, method: str, rtol: float, call: str
) -> numpy.ndarray:
    """Solve a system that a derivative needs, or raise."""
    if not (size := numpy.linalg.norm(b)) or not numpy.isfinite(size):
        return (b * size).astype(numpy.result_type(A.dtype, b.dtype))
    # The tests for a breakdown are absolute, and a cotangent with one entry is apt to cause one.
    unit = b / size
    for name in dict.fromkeys((method if method in ("cg", "gmres", "bicgstab") else "lgmres", "lgmres")):
        x, info = getattr(linalg, name)(A, unit, M=M, rtol=rtol)
        if not info and numpy.isfinite(x).all():
            return x * size
    raise NoGradientFuncError(
        f"The result of {call} has no derivative: the transposed system did not converge to {rtol:.0e}.\n"
        "Check that the matrix is not singular, give the solver a preconditioner, or use a direct solver."
    )


def _iterate_on_products(b: numpy.ndarray, *products: Function, dtype: numpy.dtype, **options: object) -> numpy.ndarray:
    A, M = (*(linalg.LinearOperator((len(b), len(b)), f, dtype=dtype) for f in products), None)[:2]
    return iterate(A, b.astype(dtype), M, **options)  # type: ignore[arg-type]


class Inverse:
    """Divides by a constant matrix, given the product with it, and perhaps with an approximate inverse."""

    def __init__(self, products: list[Product], like: AnyArray, call: str, method: str, rtol: float) -> None:
        self.other: Product | None = None
        """The product with the transposed matrix, where no tape can follow the first product."""
        self.products, self._like, self._options = products, like, (call, method, rtol)

    @functools.cached_property
    def transposed(self) -> "Inverse":
        product = self.other or transpose_of(self.products[0], self._like)
        # A preconditioner sets only the speed, so it needs no transposing.
        other = Inverse([product, *self.products[1:]], self._like, *self._options)
        other.transposed = self
        return other

    def __call__(self, b: AnyArray) -> AnyArray:
        call, method, rtol = self._options
        options = {"dtype": self._like.dtype, "method": method, "rtol": rtol, "call": call}
        x = run(_iterate_on_products, (hold(b), *map(Callback, self.products)), options, call).result
        if not isinstance(b, Value):
            return host(x)
        tape.record(Operation(call), (b,), (x,), lambda g, wanted: [self.transposed(g[0])])
        return x


def stepped(found: AnyArray, residual: Product, transposed: Inverse, once: bool = False) -> AnyArray:
    """Return `found` with the derivatives that keep `residual` at zero, given the inverse of its transposed Jacobian.

    One step gives every order if that Jacobian is constant, which `once` says.
    """
    x = detached(found)
    r = hold(residual(copy_of(x)))
    for order in range(1 if once else len(tape.sources((r,)))):
        r = hold(residual(copy_of(x))) if order else r
        x, before = detached(found), x
        tape.record(Operation("implicit_step"), (before, r), (x,), lambda g, wanted: [g[0], -transposed(g[0])])
    return x
