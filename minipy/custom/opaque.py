"""Operators on raw arrays. No tape or trace sees into them, so each pass is one opaque step."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy

from minipy.array.types import Function, Kwargs, Shape
from minipy.autodiff import tape
from minipy.autodiff.host_call import Handle, map_nested, settle, stored_in
from minipy.basics.tree import Path
from minipy.custom.definitions import ZERO, Call, Operator, check_gradient, tracked_in
from minipy.custom.kinds import NumPyKind
from minipy.custom.recorder import Blank, Request, blanks_of, record

__all__: list[str] = []


class CustomOp(Operator):
    """A function or a class on raw arrays, called like any other minipy function. `customop` makes one."""

    def __init__(self, definition: Function, kind: NumPyKind) -> None:
        super().__init__(definition)
        self._kind = kind

    def __call__(self, /, *args: object, **kwargs: object) -> Any:
        tracked = tracked_in(self._keyed(args, kwargs))
        outputs, call = self._kind.run(functools.partial(self._forward, tuple(tracked)), args, kwargs)
        self._kind.count(self._name)
        if tracked:
            members = outputs if isinstance(outputs, tuple) else (outputs,)
            record(self._operation, tracked, members, functools.partial(self._counted_pull, call, blanks_of(members)))
        return settle(outputs)

    def _forward(self, paths: tuple[Path, ...], /, *args: object, **kwargs: object) -> tuple[Any, Handle]:
        give = functools.partial(self._kind.give, private=bool(paths))
        args, kwargs = map_nested(give, args), map_nested(give, kwargs)
        call, answer = self._start(paths, args, kwargs)
        outputs = [self._kind.take(x, self._name) for x in answer]
        if paths:
            call.prepare([path[0] for path in paths], lambda: map(give, outputs), args, kwargs)
        return call.grouped(outputs), Handle(call if paths else None)

    def _start(self, paths: Sequence[Path], args: Sequence[object], kwargs: Kwargs) -> tuple[Call, list[Any]]:
        call = self._new_call()
        return call, call.forward(args, kwargs)

    def _counted_pull(self, call: Handle, blanks: list[Blank | None], request: Request) -> Sequence[object]:
        gradients = self._pull(call, blanks, request)
        self._kind.count(self._operation.backward_name)  # the backward pass counts only entries with a bare result
        return gradients

    def _pull(self, call: Handle, blanks: list[Blank | None], request: Request) -> Sequence[object]:
        """Return the gradients that are wanted. Any derivative of them raises."""
        backward = functools.partial(self._backward, request.shapes, blanks, request.line)
        gradients = self._kind.run(backward, (call, request.g), {})
        name = f"The gradient rule of the custom operator {self._name}"
        tape.record_no_derivative(name, stored_in((request.g, request.saved)), gradients)
        return gradients

    def _cotangent(self, part: object, blank: Blank | None) -> Any:
        given = self._kind.give(
            numpy.zeros(blank.shape, blank.dtype) if part is None and blank else part, private=False
        )
        # A rule may work in place on `g`, so it gets a copy that it can write to.
        return numpy.array(given) if isinstance(given, numpy.ndarray) else given

    def _backward(
        self, shapes: dict[Path, Shape], blanks: list[Blank | None], line: str, call: Handle, g: Sequence[object]
    ) -> tuple[object, ...]:
        found = call.value.gradients([*shapes], lambda: map(self._cotangent, g, blanks), line)
        take, name = self._kind.take_gradient, self._name
        return tuple(
            None if x is ZERO else check_gradient(take(x, name, shape), x, name, path[0], shape, line)
            for x, (path, shape) in zip(found, shapes.items(), strict=True)
        )
