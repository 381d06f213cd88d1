"""Transforms and filters of signals and images, for `fft`, `fftpack`, `ndimage` and `signal`."""
