// What a kernel's source may use, written once for both devices.

// Like CUDA's own, these pass over a NaN. Unlike those, they take any two types.
template <class A, class B> MINIPY_DEVICE auto min(A a, B b) { return b < a || a != a ? b : a; }
template <class A, class B> MINIPY_DEVICE auto max(A a, B b) { return b > a || a != a ? b : a; }

namespace minipy {

template <class T> MINIPY_DEVICE T highest() {
  if constexpr (T(0.5) != T(0)) return T(INFINITY);
  else return T(~0ull >> (64 - 8 * sizeof(T) + (T(-1) < T(1))));
}

template <class T> MINIPY_DEVICE T lowest() {
  if constexpr (T(0.5) != T(0)) return -T(INFINITY);
  else return T(~highest<T>());
}

// Integers wrap around, as NumPy's do. In C++ only unsigned ones may.
template <class T> MINIPY_DEVICE T plus(T a, T b) {
  if constexpr (T(0.5) != T(0)) return a + b;
  else return T((unsigned long long)a + (unsigned long long)b);
}

// Each argument arrives in the low bytes of a word.
template <class T> MINIPY_DEVICE T argument(Word word) {
  union { Word word; T value; } both = {word};
  return both.value;
}

}  // namespace minipy

template <class Term> MINIPY_DEVICE auto reduce_sum(int64_t count, const Term& term) {
  typedef decltype(+term(count)) T;
  return reduce(count, T(0), term, [](T a, T b) { return minipy::plus(a, b); });
}

template <class Term> MINIPY_DEVICE auto reduce_max(int64_t count, const Term& term) {
  typedef decltype(+term(count)) T;
  return reduce(count, minipy::lowest<T>(), term, [](T a, T b) { return b > a || b != b ? b : a; });
}

template <class Term> MINIPY_DEVICE auto reduce_min(int64_t count, const Term& term) {
  typedef decltype(+term(count)) T;
  return reduce(count, minipy::highest<T>(), term, [](T a, T b) { return b < a || b != b ? b : a; });
}
