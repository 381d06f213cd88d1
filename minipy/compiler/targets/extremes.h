// Exponentials and logarithms for vector loops, which start with WIDE_MATH.
//
// The C library's vector functions hand each element that underflows, overflows or meets a pole to scalar code, at
// ten times the cost. Masks and kernel matrices are full of those. These take the same time for every element.

namespace wide {

#if defined(__FMA__) || defined(__ARM_FEATURE_FMA)
INLINE f32 times_plus(f32 a, f32 b, f32 c) { return __builtin_fmaf(a, b, c); }
INLINE f64 times_plus(f64 a, f64 b, f64 c) { return __builtin_fma(a, b, c); }
#else
template <class T> INLINE T times_plus(T a, T b, T c) { return a * b + c; }
#endif

template <class T> INLINE T polynomial(T, f64 c) { return T(c); }
template <class T, class... More> INLINE T polynomial(T x, f64 c, More... more) {
  return times_plus(polynomial(x, more...), x, T(c));
}

// exp(r) for |r| <= log(2) / 2: Taylor's series, shortened by Chebyshev's polynomials.
INLINE f32 near_one(f32 r) {
  return polynomial(r, 1., 1., .5, 0.16666576266288757, 0.04166646674275398, 0.008363179862499237,
                    0.0013933650916442275);
}
INLINE f64 near_one(f64 r) {
  return polynomial(r, 1., 1., 0.5000000000000001, 0.1666666666666667, 0.04166666666662413, 0.008333333333326136,
                    0.001388888891721154, 0.00019841269874817515, 2.4801521299750923e-05, 2.75572554044176e-06,
                    2.7620086491464514e-07, 2.5105215165649368e-08);
}

// Adding `shift` rounds a number to a whole n, and leaves n plus twice the exponent's bias in the lowest bits.
// log(2) comes in two parts, the first so short that n times it is exact.
template <class T> struct Format;
template <> struct Format<f32> {
  typedef u32 Bits;
  static constexpr int digits = 23;
  static constexpr f32 shift = 0x1.8p23f + 254, lowest = -151, highest = 129;
  static constexpr f32 log2_head = 0x1.62ep-1f, log2_tail = 3.1946184945309415e-05f;
};
template <> struct Format<f64> {
  typedef u64 Bits;
  static constexpr int digits = 52;
  static constexpr f64 shift = 0x1.8p52 + 2046, lowest = -1076, highest = 1025;
  static constexpr f64 log2_head = 0x1.62e42fefap-1, log2_tail = 1.6465949582897082e-12;
};

// 2^x if `binary`, else e^x, as exp(r) 2^n.
template <bool binary, class T> INLINE T exponential(T given) {
  typedef Format<T> F;
  constexpr T log2 = T(0.6931471805599453), unit = binary ? T(1) : log2;
  const bool vanishes = given < F::lowest * unit;
  // What would vanish is not computed, since some processors take long over each underflow.
  const T x = pick(vanishes, T(0), pick(given > F::highest * unit, F::highest * unit, given));
  const T shifted = times_plus(x, 1 / unit, F::shift), n = shifted - F::shift;
  const T r = binary ? (x - n) * log2 : times_plus(n, -F::log2_tail, times_plus(n, -F::log2_head, x));
  // 2^n comes in two halves, which are in range even where the result is subnormal or infinite.
  const auto bits = recast<typename F::Bits>(shifted), half = bits >> 1;
  return pick(vanishes, T(0), near_one(r) * recast<T>(half << F::digits) * recast<T>((bits - half) << F::digits));
}

template <class T> INLINE T m_exp(T x) { return exponential<false>(x); }
template <class T> INLINE T m_exp2(T x) { return exponential<true>(x); }
template <class T> INLINE T m_expm1(T x) { return ::m_expm1(pick(x < -50, T(-50), x)); }

#define LOGARITHM(name, pole)                                                                                \
  template <class T> INLINE T name(T x) {                                                                    \
    const T edge = pick(x == pole, -infinity<T>(), T(from_bits(0x7ff8000000000000LL)));                      \
    return pick(x > pole, ::name(pick(x > pole, x, T(1))), edge);                                            \
  }
LOGARITHM(m_log, 0) LOGARITHM(m_log2, 0) LOGARITHM(m_log10, 0) LOGARITHM(m_log1p, -1)

template <class T> INLINE T m_pow(T x, T y) {
  const bool vanishes = (recast<typename Format<T>::Bits>(x) == 0) & (y > 0);
  return pick(vanishes, T(0), ::m_pow(pick(vanishes, T(1), x), y));
}

template <class T> INLINE T log_add_exp(T x, T y) {
  return pick(x > y, x, y) + ::m_log1p(wide::m_exp(-distance(x, y)));
}

}  // namespace wide

#define WIDE_MATH \
  using wide::m_exp, wide::m_exp2, wide::m_expm1, wide::m_log, wide::m_log2, wide::m_log10, wide::m_log1p, \
        wide::m_pow, wide::log_add_exp;
