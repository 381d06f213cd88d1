// ROIAlign. One task is a bin of one region in a group of channels, which share the samples' weights.

constexpr int kGroup = MINIPY_GPU ? 2 : 8;

// Where the samples of one bin lie along one axis.
template <typename T>
struct Axis {
  T start, step;
  int count, size;
  int first, last;  // the samples outside this range miss the image, so a vast region costs no more

  MINIPY_DEVICE Axis(T low, T high, int bins, int bin, int ratio, int size) : size(size) {
    const T side = max(high - low, T(1)) / bins;
    count = ratio > 0 ? ratio : int(min(ceil(side), T(1 << 30)));
    start = low + bin * side, step = side / count;
    first = 0, last = count;
    if (count > 16) {
      first = int(min(max((-1 - start) / step - 4, T(0)), T(count)));
      last = int(min(max((size - start) / step + 4, T(0)), T(count)));
    }
  }

  // Gives the two pixels around a sample and the share of the second, or returns false for a miss.
  MINIPY_DEVICE bool locate(int sample, int& low, int& high, T& share) const {
    T at = start + (sample + T(0.5)) * step;
    if (!(at >= -1 && at <= size)) return false;
    at = at < 0 ? 0 : at;
    low = int(at) < size - 1 ? int(at) : size - 1;
    high = low + (low < size - 1);
    share = low < high ? at - low : 0;
    return true;
  }
};

template <typename T>
struct Regions {
  const T* rois;
  int64_t images, channels;
  int height, width, rows, columns, ratio;
  T scale;

  MINIPY_DEVICE int64_t groups() const { return (channels + kGroup - 1) / kGroup; }
  MINIPY_DEVICE int64_t plane() const { return int64_t(height) * width; }

  // Python rejects a bad index too, but a compiled call may launch before it has checked. That gives -1.
  MINIPY_DEVICE int64_t image(int64_t region) const {
    const T index = rois[5 * region];
    return index >= 0 && index < images ? int64_t(index) : -1;
  }

  // Calls `visit(pixels, weights)` with the four pixels around each sample of a bin. The weights average them.
  template <class Visit>
  MINIPY_DEVICE void samples(int64_t region, int bin, const Visit& visit) const {
    const T* box = rois + 5 * region + 1;
    const Axis<T> across(box[0] * scale, box[2] * scale, columns, bin % columns, ratio, width);
    const Axis<T> down(box[1] * scale, box[3] * scale, rows, bin / columns, ratio, height);
    const T each = 1 / (T(across.count) * T(down.count));
    int top, bottom, left, right;
    T v, u;
    for (int i = down.first; i < down.last; ++i) {
      if (!down.locate(i, top, bottom, v)) continue;
      const int64_t upper = int64_t(top) * width, lower = int64_t(bottom) * width;
      const T above = (1 - v) * each, below = v * each;
      for (int j = across.first; j < across.last; ++j) {
        if (!across.locate(j, left, right, u)) continue;
        const int64_t pixels[4] = {upper + left, upper + right, lower + left, lower + right};
        const T weights[4] = {above * (1 - u), above * u, below * (1 - u), below * u};
        visit(pixels, weights);
      }
    }
  }

  // Calls `task(region, first channel, bin)` for all of them. With `by_planes`, one thread has a group of one
  // image's channels to itself, which stay in its cache and need no atomic addition. Otherwise it has one bin.
  template <class Task>
  MINIPY_DEVICE void each_bin(int64_t regions, bool by_planes, const Task& task) const {
    const int bins = rows * columns;
    if (!by_planes) {
      parfor(regions * groups() * bins, [&](int64_t i) {
        const int64_t region = i / bins / groups();
        if (image(region) >= 0) task(region, i / bins % groups() * kGroup, int(i % bins));
      });
    } else {
      parfor(images * groups(), [&](int64_t i) {
        for (int64_t region = 0; region < regions; ++region) {
          if (image(region) != i / groups()) continue;
          for (int bin = 0; bin < bins; ++bin) task(region, i % groups() * kGroup, bin);
        }
      });
    }
  }
};

template <typename T>
MINIPY_KERNEL void roi_align(int64_t regions, int64_t images, int64_t channels, int height, int width, int rows,
                             int columns, int ratio, T scale, const T* data, const T* rois, T* out) {
  const Regions<T> all{rois, images, channels, height, width, rows, columns, ratio, scale};
  const bool by_planes = !MINIPY_GPU && images * all.groups() >= 16;  // enough for the cores
  all.each_bin(regions, by_planes, [&](int64_t region, int64_t channel, int bin) {
    const int64_t plane = all.plane(), count = channels - channel;
    const T* const source = data + (all.image(region) * channels + channel) * plane;
    T sums[kGroup] = {};
    all.samples(region, bin, [&](const int64_t* at, const T* w) {
      for (int k = 0; k < kGroup; ++k) {
        const T* const p = source + k * plane;
        if (k < count) sums[k] += (w[0] * p[at[0]] + w[1] * p[at[1]]) + (w[2] * p[at[2]] + w[3] * p[at[3]]);
      }
    });
    for (int k = 0; k < kGroup; ++k) {
      if (k < count) out[(region * channels + channel + k) * rows * columns + bin] = sums[k];
    }
  });
}

template <typename T>
MINIPY_KERNEL void roi_align_backward(int64_t regions, int64_t images, int64_t channels, int height, int width,
                                      int rows, int columns, int ratio, T scale, const T* g, const T* rois, T* out) {
  const Regions<T> all{rois, images, channels, height, width, rows, columns, ratio, scale};
  all.each_bin(regions, !MINIPY_GPU, [&](int64_t region, int64_t channel, int bin) {
    const int64_t plane = all.plane(), count = channels - channel;
    T* const target = out + (all.image(region) * channels + channel) * plane;
    T given[kGroup];
    for (int k = 0; k < kGroup; ++k) {
      given[k] = k < count ? g[(region * channels + channel + k) * rows * columns + bin] : 0;
    }
    all.samples(region, bin, [&](const int64_t* at, const T* w) {
      for (int k = 0; k < kGroup; ++k) {
        for (int corner = 0; corner < 4 && k < count; ++corner) {
          T* const pixel = target + k * plane + at[corner];
          if (MINIPY_GPU) atomic_add(pixel, w[corner] * given[k]);
          else *pixel += w[corner] * given[k];
        }
      }
    });
  });
}
