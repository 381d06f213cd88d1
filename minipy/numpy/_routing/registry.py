"""What minipy knows about each NumPy function. `routes.py` sends each call by that.

A function is one of:

- a *composite*, written in other namespace functions and primitives. It runs when a tape, a trace or an
  engine must see the work. Otherwise NumPy's own function runs, so the result is NumPy's to the bit;
- a *view*, which only rearranges strides and so needs neither values nor a rule;
- a *query* about shapes and dtypes;
- anything else, which *passes through* to NumPy on the host. Its floating results raise in the backward
  pass, unless it is declared *constant*: piecewise constant, or independent of its inputs' values.
"""

import functools
import inspect
import operator
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy

from minipy.array.types import Args, Function, Kwargs

F = TypeVar("F", bound=Callable[..., Any])

Route = Callable[[Function, Args, Kwargs], Any]

NUMPY_1 = numpy.lib.NumpyVersion(numpy.__version__) < "2.0.0"


class Composite(NamedTuple):
    """See `composite` for the fields."""

    implementation: Callable[..., Any]
    verify: bool
    always: bool
    creates: bool
    may_widen: bool
    out_position: int | None


COMPOSITES: dict[Any, Composite] = {}
DIRECT: dict[Any, Callable[..., Any]] = {}
"""Views, queries and other functions that take every call themselves."""
VIEWING: set[Any] = set()
"""Those of them that are NumPy's own on untracked arrays, and are not counted as work."""
CONSTANT: set[Any] = set()
WRITTEN: dict[Any, tuple[int, str]] = {
    **dict.fromkeys((operator.setitem, numpy.ndarray.sort, numpy.ndarray.partition), (0, "")),
    **dict.fromkeys((numpy.put, numpy.putmask, numpy.fill_diagonal), (0, "a")),
    **dict.fromkeys((numpy.place, numpy.put_along_axis), (0, "arr")),
    numpy.copyto: (0, "dst"),
    numpy.ufunc.at: (1, ""),
}
"""The position and name of the argument that a function writes to, `out` apart.

Others get read-only arguments, so a missing entry is an error and not a lost write.
"""
EXTRAS: dict[str, Any] = {}
"""Members of `minipy.numpy` that replace NumPy's outright, or that NumPy lacks."""
ROUTERS: list[Callable[[type], Route | None]] = []
"""For a class whose objects mean more than their elements, such as a frame, one of these gives its route."""


def _route_of(kind: type) -> Route | None:
    return next((route for router in ROUTERS if (route := router(kind))), None)


route_of: Callable[[type], Route | None] = functools.lru_cache(maxsize=256)(_route_of)
"""Return what runs a call in which an object of a class meets a tracked value, if that needs a way of its own."""


def present(*originals: Function | str | None) -> list[Any]:
    """Return the functions that the installed NumPy has. A string is a dotted name inside `numpy`."""
    found = []
    for original in originals:
        if isinstance(original, str):
            *modules, name = original.split(".")
            original = vars(functools.reduce(getattr, modules, numpy)).get(name)
        if original is not None:
            found.append(original)
    return found


def composite(
    *originals: Function | str | None,
    verify: bool = True,
    always: bool = False,
    creates: bool = False,
    may_widen: bool = False,
) -> Callable[[F], F]:
    """Register a function as the composite of NumPy's `originals`. It has their signature.

    It gets the caller's arguments as they are, and converts them with `_convert`. If it has a parameter
    `out`, that is always None: the result is written there afterwards. It may raise `Unsupported` to
    pass the call through. If it raises anything else, NumPy is asked first for its own exception.

    - `verify`: also run NumPy's function, where that moves no data, to reject what NumPy rejects and to
      take the dtype and the scalar-or-array kind of each result. Turn it off for a hot function, or one
      that calls user code, and make that exact on its own. `miniature.suits` makes it cheap.
    - `always`: run it even when nothing is tracked, as a function that calls user code must.
    - `creates`: an engine or a trace runs it even with no array among its arguments.
    - `may_widen`: only the original can tell whether narrow floats come out wider, so it verifies those at any cost.
    """

    def register(implementation: F) -> F:
        code = implementation.__code__
        names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
        position = None if "out" not in names else names.index("out")
        if position is not None and position >= code.co_argcount:
            position = 2**31  # by keyword only
        for original in present(*originals):
            COMPOSITES[original] = Composite(implementation, verify, always, creates, may_widen, position)
        return implementation

    return register


def direct(*originals: Function | str | None, viewing: bool = False) -> Callable[[F], F]:
    """Register a function that takes every call to `originals`, with the original as its first argument."""

    def register(implementation: F) -> F:
        for original in present(*originals):
            DIRECT[original] = functools.partial(implementation, original)
            if viewing:
                VIEWING.add(original)
        return implementation

    return register


def constant(*originals: Function | str | None) -> None:
    """Declare that the floating results of these functions have no derivative by nature, or a zero one."""
    CONSTANT.update(present(*originals))


def name_of(original: Function, args: Args = ()) -> str:
    """Return the name that errors and statistics give a function."""
    if getattr(original, "__objclass__", None) is numpy.ufunc:
        return args[0].__name__ + ("" if original.__name__ == "__call__" else f".{original.__name__}")
    module = getattr(original, "__module__", None) or "numpy"
    name = getattr(original, "__name__", repr(original))
    parts = [
        part for part in module.split(".")[1:2] if part in ("linalg", "fft", "random") or module.startswith("scipy.")
    ]
    return ".".join([*parts, name])


@functools.lru_cache(maxsize=1024)  # bounded, since bound methods come here too
def out_position(original: Function) -> int | None:
    if original in COMPOSITES:
        return COMPOSITES[original].out_position
    try:
        parameters = list(inspect.signature(original).parameters.values())
    except (TypeError, ValueError):
        return None
    for position, parameter in enumerate(parameters):
        if parameter.kind is parameter.VAR_POSITIONAL:
            break
        if parameter.name == "out":
            return position
    return None
