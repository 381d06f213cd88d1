"""Single steps of recurrent networks."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy

import minipy.numpy as np
from minipy.nn import layers
from minipy.nn._builder.layer import Configs, Shape
from minipy.nn._builder.module import numbered
from minipy.nn._builder.operators import floating, positive
from minipy.nn._builder.simple import rows
from minipy.nn._builder.symbolic import Operator

if TYPE_CHECKING:
    from minipy.array.types import AnyArray

_ACTIVATIONS: dict[str, Callable[[AnyArray], AnyArray]] = {
    "relu": layers.relu,
    "sigmoid": layers.sigmoid,
    "softrelu": lambda x: numpy.logaddexp(x, 0),
    "tanh": np.tanh,
}


def _identity(shape: Shape) -> AnyArray:
    return np.eye(*shape)


class _Cell(Operator):
    """Two dense maps, of the data and of the hidden state. The second has the bias."""

    _gates: int

    def __init__(self, num_hidden: int, act_type: str, hidden_stem: str | None, name: str | None) -> None:
        if act_type not in _ACTIVATIONS:
            raise ValueError(f"act_type must be one of {', '.join(_ACTIVATIONS)}; not {act_type!r}.")
        self._num_hidden, self._act_type = positive("num_hidden", num_hidden), act_type
        first, second = numbered("fullyconnected"), hidden_stem or numbered("fullyconnected")
        super().__init__((f"{first}_weight", f"{second}_weight", f"{second}_bias"), name=name)

    def param_shapes(self, data: Shape, *states: Shape, **named_states: Shape) -> dict[str, Shape]:
        width = self._gates * self._num_hidden
        shapes = (width, math.prod(data[1:])), (width, self._num_hidden), (width,)
        return dict(zip(self._param_names, shapes, strict=True))

    def _state(self, role: str, state: AnyArray, data: AnyArray) -> AnyArray:
        if state.shape != (len(data), self._num_hidden):
            raise ValueError(f"The {role} state must have shape {(len(data), self._num_hidden)}, not {state.shape}.")
        return state

    def _sums(self, data: AnyArray, hidden: AnyArray | None) -> AnyArray:
        of_data, of_hidden, bias = self._get_params(*self._param_names)
        sums = floating(rows(data), of_data) @ of_data.T + bias
        return sums if hidden is None else sums + self._state("hidden", hidden, data) @ of_hidden.T


class RNN(_Cell):
    """One step of an Elman network: `(data, hidden) -> hidden`. `None` is zeros. `HH_weight` starts as the identity."""

    _gates = 1

    def __init__(
        self,
        num_hidden: int,
        act_type: str = "tanh",
        *,
        name: str | None = None,
        init_configs: Configs = None,
        update_configs: Configs = None,
    ) -> None:
        super().__init__(num_hidden, act_type, "HH", name)
        self._register_init_configs({"HH_weight": {"init_rule": "custom", "function": _identity}})
        self._configure(init_configs, update_configs)

    def forward(self, data: AnyArray, hidden: AnyArray | None = None) -> AnyArray:
        return _ACTIVATIONS[self._act_type](self._sums(data, hidden))


class LSTM(_Cell):
    """One step of an LSTM: `(data, hidden, cell) -> (hidden, cell)`. `None` is zeros.

    The gates are in the order input, forget, output, candidate. `act_type` acts on the cell as it is output.
    """

    _gates = 4

    def __init__(
        self,
        num_hidden: int,
        act_type: str = "tanh",
        *,
        name: str | None = None,
        init_configs: Configs = None,
        update_configs: Configs = None,
    ) -> None:
        super().__init__(num_hidden, act_type, None, name)
        self._configure(init_configs, update_configs)

    def forward(
        self, data: AnyArray, hidden: AnyArray | None = None, cell: AnyArray | None = None
    ) -> tuple[AnyArray, AnyArray]:
        sums, n = self._sums(data, hidden), self._num_hidden
        gates = layers.sigmoid(sums[:, : 3 * n])
        added = gates[:, :n] * np.tanh(sums[:, 3 * n :])
        cell = added if cell is None else gates[:, n : 2 * n] * self._state("cell", cell, data) + added
        return gates[:, 2 * n :] * _ACTIVATIONS[self._act_type](cell), cell
