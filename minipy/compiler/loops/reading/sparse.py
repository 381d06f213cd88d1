"""Sparse matrices from outside a routine, times its arrays. The pattern is a constant, and the values are an input."""

import functools
import importlib
import operator
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy

from minipy.array.types import AnyArray
from minipy.compiler.loops.reading.world import World
from minipy.compiler.loops.routine.ir import Unrollable
from minipy.compiler.loops.symbolic.algebra import Algebra
from minipy.compiler.loops.symbolic.symbols import Symbol, is_number

_PACKAGE = "minipy.scipy.sparse"


@dataclass(frozen=True, eq=False)
class Scaled:
    """A sparse matrix or its transpose, times a number."""

    matrix: Any
    factor: object = 1
    transposed: bool = False


def is_matrix(x: object) -> bool:
    """Tell whether `x` is a sparse matrix: SciPy's, minipy's, or one that the routine has scaled."""
    if type(x) is Scaled or "scipy.sparse" not in sys.modules:
        return type(x) is Scaled
    return type(x).__module__.startswith(("scipy.sparse.", _PACKAGE)) and _module("_state").is_sparse(x)


def _module(name: str) -> Any:
    return importlib.import_module(f"{_PACKAGE}.{name}")  # SciPy is optional


def _scaled(x: object) -> Scaled:
    return x if type(x) is Scaled else Scaled(x)


def _made(algebra: Algebra, matrix: Scaled) -> Scaled:
    if algebra.enclose is None:  # a loop could leave it in a variable, whereas nothing outlives a callback
        raise Unrollable("it makes a sparse matrix")
    return matrix


def attribute(algebra: Algebra, x: object, name: str) -> object:
    """Return `x.T` or `x.shape`."""
    a = _scaled(x)
    if name == "shape":
        return a.matrix.shape[:: -1 if a.transposed else 1]
    if name != "T":
        raise Unrollable(f"it uses the attribute {name} of a sparse matrix")
    return _made(algebra, replace(a, transposed=not a.transposed))


def operate(algebra: Algebra, world: World, function: Callable[..., object], operands: Sequence[object]) -> object:
    """Return what an operator gives for a sparse matrix and an array or a number."""
    if function is operator.neg:
        function, operands = operator.mul, (*operands, -1)
    on_left = is_matrix(operands[0])
    a, other = _scaled(operands[not on_left]), operands[-1 if on_left else 0]
    if is_number(other) and not getattr(other, "shape", ()):
        if function is operator.mul or (function is operator.truediv and on_left):
            given = (a.factor, other)
            factor = algebra.operate(function, *given) if Symbol in map(type, given) else function(*given)
            return _made(algebra, replace(a, factor=factor))
    elif isinstance(other, Symbol) and len(other.shape) in (1, 2) and a.matrix.ndim == 2:
        is_old_style = issubclass(_module("_state").original_of(a.matrix), sys.modules["scipy.sparse"].spmatrix)
        if function is operator.matmul or (function is operator.mul and is_old_style):
            return _product(algebra, world, a, other, on_left)
    raise Unrollable("it does more with a sparse matrix than scale it and multiply an array by it")


def _product(algebra: Algebra, world: World, a: Scaled, x: Symbol, on_left: bool) -> object:
    state = _module("_state")
    if a.matrix.format in state.LISTED:
        raise Unrollable(f"it multiplies by a sparse matrix in {a.matrix.format} format")
    labels, values = state.labelled(a.matrix)
    triplets = labels.tocoo().T if a.transposed == on_left else labels.tocoo()
    if x.shape[0 if on_left else -1] != triplets.shape[1]:
        raise Unrollable("the shapes in a sparse product do not fit")
    found = algebra.call(functools.partial(_times, triplets, on_left), (world.inputs.imported(values), x), {})
    return found if type(a.factor) is int and a.factor == 1 else algebra.operate(operator.mul, a.factor, found)


def _times(labels: Any, on_left: bool, values: AnyArray, x: AnyArray) -> AnyArray:
    columns, values = x if on_left else x.T, values[labels.data.astype(numpy.intp) - 1]
    terms = (values if x.ndim == 1 else values[:, None]) * columns[labels.col.astype(numpy.intp)]
    found = _module("_entries").tally(terms, labels.row.astype(numpy.intp), labels.shape[0])
    return found if on_left else found.T
