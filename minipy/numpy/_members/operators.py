"""Python's operators on arrays and scalars."""

import importlib
import inspect
import numbers
import operator
import sys
from collections.abc import Callable
from typing import Any

import numpy

from minipy.array.types import ArrayLike, Function
from minipy.array.values import Array, HostScalar, Scalar, Stored, Value, attach, host, scalar
from minipy.autodiff import arithmetic, tape
from minipy.autodiff.host_call import Proxy, stored_in
from minipy.dispatch.scope import current
from minipy.numpy._elementwise import pointwise
from minipy.numpy._linalg import products
from minipy.numpy._members.protocols import refuse_if_tracked
from minipy.numpy._routing.passing import pass_through, rehearse, store
from minipy.numpy._routing.registry import route_of
from minipy.numpy._routing.ufuncs import lift_ufunc

_ARITHMETIC = {
    "add": numpy.add,
    "sub": numpy.subtract,
    "mul": numpy.multiply,
    "truediv": numpy.divide,
    "floordiv": numpy.floor_divide,
    "mod": numpy.remainder,
    "pow": numpy.power,
    "matmul": numpy.matmul,
    "and": numpy.bitwise_and,
    "or": numpy.bitwise_or,
    "xor": numpy.bitwise_xor,
    "lshift": numpy.left_shift,
    "rshift": numpy.right_shift,
    "divmod": numpy.divmod,
}
_COMPARISONS = {
    "lt": numpy.less,
    "le": numpy.less_equal,
    "gt": numpy.greater,
    "ge": numpy.greater_equal,
    "eq": numpy.equal,
    "ne": numpy.not_equal,
}
_UNARY = {"neg": numpy.negative, "pos": numpy.positive, "abs": numpy.absolute, "invert": numpy.invert}
_OWN_PRIMITIVES = {
    "pow": pointwise.power_operator.apply,
    "eq": pointwise.equal_operator.apply,
    "ne": pointwise.not_equal_operator.apply,
    "matmul": products.matmul,
}


def _python_operator(name: str) -> Callable[..., Any]:
    return divmod if name == "divmod" else getattr(operator, f"__{name}__")


def _defers_to(self: Value, other: object, name: str) -> bool:
    """Tell whether the other operand should get the call, as it would from NumPy."""
    if name == "mul" and isinstance(other, (list, tuple, str)) and type(self) is Scalar and self.dtype.kind in "iu":
        return True  # repetition
    return getattr(other, "__array_ufunc__", True) is None


def _ends_in_its_method(self: Value, other: object, name: str) -> bool:
    """Tell whether NumPy would only hand the call on to a user's object, such as a vector, which keeps gradients."""
    kind = type(other)
    if not inspect.isfunction(getattr(kind, f"__r{name}__", None)) or hasattr(kind, "__array_ufunc__"):
        return False
    is_array_like = hasattr(kind, "__array__") or (hasattr(kind, "__len__") and hasattr(kind, "__getitem__"))
    return isinstance(self, Scalar) and not is_array_like and not isinstance(other, numbers.Number)


def _has_own_arithmetic(x: object) -> bool:
    """Tell whether NumPy would give the result the type of `x`, whose operators and methods differ from an array's."""
    if isinstance(x, numpy.ndarray):
        return isinstance(x, (numpy.matrix, numpy.ma.MaskedArray))
    return not isinstance(x, Value) and hasattr(x, "__array_ufunc__")


def _is_sparse(x: object) -> bool:
    sparse = sys.modules.get("scipy.sparse")
    return (sparse is not None and sparse.issparse(x)) or type(x).__module__ == "minipy.scipy.sparse"


def _binary(name: str, original: numpy.ufunc, reflected: bool) -> Callable[..., Any]:
    ufunc, python = lift_ufunc(original), _python_operator(name)
    apply: Function = _OWN_PRIMITIVES.get(name, ufunc.apply)

    def unusual(self: Value, other: object) -> Any:
        if _defers_to(self, other, name):
            return NotImplemented
        operands = (other, self) if reflected else (self, other)
        if (route := route_of(type(other))) and (isinstance(other, Proxy) or tape.is_tracked(self)):
            return route(python, operands, {})
        if name in _ARITHMETIC and _is_sparse(other):
            return importlib.import_module("minipy.scipy.sparse._classes").operate(python, *operands)
        if not reflected and _ends_in_its_method(self, other, name):
            return NotImplemented
        if isinstance(other, (list, tuple, range, Value)) or hasattr(other, "__array__"):
            if name not in ("eq", "ne") and not _has_own_arithmetic(other):
                return ufunc(*operands)
            if stored_in((other,)):
                return ufunc(*operands)
        if name in _ARITHMETIC and _has_own_arithmetic(other):
            refuse_if_tracked(self, f"Arithmetic with a {type(other).__name__}", "Convert that with np.asarray first")
        return pass_through(python, operands, {})

    return arithmetic.binary(python, apply, unusual, reflected)


def _on_numbers(name: str, stored_version: Callable[..., Any], reflected: bool) -> Callable[..., Any]:
    """Return the operator of host scalars: NumPy's own scalar arithmetic, with the result wrapped."""
    python = _python_operator(name)

    def unusual(self: HostScalar, other: object) -> Any:
        if isinstance(other, Stored) or type(other) is numpy.ndarray or (type(other) is list and stored_in(other)):
            return stored_version(self, other)
        if (observer := current().observer) is not None and observer.only_watches and type(other) in arithmetic.SIMPLE:
            return stored_version(self, other)
        a, b = self._host(), host(other)
        result = python(b, a) if reflected else python(a, b)
        return tuple(map(scalar, result)) if type(result) is tuple else scalar(result)

    return arithmetic.of_host_scalars(python, unusual, reflected)


def _multiply_in_place(self: Array, other: ArrayLike) -> Any:
    if self.ndim and numpy.ndim(other) < 2:
        raise ValueError("`@=` needs a matrix on its right, since the product must have the shape of the target.")
    product = self @ other
    if product.shape != self.shape or not numpy.can_cast(product.dtype, self.dtype, "same_kind"):
        rehearse(numpy.matmul, (self, other), {"out": self})
    return store(self, product)


def _unary(name: str, original: numpy.ufunc) -> None:
    python = _python_operator(name)
    setattr(Stored, f"__{name}__", arithmetic.unary(python, lift_ufunc(original).primitive))
    attach(HostScalar, name=f"__{name}__")(arithmetic.of_host_scalar(python))


for _name, _ufunc in (_ARITHMETIC | _COMPARISONS).items():
    for _prefix in ("", "r") if _name in _ARITHMETIC else ("",):
        _method = _binary(_name, _ufunc, reflected=bool(_prefix))
        setattr(Stored, f"__{_prefix}{_name}__", _method)
        if _name in _COMPARISONS:
            _method = arithmetic.watched(_method, _name == "eq")
            setattr(Scalar, f"__{_name}__", _method)
        attach(HostScalar, name=f"__{_prefix}{_name}__")(_on_numbers(_name, _method, reflected=bool(_prefix)))
    if _name in _ARITHMETIC and _name != "divmod":
        setattr(Array, f"__i{_name}__", arithmetic.in_place(lift_ufunc(_ufunc)))
for _name, _ufunc in _UNARY.items():
    _unary(_name, _ufunc)
attach(Array, name="__imatmul__")(_multiply_in_place)
