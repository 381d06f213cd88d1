"""A one-line check of a gradient. `minipy.testing.check_grads` is the thorough one."""

from collections.abc import Callable
from typing import Any

import numpy

from minipy.basics import tree
from minipy.transforms.derivatives import grad
from minipy.transforms.recording import is_label, numeric

__all__ = ["quick_grad_check"]


def _on_host(nested: object, role: str) -> list[numpy.ndarray]:
    return [numpy.asarray(numeric(x, role).asnumpy()) for x in tree.leaves(nested) if not is_label(x)]


def quick_grad_check(
    fun: Callable[[Any], Any],
    arg: Any,
    verbose: bool = True,
    eps: float = 1e-2,
    rtol: float = 1e-2,
    atol: float = 1e-2,
    rs: numpy.random.Generator | numpy.random.RandomState | None = None,
) -> bool:
    """Tell whether the gradient of `fun` at `arg` matches a central difference along one random unit direction.

    The two points lie `eps` apart. `rs` is the random generator that draws the direction.

    >>> quick_grad_check(lambda x: x**3, 2.0, verbose=False)
    True
    """
    if not eps > 0:
        raise ValueError(f"eps is the length of a step, so it must be positive, not {eps!r}.")
    rs = numpy.random.default_rng(0) if rs is None else rs
    gradient = _on_host(grad(fun)(arg), "The gradient")
    point = _on_host(arg, "The argument")
    direction = [
        rs.standard_normal(x.shape) + (1j * rs.standard_normal(x.shape) if x.dtype.kind == "c" else 0) for x in point
    ]
    length = sum(numpy.sum(abs(v) ** 2) for v in direction) ** 0.5

    def total(step: float) -> float:
        moved = (
            numeric(numpy.asarray(x + step / length * v, g.dtype), "The argument")
            for x, v, g in zip(point, direction, gradient, strict=True)
        )
        result = fun(tree.map_leaves(lambda x: x if is_label(x) else next(moved), arg))
        return sum(float(y.sum(dtype=float)) for y in _on_host(result, "The function's results"))

    if not length:
        raise ValueError("The argument has no elements, so there is no gradient to check.")
    exact = sum(float(numpy.sum(g * v).real) for g, v in zip(gradient, direction, strict=True)) / length
    estimate = (total(eps / 2) - total(-eps / 2)) / eps
    passed = bool(abs(exact - estimate) <= atol + rtol * abs(estimate))
    if verbose:
        name = getattr(fun, "__name__", type(fun).__name__)
        verdict = "passed" if passed else "FAILED"
        print(f"Gradient check of {name} {verdict}: the rules give {exact:.6g}, and differences give {estimate:.6g}.")
    return passed
