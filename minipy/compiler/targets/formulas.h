// What the formulas of formulas.py need, on every target. Before this, a target defines INLINE, the
// types i8 to f64, from_bits, pick(condition, a, b), and the m_* functions of the C library for f32 and f64.

template <class T> INLINE T infinity() { return T(from_bits(0x7ff0000000000000LL)); }

// NumPy's integers wrap around. In C++ only unsigned ones do, and only from 32 bits on, since narrower ones
// are promoted to int. NVRTC has no option to change that, so arithmetic that may overflow runs in these types.
template <class T> INLINE u32 wrapping(T x) { return u32(x); }
INLINE u64 wrapping(i64 x) { return u64(x); }
INLINE u64 wrapping(u64 x) { return x; }
INLINE f32 wrapping(f32 x) { return x; }
INLINE f64 wrapping(f64 x) { return x; }

template <class T> INLINE T magnitude(T x) { return pick(x < 0, T(-wrapping(x)), x); }
INLINE f32 magnitude(f32 x) { return m_fabs(x); }
INLINE f64 magnitude(f64 x) { return m_fabs(x); }

// Whether Python code could tell two values apart: NaN equals NaN, and 0.0 differs from -0.0.
template <class T> INLINE bool differs(T x, T y) { return x != y; }
INLINE bool differs(f64 x, f64 y) {
  return x == y ? m_copysign(1.0, x) != m_copysign(1.0, y) : (x == x) | (y == y);
}
INLINE bool differs(f32 x, f32 y) { return differs(f64(x), f64(y)); }

// A count that is negative or past the width shifts every bit out, where C++ leaves the result undefined.
template <class T> INLINE T shift_left(T x, T n) {
  return pick(u64(n) < 8 * sizeof(T), T(wrapping(x) << (n & (8 * sizeof(T) - 1))), T(0));
}
template <class T> INLINE T shift_right(T x, T n) {
  return pick(u64(n) < 8 * sizeof(T), T(x >> (n & (8 * sizeof(T) - 1))), T(-(x < 0)));
}

// Division rounds down, as in Python. Integers give 0 for a zero divisor, and never trap.
template <class T> INLINE bool may_trap(T divisor) { return divisor == 0 || (divisor < 0 && divisor == T(-1)); }
template <class T> INLINE T floor_remainder(T x, T y) {
  const T r = may_trap(y) ? T(0) : T(x % y);
  return r != 0 && (r < 0) != (y < 0) ? T(r + y) : r;
}
template <class T> INLINE T floor_divide(T x, T y) {
  if (may_trap(y)) return T(u64(x) * u64(y));
  return T(x / y - (x % y != 0 && (x < 0) != (y < 0)));
}
template <class T> INLINE T real_remainder(T x, T y) {
  const T r = m_fmod(x, y);
  return r == 0 ? m_copysign(T(0), y) : (r < 0) != (y < 0) ? r + y : r;
}
template <class T> INLINE T real_quotient(T x, T y) {
  // Taking the exact remainder out first leaves a whole multiple, which x / y alone may round past.
  const T r = m_fmod(x, y);
  const T q = m_rint((x - r) / y) - T(r != 0 && (r < 0) != (y < 0));
  return y == 0 ? x / y : q == 0 ? m_copysign(T(0), x / y) : q;
}
INLINE f32 floor_remainder(f32 x, f32 y) { return real_remainder(x, y); }
INLINE f64 floor_remainder(f64 x, f64 y) { return real_remainder(x, y); }
INLINE f32 floor_divide(f32 x, f32 y) { return real_quotient(x, y); }
INLINE f64 floor_divide(f64 x, f64 y) { return real_quotient(x, y); }

template <class T> INLINE T distance(T x, T y) { return pick(x == y, T(0), m_fabs(x - y)); }  // 0 for equal infinities
template <class T> INLINE T log_add_exp(T x, T y) { return pick(x > y, x, y) + m_log1p(m_exp(-distance(x, y))); }
