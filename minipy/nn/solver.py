"""The training loop.

>>> solver = Solver(model, train_batches, test_batches, update_rule="adam", num_epochs=5)
>>> solver.init()
>>> solver.train()
"""

from __future__ import annotations

import contextlib
import copy
import math
import numbers
import os
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

import numpy

import minipy.numpy as np
from minipy.nn import _checkpoint, _progress, _scores, init, optim
from minipy.nn._batches import Batches
from minipy.nn._hdf5 import Path
from minipy.nn._lookup import function_in
from minipy.nn._randomness import random_state, set_random_state
from minipy.nn._ranks import Ranks, from_rank_zero
from minipy.nn._step import State, Steps, copied, make_params, refill
from minipy.nn.io import DataBatch
from minipy.nn.model import ModelBase

if TYPE_CHECKING:
    from minipy.nn._batches import Source

__all__ = ["Solver"]

_Count = TypeVar("_Count", bound=int | None)


class Solver:
    """Trains a model with one update for each batch, and leaves it with its best epoch's parameters.

    The data are iterables of `DataBatch`es or of pairs `(data, label)`, or functions that return such iterables.
    `test_dataiter` may be None. Each keyword becomes an attribute:

    - `task_type`: epochs are ranked by accuracy (`"classification"`) or by loss (`"regression"`).
    - `init_rule`, `update_rule`: a function, or the name of one in `nn.init` or `nn.optim`; `init_config` and
      `optim_config` are their settings. Learning rates are multiplied by `lr_decay` after each epoch.
    - `train_acc_num_samples`: how many training rows are scored after each epoch; None for all.
    - `verbose`: show a bar on a terminal or in a notebook, and otherwise the loss every `print_every` steps.
    - `callback`: called with the solver after each epoch. Training stops if it returns True.
    - `jit`: compile the step.
    - `checkpoint`: a file to save to after each epoch, and to resume from if it exists.
    - `distributed`: divide each batch among the MPI ranks.
    """

    def __init__(
        self,
        model: ModelBase,
        train_dataiter: Source,
        test_dataiter: Source | None = None,
        *,
        task_type: str = "classification",
        init_rule: str | Callable[..., Any] = "xavier",
        init_config: dict[str, Any] | None = None,
        update_rule: str | Callable[..., Any] = "sgd",
        optim_config: dict[str, Any] | None = None,
        lr_decay: float = 1.0,
        num_epochs: int = 10,
        train_acc_num_samples: int | None = 1000,
        print_every: int = 10,
        verbose: bool = True,
        callback: Callable[[Solver], Any] | None = None,
        jit: bool = False,
        checkpoint: Path | None = None,
        distributed: bool = False,
        **unknown: object,
    ) -> None:
        if unknown:
            raise ValueError(f"Solver has no option {', '.join(map(repr, unknown))}.")
        if not isinstance(model, ModelBase):
            raise TypeError(f"The model must be an instance of a subclass of ModelBase, not {model!r}.")
        if task_type not in ("classification", "regression"):
            raise ValueError(f"task_type must be 'classification' or 'regression', not {task_type!r}.")
        if callback is not None and not callable(callback):
            raise TypeError(f"callback must be a function of the solver, not {callback!r}.")
        self.model, self.train_dataiter, self.test_dataiter = model, train_dataiter, test_dataiter
        self.task_type, self.lr_decay = task_type, lr_decay
        self.init_rule, self.init_config = init_rule, dict(init_config or {})
        self.update_rule, self.optim_config = function_in(optim, update_rule, "update_rule"), dict(optim_config or {})
        self.num_epochs, self.print_every = _count("num_epochs", num_epochs, 0), _count("print_every", print_every)
        self.train_acc_num_samples = _count("train_acc_num_samples", train_acc_num_samples, optional=True)
        self.verbose, self.callback = verbose, callback
        self.jit, self.checkpoint, self.distributed = jit, checkpoint, distributed

        self.init_rules: dict[str, Callable[..., Any]] = {}
        self.init_configs: dict[str, dict[str, Any]] = {}
        self.optim_configs: dict[str, dict[str, Any]] = {}
        function_in(init, init_rule, "init_rule")
        self._configure()

        self.epoch = 0
        self.best_val_acc = 0.0 if task_type == "classification" else math.inf
        self.best_params: dict[str, Any] = {}
        self.best_aux_params: dict[str, Any] = {}
        self.loss_history: list[numpy.float64] = []
        self.train_acc_history: list[float] = []
        self.val_acc_history: list[float] = []

        self._epochs_done = 0
        self._stopped = False  # by the callback
        self._has_finished = False
        self._latest: tuple[dict[str, Any], dict[str, Any]] | None = None  # what the best parameters replaced
        self._ranks_score_together = False  # only within `train`: elsewhere one rank may ask alone
        self._steps: Steps | None = None
        self._sources: dict[int, Batches] = {}

    def init(self) -> None:
        """Give each declared parameter, auxiliary ones too, its initial value."""
        self._initialise(keep=False)

    def train(self) -> None:
        """Run `num_epochs` epochs, or what a checkpoint or an interruption has left of them.

        A loss that is not finite raises `FloatingPointError`, and the model goes back to the last parameters
        that gave a finite one.
        """
        display = _progress.display(self.verbose and self._ranks.is_leader, self.print_every)
        with self._ranks.placed(), contextlib.closing(display):
            self._start(display)
            is_built = False
            while self._epochs_done < self.num_epochs and not self._stopped:
                began = time.perf_counter()
                self.epoch = self._epochs_done + 1
                self._run_epoch(display, is_built)
                is_built = True
                self._ranks_score_together = self._ranks.are_several
                try:
                    scores = self._finish_epoch()
                finally:
                    self._ranks_score_together = False
                display.say(
                    f"(Epoch {self.epoch} / {self.num_epochs}) {scores}, time: {time.perf_counter() - began:f}."
                )
                self._stopped = self._callback_says_stop()
                if self.checkpoint is not None:
                    self.save(self.checkpoint)
            if self.best_params:
                self._latest = dict(self.model.params), dict(self.model.aux_params)
                self.model.params.update(copied(self.best_params))
                self.model.aux_params.update(copied(self.best_aux_params))
            self._has_finished = True

    def check_accuracy(self, dataiter: Source, num_samples: int | None = None) -> float:
        """Return the accuracy, or in regression the mean loss, on all of `dataiter` or on `num_samples` rows."""
        model, steps, limit = self.model, self._current_steps(), _count("num_samples", num_samples, optional=True)

        def predict(batch: DataBatch) -> Any:
            if not model.params:
                self._initialise(keep=True)
                self._build(batch)
            return steps.predict(dict(model.params), dict(model.aux_params), batch)

        def loss(outputs: Any, batch: DataBatch) -> float:
            return float(np.sum(model.loss_batch(batch, outputs)))

        measure = _scores.accuracy if self.task_type == "classification" else loss
        with self._ranks.placed(), self._batches(dataiter).from_the_start(limit) as batches:
            return _scores.average(batches, predict, measure, limit, self._ranks_score_together)

    def explain(self) -> str:
        """Return `jit`'s report on the step, and on the forward pass that scores each epoch."""
        return self._current_steps().explain() or "Nothing is compiled, since jit is False."

    def save(self, path: Path) -> None:
        """Write all that training depends on to an HDF5 file, which is replaced whole or not at all."""
        if self._ranks.is_leader:
            _checkpoint.write(path, self._snapshot())

    def load(self, path: Path) -> None:
        """Go back to a saved state, from which `train` continues. A file that does not fit changes nothing."""
        with self._ranks.placed():
            self._ranks.agree(True)  # waits for rank 0, which may be writing the file
            saved = _checkpoint.read(path)
            before = self._snapshot()
            try:
                self._initialise(keep=True)  # for the names and shapes
                is_lazy = not self.model.param_configs
                if is_lazy and self.train_dataiter is not None:
                    with self._batches(self.train_dataiter).from_the_start() as batches:
                        self._build(next(iter(batches)))
                with _checkpoint.blamed(path):
                    own = self._snapshot()
                    saved = _checkpoint.renumbered(saved, own) if is_lazy else saved
                    _checkpoint.check_fit(saved, own)
                    self._restore(saved)
            except BaseException:
                self._restore(before)
                raise
        self._has_finished = False

    # Setting up

    def _configure(self) -> None:
        """Give settings to the parameters that have none yet."""
        for name, config in self.model.param_configs.items():
            if name not in self.init_rules:
                own = "init_rule" in config
                self.init_rules[name] = function_in(init, config["init_rule"] if own else self.init_rule, "init_rule")
                dtype = {key: x for key, x in self.init_config.items() if key == "dtype"}
                self.init_configs[name] = dtype | dict(config.get("init_config", {} if own else self.init_config))
        brought = self.model._own_update_configs()
        for name in [*self.model.param_configs, *self.model.params]:
            settings = {key: x for key, x in brought.get(name, {}).items() if key != "update_rule"}
            self.optim_configs.setdefault(name, self.optim_config | copy.deepcopy(settings))

    def _initialise(self, keep: bool) -> None:
        model = self.model
        self._configure()
        with self._ranks.placed():
            for name, config in model.param_configs.items():
                if not keep or name not in model.params:
                    model.params[name] = np.array(self.init_rules[name](config["shape"], self.init_configs[name]))
            for name, value in model.aux_param_configs.items():
                if not keep or name not in model.aux_params:
                    model.aux_params[name] = np.array(value) if isinstance(value, np.ndarray) else value
        self._ranks.share(model.params, model.aux_params)

    def _build(self, batch: DataBatch) -> None:
        """Let a model that declares no parameters make them, as layers do when they first see their input."""
        if not self.model.param_configs:
            make_params(self.model, batch)
            self._configure()
            self._ranks.share(self.model.params, self.model.aux_params)

    def _start(self, display: _progress.Silence) -> None:
        if self.train_dataiter is None:
            raise ValueError("train() needs batches, but train_dataiter is None.")
        path = None if self.loss_history else self.checkpoint
        if path is not None and self._ranks.agree(self._ranks.is_leader and _checkpoint.exists(path)):
            self.load(path)
            display.say(f"Resuming after epoch {self._epochs_done}, from {os.fspath(path)}.")
        model = self.model
        if self._has_finished:
            self._epochs_done, self._has_finished = 0, False
        elif self._latest and all(np.array_equal(model.params.get(name), x) for name, x in self.best_params.items()):
            refill(model.params, self._latest[0])
            refill(model.aux_params, self._latest[1])
        self._latest = None
        self._stopped = self._stopped and self._epochs_done > 0 and self._callback_says_stop()
        self._initialise(keep=True)
        if not self.loss_history:
            self._batches(self.train_dataiter).reset()

    # One epoch

    def _run_epoch(self, display: _progress.Silence, is_built: bool) -> None:
        model, batches = self.model, self._batches(self.train_dataiter)
        if self._ranks.are_several:  # the ranks must cut the same batches, whatever each has drawn since the last epoch
            self._restore_order(from_rank_zero(self._order()))
        count = batches.count()
        display.start_epoch(self.epoch, self.num_epochs, count)
        done = len(self.loss_history)
        total = count and done + count * (self.num_epochs - self._epochs_done)
        state = good = None
        try:
            for iteration, batch in enumerate(batches, done + 1):
                if state is None:
                    if not is_built:
                        self._build(batch)
                    state = good = self._state()
                    steps = self._current_steps()
                loss, updated = steps.train(state, batch, iteration)
                if not math.isfinite(loss):
                    state = good
                    raise _diverged(f"The loss is {loss} at iteration {iteration} (epoch {self.epoch})")
                good, state = state, updated
                self.loss_history.append(numpy.float64(loss))
                display.step(iteration, total, loss)
            # No later step checks the last update before it is scored and saved.
            for name, value in state.params.items() if state else ():
                if not np.isfinite(value).all():
                    state = good
                    raise _diverged(
                        f"Parameter {name!r} is not finite after iteration {iteration} (epoch {self.epoch})"
                    )
        finally:
            if state is not None:
                refill(model.params, state.params)
                refill(model.aux_params, state.aux)
                self.optim_configs.update(state.configs)
            batches.reset()

    def _state(self) -> State:
        self._configure()
        params = {name: np.asarray(x, order="C") for name, x in self.model.params.items()}
        if not params:
            raise ValueError("The model has no parameters to train. Declare them with add_param.")
        configs = {name: dict(self.optim_configs[name]) for name in params}
        return State(params, dict(self.model.aux_params), configs)

    def _finish_epoch(self) -> str:
        """Score the model, note it if it is the best, and decay the learning rates. Return the scores as text."""
        what = "acc" if self.task_type == "classification" else "loss"
        train = self.check_accuracy(self.train_dataiter, self.train_acc_num_samples)
        text = f"train {what}: {train:f}"
        if self.test_dataiter is not None:
            value = self.check_accuracy(self.test_dataiter)
            text += f", val {what}: {value:f}"
            self.val_acc_history.append(value)
            is_better = value > self.best_val_acc if what == "acc" else value < self.best_val_acc
            if is_better or (not self.best_params and math.isfinite(value)):
                self.best_val_acc = value
                self.best_params, self.best_aux_params = copied(self.model.params), copied(self.model.aux_params)
        self.train_acc_history.append(train)
        for config in self.optim_configs.values():
            if "learning_rate" in config:
                config["learning_rate"] = config["learning_rate"] * self.lr_decay
        self._epochs_done = self.epoch
        return text

    def _callback_says_stop(self) -> bool:
        if self.callback is None:
            return False
        answer = self.callback(self)
        return self._ranks.agree(np.isscalar(answer) and np.asarray(answer).dtype == bool and bool(answer))

    # The parts

    @property
    def _ranks(self) -> Ranks:
        return Ranks(self.distributed)

    def _current_steps(self) -> Steps:
        named = {name: x["update_rule"] for name, x in self.model._own_update_configs().items() if "update_rule" in x}
        own = {name: function_in(optim, rule, "update_rule") for name, rule in named.items()}
        usual = function_in(optim, self.update_rule, "update_rule")
        settings = (self.model, usual, own, bool(self.jit), self._ranks.are_several)
        if self._steps is None or self._steps.settings != settings:
            self._steps = Steps(*settings)
        return self._steps

    def _batches(self, source: Source) -> Batches:
        if source is not self.train_dataiter and source is not self.test_dataiter:
            return Batches(source, "dataiter")
        if id(source) not in self._sources:
            name = "train_dataiter" if source is self.train_dataiter else "test_dataiter"
            used = (id(self.train_dataiter), id(self.test_dataiter))
            self._sources = {k: x for k, x in self._sources.items() if k in used} | {id(source): Batches(source, name)}
        return self._sources[id(source)]

    # The state that a checkpoint holds

    def _snapshot(self) -> dict[str, Any]:
        return {
            "task_type": self.task_type,
            "update_rule": getattr(self.update_rule, "__name__", type(self.update_rule).__name__),
            "params": dict(self.model.params),
            "aux_params": dict(self.model.aux_params),
            "optim_configs": dict(self.optim_configs),
            "epoch": self._epochs_done,
            "stopped": self._stopped,
            "latest": self._latest,
            "best_val_acc": float(self.best_val_acc),
            "best_params": self.best_params,
            "best_aux_params": self.best_aux_params,
            "loss_history": numpy.array(self.loss_history, float),
            "train_acc_history": numpy.array(self.train_acc_history, float),
            "val_acc_history": numpy.array(self.val_acc_history, float),
            "order": self._order(),
        }

    def _restore(self, saved: dict[str, Any]) -> None:
        self._restore_order(saved["order"])
        refill(self.model.params, saved["params"])
        refill(self.model.aux_params, saved["aux_params"])
        refill(self.optim_configs, saved["optim_configs"])
        self.epoch = self._epochs_done = saved["epoch"]
        self._stopped, self._latest, self.best_val_acc = saved["stopped"], saved["latest"], saved["best_val_acc"]
        self.best_params, self.best_aux_params = saved["best_params"], saved["best_aux_params"]
        self.loss_history[:] = saved["loss_history"]
        self.train_acc_history[:] = saved["train_acc_history"].tolist()
        self.val_acc_history[:] = saved["val_acc_history"].tolist()

    def _order(self) -> dict[str, Any]:
        """Return what decides the coming batches and draws."""
        sources = (self.train_dataiter, self.test_dataiter)
        return {
            "data": [None if source is None else self._batches(source).state() for source in sources],
            "random": random_state(self.model, *sources),
        }

    def _restore_order(self, order: dict[str, Any]) -> None:
        sources = (self.train_dataiter, self.test_dataiter)
        for source, state in zip(sources, order["data"], strict=True):
            if source is not None:
                self._batches(source).restore(state)
        set_random_state(order["random"], self.model, *sources)


def _count(option: str, value: _Count, least: int = 1, optional: bool = False) -> _Count:
    if not (value is None and optional) and not (isinstance(value, numbers.Integral) and int(value) >= least):
        raise ValueError(f"{option} must be an integer of at least {least}, not {value!r}.")
    return value


def _diverged(what: str) -> FloatingPointError:
    return FloatingPointError(
        f"{what}. The model keeps the last parameters that gave a finite loss, or its first ones. "
        "Try a lower learning rate, and look for NaN in the data."
    )
