"""A copy of a function whose loops offer themselves for rolling, and whose calls go to such copies in turn.

Each statement keeps its line and runs in the function's own frame, so errors, warnings and debuggers see no change.
The new code reaches the object `hooks` as one of its constants.
"""

import ast
import copy
from types import CodeType
from typing import TypeVar

from minipy.basics.parsing import parse
from minipy.compiler.loops.syntax.choices import Choices
from minipy.compiler.loops.syntax.comprehensions import FIRST, Comprehension, can_be_function
from minipy.compiler.loops.syntax.fields import is_field, used_by_field
from minipy.compiler.loops.syntax.liveness import COMPREHENSIONS, FUNCTIONS, LoopNode, analysis, bound_names, own_nodes
from minipy.compiler.loops.syntax.source import Definition, Source
from minipy.compiler.loops.syntax.texts import Texts
from minipy.compiler.tracing.mentions import SINK_HOOK

N = TypeVar("N", bound=ast.AST)

_HOOKS = "\0hooks of minipy"
_SEQUENCE_MAKERS = frozenset(
    """enumerate zip reversed product ndindex ndenumerate combinations combinations_with_replacement permutations
    tqdm trange count pairwise""".split()
)
_JOINERS = frozenset(
    "array asarray sum mean max min prod std var cumsum diff median stack vstack hstack concatenate".split()
)
"""The names of functions that may take a list as one array. The hooks look at what a name means."""
_MAY_BE_LISTS = (ast.Call, ast.Name, ast.Attribute, ast.Subscript, ast.ListComp, ast.GeneratorExp)

_ROLLED = """
if LOOP.returns:
    return LOOP.values[None]
if LOOP.breaks:
    break
continue
"""


def _name(text: str, context: type[ast.expr_context] = ast.Load) -> ast.Name:
    return ast.Name(text, context())


def _hook(name: str, *args: ast.expr) -> ast.Call:
    return ast.Call(ast.Attribute(ast.Constant(_HOOKS), name, ast.Load()), list(args), [])


def _placed(node: N, where: ast.expr | ast.stmt) -> N:
    """Give a new node, and the new nodes in it, the position of `where`."""
    for part in ast.walk(node):
        if "lineno" in part._attributes and not hasattr(part, "lineno"):
            ast.copy_location(part, where)
    return node


def _parsed(text: str) -> list[ast.stmt]:
    statements = parse(text).body
    for part in ast.walk(ast.Module(statements, [])):
        for attribute in part._attributes:
            delattr(part, attribute)
    return statements


def _appended(node: ast.AST) -> str | None:
    """Return `name` if a node is `name.append(...)`."""
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.attr == "append":
        return getattr(node.func.value, "id", None)
    return None


def _callee(node: ast.AST) -> str:
    """Return the last name of the function that a node calls, if it is a call."""
    function = node.func if isinstance(node, ast.Call) else None
    return getattr(function, "id", None) or getattr(function, "attr", "")


def _joined(node: ast.AST) -> ast.expr | None:
    """Return the first argument of a call that looks like `np.array(items)`."""
    return node.args[0] if isinstance(node, ast.Call) and node.args and _callee(node) in _JOINERS else None


def comprehensions_of(definition: Definition) -> list[Comprehension]:
    """Return the comprehensions in a function, in the order of the numbers that the hooks get."""
    return [node for node in ast.walk(definition) if isinstance(node, Comprehension)]


def _offer_mask(node: ast.expr) -> None:
    """If a node is `x[key]`, and the key may be a mask, let the hooks stand in for `x`."""
    if isinstance(node, ast.Subscript) and not isinstance(node.slice, (ast.Slice, ast.Tuple, ast.Constant)):
        node.value = _placed(_hook("masked", node.value), node.value)


class _Rewriter(ast.NodeTransformer):
    """With `hands_over`, the caller is rewritten too, and knows what to do with a growing list that it is returned."""

    def __init__(self, source: Source, twin: Definition, hands_over: bool, texts: tuple[str, ...]) -> None:
        self._hands_over, self._first_line = hands_over, source.code.co_firstlineno
        self._comprehensions = {node: k for k, node in enumerate(comprehensions_of(twin)) if can_be_function(node)}
        self._inside = False  # a comprehension, where `:=` cannot bind a variable of ours
        code, names = source.code, analysis(source.node)
        body = twin.body if isinstance(twin, ast.FunctionDef) else []
        self._numbers = {node: k for k, node in enumerate(x for x in own_nodes(body) if isinstance(x, LoopNode))}
        # A cell that only a comprehension reads is as good as a plain variable.
        self._cells = [*(name for name in code.co_cellvars if name in names.locals & names.always), *code.co_freevars]
        self._fast = names.locals - set(self._cells)
        nodes = list(own_nodes(names.body))
        inner = {
            getattr(x, "id", "")
            for node in nodes
            if isinstance(node, FUNCTIONS + COMPREHENSIONS)
            for x in ast.walk(node)
        }
        updated = {getattr(node.target, "id", "") for node in nodes if isinstance(node, ast.AugAssign)}
        assigned = bound_names(target for node in nodes if isinstance(node, ast.Assign) for target in node.targets)
        joined = {getattr(_joined(node), "id", "") for node in nodes} & assigned
        self._lists = (({_appended(node) for node in own_nodes(names.loops)} | joined) & self._fast) - inner - updated
        self._rows = (used_by_field(nodes) & self._fast) - inner
        self._texts = Texts(nodes, texts, self._fast - inner - self._lists, self.visit, _hook)  # type: ignore[arg-type]
        plain = self._fast - inner - self._lists - self._texts.variables
        sum_is_global = "sum" not in (*names.locals, *code.co_freevars)
        self._choices = Choices(nodes, plain, sum_is_global, self.visit, self.visit_Call, _hook)  # type: ignore[arg-type]

    def visit(self, node: ast.AST) -> ast.AST:
        if isinstance(node, ast.expr) and self._choices.is_choice(node):
            return self._choices.closed(node)
        return node if isinstance(node, FUNCTIONS) else super().visit(node)

    def visit_Expr(self, node: ast.Expr) -> ast.AST | list[ast.stmt]:
        call = node.value
        if not isinstance(call, ast.Call) or not self._texts.is_sink(call) or _appended(call) in self._lists:
            return self.generic_visit(node)
        names = ast.Tuple([_name(".sink", ast.Store), _name(".taken", ast.Store)], ast.Store())
        start = _placed(ast.Assign([names], _hook(SINK_HOOK, self.visit(call.func))), call.func)  # type: ignore[arg-type]
        taken = lambda x: _placed(ast.Call(_name(".taken"), [self._texts.lazy(x)], []), x)
        call.args = [taken(x) if self._texts.makes_text(x) else self.visit(x) for x in call.args]  # type: ignore[misc]
        call.func, call.keywords = _placed(_name(".sink"), call.func), list(map(self.visit, call.keywords))  # type: ignore[arg-type]
        return [start, node]

    def visit_Name(self, node: ast.Name) -> ast.expr:
        if node.id in self._texts.variables and isinstance(node.ctx, ast.Load):
            return _placed(_hook("text_real", node), node)
        return _placed(_hook("real", node), node) if node.id in self._lists and isinstance(node.ctx, ast.Load) else node

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        if getattr(node.value, "id", None) in self._lists and isinstance(node.ctx, ast.Load):
            node.slice = self.visit(node.slice)  # type: ignore[assignment]
            return node
        self.generic_visit(node)
        if is_field(node):
            self._offer_row(node.value)
        return node

    def _offer_row(self, node: ast.expr) -> None:
        """If a node is `x[position]`, of which only the fields are used, let the hooks stand in for `x`."""
        if isinstance(node, ast.Subscript) and not isinstance(node.slice, (ast.Slice, ast.Tuple)):
            node.value = _placed(_hook("records", node.value), node.value)

    def _takes_fields(self, target: ast.expr | None) -> bool:
        return isinstance(target, ast.Tuple) or getattr(target, "id", "") in self._rows

    def visit_Assign(self, node: ast.Assign) -> ast.AST:
        if len(node.targets) == 1 and getattr(node.targets[0], "id", "") in self._texts.variables:
            node.value = self._texts.lazy(node.value)
            return node
        if len(node.targets) == 1 and getattr(node.targets[0], "id", "") in self._choices.variables:
            node.value = self._choices.open(node.value)
            return node
        node.value = self._growing(node.targets[0], node.value) if len(node.targets) == 1 else self.visit(node.value)  # type: ignore[assignment]
        if len(node.targets) == 1 and self._takes_fields(node.targets[0]):
            self._offer_row(node.value)
        node.targets = list(map(self.visit, node.targets))  # type: ignore[arg-type]
        return node

    def visit_AugAssign(self, node: ast.AugAssign) -> ast.AST:
        if (name := getattr(node.target, "id", "")) in self._texts.variables:
            longer = _hook("text_extended", _name(name), self._texts.lazy(node.value))
            return _placed(ast.Assign([node.target], longer), node)
        # A call on the right could change the array after its selection was taken.
        simple = not any(isinstance(part, (ast.Call, ast.Yield, ast.Await)) for part in ast.walk(node.value))
        self.generic_visit(node)
        if simple and isinstance(node.op, (ast.Add, ast.Sub, ast.Mult, ast.Div)):
            _offer_mask(node.target)
        return node

    def _growing(self, target: ast.expr, value: ast.expr) -> ast.expr:
        """Visit a value that is assigned, so that only the variables that expect growing lists get them."""
        parts = target.elts if isinstance(target, ast.Tuple) else [target]
        expects = tuple(getattr(part, "id", None) in self._lists for part in parts)
        if not any(expects) or any(isinstance(part, ast.Starred) for part in (*parts, *getattr(value, "elts", ()))):
            return self.visit(value)  # type: ignore[return-value]
        if isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple) and len(parts) == len(value.elts):
            value.elts = list(map(self._growing, parts, value.elts))
            return value
        if isinstance(value, ast.List) and not isinstance(target, ast.Tuple):
            return _placed(_hook("growing", self.visit(value)), value)  # type: ignore[arg-type]
        return self._received(value, expects if isinstance(target, ast.Tuple) else ())

    def _received(self, value: ast.expr, members: tuple[bool, ...] = ()) -> ast.expr:
        """Visit a value that may be a growing list, or else a tuple that has them where `members` says."""
        if self._choices.is_choice(value):
            return self._choices.closed(value)
        if isinstance(value, ast.Name) and not members:
            return value
        if isinstance(value, ast.Call):
            found = self.visit_Call(value, "call_for_lists")
        elif isinstance(value, ast.ListComp) and value in self._comprehensions:
            found = self._comprehension(value, ast.Constant(None))
        else:
            return self.visit(value)  # type: ignore[return-value]
        return _placed(_hook("received", found, ast.Constant(members)), value)  # type: ignore[arg-type]

    def visit_Return(self, node: ast.Return) -> ast.AST:
        if not self._hands_over or node.value is None:
            return self.generic_visit(node)
        if isinstance(node.value, ast.Tuple):
            node.value.elts = list(map(self._received, node.value.elts))
        elif isinstance(node.value, ast.Call) and not self._choices.is_choice(node.value):
            node.value = self.visit_Call(node.value, "call_for_lists")
        else:
            node.value = self._received(node.value)
        return node

    def visit_Call(self, node: ast.Call, hook: str = "call") -> ast.expr:
        function, first = node.func, node.args[0] if node.args else None
        if _appended(node) in self._lists:
            self.generic_visit(node)
            function.value = function.value.args[0]  # type: ignore[attr-defined]
            return node
        is_list = isinstance(first, ast.Name) and first.id in self._lists
        may_join = hook != "call_to_choose" and (is_list or isinstance(_joined(node), _MAY_BE_LISTS))
        if first is None or self._inside or not may_join:
            self.generic_visit(node)
            if (
                isinstance(function, ast.Attribute)
                and function.attr in ("sum", "mean")
                and not (first or node.keywords)
            ):
                _offer_mask(function.value)
            node.func = _hook(hook, node.func)
            return _placed(node, function)
        node.args[0] = ast.Constant(None)
        self.generic_visit(node)
        callee = f".callee{node.lineno}.{node.col_offset}.{node.end_col_offset}"
        kept = ast.NamedExpr(_name(callee, ast.Store), node.func)
        if isinstance(first, Comprehension) and first in self._comprehensions:
            alone = len(node.args) == 1 and not node.keywords
            items = self._comprehension(first, _name(callee) if alone else ast.Constant(None))
        else:
            items = self._received(first)
        taken = ast.NamedExpr(_name(f"{callee}.items", ast.Store), items)
        node.func = _hook("call_on_list", kept, taken)
        node.args[0] = _hook("whole", _name(callee), _name(f"{callee}.items"))
        return _placed(node, function)

    def visit_ListComp(self, node: ast.ListComp) -> ast.AST:
        if node not in self._comprehensions:
            return self._within(node)
        return _placed(_hook("real", self._comprehension(node, ast.Constant(None))), node)

    def _within(self, node: ast.AST) -> ast.AST:
        outer, self._inside = self._inside, True
        self.generic_visit(node)
        self._inside = outer
        return node

    visit_GeneratorExp = visit_SetComp = visit_DictComp = _within  # type: ignore[assignment]

    def _comprehension(self, node: Comprehension, callee: ast.expr) -> ast.expr:
        """Hand a comprehension to the hooks, as its first iterable and a function of that."""
        head = node.generators[0]
        iterable, head.iter = self._sequence(head.iter), _name(FIRST)
        plain = ast.Lambda(ast.arguments([], [ast.arg(FIRST)], None, [], [], None, []), self._within(node))  # type: ignore[arg-type]
        ast.copy_location(plain, node).lineno, plain.col_offset = self._first_line, 0
        return _placed(_hook("comprehension", ast.Constant(self._comprehensions[node]), callee, iterable, plain), node)

    def _sequence(self, node: ast.expr, target: ast.expr | None = None) -> ast.expr:
        """Let `enumerate` and its kin give objects that tell what they are made of. `target` gets each item."""
        if not (isinstance(node, ast.Call) and _callee(node) in _SEQUENCE_MAKERS):
            found = self.visit(node)
            return _placed(_hook("records", found), node) if self._takes_fields(target) else found  # type: ignore[arg-type,return-value]
        keywords = [self.visit(keyword) for keyword in node.keywords]
        parts = target.elts if isinstance(target, ast.Tuple) else []
        is_plain = not any(isinstance(x, ast.Starred) for x in (*parts, *node.args))
        by_field = tuple(is_plain and self._takes_fields(part) for part in parts)
        maker = _hook("sequence", self.visit(node.func), ast.Constant(by_field))  # type: ignore[arg-type]
        return _placed(ast.Call(maker, list(map(self._sequence, node.args)), keywords), node)  # type: ignore[arg-type]

    def _loop(self, node: LoopNode, head: ast.expr, *sequence: ast.expr) -> tuple[ast.stmt, str, str, list[ast.stmt]]:
        """Return the statement that starts a loop, the names of its two variables, and what follows a rolled run."""
        number = self._numbers[node]
        loop, item = f".loop{number}", f".item{number}"
        cells = ast.Lambda(
            ast.arguments([], [], None, [], [], None, []), ast.Tuple(list(map(_name, self._cells)), ast.Load())
        )
        start = ast.Assign([_name(loop, ast.Store)], _hook("loop", ast.Constant(number), cells, *sequence))
        rolled = []
        for name in sorted(bound_names([*node.body, getattr(node, "target", head)]) & self._fast):
            (binding,) = _parsed("if 0 in LOOP.values: _ = LOOP.values[0]")
            assert isinstance(binding, ast.If) and isinstance(assign := binding.body[0], ast.Assign)
            binding.test.left = assign.value.slice = ast.Constant(name)  # type: ignore[attr-defined]
            assign.targets = [_name(name, ast.Store)]
            rolled.append(binding)
        rolled += _parsed(_ROLLED)  # type: ignore[arg-type]
        for part in ast.walk(ast.Module(rolled, [])):  # type: ignore[arg-type]
            if isinstance(part, ast.Name) and part.id == "LOOP" and isinstance(part.ctx, ast.Load):
                part.id = loop
        node.body, node.orelse = ([x for s in block for x in self._statements(s)] for block in (node.body, node.orelse))
        return _placed(start, head), loop, item, rolled  # type: ignore[return-value]

    def _statements(self, node: ast.stmt) -> list[ast.stmt]:
        found = self.visit(node)
        return found if isinstance(found, list) else [found]  # type: ignore[list-item]

    def visit_For(self, node: ast.For) -> list[ast.stmt]:
        head = node.iter
        start, loop, item, rolled = self._loop(node, head, self._sequence(head, node.target))
        was_rolled = ast.If(ast.Compare(_name(item), [ast.Is()], [_name(loop)]), rolled, [])
        binding = ast.Assign([self.visit(node.target)], _name(item))  # type: ignore[list-item]
        node.body = [_placed(was_rolled, head), _placed(binding, node.target), *node.body]
        node.target = _placed(_name(item, ast.Store), head)
        node.iter = _placed(ast.Attribute(_name(loop), "items", ast.Load()), head)
        return [start, node]

    def visit_While(self, node: ast.While) -> list[ast.stmt]:
        head = node.test
        start, loop, item, rolled = self._loop(node, head)
        attempt = ast.Call(ast.Attribute(_name(loop), "attempt", ast.Load()), [], [])
        by_python = ast.BoolOp(ast.And(), [ast.Attribute(_name(loop), "goes_on", ast.Load()), self.visit(head)])  # type: ignore[list-item]
        node.test = _placed(ast.BoolOp(ast.Or(), [ast.NamedExpr(_name(item, ast.Store), attempt), by_python]), head)
        node.body = [_placed(ast.If(_name(item), rolled, []), head), *node.body]
        return [start, node]


def _mentions_hooks(code: CodeType) -> bool:
    return any(
        _mentions_hooks(x) if isinstance(x, CodeType) else x == _HOOKS
        for x in code.co_consts
        if isinstance(x, (str, CodeType))
    )


def _with_hooks(code: CodeType, hooks: object, name: str) -> CodeType:
    """Put the hooks in. The audit knows code by its name and first line, so our lambdas take their function's."""

    def constant(x: object) -> object:
        if isinstance(x, CodeType):
            return _with_hooks(x, hooks, name)
        return hooks if isinstance(x, str) and x == _HOOKS else x

    if code.co_varnames[:1] == (FIRST,):
        code = code.replace(co_name=name)
    return code.replace(co_consts=tuple(map(constant, code.co_consts)))


def rewritten(source: Source, hooks: object, hands_over: bool, texts: tuple[str, ...] = ()) -> CodeType | None:
    """Return the new code of a function, or None if it has neither loops nor calls.

    The parameters in `texts` may be given a `Text`. If one of them cannot take it, the answer is None too.
    """
    twin, original = copy.deepcopy(source.node), source.code
    rewriter = _Rewriter(source, twin, hands_over, texts)
    if not rewriter._texts.variables.issuperset(texts):
        return None
    if isinstance(twin, ast.Lambda):
        twin.body = rewriter.visit(twin.body)  # type: ignore[assignment]
    else:
        twin.body = [x for statement in twin.body for x in rewriter._statements(statement)]
    identity = original.co_qualname, original.co_firstlineno, original.co_freevars
    for code in source.compiled(twin):
        if (code.co_qualname, code.co_firstlineno, code.co_freevars) == identity and _mentions_hooks(code):
            return _with_hooks(code, hooks, original.co_name)
    return None
