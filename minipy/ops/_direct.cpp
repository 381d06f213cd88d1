// Convolution on the CPU with no unfolding. _direct.py describes the planes, and makes the tables.

#include <stdlib.h>
#include <string.h>

#if defined(__AVX512F__)
constexpr int kBytes = 64, kRows = 8;
#elif defined(__AVX__)
constexpr int kBytes = 32, kRows = 4;
#else
constexpr int kBytes = 16, kRows = 4;
#endif

// The inner loops keep a tile of sums in registers, and fuse each product with its addition as BLAS does.
#ifdef __clang__
#pragma clang fp contract(fast)
#define TILE __attribute__((noinline))
#else
#define TILE __attribute__((noinline, optimize("fp-contract=fast")))
#endif
#define UNROLLED _Pragma("GCC unroll 16")

template <class T> struct Lanes {
  typedef T Vector __attribute__((vector_size(kBytes), aligned(sizeof(T))));
  static constexpr int count = kBytes / sizeof(T);
};

struct Run { int64_t in_array, in_planes, length; };

// How the channels of one group of an array lie in planes. Its runs follow it in memory.
struct Side {
  int64_t channels, size, pitch, step, count;
  const Run* begin() const { return (const Run*)(this + 1); }
  const Run* end() const { return begin() + count; }
};

struct Plan { int64_t batch, groups, shards, block, cell, plane; };

// Rows are short, so a last piece that overlaps the one before it is much quicker than a scalar tail.
template <class T> inline void copy_row(T* to, const T* from, int64_t length) {
  constexpr int64_t piece = 32 / sizeof(T);
  for (int64_t k = 0; k < length; k += piece) {
    const int64_t at = k < length - piece ? k : length - piece;
    memcpy(to + at, from + at, 32);
  }
}

template <class T> struct Planes {
  const Plan& plan;
  const Side& side;
  int64_t group;
  size_t bytes = side.channels * side.pitch * sizeof(T);
  T* data = (T*)aligned_alloc(64, bytes);
  ~Planes() { free(data); }

  void clear() { memset(data, 0, bytes); }

  template <bool kLoad, int kStep> void move(T* array, int64_t first, int64_t images) {
    const int64_t step = kStep ? kStep : side.step;
    for (int64_t i = 0; i < images; ++i) {
      for (int64_t c = 0; c < side.channels; ++c) {
        T* const image = array + (((first + i) * plan.groups + group) * side.channels + c) * side.size;
        for (const Run run : side) {
          T* __restrict const outer = image + run.in_array;
          T* __restrict const inner = data + c * side.pitch + i * plan.cell + run.in_planes;
          if (kStep == 1 && run.length * sizeof(T) >= 32) {
            copy_row(kLoad ? inner : outer, kLoad ? outer : inner, run.length);
            continue;
          }
          for (int64_t k = 0; k < run.length; ++k) kLoad ? inner[k] = outer[k * step] : outer[k * step] = inner[k];
        }
      }
    }
  }

  template <bool kLoad> void exchange(const T* array, int64_t first, int64_t images) {
    if (side.step == 1) return move<kLoad, 1>((T*)array, first, images);
    side.step == 2 ? move<kLoad, 2>((T*)array, first, images) : move<kLoad, 0>((T*)array, first, images);
  }
};

template <class Body> void each_block(const Plan& plan, int64_t shard, const Body& body) {
  const int64_t stop = plan.batch * (shard + 1) / plan.shards;
  for (int64_t first = plan.batch * shard / plan.shards; first < stop; first += plan.block) {
    body(first, stop - first < plan.block ? stop - first : plan.block);
  }
}

// Sets `R` rows of `out`, each `V` vectors long, to `start` plus weighted shifts of `in`.
template <int R, int V, class T>
TILE void mix(const T* in, const int64_t* shifts, int64_t terms, const T* weights, int64_t width, const T* start,
              T* out, int64_t pitch) {
  typedef typename Lanes<T>::Vector Vector;
  Vector sums[R][V];
  UNROLLED for (int r = 0; r < R; ++r) UNROLLED for (int v = 0; v < V; ++v) sums[r][v] = Vector{} + start[r];
  for (int64_t k = 0; k < terms; ++k) {
    Vector x[V];
    UNROLLED for (int v = 0; v < V; ++v) x[v] = ((const Vector*)(in + shifts[k]))[v];
    UNROLLED for (int r = 0; r < R; ++r) {
      UNROLLED for (int v = 0; v < V; ++v) sums[r][v] += weights[r * width + k] * x[v];
    }
  }
  UNROLLED for (int r = 0; r < R; ++r) {
    UNROLLED for (int v = 0; v < V; ++v) ((Vector*)(out + r * pitch))[v] = sums[r][v];
  }
}

// Each plane `p` of each target channel is the sum of the terms from `bounds[p]` to `bounds[p + 1]`.
template <typename T>
MINIPY_KERNEL void correlate(const int64_t* layout, const int64_t* source_side, const T* source,
                             const int64_t* target_side, T* target, int64_t phases, const int64_t* bounds,
                             const int64_t* shifts, const T* weights, const T* bias, bool* starved) {
  const Plan& plan = *(const Plan*)layout;
  const Side &from = *(const Side*)source_side, &to = *(const Side*)target_side;
  const int64_t width = bounds[phases], span = 3 * Lanes<T>::count;
  parfor(plan.shards * plan.groups, [&](int64_t task) {
    Planes<T> in{plan, from, task % plan.groups}, out{plan, to, in.group};
    if (!in.data || !out.data) return void(*starved = true);
    in.clear();
    each_block(plan, task / plan.groups, [&](int64_t first, int64_t images) {
      in.template exchange<true>(source, first, images);
      for (int64_t at = 0; at < images * plan.cell; at += span) {
        for (int64_t p = 0; p < phases; ++p) {
          for (int64_t c = 0, rows; c < to.channels; c += rows) {
            const int64_t left = to.channels - c, row = in.group * to.channels + c;
            rows = left >= kRows ? kRows : left >= 3 ? 3 : 1;
            (rows == kRows ? mix<kRows, 3, T> : rows == 3 ? mix<3, 3, T> : mix<1, 3, T>)(
                in.data + at, shifts + bounds[p], bounds[p + 1] - bounds[p], weights + row * width + bounds[p], width,
                bias + row, out.data + c * to.pitch + p * plan.plane + at, to.pitch);
          }
        }
      }
      out.template exchange<false>(target, first, images);
    });
  });
}

// Adds to `R` rows of `out` the inner products of rows of `g` with up to `K` shifts of `in`.
template <int R, int K, class T>
TILE void match(const T* g, int64_t pitch, const T* in, const int64_t* shifts, int64_t terms, int64_t length, T* out,
                int64_t width) {
  typedef typename Lanes<T>::Vector Vector;
  Vector sums[R][K];
  const T* shifted[K];
  UNROLLED for (int k = 0; k < K; ++k) {
    shifted[k] = in + shifts[k < terms ? k : 0];
    UNROLLED for (int r = 0; r < R; ++r) sums[r][k] = Vector{};
  }
  for (int64_t at = 0; at < length; at += Lanes<T>::count) {
    Vector x[K];
    UNROLLED for (int k = 0; k < K; ++k) x[k] = *(const Vector*)(shifted[k] + at);
    UNROLLED for (int r = 0; r < R; ++r) {
      const Vector y = *(const Vector*)(g + r * pitch + at);
      UNROLLED for (int k = 0; k < K; ++k) sums[r][k] += x[k] * y;
    }
  }
  typedef T Short __attribute__((vector_size(16)));
  UNROLLED for (int r = 0; r < R; ++r) UNROLLED for (int k = 0; k < K; ++k) {
    const union { Vector whole; Short parts[kBytes / 16]; } sum = {sums[r][k]};
    Short folded = sum.parts[0];
    UNROLLED for (int part = 1; part < kBytes / 16; ++part) folded += sum.parts[part];
    T total = folded[0] + folded[1];
    if constexpr (sizeof(T) == 4) total += folded[2] + folded[3];
    if (k < terms) out[r * width + k] += total;
  }
}

// Adds the weight's cotangent from each shard of the batch to that shard's part of `out`.
template <typename T>
MINIPY_KERNEL void by_weight(const int64_t* layout, const int64_t* x_side, const T* x, const int64_t* g_side,
                             const T* g, int64_t width, const int64_t* shifts, T* out, bool* starved) {
  const Plan& plan = *(const Plan*)layout;
  const Side &inputs = *(const Side*)x_side, &outputs = *(const Side*)g_side;
  parfor(plan.shards * plan.groups, [&](int64_t task) {
    Planes<T> in{plan, inputs, task % plan.groups}, seeds{plan, outputs, in.group};
    if (!in.data || !seeds.data) return void(*starved = true);
    int64_t filled = 0;
    each_block(plan, task / plan.groups, [&](int64_t first, int64_t images) {
      if (images != filled) in.clear(), seeds.clear();  // the last vector reaches past the last image
      filled = images;
      in.template exchange<true>(x, first, images);
      seeds.template exchange<true>(g, first, images);
      for (int64_t f = 0, rows; f < outputs.channels; f += rows) {
        rows = outputs.channels - f >= kRows ? kRows : outputs.channels - f >= 2 ? 2 : 1;
        for (int64_t k = 0; k < width; k += rows > 1 ? 3 : 9) {
          (rows == kRows ? match<kRows, 3, T> : rows == 2 ? match<2, 3, T> : match<1, 9, T>)(
              seeds.data + f * outputs.pitch, outputs.pitch, in.data, shifts + k, width - k, images * plan.cell,
              out + (task * outputs.channels + f) * width + k, width);
        }
      }
    });
  });
}
