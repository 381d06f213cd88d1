"""One call: to the engine that the policy picks, into the trace, and onto the tapes."""

import functools
import inspect
import operator
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy
import numpy.typing

from minipy.array import offload
from minipy.array.types import Args, ArrayLike, Kwargs, Order
from minipy.array.values import PYTHON_SCALARS, Array, Scalar, Stored, Value, View, borrow, fresh, host, own, scalar
from minipy.autodiff import tape
from minipy.autodiff.entries import Entry, Place, Places, Recorder, Rule, Saved, Step
from minipy.autodiff.exchange import settle
from minipy.autodiff.kinds import DATA_MOVEMENT, LINEAR, OPAQUE, STRUCTURES, PrimitiveKind
from minipy.autodiff.untracked import DECLINED, NUMBERS, bare
from minipy.basics import layout
from minipy.basics.extension.structs import Double, base_of, size_of
from minipy.dispatch.scope import current
from minipy.dispatch.settings import Settings
from minipy.native import large

_ndarray, _float64 = numpy.ndarray, numpy.float64
NO_PARAMS: Kwargs = {}
_NOTHING: Saved = []  # what all the steps that save nothing share
_STORED = frozenset({Array, Scalar})
_ON_DOUBLES: dict[object, Any] = {
    numpy.add: operator.add,
    numpy.subtract: operator.sub,
    numpy.multiply: operator.mul,
    numpy.divide: operator.truediv,
    numpy.negative: operator.neg,
}
"""Ufuncs whose operators give the same bits on float64 scalars, in a tenth of the time."""


def _positional_names(function: Callable[..., Any]) -> tuple[str, ...]:
    code = inspect.unwrap(function).__code__
    return code.co_varnames[: code.co_argcount]


class SavingRule(NamedTuple):
    """A rule, with the positions of the operands that the tape saves for it; -1 is the result."""

    rule: Rule
    needs: tuple[int, ...]


class Runnable:
    """The part of a primitive that each call reads."""

    __slots__ = ("differentiable", "function", "joint", "name", "rules")

    differentiable: bool
    function: Callable[..., Any]
    joint: SavingRule | None
    name: str
    rules: list[SavingRule | None]


class Primitive(Runnable, tape.Operation):
    """A function that engines run and that has its own derivative rules.

    `name` is only for messages, counts and engines' tables; several primitives may share one.
    `function(*operands, **params)` is the NumPy implementation. Operands are arrays and scalars;
    params are hashable options, passed by keyword. It returns a new array or scalar, or a tuple of them.

    `rules` has one member for each operand, None where no gradient flows. A rule is
    `rule(g, <values>, *, <params>)`. Its positional names after `g` say what the tape saves for it:
    `out`, or an operand under its name in `names` (by default, in `function`'s signature). Or give
    `joint=rule(g, wanted, <values>, *, <params>)`, which returns a distinct cotangent for each operand.

    Rules are written with the real `numpy` module and primitives, so they run on raw arrays at full
    speed and, through NumPy's dispatch protocols, on minipy arrays to any order. They never branch
    on values or write to their arguments, and follow autograd's complex convention, in which a
    holomorphic function needs no `conj`. The backward pass sums or broadcasts what they return to the
    operand's shape and casts it to its dtype. With several results, `g` and `out` are tuples, and `g`
    holds None for a result that nothing depends on.
    """

    repeatable = True

    def __init__(
        self,
        name: str,
        kind: PrimitiveKind,
        function: Callable[..., Any],
        *rules: Rule | None,
        names: Sequence[str] | None = None,
        joint: Rule | None = None,
    ) -> None:
        super().__init__(name)
        if not isinstance(kind, PrimitiveKind) or len(kind & STRUCTURES) != 1:
            raise TypeError(f"The primitive {name} must declare one of {STRUCTURES.name} as its kind, not {kind!r}.")
        self.kind, self.function = kind, function
        self.differentiable = joint is not None or any(rules)
        if names is None:
            names = _positional_names(function) if self.differentiable else ()
        positions = {name: i for i, name in enumerate(names)} | {"out": -1}

        def saving(rule: Rule, skip: int) -> SavingRule:
            return SavingRule(rule, tuple(positions[name] for name in _positional_names(rule)[skip:]))

        self.rules = [saving(rule, 1) if rule else None for rule in rules]
        self.joint = saving(joint, 2) if joint else None

    def __repr__(self) -> str:
        return f"<primitive {self.name}>"

    def __call__(self, *operands: ArrayLike | None, **params: object) -> Any:
        """Like `apply`, but operands that are all raw give a raw result, as rules need."""
        for x in operands:
            if isinstance(x, Value):
                return self.apply(*operands, **params)
        return self.function(*operands, **params)

    def apply(self, *operands: ArrayLike | None, **params: object) -> Any:
        """Run the call. Operands are minipy's or NumPy's arrays and scalars, or Python numbers."""
        return run(self, operands, params)

    def over_batch(self, batched: tuple[bool, ...]) -> Callable[..., Any] | None:
        """Return its like for a batch along the first axis of these operands, if it knows better than its kind."""
        return None

    def _record(self, operands: Sequence[object], out: Stored | tuple[Stored, ...], params: Kwargs) -> None:
        primitive: Runnable = self
        recorder: Recorder
        places: list[Place | None]
        found: dict[Recorder, Places] = tape.sources(operands)
        for recorder, places in found.items():
            steps: list[Step] = []
            if primitive.joint is not None:
                wanted = tuple([place is not None for place in places])
                steps.append(_step(places, primitive.joint, [wanted], operands, out, recorder))
            else:
                for position in range(min(len(primitive.rules), len(places))):
                    source, saving = places[position], primitive.rules[position]
                    if source is not None and saving is not None:
                        saved = [] if saving[1] else _NOTHING
                        steps.append(_step(source, saving, saved, operands, out, recorder))
            if steps and (node := tape.track_results(out, recorder)):
                recorder.append(Entry(self, node, tuple(steps), params or None))


def run(primitive: Runnable, operands: Args, params: Kwargs) -> Any:
    """Do `Primitive.apply`."""
    scope: Settings = current()
    if not scope.plain:
        if scope.observer is not None and hasattr(sys.getprofile(), "spares_primitives"):
            return _run_unwatched(primitive, operands, params)
        return _run_followed(primitive, operands, params)
    raws: list[Any] = []
    may_be_tracked: bool = False
    borrows: bool = False
    for x in operands:
        kind = type(x)
        if kind is Array or kind is Scalar:
            view: View = x
            storage = view._storage
            if storage.stale:
                storage.fetch()
            if storage.nodes and primitive.differentiable:
                may_be_tracked = True
            raws.append(view._raw if kind is Array else view._raw[()])
        elif kind is float or kind is int:
            raws.append(x)
        elif (raw := bare(x)) is not DECLINED:
            borrows = borrows or kind is _ndarray
            raws.append(raw)
        else:
            return _run_followed(primitive, operands, params)
    if may_be_tracked and borrows:
        return _run_followed(primitive, operands, params)
    raw = _compute(primitive.function, raws, params)
    scope.host_calls[primitive.name] += 1
    if not may_be_tracked and type(raw) is not _ndarray and type(raw) in NUMBERS:
        return scalar(raw)
    out = _own_result(raw, raws)
    if may_be_tracked:
        primitive._record(operands, out, params)  # type: ignore[attr-defined]
    return out if type(out) is Array else settle(out)


def _run_unwatched(primitive: Runnable, operands: Args, params: Kwargs) -> Any:
    """Run the call out of sight of `jit`'s audit. A primitive is pure, and watching it slows tracing by half."""
    hook = sys.getprofile()
    try:
        sys.setprofile(None)
        return _run_followed(primitive, operands, params)
    finally:
        sys.setprofile(hook)


def _compute(function: Callable[..., Any], raws: list[Any], params: Kwargs) -> Any:
    """Run a primitive's NumPy function."""
    size: Double = 1
    operands: list[Any] = raws
    for x in operands:
        if type(x) is _ndarray:
            size *= size_of(x)
    if size > 1 and size >= large.FROM and (raw := large.call(function, *raws, **params)) is not None:
        return raw
    if params:
        return function(*raws, **params)
    if size == 1 and _are_doubles(raws):
        function = _ON_DOUBLES.get(function, function)
    if len(operands) == 2:  # without a tuple of arguments
        return function(operands[0], operands[1])
    return function(operands[0]) if len(operands) == 1 else function(*operands)


def _are_doubles(raws: list[Any]) -> bool:
    found: bool = False
    for x in raws:
        if type(x) is _float64:
            found = True
        elif type(x) is not float and type(x) is not int:
            return False
    return found


def _run_followed(primitive: Any, given: Args, params: Kwargs) -> Any:
    """Run a call that an engine or an observer may have a part in, or whose operands must be converted."""
    scope = current()
    operands = [x if type(x) is Array else _as_operand(x) for x in given]
    out, reason = None, ""
    # Arithmetic on bare numbers stays on the host under every policy.
    offered = not scope.plain and scope.engine is not None and OPAQUE not in primitive.kind
    if offered and (primitive.function is _fill or not _STORED.isdisjoint(map(type, operands))):
        out, reason = offload.run(scope, primitive.name, primitive.function, operands, params)
    elif scope.observer is not None and scope.observer.deputy is not None:
        out = scope.observer.deputy.call(primitive, operands, params)
    if out is None:
        raws = [host(x) for x in operands]
        try:
            out = _own_result(_compute(primitive.function, raws, params), raws)
        except Exception:
            scope.saw_exception()
            raise
        if not reason or DATA_MOVEMENT not in primitive.kind:
            if reason:
                offload.note_fallback(scope, primitive.name, reason)
            scope.host_calls[primitive.name] += 1
    if scope.observer is not None:
        scope.observer.call(primitive, operands, params, out)
    if primitive.differentiable:
        primitive._record(operands, out, params)
    return out if type(out) is Array else settle(out)


def _step(source: Place | Places, saving: Any, saved: Saved, operands: Any, out: Any, recorder: Recorder) -> Step:
    """Return the step of a `SavingRule`, which gets `saved` and then the values that it names."""
    rule = saving[0]
    for position in saving[1]:
        if position >= 0:
            saved.append(tape.keep(operands[position], recorder))
        elif isinstance(out, tuple):
            # Results are saved one by one, since that is where a write looks for them.
            rule = _regrouping(rule, len(saved), len(out))
            saved += out
        else:
            saved.append(out)
    return Step(source, rule, saved)


@functools.lru_cache(maxsize=1024)  # a pass that recurs is known by its rules
def _regrouping(rule: Rule, start: int, count: int) -> Rule:
    """Return `rule` taking `count` separate values where it takes one tuple."""
    return lambda g, *saved, **params: rule(
        g, *saved[:start], saved[start : start + count], *saved[start + count :], **params
    )


def _as_operand(x: ArrayLike | None) -> Any:
    if type(x) in PYTHON_SCALARS or x is None or isinstance(x, (Stored, numpy.generic)):
        return x
    return borrow(x) if isinstance(x, _ndarray) else fresh(numpy.array(x))


def _own_result(raw: object, raws: Sequence[object]) -> Any:
    """Return a function's result as stored values, each with a dense storage to itself."""
    if isinstance(raw, _ndarray):
        if base_of(raw) is not None and _is_loose(raw, raws):
            return own(raw.copy(order="K"))
        for x in raws:
            if x is raw:
                return own(raw.copy(order="K"))
        return own(raw)
    if isinstance(raw, tuple):
        return tuple([_own_result(member, raws) for member in raw])
    return own(raw) if type(raw) is _float64 or isinstance(raw, (numpy.number, numpy.bool_)) else raw


def _is_loose(view: numpy.ndarray, raws: Sequence[object]) -> bool:
    """Tell whether a result that is a view has gaps, or may be of an operand."""
    if not layout.is_dense(view.shape, view.strides, view.itemsize):
        return True
    return any(isinstance(x, _ndarray) and numpy.may_share_memory(view, x) for x in raws)


def _fill(
    value: numpy.typing.ArrayLike | None, *, shape: layout.Shape, dtype: numpy.dtype, strides: layout.Shape | None
) -> Any:
    if strides is None and type(value) is int and value == 0 and dtype.kind in "biufc":
        return numpy.zeros(shape, dtype)
    out = _ndarray(shape, dtype, strides=strides)
    if value is not None:
        numpy.copyto(out, value, casting="unsafe")
    return out


fill = Primitive("fill", DATA_MOVEMENT | LINEAR, _fill, lambda g, **layout: g)
"""A new array of a given layout, set to `value` cast and broadcast; left unset for None. Every copy is one."""

_detach = Primitive("fill", DATA_MOVEMENT | LINEAR, _fill)


def copy_of(
    x: Stored, dtype: numpy.dtype | None = None, order: Order = "K", kind: type = Array, detach: bool = False
) -> Any:
    """Return a copy of a stored value, laid out as NumPy's `order` says, as an `Array` or a `Scalar`.

    With `detach`, no gradient flows through it.
    """
    data = x._raw
    dtype = data.dtype if dtype is None else dtype
    strides = None
    if order != "C" and not (order == "K" and data.flags.c_contiguous):
        strides = numpy.empty_like(data, dtype, order).strides
    out = (_detach if detach else fill).apply(x, shape=data.shape, dtype=dtype, strides=strides)
    if kind is not Array:
        out.__class__ = kind
    return out


def hold(x: ArrayLike) -> Any:
    """Return any array or number as a stored value."""
    if isinstance(x, Stored):
        return x
    return borrow(x) if isinstance(x, _ndarray) else fresh(numpy.asarray(x)[()])
