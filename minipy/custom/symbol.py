"""MXNet symbols as differentiable functions."""

import functools
import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy

from minipy.array.access import is_writable
from minipy.array.storage import count_move
from minipy.array.types import ArrayLike
from minipy.array.values import Array, fresh
from minipy.autodiff import tape
from minipy.autodiff.host_call import Exchange, Handle, call_on_host, stored_in
from minipy.autodiff.writes import write
from minipy.custom.recorder import Request, record
from minipy.dispatch.scope import current
from minipy.dispatch.stats import HOST
from minipy.engines import mxnet_engine
from minipy.engines.base import CPU
from minipy.engines.mxnet.graph import Run, Shapes, SymbolGraph, describe, graph_on
from minipy.errors import NoGradientFuncError, user_line
from minipy.numpy._routing import convert

__all__: list[str] = []

_ENGINE = "MXNet"


class Function:
    """An MXNet symbol as a function of keyword arguments, with first derivatives.

    `input_shapes` maps the names of data and labels to their shapes; the other arguments are parameters.
    A call may have any other shapes that suit the symbol. Set `is_train` to False for inference.
    """

    def __init__(
        self, symbol: Any, input_shapes: Mapping[str, Sequence[int]] | None = None, name: str = "mxnet_symbol"
    ) -> None:
        self.is_train = True
        self.auxiliary_states: dict[str, Any] = {}
        """The states that serve in calls which pass none of that name."""
        self._name, self._description = name, describe(symbol)
        self._input_shapes = {key: tuple(map(operator.index, shape)) for key, shape in (input_shapes or {}).items()}
        graph = self._graph()
        if strangers := [key for key in self._input_shapes if key not in graph.inputs]:
            raise ValueError(f"input_shapes names {strangers}, but the arguments of {name} are {graph.arguments}.")
        self._shapes, self._output_shapes = graph.shapes(self._input_shapes) if self._input_shapes else ({}, {})
        for key in graph.states:
            if key in self._shapes:
                self._own_state(key, self._shapes[key])

    def __repr__(self) -> str:
        return f"<Function {self._name}>"

    def _graph(self) -> SymbolGraph:
        engine = current().engine
        return graph_on(engine if engine and engine.name == _ENGINE else mxnet_engine(CPU), *self._description)

    def _own_state(self, name: str, shape: tuple[int, ...]) -> Any:
        if name not in self.auxiliary_states:
            self.auxiliary_states[name] = fresh(numpy.full(shape, float(name.endswith("var"))))
        return self.auxiliary_states[name]

    def _known(self, names: Sequence[str], shapes: Shapes) -> Shapes:
        if missing := [name for name in names if name not in shapes]:
            raise ValueError(f"The shapes of {missing} are unknown. Give {self._name} input_shapes that fix them.")
        return {name: shapes[name] for name in names}

    @property
    def _param_shapes(self) -> Shapes:
        return self._known([name for name in self._graph().arguments if name not in self._input_shapes], self._shapes)

    def get_params(self) -> dict[str, dict[str, tuple[int, ...]]]:
        """Return `{name: {"shape": shape}}` for each parameter, in the symbol's order."""
        return {name: {"shape": shape} for name, shape in self._param_shapes.items()}

    def get_output_shapes(self) -> Shapes:
        """Return the shape of each output by its name, for inputs of `input_shapes`."""
        return self._known(self._graph().outputs, self._output_shapes)

    def get_one_output_shape(self) -> tuple[int, ...]:
        """Return the shape of the only output."""
        outputs = self._graph().outputs
        if len(outputs) != 1:
            raise ValueError(f"{self._name} has {len(outputs)} outputs. Use get_output_shapes.")
        return self.get_output_shapes()[outputs[0]]

    def __call__(self, /, *args: object, **arrays: ArrayLike | None) -> Any:
        """Return the output, or a tuple of them. Unknown names are ignored, and omitted arguments are zeros."""
        graph, train = self._graph(), bool(self.is_train)
        if args:
            raise TypeError(f"{self._name} takes its arguments by name: {', '.join(graph.arguments)}.")
        given = {name: self._checked(name, x) for name in graph.inputs if (x := arrays.get(name)) is not None}
        least = () if graph.numpy_shapes else (1,)
        seen = tuple((name, x.shape or least) for name, x in given.items())
        shapes = self._known(graph.inputs, _completed(graph, seen, tuple(self._shapes.items())))
        floats = [x.dtype for name, x in given.items() if x.dtype.kind == "f" and name not in graph.states]
        dtype = graph.dtype_for(numpy.dtype("float32" if floats and max(floats).itemsize <= 4 else "float64"))
        tracked = tuple(name for name, x in given.items() if name not in graph.states and tape.is_tracked(x))
        states = {name: given[name] if name in given else self._own_state(name, shapes[name]) for name in graph.states}
        if not train and (held := [name for name, x in states.items() if tape.is_tracked(x)]):
            raise NoGradientFuncError(
                f"Inference depends on the auxiliary states {held} of {self._name}, and MXNet has no gradient "
                f"for them ({user_line()}).\nWrap them in minipy.stop_gradient."
            )
        if train and tracked:
            for name in states.keys() & given.keys():
                _check_writable(name, arrays[name], given[name])

        forward = functools.partial(_forward, graph, shapes, dtype, tracked, train)
        outputs, run = call_on_host(forward, (given | states,), {}, Exchange(), effects=True)
        current().policy.stats.calls[_ENGINE][self._name] += 1
        if tracked:
            self._record({name: given[name] for name in tracked}, outputs, run, states if train else {})
        return outputs if len(outputs) > 1 else outputs[0]

    def _checked(self, name: str, x: ArrayLike) -> Any:
        x = convert.array(x)
        if x.dtype.kind not in "biuf":
            raise TypeError(f"The argument {name!r} of {self._name} has dtype {x.dtype}. MXNet takes real numbers.")
        if not x.size:
            raise ValueError(f"The argument {name!r} of {self._name} is empty, which MXNet does not allow.")
        return x

    def _record(self, tracked: dict[str, Any], outputs: tuple[Any, ...], run: Handle, states: dict[str, Any]) -> None:
        operation, pending = tape.Operation(self._name), dict(states)

        def pull(request: Request) -> Sequence[object]:
            backward = functools.partial(_backward, {str(path[0]): shape for path, shape in request.shapes.items()})
            gradients, updates = call_on_host(backward, (run, request.g, dict(pending)), {}, Exchange(), effects=True)
            current().policy.stats.calls[_ENGINE][operation.backward_name] += 1
            for state, update in zip(pending.values(), updates, strict=True):
                write(state, update)
            pending.clear()  # one update for each call, however many backward passes follow
            name = f"The gradient of the MXNet symbol {self._name}"
            tape.record_no_derivative(name, stored_in((request.g, request.saved)), gradients)
            return gradients

        record(operation, {(name,): x for name, x in tracked.items()}, outputs, pull)


def _check_writable(name: str, given: object, state: Array) -> None:
    if not isinstance(given, (Array, numpy.ndarray)) or state.dtype.kind != "f" or not is_writable(state):
        raise TypeError(f"Training updates the auxiliary state {name!r} in place, so pass a writable floating array.")


@functools.lru_cache(maxsize=1024)
def _completed(graph: SymbolGraph, given: tuple[Any, ...], declared: tuple[Any, ...]) -> Shapes:
    """Return the shapes of all inputs. Declared ones come last, since they hold for one batch size alone."""
    shapes = graph.shapes(dict(given))[0]
    for name, shape in declared:
        if name not in shapes:
            shapes = graph.shapes(shapes | {name: shape})[0]
    return shapes


def _forward(
    graph: SymbolGraph, shapes: Shapes, dtype: numpy.dtype, tracked: tuple[str, ...], train: bool, given: dict[str, Any]
) -> Any:
    values = {name: given[name] if name in given else numpy.zeros(shape, dtype) for name, shape in shapes.items()}
    run = Run(graph, values, dtype, tracked, train)
    _count_moves(values.values(), run.results)
    return tuple(run.results), Handle(run if tracked else None)


def _backward(asked: Shapes, run: Handle, g: Sequence[Any], states: dict[str, Any]) -> Any:
    gradients, updates = run.value.backward(g, list(asked), states)
    _count_moves([part for part in g if part is not None], gradients)
    return tuple(map(numpy.reshape, gradients, asked.values())), tuple(updates)


def _count_moves(sent: Iterable[numpy.ndarray], received: Iterable[numpy.ndarray]) -> None:
    count_move(HOST, _ENGINE, sum(x.nbytes for x in sent))
    count_move(_ENGINE, HOST, sum(x.nbytes for x in received))
