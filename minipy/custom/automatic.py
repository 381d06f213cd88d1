"""Operators written for HIPS autograd, which supplies their rules.

The gradient of such an operator is another one, which runs the body again. That gives every order.
"""

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy

from minipy.array.types import Function, Kwargs
from minipy.autodiff import tape
from minipy.autodiff.host_call import Handle
from minipy.basics.tree import Path
from minipy.custom.definitions import ARGUMENTS, Call, Operator
from minipy.custom.kinds import NumPyKind
from minipy.custom.opaque import CustomOp
from minipy.custom.recorder import Blank, Request
from minipy.errors import NoGradientFuncError

__all__: list[str] = []

try:
    from autograd import builtins as boxed
    from autograd import make_vjp
    from autograd.tracer import getval, isbox
except ImportError as error:
    raise ImportError(
        f"customop('autograd') needs HIPS autograd ({error}). Install it with pip install autograd."
    ) from error


def _replaced(container: object, path: Path, value: object) -> Any:
    if not path:
        return value
    parts = ARGUMENTS.members(container)
    parts[path[0]] = _replaced(parts[path[0]], path[1:], value)
    return ARGUMENTS.rebuild(container, [*parts.values()])


class _AutogradCall(Call):
    """A call in which autograd differentiates the arrays at `paths`, and the user's own rules any others."""

    def __init__(self, op: Operator, own: Call, paths: Sequence[Path], args: Sequence[object], kwargs: Kwargs) -> None:
        super().__init__(op)
        self.own, self.paths, self.args, self.kwargs = own, list(paths), args, kwargs
        self.point = [functools.reduce(lambda x, key: x[key], path, op._keyed(args, kwargs)) for path in paths]
        self.vjp, self.outputs = self._linearize(own, self.point)
        self.several, self.partly_ruled = own.several, False

    def _linearize(self, call: Call, point: Sequence[Any]) -> tuple[Callable[..., Any], list[Any]]:
        outputs: list[Any] = []
        live: list[int] = []

        def flat(values: Sequence[object]) -> Any:
            keyed = self.op._keyed(self.args, self.kwargs)
            for n, path in enumerate(self.paths):
                keyed = _replaced(keyed, path, values[n])
            args = [keyed[n] for n in range(len(self.args))]
            found = call.forward(args, {name: keyed[self.op._key(name)] for name in self.kwargs})
            outputs.extend(map(getval, found))
            live.extend(n for n, y in enumerate(found) if isbox(y) and numpy.result_type(outputs[n]).kind in "fc")
            # Autograd warns of a result that depends on no input, so the inputs go along, and get zeros.
            return boxed.tuple([values, *(found[n] for n in live)])

        vjp, _ = make_vjp(flat)(boxed.tuple(point))
        zeros = lambda: tuple(numpy.zeros_like(x) for x in self.point)
        return lambda g: vjp(boxed.tuple([zeros(), *(g[n] for n in live)])), outputs

    def prepare(
        self, keys: Sequence[Hashable], outputs: Callable[[], Any], args: Sequence[object], kwargs: Kwargs
    ) -> None:
        self.own.prepare(keys, outputs, args, kwargs)

    def gradients(self, paths: Sequence[Path], cotangents: Callable[[], Any], line: str) -> list[Any]:
        ruled = [path for path in paths if path not in self.paths]
        found = dict(zip(ruled, self.own.gradients(ruled, cotangents, line), strict=True)) if ruled else {}
        if len(ruled) < len(paths):
            found |= zip(self.paths, self.vjp(list(cotangents())), strict=True)
        return [found[path] for path in paths]

    def again(self, point: Sequence[Any], g: Sequence[Any]) -> Any:
        """Return the gradients at `point`, which equals the first one but may be followed by autograd."""
        vjp, outputs = self._linearize(self.op._new_call(), point)
        for new, old in zip(outputs, self.outputs, strict=True):
            if numpy.asarray(old).dtype.kind in "fc" and not numpy.allclose(new, old, 1e-6, 0, equal_nan=True):
                raise NoGradientFuncError(
                    f"A higher derivative of the custom operator {self.name} runs its body again, and that gave "
                    "another result. Pass its random numbers and any state that changes as arguments."
                )
        return vjp(g)


class AutogradOp(CustomOp):
    """A function or a class that is written with `autograd.numpy`."""

    def __init__(self, definition: Function) -> None:
        super().__init__(definition, NumPyKind())

    def _start(self, paths: Sequence[Path], args: Sequence[object], kwargs: Kwargs) -> tuple[Call, list[Any]]:
        own = self._new_call()
        automatic = [path for path in paths if not own.has_rule(path[0])]
        if not automatic:
            return own, own.forward(args, kwargs)
        call = _AutogradCall(self, own, automatic, args, kwargs)
        call.partly_ruled = len(automatic) < len(paths)
        return call, call.outputs

    def _pull(self, call: Handle, blanks: list[Blank | None], request: Request) -> Sequence[object]:
        automatic = isinstance(call.value, _AutogradCall) and not call.value.partly_ruled
        if not automatic or not any(map(tape.is_tracked, (*request.g, *request.saved))):
            return super()._pull(call, blanks, request)
        wanted = [path in request.shapes for path in call.value.paths]

        def gradient(call: Handle, inputs: Sequence[Any], g: Sequence[Any]) -> Any:
            g = [numpy.zeros(b.shape, b.dtype) if x is None and b else x for x, b in zip(g, blanks, strict=True)]
            found = call.value.again(inputs or call.value.point, g)
            return [found[n] for n, needed in enumerate(wanted) if needed]

        gradient.__name__ = f"{self._name}'s gradient"
        return AutogradOp(gradient)(call, list(request.saved), list(request.g))
