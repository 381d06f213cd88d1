// The focal loss of each logit, from logarithms that neither overflow nor round to zero.

// A zero factor wins over an infinite one, so a certain and correct logit costs nothing.
template <typename T>
MINIPY_DEVICE T times(T a, T b) { return a == 0 || b == 0 ? 0 : a * b; }

template <typename T>
struct Focal {
  T log_p, log_q;        // of the sigmoid, and of one minus it
  T positive, negative;  // the factors of -log_p and -log_q

  MINIPY_DEVICE Focal(T logit, T target, T alpha, T gamma) {
    const T rest = log1p(exp(-fabs(logit)));
    log_p = min(logit, T(0)) - rest, log_q = min(-logit, T(0)) - rest;
    positive = alpha * target * exp(times(gamma, log_q));
    negative = (1 - alpha) * (1 - target) * exp(times(gamma, log_p));
  }
};

template <typename T>
MINIPY_KERNEL void focal_loss(int64_t n, T alpha, T gamma, const T* logits, const T* targets, T* out) {
  parfor(n, [&](int64_t i) {
    const Focal<T> f(logits[i], targets[i], alpha, gamma);
    out[i] = times(f.positive, -f.log_p) + times(f.negative, -f.log_q);
  });
}

template <typename T>
MINIPY_KERNEL void focal_loss_backward(int64_t n, T alpha, T gamma, const T* g, const T* logits, const T* targets,
                                       T* out) {
  parfor(n, [&](int64_t i) {
    const Focal<T> f(logits[i], targets[i], alpha, gamma);
    const T p = exp(f.log_p), q = exp(f.log_q);
    const T slope = f.positive * (gamma * times(p, f.log_p) - q) + f.negative * (p - gamma * times(q, f.log_q));
    out[i] = times(g[i], slope);
  });
}
