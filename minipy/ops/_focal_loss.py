"""The focal loss: a cross-entropy of sigmoids that gives easy examples less weight."""

from pathlib import Path

import minipy.numpy as np
from minipy import customop
from minipy.array.types import AnyArray, ArrayLike
from minipy.kernels import build
from minipy.ops._operands import real_array, real_option

_KERNELS = build(Path(__file__).with_suffix(".cpp"))


class FocalLoss:
    """The two kernels as one operator. `targets` is an option, so that asking for its gradient raises."""

    def forward(self, logits: AnyArray, *, targets: AnyArray, alpha: float, gamma: float) -> AnyArray:
        self.logits, self.targets, self.numbers = logits, targets, (logits.size, alpha, gamma)
        out = np.zeros(logits.shape, logits.dtype)
        _KERNELS.focal_loss(*self.numbers, logits, targets, out)
        return out

    def backward(self, g: AnyArray) -> AnyArray:
        gradient = np.zeros(g.shape, g.dtype)
        _KERNELS.focal_loss_backward(*self.numbers, g, self.logits, self.targets, gradient)
        return gradient


_FOCAL_LOSS = customop("minipy")(FocalLoss)


def focal_loss(logits: ArrayLike, targets: ArrayLike, alpha: float = 0.25, gamma: float = 2.0) -> AnyArray:
    """Return `-alpha t (1-p)**gamma log(p) - (1-alpha) (1-t) p**gamma log(1-p)` for each `p = sigmoid(logit)`.

    `targets` has the shape of `logits`, and no gradient.

    >>> focal_loss([0.0, 1000.0], [1, 0], alpha=0.5, gamma=1).round(4)
    array([1.733e-01, 5.000e+02])
    """
    logits = real_array(logits, "The logits of focal_loss")
    targets = real_array(targets, "The targets of focal_loss", logits.dtype)
    if logits.shape != targets.shape:
        raise ValueError(f"focal_loss takes logits and targets of one shape, not {logits.shape} and {targets.shape}.")
    alpha = real_option(alpha, "The alpha of focal_loss")
    gamma = real_option(gamma, "The gamma of focal_loss", lowest=0)
    return _FOCAL_LOSS(logits, targets=targets, alpha=alpha, gamma=gamma)
