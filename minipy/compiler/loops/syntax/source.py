"""The syntax tree of a function. It is used only if it compiles to the function's own code."""

import __future__

import ast
import contextlib
import copy
import dis
import functools
import inspect
import linecache
import operator
import sys
import warnings
from collections.abc import Iterator
from types import CodeType, FunctionType
from typing import NamedTuple

from minipy.basics import adopted_source
from minipy.basics.parsing import parse
from minipy.compiler.tracing.mentions import is_library, mentions

Definition = ast.FunctionDef | ast.Lambda

_FUTURE = functools.reduce(
    operator.or_, (getattr(__future__, name).compiler_flag for name in __future__.all_feature_names)
)
_FUTURE &= ~__future__.nested_scopes.compiler_flag
_PYTEST = "_pytest.assertion.rewrite"
_SUSPENDS = 0x20 | 0x80 | 0x100 | 0x200  # the flags of generators and coroutines
_SEE_LOCALS = frozenset("locals vars eval exec dir _getframe currentframe".split())


class Source(NamedTuple):
    """A function's definition, within the statements that it was compiled among."""

    code: CodeType
    node: Definition
    unit: list[ast.stmt]

    def compiled(self, replacement: Definition) -> Iterator[CodeType]:
        """Yield all the code of the unit, with another definition in the place of this one."""
        return _codes(_compile([_replaced(part, self.node, replacement) for part in self.unit], self.code))


def is_users(function: FunctionType) -> bool:
    """Tell whether a function is the user's, and not a library's."""
    return not is_library(str(function.__globals__.get("__name__")).partition(".")[0])


def source_of(code: CodeType) -> Source | None:
    """Return the source of a plain function that does not look at its own frame, if it can be found."""
    names = set(code.co_names)
    if "@pytest_ar" in names and "locals" not in mentions(code).globals:  # a failed `assert` looks, for its message
        names.discard("locals")
    if code.co_flags & _SUSPENDS or not _SEE_LOCALS.isdisjoint(names):
        return None
    return _source(code, code.co_filename)


@functools.lru_cache(maxsize=1024)
def _source(code: CodeType, filename: str) -> Source | None:
    module = _parsed(_text(code), _has_pytests_asserts(code), filename in adopted_source.REWRITTEN)
    for statement in module.body:
        found = [node for node in _nodes_at(statement, code.co_firstlineno) if _defines(node, code)]
        if found:
            # A call compiles differently if its object is imported, and a notebook compiles each statement alone.
            for unit in ([*_imports(module), statement], [statement]):
                if code in _codes(_compile(unit, code)):
                    return Source(code, found[-1], unit)
    return None


def _text(code: CodeType) -> str:
    """Return the text of the file, the cell or the command that may hold some code."""
    if code.co_filename == "<string>" and sys.argv[:1] == ["-c"]:
        return sys.orig_argv[-len(sys.argv)]
    lines = linecache.getlines(code.co_filename)
    if not lines and code.co_filename.startswith("<python-input"):
        with contextlib.suppress(OSError):
            lines = inspect.findsource(code)[0]
    return "".join(lines)


@functools.lru_cache(maxsize=256)
def has_loop(code: CodeType) -> bool:
    """Tell whether a function has a loop, from its instructions."""
    return any("BACKWARD" in instruction.opname for instruction in dis.get_instructions(code))


@functools.lru_cache(maxsize=16)
def _parsed(text: str, as_pytest_does: bool, as_adopted: bool) -> ast.Module:
    with warnings.catch_warnings(action="ignore"):
        try:
            module = parse(text)
            if as_pytest_does:
                sys.modules[_PYTEST].rewrite_asserts(module, text.encode())
                for statement in module.body:  # the imports that it adds have no end
                    statement.end_lineno = statement.end_lineno or statement.lineno
            return adopted_source.rewritten(module) if as_adopted else module
        except (SyntaxError, ValueError):
            return ast.Module([], [])


def _has_pytests_asserts(code: CodeType) -> bool:
    """Tell whether pytest has expanded an `assert`, which it must then do again for the source to match."""
    return _PYTEST in sys.modules and any("@pytest_ar" in x.co_names for x in (code, *_codes(code)))


def _compile(unit: list[ast.stmt], like: CodeType) -> CodeType | None:
    with warnings.catch_warnings(action="ignore"):
        try:
            return compile(ast.Module(unit, []), like.co_filename, "exec", like.co_flags & _FUTURE, dont_inherit=True)
        except SyntaxError:  # say, a notebook's `await` at the top
            return None


def _codes(code: CodeType | None) -> Iterator[CodeType]:
    for constant in code.co_consts if code else ():
        if isinstance(constant, CodeType):
            yield constant
            yield from _codes(constant)


def _imports(node: ast.AST) -> list[ast.stmt]:
    """Return the imports at the level of the module."""
    if isinstance(node, (ast.Import, ast.ImportFrom)):
        return [] if getattr(node, "module", "") == "__future__" else [node]
    if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.expr)):
        return []
    return [found for child in ast.iter_child_nodes(node) for found in _imports(child)]


def _first_line(node: ast.AST) -> int:
    return min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))  # type: ignore[union-attr,attr-defined]


def _spans(node: ast.AST, line: int) -> bool:
    return not hasattr(node, "lineno") or _first_line(node) <= line <= node.end_lineno  # type: ignore[attr-defined]


def _nodes_at(node: ast.AST, line: int) -> Iterator[Definition]:
    """Yield the definitions that start at a line, outer ones first."""
    if _spans(node, line):
        if isinstance(node, (ast.FunctionDef, ast.Lambda)) and _first_line(node) == line:
            yield node
        for child in ast.iter_child_nodes(node):
            yield from _nodes_at(child, line)


def _defines(node: Definition, code: CodeType) -> bool:
    if isinstance(node, ast.FunctionDef):
        return node.name == code.co_name
    # A line may hold several lambdas, so the columns of the instructions tell which it is.
    body = node.body
    spans = [((a, c), (b, d)) for a, b, c, d in code.co_positions() if c is not None and (a, c) != (b, d)]
    start, end = (body.lineno, body.col_offset), (body.end_lineno, body.end_col_offset)
    return code.co_name == "<lambda>" and bool(spans) and all(start <= low and high <= end for low, high in spans)  # type: ignore[operator]


def _replaced(node: ast.AST, old: Definition, new: Definition) -> ast.stmt:
    """Return a tree with one node replaced. It shares with the original all that does not hold that node."""
    if node is old or not _spans(node, old.lineno):
        return new if node is old else node  # type: ignore[return-value]
    result = copy.copy(node)
    for name, value in ast.iter_fields(node):
        if isinstance(value, ast.AST):
            setattr(result, name, _replaced(value, old, new))
        elif isinstance(value, list):
            setattr(result, name, [_replaced(x, old, new) if isinstance(x, ast.AST) else x for x in value])
    return result  # type: ignore[return-value]
