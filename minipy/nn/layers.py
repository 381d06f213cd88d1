"""Layers and losses, as functions of arrays. N is the batch size.

They keep float32, have gradients of any order, and never branch on values, so they compile under `jit`.

>>> print(softmax_loss(affine(np.ones((2, 3)), np.zeros((3, 4)), 0), [0, 3]).round(4))
1.3863
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import minipy.numpy as np
from minipy.nn._losses import floating as _floating
from minipy.nn._losses import l2_loss, softmax_cross_entropy, softmax_loss, svm_loss, temporal_softmax_loss

if TYPE_CHECKING:
    from minipy.array.types import AnyArray, ArrayLike

__all__ = [
    "affine",
    "batchnorm",
    "dropout",
    "gru_step",
    "l2_loss",
    "lstm_step",
    "lstm_temporal",
    "relu",
    "rnn_step",
    "rnn_temporal",
    "sigmoid",
    "softmax_cross_entropy",
    "softmax_loss",
    "svm_loss",
    "temporal_affine",
    "temporal_softmax_loss",
]


def affine(x: ArrayLike, w: ArrayLike, b: ArrayLike) -> AnyArray:
    """Return `x @ w + b`. An `x` of shape (N, d1, d2, ...) is flattened to (N, D) if `w` has D = d1 d2 ... rows."""
    x, w = np.asarray(x), np.asarray(w)
    if x.ndim > 2 and (math.prod(x.shape[1:]),) == w.shape[:1]:
        x = x.reshape(len(x), len(w))
    if x.shape[-1:] != w.shape[:1]:
        raise ValueError(f"Weights of shape {w.shape} need a row for each feature of the input, of shape {x.shape}.")
    return np.dot(x, w) + b


def relu(x: ArrayLike) -> AnyArray:
    """Return `max(0, x)`."""
    return np.maximum(x, 0)


def sigmoid(x: ArrayLike) -> AnyArray:
    """Return `1 / (1 + exp(-x))`, without overflow."""
    return np.sigmoid(x)


def batchnorm(
    x: ArrayLike,
    gamma: ArrayLike,
    beta: ArrayLike,
    mode: str = "train",
    eps: float = 1e-5,
    momentum: float = 0.9,
    running_mean: ArrayLike | None = None,
    running_var: ArrayLike | None = None,
) -> tuple[AnyArray, AnyArray, AnyArray]:
    """Normalise each column of `x` (N, D), and return `(out, running_mean, running_var)`.

    The mode `'train'` uses the batch's mean and biased variance, and returns new running values,
    `momentum * running + (1 - momentum) * batch`. `'test'` uses the running values. `None` stands for zeros.
    """
    if mode not in ("train", "test"):
        raise ValueError(f"batchnorm's mode must be 'train' or 'test', not {mode!r}.")
    x = _floating(x)
    if x.ndim != 2:
        raise ValueError(f"batchnorm needs an input of shape (N, D), not {x.shape}.")
    running_mean, running_var = (
        np.zeros(x.shape[1], x.dtype) if running is None else np.asarray(running, dtype=x.dtype)
        for running in (running_mean, running_var)
    )
    if mode == "train":
        mean = np.mean(x, axis=0)
        centred = x - mean
        variance = np.mean(centred * centred, axis=0)
        running_mean = momentum * running_mean + (1 - momentum) * mean
        running_var = momentum * running_var + (1 - momentum) * variance
    else:
        centred, variance = x - running_mean, running_var
    return centred * (gamma / np.sqrt(variance + eps)) + beta, running_mean, running_var


def dropout(x: ArrayLike, prob: float, mode: str = "train", seed: int | None = None) -> AnyArray:
    """In the mode `'train'`, zero each element with probability `prob`. In any other, return `x * (1 - prob)`.

    The mask comes from NumPy's global generator, or from a generator of its own if `seed` is given.
    """
    if not 0 <= prob <= 1:
        raise ValueError(f"dropout's probability must be from 0 to 1, not {prob}.")
    x = _floating(x)
    if mode != "train":
        return x * np.asarray(1 - prob, dtype=x.dtype)
    generator = np.random if seed is None else np.random.RandomState(seed)
    return x * (generator.random_sample(x.shape) > prob)


def _check_recurrent(name: str, h: ArrayLike, Wh: ArrayLike, gates: int) -> None:
    hidden = np.shape(h)[-1]
    if np.shape(Wh) != (hidden, gates * hidden):
        raise ValueError(
            f"{name} needs Wh of shape {(hidden, gates * hidden)} for a hidden state of shape {np.shape(h)}, "
            f"not {np.shape(Wh)}."
        )


def _gate(a: AnyArray) -> AnyArray:
    """Return the sigmoid of `a` in half the work of `sigmoid`, whose relative accuracy near 0 a gate does not need."""
    return 0.5 * np.tanh(0.5 * a) + 0.5


def _lstm_cell(a: AnyArray, prev_c: ArrayLike) -> tuple[AnyArray, AnyArray]:
    """Return `(h, c)` from the gates' inputs `a`."""
    size = a.shape[-1] // 4
    gates = _gate(a[..., : 3 * size])
    c = gates[..., size : 2 * size] * prev_c + gates[..., :size] * np.tanh(a[..., 3 * size :])
    return gates[..., 2 * size :] * np.tanh(c), c


def rnn_step(x: ArrayLike, prev_h: ArrayLike, Wx: ArrayLike, Wh: ArrayLike, b: ArrayLike) -> AnyArray:
    """Return the next hidden state (N, H), `tanh(x @ Wx + prev_h @ Wh + b)`."""
    _check_recurrent("rnn_step", prev_h, Wh, 1)
    return np.tanh(affine(x, Wx, b) + np.dot(prev_h, Wh))


def lstm_step(
    x: ArrayLike, prev_h: ArrayLike, prev_c: ArrayLike, Wx: ArrayLike, Wh: ArrayLike, b: ArrayLike
) -> tuple[AnyArray, AnyArray]:
    """Return an LSTM's next `(h, c)`. The 4H columns are the input, forget and output gates, then the update."""
    _check_recurrent("lstm_step", prev_h, Wh, 4)
    return _lstm_cell(affine(x, Wx, b) + np.dot(prev_h, Wh), prev_c)


def gru_step(
    x: ArrayLike,
    prev_h: ArrayLike,
    Wx: ArrayLike,
    Wh: ArrayLike,
    b: ArrayLike,
    Wxh: ArrayLike,
    Whh: ArrayLike,
    bh: ArrayLike,
) -> AnyArray:
    """Return a GRU's next hidden state, `z * prev_h + (1 - z) * tanh(x @ Wxh + (r * prev_h) @ Whh + bh)`.

    The 2H columns of `Wx`, `Wh` and `b` are the reset gate r, then the update gate z.
    """
    _check_recurrent("gru_step", prev_h, Wh, 2)
    gates = _gate(affine(x, Wx, b) + np.dot(prev_h, Wh))
    size = gates.shape[-1] // 2
    reset, keep = gates[..., :size], gates[..., size:]
    return keep * prev_h + (1 - keep) * np.tanh(affine(x, Wxh, bh) + np.dot(reset * prev_h, Whh))


def _sequences(x: ArrayLike, name: str) -> AnyArray:
    x = np.asarray(x)
    if x.ndim != 3 or not x.shape[1]:
        raise ValueError(f"{name} needs an input of shape (N, T, D) with at least one step, not {x.shape}.")
    return x


def temporal_affine(x: ArrayLike, w: ArrayLike, b: ArrayLike) -> AnyArray:
    """Apply `affine` at each step: (N, T, D) gives (N, T, M)."""
    x = _sequences(x, "temporal_affine")
    rows, steps, features = x.shape
    out = affine(x.reshape(rows * steps, features), w, b)
    return out.reshape(rows, steps, *out.shape[1:])


def _inputs_by_step(x: ArrayLike, Wx: ArrayLike, b: ArrayLike, name: str) -> AnyArray:
    """Return `x @ Wx + b` with time first, so that one product serves all steps and each step is contiguous."""
    x = _sequences(x, name)
    rows, steps, features = x.shape
    out = affine(x.transpose(1, 0, 2).reshape(steps * rows, features), Wx, b)
    return out.reshape(steps, rows, out.shape[1])


def rnn_temporal(x: ArrayLike, h0: ArrayLike, Wx: ArrayLike, Wh: ArrayLike, b: ArrayLike) -> AnyArray:
    """Run `rnn_step` over `x` (N, T, D) from `h0`, and return every hidden state (N, T, H)."""
    _check_recurrent("rnn_temporal", h0, Wh, 1)
    h, Wh, states = h0, np.asarray(Wh), []
    for step in _inputs_by_step(x, Wx, b, "rnn_temporal"):
        h = np.tanh(step + np.dot(h, Wh))
        states.append(h)
    return np.stack(states, axis=1)


def lstm_temporal(x: ArrayLike, h0: ArrayLike, Wx: ArrayLike, Wh: ArrayLike, b: ArrayLike) -> AnyArray:
    """Run `lstm_step` over `x` (N, T, D) from `h0` and a cell of zeros, and return every hidden state (N, T, H)."""
    _check_recurrent("lstm_temporal", h0, Wh, 4)
    c: ArrayLike
    h, c, Wh, states = h0, 0, np.asarray(Wh), []
    for step in _inputs_by_step(x, Wx, b, "lstm_temporal"):
        h, c = _lstm_cell(step + np.dot(h, Wh), c)
        states.append(h)
    return np.stack(states, axis=1)
