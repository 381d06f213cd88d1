"""The pool and the kernels of large calls as an install builds them, so that no program has to.

`setup.py` reads this file too, so it imports nothing of minipy.
"""

import ctypes
import os
import platform
import zlib
from collections.abc import Mapping

__all__: list[str] = []

HERE = os.path.dirname(os.path.abspath(__file__))
SOURCES = ("runtime.cpp", "large/buffers.cpp", "large/kernels.cpp")
FILE = "shipped.library"  # with no suffix of a module's, since it is none

_IS_X86 = platform.machine() in ("x86_64", "AMD64")


def digest() -> int:
    """Return a checksum of the sources."""
    total = 0
    for name in SOURCES:
        with open(os.path.join(HERE, name), "rb") as file:
            total = zlib.crc32(file.read(), total)
    return total


def flags() -> list[str]:
    """Return the compiler's options. A wheel travels, so they do not name this machine's processor."""
    options = ["-std=c++17", "-O2", "-g0", "-fopenmp-simd", "-ffp-contract=off", "-fno-fast-math", "-fno-trapping-math"]
    options += ["-fwrapv", "-fno-strict-aliasing", "-fno-exceptions", "-pthread", "-w", f"-DMINIPY_DIGEST={digest()}u"]
    return options + ["-mavx2"] * _IS_X86


def load(features: Mapping[str, bool]) -> ctypes.CDLL | None:
    """Return the library, if it was built from these very sources and a processor with these features can run it."""
    try:
        library = ctypes.CDLL(os.path.join(HERE, FILE)) if features.get("AVX2") or not _IS_X86 else None
        return library if library and ctypes.c_uint32.in_dll(library, "minipy_digest").value == digest() else None
    except (OSError, ValueError):
        return None
