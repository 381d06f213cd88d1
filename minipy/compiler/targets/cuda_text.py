"""Kernels as CUDA, and how their points are shared among threads."""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from minipy.compiler.graph.formulas import LIBM_BINARY, LIBM_UNARY
from minipy.compiler.schedule.kernel import FAILED, Division, Launch, Statement, Work
from minipy.compiler.targets import render
from minipy.compiler.targets.render import type_name

THREADS = 256
_POINTS_PER_THREAD = 4
_BLOCKS_TO_FILL_A_CARD = 1024

_HELPERS = """INLINE f64 from_bits(i64 bits) { return __longlong_as_double(bits); }
template <class T> INLINE T pick(bool c, T a, T b) { return c ? a : b; }

// Joins the values of the `lanes` threads, `step` apart, that share a result, and gives it to each of them.
template <class T, class F> INLINE T across_lanes(void* shared, T value, int lane, int lanes, int step, F join) {
  if (lanes == 1) return value;
  T* const mine = (T*)shared + threadIdx.x;
  __syncthreads();
  *mine = value;
  for (int half = lanes / 2; half; half /= 2) {
    __syncthreads();
    if (lane < half) *mine = join(*mine, mine[half * step]);
  }
  __syncthreads();
  return mine[-lane * step];
}"""


class Tuning(NamedTuple):
    """`lanes` threads share each result of a reduction, and in a row each of them takes `per_lane` points."""

    lanes: int
    per_lane: int
    wide: bool  # whether 32 bits, whose division is far cheaper, cannot count the points


@functools.cache
def prelude() -> str:
    """Return what precedes the kernels. It needs no header."""
    lines = ["#define INLINE static __device__ __forceinline__", render.TYPES, _HELPERS]
    unary = [*LIBM_UNARY.values(), "sqrt", "floor", "ceil", "trunc", "rint", "fabs"]
    for kind, suffix in (("f32", "f"), ("f64", "")):
        lines += [f"INLINE {kind} m_{name}({kind} x) {{ return {name}{suffix}(x); }}" for name in unary]
        for name in (*LIBM_BINARY.values(), "copysign"):
            lines.append(f"INLINE {kind} m_{name}({kind} x, {kind} y) {{ return {name}{suffix}(x, y); }}")
    return "\n".join(lines) + "\n" + render.header()


def _power_of_two(at_least: float) -> int:
    return min(1 << max(math.ceil(at_least) - 1, 0).bit_length(), THREADS)


def _results(lengths: Sequence[int], reduced: Sequence[bool]) -> int:
    return math.prod(n for n, joined in zip(lengths, reduced, strict=False) if not joined)


def divide(work: Work) -> Division:
    """Choose lanes so that neighbouring threads read neighbouring memory, and chunks so that the card is full."""
    size, results = math.prod(work.lengths), _results(work.lengths, work.reduced)
    wide, length = size >= 2**31, size // results
    if not any(work.reduced):
        return Division(1, False, Tuning(0, 0, wide))
    if work.rows:
        lanes = max(_power_of_two(length / 8), _power_of_two(min(length, 32)))
        return Division(1, False, Tuning(lanes, -(-length // lanes), wide))
    if work.reduced[-1]:
        lanes = _power_of_two(length / 8)
    else:
        lanes = min(THREADS // _power_of_two(min(results, 32)), _power_of_two(length))
    chunks = max(min(_BLOCKS_TO_FILL_A_CARD // -(-results * lanes // THREADS), length // (8 * lanes)), 1)
    return Division(chunks, chunks > 1, Tuning(lanes, 0, wide))


def blocks(launch: Launch) -> int:
    """Return the size of a launch's grid."""
    results, lanes = _results(launch.numbers, launch.kernel.reduced), launch.kernel.tuning.lanes
    if lanes:
        return -(-results * lanes // THREADS) * launch.chunks
    few = results <= THREADS * _BLOCKS_TO_FILL_A_CARD
    return min(-(-results // (THREADS * (1 if few else _POINTS_PER_THREAD))), 2**20)


class CudaText(render.Text):
    """A kernel whose blocks have `THREADS` threads."""

    def function(self, name: str) -> str:
        """Return the kernel's text."""
        return render.indented(self._lines(name))

    def _lines(self, name: str) -> Iterator[str]:
        yield f'extern "C" __global__ void __launch_bounds__({THREADS}) {name}(i64* table, const i64* a) {{'
        yield f"typedef {'u64' if self.kernel.tuning.wide else 'u32'} count;"
        if self.kernel.commits:
            yield f"if (table[{FAILED}]) return;"
        yield from self.declarations()
        yield from self._reduction() if self.kernel.tuning.lanes else self._map()
        yield from self.report()
        yield "}"

    def _size(self, reduced: bool) -> str:
        lengths = [f"n{axis}" for axis in range(self.rank) if self.kernel.reduced[axis] == reduced]
        return f"count({' * '.join(lengths) or 1})"

    def _indices(self, flat: str, reduced: bool) -> Iterator[str]:
        axes = [axis for axis in range(self.rank) if self.kernel.reduced[axis] == reduced]
        for axis in reversed(axes):
            yield f"const i64 i{axis} = {flat}{f' % count(n{axis})' * (axis != axes[0])};"
            flat += f" / count(n{axis})"

    def _map(self) -> Iterator[str]:
        start, step = f"count(blockIdx.x) * {THREADS} + threadIdx.x", f"count(gridDim.x) * {THREADS}"
        yield f"for (count point = {start}; point < {self._size(False)}; point += {step}) {{"
        yield from self._indices("point", reduced=False)
        yield from self.body(0, per_row=False)
        yield "}"

    def accumulator(self, s: Statement) -> str:
        return type_name(s.dtype)  # a tree of partial sums is as accurate as NumPy's pairwise one

    def _reduction(self) -> Iterator[str]:
        lanes, per_lane, _ = self.kernel.tuning
        per_block, chunks = THREADS // lanes, f"count(n{self.rank})"
        if self.kernel.reduced[-1]:
            lane, place, step = f"threadIdx.x % {lanes}", f"threadIdx.x / {lanes}", 1
        else:
            lane, place, step = f"threadIdx.x / {per_block}", f"threadIdx.x % {per_block}", per_block
        yield f"__shared__ f64 shared[{THREADS}];"
        yield f"const int lane = {lane};"
        yield f"const count chunk = blockIdx.x % {chunks}, wanted = blockIdx.x / {chunks} * {per_block} + {place};"
        # Threads past the last result must still reach each barrier.
        yield f"const bool active = wanted < {self._size(False)}, leads = active && lane == 0;"
        yield "const count result = active ? wanted : 0;"
        yield from self._indices("result", reduced=False)
        yield from self.carry_arrays(per_lane)
        for stage in self.stages:
            yield from self.body(stage, per_row=True)
            for k, s in self.reductions(stage):
                yield f"{type_name(s.dtype)} r{k} = {self.identity(s, type_name(s.dtype))};"
            if self.kernel.rows:
                yield "#pragma unroll"
                yield f"for (int turn = 0; turn < {per_lane}; ++turn) {{"
                yield f"const count point = turn * {lanes} + lane;"
                yield f"if (!active || point >= {self._size(True)}) continue;"
            else:
                more = f"active && point < {self._size(True)}"
                yield f"for (count point = chunk * {lanes} + lane; {more}; point += {chunks} * {lanes}) {{"
            yield from self._indices("point", reduced=True)
            yield from self.body(stage, per_row=False, slot="turn")
            yield "}"
            for k, s in self.reductions(stage):
                kind = type_name(s.dtype)
                join = f"[]({kind} x, {kind} y) {{ return {kind}({self.combine(s.how, 'x', 'y')}); }}"
                yield f"const {kind} v{k} = across_lanes(shared, r{k}, lane, {lanes}, {step}, {join});"
                if s.pointer is not None:
                    yield f"if (leads) {self.element(s.pointer)} = v{k};"

    def accumulate(self, position: int, s: Statement, value: str) -> Iterator[str]:
        yield f"r{position} = {self.combine(s.how, f'r{position}', value)};"

    def store(self, s: Statement, line: str) -> str:
        return f"if (leads) {line}" if s.per_row else line

    def scatter(self, s: Statement, element: str, value: str) -> str:
        return f"atomicAdd(&{element}, {value});"

    def report(self) -> Iterator[str]:
        if self.checks:
            yield f"if ({'active && ' * bool(self.kernel.tuning.lanes)}bad) table[{FAILED}] = 1;"
