"""The part of a rewrite that finds the values of which a function uses only the fields, as in `row["mass"]`."""

import ast
from collections.abc import Sequence


def is_field(node: ast.AST) -> bool:
    """Tell whether a node looks up or sets a constant string."""
    return (
        isinstance(node, ast.Subscript)
        and not isinstance(node.ctx, ast.Del)
        and isinstance(node.slice, ast.Constant)
        and type(node.slice.value) is str
    )


def used_by_field(nodes: Sequence[ast.AST]) -> set[str]:
    """Return the variables that some nodes use for their fields and for nothing else."""
    owners = {node.value for node in nodes if isinstance(node, ast.Subscript) and is_field(node)}
    reads = [node for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)]
    updated = {getattr(node.target, "id", "") for node in nodes if isinstance(node, ast.AugAssign)}
    return {x.id for x in reads if x in owners} - {x.id for x in reads if x not in owners} - updated
