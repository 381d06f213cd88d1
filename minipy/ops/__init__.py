"""Operators of neural networks, with gradients on every engine."""

from minipy.ops._convolution import convolution
from minipy.ops._focal_loss import focal_loss
from minipy.ops._iou_loss import iou_loss
from minipy.ops._pooling import pooling
from minipy.ops._roi_align import roi_align
from minipy.ops._softmax import log_softmax, softmax

__all__ = ["convolution", "focal_loss", "iou_loss", "log_softmax", "pooling", "roi_align", "softmax"]
