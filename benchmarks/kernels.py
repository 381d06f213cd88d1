"""Time an empty kernel call, and ROIAlign forward and backward beside a native peer.

    python kernels.py [--gpu]

The peer is MXNet's contrib.ROIAlign on the CPU and torchvision's roi_align on the GPU. Each ROIAlign runs in a
process of its own, so that thread pools do not compete, and the results are checked against each other.
"""

import argparse
import multiprocessing
import statistics
import time
from concurrent.futures import ProcessPoolExecutor

import numpy

SHAPE, REGIONS, POOLED, SCALE = (2, 256, 50, 68), 256, (7, 7), 1 / 16


def seconds(step, calls=1, rounds=7):
    """Return the median time of one call."""
    step()
    times = []
    for _ in range(rounds):
        start = time.perf_counter()
        for _ in range(calls):
            step()
        times.append((time.perf_counter() - start) / calls)
    return statistics.median(times)


def empty_call():
    import minipy.numpy as np
    from minipy.kernels import build

    nothing = build("""
        template <typename T>
        MINIPY_KERNEL void nothing(int64_t n, const T* x, T factor, T* out) { parfor(n, [&](int64_t) {}); }
    """).nothing
    x, out = np.ones(1), np.ones(1)
    return seconds(lambda: nothing(1, x, 2.0, out), calls=5000)


def inputs():
    rng = numpy.random.default_rng(0)
    image = numpy.array(SHAPE[:1:-1]) / SCALE
    corners = rng.uniform(0, 0.6, (REGIONS, 2)) * image
    sides = rng.uniform(0.05, 0.4, (REGIONS, 2)) * image
    rois = numpy.column_stack([rng.integers(SHAPE[0], size=REGIONS), corners, corners + sides])
    return [x.astype("float32") for x in (rng.normal(size=SHAPE), rois, rng.normal(size=(REGIONS, SHAPE[1], *POOLED)))]


def minipy_step(ratio, gpu):
    import minipy
    import minipy.numpy as np

    minipy.set_context(minipy.gpu(0) if gpu else minipy.cpu())
    data, rois, g = map(np.array, inputs())

    def step():
        pull, out = minipy.make_vjp(lambda x: minipy.ops.roi_align(x, rois, POOLED, SCALE, ratio))(data)
        gradient = pull(g)
        gradient.wait_to_read()
        return out, gradient

    return step, lambda x: x.asnumpy()


def mxnet_step(ratio, gpu):
    import minipy

    mx = minipy.import_mxnet()
    data, rois, g = map(mx.nd.array, inputs())
    data.attach_grad()

    def step():
        with mx.autograd.record():
            out = mx.nd.contrib.ROIAlign(data, rois, pooled_size=POOLED, spatial_scale=SCALE, sample_ratio=ratio)
        out.backward(g)
        mx.nd.waitall()
        return out, data.grad

    return step, lambda x: x.asnumpy()


def torchvision_step(ratio, gpu):
    import torch
    import torchvision

    data, rois, g = (torch.from_numpy(x).cuda() for x in inputs())
    data.requires_grad_()

    def step():
        out = torchvision.ops.roi_align(data, rois, POOLED, SCALE, ratio)
        (gradient,) = torch.autograd.grad(out, data, g)
        torch.cuda.synchronize()
        return out, gradient

    return step, lambda x: x.detach().cpu().numpy()


def measure(system, ratio, gpu):
    step, to_numpy = system(ratio, gpu)
    return seconds(step, calls=20 if gpu else 1, rounds=5), [to_numpy(x) for x in step()]


def apart(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--gpu", action="store_true")
    gpu = parser.parse_args().gpu
    print(f"An empty kernel call on the CPU: {apart(empty_call) * 1e6:.1f} us")
    name, peer = ("torchvision", torchvision_step) if gpu else ("MXNet", mxnet_step)
    for ratio in (2, -1):
        ours, results = apart(measure, minipy_step, ratio, gpu)
        label = f"ROIAlign forward and backward, sampling_ratio {ratio}: {ours * 1e3:.2f} ms"
        try:
            theirs, expected = apart(measure, peer, ratio, gpu)
        except ImportError:
            print(f"{label}; {name} is not installed")
            continue
        for got, wanted in zip(results, expected, strict=True):
            numpy.testing.assert_allclose(got, wanted, atol=1e-3)
        print(f"{label}, {name} {theirs * 1e3:.2f} ms, ratio {ours / theirs:.2f}")


if __name__ == "__main__":
    main()
