"""Neural networks with MinPy's interface: layers, initialisers, update rules, data iterators, models and a solver."""

import importlib as _importlib
import typing as _typing

if _typing.TYPE_CHECKING:
    from minipy.nn import init, io, layers, model, model_builder, modules, optim, solver

__all__ = ["init", "io", "layers", "model", "model_builder", "modules", "optim", "solver"]


def __getattr__(name: str) -> _typing.Any:
    if name in __all__:
        return _importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
