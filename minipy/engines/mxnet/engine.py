"""MXNet 1.9.1 as an engine.

MXNet differs from NumPy in many silent ways and some fatal ones, so only operators known to agree are
used: on non-empty float32 or float64 arrays of up to five dimensions. Data is always copied, since
MXNet reorders and outlives memory that it shares. Each result is awaited, since an error that nobody
reads aborts the process at the next `fork`.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import math
import operator
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from types import ModuleType
from typing import TYPE_CHECKING, Any, TypeGuard

import numpy

from minipy.basics import layout
from minipy.basics.locking import holding
from minipy.engines.base import Call, Device, Engine, HostOperand, PlainNumber
from minipy.engines.mxnet.importing import import_mxnet
from minipy.engines.mxnet.layers import Layers
from minipy.errors import EngineError, Unsupported

if TYPE_CHECKING:
    from mxnet.numpy import ndarray as MXArray

__all__: list[str] = []

_FLOATS = (numpy.dtype("float32"), numpy.dtype("float64"))
_STORABLE = (*_FLOATS, *map(numpy.dtype, ("bool", "int32", "int64")))

# MXNet stops its threads at a fork, and hangs if one of ours is waiting for them just then.
_busy = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_busy.acquire, after_in_parent=_busy.release, after_in_child=_busy.release)
holding_off_forks = holding(_busy)

_SAME_NAME = """negative absolute fabs sqrt cbrt square reciprocal exp expm1 log log2 log10 log1p sin cos tan
    arcsin arccos arctan sinh cosh tanh arcsinh arccosh arctanh floor ceil trunc isnan isinf isfinite
    logical_not add subtract multiply divide maximum minimum arctan2 hypot
    less less_equal greater greater_equal equal not_equal"""

# Masks and labels need these, and they are exact.
_LOGIC = frozenset("logical_and logical_or logical_xor bitwise_and bitwise_or bitwise_xor invert".split())
_ON_BOOLEANS = _LOGIC | {"any", "all", "logical_not", "equal", "not_equal"}
_ON_INTEGERS = frozenset("less less_equal greater greater_equal equal not_equal where".split())


def _formulas(np: ModuleType) -> dict[str, Callable[..., MXArray]]:
    """Return the pointwise operators. Their operands are arrays of one dtype."""

    def select(condition: MXArray, a: MXArray | PlainNumber, b: MXArray | PlainNumber) -> MXArray:
        like: MXArray = a if hasattr(a, "dtype") else b
        a, b = (x if hasattr(x, "dtype") else np.full((), x, like.dtype, ctx=like.ctx) for x in (a, b))
        return np.where(condition, a, b)

    def number(condition: MXArray, like: MXArray) -> MXArray:
        return condition.astype(like.dtype)

    return {name: getattr(np, name) for name in _SAME_NAME.split()} | {
        **dict.fromkeys(("logical_and", "bitwise_and"), lambda x, y: x * y != 0),
        **dict.fromkeys(("logical_or", "bitwise_or"), lambda x, y: x + y != 0),
        **dict.fromkeys(("logical_xor", "bitwise_xor"), np.not_equal),
        "invert": np.logical_not,
        "power": np.power,
        "positive": np.copy,
        "conjugate": np.copy,
        "sign": lambda x: np.where(np.isnan(x), x, np.sign(x)),
        "chain": lambda g, d: select(g == 0, 0, select(d == 0, 0, g * d)),
        "chain_over": lambda g, d: select(g == 0, 0, select(np.isinf(d), 0, g / d)),
        "step": lambda x, y: 1 - 0.5 * (number(np.less(x, y), x) + number(np.less_equal(x, y), x)),
        "reaches": lambda x, y: select(np.isnan(x), 1, number(np.equal(x, y), x)),
    }


def _is_array(x: HostOperand) -> TypeGuard[numpy.ndarray]:
    return isinstance(x, numpy.ndarray)


def _axes(axis: int | tuple[int, ...] | None, ndim: int) -> tuple[int, ...]:
    axes = range(ndim) if axis is None else axis if isinstance(axis, tuple) else (axis,)
    return tuple(int(a) % ndim for a in axes)


class MXNetEngine(Engine["MXArray"]):
    """MXNet's NumPy-like operators on its CPU or GPU context."""

    name = "MXNet"

    def __init__(self, device: Device) -> None:
        super().__init__(device)
        self.mx = import_mxnet()
        self.np = self.mx.np
        self.context = self.mx.gpu(device.number) if device.kind == "gpu" else self.mx.cpu()
        self.formulas = _formulas(self.np)
        self.others: dict[str, Callable[..., MXArray]] = {
            "fill": self._fill,
            "where": self._where,
            "matmul": self._matmul,
            "norm": self._norm,
            "gather": self._gather,
            "cumsum": self._cumsum,
            **dict.fromkeys(("sum", "prod", "max", "min", "any", "all"), self._reduce),
            **dict.fromkeys(("argmax", "argmin"), self._locate),
            **Layers(self.mx, self.upload).table(),
        }
        self._constant = functools.lru_cache(maxsize=256)(self._upload_bytes)
        if device.kind == "gpu":
            self._check_card()

    def _check_card(self) -> None:
        advice = "Use the policy 'auto' with minipy's 'cuda12' or 'cuda13' extra, which installs CuPy."
        try:
            cards = self.mx.context.num_gpus()
            if self.device.number < cards:
                (self.mx.nd.ones(1, ctx=self.context) + 1).asnumpy()
                return
        except self.mx.MXNetError as error:
            reason = str(error).strip().splitlines()[-1]
            raise EngineError(f"This MXNet does not run on gpu({self.device.number}): {reason}. {advice}") from None
        raise EngineError(f"This MXNet sees {cards} CUDA cards, so no gpu({self.device.number}). {advice}")

    @contextlib.contextmanager
    def working(self, numpy_shapes: bool = True) -> Iterator[None]:
        """Allow 0-d arrays in this thread. MXNet's own scope would install a root log handler."""
        switch, before = self.mx.base._LIB.MXSetIsNumpyShape, ctypes.c_int()
        switch(int(numpy_shapes), ctypes.byref(before))
        try:
            yield
        finally:
            switch(before.value, ctypes.byref(ctypes.c_int()))

    def check(self, name: str, operands: Sequence[HostOperand], params: dict[str, Any]) -> None:
        if name not in self.formulas and name not in self.others:
            raise Unsupported("MXNet has no operator that agrees with NumPy's")
        shapes = [x.shape for x in operands if _is_array(x)] + [params.get("shape", ())]
        if any(len(shape) > 5 or not 0 < math.prod(shape) < 2**31 for shape in shapes):
            raise Unsupported("the array is empty, too large or has over five dimensions")
        for x in operands:
            if _is_array(x) and x.dtype not in _STORABLE:
                raise Unsupported(f"MXNet does not compute in {x.dtype}")
        values = {"where": operands[1:], "gather": operands[:1], "convolution": operands[:2]}.get(name, operands)
        if name == "fill":
            if operands[0] is None:
                raise Unsupported("the array is yet to be written")
            dtype = params["dtype"]
            if numpy.iscomplexobj(operands[0]):
                raise Unsupported("MXNet has no complex numbers")
        else:
            dtype = numpy.result_type(*values)
        if (dtype == bool and name in _ON_BOOLEANS) or (
            dtype in _STORABLE and dtype.kind == "i" and name in _ON_INTEGERS
        ):
            return
        if name in _LOGIC:
            raise Unsupported(f"MXNet has no {name} of {dtype}")
        if dtype not in _FLOATS:
            raise Unsupported(f"MXNet does not compute in {dtype} as NumPy does")
        if params.get("dtype") is not None and params["dtype"] != dtype:
            raise Unsupported(f"MXNet does not accumulate {dtype} in {params['dtype']}")

    @holding_off_forks
    def upload(self, host: numpy.ndarray) -> MXArray:
        with self.working():
            native = self.np.array(numpy.array(host, order="C"), dtype=host.dtype, ctx=self.context)
            native.wait_to_read()
        return native

    @holding_off_forks
    def download(self, native: MXArray, host: numpy.ndarray) -> None:
        host[...] = native.asnumpy().reshape(host.shape)

    @holding_off_forks
    def view(self, buffer: MXArray, where: layout.Geometry) -> MXArray:
        offset, shape, strides, dtype = where
        core = tuple(n if stride else 1 for n, stride in zip(shape, strides, strict=True))
        if dtype != buffer.dtype or buffer.ndim > 5 or not layout.is_dense(core, strides, dtype.itemsize):
            raise Unsupported("MXNet has no strided views")
        order = layout.axis_order(strides)
        start, size, stored = offset // dtype.itemsize, math.prod(core), tuple(core[axis] for axis in order)
        with self.working():
            if size != buffer.size:
                buffer = buffer.reshape(-1)[start : start + size]
            if buffer.shape != stored:
                buffer = buffer.reshape(stored)
            buffer = self._transpose(buffer, layout.inverse(order))
            buffer = buffer if core == shape else self.np.broadcast_to(buffer, shape)
            buffer.wait_to_read()
        return buffer

    def _transpose(self, native: MXArray, order: layout.Shape) -> MXArray:
        return native if order == tuple(range(len(order))) else self.np.transpose(native, order)

    @holding_off_forks
    def pack(self, native: MXArray, order: layout.Shape) -> MXArray:
        with self.working():
            native = self._transpose(native, order)
            native.wait_to_read()
        return native

    def wait(self) -> None:
        """Every result has been awaited already."""

    @holding_off_forks
    def run(self, call: Call) -> MXArray:
        with self.working():
            if call.name in self.formulas:
                result = self._pointwise(call)
            else:
                result = self.others[call.name](call, *call.operands, **call.params)
            if result.dtype != call.dtypes[0]:
                result = result.astype(call.dtypes[0])
            result.wait_to_read()
            is_rule = call.params.get("chained") or call.name.startswith("convolution_by_")
            if is_rule and (result != result).any():
                raise Unsupported("MXNet's products make NaN of a zero times inf or NaN")
        return result

    def _upload_bytes(self, data: bytes, dtype: numpy.dtype) -> MXArray:
        return self.upload(numpy.frombuffer(data, dtype).reshape(()))

    def _as(self, x: MXArray | PlainNumber, dtype: numpy.dtype) -> MXArray:
        """Return an operand as an array of `dtype`. MXNet's own handling of scalars rounds some of them."""
        if isinstance(x, self.np.ndarray):
            return x if x.dtype == dtype else x.astype(dtype)
        return self._constant(numpy.asarray(x, dtype).tobytes(), dtype)

    def _pointwise(self, call: Call) -> MXArray:
        dtype, name, operands = call.dtypes[0], call.name, call.operands
        if dtype == bool:
            kinds = [numpy.zeros((1,) * x.ndim, x.dtype) if hasattr(x, "ctx") else x for x in operands]
            dtype = numpy.result_type(*kinds)
            dtype = _FLOATS[0] if dtype == bool else dtype  # MXNet has next to no boolean arithmetic
        if name == "power" and not hasattr(operands[1], "ctx") and operands[1] == 0.5:
            name, operands = "sqrt", operands[:1]  # NumPy does the same, which shows at -inf
        return self.formulas[name](*(self._as(x, dtype) for x in operands))

    def _fill(
        self,
        call: Call,
        value: MXArray | PlainNumber,
        shape: layout.Shape,
        dtype: numpy.dtype,
        strides: layout.Shape | None,
    ) -> MXArray:
        value = self._as(value, dtype)
        return value.copy() if value.shape == shape else self.np.broadcast_to(value, shape)

    def _where(
        self, call: Call, condition: MXArray | PlainNumber, x: MXArray | PlainNumber, y: MXArray | PlainNumber
    ) -> MXArray:
        if getattr(condition, "dtype", None) != bool and hasattr(condition, "ctx"):
            condition = self._as(condition, _FLOATS[1]) != 0
        dtype = call.dtypes[0]
        return self.np.where(self._as(condition, numpy.dtype(bool)), self._as(x, dtype), self._as(y, dtype))

    def _matmul(self, call: Call, a: MXArray, b: MXArray, ndims: tuple[int, int], chained: bool = False) -> MXArray:
        return self.np.matmul(self._as(a, call.dtypes[0]), self._as(b, call.dtypes[0]))

    def _norm(self, call: Call, x: MXArray, axis: int | tuple[int, ...] | None) -> MXArray:
        return self.np.sqrt(self._reduce(call._replace(name="sum"), x * x, axis, keepdims=False))

    def _reduce(
        self,
        call: Call,
        x: MXArray,
        axis: int | tuple[int, ...] | None,
        keepdims: bool,
        dtype: numpy.dtype | None = None,
    ) -> MXArray:
        axes = _axes(axis, x.ndim) if x.ndim else ()
        if not axes:
            raise Unsupported("there is no axis to reduce")
        if call.name == "sum":  # `mx.np.sum` turns inf into NaN
            total = self.mx.nd.sum(x.as_nd_ndarray(), axis=axes, keepdims=True).as_np_ndarray()
        else:
            x = x.astype(_FLOATS[0]) if x.dtype == bool else x
            total = getattr(self.np, call.name)(x, axis=axes, keepdims=True)
        return total if keepdims else total.reshape(tuple(n for a, n in enumerate(x.shape) if a not in axes))

    def _locate(self, call: Call, x: MXArray, axis: int) -> MXArray:
        if x.shape[axis] > 2**24:
            raise Unsupported("MXNet rounds positions above 2**24")
        return getattr(self.np, call.name)(x, axis=operator.index(axis) % x.ndim)

    def _cumsum(self, call: Call, x: MXArray, axis: int, dtype: numpy.dtype | None) -> MXArray:
        return self.np.cumsum(x, axis=operator.index(axis) % x.ndim)

    def _gather(self, call: Call, x: MXArray, *index: MXArray) -> MXArray:
        # An index out of range corrupts MXNet's heap, so NumPy checks and flattens them first.
        positions = [i.asnumpy() if h is None else h for i, h in zip(index, call.host_operands[1:], strict=True)]
        lengths, rest = x.shape[: len(index)], x.shape[len(index) :]
        wrapped = [numpy.where(p < 0, p + n, p) for p, n in zip(positions, lengths, strict=True)]
        flat = numpy.asarray(numpy.ravel_multi_index(wrapped, lengths))
        if flat.ndim + len(rest) > 5:
            raise Unsupported("the result has over five dimensions")
        rows = self.np.take(x.reshape((math.prod(lengths), -1)), self.upload(flat.reshape(-1)), axis=0)
        return rows.reshape(flat.shape + rest)
