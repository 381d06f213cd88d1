"""The GPU target: a call is one CUDA graph of kernels and cuBLAS products.

A graph holds fixed addresses. Kernels therefore read theirs from a small table, which each call sends
anew, so that arguments and results are never copied. Only what cuBLAS touches goes through scratch memory.
"""

import itertools
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy

from minipy.array.access import belongs_on, storage_behind
from minipy.array.storage import Storage, count_move, upload
from minipy.array.values import Stored, geometry_of
from minipy.autodiff.kinds import OPAQUE
from minipy.basics import layout
from minipy.basics.locking import holding
from minipy.compiler.graph.nodes import dense
from minipy.compiler.schedule.kernel import Launch
from minipy.compiler.schedule.plan import CONSTANTS, FAILED, FIRST_INPUT, SCRATCH, TABLE, HostSegment, Plan
from minipy.compiler.schedule.products import Product
from minipy.compiler.schedule.program import Frame, Made, Program, Trial
from minipy.compiler.targets import cuda_text
from minipy.compiler.tracing.buffers import Untraceable
from minipy.compiler.tracing.host_step import Slot
from minipy.compiler.tracing.lower import Abilities
from minipy.dispatch.stats import HOST
from minipy.engines.base import Call
from minipy.engines.cupy.driver import Gemm, KernelRun, Matrices
from minipy.engines.cupy.engine import CuPyEngine
from minipy.native.nvrtc import load

_BYTE = numpy.dtype("u1")
_capturing = threading.RLock()


def _dtypes(plan: Plan) -> Iterator[numpy.dtype]:
    """Yield the dtype of each array that a call would make on the card. Kernels themselves see only bytes."""
    yield from (dtype for _, _, _, dtype in plan.outputs)
    for segment in plan.segments():
        if isinstance(segment, HostSegment):
            yield from (where.dtype for _, where in (*segment.reads, *segment.fills))


class CudaProgram(Program):
    """Kernels compiled by NVRTC."""

    divide = staticmethod(cuda_text.divide)
    fixed_products = True

    @staticmethod
    def abilities() -> Abilities:
        """Say what this target can do."""
        return Abilities(matmul=True, ordered_scatter=False)

    def __init__(self, plan: Plan, engine: CuPyEngine) -> None:
        super().__init__(plan, engine)
        for dtype in _dtypes(plan):
            if not engine.holds(dtype):
                raise Untraceable(f"it works on {dtype} arrays, which {engine.name} cannot hold")
        self.engine, self.driver = engine, engine.cuda_driver()
        self.outputs, self.scratch_size, self.table_size = plan.outputs, plan.scratch_size, plan.table_size
        self.first_float = plan.first_float
        names = {kernel: f"k{number}" for number, kernel in enumerate(plan.kernels)}
        texts = [cuda_text.CudaText(plan.kernels[kernel]).function(name) for kernel, name in names.items()]
        find = load(self.driver, cuda_text.prelude() + "".join(texts))
        with self.driver.card():
            functions = {kernel: find(name) for kernel, name in names.items()}
        words: list[int] = []

        def prepared(step: Launch | Product) -> Any:
            if isinstance(step, Product):
                places = [(plan.places[block][0], plan.places[block][1] + offset) for block, offset in step.places]
                return step._replace(places=places)  # type: ignore[arg-type]
            start = len(words)
            words.extend(plan.kernels[step.kernel].arguments(step, plan.places.__getitem__))
            return KernelRun(functions[step.kernel], cuda_text.blocks(step), cuda_text.THREADS, 0, 8 * start)

        self.segments = [
            segment
            if isinstance(segment, HostSegment)
            else (list(map(prepared, segment)), any(getattr(step, "checks", False) for step in segment))
            for segment in plan.segments()
        ]
        self.arguments = engine.upload(numpy.array(words, numpy.int64))
        self.constants = upload(engine, plan.constants)

    def run(
        self, arrays: Sequence[Stored], floats: Sequence[float], trial: Trial | None = None, made: Made | None = None
    ) -> Any:
        with self.driver.card():
            return super().run(arrays, floats, trial, made)

    def new_frame(self) -> Frame:
        return _CudaFrame(self)


def _gemms(p: Product, table: numpy.ndarray) -> Iterator[Gemm]:
    """cuBLAS steps along one batch axis, so the longest is its own and the others are separate calls."""
    size = 8 if p.is_double else 4
    inner = max((axis for axis in p.batch if min(axis) >= 0), default=(1, 0, 0, 0))
    outer = [axis for axis in p.batch if axis is not inner]
    for position in itertools.product(*(range(axis[0]) for axis in outer)):
        a, b, c = (
            Matrices(
                int(table[slot]) + offset + sum(i * axis[k + 1] for i, axis in zip(position, outer, strict=True)),  # type: ignore[call-overload]
                (*p.transposed, False)[k],
                p.leading[k],
                inner[k + 1] // size,
            )
            for k, (slot, offset) in enumerate(p.places)
        )
        # Read by columns, a row-major matrix is its transpose, and the transpose of a @ b is b' @ a'.
        yield Gemm(p.is_double, p.n, p.m, p.k, b, a, c, float(p.accumulate), inner[0])


class _CudaFrame(Frame):
    def __init__(self, program: CudaProgram) -> None:
        super().__init__()
        self.engine, self.driver = program.engine, program.driver
        self.inputs, self.outputs, self.written = program.inputs, program.outputs, program.written
        self.table = numpy.zeros(program.table_size, numpy.int64)
        self.floats = self.table.view(numpy.float64)[program.first_float :]
        self.device_table = self.driver.empty(self.table.shape, numpy.int64)
        scratch = self.driver.empty((program.scratch_size,), _BYTE)
        self.fixed = {SCRATCH: (scratch, 0), CONSTANTS: (program.constants, 0), TABLE: (self.device_table, 0)}
        self.blocks = dict(self.fixed)  # each slot's device array, and where in it the slot starts
        for slot, (block, _) in self.fixed.items():
            self.table[slot] = self.driver.address(block)
        self.stream = None
        self.segments = [
            self._python(segment) if isinstance(segment, HostSegment) else self._graph(*segment, program.arguments)
            for segment in program.segments
        ]

    def _graph(self, steps: Sequence[Any], checks: bool, arguments: Any) -> Callable[[], bool]:
        work: list[KernelRun | Gemm] = []
        for step in steps:
            if isinstance(step, Product):
                work += _gemms(step, self.table)
            else:
                start = self.driver.address(arguments) + step.arguments
                work.append(step._replace(table=int(self.table[TABLE]), arguments=start))
        launch = holding(_capturing)(self.driver.graph)(work)
        flag, device_flag = numpy.zeros(1, numpy.int64), self.device_table[FAILED : FAILED + 1]

        def run() -> bool:
            launch()
            if checks:  # without guards, nothing waits for the card
                self.engine.download(device_flag, flag)
            return bool(flag[0])

        return run

    def _host_span(self, position: int) -> numpy.ndarray:
        source = self.inputs[position]
        x = self.arrays[source.array]
        start = geometry_of(x).offset + source.shift
        return layout.window(storage_behind(x).root, dense((source.nbytes,), _BYTE)._replace(offset=start))

    def bind(self, floats: Sequence[float]) -> None:
        engine, driver, blocks = self.engine, self.driver, self.blocks
        self.stream = driver.follow(self.stream)
        for position, source in enumerate(self.inputs):
            x = self.arrays[source.array]
            if belongs_on(x, engine):
                buffer = storage_behind(x).buffer(engine)
                blocks[FIRST_INPUT + position] = buffer, geometry_of(x).offset + source.shift
                if position in self.written:  # ahead of the launch, in case Ctrl-C comes after it
                    storage_behind(x).written_on(engine, buffer)
            else:
                blocks[FIRST_INPUT + position] = upload(engine, self._host_span(position)), 0
        for slot, (_, shape, strides, dtype) in enumerate(self.outputs, FIRST_INPUT + len(self.inputs)):
            storage = Storage(numpy.ndarray(shape, dtype, None, 0, strides))
            blocks[slot] = driver.empty(layout.in_memory_order(storage.root).shape, dtype), 0
            storage.written_on(engine, blocks[slot][0])
            self.storages.append(storage)
        for slot, (block, start) in blocks.items():
            self.table[slot] = driver.address(block) + start
        self.floats[:] = floats
        driver.send(self.device_table, self.table)

    def spoil(self) -> None:
        outputs = [(storage.buffer(self.engine), storage.root.nbytes) for storage in self.storages]
        for block, size in [(self.fixed[SCRATCH][0], self.fixed[SCRATCH][0].nbytes), *outputs]:
            self.engine.view(block, dense((size,), _BYTE))[...] = 255

    def finish(self) -> None:
        for position in self.written:
            x, block = self.arrays[self.inputs[position].array], self.blocks[FIRST_INPUT + position][0]
            if not belongs_on(x, self.engine):
                self._download(block, self._host_span(position))
        self.blocks = dict(self.fixed)

    def _download(self, native: Any, host: numpy.ndarray) -> numpy.ndarray:
        self.engine.download(native, host)
        count_move(self.engine.name, HOST, host.nbytes)
        return host

    def _view(self, slot: int, where: layout.Geometry) -> Any:
        block, start = self.blocks[slot]
        return self.engine.view(block, where._replace(offset=start + where.offset))

    def _python(self, segment: HostSegment) -> Callable[[], bool]:
        step = segment.step

        def call() -> bool:
            natives = [self._view(*place) for place in segment.reads]
            result = NotImplemented if self.trial and step.answered else self._on_card(segment, natives)
            if result is NotImplemented:
                hosts = [self._download(x, numpy.empty(x.shape, x.dtype)) for x in natives]
                found = self.run_step(step, hosts)
                if step.writes:
                    natives[-1][...] = upload(self.engine, hosts[-1])
                results = found and [upload(self.engine, numpy.asarray(x)) for x in found]
            else:
                results = step.match(result, self.handles)
            if results is None:
                return True
            for place, array in zip(segment.fills, results, strict=True):
                self._view(*place)[...] = array
            return False

        return call

    def _on_card(self, segment: HostSegment, natives: list[Any]) -> Any:
        """Return what the engine makes of a step, or `NotImplemented` if that is work for NumPy."""
        step, engine = segment.step, self.engine
        if resident := getattr(step.primitive, "compute_resident", None):  # a rolled loop
            return resident(*(_operand(x, natives) for x in step.args)) or NotImplemented
        if not (step.writes or (step.primitive and OPAQUE not in step.primitive.kind and engine.has(step.function))):
            return NotImplemented
        name, template = step.name, step.args
        if step.writes:
            target, value, index, accumulate = template
            name, template = "accumulate" if accumulate else "assign", (target, value, *index)
        operands = [_operand(x, natives) for x in template]
        metas = [
            numpy.broadcast_to(x.dtype.type(), x.shape) if hasattr(x, "strides") and not numpy.isscalar(x) else x
            for x in operands
        ]
        unknown = [None if type(x) is Slot else x for x in template]
        try:
            engine.check(name, metas, step.kwargs)
            if step.writes:
                return engine.write(
                    operands[0], Call(name, step.function, operands[1:], {}, (operands[0].dtype,), unknown[1:])
                )
            dtypes = tuple(view.where.dtype for view in step.results)
            return engine.run(Call(name, step.function, operands, step.kwargs, dtypes, unknown))
        except MemoryError:
            raise
        except Exception:
            return NotImplemented


def _operand(x: Any, natives: Sequence[Any]) -> Any:
    if type(x) is not Slot:
        return x
    return float(natives[x.index]) if x.kind is float else natives[x.index]
