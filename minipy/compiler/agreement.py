"""Whether compiled code agrees with NumPy.

Kernels round differently from NumPy, and ill-conditioned or chaotic work magnifies that without limit. So a
difference counts as a fault only if it is far larger than what nudging the inputs by a few roundings causes.
"""

from collections.abc import Callable, Sequence

import numpy

Nudge = Callable[[numpy.ndarray], numpy.ndarray]
"""Returns an input with each float changed by a few roundings."""

DISAGREES = "Code that minipy.jit compiled gave other results than NumPy, so it is not used."
UNOPTIMIZED = (
    "A slower build without optimisation agrees, and takes its place. "
    "Another C++ compiler, named in CXX, may do better."
)

_TOLERANCES = {2: 5e-2, 4: 5e-3}  # by the bytes of a float, relative to an array's largest element
_TIGHTEST = 1e-7
_NUDGE = 8  # roundings
_NUDGED_RUNS = 3
_MARGIN = 200  # times the effect of a nudge
_BLOCK = 1 << 15  # elements compared at once, so that the check needs little memory


def agrees(run: Callable[[Nudge | None], Sequence[numpy.ndarray] | None], expected: Sequence[numpy.ndarray]) -> bool:
    """Tell whether nothing but rounding sets the results of `run` apart from `expected`. None is no result."""
    with numpy.errstate(all="ignore"):
        found = run(None)
        if found is None:
            return True  # a guard on a value that rounds differently; it only costs a miss
        gaps = {k: _gap(a, b) for k, (a, b) in enumerate(zip(found, expected, strict=True))}
        doubtful = {k: gap for k, gap in gaps.items() if gap and gap > _allowed(expected[k])}
        for seed in range(_NUDGED_RUNS):
            if doubtful and (nudged := run(_nudger(seed))) is not None:
                doubtful = {k: gap for k, gap in doubtful.items() if gap > _MARGIN * _gap(found[k], nudged[k])}
    return not doubtful


def _nudger(seed: int) -> Nudge:
    generator = numpy.random.default_rng(seed)

    def nudge(x: numpy.ndarray) -> numpy.ndarray:
        if x.dtype.kind not in "fc":
            return x
        return (x * (1 + _NUDGE * numpy.finfo(x.dtype).eps * generator.uniform(-1, 1, x.shape))).astype(x.dtype)

    return nudge


def _blocks(*arrays: numpy.ndarray) -> numpy.nditer:
    return numpy.nditer(arrays, ["external_loop", "buffered", "zerosize_ok"], buffersize=_BLOCK)


def _gap(a: numpy.ndarray, b: numpy.ndarray) -> float:
    """Return the largest difference between two arrays. NaN equals NaN, and is infinitely far from all else."""
    largest = 0.0
    for x, y in _blocks(a, b):
        if not (x == y).all():
            differs = (x != y) & ((x == x) | (y == y))
            wide = numpy.result_type(x.dtype, float)
            gaps = abs(x[differs].astype(wide) - y[differs].astype(wide))
            least = float(x.dtype.kind in "iu" and differs.any())  # large integers may meet as floats
            largest = max(largest, float(numpy.where(gaps == gaps, gaps, numpy.inf).max(initial=least)))
    return largest


def _allowed(expected: numpy.ndarray) -> float:
    """Return the gap that needs no further look."""
    if expected.dtype.kind not in "fc":
        return 0.0
    limits = numpy.finfo(expected.dtype)
    scale = max((float(abs(x[numpy.isfinite(x)]).max(initial=0)) for x in _blocks(expected)), default=0.0)
    return _TOLERANCES.get(limits.dtype.itemsize, _TIGHTEST) * scale + float(limits.tiny)
