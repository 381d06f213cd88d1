"""Names that outlive the layout of the source, since a pickle stores the module of each class and function."""

import functools
import importlib.machinery
import sys
from types import ModuleType

MOVED = {
    "minipy.checkpointing": "minipy.transforms.checkpointing",
    "minipy.derivatives": "minipy.transforms.derivatives",
    "minipy.jacobians": "minipy.transforms.jacobians",
    "minipy.pickling": "minipy.basics.pickling",
    "minipy.symbol": "minipy.custom.symbol",
    "minipy.engines.mxnet_import": "minipy.engines.mxnet.importing",
    "minipy.kernels.toolchain": "minipy.native.toolchain",
    "minipy.numpy._index_tricks": "minipy.numpy._arranging.index_tricks",
    "minipy.numpy._iterators": "minipy.numpy._members.iterators",
    "minipy.numpy._memory": "minipy.numpy._members.memory",
    "minipy.numpy._ufuncs": "minipy.numpy._routing.ufuncs",
    "minipy.numpy._vectorize": "minipy.numpy._callbacks.vectorize",
}
"""Modules that stored pickles name, and where their contents are now. A row is never removed."""


def publish(module: str, *members: object) -> None:
    """Make functions and classes pickle as members of `module`, which is public or in `MOVED`."""
    for member in members:
        member.__module__ = module


class _MovedModules:
    def find_spec(self, name: str, path: object = None, target: object = None) -> importlib.machinery.ModuleSpec | None:
        return importlib.machinery.ModuleSpec(name, self) if name in MOVED else None  # type: ignore[arg-type]

    def create_module(self, spec: object) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = functools.partial(getattr, importlib.import_module(MOVED[module.__name__]))


sys.meta_path.insert(0, _MovedModules())  # first, or a file left by an earlier release would answer
