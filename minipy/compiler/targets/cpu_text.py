"""Kernels as C++ that vectorises."""

import functools
import math
from collections.abc import Iterator, Sequence

from minipy.compiler.graph.formulas import LIBM_BINARY, LIBM_UNARY
from minipy.compiler.schedule.fuse import LONGEST_ROW
from minipy.compiler.schedule.kernel import ZERO, Statement
from minipy.compiler.targets import render
from minipy.compiler.targets.render import type_name
from minipy.native.runtime import vector_library

_SHORT = 4
_CLAUSES = {"sum": "+", "prod": "*", "max": "max", "min": "min"}

# `pick` works on bits. From `?:` the compiler makes branches, threads them together, and cannot vectorise.
_BITS = """template <class To, class From>
INLINE To recast(From x) { To y; __builtin_memcpy(&y, &x, sizeof y); return y; }
INLINE f64 from_bits(i64 bits) { return recast<f64>(bits); }
template <class T> INLINE T pick(bool c, T a, T b) { const T mask = -T(c); return (a & mask) | (b & ~mask); }
INLINE bool pick(bool c, bool a, bool b) { return (c & a) | (!c & b); }
INLINE f32 pick(bool c, f32 a, f32 b) { return recast<f32>(pick(c, recast<i32>(a), recast<i32>(b))); }
INLINE f64 pick(bool c, f64 a, f64 b) { return recast<f64>(pick(c, recast<i64>(a), recast<i64>(b))); }"""

# Clang ignores the `simd` attribute. It has a list of its own, which applies only to built-in functions.
_CLANG_VECTORS = ("exp", "log", "sin", "cos", "pow")
_VECTOR_CALL = """#ifdef __clang__
#define VECTOR(name) __builtin_##name
#else
#define VECTOR(name) name
#endif"""


@functools.cache
def prelude() -> str:
    """Return what precedes the kernels.

    It includes no system header: that halves the compile time, and with <cmath> the compiler silently
    leaves loops that call `exp` scalar.
    """
    lines = ["#define INLINE static inline __attribute__((always_inline))", render.TYPES]
    lines += (_BITS, _VECTOR_CALL)
    for kind, suffix, lanes in (("f32", "f", 8), ("f64", "", 4)):
        for names, arity in ((LIBM_UNARY, 1), (LIBM_BINARY, 2)):
            parameters, arguments = ", ".join(f"{kind} {x}" for x in "xy"[:arity]), ", ".join("xy"[:arity])
            for name in names.values():
                vector = hasattr(vector_library(), f"_ZGVdN{lanes}{'v' * arity}_{name}{suffix}")
                attributes = 'const, simd("notinbranch")' if vector else "const"
                lines.append(f'extern "C" {kind} {name}{suffix}({parameters}) noexcept __attribute__(({attributes}));')
                callee = f"VECTOR({name}{suffix})" if vector and name in _CLANG_VECTORS else name + suffix
                lines.append(f"INLINE {kind} m_{name}({parameters}) {{ return {callee}({arguments}); }}")
        for name in ("sqrt", "floor", "ceil", "trunc", "rint", "fabs"):
            lines.append(f"INLINE {kind} m_{name}({kind} x) {{ return __builtin_{name}{suffix}(x); }}")
        lines.append(f"INLINE {kind} m_copysign({kind} x, {kind} y) {{ return __builtin_copysign{suffix}(x, y); }}")
    return "\n".join(lines) + "\n" + render.header() + render.header("extremes.h")


class CpuText(render.Text):
    """A function that does one chunk of the outermost loop."""

    def function(self, name: str) -> str:
        """Return the kernel's text."""
        return render.indented(self._lines(name))

    def _lines(self, name: str) -> Iterator[str]:
        yield f'extern "C" void {name}(i64* table, const i64* a, i64 chunk) {{'
        yield from self.declarations()
        if self.checks:
            yield 'i64 zero = 0; asm("" : "+r"(zero));'
        if not self.rank:
            yield from self.body(0, per_row=False)
        else:
            yield "WIDE_MATH"
            # In a single loop, chunks start on whole vectors.
            mask, chunks = " & ~63LL" * (self.rank == 1), f"n{self.rank}"
            yield f"const i64 begin = {chunks} == 1 ? 0 : (n0 * chunk / {chunks}){mask};"
            yield f"const i64 end = {chunks} == 1 || chunk + 1 == {chunks} ? n0 : (n0 * (chunk + 1) / {chunks}){mask};"
            yield from self._rows() if self.kernel.rows else self._nest()
        yield from self.report()
        yield "}"

    def index(self, value: str) -> str:
        # If g++ 12 can see that an index is a comparison, its vector gather uses the mask, in which true is -1.
        return f"({value} ^ zero)"

    @staticmethod
    def _loop(axis: int) -> str:
        start, stop = (0, f"n{axis}") if axis else ("begin", "end")
        return f"for (i64 i{axis} = {start}; i{axis} < {stop}; ++i{axis}) {{"

    def _start(self, stage: int) -> Iterator[str]:
        for k, s in self.reductions(stage):
            yield f"{self.accumulator(s)} r{k} = {self.identity(s, self.accumulator(s))};"
            if self._watches_nan(s):
                yield f"{self._flag(s)} nan{k} = 0;"

    @staticmethod
    def _watches_nan(s: Statement) -> bool:
        return s.how in ("max", "min") and s.dtype.kind == "f"  # a vector maximum skips NaN

    @staticmethod
    def _flag(s: Statement) -> str:
        return f"i{8 * s.dtype.itemsize}"

    def _total(self, k: int, s: Statement) -> str:
        kind = type_name(s.dtype)
        return f"(nan{k} ? {kind}(from_bits(0x7ff8000000000000LL)) : r{k})" if self._watches_nan(s) else f"{kind}(r{k})"

    @property
    def _short(self) -> bool:
        """Whether the innermost loop is too short for vectors, as over x, y and z. It is then unrolled."""
        last = self.rank - 1
        return last > 0 and self.specialized.largest[last] <= _SHORT and last not in self.specialized.varying

    def _vector_pragma(self, reductions: Sequence[tuple[int, Statement]] = ()) -> str:
        clauses = ["reduction(|:bad)"] * self.checks
        for k, s in reductions:
            clauses += [f"reduction({_CLAUSES[s.how]}:r{k})"] + [f"reduction(|:nan{k})"] * self._watches_nan(s)
        return " ".join(["#pragma omp simd", *clauses])

    def _innermost(self, stage: int, slot: str = "") -> Iterator[str]:
        if self._short:
            for position in range(self.specialized.largest[-1]):
                yield from ("{", f"const i64 i{self.rank - 1} = {position};", *self.body(stage, False, slot), "}")
            return
        fixed = self._invariant()
        yield "{"
        yield from self.body(stage, per_row=False, among=fixed)
        if not self.kernel.ordered or self._scatters_a_row(fixed):
            reductions = self.reductions(stage) if self.kernel.reduced[-1] else []
            pragma = self._vector_pragma(reductions)
            # Clang starts a vector maximum at the lowest finite value, and so loses -inf.
            extremes = any(self._watches_nan(s) for _, s in reductions)
            yield from ("#ifndef __clang__", pragma, "#endif") if extremes else (pragma,)
        yield self._loop(self.rank - 1)
        yield from self.body(stage, per_row=False, slot=slot, among=set(range(len(self.statements))) - fixed)
        yield from "}}"

    def _scatters_a_row(self, fixed: set[int]) -> bool:
        """Tell whether the innermost loop of a scatter steps through one row, where no two points meet."""
        scatter = self.statements[-1]
        steps = scatter.pointer is not None and self.kernel.pointers[scatter.pointer].strides[-1] != ZERO
        return steps and fixed.issuperset(scatter.operands[-scatter.indices :])

    def _invariant(self) -> set[int]:
        """Return the values that the innermost loop does not change. The compiler cannot tell, for fear of aliases."""
        fixed: set[int] = set()
        for position, s in enumerate(self.statements):
            if s.op in ("store", "reduce", "scatter", "check") or position in self.carried:
                continue
            moves = s.pointer is not None and self.kernel.pointers[s.pointer].strides[-1] != ZERO
            if not moves and all(k in fixed or self.statements[k].op == "reduce" for k in s.operands):
                fixed.add(position)
        return fixed

    def _loops(self, start: int, stop: int, independent: bool = False) -> Iterator[str]:
        """Open loops. Around an unrolled one, the last takes the vectors if its steps are `independent`."""
        for axis in range(start, stop):
            around_unrolled = self._short and axis == self.rank - 2
            vector = independent and around_unrolled and not self.kernel.ordered
            if vector:
                yield self._vector_pragma()
            yield self._loop(axis)
            if around_unrolled and not vector:
                # Left alone, g++ 12 vectorises a sum that runs through the unrolled steps, and adds some twice.
                yield 'asm volatile("");'

    def accumulate(self, position: int, s: Statement, value: str) -> Iterator[str]:
        if not self.kernel.reduced[-1]:
            element = self.element(s.pointer)
            yield f"{element} = {self.combine(s.how, f'{type_name(s.dtype)}({element})', value)};"
        elif s.how in ("sum", "prod"):
            yield f"r{position} {_CLAUSES[s.how]}= {value};"
        else:
            yield f"r{position} = {value} {'>' if s.how == 'max' else '<'} r{position} ? {value} : r{position};"
            if self._watches_nan(s):
                yield f"nan{position} |= {self._flag(s)}({value} != {value});"

    def _nest(self) -> Iterator[str]:
        """Reductions collect in their results, through a register if they include the innermost loop."""
        reductions, in_register = self.reductions(0), self.kernel.reduced[-1]
        if reductions:
            kept = [axis for axis in range(self.rank) if not self.kernel.reduced[axis]]
            yield from map(self._loop, kept)
            for _, s in reductions:
                yield f"{self.element(s.pointer)} = {self.identity(s, type_name(s.dtype))};"
            yield from "}" * len(kept)
        outer = self.rank - 1
        while in_register and outer and self.kernel.reduced[outer - 1]:
            outer -= 1
        yield from self._loops(0, outer, independent=not reductions)
        if in_register:
            yield from self._start(0)
        yield from self._loops(outer, self.rank - 1)
        yield from self._innermost(0)
        yield from "}" * (self.rank - 1 - outer)
        for k, s in reductions if in_register else ():
            element = self.element(s.pointer)
            yield f"{element} = {self.combine(s.how, f'{type_name(s.dtype)}({element})', self._total(k, s))};"
        yield from "}" * outer

    def _rows(self) -> Iterator[str]:
        """Each row is passed over once for each stage, while it is in the nearest cache."""
        first = self.kernel.reduced.index(True)
        slot = f"i{first}"
        for axis in range(first + 1, self.rank):
            slot = f"({slot}) * n{axis} + i{axis}"
        yield from self._loops(0, first, independent=True)
        fixed = set(self.specialized.varying).isdisjoint(range(first, self.rank))
        longest = math.prod(self.specialized.largest[first:]) if fixed else LONGEST_ROW
        yield from self.carry_arrays(min(longest, LONGEST_ROW))
        for stage in self.stages:
            yield from self.body(stage, per_row=True)
            if any(s.stage == stage and not s.per_row and s.op != "number" for s in self.statements):
                yield from self._start(stage)
                yield from self._loops(first, self.rank - 1)
                yield from self._innermost(stage, slot)
                yield from "}" * (self.rank - 1 - first)
            for k, s in self.reductions(stage):
                yield f"const {type_name(s.dtype)} v{k} = {self._total(k, s)};"
                if s.pointer is not None:
                    yield f"{self.element(s.pointer)} = v{k};"
        yield from "}" * first
