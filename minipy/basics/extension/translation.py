"""Turning the core's Python into what Cython compiles well. Only `setup.py` runs this; it imports nothing of minipy.

The declarations are derived from the source, so that they cannot fall behind it:

- a class with `__slots__`, or with just one such class of its module as its base, becomes a C structure, whose fields
  have the types annotated in its body;
- a function or a method of such a class is called in C, unless it is decorated, variadic or makes a closure;
- a name that a module imports or assigns, and never rebinds, is a C variable: patching it from outside does nothing;
- an annotation counts if it names such a class, `bool`, `Count` or `Double`, or on a variable a built-in container.
  The others are wiped, since Cython would enforce them to the letter. Every line keeps its number.
"""

import ast
import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

__all__: list[str] = []

STRUCTS = "minipy.basics.extension.structs"
DIRECTIVES = {"language_level": 3, "auto_pickle": False, "nonecheck": True}

_NUMBERS = {"bool": "bint", "Double": "double", "Count": "Py_ssize_t"}
_CONTAINERS = ("dict", "list", "set", "tuple")
_CLOSURES = (ast.FunctionDef, ast.Lambda, ast.GeneratorExp, ast.Yield, ast.YieldFrom, ast.ClassDef)


class Translation(NamedTuple):
    """The texts of a module's `.py` and `.pxd` files."""

    source: str
    declarations: str


def _slots(node: ast.ClassDef) -> list[str]:
    for line in node.body:
        if isinstance(line, ast.Assign) and ast.unparse(line.targets[0]) == "__slots__":
            return list(ast.literal_eval(line.value))
    return []


def _is_called_in_c(node: ast.FunctionDef) -> bool:
    given = node.args
    if node.decorator_list or given.vararg or given.kwarg or given.kwonlyargs or given.posonlyargs:
        return False
    inside = (inner for line in node.body for inner in ast.walk(line))
    return not node.name.startswith("__") and not any(isinstance(inner, _CLOSURES) for inner in inside)


class _Module:
    def __init__(self, text: str) -> None:
        self.lines = text.encode().splitlines(keepends=True)  # the tree counts columns in bytes
        self.tree = ast.parse(text)
        self.classes: dict[str, ast.ClassDef] = {}
        for x in self.tree.body:
            if isinstance(x, ast.ClassDef) and (_slots(x) or (len(x.bases) == 1 and self._extends_structure(x))):
                self.classes[x.name] = x
        self.functions = {x.name: x for x in self.tree.body if isinstance(x, ast.FunctionDef) and _is_called_in_c(x)}
        self.types = set(self.classes)
        self.edits: list[tuple[int, int, str]] = []
        self.others: dict[str, _Module] = {}
        self.constants = dict(self._constants())
        self.members: dict[str, str] = {}  # what is imported in C, and has to be made an attribute of the module too

    def _constants(self) -> Iterator[tuple[str, str]]:
        """Yield the names that the module assigns and no function rebinds, each with its type."""
        rebound = {name for x in ast.walk(self.tree) if isinstance(x, ast.Global) for name in x.names}
        for line in self.tree.body:
            if isinstance(line, ast.Assign):
                names = [x.id for target in line.targets for x in ast.walk(target) if isinstance(x, ast.Name)]
                is_set = ast.unparse(line.value).startswith("frozenset")
                kind = "frozenset" if is_set else "dict" if isinstance(line.value, ast.Dict) else "object"
            elif isinstance(line, ast.AnnAssign) and line.value:
                names, kind = [ast.unparse(line.target)], self.c_type(line.annotation, of_variable=True)
            else:
                continue
            yield from ((name, kind) for name in names if name not in rebound and not name.startswith("__"))

    def _extends_structure(self, node: ast.ClassDef) -> bool:
        return ast.unparse(node.bases[0]) in self.classes

    def span(self, node: ast.expr | ast.stmt | ast.alias | ast.arg) -> tuple[int, int]:
        before = lambda line: sum(map(len, self.lines[: line - 1]))
        return before(node.lineno) + node.col_offset, before(node.end_lineno) + (node.end_col_offset or 0)

    def c_type(self, annotation: ast.expr | None, of_variable: bool = False) -> str:
        text = ast.unparse(annotation).strip("'\"") if annotation else ""
        name = re.fullmatch(r"(\w+)(\[[^|]*\])?( \| None)?", text)
        if name and (name[1] in self.types or (of_variable and name[1] in _CONTAINERS)):
            return name[1]
        return _NUMBERS.get(text, "object")

    def imports(self, modules: Mapping[str, "_Module"]) -> Iterator[str]:
        """Import in C what the others declare. A function's Python name steps aside for its C name."""
        for node in self.tree.body:
            for alias in node.names if isinstance(node, ast.ImportFrom) else ():
                home, name = getattr(node, "module", ""), alias.name
                other = modules.get(home)
                if alias.asname not in (None, name) or home in ("typing", "collections.abc") or name == "acyclic":
                    continue
                if (home == STRUCTS and name.islower()) or (other and name in other.functions):
                    self.edits.append((*self.span(alias), f"{name} as _imported_{name}"))
                    self.members[name] = f"_imported_{name}"
                elif other and name in other.classes:
                    self.types.add(name)
                    self.members[name] = name
                elif f"{home}.{name}" in modules:
                    self.others[name] = modules[f"{home}.{name}"]
                else:
                    self.constants[name] = other.constants.get(name, "object") if other else "object"
                    continue
                yield f"from {home} cimport {name}"

    def signature(self, node: ast.FunctionDef, is_method: bool = False) -> str:
        given = node.args.args
        defaults = [""] * (len(given) - len(node.args.defaults)) + ["=*"] * len(node.args.defaults)
        parts = [f"{self.c_type(x.annotation)} {x.arg}{default}" for x, default in zip(given, defaults, strict=True)]
        if is_method:
            parts[0] = given[0].arg
        result = self.c_type(node.returns)
        return f"cpdef {result} {node.name}({', '.join(parts)}){' except? -1' * (result in _NUMBERS.values())}"

    def structure(self, node: ast.ClassDef) -> Iterator[str]:
        yield f"cdef class {node.name}{''.join(f'({ast.unparse(base)})' for base in node.bases)}:"
        annotations = {ast.unparse(x.target): x.annotation for x in node.body if isinstance(x, ast.AnnAssign)}
        for slot in _slots(node):
            kind = self.c_type(annotations.get(slot), of_variable=True)
            yield "    cdef object __weakref__" if slot == "__weakref__" else f"    cdef public {kind} {slot}"
        for method in node.body:
            if isinstance(method, ast.FunctionDef) and _is_called_in_c(method):
                yield f"    {self.signature(method, is_method=True)}"

    def annotate(self, node: ast.AST, parent: ast.AST, in_function: bool = False) -> None:
        """Leave only the annotations that are C types, and none that the declarations repeat."""
        in_structure = parent in self.classes.values()
        if isinstance(node, ast.FunctionDef):
            declared = node in self.functions.values() or (in_structure and _is_called_in_c(node))
            for x in (x for x in ast.walk(node.args) if isinstance(x, ast.arg) and x.annotation):
                kind = "object" if declared else self.c_type(x.annotation)
                self.edits.append((*self.span(x), x.arg + _annotation(kind)))
            if node.returns:
                start, end = self.span(node.returns)
                self.edits.append((b"".join(self.lines).rindex(b"->", 0, start), end, ""))
            in_function = True
        elif isinstance(node, ast.AnnAssign) and (in_function or in_structure or isinstance(parent, ast.Module)):
            is_local = in_function and isinstance(node.target, ast.Name)
            kind = self.c_type(node.annotation, of_variable=True) if is_local else "object"
            text = ast.unparse(node.target) + _annotation(kind) if node.value or kind != "object" else "pass"
            self.edits.append((self.span(node)[0], self.span(node.annotation)[1], text))
        elif isinstance(node, ast.Attribute) and getattr(parent, "func", None) is not node:
            other = self.others.get(home := ast.unparse(node.value))
            if other and node.attr in other.functions:  # as a value, which Cython would look for in this module
                self.edits.append((*self.span(node), f"getattr({home}, {node.attr!r})"))
        for child in ast.iter_child_nodes(node):
            self.annotate(child, node, in_function)

    def translate(self, modules: Mapping[str, "_Module"]) -> Translation:
        declarations = [*self.imports(modules)]
        declarations += [line for node in self.classes.values() for line in self.structure(node)]
        declarations += map(self.signature, self.functions.values())
        self.annotate(self.tree, self.tree)
        for x in (x for node in self.classes.values() for x in node.decorator_list):  # `acyclic`, then `final`
            self.edits.append((*self.span(x), "cython.no_gc" if ast.unparse(x) == "acyclic" else "cython.cclass"))
        start = self.span(self.tree.body[1])[0]  # the first import
        variables = ", ".join(f"{name}={kind}" for name, kind in self.constants.items())
        self.edits.append((start, start, f"import cython; cython.declare({variables}); "))
        self.members |= {name: name for name in self.constants}
        text = b"".join(self.lines)
        for start, end, new in sorted(self.edits, reverse=True):
            text = text[:start] + new.encode() + b" \\\n" * text.count(b"\n", start, end) + text[end:]
        members = "".join(f"globals()[{name!r}] = {value}\n" for name, value in self.members.items())
        return Translation(text.decode() + members, "\n".join(declarations) + "\n")


def _annotation(kind: str) -> str:
    if kind == "object":
        return ""
    return f": cython.{kind}" if kind in _NUMBERS.values() else f": {kind} | None"


def translate(sources: Mapping[str, str]) -> dict[str, Translation]:
    """Return what Cython is given for each module, from the text of each."""
    modules = {name: _Module(text) for name, text in sources.items()}
    return {name: module.translate(modules) for name, module in modules.items()}
