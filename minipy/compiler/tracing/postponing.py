"""Keeping a traced call from storing the large values that its program will compute a tile at a time.

A traced call is an eager one, so attention would need all its scores in memory once, and a long sequence could never
be compiled. Instead, such a value gets a recipe. Sums and products go through it a box at a time, and anything else
that reads it fetches it, as it would from an engine. Nothing here bears on the program.
"""

import functools
import math
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy

from minipy.array.access import layout_of, storage_behind
from minipy.array.storage import Storage, known_storage
from minipy.array.types import Kwargs, Operand
from minipy.array.values import Array, Stored, geometry_of, host, over, own
from minipy.autodiff.primitive import Primitive, fill
from minipy.basics import layout
from minipy.basics.layout import Shape
from minipy.compiler.graph import families
from minipy.compiler.graph.formulas import formula_of
from minipy.compiler.graph.nodes import NATIVE, covers
from minipy.compiler.tracing import recipes
from minipy.compiler.tracing.recipes import Block, Box, Kitchen, Piece, Recipe
from minipy.engines.base import Device, Engine
from minipy.errors import Unsupported
from minipy.numpy._linalg.norms import LENGTH
from minipy.numpy._linalg.products import MATMUL
from minipy.numpy._reducing.reductions import ALL, ANY, MAX, MIN, SUM
from minipy.numpy._routing.chain import chained_form

SMALLEST = 1 << 24
"""The bytes of the smallest value that is postponed. That takes about three times as long as storing it."""
_MOST_BLOCKS = 96  # behind one value
_MOST_KEPT_ALIVE = 3  # times its own size, in arrays that a value is computed from
_JOINS = {SUM: numpy.add, MAX: numpy.maximum, MIN: numpy.minimum, ANY: numpy.logical_or, ALL: numpy.logical_and}


class _Recipes(Engine[Any]):
    """Its buffer is the block of a postponed storage, or a weak reference to that of one which recipes read."""

    name = "recipes"

    def download(self, native: Block, host: numpy.ndarray) -> None:
        native.count_pass()
        native.fill()

    def release(self, buffer: "Block | weakref.ref[Block]") -> None:
        block = buffer if isinstance(buffer, Block) else buffer()
        if block is not None:
            block.root = block.root.copy(order="K") if block.recipe is None else numpy.empty_like(block.root)

    def wait(self) -> None:
        pass

    def _decline(self, *args: object) -> NoReturn:
        raise Unsupported("recipes run no calls")

    check = upload = view = pack = run = _decline  # type: ignore[assignment]


_RECIPES = _Recipes(Device("cpu", 0))


def _pending(x: object) -> Block | None:
    """Return the block of a value that has yet to be computed."""
    if type(x) is not Array or not (storage := storage_behind(x)).stale:
        return None
    block = (storage.copies or {}).get(_RECIPES)
    return block if isinstance(block, Block) and block.recipe is not None else None


def _piece(x: Operand) -> Any:
    """Return an operand as it is now, whatever is written to it later."""
    if type(x) is not Array or not x.ndim:
        value = host(x)
        return value.copy() if type(value) is numpy.ndarray else value
    if block := _pending(x):
        return Piece(block, geometry_of(x))
    storage, data = storage_behind(x), host(x)
    if storage.foreign or known_storage(storage.root) is storage:  # NumPy's arrays share it, and tell of no write
        kept = data[tuple(slice(None if stride else 1) for stride in data.strides)].copy(order="K")
        return Piece(Block(kept), layout.geometry(numpy.broadcast_to(kept, data.shape), kept))
    known = (storage.copies or {}).get(_RECIPES)
    block = (known() if isinstance(known, weakref.ref) else known) or Block(storage.root)
    storage.copies = {**(storage.copies or {}), _RECIPES: weakref.ref(block)}
    return Piece(block, geometry_of(x))


def all_finite(x: Operand) -> bool:
    """Tell whether an operand or the result of a product has no inf or NaN, without computing a postponed one."""
    block = _pending(x)
    return block.finite if block else bool(numpy.isfinite(host(x)).all())


def _corner(shape: Shape) -> Box:
    """Return a box that shows a result's dtype and the order of its axes."""
    return tuple(range(min(n, 2)) for n in shape)


def _blank(shape: Shape, like: numpy.ndarray) -> numpy.ndarray:
    strides = layout.dense_strides(shape, like.itemsize, layout.axis_order(like.strides))
    return numpy.ndarray(shape, like.dtype, None, 0, strides)


def _long_axes(shape: Shape, strides: Shape) -> list[int]:
    """Return the axes that a view moves along, from the slowest, and counted from the last."""
    return [axis - len(shape) for axis in layout.axis_order(strides) if shape[axis] > 1 and strides[axis]]


def _block(recipe: Recipe, root: numpy.ndarray) -> Block | None:
    """Return a postponed value, unless keeping it would be cheaper."""
    block = Block(root.view(), recipe)  # the view stays writable
    behind = block.behind()
    kept_alive = sum(x.root.nbytes for x in behind if x.recipe is None)
    largest = max(x.root.nbytes for x in behind if x.recipe is not None)
    fits = root.dtype in NATIVE and root.dtype.kind in "fb" and len(behind) <= _MOST_BLOCKS
    return block if fits and kept_alive <= _MOST_KEPT_ALIVE * largest else None


def _postponed(recipe: Recipe, shape: Shape, root: numpy.ndarray | None = None) -> Array | None:
    if root is None:
        root = _blank(shape, recipe.make(Kitchen(), recipe.operands, _corner(shape)))
    if (block := _block(recipe, root)) is None:
        return None
    storage = Storage(root)
    storage.written_on(_RECIPES, block)
    return over(root, storage)


def _in_step(operands: Sequence[Any], shape: Shape, strides: Shape) -> bool:
    """Tell whether a result's boxes are also compact in its postponed operands."""
    order = _long_axes(shape, strides)
    own_orders = [_long_axes(x.shape, x.strides) for x in operands if _pending(x)]
    return all([axis for axis in order if axis in axes] == axes for axes in own_orders)


def _passed_over(x: Array) -> Piece | None:
    """Count one more computation of a postponed value. Return it, unless it has thereby been kept."""
    piece = _piece(x)
    piece.block.count_pass()
    return piece if piece.block.recipe is not None else None


def _pointwise(function: Callable[..., Any], operands: Sequence[Any]) -> Array | None:
    arrays = [x for x in operands if type(x) is Array]
    shape = numpy.broadcast_shapes(*(x.shape for x in arrays))
    size = math.prod(shape)
    if size * max(x.itemsize for x in arrays) < SMALLEST // (8 if any(map(_pending, arrays)) else 1):
        return None
    if not any(map(_pending, arrays)) and not families.is_broadcast_seed(size, list(map(geometry_of, arrays))):
        return None
    result = _postponed(recipes.pointwise(function, [_piece(x) for x in operands]), shape)
    return result if result is not None and _in_step(arrays, shape, result.strides) else None


def _cast(dtype: numpy.dtype) -> Callable[[Any], numpy.ndarray]:
    return lambda x: numpy.asarray(x).astype(dtype, copy=False)


def _copy(x: Array, shape: Shape, dtype: numpy.dtype, strides: Shape | None) -> Array | None:
    root = numpy.ndarray(shape, dtype, None, 0, strides)
    if x.shape != shape or not _in_step([x], shape, root.strides):
        return None
    return _postponed(recipes.pointwise(_cast(dtype), [_piece(x)]), shape, root)


def _reduction(primitive: Primitive, x: Array, params: Kwargs) -> Stored | None:
    axes = tuple(range(x.ndim)) if params["axis"] is None else params["axis"]
    function = functools.partial(primitive.function, **params)
    kept = tuple(1 if axis in axes else n for axis, n in enumerate(x.shape))
    keepdims = params.get("keepdims", False)
    shape = kept if keepdims else tuple(n for axis, n in enumerate(x.shape) if axis not in axes)
    if math.prod(kept) * x.itemsize >= SMALLEST:
        return _postponed(recipes.reduction(function, _piece(x), axes, keepdims), shape)
    if primitive not in _JOINS or (piece := _passed_over(x)) is None:
        return None
    like = numpy.asarray(function(Kitchen().get(piece, _corner(x.shape))))
    # Sums of many boxes would drift from NumPy's pairwise ones.
    total = numpy.empty(kept, numpy.promote_types(like.dtype, float) if like.dtype.kind == "f" else like.dtype)
    for box in recipes.boxes(piece.where):
        values, target = function(Kitchen().get(piece, box), keepdims=True), total[_key(box, kept)]
        target[...] = _JOINS[primitive](target, values) if any(box[axis].start for axis in axes) else values
    result = _blank(shape, like)
    result[...] = total.reshape(shape)
    return own(result if shape else result[()])


def _key(box: Box, shape: Shape) -> tuple[Any, ...]:
    return (*recipes.key_of(recipes.within(box, shape)), ...)


def _product(a: Array, b: Array, params: Kwargs) -> Stored | None:
    if not a.size or not b.size or a.shape[-1] != b.shape[-2 if b.ndim > 1 else 0]:
        return None
    batch = numpy.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    shape = (*batch, *a.shape[-2:-1], *b.shape[-1:] * (b.ndim > 1))
    if bool(_pending(a)) != bool(_pending(b)):
        return _product_in_boxes(a, b, params, batch, shape)
    nbytes = math.prod(shape) * max(a.itemsize, b.itemsize)
    if min(a.ndim, b.ndim) < 2 or nbytes < SMALLEST or _pending(a):
        return None
    if not families.is_product_seed(nbytes, a.shape[-1], min(shape[-2:])):
        return None
    # Plain NumPy, since the primitive may come to share its work out, and round differently, between two passes.
    multiply = functools.partial(chained_form, numpy.matmul) if params.get("chained") else numpy.matmul
    return _postponed(recipes.product(multiply, _piece(a), _piece(b)), shape)


def _product_in_boxes(a: Array, b: Array, params: Kwargs, batch: Shape, shape: Shape) -> Stored | None:
    left = bool(_pending(a))
    large, other = (a, b) if left else (b, a)
    if large.ndim < 2 or large.shape[:-2] != batch or 2 * other.size > large.size:
        return None
    if (piece := _passed_over(large)) is None:
        return None
    function, data, is_matrix = functools.partial(MATMUL.function, **params), host(other), other.ndim > 1

    def part(box: Box, across: slice) -> tuple[tuple[Any, ...], Any]:
        """Return where a box's share goes, and that share."""
        values, (*outer, rows, columns) = Kitchen().get(piece, box), recipes.key_of(box)
        if params.get("chained"):
            piece.block.finite &= bool(numpy.isfinite(values).all())
        stack, free = data[_key(box[:-2], data.shape[:-2])], [across] * is_matrix
        if left:
            return (*outer, rows, *free), function(values, stack[(..., columns, *free)])
        return (*outer, *free, columns), function(stack[(..., *free, rows)], values)

    result = _blank(shape, part(_corner(large.shape), slice(2))[1])
    result[...] = 0
    for box in recipes.boxes(piece.where):
        key, values = part(box, slice(None))
        result[key] += values
    return own(result)


class Postponer:
    """What the core asks first, while a call is traced. `varies` tells the values that are no constants."""

    def __init__(self, varies: Callable[[Stored], bool]) -> None:
        self._varies = varies

    def call(self, primitive: Primitive, operands: Sequence[Any], params: Kwargs) -> Stored | None:
        """Return the result of a primitive, or None if NumPy is to compute it as usual."""
        arrays = [x for x in operands if type(x) is Array]
        if not any(map(_pending, arrays)):
            # No seed is larger than all the pairs of its operands' elements.
            if len(arrays) < 2 or 8 * math.prod([x.size for x in arrays]) < SMALLEST:
                return None
            if not any(map(self._varies, arrays)):
                return None
        if any(x.dtype not in NATIVE for x in arrays) or not _only_warns():
            return None
        try:
            with numpy.errstate(all="ignore"):  # as in the program
                return self._call(primitive, operands, params)
        except (TypeError, ValueError, OverflowError):
            return None  # the call is invalid, and NumPy will say why

    @staticmethod
    def _call(primitive: Primitive, operands: Sequence[Any], params: Kwargs) -> Stored | None:
        if primitive is MATMUL:
            return _product(*operands, params) if all(type(x) is Array and x.ndim for x in operands) else None  # type: ignore[call-arg]
        if formula_of(primitive) and not params:
            return _pointwise(primitive.function, operands)
        if not _pending(operands[0]) or not operands[0].size:
            return None
        if primitive.function is fill.function:
            return _copy(operands[0], **params)
        return _reduction(primitive, operands[0], params) if primitive in _JOINS or primitive is LENGTH else None

    def write(self, target: Array, value: Operand, accumulate: bool) -> bool:
        """Do a write to all of a postponed value, as in `scores -= peak`, or return False if the caller must."""
        old, where = _pending(target), geometry_of(target)
        if old is None or where.dtype != old.root.dtype or not covers(where, old.root.nbytes) or not _only_warns():
            return False
        shape, dtype = target.shape, target.dtype
        seen = layout_of(value) if isinstance(value, Stored) else numpy.asarray(value)
        if dtype.kind != "f" or seen.dtype.kind not in "biuf" or not _in_step([value], shape, target.strides):
            return False
        if seen.ndim > len(shape) or not all(n in (1, m) for n, m in zip(seen.shape[::-1], shape[::-1], strict=False)):
            return False
        operands = [Piece(old, where)] * accumulate + [_piece(value)]
        function = (lambda x, y: _cast(dtype)(x + y)) if accumulate else _cast(dtype)
        block = _block(recipes.pointwise(function, operands), layout.window(old.root, where))
        if block is not None:
            storage_behind(target).written_on(_RECIPES, block)
        return block is not None


def _only_warns() -> bool:
    return {"raise", "call"}.isdisjoint(numpy.geterr().values())
