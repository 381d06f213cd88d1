"""The IoU loss of boxes that are given as distances from a point."""

from pathlib import Path

import minipy.numpy as np
from minipy import customop
from minipy.array.types import AnyArray, ArrayLike
from minipy.kernels import build
from minipy.ops._operands import real_array

_KERNELS = build(Path(__file__).with_suffix(".cpp"))


class IoULoss:
    """The two kernels as one operator. `targets` is an option, so that asking for its gradient raises."""

    def forward(self, preds: AnyArray, *, targets: AnyArray) -> AnyArray:
        self.preds, self.targets = preds, targets
        out = np.zeros((len(preds), 1), preds.dtype)
        _KERNELS.iou_loss(len(preds), preds, targets, out)
        return out

    def backward(self, g: AnyArray) -> AnyArray:
        gradient = np.zeros(self.preds.shape, g.dtype)
        _KERNELS.iou_loss_backward(len(g), g, self.preds, self.targets, gradient)
        return gradient


_IOU_LOSS = customop("minipy")(IoULoss)


def iou_loss(preds: ArrayLike, targets: ArrayLike) -> AnyArray:
    """Return `-log(intersection / union)` of each pair of boxes, with shape (N, 1).

    A row holds the distances left, top, right and bottom from a point: in `preds` as logarithms, in `targets`
    as they are. A row with a target of at most 0 gives 0. `targets` has no gradient.

    >>> iou_loss([[0.0, 0.0, 0.0, 0.0]], [[2, 1, 2, 1]]).round(4)
    array([[0.6931]])
    """
    preds = real_array(preds, "The preds of iou_loss")
    targets = real_array(targets, "The targets of iou_loss", preds.dtype)
    if preds.ndim != 2 or preds.shape[1] != 4 or targets.shape != preds.shape:
        raise ValueError(
            f"iou_loss takes preds and targets of one shape (N, 4), not {preds.shape} and {targets.shape}."
        )
    return _IOU_LOSS(preds, targets=targets)
