"""Users' own operators. `recorder` puts their calls on the tapes, for `customop`, `extend` and `symbol` alike.

For `customop`, `definitions` reads what the user wrote, and `opaque`, `traced` and `automatic` each run some kinds.
"""

from collections.abc import Callable
from typing import Any

from minipy.custom.kinds import CuPyKind, MXNetKind, NumPyKind
from minipy.custom.opaque import CustomOp
from minipy.custom.traced import TracedOp

__all__: list[str] = []

_RAW_KINDS = {"numpy": NumPyKind(), "mxnet": MXNetKind(), "cupy": CuPyKind()}
_KINDS = (*_RAW_KINDS, "minipy", "autograd")


def customop(op_type: str) -> Callable[[Callable[..., Any]], Any]:
    """Return a decorator that makes an operator of a function or a class.

    `op_type` names the arrays that its code gets: `'numpy'`, `'mxnet'`, `'cupy'`, `'minipy'`, or `'autograd'`
    for code that HIPS autograd differentiates. A function gets its rules from `def_grad` and its relatives.

    >>> @customop("numpy")
    ... def softplus(x):
    ...     return numpy.logaddexp(0, x)
    >>> softplus.def_grad(lambda ans, x: lambda g: g / (1 + numpy.exp(-x)))
    <customop softplus>

    A class has `forward(self, *inputs, **options)`, and `backward(self, *output_grads)`, which returns a
    gradient or None for each input. Each call has a `self` of its own.
    """
    if not isinstance(op_type, str) or op_type not in _KINDS:
        kinds = ", ".join(f"@customop({name!r})" for name in _KINDS)
        raise ValueError(f"{op_type!r} is no kind of custom operator. Write one of {kinds}.")
    if op_type == "minipy":
        return TracedOp
    if op_type == "autograd":
        from minipy.custom.automatic import AutogradOp  # it imports autograd, which is optional

        return AutogradOp
    return lambda definition: CustomOp(definition, _RAW_KINDS[op_type])
