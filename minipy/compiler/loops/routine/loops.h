// What the C++ of a rolled loop needs beyond formulas.h.

#define UNLIKELY(c) __builtin_expect(bool(c), 0)

enum Status : i64 { kRaised = -1, kStackFull = -2, kSpent = -3 };  // above zero, the number of a check

#ifndef MINIPY_GPU

// Filled in by native.py, in this order. The routine is entered with the GIL and lets go of it.
struct Host {
  void* (*release)();
  void (*acquire)(void*);
  int (*run_signal_handlers)();
  void* (*call_python)(void*, const char*, ...);
  void (*drop)(void*);
  i64 (*run)(const i64*, i64*);
  i64 product, threads;
  void* callback;
  i64 fuel, stops_when_spent;
  void* thread_state;
};

static __attribute__((noinline, cold)) i64 poll_signals(Host& host) {
  if (host.stops_when_spent) return kSpent;
  host.acquire(host.thread_state);
  const bool raised = host.run_signal_handlers();
  host.thread_state = host.release();
  return raised ? kRaised : 0;
}

static __attribute__((noinline)) bool python_raises(Host& host, i64 call, void* const* addresses) {
  host.acquire(host.thread_state);
  void* const result = host.call_python(host.callback, "LL", call, i64(addresses));
  if (result) host.drop(result);
  host.thread_state = host.release();
  return !result;
}

// Runs `part(begin, end)` over `length` on the runtime's pool.
template <class F> static void in_parallel(Host& host, const F& part, i64 length, i64 chunks) {
  void (*const kernel)(i64*, const i64*, i64) = [](i64*, const i64* a, i64 chunk) {
    const F copy = *(const F*)a[0];  // no store can alias what this one holds, so its loops vectorise
    copy(a[1] * chunk / a[2], a[1] * (chunk + 1) / a[2]);
  };
  const i64 words[] = {1, 0, host.threads, i64(kernel), chunks, 3, i64(&part), length, chunks};
  i64 failed = 0;
  host.run(words, &failed);
}

// c += a @ b, by BLAS. The words are the runtime's `Product`.
template <class T> static __attribute__((noinline)) void blas_product(
    Host& host, const T* a, const T* b, T* c, i64 turn_a, i64 turn_b, i64 m, i64 n, i64 k, i64 lda, i64 ldb, i64 ldc) {
  if (!m || !n || !k) return;
  i64 rows = 1, columns = 1;
  while (rows * columns < host.threads && m * n * k >= 400000 * rows * columns) {
    if (m / rows < 32 && n / columns < 32) break;
    (m / rows > n / columns ? rows : columns) *= 2;
  }
  const i64 words[] = {1, 1, host.threads, host.product, rows * columns, 20, 0, i64(a), 0, i64(b), 0, i64(c),
                       sizeof(T) == 8, 1, turn_a, turn_b, m, n, k, lda, ldb, ldc, rows, columns, 1, 0};
  i64 failed = 0;
  host.run(words, &failed);
}

template <class T> static bool all_finite(const T* x, i64 turned, i64 rows, i64 columns, i64 leading) {
  T zero = 0;
  for (i64 i = 0; i < (turned ? columns : rows); ++i) {
    const i64 length = turned ? rows : columns;
#pragma omp simd reduction(+:zero)
    for (i64 j = 0; j < length; ++j) zero += x[i * leading + j] * 0;
  }
  return zero == 0;
}

INLINE bool add_overflows(i64 a, i64 b) { i64 c; return __builtin_add_overflow(a, b, &c); }
INLINE bool subtract_overflows(i64 a, i64 b) { i64 c; return __builtin_sub_overflow(a, b, &c); }
INLINE bool multiply_overflows(i64 a, i64 b) { i64 c; return __builtin_mul_overflow(a, b, &c); }

#endif

// Outside vector loops a branch that is never taken costs less than a selection.
template <class T> INLINE T choose(bool c, T a, T b) { return c ? a : b; }
template <class T> INLINE T scalar_chain(T g, T d) {
  const T product = g * d;
  return UNLIKELY(product != product) && (g == T(0) || d == T(0)) ? T(0) : product;
}
template <class T> INLINE T scalar_chain_over(T g, T d) {
  const T ratio = g / d;
  return UNLIKELY(ratio != ratio) && (g == T(0) || magnitude(d) == infinity<f64>()) ? T(0) : ratio;
}

template <int N, class T> INLINE T whole_power(T x) {
  if constexpr (N == 0) return T(1);
  else if constexpr (N == 1) return x;
  else if constexpr (N < 0) return whole_power<-N>(T(1) / x);
  else if constexpr (N % 2) return whole_power<N - 1>(x) * x;
  else { const T half = whole_power<N / 2>(x); return half * half; }
}

// Small dense matrices, in double precision as in NumPy. Each function returns whether it failed.

// Reduces `a` to an upper triangle with row pivoting, does the same to `b`, and gives the permutation's sign.
template <int N, int M> static inline f64 eliminate(f64* a, f64* b) {
  f64 sign = 1;
  for (int k = 0; k < N; ++k) {
    int best = k;
    for (int i = k + 1; i < N; ++i) if (m_fabs(a[i * N + k]) > m_fabs(a[best * N + k])) best = i;
    if (a[best * N + k] == 0) return 0;
    if (best != k) {
      sign = -sign;
      for (int j = k; j < N; ++j) { const f64 t = a[k * N + j]; a[k * N + j] = a[best * N + j]; a[best * N + j] = t; }
      for (int j = 0; j < M; ++j) { const f64 t = b[k * M + j]; b[k * M + j] = b[best * M + j]; b[best * M + j] = t; }
    }
    for (int i = k + 1; i < N; ++i) {
      const f64 factor = a[i * N + k] / a[k * N + k];
      for (int j = k + 1; j < N; ++j) a[i * N + j] -= factor * a[k * N + j];
      for (int j = 0; j < M; ++j) b[i * M + j] -= factor * b[k * M + j];
    }
  }
  return sign;
}

template <int N, int M> static inline void substitute(const f64* a, f64* x, bool lower) {
  for (int step = 0; step < N; ++step) {
    const int i = lower ? step : N - 1 - step;
    for (int j = 0; j < M; ++j) {
      f64 rest = x[i * M + j];
      for (int k = lower ? 0 : i + 1; k < (lower ? i : N); ++k) rest -= a[i * N + k] * x[k * M + j];
      x[i * M + j] = rest / a[i * N + i];
    }
  }
}

template <int N, int M> static bool small_solve(f64* a, const f64* b, f64* x) {
  for (int i = 0; i < N * M; ++i) x[i] = b[i];
  if (!eliminate<N, M>(a, x)) return true;
  substitute<N, M>(a, x, false);
  return false;
}

template <int N, int M, bool Lower> static bool small_solve_triangular(const f64* a, const f64* b, f64* x) {
  for (int i = 0; i < N; ++i) if (a[i * N + i] == 0) return true;
  for (int i = 0; i < N * M; ++i) x[i] = b[i];
  substitute<N, M>(a, x, Lower);
  return false;
}

template <int N> static bool small_inv(f64* a, f64* x) {
  for (int i = 0; i < N * N; ++i) x[i] = i % (N + 1) == 0;
  return small_solve<N, N>(a, x, x);
}

template <int N> static bool small_det(f64* a, f64* det) {
  f64 product = eliminate<N, 0>(a, a);
  for (int i = 0; i < N && product; ++i) product *= a[i * N + i];
  *det = product;
  return !(m_fabs(product) < infinity<f64>());
}

template <int N> static bool small_slogdet(f64* a, f64* sign, f64* size) {
  *sign = eliminate<N, 0>(a, a), *size = 0;
  for (int i = 0; i < N; ++i) *sign *= m_copysign(1.0, a[i * N + i]), *size += m_log(m_fabs(a[i * N + i]));
  return !*sign || *size != *size;
}

template <int N> static bool small_cofactors(f64* a, f64* cofactors) {
  f64 inverse[N * N];
  for (int i = 0; i < N * N; ++i) inverse[i] = i % (N + 1) == 0;
  f64 det = eliminate<N, N>(a, inverse), zero = 0;
  for (int i = 0; i < N && det; ++i) det *= a[i * N + i];
  if (!det) return true;
  substitute<N, N>(a, inverse, false);
  for (int i = 0; i < N * N; ++i) zero += 0 * (cofactors[i] = det * inverse[i % N * N + i / N]);
  return zero != 0;
}

template <int N> static bool small_cholesky(const f64* a, f64* low) {
  for (int i = 0; i < N; ++i) {
    for (int j = 0; j < N; ++j) {
      f64 rest = a[i * N + j];
      for (int k = 0; k < j && j <= i; ++k) rest -= low[i * N + k] * low[j * N + k];
      if (i == j && !(rest > 0)) return true;
      low[i * N + j] = j > i ? 0 : j == i ? m_sqrt(rest) : rest / low[j * N + j];
    }
  }
  return false;
}

// Along the middle axis of a dense array of shape (Outer, N, Inner).

template <i64 Outer, i64 N, i64 Inner, class T> static bool running_sum(const T* x, T* out) {
  for (i64 i = 0; i < Outer * N * Inner; ++i) out[i] = i / Inner % N ? out[i - Inner] + x[i] : x[i];
  return false;
}

template <i64 Outer, i64 N, i64 Inner, class T> static bool lengths(const T* x, T* out) {
  for (i64 row = 0; row < Outer * Inner; ++row) {
    const T* const line = x + row / Inner * N * Inner + row % Inner;
    f64 total = 0;
#pragma omp simd reduction(+:total) if(N > 7)
    for (i64 k = 0; k < N; ++k) total += line[k * Inner] * line[k * Inner];
    out[row] = m_sqrt(T(total));
  }
  return false;
}

template <i64 Outer, i64 N, i64 Inner, bool Largest, class T> static bool extreme_position(const T* x, i64* out) {
  for (i64 row = 0; row < Outer * Inner; ++row) {
    const T* const line = x + row / Inner * N * Inner + row % Inner;
    i64 best = 0;
    for (i64 k = 1; k < N && line[best * Inner] == line[best * Inner]; ++k) {  // the first NaN wins
      if (Largest ? !(line[k * Inner] <= line[best * Inner]) : !(line[k * Inner] >= line[best * Inner])) best = k;
    }
    out[row] = best;
  }
  return false;
}

template <i64 Outer, i64 N, i64 Inner, class T> static bool running_product(const T* x, T* out) {
  for (i64 i = 0; i < Outer * N * Inner; ++i) out[i] = i / Inner % N ? out[i - Inner] * x[i] : x[i];
  return false;
}

template <i64 Outer, i64 N, i64 Inner, class T> static bool products(const T* x, T* out) {
  for (i64 row = 0; row < Outer * Inner; ++row) {
    const T* const line = x + row / Inner * N * Inner + row % Inner;
    T total = 1;
    for (i64 k = 0; k < N; ++k) total *= line[k * Inner];
    out[row] = total;
  }
  return false;
}

// Sorts the values, or their positions. NumPy must place a NaN, and equal values unless their order is `Stable`.
template <i64 Outer, i64 N, i64 Inner, bool Positions, bool Stable, class T, class U>
static bool by_rank(const T* x, U* out) {
  for (i64 row = 0; row < Outer * Inner; ++row) {
    const i64 start = row / Inner * N * Inner + row % Inner;
    for (i64 k = 0; k < N; ++k) {
      const T value = x[start + k * Inner];
      i64 below = 0, tied = 0;
#pragma omp simd reduction(+:below, tied)
      for (i64 j = 0; j < N; ++j) below += x[start + j * Inner] < value, tied += (x[start + j * Inner] == value) & (j < k);
      if (value != value || (tied && !Stable)) return true;
      out[start + (below + tied) * Inner] = Positions ? U(k) : U(value);
    }
  }
  return false;
}

template <i64 Outer, i64 N, i64 Inner, bool Inverse, class T> static bool permuted(const T* x, const i64* order, T* out) {
  for (i64 i = 0; i < Outer * N * Inner; ++i) {
    if (u64(order[i]) >= u64(N)) return true;
    const i64 other = i + (order[i] - i / Inner % N) * Inner;
    out[Inverse ? other : i] = x[Inverse ? i : other];
  }
  return false;
}

// On vectors.

template <i64 N, i64 M, bool Right, class T> static bool insertion_points(const T* sorted, const T* keys, i64* out) {
  for (i64 k = 0; k < M; ++k) {
    if (keys[k] != keys[k]) return true;
    i64 low = 0, high = N;
    while (low < high) {
      const i64 middle = (low + high) / 2;
      if (Right ? sorted[middle] <= keys[k] : sorted[middle] < keys[k]) low = middle + 1; else high = middle;
    }
    out[k] = low;
  }
  return false;
}

// A NaN is left to Python, since in a reverse sweep a zero absorbs it.
template <i64 N, i64 M, bool Full, class T> static bool convolution(const T* a, const T* v, T* out) {
  bool failed = false;
  for (i64 k = 0; k < (Full ? N + M - 1 : N - M + 1); ++k) {
    const i64 at = Full ? k : k + M - 1, first = at < N ? 0 : at - N + 1, end = at < M ? at + 1 : M;
    f64 total = 0;
#pragma omp simd reduction(+:total) if(M > 7)
    for (i64 j = first; j < end; ++j) total += a[at - j] * v[j];
    out[k] = T(total);
    failed |= total != total;
  }
  return failed;
}

template <i64 N> static bool true_positions(const u8* mask, i64* positions, i64* count) {
  i64 found = 0;
  for (i64 k = 0; k < N; ++k) positions[found] = k, found += mask[k] != 0;
  *count = found;
  return false;
}
