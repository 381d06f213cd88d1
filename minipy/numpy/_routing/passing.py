"""Running NumPy's own function on the host: for its results and writes, or only to learn what it would do."""

import functools
from typing import Any

import numpy

from minipy.array import offload
from minipy.array.access import is_writable, layout_of, may_be_tracked, storage_behind
from minipy.array.types import Args, Function, Kwargs, Operand
from minipy.array.values import Array, Stored, Value, borrow, host
from minipy.autodiff import tape
from minipy.autodiff.host_call import (
    Exchange,
    call_on_host,
    map_nested,
    settle,
    stored_in,
)
from minipy.autodiff.primitive import hold
from minipy.autodiff.writes import writable_host, write
from minipy.dispatch.scope import current
from minipy.errors import (
    TrackedValueError,
    no_derivative,
    user_line,
)
from minipy.numpy._routing.registry import (
    CONSTANT,
    WRITTEN,
    name_of,
    out_position,
)


def _full_name(original: Function, args: Args) -> str:
    owner = args[0] if getattr(original, "__objclass__", None) is numpy.ufunc else original
    package = (getattr(owner, "__module__", None) or "numpy").split(".")[0]
    if isinstance(owner, numpy.ufunc) and getattr(numpy, owner.__name__, None) is not owner:
        return f"The ufunc {name_of(original, args)}"
    return f"{package}.{name_of(original, args)}"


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


def _targets(original: Function, args: Args, kwargs: Kwargs) -> list[Any]:
    """Return the arrays that a call writes to."""
    candidates = [kwargs.get("out")]
    if len(args) > 1 and (position := out_position(original)) is not None:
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
