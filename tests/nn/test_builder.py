"""Models made of layers: recording, modes, nesting, updates and files."""

import copy
import pickle

import numpy
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import minipy
import minipy.numpy as np
from minipy.nn.io import DataBatch
from minipy.nn.model_builder import Layer, Model, Sequential, Updater
from minipy.nn.modules import BatchNorm, Dropout, FullyConnected, Identity, ReLU, Tanh, Variable

X = numpy.random.default_rng(0).normal(size=(6, 3))
Y = numpy.array([0, 1, 1, 0, 1, 0])


class Net(Model):
    def __init__(self, *layers, loss="softmax_loss"):
        super().__init__(loss)
        self.net = Sequential(*layers)

    def forward(self, data, mode="training"):
        return self.net(data)


class Scale(Layer):
    def __init__(self, value=2.0, name=None):
        super().__init__(("gain",), name=name)
        self._register_init_configs({"value": value})

    def param_shapes(self, shape):
        return {self.gain: shape[1:]}

    def forward(self, x):
        return x * self._get_param(self.gain)


def assert_matches_differences(model, gradients, loss=None):
    loss = loss or (lambda: model.loss(model.forward(X), Y))
    assert gradients.keys() == model.params.keys()
    for name, value in dict(model.params).items():
        step = 1e-6 * numpy.random.default_rng(1).normal(size=value.shape)
        sides = []
        for moved in (value + step, value - step):
            model.params[name] = moved
            sides.append(float(loss()))
        model.params[name] = value
        assert_allclose(float(np.sum(gradients[name] * step)) * 1e6, (sides[0] - sides[1]) * 5e5, atol=1e-6)


def test_first_and_later_calls_with_shared_layers_and_operators(engine):
    shared = FullyConnected(3)
    model = Net(shared, Tanh(), shared * Scale() + Identity() - Scale(0.5), BatchNorm(fix_gamma=False), np.sin)
    for _ in range(2):
        loss = model(X, labels=Y)
        assert_allclose(float(loss), float(model.loss(model.forward(X), Y)))
        assert_matches_differences(model, model.backward())
    gradients, again = model.grad_and_loss(X, Y)
    assert f"{again:f}" == "%f" % loss  # noqa: UP031
    assert_matches_differences(model, gradients)


def test_a_pass_has_its_effects_once(engine):
    calls = []
    norm = BatchNorm()
    model = Net(lambda x: calls.append(1) or x, norm, Scale(), Dropout(0.5), loss=None)
    for step in (1, 2):
        np.random.seed(3)
        out = model(X).asnumpy()
        gradients = [model.backward(), model.backward()]
        following = float(np.random.rand())
        np.random.seed(3)
        assert_array_equal(out != 0, Dropout(0.5)(X).asnumpy() != 0)
        assert following == float(np.random.rand()) and len(calls) == step
        assert_allclose(next(iter(norm.aux_param_dict.values())).asnumpy(), (1 - 0.9**step) * X.mean(0))
        for found in gradients:
            assert_allclose(found[model.net[2].gain].asnumpy(), out.sum(0) / 2)


def test_upstream_and_writes_between_the_passes():
    for warm in (False, True):
        model, x = Net(Scale(name="s"), Scale(3, name="t"), lambda h: (h, h.sum()), loss=None), X.copy()
        if warm:
            model.forward(x)
        model(x)
        x[...] = model.params["t_gain"][...] = 0
        assert_allclose(model.backward((X, 2.0))["s_gain"], 3 * (X * (X + 2)).sum(0))
        assert_allclose(model.backward()["s_gain"], 6 * X.sum(0))
    with pytest.raises(ValueError, match="shape"):
        model.backward((X.T, 1.0))


def test_every_reference_to_a_parameter_counts_and_no_bit_changes():
    model = Net(Scale(name="s"), loss=lambda out, w: out.sum() + (w * w).sum())
    w = model.params["s_gain"] = np.array([-0.0, 0.0, 1.5])
    before = w.tobytes()
    model(X, loss_kwargs={"w": w})
    assert_allclose(model.backward()["s_gain"], X.sum(0) + 2 * w)
    assert model.params["s_gain"] is w and w.tobytes() == before


def test_options_of_a_call():
    model = Net(Scale(name="s"))
    loss = model(
        (X, X),
        {"shift": 1},
        (Y, Y),
        {"power": 2},
        forward=lambda a, b, shift: (model.net(a) + shift, b),
        loss=lambda p, q, y, z, power: (p**power).sum() + q.sum() + (y - z).sum(),
        reduce_array=True,
    )
    assert type(loss) is float
    assert_allclose(loss, ((2 * X + 1) ** 2).sum() + X.sum())
    assert_allclose(model.backward()["s_gain"], (2 * (2 * X + 1) * X).sum(0))
    assert_allclose(model(X, labels=X, loss="l2_loss"), (X**2).sum() / 6)


def test_attach_and_detach(engine):
    class Probed(Net):
        def forward(self, data):
            self.attach("data", data).attach("unused", np.ones(2)).detach("t_gain")
            hidden = self.net[0](data)
            self.attach("hidden", hidden)
            return self.net[1](hidden)

    model = Probed(Scale(name="s"), Scale(3, name="t"), loss=np.sum)
    for attach_all in (True, True, False):
        model(X.copy(), attach_all=attach_all)
        gradients = {name: g.asnumpy() for name, g in model.backward().items()}
        assert gradients.keys() == {"data", "unused", "hidden"} | ({"s_gain"} if attach_all else set())
        assert (gradients["data"] == 6).all() and (gradients["hidden"] == 3).all() and not gradients["unused"].any()
        assert_allclose(gradients.get("s_gain", 3 * X.sum(0)), 3 * X.sum(0))
    assert "data" not in model.detach("data").backward()


def test_a_pass_that_tracks_nothing_has_no_gradients():
    model = Net(Scale())
    model(X, labels=Y, attach_all=False)
    assert model.backward() == {}


@pytest.mark.parametrize("warm", [False, True])
def test_gradients_can_be_differentiated(warm):
    model = Net(Scale(name="s"), loss=lambda out: (out**2).sum())
    if warm:
        model.forward(X)
    found = minipy.grad(lambda x: model.grad_and_loss(x)[0]["s_gain"].sum())(X)
    assert_allclose(found, 8 * X)


def test_nested_appended_and_unregistered_modules():
    hidden = Scale(0.5)

    class Outer(Model):
        def __init__(self):
            super().__init__("softmax_loss")
            self.inner = Net(FullyConnected(3))
            self.blocks = {"deep": [(Sequential(Net(Scale())),)]}
            self.later = []

        def forward(self, data, mode="training"):
            data = self.blocks["deep"][0][0](ReLU()(hidden(self.inner(data))))
            return Sequential(*self.later)(data)

    model = Outer()
    updater = Updater(model, learning_rate=0.5)
    model(X, labels=Y)
    assert_matches_differences(model, model.backward())
    model.later.append(FullyConnected(2))
    model.inner.net.append(Scale())
    model(X, labels=Y)
    gradients, before = model.backward(), dict(model.params)
    assert len(gradients) == 7
    assert_matches_differences(model, gradients)
    Updater(model.inner)(gradients)
    assert sum(model.params[name] is not x for name, x in before.items()) == 3
    model.params = dict(before)
    updater(gradients)
    for name, x in before.items():
        assert_allclose(model.inner.params[name], x - 0.5 * gradients[name])


def test_two_models_share_a_layer():
    shared = Scale(name="s")
    first, second = Net(shared, Scale(name="a")), Net(shared, Scale(name="b"))
    first.forward(X)
    gradients, _ = second.grad_and_loss(X, Y)
    assert gradients.keys() == {"s_gain", "b_gain"}
    Updater(second, learning_rate=1)(gradients)
    assert_allclose(first.forward(X), 2 * X * (2 - gradients["s_gain"]))


def test_a_gradient_flows_through_another_model_to_this_one_alone():
    critic = Net(Scale(3))
    model = Net(Scale(name="s"), loss=lambda out: critic(out).sum())
    gradients, _ = model.grad_and_loss(X)
    assert list(gradients) == ["s_gain"]
    assert_allclose(gradients["s_gain"], 3 * X.sum(0))


def test_modes():
    def is_training(out):
        return bool((out == 0).any())

    ones = np.ones((4, 50))
    for layer in (Dropout(0.5), Net(Dropout(0.5)), lambda x: Dropout(0.5)(x)):
        model = Net(layer, loss=None)
        assert not any(is_training(model.forward(ones, mode)) for mode in ("inference", "test"))
        assert not is_training(model.forward_batch(DataBatch([ones], None), "test"))
        assert is_training(model.forward(ones))
        model.inference()
        model.net.append(Dropout(0.5))
        assert not is_training(model.forward(ones))
        assert is_training(model.forward(ones, "train")) and is_training(model(ones))
    frozen = Net(Dropout(0.5), loss=None)
    frozen.net[0].inference()
    assert not is_training(frozen(ones))


def test_forward_may_switch_modes_itself_and_use_either_spelling():
    class Switching(Net):
        def forward(self, data, mode="training"):
            assert (mode == "training") == (mode == "train") == (mode not in ("test",)) == (mode != "inference")
            self.training() if mode == "training" else self.inference()
            return self.net(data)

    model = Switching(Dropout(0.5), loss=None)
    assert_allclose(model.forward(X, "test"), X / 2)
    assert (model(X) == 0).any()


def test_configs():
    layer = FullyConnected(
        2,
        init_configs={"init_rule": "constant", "value": 1, "bias": {"value": 3}},
        update_configs={"learning_rate": 0.5, ("weight", "bias"): {"momentum": 0.5}, "bias": {"learning_rate": 0}},
    )
    model = Net(layer)
    assert_allclose(model.forward(X), X @ numpy.ones((3, 2)) + 3)
    weight, bias = model.params
    updater = Updater(model, update_rule="sgd_momentum")
    for _ in range(2):
        updater({name: np.ones_like(x) for name, x in model.params.items()})
    assert (model.params[weight] == 1 - 0.5 - 0.75).all() and (model.params[bias] == 3).all()
    assert (updater.momentum, updater[weight].learning_rate) == (0.5, 0.5)
    with pytest.raises(ValueError, match="differ in learning_rate"):
        _ = updater.learning_rate
    updater.learning_rate = 2
    updater[bias].learning_rate = updater.learning_rate * 2
    updater[weight] = {"update_rule": lambda w, dw, config: (dw, config)}
    assert list(updater.keys()) == [weight, bias] and dict(updater.items())[bias]["learning_rate"] == 4
    updater({weight: np.zeros((2, 3))})
    assert not model.params[weight].any() and not hasattr(updater, "beta1")
    assert list(Updater(model).values()) == [{"learning_rate": rate, "momentum": 0.5} for rate in (0.5, 0)]


def test_variable_and_preloaded_values():
    model = Model(lambda v: (v * v).sum())
    model.v = Variable((2,), name="v")
    model.params["v_variable"] = numpy.array([1.0, 2.0])
    model(forward=model.v)
    assert_array_equal(model.backward()["v_variable"], [2, 4])


def deep():
    return Net(*(FullyConnected(3) for _ in range(11)), BatchNorm(), Scale())


@pytest.mark.parametrize("warm", [False, True])
def test_a_file_loads_into_a_model_whose_layers_have_other_numbers(tmp_path, warm):
    pytest.importorskip("h5py")
    first, second, other = deep(), deep(), Net(FullyConnected(3))
    with pytest.raises(ValueError, match="first call"):
        first.save(tmp_path / "m")
    first(X, labels=Y)
    first.save(tmp_path / "m")
    if warm:
        second.forward(X), other.forward(X)
    second.load(tmp_path / "m")
    assert_array_equal(second.forward(X, "test"), first.forward(X, "test"))
    before = dict(other.params)
    with pytest.raises(ValueError, match="Cannot load"):
        other.load(tmp_path / "m")
    assert other.params.keys() == before.keys()


def test_a_nested_model_has_a_file_of_its_own(tmp_path):
    pytest.importorskip("h5py")
    inner, alone = Net(FullyConnected(2)), Net(FullyConnected(2))
    Net(inner, FullyConnected(2)).forward(X)
    inner.save(tmp_path / "m")
    alone.load(tmp_path / "m")
    assert_array_equal(alone.forward(X), inner.forward(X))


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_copies_are_independent(clone):
    model = Net(Net(FullyConnected(2)), BatchNorm())
    loss = model(X, labels=Y)
    twin = clone(model)
    gradients, same = twin.grad_and_loss(X, Y)
    Updater(twin)(gradients)
    assert same == loss == model(X, labels=Y) != twin(X, labels=Y)


def test_a_failed_pass_leaves_no_stale_gradients():
    model = Net(FullyConnected(2))
    model(X, labels=Y)
    with pytest.raises(ValueError):
        model(X.T, labels=Y)
    with pytest.raises(RuntimeError, match="Call the model first"):
        model.backward()
    assert_matches_differences(model, model.grad_and_loss(X, Y)[0])


def preloaded(shape):
    model = Net(Scale(name="s"))
    model.params["s_gain"] = np.ones(shape)
    return model


@pytest.mark.parametrize(
    ("attempt", "error", "message"),
    [
        (lambda: Net(lambda x: FullyConnected(2)(x))(X, labels=Y), RuntimeError, "Make it in __init__"),
        (lambda: Net(Scale(name="s"), Scale(name="s")), ValueError, "distinct names"),
        (lambda: preloaded(1).forward(X), ValueError, r"needs \(3,\)"),
        (lambda: Net(loss="hinge"), ValueError, "softmax_loss"),
        (lambda: Net(loss=None)(X, labels=Y), NotImplementedError, "no loss"),
        (lambda: Net(ReLU), TypeError, r"ReLU\(\)"),
        (lambda: Net().add_param("w", (1,)), NotImplementedError, "Variable"),
        (lambda: Net().attach("x", np.ones(1)), RuntimeError, "during a pass"),
        (lambda: (m := Net())(forward=lambda: m.attach("x", np.arange(2))), TypeError, "floating"),
        (lambda: Net()(X, {"mode": "eval"}), ValueError, "mode must be"),
        (lambda: Layer(("w",))(X), ValueError, "gives no shape"),
        (lambda: Scale().forward(X), KeyError, "first called"),
        (lambda: FullyConnected(2, init_configs={"wieght": {}}), ValueError, "no parameter 'wieght'"),
        (lambda: Updater(Net(), update_rule="adamw"), ValueError, "adam"),
        (lambda: Updater(Net())({"w": 1}), KeyError, "no parameter"),
    ],
)
def test_bad_use(attempt, error, message):
    with pytest.raises(error, match=message):
        attempt()
