"""Convolution and its two cotangents as native steps for the CPU.

Each relates a *source*, a *target* and the weight. One of five axes goes along the lanes of vectors, in *panels* of
two vectors: images, groups, a group's channels in the source or in the target, or the *lines* of the last spatial
axis. It is the target's channels if there are enough, and else whichever fills the lanes best. The source is
*staged*, with that axis last and with its padding. An element of a window then lies at the offset of a *row* plus
that of a *term*, and the work is a matrix product for each *outer point*: each group and channel of the target that
is not in the lanes.

Where a batch has enough small images, each chunk stages its own in *rounds*, so that they never leave the cache.
"""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from minipy.basics.layout import Shape
from minipy.ops._native import Library, Stages, parts, rounded
from minipy.ops._products import CHUNKS, HELD, LINE, ROWS, TERMS, Staged, dot, strides_of, walk
from minipy.ops._windows import Windows

_IMAGES, _GROUPS, _SOURCES, _TARGETS, _LINES = range(5)
_COSTS = (2, 1.5, 1.5, 1, 1.7)  # of a product, with each in the lanes. All but one load a vector for it
_TILE_COST = 4  # of starting and storing a tile, in terms
_LEAST_CHUNK = 2**17  # multiplications
_MOST_IN_SHARDS = 2**20  # elements
_ROUND_ROWS, _ROUND_BYTES = 192, 2**21  # at least, and at most
_LEAST_ROUNDS = 8  # or some threads would have none


class _Run(NamedTuple):
    """Along one spatial axis, some points of the target and the entries of the kernel that reach them."""

    points: range
    entries: range
    origin: int  # the position in the padded source that the first point reads with the first entry
    per_point: int
    per_entry: int


class _Axis(NamedTuple):
    """A spatial axis, as one direction sees it."""

    source: int
    lead: int
    padded: int
    target: int
    runs: list[_Run]


def _forwards(size: int, kernel: int, stride: int, padding: int, dilation: int, count: int) -> _Axis:
    return _Axis(size, padding, size + 2 * padding, count, [_Run(range(count), range(kernel), 0, stride, dilation)])


def _backwards(size: int, kernel: int, stride: int, padding: int, dilation: int, count: int) -> _Axis:
    """Position `i` of the input is entry `k` of window `(i + padding - k * dilation) / stride`, if that is whole."""
    lead, every = max(((kernel - 1) * dilation - padding) // stride, 0), stride // math.gcd(stride, dilation)
    runs = []
    for i in range(min(stride, size)):
        first = next((k for k in range(kernel) if not (i + padding - k * dilation) % stride), kernel)
        origin = lead + (i + padding - first * dilation) // stride
        runs.append(_Run(range(i, size, stride), range(first, kernel, every), origin, 1, -every * dilation // stride))
    return _Axis(count, lead, lead + max(count, (size - 1 + padding) // stride + 1), size, runs)


def _lane_axis(lengths: Sequence[int], entries: int, lanes: int) -> int:
    """Return the axis that makes the least work, given how many entries of the kernel reach a point."""

    def cost(axis: int) -> float:
        panels, rest = divmod(lengths[axis], 2 * lanes)
        tiles = panels + (0 if not rest else 0.7 if rest <= lanes else 1)
        terms = entries * (1 if axis == _SOURCES else lengths[_SOURCES])
        return tiles / lengths[axis] * (_COSTS[axis] + _TILE_COST / terms)

    return min(reversed(range(len(lengths))), key=cost)


class Layout:
    """What the three steps share. `stages` gives the `Layout` of `_direct.cpp`."""

    def __init__(
        self,
        library: Library,
        batch: int,
        weight: Shape,
        windows: Windows,
        groups: int,
        backwards: bool,
        in_patches: bool,
    ) -> None:
        """With `in_patches`, the source has room for an even count of windows, and lanes are the target's channels."""
        self.axes = list(map(_backwards if backwards else _forwards, *windows))
        self.batch, self.backwards, self.width = batch, backwards, 2 * library.lanes
        self.target_size, line = tuple(axis.target for axis in self.axes), self.axes[-1].runs[0]
        by_group = (groups, weight[0] // groups, weight[1])
        lengths, in_weight = [batch, *by_group], [0, *strides_of(by_group, math.prod(windows.kernel))]
        if not backwards:
            lengths[2:], in_weight[2:] = lengths[:1:-1], in_weight[:1:-1]
        targets = lengths[_TARGETS]
        self.target_image, per_group, per_target = strides_of((batch, groups, targets), math.prod(self.target_size))
        in_target = [self.target_image, per_group, 0, per_target, line.points.step]
        lengths += [len(line.points)] * (line.per_point == 1)
        entries = math.prod(max(len(run.entries) for run in axis.runs) or 1 for axis in self.axes)
        self.lane_axis = lane = _TARGETS if in_patches else _lane_axis(lengths, entries, library.lanes)
        self.staged, in_staged = self._stage(library, lengths, in_patches)
        self.lanes = min(lengths[lane], self.width) if lane == _LINES else lengths[lane]
        lengths[lane] = 1
        self.outer, self.panels = lengths[_GROUPS] * lengths[_TARGETS], parts(self.lanes, self.width)
        self.steps: list[int] = []
        for strides in (in_staged, [*in_weight, 0], in_target, (0, targets, 0, 1, 0)):
            self.steps += (*walk((lengths[a], strides[a]) for a in (_GROUPS, _TARGETS)), strides[lane])
        self.phases: list[int] = []
        self.rows = self.terms = 0
        for runs in itertools.product(*(axis.runs for axis in self.axes)):
            self._add_rows(runs, lengths[_IMAGES], in_staged[_IMAGES])
            self._add_terms(runs, windows.kernel, lengths[_SOURCES], in_staged[_SOURCES], in_weight[_SOURCES])
        work = self.rows * self.terms * self.outer * self.panels * self.width
        self.chunks = min(max(work // _LEAST_CHUNK, 1), CHUNKS)
        self.image_size = self.staged.copies // batch * self.staged.cell
        self.per_round = parts(_ROUND_ROWS * batch, self.rows)
        fits = self.per_round * self.image_size * library.itemsize <= _ROUND_BYTES
        self.rounds = batch // self.per_round if fits and lane != _IMAGES and not in_patches else 0

    def _stage(self, library: Library, lengths: list[int], in_patches: bool) -> tuple[Staged, list[int]]:
        """Return the staged source, and its stride along each of the five axes."""
        size, lead, padded = zip(
            *((a.source, a.lead, a.padded + a.target % 2 * in_patches) for a in self.axes), strict=True
        )
        lane, planes = self.lane_axis, tuple(lengths[:_TARGETS])
        if lane == _LINES:
            staged = Staged.by_lines(library, math.prod(planes), size, lead, padded)
            return staged, [*strides_of(planes, staged.cell), 0, 1]
        if lane == _TARGETS:
            staged = Staged.transposed(library, (self.batch, math.prod(planes[1:]), 1), size, lead, padded, False)
            return staged, [staged.cell, planes[_SOURCES], 1, 0, 0]
        before, after = planes[:lane], planes[lane + 1 :]
        staged = Staged.transposed(
            library, (math.prod(before), planes[lane], math.prod(after)), size, lead, padded, True
        )
        strides = strides_of(before + after, staged.cell)
        return staged, [*strides[:lane], 1, *strides[lane:], 0, 0]

    def _add_rows(self, runs: Sequence[_Run], images: int, in_staged: int) -> None:
        """Add a phase's first three walks."""
        points, steps = [run.points for run in runs], [run.per_point for run in runs]
        room = len(points[-1])
        if self.lane_axis == _LINES:
            points[-1], steps[-1] = points[-1][:: self.width], self.width
        strides, count = self.staged.strides, images * math.prod(map(len, points))
        self.phases += walk(
            [(images, in_staged), *_scaled(points, steps, strides)], dot([r.origin for r in runs], strides)
        )
        self.phases += _ranges(points, self.target_size, (images, self.target_image))
        self.phases += walk([(count // len(points[-1]), 0), (len(points[-1]), -self.width)], room)
        self.rows = max(self.rows, count)

    def _add_terms(self, runs: Sequence[_Run], kernel: Shape, channels: int, in_staged: int, in_weight: int) -> None:
        """Add a phase's last three walks."""
        entries = [run.entries for run in runs]
        counts = (*map(len, entries), channels)
        *taps, by_channel = zip(counts, strides_of(counts, self.width), strict=True)
        self.phases += walk(
            [*_scaled(entries, [r.per_entry for r in runs], self.staged.strides), (channels, in_staged)]
        )
        self.phases += _ranges(entries, kernel, (channels, in_weight))
        self.phases += walk([by_channel, *taps], self.terms * self.width)
        self.terms += math.prod(counts)

    def stages(self, chunks: dict[str, int], source: int, chained: bool, split: "_Split", all_terms: int) -> Stages:
        """Return a step whose operand number `source` is staged, and whose panels have `all_terms` rows."""
        staged = self.staged
        size = rounded(staged.copies * staged.cell, LINE) if "stage" in chunks else 0
        numbers = [source, *staged.numbers, self.batch, self.per_round, self.image_size, staged.chunks // self.batch]
        numbers += (
            size,
            self.lanes,
            chained,
            *self.steps,
            *split,
            all_terms,
            math.prod(len(axis.runs) for axis in self.axes),
        )
        size += self.outer * self.panels * all_terms * self.width * (split.shards if "unpack" in chunks else 1)
        return Stages(chunks, numbers + self.phases, size)


class _Split(NamedTuple):
    """How many rows, panels and terms are taken at once, and into how many shards the images or rows are cut."""

    rows: int
    panels: int
    terms: int
    shards: int


def _scaled(ranges: Sequence[range], steps: Sequence[int], strides: Shape) -> list[tuple[int, int]]:
    return [(len(r), step * stride) for r, step, stride in zip(ranges, steps, strides, strict=True)]


def _ranges(ranges: Sequence[range], shape: Shape, before: tuple[int, int]) -> list[int]:
    """Return the walk over part of an array of `shape`, inside one other axis."""
    strides = strides_of(shape)
    axes = _scaled(ranges, tuple(r.step for r in ranges), strides)
    return walk([before, *axes], dot([r.start for r in ranges], strides))


def _equal_rows(rows: int, blocks: int) -> int:
    return rounded(parts(rows, blocks), 2 * ROWS)  # whole tiles, and whole squares to transpose


def correlation(layout: Layout, chained: bool) -> Stages:
    """Return the stages of the convolution, or of the input's cotangent."""
    outer, all_panels, joined = layout.outer, layout.panels, layout.lane_axis == _SOURCES
    chunks = {"pack": outer * all_panels}
    if layout.rounds >= _LEAST_ROUNDS:
        rows, shards = layout.rows // layout.batch * layout.per_round, min(layout.rounds, layout.chunks)
        split = _Split(_equal_rows(rows, parts(rows, HELD // 2)), all_panels if joined else 1, 0, shards)
        return layout.stages({**chunks, "correlate_in_rounds": shards}, 0, chained, split, layout.terms)
    panels = all_panels if joined else parts(all_panels, parts(all_panels, 4))
    blocks = min(parts(layout.chunks, outer * parts(all_panels, panels)), parts(layout.rows, 8 * ROWS))
    rows = _equal_rows(layout.rows, max(blocks, parts(layout.rows, HELD // (1 if joined else panels) - 2 * ROWS)))
    blocks = parts(layout.rows, rows)
    while not joined and panels > 1 and blocks * outer * parts(all_panels, panels) < layout.chunks:
        panels = parts(panels, 2)
    chunks |= {"stage": layout.staged.chunks, "correlate": blocks * outer * parts(all_panels, panels)}
    return layout.stages(chunks, 0, chained, _Split(rows, panels, 0, 1), layout.terms)


def matching(layout: Layout) -> Stages:
    """Return the stages of the weight's cotangent."""
    outer, all_panels, all_terms = layout.outer, layout.panels, rounded(layout.terms, ROWS)
    most_shards = min(layout.rows // (2 * TERMS), _MOST_IN_SHARDS // (outer * all_panels * all_terms * layout.width))
    ranges = parts(all_terms, HELD)
    if min(layout.rounds, most_shards) >= _LEAST_ROUNDS:
        shards = min(layout.rounds, most_shards, layout.chunks)
        split = _Split(0, all_panels, rounded(parts(all_terms, ranges), ROWS), shards)
        chunks = {"match_in_rounds": shards}
    else:
        rows = rounded(parts(layout.rows, max(min(parts(layout.chunks, outer), most_shards), 1)), 4)
        shards = parts(layout.rows, rows)
        panels = max(all_panels // parts(layout.chunks, shards * outer * ranges), 1)
        count = shards * outer * parts(all_panels, panels)
        ranges = max(ranges, min(layout.chunks // count, all_terms // (16 * ROWS)))
        split = _Split(rows, panels, rounded(parts(all_terms, ranges), ROWS), shards)
        chunks = {"stage": layout.staged.chunks, "match": count * parts(layout.terms, split.terms)}
    chunks["unpack"] = outer * (1 if layout.lane_axis == _IMAGES else all_panels)
    return layout.stages(chunks, 1, True, split, all_terms)
