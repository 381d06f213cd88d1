// Pooling and its derivatives. Each lane of a vector is one plane, so windows of any shape run in vectors.

enum Form { kSum, kSpread, kMax, kShare, kCollect };

struct Axis {
  i64 size, kernel, stride, padding, count;

  INLINE i64 begin(i64 window) const { return most(window * stride - padding, 0); }
  INLINE i64 end(i64 window) const { return least(window * stride - padding + kernel, size); }
};

struct Pooling {
  i64 planes, planes_at_once;
  Axis axes[3];
};

// One window's part. `each` visits the offsets of its elements, and `at` is its own in the pooled arrays.
template <Form form, class V, class Each>
static INLINE void window(const V* first, const V* x, const V* peak, V* out, i64 at, const Each& each) {
  V total = form == kMax ? V{} - T(__builtin_inf()) : V{};
  if constexpr (form == kSum) each([&](i64 k) { total += first[k]; });
  if constexpr (form == kSpread) each([&, g = V(first[at])](i64 k) { out[k] += g; });
  if constexpr (form == kMax) {
    each([&](i64 k) { total = (first[k] > total) | (first[k] != first[k]) ? first[k] : total; });
  }
  if constexpr (form == kShare || form == kCollect) {
    const V top = peak[at], one = V{} + 1;
    const auto if_wins = [&](i64 k, V value) { return (x[k] == top) | (x[k] != x[k]) ? value : V{}; };
    V ties = {};
    each([&](i64 k) { ties += if_wins(k, one); });
    ties = ties > one ? ties : one;
    if constexpr (form == kShare) each([&, g = V(first[at] / ties)](i64 k) { out[k] += if_wins(k, g); });
    else each([&](i64 k) { total += if_wins(k, first[k]); }), total /= ties;
  }
  if constexpr (form != kSpread && form != kShare) out[at] = total;
}

template <Form form, class V> static OUTLINE void plane(const Pooling& p, T* const* arrays) {
  const Axis a = p.axes[0], b = p.axes[1], c = p.axes[2];
  const V *first = (V*)arrays[0], *x = (V*)arrays[1], *peak = (V*)arrays[2];
  V* const out = (V*)arrays[3];
  const i64 row = c.size, slab = b.size * row;
  if (form == kSpread || form == kShare) clear((T*)out, a.size * slab * (sizeof(V) / sizeof(T)));
  for (i64 i = 0, at = 0; i < a.count; ++i) {
    for (i64 j = 0; j < b.count; ++j) {
      const i64 depth = a.end(i) - a.begin(i), height = b.end(j) - b.begin(j);
      for (i64 k = 0; k < c.count; ++k, ++at) {
        const i64 width = c.end(k) - c.begin(k), corner = a.begin(i) * slab + b.begin(j) * row + c.begin(k);
        const auto with = [&](i64 depth, i64 height, i64 width) __attribute__((always_inline)) {
          window<form>(first, x, peak, out, at, [&](const auto& visit) __attribute__((always_inline)) {
            for (i64 d = 0; d < depth; ++d) {
              for (i64 h = 0; h < height; ++h) for (i64 w = 0; w < width; ++w) visit(corner + d * slab + h * row + w);
            }
          });
        };
        // The commonest window is too small for loops.
        if (sizeof(V) > sizeof(T) && depth == 1 && height == 2 && width == 2) with(1, 2, 2);
        else with(depth, height, width);
      }
    }
  }
}

template <Form form> static void pool(Call call, i64 chunk) {
  const Pooling& p = call.numbers<Pooling>();
  const i64 wide = p.axes[0].size * p.axes[1].size * p.axes[2].size;
  const i64 pooled = p.axes[0].count * p.axes[1].count * p.axes[2].count;
  const bool widens = form == kSpread || form == kShare, compares = form == kShare || form == kCollect;
  const i64 sizes[] = {widens ? pooled : wide, compares * wide, compares * pooled, widens ? wide : pooled};
  T* const arrays[] = {call.operand<T>(0), call.operand<T>(1), call.operand<T>(2), call.result<T>()};
  const i64 begin = chunk * p.planes_at_once, end = least(begin + p.planes_at_once, p.planes);
  const i64 room = (sizes[0] + sizes[1] + sizes[2] + sizes[3]) * kLanes;
  T* const buffer = end - begin > 1 ? allocate(room) : nullptr;
  T* places[4];
  if (!buffer) {  // a lone plane needs none, and any can do without
    for (i64 k = begin; k < end; ++k) {
      for (int a = 0; a < 4; ++a) places[a] = arrays[a] + k * sizes[a];
      plane<form, T>(p, places);
    }
    return;
  }
  for (int a = 0; a < 4; ++a) places[a] = a ? places[a - 1] + sizes[a - 1] * kLanes : buffer;
  for (i64 first = begin; first < end; first += kLanes) {
    const i64 lanes = least(kLanes, end - first);
    if (lanes < kLanes) clear(buffer, room);
    for (int a = 0; a < 3; ++a) {
      exchange<true>(arrays[a] + first * sizes[a], sizes[a], Every<1>(), places[a], Every<kLanes>(), lanes, sizes[a]);
    }
    plane<form, Aligned>(p, places);
    exchange<false>(arrays[3] + first * sizes[3], sizes[3], Every<1>(), places[3], Every<kLanes>(), lanes, sizes[3]);
  }
  free(buffer);
}

STAGE(pool_sum) { pool<kSum>(call, chunk); }
STAGE(pool_spread) { pool<kSpread>(call, chunk); }
STAGE(pool_max) { pool<kMax>(call, chunk); }
STAGE(pool_share) { pool<kShare>(call, chunk); }
STAGE(pool_collect) { pool<kCollect>(call, chunk); }
