"""Convolution and pooling as loops over windows in plain NumPy: the oracle of the operators."""

import itertools

import numpy


def plain_convolution(x, weight, bias=None, stride=1, padding=0, dilation=1, groups=1):
    stride, padding, dilation = (numpy.broadcast_to(v, x.ndim - 2) for v in (stride, padding, dilation))
    x = numpy.pad(x, [(0, 0), (0, 0), *((p, p) for p in padding)])
    span = dilation * (numpy.array(weight.shape[2:]) - 1) + 1
    count = (x.shape[2:] - span) // stride + 1
    out = numpy.zeros((len(x), len(weight), *count), numpy.result_type(x, weight))
    for f, at in itertools.product(range(len(weight)), numpy.ndindex(*count)):
        first = f // (len(weight) // groups) * weight.shape[1]
        window = x[:, first : first + weight.shape[1], *map(slice, at * stride, at * stride + span, dilation)]
        out[:, f, *at] = (window * weight[f]).sum(tuple(range(1, x.ndim))) + (0 if bias is None else bias[f])
    return out


def plain_pooling(x, kernel=None, kind="max", stride=None, padding=0, convention="valid", count_include_pad=True):
    size = numpy.array(x.shape[2:])
    kernel = size if kernel is None else kernel
    kernel, stride, padding = (numpy.broadcast_to(v, len(size)) for v in (kernel, stride or kernel, padding))
    rounded = {"valid": numpy.floor, "full": numpy.ceil}[convention]
    count = rounded((size + 2 * padding - kernel) / stride).astype(int) + 1
    out, axes = numpy.zeros((*x.shape[:2], *count), x.dtype), tuple(range(2, x.ndim))
    for at in numpy.ndindex(*count):
        start = at * stride - padding
        window = x[..., *map(slice, start.clip(0), (start + kernel).clip(0))]
        lengths = numpy.minimum(start + kernel, size + padding) - start if count_include_pad else window.shape[2:]
        divisor = max(numpy.prod(lengths), 1) if kind == "avg" else 1
        out[..., *at] = window.max(axes, initial=-numpy.inf) if kind == "max" else window.sum(axes) / divisor
    return out
