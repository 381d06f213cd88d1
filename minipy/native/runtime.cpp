// Runs a table of launches on a pool of threads, with no Python in between.
//
// Kernels and matrix products share one pool, because two pools that each spin while they wait halve
// each other's speed. It is not OpenMP's, which hangs in a forked child.

#include <pthread.h>
#include <sched.h>
#include <signal.h>

typedef long long i64;
typedef unsigned long long u64;
typedef void (*Kernel)(i64* table, const i64* arguments, i64 chunk);

namespace {

constexpr int kMostThreads = 256;
constexpr int kSpins = 400;     // before a waiting thread starts to yield its core
constexpr int kYields = 1500;   // and then before a worker sleeps: about half a millisecond

// Each thread starts on a range of chunks of its own, so that the same data meets the same cache from one
// launch to the next, and then takes what is left of the others'. A range is `next | end << 32`.
struct alignas(64) Range { u64 word; };

struct Pool {
  pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
  pthread_cond_t wake = PTHREAD_COND_INITIALIZER;
  int workers = 0, sleeping = 0;
  pthread_t handles[kMostThreads] = {};
  bool busy = false, quitting = false;
  alignas(64) u64 round = 0;
  int threads = 0;
  Kernel kernel = nullptr;
  i64* table = nullptr;
  const i64* arguments = nullptr;
  alignas(64) i64 unfinished = 0;
  Range ranges[kMostThreads] = {};
} pool;

struct Blas {
  void* gemm[2];  // float32, float64
  bool wide;      // whether its integers have 64 bits
  int (*get_threads)();
  void (*set_threads)(int);
  pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
  int users = 0, threads_before = 0;
} blas;

inline void relax(int attempt) {
  if (attempt >= kSpins) { sched_yield(); return; }
#if defined(__x86_64__) || defined(__i386__)
  __builtin_ia32_pause();
#endif
}

void work(int self) {
  const int threads = __atomic_load_n(&pool.threads, __ATOMIC_RELAXED);
  for (int k = 0; self < threads && k < threads; ++k) {
    u64* range = &pool.ranges[(self + k) % threads].word;
    u64 word = __atomic_load_n(range, __ATOMIC_ACQUIRE);
    while ((word & 0xffffffff) < word >> 32) {
      if (!__atomic_compare_exchange_n(range, &word, word + 1, false, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE)) continue;
      // The launch cannot change while this chunk is unfinished, so it is read only now.
      pool.kernel(pool.table, pool.arguments, word & 0xffffffff);
      __atomic_sub_fetch(&pool.unfinished, 1, __ATOMIC_RELEASE);
      word = __atomic_load_n(range, __ATOMIC_ACQUIRE);
    }
  }
}

void* worker(void* self) {
  for (u64 seen = 0;;) {
    for (int attempt = 0; __atomic_load_n(&pool.round, __ATOMIC_ACQUIRE) == seen; ++attempt) {
      if (attempt < kSpins + kYields) { relax(attempt); continue; }
      pthread_mutex_lock(&pool.mutex);
      __atomic_add_fetch(&pool.sleeping, 1, __ATOMIC_SEQ_CST);
      while (__atomic_load_n(&pool.round, __ATOMIC_SEQ_CST) == seen) pthread_cond_wait(&pool.wake, &pool.mutex);
      __atomic_sub_fetch(&pool.sleeping, 1, __ATOMIC_SEQ_CST);
      pthread_mutex_unlock(&pool.mutex);
    }
    seen = __atomic_load_n(&pool.round, __ATOMIC_ACQUIRE);
    if (__atomic_load_n(&pool.quitting, __ATOMIC_ACQUIRE)) return nullptr;
    work(int(i64(self)));
  }
}

// Returns how many threads there are, which is fewer if the system refuses more.
int grow(int threads) {
  while (pool.workers + 1 < threads) {
    sigset_t all, before;  // signals are for Python's threads
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, 8 << 20);
    const int error = pthread_create(&pool.handles[pool.workers], &attributes, worker, (void*)i64(pool.workers + 1));
    pthread_attr_destroy(&attributes);
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
    if (error) return pool.workers + 1;
    ++pool.workers;
  }
  return threads;
}

void start_round() {
  __atomic_add_fetch(&pool.round, 1, __ATOMIC_SEQ_CST);
  if (__atomic_load_n(&pool.sleeping, __ATOMIC_SEQ_CST)) {
    pthread_mutex_lock(&pool.mutex);
    pthread_cond_broadcast(&pool.wake);
    pthread_mutex_unlock(&pool.mutex);
  }
}

void launch(Kernel kernel, i64* table, const i64* arguments, i64 chunks, int threads) {
  if (chunks < threads) threads = int(chunks);
  // While another caller has the pool, this one works alone.
  if (threads < 2 || __atomic_exchange_n(&pool.busy, true, __ATOMIC_ACQUIRE)) {
    for (i64 chunk = 0; chunk < chunks; ++chunk) kernel(table, arguments, chunk);
    return;
  }
  threads = grow(threads);
  pool.kernel = kernel, pool.table = table, pool.arguments = arguments;
  __atomic_store_n(&pool.unfinished, chunks, __ATOMIC_RELAXED);
  __atomic_store_n(&pool.threads, threads, __ATOMIC_RELAXED);
  for (int t = 0; t < threads; ++t) {
    const u64 word = u64(chunks * t / threads) | u64(chunks * (t + 1) / threads) << 32;
    __atomic_store_n(&pool.ranges[t].word, word, __ATOMIC_RELEASE);
  }
  start_round();
  work(0);
  for (int attempt = 0; __atomic_load_n(&pool.unfinished, __ATOMIC_ACQUIRE); attempt += attempt < kSpins) relax(attempt);
  __atomic_store_n(&pool.busy, false, __ATOMIC_RELEASE);
}

void lock_blas() { pthread_mutex_lock(&blas.mutex); }
void unlock_blas() { pthread_mutex_unlock(&blas.mutex); }

// Python warns of a fork in a process with threads, so idle workers end first. The next launch starts new ones.
void before_fork() {
  if (!__atomic_exchange_n(&pool.busy, true, __ATOMIC_ACQUIRE)) {
    __atomic_store_n(&pool.quitting, true, __ATOMIC_RELEASE);
    start_round();
    while (pool.workers) pthread_join(pool.handles[--pool.workers], nullptr);
    pool.quitting = false;
    __atomic_store_n(&pool.busy, false, __ATOMIC_RELEASE);
  }
  lock_blas();
}

// A forked child has this thread alone, whatever the others were doing.
void forget_threads() {
  pool = Pool();
  if (blas.users && blas.threads_before > 1) blas.set_threads(blas.threads_before);
  blas.users = 0;
  unlock_blas();
}

// Returns the limit that the user has set on BLAS. With `hold`, BLAS keeps to the calling thread until the
// last holder lets go.
int enter_blas(bool hold) {
  lock_blas();
  if (!blas.users) blas.threads_before = blas.get_threads();
  const int threads = blas.threads_before;
  if (hold && !blas.users++ && threads > 1) blas.set_threads(1);
  unlock_blas();
  return threads;
}

void leave_blas() {
  lock_blas();
  // Any count but 1 is a limit that another thread has set meanwhile, and it stays.
  if (!--blas.users && blas.threads_before > 1 && blas.get_threads() == 1) blas.set_threads(blas.threads_before);
  unlock_blas();
}

struct Product {
  i64 slot_a, offset_a, slot_b, offset_b, slot_c, offset_c;
  i64 is_double, accumulate, transpose_a, transpose_b, m, n, k, lda, ldb, ldc;
  i64 row_parts, column_parts, batches_per_chunk, rank;
  struct { i64 length, a, b, c; } batch[1];  // `rank` of them, with strides in bytes
};

template <class T, class I>
void gemm(const Product& p, i64 a, i64 b, i64 c, i64 part) {
  // Parts start on multiples of 16, which suits BLAS's own tiles.
  const auto edge = [](i64 n, i64 k, i64 parts) { return k == parts ? n : (n * k / parts + 8) / 16 * 16; };
  const i64 r = part / p.column_parts, s = part % p.column_parts;
  const i64 i = edge(p.m, r, p.row_parts), m = edge(p.m, r + 1, p.row_parts) - i;
  const i64 j = edge(p.n, s, p.column_parts), n = edge(p.n, s + 1, p.column_parts) - j;
  typedef void (*Gemm)(int, int, int, I, I, I, T, const T*, I, const T*, I, T, T*, I);
  constexpr int kRowMajor = 101, kNoTranspose = 111;
  Gemm(blas.gemm[p.is_double])(
      kRowMajor, kNoTranspose + p.transpose_a, kNoTranspose + p.transpose_b, I(m), I(n), I(p.k), T(1),
      (const T*)a + i * (p.transpose_a ? 1 : p.lda), I(p.lda), (const T*)b + j * (p.transpose_b ? p.ldb : 1), I(p.ldb),
      T(p.accumulate), (T*)c + i * p.ldc + j, I(p.ldc));
}

}  // namespace

extern "C" void minipy_product(i64* table, const i64* arguments, i64 chunk) {
  const Product& p = *(const Product*)arguments;
  const auto* batch = p.batch;
  const i64 parts = p.row_parts * p.column_parts, first = chunk / parts * p.batches_per_chunk;
  for (i64 index = first; index < first + p.batches_per_chunk; ++index) {
    i64 a = table[p.slot_a] + p.offset_a, b = table[p.slot_b] + p.offset_b, c = table[p.slot_c] + p.offset_c;
    i64 rest = index;
    for (i64 axis = p.rank - 1; axis >= 0; --axis) {
      const i64 position = rest % batch[axis].length;
      a += position * batch[axis].a, b += position * batch[axis].b, c += position * batch[axis].c;
      rest /= batch[axis].length;
    }
    if (rest) return;  // past the last batch
    (p.is_double ? blas.wide ? gemm<double, i64> : gemm<double, int>
                 : blas.wide ? gemm<float, i64> : gemm<float, int>)(p, a, b, c, chunk % parts);
  }
}

extern "C" void minipy_start(void* sgemm, void* dgemm, i64 wide, void* get_threads, void* set_threads) {
  blas.gemm[0] = sgemm, blas.gemm[1] = dgemm, blas.wide = wide;
  blas.get_threads = (int (*)())get_threads, blas.set_threads = (void (*)(int))set_threads;
  pthread_atfork(before_fork, unlock_blas, forget_threads);
}

// `words` is: the count of launches, whether any is a product, the thread limit; then for each launch its
// kernel, its count of chunks, its count of arguments, and those. Stops once a guard sets table[0].
extern "C" i64 minipy_run(const i64* words, i64* table) {
  const bool products = words[1] && blas.set_threads;
  int threads = words[2] < kMostThreads ? int(words[2]) : kMostThreads;
  const int limit = blas.set_threads ? enter_blas(products) : threads;
  if (limit < threads) threads = limit;
  const i64* next = words + 3;
  for (i64 count = words[0]; count && !table[0]; --count, next += 3 + next[2]) {
    launch(Kernel(next[0]), table, next + 3, next[1], threads);
  }
  if (products) leave_blas();
  return table[0];
}
