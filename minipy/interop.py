"""minipy functions as layers in PyTorch's and MXNet's automatic differentiation."""

import atexit
import contextvars
import functools
import types
import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy

from minipy import numpy as np
from minipy.array.access import is_foreign, storage_behind
from minipy.array.types import Args, Function, Kwargs
from minipy.array.values import Array, Value, borrow, fresh, peek, read_only
from minipy.basics import tree
from minipy.dispatch.policy import wrap_policy
from minipy.dispatch.scope import current
from minipy.engines.mxnet.importing import import_mxnet
from minipy.errors import NoGradientFuncError
from minipy.numpy._members.protocols import refuse_if_tracked
from minipy.transforms.recording import Recording, numeric

__all__ = ["to_mxnet", "to_torch"]

if TYPE_CHECKING:
    from mxnet.ndarray import NDArray
    from torch import Tensor


def _is_number(x: object) -> bool:
    return isinstance(x, (Value, numpy.ndarray, numpy.number, numpy.bool_, int, float, complex))


class _Call:
    """One call of `function`, seen as a map from a framework's arrays among its arguments to its numeric results."""

    def __init__(self, function: Function, args: Args, kwargs: Kwargs, is_theirs: Callable[[Any], bool]) -> None:
        leaves = tree.leaves((args, kwargs))
        self.inputs = [x for x in leaves if is_theirs(x)]
        self._function = function
        self._slots = [is_theirs(x) for x in leaves]
        self._arguments = tree.map_leaves(lambda x: None if is_theirs(x) else x, (args, kwargs))
        self._context = contextvars.copy_context()  # a framework may run its backward pass on another thread
        self._recording: Any = None

    def flat(self, *values: object) -> list[Any]:
        """Return the numeric results for these `values` of the inputs."""
        supply = iter(values)
        leaves = [
            next(supply) if slot else x for slot, x in zip(self._slots, tree.leaves(self._arguments), strict=True)
        ]
        args, kwargs = tree.with_leaves(self._arguments, leaves)
        try:
            result = self._function(*args, **kwargs)
        except ValueError as error:
            if "read-only" in str(error):
                error.add_note("A tensor that needs no gradient is shared, and so read-only: copy it before writing.")
            raise
        self._result = tree.map_leaves(lambda y: ... if _is_number(y) else y, result)
        return [numeric(y, "The function's results") for y in tree.leaves(result) if _is_number(y)]

    def forward(self, values: Sequence[Any], wanted: Sequence[int]) -> list[Any]:
        """Run `flat`, and record it for gradients of the inputs `wanted`."""
        if not wanted:
            return self.flat(*values)
        self._recording = Recording(self.flat, values, {}, wanted)
        results, self._recording.value = self._recording.value, None
        return results

    def within(self, function: Function, *args: object) -> Any:
        """Run `function` under the context and the policy of the forward pass."""
        return self._context.copy().run(function, *args)

    def backward(self, cotangents: Sequence[Any]) -> list[Any]:
        """Return the gradient of each wanted input. The framework may ask again."""
        return self.within(self._recording.pull, cotangents, True)

    def nested(self, outputs: Sequence[Any]) -> Any:
        """Return the function's result with `outputs` in the place of its numbers."""
        supply = iter(outputs)
        return tree.map_leaves(lambda y: next(supply) if y is ... else y, self._result)


def _check_callable(function: object, name: str) -> None:
    if not callable(function):
        raise TypeError(f"{name} takes a function, not {type(function).__name__}: write {name}(f)(x).")


def _from_tensor(tensor: "Tensor") -> Any:
    """Return a read-only array over a tensor on the host; a tape takes snapshots of it. A card's is copied there."""
    tensor = tensor.detach().resolve_conj().resolve_neg()
    return borrow(read_only(tensor.numpy())) if tensor.device.type == "cpu" else np.from_dlpack(tensor)


def _to_tensors(values: list[Any], devices: Sequence[Any]) -> tuple[Any, ...]:
    """Empty `values` into tensors. One takes over its value's memory if no tape or other array still uses that."""
    import torch

    tensors = []
    for device in devices:
        x = np.asarray(values.pop(0))
        refuse_if_tracked(x, "Conversion to a tensor")
        if device.type != "cpu" and x.context.device_type == "gpu":
            tensors.append(torch.from_dlpack(x).to(device))
            continue
        raw, storage, foreign = peek(x), weakref.ref(storage_behind(x)), is_foreign(x)
        del x
        if foreign or storage() or not (raw.flags.writeable and raw.flags.forc) or min(raw.strides, default=0) < 0:
            raw = raw.copy()
        tensors.append(torch.from_numpy(raw).to(device))
    return tuple(tensors)


def _conjugate(x: Value) -> Any:
    """PyTorch's complex gradients are the conjugates of minipy's."""
    return x.conj() if x.dtype.kind == "c" else x


def _differentiable_backward(
    call: _Call,
    wanted: list[int],
    inputs: Sequence["Tensor"],
    cotangents: Sequence["Tensor | None"],
    expected: Sequence["Tensor"],
) -> Any:
    """Return the gradients as the result of another layer, which runs the function again."""

    def backward(values: list[Value], seeds: list[Value | None]) -> list[Any]:
        recording = Recording(call.flat, values, {}, wanted)
        return [_conjugate(g) for g in recording.pull([None if g is None else _conjugate(g) for g in seeds])]

    gradients = call.within(to_torch(backward), list(inputs), list(cotangents))
    for again, first in zip(gradients, expected, strict=True):
        scale = float(first.abs().nan_to_num(0, 0).max()) if first.numel() else 0
        if not again.allclose(first, rtol=1e-4, atol=1e-5 * scale, equal_nan=True):
            raise NoGradientFuncError(
                "With create_graph=True the minipy function runs a second time, and it gave another gradient. "
                "Pass its random numbers and any state that changes as arguments."
            )
    return gradients


@functools.cache
def _torch_layer() -> Any:
    try:
        import torch
    except ImportError as error:
        raise ImportError(f"to_torch needs PyTorch ({error}). Install it with pip install torch.") from error

    class MinipyFunction(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, call: _Call, wanted: list[int], recording: bool, *inputs: "Tensor") -> Any:
            # With gradients off, as they are here, PyTorch would silently give a closure's parameter to NumPy.
            with torch.set_grad_enabled(recording):
                values = call.forward([_from_tensor(x) for x in inputs], wanted)
            device = next((x.device for x in inputs if x.device.type != "cpu"), torch.device("cpu"))
            outputs = _to_tensors(values, [device] * len(values))
            ctx.call, ctx.wanted, ctx.devices = call, wanted, [inputs[n].device for n in wanted]
            ctx.set_materialize_grads(False)
            ctx.save_for_backward(*inputs)
            return outputs

        @staticmethod
        def backward(ctx: Any, *cotangents: "Tensor | None") -> Any:
            found = ctx.call.backward([None if g is None else _conjugate(_from_tensor(g)) for g in cotangents])
            found = [_conjugate(g) for g in found]
            gradients = _to_tensors(found, ctx.devices)
            if torch.is_grad_enabled():
                gradients = _differentiable_backward(ctx.call, ctx.wanted, ctx.saved_tensors, cotangents, gradients)
            by_position = dict(zip(ctx.wanted, gradients, strict=True))
            return None, None, None, *map(by_position.get, range(len(ctx.needs_input_grad) - 3))

    return MinipyFunction


def to_torch(fun: Function) -> Function:
    """Return `fun` as a function of PyTorch tensors, which `torch.autograd` differentiates to any order.

    Tensors may be nested in lists, tuples, dicts and dataclasses, and other arguments pass unchanged. Each number
    or array in the result becomes a tensor.
    """
    _check_callable(fun, "to_torch")
    layer = _torch_layer()
    import torch

    @functools.wraps(fun, updated=())
    def on_tensors(*args: object, **kwargs: object) -> Any:
        call = _Call(fun, args, kwargs, torch.is_tensor)
        inputs, call.inputs = call.inputs, []
        wanted = [n for n, x in enumerate(inputs) if x.requires_grad and torch.is_grad_enabled()]
        return call.nested(layer.apply(call, wanted, torch.is_grad_enabled(), *inputs))

    return on_tensors


def _is_floating(x: "NDArray | numpy.ndarray") -> bool:
    return numpy.dtype(x.dtype).kind == "f" and bool(x.size)


@functools.cache
def _mxnet_layer() -> Any:
    mx = import_mxnet()
    atexit.register(_finish, mx)

    class MinipyFunction(mx.autograd.Function):  # type: ignore[name-defined]
        """It has one input, since MXNet drops the gradients of all that follow an input which needs none."""

        def __init__(self, call: _Call, results: list[Any], packed: "NDArray") -> None:
            super().__init__()
            self.call, self.results, self.context, self.dtype = call, results, packed.context, packed.dtype
            self.shapes = [y.shape if _is_floating(y) else None for y in results]

        def forward(self, packed: "NDArray") -> Any:
            results, self.results = self.results, []
            return tuple(mx.nd.array(y.ravel(), self.context, y.dtype) for y in results if _is_floating(y))

        def backward(self, *cotangents: "NDArray") -> Any:
            supply = (g.asnumpy() for g in cotangents)
            found = self.call.backward([None if s is None else next(supply).reshape(s) for s in self.shapes])
            packed = numpy.concatenate([g.asnumpy() for g in found], axis=None)
            return mx.nd.array(packed, self.context, self.dtype)

    return MinipyFunction


def _finish(mx: types.ModuleType) -> None:
    """A backward pass that is still queued at exit would wait for the interpreter for ever."""
    mx.nd.waitall()


def _packed(mx: types.ModuleType, arrays: Sequence[Any]) -> Any:
    """Return the arrays end to end. The product makes MXNet, and not the layer, honour `grad_req="add"`."""
    dtype = numpy.result_type(*(x.dtype for x in arrays))
    lines = [(x * 1).reshape((-1,)).as_nd_ndarray() for x in arrays]
    lines = [x.astype(dtype, copy=False).as_in_context(arrays[0].ctx) for x in lines]
    return mx.nd.concat(*lines, dim=0) if len(lines) > 1 else lines[0]


def to_mxnet(fun: Function) -> Function:
    """Return `fun` as a function of `mx.nd` or `mx.np` arrays, which `mx.autograd` differentiates once.

    Arguments and results nest as for `to_torch`. Data is copied both ways, since MXNet reads and reorders
    shared memory at times of its own choosing. Where the policy would run `fun` on MXNet, NumPy runs it.
    """
    _check_callable(fun, "to_mxnet")
    layer, mx = _mxnet_layer(), import_mxnet()

    def on_ndarrays(*args: object, **kwargs: object) -> Any:
        if any(isinstance(x, mx.sym.Symbol) for x in tree.leaves((args, kwargs))):
            raise TypeError("A minipy function cannot take a symbol. Call it in a gluon.Block that is not hybridized.")
        call = _Call(fun, args, kwargs, lambda x: isinstance(x, mx.nd.NDArray))
        inputs, call.inputs = call.inputs, []
        wanted = [n for n, x in enumerate(inputs) if _is_floating(x) and mx.autograd.is_recording()]
        # The calls of a customop('mxnet') must stay off MXNet's tape.
        with mx.autograd.pause(mx.autograd.is_training()):
            values = call.forward([fresh(x.asnumpy()) for x in inputs], wanted)
            results = [_on_host(y) for y in values]
        context = inputs[0].ctx if inputs else mx.current_context()
        as_np = any(isinstance(x, mx.np.ndarray) for x in inputs)
        recorded: Any = None
        if wanted and any(map(_is_floating, results)):
            packed = _packed(mx, [inputs[n] for n in wanted])
            recorded = iter(layer(call, results, packed)(packed))

        def output(y: numpy.ndarray) -> Any:
            shape = y.shape if as_np or mx.is_np_shape() else y.shape or (1,)
            if recorded and _is_floating(y):
                line = next(recorded)
                return (line.as_np_ndarray() if as_np else line).reshape(shape)
            return (mx.np if as_np else mx.nd).array(y.reshape(shape), ctx=context, dtype=y.dtype)

        return call.nested([output(y) for y in results])

    on_numpy = wrap_policy("only_numpy")(on_ndarrays)

    @functools.wraps(fun, updated=())
    def off_mxnet(*args: object, **kwargs: object) -> Any:
        # An MXNet call made by the backward pass can queue behind work that waits for that very pass.
        engine = current().engine
        return (on_numpy if engine is not None and engine.name == "MXNet" else on_ndarrays)(*args, **kwargs)

    return off_mxnet


def _on_host(value: Value) -> numpy.ndarray:
    if value.dtype.kind == "c":
        raise TypeError("MXNet has no complex arrays. Return the real and the imaginary part separately.")
    # Unlike `asnumpy`, this refuses a value whose minipy gradient would be lost.
    return numpy.array(value if type(value) is Array else np.asarray(value))
