"""A list comprehension in a loop's body that goes straight to NumPy: an inner loop fills an array instead."""

import numpy

from minipy.compiler.loops.reading.merging import described
from minipy.compiler.loops.routine.ir import Assign, Ref, Unrollable
from minipy.compiler.loops.symbolic.algebra import Algebra
from minipy.compiler.loops.symbolic.symbols import Form, Symbol, is_number, operand_of
from minipy.numpy._routing.routes import lift

TAKE_AN_ARRAY = frozenset(
    lift(getattr(numpy, name)) for name in "array asarray sum mean max min prod std var cumsum diff median".split()
)
"""The functions that start by making an array of a list."""


class Table:
    """The array of `count` items. It lies in the block that is being written when the table is made."""

    row = staticmethod(lift(numpy.array))

    def __init__(self, algebra: Algebra, count: int) -> None:
        self._algebra, self._count, self._block = algebra, count, algebra.builder.block
        self._ref: Ref | None = None
        self.forms: set[Form] = set()

    def put(self, position: object, item: object) -> None:
        """Store an item."""
        algebra, b = self._algebra, self._algebra.builder
        if not is_number(item):
            raise Unrollable("a list holds something other than numbers and arrays of one kind")
        form, dtype, shape, _, ranked, _ = described(item)
        if self._ref is None:
            with b.inside(self._block):
                self._ref = b.new((self._count, *shape), dtype)
                b.emit(Assign(self._ref, "unset", ()))
        if ranked or (self._ref.dtype, self._ref.shape[1:]) != (dtype, shape):
            raise Unrollable("the items of a list differ in type or in shape")
        self.forms.add(form)
        if isinstance(item, Symbol) and form is Form.ARRAY:
            algebra.aliases.frozen.add(item.ref.buffer)  # a list would show a later write to it
        b.write(algebra.getitem(self.array, (position, ...)).ref, operand_of(item))

    @property
    def array(self) -> Symbol:
        assert self._ref is not None
        return Symbol(self._ref, Form.ARRAY)
