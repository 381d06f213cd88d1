"""A sweep as the words that `tiles.cpp` reads."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from minipy.compiler.schedule.kernel import FusedKernel, Launch
from minipy.compiler.schedule.narrowing import Proof
from minipy.compiler.schedule.plan import Plan
from minipy.compiler.schedule.tiles import Packing, TileProduct, Tiles, TileStep
from minipy.compiler.targets import render
from minipy.native.runtime import function_address


def sources(plan: Plan) -> list[str]:
    """Return the source of the library that runs a program's sweeps, if it has any, with the parts that they need."""
    steps = [step for sweep in plan.steps if isinstance(sweep, Tiles) for step in sweep.steps]
    wanted = {f"FLOAT{8 * step.matrix.dtype.itemsize}" for step in steps if isinstance(step, Packing)}
    narrows = any(isinstance(step, Proof) for step in steps)
    lines = [f"#define {name}\n" for name in sorted(wanted) + ["NARROWS"] * narrows]
    lines += map(render.header, ["products.h", *["bounds.h"] * narrows, "tiles.cpp"])
    return ["".join(lines)] if steps else []


def words(tiles: Tiles, plan: Plan, kernels: Mapping[FusedKernel, int], library: Any) -> list[int]:
    """Return a sweep as one launch: its function, its count of chunks, its count of arguments, and those."""
    writer, (*batch, rows) = _Writer(tiles, plan, kernels, library), tiles.grid
    steps = [*_listed(writer.steps(tiles.first)[0]), *writer.tile(tiles.full), *writer.tile(tiles.last)]
    arguments = [rows, tiles.columns, tiles.height, tiles.parts, tiles.own_size, len(steps)]
    arguments += (len(batch), len(tiles.windows), *batch)
    for window in tiles.windows:
        slot, start = plan.places[window.node.memory]
        arguments += (slot, start + window.offset, window.part, *window.strides)
    return [function_address(library.minipy_sweep), math.prod(batch) * tiles.parts, *_listed(arguments + steps)]


def _listed(words: Sequence[int]) -> list[int]:
    return [len(words), *words]


class _Writer:
    def __init__(self, tiles: Tiles, plan: Plan, kernels: Mapping[FusedKernel, int], library: Any) -> None:
        self.located, self.plan, self.kernels, self.library = tiles.located, plan, kernels, library

    def tile(self, steps: Sequence[TileStep]) -> list[int]:
        """Return the steps ahead of the proof and behind it, where they hold the width, and the proof."""
        cut = next((k for k, step in enumerate(steps) if isinstance(step, Proof)), len(steps))
        (ahead, widths), (behind, later) = self.steps(steps[:cut]), self.steps(steps[cut + 1 :])
        widths += [len(ahead) + 1 + position for position in later]
        proof: list[int] = []
        for line in (line for step in steps if isinstance(step, Proof) for line in step.lines):
            place = (0, 0) if line.source is None else self.located[line.source]
            proof += (line.rule, line.size, *(*line.operands, 0, 0, 0)[:3], *place)
        return [word for part in (ahead, behind, widths, proof) for word in _listed(part)]

    def steps(self, steps: Sequence[TileStep]) -> tuple[list[int], list[int]]:
        """Return the words of some steps, and the positions of those that are set as they run."""
        words: list[int] = []
        changing: list[int] = []
        for step in steps:
            assert not isinstance(step, Proof)
            function, arguments, numbers = self._launch(step) if isinstance(step, Launch) else self._matrices(step)
            changing += [len(words) + 2 + 2 * len(step.places) + number for number in numbers]
            words += (function, *_listed(arguments))
        return words, changing

    def _launch(self, step: Launch) -> tuple[int, list[int], Sequence[int]]:
        specialized = self.plan.kernels[step.kernel]
        changing = [specialized.varying.index(number) for number in step.changing]
        return self.kernels[step.kernel], specialized.arguments(step, self.located.__getitem__), changing

    def _matrices(self, step: Packing | TileProduct) -> tuple[int, list[int], Sequence[int]]:
        arguments = [word for block, _ in step.places for word in self.located[block]]
        if isinstance(step, Packing):
            name, size, changing = "pack", step.matrix.dtype.itemsize, ()
            arguments += (*step.matrix.shape, *(stride // size for stride in step.matrix.strides))
        else:
            name, size, changing = "multiply", step.c.dtype.itemsize, step.changing  # type: ignore[assignment]
            strides = [stride // size for stride in (*step.a.strides, *step.c.strides)]
            arguments += (*step.c.shape, step.a.shape[1], step.a.shape[1], *strides, step.accumulate)
        return function_address(self.library[f"minipy_{name}{8 * size}"]), arguments, changing
