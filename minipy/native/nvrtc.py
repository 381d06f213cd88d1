"""CUDA source, built by NVRTC and loaded on a card."""

from collections.abc import Callable, Sequence
from typing import Any

from minipy.engines.cupy.driver import CompileError, CudaDriver
from minipy.native import cache
from minipy.native.toolchain import BuildError

OPTIONS = ("--std=c++17", "--fmad=false")  # without fused multiply-adds, plain arithmetic rounds as NumPy's does


def load(driver: CudaDriver, source: str, options: Sequence[str] = OPTIONS) -> Callable[[str], Any]:
    """Return a function that finds each kernel of a source by name. The cache is that of the C++ builds."""
    name = cache.key(source, repr(options), driver.identity)
    image = cache.load(name)
    if image is None:
        try:
            image = driver.compile(source, options)
        except CompileError as error:
            raise BuildError(f"NVRTC failed:\n{error}") from None
        cache.save(name, image)
    with driver.card():
        return driver.load(image)
