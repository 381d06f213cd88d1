"""Primitive calls and writes as nodes that kernels can run. None means that only NumPy can."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy

from minipy.autodiff.kinds import OPAQUE
from minipy.autodiff.primitive import Primitive, fill
from minipy.autodiff.writes import gather
from minipy.basics import layout
from minipy.basics.layout import Geometry, Shape
from minipy.compiler.graph.formulas import COMPARISONS, FORMULAS, ON_BOOLEANS, REDUCTIONS, formula_of
from minipy.compiler.graph.nodes import (
    BOOL,
    NATIVE,
    Const,
    Graph,
    GraphNode,
    Kind,
    Operand,
    View,
    broadcast,
    covers,
    dense,
    is_aligned,
    same_places,
    size_of,
    stretched,
)
from minipy.numpy._linalg.norms import LENGTH
from minipy.numpy._linalg.products import MATMUL

_LARGEST_UNROLLED_POWER = 16


class Traced(NamedTuple):
    """An operand as the graph knows it, and as NumPy saw it, for its shape and its part in promotion."""

    operand: Operand
    seen: Any

    @property
    def shape(self) -> Shape:
        return getattr(self.seen, "shape", ())


class Abilities(NamedTuple):
    """What a target's kernels can do beyond the common set."""

    matmul: bool
    ordered_scatter: bool
    native_steps: bool = False
    tiles: bool = False


def _cast(x: Operand, dtype: numpy.dtype) -> Operand:
    return Const.of(x.value, dtype) if type(x) is Const and x.dtype != dtype else x


def _castable(source: numpy.dtype, target: numpy.dtype) -> bool:
    """Tell whether C++ converts as NumPy does. From floats out of range, it does for wide signed integers."""
    return source.kind != "f" or target.kind in "bf" or (target.kind == "i" and target.itemsize >= 4)


def _before_widening(x: Operand) -> Operand:
    """Return the float32 array that `x` is a float64 copy of, if it is one. A reader can convert as it goes."""
    if type(x) is View and x.node.op == "cast" and x.dtype == "f8" and same_places(x.where, x.node.where):
        (source,) = x.node.args
        if type(source) is View and source.dtype == "f4":
            return source
    return x


def _has_exact_reciprocal(x: Const) -> bool:
    fraction, exponent = math.frexp(x.value)
    return abs(fraction) == 0.5 and abs(exponent) < numpy.finfo(x.dtype).maxexp - 2


class Lowering:
    """Adds nodes to a graph, for one target."""

    def __init__(self, graph: Graph, abilities: Abilities) -> None:
        self.graph, self.abilities = graph, abilities
        self.expects_finite = True  # until a rule's product meets inf or NaN; NumPy does the later ones

    def call(
        self, primitive: Primitive, operands: Sequence[Traced], params: dict[str, Any], out: Geometry
    ) -> GraphNode | None:
        """Return the node of a primitive's result."""
        if OPAQUE in primitive.kind or out.dtype not in NATIVE or any(x.operand.dtype not in NATIVE for x in operands):
            return None
        if primitive.function is fill.function:
            source = operands[0].operand
            return self.graph.copy(_cast(source, out.dtype), out) if _castable(source.dtype, out.dtype) else None
        if formula := formula_of(primitive):
            return None if params else self._pointwise(formula, operands, out)
        if 0 in out.shape or any(0 in x.shape for x in operands):
            return None
        if primitive in REDUCTIONS:
            return self._reduce(REDUCTIONS[primitive], operands[0], params["axis"], params["keepdims"], out)
        if primitive is MATMUL:
            return self._matmul(operands[0], operands[1], out, params.get("chained", False))
        if primitive is LENGTH:
            return self._norm(operands[0], params["axis"], out)
        if primitive is gather:
            return self._gather(operands[0], operands[1:], out)
        return None

    def _pointwise(self, name: str, operands: Sequence[Traced], out: Geometry) -> GraphNode | None:
        compute = out.dtype
        if name in COMPARISONS:
            compute = numpy.result_type(*(x.seen for x in operands))
            if compute not in NATIVE or not _compares_exactly(operands, compute):
                return None
        elif compute == BOOL:
            name = ON_BOOLEANS.get(name, name)
        args = [_cast(x.operand, compute) for x in operands]
        if compute.kind in "iu" and not all(numpy.can_cast(x.dtype, compute) for x in args[name == "where" :]):
            return None  # NumPy 1 narrowed a scalar because of its value, and the next call's may not fit
        if name == "power" and type(args[1]) is Const and compute != BOOL:
            power = self._constant_power(args[0], float(args[1].value), out, not operands[1].shape)
            if power is not None:
                return power
        if compute.kind not in FORMULAS[name].kinds:
            return None
        if name == "where":
            args[0] = _cast(operands[0].operand, BOOL)
        if name in ("multiply", "chain"):
            for factor, other in (args, args[::-1]):
                if type(factor) is Const and factor.value == 1:
                    return self.graph.copy(other, out)
                if type(factor) is Const and 0 < abs(factor.value) < math.inf:
                    name = "multiply"
        elif name == "chain_over" and type(args[1]) is Const and 0 < abs(args[1].value) < math.inf:
            name = "divide"
        if name == "divide" and type(args[1]) is Const and _has_exact_reciprocal(args[1]):
            name, args[1] = "multiply", Const.of(1 / args[1].value, compute)
        return self.graph.map(name, args, out, compute)

    def _constant_power(self, x: Operand, exponent: float, out: Geometry, is_scalar: bool) -> GraphNode | None:
        graph = self.graph
        if exponent == 0.5 and is_scalar and out.shape:  # as in NumPy; the two differ at -inf
            return graph.map("sqrt", (x,), out)
        halves = exponent % 1 == 0.5
        exponent *= 1 + halves
        if not (exponent.is_integer() and 0 < abs(exponent) <= _LARGEST_UNROLLED_POWER):
            return None
        if halves:
            x = View(graph.map("root", (x,), out), out)
        if exponent < 0:
            x = View(graph.map("reciprocal", (x,), out), out)
        result = x
        for bit in bin(int(abs(exponent)))[3:]:
            result = View(graph.map("square", (result,), out), out)
            if bit == "1":
                result = View(graph.map("multiply", (result, x), out), out)
        return graph.copy(result, out)

    def _reduce(self, op: str, x: Traced, axis: Shape | None, keepdims: bool, out: Geometry) -> GraphNode | None:
        if not _castable(x.operand.dtype, out.dtype) or (out.dtype == BOOL and op in ("sum", "prod")):
            return None
        axes = range(len(x.shape)) if axis is None else axis
        kept = iter(out.strides)
        strides = tuple((next(kept) * 0 if keepdims else 0) if a in axes else next(kept) for a in range(len(x.shape)))
        return self._reduction(op, x.operand, Geometry(0, x.shape, strides, out.dtype))

    def _reduction(self, op: str, x: Operand, where: Geometry) -> GraphNode:
        """`where` has the operand's shape, with stride 0 along the axes to reduce."""
        if all(stride or n == 1 for n, stride in zip(where.shape, where.strides, strict=True)):
            return self.graph.copy(_cast(x, where.dtype), where)
        return self.graph.pure(Kind.REDUCE, op, (_cast(x, where.dtype),), where)

    def _norm(self, x: Traced, axis: Shape | None, out: Geometry) -> GraphNode | None:
        source = self._as_view(x)
        terms = dense(x.shape, out.dtype, layout.axis_order(source.where.strides))
        squares = Traced(View(self.graph.map("square", (source,), terms), terms), x.seen)
        total = self._reduce("sum", squares, axis, False, out)
        return total and self.graph.map("sqrt", (View(total, out),), out)

    def _as_view(self, x: Traced) -> View:
        operand = x.operand
        return operand if type(operand) is View else self.graph.materialized(operand, x.shape, operand.dtype)

    def _matmul(self, left: Traced, right: Traced, out: Geometry, chained: bool) -> GraphNode | None:
        if out.dtype.kind != "f":
            return None
        a, b, shape, strides = self._as_view(left), self._as_view(right), list(out.shape), list(out.strides)
        if len(right.shape) == 1:
            b, shape, strides = _with_axis(b, 1), [*shape, 1], [*strides, 0]
        if len(left.shape) == 1:
            a = _with_axis(a, 0)
            shape.insert(-1, 1)
            strides.insert(-1, 0)
        c = Geometry(0, tuple(shape), tuple(strides), out.dtype)
        inner = a.where.shape[-1]
        if 1 in (inner, *shape[-2:]):
            return self._multiply_and_sum(a, b, c, "chain" if chained else "multiply")
        if not self.abilities.matmul or (chained and not self.expects_finite):
            return None
        if not blas_layout(c) or blas_layout(c)[0]:  # type: ignore[index]
            return None
        a, b = (self._for_blas(x, out.dtype) for x in (a, b))
        batch = c.shape[:-2]
        args = tuple(stretched(x, batch + x.where.shape[-2:]) for x in (a, b))
        if chained and size_of(a.where) + size_of(b.where) <= 2 * size_of(c):
            self._require_finite(a)
            self._require_finite(b)
            chained = False
        product = self.graph.pure(Kind.MATMUL, "matmul", args, c)
        if chained:
            self._require_finite(View(product, out))
        return product

    def _require_finite(self, x: View) -> None:
        """Guard a rule's product, since BLAS makes NaN of a zero times inf or NaN.

        Either the operands or the result can tell. Each is read in the order of its memory, so that the check joins
        the kernel beside it, and products that share an operand share its check.
        """
        order = layout.axis_order(x.where.strides)
        shape, strides = (tuple(sizes[axis] for axis in order) for sizes in (x.where.shape, x.where.strides))
        x = View(x.node, x.where._replace(shape=shape, strides=strides))
        if covers(x.where, x.node.nbytes) and covers(x.node.where, x.node.nbytes) and x.node.where.dtype == x.dtype:
            x = x.node.view
        where = dense(x.where.shape, BOOL, layout.axis_order(x.where.strides))
        self.graph.pure(Kind.CHECK, "check", (View(self.graph.map("nonfinite", (x,), where, x.dtype), where),), where)

    def _multiply_and_sum(self, a: View, b: View, c: Geometry, op: str) -> GraphNode:
        """Do a product with a vector in a kernel, where it is threaded and fuses with its neighbours."""
        inner, n = a.where.shape[-1], len(c.shape)
        shape = (*c.shape[:-1], inner, c.shape[-1])
        factors = [
            stretched(_with_axis(a, len(a.where.shape)), shape),
            stretched(_with_axis(b, len(b.where.shape) - 2), shape),
        ]
        matrix: Any = factors[0 if c.shape[-1] == 1 else 1]
        order = (
            range(n + 1)
            if inner == 1
            else (*range(n - 2), *(n - 2 + i for i in layout.axis_order(matrix.where.strides[-3:])))
        )
        terms = dense(shape, c.dtype, order)
        total = Geometry(0, shape, (*c.strides[:-1], 0, c.strides[-1]), c.dtype)
        if inner == 1:
            return self.graph.map(op, factors, total)
        return self._reduction("sum", View(self.graph.map(op, factors, terms), terms), total)

    def _for_blas(self, x: View, dtype: numpy.dtype) -> View:
        return x if x.dtype == dtype and blas_layout(x.where) else self.graph.materialized(x, x.where.shape, dtype)

    def _indexed(self, where: Geometry, index: Sequence[Traced]) -> tuple[Geometry, list[Operand], Any] | None:
        """Return the view at position zero and the index arrays, over the selection, and the axes they index."""
        count = len(index)
        lead, rest = numpy.broadcast_shapes(*(i.shape for i in index)), where.shape[count:]
        shape = lead + rest
        if 0 in shape or 0 in where.shape or any(i.operand.dtype not in NATIVE for i in index):
            return None
        positions: list[Operand] = []
        for x in (i.operand for i in index):
            if type(x) is View:
                spread = broadcast(x.where, lead)
                x = View(x.node, spread._replace(shape=shape, strides=spread.strides + (0,) * len(rest)))
            positions.append(x)
        origin = Geometry(where.offset, shape, (0,) * len(lead) + where.strides[count:], where.dtype)
        return origin, positions, tuple(zip(where.shape[:count], where.strides[:count], strict=True))

    def _gather(self, x: Traced, index: Sequence[Traced], out: Geometry) -> GraphNode | None:
        source = self._as_view(x)
        indexed = self._indexed(source.where, index)
        if indexed is None:
            return None
        origin, positions, axes = indexed
        return self.graph.pure(Kind.GATHER, "gather", (View(source.node, origin), *positions), out, axes)

    def write(
        self, node: GraphNode, where: Geometry, value: Traced, index: Sequence[Traced], accumulate: bool
    ) -> GraphNode | None:
        """Return the version of `node` after a write to its part `where`."""
        graph, x = self.graph, value.operand
        if where.dtype not in NATIVE or x.dtype not in NATIVE or not _castable(x.dtype, where.dtype):
            return None
        if not is_aligned(where):
            return None
        if (
            where.dtype.kind in "iu"
            and not value.shape
            and not numpy.can_cast(x.dtype, where.dtype)
            and type(x) is View
        ):
            return None  # NumPy raises for a scalar that does not fit
        if accumulate and numpy.result_type(where.dtype, value.seen) != where.dtype:
            return None
        x = _cast(x, where.dtype)
        if index:
            indexed = self._indexed(where, index)
            atomic = accumulate and where.dtype.kind == "f"
            if indexed is None or not (self.abilities.ordered_scatter or atomic):
                return None
            origin, positions, axes = indexed
            args = (stretched(_before_widening(x), origin.shape), *positions)
            return graph.add(Kind.SCATTER, "add" if accumulate else "assign", args, origin, axes, previous=node)
        return graph.accumulate(node, where, x) if accumulate else graph.write(node, where, x)


def _compares_exactly(operands: Sequence[Traced], compute: numpy.dtype) -> bool:
    """NumPy compares integers exactly even where no dtype holds both."""
    if all(x.operand.dtype.kind in "iu" for x in operands) and compute.kind == "f":
        return False
    return compute.kind == "f" or all(
        type(x.operand) is View or int(_cast(x.operand, compute).value) == int(x.operand.value)  # type: ignore[union-attr]
        for x in operands
    )


def _with_axis(x: View, position: int) -> View:
    offset, shape, strides, dtype = x.where
    shape, strides = (*shape[:position], 1, *shape[position:]), (*strides[:position], 0, *strides[position:])
    return View(x.node, Geometry(offset, shape, strides, dtype))


def blas_layout(where: Geometry) -> tuple[bool, int] | None:
    """Return whether a stack of matrices is transposed and its leading dimension, or None if BLAS cannot read it."""
    (rows, columns), (down, across), size = where.shape[-2:], where.strides[-2:], where.dtype.itemsize
    if across == size and down >= columns * size:
        return False, down // size
    if down == size and across >= rows * size:
        return True, across // size
    return None
