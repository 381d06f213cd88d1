"""Linear operators whose products keep the gradient, and the form in which SciPy's solvers get any operator."""

import operator
import sys
from typing import Any, NamedTuple, TypeAlias

import numpy
from scipy.sparse import linalg

from minipy.array.types import AnyArray, ArrayLike, DTypeLike, Function, Shape
from minipy.array.values import Value
from minipy.numpy._routing import convert
from minipy.scipy._callbacks import Callback, is_plain
from minipy.scipy.sparse._arithmetic import Factor
from minipy.scipy.sparse._dense_matrix import dense
from minipy.scipy.sparse._entries import Pattern
from minipy.scipy.sparse._functions import follows
from minipy.scipy.sparse._rearranging import entries
from minipy.scipy.sparse._state import is_sparse, plain

Operator: TypeAlias = Factor | linalg.LinearOperator


class _OperatorClass(type):
    def __instancecheck__(cls, x: object) -> bool:
        return isinstance(x, linalg.LinearOperator) if cls is LinearOperator else super().__instancecheck__(x)


def _result(y: object) -> Any:
    """Return a product as SciPy's own code needs it, if that is the caller."""
    for_scipy = isinstance(y, Value) and sys._getframe(2).f_globals.get("__name__", "").startswith("scipy.")
    return numpy.array(y) if for_scipy else y


class LinearOperator(linalg.LinearOperator, metaclass=_OperatorClass):
    """SciPy's `LinearOperator`, whose functions may take, return and close over tracked values."""

    def __new__(cls, *args: object, **kwargs: object) -> Any:
        return super().__new__(_Functions if cls is LinearOperator else cls)

    def _times(self, method: Function, x: ArrayLike, shape: Shape, is_vector: bool) -> AnyArray:
        array: Any = x if is_sparse(x) else convert.array(dense(x))
        if array.shape not in (((shape[1],), (shape[1], 1)) if is_vector else ((shape[1], *array.shape[-1:]),)):
            raise ValueError(f"dimension mismatch: an operator of shape {shape} cannot multiply {array.shape}.")
        # With nothing to follow, the function may be one that takes only NumPy's arrays.
        y = method(plain(array) if is_plain() else array)
        return y if is_sparse(y) else convert.array(dense(y)).reshape(shape[0], *array.shape[1:])

    def matvec(self, x: ArrayLike) -> AnyArray:
        """Return the product with a vector."""
        return _result(self._times(self._matvec, x, self.shape, True))

    def rmatvec(self, x: ArrayLike) -> AnyArray:
        """Return the adjoint's product with a vector."""
        return _result(self._times(self._rmatvec, x, self.shape[::-1], True))

    def matmat(self, X: ArrayLike) -> AnyArray:
        """Return the product with a matrix."""
        return _result(self._times(self._matmat, X, self.shape, False))

    def rmatmat(self, X: ArrayLike) -> AnyArray:
        """Return the adjoint's product with a matrix."""
        return _result(self._times(self._rmatmat, X, self.shape[::-1], False))

    def _matvec(self, x: AnyArray) -> AnyArray:
        return self.matmat(x.reshape(-1, 1))

    def _matmat(self, X: AnyArray) -> AnyArray:
        return numpy.hstack([self.matvec(column[:, None]) for column in X.T])

    def _rmatvec(self, x: AnyArray) -> AnyArray:
        if type(self)._adjoint is not LinearOperator._adjoint:
            return self.H.matvec(x)
        if type(self)._rmatmat is LinearOperator._rmatmat:
            raise NotImplementedError("rmatvec is not defined")
        return self._rmatmat(x.reshape(-1, 1))

    def _rmatmat(self, X: AnyArray) -> AnyArray:
        return numpy.hstack([self.rmatvec(column[:, None]) for column in X.T])

    def _adjoint(self) -> "LinearOperator":
        return _Functions(self.shape[::-1], self.rmatvec, self.matvec, self.rmatmat, self.dtype, self.matmat)

    def _transpose(self) -> "LinearOperator":
        mirrored = lambda method: lambda x: method(x.conj()).conj()
        return _Functions(self.shape[::-1], mirrored(self.rmatvec), mirrored(self.matvec), dtype=self.dtype)

    def dot(self, x: Operator) -> Any:
        """Return the product with another operator, a number, a vector or a matrix."""
        if isinstance(x, linalg.LinearOperator):
            if self.shape[1] != x.shape[0]:
                raise ValueError(f"cannot multiply {self} and {x}: shape mismatch")
            shape, dtype = (self.shape[0], x.shape[1]), numpy.result_type(self.dtype, x.dtype)
            return _Functions(
                shape, lambda v: self.matvec(x.matvec(v)), lambda v: x.rmatvec(self.rmatvec(v)), None, dtype
            )
        y = x if is_sparse(x) else dense(x)
        if not is_sparse(x) and not numpy.ndim(y):
            scaled, adjoint = lambda v: y * self.matvec(v), lambda v: numpy.conj(y) * self.rmatvec(v)
            return _Functions(self.shape, scaled, adjoint, dtype=numpy.result_type(self.dtype, y))
        return _result(self.matvec(y) if y.shape[1:] in ((), (1,)) else self.matmat(y))

    def __mul__(self, x: Operator) -> Any:
        return _result(self.dot(x))

    def __rmul__(self, x: Operator) -> Any:
        if isinstance(x, linalg.LinearOperator):
            return LinearOperator.dot(x, self)
        return self.dot(x) if not numpy.ndim(y := dense(x)) else self.T.dot(y.T).T

    def __matmul__(self, x: Operator) -> Any:
        return _result(self.dot(_not_a_number(x)))

    def __rmatmul__(self, x: Operator) -> Any:
        return self.__rmul__(_not_a_number(x))

    def __call__(self, x: Operator) -> Any:
        return self @ x

    def __truediv__(self, x: ArrayLike) -> "LinearOperator":
        if numpy.ndim(x):
            raise ValueError("A linear operator can be divided only by a number.")
        return self.dot(1.0 / dense(x))

    def __add__(self, x: object) -> Any:
        if not isinstance(x, linalg.LinearOperator):
            return NotImplemented
        if self.shape != x.shape:
            raise ValueError(f"cannot add {self} and {x}: shape mismatch")
        product, adjoint = lambda v: self.matvec(v) + x.matvec(v), lambda v: self.rmatvec(v) + x.rmatvec(v)
        return _Functions(self.shape, product, adjoint, dtype=numpy.result_type(self.dtype, x.dtype))

    def __neg__(self) -> "LinearOperator":
        return self.dot(-1)

    def __pow__(self, exponent: int) -> "LinearOperator":
        if self.shape[0] != self.shape[1] or operator.index(exponent) < 0:
            raise ValueError("Only a square operator has powers, and only by integers that are not negative.")
        if exponent:
            return self if exponent == 1 else self.dot(self ** (exponent - 1))
        return _Functions(self.shape, numpy.copy, numpy.copy, dtype=self.dtype)


def _not_a_number(x: Operator) -> Operator:
    if numpy.isscalar(x) or (isinstance(x, Value) and not x.ndim):
        raise ValueError("`@` takes no number. Use `*` to scale an operator.")
    return x


class _Functions(LinearOperator):
    """An operator that is given by its products."""

    def __init__(
        self,
        shape: Shape,
        matvec: Function | None,
        rmatvec: Function | None = None,
        matmat: Function | None = None,
        dtype: DTypeLike = None,
        rmatmat: Function | None = None,
    ) -> None:
        super().__init__(dtype, plain(shape))
        given = {"_matvec": matvec, "_rmatvec": rmatvec, "_matmat": matmat, "_rmatmat": rmatmat}
        self.__dict__.update({name: function for name, function in given.items() if function is not None}, args=())
        if dtype is None:
            self.dtype = self.matvec(numpy.zeros(self.shape[1], numpy.int8 if is_plain() else float)).dtype


class _OfMatrix(_Functions):
    """The operator of a sparse or a dense matrix, `A`."""

    def __init__(self, A: Factor) -> None:
        self.A: Any = A if is_sparse(A) else numpy.atleast_2d(dense(A))
        product, adjoint = lambda x: self.A @ x, lambda x: self.A.conj().T @ x
        super().__init__(self.A.shape, product, adjoint, product, self.A.dtype, adjoint)


@follows(linalg, "aslinearoperator", always=True)
def _as_operator(original: Function, A: Operator) -> linalg.LinearOperator:
    return as_operator(A)


def as_operator(A: Any) -> linalg.LinearOperator:
    """Return a matrix, or an object with `shape` and `matvec`, as an operator."""
    if isinstance(A, linalg.LinearOperator):
        return A
    if matrix_of(A) is not None:
        return _OfMatrix(A)
    if not (hasattr(A, "shape") and hasattr(A, "matvec")):
        raise TypeError(f"A {type(A).__name__} is no array, sparse matrix or linear operator.")
    return _Functions(A.shape, A.matvec, getattr(A, "rmatvec", None), dtype=getattr(A, "dtype", None))


def matrix_of(A: Operator) -> Factor | None:
    """Return the matrix behind an operator, or None if only its products are known."""
    if isinstance(A, linalg.LinearOperator):
        return A.A if type(A).__name__ in ("_OfMatrix", "MatrixLinearOperator") else None
    return A if is_sparse(A) or hasattr(A, "__array__") else None


class _Packed(NamedTuple):
    """An operator among the arguments of `run`: a pattern and its values, or a shape and its two products."""

    pattern: Pattern | None
    values: AnyArray | None
    description: tuple[Shape, numpy.dtype] | None = None
    products: tuple[Function, Function] | None = None


def packed(A: Operator | None) -> _Packed | None:
    """Return an operator in a form that `run` hands on."""
    if A is None:
        return None
    if (matrix := matrix_of(A)) is not None and is_sparse(matrix):
        return _Packed(*entries(matrix))
    op = as_operator(A)
    return _Packed(None, None, (op.shape, op.dtype), (Callback(op.matvec), Callback(op.rmatvec)))


def unpacked(x: object) -> Any:
    """Return what `run` made of a packed operator as one of SciPy's; anything else as it is."""
    if not isinstance(x, _Packed):
        return x
    if x.pattern is not None:
        return x.pattern.matrix(numpy.asarray(x.values)).copy()
    assert x.description and x.products
    return linalg.LinearOperator(x.description[0], *x.products, dtype=x.description[1])
