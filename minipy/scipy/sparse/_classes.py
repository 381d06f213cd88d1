"""minipy's sparse classes, and the route that a call to one of their methods takes."""

import abc
import functools
import inspect
import operator
import sys
from collections.abc import Iterator
from typing import Any

import numpy
from scipy import sparse

from minipy.array.types import Args, DTypeLike, Function, Kwargs
from minipy.array.values import Array, Stored, fresh, host, peek
from minipy.autodiff import escapes, tape
from minipy.autodiff.host_call import map_nested
from minipy.autodiff.primitive import hold
from minipy.dispatch.scope import current
from minipy.errors import TrackedValueError, Unsupported, no_derivative, user_line
from minipy.numpy._members.protocols import DECLINED, asked_by_sparse_operator
from minipy.numpy._routing import convert
from minipy.scipy.sparse import _arithmetic as arithmetic
from minipy.scipy.sparse import _rearranging as rearranging
from minipy.scipy.sparse import _state as state
from minipy.scipy.sparse._dense_matrix import DenseMatrix, as_matrix, dense
from minipy.scipy.sparse._state import CONSTANT, LIVE, Matrix, Sparse, is_live, is_sparse, ours, plain, rehearsed

_MOVES = """transpose copy reshape asformat tocsr tocsc tocoo tolil todok todia tobsr diagonal getrow getcol
    sorted_indices""".split()
_REORDERS = ("sum_duplicates", "sort_indices", "prune", "resize")
_FUNCTIONS = """sin tan arcsin arctan sinh tanh arcsinh arctanh rint sign expm1 log1p deg2rad rad2deg floor ceil trunc
    sqrt""".split()
_OPERATORS = """add radd sub rsub mul rmul matmul rmatmul truediv rtruediv pow neg abs round imul itruediv iadd isub
    eq ne lt le gt ge bool len getitem setitem delitem contains repr str""".split()
_CHANGES = frozenset((*_REORDERS, *"setdiag eliminate_zeros set_shape update pop popitem clear setdefault".split())) | {
    f"__{name}__" for name in ("setitem", "delitem", "imul", "itruediv", "iadd", "isub")
}
_REVERSED = {f"__r{name}__": f"__{name}__" for name in ("add", "sub", "mul", "matmul", "truediv")}
_INDICES = ("indices", "indptr", "row", "col", "coords", "offsets")


def _star(like: arithmetic.Like, m: Matrix, a: arithmetic.Factor, b: arithmetic.Factor) -> Any:
    if issubclass(state.original_of(m), sparse.spmatrix):
        return arithmetic.matmul(like, a, b)
    return arithmetic.multiply(like, m, b if a is m else a)


_COMPUTED: dict[str, Function] = {
    "__add__": functools.partial(arithmetic.combined, operator.add),
    "__radd__": functools.partial(arithmetic.combined, operator.add),
    "__sub__": functools.partial(arithmetic.combined, operator.sub),
    "__rsub__": lambda like, m, other: arithmetic.combined(operator.sub, like, other, m),
    "maximum": functools.partial(arithmetic.combined, numpy.maximum),
    "minimum": functools.partial(arithmetic.combined, numpy.minimum),
    "__mul__": lambda like, m, other: _star(like, m, m, other),
    "__rmul__": lambda like, m, other: _star(like, m, other, m),
    "multiply": arithmetic.multiply,
    "__truediv__": arithmetic.divide,
    "__matmul__": arithmetic.matmul,
    "dot": arithmetic.matmul,
    "__rmatmul__": lambda like, m, other: arithmetic.matmul(like, other, m),
    "__pow__": lambda like, m, n: (
        arithmetic.matrix_power if issubclass(m.original, sparse.spmatrix) else arithmetic.power
    )(like, m, n),
    "power": arithmetic.power,
    "__neg__": lambda like, m: arithmetic.mapped(like, m, operator.neg),
    "__abs__": lambda like, m: arithmetic.elementwise(like, m, abs),
    "__round__": lambda like, m, ndigits=0: arithmetic.elementwise(like, m, lambda x: numpy.round(x, ndigits)),
    **dict.fromkeys(("conj", "conjugate"), lambda like, m, copy=True: arithmetic.mapped(like, m, numpy.conj)),
    "_real": lambda like, m: arithmetic.mapped(like, m, numpy.real),
    "_imag": lambda like, m: arithmetic.mapped(like, m, numpy.imag),
    **dict.fromkeys(("astype", "asfptype"), lambda like, m, *_, **__: arithmetic.elementwise(like, m, lambda x: x)),
    **{name: functools.partial(arithmetic.elementwise, function=getattr(numpy, name)) for name in _FUNCTIONS},
    "sum": arithmetic.total,
    "mean": arithmetic.mean,
    "max": functools.partial(arithmetic.extreme, numpy.max),
    "min": functools.partial(arithmetic.extreme, numpy.min),
}
"""Methods that take SciPy's own result first."""


def _to_array(m: Sparse, order: str | None = None, out: Array | None = None) -> Any:
    array = arithmetic.to_dense(m)
    if out is not None:
        rehearsed(m.original.toarray, m, order, out)
        out[...] = array
        return out
    return array.copy(order="F") if (order or ("F" if m.format == "csc" else "C")) == "F" else array


def _eliminate_zeros(m: Sparse) -> None:
    vars(m)["_loose"] = True  # a zero keeps its derivative until code looks at what is stored


def _updating(name: str) -> Function:
    def update(m: Sparse, other: arithmetic.Factor) -> Any:
        trial = rehearsed(lambda a, b: getattr(a.copy(), f"__i{name}__")(b), m, other)
        if trial is NotImplemented:
            return NotImplemented
        result = getattr(operator, name)(m, other)
        rearranging.replace(m, constructed(m.original, result, dtype=m.dtype))
        return m

    return update


def _count(m: Sparse) -> int:
    if ledger := state.ledger_of(m):
        return m.tocoo().nnz if ledger.count else 0
    if vars(m).get("_loose") and m.format in ("csr", "csc", "coo"):
        return int(numpy.count_nonzero(vars(m)["data"]))
    return state.labelled(m)[0].nnz


def _on_mask(name: str) -> Function:
    """Return a method that asks only which entries are zero, so that `jit` need guard no more than that."""

    def method(m: Sparse, *args: object, **kwargs: object) -> Any:
        a = rearranging.entries(m)
        mask = rearranging.built(plain(m, host).astype(bool), a._replace(values=a.values != 0))
        return ours(getattr(plain(mask), name)(*args, **kwargs))

    return method


_DIRECT: dict[str, Function] = {
    "__getitem__": rearranging.get_item,
    "__setitem__": rearranging.set_item,
    "setdiag": rearranging.set_diagonal,
    "toarray": _to_array,
    "todense": lambda m, order=None, out=None: (as_matrix if issubclass(m.original, sparse.spmatrix) else dense)(
        _to_array(m, order, out)
    ),
    "trace": lambda m, offset=0: m.diagonal(offset).sum(),
    "getH": lambda m: m.conj().T,
    "get": lambda m, key, default=0.0: m[key] if key in vars(m)["_ledger"].labels else default,
    "keys": lambda m: vars(m)["_ledger"].labels.keys(),
    "values": lambda m: [m[key] for key in m],
    "items": lambda m: [(key, m[key]) for key in m],
    "eliminate_zeros": _eliminate_zeros,
    "__len__": lambda m: len(_layout(m)),
    "__contains__": lambda m, key: plain(key) in vars(m)["_ledger"].labels,
    "get_shape": lambda m: m.shape,
    "getformat": lambda m: m.format,
    "nonzero": _on_mask("nonzero"),
    "count_nonzero": _on_mask("count_nonzero"),
    **{f"__i{name}__": _updating(name) for name in ("add", "sub", "mul", "truediv")},
}


def without_derivative(name: str, function: Function, args: Args, kwargs: Kwargs) -> Any:
    """Run SciPy's function on plain values. If any were tracked, a result that depends on it raises."""
    tracked = [x for x in state.held((args, list(kwargs.values()))) if tape.is_tracked(x)]
    result = ours(function(*plain(args), **{key: plain(x) for key, x in kwargs.items()}))

    def poisoned(x: object) -> Any:
        if (
            isinstance(x, (str, dict))
            or getattr(getattr(x, "dtype", None), "kind", "f") in "biu"
            or x is NotImplemented
        ):
            return x
        if is_sparse(x):
            labels, values = state.labelled(x)
            return state.from_labels(labels, poisoned(values))
        if not hasattr(x, "__array__"):
            raise no_derivative(name, user_line())
        values = fresh(numpy.array(peek(x))[()])
        tape.record_no_derivative(name, tracked, (values,))
        return DenseMatrix(values) if isinstance(x, numpy.matrix) else values

    if tracked and isinstance(result, (float, complex)):
        return poisoned(numpy.asarray(result))
    return map_nested(poisoned, result) if tracked else result


def _followed(m: Sparse, name: str, args: Args, kwargs: Kwargs) -> Any:
    """Run a method where a tape, a trace or an engine must see the work."""
    method, reason = getattr(m.original, name), ""
    if name in _CHANGES:
        state.make_writable(m)
    if name in _DIRECT:
        return _DIRECT[name](m, *args, **kwargs)
    if name in _MOVES:
        return rearranging.rearranged(method, m, *args, **kwargs)
    if name in _REORDERS:
        return rearranging.in_place(method, m, *args)
    if name in _COMPUTED:
        like = rehearsed(method, m, *args, **kwargs)
        try:
            return like if like is NotImplemented else _COMPUTED[name](like, m, *args, **kwargs)
        except Unsupported as error:
            reason = f" ({error})"
    full_name = f"scipy.sparse.{m.original.__name__}.{name}{reason}"
    if name in _CHANGES or name.endswith("view"):
        raise no_derivative(full_name, user_line())
    return without_derivative(full_name, method, (m, *args), kwargs)


def _called_by_library() -> bool:
    return sys._getframe(2).f_globals.get("__name__", "").startswith(("scipy.", "sklearn."))


def _method(name: str, original: Function) -> Function:
    @functools.wraps(original, assigned=("__name__", "__doc__"), updated=())
    def method(self: Sparse, *args: Any, **kwargs: Any) -> Any:
        if name in _REVERSED and is_sparse(args[0]):  # SciPy's own matrix is on the left, and decides the result
            return getattr(_adopted(args[0]), _REVERSED[name])(self)
        state.relax(self)
        given = args[1:] if name in ("__getitem__", "__setitem__") else args
        if (
            (state.holds_array(self) and name in _CHANGES)
            or is_live(self)
            or is_live((given, list(kwargs.values())))
            or (name in ("__matmul__", "__rmatmul__", "dot") and current().engine and state.held(args))
            or isinstance(kwargs.get("out"), Stored)
            and name in _DIRECT
        ):
            return _followed(self, name, args, kwargs)
        view, out = plain(self), kwargs.get("out")
        result = original(view, *plain(args), **{key: plain(x) for key, x in kwargs.items()})
        if isinstance(out, Stored):
            out[...] = result
        if result is view or out is not None:
            return self if out is None else out
        return result if _called_by_library() else ours(result)

    return method


def constructed(
    kind: type, arg1: Any, shape: object = None, dtype: DTypeLike = None, copy: bool = False, **options: object
) -> Any:
    """Return `kind(arg1, ...)`, where a tape or a trace follows the values."""
    options = {key: plain(x) for key, x in options.items()} | {"shape": plain(shape)}
    if not isinstance(arg1, tuple):
        like = rehearsed(kind, arg1, dtype=dtype, **options)
        result = rearranging.converted(arg1, kind, **options)
        is_view = is_sparse(arg1) and not copy and (arg1.format, arg1.dtype) == (like.format, like.dtype)
        if is_view and "data" in vars(result) and vars(result)["data"].shape == vars(arg1)["data"].shape:
            return state.around(state.labelled(result)[0], vars(arg1)["data"], state.is_loose(arg1))
        return result if like.dtype == result.dtype else arithmetic.mapped(like, result, lambda x: x)
    data, places = convert.array(dense(arg1[0]), dtype), plain(arg1[1:])
    format, family = kind.__name__.split("_")
    if len(arg1) == 2 and format in ("csr", "csc", "bsr"):  # triplets, whose repeats add up
        triplets = constructed(getattr(sparse, f"coo_{family}"), (data, *places), options.pop("shape"))
        return rearranging.converted(triplets, kind, **options)
    labels = kind((state.labels_for(data.shape), *places), copy=True, **options)
    if labels.data.shape == data.shape:
        return state.around(labels, data.copy() if copy else data)
    return state.from_labels(labels, data.reshape(-1))


def _initialise(self: Sparse, arg1: Any, *args: Any, **kwargs: Any) -> None:
    values = arg1[0] if isinstance(arg1, tuple) and arg1 else arg1
    is_shape = values is not arg1 and getattr(values, "ndim", None) == 0
    # SciPy's matrix shares the data that it is given, which may be written to later.
    shares = type(values) is Array and values is not arg1 and not is_shape
    if not is_shape and (shares or is_live(values)):
        named = inspect.signature(self.original).bind(arg1, *args, **kwargs).arguments
        state.become(self, constructed(self.original, **named))
        state.relax(self)
    else:
        made = self.original(plain(arg1), *plain(args), **{key: plain(x) for key, x in kwargs.items()})
        vars(self).update(vars(made))


def _get_data(self: Sparse) -> Any:
    state.relax(self)
    if self.format in state.LISTED and (state.ledger_of(self) or "data" not in vars(self)):
        return _get_attribute(self, "data")
    if state.holds_array(self):
        rearranging.tighten(self)
    elif self.format != "lil" and state.may_go_live() and self.dtype.kind in "fc" and not _called_by_library():
        state.make_writable(self)
        return hold(vars(self)["data"])
    return vars(self)["data"]


def _set_data(self: Sparse, data: Any) -> None:
    if self.format not in state.LISTED and (isinstance(data, Stored) or is_live(data)):
        rearranging.tighten(self)
        state.become(self, state.around(state.instance(self.original, vars(self)), data))
        state.relax(self)
    elif state.ledger_of(self):
        raise AttributeError("The `data` of a matrix with tracked values cannot be replaced whole. Assign to its rows.")
    else:
        rearranging.tighten(self)
        state.become(self, state.instance(self.original, vars(self) | {"data": data}))


def _get_attribute(self: Sparse, name: str) -> Any:
    if name in ("data", "rows") and self.format == "lil" and (ledger := state.ledger_of(self)):
        return state.LedgerRows(ledger) if name == "data" else ledger.labels.rows
    raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")


def _index_property(name: str) -> property:
    def get(self: Sparse) -> Any:
        rearranging.tighten(self)
        return getattr(state.instance(self.original, vars(self)), name)

    return property(get, lambda self, x: setattr(state.instance(self.original, vars(self)), name, plain(x)))


def _iterate(self: Sparse) -> Iterator[Any]:
    if self.format == "dok":
        return iter(self.keys())
    rows = self if self.format in ("csr", "lil") else self.tocsr()
    return (rows[k] for k in range(self.shape[0]))


def _as_numpy(self: Sparse, dtype: DTypeLike = None, copy: bool | None = None) -> numpy.ndarray:
    if asked_by_sparse_operator():
        return DECLINED
    for x in filter(tape.is_tracked, state.held(self)):
        escapes.refuse_in_solver(x)
    raise TrackedValueError(
        f"A sparse matrix with tracked values went to code that knows only plain ones ({user_line()}).\n"
        "Import that function from minipy.scipy, or make the matrix dense with toarray()."
    )


class _SparseClass(abc.ABCMeta):
    """Makes SciPy's own matrices, and those with tracked values, instances of minipy's classes."""

    def __instancecheck__(cls, x: object) -> bool:
        original = vars(cls).get("original")
        if original is None:
            return super().__instancecheck__(x)
        return issubclass(x.original if isinstance(x, Sparse) else type(x), original)


def _define(original: type) -> None:
    names = [name for name in dir(original) if name[0] != "_"] + [f"__{name}__" for name in _OPERATORS]
    members: dict[str, Any] = {
        name: _method(name, member)
        for name in (*names, "_real", "_imag")
        if inspect.isfunction(member := inspect.getattr_static(original, name, None))
    }
    members |= {"original": original, "__module__": "minipy.scipy.sparse", "__doc__": original.__doc__}
    members |= {"__hash__": None, "data": property(_get_data, _set_data), "__getattr__": _get_attribute}
    members["__iter__"] = _iterate
    name, format = original.__name__, original.__name__[:3]
    if format not in state.LISTED:
        members["dtype"] = property(lambda self: vars(self)["data"].dtype)
    CONSTANT[original] = _SparseClass(name, (Sparse, original), members | {"__init__": _initialise})
    described = {
        key: property(functools.partial(_of_layout, key))
        for key in ("blocksize", "has_sorted_indices", "has_canonical_format")
    }
    described |= {key: getattr(original, key) for key in ("T", "real", "imag", "ndim")}
    described |= {key: _index_property(key) for key in _INDICES}
    described |= {"shape": property(lambda self: self._shape), "nnz": property(_count), "size": property(_count)}
    members |= described | {"format": format, "__array__": _as_numpy, "__array_ufunc__": _apply_ufunc}
    members["__reduce_ex__"] = lambda self, protocol: (_restored, (original, dict(vars(self))))
    LIVE[original] = type(name, (Sparse, dict) if format == "dok" else (Sparse,), members)


def _layout(m: Sparse) -> Matrix:
    return state.labelled(m)[0]


def _of_layout(name: str, m: Sparse) -> object:
    return getattr(_layout(m), name)


def _restored(original: type, attributes: dict[str, Any]) -> Sparse:
    return state.instance(LIVE[original], attributes)


_REFLECTED = {"add": "add", "subtract": "sub", "multiply": "mul", "matmul": "matmul", "divide": "truediv"}


def _apply_ufunc(self: Sparse, ufunc: numpy.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
    """NumPy's operators come here, and so do the functions that it would look up as methods of SciPy's matrices."""
    name = {"absolute": "__abs__", "negative": "__neg__"}.get(ufunc.__name__, ufunc.__name__)
    if method != "__call__" or kwargs:
        return NotImplemented
    if len(inputs) == 1:
        return getattr(self, name)() if hasattr(self, name) else NotImplemented
    if name not in _REFLECTED:
        return NotImplemented
    if inputs[0] is self:
        return getattr(self, f"__{_REFLECTED[name]}__")(inputs[1])
    return getattr(self, f"__r{_REFLECTED[name]}__")(inputs[0])


def family(original: type) -> type:
    """Return what stands for `sparray` or `spmatrix` in `isinstance`."""
    return _SparseClass(original.__name__, (original,), {"original": original, "__module__": "minipy.scipy.sparse"})


def operate(function: Function, a: object, b: object) -> Any:
    """Apply one of Python's operators to an array of minipy's and a sparse matrix, in either order."""
    if is_sparse(a):
        return function(_adopted(a), b)
    return NotImplemented if isinstance(b, Sparse) else function(a, _adopted(b))


def _adopted(m: Matrix) -> Sparse:
    if isinstance(m, Sparse):
        return m
    return state.instance(next(CONSTANT[kind] for kind in type(m).__mro__ if kind in CONSTANT), vars(m))


for _format in ("csr", "csc", "coo", "bsr", "dia", "lil", "dok"):
    for _family in ("array", "matrix"):
        _define(getattr(sparse, f"{_format}_{_family}"))
