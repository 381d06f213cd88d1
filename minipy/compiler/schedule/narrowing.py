"""Leaving out the last columns of a tile, where a mask makes them count for nothing.

Nothing here knows a mask. Where an operand ends in a run of one value, the tile is first computed without those
columns. Bounds on what they would have held then have to prove that every sum gets only zeros from them, and that no
maximum lies among them. If they do not, the tile is computed again in full. `targets/bounds.h` checks the proof.
"""

import enum
import math
import struct
from collections.abc import Mapping
from typing import NamedTuple

import numpy

from minipy.compiler.graph.nodes import BOOL, Const, GraphNode, Kind, Operand, View
from minipy.compiler.graph.sweeps import Tile

_BOUNDED = (BOOL, numpy.dtype("f4"), numpy.dtype("f8"))
_NARROWEST = 128  # columns

Rule = enum.IntEnum(  # type: ignore[misc]
    "Rule",
    "unknown number each_row columns factor packed product is_zero is_finite at_most cast negative add subtract "
    "multiply divide chain chain_over maximum exp expit tanh where equal reaches nonfinite logical_not logical_and",
    start=0,
)
"""How a line of a proof comes about, as bounds.h lists them: from memory, as a claim to check, or by a formula."""


class Line(NamedTuple):
    """Bounds that are rounded to floats of `size` bytes. Operands are earlier lines, except in those from memory."""

    rule: int
    size: int = 8
    operands: tuple[int, ...] = ()
    source: GraphNode | None = None


class Proof(NamedTuple):
    """The step of a tile that comes ahead of all that cannot be undone."""

    places: list[tuple[GraphNode, int]]
    lines: list[Line]


def width_of(tile: Tile) -> int:
    """Return the columns of a tile that may be narrowed, or 0: products, work on whole rows, and products again."""
    kinds = "".join("k" if x.kind is not Kind.MATMUL else "e" if x in tile.outside else "s" for x in tile.nodes)
    steps = [node for node in tile.nodes if node.kind is not Kind.MATMUL]
    rests = {tuple(n for n in node.where.shape[1:] if n > 1) for node in steps} - {()}
    if set(kinds.lstrip("s").rstrip("e")) != {"k"} or len(rests) != 1 or len(rest := rests.pop()) != 1:
        return 0
    for node in tile.nodes:
        if node.kind is Kind.MATMUL:
            a, b = (x.node in tile.outside for x in node.args)
            large = node.args[0].where.shape if node in tile.outside else node.where.shape
            if not b or a == (node in tile.outside) or sorted(large) != sorted((steps[0].where.shape[0], *rest)):
                return 0
        elif not node.where.strides[0] or (node in tile.outside and _across(node.view)) or len(node.where.shape) < 2:
            return 0
    has_mask = any(
        type(x) is View and x.node.kind is Kind.INPUT and x.dtype in _BOUNDED and _across(x) == x.dtype.itemsize
        for node in steps
        for x in node.args
    )
    return rest[0] if has_mask and rest[0] >= _NARROWEST else 0


def _across(x: View) -> int:
    """Return the stride along the columns."""
    return sum(stride for n, stride in zip(x.where.shape[1:], x.where.strides[1:], strict=True) if n > 1)


def _is_wide(node: GraphNode) -> bool:
    return math.prod(node.where.shape[1:]) > 1


def keep_rows(tile: Tile) -> None:
    """Have the values of each row stored, for the proof to read."""
    for node in tile.nodes:
        if node.kind is Kind.REDUCE or (node.kind is Kind.MAP and not _is_wide(node)):
            node.stored = True


class _Prover:
    def __init__(self) -> None:
        self.lines: list[Line] = []
        self.values: dict[GraphNode, int] = {}

    def add(self, rule: int, *operands: int, size: int = 8, source: GraphNode | None = None) -> int:
        line = Line(rule, size, operands, source)
        if line not in self.lines:
            self.lines.append(line)
        return self.lines.index(line)

    def operand(self, x: Operand) -> int:
        if type(x) is View and x.node in self.values:
            return self.values[x.node]
        if x.dtype not in _BOUNDED:
            return self.add(Rule.unknown)
        if isinstance(x, Const):
            return self.add(Rule.number, struct.unpack("q", struct.pack("d", x.value))[0])
        rule = Rule.each_row if x.node.kind is not Kind.INPUT else Rule.columns
        return self.add(rule, x.where.strides[0], _across(x), size=x.dtype.itemsize, source=x.node)

    def formula(self, node: GraphNode) -> int:
        if node.op not in Rule.__members__ or node.info not in _BOUNDED or (node.info == BOOL and node.op == "add"):
            return self.add(Rule.unknown)
        size = node.info.itemsize
        sizes = [1 if node.op == "where" and not k else size for k in range(len(node.args))]
        operands = [self.add(Rule.cast, self.operand(x), size=n) for x, n in zip(node.args, sizes, strict=True)]
        return self.add(Rule[node.op], *operands, size=size)


def proof_of(tile: Tile, packed: Mapping[GraphNode, GraphNode]) -> Proof:
    """Return the proof for a tile that has a width. `packed` has the copy of each product's second factor."""
    prover = _Prover()
    for node in tile.nodes:
        size = node.where.dtype.itemsize
        if node.kind is Kind.MATMUL:
            a, b = node.args[0], prover.add(Rule.packed, source=packed[node])
            if node in tile.outside:
                prover.add(Rule.is_zero, prover.values[a.node])
                prover.add(Rule.is_finite, b)
            else:
                left = prover.add(Rule.factor, *a.where.strides, a.where.shape[1], size=size, source=a.node)
                prover.values[node] = prover.add(Rule.product, left, b, a.where.shape[1], size=size)
        elif not _is_wide(node):
            continue
        elif node.kind is Kind.MAP:
            prover.values[node] = prover.formula(node)
        elif node.kind is Kind.CHECK or node.op == "sum":
            prover.add(Rule.is_zero, prover.operand(node.args[0]))
        elif node.op == "max" and node.args[0].dtype == node.where.dtype:
            prover.add(Rule.at_most, prover.operand(node.args[0]), prover.operand(node.view))
        else:
            prover.add(Rule.is_zero, prover.add(Rule.unknown))
    return Proof([(line.source, 0) for line in prover.lines if line.source is not None], prover.lines)
