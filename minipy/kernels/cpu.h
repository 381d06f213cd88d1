// What a kernel's source may use, on the CPU. The body runs once, and hands each loop to the pool of runtime.cpp.

#include <math.h>
#include <stddef.h>
#include <stdint.h>

#define MINIPY_GPU 0
#define MINIPY_DEVICE inline
#define MINIPY_KERNEL static inline

template <class T> inline auto rsqrt(T x) { return 1 / sqrt(x); }

namespace minipy {

typedef long long Word;
constexpr Word kChunksPerThread = 8;  // so that uneven iterations even out
constexpr Word kPartials = 64;        // fixed, so that a reduction rounds alike on any number of threads

static Word (*run)(const Word* launches, Word* table);
static Word threads;
static thread_local bool in_loop;

// Calls `task(chunk, begin, end)` for each of `chunks` ranges that cover `count`, and waits for them all.
template <class Task> inline void share_out(Word count, Word chunks, const Task& task) {
  const auto piece = [&](Word chunk) {
    const auto edge = [&](Word k) { return count / chunks * k + count % chunks * k / chunks; };
    in_loop = true;
    task(chunk, edge(chunk), edge(chunk + 1));
    in_loop = false;
  };
  void (*const enter)(Word*, const Word*, Word) = [](Word*, const Word* arguments, Word chunk) {
    (*(decltype(&piece))arguments[0])(chunk);
  };
  const Word launches[] = {1, 0, threads, Word(enter), chunks, 1, Word(&piece)};
  Word failed = 0;
  run(launches, &failed);
}

}  // namespace minipy

extern "C" __attribute__((visibility("default"))) void minipy_connect(void* run, minipy::Word threads) {
  minipy::run = decltype(minipy::run)(run), minipy::threads = threads;
}

template <class Body> inline void parfor(int64_t count, const Body& body) {
  using namespace minipy;
  const auto range = [&](Word, int64_t begin, int64_t end) { for (int64_t i = begin; i < end; ++i) body(i); };
  if (count < 1 || in_loop) return range(0, 0, count);
  share_out(count, count < kChunksPerThread * threads ? count : kChunksPerThread * threads, range);
}

template <class T, class Term, class Join>
inline T reduce(int64_t count, T identity, const Term& term, const Join& join) {
  using namespace minipy;
  static_assert(sizeof(T) <= 32, "a reduction's value takes at most 32 bytes");
  // Short runs keep the rounding error of a long sum near that of the GPU's tree.
  const auto range = [&](int64_t begin, int64_t end) {
    T total = identity;
    while (begin < end) {
      T part = identity;
      for (const int64_t stop = end - begin < 256 ? end : begin + 256; begin < stop; ++begin) {
        part = join(part, T(term(begin)));
      }
      total = join(total, part);
    }
    return total;
  };
  if (count < 1 || in_loop) return range(0, count);
  T partials[kPartials];
  const Word chunks = count < kPartials ? count : kPartials;
  share_out(count, chunks, [&](Word chunk, int64_t begin, int64_t end) { partials[chunk] = range(begin, end); });
  for (Word chunk = 0; chunk < chunks; ++chunk) identity = join(identity, partials[chunk]);
  return identity;
}

template <class T, class V> inline void atomic_add(T* address, V value) {
  if constexpr (T(0.5) == T(0)) {
    __atomic_fetch_add(address, T(value), __ATOMIC_RELAXED);
  } else {
    T seen, sum;
    __atomic_load(address, &seen, __ATOMIC_RELAXED);
    do sum = seen + T(value);
    while (!__atomic_compare_exchange(address, &seen, &sum, true, __ATOMIC_RELAXED, __ATOMIC_RELAXED));
  }
}
