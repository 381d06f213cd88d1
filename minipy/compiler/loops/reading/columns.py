"""Long lists of real values as arrays, without a step or an operand for each item."""

from collections.abc import Sequence

import numpy

from minipy.array.access import storage_behind
from minipy.array.storage import Storage
from minipy.array.values import Array, Scalar
from minipy.autodiff.primitive import hold
from minipy.compiler.loops.reading.growing import regrouped
from minipy.compiler.loops.reading.merging import Description, described
from minipy.compiler.loops.routine.ir import Unrollable
from minipy.compiler.loops.symbolic.lowering import supported
from minipy.compiler.loops.symbolic.symbols import Form, Symbol, is_number
from minipy.numpy._routing.routes import lift
from minipy.transforms.weak import is_weak

_ARRAYS = (Array, numpy.ndarray)


def is_value(x: object) -> bool:
    """Tell whether something is a real number or array."""
    return type(x) in _ARRAYS or isinstance(x, Scalar) or (is_number(x) and type(x) is not Symbol)


def kinds_in(items: Sequence[object]) -> list[Description]:
    """Return the description of each kind of item."""

    def key(x: object) -> tuple[object, ...]:
        return type(x), getattr(x, "dtype", None), getattr(x, "shape", None)

    return [_described(x) for x in {key(x): x for x in items}.values()]


def _described(x: object) -> Description:
    if not is_value(x):
        raise Unrollable("a list holds something other than numbers and arrays of one kind")
    if not isinstance(x, (Scalar, *_ARRAYS)):
        return described(x)._replace(literal=False)  # type: ignore[arg-type]
    form = Form.ARRAY if type(x) in _ARRAYS else Form.PYTHON if is_weak(x) else Form.SCALAR
    return Description(form, supported(x.dtype), x.shape, tuple(range(x.ndim)))


def storages_in(items: Sequence[object]) -> set[Storage]:
    """Return where the arrays among some items lie."""
    return {storage_behind(hold(x)) for x in items if type(x) in _ARRAYS}  # type: ignore[arg-type]


def stacked(items: list[object], dtype: numpy.dtype) -> Array:
    """Return `np.array(items, dtype)`."""
    found = regrouped(items).as_array()
    return lift(numpy.array)(items if found is None else found, dtype)  # type: ignore[no-any-return]
