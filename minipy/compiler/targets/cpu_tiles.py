"""A sweep as the words that `tiles.cpp` reads."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from minipy.compiler.graph.nodes import GraphNode
from minipy.compiler.schedule.kernel import FusedKernel, Launch
from minipy.compiler.schedule.plan import Plan
from minipy.compiler.schedule.tiles import Packing, Tiles, TileStep
from minipy.compiler.targets import render
from minipy.native.runtime import function_address


def sources(plan: Plan) -> list[str]:
    """Return the source of the library that runs a program's sweeps, if it has any."""
    sweeps = [step for step in plan.steps if isinstance(step, Tiles)]
    sizes = {step.matrix.dtype.itemsize for sweep in sweeps for step in sweep.steps if isinstance(step, Packing)}
    wanted = "".join(f"#define FLOAT{8 * size}\n" for size in sorted(sizes))
    return [wanted + render.header("tiles.cpp")] if sweeps else []


def words(tiles: Tiles, plan: Plan, kernels: Mapping[FusedKernel, int], library: Any) -> list[int]:
    """Return a sweep as one launch: its function, its count of chunks, its count of arguments, and those."""
    *batch, rows = tiles.grid
    arguments = [rows, tiles.height, tiles.parts, tiles.own_size, len(batch), len(tiles.windows), *batch]
    for window in tiles.windows:
        slot, start = plan.places[window.node.memory]
        arguments += (slot, start + window.offset, window.part, *window.strides)
    for steps in (tiles.first, tiles.full, tiles.last):
        listed = [word for step in steps for word in _step(step, tiles.located.__getitem__, plan, kernels, library)]
        arguments += (len(listed), *listed)
    return [function_address(library.minipy_sweep), math.prod(batch) * tiles.parts, len(arguments), *arguments]


def _step(
    step: TileStep,
    locate: Callable[[GraphNode], tuple[int, int]],
    plan: Plan,
    kernels: Mapping[FusedKernel, int],
    library: Any,
) -> Sequence[int]:
    if isinstance(step, Launch):
        arguments = plan.kernels[step.kernel].arguments(step, locate)
        return kernels[step.kernel], len(arguments), *arguments
    arguments = [word for block, _ in step.places for word in locate(block)]
    size = (step.matrix if isinstance(step, Packing) else step.c).dtype.itemsize

    def in_elements(strides: Iterable[int]) -> list[int]:
        return [stride // size for stride in strides]

    if isinstance(step, Packing):
        name, arguments = "pack", [*arguments, *step.matrix.shape, *in_elements(step.matrix.strides)]
    else:
        strides = in_elements((*step.a.strides, *step.c.strides))
        name, arguments = "multiply", [*arguments, *step.c.shape, step.a.shape[1], *strides, step.accumulate]
    return function_address(library[f"minipy_{name}{8 * size}"]), len(arguments), *arguments
