"""Operators, indexing and NumPy's functions on symbols."""

import operator
from collections.abc import Callable, Sequence

import numpy

from minipy.array.values import Stored
from minipy.autodiff import kinks
from minipy.autodiff.host_call import map_nested
from minipy.basics import layout
from minipy.compiler.graph.nodes import BOOL, Const
from minipy.compiler.loops.routine.builder import Builder, permuted, shape_of
from minipy.compiler.loops.routine.ir import (
    FLOAT,
    INT,
    Buffer,
    Check,
    Extent,
    Length,
    Operand,
    Ref,
    Statement,
    Unrollable,
    Unsettled,
    influenced,
)
from minipy.compiler.loops.symbolic import numbers
from minipy.compiler.loops.symbolic.aliases import Aliases
from minipy.compiler.loops.symbolic.bridge import Bridge
from minipy.compiler.loops.symbolic.indexing import Indexer
from minipy.compiler.loops.symbolic.lowering import converted
from minipy.compiler.loops.symbolic.symbols import RANKED, Form, Number, Symbol, form_of, is_number, operand_of, rank_of
from minipy.numpy._routing.routes import lift


def symbols_in(values: object) -> list[Symbol]:
    """Return the symbols in nested sequences and dicts."""
    found: list[Symbol] = []

    def note(x: object) -> object:
        if type(x) is Symbol:
            found.append(x)
        elif type(x) is slice:
            found.extend(symbols_in((x.start, x.stop, x.step)))
        return x

    map_nested(note, values)
    return found


class Algebra:
    """The operations of one routine. Under more than one of `orders` of derivative, a kink is left to Python."""

    def __init__(self, cut_slices: bool, orders: int, room: int, tracked_math: set[str]) -> None:
        self.builder = Builder()
        self.aliases = Aliases(self.builder)
        self.indexer = Indexer(self.builder, cut_slices)
        self.orders = orders
        self.room = room  # for an axis whose length the loop computes
        self.enclose: Callable[[Stored], Symbol | None] | None = None  # see `Bridge`
        self.kinks: dict[Buffer, Check] = {}
        self.floated: list[tuple[Buffer, str]] = []
        """What was turned into Python's floats and at which line, of which an eager call warns if it is tracked."""
        self._tracked_math, self._outer_orders = tracked_math, orders
        self.through_math: dict[str, list[Buffer]] = {}
        """By line, the arguments of `minipy.math` that were taken to be untracked, so that it gives Python's floats."""

    def call(
        self,
        function: Callable[..., object],
        args: Sequence[object],
        kwargs: dict[str, object],
        pointwise: bool = False,
    ) -> object:
        """Return the result of one of minipy's functions."""
        symbols = symbols_in((args, kwargs))
        either = [x.dtype.itemsize for x in symbols if x.form is Form.EITHER]
        narrower = [x for x in symbols if x.form is not Form.PYTHON and x.dtype != BOOL]
        if either and any(x.dtype.itemsize < max(either) for x in narrower):
            raise Unsettled("a variable is a Python number at first and NumPy's later, which promotes differently")
        bridge = Bridge(self.builder, pointwise, self.aliases.note_write)
        bridge.enclose = None if pointwise else self.enclose
        result = bridge.run(function, args, kwargs)
        for primitive, ref in bridge.made if self.orders > 1 else ():
            if kinks.is_length(primitive) and ref.dtype.kind == "f":
                zero = self.builder.map("equal", (ref, Const.of(0, ref.dtype)), BOOL)
                found = (
                    self.builder.reduce("maximum", zero, range(len(zero.shape)), False, BOOL) if zero.shape else zero
                )
                self.kinks[ref.buffer] = Check(found, f"a higher derivative meets a kink at zero ({self.builder.line})")
                self.builder.emit(self.kinks[ref.buffer])
        return result

    def drop_idle_kinks(self, statements: list[Statement]) -> None:
        """Turn off the check of each length that no result depends on smoothly, such as one that is only compared."""
        for buffer, check in self.kinks.items():
            if not any(reached.given for reached in influenced(statements, [buffer], smoothly=True)):
                check.failed = Const.of(False, BOOL)

    def array(self, x: object) -> object:
        """Return a list or a tuple as an array, and anything else as it is."""
        return self.call(lift(numpy.array), (x,), {}) if isinstance(x, (list, tuple, range)) else x

    def operate(self, function: Callable[..., object], *operands: object) -> object:
        """Return the result of one of Python's operators, at least one of whose operands is a symbol."""
        given = [x for x in map(self.array, operands) if is_number(x)]
        has_matrix = any(type(x).__module__.startswith(("minipy.scipy", "scipy.sparse")) for x in operands)
        if has_matrix and self.enclose and isinstance(product := self.call(function, operands, {}), Symbol):
            return product
        if len(given) < len(operands):
            raise Unrollable(f"it takes {function.__name__} of an array and another kind of object")
        forms = set(map(form_of, given))
        if Form.ARRAY in forms and not any(is_number(x) and form_of(x) is Form.ARRAY for x in operands):
            raise Unrollable("it repeats a sequence a varying number of times")
        result = self._operated(function, given, forms)
        ranked = any(isinstance(x, Symbol) and x.rank is not None for x in given)
        if ranked and isinstance(result, Symbol) and forms <= {Form.PYTHON, Form.EITHER} and result.dtype != BOOL:
            rank: Ref | int = RANKED.index(float) if function is operator.truediv else 0
            for x in given:
                rank = self.builder.index("maximum", rank, rank_of(x))
            if function is not operator.pow or not isinstance(given[-1], Symbol) and given[-1] in range(64):
                result.rank = rank if isinstance(rank, Ref) else None
        return result

    def _operated(self, function: Callable[..., object], given: list[Number], forms: set[Form]) -> object:
        if forms == {Form.PYTHON}:
            if len(given) == 1 and isinstance(given[0], Symbol):
                return numbers.unary(self.builder, function, given[0])
            return numbers.binary(self.builder, function, *given)
        wraps = function in (operator.add, operator.sub, operator.mul, operator.lshift, operator.pow)
        if wraps and forms <= {Form.PYTHON, Form.EITHER} and all(operand_of(x).dtype == INT for x in given):
            numbers.binary(self.builder, function, *given)  # for its checks: a Python int must not wrap around
        result = self.call(function, given, {}, pointwise=True)
        if not isinstance(result, Symbol) or result.form is Form.ARRAY:
            return result
        if forms <= {Form.PYTHON, Form.EITHER}:
            if result.dtype == BOOL and function not in numbers.COMPARING and function not in numbers.BITWISE:
                raise Unsettled("a variable is Python's bool at first and NumPy's later, which add differently")
            numbers.check_as_python(self.builder, function, operand_of(given[-1]), result.ref)
            result = Symbol(result.ref, Form.EITHER)
        if function in (operator.add, operator.sub, operator.mul) and all(operand_of(x).dtype == INT for x in given):
            result.affine = numbers.combined(function, *given) or result.affine
        return result

    def update(self, function: Callable[..., object], target: Symbol, other: object) -> None:
        """Do an augmented assignment to an array."""
        result = self.operate(function, target, other)
        if not isinstance(result, Symbol) or not numpy.can_cast(result.dtype, target.dtype, "same_kind"):
            raise Unrollable("the result of an operator does not fit the array that it updates")
        if len(result.shape) > len(target.shape):
            raise Unrollable("the shapes of two arrays do not match")
        self._write(target, target.ref, self.builder.cast(result.ref, target.dtype))

    def _write(self, array: Symbol, ref: Ref, value: Operand) -> None:
        if value == ref:
            return  # the second half of `x[a:b] += y`
        if not array.writable:
            raise Unrollable("it writes to an array that is read-only, or that is plain NumPy's")
        self.aliases.note_write(ref.buffer)
        self.builder.write(ref, value)

    def _key(self, key: object) -> object:
        return tuple(map(self.array, key)) if isinstance(key, tuple) else self.array(key)

    def getitem(self, x: Symbol, key: object) -> Symbol:
        """Return `x[key]`."""
        ref, is_element, order = self.indexer.select(x.ref, self._key(key))
        if is_element:
            return Symbol(self.builder.copy(ref), Form.SCALAR)
        if order is not None:
            return Symbol(permuted(self.builder.copy(ref), order), Form.ARRAY)
        return Symbol(ref, Form.ARRAY, x.writable)

    def setitem(self, x: Symbol, key: object, given: object) -> None:
        """Do `x[key] = given`."""
        b, key, value = self.builder, self._key(key), self.array(given)
        if not is_number(value):
            raise Unrollable(f"it stores a {type(value).__name__} in an array")
        operand = operand_of(value)  # type: ignore[arg-type]
        operand = converted(b, operand, x.dtype, exact=not shape_of(operand))
        if isinstance(key, Symbol) and key.dtype == BOOL and key.shape == x.shape and not shape_of(operand):
            value = Symbol(b.copy(operand), Form.SCALAR)
            chosen = self.call(lift(numpy.where), (key, value, x), {}, pointwise=True)
            return self._write(x, x.ref, operand_of(chosen))  # type: ignore[arg-type]
        ref, is_element, order = self.indexer.select(x.ref, key)
        extra = len(shape_of(operand)) - len(ref.shape)
        if extra > 0 and (is_element or order is not None or value is not given):
            raise Unrollable("a value has more axes than the place where it is stored")
        if order is not None and isinstance(operand, Ref) and operand.shape:
            padded = operand._replace(shape=(1,) * -extra + operand.shape, strides=(0,) * -extra + operand.strides)
            operand = permuted(padded, layout.inverse(order))
        return self._write(x, ref, operand)

    def length(self, n: Length) -> Symbol | int:
        """Return the length of an axis as Python gets it."""
        return Symbol(n.ref, Form.PYTHON) if isinstance(n, Extent) else n

    def scalar(self, x: Number) -> Operand:
        """Return the one element of a value."""
        operand = operand_of(x)
        if shape_of(operand):
            raise Unrollable("an array stands where one number is needed")
        return self.builder.copy(operand) if form_of(x) is Form.ARRAY else operand

    def truth(self, x: Symbol) -> Ref:
        """Return `bool(x)`."""
        if x.shape and set(x.shape) == {1}:
            return self.builder.copy(x.ref._replace(shape=(), strides=()), BOOL)
        found = self.builder.cast(self.scalar(x), BOOL)
        assert isinstance(found, Ref)
        return found

    def math_keeps_gradient(self, args: Sequence[Number]) -> bool:
        """Tell whether a gradient may reach the arguments of a function of `minipy.math` on the current line."""
        suspects = [x.ref.buffer for x in args if isinstance(x, Symbol) and x.form is not Form.PYTHON]
        if self.builder.line in self._tracked_math or self.orders > self._outer_orders:
            return bool(suspects)
        self.through_math.setdefault(self.builder.line, []).extend(suspects)
        return False

    def of_math(self, formula: Callable[..., object], args: Sequence[Number]) -> Symbol:
        """Return a function of `minipy.math`, with its gradient. Eagerly it is a Python float if there is none."""
        floats = [self.builder.copy(converted(self.builder, self.scalar(x), FLOAT, exact=False)) for x in args]
        result = self.call(formula, [Symbol(x, Form.SCALAR) for x in floats], {}, pointwise=True)
        assert isinstance(result, Symbol)
        return Symbol(numbers.require_finite(self.builder, result.ref), Form.EITHER)

    def as_float(self, x: Number, silently: bool = False) -> Operand:
        """Return `float(x)`."""
        operand = converted(self.builder, self.scalar(x), FLOAT, exact=False)
        if isinstance(operand, Const) or form_of(x) is Form.PYTHON:
            return operand
        if not silently:
            self.floated.append((operand.buffer, self.builder.line))
        return self.builder.map("detach", (operand,), FLOAT)
