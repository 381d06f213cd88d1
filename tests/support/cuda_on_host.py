"""Runs generated CUDA on the host, one fibre for each thread of a block.

It is no stand-in for a card, CuPy, NVRTC or cuBLAS. It checks minipy's own part, on machines without
them: the kernels' indexing, barriers and reductions, the table of addresses and the products' arguments.
"""

import contextlib
import ctypes

import numpy
from separate_memory import SeparateMemoryEngine

from minipy.basics import layout
from minipy.dispatch.policy import Policy
from minipy.engines.cupy.driver import Gemm
from minipy.native import toolchain

SHIM = r"""
#include <math.h>
#include <string.h>
#include <ucontext.h>
#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(n)
#define __shared__ static
static struct { unsigned x; } threadIdx, blockIdx, gridDim, blockDim;
static ucontext_t scheduler, fibres[256];
static char stacks[256][1 << 16];
static bool finished[256];
static void (*body)(long long*, const long long*);
static long long *given_table, *given_arguments;
static void __syncthreads() { swapcontext(&fibres[threadIdx.x], &scheduler); }
static double __longlong_as_double(long long bits) { double x; memcpy(&x, &bits, 8); return x; }
template <class T> static T atomicAdd(T* address, T value) { T old = *address; *address += value; return old; }

// On a card, signed overflow is undefined. The sanitizer calls these for each one, and the launch then fails.
static int overflows;
#define HANDLER(name, ...) extern "C" __attribute__((visibility("hidden"))) void name(__VA_ARGS__) { ++overflows; }
HANDLER(__ubsan_handle_add_overflow, void*, void*, void*)
HANDLER(__ubsan_handle_sub_overflow, void*, void*, void*)
HANDLER(__ubsan_handle_mul_overflow, void*, void*, void*)
HANDLER(__ubsan_handle_divrem_overflow, void*, void*, void*)
HANDLER(__ubsan_handle_negate_overflow, void*, void*)

static void start() { body(given_table, given_arguments); finished[threadIdx.x] = true; }

extern "C" int launch(void* kernel, long long blocks, long long threads, void* table, void* arguments) {
  body = (decltype(body))kernel, given_table = (long long*)table, given_arguments = (long long*)arguments;
  gridDim.x = blocks, blockDim.x = threads, overflows = 0;
  // Backwards, so that a kernel which relies on the order of its threads goes wrong.
  for (blockIdx.x = blocks; blockIdx.x--;) {
    for (int t = 0; t < threads; ++t) {
      getcontext(&fibres[t]);
      fibres[t].uc_stack.ss_sp = stacks[t], fibres[t].uc_stack.ss_size = sizeof stacks[t];
      fibres[t].uc_link = &scheduler, finished[t] = false;
      makecontext(&fibres[t], start, 0);
    }
    for (bool more = true; more;) {
      more = false;
      for (int t = threads; t--;) {
        threadIdx.x = t;
        if (!finished[t]) swapcontext(&scheduler, &fibres[t]);
        more |= !finished[t];
      }
    }
  }
  return overflows;
}
"""
FLAGS = ["-std=c++17", "-O0", "-fsanitize=signed-integer-overflow", "-w"]


def _matrix(x, index, rows, columns, dtype):
    shape = (columns, rows) if x.transposed else (rows, columns)
    assert x.leading >= shape[0]
    size = ((shape[1] - 1) * x.leading + shape[0]) * dtype.itemsize
    memory = (ctypes.c_char * size).from_address(x.address + index * x.stride * dtype.itemsize)
    matrix = numpy.ndarray(shape, dtype, memory, 0, (dtype.itemsize, x.leading * dtype.itemsize))
    return matrix.T if x.transposed else matrix


class HostDriver:
    identity = "the source itself, for the host"
    card = contextlib.nullcontext
    address = staticmethod(layout.address)

    def __init__(self):
        self.sources, self.graphs_launched = [], 0

    def compile(self, source, options):
        return source.encode()

    def load(self, image):
        self.sources.append(image.decode())
        (library,) = toolchain.libraries([SHIM + image.decode()], FLAGS)
        return lambda name: (library, library[name])

    def empty(self, shape, dtype):
        ENGINE.require(numpy.dtype(dtype))
        array = numpy.empty(shape, dtype)
        array.reshape(-1).view("u1")[...] = 0xFF  # NaN, so that reading what was never written shows
        return array

    def free_bytes(self):
        return 1 << 30

    def send(self, native, host):
        native[...] = host

    def follow(self, earlier):
        return None

    def graph(self, steps):
        def launch():
            self.graphs_launched += 1
            for step in steps:
                (self._gemm if isinstance(step, Gemm) else self._kernel)(step)

        return launch

    def _kernel(self, step):
        library, kernel = step.function
        overflows = library.launch(kernel, *map(ctypes.c_longlong, step[1:]))
        assert not overflows, "a signed integer overflowed, which is undefined on a card"

    def _gemm(self, p):
        dtype = numpy.dtype("d" if p.is_double else "f")
        for index in range(p.count):
            c = _matrix(p.c, index, p.m, p.n, dtype)
            with numpy.errstate(all="ignore"):
                product = _matrix(p.a, index, p.m, p.k, dtype) @ _matrix(p.b, index, p.k, p.n, dtype)
                c[...] = product + c if p.beta else product


DRIVER = HostDriver()


class CudaOnHostEngine(SeparateMemoryEngine):
    def cuda_driver(self):
        return DRIVER


ENGINE = CudaOnHostEngine()


class CudaOnHostPolicy(Policy):
    def engine(self, device):
        return ENGINE
