"""Running one call for real while it is traced, and making a program of it if a program would do the same."""

import contextlib
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from minipy.array.access import is_writable, storage_behind, storages_behind
from minipy.array.types import Args, Kwargs
from minipy.array.values import Array, Scalar, Stored, geometry_of
from minipy.autodiff.arguments import lent
from minipy.basics import tree
from minipy.compiler import race
from minipy.compiler.guards.audit import Audit
from minipy.compiler.guards.changes import Changes
from minipy.compiler.guards.script import Script
from minipy.compiler.guards.state import State
from minipy.compiler.loops.hooks import RollingTrace
from minipy.compiler.race import Race
from minipy.compiler.schedule.plan import Plan, finished
from minipy.compiler.schedule.program import MISSED, Program
from minipy.compiler.schedule.sizes import Sizes
from minipy.compiler.taping import Taping
from minipy.compiler.targets.cpu import CpuProgram
from minipy.compiler.tracing.buffers import Untraceable, spans
from minipy.compiler.tracing.lower import Abilities
from minipy.compiler.tracing.postponing import Postponer
from minipy.compiler.tracing.signature import LONGEST_LIST_OF_INPUTS, Signature, as_input
from minipy.compiler.tracing.trace import UNRECORDED_DRAW
from minipy.compiler.verify import Mismatch, TracedCall, verified
from minipy.dispatch import scope as scopes
from minipy.engines.base import Engine
from minipy.errors import warn
from minipy.native import large
from minipy.native.toolchain import BuildError
from minipy.transforms.weak import weak

_LARGE_SCRATCH = 1 << 20  # bytes

_warned: set[str] = set()


class Outcome(NamedTuple):
    """The result of a call, with its program or the reason why it has none."""

    result: Any
    program: Program | None = None
    problem: str = ""
    lasting: bool = False  # whether the problem is with the function, and not just with the path that it took
    passing: bool = False  # whether it is with neither, so that the next call may well compile
    too_long: bool = False
    race: Race | None = None


class Terms(NamedTuple):
    """How a call is to be compiled."""

    accept_fragile: bool  # whether a program may guard a value that is unlikely to recur
    most_steps: int
    sizes: Sizes
    taping: Taping | None  # if tapes track its arrays
    lists_as_inputs: bool  # as for `Signature`


def run_with_effects(program: Program, arrays: Sequence[Stored], signature: Signature, state: State) -> Any:
    """Like `program.run`, for a program that has `effects`."""
    assert program.effects is not None
    holders = state.holders_with(signature.containers)
    if signature.containers and len(set(map(id, holders))) < len(holders):
        return MISSED
    for number, has_items in program.effects.tests:
        if bool(holders[number]) != has_items:
            return MISSED
    results = program.run(arrays, signature.floats)
    return results if results is MISSED else program.effects.apply(results, holders)


def inputs_of(signature: Signature, state: State) -> tuple[list[Stored], Any]:
    """Return the arrays that a program is given, and how those that share memory lie relative to each other."""
    arrays = signature.arrays + state.arrays
    storages = storages_behind(arrays)
    # A captured plain array is a constant, unless a trace could not tell it from an input.
    shared = tuple(k for k, x in enumerate(state.plain) if storage_behind(x) in storages) if state.plain else ()
    same: tuple[Any, ...] = ()
    if state.compares_identity:
        same = (_identities(signature.containers), _is_compared(signature, state))
    if state.asks_ownership:
        same += tuple(_ownership(x) for x in arrays if type(x) is Array)
    if len(storages) == len(arrays) and not shared:
        return arrays, same
    arrays += [state.plain[k] for k in shared]
    groups = [span for span in spans(arrays) if len(span.members) > 1]
    offsets = (tuple((k, geometry_of(arrays[k]).offset - g.low) for k in g.members) for g in groups)
    return arrays, (same, _identities(arrays), *shared, *offsets)


def _ownership(x: Array) -> tuple[object, ...]:
    """Return what an array's `flags` and `base` tell beyond its layout."""
    root = storage_behind(x).root
    return x.flags.writeable, x.flags.owndata, root.shape, root.dtype


def _identities(values: Sequence[Any]) -> tuple[int, ...]:
    """Return where each of `values` first occurs."""
    first: dict[int, int] = {}
    return tuple(first.setdefault(id(x), k) for k, x in enumerate(values))


def _is_compared(signature: Signature, state: State) -> bool:
    return not state.compared.isdisjoint(map(id, (*signature.floats, *signature.containers)))


def run_eagerly(function: Callable[..., Any], args: Args, kwargs: Kwargs) -> Any:
    """Call a function with NumPy's arrays as minipy's, as a trace would have them."""
    with lent((args, kwargs)) as (args, kwargs):
        return scopes.prepared(function)(*args, **kwargs)


def _prepared(function: Callable[..., Any], args: Args, kwargs: Kwargs) -> Any:
    return scopes.call(scopes.prepared(function), args, kwargs)


def capture(function: Callable[..., Any], args: Args, kwargs: Kwargs, state: State, terms: Terms) -> Outcome:
    """Run the call and compile it."""
    scope = scopes.current()
    try:
        if state.problem:
            raise Untraceable(state.problem)
        if state.compares_types and Signature(args, kwargs).floats:
            raise Untraceable("it may ask for the `type` of a float argument; use `isinstance`")
        if state.compared and _is_compared(Signature(args, kwargs), state):
            raise Untraceable("it may ask whether an argument `is` a float or a container in its state; use `==`")
        target = _target(scope)
        abilities = target.abilities()
    except (Untraceable, BuildError) as error:
        problem = _reason(error)
        return Outcome(run_eagerly(function, args, kwargs), None, problem, lasting=True)
    outcome = call = None
    try:
        listed = weak if terms.lists_as_inputs else None
        with lent((args, kwargs), as_input, LONGEST_LIST_OF_INPUTS, listed) as (traced_args, traced_kwargs):
            call = _Call(traced_args, traced_kwargs, state, abilities)
            call.trace.most_steps = terms.most_steps
            outcome = call.run(function) or call.compile(target, scope.engine, terms)
    finally:
        if call is not None and (outcome is None or outcome.program is None or call.changes):
            # What it stored, such as a loss in a history, must be what an eager call would have left there.
            with contextlib.suppress(Exception):  # state that cannot be read must not fail the call
                call.changes.finish([function, args, kwargs], _finished_number)
    if outcome is _TRY_EAGERLY:
        return Outcome(run_eagerly(function, args, kwargs), None, _REFUSED_STAND_IN, lasting=True)
    return outcome._replace(result=tree.map_leaves(finished, call.changes.real(outcome.result), keep_unchanged=True))


_TRY_EAGERLY = Outcome(None)
_REFUSED_STAND_IN = "it hands a traced number to code that takes only a real float"


class _Call:
    """One traced call."""

    def __init__(self, args: Args, kwargs: Kwargs, state: State, abilities: Abilities) -> None:
        self.args, self.kwargs, self.state = args, kwargs, state
        self.signature = Signature(args, kwargs, by_value=False)  # the call may write to a 0-d array
        self.arrays = inputs_of(self.signature, state)[0]
        self.trace = RollingTrace(abilities, self.arrays, self.signature.floats, state.generators)
        self.trace.deputy = Postponer(self.trace.buffers.holds_varying) if abilities.tiles else None
        self.audit = Audit(state, self.trace)
        self.changes = Changes(state, self.signature.containers)
        self.trace.identified, self.trace.hides_types = state.identified, state.asks_types
        self.trace.has_changed_state = self.changes.has_begun
        self.result: Any = None
        self.began = race.clock()

    def run(self, function: Callable[..., Any]) -> Outcome | None:
        """Run the function. Return `_TRY_EAGERLY` if tracing may be what made it fail, and it has changed nothing."""
        trace = self.trace
        try:
            with self.changes.watching(), large.not_building():
                self.result = self.audit.run(
                    lambda: scopes.call(_prepared, (function, self.args, self.kwargs), {}, observer=trace)
                )
        except (TypeError, AttributeError):
            if self._problem() or trace.written() or trace.generators or trace.output or not self.changes.undo():
                raise
            return _TRY_EAGERLY
        return None

    def compile(self, target: type[Program], engine: Engine | None, terms: Terms) -> Outcome:
        """Make the program of a call that has run."""
        trace, taping, seconds = self.trace, terms.taping, race.clock() - self.began
        if problem := self._problem():
            return Outcome(self.result, None, problem, too_long=trace.steps > terms.most_steps)
        if self._learns():
            return Outcome(self.result)
        if trace.fragile and not terms.accept_fragile:
            return Outcome(self.result, None, failing(list(trace.guards)), lasting=True)
        known = {k: x for k, x in self.state.objects().items() if not callable(x) and tree.is_leaf(x)}
        try:
            script = self._script() if self.changes or trace.output else None
            result = script.results if script else self.result
            trace.settle_types(trace.doubts.behind(tree.leaves(result)))
            result = taping.with_saved(trace, self.arrays, result) if taping else result
            plan = Plan(trace, self.arrays, result, known, target.divide, target.fixed_products)
            terms.sizes.loosen(plan.kernels)
            if taping:
                taping.note_outputs(plan.storages)
            if plan.scratch_size >= _LARGE_SCRATCH:
                large.drain()  # the traced call's arrays, whose place the program's memory takes
            program = verified(target, plan, engine, TracedCall(trace, self.arrays, self.signature.floats, result))
        except (Untraceable, BuildError) as error:
            return Outcome(self.result, None, _reason(error), lasting=isinstance(error, (BuildError, Mismatch)))
        except MemoryError:
            return Outcome(self.result, None, "memory ran out while it was compiled", passing=True)
        except Exception as error:  # the call has run and has its answer, which a fault of the compiler must not lose
            return Outcome(self.result, None, f"the compiler failed: {error!r}", lasting=True)
        if script:
            program.effects = script.effects
            program.description += script.effects.description
        program.read_only = tuple(k for k, x in enumerate(self.arrays) if not is_writable(x))
        if any(map(trace.watch.is_private, trace.generators.values())):
            program.turn = threading.RLock()
        contest = Race(trace.steps, program.python_calls, seconds, trace.may_be_slower)
        return Outcome(self.result, program, race=contest)

    def _learns(self) -> bool:
        """Tell whether the next call will have other inputs, so that a program of this one would never run."""
        state = self.state
        if self.trace.fragile and state.stop_tuning():
            return True
        learned = self.changes.learn()
        if learned:
            state.expire()
        # Holders that are new in each call would be learned for ever.
        is_first, state.habits.are_new = not state.habits.are_new, learned
        return learned and (is_first or self.changes.grows_logs)

    def _script(self) -> Script:
        """Return what must follow each run of the program."""
        if self.audit.took_lock and self.changes:
            raise Untraceable("it takes a lock and changes state, which a program would do without the lock")
        script = Script(self.changes.holders, self.state.identified)
        self.changes.write(script)
        for function, parts in self.trace.output:
            script.call(function, *parts)
        script.effects.returned = script.position(self.result)
        if any(id(x) in self.state.plain_ids for x in script.results):
            raise Untraceable("it stores a plain NumPy array that is not an argument")
        script.effects.description += [f"output, {len(self.trace.output)} times"] * bool(self.trace.output)
        return script

    def _problem(self) -> str | None:
        """Say what the call did that running its program would not."""
        trace, state, before = self.trace, self.state, self.signature
        if problem := trace.problem or self.audit.problem or self.changes.problem:
            return problem
        plain = storages_behind(state.plain)
        if any(storage_behind(self.arrays[k]) in plain for k in trace.written()):
            return "it writes to memory that it also reaches as a plain NumPy array"
        if len(set(map(id, before.floats))) < len(before.floats):
            return "one container of floats is passed twice"
        if any(x.dtype.hasobject for x in self.arrays):
            return "it takes an array of Python objects"
        if any(id(x) in state.plain_ids for x in tree.leaves(self.result)):
            return "it returns a plain NumPy array that is not an argument"
        return UNRECORDED_DRAW if trace.watch.moved() else None


def _finished_number(x: object) -> object:
    return finished(x) if isinstance(x, Scalar) else x


def failing(guards: Sequence[str]) -> str:
    """Return the reason for giving up on these guards."""
    return "its guards keep failing: " + ("; ".join(guards[:3]) or "the shapes that NumPy's functions return")


def _target(scope: scopes.Scope) -> type[Program]:
    if not scope.policy.falls_back:
        raise Untraceable(f"{scope.policy.name} leaves every call to MXNet")
    if scopes.on_cpu():
        return CpuProgram
    if not hasattr(scope.engine, "cuda_driver"):
        raise Untraceable(f"compiling for a GPU needs CuPy, and the engine is {scope.engine}")
    from minipy.compiler.targets.cuda import CudaProgram

    return CudaProgram


def _reason(error: Exception) -> str:
    """Return why a call runs eagerly. Trouble with the compiler is also worth one warning."""
    if not isinstance(error, BuildError):
        return str(error)
    summary = str(error).splitlines()[0]
    if summary not in _warned:
        _warned.add(summary)
        warn(f"{error} Until then, minipy.jit runs functions eagerly.", RuntimeWarning)
    return f"it could not be compiled: {summary}"
