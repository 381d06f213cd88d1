"""Losses, and the labels that they take. `minipy.nn.layers` publishes them."""

from __future__ import annotations

from typing import TYPE_CHECKING

import minipy.numpy as np
from minipy import stop_gradient

if TYPE_CHECKING:
    from minipy.array.types import AnyArray, ArrayLike


def floating(x: ArrayLike) -> AnyArray:
    """Return `x` as an array, with integers and booleans as float64."""
    x = np.asarray(x)
    return x if x.dtype.kind in "fc" else x.astype(float)


def _scores(x: ArrayLike, name: str, layout: tuple[str, ...] = ("N", "C")) -> AnyArray:
    x = floating(x)
    if x.ndim != len(layout):
        raise ValueError(f"{name} needs scores of shape ({', '.join(layout)}), not {x.shape}.")
    return x


def _one_hot(label: AnyArray, classes: int, ignored: AnyArray | None = None) -> AnyArray:
    """Return a boolean mask with one more axis. Where `ignored` is true, a label need not be a class."""
    inside = (label >= 0) & (label <= classes - 1) if label.dtype.kind == "f" else label >= 0
    whole = np.where(inside, label, 0).astype(np.intp)
    valid = inside & (whole == label) & (whole < classes)
    positions = np.where(valid, whole, classes if ignored is None else np.where(ignored, 0, classes))
    every = np.arange(classes)
    try:
        # Bad labels point past the end: indexing checks bounds under `jit` too, where a branch would be a guard.
        return every[positions][..., None] == every
    except IndexError:
        place = tuple(np.argwhere(positions == classes)[0].tolist())
        raise ValueError(
            f"Labels must be whole numbers from 0 to {classes - 1}, since the scores have {classes} classes, "
            f"but label{list(place)} is {label[place]}."
        ) from None


def _targets(label: ArrayLike, x: AnyArray, ignored: AnyArray | None = None) -> AnyArray:
    """Return labels in the shape of the scores `x`: a boolean mask for class numbers, else weights in its dtype."""
    label = np.asarray(label)
    if label.dtype.kind not in "biuf":
        raise TypeError(f"Labels must be numbers, not {label.dtype}. np.unique(..., return_inverse=True) numbers them.")
    if label.shape == x.shape:
        return label.astype(x.dtype, copy=False)
    if label.shape != x.shape[:-1]:
        raise ValueError(
            f"Scores of shape {x.shape} need class numbers of shape {x.shape[:-1]} or one-hot labels of shape "
            f"{x.shape}, not {label.shape}."
        )
    return _one_hot(label, x.shape[-1], ignored)


def _per_row(terms: AnyArray) -> AnyArray:
    """Return the sum of `terms` divided by the batch size."""
    return np.sum(terms) / terms.dtype.type(len(terms))  # NumPy 1 promotes a scalar that meets a Python number


def _surprisals(x: AnyArray, targets: AnyArray) -> AnyArray:
    """Return `-targets * log(softmax(x))`."""
    shifted = x - np.max(stop_gradient(x), axis=-1, keepdims=True)  # the result is the same for any shift
    surprisal = np.log(np.sum(np.exp(shifted), axis=-1, keepdims=True)) - shifted
    if targets.dtype == bool:
        return np.where(targets, surprisal, 0)
    return targets * np.where((targets == 0) & np.isinf(surprisal), 0, surprisal)  # a score of -inf rules a class out


def softmax_loss(x: ArrayLike, label: ArrayLike) -> AnyArray:
    """Return the mean cross-entropy of scores `x` (N, C). `label` is (N,) class numbers or (N, C) probabilities."""
    x = _scores(x, "softmax_loss")
    return _per_row(_surprisals(x, _targets(label, x)))


def softmax_cross_entropy(prob: ArrayLike, label: ArrayLike) -> AnyArray:
    """Return the mean cross-entropy of probabilities `prob` (N, C). Given scores, `softmax_loss` is more accurate."""
    prob = _scores(prob, "softmax_cross_entropy")
    targets = _targets(label, prob)
    return _per_row(targets * -np.log(np.where((targets == 0) & (prob == 0), 1, prob)))


def l2_loss(x: ArrayLike, label: ArrayLike) -> AnyArray:
    """Return `sum((x - label) ** 2) / N`.

    For `x` of shape (N, C) with C > 1, a `label` of shape (N,) holds class numbers and is one-hot encoded.
    For a single output, (N,) or (N, 1), it holds the targets themselves.
    """
    x, label = np.atleast_1d(floating(x)), np.atleast_1d(np.asarray(label))
    if x.size == len(x) == len(label) == label.size:
        label = label.reshape(x.shape)
    error = x - _targets(label, x)
    return _per_row(error * error)


def svm_loss(x: ArrayLike, y: ArrayLike) -> AnyArray:
    """Return the mean over rows of `sum(max(0, x[j] - x[y] + 1) for j != y)`. `y` is class numbers or one-hot."""
    x = _scores(x, "svm_loss")
    correct = _targets(y, x) != 0
    margins = x - np.sum(np.where(correct, x, 0), axis=1, keepdims=True) + 1
    return _per_row(np.where(correct, 0, np.maximum(margins, 0)))


def temporal_softmax_loss(x: ArrayLike, y: ArrayLike, mask: ArrayLike) -> AnyArray:
    """Return the cross-entropy of scores `x` (N, T, V), weighted by `mask` (N, T), summed and divided by N.

    `y` is (N, T) class numbers or (N, T, V) probabilities. Where the mask is zero, a label may be any padding number.
    """
    x, mask = _scores(x, "temporal_softmax_loss", ("N", "T", "V")), np.asarray(mask)
    if mask.shape != x.shape[:2]:
        raise ValueError(f"Scores of shape {x.shape} need a mask of shape {x.shape[:2]}, not {mask.shape}.")
    ignored = mask == 0
    steps = np.sum(_surprisals(x, _targets(y, x, ignored)), axis=2)
    return _per_row(mask.astype(x.dtype, copy=False) * np.where(ignored & ~np.isfinite(steps), 0, steps))
