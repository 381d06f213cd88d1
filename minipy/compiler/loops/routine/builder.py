"""Adding statements to a routine: broadcasting, casts, reductions and products, and arithmetic on indices."""

import contextlib
import math
import operator
from collections.abc import Callable, Iterator, Sequence

import numpy

from minipy.autodiff.primitive import Primitive
from minipy.basics import layout
from minipy.compiler.graph.nodes import BOOL, Const
from minipy.compiler.loops.routine.ir import (
    INT,
    Assign,
    Buffer,
    Check,
    Extent,
    If,
    Length,
    Operand,
    Ref,
    Shape,
    Statement,
    Unrollable,
    new_array,
)

MOST_STATEMENTS = 30_000
"""Counting those of attempts that were dropped. A longer body would take too long to build."""

Integer = int | Ref

_FOLDED: dict[str, Callable[[int, int], int]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "floor_divide": operator.floordiv,
    "maximum": max,
    "minimum": min,
    "wrap": lambda i, n: i + n * (i < 0),
}


class TooLong(Exception):
    """A body is past `MOST_STATEMENTS`. No other way of reading it is tried."""


class Block:
    """A list of statements that is being written, and the scalars that it has already computed."""

    def __init__(self, parent: "Block | None" = None, statements: list[Statement] | None = None) -> None:
        self.parent, self.statements = parent, [] if statements is None else statements
        self.known: dict[object, Ref] = {}

    def find(self, key: object) -> Ref | None:
        """Return a scalar that this block, or one around it, has computed."""
        block: Block | None = self
        while block is not None and key not in block.known:
            block = block.parent
        return block and block.known[key]  # type: ignore[return-value]


def shape_of(x: Operand) -> Shape:
    """Return the shape of an operand. A constant has none."""
    return x.shape if isinstance(x, Ref) else ()


def integer(x: Integer | Extent) -> Operand:
    """Return a whole number, or a length, as an operand."""
    return x.ref if isinstance(x, Extent) else x if isinstance(x, Ref) else Const.of(x, INT)


def with_axis(x: Ref, position: int) -> Ref:
    """Return a view with one more axis, of length one."""
    shape, strides = x.shape, x.strides
    return x._replace(
        shape=(*shape[:position], 1, *shape[position:]), strides=(*strides[:position], 0, *strides[position:])
    )


def permuted(x: Ref, order: Sequence[int]) -> Ref:
    """Return a view with its axes in another order."""
    return x._replace(shape=tuple(x.shape[a] for a in order), strides=tuple(x.strides[a] for a in order))


def spread(x: Ref, shape: Shape) -> Ref:
    """Return a view broadcast to a shape that it is known to fit. Leading axes of length one may be dropped."""
    pairs = [*[(1, 0)] * len(shape), *zip(x.shape, x.strides, strict=True)][len(x.shape) :]
    return x._replace(shape=shape, strides=tuple(0 if n == 1 else stride for n, stride in pairs))


class Builder:
    """Writes to `block`. The scalars that it returns are never written again, so equal ones are shared."""

    def __init__(self) -> None:
        self.block = Block()
        self.births: dict[Buffer, Block] = {}
        self.count = 0
        self.line = ""  # of the user's code, for the reasons of checks

    def emit(self, statement: Statement) -> None:
        """Append a statement."""
        self.count += 1
        if self.count > MOST_STATEMENTS:
            raise TooLong
        self.block.statements.append(statement)

    @contextlib.contextmanager
    def inside(self, block: Block) -> Iterator[None]:
        """Write to another block for a while."""
        outer, self.block = self.block, block
        try:
            yield
        finally:
            self.block = outer

    def branch(self, condition: Ref) -> tuple[Block, Block]:
        """Append an `If`, and return its two blocks."""
        statement = If(self.copy(condition, BOOL))
        self.emit(statement)
        return Block(self.block, statement.then), Block(self.block, statement.otherwise)

    def new(self, shape: Shape, dtype: numpy.dtype, order: Sequence[int] | None = None) -> Ref:
        """Return a buffer that is yet to be written."""
        ref = new_array(shape, dtype, order)
        self.births[ref.buffer] = self.block
        return ref

    def constant(self, data: numpy.ndarray) -> Operand:
        """Return host data as an operand that must not be written to."""
        if not data.ndim:
            return Const(data.tobytes(), data.dtype)
        ref = new_array(data.shape, data.dtype, given=True)
        ref.buffer.data = data.flatten()
        return ref

    def set(self, target: Ref, value: Operand | int, mode: str = "") -> None:
        """Append a cast of a value that fits the target, and lies in another buffer."""
        if not isinstance(value, (Ref, Const)):
            value = Const.of(value, target.dtype)
        if isinstance(value, Ref) and value.shape and value.shape != target.shape:
            value = spread(value, target.shape)
        self.emit(Assign(target, "cast", (value,), mode))

    def copy(self, x: Operand, dtype: numpy.dtype | None = None, order: Sequence[int] | None = None) -> Ref:
        """Return a new array of the same values."""
        if order is None and isinstance(x, Ref) and not x.gathers and 0 not in x.strides:
            order = layout.axis_order(x.strides)
        result = self.new(shape_of(x), dtype or x.dtype, order)
        self.set(result, x)
        return result

    def cast(self, x: Operand, dtype: numpy.dtype) -> Operand:
        """Return an operand in a dtype."""
        if x.dtype == dtype:
            return x
        if isinstance(x, Ref):
            return self.copy(x, dtype)
        return Const.of(x.value if dtype.kind in "bc" else x.value.real, dtype)

    def check(self, failed: Operand, reason: str) -> None:
        """Leave the trip to Python if any element of `failed` is true."""
        if isinstance(failed, Const):
            if failed.value:
                raise Unrollable(reason)
        elif failed.shape:
            self.check(self.reduce("maximum", failed, range(len(failed.shape)), False, BOOL), reason)
        elif self.block.find((Check, failed)) is None:
            self.block.known[Check, failed] = failed
            self.emit(Check(failed, f"{reason} ({self.line})"))

    def common_length(self, a: Length, b: Length) -> Length:
        """Return the length that two axes must both have."""
        if a != b:
            if type(a) is int and type(b) is int:
                raise Unrollable("the shapes of two arrays do not match")
            self.check(self.test("not_equal", a, b), "two arrays differ in length")
        return b if type(b) is int else a

    def broadcast(self, *shapes: Shape) -> Shape:
        """Return the shape that these broadcast to."""
        result: list[Length] = [1] * max(map(len, shapes))
        for shape in shapes:
            for axis, n in enumerate(shape, len(result) - len(shape)):
                if n != 1:
                    result[axis] = n if result[axis] == 1 else self.common_length(result[axis], n)
        return tuple(result)

    def map(self, op: str, args: Sequence[Operand], dtype: numpy.dtype, primitive: Primitive | None = None) -> Ref:
        """Return a formula of operands, which have the dtypes that it computes in."""
        shape = self.broadcast(*map(shape_of, args))
        # A scalar in a buffer with axes, or in the caller's memory, may have changed since it was last read.
        settled = not shape and all(
            isinstance(x, Const) or x.buffer.whole == x and x.buffer in self.births for x in args
        )
        key = (op, tuple(args), dtype, primitive)
        if settled and (known := self.block.find(key)):
            return known
        full = [x for x in args if isinstance(x, Ref) and x.shape == shape and 0 not in x.strides]
        result = self.new(shape, dtype, layout.axis_order(full[0].strides) if full else None)
        stretched = [spread(x, shape) if isinstance(x, Ref) and x.shape and x.shape != shape else x for x in args]
        self.emit(Assign(result, op, tuple(stretched), primitive=primitive))
        if settled:
            self.block.known[key] = result
        return result

    def index(self, op: str, a: Integer | Extent, b: Integer | Extent) -> Integer:
        """Return a formula of two whole numbers that cannot overflow."""
        if isinstance(a, int) and isinstance(b, int):
            return _FOLDED[op](a, b)
        if (op, b) in (("add", 0), ("subtract", 0), ("multiply", 1), ("floor_divide", 1)):
            return a.ref if isinstance(a, Extent) else a
        return self.map(op, (integer(a), integer(b)), INT)

    def test(self, op: str, a: Integer | Extent, b: Integer | Extent) -> Ref:
        """Return a comparison of two whole numbers."""
        return self.map(op, (integer(a), integer(b)), BOOL)

    def position(self, index: Operand, length: Length) -> Integer:
        """Return indices counted from the front of an axis, having checked them."""
        index = self.cast(index, INT)
        found = self.index("wrap", index if isinstance(index, Ref) else int(index.value), length)
        if not (isinstance(found, int) and isinstance(length, int) and 0 <= found < length):
            self.check(self.test("outside", found, length), "an index is out of bounds")
        return found

    def write(self, target: Ref, value: Operand, mode: str = "") -> None:
        """Do `target[...] = value`, reading all of the value first."""
        if isinstance(value, Ref):
            if value == target and not mode:
                return
            extra = len(value.shape) - len(target.shape)
            for axis, n in enumerate(value.shape):
                if n != 1:
                    self.common_length(target.shape[axis - extra] if axis >= extra else 1, n)
            if value.buffer is target.buffer:
                value = self.copy(value)
        self.set(target, value, mode)

    def reduce(self, mode: str, x: Ref, axes: Sequence[int], keepdims: bool, dtype: numpy.dtype) -> Ref:
        """Return the sum, the maximum or the minimum along some axes."""
        result = self.new(tuple(1 if axis in axes else n for axis, n in enumerate(x.shape)), dtype)
        kept = result if keepdims else permuted(result, [a for a in range(len(x.shape)) if a not in axes])
        result.buffer.whole = kept
        for axis in axes if mode != "add" and dtype != BOOL else ():
            self.position(integer(0), x.shape[axis])  # an empty array has no extreme
        self.set(kept, Const.of(_identity(mode, dtype), dtype))
        self.set(spread(result, x.shape), self.cast(x, dtype), mode)
        return kept

    def product(self, a: Ref, b: Ref, dtype: numpy.dtype, multiply: Primitive) -> Ref:
        """Return `a @ b`."""
        if not a.shape or not b.shape:
            raise Unrollable("a scalar has no matrix product")
        left = with_axis(a, 0) if len(a.shape) == 1 else a
        right = with_axis(b, 1) if len(b.shape) == 1 else b
        batch = self.broadcast(left.shape[:-2], right.shape[:-2])
        rows, inner, columns = left.shape[-2], self.common_length(left.shape[-1], right.shape[-2]), right.shape[-1]
        result, domain, count = self.new((*batch, rows, columns), dtype), (*batch, rows, inner, columns), len(batch)
        axes = [*range(count), *[count] * (len(a.shape) > 1), *[count + 1] * (len(b.shape) > 1)]
        result.buffer.whole = permuted(result, axes)
        self.set(result.buffer.whole, 0)
        left, right = (x if x.dtype == dtype else self.copy(x, dtype) for x in (left, right))
        factors = spread(with_axis(left, len(left.shape)), domain), spread(with_axis(right, -2), domain)
        self.emit(Assign(spread(with_axis(result, count + 1), domain), multiply.name, factors, "add", multiply))
        return result.buffer.whole

    def picked(self, x: Ref, indices: Sequence[Operand]) -> Ref:
        """Return `x[indices]`, for integer arrays into its leading axes, as a view for one statement."""
        count = len(indices)
        lead, rest = self.broadcast(*map(shape_of, indices)), x.shape[count:]
        offset, terms = x.offset, list(x.terms)
        for index, length, stride in zip(indices, x.shape, x.strides, strict=False):
            found = self.position(index, length)
            if isinstance(found, int):
                offset += found * stride
                continue
            if found.shape:
                found = found._replace(shape=lead + rest, strides=spread(found, lead).strides + (0,) * len(rest))
            terms.append((found, stride))
        return Ref(x.buffer, offset, lead + rest, (0,) * len(lead) + x.strides[count:], x.dtype, tuple(terms))


def _identity(mode: str, dtype: numpy.dtype) -> float:
    if mode == "add" or dtype == BOOL:
        return mode == "minimum"
    if dtype.kind == "f":
        return math.inf if mode == "minimum" else -math.inf
    return numpy.iinfo(dtype).max if mode == "minimum" else numpy.iinfo(dtype).min
