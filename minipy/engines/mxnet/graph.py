"""Running an MXNet symbol forwards and backwards on NumPy arrays.

Each call records its own `CachedOp` run, since a bound executor has one set of buffers for all calls.
"""

from __future__ import annotations

import functools
import json
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy
from numpy.typing import ArrayLike, DTypeLike

from minipy.basics.layout import Shape
from minipy.engines.mxnet.engine import holding_off_forks
from minipy.engines.mxnet.importing import import_mxnet

if TYPE_CHECKING:
    from mxnet.ndarray import CachedOp, NDArray
    from mxnet.symbol import Symbol

    from minipy.engines.mxnet.engine import MXNetEngine

__all__: list[str] = []

Shapes = dict[str, tuple[int, ...]]

_FLOAT_CODES = ("0", "1", "2")  # MXNet's numbers for float32, float64 and float16


def describe(symbol: Symbol) -> tuple[str, bool]:
    """Return a symbol as text, and whether it has NumPy's shapes, in which a scalar has no axis."""
    mx = import_mxnet()
    if not isinstance(symbol, mx.sym.Symbol):
        raise TypeError(f"Function takes an MXNet symbol, not a {type(symbol).__name__}.")
    return symbol.tojson(), isinstance(symbol, mx.sym.np._Symbol)


def _mended(text: str, widen_pooling: bool) -> str:
    """Return the same graph in a form that MXNet runs and differentiates correctly."""
    source = json.loads(text)
    nodes: list[dict[str, Any]] = []
    moved: list[int] = []
    variables: dict[str, int] = {}

    def add(op: str, name: str, *inputs: list[int], **attrs: str) -> list[int]:
        nodes.append({"op": op, "name": name, "attrs": attrs, "inputs": list(inputs)})
        return [len(nodes) - 1, 0, 0]

    def follow(entries: list[list[int]]) -> list[list[int]]:
        return [[moved[number], *rest] for number, *rest in entries]

    for node in source["nodes"]:
        op, name, attrs, inputs = node["op"], node["name"], node.get("attrs", {}), follow(node["inputs"])
        if op == "null":
            # Variables of one name are one input, and a floating one takes the dtype of the call.
            if name not in variables:
                kept = {key: value for key, value in attrs.items() if key != "__dtype__" or value not in _FLOAT_CODES}
                variables[name] = add(op, name, **kept)[0]
            moved.append(variables[name])
            continue
        if op == "Dropout":
            # A second backward pass through Dropout forgets its mask, and one through a product does not.
            mask = add(op, name, add("ones_like", f"{name}_ones", *inputs), **attrs)
            add("elemwise_mul", f"{name}_masked", *inputs, add("BlockGrad", f"{name}_mask", mask))
        elif op == "Pooling" and widen_pooling and attrs.get("pool_type", "max") == "max":
            # MKL-DNN's gradient is wrong in inference and for an input that is a view. It has no float64.
            pooled = add(op, name, add("Cast", f"{name}_wide", *inputs, dtype="float64"), **attrs)
            add("Cast", f"{name}_narrow", pooled, dtype="float32")
        else:
            nodes.append(node | {"inputs": inputs})
        moved.append(len(nodes) - 1)
    # An output may be a bare variable, or be listed twice.
    heads = [add("_copy", f"result{i}", head) for i, head in enumerate(follow(source["heads"]))]
    attrs = source.get("attrs", {})
    return json.dumps({"nodes": nodes, "arg_nodes": list(variables.values()), "heads": heads, "attrs": attrs})


class SymbolGraph:
    """A symbol on one MXNet engine."""

    @holding_off_forks
    def __init__(self, engine: MXNetEngine, text: str, numpy_shapes: bool) -> None:
        self.mx, self.context, self.numpy_shapes = engine.mx, engine.context, numpy_shapes
        self.working = functools.partial(engine.working, numpy_shapes)
        self._text = text
        self._operators: dict[bool, CachedOp] = {}
        with self.working():
            self.outputs: list[str] = self.mx.sym.load_json(text).list_outputs()
            self._symbol = self.mx.sym.load_json(_mended(text, widen_pooling=False))
            self.inputs: list[str] = self._symbol.list_inputs()
            self.arguments: list[str] = self._symbol.list_arguments()
            self.states: list[str] = self._symbol.list_auxiliary_states()
            self.reads = [frozenset(output.list_inputs()) for output in self._symbol]
            codes = {name: attrs.get("__dtype__") for name, attrs in self._symbol.attr_dict().items()}
        by_code = self.mx.nd.ndarray._DTYPE_MX_TO_NP
        self.declared = {name: by_code[int(codes[name])] for name in self.inputs if codes.get(name) not in (None, "-1")}
        self.dtype_for = functools.cache(self._dtype_for)

    @holding_off_forks
    def shapes(self, known: Shapes) -> tuple[Shapes, Shapes]:
        """Return those shapes of the inputs, and of the outputs, that follow from `known`."""
        try:
            with self.working():
                arguments, outputs, states = self._symbol.infer_shape_partial(**known)
        except self.mx.MXNetError as error:
            raise ValueError(f"The shapes {known} do not fit the symbol. {_summary(error)}") from None

        def found(names: list[str], shapes: Sequence[Shape | None]) -> Shapes:
            least = 0 if self.numpy_shapes else 1
            pairs = zip(names, shapes, strict=True)
            return {name: s for name, s in pairs if s is not None and len(s) >= least and all(n > 0 for n in s)}

        return found(self.arguments + self.states, arguments + states), found(self.outputs, outputs)

    @holding_off_forks
    def _dtype_for(self, wanted: numpy.dtype) -> numpy.dtype:
        """Return `wanted`, unless a constant in the graph holds it to the other floating dtype."""
        for dtype in (wanted, numpy.dtype("float32" if wanted == "float64" else "float64")):
            try:
                with self.working():
                    self._symbol.infer_type(**{name: self.declared.get(name, dtype) for name in self.arguments})
                return dtype
            except self.mx.MXNetError:
                continue
        return wanted

    def operator(self, widen_pooling: bool) -> CachedOp:
        """Return the graph as a callable."""
        if widen_pooling not in self._operators:
            symbol = self.mx.sym.load_json(_mended(self._text, widen_pooling))
            # Inlined, a backward pass visits only what its outputs reach: a loss layer ignores even a zero cotangent.
            self._operators[widen_pooling] = self.mx.nd.CachedOp(symbol, [("inline_limit", 2**30)])
        return self._operators[widen_pooling]


graph_on = functools.lru_cache(maxsize=256)(SymbolGraph)


def _summary(error: Exception) -> str:
    lines = [line.strip() for line in str(error).splitlines() if line.strip()]
    return " ".join(line for line in lines if not line.startswith(("Traceback", "File ", "[bt]", "Stack trace")))


class Run:
    """One forward pass, with what its backward passes need. It works on copies, which MXNet may reorder."""

    @holding_off_forks
    def __init__(
        self,
        graph: SymbolGraph,
        values: Mapping[str, ArrayLike],
        dtype: numpy.dtype,
        tracked: Sequence[str],
        train: bool,
    ) -> None:
        self.graph, self.train = graph, train
        autograd = graph.mx.autograd
        with graph.working():
            self._inputs = {name: self._upload(values[name], graph.declared.get(name, dtype)) for name in graph.inputs}
            for name in tracked:
                self._inputs[name].attach_grad()
            operator = graph.operator(widen_pooling=bool(tracked) and dtype == "float32")
            with (autograd.record if tracked else autograd.pause)(train_mode=train):
                outputs = operator(*self._inputs.values())
            self._outputs = outputs if isinstance(outputs, list) else [outputs]
            self.results = self._download(self._outputs)
            # cuDNN updates the auxiliary states now, and the CPU's operators in the backward pass.
            self._updated = {name for name in graph.states if train and self._differs(name, values[name])}

    def _differs(self, name: str, value: ArrayLike) -> bool:
        state = self._inputs[name].asnumpy()
        return not numpy.array_equal(state, numpy.asarray(value, state.dtype), equal_nan=True)

    def _upload(self, x: ArrayLike, dtype: DTypeLike) -> NDArray:
        x = numpy.array(x, dtype, order="C", ndmin=0 if self.graph.numpy_shapes else 1)
        return self.graph.mx.nd.ndarray.array(x, self.graph.context, x.dtype)  # `nd.array` makes SciPy warn

    def _download(self, natives: Sequence[NDArray]) -> list[numpy.ndarray]:
        """Wait for all before raising for any: an error that nobody reads aborts the process at a `fork`."""
        errors = []
        for native in (*natives, *self._inputs.values()):
            try:
                native.wait_to_read()
            except Exception as error:
                errors.append(error)
        if errors:
            raise errors[0]
        return [native.asnumpy() for native in natives]

    @holding_off_forks
    def backward(
        self, cotangents: Sequence[ArrayLike | None], wanted: Sequence[str], states: Mapping[str, ArrayLike]
    ) -> tuple[list[numpy.ndarray], list[numpy.ndarray]]:
        """Return the gradients of the inputs `wanted`, and what this call makes of the auxiliary `states`."""
        heads = [
            (output, g)
            for output, g, reads in zip(self._outputs, cotangents, self.graph.reads, strict=True)
            if g is not None and not reads.isdisjoint(wanted)
        ]
        with self.graph.working():
            for name in states.keys() - self._updated:
                self._upload(states[name], self._inputs[name].dtype).copyto(self._inputs[name])
            gradients = [self._inputs[name].grad for name in wanted]
            for gradient in gradients:
                self.graph.mx.nd.zeros_like(gradient, out=gradient)
            if heads:
                seeds = [self._upload(numpy.broadcast_to(g, y.shape), y.dtype) for y, g in heads]
                self.graph.mx.autograd.backward([y for y, _ in heads], seeds, retain_graph=True, train_mode=self.train)
            return self._download(gradients), self._download([self._inputs[name] for name in states])
