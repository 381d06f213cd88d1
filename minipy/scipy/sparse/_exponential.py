"""The product with the exponential of a matrix. SciPy gives the value, and Taylor's series the derivatives."""

from typing import Any

import numpy
from scipy.sparse import linalg

from minipy.array.types import AnyArray, Function
from minipy.errors import Unsupported
from minipy.numpy._routing import convert
from minipy.scipy._arrays import whole_part
from minipy.scipy._callbacks import run
from minipy.scipy._implicit import detached, with_derivative_of
from minipy.scipy.sparse._entries import MULTIPLY, Entries
from minipy.scipy.sparse._functions import arguments, follows
from minipy.scipy.sparse._operators import matrix_of
from minipy.scipy.sparse._rearranging import entries
from minipy.scipy.sparse._state import is_sparse

_REACH, _TERMS = 4, 32  # a bound on the norm of one step's matrix, and the terms that then reach rounding


def _advanced(a: Entries, x: AnyArray, time: AnyArray | float) -> AnyArray:
    sizes = MULTIPLY(abs(detached(a.values * time)), numpy.ones(len(x)), pattern=a.pattern, transposed=False)
    steps = whole_part(sizes.max() / _REACH) + 1
    values = a.values * (time / steps)
    for _ in range(steps):
        term = x
        for order in range(1, _TERMS):
            term = MULTIPLY(values, term, pattern=a.pattern, transposed=False) / order
            x = x + term
    return x


@follows(linalg, "expm_multiply")
def _expm_multiply(original: Function, *args: object, **kwargs: object) -> Any:
    given = arguments(original, *args, **kwargs)
    matrix, B = matrix_of(given.pop("A")), given.pop("B")
    if matrix is None or is_sparse(B):
        raise Unsupported("of an operator, or with a sparse `B`")
    a, x = entries(matrix), convert.array(B)

    def on_host(values: numpy.ndarray, b: numpy.ndarray, pattern: Any = a.pattern, **options: object) -> object:
        return original(pattern.matrix(values), b, **options)

    found = run(on_host, (convert.array(a.values), x), given, "scipy.sparse.linalg.expm_multiply")
    if not found.tracked:
        return found.result
    a, x = Entries(a.pattern, a.values.astype(found.result.dtype)), x.astype(found.result.dtype)
    if given.get("start") is None:
        return with_derivative_of(found.result, _advanced(a, x, 1.0))
    states = [_advanced(a, x, given["start"])]
    gaps = len(found.result) - (given.get("endpoint") is None or bool(given["endpoint"]))
    while len(states) < len(found.result):
        states.append(_advanced(a, states[-1], (given["stop"] - given["start"]) / gaps))
    return with_derivative_of(found.result, numpy.stack(states))
