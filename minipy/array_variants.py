"""MinPy's names for the kinds of raw array."""

import enum

__all__ = ["ArrayType"]


class ArrayType(enum.IntEnum):
    """What `Array.get_data` returns."""

    NUMPY = 0
    MXNET = 1
