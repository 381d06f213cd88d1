"""The part of a rewrite that follows the result of `min` or `max` through arithmetic and local variables.

Only there may it be a Python number that carries a gradient. See `tracing.choices`.
"""

import ast
from collections.abc import Callable, Sequence

_OPERATORS: dict[type, str] = {ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "truediv", ast.Pow: "pow"}


class Choices:
    """Rewrites such expressions of one function. `visit` rewrites any other, and `visit_call` a call."""

    def __init__(
        self,
        nodes: Sequence[ast.AST],
        candidates: set[str],
        sum_is_global: bool,
        visit: Callable[[ast.expr], ast.expr],
        visit_call: Callable[[ast.Call, str], ast.expr],
        hook: Callable[..., ast.Call],
    ) -> None:
        self._sum_is_global, self._visit, self._visit_call, self._hook = sum_is_global, visit, visit_call, hook
        self.variables: set[str] = set()
        self.summands: set[ast.AST] = set()
        updated = {getattr(node.target, "id", "") for node in nodes if isinstance(node, ast.AugAssign)}
        for node in nodes:
            if isinstance(node, ast.Assign) and len(node.targets) == 1 and self.is_choice(node.value):
                self.variables |= ({getattr(node.targets[0], "id", "")} & candidates) - updated

    def is_choice(self, node: ast.AST) -> bool:
        """Tell whether an expression is one whose value may be such a number."""
        match node:
            case ast.Name(name, ast.Load()):
                return name in self.variables
            case ast.Call(ast.Name("min" | "max"), [_, _], []):
                return True
            case ast.Call(ast.Name("sum"), [ast.GeneratorExp(item)], []):
                return self._sum_is_global and self.is_choice(item)
            case ast.BinOp(left, ast.Add() | ast.Sub() | ast.Mult(), right):
                return self.is_choice(left) or self.is_choice(right)
            case ast.BinOp(left, ast.Pow(), ast.Constant(int(n))) | ast.BinOp(
                left, ast.Div(), ast.Constant(int(n) | float(n))
            ):
                return n > 0 and self.is_choice(left)
        return False

    def open(self, node: ast.expr) -> ast.expr:
        """Return the rewritten expression, which may give such a number."""
        match node if self.is_choice(node) else None:
            case ast.BinOp(left, operation, right):
                name = ast.Constant(_OPERATORS[type(operation)])
                return self._placed(self._hook("choice_combined", name, self.open(left), self.open(right)), node)
            case ast.Call(_, [ast.GeneratorExp(item)]) as call:
                self.summands.add(item)
                return self._visit_call(call, "call")
            case ast.Call() as call:
                return self._visit_call(call, "call_to_choose")
            case ast.Name():
                return node
        return self._visit(node)

    def closed(self, node: ast.expr) -> ast.expr:
        """Return the rewritten expression, for a use that is none of those."""
        if node in self.summands:
            return self._placed(self._hook("choice_summand", ast.Name("sum", ast.Load()), self.open(node)), node)
        return self._placed(self._hook("choice_settled", self.open(node)), node)

    @staticmethod
    def _placed(new: ast.expr, where: ast.expr) -> ast.expr:
        return ast.fix_missing_locations(ast.copy_location(new, where))
