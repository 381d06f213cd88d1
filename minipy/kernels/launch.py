"""One kernel, built for some dtypes and a device, and run on that device's raw arrays."""

import ctypes
import functools
import platform
import struct
from collections.abc import Callable, Sequence
from importlib import resources
from typing import Any

import numpy

from minipy.basics import layout
from minipy.engines.cupy.engine import CuPyEngine
from minipy.engines.cupy.launch import THREADS, Launcher
from minipy.kernels.signatures import CPP_NAMES, Parameter, Prototype
from minipy.kernels.source import Source
from minipy.native import nvrtc, runtime, toolchain
from minipy.native.toolchain import BuildError

# No fused multiply-add, as under `jit`: plain arithmetic rounds as NumPy's does on either device.
_FLAGS = ["-std=c++17", "-O3", "-ffp-contract=off", "-fno-math-errno", "-fno-trapping-math", "-fno-strict-aliasing"]
_FLAGS += ["-fno-exceptions", "-fvisibility=hidden", "-Werror=return-type"]
_FLAGS += ["-march=native"] * (platform.machine() in ("x86_64", "AMD64"))


@functools.cache
def _header(name: str) -> str:
    return f'#line 1 "minipy/kernels/{name}"\n' + resources.files(__package__).joinpath(name).read_text()


def _entry(signature: Prototype, types: dict[str, numpy.dtype], head: str, word: str, first: str = "") -> str:
    """Return the C function that calls a kernel. `word` is a format for the argument at a position."""
    aliases = "".join(f"typedef {CPP_NAMES[types[name]]} {name}; " for name in signature.template)
    chosen = f"<{', '.join(signature.template)}>" if signature.template else ""
    words = [f"minipy::argument<{p.declared}>({word.format(k)})" for k, p in enumerate(signature.parameters)]
    call = f"::{signature.name}{chosen}({', '.join(words)});"
    return f'#line 1 "the call from Python"\nextern "C" {head} {{ {aliases}{first}{call} }}\n'


def cpu_text(source: Source, signature: Prototype, types: dict[str, numpy.dtype]) -> str:
    """Return all that the C++ compiler is given."""
    head = '__attribute__((visibility("default"))) void minipy_entry(const minipy::Word* words)'
    return _header("cpu.h") + _header("portable.h") + source.text + _entry(signature, types, head, "words[{}]")


def cuda_text(source: Source, signature: Prototype, types: dict[str, numpy.dtype]) -> str:
    """Return all that NVRTC is given."""
    words = "".join(f", minipy::Word word{k}" for k in range(len(signature.parameters)))
    head = f"__global__ void __launch_bounds__({THREADS}) minipy_entry(minipy::Word workspace{words})"
    entry = _entry(signature, types, head, "word{}", "minipy::enter(workspace); ")
    return f"#define MINIPY_THREADS {THREADS}\n" + _header("cuda.h") + _header("portable.h") + source.text + entry


@functools.cache
def _pool() -> int:
    """Return the address of `minipy_run`, in the very library that `jit` uses: two pools would slow each other."""
    return runtime.function_address(runtime.with_runtime()[0].minipy_run)


def _for_cpu(text: str) -> Callable[[bytes], None]:
    (library,) = toolchain.libraries([text], _FLAGS)
    library.minipy_connect(ctypes.c_void_p(_pool()), ctypes.c_int64(runtime.thread_limit()))
    entry = library["minipy_entry"]
    entry.argtypes, entry.restype = (ctypes.c_char_p,), None
    return entry


def _word_format(dtype: numpy.dtype) -> str:
    """Return how `struct` packs a number into a word."""
    code = {"l": "q", "L": "Q"}.get(dtype.char, dtype.char)
    return f"{code}{8 - dtype.itemsize}x"


class Built:
    """A kernel for one choice of template types, on the card of `engine` or else on the host."""

    def __init__(
        self, source: Source, signature: Prototype, types: dict[str, numpy.dtype], engine: CuPyEngine | None
    ) -> None:
        self.signature = signature
        parameters = list(enumerate(signature.parameters))
        dtypes = [types[p.type] if isinstance(p.type, str) else p.type for _, p in parameters]
        self.reads = [k for k, p in parameters if p.is_array and not p.is_written]
        self.writes = [k for k, p in parameters if p.is_written]
        self.numbers = [(k, dtypes[k], *_plain_range(dtypes[k])) for k, p in parameters if not p.is_array]
        self.pack = struct.Struct(
            "=" + "".join("Q" if p.is_array else _word_format(dtypes[k]) for k, p in parameters)
        ).pack
        self.address: Callable[[Any], int] = layout.address
        try:
            if engine is None:
                self.launch = _for_cpu(cpu_text(source, signature, types))
            else:
                driver = engine.cuda_driver()
                function = nvrtc.load(driver, cuda_text(source, signature, types))("minipy_entry")
                self.launch, self.address = Launcher(driver, function, not signature.one_pass), driver.address
        except BuildError as error:
            chosen = "".join(f", with {name} = {dtype}," for name, dtype in types.items()).replace(",, with", " and")
            raise BuildError(
                f"The kernel {signature.name}{chosen} cannot be built. {source.translate(str(error))}"
            ) from None

    def run(self, values: Sequence[Any]) -> None:
        """Run on raw arrays and numbers. The kernel gets each array in C order, and inputs as they were before."""
        words, address = list(values), self.address
        for k, dtype, kind, low, high in self.numbers:
            x = values[k]
            if type(x) is not kind or not low <= x <= high:
                words[k] = self._number(self.signature.parameters[k], dtype, x)
        in_place, staged, kept = [], [], []
        for k in self.writes:
            x = values[k]
            start = words[k] = address(x)
            if x.flags.c_contiguous and not start % x.itemsize:
                in_place.append((start, start + x.nbytes))
            else:
                staged.append((x, x.copy(order="C")))
                words[k] = address(staged[-1][1])
        for k in self.reads:
            x = values[k]
            start = words[k] = address(x)
            usable = x.flags.c_contiguous and not start % x.itemsize
            for low, high in in_place:
                usable = usable and (start >= high or start + x.nbytes <= low)
            if not usable:
                kept.append(x.copy(order="C"))
                words[k] = address(kept[-1])
        self.launch(self.pack(*words))
        for x, copy in staged:
            x[...] = copy

    def _number(self, parameter: Parameter, dtype: numpy.dtype, given: Any) -> Any:
        """Return a scalar argument as a Python number that fits `dtype`, or raise."""
        x = given.item() if getattr(given, "shape", None) == () else given
        what = f"The argument {parameter.name} of the kernel {self.signature.name}"
        if not isinstance(x, (int, float) if dtype.kind == "f" else int):
            wanted = {"f": "a real number", "b": "a bool"}.get(dtype.kind, "an integer")
            raise TypeError(f"{what} must be {wanted} ({dtype}), not {type(given).__name__}.")
        _, low, high = _plain_range(dtype)
        if not low <= x <= high and (isinstance(x, int) or numpy.isfinite(x)):
            raise OverflowError(f"{what} is {x}, which is out of range for {dtype}.")
        return x


def _plain_range(dtype: numpy.dtype) -> tuple[type, Any, Any]:
    """Return the Python type that goes with a dtype, and the finite values that the dtype holds."""
    if dtype.kind == "f":
        return float, float(numpy.finfo(dtype).min), float(numpy.finfo(dtype).max)
    return (bool, 0, 1) if dtype.kind == "b" else (int, numpy.iinfo(dtype).min, numpy.iinfo(dtype).max)
