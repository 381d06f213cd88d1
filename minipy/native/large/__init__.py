"""Calls on large NumPy arrays, on all cores and in reused memory, with NumPy's results.

Callers make one cheap test against `FROM` first. Each function here may decline, and NumPy then runs the call. All
decline until `library.py` has its native code, which is at once unless it must be built.
"""

import contextlib
import contextvars
import ctypes
import functools
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ParamSpec, TypeVar

import numpy

from minipy.native.large import functions, library, pointwise, products, reductions, rows

__all__: list[str] = []

P = ParamSpec("P")
Result = TypeVar("Result")

FROM = 1 << 14
"""No call is large unless the sizes of its operands multiply to this."""

work = 0
"""Elements that large calls have gone through. A tape tells by it whether its backward pass is large."""

WAYS: dict[Any, Callable[..., Any]] = {
    **{getattr(numpy, name): pointwise.call for name in (*pointwise.EXACT, *pointwise.ROUNDED)},
    **dict.fromkeys(pointwise.OPERATORS, pointwise.call),
    **functions.WAYS,
    numpy.ufunc.reduce: reductions.reduce,
    # These two give what they wrote to, where NumPy's give None. So they stand for themselves.
    **{way: way for way in (pointwise.copy, rows.add_at)},
}
"""For a function, one that takes the library, the function and its arguments, and gives its result or None."""

is_repeatable = contextvars.ContextVar("minipy_repeatable", default=False)
"""Whether a `repeatable` function is running."""

_ndarray = numpy.ndarray
_compiling = contextvars.ContextVar("minipy_compiling", default=False)
_next_look = 0


def call(function: Callable[..., Any], /, *operands: Any, **params: object) -> Any:
    """Return what `function` gives for these raw operands, or None if the caller must call it."""
    global work
    size, shape = 0, None
    for x in operands:
        if type(x) is _ndarray:
            if x.size >= FROM:
                size = x.size
                break
            if shape is not None and x.shape != shape and x.ndim + len(shape) > 2:
                size = FROM  # as a column and a row, they may give a large result
            shape = x.shape
    if not size or (way := WAYS.get(function)) is None:
        return None
    work += size
    loaded = library.loaded or (_look() if work >= _next_look else None)
    return loaded and way(loaded, function, *operands, **params)


def _look() -> library.Library | None:
    global _next_look
    if _compiling.get():
        return None
    _next_look = max(work + library.BUILD_AFTER // 8, library.BUILD_AFTER)
    return library.look(work)


@contextlib.contextmanager
def not_building() -> Iterator[None]:
    """Start no build meanwhile: it would take a core from one that the caller is about to wait for."""
    token = _compiling.set(True)
    try:
        yield
    finally:
        _compiling.reset(token)


def update(ufunc: numpy.ufunc, target: numpy.ndarray, other: object) -> bool:
    """Do `ufunc(target, other, out=target)`, or return False if the caller must."""
    return call(ufunc, target, other, out=target) is not None


def write(target: numpy.ndarray, value: object, index: Sequence[numpy.ndarray] = (), accumulate: bool = False) -> bool:
    """Do `target[index] = value`, or with `accumulate` add it there; or return False if the caller must."""
    if len(index):
        return accumulate and call(rows.add_at, target, tuple(index), value) is not None
    return update(numpy.add, target, value) if accumulate else call(pointwise.copy, target, value) is not None


def product(a: numpy.ndarray, b: numpy.ndarray) -> Any:
    """Return `a @ b`, or None if the caller must compute it."""
    loaded = library.loaded or (library.load() if is_repeatable.get() else _look() if work >= _next_look else None)
    return loaded and products.matmul(loaded, None, a, b)


def repeatable(function: Callable[P, Result]) -> Callable[P, Result]:
    """Return `function`, such that the last bits of its eager gradients do not depend on the calls before it.

    Its backward passes are never compiled, which makes those on large arrays slower.
    """
    if not callable(function):
        raise TypeError(f"repeatable takes a function, not a {type(function).__name__}.")

    @functools.wraps(function)
    def repeatably(*args: P.args, **kwargs: P.kwargs) -> Result:
        before = is_repeatable.get()
        try:
            is_repeatable.set(True)
            return function(*args, **kwargs)
        finally:
            is_repeatable.set(before)

    return repeatably


def reusing(function: Callable[[], Any]) -> Any:
    """Call `function`, and let all the arrays that it makes reuse the memory of freed ones."""
    return function() if library.loaded is None else library.loaded.reusing(function)


def drain() -> None:
    """Give back the memory that is kept for reuse."""
    if library.loaded is not None:
        library.loaded.drain()
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(ctypes.c_size_t(0))  # glibc keeps some too


def own_loop(function: Callable[..., Any], name: str) -> None:
    """Declare that a pointwise function of minipy's computes what the loop `name` of kernels.cpp does."""
    pointwise.OWN_LOOPS[function], WAYS[function] = name, pointwise.call


def other_ufunc(ufunc: numpy.ufunc, is_quiet: Callable[[], bool]) -> None:
    """Declare that any thread may run the loops of another library's ufunc, whenever `is_quiet()`."""
    WAYS[ufunc] = lambda *args, **options: pointwise.call(*args, **options) if is_quiet() else None
