"""Activations, dropout, changes of shape, and a bare parameter."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy

import minipy.numpy as np
from minipy.nn import layers
from minipy.nn._builder.layer import Configs, Layer, Shape

if TYPE_CHECKING:
    from minipy.array import Array
    from minipy.array.types import AnyArray, DTypeLike, ShapeLike


def _as_shape(shape: Any) -> Shape:
    return tuple(shape) if numpy.iterable(shape) else (shape,)


def rows(x: AnyArray) -> AnyArray:
    """Return `x` with all axes after the first as one."""
    return x if x.ndim == 2 else x.reshape(len(x), math.prod(x.shape[1:]))


class _WithoutParams(Layer):
    def __init__(self, name: str | None = None) -> None:
        super().__init__(name=name)


class Identity(_WithoutParams):
    """The input itself."""

    _module_name = "identity"

    def forward(self, X: AnyArray) -> AnyArray:
        return X


class ReLU(_WithoutParams):
    """`max(0, x)`."""

    _module_name = "ReLU"

    def forward(self, X: AnyArray, *_: object) -> AnyArray:
        return layers.relu(X)


class Logistic(_WithoutParams):
    """`1 / (1 + exp(-x))`."""

    _module_name = "logistic"

    def forward(self, X: AnyArray, *_: object) -> AnyArray:
        return layers.sigmoid(X)


class Tanh(_WithoutParams):
    """The hyperbolic tangent."""

    _module_name = "tanh"

    def forward(self, X: AnyArray, *_: object) -> AnyArray:
        return np.tanh(X)


class Dropout(_WithoutParams):
    """In training, each element is zeroed with probability `p`. In inference, all are multiplied by `1 - p`."""

    _module_name = "dropout"

    def __init__(self, p: float, name: str | None = None) -> None:
        if not 0 <= p <= 1:
            raise ValueError(f"p is the probability of dropping an element, from 0 to 1, not {p!r}.")
        super().__init__(name)
        self._p = p

    def forward(self, data: AnyArray) -> AnyArray:
        return layers.dropout(data, self._p, "train" if self._mode == "training" else "test")


class Reshape(_WithoutParams):
    """The whole array in a new shape."""

    _module_name = "reshape"

    def __init__(self, shape: ShapeLike, name: str | None = None) -> None:
        super().__init__(name)
        self._shape = _as_shape(shape)

    def forward(self, X: AnyArray, *_: object) -> AnyArray:
        return np.reshape(X, self._shape)


class BatchReshape(Reshape):
    """Each row of a batch in a new shape."""

    _module_name = "batch_reshape"

    def forward(self, X: AnyArray, *_: object) -> AnyArray:
        return np.reshape(X, (len(X), *self._shape))


class Flatten(_WithoutParams):
    """The whole array as a vector."""

    _module_name = "flatten"

    def forward(self, X: AnyArray) -> AnyArray:
        return np.reshape(X, -1)


class BatchFlatten(Flatten):
    """Each row of a batch as a vector."""

    def forward(self, X: AnyArray) -> AnyArray:
        return rows(X)


class Variable(Layer):
    """A parameter on its own, zero unless configured. Call it with no input to get its value."""

    _module_name = "variable"
    variable: str

    def __init__(
        self,
        shape: ShapeLike,
        init_configs: Configs = None,
        update_configs: Configs = None,
        name: str | None = None,
        *,
        dtype: DTypeLike = "float32",
    ) -> None:
        super().__init__(("variable",), name=name)
        self._shape, self._dtype = _as_shape(shape), numpy.dtype(dtype)
        self._register_init_configs(init_configs)
        self._register_update_configs(update_configs)

    def param_shapes(self) -> dict[str, Shape]:
        return {self.variable: self._shape}

    def _param_dtype(self, inputs: list[Array]) -> DTypeLike:
        return self._dtype

    def forward(self) -> AnyArray:
        return self._get_param(self.variable)
