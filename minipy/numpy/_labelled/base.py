"""What tracked columns, frames and masked arrays share: operators, the route of a call, and statistics with gaps."""

import inspect
import math
import operator
import sys
from collections.abc import Callable, Collection
from typing import TYPE_CHECKING, Any, ClassVar, NoReturn

import numpy

from minipy.array.types import AnyArray, Args, DTypeLike, Function, Kwargs
from minipy.array.values import Array
from minipy.autodiff import tape
from minipy.autodiff.host_call import Proxy, map_nested
from minipy.errors import TrackedValueError, user_line
from minipy.numpy._routing import convert
from minipy.numpy._routing.registry import name_of
from minipy.numpy._routing.routes import call

_ARITHMETIC = "add sub mul truediv floordiv mod pow".split()
_OTHER_OPERATORS = "lt le gt ge eq ne neg pos abs".split()
_OPERATORS = frozenset(getattr(operator, name) for name in (*_ARITHMETIC, *_OTHER_OPERATORS))

STATISTICS = ("sum", "prod", "mean", "var", "std", "min", "max")
METHODS: dict[object, str] = {
    **{getattr(numpy, name): name for name in (*STATISTICS, "cumsum", "cumprod", "transpose")},
    numpy.amin: "min",
    numpy.amax: "max",
}
"""NumPy's functions that leave the work to a method of their first argument."""


def refuse(what: str, remedy: str) -> NoReturn:
    """Raise for a use that would lose either the gradient or the meaning."""
    raise TrackedValueError(f"{what} cannot keep the gradient ({user_line()}).\n{remedy}")


def elementwise(original: Function, args: Args) -> bool:
    """Tell whether a call is one of an operator or a ufunc that pairs elements."""
    if original is numpy.ufunc.__call__:
        return args[0].signature is None and args[0].nout == 1
    return original in _OPERATORS or original in (numpy.clip, numpy.round, numpy.around)


def on_arrays(original: Function, args: Args, kwargs: Kwargs) -> Any:
    """Call one of NumPy's functions or of Python's operators on arguments that carry nothing any more."""
    is_operator = getattr(original, "__module__", None) == "_operator" or original is divmod
    return original(*args) if is_operator else call(original, args, kwargs)


def as_method(original: Function, args: Args, kwargs: Kwargs) -> tuple[str, Kwargs]:
    """Return the name and the options of the method that one of `METHODS` calls."""
    options = dict(inspect.signature(original).bind(*args, **kwargs).arguments)
    del options["a"]
    defaults = {"axis": None} if METHODS[original] != "transpose" else {}
    if METHODS[original] in ("var", "std"):
        defaults["ddof"] = 0  # type: ignore[assignment]
    return METHODS[original], defaults | {k: x for k, x in options.items() if x is not None}


def statistic(name: str, x: Array, gaps: AnyArray, axis: int | tuple[int, ...] | None, ddof: int = 0) -> Any:
    """Return a statistic of the elements that are no `gaps`, with `axis` kept. It is NaN if they are too few."""
    options: Kwargs = {"axis": axis, "keepdims": True}
    if name in ("sum", "prod"):
        return getattr(numpy, name)(numpy.where(gaps, x.dtype.type(name == "prod"), x), **options)
    count = numpy.sum(~gaps, **options).astype(x.real.dtype) - ddof
    divisor = numpy.maximum(count, 1)
    if name in ("min", "max"):
        neutral = math.inf if name == "min" else -math.inf
        result = getattr(numpy, name)(numpy.where(gaps, neutral, x), initial=neutral, **options)
    elif name == "mean":
        result = statistic("sum", x, gaps, axis) / divisor
    else:
        spread = numpy.where(gaps, 0, x - statistic("mean", x, gaps, axis))
        result = numpy.sum((spread * spread.conj()).real, **options) / divisor
        result = numpy.sqrt(result) if name == "std" else result
    return numpy.where(count > 0, result, math.nan)


class Carrier(Proxy):
    """A tracked array with labels or a mask. Once its tape has ended, it does all that the real object does."""

    __slots__ = ("_array",)
    __hash__ = None  # type: ignore[assignment]
    _remedy: ClassVar[str]

    def __init__(self, array: Array) -> None:
        super().__init__(array)
        self._array = array

    if TYPE_CHECKING:

        def _binary(self, other: object, /) -> Any: ...

        __add__ = __sub__ = __mul__ = __truediv__ = __pow__ = __lt__ = __gt__ = _binary

    @classmethod
    def route(cls, original: Function, args: Args, kwargs: Kwargs) -> Any:
        """Run a call that has a tracked value and one of this class, or of the class that it stands for."""
        raise NotImplementedError

    def plain(self) -> Any:
        """Return the real library's object with these values, and no gradient."""
        raise NotImplementedError

    def _real_class(self) -> type:
        raise NotImplementedError

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """Answer `isinstance` as the real object would, except to the libraries, which would use its insides."""
        asker = sys._getframe(1)
        is_library = str(asker.f_globals.get("__name__")).startswith(("minipy.", "numpy.", "pandas.", "scipy."))
        return type(self) if is_library and asker.f_code.co_name != "__instancecheck__" else self._real_class()

    @classmethod
    def _refuse(cls, original: Function, args: Args, subject: str) -> NoReturn:
        refuse(f"{name_of(original, args)} of {subject}", cls._remedy)

    def _or_plain(self) -> Any:
        return self if tape.is_tracked(self._array) else self.plain()

    shape = property(operator.attrgetter("_array.shape"))
    ndim = property(operator.attrgetter("_array.ndim"))
    size = property(operator.attrgetter("_array.size"))
    dtype = property(operator.attrgetter("_array.dtype"))

    def __len__(self) -> int:
        return len(self._array)

    def __bool__(self) -> bool:
        return bool(self.plain())

    def __repr__(self) -> str:
        return repr(self.plain())

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(self._real_class(), name):
            raise AttributeError(f"A tracked {self._real_class().__name__} has no attribute {name!r}.")
        if tape.is_tracked(self._array):
            refuse(f"{self._real_class().__name__}.{name}", self._remedy)
        return getattr(self.plain(), name)

    def __array__(self, dtype: DTypeLike = None, copy: bool | None = None) -> numpy.ndarray:
        return numpy.array(self.as_array(), dtype)

    def __array_ufunc__(self, ufunc: numpy.ufunc, method: str, *inputs: object, **kwargs: object) -> Any:
        return self.route(getattr(numpy.ufunc, method), (ufunc, *inputs), kwargs)

    def __array_function__(self, function: Function, types: Collection[type], args: Args, kwargs: Kwargs) -> Any:
        return self.route(function, args, kwargs)

    def __reduce_ex__(self, protocol: object) -> Any:
        if tape.is_tracked(self._array):
            refuse(f"Pickling a {self._real_class().__name__}", self._remedy)
        return self.plain().__reduce_ex__(protocol)

    def __copy__(self) -> Any:
        return self.copy()

    def __deepcopy__(self, memo: dict[int, object]) -> Any:
        return self.copy()

    def _update(self, python: Function, other: object) -> "Carrier":
        raise NotImplementedError

    def dot(self, other: object) -> Any:
        """Return the matrix product."""
        return self.route(operator.matmul, (self, other), {})

    __matmul__ = dot

    def __rmatmul__(self, other: object) -> Any:
        return self.route(operator.matmul, (other, self), {})


def bare(nested: object, unpack: Callable[[Any], object]) -> Any:
    """Return arguments with `unpack` applied to each, and any other kind of proxy as its array."""

    def leaf(x: object) -> object:
        x = unpack(x)
        if isinstance(x, Carrier):
            refuse("Mixing pandas with masked arrays", "Make the masked array a Series first.")
        return convert.stored(x) if isinstance(x, Proxy) else x

    return map_nested(leaf, nested)


def _define(name: str) -> None:
    python = getattr(operator, name)
    setattr(Carrier, f"__{name}__", lambda self, *other: self.route(python, (self, *other), {}))
    if name in _ARITHMETIC:
        setattr(Carrier, f"__r{name}__", lambda self, other: self.route(python, (other, self), {}))
        setattr(Carrier, f"__i{name}__", lambda self, other: self._update(python, other))


for _name in (*_ARITHMETIC, *_OTHER_OPERATORS):
    _define(_name)
