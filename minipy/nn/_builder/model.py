"""A model that is put together from modules."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NoReturn, Self

from minipy.array import Value
from minipy.nn import layers
from minipy.nn._builder.layer import Layer
from minipy.nn._builder.parts import Part, current_pass, enrol, is_mode, mode_named, own_array, running, store_of
from minipy.nn._builder.record import Record
from minipy.nn._lookup import function_in
from minipy.nn._renumbering import renumbering
from minipy.nn.model import ModelBase

if TYPE_CHECKING:
    from minipy.array import Array
    from minipy.array.types import ArrayLike, Function, Kwargs
    from minipy.nn.io import DataBatch

    Inputs = ArrayLike | tuple[ArrayLike, ...] | None


def _spread(x: Inputs) -> tuple[Any, ...]:
    return () if x is None else tuple(map(own_array, x if isinstance(x, tuple) else (x,)))


def _reduced(result: Any) -> Any:
    if isinstance(result, (tuple, list)):
        return tuple(map(_reduced, result))
    return result.item() if isinstance(result, Value) and result.size == 1 else result


def _as_a_pass(forward: Function) -> Function:
    """Return `forward(model, ...)` as a pass of that model, in the mode that its argument `mode` names."""
    parameters = list(inspect.signature(forward).parameters.values())[1:]
    positional = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    position = positional.index("mode") if "mode" in positional else None
    takes_mode = any(p.name == "mode" or p.kind is p.VAR_KEYWORD for p in parameters)

    @functools.wraps(forward)
    def forward_pass(model: Model, *args: Any, **kwargs: Any) -> Any:
        inputs = list(map(own_array, args))
        holder: Any
        holder, key = (inputs, position) if position is not None and position < len(args) else (kwargs, "mode")
        mode = kwargs.get("mode") if holder is kwargs else holder[key]
        if is_mode(mode):
            holder[key] = mode_named(mode)
            if not takes_mode:
                del kwargs["mode"]
        enrol(model, [model])
        usual = model._mode
        with running(model):
            model._mode = usual
            if is_mode(mode) and usual != mode:
                getattr(model, mode_named(mode))()
            return forward(model, *inputs, **kwargs)

    return forward_pass


def _passing_mode(forward: Function) -> Function:
    """Return a function of the user's that may have no argument `mode` as one that takes it."""
    try:
        parameters = list(inspect.signature(forward, follow_wrapped=False).parameters.values())
    except ValueError:  # written in C
        parameters = []
    takes_mode = not isinstance(forward, Part) and any(p.name == "mode" or p.kind is p.VAR_KEYWORD for p in parameters)
    return forward if takes_mode else lambda *args, mode, **kwargs: forward(*args, **kwargs)


class Model(Part, ModelBase):
    """A network of the modules in its attributes, with a loss.

    A subclass defines `forward(data, mode="training")`. `loss` is a function or a name in `minipy.nn.layers`;
    a subclass may define the method `loss` instead.
    """

    _builder_adopted: list[Layer]
    _builder_record: Record | None

    def __new__(cls, *args: object, **kwargs: object) -> Self:
        self = super().__new__(cls)
        vars(self).update(_builder_adopted=[], _builder_record=None)
        store_of(self).has_model = True
        return self

    def __init__(self, loss: Function | str | None = None) -> None:
        made = self.params, self.aux_params
        super().__init__()
        self.params, self.aux_params = made
        if loss is not None:
            self.loss = loss  # type: ignore[method-assign,assignment]

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        forward = inspect.getattr_static(cls, "forward")
        inherited = any(issubclass(base, Model) and vars(base).get("forward") is forward for base in cls.__mro__[1:])
        if not inherited and callable(forward) and not isinstance(forward, staticmethod):
            cls.forward = _as_a_pass(forward)  # type: ignore[method-assign]

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "loss" and value is not None:
            value = function_in(layers, value, "loss")
        enrol(self, [value])
        super().__setattr__(name, value)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_builder_record": None}

    @property
    def params(self) -> dict[str, Any]:
        """The parameters that have been made, by name."""
        return store_of(self).params

    @params.setter
    def params(self, values: dict[str, Any]) -> None:
        store_of(self).params = values

    @property
    def aux_params(self) -> dict[str, Any]:
        """The auxiliary parameters, such as moving statistics, by name."""
        return store_of(self).aux_params

    @aux_params.setter
    def aux_params(self, values: dict[str, Any]) -> None:
        store_of(self).aux_params = values

    def add_param(self, *args: object, **kwargs: object) -> NoReturn:
        """Refuse: the parameters of this kind of model belong to its layers."""
        raise NotImplementedError("A builder model takes its parameters from its layers. Use modules.Variable.")

    add_params = add_aux_param = add_param

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """Return the predictions. A mode that is passed holds for the model's modules during that call."""
        raise NotImplementedError(f"{type(self).__name__} must define forward(self, data, mode='training').")

    def loss(self, *args: Any, **kwargs: Any) -> Any:
        """Return the loss, given the predictions and then the labels."""
        raise NotImplementedError(f"{type(self).__name__} has no loss. Pass one to Model.__init__, or define loss.")

    def forward_batch(self, batch: DataBatch, mode: str) -> Any:
        """Return the predictions for all of `batch.data`."""
        return self.forward(*batch.data, mode=mode_named(mode))

    def loss_batch(self, batch: DataBatch, forward_outputs: Any) -> Any:
        """Return the loss of the predictions against all of `batch.label`."""
        with running(self):
            return self.loss(*_spread(forward_outputs), *(batch.label or ()))

    def __call__(
        self,
        forward_args: Inputs = None,
        forward_kwargs: dict[str, Any] | None = None,
        labels: Inputs = None,
        loss_kwargs: dict[str, Any] | None = None,
        forward: Function | None = None,
        loss: Function | str | None = None,
        attach_all: bool = True,
        reduce_array: bool = False,
    ) -> Any:
        """Run a training pass and record it for `backward`. Return the loss, or the predictions if there is none.

        `forward_args` and `labels` are arrays or tuples of them. `forward` and `loss` replace the model's own.
        Without `attach_all`, only what the pass gives to `attach` is tracked. `reduce_array` turns results of one
        element into Python numbers.

        Within a pass of another model, the call is a step of that pass: it keeps the mode, makes no record of its
        own, and applies a loss only if it is given labels or a loss.
        """
        self._builder_record = None
        is_step = current_pass() is not None
        if loss is not None:
            loss = function_in(layers, loss, "loss")
        elif labels is not None or not (is_step or getattr(self.loss, "__func__", None) is Model.loss):
            loss = self.loss
        kwargs = {"mode": self._mode if is_step else "training", **(forward_kwargs or {})}
        evaluate = functools.partial(self._evaluate, forward, forward_args, kwargs, loss, labels, loss_kwargs or {})
        if is_step:
            result = evaluate(None)
        else:
            record = self._new_record(attach_all)
            result = record.run(lambda: evaluate(record))
            self._builder_record = record
        return _reduced(result) if reduce_array else result

    def backward(self, upstream: object = None) -> dict[str, Any]:
        """Return the gradients of the last call by name. `upstream` is the gradient of its result; ones by default."""
        if self._builder_record is None:
            raise RuntimeError("backward needs a recorded pass. Call the model first, as in model(data, labels=y).")
        return self._builder_record.gradients(upstream)

    def grad_and_loss(self, data: Inputs, labels: Inputs = None) -> tuple[dict[str, Any], Any]:
        """Return the gradients by name and the loss of one training pass. No record is kept for `backward`."""
        self._builder_record = None
        record = self._new_record(attach_all=True)
        loss = record.run(lambda: self._evaluate(None, data, {"mode": "training"}, self.loss, labels, {}, record))
        return record.gradients(), loss

    def attach(self, name: str, array: Array) -> Model:
        """During a recorded pass, track `array` from here on, so that `backward` gives its gradient as `name`.

        In a pass that is not recorded, do nothing.
        """
        now = current_pass()
        if now is None:
            raise RuntimeError("attach works during a pass of the model: call it in forward or in the loss.")
        if now.record is not None:
            now.record.attach(name, array)
        return self

    def detach(self, name: str) -> Model:
        """Leave `name` out of the gradients of the pass that is running, or else of the last one."""
        now = current_pass()
        record = self._builder_record if now is None else now.record
        if record is not None:
            record.detach(name)
        elif now is None:
            raise RuntimeError("detach applies to one pass: call it in forward, or between the call and backward.")
        return self

    def _own_values(self) -> ModelBase:
        """Return a plain model over this one's arrays, without those of a model that it is nested in."""
        plain, foreign = ModelBase(), self._foreign_names()
        plain.params = {name: x for name, x in self.params.items() if name not in foreign}
        plain.aux_params = {name: x for name, x in self.aux_params.items() if name not in foreign}
        return plain

    def _datasets(self) -> dict[str, Any]:
        plain = self._own_values()
        if not plain.params and any(layer._param_names for layer in self._layers()):
            raise ValueError("Cannot save: the layers make their parameters at the first call. Run a forward pass.")
        return plain._datasets()

    def _prepare_load(self, datasets: Mapping[str, Any], path: str) -> Callable[[], None]:
        plain = self._own_values()
        plain.param_configs = {name: {} for layer in self._layers() for name in layer._param_names}
        plain.aux_param_configs = {name: None for layer in self._layers() for name in layer._aux_param_names}
        known = {f"param_{name}" for name in plain.param_configs | plain.params}
        known |= {f"aux_param_{name}" for name in plain.aux_param_configs | plain.aux_params}
        names = renumbering(set(datasets), known)
        if known.issuperset(names.values()):
            # A layer that was never called had nothing to save, and makes its parameters when it is.
            plain.param_configs = {name: {} for name in plain.param_configs if f"param_{name}" in names.values()}
        store_in_plain = plain._prepare_load({names[name]: x for name, x in datasets.items()}, path)

        def store() -> None:
            store_in_plain()
            self.params.update(plain.params)
            self.aux_params.update({name: x for name, x in plain.aux_params.items() if x is not None})

        return store

    def _own_update_configs(self) -> dict[str, dict[str, Any]]:
        return {name: config for layer in self._layers() for name, config in layer._update_configs.items()}

    def _layers(self) -> list[Layer]:
        return [part for part in enrol(self, [self]) if isinstance(part, Layer)]

    def _foreign_names(self) -> set[str]:
        """Return the names in `params` that belong to layers of another model, which shares this one's store."""
        mine = set(self._layers())
        return {name for name, layer in store_of(self).layers.items() if layer not in mine}

    def _new_record(self, attach_all: bool) -> Record:
        foreign = self._foreign_names()
        return Record(store_of(self), foreign if attach_all else None)

    def _evaluate(
        self,
        forward: Function | None,
        args: Inputs,
        kwargs: Kwargs,
        loss: Function | None,
        labels: Inputs,
        loss_kwargs: Kwargs,
        record: Record | None,
    ) -> Any:
        usual, mode = self._mode, mode_named(kwargs["mode"])
        with running(self) as now:
            self._mode, now.record = usual, record or now.record
            if usual != mode:
                getattr(self, mode)()
            predictions = _passing_mode(self.forward if forward is None else forward)(
                *_spread(args), **kwargs | {"mode": mode}
            )
            if loss is None or predictions is None:
                return predictions
            return loss(*_spread(predictions), *_spread(labels), **loss_kwargs)

    def _as_member(self, *args: Any) -> Any:
        return self.forward(*args, mode=self._mode)
