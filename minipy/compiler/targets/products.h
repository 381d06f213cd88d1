// Multiplies the small matrices of a tile.
//
// BLAS would copy both factors for each tile. Here one is read where it lies, and the other is mostly packed once
// for many tiles.

// As in BLAS, a product's terms are not rounded.
#ifdef __clang__
#pragma clang fp contract(fast)
#else
#pragma GCC optimize("fp-contract=fast")
#endif

typedef long long i64;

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
constexpr int kHeader = 128;       // bytes ahead of a packed factor. They start with its magnitude, as a double

inline i64 least(i64 a, i64 b) { return a < b ? a : b; }

struct Place {
  i64 slot, offset;
  char* in(const i64* table) const { return (char*)(table[slot] + offset); }
};
struct Packing { Place from, to; i64 rows, columns, down, across; };
struct Product { Place a, b, c; i64 m, n, k, b_rows, a_down, a_across, c_down, c_across, accumulate; };

template <class T> struct Lanes {
  typedef T Vector __attribute__((vector_size(kVectorBytes), aligned(sizeof(T))));
  static constexpr int kLanes = kVectorBytes / sizeof(T);
};

// Returns the largest absolute value, which is NaN if any is. Without its sign, a float's bits are in its order.
template <class T> double magnitude(const T* x, i64 count, i64 stride) {
  typedef decltype(typename Lanes<T>::Vector() < 0) Bits;
  auto most = Bits()[0], mask = decltype(most)(~0ULL >> (65 - 8 * sizeof(T)));
  Bits mosts = {};
  i64 i = 0;
  for (; stride == 1 && i + Lanes<T>::kLanes <= count; i += Lanes<T>::kLanes) {
    const Bits bits = Bits(*(const typename Lanes<T>::Vector*)(x + i)) & mask;
    mosts = bits > mosts ? bits : mosts;
  }
  for (int s = 0; s < Lanes<T>::kLanes; ++s) most = mosts[s] > most ? mosts[s] : most;
  for (; i < count; ++i) {
    const auto bits = *(const decltype(most)*)(x + i * stride) & mask;
    most = bits > most ? bits : most;
  }
  return *(const T*)&most;
}

template <class T> struct Matrices {
  typedef typename Lanes<T>::Vector Vector;
  static constexpr int kPanel = 2 * Lanes<T>::kLanes;

  static void pack(const i64* table, const Packing& p) {
    const T* from = (const T*)p.from.in(table);
    T* const start = (T*)(p.to.in(table) + kHeader);
    T* to = start;
    for (i64 j = 0; j < p.columns; j += kPanel) {
      const i64 width = least(kPanel, p.columns - j);
      for (i64 i = 0; i < p.rows; ++i, to += kPanel) {
        const T* row = from + i * p.down + j * p.across;
        if (width == kPanel && p.across == 1) {
          ((Vector*)to)[0] = ((const Vector*)row)[0], ((Vector*)to)[1] = ((const Vector*)row)[1];
          continue;
        }
#pragma GCC unroll 4
        for (i64 s = 0; s < kPanel; ++s) to[s] = s < width ? row[s * p.across] : 0;
      }
    }
    *(double*)p.to.in(table) = magnitude(start, to - start, 1);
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
    const bool finite = *(const double*)p.b.in(table) < __builtin_inf();
    if (finite && p.a_across == 1) trim(a, p.m, p.a_down, k0, k1);
    else if (finite && p.a_down == 1 && p.accumulate) trim(a, p.k, p.a_across, i0, i1);
    constexpr i64 kDepth = kNearBytes / (kPanel * sizeof(T));
    for (i64 k = k0; k < k1; k += kDepth) {
      const i64 depth = least(kDepth, k1 - k), band = kDepth / depth * kPanel;
      for (i64 first = 0; first < p.n; first += band) {
        for (i64 i = i0; i < i1; i += kStrip) {
          for (i64 j = first; j < least(first + band, p.n); j += kPanel) {
            block(p, a + i * p.a_down + k * p.a_across, b + j * p.b_rows + k * kPanel, c + i * p.c_down + j * p.c_across,
                  least(kStrip, i1 - i), least(kPanel, p.n - j), depth, p.accumulate || k > k0);
          }
        }
      }
    }
  }
};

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
}
