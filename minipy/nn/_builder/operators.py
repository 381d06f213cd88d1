"""MXNet's common operators as layers, with its keywords, defaults and layouts, but computed by minipy.

Keywords that only tune MXNet's speed (`workspace`, `cudnn_tune`, `cudnn_off`, `sparse_grad`) have no effect.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy

import minipy
import minipy.numpy as np
from minipy import ops
from minipy.nn._builder.layer import Configs, Shape
from minipy.nn._builder.module import numbered
from minipy.nn._builder.simple import rows
from minipy.nn._builder.symbolic import Operator

if TYPE_CHECKING:
    from minipy.array import Array
    from minipy.array.types import AnyArray, DTypeLike

    PerAxis = int | Sequence[int]


def positive(name: str, value: Any) -> int:
    if not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an integer, not {value!r}.")
    if value < 1:
        raise ValueError(f"{name} must be at least 1, not {value}.")
    return operator.index(value)


def floating(x: AnyArray, like: AnyArray) -> AnyArray:
    """Return integer data in the dtype of the parameter `like`, which NumPy would widen to float64."""
    return x if x.dtype.kind in "fc" else x.astype(like.dtype)


def _or(value: PerAxis | None, default: int) -> PerAxis:
    """Return `default` for MXNet's ways to leave out a tuple."""
    return default if value is None or numpy.size(value) == 0 else value


def _check_layout(layout: str | None) -> None:
    if layout not in (None, "NCW", "NCHW", "NCDHW"):
        raise ValueError(f"layout must have the channels first ('NCW', 'NCHW' or 'NCDHW'), not {layout!r}.")


class FullyConnected(Operator):
    """`x @ weight.T + bias`, with a weight of shape `(num_hidden, inputs)`.

    The inputs are all axes after the first, or the last alone if `flatten` is false.
    """

    def __init__(
        self,
        num_hidden: int,
        *,
        no_bias: bool = False,
        flatten: bool = True,
        name: str | None = None,
        init_configs: Configs = None,
        update_configs: Configs = None,
    ) -> None:
        self._num_hidden, self._flatten = positive("num_hidden", num_hidden), flatten
        stem = name or numbered("fullyconnected")
        super().__init__([f"{stem}_weight"] if no_bias else [f"{stem}_weight", f"{stem}_bias"])
        self._configure(init_configs, update_configs)

    def param_shapes(self, data: Shape) -> dict[str, Shape]:
        weight = (self._num_hidden, math.prod(data[1:]) if self._flatten else data[-1])
        return dict(zip(self._param_names, (weight, weight[:1]), strict=False))

    def forward(self, data: AnyArray) -> AnyArray:
        weight, *bias = self._get_params(*self._param_names)
        x = floating(rows(data) if self._flatten else data, weight)
        if x.shape[-1] != weight.shape[1]:
            raise ValueError(f"{self.name} takes {weight.shape[1]} inputs a row, but the data has shape {data.shape}.")
        return x @ weight.T + bias[0] if bias else x @ weight.T


class Convolution(Operator):
    """A bank of filters `(num_filter, channels / num_group, *kernel)` slid over data `(batch, channels, *size)`."""

    def __init__(
        self,
        *,
        kernel: PerAxis,
        num_filter: int,
        stride: PerAxis | None = None,
        dilate: PerAxis | None = None,
        pad: PerAxis | None = None,
        num_group: int = 1,
        no_bias: bool = False,
        layout: str | None = None,
        workspace: int = 1024,
        cudnn_tune: str | None = None,
        cudnn_off: bool = False,
        name: str | None = None,
        init_configs: Configs = None,
        update_configs: Configs = None,
    ) -> None:
        _check_layout(layout)
        self._kernel, self._num_filter = kernel, positive("num_filter", num_filter)
        self._options = (_or(stride, 1), _or(pad, 0), _or(dilate, 1), positive("num_group", num_group))
        stem = name or numbered("convolution")
        super().__init__([f"{stem}_weight"] if no_bias else [f"{stem}_weight", f"{stem}_bias"])
        self._configure(init_configs, update_configs)

    def param_shapes(self, data: Shape) -> dict[str, Shape]:
        kernel = tuple(self._kernel) if numpy.iterable(self._kernel) else (self._kernel,) * max(len(data) - 2, 1)
        groups = self._options[-1]
        if len(data) != len(kernel) + 2:
            raise ValueError(f"A kernel {kernel} needs data (batch, channels, {len(kernel)} spatial axes), not {data}.")
        if data[1] % groups or self._num_filter % groups:
            raise ValueError(f"num_group={groups} must divide the {data[1]} channels and {self._num_filter} filters.")
        weight = (self._num_filter, data[1] // groups, *kernel)
        return dict(zip(self._param_names, (weight, weight[:1]), strict=False))

    def forward(self, data: AnyArray) -> AnyArray:
        weight, *bias = self._get_params(*self._param_names)
        return ops.convolution(floating(data, weight), weight, bias[0] if bias else None, *self._options)


class Pooling(Operator):
    """The `"max"`, `"avg"`, `"sum"` or `"lp"` norm of each window. The stride defaults to 1, not to the kernel."""

    def __init__(
        self,
        *,
        kernel: PerAxis | None = None,
        pool_type: str = "max",
        global_pool: bool = False,
        pooling_convention: str = "valid",
        stride: PerAxis | None = None,
        pad: PerAxis | None = None,
        p_value: int | None = None,
        count_include_pad: bool | None = None,
        layout: str | None = None,
        cudnn_off: bool = False,
        name: str | None = None,
        init_configs: Configs = None,
        update_configs: Configs = None,
    ) -> None:
        _check_layout(layout)
        if pool_type not in ("max", "avg", "sum", "lp"):
            raise ValueError(f"pool_type must be 'max', 'avg', 'sum' or 'lp', not {pool_type!r}.")
        if pooling_convention not in ("valid", "full"):
            raise ValueError(f"pooling_convention must be 'valid' or 'full', not {pooling_convention!r}.")
        if not global_pool and not _or(kernel, 0):
            raise ValueError("Pooling needs a kernel, or global_pool=True.")
        self._power = positive("p_value", p_value) if pool_type == "lp" else None
        self._options: dict[str, Any] = {"kind": "sum" if pool_type == "lp" else pool_type}
        if not global_pool:
            self._options.update(kernel=kernel, stride=_or(stride, 1), padding=_or(pad, 0))
            self._options.update(convention=pooling_convention, count_include_pad=count_include_pad in (None, True))
        super().__init__()
        self._configure(init_configs, update_configs)

    def forward(self, data: AnyArray) -> AnyArray:
        if self._power is None:
            return ops.pooling(data, **self._options)
        return ops.pooling(np.abs(data) ** self._power, **self._options) ** (1 / self._power)


class BatchNorm(Operator):
    """Each channel, along `axis`, scaled to zero mean and unit variance, then times `gamma` plus `beta`.

    Training uses the batch's statistics, and blends them into the moving ones that inference uses. With
    `fix_gamma`, the default, `gamma` counts as 1. With `use_global_stats`, training is as inference.
    """

    def __init__(
        self,
        *,
        eps: float = 1e-3,
        momentum: float = 0.9,
        fix_gamma: bool = True,
        use_global_stats: bool = False,
        axis: int = 1,
        cudnn_off: bool = False,
        name: str | None = None,
        init_configs: Configs = None,
        update_configs: Configs = None,
    ) -> None:
        self._eps, self._momentum, self._axis = float(eps), float(momentum), operator.index(axis)
        self._fix_gamma, self._use_global_stats = fix_gamma, use_global_stats
        stem = name or numbered("batchnorm")
        super().__init__((f"{stem}_gamma", f"{stem}_beta"), (f"{stem}_moving_mean", f"{stem}_moving_var"))
        self._configure(init_configs, update_configs)

    def _channels(self, data: Shape) -> int:
        if not -len(data) <= self._axis < len(data):
            raise ValueError(f"BatchNorm's channels are along axis {self._axis}, which data of shape {data} lacks.")
        return data[self._axis]

    def param_shapes(self, data: Shape) -> dict[str, Shape]:
        return dict.fromkeys(self._param_names, (self._channels(data),))

    def aux_param_shapes(self, data: Shape) -> dict[str, Shape]:
        return dict.fromkeys(self._aux_param_names, (self._channels(data),))

    def forward(self, data: AnyArray) -> AnyArray:
        gamma, beta = self._get_params(*self._param_names)
        moving_mean, moving_var = self._get_aux_params(*self._aux_param_names)
        if self._channels(data.shape) != len(beta):
            raise ValueError(f"{self.name} has {len(beta)} channels, but the data has shape {data.shape}.")
        x, axis = floating(data, beta), self._axis % data.ndim
        others = tuple(k for k in range(x.ndim) if k != axis)
        shape = [len(beta) if k == axis else 1 for k in range(x.ndim)]
        if self._mode == "training" and not self._use_global_stats:
            mean = x.mean(axis=others)
            centred = x - mean.reshape(shape)
            variance = (centred * centred).mean(axis=others)
            for moving, batch in ((moving_mean, mean), (moving_var, variance)):
                moving[...] = self._momentum * moving + (1 - self._momentum) * minipy.stop_gradient(batch)
        else:
            centred, variance = x - moving_mean.reshape(shape), moving_var
        scale = (1 if self._fix_gamma else gamma) / np.sqrt(variance + self._eps)
        return centred * scale.reshape(shape) + beta.reshape(shape)


class Embedding(Operator):
    """The rows of a weight `(input_dim, output_dim)` that the data names. The indices may be whole floats."""

    def __init__(
        self,
        input_dim: int,
        output_dim: int,
        *,
        dtype: DTypeLike = "float32",
        sparse_grad: bool = False,
        name: str | None = None,
        init_configs: Configs = None,
        update_configs: Configs = None,
    ) -> None:
        self._shape = (positive("input_dim", input_dim), positive("output_dim", output_dim))
        self._dtype = numpy.dtype(dtype)
        super().__init__([f"{name or numbered('embedding')}_weight"])
        self._configure(init_configs, update_configs)

    def param_shapes(self, data: Shape | None = None) -> dict[str, Shape]:
        return {self._param_names[0]: self._shape}

    def _param_dtype(self, inputs: list[Array]) -> DTypeLike:
        return self._dtype

    def forward(self, data: AnyArray) -> AnyArray:
        weight, data = self._get_param(self._param_names[0]), np.asarray(data)
        index = data.astype(numpy.intp)
        # Bad indices are sent out of bounds, since a branch on the values would be a guard under `jit`.
        index = np.where((index < 0) | (index != data), len(weight), index)
        try:
            return weight[index]
        except IndexError:
            raise IndexError(f"The indices of {self.name} must be whole numbers from 0 to {len(weight) - 1}.") from None
