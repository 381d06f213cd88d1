"""The result of a compiled `solve_ivp` without `t_eval`, whose `t` and `y` have a length that follows the data.

A program holds for one set of shapes. So those two are made only if they are read, and not even then if the reader
takes just the last step, as in `result.y[:, -1]`.
"""

import dis
import sys
from collections.abc import Callable, Iterator, Sequence
from types import FrameType
from typing import Any

import scipy.integrate

from minipy.array.types import AnyArray

_Result: Any = type(scipy.integrate.solve_ivp(lambda t, y: y, (0, 0), [0.0]))
_NAMES = ("t", "y")


def _subscripts(frame: FrameType, name: str) -> Iterator[object]:
    """Yield the indices that a frame applies at once to the attribute that it is reading. What it computes is None."""
    instructions = (x for x in dis.get_instructions(frame.f_code) if x.offset >= frame.f_lasti)
    first, stack = next(instructions), list[object]()
    for x in instructions if (first.opname, first.argval) == ("LOAD_ATTR", name) else ():
        if x.opname in ("LOAD_CONST", "LOAD_SMALL_INT"):
            stack.append(x.argval)
        elif x.opname in ("LOAD_FAST", "LOAD_FAST_BORROW", "LOAD_DEREF"):
            stack.append(None)
        elif x.opname in ("BUILD_TUPLE", "BUILD_SLICE") and 0 < x.argval <= len(stack):
            stack[-x.argval :] = [tuple(stack[-x.argval :]) if x.opname == "BUILD_TUPLE" else slice(None)]
        elif (x.opname == "BINARY_SUBSCR" or (x.opname, x.argrepr) == ("BINARY_OP", "[]")) and len(stack) == 1:
            yield stack.pop()
        else:
            return


def _takes_last_step(frame: FrameType, name: str) -> bool:
    match name, list(_subscripts(frame, name)):
        case ("t", [int(-1), *_]) | ("y", [tuple((_, int(-1))), *_]) | ("y", [int(), int(-1), *_]):
            return True
    return False


class LazyResult(_Result):
    """SciPy's result, in which `t` and `y` hold the last step alone until something else is asked of them."""

    def defer(self, whole: Callable[[], Sequence[AnyArray]]) -> None:
        """Say how to get all of `t` and `y`."""
        self.__dict__["whole"] = whole

    def _complete(self) -> None:
        if (whole := self.__dict__.pop("whole", None)) is not None:
            dict.update(self, zip(_NAMES, whole(), strict=True))

    def __getattr__(self, name: str) -> Any:
        if "whole" in vars(self) and name in _NAMES and _takes_last_step(sys._getframe(1), name):
            return dict.__getitem__(self, name)
        return super().__getattr__(name)

    def __getitem__(self, name: str) -> Any:
        if name in _NAMES:
            self._complete()
        return super().__getitem__(name)


def _completing(name: str) -> Callable[..., Any]:
    def method(self: LazyResult, *args: object, **kwargs: object) -> Any:
        self._complete()
        return getattr(_Result, name)(self, *args, **kwargs)

    return method


for _name in """items values get pop popitem copy update setdefault __iter__ __repr__ __eq__ __or__ __setitem__
    __setattr__ __delitem__ __delattr__ __reduce_ex__""".split():
    setattr(LazyResult, _name, _completing(_name))
