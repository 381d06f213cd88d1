"""Update rules: `rule(w, dw, config=None)` returns `(new_w, config)`.

A rule writes its defaults and its state into the dict `config`, ignores other keys, and writes to no array. The new
parameter and the state have the parameter's shape and dtype. Settings may be Python numbers or arrays without axes;
no rule looks at a value, so all of them compile under `jit`.

>>> w, config = sgd_momentum(np.ones(2), np.ones(2), {"learning_rate": 0.5})
>>> w, config["velocity"]
(array([0.5, 0.5]), array([-0.5, -0.5]))
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import minipy.numpy as np

if TYPE_CHECKING:
    from minipy.array.types import AnyArray, ArrayLike, DTypeLike, Operand

__all__ = ["adam", "rmsprop", "sgd", "sgd_momentum"]

Config = dict[str, Any]


def _with_defaults(config: Config | None, **defaults: float) -> Config:
    config = {} if config is None else config
    for key, value in defaults.items():
        config.setdefault(key, value)
    return config


def _operands(w: ArrayLike, dw: ArrayLike, squared: bool = False) -> tuple[AnyArray, AnyArray, DTypeLike]:
    """Return the parameter and its gradient in the dtype to compute in, and the dtype of the results."""
    w, dw = np.asarray(w), np.asarray(dw)
    if dw.shape != w.shape:
        if dw.ndim:
            raise ValueError(f"A gradient of shape {dw.shape} does not fit a parameter of shape {w.shape}.")
        dw = np.broadcast_to(dw, w.shape)
    if squared and w.dtype.kind == "c":
        raise TypeError("rmsprop and adam need real parameters. Keep the real and imaginary parts in separate arrays.")
    dtype = w.dtype if w.dtype.kind in "fc" else np.dtype(float)
    working = np.promote_types(dtype, np.float32)  # float16 would round epsilon to zero
    return np.asarray(w, dtype=working), np.asarray(dw, dtype=working), dtype


def _factor(value: Operand, like: AnyArray) -> Operand:
    """Return a setting in a form that does not promote `like`."""
    return value if type(value) in (int, float) else np.asarray(value, dtype=like.dtype)


def _state(config: Config, key: str, like: AnyArray) -> AnyArray:
    if config.get(key) is None:
        return np.zeros_like(like)
    state = np.asarray(config[key], dtype=like.dtype)
    if state.ndim and state.shape != like.shape:
        raise ValueError(
            f"The state {key!r} has shape {state.shape} and the parameter {like.shape}. "
            "Give each parameter a config of its own."
        )
    return state


def _average(old: AnyArray, new: AnyArray, decay: Operand) -> AnyArray:
    return _factor(decay, new) * old + _factor(1 - decay, new) * new


def sgd(w: ArrayLike, dw: ArrayLike, config: Config | None = None) -> tuple[AnyArray, Config]:
    """Step against the gradient. Settings: `learning_rate` (0.01)."""
    config = _with_defaults(config, learning_rate=1e-2)
    w, dw, dtype = _operands(w, dw)
    return np.asarray(w - _factor(config["learning_rate"], w) * dw, dtype=dtype), config


def sgd_momentum(w: ArrayLike, dw: ArrayLike, config: Config | None = None) -> tuple[AnyArray, Config]:
    """Step along a decaying sum of past steps.

    Settings: `learning_rate` (0.01), `momentum` (0.9). State: `velocity`.
    """
    config = _with_defaults(config, learning_rate=1e-2, momentum=0.9)
    w, dw, dtype = _operands(w, dw)
    velocity = _factor(config["momentum"], w) * _state(config, "velocity", w) - _factor(config["learning_rate"], w) * dw
    config["velocity"] = np.asarray(velocity, dtype=dtype)
    return np.asarray(w + velocity, dtype=dtype), config


def rmsprop(x: ArrayLike, dx: ArrayLike, config: Config | None = None) -> tuple[AnyArray, Config]:
    """Step against the gradient divided by its running root mean square.

    Settings: `learning_rate` (0.01), `decay_rate` (0.99), `epsilon` (1e-8). State: `cache`.
    """
    config = _with_defaults(config, learning_rate=1e-2, decay_rate=0.99, epsilon=1e-8)
    x, dx, dtype = _operands(x, dx, squared=True)
    cache = _average(_state(config, "cache", x), dx * dx, config["decay_rate"])
    step = _factor(config["learning_rate"], x) * dx / (np.sqrt(cache) + _factor(config["epsilon"], x))
    config["cache"] = np.asarray(cache, dtype=dtype)
    return np.asarray(x - step, dtype=dtype), config


def adam(x: ArrayLike, dx: ArrayLike, config: Config | None = None) -> tuple[AnyArray, Config]:
    """Step by Adam's rule, with bias correction.

    Settings: `learning_rate` (0.001), `beta1` (0.9), `beta2` (0.999), `epsilon` (1e-8). State: `m`, `v` and the count
    `t`, which starts as a float because `jit` would compile anew for each int.
    """
    config = _with_defaults(config, learning_rate=1e-3, beta1=0.9, beta2=0.999, epsilon=1e-8, t=0.0)
    x, dx, dtype = _operands(x, dx, squared=True)
    beta1, beta2, t = config["beta1"], config["beta2"], config["t"] + 1
    m = _average(_state(config, "m", x), dx, beta1)
    v = _average(_state(config, "v", x), dx * dx, beta2)
    rate, correction = config["learning_rate"] / (1 - beta1**t), 1 / (1 - beta2**t)
    step = _factor(rate, x) * m / (np.sqrt(v * _factor(correction, x)) + _factor(config["epsilon"], x))
    config.update(m=np.asarray(m, dtype=dtype), v=np.asarray(v, dtype=dtype), t=t)
    return np.asarray(x - step, dtype=dtype), config
