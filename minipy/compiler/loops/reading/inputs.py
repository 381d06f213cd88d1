"""The arrays and traced numbers from before a loop that its body uses, as the routine's given buffers."""

import math

import numpy

from minipy.array.access import is_writable, storage_behind
from minipy.array.storage import Storage
from minipy.array.values import Array, Stored, geometry_of, view_of
from minipy.autodiff.primitive import hold
from minipy.basics import layout
from minipy.compiler.loops.reading.growing import Growing
from minipy.compiler.loops.routine.builder import integer
from minipy.compiler.loops.routine.ir import Buffer, Ref, Unrollable, new_array
from minipy.compiler.loops.symbolic.algebra import Algebra
from minipy.compiler.loops.symbolic.aliases import PARTIAL
from minipy.compiler.loops.symbolic.lowering import supported
from minipy.compiler.loops.symbolic.symbols import Form, Symbol
from minipy.compiler.tracing.text import Text
from minipy.transforms.weak import is_weak

Spans = dict[Storage, list[tuple[int, int]]]
"""The ranges of bytes that are each one buffer. They are kept from one reading of a loop to the next."""


class ReadAgain(Exception):
    """The reading has learnt something that its earlier statements should have known."""


class Inputs:
    """Views that overlap share a buffer, so that writes through one show in the others."""

    def __init__(self, algebra: Algebra, spans: Spans) -> None:
        self.algebra, self._spans = algebra, spans
        self._symbols: dict[int, Symbol] = {}
        self._buffers: dict[tuple[Storage, int, int], Buffer] = {}
        self.operands: dict[Buffer, Stored] = {}
        self.stand_ins: dict[int, object] = {}
        """What the body sees in the place of each list that it uses as an array."""
        self.arrays: list[Symbol] = []
        """The one at position k has the tag -2 * (k + 2)."""

    def tag(self, symbol: Symbol) -> int:
        """Return the tag of one of `arrays`."""
        return -2 * (next(k for k, x in enumerate(self.arrays) if x is symbol) + 2)

    def imported(self, x: object) -> object:
        """Return an array or a traced number as a symbol, and anything else as it is."""
        if id(x) in self.stand_ins:
            return self.stand_ins[id(x)]
        if type(x) is Growing and x.escaped:  # others hold its list, and one list must be one object here
            return self.imported(x.real())
        if type(x) is Text:
            raise Unrollable("it uses text that is made from data")
        if not isinstance(x, (Stored, numpy.ndarray)):
            return x
        if id(x) not in self._symbols:
            if type(x) in (Array, numpy.ndarray):
                symbol = self._array(hold(x), plain=type(x) is not Array)
                self.arrays.append(symbol)
            elif isinstance(x, Stored):
                ref = new_array((), supported(x.dtype), given=True)
                self.algebra.builder.births[ref.buffer] = self.algebra.builder.block
                self.operands[ref.buffer] = x
                symbol = Symbol(ref, Form.PYTHON if is_weak(x) else Form.SCALAR)
            else:
                raise Unrollable(f"it uses a {type(x).__name__}")
            symbol.original, self._symbols[id(x)] = x, symbol
        return self._symbols[id(x)]

    def _array(self, x: Stored, plain: bool) -> Symbol:
        where, storage = geometry_of(x), storage_behind(x)
        dtype = supported(where.dtype)
        if storage.root.dtype.kind == "c" and dtype.kind == "f":
            dtype = storage.root.dtype
        low, high = layout.extent(*where[:3], where.dtype.itemsize)
        if dtype != where.dtype:
            low, high = low - low % dtype.itemsize, high + -high % dtype.itemsize
        low, high = self._span(storage, low, high)
        if (storage, low, high) not in self._buffers:
            buffer = self._buffers[storage, low, high] = Buffer(dtype, (high - low) // dtype.itemsize, given=True)
            self.operands[buffer] = view_of(x, layout.Geometry(low, (buffer.size,), (dtype.itemsize,), dtype))
            self.algebra.aliases.tags[buffer] = integer(-2 | PARTIAL)
        buffer = self._buffers[storage, low, high]
        if buffer.dtype != dtype or math.gcd(where.offset - low, high - low, *where.strides) % where.dtype.itemsize:
            raise Unrollable("it uses memory as several dtypes")
        ref = Ref(buffer, where.offset - low, where.shape, where.strides, where.dtype)
        return Symbol(ref, Form.ARRAY, is_writable(x) and not plain)

    def _span(self, storage: Storage, low: int, high: int) -> tuple[int, int]:
        spans = self._spans.setdefault(storage, [])
        met = [span for span in spans if span[0] < high and low < span[1]]
        whole = min([low, *(span[0] for span in met)]), max([high, *(span[1] for span in met)])
        if met != [whole]:
            spans[:] = [*(span for span in spans if span not in met), whole]
            if met:
                raise ReadAgain
        return whole
