// What a kernel's source may use, on the GPU. Every thread runs the body, and takes its share of each loop.
//
// Barriers across the whole grid stand on both sides of a loop. They need every block to be running at once,
// which a cooperative launch ensures. A kernel of one loop has no need of them, and gets no workspace.

#define MINIPY_GPU 1
#define MINIPY_DEVICE __device__ inline
#define MINIPY_KERNEL static __device__ inline

#ifdef __CUDACC_RTC__
typedef signed char int8_t;
typedef short int16_t;
typedef int int32_t;
typedef long long int64_t;
typedef unsigned char uint8_t;
typedef unsigned short uint16_t;
typedef unsigned uint32_t;
typedef unsigned long long uint64_t;
#define INFINITY __int_as_float(0x7f800000)
#define NAN __int_as_float(0x7fc00000)
#define M_PI 3.14159265358979323846
#else
#include <math.h>
#include <stdint.h>
#endif

namespace minipy {

typedef unsigned long long Word;
struct alignas(16) Slot { Word words[4]; };

// The workspace is a slot that counts arrivals at barriers, from zero, and then a slot for each block.
__shared__ Slot* workspace;
__shared__ Slot slots[MINIPY_THREADS];
__shared__ bool in_loop[MINIPY_THREADS];

MINIPY_DEVICE void enter(Word address) {
  if (!threadIdx.x) workspace = (Slot*)address;
  in_loop[threadIdx.x] = false;
  __syncthreads();
}

MINIPY_DEVICE void barrier() {
  if (!workspace) return;
  __syncthreads();
  if (!threadIdx.x) {
    __threadfence();
    const Word everyone = (atomicAdd(workspace->words, Word(1)) / gridDim.x + 1) * gridDim.x;
    while (*(volatile Word*)workspace->words < everyone) {
#if __CUDA_ARCH__ >= 700
      __nanosleep(20);
#endif
    }
    __threadfence();
  }
  __syncthreads();
}

template <class Body> MINIPY_DEVICE void my_share(int64_t count, const Body& body) {
  const int64_t step = int64_t(gridDim.x) * MINIPY_THREADS;
  in_loop[threadIdx.x] = true;
  for (int64_t i = int64_t(blockIdx.x) * MINIPY_THREADS + threadIdx.x; i < count; i += step) body(i);
  in_loop[threadIdx.x] = false;
}

// Joins the values of a block's threads, and gives the result to each of them.
template <class T, class Join> MINIPY_DEVICE T across_block(T value, const Join& join) {
  Slot* const mine = slots + threadIdx.x;
  __syncthreads();
  memcpy(mine, &value, sizeof value);
  for (unsigned half = MINIPY_THREADS / 2; half; half /= 2) {
    __syncthreads();
    if (threadIdx.x < half) {
      T other = value;
      memcpy(&other, mine + half, sizeof other);
      value = join(value, other);
      memcpy(mine, &value, sizeof value);
    }
  }
  __syncthreads();
  memcpy(&value, slots, sizeof value);
  return value;
}

}  // namespace minipy

template <class Body> MINIPY_DEVICE void parfor(int64_t count, const Body& body) {
  if (minipy::in_loop[threadIdx.x]) {
    for (int64_t i = 0; i < count; ++i) body(i);
    return;
  }
  minipy::barrier();
  minipy::my_share(count, body);
  minipy::barrier();
}

template <class T, class Term, class Join>
MINIPY_DEVICE T reduce(int64_t count, T identity, const Term& term, const Join& join) {
  using namespace minipy;
  static_assert(sizeof(T) <= sizeof(Slot), "a reduction's value takes at most 32 bytes");
  T value = identity;
  const auto take = [&](int64_t i) { value = join(value, T(term(i))); };
  if (in_loop[threadIdx.x] || !workspace) {
    for (int64_t i = 0; i < count; ++i) take(i);
    return value;
  }
  barrier();
  my_share(count, take);
  value = across_block(value, join);
  if (!threadIdx.x) memcpy(workspace + 1 + blockIdx.x, &value, sizeof value);
  barrier();
  // Each block joins the same values in the same order, so all threads go on with the same result.
  value = identity;
  for (unsigned block = threadIdx.x; block < gridDim.x; block += MINIPY_THREADS) {
    T partial = identity;
    memcpy(&partial, workspace + 1 + block, sizeof partial);
    value = join(value, partial);
  }
  return across_block(value, join);
}

template <class T, class V> MINIPY_DEVICE void atomic_add(T* address, V value) {
  if (!minipy::in_loop[threadIdx.x] && (threadIdx.x || blockIdx.x)) return;  // outside a loop it counts once
  if constexpr (T(0.5) != T(0)) {
    atomicAdd(address, T(value));
  } else if constexpr (sizeof(T) == 8) {
    atomicAdd((minipy::Word*)address, minipy::Word(T(value)));
  } else if constexpr (sizeof(T) == 4) {
    atomicAdd((unsigned*)address, unsigned(T(value)));
  } else {
    // A card has no narrower addition, so the word around the element is replaced.
    unsigned* const word = (unsigned*)(size_t(address) & ~size_t(3));
    const unsigned shift = 8 * (size_t(address) & 3), mask = ((1u << 8 * sizeof(T)) - 1) << shift;
    for (unsigned seen = *word, expected = ~seen; seen != expected;) {
      expected = seen;
      seen = atomicCAS(word, seen, (seen & ~mask) | ((seen + (unsigned(T(value)) << shift)) & mask));
    }
  }
}
