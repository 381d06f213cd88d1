"""What stands for an array or a number while a loop's body is read."""

import enum
from typing import NamedTuple, NoReturn, TypeGuard

import numpy

from minipy.array.values import HostScalar
from minipy.compiler.graph.nodes import BOOL, Const
from minipy.compiler.loops.routine.ir import FLOAT, INT, Operand, Ref, Shape, Unrollable

PYTHON_DTYPES = {bool: BOOL, int: INT, float: FLOAT, complex: numpy.dtype(complex)}
RANKED = (int, float, complex)
"""The types of Python's numbers, each of which arithmetic turns into the later ones. NumPy's scalars come last."""


class Form(enum.Enum):
    """The Python type of the value that a symbol stands for."""

    ARRAY = "an array"
    SCALAR = "one of NumPy's scalars"
    PYTHON = "one of Python's numbers"
    EITHER = "a Python number on some paths, as in `total = 0`, and NumPy's scalar on others"


class Affine(NamedTuple):
    """A whole number as a sum of multiples of others. It shows that `x[i : i + 3]` has a fixed length."""

    terms: frozenset[tuple[Ref, int]]
    constant: int


class Symbol:
    """A value that is unknown until the routine runs. Only the buffer of an array is ever written again."""

    __slots__ = ("affine", "form", "original", "rank", "ref", "writable")

    def __init__(self, ref: Ref, form: Form, writable: bool = True) -> None:
        self.ref, self.form, self.writable = ref, form, writable
        self.original: object = None  # the object from before the loop that this is, if it is one
        self.affine = Affine(frozenset({(ref, 1)}), 0)
        self.rank: Ref | None = None  # of its true type in RANKED, if on some paths that is not what its dtype says

    @property
    def dtype(self) -> numpy.dtype:
        return self.ref.dtype

    @property
    def shape(self) -> Shape:
        return self.ref.shape

    def _refuse(self, *others: object) -> NoReturn:
        raise Unrollable("Python needs a value that changes from trip to trip")

    # Python's containers and built-in functions must not take a symbol for its value.
    __bool__ = __eq__ = __ne__ = __hash__ = __repr__ = __format__ = _refuse  # type: ignore[assignment]


Number = Symbol | complex | numpy.number | numpy.bool_
"""A symbol, or a number that is the same in every trip."""


def is_number(x: object) -> TypeGuard[Number]:
    """Tell whether a value is a symbol or a number."""
    return type(x) is Symbol or type(x) in PYTHON_DTYPES or isinstance(x, (numpy.number, numpy.bool_))


def form_of(x: Number) -> Form:
    """Return the form of a symbol or a number."""
    return x.form if isinstance(x, Symbol) else Form.PYTHON if type(x) in PYTHON_DTYPES else Form.SCALAR


def python_rank(dtype: numpy.dtype) -> int:
    """Return the position in `RANKED` of Python's number of a dtype's kind. A bool counts as an int."""
    return max("ifc".find(dtype.kind), 0)


def rank_of(x: Number) -> Ref | int:
    """Return the position in `RANKED` of the type that Python would have for a scalar."""
    if isinstance(x, Symbol) and x.rank is not None:
        return x.rank
    return python_rank(operand_of(x).dtype) if form_of(x) is Form.PYTHON else len(RANKED)


def operand_of(x: Number) -> Operand:
    """Return a symbol or a number as statements take it."""
    if isinstance(x, Symbol):
        return x.ref
    if type(x) is int and not -(2**63) <= x < 2**63:
        raise Unrollable("an integer needs more than 64 bits")
    data = numpy.asarray(x._host() if isinstance(x, HostScalar) else x, PYTHON_DTYPES.get(type(x)))
    return Const(data.tobytes(), data.dtype)
