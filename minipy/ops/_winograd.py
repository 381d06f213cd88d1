"""A 3 x 3 convolution by Winograd's minimal filtering, which takes 16 products for a 2 x 2 patch of results, not 36.

With patches this small, a result is still made only of its own window, and equal values in it give equal results.
The sums of differences would turn inf into NaN, so the direct stages follow, and run if a result is not finite.
"""

import math

from minipy.ops import _direct
from minipy.ops._direct import Layout
from minipy.ops._native import Stages, parts, rounded
from minipy.ops._products import ROWS, dot, walk
from minipy.ops._windows import Windows

_LEAST_CHANNELS, _LEAST_PATCHES = 16, 48  # below these, the transforms cost more than they save
_MOST_PATCHES, _MOST_CHANNELS = 192, 48  # as in _winograd.cpp
_HELD = 3072  # patches times channels, whose transforms stay in the second cache
_CHUNKS = 16  # each more needs its own sums, or repeats a transform
_MOST_IN_SHARDS = 2**21  # elements


def suits(batch: int, weight: tuple[int, ...], windows: Windows, groups: int) -> bool:
    """Tell whether the method applies, and is the quicker."""
    if (windows.kernel, windows.stride, windows.dilation) != ((3, 3), (1, 1), (1, 1)):
        return False
    patches = batch * math.prod(parts(n, 2) for n in windows.grid)
    return (
        min(weight[0] // groups, weight[1]) >= _LEAST_CHANNELS and patches >= _LEAST_PATCHES and min(windows.grid) > 1
    )


def _patches(layout: Layout) -> int:
    return layout.batch * math.prod(parts(n, 2) for n in layout.target_size)


def _before(direct: Stages, layout: Layout, stages: dict[str, int], at_once: list[int], shards: int) -> Stages:
    """Return `stages` between the staging and the other stages of `direct`, with the numbers of `Patches`."""
    (height, width), (down, across) = layout.target_size, layout.staged.strides
    counts = (layout.batch, parts(height, 2), parts(width, 2))
    corner = dot([axis.runs[0].origin - 2 * layout.backwards for axis in layout.axes], (down, across))
    numbers = walk(zip(counts, (layout.staged.cell, 2 * down, 2 * across), strict=True), corner)
    numbers += walk(zip(counts, (layout.target_image, 2 * width, 2), strict=True))
    channels = layout.terms // 9
    rows = (channels + 4) | 1  # a last tile may reach past the channels
    flag = direct.workspace
    numbers += (down, across, height, width, channels, rows, layout.backwards, *at_once, flag, flag + layout.width)
    again = {f"{name}_again": chunks for name, chunks in direct.chunks.items() if name not in ("stage", "pack")}
    size = flag + layout.width * (1 + shards * layout.outer * layout.panels * 16 * rows)
    return Stages({"stage": direct.chunks["stage"], **stages, **again}, direct.numbers + numbers, size)


def correlation(layout: Layout, chained: bool) -> Stages:
    """Return the stages of the convolution, or of the input's cotangent."""
    total, channels = _patches(layout), layout.terms // 9
    most = min(max(_HELD // channels // ROWS, 8) * ROWS, _MOST_PATCHES)
    patches = rounded(parts(total, rounded(parts(total, most), 1 + (total > most))), ROWS)
    blocks = parts(total, patches) * layout.outer
    panels = max(layout.panels // parts(_CHUNKS, blocks), min(layout.panels, 4))
    stages = {"patch_pack": layout.outer * layout.panels, "patch_correlate": blocks * parts(layout.panels, panels)}
    return _before(_direct.correlation(layout, chained), layout, stages, [patches, 0, panels], 1)


def matching(layout: Layout) -> Stages:
    """Return the stages of the weight's cotangent."""
    total, all_channels = _patches(layout), layout.terms // 9
    channels = rounded(parts(all_channels, parts(all_channels, _MOST_CHANNELS)), 16)
    chunks = layout.outer * parts(all_channels, channels)
    panels = max(layout.panels // parts(_CHUNKS, chunks), min(layout.panels, 4))
    chunks *= parts(layout.panels, panels)
    shard = layout.outer * layout.panels * layout.width * 16 * all_channels
    patches = parts(total, max(min(parts(_CHUNKS, chunks), total // 256, _MOST_IN_SHARDS // shard), 1))
    shards = parts(total, patches)
    stages = {"patch_begin": 1, "patch_match": chunks * shards, "patch_unpack": layout.outer * layout.panels}
    return _before(_direct.matching(layout), layout, stages, [patches, channels, panels], shards)
