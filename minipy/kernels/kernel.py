"""One call of a user's kernel: its arguments checked, and its writes shown to the tape and to `jit`."""

import functools
import itertools
import os
import sys
from collections.abc import Sequence
from typing import Any

import numpy

from minipy.array.access import belongs_on, layout_of, may_be_tracked, on_engine, storage_behind
from minipy.array.storage import Storage
from minipy.array.values import Array, Stored, borrow, host, over, own
from minipy.autodiff import tape
from minipy.autodiff.kinds import WHOLE
from minipy.autodiff.primitive import Primitive
from minipy.autodiff.writes import write
from minipy.basics import layout
from minipy.dispatch.scope import Scope, current, on_cpu
from minipy.dispatch.stats import HOST
from minipy.engines.cupy.engine import CuPyEngine
from minipy.engines.cupy.launch import hand_back
from minipy.errors import TrackedValueError
from minipy.kernels.launch import Built
from minipy.kernels.lending import borrowed
from minipy.kernels.signatures import CPP_NAMES, Prototype, signatures
from minipy.kernels.source import Source, read

_ndarray = numpy.ndarray


def _card(scope: Scope) -> Any:
    """Return the scope's engine if it can launch CUDA, else None."""
    engine = scope.engine
    return engine if hasattr(engine, "cuda_driver") else None


class Kernel:
    """A kernel as a Python function, with arguments by position or by name. It returns nothing."""

    def __init__(self, source: Source, signature: Prototype) -> None:
        self.__name__ = signature.name
        self._source, self._signature = source, signature
        parameters = signature.parameters
        self._arrays = [k for k, p in enumerate(parameters) if p.is_array]
        self._numbers = [k for k, p in enumerate(parameters) if not p.is_array]
        self._writes = [k for k, p in enumerate(parameters) if p.is_written]
        from_arrays = {parameters[k].type for k in self._arrays}
        self._typing_numbers = [k for k in self._numbers if parameters[k].type in set(signature.template) - from_arrays]
        self._built: dict[tuple[Any, ...], Built] = {}
        # Engines run it only when a compiled call is replayed. The space keeps its name apart from NumPy's.
        self._primitive = Primitive(f"kernel {signature.name}", WHOLE, self._on_copies)

    def __repr__(self) -> str:
        return f"<kernel {self.__name__}({', '.join(p.name for p in self._signature.parameters)})>"

    def __reduce__(self) -> tuple[Any, ...]:
        return getattr, (_module(self._source), self.__name__)

    def _reached_by_jit(self) -> tuple[Any, ...]:
        return ()

    def __call__(self, /, *args: Any, **kwargs: Any) -> None:
        if kwargs or len(args) != len(self._signature.parameters):
            args = self._bound(args, kwargs)
        scope = current()
        try:
            self._call(scope, args)
        except Exception:
            scope.saw_exception()
            raise

    def _bound(self, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        names = [p.name for p in self._signature.parameters]
        rest = names[len(args) :]
        if len(args) > len(names) or set(rest) != set(kwargs):
            given = " and ".join([f"{len(args)} by position", *kwargs])
            raise TypeError(
                f"The kernel {self.__name__} takes {len(names)} arguments ({', '.join(names)}), not {given}."
            )
        return (*args, *(kwargs[name] for name in rest))

    def _what(self, position: int) -> str:
        return f"The argument {self._signature.parameters[position].name} of the kernel {self.__name__}"

    def _call(self, scope: Scope, args: Sequence[Any]) -> None:
        values, lenders = list(args), []  # each array as a raw one; minipy's, so far, for their layout alone
        context = None if scope.plain else _card(scope)
        devices = {}
        watched = scope.observer is not None or tape.is_recording()
        for k in self._arrays:
            x = args[k]
            if type(x) is Array:
                values[k], devices[context] = layout_of(x), k
                watched = watched or may_be_tracked(x)
            elif type(x) is _ndarray:
                devices[None] = k
            else:
                values[k], engine = borrowed(x, self._what(k), k in self._writes)
                devices[engine] = k
                if engine is not None and values[k] is not x:
                    lenders.append(x)
                if scope.observer is not None and not isinstance(x, _ndarray):
                    scope.observer.abandon("a kernel was given an array of another library")
        if len(devices) > 1:
            raise ValueError(self._mixed(devices))
        for k in self._numbers:
            if isinstance(args[k], Stored):
                values[k], watched = host(args[k]), True
        self._check_outputs(values)
        engine = next(iter(devices), context)
        if engine is None:
            self._run(scope, args, values, None, watched)
            if context is None and not scope.plain and not on_cpu():
                scope.policy.stats.fallbacks[self._primitive.name, "this engine cannot launch kernels"] += 1
        else:
            with engine.cuda_driver().card():
                self._run(scope, args, values, engine, watched)
                if lenders:
                    hand_back(engine.xp, lenders)
        scope.policy.stats.calls[HOST if engine is None else engine.name][self._primitive.name] += 1

    def _mixed(self, devices: dict[Any, int]) -> str:
        where = lambda engine: "the CPU" if engine is None else f"gpu({engine.device.number})"
        places = [f"{self._signature.parameters[k].name} is on {where(engine)}" for engine, k in devices.items()]
        return (
            f"The arrays of the kernel {self.__name__} must be on one device, but {' and '.join(places)}. "
            "minipy's arrays go by the current context; convert the others with minipy.numpy.array."
        )

    def _check_outputs(self, values: Sequence[Any]) -> None:
        for k in self._writes:
            x = values[k]
            flags = x.flags
            if not getattr(flags, "writeable", True):
                raise ValueError(f"{self._what(k)} is written, but this array is read-only.")
            if not flags.c_contiguous and layout.may_repeat(x.shape, x.strides, x.itemsize):
                raise ValueError(f"{self._what(k)} is written, but this view repeats elements. Pass a copy.")
        for j, k in itertools.combinations(self._writes, 2):
            a, b = values[j], values[k]
            if type(a) is type(b) and numpy.may_share_memory(a, b) and numpy.shares_memory(a, b):
                other = self._signature.parameters[j].name
                raise ValueError(f"{self._what(k)} overlaps {other}, and both are written.")

    def _for(self, values: Sequence[Any], engine: CuPyEngine | None) -> Built:
        """Return the build that suits these arguments."""
        key: tuple[Any, ...] = (engine, *[values[k].dtype for k in self._arrays])
        for k in self._typing_numbers:
            key += (values[k].dtype if hasattr(values[k], "dtype") else numpy.dtype(type(values[k])),)
        built = self._built.get(key)
        if built is None:
            built = self._built[key] = Built(self._source, self._signature, self._types(key[1:]), engine)
        return built

    def _types(self, dtypes: Sequence[numpy.dtype]) -> dict[str, numpy.dtype]:
        """Return the dtype of each template type, or raise if an argument does not fit its parameter."""
        types: dict[str, numpy.dtype] = {}
        first: dict[str, str] = {}
        for k, dtype in zip(self._arrays + self._typing_numbers, dtypes, strict=True):
            name, wanted = self._signature.parameters[k][:2]
            if dtype not in CPP_NAMES:
                raise TypeError(f"{self._what(k)} has dtype {dtype}. Kernels take bool, integers, float32 and float64.")
            if not isinstance(wanted, str):
                if dtype != wanted:
                    raise TypeError(f"{self._what(k)} must have dtype {wanted}, not {dtype}.")
            elif types.setdefault(wanted, dtype) != dtype:
                raise TypeError(
                    f"{self._what(k)} has dtype {dtype}, but {first[wanted]} has {types[wanted]} and both are {wanted}."
                )
            else:
                first.setdefault(wanted, name)
        return types

    def _run(
        self, scope: Scope, args: Sequence[Any], values: list[Any], engine: CuPyEngine | None, watched: bool
    ) -> None:
        built = self._for(values, engine)
        if watched or engine is not None:
            # A plain array may share its memory with one that is tracked or traced.
            held = [
                borrow(v) if isinstance(x, _ndarray) and type(x) is not Array else x
                for x, v in zip(args, values, strict=True)
            ]
            if self._needs_recording(scope, args, held, engine):
                return self._run_recorded(scope, held, self._current(args, values, engine), engine)
        outputs = [args[k] for k in self._writes if type(args[k]) is Array]
        for x in outputs:
            tape.protect(storage_behind(x))
        self._current(args, values, engine)
        if engine is None:
            for x in outputs:
                storage_behind(x).claim_for_host()
        built.run(values)
        if engine is not None:
            for x in outputs:
                storage_behind(x).written_on(engine, storage_behind(x).buffer(engine))
        return None

    def _current(self, args: Sequence[Any], values: list[Any], engine: CuPyEngine | None) -> list[Any]:
        """Put the present contents of minipy's arrays, on the device of the launch, in `values`."""
        for k in self._arrays:
            x = args[k]
            if type(x) is Array:
                values[k] = x._host() if engine is None else on_engine(x, engine)
        return values

    def _needs_recording(
        self, scope: Scope, args: Sequence[Any], held: Sequence[Any], engine: CuPyEngine | None
    ) -> bool:
        """Tell whether the writes must go through minipy's own assignment, where tapes and traces see them."""
        tracked = any(map(tape.is_tracked, held))
        for k in self._writes if tracked else ():
            if type(args[k]) is not Array and not tape.is_tracked(held[k]) and "float" in str(args[k].dtype):
                raise TrackedValueError(
                    f"{self._what(k)} is not a minipy array, so no gradient could follow the tracked values that "
                    "are written to it. Create it with minipy.numpy, or wrap the inputs in minipy.stop_gradient."
                )
        outputs = [held[k] for k in self._writes if type(held[k]) is Array]
        if tracked or scope.observer is not None:
            return bool(outputs)
        return engine is not None and not all(layout_of(x).flags.aligned and belongs_on(x, engine) for x in outputs)

    def _run_recorded(self, scope: Scope, held: Sequence[Any], values: list[Any], engine: CuPyEngine | None) -> None:
        """Run as a pure call that returns new arrays, and assign those."""
        raws = self._results(values, engine)
        results = tuple(own(raw) if engine is None else _adopted(raw, engine) for raw in raws)
        if scope.observer is not None:
            scope.observer.call(self._primitive, held, {}, results)
        tape.record_no_derivative(f"The kernel {self.__name__}", held, results)
        for k, raw, result in zip(self._writes, raws, results, strict=True):
            if type(held[k]) is Array:
                write(held[k], result)
            else:
                values[k][...] = raw

    def _results(self, values: Sequence[Any], engine: CuPyEngine | None) -> tuple[Any, ...]:
        copies = [x.copy(order="C") if k in self._writes else x for k, x in enumerate(values)]
        self._for(copies, engine).run(copies)
        return tuple(copies[k] for k in self._writes)

    def _on_copies(self, *values: Any) -> tuple[Any, ...]:
        """Return what the written arrays would hold after a call. A compiled call gives it raw arrays."""
        engine = _card(current())
        on_card = engine is not None and isinstance(values[self._writes[0]], engine.xp.ndarray)
        return self._results(values, engine if on_card else None)


def _adopted(native: Any, engine: CuPyEngine) -> Any:
    storage = Storage(numpy.empty(native.shape, native.dtype))
    storage.written_on(engine, native)
    return over(storage.root, storage)


class Module:
    """The kernels of one source, each as an attribute."""

    def __init__(self, source: Source) -> None:
        self.__source = source
        vars(self).update({signature.name: Kernel(source, signature) for signature in signatures(source)})

    def __repr__(self) -> str:
        return f"<kernels {', '.join(name for name, x in vars(self).items() if type(x) is Kernel)}>"

    def __getattr__(self, name: str) -> Kernel:
        raise AttributeError(f"There is no kernel named {name} among {self!r}.")

    def __reduce__(self) -> tuple[Any, ...]:
        return _module, (self.__source,)

    def _reached_by_jit(self) -> tuple[Any, ...]:
        return ()


@functools.lru_cache(maxsize=256)
def _module(source: Source) -> Module:
    return Module(source)


def build(source_or_path: str | os.PathLike[str]) -> Module:
    """Return an object with a function for each `MINIPY_KERNEL` in C++ source, or in the file at a path.

    >>> kernels = build('''
    ... template <typename T>
    ... MINIPY_KERNEL void scale(int64_t n, const T* x, T factor, T* out) {
    ...     parfor(n, [&](int64_t i) { out[i] = factor * x[i]; });
    ... }''')
    >>> x, out = numpy.arange(3.0), numpy.empty(3)
    >>> kernels.scale(x.size, x, 2.0, out)
    >>> out
    array([0., 2., 4.])

    A call takes its template types and its device from the arrays, which it sees in C order, and is compiled
    when those first occur. `const T*` is read and `T*` is written. A kernel has no derivative: give it one
    with `minipy.customop`.

    Each `parfor` or reduction ends, with all its writes visible, before the code after it starts. That code
    runs on every thread of a GPU, so it must not both read and write an element. docs/kernels.md has the rest.
    """
    return _module(read(source_or_path, sys._getframe(1).f_code.co_filename))
