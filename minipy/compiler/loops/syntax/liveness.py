"""Which of a function's variables may still be read at each point. A loop need not carry the others."""

import ast
import functools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from minipy.compiler.loops.syntax.source import Definition

Names = frozenset[str]
LoopNode = ast.For | ast.While

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)
COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_CONSUMERS = frozenset("sum min max any all list tuple sorted".split())
_NONE: Names = frozenset()


def own_nodes(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """Yield all nodes down to those that start a scope of their own."""
    for node in nodes:
        yield node
        if not isinstance(node, FUNCTIONS + COMPREHENSIONS):
            yield from own_nodes(ast.iter_child_nodes(node))


def bound_names(nodes: Iterable[ast.AST]) -> Names:
    """Return the names that some statements or targets may bind."""
    found = set()
    for node in own_nodes(nodes):
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            found.add(node.id)
        elif isinstance(node, ast.alias):
            found.add((node.asname or node.name).partition(".")[0])
        elif isinstance(node, COMPREHENSIONS):
            found.update(part.target.id for part in ast.walk(node) if isinstance(part, ast.NamedExpr))
        else:  # definitions, handlers and patterns
            found.update(name for field in ("name", "rest") if isinstance(name := getattr(node, field, None), str))
    return frozenset(found)


def parameters(node: Definition) -> list[str]:
    """Return the names of a function's parameters."""
    given = node.args
    return [x.arg for x in (*given.posonlyargs, *given.args, given.vararg, *given.kwonlyargs, given.kwarg) if x]


def _read(node: ast.AST) -> set[str]:
    """Return the names that a node may read of the scope around it."""
    if isinstance(node, ast.Name):
        return set() if isinstance(node.ctx, ast.Store) else {node.id}
    found = {name for child in ast.iter_child_nodes(node) for name in _read(child)}
    if isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
        found.add(node.target.id)
    elif isinstance(node, ast.Nonlocal):
        found.update(node.names)
    elif isinstance(node, COMPREHENSIONS):
        found = found - bound_names(part.target for part in node.generators) | _read(node.generators[0].iter)
    elif isinstance(node, (ast.FunctionDef, ast.Lambda)):
        outside = [node.args, *getattr(node, "decorator_list", ())]
        found = found - analysis(node).locals | {name for part in outside for name in _read(part)}
    return found


def _certainly_bound(targets: Iterable[ast.expr]) -> Names:
    return bound_names(t for t in targets if not any(isinstance(part, ast.NamedExpr) for part in ast.walk(t)))


class _Jumps(NamedTuple):
    """What is live where `break` and `continue` lead."""

    broken: Names = _NONE
    continued: Names = _NONE


class Analysis:
    """The variables of one function. Those in `always` count as live everywhere."""

    def __init__(self, node: Definition) -> None:
        body = node.body if isinstance(node, ast.FunctionDef) else [ast.Return(node.body)]
        inside = list(own_nodes(body))
        self.globals = frozenset(name for part in inside if isinstance(part, ast.Global) for name in part.names)
        outer = frozenset(name for part in inside if isinstance(part, ast.Nonlocal) for name in part.names)
        self.locals = (bound_names(body) | frozenset(parameters(node))) - self.globals - outer
        self.body: Sequence[ast.stmt] = body
        self.after: dict[ast.AST, Names] = {}
        self.at_head: dict[ast.AST, Names] = {}
        """For each loop, what is live between two trips."""
        self.exposed: dict[ast.AST, Names] = {}
        """For each loop, what a trip may read before it binds it."""
        self.loops: list[LoopNode] = [part for part in inside if isinstance(part, (ast.For, ast.While))]
        self.always: set[str] = set()
        self.captured: set[str] = set()
        self._find_captures(body)
        self._block(body, _NONE, _Jumps())
        recorded = dict(self.after), dict(self.at_head)  # the passes below would overwrite them
        for loop in self.loops:
            target = _certainly_bound([loop.target]) if isinstance(loop, ast.For) else _NONE
            self.exposed[loop] = self._trip(loop, _NONE, _NONE) | (self.always - target)
        self.after, self.at_head = recorded

    def writes_after(self, loop: LoopNode) -> Iterator[tuple[str, int]]:
        """Yield the variables that later statements may write into, each with how many levels down that is."""
        inside = set(ast.walk(loop))
        start = min(x.lineno for x in (loop, *self.loops) if loop in ast.walk(x))
        for node in own_nodes(self.body):
            target, depth = (node.target, 1) if isinstance(node, ast.AugAssign) else (node, 0)
            if isinstance(getattr(target, "ctx", None), ast.Store) and node not in inside:
                while isinstance(target, ast.Subscript):
                    target, depth = target.value, depth + 1
                if depth and isinstance(target, ast.Name) and target.lineno > start and target.id in self.after[loop]:
                    yield target.id, depth

    def _find_captures(self, nodes: Iterable[ast.AST]) -> None:
        for node in nodes:
            consumed = isinstance(node, ast.Call) and getattr(node.func, "id", "") in _CONSUMERS
            for child in ast.iter_child_nodes(node) if not isinstance(node, FUNCTIONS) else ():
                if isinstance(child, ast.GeneratorExp) and not consumed:
                    self.always |= _read(child)
            if isinstance(node, FUNCTIONS):
                self.captured |= _read(node)
                self.always |= self.captured
            else:
                self._find_captures(ast.iter_child_nodes(node))

    def _block(self, statements: Sequence[ast.stmt], live: Names, jumps: _Jumps) -> Names:
        for statement in reversed(statements):
            self.after[statement] = live
            live = self._statement(statement, live, jumps)
        return live

    def _trip(self, loop: LoopNode, head: Names, after: Names) -> Names:
        entry = self._block(loop.body, head, _Jumps(after, head))
        if isinstance(loop, ast.While):
            return entry | _read(loop.test)
        return entry - _certainly_bound([loop.target]) | _read(loop.target)

    def _statement(self, node: ast.stmt, live: Names, jumps: _Jumps) -> Names:
        match node:
            case ast.Assign():
                return live - _certainly_bound(node.targets) | _read(node)
            case ast.AnnAssign(value=ast.expr()):
                return live - _certainly_bound([node.target]) | _read(node)
            case ast.FunctionDef():
                return live - {node.name} | _read(node)
            case ast.If():
                return self._block(node.body, live, jumps) | self._block(node.orelse, live, jumps) | _read(node.test)
            case ast.For() | ast.While():
                endless = isinstance(node, ast.While) and getattr(node.test, "value", None) is True
                head = self._block(node.orelse, live, jumps) if not endless else _NONE
                while not (entry := self._trip(node, head, live)) <= head:
                    head |= entry
                self.at_head[node] = head
                return head | _read(node.iter) if isinstance(node, ast.For) else head
            case ast.Break():
                return jumps.broken
            case ast.Continue():
                return jumps.continued
            case ast.Return() | ast.Raise():
                return frozenset(_read(node))
            case ast.With():
                self.always |= live  # an exception that it swallows leads there from any point
                return self._block(node.body, live, jumps).union(live, *map(_read, node.items))
            case ast.Try() | ast.TryStar():
                found = self._block(node.finalbody, live | jumps.broken | jumps.continued, jumps)
                for handler in node.handlers:
                    found |= self._block(handler.body, found, jumps) | _read(handler)
                self.always |= found
                return self._block(node.body, self._block(node.orelse, found, jumps), jumps) | found
            case ast.Match():
                return live.union(_read(node), *(self._block(case.body, live, jumps) for case in node.cases))
        return live | _read(node)


@functools.lru_cache(maxsize=1024)
def analysis(node: Definition) -> Analysis:
    """Return the variables of a function."""
    return Analysis(node)
