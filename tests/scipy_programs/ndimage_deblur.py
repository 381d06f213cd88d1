"""Deblurring through a Gaussian filter."""

import numpy as np
from scipy import ndimage

seen = ndimage.gaussian_filter(np.random.default_rng(0).random((24, 24)), 1.5)
x0 = seen.copy()


def loss(x):
    return np.sum((ndimage.gaussian_filter(x, 1.5) - seen) ** 2) + 0.01 * np.sum(ndimage.laplace(x) ** 2)
