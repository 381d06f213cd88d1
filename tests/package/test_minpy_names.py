"""The names that MinPy's programs use exist, under the same import paths."""

import functools
import importlib
import logging
import subprocess
import sys
from pathlib import Path

import numpy
import pytest

import minipy
import minipy.numpy as np
from minipy import core
from minipy.array import Array, Number, Value, wrap
from minipy.array_variants import ArrayType

NAMES = {
    "": "set_global_policy get_global_policy wrap_policy",
    "dispatch.policy": """Policy.show_op_stat PreferMXNetPolicy OnlyNumPyPolicy OnlyMXNetPolicy create wrap_policy
        PrimitivePolicyError""",
    "context": "Context.as_mxnet_context cpu gpu set_context current_context",
    "array_variants": "ArrayType.NUMPY ArrayType.MXNET",
    "numpy": """pi newaxis float int float32 random sigmoid onehot_encode slice_axis softmax_output policy.name
        policy.show_op_stat set_policy record_op_stat show_op_stat""",
    "numpy.random": "rand randn seed normal uniform",
    "array": "Value Array Number wrap",
    "core": """grad grad_and_loss convert_args return_numpy numpy_to_minpy minpy_to_numpy Function.get_params
        Function.get_output_shapes Function.get_one_output_shape""",
    "primitive": "customop NoGradientFuncError",
    "nn.layers": """affine relu sigmoid batchnorm dropout softmax_loss softmax_cross_entropy l2_loss svm_loss rnn_step
        lstm_step gru_step rnn_temporal lstm_temporal temporal_affine temporal_softmax_loss""",
    "nn.init": "xavier gaussian constant custom",
    "nn.optim": "sgd sgd_momentum rmsprop adam",
    "nn.io": "DataBatch DataIter NDArrayIter save_data_labels load_data_labels",
    "nn.model": "ModelBase",
    "nn.solver": "Solver.init Solver.train Solver.check_accuracy",
    "nn.model_builder": "Model Updater Module Layer Sequential Add Sub Mul",
    "nn.modules": """Identity ReLU Dropout Logistic Tanh Reshape Flatten BatchReshape BatchFlatten Variable Symbolic
        FullyConnected Convolution Pooling BatchNorm Embedding RNN LSTM""",
    "utils.gradient_checker": "quick_grad_check",
    "utils.minprof": "minprof.print_stats minprof.get_stats minprof.dump_stats",
}


def has(owner, dotted):
    return functools.reduce(lambda x, name: getattr(x, name, NAMES), dotted.split("."), owner) is not NAMES


@pytest.mark.parametrize("path", NAMES)
def test_module_has_its_names(path):
    module = importlib.import_module(f"minipy.{path}".rstrip("."))
    assert [name for name in NAMES[path].split() if not has(module, name)] == []


def test_mxnets_iterators_are_in_io(mxnet):
    for name in "MNISTIter CSVIter ImageRecordIter PrefetchingIter ResizeIter".split():
        assert getattr(minipy.nn.io, name) is getattr(mxnet.io, name)


def test_nn_is_reached_lazily_and_imports_no_optional_package():
    script = (
        "import sys, minipy; assert 'minipy.nn' not in sys.modules; "
        "[getattr(minipy.nn, name) for name in minipy.nn.__all__]; "
        "assert not {'h5py', 'tqdm', 'mxnet', 'scipy', 'mpi4py'} & set(sys.modules)"
    )
    run = subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr


def test_values_have_minpys_members():
    array, number = wrap(numpy.ones((2, 3))), wrap(2.0)
    assert isinstance(array, Array) and isinstance(number, Number) and isinstance(number, float)
    assert (wrap(None), wrap("text"), number.val, np.sum(array).asnumpy()) == (None, "text", 2, 6)
    for value in (array, number):
        value.wait_to_read()
        assert isinstance(value, Value) and value.context == minipy.cpu()
        assert type(value.get_data(ArrayType.NUMPY)) is numpy.ndarray
        assert str(value) == str(value.asnumpy())
    assert array.reshape(3, 2).dot(array).argmax(axis=0).shape == (3,)
    assert type(numpy.ones(3) + array) is Array


def test_contexts_policies_and_operators_have_minpys_members():
    with minipy.Context("cpu_pinned") as entered:
        assert (entered.device_type, entered.device_id) == ("cpu_pinned", 0)
    assert str(minipy.Context(minipy.gpu(1))) == "gpu(1)"
    assert minipy.dispatch.policy.create("only_numpy").name == "OnlyNumPyPolicy"
    op = minipy.primitive.customop("numpy")(lambda x, y: x * y)
    assert op.def_grad(lambda ans, x, y: lambda g: g * y).def_grad_zero(1) is op
    assert has(op, "def_grad_kw") and has(op, "def_multiple_grad")
    assert core.grad_and_loss(op, range(1))(2, 3) == (3, 6)


def test_copies_are_logged_under_minpys_name(device_engine, caplog):
    with caplog.at_level(logging.INFO, "minipy.array"):
        np.tanh(numpy.ones(3)).asnumpy()
    assert "minipy.array" in [record.name for record in caplog.records]
