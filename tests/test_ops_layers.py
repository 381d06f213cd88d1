"""Convolution, pooling and the softmax, against loops in plain NumPy, central differences and PyTorch."""

import itertools

import jit_oracle
import numpy
import pytest
from oracle import Case, assert_same, check_derivatives, check_values, cplx, real, reseed

import minipy
import minipy.numpy as np
from minipy import ops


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


def plain_softmax(x, axis=-1):
    return numpy.exp(x) / numpy.exp(x).sum(axis, keepdims=True)


PLAIN = {
    "convolution": plain_convolution,
    "pooling": plain_pooling,
    "softmax": plain_softmax,
    "log_softmax": lambda x, axis=-1: numpy.log(plain_softmax(x, axis)),
}


def call(name, *inputs, **options):
    case = Case(name, lambda xp, *a: (PLAIN[name] if xp is numpy else getattr(ops, name))(*a, **options), *inputs)
    return pytest.param(case, id=f"{name}-{inputs[0].shape}-{options}".replace(" ", ""))


reseed(71)
USUAL = [
    call("convolution", real(2, 3, 5, 6), real(4, 3, 3, 2), real(4), padding=1),
    call("convolution", real(2, 4, 7, 6), real(6, 2, 2, 3), stride=(2, 3), padding=(0, 2), dilation=(2, 1), groups=2),
    call("convolution", real(9, 2, 9), real(4, 1, 3), real(4), stride=2, dilation=2, groups=2),
    call("convolution", real(1, 2, 4, 3, 5), real(2, 2, 2, 3, 2), real(2), stride=(1, 1, 2), padding=1),
    call("convolution", real(2, 4, 3, 3), real(2, 2, 1, 1), real(2), groups=2),
    call("convolution", real(2, 2, 2, 4), real(3, 2, 5, 1), stride=3, padding=2),
    call("pooling", real(2, 2, 5, 6), kernel=2),
    call("pooling", real(2, 2, 6, 5), kernel=3, stride=2, padding=1, convention="full"),
    call("pooling", real(2, 2, 6, 5), kernel=(3, 2), kind="avg", stride=2, padding=(1, 0), convention="full"),
    call("pooling", real(2, 2, 7), kernel=3, kind="avg", stride=1, padding=1, count_include_pad=False),
    call("pooling", real(1, 2, 3, 4, 5), kernel=2, kind="sum", stride=(1, 2, 3)),
    call("pooling", real(1, 2, 3, 4, 5), kernel=(2, 3, 2), stride=1),
    call("pooling", real(2, 3, 4, 2), kind="avg"),
    call("pooling", real(2, 3, 4), kind="max"),
    *(call(name, real(2, 3, 4), axis=axis) for name in ("softmax", "log_softmax") for axis in (1, -1)),
]
UNUSUAL = [
    call("convolution", cplx(2, 2, 5), cplx(3, 2, 2), cplx(3), padding=1),
    call("convolution", real(0, 2, 5), real(3, 2, 2), real(3)),
    call("convolution", real(2, 0, 5), real(3, 0, 2), real(3)),
    call("pooling", real(0, 2, 5), kernel=2),
    call("pooling", real(1, 2, 5), kernel=1, stride=3, convention="full"),
    call("pooling", real(1, 2, 5), kernel=2, kind="avg", padding=3, count_include_pad=False),
    call("softmax", real(2, 0)),
]


@pytest.mark.parametrize("case", USUAL + UNUSUAL)
def test_values_and_two_derivatives(engine, case):
    check_values(case)
    check_derivatives(case)
