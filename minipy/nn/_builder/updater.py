"""Steps of the optimisers in `minipy.nn.optim` for a model's parameters."""

from __future__ import annotations

import copy
from collections.abc import ItemsView, Iterator, KeysView, Mapping, ValuesView
from typing import TYPE_CHECKING, Any

import numpy

from minipy.nn import optim
from minipy.nn._builder.model import Model
from minipy.nn._builder.parts import store_of
from minipy.nn._lookup import function_in

if TYPE_CHECKING:
    from minipy.array.types import ArrayLike

Config = dict[str, Any]


class _Settings:
    """One parameter's config, with its keys as attributes."""

    def __init__(self, config: Config) -> None:
        self.__dict__ = config

    def __repr__(self) -> str:
        return repr(vars(self))


class Updater:
    """An optimiser with a config for each parameter of `model`.

    Each starts as the layer's update config, overridden by the keywords: `update_rule` (a function or a name in
    `minipy.nn.optim`; `"sgd"` by default), `learning_rate` and whatever else the rule reads. An attribute of the
    updater sets a key in all configs, or reads their common value; one of `updater[name]` is that parameter's.
    """

    _model: Model
    _general: Config
    _configs: dict[str, Config]

    def __init__(self, model: Model, **kwargs: Any) -> None:
        vars(self).update(_model=model, _general={}, _configs={})
        for key, value in kwargs.items():
            setattr(self, key, value)

    def __call__(self, grad_dict: Mapping[str, ArrayLike]) -> None:
        """Replace each parameter that `grad_dict` names with its value after one step."""
        configs, params = self._current(), self._model.params
        if unknown := [name for name in grad_dict if name not in params]:
            raise KeyError(f"{unknown[0]!r} is no parameter of the model. Take it out of the gradients.")
        rules = {
            name: function_in(optim, configs[name].get("update_rule", "sgd"), "update_rule")
            for name in grad_dict
            if name in configs  # the others belong to a model that this one is nested in
        }
        for name, rule in rules.items():
            params[name], config = rule(params[name], grad_dict[name], configs[name])
            configs[name].update(config)

    def __getattr__(self, key: str) -> Any:
        if key.startswith("_"):
            raise AttributeError(key)
        values = [config[key] for config in self._current().values() if key in config]
        if not values and key not in self._general:
            raise AttributeError(f"No parameter's update config has {key!r}.")
        first = values[0] if values else self._general[key]
        if not all(value is first or numpy.array_equal(value, first) for value in values):
            raise ValueError(f"The parameters differ in {key}. Read updater[name].{key}.")
        return first

    def __setattr__(self, key: str, value: Any) -> None:
        if key == "update_rule":
            function_in(optim, value, key)
        for config in (self._general, *self._current().values()):
            config[key] = value

    def __getitem__(self, name: str) -> Any:
        return _Settings(self._config(name))

    def __setitem__(self, name: str, config: Mapping[str, Any]) -> None:
        self._config(name)
        self._configs[name] = copy.deepcopy(dict(config))

    def __iter__(self) -> Iterator[str]:
        return iter(self._current())

    def keys(self) -> KeysView[str]:
        return self._current().keys()

    def values(self) -> ValuesView[Config]:
        return self._current().values()

    def items(self) -> ItemsView[str, Config]:
        return self._current().items()

    def _config(self, name: str) -> Config:
        if name not in self._current():
            raise KeyError(f"{name!r} is no parameter of the model, which has {list(self._configs)}.")
        return self._configs[name]

    def _current(self) -> dict[str, Config]:
        """Return the configs, with one for each parameter that the model has gained since the last look."""
        defaults = self._model._own_update_configs()
        of_layers = store_of(self._model).layers
        for name in [*defaults, *(name for name in self._model.params if name not in of_layers)]:
            if name not in self._configs:
                self._configs[name] = copy.deepcopy(defaults.get(name, {})) | self._general
        return self._configs
