"""Ready-made layers for `minipy.nn.model_builder`. Only `Symbolic` needs MXNet."""

from minipy.nn._builder.operators import BatchNorm, Convolution, Embedding, FullyConnected, Pooling
from minipy.nn._builder.recurrent import LSTM, RNN
from minipy.nn._builder.simple import (
    BatchFlatten,
    BatchReshape,
    Dropout,
    Flatten,
    Identity,
    Logistic,
    ReLU,
    Reshape,
    Tanh,
    Variable,
)
from minipy.nn._builder.symbolic import Symbolic

__all__ = [
    "LSTM",
    "RNN",
    "BatchFlatten",
    "BatchNorm",
    "BatchReshape",
    "Convolution",
    "Dropout",
    "Embedding",
    "Flatten",
    "FullyConnected",
    "Identity",
    "Logistic",
    "Pooling",
    "ReLU",
    "Reshape",
    "Symbolic",
    "Tanh",
    "Variable",
]
