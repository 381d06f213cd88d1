"""`solve_ivp` and `odeint`."""

import functools
import inspect
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy
import scipy.integrate

import minipy.numpy as np
from minipy.array.types import AnyArray, ArrayLike, Function, Kwargs, Operand
from minipy.autodiff import tape
from minipy.dispatch import scope
from minipy.scipy._integration import steps, stiff
from minipy.scipy._integration.callbacks import Callback, any_tracked, as_floats, pinned, readable, values_of
from minipy.scipy._integration.compiling import Call
from minipy.scipy._integration.refining import KEPT, refused
from minipy.scipy._integration.results import LazyResult
from minipy.scipy._integration.sealing import Memo, Solve
from minipy.scipy._integration.trajectory import NODES, STEPPERS, Mesh, Trajectory, interpolated
from minipy.scipy._trials import is_trial

_EXPLICIT = {name: getattr(scipy.integrate, name) for name in ("RK23", "RK45", "DOP853")}
_ODEINT_TOLERANCE = 1.49012e-8
_COUNTS = ("nfev", "njev", "nlu", "status")
_FAILED = "{} failed, so its result has no derivative. SciPy says: {}"


@readable
def _rate(fun: Function, args: tuple[object, ...], time_first: bool, column: bool, t: Operand, y: AnyArray) -> Any:
    state = y.reshape(-1, 1).copy() if column else y.copy()
    found = np.array(fun(t, state, *args) if time_first else fun(state, t, *args), y.dtype).reshape(-1)
    return found + np.zeros(y.size, y.dtype) if found.size == 1 else found


@readable
def _event(event: Function, args: tuple[object, ...], t: Operand, y: AnyArray) -> Any:
    return np.array(event(t, y.copy(), *args)).reshape(-1)[0] * 1.0


@readable
def _matrix(jac: Function, args: tuple[object, ...], time_first: bool, t: Operand, y: AnyArray) -> Any:
    found = jac(t, y.copy(), *args) if time_first else jac(y.copy(), t, *args)
    return np.array(found) if isinstance(found, (list, tuple)) else found


def _calls(rate: Function, method: object, y0: AnyArray, times: Sequence[object]) -> list[Call]:
    """Return the rate, and the steps that call it."""
    blank, moves = numpy.zeros(y0.shape, y0.dtype), tape.is_recording()
    # Derivatives at an event or a switch move the time too, from the second on.
    timed = any_tracked(times) or tape.depth() > 1
    marching = functools.partial(steps.march, rate, steps.tableau_of(method))
    return [
        Call(rate, (0.0, blank), (timed, moves)),
        Call(marching, steps.blank_march(blank), (moves, timed, False, False, False), branches=False),
        Call(functools.partial(stiff.sample, rate), stiff.blank_sample(blank), (timed, moves, False), branches=False),
    ]


def _spying(solver: type, times: list[float], states: list[numpy.ndarray]) -> Any:
    """Return what `solve_ivp` takes for a solver's class, and that notes each accepted step."""

    class Spy(solver):  # type: ignore[misc]
        def step(self) -> str | None:
            message = super().step()
            times.append(self.t)
            states.append(self.y)
            return message

    return Spy


def _tolerances(rtol: ArrayLike, atol: ArrayLike) -> tuple[float, float]:
    return float(numpy.max(rtol)), float(numpy.min(atol))


def _mesh_of(solution: Any, rtol: ArrayLike, atol: ArrayLike) -> Mesh:
    dense = solution.sol
    return Mesh(dense.ts, dense(dense.ts).T, lambda: dense, solution.nlu + solution.njev > 0, *_tolerances(rtol, atol))


def _points(mesh: Callable[[], Mesh]) -> Iterator[tuple[float, numpy.ndarray]]:
    yield from zip(*mesh()[:2], strict=True)


class _Problem:
    """All of a call of `solve_ivp` but its arrays and callbacks."""

    def __init__(self, method: object, dense: bool, events: Sequence[Function] | None, options: dict[str, Any]) -> None:
        self.method, self.dense, self.options = method, dense, options
        self.marks = (
            None
            if events is None
            else [
                {name: getattr(event, name) for name in ("terminal", "direction") if hasattr(event, name)}
                for event in events
            ]
        )
        self.sampled = False

    def _solved(self, callbacks: Sequence[Callback], arrays: Sequence[AnyArray]) -> tuple[Any, Callable[[], Mesh]]:
        span, y0, t_eval = values_of(list(arrays[:3]))
        options: dict[str, Any] = self.options | {"t_eval": t_eval if self.sampled else None}
        if self.marks is not None:
            options["events"] = [functools.partial(event.values) for event in callbacks[STEPPERS:][: len(self.marks)]]
            for event, marks in zip(options["events"], self.marks, strict=True):
                vars(event).update(marks)
        if len(callbacks) > STEPPERS + len(self.marks or ()):
            options["jac"] = callbacks[-1].values
        solve = functools.partial(scipy.integrate.solve_ivp, callbacks[0].values, span, y0, **options)
        tolerances = options.get("rtol", 1e-3), options.get("atol", 1e-6)
        solver = _EXPLICIT.get(self.method, self.method)  # type: ignore[call-overload]
        if self.dense or solver not in _EXPLICIT.values():
            found = solve(method=self.method, dense_output=True)
            return found, lambda: _mesh_of(found, *tolerances)
        times, states = [span[0]], [y0]
        found = solve(method=_spying(solver, times, states))
        dense = functools.cache(lambda: solve(method=solver, dense_output=True).sol)
        return found, lambda: Mesh(numpy.array(times), numpy.array(states), dense, False, *_tolerances(*tolerances))

    def results(self, callbacks: Sequence[Callback], arrays: Sequence[AnyArray], memo: Memo) -> list[Any]:
        """Return the counts, `t`, `y`, and the times and the states of each event."""
        if "solved" not in memo:
            memo["solved"] = self._solved(callbacks, arrays)
        found, mesh = memo["solved"]
        counts = numpy.array([found[name] for name in _COUNTS])
        events = [x for pair in zip(found.t_events or (), found.y_events or (), strict=True) for x in pair]
        values = [numpy.asarray(x) for x in (found.t, found.y, *events)]
        memo["nodes"] = None
        moves = any_tracked(arrays[:3]) or any(x.met_tracked for x in callbacks)
        if not (moves or callbacks[0].switches_with_tracked(_points(mesh))):
            return [counts, *values]
        if not found.success or is_trial():
            sources = [*arrays, *(source for x in callbacks for source in x.sources)]
            reason = KEPT.format("solve_ivp") if found.success else _FAILED.format("solve_ivp", found.message)
            values = [refused(x, sources, reason) for x in values]
            memo["nodes"] = lambda times: values[1].sum() + np.zeros((len(times), len(arrays[1])))
            return [counts, *values]
        tracked = self._followed(callbacks, arrays, found, mesh(), memo)
        return [counts, *(pinned(x, value) if value.size else value for x, value in zip(tracked, values, strict=True))]

    def _followed(
        self, callbacks: Sequence[Callback], arrays: Sequence[AnyArray], found: Any, mesh: Mesh, memo: Memo
    ) -> list[Any]:
        span, y0, t_eval = arrays[:3]
        trajectory = Trajectory("solve_ivp", callbacks, mesh, span[0], y0)
        if self.sampled:
            t = t_eval[: len(found.t)]
        else:
            t = np.concatenate([span[:1], found.t[1:-1], found.t[-1:] if found.status else span[1:]])
        edges = mesh.times
        nodes = (edges[:-1, None] + numpy.diff(edges)[:, None] * NODES).ravel() if self.dense else edges[:0]
        times = np.concatenate([t, *(found.t_events or ()), nodes])
        states = trajectory.states(times) if len(times) and len(y0) else np.zeros((len(times), len(y0)))
        memo["nodes"] = functools.partial(interpolated, edges, states[len(times) - len(nodes) :])
        y, position, events = states[: len(t)], len(t), []
        for event, moments, places in zip(
            callbacks[STEPPERS:], found.t_events or (), found.y_events or (), strict=False
        ):
            crossings = []
            for moment, place in zip(moments, places, strict=True):
                reach = numpy.abs(numpy.diff(edges))[numpy.abs(edges[1:] - moment).argmin()]
                reach = max(reach, abs(edges[-1] - edges[0]) / 100)
                crossings.append(trajectory.crossing(event, moment, pinned(states[position], place), reach))
                position += 1
            events += [np.array([x[k] for x in crossings]) for k in (0, 1)]
            if found.status and not self.sampled and len(moments) and moments[-1] == found.t[-1]:
                t, y = np.concatenate([t[:-1], events[-2][-1:]]), np.concatenate([y[:-1], events[-1][-1:]])
        return [t, y.T, *events]

    def ends(self, callbacks: Sequence[Callback], arrays: Sequence[AnyArray], memo: Memo) -> list[Any]:
        """Like `results`, with only the last step in `t` and `y`."""
        counts, t, y, *events = self.results(callbacks, arrays, memo)
        memo["whole"] = t, y
        return [counts, t[-1:], y[:, -1:], *events]

    def between(self, callbacks: Sequence[Callback], arrays: Sequence[AnyArray], memo: Memo) -> list[Any]:
        """Return the dense output at the last of `arrays`."""
        self.results(callbacks, arrays, memo)
        return [_dense_output(memo["solved"][0].sol, memo["nodes"], arrays[-1])]


def _dense_output(plain: Any, nodes: Function | None, t: AnyArray) -> Any:
    value, times = plain(values_of(t)), t.reshape(-1)
    if nodes is None:
        if not tape.is_tracked(t):
            return np.array(value)
        edges = plain.ts
        nodes = functools.partial(
            interpolated, edges, plain((edges[:-1, None] + numpy.diff(edges)[:, None] * NODES).ravel()).T
        )
    return pinned(nodes(times).T.reshape(value.shape), value)


class _Solution(scipy.integrate.OdeSolution):
    """Dense output with derivatives."""

    def __init__(self, plain: Any, evaluate: Function) -> None:
        self._plain, self._evaluate = plain, evaluate

    def __call__(self, t: ArrayLike) -> Any:
        return self._evaluate(as_floats(t))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if (observer := scope.current().observer) is not None:
            observer.abandon(f"it reads `{name}` of a dense output, which follows the solver's steps")
        if name == "interpolants" and tape.is_recording():
            raise AttributeError("The `interpolants` of a dense output have no derivatives. Call it instead.")
        return getattr(self._plain, name)


def solve_ivp(
    fun: Function,
    t_span: Sequence[float] | AnyArray,
    y0: ArrayLike,
    method: object = "RK45",
    t_eval: ArrayLike | None = None,
    dense_output: bool = False,
    events: Function | Sequence[Function] | None = None,
    vectorized: bool = False,
    args: Sequence[object] | None = None,
    **options: Any,
) -> Any:
    """Solve an initial value problem, with derivatives."""
    if args is not None and not numpy.iterable(args):
        return scipy.integrate.solve_ivp(fun, (0, 1), [0.0], args=values_of(args))  # type: ignore[arg-type]  # for its error
    args = () if args is None else tuple(args)
    start, end = t_span
    span, state = as_floats([start, end]), as_floats(y0)
    if state.ndim != 1:
        return scipy.integrate.solve_ivp(fun, (0, 1), values_of(state))  # for its error
    times = as_floats(() if t_eval is None else t_eval)
    calls = _calls(functools.partial(_rate, fun, args, True, bool(vectorized)), method, state, (span, times))
    listed = None if events is None else [events] if callable(events) else list(events)
    calls += [calls[0]._replace(function=functools.partial(_event, x, args), branches=False) for x in listed or ()]
    if callable(options.get("jac")):
        jac = functools.partial(_matrix, options.pop("jac"), args, True)
        calls.append(Call(jac, calls[0].examples, (False, False), branches=False))
    problem = _Problem(method, bool(dense_output), listed, {name: values_of(x) for name, x in options.items()})
    problem.sampled = t_eval is not None
    solve = Solve("solve_ivp", calls, [span, state, times])
    is_lazy = solve.is_sealed and not problem.sampled
    counts, t, y, *crossings = solve.run(problem.ends if is_lazy else problem.results)
    plain = solve.memo["solved"][0]
    if is_lazy and not solve.is_sealed:  # Python has had to run it after all
        t, y = solve.memo["whole"]
    found = (LazyResult if is_lazy else type(plain))(plain, t=np.asarray(t), y=np.asarray(y), sol=None)
    if solve.is_sealed:
        found.update(zip(_COUNTS[:-1], counts[:-1], strict=True), status=int(counts[-1]))
    if listed is not None:
        found.update(t_events=list(map(np.asarray, crossings[::2])), y_events=list(map(np.asarray, crossings[1::2])))
    if dense_output and solve.is_sealed:
        found.sol = _Solution(plain.sol, lambda t: solve.run(problem.between, t)[0])
    elif dense_output:
        found.sol = _Solution(plain.sol, functools.partial(_dense_output, plain.sol, solve.memo["nodes"]))
    if is_lazy and solve.is_sealed:
        found.defer(lambda: solve.run(problem.results, numpy.zeros(0))[1:3])
    return found


def _odeint(options: Kwargs, callbacks: Sequence[Callback], arrays: Sequence[AnyArray], memo: Memo) -> list[Any]:
    """Return the states, whether the solver succeeded, and the numbers that it reports."""
    rate, jac, (y0, t) = callbacks[0], callbacks[STEPPERS:], arrays
    state, times = values_of(list(arrays))
    if "solved" not in memo:
        given = options | {"Dfun": jac[0].values if jac else None, "tfirst": True, "full_output": True}
        memo["solved"] = scipy.integrate.odeint(rate.values, state, times, **given)
    value, report = memo["solved"]
    succeeded = report["message"].startswith(("Integration successful", "Nothing was done"))
    numbers = [
        numpy.array(succeeded),
        *(x for name, x in report.items() if name != "message" and options["full_output"]),
    ]
    moves = any_tracked(arrays) or rate.met_tracked or rate.switches_with_tracked(zip(times, value, strict=True))
    if not (moves and value.size):
        return [value, *numbers]
    if is_trial():
        return [refused(value, [*arrays, *rate.sources], KEPT.format("odeint")), *numbers]
    if succeeded and "mesh" not in memo:
        # `odeint` keeps its steps to itself, so the same method runs again where they show.
        rtol, atol = (_ODEINT_TOLERANCE if options.get(name) is None else options[name] for name in ("rtol", "atol"))
        limits = {"rtol": numpy.maximum(rtol, 1e-13), "atol": atol, "max_step": options.get("hmax") or numpy.inf}
        if len(times) > 1 and times[1] != times[0]:
            limits["first_step"] = abs(options.get("h0") or 0) or min(abs(report["hu"][0]), abs(times[1] - times[0]))
        with warnings.catch_warnings(action="ignore"):
            again = scipy.integrate.solve_ivp(rate.values, times[[0, -1]], state, "LSODA", dense_output=True, **limits)
        memo["mesh"] = _mesh_of(again, rtol, atol) if again.success else None
    if not succeeded or memo["mesh"] is None:
        reason = _FAILED.format("odeint", "its steps cannot be repeated" if succeeded else report["message"])
        return [refused(value, [*arrays, *rate.sources], reason), *numbers]
    return [pinned(Trajectory("odeint", callbacks, memo["mesh"], t[0], y0).states(t), value), *numbers]


def odeint(*given: Any, **named: Any) -> Any:
    """Solve an initial value problem by LSODA, with derivatives."""
    options = dict(inspect.signature(scipy.integrate.odeint).bind(*given, **named).arguments)
    func, y0, t = (options.pop(name) for name in ("func", "y0", "t"))
    args, first, jac = options.pop("args", ()), bool(options.pop("tfirst", False)), options.pop("Dfun", None)
    state, times = np.atleast_1d(as_floats(y0)), as_floats(t)
    if not isinstance(args, tuple) or state.ndim > 1 or state.dtype.kind == "c":
        return scipy.integrate.odeint(func, values_of(state), values_of(times), values_of(args))  # for its error
    calls = _calls(functools.partial(_rate, func, args, first, False), None, state, (times,))
    if jac is not None:
        calls.append(Call(functools.partial(_matrix, jac, args, first), calls[0].examples, (False, False), False))
    options = {"full_output": False} | {name: values_of(x) for name, x in options.items()}
    solve = Solve("odeint", calls, [state, times])
    y, succeeded, *numbers = solve.run(functools.partial(_odeint, options))
    if not options["full_output"]:
        return np.asarray(y)
    report = dict(solve.memo["solved"][1])
    if solve.is_sealed:
        bool(succeeded)  # the message holds only for this outcome
        report.update(zip([name for name in report if name != "message"], (x[()] for x in numbers), strict=True))
    return np.asarray(y), report
