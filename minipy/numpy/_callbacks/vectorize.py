"""`vectorize` and `frompyfunc`: a Python function, called once for each element.

NumPy's own loop over objects makes the calls. A tracked element enters it as a tracked scalar, and any other as the
Python object that NumPy would pass.
"""

import functools
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy

from minipy.array.access import layout_of
from minipy.array.types import ArrayLike, DTypeLike, Function
from minipy.array.values import Stored, fresh
from minipy.autodiff import tape
from minipy.autodiff.host_call import stored_in
from minipy.basics.stable_names import publish
from minipy.dispatch.scope import current
from minipy.numpy._routing import convert
from minipy.numpy._routing.convert import MISSING
from minipy.numpy._routing.creation import in_order, zeros_of
from minipy.numpy._routing.registry import EXTRAS, direct
from minipy.numpy._routing.ufuncs import Ufunc


def _boxed(x: Stored) -> numpy.ndarray:
    """Return a plain NumPy array of the elements of `x` as objects."""
    if not tape.is_tracked(x):
        return numpy.asarray(convert.plain(x)).astype(object)
    # Python's numbers have double precision.
    row = convert.array(x, numpy.promote_types(x.dtype, float)).reshape(-1)
    boxes = numpy.empty_like(layout_of(x), object)
    boxes.flat[:] = numpy.fromiter(row, object, row.size)
    return boxes


def _unboxed(boxes: Any, shape: tuple[int, ...], dtype: DTypeLike) -> Any:
    """Return what a loop over objects gave as an array of `dtype`. With no axes it gives the bare object."""
    members = boxes.tolist() if shape else boxes
    if numpy.dtype(dtype).kind in "biufc" and stored_in((members,)):
        result = convert.array(members, dtype)
        return in_order(result.reshape(shape), "F" if boxes.flags.fnc else "C") if shape else result.copy()
    return fresh(numpy.array(boxes, dtype))


def _several(returned: object) -> tuple[Any, ...]:
    return returned if isinstance(returned, tuple) else (returned,)


def _by_element(
    function: Callable[..., Any], arrays: Sequence[Any], otypes: Sequence[DTypeLike] | None, cache: bool
) -> list[Any]:
    looped = function
    if otypes is None:
        if not all(x.size for x in arrays):
            raise ValueError("With an empty argument, the dtypes of the results must be given as `otypes`.")
        first = [function(*(x[(0,) * x.ndim] for x in arrays))]
        otypes = [convert.stored(value).dtype.char for value in _several(first[0])]
        if cache:
            looped = lambda *elements: first.pop() if first else function(*elements)
    outputs = numpy.frompyfunc(looped, len(arrays), len(otypes))(*map(_boxed, arrays))
    shape = numpy.broadcast_shapes(*(x.shape for x in arrays))
    pairs = zip(outputs if len(otypes) > 1 else (outputs,), otypes, strict=True)
    return [_unboxed(boxes, shape, dtype) for boxes, dtype in pairs]


def _core_axes(side: str) -> list[list[str]]:
    return [re.findall(r"\w+", group) for group in re.findall(r"\(([^)]*)\)", side)]


def _split_shape(shape: tuple[int, ...], names: list[str], lengths: dict[str, int]) -> tuple[int, ...]:
    """Note the `lengths` of the last axes of `shape` under their `names`, and return the rest."""
    outer = len(shape) - len(names)
    if outer < 0:
        raise ValueError(f"An array of shape {shape} has too few axes for ({','.join(names)}).")
    for name, length in zip(names, shape[outer:], strict=True):
        if lengths.setdefault(name, length) != length:
            raise ValueError(f"The axis {name!r} has length {lengths[name]} in one place and {length} in another.")
    return shape[:outer]


def _by_signature(
    function: Callable[..., Any], arrays: Sequence[Any], otypes: Sequence[DTypeLike] | None, signature: str
) -> list[Any]:
    inputs, outputs = map(_core_axes, signature.split("->"))
    if len(arrays) != len(inputs):
        raise TypeError(f"The signature {signature!r} takes {len(inputs)} arguments, not {len(arrays)}.")
    lengths: dict[str, int] = {}
    pairs = list(zip(arrays, inputs, strict=True))
    outer = numpy.broadcast_shapes(*(_split_shape(x.shape, names, lengths) for x, names in pairs))
    arrays = [numpy.broadcast_to(x, outer + x.shape[x.ndim - len(names) :]) for x, names in pairs]

    def allocate(dtypes: Sequence[DTypeLike]) -> list[Any]:
        shapes = [outer + tuple(lengths[name] for name in names) for names in outputs]
        return [zeros_of(shape, dtype) for shape, dtype in zip(shapes, dtypes, strict=False)]

    results = None
    for index in numpy.ndindex(outer):
        values = _several(function(*(x[index] for x in arrays)))
        if len(values) != len(outputs):
            raise ValueError(f"The signature {signature!r} has {len(outputs)} results, not {len(values)}.")
        if results is None:
            for value, names in zip(values, outputs, strict=True):
                if names:
                    _split_shape(numpy.shape(value), names, lengths)
            results = allocate(otypes or [convert.stored(value).dtype for value in values])
        for result, value in zip(results, values, strict=False):
            result[index] = value
    if results is None and (otypes is None or not all(name in lengths for names in outputs for name in names)):
        raise ValueError(
            "With an empty argument, `otypes` and the arguments must settle the results' shapes and dtypes."
        )
    return allocate(otypes or ()) if results is None else results


class vectorize(numpy.vectorize):
    __doc__ = numpy.vectorize.__doc__

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self.pyfunc is MISSING:  # as a decorator with options, it is now given its function
            return super().__call__(*args, **kwargs)
        given: dict[Any, Any] = dict(enumerate(args)) | kwargs
        looped = [key for key in given if key not in self.excluded]
        if any(isinstance(given[key], numpy.ndarray) and type(given[key]) is not numpy.ndarray for key in looped):
            return super().__call__(*args, **kwargs)  # NumPy keeps the subclass

        def with_the_rest(*elements: object) -> Any:
            merged = given | dict(zip(looped, elements, strict=True))
            return self.pyfunc(*(merged[i] for i in range(len(args))), **{name: merged[name] for name in kwargs})

        function = with_the_rest if kwargs or self.excluded else self.pyfunc
        arrays = [convert.array(given[key]) for key in looped]
        if self.signature is not None:
            results = _by_signature(function, arrays, self.otypes, self.signature)
        elif arrays:
            results = _by_element(function, arrays, self.otypes, self.cache)
        else:
            return function()
        return tuple(results) if len(results) > 1 else results[0]


EXTRAS["vectorize"] = vectorize


def _on_objects(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def boxing(self: Ufunc, *args: ArrayLike, **kwargs: Any) -> Any:
        observer = current().observer
        if observer is not None:
            observer.abandon("a ufunc from frompyfunc runs Python code on objects")
        operands = [
            _boxed(convert.stored(x)) if position < self.nin and any(map(tape.is_tracked, stored_in((x,)))) else x
            for position, x in enumerate(args)
        ]
        return method(self, *operands, **kwargs)

    return boxing


class _ObjectUfunc(Ufunc):
    """A ufunc from `frompyfunc`. Its results hold tracked scalars, which `astype` turns into a tracked array."""

    __call__ = _on_objects(Ufunc.__call__)
    reduce = _on_objects(Ufunc.reduce)
    accumulate = _on_objects(Ufunc.accumulate)
    reduceat = _on_objects(Ufunc.reduceat)
    outer = _on_objects(Ufunc.outer)


@direct(numpy.frompyfunc)
def _frompyfunc(original: Function, /, *args: Function | int, **kwargs: object) -> Any:
    return _ObjectUfunc(original(*args, **kwargs))


publish("minipy.numpy", vectorize)
