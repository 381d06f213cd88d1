"""Users' primitives and their rules, which `minipy.extend` offers."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy

from minipy.array.access import frozen
from minipy.array.types import Args, Function, Kwargs
from minipy.array.values import Array, Stored, Value, read_only
from minipy.autodiff import tape
from minipy.autodiff.host_call import settle
from minipy.autodiff.primitive import copy_of, hold
from minipy.basics import tree
from minipy.custom.kinds import NumPyKind
from minipy.custom.recorder import Request, record, run_body
from minipy.errors import NoGradientFuncError, TrackedValueError, user_line
from minipy.numpy._routing.routes import lift
from minipy.transforms.recording import Recording, check_argnum, matching

_ON_HOST = NumPyKind()


class _Rules(tape.Operation):
    """The rules of one primitive. Those under the key None serve every argument."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.joint: Function | None = None
        self.reverse: dict[int | None, Function | None] = {}
        self.forward: dict[int | None, Function | None] = {}

    def _reached_by_jit(self) -> tuple[Any, ...]:
        return self.joint, self.reverse, self.forward

    def gradients(
        self, keys: Sequence[int | str], g: Callable[[], object], ans: object, args: Args, kwargs: Kwargs, line: str
    ) -> list[Any]:
        """Return the gradient of each of the arguments `keys`. `g()` gives the cotangent, a new copy each time."""
        for key in keys:
            known = self.joint or {key, None} & {*self.reverse, *self.forward}
            if isinstance(key, str) or not known:
                remedy = "Pass it by position" if isinstance(key, str) else "Give it one with minipy.extend.defvjp"
                raise NoGradientFuncError(
                    f"The primitive {self.name} has no rule for argument {key!r}, and the result depends on it "
                    f"({line}).\n{remedy}, or wrap that argument in minipy.stop_gradient."
                )
        if self.joint is None:
            return [self._gradient(key, g(), ans, args, kwargs) for key in keys]
        found = list(self._pullback(self.joint(tuple(keys), ans, args, kwargs))(g()))
        if len(found) != len(keys):
            raise ValueError(f"The rule of {self.name} returned {len(found)} gradients for the arguments {keys}.")
        return found

    def _gradient(self, argnum: Any, g: object, ans: object, args: Args, kwargs: Kwargs) -> Any:
        if argnum in self.reverse or None in self.reverse:
            maker = self.reverse.get(argnum, self.reverse.get(None))
            return maker and self._pullback(maker(argnum, ans, args, kwargs))(g)
        push = self.forward.get(argnum, self.forward.get(None))
        if push is None:
            return None
        # A forward rule is linear in its tangent, so its own gradient is the reverse rule.
        zeros = tree.map_leaves(lambda x: lift(numpy.zeros_like)(x) if _is_number(x) else None, args[argnum])
        recording = Recording(lambda tangent: push(argnum, tangent, ans, args, kwargs), (zeros,), {}, (0,))
        return recording.pull(recording.cotangents(g))[0]

    def _pullback(self, made: object) -> Function:
        if not callable(made):
            raise TypeError(
                f"A rule of the primitive {self.name} must return a function of the cotangent, as in "
                "lambda ans, x: lambda g: ..."
            )

        def pullback(g: object) -> Any:
            gradient = made(g)
            if gradient is None:  # more likely a forgotten `return` than a zero
                raise TypeError(f"A rule of the primitive {self.name} returned None. Return the gradient.")
            return gradient

        return pullback


def _is_number(x: object) -> bool:
    return isinstance(x, (Value, numpy.ndarray, numpy.number, int, float, complex))


def _frozen(x: object) -> Any:
    """Return a saved value as a rule gets it: read-only, since it may be the caller's own array."""
    return frozen(x) if type(x) is Array else read_only(x)


def _writable(g: object, like: object) -> Any:
    """Return a cotangent that a rule may work on in place; zeros for a result that nothing depends on."""
    if g is None:
        return lift(numpy.zeros_like)(like) if _is_number(like) else None
    if isinstance(g, Value):
        return copy_of(g) if type(g) is Array else g
    return numpy.array(g) if isinstance(g, numpy.ndarray) else g


def _pull(rules: _Rules, arguments: tuple[Args, Kwargs], answer: object, request: Request) -> list[object]:
    """Return the gradients that are wanted. `arguments` and `answer` are the skeletons of the call's own."""
    saved, line = map(_frozen, request.saved), request.line
    args, kwargs = tree.with_leaves(arguments, saved)
    results = list(saved)
    keys: list[Any] = list(dict.fromkeys(path[0] for path in request.shapes))
    cotangent = lambda: tree.with_leaves(answer, map(_writable, request.g, results))
    found = rules.gradients(keys, cotangent, tree.with_leaves(answer, results), args, kwargs, line)
    gradients: dict[tree.Path, object] = {}
    for key, gradient in zip(keys, found, strict=True):
        paths = (path for path, _ in tree.TREES.paths({key: args[key]}))
        gradients.update(zip(paths, _checked(rules, key, args[key], gradient, line), strict=True))
    return [gradients[path] for path in request.shapes]


def _checked(rules: _Rules, argnum: int, argument: object, gradient: object, line: str) -> list[Any]:
    """Return what a rule gave for each leaf of its argument."""
    if gradient is None:
        return [None] * len(tree.leaves(argument))
    model = tree.map_leaves(lambda x: x if _is_number(x) else None, argument)
    try:
        return matching(model, gradient, f"argument {argnum}", "gradient")
    except (TypeError, ValueError) as error:
        raise type(error)(f"A rule of the primitive {rules.name} returned a bad gradient ({line}). {error}") from None


def primitive(fun: Function) -> Function:
    """Return `fun` as one opaque step, which is differentiated by the rules that `defvjp` gives it.

    `fun` gets plain, read-only NumPy arrays, so it may call any library. Its arguments and its result may
    be nested. It must depend on tracked values through its arguments only.
    """
    if not callable(fun):
        raise TypeError(f"primitive takes a function, not {type(fun).__name__}.")
    rules = _Rules(getattr(fun, "__name__", type(fun).__name__))

    @functools.wraps(fun, updated=())
    def function(*args: object, **kwargs: object) -> Any:
        inputs, arguments = tree.leaves((args, kwargs)), tree.skeleton((args, kwargs))
        answers: list[Any] = []

        def body(*leaves: object) -> tuple[Any, ...]:
            args, kwargs = tree.with_leaves(arguments, map(read_only, leaves))
            answer = run_body(f"the primitive {rules.name}", fun, args, kwargs)
            answers[:] = [tree.skeleton(answer)]
            return tuple(_ON_HOST.take(x, rules.name) for x in tree.leaves(answer))

        body.__name__ = rules.name
        outputs = _ON_HOST.run(body, tuple(inputs), {})
        _ON_HOST.count(rules.name)
        if any(map(tape.is_tracked, inputs)):
            for x in outputs:
                if not isinstance(x, (Stored, str, type(None))) or getattr(x, "dtype", None) == object:
                    raise TrackedValueError(
                        f"The primitive {rules.name} returned an object ({type(x).__name__}) that no gradient can "
                        f"follow ({user_line()}). Return numbers and arrays, in lists, tuples, dicts or dataclasses."
                    )
            found = tree.TREES.paths(dict([*enumerate(args), *kwargs.items()]))
            tracked = {path: x for path, x in found if tape.is_tracked(x)}
            saved = [*(hold(x) if type(x) is numpy.ndarray else x for x in inputs), *outputs]
            record(rules, tracked, outputs, functools.partial(_pull, rules, arguments, answers[0]), saved)
        return tree.with_leaves(answers[0], map(settle, outputs))

    function._minipy_rules = rules  # type: ignore[attr-defined]
    return function


def _rules_of(fun: Function, rules: Iterable[Any]) -> _Rules:
    if not hasattr(fun, "_minipy_rules"):
        raise TypeError(f"{getattr(fun, '__name__', fun)!r} is no primitive. Decorate it with minipy.extend.primitive.")
    for rule in rules:
        if rule is not None and not callable(rule):
            raise TypeError(f"A rule must be a function, or None for a gradient of zero, not {rule!r}.")
    return fun._minipy_rules


def _numbered(fun: Function, rules: Sequence[Any], argnums: Iterable[int] | None) -> dict[Any, Any]:
    positions = range(len(rules)) if argnums is None else check_argnum(fun, list(argnums))
    if len(positions) != len(rules) or any(n < 0 for n in positions):
        raise ValueError(f"argnums must give a position, counted from 0, for each of the {len(rules)} rules.")
    return dict(zip(positions, rules, strict=True))


def defvjp(fun: Function, *vjpmakers: Function | None, argnums: Iterable[int] | None = None) -> None:
    """Give a primitive a rule for each argument, or for each of `argnums`.

    `maker(ans, *args, **kwargs)` returns a function from the result's cotangent to that argument's gradient.
    None declares a gradient of zero.
    """

    def adapted(maker: Function | None) -> Any:
        return maker and (lambda argnum, ans, args, kwargs: maker(ans, *args, **kwargs))

    rules = _rules_of(fun, vjpmakers)
    rules.reverse |= _numbered(fun, list(map(adapted, vjpmakers)), argnums)
    rules.joint = None


def defvjp_argnum(fun: Function, vjpmaker: Function) -> None:
    """Give a primitive one rule for any argument: `vjpmaker(argnum, ans, args, kwargs)` returns `g -> gradient`."""
    rules = _rules_of(fun, [vjpmaker])
    rules.reverse, rules.joint = {None: vjpmaker}, None


def defvjp_argnums(fun: Function, vjpmaker: Function) -> None:
    """Give a primitive one rule for all: `vjpmaker(argnums, ans, args, kwargs)` returns `g -> gradients`."""
    _rules_of(fun, [vjpmaker]).joint = vjpmaker


def defjvp(fun: Function, *jvpfuns: Function | str | None, argnums: Iterable[int] | None = None) -> None:
    """Give a primitive forward rules `jvp(tangent, ans, *args, **kwargs)`, written in `minipy.numpy`.

    One is used only for an argument that has no reverse rule. `"same"` says that the primitive is linear in
    that argument; that alone gives no derivative, so it needs a reverse rule beside it.
    """

    def adapted(jvp: Any) -> Any:
        return jvp and (lambda argnum, g, ans, args, kwargs: jvp(g, ans, *args, **kwargs))

    rules = _rules_of(fun, [jvp for jvp in jvpfuns if jvp != "same"])
    rules.forward |= {n: adapted(jvp) for n, jvp in _numbered(fun, jvpfuns, argnums).items() if jvp != "same"}


def defjvp_argnum(fun: Function, jvpmaker: Function) -> None:
    """Give a primitive one forward rule for any argument: `jvpmaker(argnum, tangent, ans, args, kwargs)`."""
    _rules_of(fun, [jvpmaker]).forward = {None: jvpmaker}
