"""Random draws in a loop. They are made ahead, in the loop's own order, and what it does not use is put back.

So the routine stays pure, and its reverse sweep sees the same numbers. Each generator's calls must come round in one
fixed order, which the routine checks; a generator that is called in just one way may be called at any time.
Any other generator is left to `words.py` or `asking.py`.
"""

import copy
import enum
import functools
import inspect
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy
from numpy.typing import ArrayLike

from minipy.autodiff.host_call import Handle
from minipy.basics import generators
from minipy.compiler.graph.nodes import BOOL
from minipy.compiler.loops.reading import words
from minipy.compiler.loops.reading.asking import Asked, Draw, Source
from minipy.compiler.loops.reading.expressions import Expressions
from minipy.compiler.loops.reading.inputs import ReadAgain
from minipy.compiler.loops.reading.merging import leaves, mapped, members
from minipy.compiler.loops.reading.objects import is_plain
from minipy.compiler.loops.reading.world import Place
from minipy.compiler.loops.routine.builder import shape_of
from minipy.compiler.loops.routine.ir import FULL, INT, Buffer, Ref, Unrollable, bounds, is_static, new_array, tried
from minipy.compiler.loops.symbolic.lowering import supported
from minipy.compiler.loops.symbolic.symbols import PYTHON_DTYPES, Form, Symbol, form_of, is_number, operand_of
from minipy.numpy._routing.ufuncs import lift_ufunc

OUT_OF_ORDER = "its random draws come in another order"

_HOLE = object()
_MOST_FROM_WORDS = 8  # elements of one draw
_LONGEST_PERIOD = 64
_MOST_BYTES = 256 << 20  # of draws for one run of a routine
_NO_DRAWS = frozenset("seed shuffle permuted spawn get_state set_state bytes default_rng".split())
_STREAMS = {
    "random_sample": "random",
    "sample": "random",
    "ranf": "random",
    "rand": "random",
    "randn": "standard_normal",
}
_PLAIN_STREAMS = ("random", "standard_normal", "standard_exponential")


class Way(NamedTuple):
    """One way of calling a generator. With no `args`, it takes any number of floats from a plain stream."""

    name: str
    args: tuple[object, ...] | None = None
    kwargs: tuple[tuple[str, object], ...] = ()


_WORD, _FRACTION = Way("words"), Way("random")


class Manner(enum.Enum):
    """How a routine gets a generator's draws, if not each from an array of its kind."""

    WORDS = "it computes them from the generator's words"
    ASKED = "it asks Python for each"


@dataclass(eq=False)
class Call:
    """One place where the body draws `count` elements, `repeats` times a trip."""

    stream: "Stream | Asked"
    way: Way
    count: int
    repeats: int


@dataclass(eq=False)
class Stream:
    """What is drawn ahead from one generator: `rounds` times the calls in `period`, into one array for each way."""

    source: Source
    arrays: dict[Way, Buffer] = field(default_factory=dict)
    sizes: dict[Way, Ref] = field(default_factory=dict)
    order: Buffer = field(default_factory=lambda: Buffer(INT, _LONGEST_PERIOD + 1, given=True))
    """The code of each call in the period, or zero if any order will do; and last, the period's length."""
    period: list[tuple[Way, int]] = field(default_factory=list)
    rounds: int = 0

    def settle(self, calls: Sequence[Call], trips: int) -> bool:
        """Fix the period and the sizes, given the calls of one trip and the trips expected, if they have a period."""
        period, repeats = [(call.way, call.count) for call in calls], {call.repeats for call in calls}
        if len(self.arrays) == 1 and calls[0].way.args is None:
            period, repeats = [(calls[0].way, 1)], {sum(call.count * call.repeats for call in calls)}
        elif len(set(period)) == 1:
            period, repeats = period[:1], {sum(call.repeats for call in calls)}
        if len(period) > _LONGEST_PERIOD or len(repeats) > 1:
            return False
        self.period, codes = period, [self.code(*call) for call in period] if len(period) > 1 else [0]
        self.rounds = min(trips * repeats.pop(), max(_MOST_BYTES // (8 * sum(count for _, count in period) or 1), 1))
        self.order.data = numpy.array([*codes, *[0] * (_LONGEST_PERIOD - len(codes)), len(codes)])
        for way, buffer in self.arrays.items():
            size = self.rounds * sum(count for other, count in period if other == way)
            buffer.size, self.sizes[way].buffer.data = max(size, 2), numpy.array([size])
        return True

    def manner(self) -> Manner:
        """Return what serves if its calls come in no fixed order."""
        is_twister = type(generators.source_of(self.source)) is numpy.random.MT19937
        is_old = is_twister and isinstance(self.source, numpy.random.RandomState)
        return Manner.WORDS if is_old and _WORD not in self.arrays else Manner.ASKED

    def code(self, way: Way, count: int) -> int:
        """Return the number of one call in `order`."""
        return (count << 8) + list(self.arrays).index(way) + 1

    def _drawn(self, elements: float) -> list[list[ArrayLike]]:
        """Draw at most so many elements, and return the results of each way."""
        found: dict[Way, list[ArrayLike]] = {way: [] for way in self.arrays}
        way, count = self.period[0]
        if len(self.period) == 1 and way.args is None:
            size = int(min(self.rounds * count, elements))
            name, *args = ("randint", 0, words.WORDS) if way == _WORD else (way.name,)
            found[way].append(getattr(self.source, name)(*args, size))
            return list(found.values())
        calls = [(self._caller(way, count), found[way].append, count) for way, count in self.period]
        for _ in range(self.rounds):
            for call, keep, count in calls:
                if elements <= 0:
                    return list(found.values())
                keep(call())
                elements -= count
        return list(found.values())

    def _caller(self, way: Way, count: int) -> Callable[[], ArrayLike]:
        args = ((count,) if count != 1 else ()) if way.args is None else way.args
        return functools.partial(getattr(self.source, way.name), *args, **dict(way.kwargs))

    def draw_ahead(self) -> tuple[Handle, *tuple[numpy.ndarray, ...]]:
        """Return the generator's state, and then the array of each way."""
        state, arrays = generators.save(self.source), []
        for buffer, results in zip(self.arrays.values(), self._drawn(math.inf), strict=True):
            alike = len({count for _, count in self.period}) == 1
            flat = (
                numpy.array(results).ravel()
                if alike
                else numpy.concatenate([numpy.ravel(x) for x in results] or [numpy.zeros(0)])
            )
            arrays.append(numpy.pad(flat.astype(buffer.dtype, copy=False), (0, buffer.size - flat.size)))
        return Handle(state), *arrays

    def put_back(self, state: Handle, *used: numpy.ndarray) -> None:
        """Leave the generator as it is after the elements that a run has used of each way."""
        elements = sum(int(count[0]) for count in used)
        if elements < self.rounds * sum(count for _, count in self.period):
            generators.restore(self.source, state.value)
            self._drawn(elements)


def generator_of(function: object) -> tuple[Source, str] | None:
    """Return the plain generator and the method that a function draws with, if it is one that does."""
    owner, name = getattr(function, "__self__", None), getattr(function, "__name__", "")
    if inspect.isroutine(function) and owner is None and function.__module__ == "minipy.numpy.random":
        owner = numpy.random.mtrand._rand
    owner = getattr(owner, "_plain", owner) if isinstance(owner, Source) else None
    is_draw = type(owner) in (numpy.random.Generator, numpy.random.RandomState) and hasattr(
        owner, _STREAMS.get(name, name)
    )
    return (owner, name) if is_draw and name not in _NO_DRAWS else None  # type: ignore[return-value]


def _normal(loc: object = 0.0, scale: object = 1.0, size: object = None) -> tuple[object, ...]:
    return "standard_normal", loc, scale, size


_SHIFTED: dict[str, Callable[..., tuple[object, ...]]] = {
    "normal": _normal,
    "lognormal": lambda mean=0.0, sigma=1.0, size=None: _normal(mean, sigma, size),
    "uniform": lambda low=0.0, high=1.0, size=None: ("random", low, high, size),
    "exponential": lambda scale=1.0, size=None: ("standard_exponential", 0.0, scale, size),
}
"""The distributions whose parameters may vary. Each gives its plain stream, an offset, a scale and the size."""


def _form(x: object) -> Form:
    return Form.ARRAY if isinstance(x, numpy.ndarray) else form_of(x)  # type: ignore[arg-type]


def _example(x: Symbol, position: int) -> object:
    """Return a value for a parameter that most distributions take: ends in order, and probabilities that add up."""
    shape = bounds(x.shape)
    if x.dtype.kind != "f":
        return numpy.full(shape, position + 1, x.dtype)[()]
    return numpy.full(shape, 1 / max(shape[-1], 1) if shape else 0.5, x.dtype)[()]


def _with_symbols(name: str, args: Sequence[object], kwargs: dict[str, object]) -> Draw:
    """Return a call of a method as a function of the generator and of the symbols among its arguments."""
    holes = mapped(lambda x: _HOLE if isinstance(x, Symbol) else x, [*args, *kwargs.values()])
    is_flat = all(members(x) is None for x in holes)  # type: ignore[attr-defined]
    count, names = len(args), tuple(kwargs)

    def draw(generator: Source, *given: object) -> object:
        supply = iter(given)
        fill = lambda x: next(supply) if x is _HOLE else x
        found: Any = list(map(fill, holes)) if is_flat else mapped(fill, holes)  # type: ignore[call-overload]
        return getattr(generator, name)(*found[:count], **dict(zip(names, found[count:], strict=True)))

    return draw


class Draws:
    """The draws of one reading."""

    def __init__(self, reader: Expressions) -> None:
        self._reader = reader
        self.streams: dict[int, Stream | Asked] = {}
        self.manners: dict[int, Manner] = {}
        """By `id`, for the generators whose draws cannot simply be made ahead."""
        self.repeats = 1
        """How many times the inner loops around the present point run in one trip."""

    def draw(self, source: Source, name: str, args: Sequence[object], kwargs: dict[str, object]) -> object:
        """Return what a method of a generator gives."""
        resolved = self._reader.world.resolved
        args, kwargs = [resolved(x) for x in args], {key: resolved(x) for key, x in kwargs.items()}
        if (key := id(generators.source_of(source))) not in self.streams:
            self.streams[key] = Asked(source) if self.manners.get(id(source)) is Manner.ASKED else Stream(source)
        stream = self.streams[key]
        if stream.source is not source:
            raise Unrollable("it draws from two generators that share their state")
        if name in _SHIFTED:
            try:
                inspect.signature(_SHIFTED[name]).bind(*args, **kwargs)
            except TypeError:
                raise Unrollable(f"it calls {name} with unknown arguments") from None
            return self._shifted(stream, name, *_SHIFTED[name](*args, **kwargs))
        given = tuple(tuple(x) if isinstance(x, list) else x for x in (*args, *kwargs.values()))
        if not is_plain(given):
            return self._varying(stream, name, args, kwargs)
        model = tried(name, lambda: getattr(copy.deepcopy(source), name)(*args, **kwargs))
        way = Way(name, given[: len(args)], tuple(zip(kwargs, given[len(args) :], strict=True)))
        if _STREAMS.get(name, name) in _PLAIN_STREAMS and numpy.asarray(model).dtype == float:
            way = Way(_STREAMS.get(name, name))
        return Symbol(self._next(stream, way, numpy.shape(model), supported(numpy.asarray(model).dtype)), _form(model))

    def _varying(self, stream: Stream | Asked, name: str, args: Sequence[object], kwargs: dict[str, object]) -> Symbol:
        """Return a draw whose parameters are arrays, or vary."""
        algebra, parts = self._reader.algebra, list(leaves((args, kwargs)))
        symbols = [x for x in parts if isinstance(x, Symbol)]
        if "out" in kwargs or not all(is_static(x.shape) if isinstance(x, Symbol) else is_plain(x) for x in parts):
            raise Unrollable(f"it draws from {name} with strange parameters")
        draw = _with_symbols(name, args, kwargs)
        examples = [_example(x, k) for k, x in enumerate(symbols)]
        model = tried(name, lambda: draw(copy.deepcopy(stream.source), *examples))
        if isinstance(stream, Stream):
            self.manners[id(stream.source)] = Manner.ASKED
            raise ReadAgain
        dtype = supported(numpy.asarray(model).dtype)
        if dtype.kind in "fc":
            algebra.floated += [(x.ref.buffer, algebra.builder.line) for x in symbols]
        return Symbol(self._ask(stream, draw, [x.ref for x in symbols], numpy.shape(model), dtype), _form(model))

    def _ask(self, stream: Asked, draw: Draw, given: Sequence[Ref], shape: tuple[int, ...], dtype: numpy.dtype) -> Ref:
        algebra = self._reader.algebra
        algebra.aliases.writes.append(Call(stream, Way(""), 0, 0))
        return stream.ask(algebra.builder, draw, given, algebra.builder.new(shape, dtype))

    def _shifted(
        self, stream: Stream | Asked, name: str, plain: object, offset: object, scale: object, size: object
    ) -> object:
        reader = self._reader
        algebra, b = reader.algebra, reader.builder
        parameters = [x for x in map(algebra.array, (offset, scale)) if is_number(x)]
        if len(parameters) < 2 or not is_plain(tuple(size) if isinstance(size, list) else size):
            raise Unrollable(f"it draws from {name} with a size that varies, or with strange parameters")
        if any(operand_of(x).dtype.kind == "c" for x in parameters):
            raise Unrollable(f"it draws from {name} with complex parameters")
        common = b.broadcast(*(shape_of(operand_of(x)) for x in parameters))
        shape = common if size is None else numpy.empty(size, bool).shape  # type: ignore[call-overload]
        if not is_static(shape) or b.broadcast(common, shape) != shape:
            raise Unrollable(f"the parameters of {name} do not fit its size")
        float64 = PYTHON_DTYPES[float]
        offset, scale = (
            Symbol(b.copy(operand_of(x), float64), Form.ARRAY if shape_of(operand_of(x)) else Form.SCALAR)
            for x in parameters
        )
        scale = algebra.operate(operator.sub, scale, offset) if name == "uniform" else scale
        assert isinstance(scale, Symbol)
        b.check(b.map("signbit", (scale.ref,), BOOL), f"the scale of {name} is negative")
        b.check(b.map("nonfinite", (scale.ref,), BOOL), f"the scale of {name} is not finite")
        drawn = Symbol(self._next(stream, Way(str(plain)), shape, float64), Form.ARRAY if shape else Form.SCALAR)  # type: ignore[arg-type]
        result = algebra.operate(operator.add, offset, algebra.operate(operator.mul, scale, drawn))
        if name == "lognormal":
            result = algebra.call(lift_ufunc(numpy.exp), (result,), {}, pointwise=True)
        assert isinstance(result, Symbol)
        if shape or size is not None:
            return Symbol(result.ref if shape else b.copy(result.ref), Form.ARRAY)
        return Symbol(result.ref, Form.PYTHON if all(form_of(x) is Form.PYTHON for x in parameters) else Form.EITHER)

    def _from_words(self, stream: Stream, way: Way, shape: tuple[int, ...], dtype: numpy.dtype) -> Ref:
        ends = words.ends(way.args or (), dict(way.kwargs)) if way.name == "randint" else None
        if (ends is None and way != _FRACTION) or math.prod(shape) > _MOST_FROM_WORDS:
            self.manners[id(stream.source)] = Manner.ASKED
            raise ReadAgain
        reader = self._reader
        result = reader.builder.new(shape, dtype)
        reader.builder.set(result, 0)
        for index in numpy.ndindex(shape):
            x = reader.call(words.whole if ends else words.fraction, (stream.source, *(ends or ())), {})
            reader.builder.write(reader.algebra.indexer.select(result, index)[0], operand_of(x))  # type: ignore[arg-type]
        return result

    def _next(self, stream: Stream | Asked, way: Way, shape: tuple[int, ...], dtype: numpy.dtype) -> Ref:
        """Return the elements of the next call."""
        if isinstance(stream, Asked):
            args = (shape,) * bool(shape) if way.args is None else way.args
            return self._ask(stream, operator.methodcaller(way.name, *args, **dict(way.kwargs)), (), shape, dtype)
        if self.manners.get(id(stream.source)) is Manner.WORDS:
            if way != Way("randint", (words.WORDS,)) or shape:
                return self._from_words(stream, way, shape, dtype)
            way = _WORD
        world, algebra, b = self._reader.world, self._reader.algebra, self._reader.builder
        item, buffer = new_array(shape, dtype), stream.arrays.setdefault(way, Buffer(dtype, 2, given=True))
        count = item.buffer.size
        algebra.aliases.writes.append(Call(stream, way, count, self.repeats))  # kept or dropped with this reading
        used, turn = (world.slot(Place.DRAWN, stream, key) for key in (way, None))
        start, position = (algebra.indexer.integer(world.read(slot)) for slot in (used, turn))

        def word(offset: Ref | int) -> Ref:
            located = algebra.indexer.select(
                stream.order.flat, Symbol(offset, Form.PYTHON) if isinstance(offset, Ref) else offset
            )
            return b.copy(located.ref)

        expected, period, end = word(position), word(_LONGEST_PERIOD), b.index("add", start, count)
        in_turn = [b.test("equal", expected, code) for code in (0, stream.code(way, count))]
        b.check(b.map("logical_not", (b.map("logical_or", in_turn, BOOL),), BOOL), OUT_OF_ORDER)
        b.check(b.test("greater", end, stream.sizes.setdefault(way, new_array((), INT, given=True))), FULL)
        following = b.index("add", position, 1)
        following = b.index("multiply", following, b.copy(b.test("less", following, period), INT))
        for slot, value in ((used, end), (turn, following)):
            world.values[slot] = Symbol(value, Form.PYTHON) if isinstance(value, Ref) else value
        ref = item._replace(buffer=buffer)
        return b.copy(
            ref._replace(terms=((start, dtype.itemsize),))
            if isinstance(start, Ref)
            else ref._replace(offset=start * dtype.itemsize)
        )
