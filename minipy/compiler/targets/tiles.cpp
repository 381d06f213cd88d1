// Runs a sweep, a tile at a time, and multiplies the small matrices of a tile. cpu_tiles.py writes the arguments.
//
// BLAS would copy both factors for each tile. Here one is read where it lies, and the other is mostly packed once
// for many tiles.

#include <pthread.h>

// As in BLAS, a product's terms are not rounded.
#ifdef __clang__
#pragma clang fp contract(fast)
#else
#pragma GCC optimize("fp-contract=fast")
#endif

extern "C" int posix_memalign(void**, size_t, size_t);
extern "C" void free(void*);

typedef long long i64;
typedef void (*Kernel)(i64* table, const i64* arguments, i64 chunk);

namespace {

#if defined(__AVX512F__)
constexpr int kVectorBytes = 64;
#elif defined(__AVX__)
constexpr int kVectorBytes = 32;
#else
constexpr int kVectorBytes = 16;
#endif
constexpr int kStrip = 6;          // rows of the block of a result that stays in registers; it is two vectors wide
constexpr int kNearBytes = 16384;  // of a packed factor, that stay in the nearest cache
constexpr int kHeader = 128;       // bytes ahead of a packed factor. The first says whether all of it is finite

inline i64 least(i64 a, i64 b) { return a < b ? a : b; }

struct Place {
  i64 slot, offset;
  char* in(const i64* table) const { return (char*)(table[slot] + offset); }
};
struct Packing { Place from, to; i64 rows, columns, down, across; };
struct Product { Place a, b, c; i64 m, n, k, a_down, a_across, c_down, c_across, accumulate; };

template <class T> struct Matrices {
  typedef T Vector __attribute__((vector_size(kVectorBytes), aligned(sizeof(T))));
  static constexpr int kLanes = kVectorBytes / sizeof(T), kPanel = 2 * kLanes;

  static void pack(const i64* table, const Packing& p) {
    const T* from = (const T*)p.from.in(table);
    T* to = (T*)(p.to.in(table) + kHeader);
    Vector zero = {};  // NaN once it has met inf or NaN
    for (i64 j = 0; j < p.columns; j += kPanel) {
      const i64 width = least(kPanel, p.columns - j);
      const bool whole = width == kPanel && p.across == 1;
      for (i64 i = 0; !whole && i < p.rows; ++i) {  // across first, so that many lines of memory are fetched at once
        const T* row = from + i * p.down + j * p.across;
#pragma GCC unroll 4
        for (i64 s = 0; s < kPanel; ++s) to[i * kPanel + s] = s < width ? row[s * p.across] : 0;
      }
      for (i64 i = 0; i < p.rows; ++i, to += kPanel) {
        const Vector* row = (const Vector*)(whole ? from + i * p.down + j : to);
        const Vector left = row[0], right = row[1];
        ((Vector*)to)[0] = left, ((Vector*)to)[1] = right;
        zero += left * 0 + right * 0;
      }
    }
    bool finite = true;
    for (int s = 0; s < kLanes; ++s) finite &= zero[s] == 0;
    *p.to.in(table) = finite;
  }

  // One block of the result, of at most kStrip by kPanel.
  static inline __attribute__((always_inline)) void block(
      const Product& p, const T* a, const T* b, T* c, i64 rows, i64 columns, i64 k, bool accumulate) {
    Vector sums[kStrip][2] = {};
    i64 starts[kStrip];
#pragma GCC unroll 6
    for (int i = 0; i < kStrip; ++i) starts[i] = least(i, rows - 1) * p.a_down;
    const i64 step = p.a_across;
#pragma GCC unroll 2
    for (const T* end = b + k * kPanel; b != end; a += step, b += kPanel) {
      const Vector left = ((const Vector*)b)[0], right = ((const Vector*)b)[1];
#pragma GCC unroll 6
      for (int i = 0; i < kStrip; ++i) sums[i][0] += a[starts[i]] * left, sums[i][1] += a[starts[i]] * right;
    }
    const i64 down = p.c_down;
    if (rows == kStrip && columns == kPanel && p.c_across == 1) {
#pragma GCC unroll 6
      for (int i = 0; i < kStrip; ++i) {
        Vector* row = (Vector*)(c + i * down);
        if (accumulate) sums[i][0] += row[0], sums[i][1] += row[1];
        row[0] = sums[i][0], row[1] = sums[i][1];
      }
      return;
    }
    T spilled[kStrip][kPanel];
#pragma GCC unroll 6
    for (int i = 0; i < kStrip; ++i) ((Vector*)spilled[i])[0] = sums[i][0], ((Vector*)spilled[i])[1] = sums[i][1];
    for (i64 i = 0; i < rows; ++i) {
      for (i64 j = 0; j < columns; ++j) {
        T& target = c[i * down + j * p.c_across];
        target = accumulate ? target + spilled[i][j] : spilled[i][j];
      }
    }
  }

  static bool is_zero(const T* x) {
    typedef i64 Bits __attribute__((vector_size(kVectorBytes)));
    const Bits any = Bits((((const Vector*)x)[0] != 0) | (((const Vector*)x)[1] != 0));
    i64 found = 0;
#pragma GCC unroll 8
    for (int s = 0; s < kVectorBytes / 8; ++s) found |= any[s];
    return !found;
  }

  // Narrows [begin, end), which starts as a whole line, to where some line is not zero. It keeps at least one element.
  static void trim(const T* x, i64 lines, i64 stride, i64& begin, i64& end) {
    const i64 length = end;
    begin = length - 1, end = 1;
    for (i64 line = lines - 1; line >= 0; --line) {
      i64 low = 0, high = length;
      while (high > end && high > kPanel && is_zero(x + line * stride + high - kPanel)) high -= kPanel;
      while (low < begin && low + kPanel < high && is_zero(x + line * stride + low)) low += kPanel;
      begin = least(begin, low), end = high > end ? high : end;
    }
  }

  static void multiply(const i64* table, const Product& given) {
    const Product p = given;
    const T *a = (const T*)p.a.in(table), *b = (const T*)(p.b.in(table) + kHeader);
    T* c = (T*)p.c.in(table);
    i64 i0 = 0, i1 = p.m, k0 = 0, k1 = p.k;
    // Behind a mask, much of a tile is zero. That adds nothing, unless it meets inf or NaN.
    if (*p.b.in(table) && p.a_across == 1) trim(a, p.m, p.a_down, k0, k1);
    else if (*p.b.in(table) && p.a_down == 1 && p.accumulate) trim(a, p.k, p.a_across, i0, i1);
    constexpr i64 kDepth = kNearBytes / (kPanel * sizeof(T));
    for (i64 k = k0; k < k1; k += kDepth) {
      const i64 depth = least(kDepth, k1 - k), band = kDepth / depth * kPanel;
      for (i64 first = 0; first < p.n; first += band) {
        for (i64 i = i0; i < i1; i += kStrip) {
          for (i64 j = first; j < least(first + band, p.n); j += kPanel) {
            block(p, a + i * p.a_down + k * p.a_across, b + j * p.k + k * kPanel, c + i * p.c_down + j * p.c_across,
                  least(kStrip, i1 - i), least(kPanel, p.n - j), depth, p.accumulate || k > k0);
          }
        }
      }
    }
  }
};

// Returns memory that the thread keeps until it ends, or null. Fresh pages for each chunk would cost more than its work.
char* own_memory(i64 size) {
  static pthread_key_t key;
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  static bool has_key;
  pthread_once(&once, [] { has_key = !pthread_key_create(&key, free); });
  void* block = has_key ? pthread_getspecific(key) : nullptr;
  if (has_key && (!block || *(i64*)block < size)) {
    free(block);
    if (posix_memalign(&block, kHeader, kHeader + size)) block = nullptr;
    else *(i64*)block = size;
    pthread_setspecific(key, block);
  }
  return block ? (char*)block + kHeader : nullptr;
}

// Steps are: their count of words; then for each its kernel, its count of arguments, and those.
void run(const i64* steps, i64* table) {
  for (const i64* next = steps + 1; next <= steps + steps[0]; next += 2 + next[1]) {
    ((Kernel)next[0])(table, next + 2, 0);
  }
}

struct Sweep { i64 rows, height, parts, own_size, rank, windows, batch[1]; };
struct Window { Place place; i64 part, strides[1]; };  // a stride for each axis of the batch, and one for the rows

}  // namespace

extern "C" {

// Each takes long to compile, so a program asks for those that it needs.
#define PRODUCTS(T, bits)                                                                      \
  void minipy_pack##bits(i64* table, const Packing* p, i64) { Matrices<T>::pack(table, *p); } \
  void minipy_multiply##bits(i64* table, const Product* p, i64) { Matrices<T>::multiply(table, *p); }
#ifdef FLOAT32
PRODUCTS(float, 32)
#endif
#ifdef FLOAT64
PRODUCTS(double, 64)
#endif

// Does the tiles of one part of one batch. They have a table of their own: the flag, their memory, and the windows.
void minipy_sweep(i64* table, const Sweep* sweep, i64 chunk) {
  const i64 part = chunk % sweep->parts, rank = sweep->rank, *batch = sweep->batch, *next = batch + rank;
  i64 own[2 + sweep->windows], advance[sweep->windows];
  own[0] = 0, own[1] = i64(own_memory(sweep->own_size));
  if (!own[1]) { table[0] = 1; return; }  // as if a guard had failed: the eager call then finds memory or raises
  for (i64 w = 0; w < sweep->windows; ++w, next += 4 + rank) {
    const Window& window = *(const Window*)next;
    const i64* strides = next + 3;
    char* start = window.place.in(table) + part * (window.part + sweep->height * strides[rank]);
    for (i64 axis = rank - 1, rest = chunk / sweep->parts; axis >= 0; rest /= batch[axis--]) {
      start += rest % batch[axis] * strides[axis];
    }
    __builtin_memset(start, 0, window.part);
    own[2 + w] = i64(start), advance[w] = sweep->parts * sweep->height * strides[rank];
  }
  const i64 *full = next + 1 + next[0], *last = full + 1 + full[0];
  run(next, own);
  for (i64 row = part * sweep->height; row < sweep->rows && !own[0]; row += sweep->parts * sweep->height) {
    run(row + sweep->height <= sweep->rows ? full : last, own);
    for (i64 w = 0; w < sweep->windows; ++w) own[2 + w] += advance[w];
  }
  if (own[0]) table[0] = 1;
}
}
