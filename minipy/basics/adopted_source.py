"""Loading an adopted module so that `float(x)`, `x.item()`, `dtype.type(x)` and `Series(x)` keep gradients.

In a user's own code the first two say that no gradient is wanted. A package's author only meant to return a number,
and its user cannot take the call out. Just the calls are replaced, so `float` is still the class everywhere else.
"""

import ast
import importlib
import importlib.machinery
import re
from types import CodeType, ModuleType

from minipy.basics.parsing import parse

REWRITTEN: set[str] = set()
"""The files whose code comes from `rewritten`."""

_FUNCTIONS, _METHODS = {"float", "complex"}, {"item", "tolist", "type"}
_TABLES = ("Series", "DataFrame")
_MAY_CONVERT = re.compile(rb"\b(float|complex|item|tolist|Series|DataFrame)\s*\(|\.type\(|map\(")
_VERSIONS = "minipy.numpy._routing.conversions"
_BUILDING = "minipy.numpy._labelled.building"


def _name(node: ast.AST) -> str | None:
    return node.id if isinstance(node, ast.Name) else None


def _bound_name(node: ast.AST) -> object:
    if isinstance(node, ast.Name):
        return None if isinstance(node.ctx, ast.Load) else node.id
    return getattr(node, "asname", None) or getattr(node, "name", None) or (isinstance(node, ast.arg) and node.arg)


def rewritten(module: ast.Module) -> ast.Module:
    """Replace the conversions in a syntax tree, in place. A name that the module binds itself is left alone."""
    nodes = list(ast.walk(module))
    functions = _FUNCTIONS.difference(map(_bound_name, nodes))
    for node in nodes:
        if isinstance(node, ast.Call) and getattr(node.func, "attr", getattr(node.func, "id", None)) in _TABLES:
            node.args.insert(0, node.func)
            node.func = ast.copy_location(ast.Name("__minipy_table__", ast.Load()), node.func)
        elif isinstance(node, ast.Call) and not node.keywords:
            if isinstance(node.func, ast.Name) and node.func.id in functions:
                node.func.id = f"__minipy_{node.func.id}__"
            elif _name(node.func) == "map" and node.args and _name(node.args[0]) in functions:
                node.args[0].id = f"__minipy_{_name(node.args[0])}__"  # type: ignore[attr-defined]
            elif isinstance(node.func, ast.Attribute) and node.func.attr in _METHODS:
                node.args.insert(0, node.func.value)
                node.func = ast.copy_location(ast.Name(f"__minipy_{node.func.attr}__", ast.Load()), node.func)
    return module


class Loader(importlib.machinery.SourceFileLoader):
    """Neither reads nor writes cached bytecode for a file that it rewrites, since plain imports share that cache."""

    def get_code(self, fullname: str) -> CodeType | None:
        source = self.get_data(self.path)
        if not _MAY_CONVERT.search(source):
            return super().get_code(fullname)
        REWRITTEN.add(self.path)
        return compile(rewritten(parse(source, self.path)), self.path, "exec", dont_inherit=True)

    def exec_module(self, module: ModuleType) -> None:
        versions = importlib.import_module(_VERSIONS)
        vars(module).update({f"__minipy_{name}__": getattr(versions, f"kept_{name}") for name in _FUNCTIONS | _METHODS})
        vars(module)["__minipy_table__"] = importlib.import_module(_BUILDING).kept_table
        super().exec_module(module)
