"""`rand` and `randint` of a `RandomState` from its 32-bit words, which can be drawn ahead whichever comes next.

NumPy promises that the streams of this class never change. The reader reads these functions as it does a user's.
"""

from collections.abc import Sequence

import numpy

WORDS = 2**32
"""`randint` of this gives the next word."""


def fraction(rng: numpy.random.RandomState) -> float:
    """Return `rng.rand()`, which has 27 bits of one word and 26 of the next."""
    return ((rng.randint(WORDS) // 32) * 2**26 + rng.randint(WORDS) // 64) / 2**53


def whole(rng: numpy.random.RandomState, low: int, count: int, power: int) -> int:
    """Return `rng.randint(low, low + count)`, given the least power of two that is not below `count`."""
    found = rng.randint(WORDS) % power
    while count < power and found >= count:
        found = rng.randint(WORDS) % power
    return low + found


fraction._readable = whole._readable = True  # type: ignore[attr-defined]


def ends(args: Sequence[object], kwargs: dict[str, object]) -> tuple[int, int, int] | None:
    """Return the last arguments of `whole` for a call of `randint`, if it serves."""
    given = dict(zip(("low", "high", "size", "dtype"), args, strict=False)) | kwargs
    low, high = (0, given.get("low")) if given.get("high") is None else (given.get("low"), given["high"])
    if "dtype" in given or type(low) is not int or type(high) is not int or not 1 < high - low < WORDS:
        return None
    return low, high - low, 1 << (high - low - 1).bit_length()
