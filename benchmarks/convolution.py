"""Convolution and pooling, forward and backward in float32, as ratios to PyTorch's time in the same run.

Both are eager, and compute the gradient of every argument.
"""

import argparse
import time
from collections.abc import Callable
from typing import Any

import numpy
import torch

import minipy
import minipy.numpy as np
from minipy import ops

# The shapes of the input and the weight, then the stride, the padding and the groups.
CONVOLUTIONS = {
    "3x3": ((32, 16, 32, 32), (32, 16, 3, 3), 1, 1, 1),
    "3x3, no padding": ((32, 16, 32, 32), (32, 16, 3, 3), 1, 0, 1),
    "first layer, grey": ((64, 1, 28, 28), (20, 1, 5, 5), 1, 0, 1),
    "first layer, colour": ((32, 3, 32, 32), (32, 3, 5, 5), 1, 2, 1),
    "stride 2": ((32, 32, 32, 32), (64, 32, 3, 3), 2, 1, 1),
    "1x1": ((32, 64, 28, 28), (128, 64, 1, 1), 1, 0, 1),
    "64 channels": ((8, 64, 56, 56), (64, 64, 3, 3), 1, 1, 1),
    "small images": ((64, 64, 8, 8), (64, 64, 3, 3), 1, 1, 1),
    "depthwise": ((32, 32, 28, 28), (32, 1, 3, 3), 1, 1, 32),
}
# The kind, the kernel, the stride and the padding.
POOLINGS = [("max", 2, 2, 0), ("max", 3, 2, 1), ("avg", 2, 2, 0)]


def compare(name: str, ours: Any, theirs: Any, shapes: Any, options: argparse.Namespace) -> None:
    """Print the best time of each, taken in turns so that both meet the same load."""
    rng = numpy.random.default_rng(0)
    inputs = [rng.standard_normal(shape, "float32") for shape in shapes]
    tensors = [torch.tensor(x, device="cuda" if options.gpu else "cpu", requires_grad=True) for x in inputs]
    seed = torch.randn_like(theirs(*tensors))
    arrays, g = [np.array(x) for x in inputs], np.array(seed.cpu().numpy())

    def run_ours() -> Any:
        gradients = minipy.make_vjp(lambda arrays: ours(*arrays))(arrays)[0](g)
        gradients[0].wait_to_read()
        return gradients

    def run_theirs() -> Any:
        gradients = torch.autograd.grad(theirs(*tensors), tensors, seed)
        if options.gpu:
            torch.cuda.synchronize()
        return gradients

    for a, b in zip(run_ours(), run_theirs(), strict=True):
        numpy.testing.assert_allclose(a.asnumpy(), b.cpu().numpy(), atol=2e-3 * float(b.abs().max()))
    clock = time.process_time if options.cpu_time else time.perf_counter

    def best_of_three(run: Callable[[], Any]) -> float:
        times = []
        for _ in range(3):
            start = clock()
            run()
            times.append(clock() - start)
        return min(times)

    a, b = numpy.min([[best_of_three(run_ours), best_of_three(run_theirs)] for _ in range(options.rounds)], axis=0)
    print(f"{name:<34}{a * 1e3:>10.2f}{b * 1e3:>12.2f}{a / b:>8.2f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gpu", action="store_true", help="run both on the first card")
    parser.add_argument("--cpu-time", action="store_true", help="count processor time; for one thread on a busy host")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    if options.gpu:
        minipy.set_context(minipy.gpu(0))
        torch.backends.cudnn.allow_tf32 = False  # minipy computes in full float32
    print(f"{'':<34}{'minipy ms':>10}{'PyTorch ms':>12}{'ratio':>8}")
    for name, (x, weight, stride, padding, groups) in CONVOLUTIONS.items():
        ours, theirs = (
            lambda *inputs, f=f, rest=(stride, padding, 1, groups): f(*inputs, *rest)
            for f in (ops.convolution, torch.nn.functional.conv2d)
        )
        compare(f"convolution, {name}", ours, theirs, (x, weight, weight[:1]), options)
    for kind, kernel, stride, padding in POOLINGS:
        peer = getattr(torch.nn.functional, f"{kind}_pool2d")
        compare(
            f"{kind} pooling, {kernel}x{kernel}",
            lambda x, rest=(kernel, kind, stride, padding): ops.pooling(x, *rest),
            lambda x, f=peer, rest=(kernel, stride, padding): f(x, *rest),
            [(32, 32, 32, 32)],
            options,
        )


if __name__ == "__main__":
    main()
