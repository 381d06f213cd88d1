"""Reading calls of NumPy and minipy. Only functions that are known to be pure are called."""

import operator
import types
from collections.abc import Callable, Sequence

import numpy

from minipy import math as our_math
from minipy.array.values import Array, ScalarType
from minipy.compiler.loops.reading import sparse
from minipy.compiler.loops.reading.builtin import Builtins
from minipy.compiler.loops.reading.merging import leaves
from minipy.compiler.loops.reading.objects import is_plain
from minipy.compiler.loops.routine.ir import Unrollable, is_static
from minipy.compiler.loops.symbolic import numbers, ragged
from minipy.compiler.loops.symbolic.algebra import symbols_in
from minipy.compiler.loops.symbolic.symbols import Form, Symbol, is_number
from minipy.numpy._routing.routes import lift
from minipy.numpy._routing.ufuncs import Ufunc, lift_ufunc

_PURE_MODULES = ("numpy", "minipy.numpy", "minipy.scipy", "minipy.ops", "minipy.nn.layers")
_IMPURE = frozenset(
    """load loadtxt genfromtxt fromfile fromregex memmap save savez savez_compressed savetxt tofile dump dumps seterr
    geterr seterrcall set_printoptions printoptions errstate shares_memory may_share_memory resize setflags setfield
    set_policy show_op_stat record_op_stat array2string array_repr array_str info frombuffer as_strided rvs
    tolist tobytes byteswap view""".split()
)
_POINTWISE = frozenset({"where", "clip", "conj", "conjugate", "sigmoid", "real", "imag"})


def is_pure(function: object) -> bool:
    """Tell whether a library's function does nothing but compute on arrays."""
    owner = function.__self__ if isinstance(function, types.MethodType) else function
    if isinstance(owner, (Ufunc, numpy.ufunc, ScalarType)) or (
        isinstance(owner, type) and issubclass(owner, numpy.number)
    ):
        return True
    module, name = str(getattr(function, "__module__", "")), getattr(function, "__name__", "")
    if name in ("stop_gradient", "dtype", "finfo", "iinfo"):
        return module.startswith(("minipy", "numpy"))
    ours = f"{module}.".startswith(tuple(f"{package}." for package in _PURE_MODULES))
    return ours and "random" not in module and name not in _IMPURE and not isinstance(function, type)


def _are_alike(args: Sequence[object]) -> bool:
    return len(args) == 2 and all(isinstance(x, Symbol) for x in args) and args[0].shape == args[1].shape  # type: ignore[attr-defined]


class Library(Builtins):
    """The part of the reader that calls array functions and methods."""

    def _library(self, function: Callable[..., object], args: Sequence[object], kwargs: dict[str, object]) -> object:
        args, kwargs = (
            [self.world.resolved(x) for x in args],
            {name: self.world.resolved(x) for name, x in kwargs.items()},
        )
        for x in leaves([*args, *kwargs.values()]):
            if not (isinstance(x, Symbol) or is_plain(x)):
                raise Unrollable(f"it passes a {type(x).__name__} to {getattr(function, '__name__', 'NumPy')}")
        name, symbols = getattr(function, "__name__", ""), symbols_in((args, kwargs))
        if name == "allclose" and symbols:  # which would ask Python for the bool
            close = self._library(lift(numpy.isclose), args, kwargs)
            return self._as_bool(self.truth(self._library(lift(numpy.all), (close,), {})))
        if name == "array_equal" and _are_alike(args) and not kwargs:
            return self._as_bool(self.truth(self._library(lift(numpy.all), (self.operate(operator.eq, *args),), {})))
        if isinstance(function, numpy.ufunc) and not isinstance(function, Ufunc) and symbols:
            function = lift_ufunc(function)
        elementwise = (
            function.signature is None and function.nout == 1 and len(args) == function.nin
            if isinstance(function, Ufunc)
            else (
                name in _POINTWISE
                and len(args) == (3 if name in ("where", "clip") else 1)
                and name not in ("real", "imag")
            )
        )
        if symbols and elementwise and not kwargs:
            return self.algebra.call(function, list(map(self.algebra.array, args)), {}, pointwise=True)
        if (
            name in ("where", "nonzero", "flatnonzero")
            and len(args) == 1
            and not kwargs
            and isinstance(args[0], Symbol)
        ):
            return ragged.nonzero(self.algebra, args[0], flat=name == "flatnonzero")
        makes = name in ragged.MAKERS and any(not x.shape for x in symbols)
        if makes or not all(is_static(x.shape) for x in symbols):
            try:
                return (ragged.MAKERS if makes else ragged.FUNCTIONS)[name](self.algebra, *args, **kwargs)
            except (KeyError, TypeError, AttributeError, ValueError):
                raise Unrollable(f"{name} takes an array whose length follows the loop") from None
        result = self.algebra.call(function, args, kwargs)
        if not all(isinstance(x, Symbol) or is_plain(x) for x in leaves(result)):
            raise Unrollable(f"a function gives a {type(result).__name__}")
        return self.world.adopted(result)

    def _method(self, owner: object, name: str, args: Sequence[object], kwargs: dict[str, object]) -> object:
        if sparse.is_matrix(owner) and len(args) == 1 and not kwargs:
            return self.operate(operator.matmul, owner, *args)
        if isinstance(owner, Symbol):
            if name == "item" and not args and set(owner.shape) <= {1}:
                x = Symbol(self.builder.copy(owner.ref._replace(shape=(), strides=())), Form.SCALAR)
                return self._converted({"b": bool, "f": float}.get(x.dtype.kind, int), x, silently=True)
            if name in _IMPURE or owner.form is Form.PYTHON:
                raise Unrollable(f"it calls the method {name}")

            def method(x: Array, /, *args: object, **kwargs: object) -> object:
                return getattr(x, name)(*args, **kwargs)

            method.__name__ = name
            return self._library(method, (owner, *args), kwargs)
        return self._of_container(owner, name, args, kwargs)

    def _math(self, original: Callable[..., object], args: Sequence[object], kwargs: dict[str, object]) -> object:
        """Return a call of `minipy.math`, which is one of `math` wherever no gradient can reach it."""
        name, given = original.__name__, [x for x in args if is_number(x)]
        if kwargs or len(given) < len(args) or not any(isinstance(x, Symbol) for x in args):
            return self._builtin(original, args, kwargs)
        if name in ("floor", "ceil", "trunc") and len(given) == 1:
            return numbers.whole(self.builder, self.algebra.scalar(given[0]), name)  # a solver follows where it jumps
        if name in ("floor", "ceil", "trunc", "isnan", "isinf", "isfinite"):
            return numbers.of_math(self.builder, name, [self.algebra.as_float(x, silently=True) for x in given])
        if not self.algebra.math_keeps_gradient(given):
            return self._builtin(original, args, kwargs)
        if name == "log" and len(args) == 2:
            return self.operate(operator.truediv, *(self._math(original, [x], {}) for x in args))
        if name not in our_math.FORMULAS or not our_math.takes(original, len(args)):
            raise Unrollable(f"it calls math.{name}")
        return self.algebra.of_math(our_math.FORMULAS[name], given)

    def _kept(self, name: str, args: Sequence[object]) -> object:
        """Return a conversion in an adopted package, which keeps a gradient as `minipy.math` does."""
        x = args[0] if len(args) == 1 else None
        if isinstance(x, Symbol) and x.dtype.kind in "fc" and self.algebra.math_keeps_gradient([x]):
            if name not in ("float", "item") or x.dtype.kind == "c":
                raise Unrollable(f"it calls {name} on a value with a gradient")
            number = self._method(x, "sum", (), {}) if name == "item" and set(x.shape) == {1} else x
            return self.algebra.of_math(lift_ufunc(numpy.positive), [number])  # type: ignore[list-item]
        if name in ("float", "complex"):
            return self._builtin(float if name == "float" else complex, args, {})
        return self.call(self.attribute(args[0], name), args[1:], {})
