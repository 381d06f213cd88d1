"""Operators on minipy's own arrays, whose calls engines run and traces record like any others.

The gradient always comes from the user's rule. When several tapes follow a call, `forward` is recorded too, and
its outputs are then cut off from that record: it serves only to differentiate what `forward` left for the rule.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy

from minipy.array.access import frozen, is_foreign, layout_of, storage_behind
from minipy.array.types import Operand
from minipy.array.values import Array, Scalar, Stored, Value, wrap
from minipy.autodiff import tape
from minipy.autodiff.entries import Write, node_at
from minipy.autodiff.host_call import map_nested, settle, stored_in
from minipy.autodiff.primitive import copy_of, fill, hold
from minipy.basics.tree import Path
from minipy.custom.definitions import ZERO, Call, Operator, check_gradient, tracked_in
from minipy.custom.recorder import Blank, Request, blanks_of, not_an_argument, record
from minipy.dispatch import scope as scopes
from minipy.dispatch.observer import Observer

__all__: list[str] = []


class _Lookout(Observer):
    """Notices user code taking the value of a tracked array, as `asnumpy` does."""

    escaped = False

    def peek(self, x: Stored) -> None:
        self.escaped |= tape.is_tracked(x)

    def watch(self, needed: bool, function: Callable[..., Any], *args: object) -> Any:
        return scopes.call(function, args, {}, observer=self) if needed else function(*args)


def _copied(x: object, detach: bool) -> Any:
    """Return a copy of an array or a number as a stored value, and anything else as it is."""
    x = wrap(x) if not isinstance(x, (numpy.ndarray, numpy.number)) else hold(x)
    if not isinstance(x, Value):
        return x
    return copy_of(hold(x), kind=Array if type(x) is Array else Scalar, detach=detach)


def _frozen(x: object) -> Any:
    return frozen(x) if type(x) is Array else settle(x)


def _given(x: object, private: bool, detach: bool) -> Any:
    """Return an argument as user code gets it. A `private` one is safe from later writes."""
    if type(x) not in (Array, Scalar):
        if isinstance(x, (Value, numpy.generic)):
            return x
        x = wrap(x)
    return _frozen(_copied(x, detach) if private and isinstance(x, Stored) else x)


def _made_from(inputs: Sequence[Stored], starts: dict[tape.Recorder, int]) -> set[tape.Node] | None:
    """Return the nodes recorded since `starts`, or None if a step used a tracked value from outside `inputs`."""
    given = {node for x in inputs for node in storage_behind(x).nodes}
    known = set(given)
    for recorder, start in starts.items():
        for entry in (recorder.entries or [])[start:]:
            if not all(node_at(place) in known for step in entry.steps for place in step.places):
                return None
            if not isinstance(entry, Write) or entry.first:
                known.update(entry.nodes)
    return known - given


class TracedOp(Operator):
    """A function or a class that is written with `minipy.numpy`."""

    def _reached_by_jit(self) -> tuple[Any, ...]:
        methods = [getattr(self._definition, name, None) for name in ("forward", "backward") if self._is_class]
        return self._definition, self._rules, *methods

    @tape.held()
    def __call__(self, /, *args: object, **kwargs: object) -> Any:
        tracked = tracked_in(self._keyed(args, kwargs))
        recorders = tape.sources([*tracked.values()])
        nested = len(recorders) > 1
        for recorder in recorders:
            tape.announce(self._operation, recorder, stored_in((args, kwargs)))  # before the body can be batched
        args, kwargs = map_nested(lambda x: _given(x, bool(tracked), detach=not nested), (args, kwargs))
        inputs = stored_in((args, kwargs))
        starts = {recorder: len(recorder.entries or ()) for recorder in recorders if nested}
        call, lookout = self._new_call(), _Lookout()

        def forward() -> tuple[Any, ...]:
            answer = call.forward(args, kwargs)
            outputs = self._cut_off(answer, inputs, starts)
            if tracked:
                record(
                    self._operation, tracked, outputs, functools.partial(self._pull, call, lookout, blanks_of(outputs))
                )
                kept = lambda: [_frozen(y if nested else _copied(y, detach=True)) for y in outputs]
                call.prepare([path[0] for path in tracked], kept, args, kwargs)
            return outputs

        outputs = lookout.watch(nested, forward)
        # Under several tapes the rule may hold the outputs themselves, and the caller may write to its own.
        return settle(call.grouped([_copied(y, detach=False) for y in outputs] if nested else outputs))

    def _cut_off(self, answer: list[Any], inputs: list[Stored], starts: dict[tape.Recorder, int]) -> tuple[Any, ...]:
        """Return the outputs, untracked. Those that `forward` made stay themselves, since `self` may hold them."""
        made = _made_from(inputs, starts)
        if made is None:
            raise not_an_argument(self._name)
        known = made | {node for x in inputs if starts for node in storage_behind(x).nodes}
        outputs = []
        for y in answer:
            nodes = tape.live_nodes(storage_behind(y)) if tape.is_tracked(y) else ()
            if not known.issuperset(nodes):
                raise not_an_argument(self._name)
            if nodes and made.issuperset(nodes) and layout_of(y) is storage_behind(y).root and not is_foreign(y):
                storage_behind(y).nodes = ()
                outputs.append(y)
            else:
                outputs.append(_copied(y, detach=True))
        return tuple(outputs)

    def _pull(self, call: Call, before: _Lookout, blanks: list[Blank | None], request: Request) -> tuple[object, ...]:
        shapes, g, inputs, line = request
        followed = [x for x in (*g, *inputs) if tape.is_tracked(x)]
        lookout = _Lookout()
        found = lookout.watch(bool(followed), call.gradients, [*shapes], lambda: map(_cotangent, g, blanks), line)
        escaped = before.escaped or lookout.escaped
        gradients = tuple(self._taken(x, *slot, line, escaped) for x, slot in zip(found, shapes.items(), strict=True))
        if escaped:
            name = f"The rule of the custom operator {self._name}, which reads values outside minipy,"
            tape.record_no_derivative(name, followed, gradients)
        return gradients

    def _taken(self, given: object, path: Path, shape: tuple[int, ...], line: str, detach: bool) -> Any:
        if given is ZERO:
            return None
        found = _copied(given, detach)
        found = found if isinstance(found, Stored) else hold(numpy.array(found))
        return check_gradient(found, given, self._name, path[0], shape, line)


def _cotangent(g: Operand | None, blank: Blank | None) -> Any:
    """Return a cotangent that a rule may work on in place; zeros for an output that nothing depends on."""
    if blank is None:
        return None
    filled = fill.apply(0 if g is None else g, shape=blank.shape, dtype=blank.dtype, strides=None)
    filled.__class__ = blank.kind
    return settle(filled)
