"""What an adopted package calls for `Series(data)` and `DataFrame(data)`, which could not hold a tracked value."""

import numpy

from minipy.array.types import AnyArray, Function
from minipy.autodiff import tape
from minipy.autodiff.host_call import stored_in
from minipy.numpy._labelled import frames
from minipy.numpy._labelled.base import refuse


def _with_kept_gradient(maker: Function, data: object, *args: object, **options: object) -> object:
    if args[2:] or options.get("dtype") not in (None, float, "float64"):
        refuse("A Series or a DataFrame of another dtype", "Leave the dtype out.")
    parts: list[AnyArray] = []

    def places(column: object) -> object:
        if isinstance(column, dict):
            return {name: places(member) for name, member in column.items()}
        values, positions = frames.numbered(column, sum(part.size for part in parts))
        if values.dtype.kind not in "iufc":
            refuse(f"A frame with tracked values and a column of {values.dtype}", "Keep that column apart.")
        parts.append(values.reshape(-1))
        return positions

    positions = maker(places(data), *args, **options)
    return frames.Labelled(frames.gathered(numpy.concatenate(parts), positions), positions)


def kept_table(maker: Function, /, *args: object, **options: object) -> object:
    """Return `maker(*args, **options)`. pandas arranges the positions of tracked data, which then follows them."""
    data = args[0] if args else options.get("data")
    tracked = [tape.is_tracked(x) or isinstance(x, frames.Labelled) for x in stored_in((data,))]
    if not (any(tracked) and isinstance(maker, type) and frames.is_pandas_class(maker)):
        return maker(*args, **options)
    options.pop("data", None)
    return _with_kept_gradient(maker, data, *args[1:], **options)
