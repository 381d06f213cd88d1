"""Custom operators as classes, and the kinds 'minipy', 'autograd' and 'cupy'."""

import contextlib
import importlib.util
import pickle

import autograd.numpy as anp
import numpy
import pytest
from engine_scope import using
from oracle import assert_same
from separate_memory import ENGINE

import minipy
import minipy.numpy as np
from minipy import NoGradientFuncError, customop, grad, jit
from minipy.testing import check_grads
from minipy.utils.gradient_checker import quick_grad_check

X, Y = numpy.array([1.0, 2.0]), numpy.array([3.0, 5.0])


@pytest.fixture
def card(monkeypatch):
    """CuPy, or without a card the test engine in its place, which exercises minipy's side of the crossing."""
    try:
        minipy.engines.cupy_engine(minipy.engines.Device("gpu", 0))
    except minipy.EngineError:
        monkeypatch.setattr(ENGINE, "card", contextlib.nullcontext, raising=False)
        monkeypatch.setattr("minipy.custom.kinds.cupy_engine", lambda device: ENGINE)


@pytest.fixture(params=["numpy", "mxnet", "cupy", "minipy", "autograd"])
def kind(request):
    if request.param == "mxnet":
        with using("mxnet"):
            pass
    if request.param == "cupy":
        request.getfixturevalue("card")
    return request.param


class Powers:
    def forward(self, x, y, scale=1.0):
        self.x, self.y, self.square, self.scale = x, y, x * x, scale
        return scale * self.square * y, self.square * x

    def backward(self, g, h):
        g *= self.scale
        return 2 * g * self.x * self.y + 3 * h * self.square, g * self.square


@customop("minipy")
class Exp:
    def forward(self, x):
        self.y = customop("numpy")(numpy.exp)(x)
        return self.y

    def backward(self, g):
        return g * self.y


def test_each_call_has_its_own_self(kind, engine):
    op = customop(kind)(Powers)

    def f(x, y):
        first, second = op(x, y, scale=2.0)[0], op(y=x, x=y)[1]
        x[:] = 0
        first += second
        return first

    assert_same(minipy.value_and_grad(f, (0, 1))(X, Y), (2 * X * X * Y + Y**3, (4 * X * Y, 2 * X * X + 3 * Y * Y)))
    assert_same(op(X, Y), (X * X * Y, X**3))


def test_classes_under_jit_and_check_grads(kind):
    op = customop(kind)(Powers)
    step = jit(grad(lambda x, y, s: op(x, y, scale=s)[0], (0, 1)))
    for x, s in ((X, 2.0), (Y, 3.0), (X, 0.5)):
        assert_same(step(np.array(x), np.array(Y), s), (2 * s * x * Y, s * x * x))
    assert ("CuPy operator" in step.explain()) == (kind == "cupy")
    assert kind == "cupy" or "eagerly" not in step.explain()
    check_grads(op, (0, 1))(X, Y)
    if kind != "minipy":
        with pytest.raises(NoGradientFuncError, match="Powers"):
            grad(grad(op))(X, Y)
        with pytest.raises(NoGradientFuncError, match="leave out check_grads' modes and order"):
            check_grads(op, order=2)(X, Y)


@pytest.mark.filterwarnings("ignore:The result depends on no")
def test_a_wrong_backward_is_located(kind, capsys):
    op = customop(kind)(type("Wrong", (Powers,), {"backward": lambda self, g, h: (None, g * self.square)}))
    assert_same(grad(op)(X, Y), 0 * X)
    with pytest.raises(AssertionError, match=r"order 1 of Wrong .* by args\[0\]\[\d\]: the rules give 0,"):
        check_grads(op)(X, Y)
    assert quick_grad_check(lambda y: op(X, y), Y) is True and quick_grad_check(lambda x: op(x, Y), X) is False
    assert [("passed" in line, "FAILED" in line) for line in capsys.readouterr().out.splitlines()] == [(1, 0), (0, 1)]


def test_quick_grad_check_takes_nested_and_complex_arguments():
    f = lambda p: abs(p["z"] ** 2) * p["n"]
    assert quick_grad_check(f, {"z": X + 1j, "n": 2}, verbose=False, rs=numpy.random.RandomState(0))
    with pytest.raises(ValueError, match="positive"):
        quick_grad_check(np.sin, X, eps=0)


def test_mistakes_in_a_class(kind):
    def returning(found):
        return customop(kind)(type("Bad", (Powers,), {"backward": lambda self, g, h: found(g)}))

    with pytest.raises(ValueError, match="Bad returned 1 gradients for 2 inputs"):
        grad(returning(lambda g: g))(X, Y)
    with pytest.raises(ValueError, match=r"Bad returned shape \(1,\)"):
        grad(returning(lambda g: (g[:1], g)))(X, Y)
    with pytest.raises(NoGradientFuncError, match="argument 'scale'"):
        grad(lambda s: customop(kind)(Powers)(X, Y, scale=s))(X)
    with pytest.raises(TypeError, match="needs a method forward"):
        customop(kind)(type("Empty", (), {}))
    with pytest.raises(TypeError, match="without arguments"):
        customop(kind)(type("Sized", (Powers,), {"__init__": lambda self, n: None}))
    with pytest.raises(TypeError, match="is a class"):
        customop(kind)(Powers).def_grad_zero()


def test_minipy_rules_give_every_order(engine):
    check_grads(customop("minipy")(Powers), (0, 1), modes=["fwd", "rev"], order=2)(X, Y)
    assert_same(grad(grad(grad(lambda x: np.multiply(y := Exp(x), 2, out=y))))(X), 2 * numpy.exp(X))
    assert_same(grad(grad(Exp))(1.0), numpy.exp(1.0))
    assert pickle.loads(pickle.dumps(Exp)) is Exp
    tanh = customop("minipy")(np.tanh).def_grad(lambda ans, x: (lambda d: lambda g: g * d)(1 - ans * ans))
    check_grads(tanh, modes=["rev"], order=3)(X)


def test_the_minipy_rule_is_used_at_every_level():
    through = customop("minipy")(lambda x: np.round(x)).def_grad(lambda ans, x: lambda g: g)
    assert_same(grad(grad(lambda x: through(x) ** 3))(X + 0.2), 6 * X)


@pytest.mark.parametrize("leave", [lambda x: x.asnumpy(), lambda x: x.item(), customop("numpy")(lambda x: x)])
@pytest.mark.parametrize("where", ["forward", "backward"])
def test_values_that_leave_minipy_make_higher_orders_raise(leave, where):
    @customop("minipy")
    class Square:
        def forward(self, x):
            self.x = leave(x) if where == "forward" else x
            return x * x

        def backward(self, g):
            return 2 * g * (leave(self.x) if where == "backward" else self.x)

    assert grad(Square)(3.0) == 6
    with pytest.raises(NoGradientFuncError):
        grad(grad(Square))(3.0)


@pytest.mark.parametrize("depth", [1, 2])
@pytest.mark.parametrize("body", [lambda x, w: x * w, lambda x, w: w])
def test_a_tracked_closure_is_refused(depth, body):
    f = lambda w: customop("minipy")(lambda x: body(x, w)).def_grad(lambda ans, x: lambda g: g)(w)
    with pytest.raises(NoGradientFuncError, match="not one of its arguments"):
        (grad(f) if depth == 1 else grad(grad(f)))(X)


def test_jit_traces_a_minipy_operator_and_guards_its_state():
    @customop("minipy")
    class Scaled:
        factor = 2.0

        def forward(self, x):
            self.square = x * x
            return self.factor * self.square * x

        def backward(self, g):
            return 3 * self.factor * g * self.square

    step = jit(grad(grad(Scaled)))
    for factor, x in ((2.0, X), (2.0, Y), (5.0, X)):
        Scaled.__wrapped__.factor = factor
        assert_same(step(np.array(x)), 6 * factor * x)
    assert "eagerly" not in step.explain()


def written_for_autograd(x, p, shift=0.0):
    return anp.sin(x + shift) * p["w"][0], anp.sum(x**3), x > 1


@pytest.mark.parametrize("as_class", [False, True])
def test_autograd_needs_no_rule(engine, as_class):
    body = type("Op", (), {"forward": staticmethod(written_for_autograd)}) if as_class else written_for_autograd
    op = customop("autograd")(body)
    f = lambda x, w, s: op(x, {"w": [w]}, shift=s)[:2]
    assert_same(grad(f, (0, 1))(X, Y, 0.5), (numpy.cos(X + 0.5) * Y + 3 * X * X, numpy.sin(X + 0.5)))
    check_grads(f, (0, 1, 2), modes=["fwd", "rev"], order=2)(X, Y, 0.5)
    third = jit(grad(grad(grad(f))))
    for x in (X, Y, X):
        assert_same(third(np.array(x), np.array(Y), 0.5), 6 - numpy.cos(x + 0.5) * Y)


def test_autograd_beside_rules_and_random_draws():
    op = customop("autograd")(lambda x, y: x * x * y).def_grad_zero(1)
    assert_same(grad(op, (0, 1))(X, Y), (2 * X * Y, 0 * Y))
    noisy = customop("autograd")(lambda x: x * x * numpy.random.rand(2))
    value, gradient = minipy.value_and_grad(noisy)(X)
    assert_same(gradient, 2 * value.asnumpy() / X)
    with pytest.raises(NoGradientFuncError, match="another result"):
        grad(grad(noisy))(X)


def test_cupy_data_stays_on_the_card(card, device_engine):
    op = customop("cupy")(lambda x: x * x).def_grad(lambda ans, x: lambda g: 2 * g * x)
    x = np.array(X) * 1
    np.record_op_stat()
    gradient = grad(lambda x: op(op(x)))(x)
    assert not any(n for (_, to), n in np.policy.stats.bytes_moved.items() if to == "NumPy")
    assert_same(gradient, 4 * X**3)


@pytest.mark.skipif(importlib.util.find_spec("cupy") is not None, reason="CuPy is installed")
def test_cupy_is_named_when_missing():
    with pytest.raises(minipy.EngineError, match="CuPy cannot be imported"):
        customop("cupy")(lambda x: x)(X)
