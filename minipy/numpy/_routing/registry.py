"""What minipy knows about each NumPy function, and the route that a call to it takes.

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

from minipy.array import offload
from minipy.array.access import is_stale, is_writable, layout_of, may_be_tracked, storage_behind
from minipy.array.types import AnyArray, Args, Function, Kwargs, Operand
from minipy.array.values import Array, Scalar, Stored, Value, borrow, host
from minipy.autodiff import tape
from minipy.autodiff.host_call import (
    Exchange,
    Proxy,
    call_on_host,
    map_nested,
    settle,
    stored_in,
    with_tracked_aliases,
    without_proxies,
)
from minipy.autodiff.primitive import copy_of, hold
from minipy.autodiff.subscripts import itself_if_array
from minipy.autodiff.untracked import DECLINED, Passage, with_passage
from minipy.autodiff.writes import writable_host, write
from minipy.dispatch.scope import current
from minipy.errors import (
    NoGradientFuncError,
    PrimitivePolicyError,
    TrackedValueError,
    Unsupported,
    no_derivative,
    user_line,
)
from minipy.numpy._routing import miniature

F = TypeVar("F", bound=Callable[..., Any])

Route = Callable[[Function, Args, Kwargs], Any]

NUMPY_1 = numpy.lib.NumpyVersion(numpy.__version__) < "2.0.0"
_VERIFY_ON_ENGINES_UP_TO = 4096  # elements; above it, repeating the work on the host defeats the engine


class Composite(NamedTuple):
    """See `composite` for the fields."""

    implementation: Callable[..., Any]
    verify: bool
    always: bool
    creates: bool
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
    """

    def register(implementation: F) -> F:
        code = implementation.__code__
        names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
        position = None if "out" not in names else names.index("out")
        if position is not None and position >= code.co_argcount:
            position = 2**31  # by keyword only
        for original in present(*originals):
            COMPOSITES[original] = Composite(implementation, verify, always, creates, position)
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


def _full_name(original: Function, args: Args) -> str:
    owner = args[0] if getattr(original, "__objclass__", None) is numpy.ufunc else original
    package = (getattr(owner, "__module__", None) or "numpy").split(".")[0]
    if isinstance(owner, numpy.ufunc) and getattr(numpy, owner.__name__, None) is not owner:
        return f"The ufunc {name_of(original, args)}"
    return f"{package}.{name_of(original, args)}"


@functools.cache
def passage_of(original: Function) -> Passage | None:
    """Return the way that an untracked call takes, unless minipy has its own function for every call."""
    if original in VIEWING:
        return Passage(original, None, trusted=True, read_only_up_to=0)
    if original in DIRECT or (original in COMPOSITES and COMPOSITES[original].always):
        return None
    is_of_ufuncs = getattr(original, "__objclass__", None) is numpy.ufunc
    name = f".{original.__name__}".replace(".__call__", "") if is_of_ufuncs else name_of(original)
    trusted = original in COMPOSITES and (getattr(original, "__module__", None) or "numpy").startswith("numpy")
    return Passage(original, name, trusted, 0 if original in WRITTEN else _out_position(original))


@functools.cache
def lift(original: Callable[..., Any]) -> Callable[..., Any]:
    """Return minipy's version of a NumPy function."""
    function = with_passage(lambda: passage_of(original), lambda *args, **kwargs: _route(original, args, kwargs))
    if original is numpy.asarray or original is numpy.asanyarray:
        function = itself_if_array(function)
    function.__module__ = __name__
    return functools.update_wrapper(function, original, ("__name__", "__qualname__", "__doc__"), ())


def call(original: Function, args: Args, kwargs: Kwargs, past_direct: bool = False) -> Any:
    """Run minipy's version of `original`. A `direct` function hands a call on with `past_direct`."""
    if (passage := passage_of(original)) is not None and (result := passage.attempt(args, kwargs)) is not DECLINED:
        return result
    return _route(original, args, kwargs, past_direct)


def _route(original: Function, args: Args, kwargs: Kwargs, past_direct: bool = False) -> Any:
    if tape.aliased:
        args, kwargs = with_tracked_aliases((args, kwargs))
    if original in DIRECT and not past_direct:
        if args and isinstance(args[0], Proxy) and (route := route_of(type(args[0]))):
            return route(original, args, kwargs)
        return DIRECT[original](*args, **kwargs)
    found = stored_in(args)
    if kwargs:
        if isinstance(kwargs.get("like"), Value):
            kwargs = {name: value for name, value in kwargs.items() if name != "like"}
        stored_in(kwargs.values(), found)
    for x in found:
        if isinstance(x, Proxy):
            route = route_of(type(x))
            return route(original, args, kwargs) if route else call(original, *without_proxies((args, kwargs)))
    entry = COMPOSITES.get(original)
    if entry is not None and (entry.always or any(map(tape.is_tracked, found)) or _observed(entry, found, args)):
        for x in args:
            if type(x) is not Array and (route := route_of(type(x))) and any(map(tape.is_tracked, found)):
                return route(original, args, kwargs)
        try:
            return _run_composite(original, entry, found, args, kwargs)
        except Unsupported as error:
            return pass_through(original, args, kwargs, str(error))
    return pass_through(original, args, kwargs)


def _observed(entry: Composite, found: list[Stored], args: Args) -> bool:
    """Tell whether an engine or a trace has work to see in this call."""
    if not current().observed or any(x.dtype.kind not in "biufc" for x in found):
        return False
    if any(
        isinstance(x, numpy.ndarray) and (type(x) is not numpy.ndarray or x.dtype.kind not in "biufc") for x in args
    ):
        return False
    if any(type(x) is not numpy.ndarray and not isinstance(x, Value) and hasattr(x, "__array_ufunc__") for x in args):
        return False  # a data frame, say, which NumPy hands the call to
    return bool(found) or entry.creates or any(type(x) is numpy.ndarray for x in args)


def _run_composite(original: Function, entry: Composite, found: list[Stored], args: Args, kwargs: Kwargs) -> Any:
    out, own_args, own_kwargs = None, args, kwargs
    if entry.out_position is not None:
        if len(args) > entry.out_position:
            out, own_args = (
                args[entry.out_position],
                (*args[: entry.out_position], None, *args[entry.out_position + 1 :]),
            )
        elif kwargs.get("out") is not None:
            out, own_kwargs = kwargs["out"], kwargs | {"out": None}
            out = out[0] if type(out) is tuple and len(out) == 1 else out
    expected = model = None
    if entry.verify and (_cheap_on_host(found) or _widens_by_accident(original, found)):
        model = miniature.rehearsed(original, found, args, kwargs) if out is None else None
        expected = rehearse(original, args, kwargs) if model is None else None
    try:
        result = entry.implementation(*own_args, **own_kwargs)
        if out is ...:  # asks for an array where there would be a scalar
            rehearse(original, args, kwargs)
            return result if type(result) is Array else copy_of(hold(result))
        if out is not None:
            if expected is None:
                _check_out(original, result, out, args, kwargs)
            return store(out, result)
    except (Unsupported, NoGradientFuncError, PrimitivePolicyError, MemoryError):
        raise
    except Exception as error:
        if entry.always:
            raise
        _raise_numpys_error(original, args, kwargs)
        try:
            inspect.signature(entry.implementation).bind(*args, **kwargs)
        except TypeError:
            raise Unsupported(f"minipy does not know one of these arguments: {error}") from None
        raise
    if model is not None:
        if miniature.stands(original, result):
            return _conform(result, model, same_shapes=False)
        expected = rehearse(original, args, kwargs)
    return result if expected is None else _conform(result, expected)


def _cheap_on_host(found: list[Stored]) -> bool:
    if current().engine is None:
        return not any(map(is_stale, found))
    return all(not is_stale(x) and x.size <= _VERIFY_ON_ENGINES_UP_TO for x in found)


def _widens_by_accident(original: Function, found: list[Stored]) -> bool:
    """On NumPy 1, some of SciPy's statistics of float32 come out as float64. Only SciPy itself can tell which."""
    is_statistic = NUMPY_1 and str(getattr(original, "__module__", "")).startswith("scipy.stats")
    return is_statistic and any(x.dtype.char in "ef" for x in found)


def _raise_numpys_error(original: Function, args: Args, kwargs: Kwargs) -> None:
    try:
        rehearse(original, args, kwargs)
    except Exception as error:
        raise error from None


def _check_out(original: Function, result: AnyArray, out: object, args: Args, kwargs: Kwargs) -> None:
    """Let NumPy judge an `out` that is not exactly what the result needs."""
    if not isinstance(out, Array) or (out.shape, out.dtype) != (result.shape, result.dtype):
        rehearse(original, args, kwargs)


def rehearse(original: Function, args: Args, kwargs: Kwargs) -> Any:
    """Return what NumPy gives for this call, or raise what it raises, leaving every argument as it was."""
    copies = {id(x): _scratch(x) for x in _targets(original, args, kwargs)}
    exchange = Exchange(copies)
    quiet: Any = {kind: "ignore" for kind, mode in numpy.geterr().items() if mode == "warn"}
    try:
        with numpy.errstate(**quiet):
            return original(*map_nested(exchange.unwrap, args), **map_nested(exchange.unwrap, kwargs))
    except Exception:
        current().saw_exception()
        raise


def _scratch(x: Array | numpy.ndarray) -> numpy.ndarray:
    copy = host(x).copy(order="K")
    copy.setflags(write=is_writable(x))
    return copy


def _conform(result: Any, expected: object, same_shapes: bool = True) -> Any:
    """Give a composite's result the container, the dtype and the scalar-or-array kind of NumPy's."""
    if isinstance(expected, (tuple, list)) and isinstance(result, (tuple, list)):
        members = [_conform(a, b, same_shapes) for a, b in zip(result, expected, strict=True)]
        return members if isinstance(expected, list) else tuple.__new__(type(expected), members)
    if not isinstance(result, Value) or not isinstance(expected, (numpy.ndarray, numpy.generic)):
        return result
    if same_shapes and result.shape != expected.shape:
        raise AssertionError(f"minipy computed shape {result.shape} where NumPy gives {expected.shape}.")
    is_array = isinstance(expected, numpy.ndarray)
    if result.dtype == expected.dtype and (type(result) is Array) == is_array:
        return result
    return settle(copy_of(hold(result), expected.dtype, kind=Array if is_array else Scalar))


def target(x: object, *values: object) -> Array:
    """Return an argument that `values` are about to be written to, as an array."""
    if type(x) is Array:
        return x
    if not isinstance(x, numpy.ndarray):
        raise TypeError(f"Only an array can be written to, not a {type(x).__name__}.")
    if x.dtype.kind not in "biu" and any(map(tape.is_tracked, stored_in(values))):
        raise TrackedValueError(
            f"A tracked value cannot be written to a plain NumPy array, which would lose its gradient "
            f"({user_line()}).\nMake that array with minipy.numpy, or write `a = a + b` for `a += b`."
        )
    return borrow(x)


def store(out: object, result: Operand) -> Any:
    """Write `result` to the caller's `out`, and return that."""
    write(target(out, result), result if isinstance(result, Value) else hold(result))
    return out


@functools.lru_cache(maxsize=1024)  # bounded, since bound methods come here too
def _out_position(original: Function) -> int | None:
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


def _targets(original: Function, args: Args, kwargs: Kwargs) -> list[Any]:
    """Return the arrays that a call writes to."""
    candidates = [kwargs.get("out")]
    if len(args) > 1 and (position := _out_position(original)) is not None:
        candidates += args[position : position + 1]
    if original in WRITTEN:
        position, name = WRITTEN[original]
        candidates.append(args[position] if position < len(args) else kwargs.get(name))
    flat = [x for item in candidates if item is not None for x in (item if type(item) is tuple else (item,))]
    return [x for x in flat if isinstance(x, Array)]


def pass_through(original: Function, args: Args, kwargs: Kwargs, reason: str = "", effects: object = None) -> Any:
    """Run NumPy's own function on the host. `effects` is as for `call_on_host`."""
    scope = current()
    found = stored_in(kwargs.values(), stored_in(args))
    tracked = [x for x in found if may_be_tracked(x) and tape.is_tracked(x)]
    targets = _targets(original, args, kwargs)
    if targets and (tracked or scope.observed):
        return _write_indirectly(original, args, kwargs, targets, reason, effects)
    exchange = Exchange({id(x): writable_host(x) if type(x) is Array else _shared(x) for x in targets})
    result = call_on_host(original, args, kwargs, exchange, effects)
    name = name_of(original, args)
    if scope.engine is not None and any(type(x) is Array for x in found) and effects is None and exchange.made:
        offload.note_fallback(scope, name, reason or "only NumPy has this function")
    scope.host_calls[name] += 1
    if tracked and original not in CONSTANT:
        _poison(_full_name(original, args) + (f" ({reason})" if reason else ""), tracked, result, exchange.made)
    for x in targets:
        if type(x) is not Array and type(result) is Array and layout_of(result).base is not None:
            return x  # NumPy returns `out` itself
    return settle(result)


def _shared(x: numpy.ndarray) -> numpy.ndarray:
    writable_host(borrow(x))
    return x


def _write_indirectly(
    original: Function, args: Args, kwargs: Kwargs, targets: list[Any], reason: str, effects: object
) -> Any:
    """Let NumPy write to copies, then assign those, so that tapes, traces and engines see the write."""

    @functools.wraps(original, updated=())
    def on_copies(written: list[Any], args: Args, kwargs: Kwargs) -> Any:
        copies = [raw.copy(order="K") for raw in written]
        swap = {id(raw): copy for raw, copy in zip(written, copies, strict=True)}
        args, kwargs = (map_nested(lambda x: swap.get(id(x), x), part) for part in (args, kwargs))
        return original(*args, **kwargs), copies

    on_copies.__name__ = name_of(original, args)
    if not all(is_writable(x) for x in targets):
        rehearse(original, args, kwargs)
    scope, exchange = current(), Exchange()
    result, copies = call_on_host(on_copies, (targets, args, kwargs), {}, exchange, effects)
    if scope.engine is not None and effects is None:
        offload.note_fallback(scope, on_copies.__name__, reason or "only NumPy has this function")
    scope.host_calls[on_copies.__name__] += 1
    tracked = [x for x in stored_in((args, kwargs)) if tape.is_tracked(x)]
    if tracked and original not in CONSTANT:
        _poison(_full_name(original, args), tracked, (result, copies), exchange.made)
    originals = {storage_behind(copy): store(x, copy) for x, copy in zip(targets, copies, strict=True)}
    return settle(map_nested(lambda x: originals.get(storage_behind(x), x) if isinstance(x, Stored) else x, result))


def _holds_bare_float(x: object) -> bool:
    if isinstance(x, (tuple, list, dict)):
        return any(map(_holds_bare_float, x.values() if isinstance(x, dict) else x))
    return not isinstance(x, Stored) and isinstance(x, (float, complex, numpy.inexact))


def _poison(name: str, tracked: list[Stored], result: object, made: list[Stored]) -> None:
    """Make each floating result raise in the backward pass. Raise now for one that a tape cannot follow."""

    def check(x: object) -> Any:
        followed = isinstance(x, Stored) and x.dtype.kind in "biufcSUMm"
        if not followed and not isinstance(x, (numpy.dtype, numpy.str_, slice)):
            raise no_derivative(name, user_line())
        return x

    map_nested(check, result)
    if _holds_bare_float(result):
        raise no_derivative(name, user_line())
    tape.record_no_derivative(name, tracked, tuple({storage_behind(x): x for x in made}.values()))
