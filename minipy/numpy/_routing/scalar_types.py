"""`np.float64` and the other floating types, as conversions that keep a gradient."""

from typing import Any

import numpy

from minipy.array.access import layout_of
from minipy.array.types import Operand
from minipy.array.values import ScalarType, Stored
from minipy.autodiff.host_call import stored_in
from minipy.autodiff.untracked import on_numbers
from minipy.numpy._routing import convert
from minipy.numpy._routing.registry import EXTRAS


def _convert_to(cls: ScalarType, *args: Operand, **kwargs: Any) -> Any:
    plain = cls.__base__
    found = stored_in(args)
    if kwargs or not found or any(layout_of(x).dtype.kind not in "biufc" for x in found):
        return plain(*args, **kwargs)
    if len(args) == 1:
        return convert.as_result(convert.stored(args[0], plain))
    plain(*(x.dtype.type() if isinstance(x, Stored) else x for x in args))  # only complex types take two parts
    return convert.as_result(convert.stored(args[0] + 1j * args[1], plain))


def _standing_for(plain: type) -> type:
    new = staticmethod(on_numbers(plain, _convert_to, skipped=1))
    members = {"__slots__": (), "__module__": "minipy.numpy", "__doc__": plain.__doc__, "__new__": new}
    return ScalarType(plain.__name__, (plain,), members)


FLOATING_TYPES = {plain: _standing_for(plain) for plain in (numpy.dtype(code).type for code in "efdgFDG")}
"""What the namespace holds in place of each. Whole numbers have no gradient to keep, so their types are NumPy's."""

EXTRAS["sctypeDict"] = {name: FLOATING_TYPES.get(kind, kind) for name, kind in numpy.sctypeDict.items()}
