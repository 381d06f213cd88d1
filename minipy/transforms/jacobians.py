"""Jacobians and Hessians, whole or as products with a vector.

The function runs once. A backward pass gives a row, and is linear in its cotangent, so the backward pass of that
backward pass gives a column. `vmap` does many of either at once.
"""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy

from minipy.array.types import Function
from minipy.array.values import Array, Value, fresh
from minipy.autodiff import tape
from minipy.basics import tree
from minipy.basics.pickling import picklable
from minipy.dispatch import monitor, scope
from minipy.errors import NoGradientFuncError
from minipy.numpy._routing.convert import array
from minipy.numpy._routing.creation import filled
from minipy.numpy._routing.routes import lift
from minipy.transforms.batching.mapping import Mapping, results_of
from minipy.transforms.derivatives import derived, grad, select
from minipy.transforms.recording import Argnum, Recording, check_argnum, matching, numeric

__all__: list[str] = []


_COLUMNS_FROM = 3  # outputs per input above which passes for the columns pay for recording a second tape
_CHUNK_BYTES = 64 << 20  # of cotangents, in one batch of passes
_FEWEST_WATCHED, _FEWEST_RAW = 3, 24  # passes that repay a batch. One that nothing watches runs on bare arrays


def _results(recording: Recording) -> list[Any]:
    """Return the leaves of a recorded result as stored values, or None."""
    if recording.value is None:
        raise TypeError("The function returned None. Return the value to differentiate.")
    return [None if y is None else numeric(y, "The function's results") for y in tree.leaves(recording.value)]


def _pullback(recording: Recording, argnum: Argnum) -> Function:
    def vjp(vector: object) -> Any:
        return select(recording.pull(recording.cotangents(vector), keep_tape=True), argnum)

    return vjp


def _transposed(recording: Recording) -> Recording:
    """Return the record of a backward pass, whose own `pull` takes tangents of arguments to those of results."""
    zeros = [
        None if y is None else fresh(numpy.zeros(y.shape, y.dtype) if type(y) is Array else y.dtype.type(0))
        for y in _results(recording)
    ]
    transposed = Recording(lambda cotangents: recording.pull(cotangents, keep_tape=True), (zeros,), {}, (0,))
    transposed.lower_order()
    return transposed


@picklable
def make_vjp(fun: Function, argnum: Argnum = 0) -> Function:
    """Return a function that runs `fun` once and gives `(vjp, result)`.

    `vjp(v)` is `v @ J`, for a `v` shaped and nested like the result. It can be called many times.

    >>> vjp, y = make_vjp(lambda x: x**2)(numpy.array([1.0, 3.0]))
    >>> vjp(numpy.array([1.0, 10.0]))
    array([ 2., 60.])
    """
    argnums = check_argnum(fun, argnum)

    @derived(fun, "make_vjp")
    def linearize(*args: object, **kwargs: object) -> tuple[Function, Any]:
        recording = Recording(fun, args, kwargs, argnums)
        _results(recording)
        recording.warn_if_constant()
        return _pullback(recording, argnum), recording.result()

    return linearize


def _copied(value: object) -> Any:
    return tree.map_leaves(lambda y: y.copy(order="K") if type(y) is Array else y, value)


def _pushforward(recording: Recording, argnum: Argnum) -> Function:
    transposed = _transposed(recording)
    recording.warn_if_constant()
    recording.release()
    value = _copied(recording.value)

    def jvp(vector: object) -> tuple[Any, Any]:
        tangents = matching(select(transposed.value, argnum), vector, "the argument")
        (found,) = transposed.pull(tangents, keep_tape=True)
        return _copied(value), tree.with_leaves(value, found)

    return jvp


@picklable
def make_jvp(fun: Function, argnum: Argnum = 0) -> Function:
    """Return a function that runs `fun` once and gives `jvp`.

    `jvp(v)` is `(result, J @ v)`, for a `v` shaped and nested like the argument. It can be called many times.
    """
    argnums = check_argnum(fun, argnum)

    @derived(fun, "make_jvp")
    def linearize(*args: object, **kwargs: object) -> Function:
        return _pushforward(Recording(fun, args, kwargs, argnums), argnum)

    return linearize


@picklable
def deriv(fun: Function, argnum: Argnum = 0) -> Function:
    """Return a function that gives the derivative of each output by a scalar argument.

    For an array argument it gives the sums of the Jacobian's rows.
    """
    argnums = check_argnum(fun, argnum)

    @derived(fun, "deriv")
    def derivative(*args: object, **kwargs: object) -> Any:
        jvp = _pushforward(Recording(fun, args, kwargs, argnums), argnum)
        return jvp(tree.map_leaves(lambda _: 1.0, select([args[n] for n in argnums], argnum)))[1]

    return derivative


def _rows(recording: Recording) -> Iterator[list[Any]]:
    """For each leaf of a result, yield the gradients of its elements, stacked, by each leaf of the arguments."""
    results = _results(recording)
    fewest = _FEWEST_WATCHED if scope.current().observed or tape.is_recording() else _FEWEST_RAW
    most = _CHUNK_BYTES // max(recording.widest(), 1) if any(y is not None and y.size >= fewest for y in results) else 1
    for position, y in enumerate(results):

        def row(seed: Array, position: int = position) -> list[Any]:
            seeds = [seed if n == position else None for n in range(len(results))]
            return tree.leaves(recording.pull(seeds, keep_tape=True))

        size = 0 if y is None else y.size
        step = -(-size // -(-size // most)) if min(size, most) >= fewest else 1
        chunks = [_chunk(row, y, start, min(step, size - start)) for start in range(0, size, step)]
        yield [
            parts[0] if len(parts) == 1 or parts[0] is None else lift(numpy.concatenate)(parts)
            for parts in zip(*chunks, strict=True)
        ]


def _chunk(row: Function, y: Value, start: int, count: int) -> list[Any]:
    """Return the rows for some elements of `y`."""
    units = numpy.zeros((count, *y.shape), y.dtype)
    units.reshape(count, y.size)[:, start : start + count].flat[:: count + 1] = 1
    if count == 1:
        return [x if x is None else array(x)[None] for x in row(fresh(units[0, ...].copy()))]
    seeds = fresh(units)
    return results_of(Mapping(row, ((seeds,), {}), [seeds], count, trusted=True).parts(), 0, count)


def _block(found: Sequence[Any], k: int, by_columns: bool, y: Value | None, x: Value | None) -> Any:
    """Return the derivative of the leaf `y` by the leaf `x`, whose rows or columns are `found[k]`."""
    if x is None or y is None:
        return None
    if not found:
        return filled(0, y.shape + x.shape, x.dtype)
    joined = found[k].reshape(x.size, y.size).T.copy() if by_columns else found[k]
    return array(joined, x.dtype).reshape(y.shape + x.shape)


def _blocks(recording: Recording, inputs: list[Any], outputs: list[Any]) -> list[list[Any]]:
    """Return the derivative of each leaf of the result by each leaf of the arguments."""
    width, height = (sum(x.size for x in side if x is not None) for side in (inputs, outputs))
    real = not any(x is not None and x.dtype.kind == "c" for x in inputs)
    if real and height > _COLUMNS_FROM * width + _COLUMNS_FROM and recording.has_only_builtin_rules():
        with contextlib.suppress(NoGradientFuncError):  # a rule with no derivative still gives rows
            columns = list(_rows(_transposed(recording)))
            return [
                [_block(found, i, True, y, x) for x, found in zip(inputs, columns, strict=True)]
                for i, y in enumerate(outputs)
            ]
    return [
        [_block(found, j, False, y, x) for j, x in enumerate(inputs)]
        for y, found in zip(outputs, _rows(recording), strict=True)
    ]


def _jacobian(recording: Recording, argnum: Argnum) -> Any:
    try:
        outputs, arguments = _results(recording), recording.zeros()
        if any(y is not None and y.dtype.kind == "c" for y in outputs):
            raise TypeError(
                "The function's result is complex, and a Jacobian needs a real one. Return "
                "np.stack([y.real, y.imag]), or use minipy.make_jvp."
            )
        blocks = _blocks(recording, tree.leaves(arguments), outputs)
    finally:
        recording.release()
    monitor.gave(blocks, "derivative")
    return tree.with_leaves(recording.value, [select(tree.with_leaves(arguments, row), argnum) for row in blocks])


@picklable
def jacobian(fun: Function, argnum: Argnum = 0) -> Function:
    """Return a function that gives the Jacobian of `fun`, of shape `result.shape + argument.shape`.

    A nested result gives a Jacobian for each leaf, and each of those is nested like the argument.

    >>> jacobian(lambda x: x * x[0])(numpy.array([2.0, 3.0]))
    array([[4., 0.],
           [3., 2.]])
    """
    argnums = check_argnum(fun, argnum)

    @derived(fun, "jacobian")
    def derivative(*args: object, **kwargs: object) -> Any:
        recording = Recording(fun, args, kwargs, argnums)
        _results(recording)
        recording.warn_if_constant()
        return _jacobian(recording, argnum)

    return derivative


@picklable
def hessian(fun: Function, argnum: Argnum = 0) -> Function:
    """Return a function that gives the Hessian of `fun`, of shape `result.shape + 2 * argument.shape`."""
    argnums, first = check_argnum(fun, argnum), jacobian(fun, argnum)

    @derived(fun, "hessian")
    def second(*args: object, **kwargs: object) -> Any:
        return _jacobian(Recording(first, args, kwargs, argnums), argnum)

    return second


@picklable
def make_hvp(fun: Function, argnum: Argnum = 0) -> Function:
    """Return a function that runs `fun` once and gives `(hvp, gradient)`, where `hvp(v)` is `H @ v`."""
    argnums, first = check_argnum(fun, argnum), grad(fun, argnum)

    @derived(fun, "make_hvp")
    def linearize(*args: object, **kwargs: object) -> tuple[Function, Any]:
        recording = Recording(first, args, kwargs, argnums)
        return _pullback(recording, argnum), recording.result()

    return linearize


@picklable
def hessian_vector_product(fun: Function, argnum: Argnum = 0) -> Function:
    """Return a function of `(*args, v, **kwargs)` that gives `H @ v` without forming the Hessian."""
    argnums, first = check_argnum(fun, argnum), grad(fun, argnum)

    def product(*args: object, **kwargs: object) -> Any:
        if len(args) < 2:
            raise TypeError("A Hessian-vector product takes the function's arguments and then the vector.")
        recording = Recording(first, args[:-1], kwargs, argnums)
        return select(recording.pull(recording.cotangents(args[-1])), argnum)

    derived(fun, "hessian_vector_product")(product)
    del product.__wrapped__  # type: ignore[attr-defined]  # it takes one more argument than `fun`
    return product
