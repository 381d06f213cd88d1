"""What stands for `numpy.matrix` where the `_matrix` classes return one and its values are tracked."""

import operator
from collections.abc import Iterator
from typing import Any

import numpy

from minipy.array.types import AnyArray, Args, Axes, DTypeLike, Function, Key, Kwargs, Order
from minipy.autodiff.host_call import Proxy, without_proxies
from minipy.numpy._routing import convert
from minipy.scipy.sparse._state import is_sparse


def as_matrix(x: AnyArray) -> Any:
    """Return an array as a matrix, and a scalar as it is."""
    return DenseMatrix(convert.array(x).reshape(-1, x.shape[-1])) if x.ndim else x


def dense(x: object) -> Any:
    """Return a dense operand as an array or a number."""
    return convert.operand(numpy.asarray(x) if isinstance(x, numpy.matrix) else without_proxies(x))


class DenseMatrix(Proxy):
    """An array that keeps two axes, and whose `*` is the matrix product. NumPy's functions take it as an array."""

    __slots__ = ("A",)
    __array_ufunc__ = None
    as_numpy = staticmethod(lambda raw: raw.view(numpy.matrix))

    def __init__(self, array: AnyArray) -> None:
        self.A = convert.array(array)
        super().__init__(self.A)

    def copy(self) -> Any:
        return self.A

    def __getattr__(self, name: str) -> Any:
        if name not in ("shape", "ndim", "size", "dtype", "item", "tolist", "asnumpy"):
            raise AttributeError(f"A tracked numpy.matrix has no {name!r}. Make it an array with np.asarray first.")
        return getattr(self.A, name)

    A1 = property(lambda self: self.A.ravel())
    T = property(lambda self: DenseMatrix(self.A.T))

    def __array__(self, dtype: DTypeLike = None, copy: bool | None = None) -> numpy.ndarray:
        return self.A.__array__(dtype, copy)

    def __array_function__(self, function: Function, types: object, args: Args, kwargs: Kwargs) -> Any:
        return function(*without_proxies(args), **kwargs)

    def __repr__(self) -> str:
        return repr(self.as_numpy(self.A.asnumpy()))

    def __len__(self) -> int:
        return len(self.A)

    def __iter__(self) -> Iterator["DenseMatrix"]:
        return map(as_matrix, self.A)

    def __getitem__(self, key: Key) -> Any:
        part = self.A[key]
        is_column = part.ndim == 1 and isinstance(key, tuple) and len(key) > 1 and numpy.isscalar(key[1])
        return as_matrix(part[:, None] if is_column else part)

    def __setitem__(self, key: Key, value: object) -> None:
        self.A[key] = dense(value)

    def ravel(self, order: Order = "C") -> "DenseMatrix":
        return as_matrix(self.A.ravel(order))

    def flatten(self, order: Order = "C") -> "DenseMatrix":
        return as_matrix(self.A.flatten(order))

    def reshape(self, *shape: int) -> "DenseMatrix":
        return as_matrix(self.A.reshape(*shape))

    def sum(self, axis: Axes = None) -> Any:
        return as_matrix(self.A.sum(axis, keepdims=axis is not None))

    def __neg__(self) -> "DenseMatrix":
        return DenseMatrix(-self.A)

    def __pow__(self, exponent: int) -> "DenseMatrix":
        return DenseMatrix(numpy.linalg.matrix_power(self.A, exponent))

    def __mul__(self, other: object) -> Any:
        if is_sparse(other):
            return NotImplemented
        factor = dense(other)
        return DenseMatrix(self.A @ as_matrix(factor).A if numpy.ndim(factor) else self.A * factor)


def _operator(function: Function, reflected: bool) -> Function:
    def method(self: DenseMatrix, other: object) -> Any:
        if is_sparse(other):
            return NotImplemented
        return as_matrix(function(dense(other), self.A) if reflected else function(self.A, dense(other)))

    return method


for _name in ("add", "sub", "truediv", "matmul"):
    setattr(DenseMatrix, f"__{_name}__", _operator(getattr(operator, _name), reflected=False))
    setattr(DenseMatrix, f"__r{_name}__", _operator(getattr(operator, _name), reflected=True))
for _name in ("lt", "le", "gt", "ge", "eq", "ne"):
    setattr(DenseMatrix, f"__{_name}__", _operator(getattr(operator, _name), reflected=False))
DenseMatrix.__rmul__ = _operator(numpy.dot, reflected=True)  # type: ignore[attr-defined]
