"""Which program serves a call, and when to stop making new ones."""

import contextlib
import functools
import inspect
import re
import weakref
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from minipy.array.access import may_be_tracked
from minipy.array.types import Args, Kwargs
from minipy.array.values import Stored
from minipy.autodiff import tape
from minipy.autodiff.stretch import Stretch
from minipy.compiler import histories, race, taping
from minipy.compiler.capture import Outcome, Terms, capture, failing, inputs_of, run_eagerly, run_with_effects
from minipy.compiler.guards.changes import RESIZES_AN_ARGUMENT
from minipy.compiler.guards.state import State
from minipy.compiler.int_lists import IntLists
from minipy.compiler.schedule.program import MISSED, Program
from minipy.compiler.schedule.sizes import Sizes
from minipy.compiler.tracing.signature import Signature
from minipy.compiler.tracing.trace import MOST_STEPS, raises_on_float_errors
from minipy.dispatch import monitor
from minipy.dispatch import scope as scopes
from minipy.errors import JitWarning, line_of, warn, warned_at

MOST_PATHS = 8
"""Programs kept for one signature, each for another path through the function."""
FREE_TRACES = 16
"""Beyond these, a trace is earned by `RUNS_PER_TRACE` compiled runs, or by a signature that keeps coming back."""
RUNS_PER_TRACE = 4
MOST_UNUSED_TRACES = 4
"""After so many traces with no compiled run between them, a signature is not traced until it comes again."""
MOST_SIGNATURES = 128
MOST_STEPS_AT_FIRST = 25_000
"""A few seconds of tracing. A longer call is traced in full once it has come `CALLS_FOR_A_LONG_TRACE` times."""
CALLS_FOR_A_LONG_TRACE = 100

_MOST_STATES = 8
_MOST_WAITING = 1024
_MOST_CREDIT = 2 * MOST_PATHS
_PATIENCE = 32  # eager calls in a row, after which most calls do not even look for a program
_LONGEST_REST = 63
_LARGE_STATE = 10_000  # objects, as of a package. After a walk of them in vain, eager calls get as much time
_KEEPS_CHANGING = "it keeps missing its guards: its shapes, its int or str arguments, or its state keep changing"
_WATCHED = "find_nan followed it call by call"
_TIMED = "it was timed against its program"
_SAID_ELSEWHERE = ("it could not be compiled", "its compiled code gave other results")
_NAMES_A_LINE = re.compile(r":\d+\)|of a cell\)")

Runnable = Program | taping.TapedProgram


class _Paths:
    """The programs of one signature, the most recently used first; or why it runs eagerly."""

    def __init__(self, state: State) -> None:
        self.programs: list[Runnable] = []
        self.problem: str | None = None
        self.credit = MOST_PATHS  # a hit adds one and a miss takes one away; at none, the signature stays eager
        self.kept = state.identified  # its key holds these by identity
        self.race: race.Race | None = None  # until it is settled that the programs are worth running
        self.long_trace_in = 0  # eager calls, if it gave up on a long trace
        self.most_steps = MOST_STEPS_AT_FIRST

    def give_up(self, reason: str) -> None:
        self.problem, self.programs, self.race = reason, [], None


class Compiled:
    """The programs of one function, by the state that it reaches and then by the signature of its arguments."""

    def __init__(self, function: Callable[..., Any], name: str, quiet: bool = False) -> None:
        self.function, self.name = function, name
        self._quiet = quiet  # whether it has said that it stays eager, or need not
        self._users_function = function
        self._sizes, self._lists, self._histories = Sizes(), IntLists(), histories.Histories()
        self.eager_calls: Counter[str] = Counter()
        self.traces = self.runs = 0
        self.has_effects = False  # whether a call that could be compiled has printed or changed Python state
        self._states: dict[tuple[int, ...], State] = {}
        self._by_state: dict[Any, dict[Any, _Paths]] = {}
        self._age: list[tuple[Any, Any]] = []
        self._watched: dict[int, weakref.ref[Any]] = {}
        self._waiting: Counter[int] = Counter()  # how often each signature that has no trace has come, by hash
        self._paid = self._unused = self._streak = self._rest = 0
        self._searched = 0.0  # seconds that the last call took to find no program
        self._last_reason = self._last_problem = _KEEPS_CHANGING

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Return what the function returns, from a program if there is one."""
        scope, began = scopes.current(), race.clock()
        if scope.observer is not None and not scope.observer.only_watches:
            return self._eagerly(args, kwargs, "it was called inside a checkpoint, or a function that was being traced")
        if self._rest > 0:
            self._rest -= 1
            return self._eagerly(args, kwargs, self._last_reason)
        if raises_on_float_errors():
            return self._eagerly(args, kwargs, "numpy.errstate asks for floating-point errors")
        if self._histories.positions:
            args, kwargs = self._histories.boxed(args, kwargs)
        try:
            signature = Signature(args, kwargs, lists_as_inputs=self._lists.are_inputs)
            state = self._state(signature.others)
            arrays, overlap = inputs_of(signature, state)
            key = (overlap, scope.engine, scope.policy.falls_back, *signature.tokens)
            obstacle, tapes = None, {}
            for x in (*arrays, *state.plain) if state.plain else arrays:
                if may_be_tracked(x):
                    tapes = taping.tracking(arrays)
                    obstacle = _WATCHED if scope.observer else taping.obstacle(tapes, arrays, state.plain)
                    key += tuple(tapes.values())
                    break
            paths = state.programs.get(key)
        except Exception as error:  # say, a list that holds itself, or an object whose attributes raise
            problem = f"its arguments or its state could not be read: {type(error).__name__}"
        else:
            if obstacle is not None:
                if obstacle not in (taping.KINK, _WATCHED):  # which concern only this call
                    self._say(obstacle)
                return self._eagerly(args, kwargs, obstacle)
            if paths is not None:
                programs, contest = paths.programs, paths.race
                if contest is not None and monitor.monitors():
                    contest = None  # they distort the times
                if contest is not None and contest.wants_trial:
                    return self._timed(args, kwargs, paths, contest)
                for program in programs:
                    if program.effects is None:
                        result = program.run(arrays, signature.floats)
                    else:
                        result = run_with_effects(program, arrays, signature, state)  # type: ignore[arg-type]
                    if result is not MISSED:
                        if program is not programs[0]:
                            paths.programs = [program, *(other for other in programs if other is not program)]
                        if paths.credit < _MOST_CREDIT:
                            paths.credit += 1
                        self.runs += 1
                        self._unused = self._streak = 0
                        scope.policy.stats.calls["jit"][self.name] += 1
                        if contest is not None:
                            contest.ran(race.clock() - began)
                            paths.race = None if contest.is_over else contest
                        return result
            elif self._lists.start_to_vary(args, kwargs, signature, state):
                return self.call(args, kwargs)
            if scope.observer is not None:
                return self._eagerly(args, kwargs, _WATCHED)
            self._searched = race.clock() - began if state.size > _LARGE_STATE else 0.0
            with tape.held():
                return self._miss(args, kwargs, signature, state, key, paths, arrays if tapes else None)
        self._say(problem)
        return self._in_vain(args, kwargs, problem)

    def _timed(self, args: Args, kwargs: Kwargs, paths: _Paths, contest: race.Race) -> Any:
        began = race.clock()
        result = self._eagerly(args, kwargs, _TIMED)
        if verdict := contest.ran_eagerly(race.clock() - began):
            self._give_up(paths, verdict)
        elif contest.is_over:
            paths.race = None
        return result

    def _give_up(self, paths: _Paths, reason: str) -> None:
        paths.give_up(reason)
        self._say(reason)

    def _say(self, reason: str) -> None:
        """Warn that the function stays eager, the first time that this is news."""
        if self._quiet or reason.startswith(_SAID_ELSEWHERE) or not scopes.current().policy.falls_back:
            return
        self._quiet = True
        if not _NAMES_A_LINE.search(reason):
            reason += _defined_at(self._users_function)
        warn(f"minipy.jit runs {self.name} eagerly, because {reason}.\nIts explain() tells more.", JitWarning)

    def _eagerly(self, args: tuple[Any, ...], kwargs: dict[str, Any], reason: str) -> Any:
        self.eager_calls[reason] += 1
        result = run_eagerly(self.function, args, kwargs)
        monitor.gave(result, "result")
        return result

    def _in_vain(self, args: tuple[Any, ...], kwargs: dict[str, Any], reason: str) -> Any:
        """Run a call for which the search found nothing. The search takes time, so it is made ever more rarely."""
        self._streak += 1
        # Many shapes in a row may all come again, as the lengths of a data set do in its second epoch.
        if self._streak > _PATIENCE and (reason != _KEEPS_CHANGING or self._is_mostly_eager()):
            self._say(reason)
        self._rest, self._last_reason = min(self._streak - _PATIENCE, _LONGEST_REST), reason
        searched, self._searched = self._searched, 0.0
        if not searched:
            return self._eagerly(args, kwargs, reason)
        began = race.clock()
        result = self._eagerly(args, kwargs, reason)
        if (repaid_by := int(searched / max(race.clock() - began, 1e-5))) > _LONGEST_REST:
            self._rest = repaid_by
            self._say(reason)
        return result

    def _is_mostly_eager(self) -> bool:
        return self.eager_calls[_KEEPS_CHANGING] > max(_MOST_WAITING, self.runs)

    def _state(self, others: Sequence[Any]) -> State:
        identity = tuple(map(id, others))
        state = self._states.get(identity)
        if state is None or not state.holds():
            state = State([self.function, *others], state)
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

    def _miss(
        self,
        args: Args,
        kwargs: Kwargs,
        signature: Signature,
        state: State,
        key: tuple[Hashable, ...],
        paths: _Paths | None,
        tracked: list[Stored] | None,
    ) -> Any:
        """Serve a call that no program has. `tracked` are its arrays, if a tape tracks any of them."""
        if paths is not None and paths.long_trace_in:
            paths.long_trace_in -= 1
            if paths.long_trace_in and paths.problem:
                return self._eagerly(args, kwargs, paths.problem)
            paths.problem, paths.most_steps = None, MOST_STEPS
        if paths is not None and paths.problem is None:
            if paths.credit <= 0:
                self._give_up(paths, failing(_guards(paths.programs)))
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
        recorded = None if tracked is None else taping.Taping(self.name, tracked, self._backward)
        terms = Terms(
            accept_fragile,
            paths.most_steps if paths else MOST_STEPS_AT_FIRST,
            self._sizes,
            recorded,
            signature.lists_as_inputs,
        )
        known, overtaken = len(paths.programs) if paths else 0, False
        lengths = histories.lengths(args, kwargs)
        try:
            outcome = self._capture(args, kwargs, state, terms)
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
        if outcome.problem == RESIZES_AN_ARGUMENT and self._histories.learn(args, kwargs, lengths):
            self.function, self.has_effects = functools.partial(histories.unboxing, self._users_function), True
            return outcome.result
        self.has_effects |= not outcome.problem and (outcome.program is None or outcome.program.effects is not None)
        if overtaken:
            return outcome.result
        if signature.lists_as_inputs and self._lists.were_looked_at(outcome.program):
            self.eager_calls["it depends on the values in a list of ints, which get a program each from now on"] += 1
            return outcome.result
        paths = latest or self._new_paths(state, key)
        self._last_problem = outcome.problem or _KEEPS_CHANGING
        if outcome.program is not None:
            outcome.program.name = self.name
            paths.programs = [recorded.around(outcome.program) if recorded else outcome.program, *paths.programs]
            paths.race = outcome.race
        elif outcome.problem:  # with none, it has only learned what the function changes
            self.eager_calls[outcome.problem] += 1
            passing = outcome.passing or (recorded is not None and recorded.passing)
            if outcome.lasting or not (paths.programs or passing) or not paths.credit:
                if outcome.too_long and terms.most_steps < MOST_STEPS:
                    paths.long_trace_in = CALLS_FOR_A_LONG_TRACE
                self._give_up(paths, outcome.problem)
        return outcome.result

    def _capture(self, args: Args, kwargs: Kwargs, state: State, terms: Terms) -> Outcome:
        token = warned_at.set(terms.taping.warnings if terms.taping else None)
        try:
            return monitor.compiling(self.name, lambda: capture(self.function, args, kwargs, state, terms))
        finally:
            warned_at.reset(token)

    def _backward(self, stretch: Stretch) -> "Compiled":
        """Return what runs the backward pass of a program. It shares builds with those of other shapes."""
        compiled = Compiled(stretch, f"{self.name} (backward)", quiet=True)
        compiled._sizes = self._sizes
        return compiled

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


def _defined_at(function: Callable[..., Any]) -> str:
    """Return where the user's function inside any transforms and partials starts, in brackets."""
    function = inspect.unwrap(function)
    code = getattr(inspect.unwrap(getattr(function, "func", function)), "__code__", None)
    return f" ({line_of(code, code.co_firstlineno)})" if code else ""


def _guards(programs: Sequence[Runnable]) -> list[str]:
    lines = [line for program in programs for line in program.description if line.startswith("guard")]
    return list(dict.fromkeys(line.partition(": ")[2] for line in lines))
