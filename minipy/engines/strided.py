"""An engine over any library whose arrays have strides and answer NumPy's dispatch protocols."""

import abc
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

import numpy

from minipy.basics import layout
from minipy.engines.base import Call, Device, Engine, HostOperand, PlainNumber
from minipy.errors import Unsupported

__all__: list[str] = []

Strided = numpy.ndarray
"""One of the library's arrays, which is used through NumPy's interface alone."""

_C_ORDERS = frozenset(tuple(range(ndim)) for ndim in range(8))


class StridedEngine(Engine[Strided]):
    """Runs each primitive's own NumPy function on the library's arrays, except where `special` has another.

    It adds what accelerator libraries leave out: checks of bounds and of shapes in writes, the order of
    repeated indices and of NaNs, and floored division without the rounding of `floor(x / y)`.
    """

    strided = True

    def __init__(self, device: Device, xp: ModuleType) -> None:
        super().__init__(device)
        self.xp = xp
        self.special: dict[str, Callable[..., Any]] = {
            "fill": self._fill,
            "gather": self._gather,
            "where": lambda call, *operands: xp.where(*self._arrays(call, operands)),
            "chain": lambda call, g, d: xp.where((g == 0) | (d == 0), 0, g * d),
            "chain_over": lambda call, g, d: xp.where((g == 0) | (abs(d) == numpy.inf), 0, g / d),
            "step": lambda call, x, y: xp.where(x == y, 0.5, ~(x < y)),
            "reaches": lambda call, x, y: (x == y) | (x != x),
            "matmul": self._matmul,
            "sum": self._sum,
            "power": self._power,
            # As operators, these would lose the precision of a NumPy scalar on the left.
            "equal": lambda call, x, y: xp.equal(x, y),
            "not_equal": lambda call, x, y: xp.not_equal(x, y),
            **dict.fromkeys(("floor_divide", "remainder", "divmod"), self._floored),
            **dict.fromkeys(("argmax", "argmin"), self._locate),
            **dict.fromkeys(("prod", "max", "min", "any", "all"), self._reduce),
        }

    @abc.abstractmethod
    def scatter_add(self, target: Strided, index: tuple[Strided, ...], value: Strided | PlainNumber) -> None:
        """Do `numpy.add.at`."""

    def holds(self, dtype: numpy.dtype) -> bool:
        return dtype.char in "?bBhHiIlLqQefdFD" and dtype.isnative

    def require(self, dtype: numpy.dtype) -> None:
        """Raise `Unsupported` for a dtype that the library's arrays cannot have."""
        if not self.holds(dtype):
            raise Unsupported(f"{self.name} has no {dtype}")

    def check(self, name: str, operands: Sequence[HostOperand], params: dict[str, Any]) -> None:
        dtypes = [x.dtype for x in operands if hasattr(x, "dtype")]
        for dtype in (*dtypes, numpy.dtype(params.get("dtype") or float)):
            self.require(dtype)
        if name == "power" and isinstance(operands[1], numpy.ndarray) and operands[1].dtype.kind == "i":
            if numpy.asarray(operands[0]).dtype.kind in "biu":
                raise Unsupported("only NumPy rejects negative integer powers")
        elif name in ("assign", "accumulate"):
            self._check_write(name, *operands)  # type: ignore[arg-type]  # only the value may be a number

    def _check_write(self, name: str, target: numpy.ndarray, value: HostOperand, *index: numpy.ndarray) -> None:
        """Leave a write to NumPy if NumPy would raise or warn."""
        try:
            selection = numpy.broadcast_shapes(*(i.shape for i in index)) + target.shape[len(index) :]
            fits = numpy.broadcast_shapes(numpy.shape(value), selection) == selection
        except ValueError:
            fits = False
        if not fits or (numpy.iscomplexobj(value) and target.dtype.kind != "c"):
            raise Unsupported("the value does not fit the target")
        if name == "accumulate" and not numpy.can_cast(numpy.asarray(value).dtype, target.dtype, "same_kind"):
            raise Unsupported("NumPy casts each sum, not each term")

    def pack(self, native: Strided, order: layout.Shape) -> Strided:
        native = native if order in _C_ORDERS else native.transpose(order)
        return native if native.flags.c_contiguous else native.copy(order="C")

    def run(self, call: Call) -> Strided | tuple[Strided, ...]:
        name, function, operands, params, dtypes, _ = call
        special = self.special.get(name)
        if special is not None:
            result = special(call, *operands, **params)
        elif type(function) is numpy.ufunc and not params:
            result = function(*operands)
            if type(result) is self.xp.ndarray and result.dtype == dtypes[0]:
                return result  # a ufunc's is always new
        else:
            result = function(*operands, **params)
        if isinstance(result, tuple):
            return tuple(self._finish(call, *pair) for pair in zip(result, call.dtypes, strict=True))
        return self._finish(call, result, call.dtypes[0])

    def _finish(self, call: Call, result: Any, dtype: numpy.dtype) -> Strided:
        kind = self.xp.ndarray
        result = result if type(result) is kind else self.xp.asarray(result)
        for x in call.operands:
            if type(x) is kind and self.same_memory(result, x):
                return result.astype(dtype)
        return result if result.dtype == dtype else result.astype(dtype)

    @abc.abstractmethod
    def same_memory(self, a: Strided, b: Strided) -> bool:
        """Tell whether two arrays lie in one allocation."""

    def _arrays(self, call: Call, operands: Sequence[Strided | PlainNumber]) -> list[Strided]:
        dtypes = (bool, call.dtypes[0], call.dtypes[0])
        pairs = zip(operands, dtypes, strict=True)
        return [x if isinstance(x, self.xp.ndarray) else self.xp.full((), x, dtype) for x, dtype in pairs]

    def _matmul(self, call: Call, a: Strided, b: Strided, ndims: tuple[int, int], chained: bool = False) -> Strided:
        return call.numpy_function(a, b, **call.params) if chained else self.xp.matmul(a, b)

    def _fill(
        self,
        call: Call,
        value: Strided | PlainNumber | None,
        shape: layout.Shape,
        dtype: numpy.dtype,
        strides: layout.Shape | None,
    ) -> Strided:
        order = layout.axis_order(strides or (0,) * len(shape))
        out = self.xp.empty([shape[axis] for axis in order], dtype).transpose(layout.inverse(order))
        if value is not None:
            self._assign(out, (), value)
        return out

    def _reduce(self, call: Call, x: Strided, **params: Any) -> Strided:
        return getattr(x, call.name)(**params)

    def _sum(self, call: Call, x: Strided, **params: Any) -> Strided:
        return x.sum(**params)

    def _power(self, call: Call, x: Any, y: Strided | PlainNumber) -> Strided:
        if type(x) is self.xp.ndarray and not x.ndim:  # NumPy 1 squares a scalar in double precision, a 0-d array not
            x = x.astype(call.dtypes[0], copy=False)
        return call.numpy_function(x, y)

    def _locate(self, call: Call, x: Strided, axis: int) -> Strided:
        found = getattr(x, call.name)(axis)
        if x.dtype.kind not in "fc":
            return found
        missing = self.xp.isnan(x)  # NumPy picks the first NaN, and a parallel reduction any of them
        return self.xp.where(missing.any(axis), missing.argmax(axis), found)

    def _floored(self, call: Call, *operands: Strided | PlainNumber) -> Strided | tuple[Strided, ...]:
        """Work from `fmod`, which is exact: `floor(1 / 0.1)` is 10, where `1 // 0.1` is 9."""
        xp, dtype = self.xp, call.dtypes[0]
        if dtype.kind != "f":
            return call.numpy_function(*operands)
        x, y = (xp.asarray(z, dtype).astype(numpy.promote_types(dtype, "f"), copy=False) for z in operands)
        rest = xp.fmod(x, y)
        crossed = (rest != 0) & ((rest < 0) != (y < 0))
        remainder = xp.where(crossed, rest + y, xp.copysign(rest, y))
        if call.name == "remainder":
            return remainder
        ratio = x / y
        quotient = xp.where(y == 0, ratio, xp.copysign(xp.ceil((x - rest) / y - crossed - 0.5), ratio))
        return (quotient, remainder) if call.name == "divmod" else quotient

    def _checked(
        self, x: Strided, index: Sequence[Strided], on_host: Sequence[numpy.ndarray | None]
    ) -> tuple[Strided, ...]:
        """Return an index that is in range. One whose host copy is current costs no wait for the device."""
        for positions, known, length in zip(index, on_host, x.shape, strict=False):
            positions = positions if known is None else known
            if positions.size and not bool((positions.min() >= -length) & (positions.max() < length)):
                raise Unsupported("an index is out of range")
        return tuple(self.xp.asarray(positions) for positions in index)

    def _gather(self, call: Call, x: Strided, *index: Strided) -> Strided:
        return x[self._checked(x, index, call.host_operands[1:])]

    def _assign(self, target: Strided, index: tuple[Strided, ...], value: Strided | PlainNumber) -> None:
        if not isinstance(value, self.xp.ndarray):
            cell = numpy.empty((), target.dtype)
            cell[...] = value  # NumPy's own conversion, with its errors
            # CuPy fills with any zero by clearing memory, which would lose the sign of -0.0.
            value = self.xp.asarray(cell) if not cell and any(cell.tobytes()) else cell[()]
        target[index or ...] = value

    def write(self, target: Strided, call: Call) -> None:
        value, *positions = call.operands
        index = self._checked(target, positions, call.host_operands[1:])
        if call.name == "assign":
            if index and getattr(value, "size", 1) > 1:
                value = self._agreeing(target, index, value)
            self._assign(target, index, value)
        elif index:
            self.scatter_add(target, index, value)
        else:
            target += value

    def _agreeing(self, target: Strided, index: tuple[Strided, ...], value: Strided) -> Strided:
        """Give every repeat of an index the value of its last, so that the order of writes cannot matter."""
        xp = self.xp
        flat: Any = 0
        for positions, length in zip(index, target.shape, strict=False):
            flat = flat * length + positions.astype(numpy.int64) % max(length, 1)
        rest, line = target.shape[len(index) :], flat.ravel()
        order = xp.argsort(line, kind="stable")
        last = order[xp.searchsorted(line[order], line, side="right") - 1]
        rows = xp.broadcast_to(value, flat.shape + rest).reshape((line.size, *rest))
        return rows[last].reshape(flat.shape + rest)
