"""How values cross into and out of operators on the raw arrays of NumPy, MXNet and CuPy."""

from collections.abc import Callable
from typing import Any

import numpy

from minipy.array.storage import Storage, count_move, upload
from minipy.array.values import Array, Scalar, Stored, from_other_library, host, over, own, read_only
from minipy.autodiff import tape
from minipy.autodiff.host_call import Exchange, call_on_host
from minipy.basics import layout
from minipy.custom.definitions import not_an_argument
from minipy.dispatch import scope as scopes
from minipy.dispatch.stats import HOST
from minipy.engines import cupy_engine, mxnet_engine

__all__: list[str] = []

_MXNET_DTYPES = ("float16", "float32", "float64", "bool", "int8", "uint8", "int32", "int64")


def host_copy(x: Any) -> Any:
    """Return an array as a NumPy array of its own, a number as a NumPy scalar, and anything else as it is."""
    x = host(x)
    if isinstance(x, numpy.ndarray):
        return numpy.array(x, order="K")
    return numpy.asarray(x)[()] if isinstance(x, (int, float, complex)) else x


class NumPyKind:
    """The crossings of a `customop('numpy')`."""

    engine_name = HOST

    def run(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Call a function that applies `give` to its arguments and `take` to its results."""
        return call_on_host(function, args, kwargs, Exchange(), effects=True)

    def give(self, raw: Any, private: bool) -> Any:
        """Return a value as user code gets it. A `private` one is safe from later writes."""
        if isinstance(raw, numpy.ndarray):
            return read_only(raw.copy(order="K") if private else raw)
        return raw

    def take(self, x: Any) -> Any:
        """Return a value from user code as one that the user holds no reference to."""
        if tape.is_tracked(x):
            raise not_an_argument()
        copied = from_other_library(x)
        if copied is not None:
            count_move(self.engine_name, HOST, copied.nbytes)
            return copied
        return host_copy(x)

    def take_gradient(self, x: Any, shape: tuple[int, ...]) -> Any:
        """Like `take`, for the gradient of an argument of this shape. The result is always an array."""
        return numpy.asarray(self.take(x))


class MXNetKind(NumPyKind):
    """Those of `customop('mxnet')`. `mxnet.nd` has no 0-d arrays, so scalars have shape (1,) there."""

    engine_name = "MXNet"

    def give(self, raw: Any, private: bool) -> Any:
        if not isinstance(raw, (numpy.ndarray, numpy.floating)):
            return raw
        if raw.dtype.name not in _MXNET_DTYPES or not raw.size:
            raise TypeError(
                f"mxnet.nd cannot hold an array of dtype {raw.dtype} and shape {raw.shape}. Convert it, or use "
                "customop('numpy')."
            )
        scope = scopes.current()
        on_engine = scope.engine is not None and scope.engine.name == self.engine_name
        engine: Any = scope.engine if on_engine else mxnet_engine(scopes.Device("cpu", 0))
        count_move(HOST, self.engine_name, raw.nbytes)
        return engine.upload(numpy.atleast_1d(raw)).as_nd_ndarray()

    def take_gradient(self, x: Any, shape: tuple[int, ...]) -> Any:
        gradient = super().take_gradient(x, shape)
        return gradient.reshape(()) if (gradient.shape, shape) == ((1,), ()) else gradient


class CuPyKind(NumPyKind):
    """Those of `customop('cupy')`, which bypass the host. CuPy has no read-only arrays, so both ways copy."""

    engine_name = "CuPy"

    def _engine(self) -> Any:
        device = scopes.current().device
        return cupy_engine(device if device.kind == "gpu" else scopes.Device("gpu", 0))

    def run(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        engine, observer = self._engine(), scopes.current().observer
        if observer is not None:
            observer.abandon("it calls a CuPy operator, whose data would have to leave the card")
        with engine.card():
            return function(*args, **kwargs)

    def give(self, raw: Any, private: bool) -> Any:
        engine = self._engine()
        if type(raw) in (Array, Scalar):
            return raw._storage.view(engine, raw._raw).copy(order="C")
        raw = host(raw)
        return upload(engine, numpy.asarray(raw)) if isinstance(raw, (numpy.ndarray, numpy.inexact)) else raw

    def take(self, x: Any) -> Any:
        engine = self._engine()
        if not isinstance(x, engine.xp.ndarray):
            x = super().take(x)
            return own(x) if isinstance(x, (numpy.ndarray, numpy.number, numpy.bool_)) else x
        root = numpy.empty(x.shape, x.dtype)
        storage = Storage(root)
        storage.written_on(engine, engine.pack(x.copy(order="C"), layout.axis_order(root.strides)))
        return over(root, storage, Array if root.ndim else Scalar)

    def take_gradient(self, x: Any, shape: tuple[int, ...]) -> Any:
        gradient = self.take(x)
        return gradient if isinstance(gradient, Stored) else own(numpy.array(gradient))
