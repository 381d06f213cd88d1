"""One training step of three networks in float32, against PyTorch's fused layers.

    python networks.py [WORKLOAD ...] [--systems torch,minipy.jit] [--rounds 3]

minipy gets plain NumPy, and `ops` for convolution and pooling. `gpt_2048`, or any other length, is also a workload.
Each figure comes from a process of its own with an empty cache, and results must agree before a time is shown. A time
is the least of the warm calls. Memory is the growth of the resident size during the first call, on Linux.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy

rng = numpy.random.default_rng(0)


def normal(*shape, scale=1.0):
    return (rng.standard_normal(shape) * scale).astype("float32")


def conv_net():
    """32 images of 3 x 32 x 32 through three blocks of convolution, batch norm, ReLU and pooling."""
    params = [normal(*shape, scale=0.03) for shape in [(32, 3, 3, 3), (64, 32, 3, 3), (128, 64, 3, 3), (2048, 10)]]
    data = normal(32, 3, 32, 32), numpy.eye(10, dtype="float32")[rng.integers(10, size=32)]

    def torch_loss(functional, params, x, y):
        for w in params[:3]:
            x = functional.batch_norm(functional.conv2d(x, w, padding=1), None, None, training=True)
            x = functional.max_pool2d(functional.relu(x), 2)
        return functional.cross_entropy(x.reshape(32, -1) @ params[3], y)

    def loss(np, ops, params, x, y):
        for w in params[:3]:
            x = ops.convolution(x, w, padding=1)
            x = (x - x.mean(axis=(0, 2, 3), keepdims=True)) / np.sqrt(x.var(axis=(0, 2, 3), keepdims=True) + 1e-5)
            x = ops.pooling(np.maximum(x, 0), 2)
        return -np.sum(ops.log_softmax(x.reshape(32, -1) @ params[3]) * y) / 32

    return torch_loss, loss, params, data


def gpt_block(length, n=384, heads=6):
    """A causal GPT-2 block on at least 1,024 tokens, in sequences of `length`."""
    batch = max(1024 // length, 1)
    params = [normal(*shape, scale=0.02) for shape in [(n, 3 * n), (n, n), (n, 4 * n), (4 * n, n)]]
    data = normal(batch, length, n), numpy.triu(numpy.full((length, length), -1e10, "float32"), 1)

    def split(a):
        return a.reshape(batch, length, heads, -1).swapaxes(1, 2)

    def torch_loss(functional, params, x, mask):
        q, k, v = map(split, (functional.layer_norm(x, (n,)) @ params[0]).chunk(3, -1))
        mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + mixed.swapaxes(1, 2).reshape(x.shape) @ params[1]
        x = x + functional.gelu(functional.layer_norm(x, (n,)) @ params[2], approximate="tanh") @ params[3]
        return (x * x).mean()

    def loss(np, ops, params, x, mask):
        def norm(x):
            return (x - x.mean(axis=-1, keepdims=True)) / np.sqrt(x.var(axis=-1, keepdims=True) + 1e-5)

        q, k, v = map(split, np.split(norm(x) @ params[0], 3, axis=-1))
        scores = q @ k.swapaxes(2, 3) / (n // heads) ** 0.5 + mask
        weights = np.exp(scores - scores.max(axis=-1, keepdims=True))
        mixed = weights / weights.sum(axis=-1, keepdims=True) @ v
        x = x + mixed.swapaxes(1, 2).reshape(x.shape) @ params[1]
        h = norm(x) @ params[2]
        x = x + 0.5 * h * (1 + np.tanh(0.7978845608 * (h + 0.044715 * h**3))) @ params[3]
        return (x * x).mean()

    return torch_loss, loss, params, data


def torch_step(loss, params, data):
    import torch

    leaves = [torch.tensor(p, requires_grad=True) for p in params]

    def step(*data):
        value = loss(torch.nn.functional, leaves, *data)
        grads = torch.autograd.grad(value, leaves)
        with torch.no_grad():
            torch._foreach_add_(leaves, grads, alpha=-1e-3)
        return [value.detach(), *grads]

    return step, [torch.tensor(a) for a in data]


def minipy_step(loss, params, data, compiled):
    import minipy
    import minipy.numpy as np
    from minipy import ops

    params = [np.array(p) for p in params]

    def step(*data):
        value, grads = minipy.value_and_grad(lambda params: loss(np, ops, params, *data))(params)
        for p, g in zip(params, grads, strict=True):
            p -= 1e-3 * g
        return [value, *grads]

    return minipy.jit(step) if compiled else step, [np.array(a) for a in data]


def megabytes(field):
    status = Path("/proc/self/status")
    return int(status.read_text().split(f"{field}:")[1].split()[0]) / 1024 if status.exists() else numpy.nan


def measure(name, system):
    """Return the figures of one system, in this process."""
    torch_loss, loss, *arrays = conv_net() if name == "conv_net" else gpt_block(int(name.removeprefix("gpt_")))
    step, data = torch_step(torch_loss, *arrays) if system == "torch" else minipy_step(loss, *arrays, "jit" in system)

    def timed():
        start = time.perf_counter()
        result = step(*data)
        return time.perf_counter() - start, result

    if sys.platform == "linux":
        Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = megabytes("VmRSS")
    first, result = timed()
    peak = megabytes("VmHWM") - before
    digest = [float(abs(a) @ numpy.linspace(1, 2, a.size)) for a in (numpy.asarray(x, "f8").ravel() for x in result)]
    times = []
    while len(times) < 3 or sum(times) < 1:
        times.append(timed()[0])
    return {"time": min(times), "first": first, "peak": peak, "digest": digest}


def spawned(name, system):
    with tempfile.TemporaryDirectory() as cache:
        command = [sys.executable, __file__, name, "--child", system]
        output = subprocess.run(
            command, env=os.environ | {"MINIPY_CACHE_DIR": cache}, stdout=subprocess.PIPE, check=True
        )
    return json.loads(output.stdout)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="WORKLOAD", default=["conv_net", "gpt_256", "gpt_1024"])
    parser.add_argument("--systems", default="torch,minipy,minipy.jit", help="the others are divided by the first")
    parser.add_argument("--rounds", type=int, default=1, help="processes for each figure, taken in turns")
    parser.add_argument("--child", help=argparse.SUPPRESS)
    options = parser.parse_args()
    systems = options.systems.split(",")
    unknown = [name for name in options.names if not re.fullmatch(r"conv_net|gpt_[1-9]\d*", name)]
    if unknown := unknown + [system for system in systems if system not in ("torch", "minipy", "minipy.jit")]:
        parser.error(f"no such workload or system: {unknown}")
    if options.child:
        return print(json.dumps(measure(options.names[0], options.child)))
    print(f"| workload | system | ms | / {systems[0]} | first call (s) | memory (MB) |\n|---|---|---|---|---|---|")
    ratios = {system: [] for system in systems}
    for name in options.names:
        rounds = [[spawned(name, system) for system in systems] for _ in range(options.rounds)]
        best = [min(column, key=lambda found: found["time"]) for column in zip(*rounds, strict=True)]
        for system, found in zip(systems, best, strict=True):
            numpy.testing.assert_allclose(found["digest"], best[0]["digest"], rtol=2e-3, err_msg=f"{name}, {system}")
            ratios[system].append(found["time"] / best[0]["time"])
            figures = (
                f"{found['time'] * 1e3:.1f} | {ratios[system][-1]:.2f} | {found['first']:.2f} | {found['peak']:.0f}"
            )
            print(f"| {name} | {system} | {figures} |", flush=True)
    for system in systems[1:]:
        print(f"| geometric mean | {system} | | {numpy.exp(numpy.mean(numpy.log(ratios[system]))):.2f} | | |")


if __name__ == "__main__":
    main()
