"""Layers: modules with parameters, which are made at the first call."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy

import minipy.numpy as np
from minipy.array import Array
from minipy.nn import init
from minipy.nn._builder.module import Module
from minipy.nn._builder.parts import Store, current_pass, enrol, own_array, store_of
from minipy.nn._lookup import function_in

if TYPE_CHECKING:
    from minipy.array.types import Args, ArrayLike, DTypeLike, Kwargs
    from minipy.nn._builder.model import Model

Shape = tuple[int, ...]
Configs = Mapping[Any, Any] | None


def _default_init(local: str) -> dict[str, Any]:
    if "weight" in local:
        return {"init_rule": "xavier"}
    return {"init_rule": "constant", "value": int("gamma" in local or "moving_var" in local)}


def _local_names(names: Iterable[str] | None) -> tuple[str, ...]:
    if isinstance(names, str):
        raise TypeError(f"A layer takes a tuple of parameter names, such as ({names!r},), not a string.")
    return tuple(names or ())


class Layer(Module):
    """A module with parameters.

    `params` and `aux_params` are local names. The model knows each as `<layer name>_<local name>`, which is the
    attribute `<local name>`, or `_<local name>` if it is auxiliary. A subclass defines `forward` and `param_shapes`.
    """

    def __init__(
        self, params: Iterable[str] | None = None, aux_params: Iterable[str] | None = None, name: str | None = None
    ) -> None:
        super().__init__(name)
        params, aux_params = _local_names(params), _local_names(aux_params)
        self._global_names = {local: f"{self.name}_{local}" for local in params + aux_params}
        self._param_names = tuple(self._global_names[local] for local in params)
        self._aux_param_names = tuple(self._global_names[local] for local in aux_params)
        for local, full in self._global_names.items():
            setattr(self, local if local in params else f"_{local}", full)
        self._init_configs = {full: _default_init(local) for local, full in self._global_names.items()}
        self._update_configs: dict[str, dict[str, Any]] = {full: {} for full in self._param_names}
        self._made_in_a_pass = current_pass() is not None
        self._shapes_checked = False
        store_of(self).layers.update(dict.fromkeys(self._init_configs, self))

    def param_shapes(self, *shapes: Any, **named_shapes: Any) -> dict[str, Shape]:
        """Return the shape of each parameter by its global name, given the shapes of the arrays in a call."""
        return {}

    def aux_param_shapes(self, *shapes: Any, **named_shapes: Any) -> dict[str, Shape]:
        """Return the shape of each auxiliary parameter, as `param_shapes` does."""
        return {}

    @property
    def param_dict(self) -> dict[str, Array]:
        return {name: self._get_param(name) for name in self._param_names}

    @property
    def aux_param_dict(self) -> dict[str, Array]:
        return {name: self._get_aux_param(name) for name in self._aux_param_names}

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        args, kwargs = tuple(map(own_array, args)), {key: own_array(x) for key, x in kwargs.items()}
        if self._global_names:
            now = current_pass()
            if now is not None and not store_of(self).has_model:
                self._join(now.model)
            store = store_of(self)
            if not (self._shapes_checked and self._has_params(store)):
                self._make_params(store, args, kwargs)
            if now is not None and now.record is not None:
                now.record.meet(store, self._param_names)
        return self.forward(*args, **kwargs)

    # For subclasses

    def _get_param(self, name: str) -> Array:
        return self._made(store_of(self).params, name)

    def _get_params(self, *names: str) -> tuple[Array, ...]:
        return tuple(map(self._get_param, names))

    def _get_aux_param(self, name: str) -> Array:
        return self._made(store_of(self).aux_params, name)

    def _get_aux_params(self, *names: str) -> tuple[Array, ...]:
        return tuple(map(self._get_aux_param, names))

    def _register_init_configs(self, configs: Configs) -> None:
        self._merge_configs(self._init_configs, configs)

    def _register_update_configs(self, configs: Configs) -> None:
        self._merge_configs(self._update_configs, configs)

    def _param_dtype(self, inputs: list[Array]) -> DTypeLike:
        """Return the dtype of new parameters: float32, or that of the inputs where it is wider."""
        return numpy.result_type(numpy.float32, *(x.dtype for x in inputs if x.dtype.kind == "f"))

    # Making parameters

    def _made(self, values: dict[str, Any], name: str) -> Array:
        if name not in values:
            raise KeyError(
                f"{self.name} has no parameter {name!r} yet. Parameters go by their global names, and are made when "
                "the layer itself, not its forward method, is first called."
            )
        return values[name]

    def _names_for(self, key: object) -> list[str]:
        """Return the global names of the parameters that a key of a config means."""
        return [full for local, full in self._global_names.items() if key in (local, full)]

    def _merge_configs(self, table: dict[str, dict[str, Any]], configs: Configs) -> None:
        general, particular = {}, []
        for key, value in (configs or {}).items():
            if not isinstance(key, tuple) and not isinstance(value, Mapping) and not self._names_for(key):
                general[key] = value
                continue
            for member in key if isinstance(key, tuple) else (key,):
                names = [name for name in self._names_for(member) if name in table]
                if not names:
                    raise ValueError(f"{self.name} has no parameter {member!r} to configure; it has {list(table)}.")
                if not isinstance(value, Mapping):
                    raise TypeError(f"The config of the parameter {member!r} must be a dict, not {value!r}.")
                particular += [(name, value) for name in names]
        for config in table.values():
            config.update(general)
        for name, value in particular:
            table[name].update(value)

    def _join(self, model: Model) -> None:
        """Become part of the model that calls this layer, though none of its attributes held it before."""
        if self in enrol(model, [model]):
            return
        if self._made_in_a_pass:
            raise RuntimeError(
                f"This {type(self).__name__} was made during a forward pass and is kept in no attribute of the model, "
                "so each pass would have new parameters. Make it in __init__."
            )
        enrol(model, [self])
        model._builder_adopted.append(self)

    def _has_params(self, store: Store) -> bool:
        return all(type(store.params.get(name)) is Array for name in self._param_names) and all(
            type(store.aux_params.get(name)) is Array for name in self._aux_param_names
        )

    def _make_params(self, store: Store, args: Args, kwargs: Kwargs) -> None:
        arrays = [x for x in args if isinstance(x, Array)]
        named = {key: x for key, x in kwargs.items() if isinstance(x, Array)}
        dtype = self._param_dtype([*arrays, *named.values()])
        for values, names, method in (
            (store.params, self._param_names, self.param_shapes),
            (store.aux_params, self._aux_param_names, self.aux_param_shapes),
        ):
            shapes = method(*(x.shape for x in arrays), **{key: x.shape for key, x in named.items()}) if names else {}
            for name in names:
                if name not in shapes:
                    raise ValueError(f"{type(self).__name__}.{method.__name__} gives no shape for {name!r}.")
                values[name] = self._value_for(name, values.get(name), numpy.broadcast_shapes(shapes[name]), dtype)
        self._shapes_checked = True

    def _value_for(self, name: str, given: ArrayLike | None, shape: Shape, dtype: DTypeLike) -> Array:
        if given is None:
            config = dict(self._init_configs[name])
            given = np.array(function_in(init, config["init_rule"], "init_rule")(shape, config), dtype)
        elif type(given) is not Array:
            given = np.array(given)
        if given.shape != shape:
            raise ValueError(f"The parameter {name!r} has shape {given.shape}, but this input needs {shape}.")
        return given
