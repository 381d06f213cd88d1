"""Layers whose parameters are named as those of an MXNet symbol, and the one that runs a symbol."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import minipy.core
from minipy.nn._builder.layer import Configs, Layer, Shape

if TYPE_CHECKING:
    from mxnet.symbol import Symbol

    from minipy.array.types import AnyArray


class Operator(Layer):
    """A layer with local names of the form `<operator>_<role>`. A config may name a parameter by its role alone."""

    _module_name = "symbolic"

    def _names_for(self, key: object) -> list[str]:
        by_role = [full for local, full in self._global_names.items() if local.endswith(f"_{key}")]
        return super()._names_for(key) or by_role

    def _configure(self, init_configs: Configs, update_configs: Configs) -> None:
        self._register_init_configs(init_configs)
        self._register_update_configs(update_configs)


class Symbolic(Operator):
    """An MXNet symbol as a layer. It is called with `variables` as keywords; its other arguments are parameters."""

    def __init__(
        self,
        symbol: Symbol,
        variables: Iterable[str] | None = None,
        init_configs: Configs = None,
        update_configs: Configs = None,
        name: str | None = None,
    ) -> None:
        if not hasattr(symbol, "list_arguments"):
            raise TypeError(f"Symbolic takes an MXNet symbol, not a {type(symbol).__name__}.")
        variables = ("data",) if variables is None else (variables,) if isinstance(variables, str) else tuple(variables)
        arguments = symbol.list_arguments()
        if unknown := [variable for variable in variables if variable not in arguments]:
            raise ValueError(f"The symbol has no argument {unknown[0]!r}. Name its inputs, among {arguments}.")
        super().__init__([x for x in arguments if x not in variables], symbol.list_auxiliary_states(), name)
        self._symbol, self._variables = symbol, variables
        self._functions: dict[str, Any] = {}
        self._configure(init_configs, update_configs)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if type(self).forward is not Symbolic.forward:  # a subclass has a signature of its own
            return super().__call__(*args, **kwargs)
        named = dict(zip(self._variables, args, strict=False))
        if len(args) > len(named) or not kwargs.keys() <= set(self._variables) - named.keys():
            raise TypeError(
                f"{self.name} has the inputs {self._variables}, but got {len(args)} by position and {list(kwargs)}."
            )
        return super().__call__(**named, **kwargs)

    def param_shapes(self, **shapes: Shape) -> dict[str, Shape]:
        return self._inferred(shapes, 0, self._symbol.list_arguments())

    def aux_param_shapes(self, **shapes: Shape) -> dict[str, Shape]:
        return self._inferred(shapes, 2, self._symbol.list_auxiliary_states())

    def _inferred(self, shapes: dict[str, Shape], group: int, names: list[str]) -> dict[str, Shape]:
        found = self._symbol.infer_shape(**shapes)[group]
        if found is None:
            raise ValueError(f"MXNet cannot infer the shapes of {self.name}'s parameters from the inputs {shapes}.")
        return {self._global_names[x]: shape for x, shape in zip(names, found, strict=True) if x in self._global_names}

    def forward(self, **inputs: AnyArray) -> Any:
        values = self.param_dict | self.aux_param_dict
        arrays = inputs | {local: values[full] for local, full in self._global_names.items()}
        if not self._functions:
            for mode in ("training", "inference"):
                function = minipy.core.Function(self._symbol, {name: x.shape for name, x in inputs.items()}, self.name)
                function.is_train = mode == "training"
                self._functions[mode] = function
        return self._functions[self._mode](**arrays)
