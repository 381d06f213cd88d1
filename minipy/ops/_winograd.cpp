// A 3 x 3 convolution in 16 products for each 2 x 2 patch of results, in the place of 36. See _winograd.py.

constexpr int kMostPatches = 192, kMostChannels = 48;  // in a chunk
constexpr int kRun = 96;                               // patches at a time, in the sums of the weight's cotangent

// What follows the `Layout`, whose one phase has the entries of a filter in the order (3, 3, channels).
struct Patches {
  Walk corners, targets;  // in the staged source, and in the target
  i64 down, across;       // steps in the staged source
  i64 height, width, channels, rows, flipped;
  i64 patches_at_once, channels_at_once, panels_at_once, flag, transformed;  // the last two are in the workspace
};

struct Winograd {
  Layout l;
  Patches w;

  // Set where the direct way must do the work again, since only its sums keep inf and NaN apart.
  bool* failed(Call call) const { return (bool*)(call.workspace<T>() + w.flag); }
  void fail(Call call) const { __atomic_store_n(failed(call), true, __ATOMIC_RELAXED); }
  // 16 matrices, with a row for each channel.
  T* panel(Call call, i64 point, i64 panel, i64 shard = 0) const {
    const i64 before = (shard * l.outer() + point) * l.panels() + panel;
    return call.workspace<T>() + w.transformed + before * 16 * w.rows * kPanel;
  }

  // Lists the target's elements in some patches, and their rows among four panels of `count` rows. Returns how many.
  OUTLINE i64 elements(i64 first, i64 count, i64* places, i64* rows) const {
    i64 corners[kMostPatches], found = 0;
    w.targets.fill(first, count, corners);
    const i64 high = parts(w.height, 2), wide = parts(w.width, 2);
    for (int i = 0; i < 2; ++i) {
      for (i64 t = 0, y = first / wide % high, x = first % wide; t < count; ++t) {
        for (int j = 0; j < 2 && 2 * y + i < w.height && 2 * x + j < w.width; ++j) {
          places[found] = corners[t] + i * w.width + j, rows[found++] = (4 * t + 2 * i + j) * kPanel;
        }
        if (++x == wide) x = 0, y = y + 1 == high ? 0 : y + 1;
      }
    }
    return found;
  }
};

// Transforms `kIn` x `kIn` vectors into `kOut` x `kOut`, by the same map along each axis.
template <int kIn, int kOut, class Map, class Load, class Store>
static INLINE void both_ways(const Map& map, const Load& load, const Store& store) {
  Vector half[kIn][kOut];
  UNROLLED for (int i = 0; i < kIn; ++i) {
    Vector line[kIn];
    UNROLLED for (int j = 0; j < kIn; ++j) line[j] = load(i, j);
    map(line, half[i]);
  }
  UNROLLED for (int j = 0; j < kOut; ++j) {
    Vector line[kIn], mapped[kOut];
    UNROLLED for (int i = 0; i < kIn; ++i) line[i] = half[i][j];
    map(line, mapped);
    UNROLLED for (int i = 0; i < kOut; ++i) store(i, j, mapped[i]);
  }
}

#define MAP(name) constexpr auto name = [](const Vector* a, Vector* b) __attribute__((always_inline))
MAP(from_source) { b[0] = a[0] - a[2], b[1] = a[1] + a[2], b[2] = a[2] - a[1], b[3] = a[3] - a[1]; };
MAP(from_weight) { b[0] = a[0], b[1] = (a[0] + a[2] + a[1]) / 2, b[2] = (a[0] + a[2] - a[1]) / 2, b[3] = a[2]; };
MAP(to_weight) { b[0] = a[0] + (a[1] + a[2]) / 2, b[1] = (a[1] - a[2]) / 2, b[2] = a[3] + (a[1] + a[2]) / 2; };
MAP(from_target) { b[0] = a[0], b[1] = a[0] + a[1], b[2] = a[0] - a[1], b[3] = a[1]; };
MAP(to_target) { b[0] = a[0] + (a[1] + a[2]), b[1] = a[3] + (a[1] - a[2]); };

static INLINE Vector& at(const T* p) { return *(Vector*)p; }

// An odd count of cache lines, so that 16 matrices do not evict each other.
static i64 spaced(i64 count) { return (parts(count, 64 / sizeof(T)) | 1) * (64 / sizeof(T)); }

// Fills 16 matrices that lie `apart`, with a row for each patch. Past the channels, rows hold anything.
static OUTLINE void transform_source(const Patches& w, const T* source, i64 first, i64 count, i64 channels, T* out,
                                     i64 pitch, i64 apart) {
  i64 corners[kMostPatches];
  w.corners.fill(first, count, corners);
  const i64 down = w.down, across = w.across;
  for (i64 t = 0; t < count; ++t) {
    for (i64 c = 0; c < channels; c += kLanes) {
      const T* const from = source + corners[t] + c;
      T* const to = out + t * pitch + c;
      both_ways<4, 4>(from_source, [&](int i, int j) { return at(from + i * down + j * across); },
                      [&](int i, int j, Vector v) { at(to + (4 * i + j) * apart) = v; });
    }
  }
}

STAGE(patch_pack) {
  const Winograd& all = call.numbers<Winograd>();
  const Layout& l = all.l;
  const Patches& w = all.w;
  pack_body(call, chunk);
  if (!chunk) *all.failed(call) = false;
  const i64 point = chunk / l.panels(), panel = chunk % l.panels(), apart = w.rows * kPanel;
  const i64 step = (w.flipped ? -1 : 1) * w.channels * kPanel;
  const T* const from = l.panel(call, point, panel) - (w.flipped ? 8 * step : 0);
  T* const to = all.panel(call, point, panel);
  for (i64 k = 0; k < w.channels * kPanel; k += l.lanes_in(panel) > kLanes ? kLanes : kPanel) {
    both_ways<3, 4>(from_weight, [&](int i, int j) { return at(from + k + (3 * i + j) * step); },
                    [&](int i, int j, Vector v) { at(to + k + (4 * i + j) * apart) = v; });
  }
}

STAGE(patch_correlate) {
  const Winograd& all = call.numbers<Winograd>();
  const Layout& l = all.l;
  const Patches& w = all.w;
  const Part part(l, w.panels_at_once, chunk);
  const i64 first = part.block * w.patches_at_once, count = least(w.patches_at_once, w.corners.size() - first);
  const i64 channels = w.channels, pitch = spaced(channels), apart = spaced(count * pitch);
  const i64 sums_apart = spaced(w.patches_at_once * kPanel);
  T* const sums = allocate(20 * sums_apart + 16 * apart);
  if (!sums) return call.starve();
  T *const results = sums + 16 * sums_apart, *const source = results + 4 * sums_apart;
  transform_source(w, call.workspace<T>() + l.staged.at(part.point, 0), first, count, channels, source, pitch, apart);
  i64 rows[kMostPatches], terms[kTerms], places[4 * kMostPatches], held[4 * kMostPatches];
  for (i64 t = 0; t < w.patches_at_once; ++t) rows[t] = t < count ? t * pitch : 0;
  for (i64 k = 0; k < least(channels, kTerms); ++k) terms[k] = k;
  const i64 elements = all.elements(first, count, places, held), run = run_of(channels);
  Vector wild = {};
  for (i64 panel = part.first_panel; panel < part.last_panel; ++panel) {
    const i64 lanes = l.lanes_in(panel);
    const T* right = all.panel(call, part.point, panel);
    for (int m = 0; m < 16; ++m, right += w.rows * kPanel) {
      T* const out = sums + m * sums_apart;
      for (i64 c = 0; c < channels; c += run) {
        const T* const left = source + m * apart + c;
        const i64 length = least(run, channels - c);
        multiply({left, rows, terms, length, right + c * kPanel, c ? out : kZeros, out}, count, lanes);
      }
    }
    T bias[kPanel];
    start_at_bias(call, l, part.point, panel, lanes, bias);
    for (i64 t = 0; t < count; ++t) {
      for (i64 lane = 0; lane < lanes; lane += kLanes) {
        const T* const from = sums + t * kPanel + lane;
        T* const to = results + 4 * t * kPanel + lane;
        Vector total = {}, start = at(bias + lane);
        both_ways<4, 2>(to_target, [&](int i, int j) { return at(from + (4 * i + j) * sums_apart); },
                        [&](int i, int j, Vector v) { total += v, at(to + (2 * i + j) * kPanel) = v + start; });
        wild += total * 0;
      }
    }
    T* const target = call.result<T>() + l.target.at(part.point, panel);
    exchange<false>(target, l.target.lane, places, results, held, lanes, elements);
  }
  if (has_nan(wild)) all.fail(call);
  free(sums);
}

STAGE(patch_begin) { *call.numbers<Winograd>().failed(call) = false; }

STAGE(patch_match) {
  const Winograd& all = call.numbers<Winograd>();
  const Layout& l = all.l;
  const Patches& w = all.w;
  const i64 ranges = parts(w.channels, w.channels_at_once), channel = chunk % ranges * w.channels_at_once;
  const i64 channels = least(w.channels_at_once, w.channels - channel), pitch = parts(channels, kLanes) * kLanes;
  const Part part(l, w.panels_at_once, chunk / ranges);
  const i64 begin = part.block * w.patches_at_once, end = least(begin + w.patches_at_once, w.corners.size());
  const i64 run = parts(end - begin, parts(end - begin, kRun)), apart = spaced(run * pitch);
  const i64 seeds_apart = spaced(run * kPanel);
  T* const seeds = allocate(20 * seeds_apart + 16 * apart);
  if (!seeds) return call.starve();
  T *const given = seeds + 16 * seeds_apart, *const source = given + 4 * seeds_apart;
  i64 rows[kMostChannels], terms[kRun], places[4 * kRun], held[4 * kRun];
  for (i64 c = 0; c < kMostChannels; ++c) rows[c] = c < channels ? c : 0;
  for (i64 t = 0; t < run; ++t) terms[t] = t * pitch;
  for (i64 first = begin; first < end; first += run) {
    const i64 count = least(run, end - first), elements = all.elements(first, count, places, held);
    const T* const staged = call.workspace<T>() + l.staged.at(part.point, 0) + channel;
    transform_source(w, staged, first, count, channels, source, pitch, apart);
    for (i64 panel = part.first_panel; panel < part.last_panel; ++panel) {
      const i64 lanes = l.lanes_in(panel);
      if (lanes < kPanel || elements < 4 * count) clear(given, 4 * count * kPanel);
      T* const g = call.operand<T>(0) + l.target.at(part.point, panel);
      exchange<true>(g, l.target.lane, places, given, held, lanes, elements);
      for (i64 t = 0; t < count; ++t) {
        for (i64 lane = 0; lane < kPanel; lane += kLanes) {
          const T* const from = given + 4 * t * kPanel + lane;
          T* const to = seeds + t * kPanel + lane;
          both_ways<2, 4>(from_target, [&](int i, int j) { return at(from + (2 * i + j) * kPanel); },
                          [&](int i, int j, Vector v) { at(to + (4 * i + j) * seeds_apart) = v; });
        }
      }
      T* out = all.panel(call, part.point, panel, part.block) + channel * kPanel;
      for (int m = 0; m < 16; ++m, out += w.rows * kPanel) {
        multiply({source + m * apart, rows, terms, count, seeds + m * seeds_apart, first == begin ? kZeros : out, out},
                 channels, kPanel);  // whole panels end on any even row, and so keep off the next chunk's
      }
    }
  }
  free(seeds);
}

STAGE(patch_unpack) {
  const Winograd& all = call.numbers<Winograd>();
  const Layout& l = all.l;
  const Patches& w = all.w;
  const i64 point = chunk / l.panels(), panel = chunk % l.panels(), lanes = l.lanes_in(panel);
  const i64 apart = w.rows * kPanel, step = w.channels * kPanel, skip = lanes > kLanes ? kLanes : kPanel;
  T *const sums = all.panel(call, point, panel), *const rows = l.panel(call, point, panel);
  for (i64 shard = 1; shard * w.patches_at_once < w.corners.size(); ++shard) {
    const T* const more = all.panel(call, point, panel, shard);
    for (i64 m = 0; m < 16 * apart; m += apart) for (i64 k = m; k < m + step; k += skip) at(sums + k) += at(more + k);
  }
  Vector wild = {};
  for (i64 k = 0; k < step; k += skip) {
    both_ways<4, 3>(to_weight, [&](int i, int j) { return at(sums + k + (4 * i + j) * apart); },
                    [&](int i, int j, Vector v) { wild += v * 0, at(rows + k + (3 * i + j) * step) = v; });
  }
  if (has_nan(wild)) all.fail(call);
  exchange_weight<false>(l, call.result<T>() + l.weight.at(point, panel), rows, lanes);
}

#define AGAIN(name) STAGE(name##_again) { if (*call.numbers<Winograd>().failed(call)) name##_body(call, chunk); }
AGAIN(correlate)
AGAIN(match)
AGAIN(unpack)
