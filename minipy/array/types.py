"""The words that annotations use for arrays and for NumPy's options.

A function that users call takes `ArrayLike`, and converts it under a new name: `x = convert.array(a)`. A primitive
takes `Operand`. A derivative rule, and any code that runs on raw and on minipy arrays alike, takes `AnyArray`.
Code that needs minipy's own takes `Value`, `Stored` or `Array`; NumPy's own is `numpy.ndarray`.
"""

from collections.abc import Callable, Sequence
from types import EllipsisType
from typing import TYPE_CHECKING, Any, Literal, SupportsIndex, TypeAlias

import numpy
import numpy.typing

from minipy.array.values import Value
from minipy.basics.layout import Shape as Shape

__all__: list[str] = []

AnyArray: TypeAlias = Value | numpy.ndarray
"""An array of minipy's or of NumPy's. With no axes it may be a scalar, which has the same attributes."""
Operand: TypeAlias = AnyArray | numpy.number | numpy.bool_ | complex
"""An array or a number. A Python number promotes weakly, and has no `shape` or `dtype`."""
ArrayLike: TypeAlias = Value | numpy.typing.ArrayLike
"""Whatever NumPy makes an array of, nested sequences included."""
Results: TypeAlias = tuple[AnyArray, ...]
Cotangents: TypeAlias = tuple[AnyArray | None, ...]
"""One for each of several results or operands. None stands where no gradient flows."""

DTypeLike: TypeAlias = numpy.typing.DTypeLike | None
ShapeLike: TypeAlias = SupportsIndex | Sequence[SupportsIndex]
"""A shape as users write it. `Shape` is one that has been checked."""
Axes: TypeAlias = int | tuple[int, ...] | None
"""The axes of a reduction, None for all. One axis is an `int`."""
Order: TypeAlias = Literal["C", "F", "A", "K"]
Casting: TypeAlias = Literal["no", "equiv", "safe", "same_kind", "unsafe"]
Key: TypeAlias = ArrayLike | slice | EllipsisType | tuple[Any, ...] | None
"""What may stand between an array's square brackets."""

Function: TypeAlias = Callable[..., Any]
"""A function whose signature is its owner's business: NumPy's, SciPy's or a user's."""
Args: TypeAlias = tuple[Any, ...]
Kwargs: TypeAlias = dict[str, Any]
"""The arguments of a call to a `Function`, on their way to it."""

if TYPE_CHECKING:

    class Missing:
        """The type of `MISSING`, as in `keepdims: bool | Missing = MISSING`. `isinstance` narrows it away."""

else:
    Missing = type(numpy._NoValue)

MISSING: Any = numpy._NoValue  # type: ignore[attr-defined]
"""NumPy's default for an argument that was left out. Its wrappers pass it on, so composites accept it."""
