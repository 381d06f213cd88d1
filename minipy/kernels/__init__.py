"""Kernels written once in C++ for the CPU and the GPU.

source.py, signatures.py    a source with its local includes, and the kernels that it declares
kernel.py                   one call: its arguments checked, and its writes shown to the tape and to `jit`
launch.py, *.h              a kernel built for some dtypes and a device, and run on raw arrays
"""

from minipy.kernels.kernel import build
from minipy.native.toolchain import BuildError

__all__ = ["BuildError", "build"]
