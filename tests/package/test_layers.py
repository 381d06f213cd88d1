"""Imports point downwards, only the engines import MXNet or CuPy, and `nn` keeps to the public API."""

import ast
import functools
import importlib
import re
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[2] / "minipy"
FILES = sorted(PACKAGE.rglob("*.py"))

# From the bottom. A module may import its own layer and those below. One that is not listed is at the top.
LAYERS = [
    "errors locking pickling layout tree array_variants",
    "engines",
    "dispatch context",
    "storage array",
    "tape offload host_call arguments escapes",
    "custom primitive shortcut writes kinks backward",
    "numpy scipy _editor_names",
    "compiler kernels",
    "recording derivatives jacobians checkpointing extend symbol core testing",
]
LEVEL = {name: level for level, names in enumerate(LAYERS) for name in names.split()}


@functools.cache
def imports(path):
    return list(_imports(path))


def _imports(path):
    """Yield the dotted name of all that a file imports, inside functions too."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            package = path.relative_to(PACKAGE.parent).parts[: -node.level] if node.level else ()
            yield from (".".join(filter(None, [*package, node.module, alias.name])) for alias in node.names)
        elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith("import_module"):
            yield from (argument.value for argument in node.args[:1] if isinstance(argument, ast.Constant))


def part_of(path):
    return path.relative_to(PACKAGE).parts[0].removesuffix(".py")


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_point_downwards(layer):
    upwards = [
        f"{path.relative_to(PACKAGE)} imports {name}"
        for path in FILES
        if part_of(path) in layer.split()
        for name in imports(path)
        if name.split(".")[0] == "minipy" and LEVEL.get([*name.split("."), ""][1], len(LAYERS)) > LEVEL[part_of(path)]
    ]
    assert upwards == []


def test_only_the_engines_import_mxnet_or_cupy():
    libraries = {"mxnet", "cupy", "cupyx", "cupy_backends"}
    importers = {part_of(path) for path in FILES for name in imports(path) if name.split(".")[0] in libraries}
    assert importers == {"engines"}


def test_nn_uses_only_the_public_api():
    def is_public(name):
        module, _, member = name.rpartition(".")
        if name in ("minipy", "minipy.numpy") or member in importlib.import_module(module).__all__:
            return True
        return module == "minipy" and bool(getattr(importlib.import_module(name), "__all__", ()))

    used = {name for path in FILES if part_of(path) == "nn" for name in imports(path)}
    outside = [name for name in used if name.split(".")[0] == "minipy" and not name.startswith("minipy.nn.")]
    assert outside and [name for name in outside if not is_public(name)] == []


def test_the_architecture_page_has_these_layers_and_every_module():
    page = (PACKAGE.parent / "docs/architecture.md").read_text(encoding="utf-8")
    cells = re.findall(r"^\| [\w ]+ \| (`.*?) \|", page, re.MULTILINE)
    top = {part_of(path) for path in FILES} - LEVEL.keys() - {"__init__"}
    assert [set(re.findall(r"\w+", cell)) for cell in cells] == [top, *(set(x.split()) for x in reversed(LAYERS))]
