"""`nn` is written as a user would write it: on the public API alone."""

import ast
import importlib
from pathlib import Path

import minipy.nn


def names_for_annotations(tree):
    """Return the imports of minipy's vocabulary of types that never run."""
    guards = [node for node in tree.body if isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"]
    return {node for guard in guards for node in guard.body if getattr(node, "module", None) == "minipy.array.types"}


def imported_names():
    for path in Path(minipy.nn.__file__).parent.rglob("*.py"):
        tree = ast.parse(path.read_text(encoding="utf-8"))
        for node in set(ast.walk(tree)) - names_for_annotations(tree):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield from (f"{node.module}.{alias.name}" for alias in node.names)


def is_public(name):
    module, _, member = name.rpartition(".")
    if name in ("minipy", "minipy.numpy") or member in importlib.import_module(module).__all__:
        return True
    return module == "minipy" and bool(getattr(importlib.import_module(name), "__all__", ()))


def test_nn_uses_only_the_public_api():
    outside = {
        name for name in imported_names() if name.split(".")[0] == "minipy" and not name.startswith("minipy.nn.")
    }
    assert outside and [name for name in outside if not is_public(name)] == []
