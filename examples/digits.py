"""Train a small network on scikit-learn's handwritten digits, in plain NumPy style.

python examples/digits.py [--policy prefer_mxnet] [--context gpu] [--epochs N] [--eager]

The whole training step is compiled by `minipy.jit`. With `--eager`, under `prefer_mxnet` or without a compiler, it
runs call by call, and its activation is a custom operator.
"""

import argparse
import re
import time
import warnings

import numpy
from sklearn.datasets import load_digits

import minipy
import minipy.numpy as np

BATCH = 64
LEARNING_RATE = 0.1
MOMENTUM = 0.9


@minipy.customop("numpy")
def softplus(x):
    """An operator of one's own: its body and its rule get raw NumPy arrays, under every policy."""
    return numpy.logaddexp(0, x)


softplus.def_grad(lambda ans, x: lambda g: g * -numpy.expm1(-ans))


def fusable_softplus(x):
    """The same function in minipy's own calls. `jit` cannot see into an operator on raw arrays, but fuses these."""
    return np.logaddexp(0, x)


def load(rng):
    """Return the images and labels for training, then a quarter held out for testing."""
    digits = load_digits()
    order = rng.permutation(len(digits.target))
    images = np.array(digits.data / 8 - 1, dtype=np.float32)[order]
    labels = np.array(digits.target)[order]
    cut = len(labels) * 3 // 4
    return (images[:cut], labels[:cut]), (images[cut:], labels[cut:])


def initial_parameters(rng, sizes=(64, 128, 10)):
    params = {}
    for layer, (inputs, outputs) in enumerate(zip(sizes, sizes[1:], strict=False), 1):
        params[f"w{layer}"] = np.array(rng.standard_normal((inputs, outputs)) / inputs**0.5, dtype=np.float32)
        params[f"b{layer}"] = np.zeros(outputs, dtype=np.float32)
    return params


def scores(params, images, activation=softplus):
    hidden = activation(images @ params["w1"] + params["b1"])
    return hidden @ params["w2"] + params["b2"]


def loss(params, images, labels, activation=softplus):
    z = scores(params, images, activation)
    z -= z.max(axis=1, keepdims=True)
    z -= np.log(np.exp(z).sum(axis=1, keepdims=True))
    return -z[np.arange(len(labels)), labels].mean()


def train_step(params, velocity, images, labels, rate, activation=softplus):
    """Move `params` one step of gradient descent with momentum, in place, and return the loss."""
    value, gradients = minipy.value_and_grad(loss)(params, images, labels, activation)
    for name in params:
        velocity[name] *= MOMENTUM
        velocity[name] -= rate * gradients[name]
        params[name] += velocity[name]
    return value


def accuracy(params, images, labels, activation):
    return float(np.mean(scores(params, images, activation).argmax(axis=1) == labels))


def obstacle_to_compiling():
    """Return why the step should run eagerly here, or None."""
    if "MXNet" in np.policy.name:
        return "compiled code would leave MXNet nothing to run."
    probe = minipy.jit(lambda x: x + 1)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(2):  # the first call of a jitted function is traced
            probe(np.ones(2))
    if probe.counts.compiled:
        return None
    return str(caught[0].message) if caught else probe.explain()


def train(epochs, compiled=False):
    """Print the progress of training, and return the accuracy on the test images."""
    rng = numpy.random.default_rng(0)
    (images, labels), test = load(rng)
    params = initial_parameters(rng)
    velocity = {name: np.zeros_like(value) for name, value in params.items()}
    activation = fusable_softplus if compiled else softplus

    def step(rows, rate):
        return train_step(params, velocity, images[rows], labels[rows], rate, activation)

    if compiled:
        step = minipy.jit(step)
    for epoch in range(epochs):
        start = time.perf_counter()
        rate = LEARNING_RATE * (1 - epoch / epochs)
        batches = numpy.array_split(rng.permutation(len(labels)), len(labels) // BATCH)
        mean = float(sum(step(rows, rate) for rows in batches)) / len(batches)  # `float` waits for a card
        milliseconds = 1000 * (time.perf_counter() - start)
        right = accuracy(params, images, labels, activation)
        print(f"epoch {epoch + 1:2}/{epochs}  loss {mean:.4f}  train accuracy {right:.1%}  {milliseconds:7.1f} ms")
    if compiled:
        print("", *(line for line in step.explain().splitlines() if not line.startswith(" ")), sep="\n")
    return accuracy(params, *test, activation)


def context(text):
    match = re.fullmatch(r"(cpu|gpu)(?::(\d+))?", text)
    if match is None:
        raise argparse.ArgumentTypeError(f"{text!r} names no context. Use cpu, gpu or gpu:1.")
    return minipy.Context(match[1], int(match[2] or 0))


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--policy", choices=["auto", "prefer_mxnet", "only_numpy"], help="which engine runs each call")
    parser.add_argument("--context", type=context, help="cpu, gpu or gpu:N")
    parser.add_argument("--epochs", type=int, default=12)
    parser.add_argument("--eager", action="store_true", help="run each call on its own, and compile nothing")
    options = parser.parse_args(arguments)
    try:
        minipy.set_global_policy(options.policy or np.policy)
        minipy.set_context(options.context or minipy.current_context())
    except minipy.EngineError as error:
        parser.exit(1, f"{error}\n")

    print(f"Training on {minipy.current_context()} under {np.policy.name}")
    obstacle = "--eager asks for that." if options.eager else obstacle_to_compiling()
    print(f"The step runs eagerly: {obstacle}" if obstacle else "The step is compiled, during the first epoch.")
    np.record_op_stat()
    print(f"\nTest accuracy: {train(options.epochs, compiled=not obstacle):.1%}\n")
    np.policy.show_op_stat()


if __name__ == "__main__":
    main()
