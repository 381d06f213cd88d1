"""Seeded random programs that stress fusion: reductions, products, indexing and writes, in mixed dtypes and sizes.

A program is grown one statement at a time, and NumPy judges each candidate. Print a program to see its source.
"""

import math
import random
import warnings

import numpy

_LENGTHS = {
    "small": [(3, 4, 5), (2, 2, 2), (4, 4, 6), (1, 3, 7), (0, 2, 3), (17, 2, 33)],
    "large": [(3, 4500, 2), (70, 130, 6), (64, 64, 8), (2, 2, 30000), (700, 40, 3)],
}
_DTYPES = ["f8"] * 8 + ["f4", "f4", "i8", "i4", "i2", "u1", "?", "c16", "f2"]
_LARGEST_SIZE, _LARGEST_VALUE = 400_000, 1e4


class Program:
    """`run(np, *inputs)` writes to its inputs and returns some of the arrays it named.

    Values are whole multiples of small powers of two, and only steps that keep them so are drawn, so that no
    rounding can flip a comparison and a single wrong element shows in a long sum.
    """

    def __init__(self, seed, size="small", statements=14, dtypes=_DTYPES):
        self.seed, self._random, self._dtypes = seed, random.Random(seed), dtypes
        self._lengths = self._pick(*_LENGTHS[size])
        self._specs = [(self._shape(), self._pick(*dtypes), self._pick("C", "C", "F", "gaps")) for _ in range(4)]
        self._specs[0] = (self._lengths, "f8", "C")
        self._names = {f"v{i}": x for i, x in enumerate(self.inputs(0))}
        lines = []
        while len(lines) < statements:
            lines += self._attempt()
        self._returned = [name for name in self._names if self._random.random() < 0.4] + list(self._names)[-1:]
        body = [*lines, f"return [{', '.join(self._returned)}]"]
        self.source = "\n    ".join(["def run(np, v0, v1, v2, v3):", *body])
        namespace = {"numpy": numpy}
        exec(self.source, namespace)
        self.run = namespace["run"]
        del self._names

    def __repr__(self):
        return f"seed {self.seed}, inputs {self._specs}\n{self.source}"

    def inputs(self, seed, special=False):
        """Return new inputs; with `special`, float64 ones have a NaN and an infinity."""
        rng, result = numpy.random.default_rng([self.seed, seed]), []
        for shape, dtype, order in self._specs:
            x = rng.integers(-3, 4, shape) + (1j * rng.integers(-2, 3, shape) if dtype == "c16" else 0)
            x = numpy.array(x > 0 if dtype == "?" else x).astype(dtype)
            if special and dtype == "f8" and x.size:
                x.flat[rng.integers(x.size, size=2)] = numpy.nan, rng.choice([numpy.inf, -numpy.inf])
            if order == "gaps" and shape:
                x = numpy.repeat(x, 2, axis=-1)[..., ::-2]
            result.append(x.copy(order) if order in "CF" else x)
        return result

    def _pick(self, *options):
        return self._random.choice(options)

    def _shape(self):
        return tuple(self._pick(n, n, n, 1) for n in self._lengths)[self._pick(0, 0, 1, 1, 2, 3) :]

    def _attempt(self):
        """Return one more statement in a list, or nothing if the candidate is no good."""
        name = f"v{len(self._names)}"
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("error")
                if self._random.random() < 0.3:
                    line = self._write()
                    exec(line, {"np": numpy, "numpy": numpy}, self._names)
                    return [line]
                text = self._definition()
                value = self._value(text)
                if value.ndim > 4 or not _is_exact(value):
                    return []
        except (ValueError, TypeError, IndexError, ArithmeticError, Warning):
            return []
        self._names[name] = value
        return [f"{name} = {text}"]

    def _value(self, text):
        return eval(text, {"np": numpy, "numpy": numpy}, self._names)

    def _name(self):
        names = list(self._names)
        return self._pick(*names, *names[-2:] * 4)

    def _slice(self, n):
        low = self._random.randint(0, max(n - 1, 0))
        return self._pick(":", ":", ":", "1:", ":-1", "::-1", "::2", f"{low}:", f":{low + 1}", str(low))

    def _view(self):
        name = self._name()
        shape = self._value(name).shape
        if not shape:
            return name
        size = math.prod(shape)
        divisor = self._pick(1, *(d for d in (2, 3, 4, 5, *shape) if d and size % d == 0))
        return self._pick(
            *[name] * 8,
            *[f"{name}[{', '.join(map(self._slice, shape))}, ...]"] * 3,
            f"{name}.T",
            f"{name}.transpose({tuple(self._random.sample(range(len(shape)), len(shape)))})",
            f"{name}.reshape({self._pick(f'{divisor}, -1', f'-1, {divisor}', shape[::-1])})",
            f"{name}[..., None]",
        )

    def _beside(self, shape, within=False):
        """Return a value that broadcasts against `shape`, or with `within` to it."""
        for _ in range(12):
            view = self._view()
            try:
                both = numpy.broadcast_shapes(shape, self._value(view).shape)
            except ValueError:
                continue
            if both == shape if within else math.prod(both) <= _LARGEST_SIZE:
                return view
        return self._pick("2", "1")

    def _axes(self, rank):
        axes = tuple(a for a in range(rank) if self._random.random() < 0.5)
        return self._pick(axes, axes, None, *[-1] * 2 * bool(rank))

    def _index(self, shape):
        """Return a key with index arrays, which are constants or are computed from the data."""
        axis = self._random.randrange(len(shape))
        n, source = shape[axis], self._view()
        if not n:
            raise IndexError
        count = self._pick(1, 5, n)
        fixed = f"(numpy.arange({count}) * {self._pick(1, 3, 4)} % {n} - {self._pick(0, n)})"
        computed = f"((np.real({source}).ravel()[:{count}] > 0) * {n - 1} - {self._pick(0, 1)})"
        key = [self._pick(":", ":", "::-1", f"{fixed} % {m}" if m else ":") for m in shape]
        key[axis] = self._pick(fixed, computed, f"{computed}[:, None]")
        if count * count * math.prod(shape) > 20 * _LARGEST_SIZE * n:
            raise IndexError
        return ", ".join(key)

    def _product(self, a):
        shape = self._value(a).shape
        for _ in range(20):
            b = self._pick(self._view(), f"np.swapaxes({a}, -1, -2)" if len(shape) > 1 else a)
            other = self._value(b).shape
            fits = shape and other and shape[-1] == other[-2:][0]
            if fits and math.prod(shape[:-1]) * math.prod(other) <= _LARGEST_SIZE * max(shape[-1], 1):
                return f"({a} @ {b})"
        raise ValueError

    def _definition(self):
        a = self._view()
        x = self._value(a)
        b, c = self._beside(x.shape), self._beside(x.shape, within=True)
        how, axes = self._pick("sum", "sum", "sum", "max", "min", "any", "all"), self._axes(x.ndim)
        how = "sum" if x.dtype.kind == "c" else how
        kind = self._pick(*["map"] * 5, *["reduce"] * 5, "product", "product", "gather", "other", "other")
        if kind == "map":
            return self._pick(
                f"{a} {self._pick(*'++--**')} {b}",
                f"{a} * {self._pick(0.5, -2, 1)} + {b}",
                f"np.{self._pick('maximum', 'minimum')}(np.real({a}), np.real({b}))",
                f"np.where(np.real({a}) > 0, {b}, {c})",
                f"np.real({a}) {self._pick('<', '==')} np.real({b})",
                f"np.abs(np.real({a}))",
            )
        if kind == "reduce":
            kept = f"{a}.{how}(axis={axes}, keepdims=True)"
            return self._pick(f"{a}.{how}(axis={axes})", kept, f"{a} - {kept}", f"{c} + ({kept} * 0.5 + 1)")
        if kind == "product":
            product = self._product(a)
            return self._pick(product, f"{self._beside(self._value(product).shape, within=True)} + {product}")
        if kind == "gather":
            return f"{a}[{self._index(x.shape)}]"
        dtype = self._pick(*self._dtypes)
        cast = f"({a} > 0).astype('{dtype}')" if numpy.dtype(dtype).kind in "iu" else f"{a}.astype('{dtype}')"
        copy, joined = f"{a}.copy({self._pick(*'CFK')!r})", f"np.concatenate([{a}, {c}], axis=-1)"
        return self._pick(a, copy, copy, cast, joined, f"np.zeros_like({a})", f"np.ones({x.shape})", f"{a}.cumsum(-1)")

    def _write(self):
        view = self._view()
        target = self._value(view)
        if type(target) is not numpy.ndarray:
            raise TypeError
        key = self._pick("...", self._index(target.shape)) if target.size > 1 else "..."
        value = self._beside(self._value(f"{view}[{key}]").shape, within=True)
        if not numpy.can_cast(numpy.asarray(self._value(value)).dtype, target.dtype):
            value = f"(np.real({value}) > 0)"
        elif numpy.may_share_memory(target, self._value(value)):
            value = f"{value}.copy()"  # NumPy does not read every overlapping value before it writes
        operator = self._pick("=", "=", "+=", "-=", "at" if key != "..." else "=")
        if operator != "=" and target.dtype.char in "efF":
            operator = "="  # sums in these could round
        if operator == "at":
            # NumPy's `at` misreads a one-dimensional value that it has to broadcast.
            shape = self._value(f"{view}[{key}]").shape
            return f"np.add.at({view}, numpy.s_[{key}], np.broadcast_to({value}, {shape}))"
        return f"{view}[{key}] {operator} {value}"


def _is_exact(x):
    limit = {"e": 16, "f": 1000, "F": 1000}.get(x.dtype.char, _LARGEST_VALUE)
    return x.size <= _LARGEST_SIZE and numpy.abs(x.astype(complex)).max(initial=0) <= limit
