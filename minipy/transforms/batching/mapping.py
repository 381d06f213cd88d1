"""`vmap` itself: which axes are mapped, the runs that cover the examples, and their results as one."""

import heapq
import operator
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy

from minipy.array.access import layout_of, storage_behind, whole, with_layout
from minipy.array.types import Function, Kwargs
from minipy.array.values import Array, Scalar, Stored, fresh, host
from minipy.autodiff.arguments import lent
from minipy.autodiff.entries import Recorder
from minipy.autodiff.host_call import Proxy, settle, stored_in
from minipy.autodiff.primitive import copy_of
from minipy.autodiff.writes import gather, write
from minipy.basics import generators, tree
from minipy.basics.pickling import layers_of, picklable
from minipy.dispatch import monitor, scope
from minipy.numpy._routing.routes import lift
from minipy.transforms.batching.rules import repeated
from minipy.transforms.batching.run import UNSEEN_DRAW, Group, Run, StartOver
from minipy.transforms.derivatives import derived
from minipy.transforms.recording import check_meaning, is_label, numeric

__all__: list[str] = []

Axes: TypeAlias = Any
"""An axis, None, or containers of these that match the outer containers of what they describe."""


def _axes_of(axes: Axes, nested: object, name: str) -> list[int | None]:
    """Return the axis for each leaf of `nested`."""
    if tree.is_leaf(axes):
        if axes is not None and (isinstance(axes, bool) or not hasattr(axes, "__index__")):
            raise TypeError(f"{name} must be an int, None, or containers of these, but it holds {axes!r}.")
        return [None if axes is None else operator.index(axes)] * len(tree.leaves(nested))
    given, parts = tree.members(axes), tree.members(nested)
    if tree.is_leaf(nested) or given.keys() != parts.keys():
        found = f"a {type(nested).__name__}" if tree.is_leaf(nested) else f"the members {list(parts)}"
        raise ValueError(f"{name} has the members {list(given)} where the values have {found}. Nest them alike.")
    return [axis for key, part in parts.items() for axis in _axes_of(given[key], part, name)]


def _moved(x: Stored, source: int, destination: int) -> Array:
    return with_layout(x, layout_of(x) if source == destination else numpy.moveaxis(layout_of(x), source, destination))


def _batch_of(x: object, axis: int | None) -> Array | None:
    """Return a view of an argument with its examples first, or None if they share it."""
    if axis is None or (is_label(x) and type(x) is not bool):
        return None
    check_meaning(x, "mapped")
    x = numeric(x, "The arguments that vmap maps")
    if not -x.ndim <= axis < x.ndim:
        advice = "" if x.ndim else " Give it None in in_axes, or make an array of a list of numbers."
        raise ValueError(f"vmap cannot map axis {axis} of an argument of shape {x.shape}.{advice}")
    return _moved(x, axis, 0)


def _count(batches: Sequence[Array | None], axis_size: int | None) -> int:
    lengths = [*(len(x) for x in batches if x is not None), *([] if axis_size is None else [axis_size])]
    if not lengths:
        raise ValueError("vmap has no axis to map. Give an argument an axis in in_axes, or give axis_size.")
    if len(set(lengths)) > 1:
        raise ValueError(f"The axes that vmap maps must have one length, but they have the lengths {lengths}.")
    return lengths[0]


class _Part(NamedTuple):
    """The results for some examples."""

    examples: numpy.ndarray
    skeleton: object
    leaves: list[Any]  # a batch, or a label
    varies: list[bool]


class Mapping:
    """One call of a function for each example. `batches` go with the leaves of `arguments`; None marks a shared one.

    A `trusted` function is minipy's own, and is not watched for threads, foreign generators or values that it keeps.
    """

    def __init__(
        self, function: Function, arguments: Any, batches: Sequence[Array | None], count: int, trusted: bool = False
    ) -> None:
        self._function, self._arguments, self._batches, self._count = function, arguments, batches, count
        self._name, self._trusted = getattr(function, "__name__", type(function).__name__), trusted
        given = [x if batch is None else batch for x, batch in zip(tree.leaves(arguments), batches, strict=True)]
        self._uses = Counter(map(storage_behind, stored_in(given)))

    def parts(self) -> list[_Part]:
        """Run the function until every example has a result."""
        waiting, parts = [(0, Group(numpy.arange(self._count)))], []
        while waiting:
            group = heapq.heappop(waiting)[1]
            if len(group.examples) == 1 and not group.draws:
                parts.append(self._part(self._call(self._views(group)), group.examples, None))
                continue
            run = Run(self._name, group)
            try:
                parts.append(self._run(run, group))
            except StartOver as stop:
                if stop.args[0] is not run:
                    raise
            for left in run.left:
                heapq.heappush(waiting, (int(left.examples[0]), left))
        return parts

    def _views(self, group: Group) -> list[Any]:
        return [None if batch is None else batch[int(group.examples[0])] for batch in self._batches]

    def _call(self, example: Sequence[Stored | None]) -> Any:
        supply = iter(example)
        replace = lambda x: x if (own := next(supply)) is None else own
        args, kwargs = tree.map_leaves(replace, self._arguments, keep_unchanged=True)
        return scope.prepared(self._function)(*args, **kwargs)

    def _run(self, run: Run, group: Group) -> _Part:
        if run.is_alone:
            return self._part(scope.call(self._call, (self._views(group),), {}, observer=run), group.examples, None)
        is_unseen = False
        if not self._trusted:
            near = generators.near(self._function, self._arguments)
            run.watch, is_unseen = generators.Watch(generators.among(near)), generators.may_use_entropy(near)
            run.sentry = Recorder()
            run.sentry.entries, run.sentry.paused = [], (run.sentry.thread,)
        try:
            example: list[Any] = [None if batch is None else self._first(run, batch) for batch in self._batches]
            pairs = [(whole(x), batch) for x, batch in zip(example, self._batches, strict=True) if batch is not None]
            value = scope.call(self._call, (example,), {}, observer=run)
        finally:
            if run.sentry is not None:
                run.sentry.entries = None
        if run.sentry is not None and run.sentry.missed:
            run.go_alone("another thread works on its arrays")
        if is_unseen or (run.watch is not None and run.watch.moved()):
            run.go_alone(UNSEEN_DRAW)
        examples, part = run.twins.examples, self._part(value, run.twins.examples, run)
        changes = [(batch, self._rows(x, run)) for x, batch in pairs if self._is_changed(run, x, batch)]
        run.arguments.clear()
        run.written.clear()
        del value, example, pairs
        if not self._trusted and not run.is_alone and run.is_kept():
            run.go_alone("it keeps a value of its example in Python's state")
            examples = examples[:1]
            part = part._replace(examples=examples, leaves=[x[:1] if type(x) is Array else x for x in part.leaves])
        for batch, rows in changes:
            write(batch, rows[: len(examples)], [] if len(examples) == self._count else [fresh(examples.copy())])
        return part

    def _first(self, run: Run, batch: Array) -> Stored:
        """Return a copy of the running example's part of an argument. Writes reach the caller when the run ends."""
        examples, is_all = run.twins.examples, len(run.twins) == self._count
        x = copy_of(batch[int(examples[0]), ...], kind=Array if batch.ndim > 1 else Scalar)
        run.add(x, batch if is_all else gather.apply(batch, fresh(examples.copy())), is_own=not is_all)
        run.arguments[storage_behind(x)] = self._uses[storage_behind(batch)] > 1
        return x

    def _is_changed(self, run: Run, x: Array, batch: Array) -> bool:
        if storage_behind(x) in run.written:
            return True
        return run.is_abandoned and host(x).tobytes() != host(batch)[run.twins.examples[0], ...].tobytes()

    def _rows(self, x: Stored, run: Run | None) -> Array:
        return run.twins.of(x) if run is not None and run.varies(x) else repeated(x, len(run.twins) if run else 1)

    def _part(self, value: object, examples: numpy.ndarray, run: Run | None) -> _Part:
        leaves, varies = [], []
        for x in tree.leaves(value):
            if x is not None and not isinstance(x, str):
                x = numeric(x.as_array() if isinstance(x, Proxy) else x, "The results of a function under vmap")
            varies.append(run is not None and run.varies(x))
            if isinstance(x, Stored):
                x = self._rows(x, run)
                # Later runs may write to what is not this run's own.
                x = x if varies[-1] and storage_behind(x) not in self._uses else copy_of(x, order="C")
            leaves.append(x)
        return _Part(examples, tree.skeleton(value), leaves, varies)


def _joined(parts: Sequence[_Part], k: int, order: Array | None) -> Any:
    column = [part.leaves[k] for part in parts]
    kinds = {x.shape[1:] if type(x) is Array else x for x in column}
    if len(kinds) > 1:
        found = ", ".join(sorted(map(repr, kinds))[:4])
        raise ValueError(f"The examples of a vmap must give results of one shape, but they gave {found}.")
    if len(parts) == 1 or type(column[0]) is not Array:
        return column[0]
    joined = lift(numpy.concatenate)(column)
    return joined if order is None else gather.apply(joined, order)


def results_of(parts: Sequence[_Part], out_axes: Axes, count: int) -> Any:
    """Return the results of some runs as one, with the first `count` examples along `out_axes`."""
    skeleton = parts[0].skeleton
    if any(repr(part.skeleton) != repr(skeleton) for part in parts[1:]):
        raise ValueError("The examples of a vmap must give results that are nested alike.")
    examples = numpy.concatenate([part.examples for part in parts])
    order = None if len(parts) == 1 or (numpy.diff(examples) > 0).all() else fresh(numpy.argsort(examples))
    leaves = []
    for k, axis in enumerate(_axes_of(out_axes, skeleton, "out_axes")):
        x = _joined(parts, k, order)
        if type(x) is Array and axis is None:
            if any(part.varies[k] for part in parts) or (len(parts) > 1 and ((x != x[:1]) & (x == x)).any()):
                raise ValueError("out_axes is None for a result that depends on the example. Give it an axis.")
            x = settle(x[0])
        elif type(x) is Array and axis is not None:
            if not -x.ndim <= axis < x.ndim:
                raise ValueError(f"out_axes has the axis {axis} for a result of shape {x.shape[1:]}.")
            x = _moved(x if count else x[:0], 0, axis)
        leaves.append(x)
    return tree.with_leaves(skeleton, leaves)


@picklable
def vmap(fun: Function, in_axes: Axes = 0, out_axes: Axes = 0, *, axis_size: int | None = None) -> Function:
    """Return a function that applies `fun` to each example of a batch, and stacks the results.

    `in_axes` says along which axis of each positional argument the examples lie, or with None that they share it. It is
    one value for all, or nested like the arguments as far down as need be. Keyword arguments are mapped along their
    first axis. `out_axes` says the same of the results. `axis_size` is the number of examples, if nothing is mapped.

    `fun` runs once where it can, and may write in place, branch and loop on its data, and draw random numbers.

    >>> vmap(numpy.dot, (0, None))(numpy.array([[1.0, 2.0], [3.0, 4.0]]), numpy.array([1.0, 10.0]))
    array([21., 43.])
    """
    if not callable(fun):
        raise TypeError(f"vmap takes a function, not {type(fun).__name__}: write vmap(f)(xs).")
    if axis_size is not None and operator.index(axis_size) < 0:
        raise ValueError(f"axis_size is a number of examples, and cannot be {axis_size}.")

    @derived(fun, "vmap")
    def mapped(*args: object, **kwargs: object) -> Any:
        axes = _axes_of(in_axes, args, "in_axes") + _axes_of(0, kwargs, "in_axes")
        with lent((args, kwargs)) as arguments:
            batches = list(map(_batch_of, tree.leaves(arguments), axes))
            if count := _count(batches, axis_size):
                results = results_of(Mapping(fun, arguments, batches, count).parts(), out_axes, count)
                monitor.gave(results, "result")
                return results
            return _of_none(fun, arguments, batches, out_axes)

    # Under `vmap` a jitted function runs eagerly, so one that the user has asked for is put around it instead.
    compiled = next((layer for layer in layers_of(fun) if hasattr(type(layer), "_around")), None)
    return mapped if compiled is None else derived(fun, "vmap")(compiled._around(mapped))


def _of_none(fun: Function, arguments: tuple[object, Kwargs], batches: Sequence[Array | None], out_axes: Axes) -> Any:
    """Return the results of an empty batch. Their shapes come from an example of zeros."""
    zeros = [None if x is None else fresh(numpy.zeros((1, *x.shape[1:]), x.dtype)) for x in batches]
    with numpy.errstate(all="ignore"):
        return results_of(Mapping(fun, arguments, zeros, 1).parts(), out_axes, 0)
