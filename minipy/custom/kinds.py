"""How values cross into and out of operators on the raw arrays of NumPy, MXNet and CuPy."""

from typing import Any

import numpy

from minipy.array.access import on_engine
from minipy.array.storage import Storage, count_move, upload
from minipy.array.types import Args, Function, Kwargs, Shape
from minipy.array.values import Array, Scalar, Stored, from_other_library, host, over, own, read_only
from minipy.autodiff import tape
from minipy.autodiff.host_call import Exchange, call_on_host
from minipy.basics import layout
from minipy.custom.recorder import not_an_argument
from minipy.dispatch import scope as scopes
from minipy.dispatch.stats import HOST
from minipy.engines import cupy_engine, mxnet_engine

__all__: list[str] = []

_MXNET_DTYPES = ("float16", "float32", "float64", "bool", "int8", "uint8", "int32", "int64")


def host_copy(x: object) -> Any:
    """Return an array as a NumPy array of its own, a number as a NumPy scalar, and anything else as it is."""
    x = host(x)
    if isinstance(x, numpy.ndarray):
        return numpy.array(x, order="K")
    return numpy.asarray(x)[()] if isinstance(x, (int, float, complex)) else x


class NumPyKind:
    """The crossings of a `customop('numpy')`."""

    engine_name = HOST

    def run(self, function: Function, args: Args, kwargs: Kwargs) -> Any:
        """Call a function that applies `give` to its arguments and `take` to its results."""
        return call_on_host(function, args, kwargs, Exchange(), effects=True)

    def give(self, raw: object, private: bool) -> Any:
        """Return a value as user code gets it. A `private` one is safe from later writes."""
        if isinstance(raw, numpy.ndarray):
            return read_only(raw.copy(order="K") if private else raw)
        return raw

    def count(self, name: str) -> None:
        """Count a call among those of this kind's engine."""
        scopes.current().policy.stats.calls[self.engine_name][name] += 1

    def take(self, x: object, name: str) -> Any:
        """Return a value from the code of the operator `name` as one that the user holds no reference to."""
        if tape.is_tracked(x):
            raise not_an_argument(name)
        copied = from_other_library(x)
        if copied is not None:
            count_move(self.engine_name, HOST, copied.nbytes)
            return copied
        return host_copy(x)

    def take_gradient(self, x: object, name: str, shape: Shape) -> Any:
        """Like `take`, for the gradient of an argument of this shape. The result is always an array."""
        return numpy.asarray(self.take(x, name))


class MXNetKind(NumPyKind):
    """Those of `customop('mxnet')`. `mxnet.nd` has no 0-d arrays, so scalars have shape (1,) there."""

    engine_name = "MXNet"

    def give(self, raw: object, private: bool) -> Any:
        if not isinstance(raw, (numpy.ndarray, numpy.floating)):
            return raw
        if raw.dtype.name not in _MXNET_DTYPES or not raw.size:
            raise TypeError(
                f"mxnet.nd cannot hold an array of dtype {raw.dtype} and shape {raw.shape}. Convert it, or use "
                "customop('numpy')."
            )
        scope = scopes.current()
        in_force = scope.engine is not None and scope.engine.name == self.engine_name
        engine: Any = scope.engine if in_force else mxnet_engine(scopes.Device("cpu", 0))
        count_move(HOST, self.engine_name, raw.nbytes)
        return engine.upload(numpy.atleast_1d(raw)).as_nd_ndarray()

    def take_gradient(self, x: object, name: str, shape: Shape) -> Any:
        gradient = super().take_gradient(x, name, shape)
        return gradient.reshape(()) if (gradient.shape, shape) == ((1,), ()) else gradient


class CuPyKind(NumPyKind):
    """Those of `customop('cupy')`, which bypass the host. CuPy has no read-only arrays, so both ways copy."""

    engine_name = "CuPy"

    def _engine(self) -> Any:
        device = scopes.current().device
        return cupy_engine(device if device.kind == "gpu" else scopes.Device("gpu", 0))

    def run(self, function: Function, args: Args, kwargs: Kwargs) -> Any:
        engine, observer = self._engine(), scopes.current().observer
        if observer is not None:
            observer.abandon("it calls a CuPy operator, whose data would have to leave the card")
        with engine.card():
            return function(*args, **kwargs)

    def give(self, raw: object, private: bool) -> Any:
        engine = self._engine()
        if type(raw) is Array or type(raw) is Scalar:
            return on_engine(raw, engine).copy(order="C")
        raw = host(raw)
        return upload(engine, numpy.asarray(raw)) if isinstance(raw, (numpy.ndarray, numpy.inexact)) else raw

    def take(self, x: Any, name: str) -> Any:
        engine = self._engine()
        if not isinstance(x, engine.xp.ndarray):
            x = super().take(x, name)
            return own(x) if isinstance(x, (numpy.ndarray, numpy.number, numpy.bool_)) else x
        root = numpy.empty(x.shape, x.dtype)
        storage = Storage(root)
        storage.written_on(engine, engine.pack(x.copy(order="C"), layout.axis_order(root.strides)))
        return over(root, storage, Array if root.ndim else Scalar)

    def take_gradient(self, x: object, name: str, shape: Shape) -> Any:
        gradient = self.take(x, name)
        return gradient if isinstance(gradient, Stored) else own(numpy.array(gradient))
