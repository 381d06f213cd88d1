"""Calling any of minipy's functions on symbols: it runs on stand-ins, and what it does to them is taken down.

So a rolled loop has NumPy's dtypes and errors, all the composites, and the one set of derivative rules.
"""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy

from minipy.array.access import is_foreign, layout_of, storage_behind, whole
from minipy.array.storage import Storage
from minipy.array.values import Array, Scalar, Stored, geometry_of, host, over
from minipy.autodiff.host_call import map_nested, stored_in
from minipy.autodiff.kinds import POINTWISE
from minipy.autodiff.primitive import Primitive, fill
from minipy.basics import layout
from minipy.compiler.graph.nodes import Const
from minipy.compiler.loops.routine.builder import Builder, shape_of
from minipy.compiler.loops.routine.ir import Buffer, Operand, Ref, Unrollable, is_static
from minipy.compiler.loops.symbolic import lowering
from minipy.compiler.loops.symbolic.lowering import Argument, converted, supported
from minipy.compiler.loops.symbolic.symbols import Form, Symbol
from minipy.dispatch import scope as scopes
from minipy.dispatch.observer import Observer
from minipy.dispatch.policy import OnlyNumPyPolicy
from minipy.numpy._arranging.indexing import NONZERO
from minipy.numpy._routing.ufuncs import SIMPLE


class _PythonNumber(Scalar):
    """A stand-in that NumPy gets as one of Python's numbers, so that it does not widen an array."""

    __slots__ = ()

    def _host(self) -> complex:
        return super()._host().item()


SIMPLE.add(_PythonNumber)
_policy = functools.cache(OnlyNumPyPolicy)  # its own, so that these calls stay out of the user's statistics


class _Place(NamedTuple):
    """The view in the routine that lies at `offset` in a stand-in's storage."""

    ref: Ref
    offset: int


def _guarded(hook: Callable[..., None]) -> Callable[..., None]:
    """Keep a hook's refusal until the function has returned, since that might catch an exception."""

    @functools.wraps(hook)
    def guarded(self: "Bridge", *args: object) -> None:
        if self.refusal is None:
            try:
                hook(self, *args)
            except Unrollable as error:
                self.refusal = error

    return guarded


class Bridge(Observer):
    """One call. If it is `pointwise`, each stand-in has one element, whatever the shape of its symbol."""

    def __init__(self, builder: Builder, pointwise: bool, on_write: Callable[[Buffer], None] | None = None) -> None:
        self.builder, self.pointwise, self.on_write = builder, pointwise, on_write
        self.enclose: Callable[[Stored], Symbol | None] | None = None
        """Gives the symbol of an array that the function holds, as a spline does, or None for a constant."""
        self.refusal: Unrollable | None = None
        self.made: list[tuple[Primitive, Ref]] = []
        self._places: dict[Storage, _Place] = {}
        self._unset: set[Storage] = set()
        self._constants: set[Storage] = set()
        self._stand_ins: dict[int, tuple[Symbol, Stored]] = {}

    def run(self, function: Callable[..., object], args: Sequence[object], kwargs: dict[str, object]) -> object:
        """Return what `function` gives, with symbols for its arrays. The arguments hold no arrays of their own."""
        given = map_nested(lambda x: self._stand_in(x) if type(x) is Symbol else x, (tuple(args), kwargs))
        try:
            with numpy.errstate(all="ignore"):
                result = scopes.call(function, given[0], given[1], policy=_policy(), observer=self, alone=True)
        except Exception as error:
            raise self.refusal or Unrollable(f"a call raises {type(error).__name__}") from None
        if self.refusal is not None:
            raise self.refusal
        return map_nested(self._symbol, result)

    def _stand_in(self, symbol: Symbol) -> Stored:
        if id(symbol) in self._stand_ins:
            return self._stand_ins[id(symbol)][1]
        ref, dtype = symbol.ref, symbol.dtype
        if self.pointwise:
            shape, strides = ((1,), (dtype.itemsize,)) if ref.shape else ((), ())
        elif is_static(ref.shape):
            shape, strides = ref.shape, ref.strides  # type: ignore[assignment]
        else:
            raise Unrollable("a function takes an array whose length follows the loop")
        low, high = layout.extent(0, shape, strides, dtype.itemsize)
        root = numpy.zeros((high - low) // dtype.itemsize if shape else (), dtype)
        data = layout.window(root, layout.Geometry(-low, shape, strides, dtype)) if shape else root
        if dtype.kind in "fc":  # values that few functions reject; a square matrix is positive definite
            data[...] = 0.5
            if len(shape) > 1 and shape[-1] == shape[-2]:
                numpy.einsum("...ii->...i", data)[...] = 1
        data.setflags(write=symbol.writable)
        kind = {Form.ARRAY: Array, Form.PYTHON: _PythonNumber}.get(symbol.form, Scalar)
        x = over(data, Storage(root), kind)
        self._places[storage_behind(x)] = _Place(ref, -low)
        self._stand_ins[id(symbol)] = symbol, x
        return x

    def _symbol(self, x: object) -> object:
        if type(x) is numpy.ndarray:
            return Symbol(self.builder.copy(self._constant(x)), Form.ARRAY, writable=False)
        if not isinstance(x, Stored):
            return x
        for symbol, stand_in in self._stand_ins.values():
            if x is stand_in:
                return symbol
        if type(x) is not Array and not self.varies(x):
            return host(x)
        self._make_varying(x)
        return Symbol(self._ref(x), Form.ARRAY if type(x) is Array else Form.SCALAR, layout_of(x).flags.writeable)

    def _ref(self, x: Stored) -> Ref:
        (ref, origin), where = self._places[storage_behind(x)], geometry_of(x)
        if where.dtype != ref.dtype and not (ref.dtype.kind == "c" and where.dtype == numpy.finfo(ref.dtype).dtype):
            raise Unrollable("it reads memory as another dtype")
        ref = ref._replace(offset=ref.offset + where.offset - origin, dtype=where.dtype)
        return ref if self.pointwise else ref._replace(shape=where.shape, strides=where.strides)

    def _constant(self, data: numpy.ndarray) -> Operand:
        supported(data.dtype)
        first = data.ravel()[:1]
        if not data.ndim or not data.size or data.tobytes() != first.tobytes() * data.size:
            return self.builder.constant(data)
        if self.pointwise and data.size == 1:
            return Const(first.tobytes(), data.dtype)
        result = self.builder.new(data.shape, data.dtype)
        self.builder.set(result, Const(first.tobytes(), data.dtype))
        return result

    def _argument(self, x: object) -> Argument:
        seen = host(x)
        if isinstance(x, Stored) and self.varies(x):
            ref = self._ref(x)
            return Argument(self.builder.copy(ref) if type(x) is Array and not ref.shape else ref, seen)
        return Argument(self._constant(numpy.asarray(seen)), seen)

    def _make_varying(self, x: Stored) -> None:
        """Give a constant array a buffer, which is filled anew each time that this point is passed."""
        if not self.varies(x):
            root = layout_of(whole(x))
            value = None if storage_behind(x) in self._unset else Argument(self._constant(root), root)
            self._places[storage_behind(x)] = _Place(lowering.filled(self.builder, value, root), 0)

    def varies(self, x: Stored) -> bool:
        storage = storage_behind(x)
        if self.enclose is not None and storage not in self._places and storage not in self._constants:
            if (symbol := self.enclose(x)) is None:
                self._constants.add(storage)
            else:
                self._places[storage] = _Place(symbol.ref, 0)
        return storage in self._places

    def _any_varies(self, *values: object) -> bool:
        found = stored_in(values)
        if not all(self.varies(x) or storage_behind(x) in self._constants or is_foreign(x) for x in found):
            raise Unrollable("a function uses an array that is not its argument")
        return any(map(self.varies, found))

    def constant(self, x: Stored) -> None:
        self._constants.add(storage_behind(x))

    @_guarded
    def call(self, primitive: Primitive, operands: Sequence[object], params: dict[str, object], out: object) -> None:
        outs = out if isinstance(out, tuple) else (out,)
        if not self._any_varies(operands):
            self._constants.update(map(storage_behind, stored_in(outs)))
            if primitive.function is fill.function and operands[0] is None and isinstance(out, Stored):
                self._unset.add(storage_behind(out))
            return
        if not all(isinstance(x, Stored) for x in outs) or any(x is None for x in operands):
            raise Unrollable(f"{primitive.name} gives something other than arrays")
        b, args = self.builder, [self._argument(x) for x in operands]
        models = [layout_of(x) for x in outs]
        dtypes = [supported(model.dtype) for model in models]
        if primitive.function is fill.function:
            first = args[0].operand
            if not primitive.differentiable:
                args[0] = args[0]._replace(operand=b.map("detach", (first,), first.dtype))
            if self.pointwise:
                results = [b.copy(converted(b, args[0].operand, dtypes[0], exact=False))]
            else:
                results = [lowering.filled(b, args[0], models[0])]
        elif POINTWISE in primitive.kind and not params and not isinstance(out, tuple):
            results = [lowering.pointwise(b, primitive, args, dtypes[0])]
        elif self.pointwise or primitive is NONZERO:
            raise Unrollable(f"the shape that {primitive.name} gives follows the loop")
        elif (found := lowering.lowered(b, primitive, args, params, models)) is not None:
            results = [found]
        else:
            results = [b.new(model.shape, model.dtype) for model in models]
            lowering.opaque(b, primitive, args, params, results, several=isinstance(out, tuple))
        for x, ref in zip(outs, results, strict=True):
            self.made.append((primitive, ref))
            data = layout_of(x)
            differs = any(n > 1 and p != q for n, p, q in zip(data.shape, data.strides, ref.strides, strict=False))
            if (differs and not self.pointwise) or (type(x) is Array and not ref.shape):
                ref = b.copy(ref, order=layout.axis_order(data.strides) if ref.shape else None)
            self._places[storage_behind(x)] = _Place(ref, geometry_of(x).offset)

    @_guarded
    def write(self, target: Array, value: object, index: Sequence[object], accumulate: bool) -> None:
        if not self._any_varies(target, value, index):
            self._unset.discard(storage_behind(target))
            return
        if self.pointwise:
            raise Unrollable("a pointwise function writes to an array")
        b = self.builder
        self._make_varying(target)
        ref, operand = self._ref(target), self._argument(value).operand
        if self.on_write is not None:
            self.on_write(ref.buffer)
        if index:
            ref = b.picked(ref, [self._argument(x).operand for x in index])
        b.write(ref, converted(b, operand, ref.dtype, exact=not shape_of(operand)), "add" if accumulate else "")

    @_guarded
    def peek(self, x: Stored) -> None:
        if self.varies(x):
            raise Unrollable("a function needs the value of an array that changes from trip to trip")

    saw_text = peek

    def rules_out(self, failure: Stored) -> bool:
        if self.varies(failure):
            self.builder.check(self._ref(failure), "a function refuses its argument")
        return self.varies(failure)

    @_guarded
    def before_host_call(self, effects: object) -> None:
        if effects is not None:
            raise Unrollable("it calls a custom operator or draws random numbers")

    @_guarded
    def host_call(
        self,
        function: Callable[..., object],
        args: object,
        kwargs: object,
        result: object,
        made: list[Stored],
        effects: object,
    ) -> None:
        self._constants.update(map(storage_behind, made))
        if self._any_varies(args, kwargs):
            raise Unrollable(f"only NumPy can run {getattr(function, '__name__', 'a function')}")

    @_guarded
    def abandon(self, reason: str) -> None:
        raise Unrollable(reason)
