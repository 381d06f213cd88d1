"""The primitives of `minipy.ops` on MXNet. `windows` is that package's description of where the windows lie.

The derivative of a maximum is not MXNet's, which gives a tie to one element and is wrong in float32.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from types import ModuleType
from typing import TYPE_CHECKING

import numpy

from minipy.basics.layout import Shape
from minipy.engines.base import Call
from minipy.errors import Unsupported

if TYPE_CHECKING:
    from mxnet.numpy import ndarray as MXArray

    from minipy.ops._windows import Windows

__all__: list[str] = []


class Layers:
    """Convolution, pooling and the softmax for one engine. Each runs inside the engine's own scope."""

    def __init__(self, mx: ModuleType, upload: Callable[[numpy.ndarray], MXArray]) -> None:
        self.mx, self.np, self.upload = mx, mx.np, upload

    def table(self) -> dict[str, Callable[..., MXArray]]:
        """Return the operators by the names of their primitives."""
        return {
            "convolution": self._convolution,
            "convolution_by_input": self._by_input,
            "convolution_by_weight": self._by_weight,
            "pooling": self._pooling,
            "pooling_spread": self._spread,
            "pooling_share": self._share,
            "pooling_collect": self._collect,
            **dict.fromkeys(("softmax", "log_softmax"), self._softmax),
        }

    def _convolve(self, x: MXArray, weight: MXArray, bias: MXArray | None, windows: Windows, groups: int) -> MXArray:
        return self.mx.npx.convolution(
            x,
            weight,
            bias,
            no_bias=bias is None,
            kernel=windows.kernel,
            stride=windows.stride,
            pad=windows.padding,
            dilate=windows.dilation,
            num_filter=weight.shape[0],
            num_group=groups,
        )

    # MKL-DNN may reorder its operands in place, and leaves results in a layout that cannot be sliced. Hence the copies.

    def _convolution(
        self, call: Call, x: MXArray, weight: MXArray, bias: MXArray | None, windows: Windows, groups: int, **_: object
    ) -> MXArray:
        return self._convolve(x.copy(), weight.copy(), bias if bias is None else bias.copy(), windows, groups).copy()

    def _adjoint(self, linear: Callable[[MXArray], MXArray], shape: tuple[int, ...], g: MXArray) -> MXArray:
        point = self.np.zeros(shape, dtype=g.dtype, ctx=g.ctx)
        point.attach_grad()
        with self.mx.autograd.record():
            out = linear(point)
        out.wait_to_read()
        out.backward(g.copy())
        return point.grad.copy()

    def _by_input(
        self, call: Call, g: MXArray, weight: MXArray, windows: Windows, groups: int, shape: Shape, **_: object
    ) -> MXArray:
        weight = weight.copy()
        return self._adjoint(lambda x: self._convolve(x, weight, None, windows, groups), shape, g)

    def _by_weight(
        self, call: Call, g: MXArray, x: MXArray, windows: Windows, groups: int, shape: Shape, **_: object
    ) -> MXArray:
        x = x.copy()
        return self._adjoint(lambda weight: self._convolve(x, weight, None, windows, groups), shape, g)

    def _pooling(self, call: Call, x: MXArray, windows: Windows, kind: str, shape: Shape, **_: object) -> MXArray:
        last = [(n - 1) * s - p for n, s, p in zip(windows.grid, windows.stride, windows.padding, strict=True)]
        sides = list(zip(last, windows.size, windows.kernel, windows.padding, strict=True))
        # MXNet's pooling passes over NaN, takes the lowest finite number for -inf, and mistreats an empty window.
        if any(start >= n or p >= k for start, n, k, p in sides) or (kind == "max" and not self._is_finite(x)):
            parts = self._unfold(x, windows, -math.inf if kind == "max" else 0)
            return (self.np.max(parts, axis=1) if kind == "max" else self._total(parts)).reshape(shape)
        pooled = self.mx.npx.pooling(
            x.copy(),
            kernel=windows.kernel,
            stride=windows.stride,
            pad=windows.padding,
            pool_type=kind,
            pooling_convention="full" if any(start + k > n + p for start, n, k, p in sides) else "valid",
        )
        return pooled.copy()

    def _is_finite(self, x: MXArray) -> bool:
        return math.isfinite(self.mx.nd.sum(x.as_nd_ndarray()).asnumpy().item())

    def _total(self, parts: MXArray) -> MXArray:
        """Sum over the places in the kernel. `mx.np.sum` turns inf into NaN."""
        return self.mx.nd.sum(parts.as_nd_ndarray(), axis=1, keepdims=True).as_np_ndarray()

    def _take(self, x: MXArray, table: numpy.ndarray, blank: float) -> MXArray:
        """Return the columns of the matrix `x` that `table` names. One past the last is `blank`."""
        if len(x) * table.size >= 2**31:
            raise Unsupported("the windows hold too many elements")
        margin = self.np.full((len(x), 1), blank, dtype=x.dtype, ctx=x.ctx)
        return self.np.take(self.np.concatenate([x, margin], axis=1), self.upload(table), axis=1)

    def _unfold(self, x: MXArray, windows: Windows, blank: float) -> MXArray:
        """Return the windows of `x`, by plane, place in the kernel and window."""
        size = math.prod(windows.size)
        positions = numpy.arange(size).reshape(1, 1, *windows.size)
        table = numpy.full((math.prod(windows.kernel), 1, 1, *windows.grid), size)
        for place, where, inputs in windows.taps():
            table[place][where] = positions[inputs]
        return self._take(x.reshape((-1, size)), table.reshape(len(table), -1), blank)

    def _fold(self, parts: MXArray, windows: Windows) -> MXArray:
        """The adjoint of `_unfold`. It gathers too, since MXNet's scatters are unsafe."""
        places = math.prod(windows.kernel)
        positions = numpy.arange(places * math.prod(windows.grid)).reshape(places, 1, 1, *windows.grid)
        table = numpy.full((places, 1, 1, *windows.size), positions.size)
        for place, where, inputs in windows.taps():
            table[place][inputs] = positions[place][where]
        return self._total(self._take(parts.reshape((len(parts), -1)), table.reshape(places, -1), 0))

    def _spread(self, call: Call, g: MXArray, windows: Windows, shape: Shape, **_: object) -> MXArray:
        g = g.reshape((-1, 1, math.prod(windows.grid)))
        parts = self.np.broadcast_to(g, (len(g), math.prod(windows.kernel), g.shape[2]))
        return self._fold(parts, windows).reshape(shape)

    def _winners_share(self, parts: MXArray, x: MXArray, peak: MXArray, windows: Windows) -> MXArray:
        """Return `parts` divided among the maxima of each window, and zero elsewhere."""
        np = self.np
        unfolded = self._unfold(x, windows, -math.inf)
        wins = np.equal(unfolded, peak.reshape((len(unfolded), 1, -1))).astype(x.dtype)
        wins = (wins + np.isnan(unfolded).astype(x.dtype)) * self._unfold(np.ones_like(x[:1, :1]), windows, 0)
        return np.where(wins > 0, np.broadcast_to(parts / self._total(wins), wins.shape), np.zeros_like(wins))

    def _share(
        self, call: Call, g: MXArray, x: MXArray, peak: MXArray, windows: Windows, shape: Shape, **_: object
    ) -> MXArray:
        shares = self._winners_share(g.reshape((-1, 1, math.prod(windows.grid))), x, peak, windows)
        return self._fold(shares, windows).reshape(shape)

    def _collect(
        self, call: Call, g: MXArray, x: MXArray, peak: MXArray, windows: Windows, shape: Shape, **_: object
    ) -> MXArray:
        return self._total(self._winners_share(self._unfold(g, windows, 0), x, peak, windows)).reshape(shape)

    def _softmax(self, call: Call, x: MXArray, axis: int) -> MXArray:
        if self._is_finite(x):
            return getattr(self.mx.npx, call.name)(x.copy(), axis=axis).copy()
        # MXNet's own operators differ from NumPy, and between dtypes, at inf and NaN.
        shifted = x - self.np.max(x, axis=axis, keepdims=True)
        terms = self.np.exp(shifted)
        total = self.mx.nd.sum(terms.as_nd_ndarray(), axis=axis, keepdims=True).as_np_ndarray()
        return terms / total if call.name == "softmax" else shifted - self.np.log(total)
