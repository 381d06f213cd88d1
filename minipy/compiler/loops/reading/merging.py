"""Where paths meet, a value that differs between them gets a home: a buffer that each of them copies to."""

import contextlib
import functools
import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy

from minipy.basics import layout
from minipy.compiler.graph.nodes import BOOL, Const
from minipy.compiler.loops.reading.inputs import Inputs
from minipy.compiler.loops.reading.labels import Variant
from minipy.compiler.loops.reading.world import Fields, class_of
from minipy.compiler.loops.routine.builder import integer, shape_of
from minipy.compiler.loops.routine.ir import FLOAT, INT, Buffer, Operand, Ref, Swap, Unrollable, Unsettled, is_static
from minipy.compiler.loops.symbolic.algebra import Algebra
from minipy.compiler.loops.symbolic.symbols import Form, Number, Symbol, form_of, is_number, operand_of, rank_of

_COMPARED_BY_TEXT = (bool, int, float, complex, str, bytes, range, numpy.generic, numpy.dtype)


class Description(NamedTuple):
    """What all the values of a home have in common."""

    form: Form
    dtype: numpy.dtype
    shape: tuple[int, ...]
    order: tuple[int, ...]
    ranked: bool = False  # whether some are Python's ints, or its numbers of another dtype
    literal: bool = False  # whether it is one constant that float32 can hold, apart from rounding


def described(x: Number) -> Description:
    """Return the description of a symbol or a number."""
    operand = operand_of(x)
    if not is_static(shape_of(operand)):
        raise Unrollable("it keeps an array whose length follows the loop")
    order = layout.axis_order(operand.strides) if isinstance(operand, Ref) else ()
    ranked = isinstance(x, Symbol) and x.rank is not None
    literal = type(x) is float and (not x or not math.isfinite(x) or 1e-37 < abs(x) < 1e38)
    return Description(form_of(x), operand.dtype, shape_of(operand), order, ranked, literal)  # type: ignore[arg-type]


def widened(a: Description, b: Description) -> Description:
    """Return a description that both fit. A Python number fits the scalar that arithmetic would turn it into."""
    literals = a.literal, b.literal
    a, b = a._replace(ranked=a.ranked or b.ranked, literal=False), b._replace(literal=False)
    if a[:3] == b[:3]:
        return a
    if Form.ARRAY not in (a.form, b.form):
        if a.dtype == b.dtype:
            return a._replace(form=Form.EITHER, ranked=a.ranked or a.dtype == INT)
        for (weak, other), literal in zip(((a, b), (b, a)), literals, strict=True):
            rises = BOOL not in (weak.dtype, other.dtype) and "ifc".find(other.dtype.kind) > "ifc".find(weak.dtype.kind)
            narrows = literal and other.dtype.kind == "f"
            if (rises and weak.form is not Form.SCALAR) or narrows:
                form = Form.PYTHON if weak.form is other.form is Form.PYTHON else Form.EITHER
                return other._replace(form=form, ranked=True)
    raise Unsettled("a variable changes its type, its dtype or its shape")


def is_same(a: object, b: object) -> bool:
    """Tell whether no program could tell two values apart."""
    if a is b or type(a) is not type(b):
        return a is b
    if isinstance(a, Symbol) and isinstance(b, Symbol):
        return a.ref == b.ref and a.form is b.form and a.original is b.original
    if isinstance(a, tuple) and isinstance(b, tuple):
        return len(a) == len(b) and all(map(is_same, a, b))
    return isinstance(a, _COMPARED_BY_TEXT) and repr(a) == repr(b)


def members(x: object) -> Sequence[object] | None:
    """Return the members of a resolved container."""
    if type(x) is Variant:
        return x.tag, x.number
    return list(x.values()) if type(x) is dict or type(x) is Fields else x if isinstance(x, (list, tuple)) else None


def with_members(model: object, new: Iterable[object]) -> object:
    """Return a container like `model` with other members."""
    if type(model) is Variant:
        tag, number = new
        return Variant(tag, number, model.labels)
    if isinstance(model, dict):
        pairs = zip(model, new, strict=True)
        return Fields(model.kind, pairs) if isinstance(model, Fields) else dict(pairs)
    return tuple.__new__(type(model), new) if isinstance(model, tuple) else list(new)


def leaves(x: object) -> Iterator[object]:
    """Yield what is no container in a resolved value."""
    parts = members(x)
    if parts is None:
        yield x
    for part in parts or ():
        yield from leaves(part)


def mapped(function: Callable[[object], object], x: object) -> object:
    """Return a resolved value with a function applied to each leaf."""
    parts = members(x)
    return function(x) if parts is None else with_members(x, [mapped(function, part) for part in parts])


class Filling(Unsettled):
    """A sequence changes its length, as a window does until it is full."""


Move = tuple[Symbol, Number]


class Homes:
    """The homes of one meeting of paths. `given` ones belong to the caller of the routine."""

    def __init__(self, algebra: Algebra, inputs: Inputs, given: bool = False) -> None:
        self._algebra, self._inputs, self._given = algebra, inputs, given
        self.buffers: set[Buffer] = set()

    def new(self, like: Description) -> Symbol:
        """Return a new home."""
        ref = self._algebra.builder.new(like.shape, like.dtype, like.order)
        ref.buffer.given = self._given
        self.buffers.add(ref.buffer)
        if like.form is Form.ARRAY:
            tag = self._algebra.aliases.tags[ref.buffer] = self._algebra.builder.new((), INT)
            tag.buffer.given = self._given
        home = Symbol(ref, like.form)
        if like.ranked:
            home.rank = self._algebra.builder.new((), INT)
            home.rank.buffer.given = self._given
        return home

    def owns(self, x: object) -> bool:
        """Tell whether a value is one of these homes."""
        return isinstance(x, Symbol) and x.ref.buffer in self.buffers and x.ref == x.ref.buffer.whole

    def fresh(self, value: object) -> object:
        """Return a value with a new home in the place of each symbol."""
        return mapped(lambda x: self.new(described(x)) if isinstance(x, Symbol) else x, value)

    def cover(self, kept: object, value: object) -> object:
        """Return `kept`, with new homes wherever it could not take `value` as well."""
        if is_same(kept, value):
            return kept
        if is_number(kept) and is_number(value):
            old, new = described(kept), described(value)  # type: ignore[arg-type]
            both = widened(old, new) if self.owns(kept) else widened(new, old)
            if self.owns(kept) and [k for k in old.order if old.shape[k] > 1] != [
                k for k in new.order if new.shape[k] > 1
            ]:
                raise Unsettled("an array's order in memory changes, which decides whether a reshape is a view")
            home = kept if self.owns(kept) and both == old else self.new(both)
            assert isinstance(home, Symbol)
            return home
        ours, theirs = members(kept), members(value)
        if ours is None or theirs is None or class_of(kept) is not class_of(value):
            raise Unsettled("a variable holds different kinds of object from trip to trip")
        if len(ours) != len(theirs):
            raise (Filling if type(kept) is tuple else Unsettled)("a container's length differs from trip to trip")
        if isinstance(kept, dict) and isinstance(value, dict) and list(kept) != list(value):
            raise Unsettled("a dict has different keys from trip to trip")
        parts = list(map(self.cover, ours, theirs))
        return kept if all(a is b for a, b in zip(parts, ours, strict=True)) else with_members(kept, parts)

    def levelled(self, kept: object) -> object:
        """Return a sequence whose homes could each take any member. In a window, one more is reached in each trip."""
        if type(kept) in (list, tuple) and (parts := members(kept)):
            with contextlib.suppress(Unsettled):
                widest = functools.reduce(self.cover, parts)
                return with_members(kept, [self.cover(part, widest) for part in parts])
        return kept

    def moves(self, kept: object, value: object) -> list[Move]:
        """Return each home in `kept` with what it takes of `value`."""
        pairs = zip(leaves(kept), leaves(value), strict=True)
        return [(home, x) for home, x in pairs if self.owns(home) and not is_same(home, x)]  # type: ignore[misc]

    def tag(self, x: Symbol) -> Operand:
        """Return the number that tells which of Python's arrays a value is."""
        return integer(self._inputs.tag(x)) if x.original is not None else self._algebra.aliases.tag(x.ref)

    def transfer(self, moves: Sequence[Move], held: Counter[Buffer]) -> None:
        """Copy values to their homes, all at once. `held` counts the live references to each buffer."""
        aliases, copies = self._algebra.aliases, []
        for home, x in moves:
            copies.append((home.ref, operand_of(x)))
            if home.rank is not None and home.dtype.kind in "fc":
                self._require_exact(x, home.dtype)
            if home.rank is not None:
                copies.append((home.rank, integer(rank_of(x))))
            if home.form is Form.ARRAY:
                assert isinstance(x, Symbol)
                source = x.ref.buffer
                if source in self._inputs.operands or held[source] > 1 or not x.writable or x.ref.repeats:
                    aliases.frozen.add(source)
                aliases.origins.setdefault(home.ref.buffer, set()).add(source)
                copies.append((aliases.tags[home.ref.buffer], self.tag(x)))  # type: ignore[arg-type]
        self._copy_all(dict(copies))

    def _require_exact(self, x: Number, dtype: numpy.dtype) -> None:
        """Leave a trip to Python if a value is an int there, and too large for the floats of its home."""
        b, rank, limit = self._algebra.builder, rank_of(x), 2.0 ** (numpy.finfo(dtype).nmant + 1)
        if isinstance(rank, Ref) or not rank:
            size = b.map("fabs", (b.cast(operand_of(x), FLOAT),), FLOAT)
            large = b.map("greater_equal", (size, Const.of(limit, FLOAT)), BOOL)
            b.check(
                b.map("logical_and", (large, b.test("equal", rank, 0)), BOOL), "an integer is too large for a float"
            )

    def _copy_all(self, pending: dict[Ref, Operand]) -> None:
        b = self._algebra.builder
        while pending:
            needed = {x.buffer for x in pending.values() if isinstance(x, Ref)}
            ready = [target for target in pending if target.buffer not in needed]
            for target in ready:
                b.set(target, pending.pop(target))
            if not ready:
                self._break_cycle(pending)

    def _break_cycle(self, pending: dict[Ref, Operand]) -> None:
        b, (target, source) = self._algebra.builder, next(iter(pending.items()))
        assert isinstance(source, Ref)
        readers = [other for other, x in pending.items() if isinstance(x, Ref) and x.buffer is source.buffer]
        if (
            source.shape
            and source in pending
            and readers == [target]
            and source._replace(buffer=target.buffer) == target
        ):
            b.emit(Swap(target.buffer, source.buffer))
            del pending[target]
            for other, x in list(pending.items()):
                if isinstance(x, Ref) and x.buffer is target.buffer:
                    pending[other] = x._replace(buffer=source.buffer)
                if pending[other] == other:
                    del pending[other]
        else:
            for other in readers:
                pending[other] = b.copy(pending[other])
