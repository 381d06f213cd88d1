// What a routine needs on a card, beyond kernels/cuda.h and loops.h.

// The words that the host and the kernel exchange.
struct Control { i64 status, resume, fuel, counts_trips; };

// Steps that touch common memory must not overlap, unless all only read it, or the leader does them all.
enum Turn { kNobody, kReaders, kLeader, kSharers };

INLINE void take_turn(Turn& last, Turn next) {
  if (last != kNobody && (last != next || next == kSharers)) minipy::barrier();
  asm volatile("" ::: "memory");  // one address may hold another type in the next step
  last = next;
}

INLINE bool is_leader() { return !threadIdx.x && !blockIdx.x; }

// A launch that has done its share of trips leaves its variables for the next.
template <class T> INLINE void put(char*& at, const T& x) { memcpy(at, &x, sizeof x), at += (sizeof x + 15) / 16 * 16; }
template <class T> INLINE void get(char*& at, T& x) { memcpy(&x, at, sizeof x), at += (sizeof x + 15) / 16 * 16; }

template <class T> INLINE T join_add(T a, T b) { return T(a + b); }
INLINE i64 join_add(i64 a, i64 b) { return i64(u64(a) + u64(b)); }
INLINE i32 join_add(i32 a, i32 b) { return i32(u32(a) + u32(b)); }
template <class T> INLINE T join_maximum(T a, T b) { return b > a || b != b ? b : a; }
template <class T> INLINE T join_minimum(T a, T b) { return b < a || b != b ? b : a; }

INLINE void add_at(f32* target, f32 x) { atomicAdd(target, x); }
INLINE void add_at(f64* target, f64 x) { atomicAdd(target, x); }
INLINE void add_at(i64* target, i64 x) { atomicAdd((u64*)target, u64(x)); }
template <class T> INLINE void add_at(Complex<T>* target, Complex<T> x) {
  add_at(&target->re, x.re), add_at(&target->im, x.im);
}

INLINE bool add_overflows(i64 a, i64 b) { const i64 c = i64(u64(a) + u64(b)); return ((a ^ c) & (b ^ c)) < 0; }
INLINE bool subtract_overflows(i64 a, i64 b) { const i64 c = i64(u64(a) - u64(b)); return ((a ^ b) & (a ^ c)) < 0; }
INLINE bool multiply_overflows(i64 a, i64 b) {
  const i64 c = i64(u64(a) * u64(b));
  return a == -1 ? b && b == c : a && c / a != b;
}

// A kernel cannot call Python, so it stops, and the host does the work again.
#define python_raises(host, call, addresses) true
