"""Sharing builds between the programs of one function, when its shapes keep changing."""

from collections.abc import Mapping

from minipy.compiler.schedule.kernel import FusedKernel, Specialized

_EXACT_BUILDS = 2  # of each kernel, as for the full batches and the last one
_MOST_KERNELS = 4096


class Sizes:
    """The numbers that each kernel of a function has been launched with."""

    def __init__(self) -> None:
        self._exact: dict[FusedKernel, set[tuple[int | None, ...]]] = {}
        self._varying: dict[FusedKernel, set[int]] = {}

    def loosen(self, kernels: Mapping[FusedKernel, Specialized]) -> None:
        """Make arguments of the numbers that keep changing, so that later programs have the same text."""
        if len(self._exact) > _MOST_KERNELS:
            self._exact, self._varying = {}, {}
        for kernel, specialized in kernels.items():
            own = set(specialized.varying)
            literals = tuple(None if k in own else n for k, n in enumerate(specialized.numbers))
            exact = self._exact.setdefault(kernel, set())
            if len(exact) < _EXACT_BUILDS:
                exact.add(literals)
            if literals in exact and kernel not in self._varying:
                continue
            columns = zip(literals, *exact, strict=True)
            varying = self._varying.setdefault(kernel, set())
            varying.update(k for k, column in enumerate(columns) if len({*column}) > 1 or None in column)
            specialized.varying = sorted(varying)
