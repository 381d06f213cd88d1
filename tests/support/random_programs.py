"""Seeded random programs of views, overlapping writes, index arrays, in-place operators, `out=` and broadcasts.

A program is Python source, grown one statement at a time. NumPy itself judges each candidate, and those that raise,
warn, blow up or come near a kink are dropped. Print a program to see its source.
"""

import random
import warnings

import numpy
from oracle import assert_same

import minipy

_SHAPES = [(6,), (4, 3), (3, 4), (3, 3), (2, 3, 2), (1, 4), (2, 2, 3)]
_LARGEST = 6.0  # keeps higher derivatives, and so the error of a central difference, small


class Program:
    """`run(np, *inputs)` writes to its inputs and returns every array it named; `loss` mixes those into one number."""

    def __init__(self, seed, statements=12):
        self.seed = seed
        self._random, self._rng = random.Random(seed), numpy.random.default_rng(seed)
        self._shapes = [self._random.choice(_SHAPES) for _ in range(2)]
        self._orders = [self._random.choice("CCF") for _ in range(2)]
        self.inputs = self.other_inputs(seed)
        self._lines = []
        self._arrays = self._attempt([])
        self._complex = self._random.random() < 0.2
        while len(self._lines) < statements:
            line = self._statement()
            arrays = self._attempt([*self._lines, line])
            if arrays is not None:
                self._lines.append(line)
                self._arrays = arrays
        self._weights = [self._rng.standard_normal(x.shape) for x in self._arrays.values()]
        body = [*self._lines, f"return {', '.join(self._arrays)}"]
        self.source = "\n    ".join(["def run(np, v0, v1):", *body]).replace("clear_of_zero(", "(")
        namespace = {"numpy": numpy}
        exec(self.source, namespace)
        self.run = namespace["run"]

    def __repr__(self):
        return f"seed {self.seed}, inputs {self._shapes} in orders {self._orders}\n{self.source}"

    def other_inputs(self, seed):
        """Return inputs of the same shapes and layouts. Only `inputs` is sure to keep clear of kinks."""
        rng = numpy.random.default_rng([seed, 1])
        return [rng.uniform(-1, 1, shape).copy(order) for shape, order in zip(self._shapes, self._orders, strict=True)]

    def loss(self, np, inputs):
        total = 0.0
        for x, weight in zip(self.run(np, *map(np.array, inputs)), self._weights, strict=True):
            total = total + np.sum(np.sin(x.real + 0.5 * x.imag if x.dtype.kind == "c" else x) * weight)
        return total

    def _attempt(self, lines):
        """Return the arrays that `lines` leave, or None if they make no good program."""
        names = {f"v{i}": x.copy(order="K") for i, x in enumerate(self.inputs)}
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("error")
                exec("\n".join(lines), {"np": numpy, "numpy": numpy, "clear_of_zero": _clear_of_zero}, names)
        except (ValueError, TypeError, IndexError, ArithmeticError, Warning):
            return None
        good = all(
            type(x) is numpy.ndarray and 0 < x.size <= 48 and x.ndim <= 4 and abs(x).max() < _LARGEST
            for x in names.values()
        )
        return names if good else None

    def _value(self, text):
        return eval(text, {"np": numpy, "numpy": numpy}, self._arrays)

    def _pick(self, *options):
        return self._random.choice(options)

    def _number(self):
        return self._pick(-1, 1) * round(self._random.uniform(0.3, 1.2), 2)

    def _slice(self, length, count=None):
        count = count or self._random.randint(1, length)
        step = self._pick(1, 1, 2) if 2 * count - 1 <= length else 1
        low = self._random.randint(0, length - (count - 1) * step - 1)
        high = low + (count - 1) * step
        if self._random.random() < 0.25:
            return f"{high}:{low - 1 if low else ''}:{-step}"
        return f"{low}:{high + 1}:{step}"

    def _view(self, name=None):
        """Return the text of a view of a named array; of a copy where NumPy's `reshape` makes one."""
        name = name or self._pick(*self._arrays)
        x = self._arrays[name]
        if x.dtype.kind == "c" and self._random.random() < 0.4:
            return f"{name}.{self._pick('real', 'imag')}"
        key = [self._pick(":", self._slice(n), self._slice(n), str(self._random.randrange(-n, n))) for n in x.shape]
        key.insert(self._random.randint(0, x.ndim), self._pick("...", "...", "..., None"))
        divisor = self._pick(*(d for d in range(1, x.size + 1) if x.size % d == 0))
        axes = tuple(self._random.sample(range(x.ndim), x.ndim))
        options = [name, f"{name}.T", f"{name}.transpose({axes})", f"{name}.reshape({divisor}, -1)", f"{name}.ravel()"]
        return self._pick(*options, *[f"{name}[{', '.join(key)}]"] * 6)

    def _read_only_view(self):
        view = self._view()
        shape = self._value(view).shape
        return self._pick(
            f"np.broadcast_to({view}, {(2, *(3 if n == 1 else n for n in shape))})",
            f"np.lib.stride_tricks.sliding_window_view({view}, 2, axis=-1)",
            f"np.diagonal({view})",
        )

    def _operand(self, shape, near=None):
        """Return the text of a value that broadcasts to `shape`, often a view of the array called `near`."""
        luck = self._random.random()
        if luck < 0.1:
            return repr(self._number())
        if luck < 0.17:
            return f"numpy.array({self._rng.uniform(-1, 1, shape[-1:]).round(2).tolist()})"
        name = near if near and luck < 0.6 else self._pick(*self._arrays)
        name += self._pick("", "", ".T")
        lengths = self._value(name).shape
        wanted = (None,) * (len(lengths) - len(shape)) + shape[max(len(shape) - len(lengths), 0) :]
        key = [
            str(self._random.randrange(n)) if w is None else self._slice(n, w if w <= n else 1)
            for n, w in zip(lengths, wanted, strict=True)
        ]
        return f"{name}[{', '.join(key) or '()'}]"

    def _expression(self, shape, near=None):
        a, b = self._operand(shape, near), self._operand(shape)
        return self._pick(
            a,
            a,
            f"({a} * {b})",
            f"({a} - {b})",
            f"np.{self._pick('sin', 'cos', 'tanh', 'square')}({a} * 0.7)",
            f"({a} / (1.5 + np.real({b}) ** 2))",
            f"np.where(clear_of_zero(np.real({a}) - 0.123) > 0, {a} * {b}, {b})",
        )

    def _advanced_key(self, shape):
        def positions(n, size):
            return str(self._rng.integers(-n, n, size).tolist())

        size = self._pick((2,), (4,), (2, 2))
        mask = str((self._rng.random(shape[:1]) < 0.6).tolist())
        key = [self._pick(":", self._slice(n), positions(n, size), positions(n, size[-1:]), "0") for n in shape]
        axis = self._random.randrange(len(shape))
        key[axis] = f"np.array({positions(shape[axis], size)})"
        return self._pick(", ".join(key), ", ".join(key), positions(shape[0], size), mask)

    def _definition(self):
        view = self._view()
        shape, name = self._value(view).shape, f"v{len(self._arrays)}"
        options = [
            view,
            view,
            self._read_only_view(),
            f"{view} * {self._expression(shape)}",
            f"{view}[..., None] * {self._operand((3,))}",
            f"{view}.copy({self._pick(*'CFK')!r})",
            f"np.{self._pick('zeros', 'ones')}({self._pick(*_SHAPES)}, order={self._pick(*'CF')!r})",
            f"np.zeros_like({view})",
            f"{view}.{self._pick('sum', 'mean', 'cumsum')}(axis={self._random.randrange(-1, max(len(shape), 1))})",
            f"{view} @ {self._view()}",
            f"np.concatenate([{view}, {self._operand(shape)}])",
        ]
        options += [f"{view}[{self._advanced_key(shape)}]"] * 2 if shape else []
        options += [f"{view} * (0.6 + 0.5j)"] * 4 if self._complex else []
        return f"{name} = {self._pick(*options)}"

    def _write(self):
        name = self._pick(*self._arrays)
        view = self._view(name)
        target = self._value(view)
        operator = self._pick("=", "=", "=", "+=", "+=", "-=", "*=")
        kind = self._pick("slice", "slice", "slice", "element", "advanced", "advanced", "mask", "out", "out", "at")
        if kind == "out":
            a, b = self._pick(view, self._operand(target.shape, name)), self._expression(target.shape, name)
            where = f", where=numpy.array({(self._rng.random(target.shape[-1:]) < 0.6).tolist()})"
            call = self._pick(f"multiply({a}, {b}", f"add({b}, {a}", f"subtract({a}, {b}", f"sin({a}")
            return f"np.{call}, out={view}{self._pick('', '', where)})"
        if kind == "mask":
            return f"{view}[clear_of_zero({view}.real - 0.123) > 0] {operator} np.real({self._expression(())})"
        if kind == "element":
            key = str(tuple(self._random.randrange(-n, n) for n in target.shape))
        else:
            key = self._advanced_key(target.shape) if kind != "slice" and target.ndim else "..."
        shape = numpy.shape(self._value(f"{view}[{key}]"))
        value = self._expression(shape, name)
        if self._overlap_is_undefined(target, key, operator, kind, value):
            value = f"({value} * 1)"
        # NumPy's `at` checks neither of these, and reads out of bounds when it has to broadcast a row.
        if kind == "at" and target.flags.writeable and not self._complex:
            return f"np.add.at({view}, numpy.s_[{key}], np.broadcast_to({value}, {shape}))"
        return f"{view}[{key}] {operator} {value}"

    def _overlap_is_undefined(self, target, key, operator, kind, value):
        """NumPy reads an overlapping value in full before it writes, except in these assignments."""
        if "clear_of_zero" in value or not numpy.may_share_memory(target, source := self._value(value)):
            return False
        uneven = target.ndim == 1 and abs(target.strides[0]) != abs((source.strides or (0,))[-1])
        return kind == "at" or (operator == "=" and (key != "..." or uneven))

    def _statement(self):
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                return self._definition() if self._random.random() < 0.4 else self._write()
        except (ValueError, IndexError):
            return self._statement()


def _clear_of_zero(x):
    if numpy.abs(x).min() < 0.01:
        raise ValueError("a small step would change this comparison")
    return x


def check_values(program, np):
    """Every named array, and so every alias, ends as in NumPy."""
    expected = program.run(numpy, *(x.copy(order="K") for x in program.inputs))
    assert_same(program.run(np, *map(np.array, program.inputs)), expected)


def check_derivatives(program, np, order):
    """Each directional derivative up to `order` is the central difference of the one before, the first of NumPy's."""
    rng = numpy.random.default_rng(program.seed)
    oracle, derivative = (lambda inputs: program.loss(numpy, inputs)), (lambda inputs: program.loss(np, inputs))
    for level in range(1, order + 1):
        direction = [rng.uniform(-1, 1, x.shape) for x in program.inputs]

        def slope(inputs, function=derivative, direction=direction):
            gradients = minipy.grad(function)(inputs)
            return sum(np.sum(g * d) for g, d in zip(gradients, direction, strict=True))

        def at(step, function=oracle, direction=direction):
            moved = [x.copy(order="K") for x in program.inputs]
            for x, d in zip(moved, direction, strict=True):
                x += step * d
            return float(function(moved))

        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The result depends on no", minipy.GradientWarning)
            got, expected = float(slope(program.inputs)), (at(1e-6) - at(-1e-6)) / 2e-6
        assert abs(got - expected) <= 1e-5 * (1 + abs(expected)), f"order {level}: {got} != {expected}\n{program}"
        oracle = derivative = slope
