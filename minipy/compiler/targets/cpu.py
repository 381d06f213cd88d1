"""The CPU target: a call is one native table of kernels and BLAS products."""

import ctypes
import functools
import math
import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy

from minipy.array.access import fetched_layout, storage_behind
from minipy.array.storage import Storage
from minipy.basics import layout
from minipy.compiler.schedule.kernel import Division, Launch, Work
from minipy.compiler.schedule.native import NativeLaunch
from minipy.compiler.schedule.plan import (
    CONSTANTS,
    FAILED,
    FIRST_INPUT,
    SCRATCH,
    TABLE,
    HostSegment,
    Plan,
    aligned_block,
)
from minipy.compiler.schedule.products import Product
from minipy.compiler.schedule.program import Frame, Program
from minipy.compiler.schedule.tiles import Tiles
from minipy.compiler.targets import cpu_text, cpu_tiles
from minipy.compiler.tracing.lower import Abilities
from minipy.engines.base import Engine
from minipy.native import toolchain
from minipy.native.runtime import Blas, blas, flags, function_address, thread_limit, with_runtime

_WORK_PER_CHUNK = 60_000  # in additions; about four microseconds, well above the cost of handing it over
_MOST_CHUNKS = 256
_MOST_PARTIAL_CHUNKS = 32
_FLOPS_PER_PART = 400_000
_KERNELS_PER_FILE = 4  # fewer are not worth a compiler process of their own


def _divide(work: Work) -> Division:
    """Cut the outermost loop into chunks. Their count depends on sizes alone, and so do the results."""
    if not work.lengths or work.ordered or (work.rows and work.reduced[0]):
        return Division(1, False)
    outermost = work.lengths[0] // 256 if len(work.lengths) == 1 else work.lengths[0]
    chunks = min(math.prod(work.lengths) * work.cost // _WORK_PER_CHUNK, outermost, _MOST_CHUNKS)
    if work.reduced[0] and len(work.lengths) > 1:
        terms = math.prod(n for n, is_reduced in zip(work.lengths, work.reduced, strict=True) if is_reduced)
        chunks = min(chunks, terms // 16, _MOST_PARTIAL_CHUNKS)  # each chunk has results of its own to fill and join
    chunks = 1 << max(chunks, 1).bit_length() - 1
    return Division(chunks, work.reduced[0] and chunks > 1)


class CpuProgram(Program):
    """Kernels compiled by the system's C++ compiler."""

    divide = staticmethod(_divide)
    fixed_products = False

    @staticmethod
    def abilities() -> Abilities:
        """Say what this target can do, or raise `BuildError` if it can do nothing."""
        toolchain.compiler()
        return Abilities(matmul=blas() is not None, ordered_scatter=True, native_steps=True, tiles=True)

    def __init__(self, plan: Plan, engine: Engine | None) -> None:
        super().__init__(plan, engine)
        self.threads = thread_limit()
        self.constants, self.outputs = plan.constants, plan.outputs
        self.scratch_size, self.table_size = plan.scratch_size, plan.table_size
        self.first_output, self.first_float = plan.first_output, plan.first_float
        kernels = self._build(plan)
        self.segments = [
            segment if isinstance(segment, HostSegment) else self._words(segment, plan, kernels)
            for segment in plan.segments()
        ]

    def _build(self, plan: Plan) -> dict[Any, int]:
        """Compile the kernels, in as many files as there are cores, and return their addresses."""
        texts = {kernel: cpu_text.CpuText(s).function(f"k{n}") for n, (kernel, s) in enumerate(plan.kernels.items())}
        count = min(-(-len(texts) // _KERNELS_PER_FILE), os.cpu_count() or 1, 8)
        by_size = sorted(texts, key=lambda kernel: -len(texts[kernel]))
        files = [by_size[start::count] for start in range(count)]
        sources = [cpu_text.prelude() + "".join(texts[kernel] for kernel in file) for file in files]
        self.runtime, *libraries = self._libraries(sources + cpu_tiles.sources(plan))
        self.sweeper = libraries.pop() if len(libraries) > len(files) else None
        numbers = {kernel: n for n, kernel in enumerate(plan.kernels)}
        pairs = zip(files, libraries, strict=True)
        return {kernel: function_address(library[f"k{numbers[kernel]}"]) for file, library in pairs for kernel in file}

    _libraries = staticmethod(with_runtime)

    def _words(self, segment: Sequence[Launch | Product], plan: Plan, kernels: dict[Any, int]) -> numpy.ndarray:
        """Return the table that `minipy_run` reads."""
        words = [len(segment), any(isinstance(step, Product) for step in segment), self.threads]
        for step in segment:
            if isinstance(step, Launch):
                arguments = plan.kernels[step.kernel].arguments(step, plan.places.__getitem__)
                words += (kernels[step.kernel], step.chunks, len(arguments), *arguments)
            elif isinstance(step, NativeLaunch):
                words[0] += len(step.step.stages) - 1
                words += step.words(plan.places)
            elif isinstance(step, Tiles):
                words += cpu_tiles.words(step, plan, kernels, self.sweeper)
            else:
                chunks, arguments = self._product(step, plan)
                words += (function_address(self.runtime.minipy_product), chunks, len(arguments), *arguments)
        return numpy.array(words, numpy.int64)

    def _product(self, p: Product, plan: Plan) -> tuple[int, list[int]]:
        """Share a product out among the threads, by batches if there are enough and else by blocks."""
        batches, flops = math.prod(axis[0] for axis in p.batch), 2 * p.m * p.n * p.k
        threads = self.threads if (blas() or Blas(0, 0, 0, 0, 0)).set_threads else 1
        rows = columns = 1
        while batches * rows * columns < threads and flops >= 2 * _FLOPS_PER_PART * rows * columns:
            if max(p.m // rows, p.n // columns) < 32:
                break
            # Each part packs its own copy of the operand that it shares, so the longer side is cut.
            rows, columns = (2 * rows, columns) if p.m // rows > p.n // columns else (rows, 2 * columns)
        per_chunk = min(batches, max(_FLOPS_PER_PART // flops, -(-batches // (4 * threads))))
        arguments: list[int] = []
        for block, offset in p.places:
            arguments += (plan.places[block][0], plan.places[block][1] + offset)
        arguments += (p.is_double, p.accumulate, *p.transposed, p.m, p.n, p.k, *p.leading)
        arguments += (rows, columns, per_chunk, len(p.batch), *(number for axis in p.batch for number in axis))
        return -(-batches // per_chunk) * rows * columns, arguments

    def new_frame(self) -> Frame:
        return _CpuFrame(self)


class _UnoptimizedProgram(CpuProgram):
    @staticmethod
    def _libraries(sources: Sequence[str] = ()) -> list[Any]:
        return with_runtime() + toolchain.libraries(sources, [*flags(), "-O0"])


CpuProgram.cautious = _UnoptimizedProgram


class _CpuFrame(Frame):
    def __init__(self, program: CpuProgram) -> None:
        super().__init__()
        self.inputs, self.outputs, self.written = program.inputs, program.outputs, program.written
        self.first_output = program.first_output
        table_type: Any = ctypes.c_int64 * program.table_size
        self.table = table_type()
        self.floats = numpy.frombuffer(self.table, numpy.float64)[program.first_float :]
        self.blocks = {
            SCRATCH: aligned_block(program.scratch_size),
            CONSTANTS: program.constants,
            TABLE: numpy.frombuffer(self.table, numpy.uint8),
        }
        for slot, block in self.blocks.items():
            self.table[slot] = layout.address(block)
        run, table = program.runtime.minipy_run, ctypes.addressof(self.table)
        self.kept = program.segments
        self.segments = [
            self._python(segment)
            if isinstance(segment, HostSegment)
            else functools.partial(run, layout.address(segment), table)
            for segment in program.segments
        ]

    def bind(self, floats: Sequence[float]) -> None:
        table, arrays, slot, address = self.table, self.arrays, FIRST_INPUT, layout.address
        table[FAILED] = 0
        for position, shift, _, _ in self.inputs:
            table[slot] = address(fetched_layout(arrays[position])) + shift
            slot += 1
        for position in self.written:
            storage_behind(arrays[self.inputs[position].array]).claim_for_host()
        for _, shape, strides, dtype in self.outputs:
            root = numpy.ndarray(shape, dtype, None, 0, strides)
            self.storages.append(Storage(root))
            table[slot] = address(root)
            slot += 1
        if floats:
            self.floats[:] = floats

    def split(self, number: int) -> list[Callable[[], Any]]:
        calls: list[Callable[[], Any]] = []
        words, start = self.kept[number], 3
        if isinstance(words, HostSegment):
            return super().split(number)
        run, (_, table) = self.segments[number].func, self.segments[number].args  # type: ignore[attr-defined]
        while start < len(words):
            end = start + 3 + int(words[start + 2])
            own = numpy.concatenate([[1], words[1:3], words[start:end]])
            calls.append(functools.partial(lambda own: run(layout.address(own), table), own))
            start = end
        return calls

    def spoil(self) -> None:
        self.blocks[SCRATCH].fill(255)
        for storage in self.storages:
            layout.in_memory_order(storage.root).reshape(-1).view(numpy.uint8).fill(255)

    def _view(self, slot: int, where: layout.Geometry) -> numpy.ndarray:
        if slot in self.blocks:
            return layout.window(self.blocks[slot], where)
        if slot >= self.first_output:
            return layout.window(self.storages[slot - self.first_output].root, where)
        root = storage_behind(self.arrays[self.inputs[slot - FIRST_INPUT].array]).root
        return layout.window(root, where._replace(offset=where.offset + self.table[slot] - layout.address(root)))

    def _python(self, segment: HostSegment) -> Any:
        step, count = segment.step, len(segment.reads)
        places = [*segment.reads, *segment.fills]
        fixed = [self._view(slot, where) if slot in self.blocks else None for slot, where in places]
        moving = [k for k, view in enumerate(fixed) if view is None]

        def call() -> bool:
            views: list[Any] = fixed.copy()
            for k in moving:
                views[k] = self._view(*places[k])
            results = self.run_step(step, views[:count])
            if results is None:
                return True
            for view, result in zip(views[count:], results, strict=True):
                view[...] = result
            return False

        return call
