"""Numbers whose type depends on the data, as that of `min(1.0, x[0])` does: Python's float, or NumPy's scalar.

A trace goes on with the type that it met. The choice gets a guard only where the other type would act differently.
"""

from collections.abc import Iterable, Sequence

import numpy

from minipy.array.access import storage_behind
from minipy.array.types import Operand
from minipy.array.values import PYTHON_SCALARS, Stored
from minipy.autodiff.host_call import stored_in
from minipy.autodiff.primitive import Primitive
from minipy.compiler.graph.formulas import COMPARISONS, formula_of
from minipy.transforms.weak import is_weak

_ALIKE = frozenset("add subtract multiply negative absolute square".split())  # Python raises for none of these
_TESTS = frozenset({*COMPARISONS, "isfinite", "isnan", "isinf"})


def _is_alike(name: str, last: Operand | None) -> bool:
    """Tell whether a formula gives the same number for Python's floats as for NumPy's, given its last operand."""
    if name == "power":
        return type(last) is int and last >= 0
    return name in _ALIKE or (name == "divide" and type(last) in (int, float) and last != 0)


class Doubts:
    """For each such number, the dtype that it has as NumPy's and the conditions that chose it."""

    def __init__(self) -> None:
        self._known: dict[int, tuple[Stored, numpy.dtype, list[Stored]]] = {}

    def __bool__(self) -> bool:
        return bool(self._known)

    def note(self, x: Stored, dtype: numpy.dtype, conditions: list[Stored]) -> None:
        """Remember that the type of `x` depends on `conditions`."""
        self._known[id(storage_behind(x))] = x, dtype, conditions

    def _of(self, x: object) -> tuple[Stored, numpy.dtype, list[Stored]] | None:
        return self._known.get(id(storage_behind(x))) if isinstance(x, Stored) else None

    def dtype(self, x: object) -> numpy.dtype | None:
        """Return the dtype that `x` has whenever it is one of NumPy's scalars."""
        doubt = self._of(x)
        return doubt[1] if doubt else None if is_weak(x) else getattr(x, "dtype", None)

    def behind(self, values: Iterable[object]) -> list[Stored]:
        """Return the conditions on which the types of some values depend."""
        found = (doubt[2] for x in stored_in(values) if (doubt := self._of(x))) if self._known else ()
        return list({id(condition): condition for conditions in found for condition in conditions}.values())

    def after(self, primitive: Primitive, operands: Sequence[Operand | None], out: object) -> list[Stored]:
        """Return the conditions that a call needs guards on. Its result may inherit them instead."""
        conditions, name = self.behind(operands), formula_of(primitive)
        dtypes = {self.dtype(x) for x in operands if type(x) not in PYTHON_SCALARS} - {None}
        if not conditions or name is None or len(dtypes) > 1 or not isinstance(out, Stored):
            return conditions
        certain = [x for x in operands if self.dtype(x) is not None and not self._of(x)]
        if name in _TESTS or (certain and (out.ndim or numpy.dtype(float) in dtypes)):
            return []
        if not _is_alike(name, operands[-1]) or certain:
            return conditions
        self.note(out, dtypes.pop(), conditions)  # type: ignore[arg-type]
        return []
