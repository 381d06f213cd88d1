// Complex numbers in NumPy's layout. <complex> would double the time of a build.

template <class T> struct Complex {
  T re, im;
  Complex() = default;
  Complex(T re, T im = 0) : re(re), im(im) {}
  template <class U> explicit Complex(Complex<U> z) : re(T(z.re)), im(T(z.im)) {}
  explicit operator bool() const { return re != 0 || im != 0; }
  explicit operator f32() const { return f32(re); }
  explicit operator f64() const { return f64(re); }
  Complex operator-() const { return {-re, -im}; }
  friend Complex operator+(Complex a, Complex b) { return {a.re + b.re, a.im + b.im}; }
  friend Complex operator-(Complex a, Complex b) { return {a.re - b.re, a.im - b.im}; }
  friend Complex operator*(Complex a, Complex b) { return {a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re}; }
  friend Complex operator/(Complex a, Complex b) {
    if (!b) return {a.re / T(0), a.im / T(0)};
    // Dividing through by the larger part of `b` keeps its squared size from overflowing.
    if (m_fabs(b.im) > m_fabs(b.re)) a = {a.im, -a.re}, b = {b.im, -b.re};
    const T slope = b.im / b.re, scale = 1 / (b.re + b.im * slope);
    return {(a.re + a.im * slope) * scale, (a.im - a.re * slope) * scale};
  }
  friend bool operator==(Complex a, Complex b) { return a.re == b.re && a.im == b.im; }
  friend bool operator!=(Complex a, Complex b) { return !(a == b); }
};
typedef Complex<f32> c64;
typedef Complex<f64> c128;

template <class T> INLINE T magnitude(Complex<T> z) {
  const f64 square = f64(z.re) * z.re + f64(z.im) * z.im;
  return square > 1e-280 && square < 1e280 ? T(m_sqrt(square)) : m_hypot(z.re, z.im);  // which scales, slowly
}
template <class T> INLINE Complex<T> conjugated(Complex<T> z) { return {z.re, -z.im}; }
template <class T> INLINE Complex<T> complex_exp(Complex<T> z) {
  const T size = m_exp(z.re);
  return size == 0 ? Complex<T>(0) : Complex<T>(size * m_cos(z.im), z.im == 0 ? z.im : size * m_sin(z.im));
}
