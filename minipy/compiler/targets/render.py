"""The part of a kernel's text that C++ and CUDA share: its declarations and its statements.

Only operation names from a fixed table and numbers reach the text, never anything that a user wrote.
"""

from collections.abc import Container, Iterable, Iterator
from importlib import resources
from typing import Any

import numpy

from minipy.compiler.graph.formulas import FORMULAS, OVERFLOWING
from minipy.compiler.schedule.kernel import FAILED, ONE, ZERO, Specialized, Statement

TYPES = """typedef signed char i8; typedef short i16; typedef int i32; typedef long long i64;
typedef unsigned char u8; typedef unsigned short u16; typedef unsigned u32; typedef unsigned long long u64;
typedef float f32; typedef double f64;"""


def header(name: str = "formulas.h") -> str:
    """Return a file of C++ from this folder; by default, the definitions that formulas use."""
    return resources.files(__package__).joinpath(name).read_text()


def type_name(dtype: numpy.dtype) -> str:
    """Return the C++ type of a value."""
    return "bool" if dtype.kind == "b" else f"{dtype.kind}{8 * dtype.itemsize}"


def _memory_type(dtype: numpy.dtype) -> str:
    return "u8" if dtype.kind == "b" else type_name(dtype)


class Text:
    """Writes one kernel. A target's subclass supplies the loops, in which the indices are `i0`, `i1`, ..."""

    def __init__(self, specialized: Specialized) -> None:
        self.specialized, self.kernel = specialized, specialized.kernel
        self.statements = self.kernel.statements
        self.rank = len(self.kernel.reduced)
        self.checks = any(s.op in ("check", "position") for s in self.statements)
        self.stages = range(max(s.stage for s in self.statements) + 1)
        self.carried = sorted(
            {
                position
                for s in self.statements
                for position in s.operands
                if self._per_point(self.statements[position]) and self.statements[position].stage != s.stage
            }
        )
        """Values of one pass over a row that a later pass needs."""

    @staticmethod
    def _per_point(statement: Statement) -> bool:
        return not statement.per_row and statement.op not in ("number", "reduce")

    def declarations(self) -> Iterator[str]:
        """Yield the numbers `n*`, the pointers `p*` and the constants."""
        first = 2 * len(self.kernel.pointers)
        varying = {position: first + k for k, position in enumerate(self.specialized.varying)}
        for position, value in enumerate(self.specialized.numbers):
            literal = f"{value}LL" if value > -(2**63) else "(-9223372036854775807LL - 1)"
            yield f"const i64 n{position} = {f'a[{varying[position]}]' if position in varying else literal};"
        for k, pointer in enumerate(self.kernel.pointers):
            kind = _memory_type(pointer.dtype)
            yield f"{kind}* const p{k} = ({kind}*)(table[a[{2 * k}]] + a[{2 * k + 1}]);"
        for position, s in enumerate(self.statements):
            if s.op == "number":
                value_text = f"from_bits(n{s.number})" if s.dtype.kind == "f" else f"n{s.number}"
                yield f"const {type_name(s.dtype)} v{position} = {type_name(s.dtype)}({value_text});"
        if self.checks:
            yield "int bad = 0;"

    def report(self) -> Iterator[str]:
        """Yield the last lines."""
        if self.checks:
            yield f"if (bad) table[{FAILED}] = 1;"

    def element(self, k: Any, *more: str) -> str:
        """Return the element of pointer `k` at the present point."""
        pointer = self.kernel.pointers[k]
        indices = [*(f"i{axis}" for axis in range(self.rank)), "chunk"]
        pairs = zip(indices, (*pointer.strides, pointer.chunk_stride), strict=True)
        terms = [i if stride == ONE else f"{i} * n{stride}" for i, stride in pairs if stride != ZERO]
        return f"p{k}[{' + '.join([*terms, *more]) or 0}]"

    def reductions(self, stage: int) -> list[tuple[int, Statement]]:
        """Return the reductions of one stage, with their positions."""
        return [(k, s) for k, s in enumerate(self.statements) if s.op == "reduce" and s.stage == stage]

    def accumulator(self, s: Statement) -> str:
        """Return the type that a reduction runs in. A long float32 sum would drift from NumPy's pairwise one."""
        if s.dtype.kind == "b":
            return "i32"
        wide = s.how == "sum" and s.dtype.kind == "f" and not self.kernel.rows
        return "f64" if wide else type_name(s.dtype)

    @staticmethod
    def identity(s: Statement, kind: str) -> str:
        """Return the value that a reduction starts from."""
        if s.how in ("sum", "prod") or s.dtype.kind == "b":
            return f"{kind}({int(s.how in ('prod', 'min'))})"
        if s.dtype.kind == "f":
            return f"{'-' * (s.how == 'max')}infinity<{kind}>()"
        limits = numpy.iinfo(s.dtype)
        return f"{kind}({limits.max}ULL)" if s.how == "min" else f"{kind}(~{kind}({limits.max}ULL))"

    @staticmethod
    def combine(how: str, a: str, b: str) -> str:
        """Return two values of one type joined by a reduction. The caller converts the result back to that type."""
        op = {"sum": "add", "prod": "multiply", "max": "maximum", "min": "minimum"}[how]
        return FORMULAS[op].text.format(*(f"wrapping({x})" if op in OVERFLOWING else x for x in (a, b)))

    def value(self, position: int, dtype: numpy.dtype) -> str:
        """Return the value of a statement, cast to `dtype`."""
        own, kind = self.statements[position].dtype, type_name(dtype)
        if own.kind == "b" and dtype.kind == "f":  # g++ does not vectorise the conversion
            return f"pick(v{position}, {kind}(1), {kind}(0))"
        return f"v{position}" if own == dtype else f"{kind}(v{position})"

    def body(self, stage: int, per_row: bool, slot: str = "", among: Container[int] | None = None) -> Iterator[str]:
        """Yield the statements of one stage that run for each point, or once for each row.

        `slot` is where this point keeps its values in the arrays `carry*`. `among` limits it to some positions.
        """
        chosen = [
            (position, s)
            for position, s in enumerate(self.statements)
            if s.stage == stage and s.per_row == per_row and s.op != "number" and (among is None or position in among)
        ]
        if not per_row:
            for position in sorted({k for _, s in chosen for k in s.operands if k in self.carried}):
                if self.statements[position].stage != stage:
                    yield f"const {type_name(self.statements[position].dtype)} v{position} = carry{position}[{slot}];"
        for position, s in chosen:
            yield from self._statement(position, s)
            if position in self.carried:
                yield f"carry{position}[{slot}] = v{position};"

    def carry_arrays(self, length: int | str) -> Iterator[str]:
        """Yield the declarations of the arrays `carry*`."""
        for position in self.carried:
            yield f"{_memory_type(self.statements[position].dtype)} carry{position}[{length}];"

    def _statement(self, position: int, s: Statement) -> Iterator[str]:
        kind = type_name(s.dtype)
        if s.op == "load":
            yield f"const {kind} v{position} = {self.element(s.pointer)};"
        elif s.op == "store":
            yield self.store(s, f"{self.element(s.pointer)} = {self.value(s.operands[0], s.dtype)};")
        elif s.op == "check":
            yield f"bad |= v{s.operands[0]};"
        elif s.op == "reduce":
            yield from self.accumulate(position, s, self.value(s.operands[0], s.dtype))
        elif s.op == "position":
            index, length = self.index(f"i64(v{s.operands[0]})"), f"n{s.number}"
            yield f"const i64 j{position} = {index} + pick({index} < 0, {length}, i64(0));"
            yield f"const bool inside{position} = u64(j{position}) < u64({length});"
            yield f"bad |= !inside{position};"
            yield f"const i64 v{position} = pick(inside{position}, j{position}, i64(0)) * n{s.number + 1};"
        elif s.op in ("gather", "scatter"):
            element = self.element(s.pointer, *(f"v{k}" for k in s.operands[-s.indices :]))
            if s.op == "gather":
                yield f"const {kind} v{position} = {element};"
            else:
                yield self.scatter(s, element, self.value(s.operands[0], s.dtype))
        else:
            operands = [self.value(k, s.compute) for k in s.operands]
            if s.op == "where":
                operands[0] = self.value(s.operands[0], numpy.dtype(bool))
            elif s.op in OVERFLOWING and s.compute.kind in "iu":
                operands = [f"wrapping({x})" for x in operands]
            formula = FORMULAS[s.op].text.format(*operands, T=type_name(s.compute))
            yield f"const {kind} v{position} = {kind}({formula});"

    def index(self, value: str) -> str:
        """Return an index as a gather or a scatter takes it."""
        return value

    def store(self, s: Statement, line: str) -> str:
        """Return the line of a store."""
        return line

    def scatter(self, s: Statement, element: str, value: str) -> str:
        """Return the line that writes `value` to an indexed `element`."""
        if s.how != "assign":
            value = f"{type_name(s.dtype)}({self.combine('sum', element, value)})"
        return f"{element} = {value};"

    def accumulate(self, position: int, s: Statement, value: str) -> Iterator[str]:
        """Yield the lines that take one value into a reduction."""
        raise NotImplementedError


def indented(lines: Iterable[str]) -> str:
    """Return lines as text, indented by their braces."""
    depth, result = 0, []
    for line in lines:
        depth -= line.startswith("}")
        result.append("  " * depth + line)
        depth += line.endswith("{")
    return "\n".join(result) + "\n"
