"""ROIAlign: a grid of a fixed size, sampled from each region of a batch of feature maps."""

import operator
from pathlib import Path
from typing import Any

import minipy.numpy as np
from minipy import customop, stop_gradient
from minipy.array.types import AnyArray, ArrayLike, ShapeLike
from minipy.kernels import build
from minipy.ops._operands import real_array, real_option

_KERNELS = build(Path(__file__).with_suffix(".cpp"))
_FARTHEST = 2**24  # beyond this, float32 cannot tell one pixel from the next


class ROIAlign:
    """The two kernels as one operator, on checked arguments."""

    def forward(self, data: AnyArray, rois: AnyArray, *, bins: tuple[int, int], ratio: int, scale: float) -> AnyArray:
        self.shape, self.rois, self.sizes = data.shape, rois, (len(rois), *data.shape, *bins, ratio, scale)
        out = np.zeros((len(rois), data.shape[1], *bins), data.dtype)
        _KERNELS.roi_align(*self.sizes, data, rois, out)
        return out

    def backward(self, g: AnyArray) -> tuple[AnyArray, None]:
        gradient = np.zeros(self.shape, g.dtype)
        _KERNELS.roi_align_backward(*self.sizes, g, self.rois, gradient)
        return gradient, None


_ROI_ALIGN = customop("minipy")(ROIAlign)


def _pair(pooled_size: Any) -> tuple[int, int]:
    try:
        rows, columns = map(operator.index, pooled_size if np.ndim(pooled_size) else (pooled_size,) * 2)
    except (TypeError, ValueError):
        raise TypeError(f"pooled_size must be an integer or a pair of them, not {pooled_size!r}.") from None
    if min(rows, columns) < 1 or rows * columns >= 2**31:
        raise ValueError(f"pooled_size must be positive, with fewer than 2**31 bins, not {pooled_size!r}.")
    return rows, columns


def _check_regions(rois: AnyArray, images: int, scale: float) -> None:
    index = rois[:, 0]
    known = (index >= 0) & (index < images) & (index == np.floor(index))
    near = (np.abs(rois[:, 1:]) * scale <= _FARTHEST).all(axis=1)
    if (known & near).all():
        return
    row = int(np.argmin(known & near))
    if not known[row]:
        raise IndexError(f"Row {row} of rois names image {float(index[row]):g}, but the batch has {images}.")
    raise ValueError(f"The corners in row {row} of rois must be finite, and within {_FARTHEST} pixels once scaled.")


def roi_align(
    data: ArrayLike, rois: ArrayLike, pooled_size: ShapeLike, spatial_scale: float = 1.0, sampling_ratio: int = 0
) -> AnyArray:
    """Return each region of `data`, of shape (N, C, H, W), averaged into bins: shape (R, C, *pooled_size).

    A row of `rois` is `image, x1, y1, x2, y2`; its corners are multiplied by `spatial_scale`. A bin averages
    `sampling_ratio` bilinear samples a side, or its size rounded up if that is not positive. `rois` counts as a
    constant.

    >>> roi_align(np.arange(16.0).reshape(1, 1, 4, 4), [[0, 0, 0, 2, 2]], (1, 2))
    array([[[[4.5, 5.5]]]])
    """
    data = real_array(data, "The data of roi_align")
    rois = real_array(rois, "The rois of roi_align", data.dtype)
    if data.ndim != 4 or 0 in data.shape[2:]:
        raise ValueError(f"roi_align takes data of shape (N, C, H, W) with some pixels, not {data.shape}.")
    if rois.ndim != 2 or rois.shape[1] != 5:
        raise ValueError(f"roi_align takes rois of shape (R, 5), in rows of image, x1, y1, x2, y2, not {rois.shape}.")
    if not hasattr(sampling_ratio, "__index__"):
        raise TypeError(f"sampling_ratio must be an integer, not {sampling_ratio!r}.")
    if sampling_ratio > _FARTHEST:
        raise ValueError(f"sampling_ratio must be at most {_FARTHEST}, not {sampling_ratio}.")
    bins, scale = _pair(pooled_size), real_option(spatial_scale, "The spatial_scale of roi_align", lowest=0)
    rois = stop_gradient(rois)
    _check_regions(rois, len(data), scale)
    return _ROI_ALIGN(data, rois, bins=bins, ratio=max(operator.index(sampling_ratio), 0), scale=scale)
