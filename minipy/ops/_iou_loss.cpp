// The IoU loss of boxes around a shared point. Of a box's sides, 0 and 2 give its width, 1 and 3 its height.

template <typename T>
struct Overlap {
  T sides[4];
  T predicted[2] = {}, common[2] = {};  // width and height
  T intersection, whole;
  bool counts = true;

  MINIPY_DEVICE Overlap(const T* logarithms, const T* target) {
    for (int k = 0; k < 4; ++k) {
      sides[k] = exp(logarithms[k]);
      predicted[k % 2] += sides[k];
      common[k % 2] += min(sides[k], target[k]);
      counts &= !(target[k] <= 0);
    }
    intersection = common[0] * common[1];
    whole = predicted[0] * predicted[1] + (target[0] + target[2]) * (target[1] + target[3]) - intersection;
  }
};

template <typename T>
MINIPY_KERNEL void iou_loss(int64_t n, const T* preds, const T* targets, T* out) {
  parfor(n, [&](int64_t i) {
    const Overlap<T> box(preds + 4 * i, targets + 4 * i);
    out[i] = box.counts ? log(box.whole / box.intersection) : 0;
  });
}

template <typename T>
MINIPY_KERNEL void iou_loss_backward(int64_t n, const T* g, const T* preds, const T* targets, T* out) {
  parfor(n, [&](int64_t i) {
    const Overlap<T> box(preds + 4 * i, targets + 4 * i);
    for (int k = 0; k < 4; ++k) {
      // A tie shares the minimum's gradient, so a perfect box has none.
      const T side = box.sides[k], target = targets[4 * i + k];
      const T share = side < target ? 1 : side == target ? T(0.5) : 0;
      const int axis = k % 2, other = 1 - axis;
      const T slope = (box.predicted[other] - share * box.common[other]) / box.whole - share / box.common[axis];
      out[4 * i + k] = box.counts && g[i] != 0 ? g[i] * side * slope : 0;
    }
  });
}
