// How the pool calls a stage of a step. See steps.py.

typedef long long i64;

// What a stage is given: a count of arrays, a slot of the table and an offset for each, and the step's numbers.
struct Call {
  i64* table;
  const i64* words;

  // An operand that is None, or past the last, is null.
  template <class T> T* operand(i64 k) const {
    return k < words[0] - 2 && words[1 + 2 * k] >= 0 ? array<T>(k) : nullptr;
  }
  template <class T> T* result() const { return array<T>(words[0] - 2); }
  template <class T> T* workspace() const { return array<T>(words[0] - 1); }
  template <class Numbers> const Numbers& numbers() const { return *(const Numbers*)(words + 1 + 2 * words[0]); }

  // Reports that there is no memory. The later stages do not run.
  void starve() const { __atomic_store_n(table, 1, __ATOMIC_RELAXED); }

 private:
  template <class T> T* array(i64 k) const { return (T*)(table[words[1 + 2 * k]] + words[2 + 2 * k]); }
};

// Starts the definition of a stage, whose body does the part `chunk` of `call`.
#define STAGE(name)                                                                                     \
  static void name##_body(Call call, i64 chunk);                                                        \
  extern "C" void name(i64* table, const i64* words, i64 chunk) { name##_body({table, words}, chunk); } \
  static void name##_body(Call call, i64 chunk)
