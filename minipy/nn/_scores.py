"""Accuracy and mean loss over batches, without their padded rows."""

from collections.abc import Callable, Iterable
from typing import Any

import minipy.numpy as np
from minipy import distributed
from minipy.nn._batches import rows_in, shard_of
from minipy.nn.io import DataBatch

Measure = Callable[[Any, DataBatch], float]
"""The mean over the rows of a batch, from the model's outputs for it."""


def average(
    batches: Iterable[DataBatch], predict: Callable[[DataBatch], Any], measure: Measure, limit: int | None, shared: bool
) -> float:
    """Return the mean of `measure` over the first `limit` real rows. If `shared`, the ranks divide the work."""
    total, counted, seen = 0.0, 0, 0
    for batch in batches:
        if not batch.label:
            raise ValueError("A batch without labels cannot be scored.")
        real = rows_in(batch) - (batch.pad or 0)
        real = real if limit is None else min(real, limit - seen)
        seen += real
        part, rows = DataBatch(batch.data, batch.label, rows_in(batch) - real, batch.index), rows_in(batch)
        if shared:
            part, rows = shard_of(part)
        if real := rows - (part.pad or 0):
            outputs = predict(DataBatch(part.data, part.label, 0, part.index))
            if part.pad:
                outputs, data, label, index = _first([outputs, part.data, part.label, part.index], real)
                part = DataBatch(data, label, 0, index)
            total += real * measure(outputs, part)
            counted += real
        if seen == limit:
            break
    if not seen:
        raise ValueError("There are no rows to score.")
    if shared:
        total, counted = distributed.mean((total, float(counted)))
    return total / counted


def _first(x: Any, rows: int) -> Any:
    if isinstance(x, (list, tuple)):
        members = [_first(member, rows) for member in x]
        return getattr(x, "_make", type(x))(members)
    if isinstance(x, dict):
        return {key: _first(member, rows) for key, member in x.items()}
    return x[:rows] if np.ndim(x) else x


def accuracy(outputs: Any, batch: DataBatch) -> float:
    """Return the share of predictions whose highest score is at the label, which is a class number or one-hot."""
    scores = np.asarray(outputs[0] if isinstance(outputs, (list, tuple)) else outputs).asnumpy()
    labels = batch.label[0].asnumpy()
    if scores.ndim < 2 or scores.shape[-1] < 2:
        raise ValueError(
            f"Accuracy needs a score for each of several classes, but the model's output has shape {scores.shape}. "
            "Pass task_type='regression' to follow the loss instead."
        )
    if labels.shape == scores.shape:
        labels = labels.argmax(axis=-1)
    elif labels.shape not in (scores.shape[:-1], (*scores.shape[:-1], 1)):
        raise ValueError(
            f"Labels of shape {labels.shape} are neither class numbers nor one-hot for scores of shape {scores.shape}."
        )
    return float((scores.argmax(axis=-1) == labels.reshape(scores.shape[:-1])).mean())
