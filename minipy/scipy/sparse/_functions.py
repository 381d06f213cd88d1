"""The functions that build sparse matrices, and the route that a call to any function of the package takes."""

import functools
import inspect
import types
from collections.abc import Callable
from typing import Any

import numpy
from scipy import sparse

from minipy.array.types import ArrayLike, Function
from minipy.errors import Unsupported
from minipy.scipy import _namespace
from minipy.scipy.sparse import _state as state
from minipy.scipy.sparse._arithmetic import Factor
from minipy.scipy.sparse._classes import without_derivative
from minipy.scipy.sparse._entries import Entries, aligned, kronecker
from minipy.scipy.sparse._rearranging import Labeller, built, entries, rearranged
from minipy.scipy.sparse._state import Sparse, is_live, is_sparse, plain, rehearsed

FOLLOWED: dict[Function, Function] = {}
"""What runs in the place of SciPy's functions if a tape or a trace follows an argument. It takes the original first."""
ALWAYS: set[Function] = set()
"""Those among them that take every call."""


def follows(module: types.ModuleType, names: str, always: bool = False) -> Callable[[Function], Function]:
    """Register a function for those of `names` that the installed SciPy has. It may raise `Unsupported`."""

    def register(implementation: Function) -> Function:
        originals = [getattr(module, name) for name in names.split() if hasattr(module, name)]
        FOLLOWED.update(dict.fromkeys(originals, implementation))
        ALWAYS.update(originals if always else ())
        return implementation

    return register


def _lifted(original: Function, module_name: str) -> Function:
    name = f"{module_name.removeprefix('minipy.')}.{original.__name__}"

    @functools.wraps(original, assigned=("__name__", "__qualname__", "__doc__"), updated=())
    def function(*args: Any, **kwargs: Any) -> Any:
        if original in ALWAYS or (original in FOLLOWED and is_live((args, list(kwargs.values())))):
            try:
                return FOLLOWED[original](original, *args, **kwargs)
            except Unsupported as error:
                return without_derivative(f"{name} ({error})", original, args, kwargs)
        return without_derivative(name, original, args, kwargs)

    function.__module__ = module_name
    return function


def mirror(
    namespace: dict[str, Any], module: types.ModuleType, extras: dict[str, Any]
) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """Like the mirror of any other subpackage, with functions that take and return minipy's sparse matrices."""
    functions = {name: x for name in module.__all__ if inspect.isfunction(x := vars(module).get(name))}
    lifted = {name: _lifted(x, namespace["__name__"]) for name, x in functions.items()}
    return _namespace.mirror(namespace, module, lifted | extras)


def arguments(original: Function, *args: object, **kwargs: object) -> dict[str, Any]:
    """Return the arguments that a call gives, by name."""
    return dict(inspect.signature(original).bind(*args, **kwargs).arguments)


def _on_labels(original: Function, label: Function, *args: object, **kwargs: object) -> Any:
    """Run a function whose first argument holds all the values. `label` takes a `Labeller` and that argument."""
    like, given = rehearsed(original, *args, **kwargs), arguments(original, *args, **kwargs)
    labeller = Labeller()
    labels = label(labeller, given.pop(next(iter(given))))
    options = {name: float if name == "dtype" else plain(x) for name, x in given.items()}
    return labeller.read(original(labels, **options).asformat(like.format), like.dtype)


def _diagonals(labeller: Labeller, diagonals: ArrayLike) -> Any:
    if isinstance(diagonals, (list, tuple)):  # whose members may differ in length
        return [labeller.array(diagonal)[()] for diagonal in diagonals]
    return labeller.array(diagonals)[()]


def _blocks(labeller: Labeller, blocks: Any, depth: int) -> Any:
    if depth:
        return [_blocks(labeller, block, depth - 1) for block in blocks]
    if blocks is None:
        return None
    labels = labeller.matrix(blocks)
    return labels if is_sparse(labels) or not labels.ndim else sparse.coo_matrix(labels)


for _names, _label in {
    "diags diags_array spdiags": _diagonals,
    "hstack vstack block_diag": functools.partial(_blocks, depth=1),
    "bmat block_array": functools.partial(_blocks, depth=2),
}.items():
    follows(sparse, _names)(
        lambda original, *args, _label=_label, **kwargs: _on_labels(original, _label, *args, **kwargs)
    )


@follows(sparse, "tril triu permute_dims swapaxes expand_dims")
def _part(original: Function, A: Factor, *args: object, **kwargs: object) -> Sparse:
    if is_sparse(A):
        return rearranged(original, A, *args, **kwargs)
    return _on_labels(original, Labeller.matrix, A, *args, **kwargs)


def _two_axes(x: Factor) -> Entries:
    a = entries(x if is_sparse(x) or numpy.ndim(x) else [x])
    if len(a.pattern.shape) > 2:
        raise Unsupported("an operand has more than two axes")
    return a.reshaped(*(1, *a.pattern.shape)[-2:])


@follows(sparse, "kron")
def _kron(original: Function, A: Factor, B: Factor, format: str | None = None) -> Sparse:
    like = rehearsed(original, A, B, format)
    loose = any(not is_sparse(x) or state.is_loose(x) for x in (A, B) if is_live(x))
    return built(like, kronecker(_two_axes(A), _two_axes(B)), loose)


@follows(sparse, "kronsum")
def _kronsum(original: Function, A: Factor, B: Factor, format: str | None = None) -> Sparse:
    like, a, b = rehearsed(original, A, B, format), _two_axes(A), _two_axes(B)
    first, second = (entries(sparse.identity(x.pattern.shape[0], like.dtype)) for x in (b, a))
    pattern, x, y = aligned(kronecker(first, a), kronecker(b, second))
    return built(like, Entries(pattern, x + y))


@follows(sparse, "find")
def _find(original: Function, A: Factor) -> tuple[Any, ...]:
    triplets = built(sparse.coo_array(plain(A, state.host)), _two_axes(A))
    return *state.ours((triplets.row.copy(), triplets.col.copy())), triplets.data


@follows(sparse, " ".join(name for name in sparse.__all__ if name.startswith("issp")), always=True)
def _is_kind(original: Function, x: object) -> bool:
    return original(state.instance(x.original, vars(x)) if isinstance(x, Sparse) else x)
