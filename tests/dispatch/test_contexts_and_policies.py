"""Contexts, policies, fallback and statistics, and the digits example under each."""

import importlib.util
import logging
import re
from pathlib import Path

import numpy
import pytest
from oracle import assert_same

import minipy
import minipy.numpy as np
from minipy import PrimitivePolicyError, cpu, current_context, gpu
from minipy.dispatch import policy

pytestmark = pytest.mark.quick


def downloaded():
    return sum(size for (_, to), size in np.policy.op_stat()["bytes_moved"].items() if to == "NumPy")


def uploaded():
    return sum(size for (source, _), size in np.policy.op_stat()["bytes_moved"].items() if source == "NumPy")


# Contexts and policies


def test_contexts_are_values():
    assert gpu(1) == minipy.Context("gpu", 1) == minipy.Context(gpu(1)) != gpu(0) != cpu(0)
    assert (repr(gpu(1)), gpu(1).device_type, gpu(1).device_id, len({cpu(), cpu(0)})) == ("gpu(1)", "gpu", 1, 1)


def test_contexts_nest_and_survive_exceptions():
    with cpu(1) as outer:
        with pytest.raises(KeyError), minipy.Context("cpu_pinned"):
            assert current_context().device_type == "cpu_pinned" and np.ones(2).sum() == 2
            raise KeyError
        assert current_context() == outer == cpu(1)
    assert current_context() == cpu()


def test_a_context_is_mxnets_too(mxnet):
    assert gpu(1).as_mxnet_context() == mxnet.gpu(1)


def test_wrap_policy_holds_for_each_call_and_survives_exceptions():
    @minipy.wrap_policy("only_numpy")
    def name(fail):
        """Tell."""
        with gpu(0):  # NumPy needs no card
            if fail:
                raise KeyError
            return np.policy.name, np.ones(2).context

    assert name(fail=False) == ("OnlyNumPyPolicy", cpu()) and name.__doc__ == "Tell."
    with pytest.raises(KeyError):
        name(fail=True)
    assert (np.policy.name, current_context()) == ("AutoPolicy", cpu())


def test_a_policy_object_is_kept(engine):
    chosen = policy.OnlyNumPyPolicy()
    np.set_policy(chosen)
    np.ones(2) * 2
    assert minipy.get_global_policy() is np.policy is policy.create(chosen) is chosen
    assert chosen.op_stat()["calls"] == {"NumPy": {"ones": 1, "multiply": 1}}


@pytest.mark.parametrize(
    ("mistake", "error", "advice"),
    [
        (lambda: minipy.set_global_policy("fastest"), TypeError, "auto, prefer_mxnet, only_mxnet, only_numpy"),
        (lambda: minipy.wrap_policy(policy.AutoPolicy), TypeError, "Policy object"),
        (lambda: minipy.set_context("gpu"), TypeError, r"minipy\.gpu\(0\)"),
        (lambda: minipy.Context("tpu"), ValueError, "cpu, gpu"),
        (lambda: gpu(-1), ValueError, "from 0"),
        (lambda: minipy.set_context(gpu(99)), minipy.EngineError, r"gpu\(99\).*(Install|Use)"),
    ],
)
def test_a_mistake_says_what_to_do_and_changes_nothing(mistake, error, advice):
    with pytest.raises(error, match=advice):
        mistake()
    assert (np.policy.name, current_context()) == ("AutoPolicy", cpu())
    assert minipy.grad(np.square)(3.0) == 6


def test_mxnet_without_the_card_says_what_to_use(mxnet):
    with pytest.raises(minipy.EngineError, match="policy 'auto'"):
        minipy.set_context(gpu(99))
    assert current_context() == cpu() and (np.ones(2) * 2).sum() == 4


def test_one_gradient_may_cross_engines(mxnet):
    on_host = minipy.wrap_policy("only_numpy")(lambda x: np.multiply(x, x, out=x))
    x = numpy.array([0.5, 1.0])
    f = lambda x: np.sin(on_host(x * 2))
    assert_same(minipy.grad(f)(x), 8 * x * numpy.cos(4 * x * x))
    assert_same(minipy.grad(minipy.grad(f))(x), 8 * numpy.cos(4 * x * x) - 64 * x * x * numpy.sin(4 * x * x))


# Statistics and data movement


def test_statistics_show_calls_reasons_and_bytes(mxnet, capsys, caplog):
    x = np.array([0.5, 1.5, 2.5])
    np.record_op_stat()
    with caplog.at_level(logging.INFO, "minipy.array"):
        np.rint(np.exp(x) + np.exp(x))
    np.policy.show_op_stat()
    assert capsys.readouterr().out.splitlines() == [
        "MXNet: 3 calls",
        "  exp : 2",
        "  add : 1",
        "NumPy: 1 calls",
        "  rint : 1",
        "Fallbacks to NumPy:",
        "  rint : 1 (MXNet has no operator that agrees with NumPy's)",
        "Bytes moved: 24 from MXNet to NumPy, 24 from NumPy to MXNet",
        "Share of calls: MXNet 75.0%, NumPy 25.0%",
    ]
    assert caplog.messages == ["Copied 24 bytes from NumPy to MXNet.", "Copied 24 bytes from MXNet to NumPy."]
    np.record_op_stat()
    np.show_op_stat()
    assert "no calls yet" in capsys.readouterr().out


def test_data_moves_only_when_a_call_needs_it_elsewhere(device_engine):
    x = np.array(numpy.arange(12.0).reshape(3, 4))
    y = np.tanh(x) + x
    y[1:, ::-2] *= y.T[:2, 1:]
    y[np.array([0, 0]), 1] = x[2, :2]
    total = y.sum()
    assert (y.context, total.context, x.shape, y.T.strides) == (gpu(0), gpu(0), (3, 4), (8, 32))
    assert downloaded() == 0 and uploaded() <= x.nbytes + 32
    assert y.asnumpy().sum() == pytest.approx(y.asnumpy().sum())
    assert downloaded() == y.nbytes


def test_a_write_on_either_side_is_seen_on_the_other(engine):
    x = np.ones(4) * 2
    view = x[1:]
    x.sum()
    minipy.wrap_policy("only_numpy")(x.fill)(3)
    view += 1
    assert (x * 1).tolist() == minipy.wrap_policy("only_numpy")(lambda: (x * 1).tolist())() == [3, 4, 4, 4]


def test_a_plain_numpy_array_is_read_anew_by_each_call(engine):
    raw, x = numpy.ones(2), np.ones(2)
    first = x * raw
    raw[0] = 5
    assert (first.tolist(), (x * raw).tolist()) == ([1, 1], [5, 1])


def test_a_read_only_array_can_come_to_the_host(engine):
    x = np.ones(2) * 2
    x.flags.writeable = False
    assert x.tolist() == [2, 2] and not x.flags.writeable


def test_floating_point_errors_raise_on_every_engine(engine):
    with np.errstate(divide="raise"), pytest.raises(FloatingPointError):
        1 / (np.ones(2) * 0)


# only_mxnet


@pytest.fixture
def only_mxnet(mxnet):
    minipy.set_global_policy("only_mxnet")


@pytest.mark.parametrize(
    "call",
    [np.rint, np.linalg.inv, np.spacing, lambda x: x * 1j, lambda x: x.astype(int) + 1, lambda x: x[:0] * 2],
)
def test_only_mxnet_refuses_what_mxnet_cannot_do(only_mxnet, call):
    x = np.array([[2.0, 1.0], [0.0, 1.0]])
    for attempt in (call, minipy.grad(lambda x: (call(x), x)[1])):
        with pytest.raises(PrimitivePolicyError, match="cannot run .*prefer_mxnet"):
            attempt(x)
    assert (x * 2).sum() == 8


def test_only_mxnet_allows_data_movement_and_keeps_numpys_errors(only_mxnet):
    x = np.array(numpy.arange(6.0).reshape(2, 3))
    x[0, ::2] = x.T[1]
    x[[1], [-1]] = 9
    assert (np.concatenate([x[:, ::-1], x.copy()[:1]]) + 1).tolist() == [[5, 2, 2], [10, 5, 4], [2, 2, 5]]
    with pytest.raises(ValueError, match="broadcast") as caught:
        x + x.T
    assert not isinstance(caught.value, PrimitivePolicyError)


# The example


@pytest.fixture(scope="module")
def digits():
    pytest.importorskip("sklearn")
    spec = importlib.util.spec_from_file_location("digits", Path(__file__).parents[2] / "examples" / "digits.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def test_the_example_reaches_95_percent(engine, digits, capsys):
    digits.main(["--eager"])
    printed = capsys.readouterr().out
    assert float(re.search(r"Test accuracy: ([\d.]+)%", printed)[1]) >= 95
    assert "epoch 12/12" in printed and "Share of calls" in printed
    calls = np.policy.op_stat()["calls"]
    on_host = calls.pop("NumPy")
    assert on_host["softplus (backward)"] > 0
    if engine != "numpy":
        (offloaded,) = calls.values()
        arithmetic = sum(n for name, n in offloaded.items() if name not in ("fill", "gather"))
        assert arithmetic > 10 * sum(on_host.values())
        assert offloaded["matmul"] >= 5 * on_host["softplus (backward)"]  # two forward and three backward
        assert "matmul" not in on_host


@pytest.mark.parametrize("engine", ["numpy", "gpu"], indirect=True)
def test_the_example_compiles_its_whole_step_and_reaches_97_percent(engine, digits, capsys):
    digits.main([])
    printed = capsys.readouterr().out
    assert float(re.search(r"Test accuracy: ([\d.]+)%", printed)[1]) >= 97
    assert len(re.findall(r"^epoch .* ms$", printed, re.MULTILINE)) == 12
    assert "250 compiled calls, 2 traces, 0 eager calls" in printed and printed.count(" 0 calls of Python") == 2


def test_the_example_runs_eagerly_without_a_compiler(digits, capsys, monkeypatch):
    monkeypatch.setenv("CXX", "no-compiler-for-digits")
    digits.main(["--epochs", "1"])
    printed = capsys.readouterr().out
    assert re.search("runs eagerly: .*no-compiler-for-digits", printed) and "softplus (backward)" in printed


def test_the_example_takes_a_policy(mxnet, digits, capsys):
    minipy.set_global_policy("auto")
    digits.main(["--policy", "prefer_mxnet", "--context", "cpu", "--epochs", "1"])
    assert "Share of calls: MXNet 9" in capsys.readouterr().out
    with pytest.raises(SystemExit):
        digits.main(["--context", "gpu:99"])
    assert "gpu(99)" in capsys.readouterr().err


def relu_step(digits):
    """Take two steps of the example's network without its NumPy operator, and return the parameters."""
    rng = numpy.random.default_rng(0)
    (images, labels), _ = digits.load(rng)
    params = digits.initial_parameters(rng)
    velocity = {name: np.zeros_like(value) for name, value in params.items()}
    for rows in (numpy.arange(32), numpy.arange(32, 64)):
        np.record_op_stat()
        digits.train_step(params, velocity, images[rows], labels[rows], 0.1, lambda x: np.maximum(x, 0))
    return list(params.values())


def on_numpy(digits):
    return [x.asnumpy() for x in minipy.wrap_policy("only_numpy")(relu_step)(digits)]


def test_a_training_step_runs_under_only_mxnet(only_mxnet, digits):
    params = relu_step(digits)
    assert np.policy.op_stat()["calls"]["MXNet"]["matmul"] == 5
    assert_same(params, on_numpy(digits))


def test_a_training_step_copies_no_array_to_the_host(device_engine, digits):
    params = relu_step(digits)
    assert downloaded() == 0 and np.policy.op_stat()["fallbacks"] == {}
    assert uploaded() < 2000  # the indices of the batch
    assert_same(params, on_numpy(digits))


def test_only_mxnet_handles_masks_and_labels_exactly(mxnet):
    def work(np, n, x):
        mask = (x > 0) & ~(x > 2) | (x < -1) ^ np.logical_not(n == 0)
        ordered = [n[:, None] < n, n[:, None] == n, n >= 2**53 + 1, n != 0]
        return [mask, mask == (x > 0), np.where(mask, n, 2**62 + 1), *ordered, np.isclose(x, x + 1e-12)]

    n, x = numpy.array([0, 2**53, 2**53 + 1, -(2**63), 2**63 - 1]), numpy.array([-2.0, -0.5, 1.0, 3.0, numpy.nan])
    minipy.set_global_policy("only_mxnet")
    for got, expected in zip(work(np, np.array(n), np.array(x)), work(numpy, n, x), strict=True):
        assert (got.dtype, got.tolist()) == (expected.dtype, expected.tolist())
    scores, labels = np.zeros((2, 4)), np.array([3, 0])
    assert minipy.nn.layers.softmax_loss(scores, labels) == pytest.approx(numpy.log(4))
