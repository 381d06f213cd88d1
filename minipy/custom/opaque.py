"""Operators on raw arrays. No tape or trace sees into them, so each pass is one opaque step."""

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import numpy

from minipy.array.values import Stored
from minipy.autodiff import tape
from minipy.autodiff.host_call import Handle, map_nested, settle, stored_in
from minipy.custom.definitions import ZERO, Call, Operator, Path, check_gradient, tracked_in
from minipy.custom.kinds import NumPyKind
from minipy.dispatch import scope as scopes
from minipy.errors import user_line

__all__: list[str] = []


class CustomOp(Operator):
    """A function or a class on raw arrays, called like any other minipy function. `customop` makes one."""

    def __init__(self, definition: Any, kind: NumPyKind) -> None:
        super().__init__(definition)
        self._kind = kind

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        tracked = tracked_in(self._keyed(args, kwargs))
        outputs, call = self._kind.run(functools.partial(self._forward, tuple(tracked)), args, kwargs)
        self._count(self._name)
        if tracked:
            self._record(tracked, outputs, call)
        return settle(outputs)

    def _count(self, name: str) -> None:
        scopes.current().policy.stats.calls[self._kind.engine_name][name] += 1

    def _forward(self, paths: tuple[Path, ...], /, *args: Any, **kwargs: Any) -> tuple[Any, Handle]:
        give = functools.partial(self._kind.give, private=bool(paths))
        args, kwargs = map_nested(give, args), map_nested(give, kwargs)
        call, answer = self._start(paths, args, kwargs)
        outputs = [self._kind.take(x) for x in answer]
        if paths:
            call.prepare([path[0] for path in paths], lambda: map(give, outputs), args, kwargs)
        return call.grouped(outputs), Handle(call if paths else None)

    def _start(self, paths: Sequence[Path], args: Any, kwargs: Any) -> tuple[Call, list[Any]]:
        call = self._new_call()
        return call, call.forward(args, kwargs)

    def _record(self, tracked: dict[Path, Stored], outputs: Any, call: Handle) -> None:
        line = user_line()
        operands = list(tracked.values())
        layouts = [(path, x.shape) for path, x in tracked.items()]
        members = outputs if isinstance(outputs, tuple) else (outputs,)
        blanks = [(x._raw.shape, x._raw.dtype) if isinstance(x, Stored) else None for x in members]
        # Only an outer tape looks at the inputs again, to learn that this gradient depends on them.
        watched = operands if len(tape.sources(operands)) > 1 else []

        def rule(g: Any, wanted: Sequence[bool], *inputs: Any) -> list[Any]:
            supply = iter(self._pull(call, layouts, wanted, blanks, line, g, inputs))
            self._count(self._operation.backward_name)
            return [next(supply) if needed else None for needed in wanted]

        # The backward pass counts an entry with a bare result as NumPy's, and this rule counts itself.
        tape.record(self._operation, operands, members, rule, watched)

    def _pull(self, call: Handle, layouts: Any, wanted: Any, blanks: Any, line: str, g: Any, inputs: Any) -> Any:
        """Return the gradients that are wanted. Any derivative of them raises."""
        backward = functools.partial(self._backward, tuple(itertools.compress(layouts, wanted)), blanks, line)
        gradients = self._kind.run(backward, (call, g), {})
        name = f"The gradient rule of the custom operator {self._name}"
        tape.record_no_derivative(name, stored_in((g, inputs)), gradients)
        return gradients

    def _cotangent(self, part: Any, blank: Any) -> Any:
        given = self._kind.give(numpy.zeros(*blank) if part is None and blank else part, private=False)
        # A rule may work in place on `g`, so it gets a copy that it can write to.
        return numpy.array(given) if isinstance(given, numpy.ndarray) else given

    def _backward(self, asked: Any, blanks: Any, line: str, call: Handle, g: Any) -> Any:
        found = call.value.gradients([path for path, _ in asked], lambda: map(self._cotangent, g, blanks), line)
        take = self._kind.take_gradient
        return tuple(
            None if x is ZERO else check_gradient(take(x, shape), x, self._name, path[0], shape, line)
            for x, (path, shape) in zip(found, asked, strict=True)
        )
