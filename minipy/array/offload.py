"""Running one call on the engine that the policy prefers, with NumPy's dtype and layout for the result."""

import functools
import operator
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy

from minipy.array.storage import Storage
from minipy.array.types import Function, Kwargs, Operand
from minipy.array.values import Array, Scalar, Stored, geometry_of, host, over
from minipy.basics import layout
from minipy.dispatch.scope import Scope
from minipy.engines.base import Call, Engine
from minipy.errors import PrimitivePolicyError, Unsupported

__all__: list[str] = []

_MOST_APPROVALS = 4096
_approvals: dict[tuple[Any, ...], Any] = {}
_ndarray, _new_tuple = numpy.ndarray, tuple.__new__
_float_settings: Any = getattr(sys.modules.get("numpy._core.umath"), "_extobj_contextvar", None)
_harmless = object()
_dense_strides = functools.lru_cache(maxsize=4096)(layout.dense_strides)


class _Sketch(NamedTuple):
    """What NumPy's result would be like, its shape apart."""

    dtype: numpy.dtype
    order: layout.Shape
    kind: type
    strides: layout.Shape | None = None


class _StandIn(NamedTuple):
    """An array operand with each axis cut to two elements."""

    shape: layout.Shape
    strides: layout.Shape
    dtype: numpy.dtype
    is_scalar: bool  # NumPy 1 promotes a scalar's power and a 0-d array's differently

    @classmethod
    def of(cls, x: Stored) -> "_StandIn":
        data = x._raw
        shape = tuple(min(n, 2) for n in data.shape)
        packed = layout.dense_strides(shape, data.itemsize, layout.axis_order(data.strides))
        strides = tuple(new * bool(old) for new, old in zip(packed, data.strides, strict=True))
        return cls(shape, strides, data.dtype, type(x) is Scalar)

    def build(self) -> Any:
        """Return values that every function accepts: identity matrices, and zeros as indices."""
        block = numpy.zeros(2 ** self.shape.count(2), self.dtype)
        array = numpy.ndarray(self.shape, self.dtype, block, 0, self.strides)
        if self.dtype.kind in "fc":
            array[...] = numpy.eye(self.shape[-2], self.shape[-1]) if array.ndim > 1 else 1
        return array[()] if self.is_scalar else array


@functools.lru_cache(maxsize=4096, typed=True)
def _sketch(function: Callable[..., Any], params: tuple[Any, ...], *operands: _StandIn | Operand | None) -> Any:
    """Run NumPy on stand-ins. This also rejects the dtypes, axes and options that NumPy rejects."""
    with numpy.errstate(all="ignore"):
        raw = function(*(x.build() if type(x) is _StandIn else x for x in operands), **dict(params))
    sketches = [
        _Sketch(r.dtype, layout.axis_order(r.strides), Array if isinstance(r, numpy.ndarray) else Scalar)
        for r in (raw if isinstance(raw, tuple) else (raw,))
    ]
    return isinstance(raw, tuple), sketches


def _sketches(function: Callable[..., Any], operands: Sequence[Any], params: dict[str, Any]) -> Any:
    if "strides" in params:  # `fill` is told its result's layout
        order = layout.axis_order(params["strides"] or (0,) * len(params["shape"]))
        return False, [_Sketch(params["dtype"], order, Array, params["strides"])]
    stand_ins = [_StandIn.of(x) if type(x) in (Array, Scalar) else host(x) for x in operands]
    return _sketch(function, tuple(params.items()), *stand_ins)


class _Approval:
    """What is known of the calls of one signature that an engine takes. A loop makes the same again and again."""

    __slots__ = ("dtypes", "order", "several", "shape", "sketches", "strides")

    def __init__(self, engine: Engine, name: str, function: Function, operands: Sequence[Any], params: Kwargs) -> None:
        """Raise if the engine declines the call."""
        if not engine.has(function):
            raise Unsupported(f"{engine.name} has no such function")
        engine.check(name, [_meta(x) for x in operands], params)
        self.several, self.sketches = _sketches(function, operands, params)
        self.dtypes = tuple([sketch.dtype for sketch in self.sketches])
        self.shape: layout.Shape | None = None  # of the first result, if there is just one

    def adopt(self, engine: Engine, native: Any) -> Any:
        """Return as stored values what the engine gave, which is then their only copy."""
        if self.several:
            return tuple([_adopt(engine, *pair) for pair in zip(native, self.sketches, strict=True)])
        sketch = self.sketches[0]
        if (shape := native.shape) != self.shape:
            result = _adopt(engine, native, sketch)
            if self.shape is None:
                self.strides, self.order = result.strides, layout.axis_order(result.strides)
                self.shape = result.shape  # last, for other threads' sake
            return result
        root = _ndarray(shape, sketch.dtype, None, 0, self.strides)
        storage = Storage(root)
        storage.written_on(engine, engine.pack(native, self.order))
        return over(root, storage, sketch.kind)


def _approved(engine: Engine, name: str, function: Function, operands: Sequence[Any], params: Kwargs) -> _Approval:
    key: list[Any] = [engine, function, *params.items()] if params else [engine, function]
    for x in operands:
        kind = type(x)
        if kind is Array or kind is Scalar:
            data = x._raw
            key += (kind, data.shape, data.strides, data.dtype)
        else:
            key += (kind, x if kind is int or (kind is float and x) else repr(host(x)))  # which tells -0.0 from 0.0
    approval = _approvals.get(signature := tuple(key))
    if approval is None:
        if len(_approvals) >= _MOST_APPROVALS:
            _approvals.clear()
        approval = _approvals[signature] = _Approval(engine, name, function, operands, params)
    return approval


def _meta(x: Operand) -> Any:
    """Return an operand for its shape and dtype. A traced Python float stays one."""
    return x._raw if type(x) is Array or type(x) is Scalar else host(x)


def _call(
    engine: Engine,
    name: str,
    function: Function,
    operands: Sequence[Any],
    params: Kwargs,
    dtypes: tuple[numpy.dtype, ...],
) -> Call:
    natives, on_host = [], []
    for x in operands:
        kind = type(x)
        if kind is Array or kind is Scalar:
            storage, data = x._storage, x._raw
            natives.append(storage.view(engine, data))
            on_host.append(None if storage.stale else data)
        else:
            natives.append(x if kind is float else host(x))
            on_host.append(natives[-1])
    return _new_tuple(Call, (name, function, natives, params, dtypes, on_host))


def _adopt(engine: Engine, native: Any, sketch: _Sketch) -> Any:
    """Return a stored value whose only copy is the engine's fresh array `native`."""
    shape = tuple(native.shape)
    strides = sketch.strides or _dense_strides(shape, sketch.dtype.itemsize, sketch.order)
    root = numpy.ndarray(shape, sketch.dtype, None, 0, strides)
    storage = Storage(root)
    storage.written_on(engine, engine.pack(native, layout.axis_order(root.strides)))
    return over(root, storage, sketch.kind)


def _raises_float_errors() -> bool:
    """Tell whether `numpy.errstate` asks for an exception. NumPy 2 keeps its settings in one immutable object."""
    global _harmless
    settings = _float_settings and _float_settings.get()
    if settings is _harmless:
        return False
    raises = "raise" in numpy.geterr().values()
    if settings is not None and not raises:
        _harmless = settings
    return raises


def _reason(error: Exception) -> str:
    if isinstance(error, Unsupported):
        return str(error)
    return f"{type(error).__name__}: {(str(error).strip().splitlines() or [''])[0][:80]}"


def run(
    scope: Scope, name: str, function: Callable[..., Any], operands: Sequence[Any], params: dict[str, Any]
) -> tuple[Any, str]:
    """Return the result of a call on the scope's engine, or None and the reason why NumPy must run it."""
    engine = scope.engine
    assert engine is not None
    try:
        if _raises_float_errors():
            raise Unsupported("only NumPy raises floating-point errors")
        approval = _approved(engine, name, function, operands, params)
        result = approval.adopt(engine, engine.run(_call(engine, name, function, operands, params, approval.dtypes)))
    except MemoryError:
        raise
    except Exception as error:
        # If the call itself is invalid, NumPy now raises its own exception for it.
        return None, _reason(error)
    scope.policy.stats.calls[engine.name][name] += 1
    return result, ""


def write(engine: Engine, target: Array, value: Operand, index: Sequence[Any], accumulate: bool) -> bool:
    """Write to `target` on the engine, and tell whether that could be done."""
    storage = target._storage
    if not engine.strided or not storage.belongs_on(engine, target._raw):
        return False
    name, operands = "accumulate" if accumulate else "assign", (value, *index)
    try:
        engine.check(name, [target._raw, *map(_meta, operands)], {})
        call = _call(engine, name, operator.setitem, operands, {}, (target._raw.dtype,))
        buffer = storage.buffer(engine)
        storage.written_on(engine, buffer)  # first, so that Ctrl-C cannot leave an old host copy marked current
        engine.write(engine.view(buffer, geometry_of(target)), call)
    except Unsupported:
        return False
    return True


def note_fallback(scope: Scope, name: str, reason: str) -> None:
    """Count a call that NumPy ran in the engine's place, or raise if the policy forbids that."""
    if not scope.policy.falls_back:
        raise PrimitivePolicyError(
            f"{scope.engine} cannot run {name}: {reason}. {scope.policy.name} allows no fallback; "
            "use the policy 'prefer_mxnet' to let NumPy run such calls."
        )
    scope.policy.stats.fallbacks[name, reason] += 1
