"""Ufuncs as objects, and every keyword of a call to one."""

import functools
import importlib
import sys
from typing import Any

import numpy

from minipy.array.types import AnyArray, Args, DTypeLike, Kwargs
from minipy.array.values import Array, Stored, Value
from minipy.autodiff.arithmetic import SIMPLE as SIMPLE
from minipy.autodiff.arithmetic import Elementwise
from minipy.autodiff.entries import Rule
from minipy.autodiff.kinds import POINTWISE, PrimitiveKind
from minipy.autodiff.primitive import Primitive
from minipy.autodiff.untracked import Passage
from minipy.basics.stable_names import publish
from minipy.errors import Unsupported
from minipy.numpy._routing import convert
from minipy.numpy._routing.passing import rehearse, store, target
from minipy.numpy._routing.registry import CONSTANT, composite
from minipy.numpy._routing.routes import call

RULES_ON_DEMAND: dict[str, str] = {}
"""For another library's module of ufuncs, the module whose import gives them their rules."""

_CALL = numpy.ufunc.__call__


class Ufunc(Elementwise):
    """minipy's version of a ufunc."""

    def __init__(self, original: numpy.ufunc) -> None:
        self.original = original
        self.nin = original.nin
        self.apply = self.own_apply = None
        self.passage = Passage(original, original.__name__, trusted=True)
        self.primitive = None
        self.__name__ = original.__name__
        self.__doc__ = original.__doc__
        self.__wrapped__ = original

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "original"), name)

    def __repr__(self) -> str:
        return repr(self.original)

    def __reduce__(self) -> tuple[Any, ...]:
        return lift_ufunc, (self.original,)

    def __eq__(self, other: object) -> bool:
        return self is other or self.original is other

    def __hash__(self) -> int:
        return hash(self.original)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return numpy.ufunc  # for `isinstance(np.add, np.ufunc)`; the real class allows no subclass

    def _call(self, args: Args, kwargs: Kwargs) -> Any:
        return call(_CALL, (self.original, *args), kwargs)

    def reduce(self, *args: Any, **kwargs: Any) -> Any:
        """See `numpy.ufunc.reduce`."""
        return call(numpy.ufunc.reduce, (self.original, *args), kwargs)

    def accumulate(self, *args: Any, **kwargs: Any) -> Any:
        """See `numpy.ufunc.accumulate`."""
        return call(numpy.ufunc.accumulate, (self.original, *args), kwargs)

    def reduceat(self, *args: Any, **kwargs: Any) -> Any:
        """See `numpy.ufunc.reduceat`."""
        return call(numpy.ufunc.reduceat, (self.original, *args), kwargs)

    def outer(self, *args: Any, **kwargs: Any) -> Any:
        """See `numpy.ufunc.outer`."""
        return call(numpy.ufunc.outer, (self.original, *args), kwargs)

    def at(self, *args: Any) -> Any:
        """See `numpy.ufunc.at`."""
        return call(numpy.ufunc.at, (self.original, *args), {})


@functools.cache
def lift_ufunc(original: numpy.ufunc) -> Ufunc:
    """Return minipy's version of any ufunc, NumPy's or not."""
    return Ufunc(original)


def pointwise(original: numpy.ufunc, *rules: Rule | None, kind: PrimitiveKind = POINTWISE) -> Primitive:
    """Make a ufunc a primitive, with a rule for each of its operands `x`, `y`, `z`, `w`; none if it is constant."""
    primitive = Primitive(original.__name__, kind, original, *rules, names="xyzw")
    lift_ufunc(original).primitive = primitive
    lift_ufunc(original).apply = lift_ufunc(original).own_apply = primitive.apply
    if not any(rules):
        CONSTANT.add(original)
    return primitive


def _loop_operands(
    ufunc: numpy.ufunc, operands: list[Any], dtype: DTypeLike, signature: str | tuple[DTypeLike, ...] | None
) -> list[Any]:
    """Cast the operands to the loop that `dtype` or `signature` asks for."""
    kinds = tuple(type(x) if type(x) in (int, float, complex) else convert.stored(x).dtype for x in operands)
    signature = signature or (None,) * ufunc.nin + (dtype,) * ufunc.nout
    loop = ufunc.resolve_dtypes(kinds + (None,) * ufunc.nout, signature=signature, casting="unsafe")  # type: ignore[arg-type]
    return [convert.stored(x, wanted) for x, wanted in zip(operands, loop, strict=False)]


def _along_core_axes(ufunc: numpy.ufunc, operands: list[Any], options: dict[str, Any]) -> Any:
    """Run a generalised ufunc of one result with `axes`, `axis` or `keepdims`, which NumPy has checked."""
    given = options.get("axes") or [options.get("axis", -1)] * (ufunc.nin + bool(options.get("keepdims")))
    axes = [entry if isinstance(entry, tuple) else (entry,) for entry in convert.plain(given)]
    moved = (
        numpy.moveaxis(convert.array(x), core, range(-len(core), 0)) for x, core in zip(operands, axes, strict=False)
    )
    result = lift_ufunc(ufunc).apply(*moved)
    if options.get("keepdims"):
        return numpy.expand_dims(convert.array(result), axes[-1] if len(axes) > ufunc.nin else -1)
    core = axes[-1] if len(axes) > ufunc.nin else ()
    return numpy.moveaxis(result, range(-len(core), 0), core) if core else result


def _makes_own_results(x: object) -> bool:
    if isinstance(x, (Value, numpy.ndarray)) or not hasattr(x, "__array_ufunc__"):
        return False
    return type(x).__module__.split(".")[0] not in ("cupy", "mxnet", "minipy")


@composite(_CALL, verify=False)
def _call(ufunc: numpy.ufunc, *args: Any, **kwargs: Any) -> Any:
    if lift_ufunc(ufunc).apply is None:
        for home, rules in RULES_ON_DEMAND.items():
            if getattr(sys.modules.get(home), ufunc.__name__, None) is ufunc:
                importlib.import_module(rules)  # this calls `lift_ufunc`, so it cannot be done in there
    apply = lift_ufunc(ufunc).apply
    if apply is None:
        raise Unsupported("")
    if any(map(_makes_own_results, args)):
        raise Unsupported("an operand such as a data frame would turn the result into one of its own kind")
    options = dict(kwargs)
    out, where = options.pop("out", None), options.pop("where", True)
    outs = out if isinstance(out, tuple) else (None if out is ... else out,) * ufunc.nout
    if options or len(args) != ufunc.nin or len(outs) != ufunc.nout or where is not True:
        rehearse(_CALL, (ufunc, *args), kwargs)
    operands = [convert.operand(x) for x in args]
    if options.get("dtype") is not None or options.get("signature") is not None:
        operands = _loop_operands(ufunc, operands, options.get("dtype"), options.get("signature"))
    if where is not True:
        # Skipped places get a value at which the function is quiet, so that they raise no warnings.
        where, quiet = convert.stored(where, bool), ufunc is not numpy.arctanh
        operands = [numpy.where(where, x, quiet) if isinstance(x, Stored) else x for x in operands]
    if options.keys() & {"axes", "axis", "keepdims"}:
        results = _along_core_axes(ufunc, operands, options)
    else:
        results = apply(*operands)
    finished = []
    for result, destination in zip(results if ufunc.nout > 1 else (results,), outs, strict=True):
        if destination is None:
            if options.get("order", "K") in ("C", "F") and type(result) is Array:
                result = result.astype(result.dtype, options["order"], copy=False)
            finished.append(convert.array(result) if out is ... else result)
            continue
        if not _fits(result, destination):
            rehearse(_CALL, (ufunc, *args), kwargs)
        if where is not True:
            result = numpy.where(where, convert.stored(result, destination.dtype), target(destination))
        finished.append(store(destination, result))
    return tuple(finished) if ufunc.nout > 1 else finished[0]


def _fits(result: AnyArray, out: object) -> bool:
    """Tell whether `out` is beyond doubt a valid place for `result`."""
    return (
        isinstance(out, Array)
        and result.shape in (out.shape, ())
        and numpy.can_cast(result.dtype, out.dtype, "same_kind")
    )


publish("minipy.numpy._ufuncs", lift_ufunc)
