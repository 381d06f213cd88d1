"""The base of models: named parameters, a forward pass, a loss, and a file format."""

from __future__ import annotations

import os
from collections.abc import Callable, Container, Mapping
from typing import TYPE_CHECKING, Any, Self

import numpy

import minipy.numpy as np
from minipy.nn import _hdf5
from minipy.nn._errors import SetupError

if TYPE_CHECKING:
    from minipy.array.types import ArrayLike, ShapeLike
    from minipy.nn.io import DataBatch

__all__ = ["ModelBase"]

_PARAM, _AUX = "param_", "aux_param_"


class ModelBase:
    """A model. Subclasses declare parameters in `__init__`, and define `forward` and `loss`.

    `params` holds what is trained and `aux_params` other state, such as running means. `Solver.init` or `load`
    fills them, following `param_configs` and `aux_param_configs`.
    """

    def __init__(self) -> None:
        self.params: dict[str, Any] = {}
        self.param_configs: dict[str, dict[str, Any]] = {}
        self.aux_params: dict[str, Any] = {}
        self.aux_param_configs: dict[str, Any] = {}

    def add_param(self, name: str, shape: ShapeLike, **kwargs: Any) -> Self:
        """Declare a parameter, perhaps with its own `init_rule` and `init_config`, and return the model."""
        return self.add_params({name: {"shape": shape, **kwargs}})

    def add_params(self, param_dict: Mapping[str, Mapping[str, Any]]) -> Self:
        """Declare parameters from `{name: {'shape': shape, ...}}`, and return the model."""
        for name, config in param_dict.items():
            if name in self.param_configs:
                raise SetupError(f"The model already has a parameter {name!r}.")
            if "shape" not in config:
                raise SetupError(f"The parameter {name!r} needs a 'shape'.")
        self.param_configs.update({name: dict(config) for name, config in param_dict.items()})
        return self

    def add_aux_param(self, name: str, value: ArrayLike | None) -> Self:
        """Declare state that is saved and not trained, with its first value or `None`, and return the model."""
        if name in self.aux_param_configs:
            raise SetupError(f"The model already has an auxiliary parameter {name!r}.")
        self.aux_param_configs[name] = value
        return self

    def forward(self, X: Any, mode: str) -> Any:
        """Return the prediction for the inputs `X`. `mode` is `'train'` or `'test'`."""
        raise NotImplementedError(f"{type(self).__name__} must define forward(X, mode) or forward_batch(batch, mode).")

    def loss(self, predict: Any, y: Any) -> Any:
        """Return the loss of a prediction, given the labels `y`."""
        raise NotImplementedError(f"{type(self).__name__} must define loss(predict, y) or loss_batch(batch, outputs).")

    def forward_batch(self, batch: DataBatch, mode: str) -> Any:
        """Call `forward` with a batch's first input. Override it to use several."""
        return self.forward(batch.data[0], mode)

    def loss_batch(self, batch: DataBatch, forward_outputs: Any) -> Any:
        """Call `loss` with a batch's first label, or `None` if it has none. Override it to use several."""
        return self.loss(forward_outputs, batch.label[0] if batch.label else None)

    def save(self, prefix: str | os.PathLike[str]) -> None:
        """Write the parameters to the HDF5 file `<prefix>.params`, atomically. Values that are `None` are left out."""
        missing = [name for name in self.param_configs if self.params.get(name) is None]
        if missing:
            raise ValueError(f"Cannot save: {_listed(missing)} not initialised. Call the solver's init(), or load().")
        datasets = self._datasets()
        if not datasets:
            raise ValueError("Cannot save: the model has no parameters yet. Layers make theirs in their first call.")
        _hdf5.write(f"{os.fspath(prefix)}.params", datasets)

    def load(self, prefix: str | os.PathLike[str]) -> None:
        """Read `<prefix>.params`, before or after initialisation. After an error the model is as it was.

        Arrays that the model holds are overwritten in place, and keep their dtype. The file must have the model's
        names and shapes; a model that has not declared or made any parameter takes all that the file has.
        """
        path = f"{os.fspath(prefix)}.params"
        self._prepare_load(_hdf5.read(path)[0], path)()

    def _own_update_configs(self) -> dict[str, dict[str, Any]]:
        """Return the optimiser's settings that parameters bring with them, `update_rule` among them."""
        return {}

    def _datasets(self) -> dict[str, Any]:
        """Return the values to save, by their names in a file."""
        groups = {_PARAM: self.params, _AUX: {**self.aux_param_configs, **self.aux_params}}
        return {f"{kind}{name}": x for kind, values in groups.items() for name, x in values.items() if x is not None}

    def _prepare_load(self, datasets: Mapping[str, numpy.ndarray], path: str) -> Callable[[], None]:
        """Check all of a file's arrays against the model, and return the function that stores them."""
        foreign = [name for name in datasets if not name.startswith((_PARAM, _AUX))]
        if foreign or not datasets:
            cause = f"{_listed(foreign)} not named param_* or aux_param_*" if foreign else "it holds no arrays"
            raise ValueError(f"Cannot load {path}: it is not a model's file, since {cause}.")
        params, aux = (
            {name.removeprefix(kind): x for name, x in datasets.items() if name.startswith(kind)}
            for kind in (_PARAM, _AUX)
        )
        shapes = {name: config.get("shape") for name, config in self.param_configs.items()}
        shapes |= {name: np.shape(x) for name, x in self.params.items() if x is not None}
        # State that starts as None has no shape of its own, and a file from before its first use lacks it.
        unset = [name for name, x in {**self.aux_params, **self.aux_param_configs}.items() if x is None]
        known = {**self.aux_param_configs, **self.aux_params}
        aux_shapes = {name: None if x is None else np.shape(x) for name, x in known.items()}
        problems = [
            *_mismatches("parameter", params, shapes, self.params, (), open_ended=not shapes),
            *_mismatches("auxiliary parameter", aux, aux_shapes, known, unset, open_ended=not shapes),
        ]
        if problems:
            more = f"; and {len(problems) - 5} more" if len(problems) > 5 else ""
            raise ValueError(f"Cannot load {path}: {'; '.join(problems[:5])}{more}.")
        # Converted now, since a cast can raise, and in the model's order, since HDF5 sorts names.
        steps = [(self.params, name, _like(params[name], self.params.get(name))) for name in {**shapes, **params}]
        steps += [
            (self.aux_params, name, _like(aux[name], known.get(name)) if name in aux else None)
            for name in {**known, **aux}
        ]

        def store() -> None:
            for held, name, value in steps:
                if value is not None and _is_writable(held.get(name)):
                    held[name][...] = value
                else:
                    held[name] = value

        return store


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - 3} more" if len(names) > 3 else ""
    return ", ".join(map(repr, names[:3])) + more + (" is" if len(names) == 1 else " are")


def _is_writable(x: object) -> bool:
    return isinstance(x, np.ndarray) and x.flags.writeable


def _like(value: numpy.ndarray, held: object) -> Any:
    """Return a file's array as the kind of value that the model holds."""
    if type(held) in (bool, int, float, complex):
        return value.item()
    return np.array(value, dtype=held.dtype if isinstance(held, np.ndarray) else None)


def _mismatches(
    kind: str,
    found: Mapping[str, numpy.ndarray],
    shapes: Mapping[str, Any],
    held: Mapping[str, Any],
    optional: Container[str],
    open_ended: bool,
) -> list[str]:
    """Describe each way in which a file's arrays differ from the model's. A shape of `None` admits any."""
    problems = [f"it lacks the {kind} {name!r}" for name in shapes if name not in found and name not in optional]
    for name, value in found.items():
        shape, old = shapes.get(name), held.get(name)
        if name not in shapes and not open_ended:
            problems.append(f"the model has no {kind} {name!r}")
        elif shape is not None and value.shape != (shape := tuple(numpy.atleast_1d(shape).tolist())):
            problems.append(f"the {kind} {name!r} has shape {value.shape} in the file and {shape} in the model")
        elif isinstance(old, np.ndarray) and not numpy.can_cast(value.dtype, old.dtype, "same_kind"):
            problems.append(f"the {kind} {name!r} is {value.dtype} in the file and {old.dtype} in the model")
    return problems
