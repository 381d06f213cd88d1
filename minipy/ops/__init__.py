"""Operators of neural networks, with gradients on every engine."""

from minipy.ops._convolution import convolution
from minipy.ops._pooling import pooling
from minipy.ops._softmax import log_softmax, softmax

__all__ = ["convolution", "log_softmax", "pooling", "softmax"]
