"""`einsum`, as views, sums, products and `matmul`, two operands at a time."""

import itertools
import math
import operator
import re
import string
from collections.abc import Container, Iterable, Sequence
from types import EllipsisType
from typing import Any, NamedTuple, SupportsIndex

import numpy

from minipy.array.access import layout_of, same_storage, with_layout
from minipy.array.types import AnyArray, ArrayLike
from minipy.array.values import Array
from minipy.errors import Unsupported
from minipy.numpy._linalg.products import matmul
from minipy.numpy._routing import convert
from minipy.numpy._routing.passing import rehearse
from minipy.numpy._routing.registry import NUMPY_1, composite

_LETTERS = string.ascii_uppercase + string.ascii_lowercase
_SUBSCRIPT = re.compile(r" *((?:[a-zA-Z] *)*)(\.\.\.)?([a-zA-Z ]*)")
_FIRST_BROADCAST = 0x100  # the axes of an ellipsis are labelled from the right, with characters from here on
_COMPARE_PAIRS_UP_TO = 16  # operands; comparing all pairs at each step takes cubic time


class _Term(NamedTuple):
    """An array with a distinct label for each axis."""

    array: Array
    labels: str


def _spelled(sublist: Iterable[SupportsIndex | EllipsisType]) -> str:
    items = [item if item is ... else operator.index(item) for item in sublist]
    if any(item is not ... and not 0 <= item < len(_LETTERS) for item in items):
        raise ValueError(f"A subscript must be an ellipsis or a number below {len(_LETTERS)}.")
    return "".join("..." if item is ... else _LETTERS[item] for item in items)


def _split(arguments: tuple[Any, ...]) -> tuple[str, list[ArrayLike]]:
    """Return the subscripts as a string, and the operands, from either form of the call."""
    if isinstance(arguments[0], (str, bytes)):
        subscripts, *operands = arguments
        return subscripts if isinstance(subscripts, str) else subscripts.decode(), operands
    paired = len(arguments) // 2 * 2
    output = "".join(f"->{_spelled(sublist)}" for sublist in arguments[paired:])
    return ",".join(map(_spelled, arguments[1:paired:2])) + output, list(arguments[:paired:2])


def _labels(subscript: str, ndim: int | None = None, broadcast: int = 0) -> str:
    """Return a label for each axis. An ellipsis fills an operand's `ndim`, or stands for `broadcast` axes."""
    match = _SUBSCRIPT.fullmatch(subscript)
    if match is None:
        raise ValueError(f"{subscript!r} is not a valid subscript.")
    before, after = match[1].replace(" ", ""), match[3].replace(" ", "")
    count = 0 if not match[2] else broadcast if ndim is None else ndim - len(before + after)
    labels = before + "".join(chr(_FIRST_BROADCAST + i) for i in reversed(range(count))) + after
    if ndim not in (None, len(labels)):
        raise ValueError(f"The subscript {subscript!r} does not fit an operand with {ndim} axes.")
    return labels


def _parse(subscripts: str, arrays: list[Array]) -> tuple[list[str], str]:
    given, arrow, result = subscripts.partition("->")
    inputs = [_labels(subscript, x.ndim) for subscript, x in zip(given.split(","), arrays, strict=True)]
    used = "".join(inputs)
    if not arrow:
        result = "..." + "".join(sorted(label for label in used if label in _LETTERS and used.count(label) == 1))
    output = _labels(result, broadcast=len(set(used).difference(_LETTERS)))
    if len(set(output)) < len(output) or not set(output) <= set(used):
        raise ValueError("Each subscript of the output must occur once there, and in some operand.")
    return inputs, output


def _view(x: Array, labels: str, wanted: str) -> Array:
    """Return the view of `x` with the axes `wanted`. A repeated label takes a diagonal; others have length one."""
    if labels == wanted:
        return x
    lengths, steps = dict(zip(labels, x.shape, strict=True)), dict.fromkeys(labels, 0)
    for label, length, stride in zip(labels, x.shape, x.strides, strict=True):
        if length != lengths[label]:
            raise ValueError("Axes of one operand that share a subscript differ in length.")
        steps[label] += stride
    shape, strides = [lengths.get(c, 1) for c in wanted], [steps.get(c, 0) for c in wanted]
    return with_layout(x, numpy.lib.stride_tricks.as_strided(layout_of(x), shape, strides))


def _among(labels: str, others: Container[str]) -> str:
    return "".join(label for label in labels if label in others)


def _summed(term: _Term, needed: Container[str]) -> _Term:
    """Sum over the axes whose labels are not `needed`."""
    axes = tuple(axis for axis, label in enumerate(term.labels) if label not in needed)
    if not axes:
        return term
    return _Term(convert.array(term.array.sum(axis=axes, dtype=term.array.dtype)), _among(term.labels, needed))


def _product(a: _Term, b: _Term, needed: set[str], lengths: dict[str, int]) -> _Term:
    a, b = _summed(a, {*needed, *b.labels}), _summed(b, {*needed, *a.labels})
    shared = _among(a.labels, b.labels)
    batch, inner = _among(shared, needed), _among(shared, set(shared) - needed)
    rows, columns = (_among(x.labels, set(x.labels).difference(shared)) for x in (a, b))
    if not inner or (batch and not rows and not columns):
        labels = a.labels + columns
        return _summed(_Term(convert.array(_view(*a, labels) * _view(*b, labels)), labels), needed)

    def as_matrices(term: _Term, *groups: str) -> Array:
        shape = [math.prod(lengths[label] for label in group) for group in (*batch, *groups)]
        return _view(*term, batch + "".join(groups)).reshape(shape)

    labels = batch + rows + columns
    result = matmul(as_matrices(a, rows, inner), as_matrices(b, inner, columns))
    return _Term(result.reshape([lengths[label] for label in labels]), labels)


def _contract(terms: list[_Term], output: str, lengths: dict[str, int]) -> _Term:
    """Multiply the terms, each time the two whose product is smallest for their size."""

    def needed(pair: tuple[int, int]) -> set[str]:
        return set(output).union(*(term.labels for i, term in enumerate(terms) if i not in pair))

    def growth(pair: tuple[int, int]) -> int:
        a, b = terms[pair[0]], terms[pair[1]]
        size = math.prod(lengths[label] for label in needed(pair).intersection(a.labels + b.labels))
        return size - a.array.size - b.array.size

    while len(terms) > 1:
        pairs = itertools.combinations(range(min(len(terms), _COMPARE_PAIRS_UP_TO)), 2)
        i, j = min(pairs, key=growth) if len(terms) > 2 else (0, 1)
        terms[i] = _product(terms[i], terms[j], needed((i, j)), lengths)
        del terms[j]
    return _summed(terms[0], output)


def _common_dtype(arrays: list[Array]) -> numpy.dtype:
    # NumPy 1 lets a 0-d operand yield to the others, which its value on a card must not decide.
    return numpy.result_type(*(x.dtype if x.ndim else x.dtype.type() for x in arrays))


@composite(numpy.einsum, verify=False)
def _einsum(
    *arguments: Any, out: None = None, optimize: bool | str | Sequence[str | tuple[int, ...]] = False, **options: Any
) -> AnyArray:
    subscripts, operands = _split(arguments)
    arrays = [convert.array(x) for x in operands]
    inputs, output = _parse(subscripts, arrays)
    summed = set("".join(inputs)).difference(output)
    if options or not isinstance(optimize, bool) or not summed.issubset(_LETTERS):
        # NumPy judges the options, and an ellipsis that the output lacks, on one element of each operand.
        samples = [numpy.zeros((1,) * x.ndim, x.dtype) for x in arrays]
        rehearse(numpy.einsum, (subscripts, *samples), {"optimize": optimize, **options})
    if len(arrays) == 1 and not summed:
        return convert.as_result(_view(arrays[0], inputs[0], output)[...])

    dtype = _common_dtype(arrays) if options.get("dtype") is None else numpy.dtype(options["dtype"])
    if dtype.kind not in "biufc":
        raise Unsupported(f"the result has dtype {dtype}")
    terms: list[_Term] = []
    lengths: dict[str, int] = {}
    for x, labels in zip(arrays, inputs, strict=True):
        # An axis of length one broadcasts, which is to say that the operand does not have its label.
        own = {label: n for label, n in zip(labels, x.shape, strict=True) if n != 1}
        if any(lengths.setdefault(label, n) != n for label, n in own.items()):
            raise ValueError("Axes that share a subscript differ in length.")
        terms.append(_Term(convert.array(_view(x, labels, "".join(own)), dtype), "".join(own)))
    result = _view(*_contract(terms, output, lengths), output)
    order = (options.get("order") or "K").upper()
    if order == "A":
        order = "F" if all(x.flags.f_contiguous for x in arrays) else "C"
    if any(same_storage(result, x) for x in arrays) or (order != "K" and not result.flags[order]):
        result = result.copy(order)
    # NumPy's optimised route leaves a 0-d array, which can be written to, where the plain one gives a scalar.
    return result if optimize and (NUMPY_1 or (len(arrays) > 1 and lengths)) else convert.as_result(result)
