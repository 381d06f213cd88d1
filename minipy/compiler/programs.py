"""Which program serves a call, and when to stop making new ones."""

import contextlib
import weakref
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from minipy.array.access import may_be_tracked, storage_behind
from minipy.array.types import Args, Kwargs
from minipy.autodiff import tape
from minipy.compiler.capture import capture, failing, inputs_of, run_eagerly
from minipy.compiler.guards.state import State
from minipy.compiler.schedule.program import MISSED, Program
from minipy.compiler.tracing.signature import Signature
from minipy.compiler.tracing.trace import raises_on_float_errors
from minipy.dispatch import scope as scopes

MOST_PATHS = 8
"""Programs kept for one signature, each for another path through the function."""
FREE_TRACES = 16
"""Beyond these, a trace is earned by `RUNS_PER_TRACE` compiled runs, or by a signature that keeps coming back."""
RUNS_PER_TRACE = 4
MOST_UNUSED_TRACES = 4
"""After so many traces with no compiled run between them, a signature is not traced until it comes again."""
MOST_SIGNATURES = 64

_MOST_STATES = 8
_MOST_WAITING = 1024
_MOST_CREDIT = 2 * MOST_PATHS
_PATIENCE = 32  # eager calls in a row, after which most calls do not even look for a program
_LONGEST_REST = 63
_KEEPS_CHANGING = "it keeps missing its guards: its shapes, its int or str arguments, or its state keep changing"


class _Paths:
    """The programs of one signature, the most recently used first; or why it runs eagerly."""

    def __init__(self, state: State) -> None:
        self.programs: list[Program] = []
        self.problem: str | None = None
        self.credit = MOST_PATHS  # a hit adds one and a miss takes one away; at none, the signature stays eager
        self.kept = state.identified  # its key holds these by identity

    def give_up(self, reason: str) -> None:
        self.problem, self.programs = reason, []


class Compiled:
    """The programs of one function, by the state that it reaches and then by the signature of its arguments."""

    def __init__(self, function: Callable[..., Any], name: str) -> None:
        self.function, self.name = function, name
        self.eager_calls: Counter[str] = Counter()
        self.traces = self.runs = 0
        self._states: dict[tuple[int, ...], State] = {}
        self._by_state: dict[Any, dict[Any, _Paths]] = {}
        self._age: list[tuple[Any, Any]] = []
        self._watched: dict[int, weakref.ref[Any]] = {}
        self._waiting: Counter[int] = Counter()  # how often each signature that has no trace has come, by hash
        self._paid = self._unused = self._streak = self._rest = 0
        self._last_reason = self._last_problem = _KEEPS_CHANGING

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Return what the function returns, from a program if there is one."""
        scope = scopes.current()
        if scope.observer is not None:
            return self._eagerly(args, kwargs, "it was called while another function was being traced")
        if tape.is_recording():
            return self._eagerly(args, kwargs, "it was called under grad; write jit(grad(f)) instead")
        if self._rest > 0:
            self._rest -= 1
            return self._eagerly(args, kwargs, self._last_reason)
        if raises_on_float_errors():
            return self._eagerly(args, kwargs, "numpy.errstate asks for floating-point errors")
        try:
            signature = Signature(args, kwargs)
            state = self._state(signature.others)
            arrays, overlap = inputs_of(signature, state)
            key = (overlap, scope.engine, scope.policy.falls_back, *signature.tokens)
            paths = state.programs.get(key)
        except Exception as error:  # say, a list that holds itself, or an object whose attributes raise
            problem = f"its arguments or its state could not be read: {type(error).__name__}"
        else:
            for x in arrays:
                if may_be_tracked(x) and tape.live_nodes(storage_behind(x)):
                    return self._eagerly(args, kwargs, "it was called on a tracked array")
            if paths is not None:
                programs = paths.programs
                for program in programs:
                    result = program.run(arrays, signature.floats)
                    if result is not MISSED:
                        if program is not programs[0]:
                            paths.programs = [program, *(other for other in programs if other is not program)]
                        if paths.credit < _MOST_CREDIT:
                            paths.credit += 1
                        self.runs += 1
                        self._unused = self._streak = 0
                        scope.policy.stats.calls["jit"][self.name] += 1
                        return result
            return self._miss(args, kwargs, state, key, paths)
        return self._in_vain(args, kwargs, problem)

    def _eagerly(self, args: tuple[Any, ...], kwargs: dict[str, Any], reason: str) -> Any:
        self.eager_calls[reason] += 1
        return run_eagerly(self.function, args, kwargs)

    def _in_vain(self, args: tuple[Any, ...], kwargs: dict[str, Any], reason: str) -> Any:
        """Run a call for which the search found nothing. The search takes time, so it is made ever more rarely."""
        self._streak += 1
        self._rest, self._last_reason = min(self._streak - _PATIENCE, _LONGEST_REST), reason
        return self._eagerly(args, kwargs, reason)

    def _state(self, others: Sequence[Any]) -> State:
        identity = tuple(map(id, others))
        state = self._states.get(identity)
        if state is None or not state.holds():
            state = State([self.function, *others])
            state.programs = self._by_state.get(state.key, {})
            for root in state.weak_roots():
                self._watch(root)
            self._states = dict([*self._states.items()][-_MOST_STATES:]) | {identity: state}
        return state

    def _watch(self, root: Any) -> None:
        """Drop all that depends on an argument when it dies, since another object may then get its `id`."""
        owner, number = weakref.ref(self), id(root)

        def forget(_: weakref.ref[object]) -> None:
            if (compiled := owner()) is not None:
                compiled._forget(number)

        if number not in self._watched:
            self._watched[number] = weakref.ref(root, forget)

    def _forget(self, number: int) -> None:
        self._watched.pop(number, None)
        for identity, state in list(self._states.items()):
            if number in state.identified:
                self._states.pop(identity, None)
        for state_key, table in list(self._by_state.items()):
            if any(number in paths.kept for paths in list(table.values())):
                self._by_state.pop(state_key, None)

    def _miss(self, args: Args, kwargs: Kwargs, state: State, key: tuple[Hashable, ...], paths: _Paths | None) -> Any:
        if paths is not None and paths.problem is None:
            if paths.credit <= 0:
                paths.give_up(failing(_guards(paths.programs)))
            elif len(paths.programs) >= MOST_PATHS:
                paths.credit -= 3  # such a call costs all the programs that failed, and then the eager time
                return self._eagerly(args, kwargs, f"it took a path beyond the {MOST_PATHS} that are compiled")
        if paths is not None and paths.problem is not None:
            return self._in_vain(args, kwargs, paths.problem)
        accept_fragile = paths is None or paths.credit >= MOST_PATHS
        if not self._may_trace(hash((state.key, key)), is_new=paths is None):
            if paths is not None:
                paths.credit -= 1
            return self._in_vain(args, kwargs, self._last_problem)
        self.traces += 1
        known, overtaken = len(paths.programs) if paths else 0, False
        try:
            outcome = capture(self.function, args, kwargs, state, accept_fragile)
            state.programs = self._by_state.get(state.key, state.programs)  # another thread may have begun the table
            latest = paths or state.programs.get(key)
            overtaken = outcome.program is not None and latest is not None and len(latest.programs) > known
        finally:
            # Threads that start together trace the same path. Only the first keeps its program, and pays for it.
            if not overtaken:
                self._paid += 1
                self._unused += 1
                if paths is not None:
                    paths.credit -= 1
        if overtaken:
            return outcome.result
        paths = latest or self._new_paths(state, key)
        self._last_problem = outcome.problem or _KEEPS_CHANGING
        if outcome.program is not None:
            paths.programs = [outcome.program, *paths.programs]
        else:
            self.eager_calls[outcome.problem] += 1
            if outcome.lasting or not (paths.programs or outcome.passing) or not paths.credit:
                paths.give_up(outcome.problem)
        return outcome.result

    def _may_trace(self, signature: int, is_new: bool) -> bool:
        """Tell whether a trace, which costs as much as many eager calls, is likely to pay."""
        affordable = self._paid < FREE_TRACES + self.runs // RUNS_PER_TRACE
        if affordable and (self._unused < MOST_UNUSED_TRACES or not is_new):
            return True
        if len(self._waiting) >= _MOST_WAITING:
            self._waiting.clear()
        self._waiting[signature] += 1
        if self._waiting[signature] > 1:
            self._streak = 0  # things have stopped changing
        if self._waiting[signature] <= (1 if affordable else self._paid):
            return False
        self._waiting.pop(signature, None)
        return True

    def _new_paths(self, state: State, key: tuple[Hashable, ...]) -> _Paths:
        state.programs = self._by_state.setdefault(state.key, state.programs)
        paths = state.programs[key] = _Paths(state)
        self._age.append((state.key, key))
        if len(self._age) > MOST_SIGNATURES:
            oldest_state, oldest = self._age.pop(0)
            with contextlib.suppress(KeyError):
                del self._by_state[oldest_state][oldest]
                if not self._by_state[oldest_state]:
                    del self._by_state[oldest_state]
        return paths

    def explain(self) -> str:
        """Return the text of `Jitted.explain`."""
        lines = [
            f"{self.name}: {self.runs} compiled calls, {self.traces} traces, {self.eager_calls.total()} eager calls"
        ]
        everything = [paths for table in list(self._by_state.values()) for paths in list(table.values())]
        for number, program in enumerate(program for paths in everything for program in paths.programs):
            lines.append(f"Program {number}, run {program.runs} times: {program.description[0]}")
            lines += [f"  {line}" for line in program.description[1:]]
        lines += [f"Ran eagerly {count} times because {reason}" for reason, count in list(self.eager_calls.items())]
        return "\n".join(lines)


def _guards(programs: Sequence[Program]) -> list[str]:
    lines = [line for program in programs for line in program.description if line.startswith("guard")]
    return list(dict.fromkeys(line.partition(": ")[2] for line in lines))
