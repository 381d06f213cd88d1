"""Checking derivatives against central differences."""

import bisect
import itertools
import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy

from minipy import numpy as np
from minipy.array.types import AnyArray
from minipy.basics import tree
from minipy.errors import GradientWarning, NoGradientFuncError
from minipy.transforms.jacobians import make_jvp, make_vjp
from minipy.transforms.recording import Argnum, check_argnum, is_label, numeric, positions_of

__all__ = ["check_grads"]

_ONE_BY_ONE = 256  # elements that a search for the worst can afford to try


def _paths(x: object, name: str) -> Iterator[tuple[str, object]]:
    """Yield each leaf of `x`, after the Python that reads it from a variable `name`."""
    for path, leaf in tree.TREES.paths([x]):
        text, part = name, x
        for key in path[1:]:
            text += f"[{key!r}]" if isinstance(part, (list, tuple, dict)) else f".{key}"
            part = tree.members(part)[key]
        yield text, leaf


class _Packing:
    """How nested arrays lie in one real vector. A complex array gives its real parts, then its imaginary."""

    def __init__(self, model: Sequence[object], names: Sequence[str], role: str) -> None:
        self.model = model
        self.blocks: list[tuple[str, tuple[int, ...], str]] = []
        self.precision = 0.0
        for path, x in (found for part, name in zip(model, names, strict=True) for found in _paths(part, name)):
            if not is_label(x):
                x = numeric(x, role)
                self.blocks += [
                    (path, x.shape, part) for part in ((".real", ".imag") if x.dtype.kind == "c" else ("",))
                ]
                self.precision = max(self.precision, float(numpy.finfo(x.dtype).eps) if x.dtype.kind in "fc" else 0)
        self.starts = [0, *itertools.accumulate(math.prod(shape) for _, shape, _ in self.blocks)]

    def pack(self, value: object) -> Any:
        arrays = [np.asarray(x) for x in tree.leaves(value) if not is_label(x)]
        parts = [part for x in arrays for part in ((x.real, x.imag) if x.dtype.kind == "c" else (x,))]
        return np.concatenate([np.zeros(0), *(part.astype(float).ravel() for part in parts)])

    def unpack(self, vector: AnyArray) -> Any:
        spans = zip(self.blocks, itertools.pairwise(self.starts), strict=True)
        parts = (vector[start:stop].copy().reshape(shape) for (_, shape, _), (start, stop) in spans)

        def leaf(x: object) -> Any:
            if is_label(x):
                return x
            found = next(parts) + 1j * next(parts) if np.iscomplexobj(x) else next(parts)
            return np.asarray(found) if isinstance(x, np.ndarray) else found[()]

        return tree.map_leaves(leaf, self.model)

    def name(self, position: int) -> str:
        block = bisect.bisect(self.starts, position) - 1
        path, shape, part = self.blocks[block]
        index = ", ".join(map(str, numpy.unravel_index(position - self.starts[block], shape))) if shape else ""
        return path + (index and f"[{index}]") + part


class _Problem(NamedTuple):
    """A function between real vectors, the point to check it at, and names for the elements on each side."""

    function: Callable[[Any], Any]
    point: numpy.ndarray
    input_name: Callable[[int], str]
    output_name: Callable[[int], str]


def _worst(size: int, error: Callable[[numpy.ndarray], float], weights: numpy.ndarray) -> int:
    """Return the element whose unit vector has the largest `error`, which is the modulus of a linear map."""

    def among(candidates: range, scale: numpy.ndarray | float) -> float:
        vector = numpy.zeros(size)
        vector[candidates.start : candidates.stop] = scale
        return numpy.nan_to_num(error(vector), nan=numpy.inf)

    found = range(size)
    while len(found) > _ONE_BY_ONE:
        halves = found[: len(found) // 2], found[len(found) // 2 :]
        found = max(halves, key=lambda half: among(half, weights[half.start : half.stop]))
    return max(found, key=lambda n: among(range(n, n + 1), 1))


class _Checker:
    def __init__(self, name: str, modes: Sequence[str] | None, order: int | None, precision: float) -> None:
        self.name, self.modes, self.order = name, modes or ("rev", "fwd"), order or 2
        self.required_modes, self.required_order = set(modes or ["rev"]), order or 1
        self.step: float = 1e-6 if precision < 1e-10 else precision**0.4
        self.tolerance: float = 1e-6 if precision < 1e-10 else 20 * precision**0.6
        self.precision = max(precision, float(numpy.finfo(float).eps))
        self.rng = numpy.random.default_rng(0)  # the user's own stream stays as it was

    def check(self, problem: _Problem, earlier: tuple[str, ...] = ()) -> None:
        """Check a function that is itself the derivative by the modes `earlier`."""
        value = numpy.array(problem.function(np.array(problem.point)))
        depth, available = len(earlier) + 1, []
        for mode in self.modes:
            try:
                self._compare(problem, value, mode, depth)
                available.append(mode)
            except NoGradientFuncError as error:
                # A derivative that raises cannot be silently wrong, so it fails only if it was asked for.
                if depth <= self.required_order and self.required_modes >= {*earlier, mode}:
                    if depth > 1 or mode == "fwd":
                        error.add_note(
                            "Forward mode and orders above 1 differentiate the gradient rules themselves. For a "
                            "function with first derivatives only, leave out check_grads' modes and order."
                        )
                    raise
        for mode in available if depth < self.order else ():
            self.check(self._derivative(problem, value.size, mode), (*earlier, mode))

    def _derivative(self, problem: _Problem, outputs: int, mode: str) -> _Problem:
        """Return a product with the Jacobian as a function of both the point and the vector."""
        function, point, input_name, output_name = problem
        n = point.size
        if mode == "fwd":
            return _Problem(
                lambda z: make_jvp(function)(z[:n])(z[n:])[1],
                numpy.concatenate([point, self.rng.standard_normal(n)]),
                lambda i: input_name(i) if i < n else f"the tangent of {input_name(i - n)}",
                lambda i: f"the tangent of {output_name(i)}",
            )
        return _Problem(
            lambda z: make_vjp(function)(z[:n])[0](z[n:]),
            numpy.concatenate([point, self.rng.standard_normal(outputs)]),
            lambda i: input_name(i) if i < n else f"the cotangent of {output_name(i - n)}",
            lambda i: f"the gradient at {input_name(i)}",
        )

    def _compare(self, problem: _Problem, value: numpy.ndarray, mode: str, depth: int) -> None:
        function, point = problem.function, problem.point
        product = (make_jvp(function) if mode == "fwd" else lambda x: make_vjp(function)(x)[0])(np.array(point))
        # A step that is small beside the element itself would be lost in rounding.
        v = self.rng.standard_normal(point.size) * numpy.maximum(1, 1e-3 * numpy.abs(point))
        w = self.rng.standard_normal(value.size)

        def exact(w: numpy.ndarray, v: numpy.ndarray) -> float:
            return float(w @ numpy.array(product(v)[1]) if mode == "fwd" else numpy.array(product(w)) @ v)

        def column(v: numpy.ndarray) -> numpy.ndarray:
            after, before = (numpy.array(function(np.array(point + h * v))) for h in (self.step, -self.step))
            return (after - before) / (2 * self.step)

        along = column(v)
        rounding = 10 * self.precision * numpy.linalg.norm(w * value) / self.step
        allowed = self.tolerance * max(float(numpy.linalg.norm(w * along)), abs(w @ along), 1e-3) + rounding
        if abs(exact(w, v) - w @ along) <= allowed:
            return
        j = _worst(point.size, lambda v: abs(exact(w, v) - w @ column(v)), v)
        v = numpy.eye(1, point.size, j)[0]
        along = column(v)
        i = _worst(value.size, lambda w: abs(exact(w, v) - w[w != 0] @ along[w != 0]), w)
        raise AssertionError(
            f"The {'forward' if mode == 'fwd' else 'reverse'}-mode derivative of order {depth} of {self.name} does "
            f"not match central differences. The worst element is the derivative of {problem.output_name(i)} by "
            f"{problem.input_name(j)}: the rules give {exact(numpy.eye(1, value.size, i)[0], v):.8g}, and "
            f"differences give {along[i]:.8g}."
        )


def check_grads(
    fun: Callable[..., Any], argnum: Argnum = 0, modes: Sequence[str] | None = None, order: int | None = None
) -> Callable[..., None]:
    """Return a function of `fun`'s arguments that raises `AssertionError` if a derivative there is wrong.

    Products with the Jacobian from the right (`"fwd"`) and the left (`"rev"`) are compared with central
    differences, up to `order`, with the differentiated arguments in double precision. The message names the
    worst element. `fun` runs many times, so it must give the same result each time.

    By default both modes are checked to order 2, as far as `fun` has those derivatives: only the gradient must
    exist. Any `modes` and `order` that are given must exist too.

    >>> check_grads(np.tanh)(np.array([0.5, -1.0]))
    """
    argnums = check_argnum(fun, argnum)
    if modes is not None and (isinstance(modes, str) or not modes or not set(modes) <= {"fwd", "rev"}):
        raise ValueError(f"modes must list 'fwd', 'rev' or both, not {modes!r}.")
    if order is not None and order < 1:
        raise ValueError(f"order must be at least 1, not {order}.")

    def check(*args: object, **kwargs: object) -> None:
        positions = positions_of(argnums, len(args))
        names = [f"args[{n}]" for n in positions]
        inputs = _Packing([args[n] for n in positions], names, "The arguments that argnum names")

        def call(vector: AnyArray) -> Any:
            given = dict(zip(positions, inputs.unpack(vector), strict=True))
            result = fun(*(given.get(n, x) for n, x in enumerate(args)), **kwargs)
            if result is None:
                raise TypeError("The function returned None. Return the value to differentiate.")
            return result

        point = numpy.array(inputs.pack(inputs.model))
        outputs = _Packing([call(np.array(point))], ["result"], "The function's results")
        checker = _Checker(getattr(fun, "__name__", type(fun).__name__), modes, order, outputs.precision)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The result depends on no", GradientWarning)
            checker.check(_Problem(lambda x: outputs.pack(call(x)), point, inputs.name, outputs.name))

    return check
