// Kernels for the pool of runtime.cpp that share one NumPy call out, and run NumPy's own inner loop on each part.
//
// The structures are rows of 64-bit words, which the Python file of the same job lays out.

#include <fenv.h>
#include <string.h>

typedef long long i64;
typedef int (*Loop)(void* context, char* const* data, const i64* length, const i64* steps, void* extra);
// Packs `rows` rows of `n` elements each into `to`, and perhaps casts them.
typedef void (*Pack)(char* to, const char* from, i64 rows, i64 row_step, i64 n, i64 step);

namespace {

constexpr int kMostAxes = 6, kMostOperands = 4;
constexpr i64 kBufferBytes = 8192;
constexpr i64 kCastBlock = 8192;  // elements that NumPy casts at once in a reduction, which decides how a sum rounds
constexpr i64 kDeclined = -1;

// The table of one call.
struct Call {
  i64 failed, raised;
  char* data[kMostOperands];
  fenv_t environment;  // the caller's rounding and treatment of denormals, with no flag raised
};

struct Inner {
  Loop loop;
  void *context, *extra;
  void operator()(char* const* data, i64 n, const i64* steps) const { loop(context, data, &n, steps, extra); }
  void fold(char* total, i64 total_step, const char* x, i64 step, i64 n) const {
    char* const data[] = {total, (char*)x, total};
    const i64 steps[] = {total_step, step, total_step};
    (*this)(data, n, steps);
  }
};

// Collects the floating-point errors of one chunk, numbered as NumPy numbers them.
struct Watch {
  Call& call;
  explicit Watch(i64* table) : call(*(Call*)table) { fesetenv(&call.environment); }
  ~Watch() {
    const int f = fetestexcept(FE_DIVBYZERO | FE_OVERFLOW | FE_UNDERFLOW | FE_INVALID);
    const i64 raised = (f & FE_DIVBYZERO ? 1 : 0) | (f & FE_OVERFLOW ? 2 : 0) | (f & FE_UNDERFLOW ? 4 : 0) |
                       (f & FE_INVALID ? 8 : 0);
    if (raised) __atomic_or_fetch(&call.raised, raised, __ATOMIC_RELAXED);
  }
};

inline i64 least(i64 a, i64 b) { return a < b ? a : b; }

// Packing

struct Truth {  // any byte but 0 is true to NumPy
  unsigned char byte;
  operator int() const { return byte != 0; }
};
struct Pair { i64 a, b; };

template <class From, class To>
void pack(char* to, const char* from, i64 rows, i64 row_step, i64 n, i64 step) {
  for (To* out = (To*)to; rows--; out += n, from += row_step) {
    if (step == sizeof(From)) {
#pragma omp simd
      for (i64 i = 0; i < n; ++i) out[i] = To(((const From*)from)[i]);
    } else {
      for (i64 i = 0; i < n; ++i) out[i] = To(*(const From*)(from + i * step));
    }
  }
}

template <class T, int N>
void copy_short(T* out, const char* from, i64 rows, i64 row_step, i64 step) {
  for (; rows--; out += N, from += row_step) {
#pragma GCC unroll 4
    for (int i = 0; i < N; ++i) out[i] = *(const T*)(from + i * step);
  }
}

template <class T>
void copy(char* to, const char* from, i64 rows, i64 row_step, i64 n, i64 step) {
  T* out = (T*)to;
  if constexpr (sizeof(T) == 4 || sizeof(T) == 8) {  // points in space, colours
    if (n == 2) return copy_short<T, 2>(out, from, rows, row_step, step);
    if (n == 3) return copy_short<T, 3>(out, from, rows, row_step, step);
    if (n == 4) return copy_short<T, 4>(out, from, rows, row_step, step);
  }
  for (; rows--; out += n, from += row_step) {
    if (step == sizeof(T)) {
      memcpy(out, from, n * sizeof(T));
    } else if (!step) {
      const T value = *(const T*)from;
#pragma omp simd
      for (i64 i = 0; i < n; ++i) out[i] = value;
    } else {
      for (i64 i = 0; i < n; ++i) out[i] = *(const T*)(from + i * step);
    }
  }
}

// Pointwise calls

struct Pointwise {
  Inner inner;  // with no loop, the call is a copy
  i64 count, skipped;  // operands of the loop, and arrays that the call has between the last of them and the result
  i64 rank, total;
  i64 span;   // within runs of so many elements, each operand that is not packed has one step
  i64 block;  // the most elements for one call of the loop
  i64 per_chunk, shape[kMostAxes];
  struct { Pack pack; i64 step, strides[kMostAxes]; } operands[kMostOperands];  // the result is the last

  void locate(i64 at, i64* index) const {
    for (i64 axis = rank - 1; axis > 0; --axis) index[axis] = at % shape[axis], at /= shape[axis];
    index[0] = at;
  }

  char* address(const Call& call, int k, const i64* index) const {
    char* data = call.data[k + 1 < count ? k : k + skipped];
    for (i64 axis = 0; axis < rank; ++axis) data += index[axis] * operands[k].strides[axis];
    return data;
  }

  void gather(const Call& call, int k, i64 at, i64 n, char* to) const {
    const i64 last = rank - 1, *strides = operands[k].strides;
    for (i64 index[kMostAxes]; n;) {
      locate(at, index);
      const i64 width = least(n, shape[last] - index[last]);
      const i64 rows = width < shape[last] ? 1 : least(n / width, shape[last - 1] - index[last - 1]);
      operands[k].pack(to, address(call, k, index), rows, strides[last - 1], width, strides[last]);
      at += rows * width, n -= rows * width, to += rows * width * operands[k].step;
    }
  }
};

// Loops of minipy's own, for packed operands. numpy/_routing/chain.py says what they compute.
#define OWN_LOOP(name, formula)                                                            \
  template <class T>                                                                       \
  int name(void*, char* const* data, const i64* length, const i64*, void*) {               \
    const T *xs = (const T*)data[0], *ys = (const T*)data[1];                              \
    T* out = (T*)data[2];                                                                  \
    const i64 n = *length;                                                                 \
    _Pragma("omp simd") for (i64 i = 0; i < n; ++i) {                                      \
      const T x = xs[i], y = ys[i];                                                        \
      out[i] = formula;                                                                    \
    }                                                                                      \
    return 0;                                                                              \
  }

template <class T>
inline T unless(T result, bool is_zero) { return (result != result) & is_zero ? T(0) : result; }

OWN_LOOP(chain, unless(x * y, (x == 0) | (y == 0)))
OWN_LOOP(chain_over, unless(x / y, (x == 0) | (y == T(__builtin_inf())) | (y == -T(__builtin_inf()))))
OWN_LOOP(step, x == y ? T(0.5) : x < y ? T(0) : T(1))
OWN_LOOP(reaches, (x == y) | (x != x) ? T(1) : T(0))

template <class T>
int where(void*, char* const* data, const i64* length, const i64*, void*) {
  const char* condition = data[0];
  const T *xs = (const T*)data[1], *ys = (const T*)data[2];
  T* out = (T*)data[3];
  const i64 n = *length;
#pragma omp simd
  for (i64 i = 0; i < n; ++i) {
    const T x = xs[i], y = ys[i];
    out[i] = condition[i] ? x : y;
  }
  return 0;
}

// Reductions, of the middle axis of a packed array of three. Each total takes its terms in NumPy's order.

// Adds `n` rows of `width` columns, `step` elements apart, to `totals`.
typedef void (*AddRows)(char* totals, const char* x, i64 n, i64 step, i64 width);
// Sets each of `count` totals to the sum of the next `n` elements.
typedef void (*AddRuns)(char* totals, const char* x, i64 count, i64 n);

template <class T, class Total, int N>
void add_short_rows(Total* totals, const T* x, i64 n, i64 step) {
  Total sums[N] = {};
  for (; n--; x += step) {
#pragma GCC unroll 4
    for (int i = 0; i < N; ++i) sums[i] += x[i];
  }
  for (int i = 0; i < N; ++i) totals[i] = sums[i];
}

template <class T, class Total>
void add_rows(char* to, const char* from, i64 n, i64 step, i64 width) {
  Total* totals = (Total*)to;
  const T* x = (const T*)from;
  if (width == 2) return add_short_rows<T, Total, 2>(totals, x, n, step);
  if (width == 3) return add_short_rows<T, Total, 3>(totals, x, n, step);
  for (; n--; x += step) {
#pragma omp simd
    for (i64 i = 0; i < width; ++i) totals[i] += x[i];
  }
}

template <class T>
void add_runs(char* to, const char* from, i64 count, i64 n) {
  const T* x = (const T*)from;
  for (T* totals = (T*)to; count--; x += n) {
    T sum = 0;
    for (i64 i = 0; i < n; ++i) sum += x[i];
    *totals++ = sum;
  }
}

struct Reduction {
  Inner inner;
  Pack cast;
  void* own;  // an `AddRuns` if `width` is 1, else an `AddRows`; or null
  i64 from_size, size, from_zero;
  i64 outer, n, width;
  i64 block;  // the most terms for one call of the loop
  i64 outer_per_chunk, columns_per_chunk, parts, depth;

  // Starts `width` totals, and returns how many rows that has used.
  i64 begin(char* totals, const char* x, i64 width) const {
    if (from_zero) memset(totals, 0, width * size);
    else memcpy(totals, x, width * size);
    return !from_zero;
  }

  void feed(char* totals, i64 total_step, const char* x, i64 n) const {
    alignas(64) char buffer[kCastBlock * 8];
    for (i64 m; n; n -= m, x += m * from_size, totals += m * total_step) {
      m = least(n, block);
      if (cast) cast(buffer, x, 1, 0, m, from_size);
      inner.fold(totals, total_step, cast ? buffer : x, size, m);
    }
  }

  void run(char* total, const char* x, i64 n) const {
    const i64 used = begin(total, x, 1);
    feed(total, 0, x + used * from_size, n - used);
  }
};

// Running sums along the middle axis of three, into a packed array

struct Scan {
  void (*run)(const Scan& s, char* to, const char* from, i64 count, i64 width);
  i64 outer, n, width, outer_step, step, from_size, size, outer_per_chunk, columns_per_chunk, parts;
};

template <class T, class Total>
void scan(const Scan& s, char* to, const char* from, i64 count, i64 width) {
  for (Total* out = (Total*)to; count--; out += s.n * s.width, from += s.outer_step) {
    for (i64 i = 0; i < width; ++i) out[i] = ((const T*)from)[i];
    if (s.width == 1) {
      Total sum = out[0];
      for (i64 k = 1; k < s.n; ++k) out[k] = sum += *(const T*)(from + k * s.step);
      continue;
    }
    for (i64 k = 1; k < s.n; ++k) {
      const T* x = (const T*)(from + k * s.step);
      Total *row = out + k * s.width, *above = row - s.width;
#pragma omp simd
      for (i64 i = 0; i < width; ++i) row[i] = above[i] + x[i];
    }
  }
}

// Rows that an array of 64-bit indices picks

struct Rows {
  Inner inner;
  i64 length, row_bytes, count, size, per_chunk, chunks;
};

template <class T>
void take_elements(char* to, const char* from, const i64* index, i64 n, i64 length) {
  for (i64 i = 0; i < n; ++i) ((T*)to)[i] = ((const T*)from)[index[i] + (index[i] < 0 ? length : 0)];
}

i64 (*run_table)(const i64* words, i64* table);
void (*product)(i64* table, const i64* arguments, i64 chunk);
i64 data_field;

}  // namespace

extern "C" void minipy_pointwise(i64* table, const i64* arguments, i64 chunk) {
  const Watch watch(table);
  const Pointwise& p = *(const Pointwise*)arguments;
  alignas(64) char buffers[kMostOperands - 1][kBufferBytes];
  char* data[kMostOperands];
  i64 steps[kMostOperands], index[kMostAxes];
  for (int k = 0; k < p.count; ++k) steps[k] = p.operands[k].step;
  for (i64 at = chunk * p.per_chunk, end = least(at + p.per_chunk, p.total), n; at < end; at += n) {
    n = least(least(end - at, p.block), p.span - at % p.span);
    p.locate(at, index);
    for (int k = p.count - 1; k >= 0; --k) {
      if (p.operands[k].pack) p.gather(watch.call, k, at, n, data[k] = p.inner.loop ? buffers[k] : data[k + 1]);
      else data[k] = p.address(watch.call, k, index);
    }
    if (p.inner.loop) p.inner(data, n, steps);
  }
}

extern "C" void minipy_reduce(i64* table, const i64* arguments, i64 chunk) {
  const Watch watch(table);
  const Reduction& r = *(const Reduction*)arguments;
  const i64 first = chunk / r.parts * r.outer_per_chunk, count = least(r.outer_per_chunk, r.outer - first);
  const i64 column = chunk % r.parts * r.columns_per_chunk, width = least(r.columns_per_chunk, r.width - column);
  const char* x = watch.call.data[0] + (first * r.n * r.width + column) * r.from_size;
  char* totals = watch.call.data[1] + (first * r.width + column) * r.size;
  if (r.width == 1 && r.own) return AddRuns(r.own)(totals, x, count, r.n);
  for (i64 k = 0; k < count; ++k, x += r.n * r.width * r.from_size, totals += r.width * r.size) {
    if (r.width == 1) {
      r.run(totals, x, r.n);
      continue;
    }
    i64 row = r.begin(totals, x, width);
    if (r.own) AddRows(r.own)(totals, x, r.n, r.width, width);
    else for (; row < r.n; ++row) r.feed(totals, r.size, x + row * r.width * r.from_size, width);
  }
}

// One of the `parts` of a single total. With a `depth`, they are the branches of NumPy's pairwise sum; else blocks.
extern "C" void minipy_reduce_part(i64* table, const i64* arguments, i64 chunk) {
  const Watch watch(table);
  const Reduction& r = *(const Reduction*)arguments;
  for (i64 part = chunk * r.outer_per_chunk; part < least((chunk + 1) * r.outer_per_chunk, r.parts); ++part) {
    i64 start = r.depth ? 0 : part * r.block, n = r.depth ? r.n : least(r.block, r.n - start);
    for (i64 level = r.depth - 1; level >= 0; --level) {
      const i64 half = n / 2 / 8 * 8;
      if (part >> level & 1) start += half, n -= half;
      else n = half;
    }
    r.run(watch.call.data[2] + part * r.size, watch.call.data[0] + start * r.from_size, n);
  }
}

extern "C" void minipy_join_parts(i64* table, const i64* arguments, i64) {
  const Watch watch(table);
  const Reduction& r = *(const Reduction*)arguments;
  char* parts = watch.call.data[2];
  for (i64 gap = 1; r.depth && gap < r.parts; gap *= 2) {
    for (i64 k = 0; k < r.parts; k += 2 * gap) {
      r.inner.fold(parts + k * r.size, 0, parts + (k + gap) * r.size, r.size, 1);
    }
  }
  for (i64 k = 1; !r.depth && k < r.parts; ++k) r.inner.fold(parts, 0, parts + k * r.size, r.size, 1);
  memcpy(watch.call.data[1], parts, r.size);
}

extern "C" void minipy_scan(i64* table, const i64* arguments, i64 chunk) {
  const Watch watch(table);
  const Scan& s = *(const Scan*)arguments;
  const i64 first = chunk / s.parts * s.outer_per_chunk, column = chunk % s.parts * s.columns_per_chunk;
  s.run(s, watch.call.data[1] + (first * s.n * s.width + column) * s.size,
        watch.call.data[0] + first * s.outer_step + column * s.from_size, least(s.outer_per_chunk, s.outer - first),
        least(s.columns_per_chunk, s.width - column));
}

extern "C" void minipy_matmul(i64* table, const i64* arguments, i64 chunk) {
  const Watch watch(table);
  product(table, arguments, chunk);
}

// For the next three, the operands are the indexed array, the index and the picked rows.
extern "C" void minipy_check_index(i64* table, const i64* arguments, i64 chunk) {
  const Rows& r = *(const Rows*)arguments;
  const i64 *index = (const i64*)((Call*)table)->data[1], end = least((chunk + 1) * r.per_chunk, r.count);
  bool outside = false;
  for (i64 i = chunk * r.per_chunk; i < end; ++i) outside |= (index[i] < -r.length) | (index[i] >= r.length);
  if (outside) __atomic_store_n(table, 1, __ATOMIC_RELAXED);
}

extern "C" void minipy_take(i64* table, const i64* arguments, i64 chunk) {
  const Rows& r = *(const Rows*)arguments;
  char* const* data = ((Call*)table)->data;
  const i64 first = chunk * r.per_chunk, n = least(r.per_chunk, r.count - first), *index = (const i64*)data[1] + first;
  char* to = data[2] + first * r.row_bytes;
  if (r.row_bytes == 4 && r.size == 4) return take_elements<int>(to, data[0], index, n, r.length);
  if (r.row_bytes == 8 && r.size == 8) return take_elements<i64>(to, data[0], index, n, r.length);
  for (i64 i = 0; i < n; ++i, to += r.row_bytes) {
    memcpy(to, data[0] + (index[i] + (index[i] < 0 ? r.length : 0)) * r.row_bytes, r.row_bytes);
  }
}

// Each chunk goes through all the index for a range of rows of its own, so that sums take their terms in order.
extern "C" void minipy_add_at(i64* table, const i64* arguments, i64 chunk) {
  const Watch watch(table);
  const Rows& r = *(const Rows*)arguments;
  char* const* data = watch.call.data;
  const i64 *index = (const i64*)data[1], low = r.length * chunk / r.chunks, high = r.length * (chunk + 1) / r.chunks;
  for (i64 i = 0; i < r.count; ++i) {
    const i64 row = index[i] + (index[i] < 0 ? r.length : 0);
    if (low <= row && row < high) {
      r.inner.fold(data[0] + row * r.row_bytes, r.size, data[2] + i * r.row_bytes, r.size, r.row_bytes / r.size);
    }
  }
}

// Returns the function of this name, or null. `f`, `d`, `i`, `q` and `?` are NumPy's codes of dtypes.
extern "C" void* minipy_find(const char* name) {
#define FLOATS(f) {#f " f", (void*)f<float>}, {#f " d", (void*)f<double>}
#define CASTS(code, T) {"cast " code "f", (void*)pack<T, float>}, {"cast " code "d", (void*)pack<T, double>}
  static const struct { const char* name; void* function; } all[] = {
      FLOATS(chain), FLOATS(chain_over), FLOATS(step), FLOATS(reaches), FLOATS(add_runs),
      {"where 4", (void*)where<int>}, {"where 8", (void*)where<i64>},
      {"copy 1", (void*)copy<char>}, {"copy 2", (void*)copy<short>}, {"copy 4", (void*)copy<int>},
      {"copy 8", (void*)copy<i64>}, {"copy 16", (void*)copy<Pair>},
      CASTS("?", Truth), CASTS("q", i64), {"cast id", (void*)pack<int, double>},
      {"cast fd", (void*)pack<float, double>}, {"cast df", (void*)pack<double, float>},
      {"cast ?q", (void*)pack<Truth, i64>}, {"cast iq", (void*)pack<int, i64>},
      {"add_rows ff", (void*)add_rows<float, float>}, {"add_rows fd", (void*)add_rows<float, double>},
      {"add_rows dd", (void*)add_rows<double, double>}, {"scan ff", (void*)scan<float, float>},
      {"scan fd", (void*)scan<float, double>}, {"scan dd", (void*)scan<double, double>},
  };
  for (const auto& entry : all) {
    if (!strcmp(entry.name, name)) return entry.function;
  }
  return nullptr;
}

extern "C" void minipy_connect(void* run, void* multiply, i64 offset) {
  run_table = decltype(run_table)(run), product = decltype(product)(multiply), data_field = offset;
}

// Runs launches on up to four NumPy arrays. `words` is the count of arrays, for each the low bits that its address must
// not have, and then what `minipy_run` takes. Returns the errors that were raised, or `kDeclined`.
extern "C" i64 minipy_large(const i64* words, const char* a, const char* b, const char* c, const char* d) {
  Call call = {};
  const char* arrays[] = {a, b, c, d};
  for (int k = 0; k < words[0]; ++k) {
    call.data[k] = *(char* const*)(arrays[k] + data_field);
    if (i64(call.data[k]) & words[1 + k]) return kDeclined;
  }
  feclearexcept(FE_ALL_EXCEPT);
  fegetenv(&call.environment);
  const bool failed = run_table(words + 1 + words[0], (i64*)&call);
  feclearexcept(FE_ALL_EXCEPT);
  return failed ? kDeclined : call.raised;
}

#ifdef MINIPY_DIGEST
extern "C" const unsigned minipy_digest = MINIPY_DIGEST;  // see shipped.py
#endif
