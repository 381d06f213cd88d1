"""`Primitive.apply`, written out for the commonest call: one or two operands, on NumPy, on at most one tape.

With small arrays the loops and general bookkeeping of `apply` cost several times the arithmetic. This
changes no behaviour: whatever is the least bit unusual goes to `apply` before anything has happened.
"""

from collections.abc import Callable
from typing import Any

import numpy

from minipy.array.storage import Storage
from minipy.array.values import Array, Scalar, scalar
from minipy.autodiff.entries import Entry, Node, Saved, Step
from minipy.autodiff.primitive import Primitive
from minipy.autodiff.tape import place
from minipy.dispatch.scope import current
from minipy.native import large

__all__: list[str] = []

_ABSENT: Any = object()
_NOTHING: Saved = []  # what all the steps that save nothing share
_ndarray, _new, _array_of = numpy.ndarray, object.__new__, numpy.asarray


def _saver(needs: tuple[int, ...]) -> Callable[[object, object, object], Saved] | None:
    """Return a function from the operands and the result to what a rule needs of them."""
    if len(needs) == 1:
        return {0: lambda x, y, out: [x], 1: lambda x, y, out: [y], -1: lambda x, y, out: [out]}[needs[0]]
    return (lambda *values: [values[i] for i in needs]) if needs else None


def shortcut(primitive: Primitive) -> Callable[..., Any]:
    """Return a faster `primitive.apply`, for a primitive with a rule for each operand and one new result."""
    function, apply, name = primitive.function, primitive.apply, primitive.name
    (rule_x, save_x), (rule_y, save_y) = ((x.rule, _saver(x.needs)) for x in (primitive.rules * 2)[:2] if x)

    def call(x: Any, y: Any = _ABSENT) -> Any:
        scope = current()
        usual = scope.plain
        node_x = node_y = None
        kind = type(x)
        if kind is Array or kind is Scalar:
            storage = x._storage
            raw_x = x._raw if kind is Array else x._raw[()]
            if storage.stale or storage.foreign:
                usual = False
            elif nodes := storage.nodes:  # read once, since another thread may change them
                node_x = nodes[0]
                if len(nodes) > 1 or node_x.shared or not node_x.recorder.direct:
                    usual = False
        elif kind is float or kind is int:
            raw_x = x
        else:
            usual = False
        kind = type(y)
        if kind is Array or kind is Scalar:
            storage = y._storage
            raw_y = y._raw if kind is Array else y._raw[()]
            if storage.stale or storage.foreign:
                usual = False
            elif nodes := storage.nodes:
                node_y = nodes[0]
                if len(nodes) > 1 or node_y.shared or not node_y.recorder.direct:
                    usual = False
                if node_x is not None and node_x.recorder is not node_y.recorder:
                    usual = False
        elif kind is float or kind is int or y is _ABSENT:
            raw_y = y
        else:
            usual = False
        source_x: Any = node_x
        source_y: Any = node_y
        if node_x is not None and x._raw is not x._storage.root:
            usual = usual and x._raw.dtype is node_x.dtype
            source_x = usual and place(x, node_x)
        if node_y is not None and y._raw is not y._storage.root:
            usual = usual and y._raw.dtype is node_y.dtype
            source_y = usual and place(y, node_y)
        if not usual:
            return apply(x) if y is _ABSENT else apply(x, y)

        raw = None
        if (raw_x.size if type(x) is Array else 1) * (raw_y.size if kind is Array else 1) >= large.FROM:
            raw = large.call(function, raw_x) if y is _ABSENT else large.call(function, raw_x, raw_y)
        if raw is None:
            raw = function(raw_x) if y is _ABSENT else function(raw_x, raw_y)
        scope.host_calls[name] += 1
        tracked = node_x or node_y
        if type(raw) is _ndarray:
            out: Any = _new(Array)
        elif tracked is None or not isinstance(raw, numpy.inexact):
            return scalar(raw)
        else:
            out, raw = _new(Scalar), _array_of(raw)
        out._raw = raw
        # From here on field by field, since a call of `__init__` costs more than the fields do.
        out._storage = storage = _new(Storage)
        storage.root, storage.nodes, storage.copies = raw, (), None
        storage.stale = storage.foreign = False
        if tracked is not None and ((dtype := raw.dtype) is tracked.dtype or dtype.kind in "fc"):
            entry, node = _new(Entry), _new(Node)
            if node_x is not None:
                step = _new(Step)
                step.source, step.rule, step.saved = source_x, rule_x, save_x(x, y, out) if save_x else _NOTHING
                entry.steps = (step,)
            if node_y is not None:
                last = _new(Step)
                last.source, last.rule, last.saved = source_y, rule_y, save_y(x, y, out) if save_y else _NOTHING
                entry.steps = (last,) if node_x is None else (step, last)
            node.shape, node.dtype, node.strides = raw.shape, dtype, raw.strides
            node.recorder, node.shared = tracked.recorder, False
            entry.operation, entry.result, entry.params = primitive, node, None
            storage.nodes = (node,)
            tracked.recorder.entries.append(entry)
        return out

    return call
