"""A comprehension as a function with a loop, so that it rolls like any other."""

import ast
import copy
import enum
import functools
from collections.abc import Sequence

from minipy.basics.parsing import parse
from minipy.compiler.loops.syntax.source import Source

Comprehension = ast.ListComp | ast.GeneratorExp

FIRST, CALLEE, TAKEN = ".first", ".callee", ".taken"
"""The function's parameters: the first iterable, and what takes the items; and its one variable of its own."""


class Use(enum.Enum):
    """What becomes of the items, as the statements before the loop, in it and after it."""

    LIST = "taken = []", "taken.append(ITEM)", "return taken"
    ROWS = "taken = []", "taken.append(callee(ITEM))", "return taken"
    SUM = "taken = 0", "taken = taken + ITEM", "return taken"
    EXTREME = "taken = ()", "taken = (callee((*taken, ITEM)),)", "return callee(taken)"
    TABLE = "pass", "callee[taken] = ITEM", "return None"  # over `enumerate` of the first iterable
    TABLE_OF_ROWS = "pass", "callee[taken] = callee.row(ITEM)", "return None"


def can_be_function(node: Comprehension) -> bool:
    """Tell whether a comprehension means the same in a function outside its class."""
    for part in ast.walk(node):
        name = getattr(part, "id", None) or getattr(part, "attr", None) or getattr(part, "arg", None) or ""
        if isinstance(part, ast.NamedExpr) or name == "super" or name.startswith("__"):
            return False
    return True


def _statement(text: str, node: Comprehension) -> ast.stmt:
    class Filler(ast.NodeTransformer):
        def visit_Name(self, name: ast.Name) -> ast.expr:
            return node.elt if name.id == "ITEM" else ast.copy_location(ast.Name(f".{name.id}", name.ctx), node)

    (statement,) = parse(text).body
    for part in ast.walk(statement):
        ast.copy_location(part, node)
    return Filler().visit(statement)  # type: ignore[no-any-return]


def _function(name: str, parameters: Sequence[str], body: list[ast.stmt], where: ast.AST) -> ast.FunctionDef:
    (definition,) = parse("def _(): pass").body  # its fields differ between versions of Python
    assert isinstance(definition, ast.FunctionDef)
    definition.name, definition.args.args, definition.body = name, list(map(ast.arg, parameters)), body
    return ast.fix_missing_locations(ast.copy_location(definition, where))


@functools.lru_cache(maxsize=1024)
def as_function(original: Comprehension, use: Use) -> ast.FunctionDef:
    """Return a function of `FIRST` and `CALLEE`."""
    node = copy.deepcopy(original)
    before, inner, after = (_statement(text, node) for text in use.value)
    head = node.generators[0]
    head.iter = ast.copy_location(ast.Name(FIRST, ast.Load()), head.iter)
    if use in (Use.TABLE, Use.TABLE_OF_ROWS):
        head.target = ast.Tuple([ast.Name(TAKEN, ast.Store()), head.target], ast.Store())
    for part in reversed(node.generators):
        for test in reversed(part.ifs):
            inner = ast.If(test, [inner], [])
        inner = ast.For(part.target, part.iter, [inner], [])
    return _function(".comprehension", (FIRST, CALLEE), [before, inner, after], node)


def source_within(outer: Source, node: Comprehension, use: Use, free: tuple[str, ...]) -> Source:
    """Return the source of a comprehension's function, which takes the variables `free` from around it."""
    definition = copy.copy(as_function(node, use))
    # The audit knows code by its name and first line, and this is a part of the function around it.
    definition.name, definition.lineno, definition.col_offset = outer.code.co_name, outer.code.co_firstlineno, 0
    draft = Source(outer.code, definition, [_function(".around", free, [definition], definition)])
    _, code, *_ = draft.compiled(definition)
    return draft._replace(code=code)
