"""The statements of a routine. The reverse of a routine is written in the same few, so it has every derivative."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy

from minipy.autodiff.primitive import Primitive
from minipy.basics import layout
from minipy.compiler.graph.nodes import Const

INT, FLOAT = numpy.dtype("int64"), numpy.dtype("float64")

FULL = "a list or an array has outgrown its room"
"""After a check fails for this reason, the loop is read again with more."""


class Unrollable(Exception):
    """A loop, or one path through it, must be left to Python. The text says why."""

    line = ""  # of the user's code


class Unsettled(Unrollable):
    """The first trip differs in kind from the later ones, so the loop may roll once that is done."""


def tried(name: str, call: Callable[[], object]) -> Any:
    """Return `call()`. If that raises, the loop is left to Python, which raises it again at the user's line."""
    try:
        return call()
    except Exception as error:
        raise Unrollable(f"{name} raises {type(error).__name__}") from None


class Buffer:
    """Mutable memory for `size` elements. A `given` one belongs to the routine's caller, and outlives it."""

    __slots__ = ("data", "dtype", "given", "size", "whole")

    def __init__(self, dtype: numpy.dtype, size: int, given: bool = False) -> None:
        self.dtype, self.size, self.given = dtype, size, given
        self.data: numpy.ndarray | None = None  # what a given one holds at first, unless an operand says
        self.whole = self.flat  # the view that holds all of its meaning

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def flat(self) -> "Ref":
        if self.size == 1:
            return Ref(self, 0, (), (), self.dtype)
        return Ref(self, 0, (self.size,), (self.dtype.itemsize,), self.dtype)


class Extent(NamedTuple):
    """The length of an axis that is known only as the routine runs, and is at most `bound`."""

    ref: "Ref"
    bound: int


Length = int | Extent
Shape = tuple[Length, ...]


class Ref(NamedTuple):
    """A view of a buffer, in bytes. Each of `terms` adds an integer times a stride to the offset.

    An integer with no axes is the same at each point. One with this view's shape makes it a gather.
    """

    buffer: Buffer
    offset: int
    shape: Shape
    strides: tuple[int, ...]
    dtype: numpy.dtype
    terms: tuple[tuple["Ref", int], ...] = ()

    @property
    def gathers(self) -> bool:
        return any(index.shape for index, _ in self.terms)

    @property
    def repeats(self) -> bool:
        """Whether two points may name one element."""
        return self.gathers or layout.may_repeat(bounds(self.shape), self.strides, self.dtype.itemsize)

    @property
    def covers(self) -> bool:
        """Whether it is all of its buffer, each element once."""
        if self == self.buffer.whole:
            return True
        whole = is_static(self.shape) and points(self.shape) == self.buffer.size and self.dtype == self.buffer.dtype
        return whole and not self.terms and not self.repeats

    def helpers(self) -> Iterator["Ref"]:
        """Yield the integers that are read to find its elements."""
        for index, _ in self.terms:
            yield index
            yield from index.helpers()
        for length in self.shape:
            if type(length) is Extent:
                yield length.ref


Operand = Ref | Const


def bounds(shape: Shape) -> tuple[int, ...]:
    """Return the most that each length can be."""
    return tuple([n.bound if isinstance(n, Extent) else n for n in shape])


def points(shape: Shape) -> int:
    """Return the most elements that a shape can have."""
    return math.prod(bounds(shape))


def is_static(shape: Shape) -> bool:
    """Tell whether every length is known beforehand."""
    return Extent not in map(type, shape)


def new_array(shape: Shape, dtype: numpy.dtype, order: Iterable[int] | None = None, given: bool = False) -> Ref:
    """Return all of a new buffer, with its axes nested in `order`."""
    buffer = Buffer(dtype, points(shape), given)
    order = None if order is None or not is_static(shape) else tuple(order)
    buffer.whole = Ref(buffer, 0, shape, layout.dense_strides(bounds(shape), dtype.itemsize, order), dtype)
    return buffer.whole


@dataclass(eq=False, slots=True)
class Assign:
    """At each point of `target`, store the formula `op` of `args`, or with a `mode` combine it with what is there.

    The arguments have the target's shape, or none, and lie in other buffers. A target with a stride of zero makes
    this a reduction. Besides the formulas there are "unset", "detach" (a copy that no gradient passes) and "take"
    (a copy that leaves zeros behind, from the last point to the first).
    """

    target: Ref
    op: str
    args: tuple[Operand, ...]
    mode: str = ""  # or "add", "maximum", "minimum"
    primitive: Primitive | None = None  # whose rules give the derivative of `op`


@dataclass(eq=False, slots=True)
class Call:
    """A primitive that is no formula. Its results are new, dense arrays."""

    primitive: Primitive
    args: tuple[Ref | complex | numpy.generic | None, ...]
    params: dict[str, object]
    results: tuple[Ref, ...]
    several: bool  # whether the primitive gives a tuple


@dataclass(eq=False, slots=True)
class Check:
    """Stop if `failed` is true, and leave this trip of the outermost loop to Python."""

    failed: Operand
    reason: str


@dataclass(eq=False, slots=True)
class Swap:
    """Exchange the contents of two buffers of one size."""

    first: Buffer
    second: Buffer


@dataclass(eq=False, slots=True)
class Stack:
    """Memory for what one reverse sweep needs of its forward sweep."""


@dataclass(eq=False, slots=True)
class Push:
    stack: Stack
    source: Ref


@dataclass(eq=False, slots=True)
class Pop:
    """Take back what `push` saved. Nothing else writes to the target."""

    push: Push
    target: Ref


@dataclass(eq=False, slots=True)
class If:
    """The branches do not change `condition`."""

    condition: Ref
    then: "list[Statement]" = field(default_factory=list)
    otherwise: "list[Statement]" = field(default_factory=list)


@dataclass(eq=False, slots=True)
class Loop:
    """Run `body` for as long as `again` is true."""

    again: Ref
    body: "list[Statement]"


Statement = Assign | Call | Check | Swap | Push | Pop | If | Loop


def blocks_of(statement: Statement) -> tuple[list[Statement], ...]:
    """Return the lists of statements directly inside one."""
    if type(statement) is If:
        return statement.then, statement.otherwise
    return (statement.body,) if type(statement) is Loop else ()


def walk(statements: Iterable[Statement]) -> Iterator[Statement]:
    """Yield each statement, and after it those inside it."""
    for statement in statements:
        yield statement
        for block in blocks_of(statement):
            yield from walk(block)


def targets(statement: Statement) -> tuple[Ref, ...]:
    """Return what a statement itself writes."""
    match statement:
        case Assign(op="take"):
            return statement.target, statement.args[0]  # type: ignore[return-value]
        case Assign() | Pop():
            return (statement.target,)
        case Call():
            return statement.results
        case Swap():
            return statement.first.flat, statement.second.flat
    return ()


def sources(statement: Statement) -> list[Ref]:
    """Return the values that a statement itself reads, apart from the target of an accumulation."""
    given: Iterable[object] = ()
    match statement:
        case Assign() | Call():
            given = statement.args
        case Check():
            given = (statement.failed,)
        case Swap():
            given = targets(statement)
        case Push():
            given = (statement.source,)
        case If():
            given = (statement.condition,)
        case Loop():
            given = (statement.again,)
    return [x for x in given if type(x) is Ref]


def reads(statement: Statement) -> list[Ref]:
    """Return its sources, and the integers that locate those and its targets."""
    found = sources(statement)
    return found + [index for ref in (*found, *targets(statement)) for index in ref.helpers()]


def written_in(statements: Iterable[Statement]) -> set[Buffer]:
    """Return the buffers that any of the statements may change."""
    return {ref.buffer for statement in walk(statements) for ref in targets(statement)}


def used_in(statements: Iterable[Statement]) -> list[Buffer]:
    """Return a buffer for each time that a statement names one."""
    return [ref.buffer for statement in walk(statements) for ref in (*reads(statement), *targets(statement))]


def influenced(statements: Iterable[Statement], start: Iterable[Buffer], smoothly: bool) -> set[Buffer]:
    """Return the buffers whose values come from those in `start`; with `smoothly`, such that a gradient flows."""
    edges: dict[Buffer, list[Buffer]] = {}
    for statement in walk(statements):
        if smoothly and not _passes_gradients(statement):
            continue
        origin = statement.push if type(statement) is Pop else statement
        reached = [x.buffer for x in targets(statement) if not smoothly or x.dtype.kind in "fc"]
        for ref in sources(origin) if smoothly else reads(origin):
            edges.setdefault(ref.buffer, []).extend(reached)
    found, pending = set(start), list(start)
    while pending:
        for buffer in edges.pop(pending.pop(), ()):
            found.add(buffer)
            pending.append(buffer)
    return found


def _passes_gradients(statement: Statement) -> bool:
    if type(statement) is Assign:
        return statement.op in ("cast", "take") or bool(statement.primitive and statement.primitive.differentiable)
    return type(statement) is not Call or statement.primitive.differentiable
