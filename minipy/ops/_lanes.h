// Vectors, and the transposition that puts an axis of an array along their lanes. `T` is defined before this.

#include <stdlib.h>

#if defined(__AVX512F__)
constexpr int kBytes = 64;
#elif defined(__AVX__)
constexpr int kBytes = 32;
#else
constexpr int kBytes = 16;
#endif
constexpr int kLanes = kBytes / sizeof(T), kShort = 16 / sizeof(T);
typedef T Vector __attribute__((vector_size(kBytes), aligned(sizeof(T))));
typedef T Aligned __attribute__((vector_size(kBytes)));  // as a template's argument, any vector is this
typedef T Short __attribute__((vector_size(16), aligned(sizeof(T))));

#define INLINE inline __attribute__((always_inline))
#define OUTLINE __attribute__((noinline))
#define UNROLLED _Pragma("GCC unroll 16")

extern "C" int lanes() { return kLanes; }

static INLINE i64 least(i64 a, i64 b) { return a < b ? a : b; }
static INLINE i64 most(i64 a, i64 b) { return a > b ? a : b; }
static INLINE i64 parts(i64 whole, i64 part) { return (whole + part - 1) / part; }
static INLINE void clear(T* start, i64 count) { __builtin_memset(start, 0, count * sizeof(T)); }
static INLINE T* allocate(i64 count) { return (T*)aligned_alloc(64, parts(count * sizeof(T), 64) * 64); }

template <class S> static INLINE void transpose(S (&v)[2]) {
  const S a = v[0], b = v[1];
  v[0] = S{a[0], b[0]}, v[1] = S{a[1], b[1]};
}

template <class S> static INLINE void transpose(S (&v)[4]) {
  UNROLLED for (int round = 0; round < 2; ++round) {
    const S a = v[0], b = v[1], c = v[2], d = v[3];
    v[0] = S{a[0], c[0], a[1], c[1]}, v[1] = S{a[2], c[2], a[3], c[3]};
    v[2] = S{b[0], d[0], b[1], d[1]}, v[3] = S{b[2], d[2], b[3], d[3]};
  }
}

// Lines are short, so a last vector that overlaps the one before it is much quicker than a scalar tail.
static INLINE void copy_line(T* to, const T* from, i64 count) {
  if (count < kLanes) {
    for (i64 k = 0; k < count; ++k) to[k] = from[k];
    return;
  }
  for (i64 k = 0; k < count - kLanes; k += kLanes) *(Vector*)(to + k) = *(const Vector*)(from + k);
  *(Vector*)(to + count - kLanes) = *(const Vector*)(from + count - kLanes);
}

// Offsets at equal steps, in the place of a table of them.
template <int kStep> struct Every {
  INLINE i64 operator[](i64 p) const { return p * kStep; }
};

// Copies between `planes[lane * pitch + in_plane[p]]` and `rows[in_rows[p] + lane]`. `in_plane` increases.
template <bool kToRows, class InPlane, class InRows>
static OUTLINE void exchange(T* planes, i64 pitch, InPlane in_plane, T* rows, InRows in_rows, i64 lanes, i64 count) {
  const auto one = [&](i64 lane, i64 p) {
    T &a = planes[lane * pitch + in_plane[p]], &b = rows[in_rows[p] + lane];
    kToRows ? b = a : a = b;
  };
  i64 lane = 0;
  for (; lane + kShort <= lanes; lane += kShort) {
    for (i64 p = 0; p < count;) {
      if (p + kShort > count || in_plane[p + kShort - 1] - in_plane[p] != kShort - 1) {
        UNROLLED for (int k = 0; k < kShort; ++k) one(lane + k, p);
        ++p;
        continue;
      }
      T* const corner = planes + lane * pitch + in_plane[p];
      // The runs in each plane are too short for the processor to see them coming.
      __builtin_prefetch(corner + (kShort + p / 4 % kShort) * pitch, !kToRows);
      Short v[kShort];
      UNROLLED for (int k = 0; k < kShort; ++k) {
        v[k] = *(Short*)(kToRows ? corner + k * pitch : rows + lane + in_rows[p + k]);
      }
      transpose(v);
      UNROLLED for (int k = 0; k < kShort; ++k) {
        *(Short*)(kToRows ? rows + lane + in_rows[p + k] : corner + k * pitch) = v[k];
      }
      p += kShort;
    }
  }
  for (; lane < lanes; ++lane) for (i64 p = 0; p < count; ++p) one(lane, p);
}

static INLINE T sum_of(Vector v) {
  const union { Vector whole; Short pieces[kLanes / kShort]; } split = {v};
  Short folded = split.pieces[0];
  UNROLLED for (int k = 1; k < kLanes / kShort; ++k) folded += split.pieces[k];
  return kShort == 2 ? folded[0] + folded[1] : (folded[0] + folded[kShort / 2]) + (folded[1] + folded[kShort - 1]);
}

// It may also say so of infinities of both signs.
static INLINE bool has_nan(Vector v) { return __builtin_isnan(sum_of(v)); }
