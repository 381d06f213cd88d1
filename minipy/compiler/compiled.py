"""Which program serves a call, and when to stop making new ones."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from minipy import tape, tree
from minipy.arguments import lent
from minipy.array import Stored, geometry_of
from minipy.compiler.buffers import Untraceable, spans
from minipy.compiler.cpu import CpuProgram
from minipy.compiler.plan import Plan, finished
from minipy.compiler.program import MISSED, Program
from minipy.compiler.signature import LONGEST_LIST_OF_INPUTS, Signature, as_input
from minipy.compiler.state import State
from minipy.compiler.trace import UNRECORDED_DRAW, Trace, raises_on_float_errors
from minipy.dispatch import scope as scopes
from minipy.errors import warn
from minipy.kernels.toolchain import BuildError

MOST_PATHS = 8
"""Programs kept for one signature, each for another path through the function."""
FREE_TRACES = 16
"""Beyond these, each further trace must be earned by `RUNS_PER_TRACE` compiled runs."""
RUNS_PER_TRACE = 4
_MOST_SIGNATURES = 64
_MOST_STATES = 8

_warned: set[str] = set()


class _Paths:
    """The programs of one signature, the most recently used first; or why it runs eagerly."""

    def __init__(self, state: State) -> None:
        self.programs: list[Program] = []
        self.problem: str | None = None
        self.hits = self.misses = 0
        self.kept = state.objects  # its key holds some of these by identity


class Compiled:
    """The programs of one function."""

    def __init__(self, function: Callable[..., Any], name: str) -> None:
        self.function, self.name = function, name
        self.eager_calls: Counter[str] = Counter()
        self.traces = self.runs = 0
        self.hopeless: str | None = None
        self._states: dict[tuple[int, ...], State] = {}
        self._by_state: dict[Any, dict[Any, _Paths]] = {}
        self._age: list[tuple[Any, Any]] = []

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Return what the function returns, from a program if there is one."""
        scope = scopes.current()
        if scope.trace is not None:
            return self._eagerly(args, kwargs, "it was called while another function was being traced")
        if self.hopeless or tape.is_recording():
            return self._eagerly(args, kwargs, self.hopeless or "it was called under grad; write jit(grad(f)) instead")
        if raises_on_float_errors():
            return self._eagerly(args, kwargs, "numpy.errstate asks for floating-point errors")
        signature = Signature(args, kwargs)
        state = self._state(signature.others)
        arrays = signature.arrays + state.arrays
        storages = {x._storage for x in arrays}
        for storage in storages:
            if storage.nodes and tape.live_nodes(storage):
                return self._eagerly(args, kwargs, "it was called on a tracked array")
        overlap = _overlap(arrays) if len(storages) < len(arrays) else ()
        key = (overlap, scope.engine, scope.policy.falls_back, *signature.tokens)
        paths = state.programs.get(key)
        if paths is not None and paths.problem is None:
            programs = paths.programs
            for program in programs:
                result = program.run(arrays, signature.floats)
                if result is not MISSED:
                    if program is not programs[0]:
                        paths.programs = [program, *(other for other in programs if other is not program)]
                    paths.hits += 1
                    self.runs += 1
                    scope.policy.stats.calls["jit"][self.name] += 1
                    return result
        return self._miss(args, kwargs, state, key, paths)

    def _eagerly(self, args: tuple[Any, ...], kwargs: dict[str, Any], reason: str) -> Any:
        self.eager_calls[reason] += 1
        with lent((args, kwargs)) as (args, kwargs):
            return self.function(*args, **kwargs)

    def _state(self, others: Sequence[Any]) -> State:
        identity = tuple(map(id, others))
        state = self._states.get(identity)
        if state is None or not state.holds():
            state = State([self.function, *others])
            state.programs = self._by_state.get(state.key, {})
            self._states = dict([*self._states.items()][-_MOST_STATES:]) | {identity: state}
        return state

    def _miss(self, args: Any, kwargs: Any, state: State, key: Any, paths: _Paths | None) -> Any:
        if paths is not None and paths.problem is None:
            paths.misses += 1
            if paths.misses > MOST_PATHS + paths.hits:
                self._give_up(paths, "its guards keep failing: " + _guards(paths.programs))
            elif len(paths.programs) >= MOST_PATHS:
                return self._eagerly(args, kwargs, f"it took a path beyond the {MOST_PATHS} that are compiled")
        if paths is not None and paths.problem is not None:
            return self._eagerly(args, kwargs, paths.problem)
        if self.traces >= FREE_TRACES + self.runs // RUNS_PER_TRACE:
            reason = "it keeps missing its guards: its shapes, its int or str arguments, or its state keep changing"
            if not self.runs:
                self.hopeless = max(self.eager_calls, key=self.eager_calls.__getitem__, default=reason)
                self._states, self._by_state = {}, {}
            return self._eagerly(args, kwargs, self.hopeless or reason)
        self.traces += 1
        return self._trace(args, kwargs, state, lambda: paths or self._new_paths(state, key))

    def _new_paths(self, state: State, key: Any) -> _Paths:
        state.programs = self._by_state.setdefault(state.key, state.programs)
        paths = state.programs[key] = _Paths(state)
        self._age.append((state.key, key))
        if len(self._age) > _MOST_SIGNATURES:
            oldest_state, oldest = self._age.pop(0)
            self._by_state.get(oldest_state, {}).pop(oldest, None)
            if not self._by_state.get(oldest_state):
                self._by_state.pop(oldest_state, None)
        return paths

    def _give_up(self, paths: _Paths, reason: str) -> None:
        paths.problem, paths.programs = reason, []

    def _trace(self, args: Any, kwargs: Any, state: State, find_paths: Callable[[], _Paths]) -> Any:
        """Run the call for real while recording it, and compile the record for next time."""
        scope = scopes.current()
        try:
            if state.problem:
                raise Untraceable(state.problem)
            target = _target(scope)
            abilities = target.abilities()
        except (Untraceable, BuildError) as error:
            self._give_up(find_paths(), _reason(error))
            return self._eagerly(args, kwargs, _reason(error))
        with lent((args, kwargs), as_input, LONGEST_LIST_OF_INPUTS) as (args, kwargs):
            before = Signature(args, kwargs)
            arrays = before.arrays + state.arrays
            trace = Trace(abilities, arrays, before.floats, state.generators)
            scopes.push(trace=trace)
            try:
                result = self.function(*args, **kwargs)
            finally:
                scopes.pop()
            paths = find_paths()
            try:
                _check(trace, state, before, Signature(args, kwargs), arrays)
                if trace.fragile and paths.misses > 1 + paths.hits:
                    raise Untraceable("its guards keep failing: " + "; ".join(list(trace.guards)[:3]))
                known = {k: x for k, x in state.objects.items() if _returned_as_is(x)}
                plan = Plan(trace, arrays, result, known, target.divide, target.fixed_products)
                paths.programs = [target(plan, scope.engine), *paths.programs]
            except (Untraceable, BuildError) as error:
                self._give_up(paths, _reason(error))
                self.eager_calls[_reason(error)] += 1
        return result if id(result) in state.objects else tree.map_leaves(finished, result, keep_unchanged=True)

    def explain(self) -> str:
        """Return the text of `Jitted.explain`."""
        lines = [
            f"{self.name}: {self.runs} compiled calls, {self.traces} traces, {self.eager_calls.total()} eager calls"
        ]
        everything = [paths for table in list(self._by_state.values()) for paths in list(table.values())]
        for number, program in enumerate(program for paths in everything for program in paths.programs):
            lines.append(f"Program {number}, run {program.runs} times: {program.description[0]}")
            lines += [f"  {line}" for line in program.description[1:]]
        lines += [f"Ran eagerly {count} times because {reason}" for reason, count in self.eager_calls.items()]
        return "\n".join(lines)


def _returned_as_is(x: Any) -> bool:
    """Tell whether the key of a state holds this object by identity, so that a program may return it."""
    return not isinstance(x, (Stored, list, tuple, dict, set)) and not callable(x) and not hasattr(x, "__array__")


def _overlap(arrays: Sequence[Stored]) -> tuple[Any, ...]:
    """Describe how the arrays whose memory overlaps lie relative to each other."""
    shared = [span for span in spans(arrays) if len(span.members) > 1]
    return tuple(tuple((k, geometry_of(arrays[k]).offset - span.low) for k in span.members) for span in shared)


def _guards(programs: Sequence[Program]) -> str:
    lines = [
        line.partition(": ")[2] for program in programs for line in program.description if line.startswith("guard")
    ]
    return "; ".join(list(dict.fromkeys(lines))[:3]) or "the shapes that NumPy's functions return"


def _target(scope: scopes.Scope) -> Any:
    engine = scope.engine
    if not scope.policy.falls_back:
        raise Untraceable(f"{scope.policy.name} leaves every call to MXNet")
    if scopes.on_cpu():
        return CpuProgram
    if not hasattr(engine, "cuda_driver"):
        raise Untraceable(f"compiling for a GPU needs CuPy, and the engine is {engine}")
    from minipy.compiler.cuda import CudaProgram

    return CudaProgram


def _check(trace: Trace, state: State, before: Signature, after: Signature, arrays: Sequence[Stored]) -> None:
    """Raise if the call did something that running its program would not."""
    if trace.problem:
        raise Untraceable(trace.problem)
    if not state.holds():
        raise Untraceable("it rebinds or changes state that it reaches, which a program would not do again")
    old, new = ([*s.arrays, *s.floats, *s.others] for s in (before, after))
    if before.tokens != after.tokens or any(a is not b for a, b in zip(old, new, strict=True)):
        raise Untraceable("it rebinds a member of an argument; write in place, or return the new value")
    if len(set(map(id, before.floats))) < len(before.floats):
        raise Untraceable("one container of floats is passed twice")
    if any(x._data.dtype.hasobject for x in arrays):
        raise Untraceable("it takes an array of Python objects")
    if trace.watch.moved():
        raise Untraceable(UNRECORDED_DRAW)


def _reason(error: Exception) -> str:
    """Return why a call runs eagerly. Trouble with the compiler is also worth one warning."""
    if not isinstance(error, BuildError):
        return str(error)
    summary = str(error).splitlines()[0]
    if summary not in _warned:
        _warned.add(summary)
        warn(f"{error} Until then, minipy.jit runs functions eagerly.", RuntimeWarning)
    return f"it could not be compiled: {summary}"
