"""Runs users' CUDA kernels on the host, with a fibre for each thread of every block at once.

It is no stand-in for a card or CuPy. It checks minipy's own part: the barriers across a grid, the reductions,
the arguments' words and which memory a launch is given. A fibre runs until it must wait, and the last block
goes first, so a missing barrier gives a wrong answer.
"""

import contextlib
import ctypes
from types import SimpleNamespace

import numpy
from cuda_on_host import CudaOnHostEngine, HostDriver

from minipy.dispatch.policy import Policy
from minipy.native import toolchain

BLOCKS_AT_ONCE = 3

SHIM = r"""
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>
#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(n)
#define __CUDA_ARCH__ 900
#define __shared__ static __attribute__((section("shared")))
extern "C" char __start_shared[], __stop_shared[];
static struct { unsigned x; } threadIdx, blockIdx, gridDim;
struct Fibre { ucontext_t context; bool finished, waiting; char stack[1 << 15]; };
static ucontext_t scheduler;
static Fibre* running;
static void __nanosleep(int) { swapcontext(&running->context, &scheduler); }
static void __syncthreads() { running->waiting = true; __nanosleep(0); }
static double __longlong_as_double(long long bits) { double x; memcpy(&x, &bits, 8); return x; }
static void __threadfence() {}
template <class T> static T rsqrt(T x) { return 1 / sqrt(x); }
template <class T> static T atomicAdd(T* address, T value) { T old = *address; *address += value; return old; }
static unsigned atomicCAS(unsigned* p, unsigned old, unsigned x) { return __sync_val_compare_and_swap(p, old, x); }
"""

LAUNCH = r"""
static const minipy::Word* given;
template <class... Words> static void call(void (*kernel)(Words...)) {
  struct Ordered { Ordered(void (*f)(Words...), Words... words) { f(words...); } };
  const minipy::Word* next = given;
  Ordered{kernel, Words(*next++)...};
}
static void start() { call(minipy_entry); running->finished = true; }

extern "C" void launch(long long blocks, long long threads, long long together, const minipy::Word* words) {
  given = words, gridDim.x = blocks;
  const size_t size = __stop_shared - __start_shared;
  Fibre* const fibres = (Fibre*)malloc(together * threads * sizeof(Fibre));
  char* const memories = (char*)malloc(together * size);
  for (long long first = blocks - together; first >= 0; first -= together) {
    memset(memories, 0xFF, together * size);
    for (Fibre* f = fibres; f < fibres + together * threads; ++f) {
      getcontext(&f->context);
      f->context.uc_stack.ss_sp = f->stack, f->context.uc_stack.ss_size = sizeof f->stack;
      f->context.uc_link = &scheduler, f->finished = f->waiting = false;
      makecontext(&f->context, start, 0);
    }
    for (bool more = true; more;) {
      more = false;
      for (int block = together; block--;) {
        Fibre* const mine = fibres + block * threads;
        memcpy(__start_shared, memories + block * size, size);
        blockIdx.x = first + block;
        for (bool all_wait = true; all_wait;) {
          int waiting = 0, finished = 0;
          for (int t = threads; t--;) {
            running = mine + t, threadIdx.x = t;
            if (!running->finished && !running->waiting) swapcontext(&scheduler, &running->context);
            waiting += running->waiting, finished += running->finished;
          }
          all_wait = waiting && waiting + finished == threads, more |= finished < threads;
          for (int t = 0; all_wait && t < threads; ++t) mine[t].waiting = false;
        }
        memcpy(memories + block * size, __start_shared, size);
      }
    }
  }
  free(fibres), free(memories);
}
"""


class Card(contextlib.nullcontext):
    attributes = {"MultiProcessorCount": 1}


class Function:
    ptr = 0

    def __init__(self, library, launches):
        self.library, self.launches = library, launches

    def __call__(self, grid, block, arguments, enable_cooperative_groups):
        assert all(type(word) is numpy.uint64 for word in arguments)
        assert not enable_cooperative_groups or grid[0] <= BLOCKS_AT_ONCE
        self.launches.append(enable_cooperative_groups)
        together = grid[0] if enable_cooperative_groups else 1
        self.library.launch(*map(ctypes.c_longlong, (*grid, *block, together)), numpy.array(arguments).tobytes())


class GridDriver(HostDriver):
    card = Card
    cupy = SimpleNamespace(
        zeros=numpy.zeros,
        cuda=SimpleNamespace(
            driver=SimpleNamespace(occupancyMaxActiveBlocksPerMultiprocessor=lambda *_: BLOCKS_AT_ONCE)
        ),
    )

    def __init__(self):
        super().__init__()
        self.launches = []  # whether each was cooperative

    def load(self, image):
        if b"minipy_entry" not in image:
            return super().load(image)
        (library,) = toolchain.libraries([SHIM + image.decode() + LAUNCH], ["-std=c++17", "-O0", "-w"])
        return lambda name: Function(library, self.launches)


DRIVER = GridDriver()


class GridEngine(CudaOnHostEngine):
    def cuda_driver(self):
        return DRIVER


ENGINE = GridEngine()


class CudaGridOnHostPolicy(Policy):
    def engine(self, device):
        return ENGINE
