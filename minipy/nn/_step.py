"""One step of training, as a function from old values to new ones.

A MinPy model reads `params` and rebinds `aux_params`. The values go in as arguments, sit in the model's dicts while it
runs, and come out as results. So the old values stay intact, to go back to after a NaN or to repeat a traced step.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy

import minipy
import minipy.numpy as np
from minipy import distributed
from minipy.array import Array
from minipy.core import grad_and_loss
from minipy.nn import optim
from minipy.nn._batches import shard_of
from minipy.nn._randomness import generators_of, own_stream, random_state, set_random_state, set_state_of, state_of
from minipy.nn.io import DataBatch

if TYPE_CHECKING:
    from minipy.array.types import AnyArray
    from minipy.nn.model import ModelBase

Values = dict[str, Any]
Rule = Callable[..., Any]
Rules = tuple[Rule, dict[str, Rule]]
"""The usual update rule, and those of single parameters."""
Fields = tuple[Any, ...]
"""The arguments of a `DataBatch`, as `jit` can follow them."""


class State(NamedTuple):
    """All that a step changes."""

    params: Values
    aux: Values
    configs: dict[str, Values]


class Steps:
    """The computations of a Solver on one model. `rule` updates the parameters that `own_rules` does not name."""

    def __init__(self, model: ModelBase, rule: Rule, own_rules: dict[str, Rule], jit: bool, parallel: bool) -> None:
        self.settings = (model, rule, own_rules, jit, parallel)
        self._parallel = parallel
        self._compiled: list[_Compiled] = []

        def prepared(function: Callable[..., Any], *bound: object) -> Callable[..., Any]:
            if not jit:
                return functools.partial(function, *bound)
            self._compiled.append(_Compiled(functools.partial(function, *bound), model))
            return self._compiled[-1]

        if parallel:
            self._gradients, self._update = prepared(gradients, model), prepared(update, (rule, own_rules))
        else:
            self._step = prepared(step, model, (rule, own_rules))
        self._predict = prepared(predict, model)

    @minipy.repeatable  # a resumed run must give the bits of an unbroken one
    def train(self, state: State, batch: DataBatch, iteration: int) -> tuple[float, State]:
        """Return the loss at `state`, and the state after the update."""
        params, aux, configs = state
        if self._parallel:
            part, rows = shard_of(batch)
            with own_stream(iteration, distributed.rank()):
                loss, grads, aux = self._gradients(params, aux, _fields(part))
            inexact = {name: x for name, x in aux.items() if x is not None and np.asarray(x).dtype.kind in "fc"}
            loss, grads, inexact = distributed.mean((loss, grads, inexact), weight=rows)
            aux |= inexact
            params, changes = self._update(params, grads, configs)
        else:
            loss, params, aux, changes = self._step(params, aux, configs, _fields(batch))
        configs = {name: configs[name] | changed if keeps else changed for name, (keeps, changed) in changes.items()}
        return float(loss), State(params, aux, configs)

    def predict(self, params: Values, aux: Values, batch: DataBatch) -> Any:
        """Return the model's outputs in test mode."""
        return self._predict(params, aux, _fields(batch))

    def explain(self) -> str:
        return "\n".join(part.function.explain() for part in self._compiled)


def step(
    model: ModelBase, rules: Rules, params: Values, aux: Values, configs: Values, batch: Fields
) -> tuple[Any, ...]:
    loss, grads, aux = gradients(model, params, aux, batch)
    params, changes = update(rules, params, grads, configs)
    return loss, params, aux, changes


def gradients(model: ModelBase, params: Values, aux: Values, fields: Fields) -> tuple[Any, Values, Values]:
    batch = DataBatch(*fields)

    def loss(_: Values) -> AnyArray:
        return model.loss_batch(batch, model.forward_batch(batch, "train"))

    with holding(model, params, copied(aux)):  # some layers write to their running statistics in place
        grads, value = grad_and_loss(loss)(params)
        if late := sorted(model.params.keys() - params.keys()):
            raise RuntimeError(
                f"The model made the parameters {late} after its first batch, so they cannot be trained."
            )
        aux = {name: _dense(x) for name, x in model.aux_params.items()}
    return np.sum(value), grads, aux


def update(rules: Rules, params: Values, grads: Values, configs: Values) -> tuple[Values, Values]:
    """Return the new parameters; and for each, whether its config keeps all its keys, and the entries to set.

    Settings that stay as they are do not come back, since a compiled call pays for each of its results.
    """
    usual, own = rules
    new_params, changes = {}, {}
    for name, w in params.items():
        old, rule = configs[name], own.get(name, usual)
        may_write = rule is not getattr(optim, getattr(rule, "__name__", ""), None)
        w, config = (w.copy(), copied(old)) if may_write else (w, dict(old))
        w, config = rule(w, grads[name], config)
        keeps = old.keys() <= config.keys()
        changed = {key: _dense(x) for key, x in config.items() if not (keeps and key in old and x is old[key])}
        new_params[name], changes[name] = np.asarray(w, order="C"), (keeps, changed)
    return new_params, changes


def predict(model: ModelBase, params: Values, aux: Values, fields: Fields) -> Any:
    with holding(model, params, aux):
        return model.forward_batch(DataBatch(*fields), "test")


def make_params(model: ModelBase, batch: DataBatch) -> None:
    """Let layers see their input, in both modes. If they had their parameters, nothing changes."""
    known, randomness = len(model.params), random_state(model)
    model.forward_batch(batch, "test")
    with holding(model, dict(model.params), copied(model.aux_params)):  # this pass must not count in statistics
        model.forward_batch(batch, "train")
        params, aux = dict(model.params), dict(model.aux_params)
    refill(model.params, params)
    refill(model.aux_params, aux | model.aux_params)
    if len(params) == known:
        set_random_state(randomness, model)


def _fields(batch: DataBatch) -> Fields:
    return batch.data, batch.label, numpy.intp(batch.pad or 0), batch.index  # each Python int would need a program


def _dense(x: Any) -> Any:
    """Return an array in the layout that it would have after a checkpoint, since rounding depends on the layout."""
    return np.asarray(x, order="C") if type(x) is Array else x


def copied(values: Values) -> Values:
    """Return `values` with arrays of their own."""
    return {name: x.copy() if isinstance(x, np.ndarray) else x for name, x in values.items()}


def refill(target: Values, values: Values) -> None:
    """Replace the contents of a dict, to which layers may hold references."""
    if target is not values:
        target.clear()
        target.update(values)


@contextlib.contextmanager
def holding(model: ModelBase, params: Values, aux: Values) -> Iterator[None]:
    """Let the model have other values during a block."""
    dicts = model.params, model.aux_params
    before = dict(dicts[0]), dict(dicts[1])
    try:
        refill(dicts[0], params)
        refill(dicts[1], aux)
        yield
    finally:
        refill(dicts[0], before[0])
        refill(dicts[1], before[1])
        model.params, model.aux_params = dicts


class _Compiled:
    """A jitted function whose result never comes from a traced call.

    A traced call runs eagerly and rounds differently. A resumed run traces at other steps than an unbroken one,
    so each such call is made again, from the same random state; unless it prints or changes Python state.
    """

    def __init__(self, function: Callable[..., Any], model: ModelBase) -> None:
        self.function, self._model = minipy.jit(function), model
        self._generators = [numpy.random, *generators_of(model).values()]

    def __call__(self, *args: object) -> Any:
        states = [state_of(generator) for generator in self._generators]
        # With its dicts empty, the model looks the same to jit's guards in every call.
        with holding(self._model, {}, {}):
            before = self.function.counts
            result = self.function(*args)
            after = self.function.counts
            if after.traced > before.traced and after.eager == before.eager and not self.function._has_effects:
                for generator, state in zip(self._generators, states, strict=True):
                    set_state_of(generator, state)
                result = self.function(*args)
        return result
