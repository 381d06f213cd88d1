"""Running a function under a tape: the one mechanism beneath every kind of derivative."""

import numbers
import operator
import types
from collections.abc import Sequence
from typing import Any

import numpy

from minipy.array.access import layout_of, storage_behind, with_layout
from minipy.array.types import Function, Kwargs, Shape
from minipy.array.values import Array, Scalar, Stored, Value, fresh, wrap
from minipy.autodiff import tape
from minipy.autodiff.arguments import lent
from minipy.autodiff.backward import backward
from minipy.autodiff.entries import node_at
from minipy.autodiff.host_call import Proxy, settle
from minipy.autodiff.primitive import copy_of, fill, hold
from minipy.basics import tree
from minipy.dispatch import monitor, scope
from minipy.errors import ArgnumError, TrackedValueError, user_line, warn
from minipy.numpy._routing.convert import stored

__all__: list[str] = []

Argnum = int | Sequence[int]


def check_argnum(function: object, argnum: Argnum) -> tuple[int, ...]:
    """Return `argnum` as a tuple of positions, or raise if it or `function` is of the wrong type."""
    if not callable(function):
        raise TypeError(f"Only a function can be differentiated, not {type(function).__name__}: write grad(f)(x).")
    members: Any = argnum if isinstance(argnum, (list, tuple, range)) else (argnum,)
    if any(isinstance(n, bool) or not hasattr(n, "__index__") for n in members):
        raise TypeError(f"argnum must be an argument's position, such as 0, or a list of them, not {argnum!r}.")
    if not members:
        raise ArgnumError("argnum is empty. Give the position of at least one argument, such as 0.")
    return tuple(map(operator.index, members))


def positions_of(argnums: Sequence[int], count: int) -> list[int]:
    """Return `argnums` counted from the front of `count` arguments, or raise if they do not fit."""
    for n in argnums:
        if not -count <= n < count:
            raise ArgnumError(
                f"argnum {n} is out of range: the call has {count} positional arguments, counted from 0. "
                "Pass the differentiated argument by position, or change argnum."
            )
    positions = [n % count for n in argnums]
    if len(set(positions)) < len(positions):
        raise ArgnumError(f"argnum {list(argnums)} names an argument twice. List each once.")
    return positions


def numeric(x: object, role: str) -> Stored:
    """Return a leaf as a stored value of a numeric dtype."""
    value = wrap(x)
    if not isinstance(value, Value) and hasattr(x, "__array__") and not isinstance(x, numpy.ma.MaskedArray):
        value = fresh(numpy.array(x))
    if not isinstance(value, Value) or value.dtype.kind not in "biufc":
        found = f"an array of dtype {value.dtype}" if isinstance(value, Value) else f"a {type(x).__name__}"
        raise TypeError(
            f"{role} must be numbers and arrays, nested in lists, tuples, dicts or dataclasses; one is {found}."
        )
    return hold(value)


def matching(model: object, vector: Any, role: str, noun: str = "vector") -> list[Any]:
    """Return the part of `vector` that goes with each leaf of `model`, as a stored value or None."""
    if tree.is_leaf(model):
        if is_label(model) or vector is None:
            return [None]
        shape = numeric(model, f"The parts of {role}").shape
        vector = numeric(stored(vector) if isinstance(vector, (list, tuple)) else vector, f"The parts of a {noun}")
        if vector.shape not in (shape, ()):
            raise ValueError(f"The {noun} has shape {vector.shape} where {role} has shape {shape}.")
        return [vector]
    parts = tree.members(model)
    if tree.is_leaf(vector):
        unpacks = isinstance(model, (list, tuple)) and numpy.ndim(vector) > 0
        given = dict(enumerate(vector)) if unpacks else None
    else:
        given = tree.members(vector)
    if given is None or given.keys() != parts.keys():
        found = f"is a {type(vector).__name__}" if given is None else f"has the members {list(given)}"
        raise ValueError(f"The {noun} {found} where {role} has the members {list(parts)}. Nest them alike.")
    return [leaf for key, part in parts.items() for leaf in matching(part, given[key], role, noun)]


def is_label(leaf: object) -> bool:
    """Tell whether a leaf is no kind of number, as None, a string or a flag is not. Its gradient is None."""
    if isinstance(leaf, (bool, type, types.ModuleType)):
        return True
    kind = getattr(getattr(leaf, "dtype", None), "kind", None)
    if isinstance(kind, str) and hasattr(leaf, "shape"):
        return kind in "SUTMm"
    return not (
        isinstance(leaf, numbers.Number)
        or hasattr(leaf, "__array__")
        or hasattr(leaf, "__dlpack__")
        or hasattr(leaf, "asnumpy")
    )


def check_meaning(x: object, how: str = "differentiated") -> None:
    """Be loud about an argument whose indexing or arithmetic differs from that of the array which replaces it."""
    if isinstance(x, Value) or type(x) in (numpy.ndarray, numpy.memmap):
        return
    kind = type(x).__name__
    if isinstance(x, (numpy.matrix, numpy.ma.MaskedArray)):
        raise TrackedValueError(
            f"A {kind} cannot be {how}: the function would get an array, whose arithmetic differs "
            f"({user_line()}).\nPass np.asarray of it, and write `@` for a matrix product and np.where for a mask."
        )
    if hasattr(x, "__array_ufunc__") and type(x).__module__.partition(".")[0] not in ("cupy", "mxnet", "minipy"):
        warn(
            f"A {how} {kind} reaches the function as an array, without its labels, units or methods, so "
            "indexing, alignment and statistics may mean something else. Pass np.asarray of it."
        )


def _summable(output: object) -> object:
    return output.as_array() if isinstance(output, Proxy) else output


def _variables(argument: object, shared: bool) -> list[Stored | None]:
    """Return what is tracked in place of each leaf of an argument; None for a label."""
    leaves = tree.leaves(argument)
    variables = [None if is_label(x) else _variable(x, shared) for x in leaves]
    if all(x is None for x in variables):
        # Labels alone are a mistake, which this reports. Booleans alone are numbers.
        return [None if x is None else _variable(x, shared) for x in leaves]
    return variables


def _variable(x: object, shared: bool) -> Any:
    check_meaning(x)
    value = numeric(x, "The arguments that argnum names")
    floating = value.dtype.kind in "fc"
    if shared and floating and type(value) is Array:
        return value
    dtype = value.dtype if floating else numpy.dtype(float)
    return copy_of(value, dtype, kind=Array if type(value) is Array else Scalar)


class Recording:
    """One call of `function`, recorded with respect to the arguments at `argnums`.

    Those reach the function as private copies, or with `shared` as themselves, so that every other
    reference to the same array is tracked too. `value` is what the function returned.
    """

    def __init__(
        self,
        function: Function,
        args: Sequence[Any],
        kwargs: Kwargs,
        argnums: Sequence[int],
        shared: bool = False,
        record: tape.Tape | None = None,
    ) -> None:
        positions = positions_of(argnums, len(args))
        self._arguments = [args[n] for n in positions]
        # With a tape of its own, this thread's copies do not count as uses of what another thread differentiates.
        self._tape = record or tape.Tape()
        try:
            variables = [x for argument in self._arguments for x in _variables(argument, shared)]
            self._blanks = [None if x is None else (x.shape, x.dtype, type(x)) for x in variables]
            pairs = list(zip(variables, tree.leaves(self._arguments), strict=True))
            self.copied = [x is not old for x, old in pairs if x is not None]
            """Whether each variable is another object than the caller's."""
            given = [old if x is None else x for x, old in pairs]
            replaced = dict(zip(positions, tree.with_leaves(self._arguments, given), strict=True))
            self._arguments = tree.skeleton(self._arguments)
            self._tape.open()
            self._variables = [self._tape.watch(x, shared) for x in variables if x is not None]
            others = [None if n in replaced else x for n, x in enumerate(args)]
            with lent((others, kwargs)) as (others, kwargs):
                value = scope.prepared(function)(*(replaced.get(n, x) for n, x in enumerate(others)), **kwargs)
                value = tree.map_leaves(_summable, value, keep_unchanged=True)
                self._outputs = [self._place(x) for x in tree.leaves(value)]
            self._tape.close()
        except BaseException as error:
            self._tape.release()
            if self._tape.recorder.refusal and isinstance(error, Exception) and type(error) is not TrackedValueError:
                raise TrackedValueError(self._tape.recorder.refusal) from error  # a solver put its own in its place
            raise
        if self._tape.recorder.refusal:
            self._tape.release()
            raise TrackedValueError(self._tape.recorder.refusal)
        if self._tape.recorder.missed:
            warn(
                "Another thread used a differentiated array during this call. minipy.core.grad follows its own "
                "thread only, so that work counts as a constant. minipy.grad follows every thread."
            )
        self.value = tree.map_leaves(lambda x: settle(wrap(x)), value, keep_unchanged=True)
        self.reached: list[bool] = []
        """After `pull`, whether a cotangent arrived at each variable."""
        for watcher in monitor.monitors():
            try:
                watcher.closed(self._tape.entries)
                watcher.gave(self.value, "result")
            except BaseException:
                self._tape.release()
                raise

    def _place(self, x: object) -> Any:
        if isinstance(x, Stored) and x.dtype.kind in "fc":
            node = tape.node_of(storage_behind(x), self._tape.recorder)
            return node and tape.place(x, node)
        return None

    def result(self) -> Any:
        """Return `value` in containers and views of its own, so that the caller cannot change its layout."""
        return tree.map_leaves(lambda y: with_layout(y, layout_of(y).view()) if type(y) is Array else y, self.value)

    def zeros(self) -> list[Any]:
        """Return what `pull` gives when no cotangent arrives."""
        return tree.with_leaves(self._arguments, [b and _gradient(None, *b) for b in self._blanks])

    def pull(self, cotangents: Sequence[Any], keep_tape: bool = False) -> list[Any]:
        """Return the gradient of each argument, given a cotangent (or None) for each leaf of `value`.

        Unless `keep_tape` is set, the record is used up.
        """
        seeds = [(p, g) for p, g in zip(self._outputs, cotangents, strict=True) if p and g is not None]
        try:
            found = backward(self._tape, seeds, self._variables, keep_tape)
        finally:
            if not keep_tape:
                self._tape.release()
        self.reached = [g is not None for g in found]
        monitor.gave(found, "gradient")
        supply = iter(found)
        return tree.with_leaves(self._arguments, [b and _gradient(next(supply), *b) for b in self._blanks])

    def cotangents(self, given: object) -> list[Any]:
        """Return the leaves of `given`, a user's cotangent, or raise unless it is laid out as `value` is."""
        return matching(self.value, given, "the function's result")

    def lower_order(self) -> None:
        """Tell monitors that this is the record of a linear pass, so that reversing it takes no further derivative."""
        for entry in self._tape.entries if monitor.monitors() else ():
            if (site := getattr(entry, "site", None)) and site.order:
                entry.site = site._replace(order=site.order - 1)

    def has_only_builtin_rules(self) -> bool:
        """Tell whether the backward pass is known to be linear, and differentiable unless it raises."""
        return all(entry.operation.repeatable for entry in self._tape.entries)

    def widest(self) -> int:
        """Return the most bytes of cotangents that a backward pass holds at once."""
        live: set[tape.Node] = set()
        held = most = 0
        for entry in reversed(self._tape.entries):
            for node in (*entry.nodes, *(node_at(place) for step in entry.steps for place in step.places)):
                if node not in live:
                    live.add(node)
                    held += node.size * node.dtype.itemsize
            most = max(most, held)
            if type(entry) is not tape.Write or entry.first:
                held -= sum(node.size * node.dtype.itemsize for node in entry.nodes)
        return most

    def release(self) -> None:
        """Let go of the record, after the last `pull` that kept it."""
        self._tape.release()

    def ones(self, value: object) -> list[Any]:
        """Return the cotangents that differentiate the sum of the real outputs in `value`."""
        seeds = []
        try:
            if value is None:
                raise TypeError("The function returned None. Return the value to differentiate.")
            for x in tree.leaves(value):
                dtype = None if x is None else numeric(x, "The function's results").dtype
                if dtype is not None and dtype.kind == "c":
                    raise TypeError(
                        "The function's result is complex. Return its real part or its modulus, or use "
                        "minipy.holomorphic_grad."
                    )
                seeds.append(None if dtype is None else dtype.type(1))
        except BaseException:
            self._tape.release()
            raise
        return seeds

    def warn_if_constant(self) -> None:
        """Warn if the last `pull` reached no variable; before any, if no result is tracked."""
        if not any(self.reached or self._outputs):
            warn(
                "The result depends on no differentiated argument, so the gradient is zero. If the function "
                "reads the same array through a closure or an attribute, use its argument instead, or "
                "minipy.core.grad."
            )


def _gradient(g: Stored | None, shape: Shape, dtype: numpy.dtype, kind: type) -> Any:
    if g is None:
        g = fill.apply(0, shape=shape, dtype=dtype, strides=None)
    g.__class__ = kind
    return settle(g)
