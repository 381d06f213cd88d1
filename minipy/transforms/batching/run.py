"""One run of a function on an example, which stands for as many others as take the same path."""

import gc
import operator
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy

from minipy.array.access import storage_behind
from minipy.array.storage import Storage
from minipy.array.types import Args, Function, Kwargs, Operand
from minipy.array.values import Array, Scalar, Stored, peek
from minipy.autodiff import tape
from minipy.autodiff.entries import Node, Recorder
from minipy.autodiff.host_call import Handle, name_of_call, stored_in
from minipy.autodiff.primitive import Primitive, copy_of
from minipy.basics import generators
from minipy.dispatch import scope
from minipy.dispatch.observer import Observer
from minipy.errors import NoGradientFuncError, PrimitivePolicyError, user_line
from minipy.numpy._arranging.indexing import NONZERO
from minipy.transforms.batching import looping, rules
from minipy.transforms.batching.twins import Twins, rows_of
from minipy.transforms.weak import as_weak, is_weak, weak

__all__: list[str] = []

Result = TypeVar("Result")


class Draw(NamedTuple):
    """The parts of what one call of a random generator gave each of some examples."""

    examples: numpy.ndarray
    parts: Sequence[Array | Handle | None]


class Group(NamedTuple):
    """Examples that wait for a run. They keep the `draws` that sent them down their path: new ones would be biased."""

    examples: numpy.ndarray
    draws: Sequence[Draw] = ()


class StartOver(BaseException):
    """The run cannot go on even for its own example. Nothing outside it has been written to yet."""


def count_loop(name: str, reason: str) -> None:
    """Say in the statistics that something ran more than once for a batch."""
    scope.current().policy.stats.fallbacks[name, f"vmap loops, since {reason}"] += 1


class Run(Observer):
    """Repeats each step for the batch. The examples that it gives up on are `left` for other runs."""

    follows_math = True

    def __init__(self, name: str, group: Group) -> None:
        self.name, self.twins = name, Twins(group.examples)
        self.left: list[Group] = []
        self.watch: generators.Watch | None = None
        self.arguments: dict[Storage, bool] = {}
        """The storages of the example's arguments, each with whether another argument shares the caller's memory."""
        self.written: set[Storage] = set()
        self.is_abandoned = False  # whether the arguments may have been written to unseen
        self.sentry: Recorder | None = None
        """Tracks what differs between examples, only to learn whether another thread has used it."""
        self.draws, self._drawn = list(group.draws), 0
        self._outer, self._outer_tapes = (
            scope.current().observer,
            {x: len(x.entries or ()) for x in tape.open_recorders()},
        )
        self._handles: weakref.WeakKeyDictionary[Handle, Handle] = weakref.WeakKeyDictionary()
        self._exposed: weakref.WeakSet[Storage] = weakref.WeakSet()
        self._copied_views: weakref.WeakKeyDictionary[Storage, Storage] = weakref.WeakKeyDictionary()

    @property
    def is_alone(self) -> bool:
        """Whether it stands for its own example and no other."""
        return len(self.twins) == 1

    def varies(self, x: object) -> bool:
        return not self.is_alone and self.twins.has(x)

    def is_kept(self) -> bool:
        """Tell whether the function has kept a value of its example."""
        if self._outer_tapes:
            self._give_tapes_copies()
        if self.twins.alive():
            gc.collect()
        return bool(self.twins.alive())

    def _give_tapes_copies(self) -> None:
        """Leave the outer tapes no value of the example, so that any which lives on is the function's doing."""
        for storage in self.twins.alive():
            tape.protect(storage, lambda outer: outer.recorder in self._outer_tapes)
        for recorder, start in self._outer_tapes.items():
            for entry in (recorder.entries or [])[start if type(recorder) is Recorder else 0 :]:
                for saved in (step.saved for step in entry.steps):
                    for position, x in enumerate(saved):
                        if isinstance(x, Scalar) and self.twins.has(x):
                            saved[position] = copy_of(x, kind=type(x))

    def add(self, x: Stored, batch: Array, is_own: bool = True) -> None:
        """Note what a new value is for each example."""
        self.twins.add(x, batch, is_own)
        self._guard(x)

    def _guard(self, x: Stored) -> None:
        if self.sentry is not None and tape.node_of(storage_behind(x), self.sentry) is None:
            node = Node(self.sentry, storage_behind(x).root)
            node.shared = True
            storage_behind(x).nodes += (node,)

    def go_alone(self, reason: str, name: str = "") -> None:
        """Leave each other example to a run of its own."""
        if not self.is_alone:
            count_loop(name or self.name, f"{reason} ({user_line()})")
            self.left += [Group(example, tuple(self.draws[: self._drawn])) for example in self.twins.examples[1:, None]]
            self.twins.examples = self.twins.examples[:1]

    def _aside(self, function: Callable[..., Result], *args: object) -> Result:
        """Call a function that works on twins. Only the tapes and observers outside `vmap` see it."""
        inner = [recorder for recorder in tape.open_recorders() if recorder not in self._outer_tapes]
        return tape.unseen_by(inner, scope.call, function, args, {}, None, self._outer, True)

    def _repeat(self, name: str, function: Callable[..., Result], *args: object) -> Result | None:
        """Like `_aside`. An example that fails must do so in a run of its own, where the function may catch it."""
        try:
            return self._aside(function, *args)
        except (MemoryError, NoGradientFuncError, PrimitivePolicyError):
            raise
        except looping.Unlike:
            self.go_alone("the examples' results differ in shape or type", name)
        except Exception as error:
            self.go_alone(f"the batch raised {type(error).__name__}: {error}", name)
        return None

    def _twins_of(self, values: Sequence[Any]) -> list[Any]:
        found = {id(x): self.twins.of(x) for x in values if self.twins.has(x)}  # one array stays one
        return [found.get(id(x)) for x in values]

    def constant(self, x: Stored) -> None:
        self.twins.add_shared(x)

    def call(
        self, primitive: Primitive, operands: Sequence[Operand | None], params: Kwargs, out: Stored | tuple[Stored, ...]
    ) -> None:
        results = out if isinstance(out, tuple) else (out,)
        if primitive is NONZERO and self.varies(operands[0]):
            self._aside(self._keep_as_many, operands[0])
        if not any(map(self.varies, operands)) or rules.ignores_values(primitive):
            for x in stored_in(results):
                self.twins.add_shared(x)
        else:
            self._repeat(primitive.name, self._call, primitive, operands, params, results)

    def _call(self, primitive: Primitive, operands: Sequence[Any], params: Kwargs, results: tuple[Stored, ...]) -> None:
        call = rules.Call(primitive, operands, self._twins_of(operands), params, results, len(self.twins))
        found = rules.batched(call)
        if found is None:
            count_loop(primitive.name, "it has no rule for a batch")
            found = looping.looped(call)
        for x, batch in zip(results, found if isinstance(found, tuple) else (found,), strict=True):
            if type(batch) is not Array or (batch.shape, batch.dtype) != ((call.size, *x.shape), x.dtype):
                raise looping.Unlike
            self.add(x, batch)

    def write(self, target: Array, value: Operand, index: Sequence[Stored], accumulate: bool) -> None:
        storage, operands = storage_behind(target), [value, *index]
        if storage in self._copied_views or storage in self._copied_views.values():
            self._start_over("it writes to a view whose position differs between examples")
        if self.arguments.get(storage):
            self._start_over("it writes to an argument that shares memory with another")
        if storage in self.arguments:
            self.written.add(storage)
        if self.is_alone:
            return
        if not self.twins.is_inner(target):
            self._act_alone("it writes to an array that the examples share")
        elif self.twins.has(target) or any(map(self.twins.has, operands)):
            if storage in self._exposed:
                self.go_alone("it writes to an array after handing its values to other code")
            else:
                self._repeat("a write", self._write, target, operands, accumulate)

    def _write(self, target: Array, operands: Sequence[Operand], accumulate: bool) -> None:
        rules.batched_write(self.twins.writable(target), operands, self._twins_of(operands), accumulate)
        self._guard(target)

    def picked(self, x: Array, key: tuple[object, ...]) -> Array | None:
        """A view cannot start at another place for each example. A copy does as well, until either is written to."""
        positions = [i for i in key if isinstance(i, Stored)]
        if not any(map(self.varies, positions)) or not all(
            isinstance(i, Scalar) and i.dtype.kind in "iu" for i in positions
        ):
            return None
        if not all(isinstance(i, (Stored, int, slice)) or i is None or i is ... for i in key):
            return None
        found = x[tuple(copy_of(i) if isinstance(i, Stored) else i for i in key)]
        if type(found) is Array:
            self._copied_views[storage_behind(found)] = storage_behind(x)
        return found

    def _start_over(self, reason: str) -> None:
        count_loop(self.name, f"{reason} ({user_line()})")
        self.left += [Group(example, tuple(self.draws[: self._drawn])) for example in self.twins.examples[:, None]]
        raise StartOver(self)

    def _act_alone(self, reason: str) -> None:
        """Go alone, ahead of a step after which the run could not start over."""
        if self._copied_views or any(self.arguments.values()):
            self._start_over(reason)
        self.go_alone(reason)

    def abandon(self, reason: str) -> None:
        self.is_abandoned = True
        self._act_alone(reason)

    def saw_exception(self) -> None:
        self.go_alone("a call raised an exception")

    def recorded(self, name: str, recorder: Recorder, values: Sequence[object]) -> None:
        if recorder in self._outer_tapes and any(map(self.varies, values)):
            self.go_alone("a derivative outside vmap needs its rule for each example", name)

    def peek(self, x: Stored) -> None:
        if type(x) is Array and x.size > 1:
            self._exposed.add(storage_behind(x))
        if self.varies(x) and x.size:
            self._aside(lambda: self._keep_alike(x, self.twins.of(x)))

    saw_text = peek

    def _keep_as_many(self, mask: Stored) -> None:
        batch = self.twins.of(mask).reshape(len(self.twins), mask.size)
        self._keep_alike((mask != 0).sum(), (batch != 0).sum(axis=1))

    def _keep_alike(self, x: Stored, batch: Array) -> None:
        """Keep the examples for which `batch` holds `x`. Those that agree on another value can share a later run."""
        if x.dtype.kind in "biu" and (batch[1:] == x).all():  # under `jit`, one guard that is likely to hold again
            return
        rows = numpy.array(peek(batch))
        rows[0] = peek(x)
        words = numpy.ascontiguousarray(rows).reshape(len(rows), -1).view(numpy.uint8)
        keys = words.view(f"u{size}" if (size := words.shape[1]) in (1, 2, 4, 8) else f"V{size}")[:, 0]
        order = numpy.argsort(keys, kind="stable")
        groups = numpy.split(self.twins.examples[order], 1 + numpy.flatnonzero(keys[order[1:]] != keys[order[:-1]]))
        if len(groups) > 1:
            count_loop(self.name, f"Python acts on a value that differs between examples ({user_line()})")
            self.twins.examples, *others = sorted(groups, key=operator.itemgetter(0))
            self.left += [Group(examples, tuple(self.draws[: self._drawn])) for examples in others]

    def inside_host_call(self) -> Observer:
        return _Bystander(self)

    def before_host_call(self, effects: Any) -> None:
        if self.watch is not None and effects not in (None, True) and self.watch.moved(effects):
            self.go_alone(UNSEEN_DRAW)

    def host_call(
        self, function: Function, args: Args, kwargs: Kwargs, result: object, made: list[Stored], effects: Any
    ) -> object:
        name = name_of_call(function)
        given, parts = looping.parts_of((args, kwargs)), looping.parts_of(result)
        has_handle = any(type(x) is Handle and x in self._handles for x in given)
        is_draw = effects not in (None, True)
        for x in made:
            self.twins.add_shared(x)
        if effects is None and not has_handle and not any(map(self.varies, stored_in((args, kwargs)))):
            return None
        if is_draw and result is None and not has_handle:
            self.go_alone("it sets the state of a random generator")
        if len(stored_in((result,))) > len(made) + sum(map(is_weak, parts)):
            self.go_alone("it returns a view of its argument", name)
        if stored_in(x for x in given if not isinstance(x, Stored)):
            self.go_alone("it takes arrays inside another object", name)
        batches = None
        if not self.is_alone:
            if not is_draw:
                count_loop(name, "only NumPy runs it")
            batches = self._repeat(name, self._on_host, function, args, kwargs, result, effects)
        if is_draw:
            if self.watch is not None:
                self.watch.note(effects)
            if result is not None and self._drawn < len(self.draws):
                parts, batches = self._aside(self._drawn_before, parts, batches)
            elif result is not None and batches is not None:
                self.draws.append(Draw(self.twins.examples, batches))
            self._drawn += result is not None and self._drawn < len(self.draws)
        if batches is not None:
            parts = self._aside(self._add_parts, parts, batches)
        return looping.with_parts(result, parts)

    def _on_host(self, function: Function, args: Args, kwargs: Kwargs, result: object, effects: object) -> Any:
        given = looping.parts_of((args, kwargs))
        twins = [
            self._handles.get(x) if type(x) is Handle else t for x, t in zip(given, self._twins_of(given), strict=True)
        ]
        return looping.looped_on_host(function, args, kwargs, twins, result, len(self.twins), effects)

    def _drawn_before(self, parts: list[Any], batches: Sequence[Any] | None) -> tuple[list[Any], list[Any] | None]:
        """Return the parts of a draw and their batches, with the arrays that an earlier run drew for these examples."""
        earlier, parts, found = self.draws[self._drawn], list(parts), list(batches or parts)
        for k, batch in enumerate(earlier.parts):
            if type(batch) is Array:
                found[k] = rows_of(batch, earlier.examples, self.twins.examples)
                own = copy_of(found[k][0, ...], kind=Array if type(parts[k]) is Array else Scalar)
                parts[k] = as_weak(own) if is_weak(parts[k]) or type(parts[k]) in (float, int) else own
                self.twins.add_shared(parts[k])
        return parts, found if batches else None

    def _add_parts(self, parts: list[Any], batches: Sequence[Any]) -> list[Any]:
        for k, (x, batch) in enumerate(zip(parts, batches, strict=True)):
            if type(batch) is Handle:
                self._handles[x] = batch
            elif batch is not None:
                parts[k] = x if isinstance(x, Stored) else weak(x)
                self.add(parts[k], batch)
        return parts


UNSEEN_DRAW = "it draws from a random generator that is not minipy's"


class _Bystander(Observer):
    """Listens during a host call, whose code must not reach a batch by another way than its arguments."""

    def __init__(self, run: Run) -> None:
        self._run = run

    def _notice(self, *values: object) -> None:
        if any(map(self._run.varies, stored_in(values))):
            self._run.go_alone("a callback or a custom operator uses an array that is not its argument")

    call = write = peek = host_call = _notice  # type: ignore[assignment]
