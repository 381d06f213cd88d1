"""One call: to the engine that the policy picks, into the trace, and onto the tapes."""

import inspect
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy
import numpy.typing

from minipy.array import offload
from minipy.array.types import ArrayLike, Kwargs, Order
from minipy.array.values import PYTHON_SCALARS, Array, Scalar, Stored, Value, borrow, fresh, host, own
from minipy.autodiff import tape
from minipy.autodiff.entries import Entry, Place, Places, Rule, Saved, Step
from minipy.autodiff.host_call import settle
from minipy.autodiff.kinds import DATA_MOVEMENT, LINEAR, OPAQUE, STRUCTURES, PrimitiveKind
from minipy.basics import layout
from minipy.dispatch.scope import current
from minipy.native import large

_ndarray = numpy.ndarray


def _positional_names(function: Callable[..., Any]) -> tuple[str, ...]:
    code = inspect.unwrap(function).__code__
    return code.co_varnames[: code.co_argcount]


class SavingRule(NamedTuple):
    """A rule, with the positions of the operands that the tape saves for it; -1 is the result."""

    rule: Rule
    needs: tuple[int, ...]


class Primitive(tape.Operation):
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
        scope = current()
        if scope.observer is not None and hasattr(sys.getprofile(), "spares_primitives"):
            return self._apply_unwatched(operands, params)
        engine = scope.engine
        operands = [x if type(x) is Array else _as_operand(x) for x in operands]  # type: ignore[assignment]
        out, reason = None, ""
        # Arithmetic on bare numbers stays on the host under every policy.
        offered = engine is not None and OPAQUE not in self.kind
        if offered and (self.function is _fill or any(type(x) in (Array, Scalar) for x in operands)):
            out, reason = offload.run(scope, self.name, self.function, operands, params)
        elif scope.observer is not None and scope.observer.deputy is not None:
            out = scope.observer.deputy.call(self, operands, params)
        if out is None:
            raws = [host(x) for x in operands]
            size = 1
            for raw in raws:
                if type(raw) is _ndarray:
                    size *= raw.size
            try:
                out = large.call(self.function, *raws, **params) if size >= large.FROM else None
                out = _own_result(self.function(*raws, **params) if out is None else out, raws)
            except Exception:
                scope.saw_exception()
                raise
            if not reason or DATA_MOVEMENT not in self.kind:
                if reason:
                    offload.note_fallback(scope, self.name, reason)
                scope.host_calls[self.name] += 1
        if scope.observer is not None:
            scope.observer.call(self, operands, params, out)  # type: ignore[arg-type]
        if self.differentiable:
            self._record(operands, out, params)
        return out if type(out) is Array else settle(out)

    def over_batch(self, batched: tuple[bool, ...]) -> "Primitive | None":
        """Return its like for a batch along the first axis of these operands, if it knows better than its kind."""
        return None

    def _apply_unwatched(self, operands: Sequence[ArrayLike | None], params: Kwargs) -> Any:
        """Run the call out of sight of `jit`'s audit. A primitive is pure, and watching it slows tracing by half."""
        hook = sys.getprofile()
        try:
            sys.setprofile(None)
            return self.apply(*operands, **params)
        finally:
            sys.setprofile(hook)

    def _record(self, operands: Sequence[object], out: Stored | tuple[Stored, ...], params: Kwargs) -> None:
        for recorder, places in tape.sources(operands).items():
            plans: list[tuple[Place | Places, Rule, tuple[int, ...], Saved]]
            if self.joint:
                wanted = [tuple(place is not None for place in places)]
                plans = [(places, *self.joint, wanted)]
            else:
                plans = [(p, *rule, []) for p, rule in zip(places, self.rules, strict=False) if p and rule]
            steps = []
            for source, rule, needs, saved in plans:
                for i in needs:
                    if i < 0 and isinstance(out, tuple):
                        # Results are saved one by one, since that is where a write looks for them.
                        rule = _regrouping(rule, len(saved), len(out))
                        saved += out
                    else:
                        saved.append(out if i < 0 else tape.keep(operands[i], recorder))
                steps.append(Step(source, rule, saved))
            if steps and (node := tape.track_results(out, recorder)):
                recorder.append(Entry(self, node, steps, params))


def _regrouping(rule: Rule, start: int, count: int) -> Rule:
    """Return `rule` taking `count` separate values where it takes one tuple."""
    return lambda g, *saved, **params: rule(
        g, *saved[:start], saved[start : start + count], *saved[start + count :], **params
    )


def _as_operand(x: ArrayLike | None) -> Any:
    if isinstance(x, (Stored, numpy.generic)) or type(x) in PYTHON_SCALARS or x is None:
        return x
    return borrow(x) if isinstance(x, _ndarray) else fresh(numpy.array(x))


def _own_result(raw: object, raws: Sequence[object]) -> Any:
    """Return a function's result as stored values, each with a dense storage to itself."""
    if isinstance(raw, _ndarray):
        if raw.base is not None and (
            not layout.is_dense(raw.shape, raw.strides, raw.itemsize)
            or any(isinstance(x, _ndarray) and numpy.may_share_memory(raw, x) for x in raws)
        ):
            raw = raw.copy(order="K")
        return own(raw.copy(order="K") if id(raw) in map(id, raws) else raw)
    if isinstance(raw, tuple):
        return tuple(_own_result(member, raws) for member in raw)
    return own(raw) if isinstance(raw, (numpy.number, numpy.bool_)) else raw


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
