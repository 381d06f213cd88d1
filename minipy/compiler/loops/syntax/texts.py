"""The part of a rewrite that follows formatted text to where it is printed, logged or kept in a history.

Only there, and in local variables and helpers' parameters, may a `Text` take the place of a string. Any
other use gets the string.
"""

import ast
from collections.abc import Callable, Iterable

_SINKS = frozenset("print debug info warning error critical log".split())
_MAKERS = frozenset({"str", "repr", "format"})


def _called(node: ast.AST) -> str:
    function = getattr(node, "func", None)
    return getattr(function, "id", None) or getattr(function, "attr", "")


def _has_plain_arguments(node: ast.Call) -> bool:
    return not any(isinstance(x, ast.Starred) for x in node.args) and all(x.arg for x in node.keywords)


class Texts:
    """Rewrites the expressions of one function that make text. `hook(name, *args)` is the call of a hook."""

    def __init__(
        self,
        nodes: Iterable[ast.AST],
        parameters: Iterable[str],
        candidates: set[str],
        visit: Callable[[ast.expr], ast.expr],
        hook: Callable[..., ast.Call],
    ) -> None:
        self._visit, self._hook = visit, hook
        self.variables = set(parameters)
        others = set()
        for node in nodes:
            if isinstance(node, ast.Assign) and len(node.targets) == 1 and self.makes_text(node.value):
                self.variables.add(getattr(node.targets[0], "id", ""))
            elif isinstance(node, ast.AugAssign) and not isinstance(node.op, ast.Add):
                others.add(getattr(node.target, "id", ""))
        self.variables = (self.variables & candidates) - others

    def makes_text(self, node: ast.expr) -> bool:
        """Tell whether an expression looks like one whose value is a string."""
        match node:
            case ast.JoinedStr() | ast.Constant(str()):
                return True
            case ast.Name(name):
                return name in self.variables
            case ast.BinOp(left, ast.Mod()):
                return self.makes_text(left)
            case ast.BinOp(left, ast.Add(), right) | ast.IfExp(_, left, right):
                return self.makes_text(left) or self.makes_text(right)
            case ast.Call(ast.Name(name)) | ast.Call(ast.Attribute(_, "format" as name)):
                return name in _MAKERS and _has_plain_arguments(node)
        return False

    def is_sink(self, node: ast.expr) -> bool:
        """Tell whether the call that makes up a statement may be one that takes a `Text`."""
        if not isinstance(node, ast.Call):
            return False
        made = [x for x in node.args if self.makes_text(x)]
        return _called(node) in _SINKS or any(_called(node) == "append" or type(x) is not ast.Constant for x in made)

    def lazy(self, node: ast.expr) -> ast.expr:
        """Return the rewritten expression, which may give a `Text`."""
        match node if self.makes_text(node) else None:
            case ast.Name() | ast.Constant():
                return node
            case ast.JoinedStr(pieces):
                new = self._hook("text_joined", *map(self._piece, pieces))
            case ast.BinOp(left, ast.Add(), right):
                new = self._hook("text_added", self.lazy(left), self.lazy(right))
            case ast.BinOp(left, _, right):
                new = self._hook("text_filled", self._visit(left), self._visit(right))
            case ast.IfExp(test, body, orelse):
                return ast.copy_location(ast.IfExp(self._visit(test), self.lazy(body), self.lazy(orelse)), node)
            case ast.Call(function, args, keywords):
                for keyword in keywords:
                    keyword.value = self._visit(keyword.value)
                new = ast.Call(self._hook("text_maker", self._visit(function)), list(map(self._visit, args)), keywords)
            case _:
                return self._visit(node)
        return ast.fix_missing_locations(ast.copy_location(new, node))

    def _piece(self, node: ast.expr) -> ast.expr:
        if not isinstance(node, ast.FormattedValue):
            return node
        specification = self._visit(node.format_spec) if node.format_spec else ast.Constant("")
        return self._hook("text_field", self.lazy(node.value), ast.Constant(node.conversion), specification)
