// Matrix products whose left factor is read through offsets, so that windows need no unfolding. See _products.py.

constexpr int kRows = 6, kPanel = 2 * kLanes;  // a tile of sums, which stays in registers
constexpr int kTerms = 256;                    // at a time, so that their panel stays in the nearest cache
constexpr int kHeld = 768;                     // rows of sums in one chunk, over all its panels

alignas(64) static const T kZeros[kPanel] = {};

// The offsets of the points of a grid, in C order.
struct Walk {
  i64 start, length[4], stride[4];

  i64 size() const { return length[0] * length[1] * length[2] * length[3]; }

  OUTLINE void fill(i64 first, i64 count, i64* out) const {
    if (count <= 0) return;
    i64 at[4], offset = start;
    for (int axis = 3; axis >= 0; --axis) {
      at[axis] = first % length[axis], first /= length[axis], offset += at[axis] * stride[axis];
    }
    while (count) {
      const i64 run = least(count, length[3] - at[3]), step = stride[3];
      for (i64 k = 0; k < run; ++k) out[k] = offset + k * step;
      out += run, count -= run, offset -= at[3] * step, at[3] = 0;
      for (int axis = 2; axis >= 0; --axis) {
        offset += stride[axis];
        if (++at[axis] < length[axis]) break;
        offset -= length[axis] * stride[axis], at[axis] = 0;
      }
    }
  }

  i64 operator[](i64 point) const {
    i64 offset;
    fill(point, 1, &offset);
    return offset;
  }
};

// An operand, seen as (before, across, between, size), is copied as (before, between, cell).
// A cell has a row of `across` numbers at each of `places`, and zeros in the gaps.
// With `by_lines`, the operand is seen as (before, size, across), so nothing is transposed.
struct Staging {
  i64 operand, across, between, size, cell, block, has_gaps, by_lines;
  Walk places;
};

static OUTLINE void stage_part(Call call, i64 chunk, T* staged) {
  const Staging& s = call.numbers<Staging>();
  const i64 blocks = parts(s.size, s.block), copy = chunk / blocks;
  const i64 first = chunk % blocks * s.block, count = least(s.block, s.size - first);
  T* const cell = staged + copy * s.cell;
  i64 places[kTerms + 1];
  s.places.fill(first, count + 1, places);
  if (s.has_gaps) {
    const i64 from = first ? places[0] : 0;
    clear(cell + from, (first + count < s.size ? places[count] : s.cell) - from);
  }
  if (s.by_lines) {
    const T* const lines = call.operand<T>(s.operand) + (copy * s.size + first) * s.across;
    for (i64 p = 0; p < count; ++p) copy_line(cell + places[p], lines + p * s.across, s.across);
    return;
  }
  T* const planes = call.operand<T>(s.operand) + (copy / s.between * s.across * s.between + copy % s.between) * s.size;
  exchange<true>(planes + first, s.between * s.size, Every<1>(), cell, places, s.across, count);
}

STAGE(stage) { stage_part(call, chunk, call.workspace<T>()); }

// Sets each row `r` of the panel `out` to `start` plus the sum over `k` of `left[rows[r] + terms[k]] * right[k]`.
struct Product {
  const T* left;
  const i64 *rows, *terms;
  i64 term_count;
  const T* right;
  const T* start;  // one row for all, or `out` itself
  T* out;
  bool spread;   // whether `left` has a number for each lane, and not one for all
  bool chained;  // whether zero times inf or NaN is zero

  const T* start_of(i64 row) const { return start == out ? start + row * kPanel : start; }
};

static OUTLINE void chained_tile(const Product& p, i64 first, int height, int vectors) {
  for (i64 r = first; r < first + height; ++r) {
    for (int lane = 0; lane < vectors * kLanes; lane += kLanes) {
      Vector sum = {};
      for (i64 k = 0; k < p.term_count; ++k) {
        const T* const at = p.left + p.rows[r] + p.terms[k];
        const Vector a = p.spread ? *(Vector*)(at + lane) : Vector{} + *at, b = *(Vector*)(p.right + k * kPanel + lane);
        sum += (a == 0) | (b == 0) ? Vector{} : a * b;
      }
      *(Vector*)(p.out + r * kPanel + lane) = *(Vector*)(p.start_of(r) + lane) + sum;
    }
  }
}

template <bool kSpread, int kVectors, int kHeight = kRows>
static OUTLINE void tiles(const Product& p, i64 first, i64 stop) {
  for (; first < stop; first += kHeight) {
    Vector sums[kHeight][kVectors];
    const T* rows[kHeight];
    UNROLLED for (int r = 0; r < kHeight; ++r) {
      rows[r] = p.left + p.rows[first + r];
      asm("" : "+r"(rows[r]));  // or the compiler may add `left` anew at each term
      UNROLLED for (int v = 0; v < kVectors; ++v) sums[r][v] = Vector{};
    }
    const T* right = p.right;
    _Pragma("GCC unroll 2") for (const i64 *term = p.terms, *end = term + p.term_count; term < end; ++term) {
      Vector b[kVectors];
      UNROLLED for (int v = 0; v < kVectors; ++v) b[v] = ((const Vector*)right)[v];
      UNROLLED for (int r = 0; r < kHeight; ++r) UNROLLED for (int v = 0; v < kVectors; ++v) {
        if constexpr (kSpread) sums[r][v] += ((const Vector*)(rows[r] + *term))[v] * b[v];
        else sums[r][v] += rows[r][*term] * b[v];
      }
      right += kPanel;
    }
    if (p.chained) {  // a zero times inf or NaN shows as a NaN
      Vector all[kVectors] = {};
      UNROLLED for (int r = 0; r < kHeight; ++r) UNROLLED for (int v = 0; v < kVectors; ++v) all[v] += sums[r][v];
      if (has_nan(all[0] + all[kVectors - 1])) {
        chained_tile(p, first, kHeight, kVectors);
        continue;
      }
    }
    const Vector* start = (const Vector*)p.start_of(first);
    Vector* const out = (Vector*)(p.out + first * kPanel);
    const i64 pitch = p.start == p.out ? 2 : 0;
    UNROLLED for (int r = 0; r < kHeight; ++r, start += pitch) {
      UNROLLED for (int v = 0; v < kVectors; ++v) out[2 * r + v] = start[v] + sums[r][v];
    }
  }
}

// `rows` and `out` must reach to a whole number of tiles.
static void multiply(const Product& p, i64 row_count, i64 lanes) {
  if (lanes <= kLanes) return (p.spread ? tiles<true, 1> : tiles<false, 1>)(p, 0, row_count);
  if (p.spread) return tiles<true, 2>(p, 0, row_count);
  // One or two lower tiles end on any even count, such as a power of two.
  const i64 even = row_count + row_count % 2, lower = least(even, even % kRows == 2 ? 8 : even % kRows);
  tiles<false, 2>(p, 0, even - lower);
  if (lower) tiles<false, 2, 4>(p, even - lower, even);
}

static void fill_tiles(const Walk& walk, i64 first, i64 count, i64* rows) {
  walk.fill(first, count, rows);
  for (i64 r = count; r % kRows; ++r) rows[r] = rows[0];
}

// The length of equal runs that cover `count` terms.
static i64 run_of(i64 count) { return count ? parts(count, parts(count, kTerms)) : 1; }
