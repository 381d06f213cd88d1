"""ROIAlign, the focal loss and the IoU loss, against plain statements of their maths."""

import itertools
import math

import numpy
import pytest
from cuda_grid_on_host import CudaGridOnHostPolicy
from engine_scope import using

import minipy
import minipy.numpy as np
from minipy.ops import focal_loss, iou_loss, roi_align


def plain_roi_align(data, rois, pooled_size, scale, ratio):
    def weights(low, high, bins, size):
        side = max((high - low) * scale, 1) / bins
        count = ratio if ratio > 0 else math.ceil(side)
        matrix = numpy.zeros((bins, size))
        for b, k in itertools.product(range(bins), range(count)):
            at = low * scale + (b + (k + 0.5) / count) * side
            if -1 <= at <= size:
                matrix[b] += numpy.maximum(1 - abs(numpy.clip(at, 0, size - 1) - numpy.arange(size)), 0) / count
        return matrix

    height, width = data.shape[2:]
    return numpy.array(
        [
            weights(y1, y2, pooled_size[0], height) @ data[int(n)] @ weights(x1, x2, pooled_size[1], width).T
            for n, x1, y1, x2, y2 in rois
        ]
    )


def plain_focal_loss(x, t, alpha=0.25, gamma=2):
    p = 1 / (1 + numpy.exp(-x))
    return -alpha * t * (1 - p) ** gamma * numpy.log(p) - (1 - alpha) * (1 - t) * p**gamma * numpy.log(1 - p)


def plain_iou_loss(preds, targets):
    area = lambda box: (box[:, 0] + box[:, 2]) * (box[:, 1] + box[:, 3])
    kept = (targets > 0).all(axis=1)
    ours, theirs = numpy.exp(preds[kept]), targets[kept]
    common = area(numpy.minimum(ours, theirs))
    out = numpy.zeros((len(preds), 1))
    out[kept, 0] = -numpy.log(common / (area(ours) + area(theirs) - common))
    return out


rng = numpy.random.default_rng(0)
DATA = rng.normal(size=(2, 11, 5, 6))
# Inside; over each edge; thinner than a pixel; reversed; wholly outside; far larger than the image.
ROIS = numpy.array(
    [
        [1, 1.3, 0.7, 9.1, 7.9],
        [0, -4.6, -3.3, 15.2, 13.4],
        [1, 4.2, 4.1, 4.5, 4.3],
        [0, 8.1, 6.2, 2.3, 1.4],
        [1, 30, 30, 40, 41],
        [0, -90.3, -70.6, 120.1, 80.2],
    ]
)
LOGITS, LABELS = 3 * rng.normal(size=(4, 5)), rng.choice([0, 1, 0.3], size=(4, 5))
PREDS, BOXES = rng.normal(size=(7, 4)), rng.uniform(0.3, 3, size=(7, 4))
BOXES[2, 1], BOXES[4, 3] = 0, -1

CASES = {
    "roi_align": (roi_align, plain_roi_align, DATA, ROIS, ((2, 3), 0.5, 2)),
    "roi_align adaptive": (roi_align, plain_roi_align, DATA, ROIS, ((3, 2), 0.5, 0)),
    "roi_align deep": (roi_align, plain_roi_align, rng.normal(size=(2, 60, 3, 4)), ROIS[:2], ((1, 2), 0.25, 1)),
    "focal_loss": (focal_loss, plain_focal_loss, LOGITS, LABELS, ()),
    "focal_loss unfocused": (focal_loss, plain_focal_loss, LOGITS, LABELS, (0.6, 0)),
    "focal_loss fractional": (focal_loss, plain_focal_loss, LOGITS.T, LABELS.T, (0.5, 0.5)),
    "iou_loss": (iou_loss, plain_iou_loss, PREDS, BOXES, ()),
}
cases = pytest.mark.parametrize("case", CASES.values(), ids=CASES)
each_operator = pytest.mark.parametrize("case", [CASES[name] for name in ("roi_align", "focal_loss", "iou_loss")])


def compare(case, dtype, wrap=lambda f: f, calls=1):
    operator, plain, start, other, options = case
    tolerance = 1e-7 if dtype == "float64" else 1e-4
    weights = numpy.random.default_rng(1).normal(size=plain(start, other, *options).shape)

    def total(x, other):
        out = operator(x, other, *options)
        return np.sum(out * weights), out

    both = wrap(minipy.grad_and_aux(total))
    for call in range(calls):
        x = start + call / 8
        gradient, out = both(np.array(x, dtype), np.array(other))
        assert out.dtype == gradient.dtype == dtype
        numpy.testing.assert_allclose(out, plain(x, other, *options), rtol=tolerance, atol=tolerance / 10)
        for direction in numpy.random.default_rng(2).normal(size=(3, *x.shape)):
            change = plain(x + 1e-5 * direction, other, *options) - plain(x - 1e-5 * direction, other, *options)
            expected = numpy.sum(change * weights) / 2e-5
            assert numpy.sum(gradient.asnumpy() * direction) == pytest.approx(expected, rel=100 * tolerance)
    return both


@cases
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_values_and_gradients(engine, case, dtype):
    compare(case, dtype)


@cases
def test_cuda_version_on_the_host(case):
    with using("numpy"):
        minipy.set_global_policy(CudaGridOnHostPolicy())
        compare(case, "float64")
        assert any(name.startswith("kernel") for name in np.policy.op_stat()["calls"]["SeparateMemory"])


@each_operator
def test_under_jit(case):
    assert "2 compiled calls" in compare(case, "float64", minipy.jit, calls=3).explain()


@each_operator
def test_second_derivatives_raise(case):
    operator, _, x, other, options = case
    first = minipy.grad(lambda x: np.sum(operator(x, other, *options) ** 2))
    with pytest.raises(minipy.NoGradientFuncError, match="backward"):
        minipy.grad(lambda x: np.sum(first(x) ** 2))(x)
    with pytest.raises(minipy.NoGradientFuncError):
        minipy.make_jvp(lambda x: operator(x, other, *options))(x)(numpy.ones_like(x))


@each_operator
def test_later_writes_do_not_change_the_gradient(case):
    operator, _, x, other, options = case

    def total(x, overwrite):
        mine, theirs = x * 1, other.copy()
        out = operator(mine, theirs, *options)
        if overwrite:
            mine[...], theirs[...] = 0, 1
        return np.sum(out)

    numpy.testing.assert_array_equal(minipy.grad(total)(x, True), minipy.grad(total)(x, False))


def test_rois_are_constants_and_targets_and_options_refuse_a_gradient():
    _, for_rois = minipy.grad(lambda x, rois: roi_align(x, rois, 2), (0, 1))(DATA, ROIS)
    assert not for_rois.any()
    for f, x in [
        (lambda t: focal_loss(LOGITS, t), LABELS),
        (lambda t: iou_loss(PREDS, t), BOXES),
        (lambda gamma: focal_loss(LOGITS, LABELS, gamma=gamma), 2.0),
    ]:
        with pytest.raises(minipy.NoGradientFuncError):
            minipy.grad(f)(x)


def test_extreme_logits():
    x, t = numpy.array([1000, -1000, numpy.inf, -numpy.inf, 1000, -1000]), [1, 0, 1, 0, 0, 1]
    assert focal_loss(x, t).tolist() == [0, 0, 0, 0, 750, 250]
    assert minipy.grad(focal_loss)(x, t).tolist() == [0, 0, 0, 0, 0.75, -0.25]
    assert np.isnan(focal_loss([numpy.nan] * 2, [0, 1])).all()
    masked = lambda x: np.where(np.isnan(x), 0, focal_loss(x, [1.0]))
    assert minipy.grad(masked)(numpy.array([numpy.nan])).tolist() == [0]


def test_a_perfect_box_has_no_loss_and_no_gradient():
    value, gradient = minipy.value_and_grad(lambda x: iou_loss(x, numpy.ones((1, 4))).sum())(numpy.zeros((1, 4)))
    assert value == 0 and not gradient.any()


def test_empty_and_zero_dimensional_inputs():
    assert roi_align(DATA, numpy.zeros((0, 5)), 3).shape == (0, 11, 3, 3)
    assert not minipy.grad(roi_align)(DATA, numpy.zeros((0, 5)), 3).any()
    assert iou_loss(numpy.zeros((0, 4)), numpy.zeros((0, 4))).shape == (0, 1)
    expected = (plain_focal_loss(1e-6, 1) - plain_focal_loss(-1e-6, 1)) / 2e-6
    assert minipy.grad(focal_loss)(0.0, 1) == pytest.approx(expected)


@pytest.mark.parametrize("index", [2, -1, 0.5, 1e30, numpy.nan])
def test_a_bad_image_index_raises_eagerly_and_when_compiled(index):
    compiled, bad = minipy.jit(lambda x, rois: roi_align(x, rois, 2)), ROIS.copy()
    bad[3, 0] = index
    compiled(DATA, ROIS)
    for call in (compiled, lambda x, rois: roi_align(x, rois, 2)):
        with pytest.raises(IndexError, match="Row 3"):
            call(DATA, bad)


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda: roi_align(DATA[0], ROIS, 2), ValueError, "N, C, H, W"),
        (lambda: roi_align(DATA[:, :, :0], ROIS, 2), ValueError, "some pixels"),
        (lambda: roi_align(DATA, ROIS[:, 1:], 2), ValueError, "R, 5"),
        (lambda: roi_align(DATA, [[0, 0, 0, numpy.inf, 1]], 2), ValueError, "finite"),
        (lambda: roi_align(DATA, ROIS, (2, 0)), ValueError, "positive"),
        (lambda: roi_align(DATA, ROIS, (2, 2, 2)), TypeError, "pair"),
        (lambda: roi_align(DATA, ROIS, 2, -1), ValueError, "spatial_scale"),
        (lambda: roi_align(DATA, ROIS, 2, 1, 1.5), TypeError, "sampling_ratio"),
        (lambda: roi_align(DATA.astype("float16"), ROIS, 2), TypeError, "float16"),
        (lambda: focal_loss(LOGITS, LABELS[0]), ValueError, "one shape"),
        (lambda: focal_loss(LOGITS * 1j, LABELS), TypeError, "complex"),
        (lambda: focal_loss(LOGITS, LABELS, gamma=-1), ValueError, "gamma"),
        (lambda: focal_loss(LOGITS, LABELS, alpha="1"), TypeError, "alpha"),
        (lambda: iou_loss(PREDS[:, :3], BOXES[:, :3]), ValueError, "N, 4"),
        (lambda: iou_loss(PREDS, BOXES[1:]), ValueError, "N, 4"),
    ],
)
def test_invalid_calls(call, error, text):
    with pytest.raises(error, match=text):
        call()
