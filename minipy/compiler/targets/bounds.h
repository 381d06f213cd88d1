// Checks the proofs of narrowing.py, by arithmetic on the least and the greatest value that a tile's last columns hold.
// It follows products.h.

namespace {

enum Rule : i64 {
  kUnknown, kNumber, kEachRow, kColumns, kFactor, kPacked, kProduct, kIsZero, kIsFinite, kAtMost, kCast, kNegative,
  kAdd, kSubtract, kMultiply, kDivide, kChain, kChainOver, kMaximum, kExp, kExpit, kTanh, kWhere, kEqual, kReaches,
  kNonfinite, kNot, kAnd
};

struct Line { Rule rule; i64 size, x, y, z; Place place; };  // from memory, x and y are strides in bytes

constexpr double kInfinity = __builtin_inf();

// Bounds of NaN say that the value may be anything, NaN included. Other bounds rule NaN out.
struct Bounds {
  double low, high;
  bool known() const { return low <= high; }
  bool finite() const { return -kInfinity < low && high < kInfinity; }
  bool zero() const { return low == 0 && high == 0; }
  bool nonzero() const { return low > 0 || high < 0; }
};
constexpr Bounds kAnything = {__builtin_nan(""), __builtin_nan("")}, kZero = {0, 0}, kOne = {1, 1}, kEither = {0, 1};

Bounds around(Bounds a, Bounds b) {
  return a.known() && b.known() ? Bounds{a.low < b.low ? a.low : b.low, a.high > b.high ? a.high : b.high} : kAnything;
}
Bounds around(double a, double b, double c, double d) { return around(around({a, a}, {b, b}), around({c, c}, {d, d})); }

Bounds sum(Bounds a, Bounds b) {
  const Bounds total = {a.low + b.low, a.high + b.high};
  return total.low == -kInfinity && total.high == kInfinity ? kAnything : total;
}

Bounds product(Bounds a, Bounds b) {
  if ((!a.finite() && !b.nonzero()) || (!b.finite() && !a.nonzero())) return kAnything;
  return around(a.low * b.low, a.low * b.high, a.high * b.low, a.high * b.high);
}

Bounds quotient(Bounds a, Bounds b) {
  if (!b.finite() || !b.nonzero()) return kAnything;
  return around(a.low / b.low, a.low / b.high, a.high / b.low, a.high / b.high);
}

// Rounding keeps the order of values, so the rounded bounds hold for the rounded value. A size of 1 is a bool's.
Bounds rounded(Bounds a, i64 size) {
  if (size == 1) return a.zero() ? kZero : a.nonzero() ? kOne : kEither;
  return !a.known() ? kAnything : size == 4 ? Bounds{float(a.low), float(a.high)} : a;
}

__attribute__((noinline)) Bounds formula(const Line& line, const Bounds* lines) {
  const Bounds a = lines[line.x], b = lines[line.y];
  const bool vanishes = a.high < (line.size == 4 ? -110 : -750), apart = a.high < b.low || b.high < a.low;
  switch (line.rule) {
    case kProduct: {
      const Bounds total = product(product(a, b), {-2.0 * line.z, 2.0 * line.z});  // twice, for its roundings
      return rounded(total, line.size).finite() ? total : kAnything;               // or it may hold inf - inf
    }
    case kCast: return a;
    case kNegative: return {-a.high, -a.low};
    case kAdd: return sum(a, b);
    case kSubtract: return sum(a, {-b.high, -b.low});
    case kChain: if (a.zero() || b.zero()) return kZero;  // fall through
    case kMultiply: return product(a, b);
    case kChainOver: if (a.zero()) return kZero;  // fall through
    case kDivide: return quotient(a, b);
    case kMaximum: return a.high <= b.low ? b : b.high <= a.low ? a : around(a, b);
    case kExp: return vanishes ? kZero : a.known() ? Bounds{0, kInfinity} : kAnything;
    case kExpit: return vanishes ? kZero : a.known() ? kEither : kAnything;
    case kTanh: return a.known() ? Bounds{-1.001, 1.001} : kAnything;
    case kWhere: return a.nonzero() ? b : a.zero() ? lines[line.z] : around(b, lines[line.z]);
    case kEqual: case kReaches: return apart ? kZero : kEither;
    case kNonfinite: return a.finite() ? kZero : kEither;
    case kNot: return a.zero() ? kOne : a.nonzero() ? kZero : kEither;
    case kAnd: return a.zero() || b.zero() ? kZero : a.nonzero() && b.nonzero() ? kOne : kEither;
    default: return kAnything;
  }
}

double element(const char* x, i64 size) { return size == 1 ? *x != 0 : size == 4 ? *(float*)x : *(double*)x; }

// Returns bounds on a matrix, from its largest magnitude.
Bounds spread(const char* x, const Line& line, i64 rows, i64 columns) {
  if (line.size == 1) return kEither;
  Bounds found = kZero;
  for (i64 i = 0; i < (line.x ? rows : 1); ++i, x += line.x) {
    const i64 stride = line.y / line.size, count = stride ? columns : 1;
    const double most = line.size == 4 ? magnitude((float*)x, count, stride) : magnitude((double*)x, count, stride);
    found = around(found, {-most, most});
  }
  return found;
}

// Returns the column from which on all rows hold the bytes of the first row's last element, to within a cache line.
i64 start_of_run(const char* x, const Line& line, i64 rows, i64 columns) {
  const i64 length = columns * line.size;
  char pattern[8];
  for (int k = 0; k < 8; ++k) pattern[k] = x[length - line.size + k % line.size];
  i64 word, start = 0;
  __builtin_memcpy(&word, pattern, 8);
  for (i64 i = line.x ? rows - 1 : 0; i >= 0; --i) {
    i64 end = length;
    for (; end > start && end >= 64; end -= 64) {
      typedef i64 Words __attribute__((vector_size(32), aligned(1)));
      const Words* words = (const Words*)(x + i * line.x + end - 64);
      const Words differs = (words[0] ^ word) | (words[1] ^ word);
      if (differs[0] | differs[1] | differs[2] | differs[3]) break;
    }
    start = end > start ? end : start;
  }
  return start / line.size;
}

struct Proof {
  const Line* lines;
  i64 count, rows, columns;
  Bounds* bounds;

  // Works out the bounds from `width` on. As a `forecast`, it reads the operands and takes each row's values to be 1.
  bool holds(const i64* table, i64 width, const i64* runs, bool forecast) const {
    for (i64 k = 0; k < count; ++k) {
      const Line& line = lines[k];
      const char* x = line.place.in(table);
      Bounds& found = bounds[k];
      if (line.rule > kAtMost || line.rule == kProduct) {
        found = rounded(formula(line, bounds), line.size);
      } else if (line.rule >= kIsZero) {
        const Bounds a = bounds[line.x];
        if (!(line.rule == kIsZero ? a.zero() : line.rule == kIsFinite ? a.finite() : a.high <= bounds[line.y].low)) {
          return false;
        }
      } else if (line.rule == kEachRow || (line.rule == kColumns && !line.y)) {
        found = kOne;
        for (i64 i = 0; i < rows && (!forecast || line.rule == kColumns); ++i) {
          const double value = element(x + i * line.x, line.size);
          found = around(i ? found : Bounds{value, value}, {value, value});
        }
      } else if (line.rule == kPacked) {
        found = forecast ? kOne : Bounds{-*(double*)x, *(double*)x};
      } else if (!forecast) {
        continue;
      } else if (line.rule == kFactor) {
        found = spread(x, line, rows, line.z);
      } else if (line.rule == kColumns && runs[k] > width) {
        found = spread(x + width * line.y, line, rows, columns - width);
      } else {
        double value = kAnything.low;
        if (line.rule == kNumber) __builtin_memcpy(&value, &line.x, 8);
        if (line.rule == kColumns) value = element(x + (columns - 1) * line.y, line.size);
        found = {value, value};
      }
    }
    return true;
  }

  // Returns how many columns are likely to be enough.
  i64 guess(const i64* table) const {
    i64 runs[count], width = columns;
    for (i64 k = 0; k < count; ++k) {
      const Line& line = lines[k];
      runs[k] = columns;
      if (line.rule != kColumns || line.y != line.size) continue;
      runs[k] = start_of_run(line.place.in(table), line, rows, columns);
      const bool is_all_alike = runs[k] * line.size < 64 && element(line.place.in(table), line.size) ==
                                element(line.place.in(table) + (columns - 1) * line.y, line.size);
      if (!is_all_alike) width = least(width, (runs[k] + 15) / 16 * 16);
    }
    return 0 < width && width < columns && holds(table, width, runs, true) ? width : columns;
  }
};

}  // namespace
