"""Seeded random programs with loops, branches and writes, and the comparison of their rolled and eager runs."""

import contextlib
import itertools
import linecache
import random
import textwrap
from unittest import mock

import numpy
import pytest

import minipy
import minipy.numpy as np
from minipy.compiler.loops import roll

_numbers = itertools.count()

PROGRAM = """
class Box:
    pass

def clipped(u, limit):
    if u > limit:
        return limit * u / (1 + abs(u))
    return u * 0.9

def bump(v, i, u):
    v[i % 6] += 0.1 * u
    return v

def program(x, y, index):
    a, b, c, m = x * 1, np.cos(x), y[1] * 0.5, y * 1
    row, h, z, counts = m[2], x.astype(np.float32), x * (0.5 + 0.25j), index * 1
    s, t, k, out, box = x[0] * 1, {start}, 1, [x[1] * 1], Box()
    box.u, box.v, table, i = x[2] * 1, np.sin(x), dict(u=x[3] * 1), 0
{body}
    a[0] += 1
    box.v[1] -= 1
    return a, b, c, m, h, z, counts, s, t, k, i, np.array(out), box.u, box.v, table["u"]
"""

# A capital letter in braces is replaced by something random of its kind. Values stay bounded, so errors do not grow.
FORMS = {
    "S": "s ; t ; box.u ; table['u'] ; {V}[{I}] ; {V}[{I}] ; x[{I}] ; m[{I} % 4, {I}] ; {C} ; out[-1]",
    "V": "a ; b ; c ; row ; box.v",
    "I": "{i} % 6 ; -1 - {i} % 6 ; index[{i} % 6] ; k % 6 ; ({i} * 5 + 2) % 6 ; -2 ; 3 ; counts[{i} % 6] % 6",
    "A": "{V} ; {V} ; x ; {V}[::-1] ; y[{i} % 4] ; m[{I} % 4] ; {V}[index]",
    "B": "{S} > {C} ; {S} < {C} ; {i} % 3 == 1 ; k & 1 ; {S} > {C} and {i} > 1 ; not {S} < {C} or k > 4"
    " ; np.any({A} > 0.913) ; -0.517 < {S} < 0.613",
    "E": "np.sin({S} + {E}) ; {S} * {C} ; np.tanh({S} * {S}) ; np.tanh({A} @ {A}) ; np.mean({W}) ; np.max({W})"
    " ; max({S}, {C}) * 0.5 ; min({C}, {E}) ; abs({S} - {C}) * 0.5 ; ({E} if {B} else {E}) ; clipped({S}, {C})"
    " ; np.sin(np.sum({V}[: {i} % 7])) ; np.sin({V}[{i} % 6 :] @ x[{=} % 6 :]) ; np.cos(np.sum({V}[x > {C}]))"
    " ; np.sin(k * 0.3 + {S}) ; np.sin(z[{I}].imag) ; np.cos(np.linalg.norm({A} + 3)) ; {S} / (2 + {S} ** 2)"
    " ; np.sin(sum({V}[q] * x[q] for q in range({i} % 6))) ; np.sin(np.sum({V}[{i} % 4 : {i} % 4 + 3]))",
    "W": "np.sin({A} + {W}) ; {A} * {C} ; np.tanh({A} * {S}) ; np.where({A} > {C}, {W}, {S}) ; np.cos({A} - {A})"
    " ; np.maximum({W}, {C}) ; np.tanh({A}[:4] @ m) ; np.sin(np.cumsum({A})) ; np.roll({W}, 1) ; {A}.copy()"
    " ; np.concatenate([{A}[2:], {A}[:2]]) ; np.sin(m.sum(0)) ; np.sin(z.real * {A}) ; np.clip({A}, -0.41, 0.53)",
    "N": "s = {E} ; t = {E} ; s, t = t, {E} ; t += {E} * 0.1 ; s *= 0.9 ; box.u = {E} ; table['u'] = {E}"
    " ; k = (k * 3 + {i}) % 7 ; k += 1 ; k = (k << 1 ^ {i}) & 15 ; out.append(np.sin(x[0] + {E}))"
    " ; counts[{I}] += 1 ; h[{I}] = 0.5 * h[{I}] + {E} ; h = h * 0.5 + 0.25"
    " ; z = z * 0.5j + {W} ; z[{I}] *= 0.6 + 0.3j",
    "P": "{V}[{I}] = {E} ; {V}[{I}] += 0.1 * {E} ; {V}[:] = {W} ; {V} *= 0.9 ; {V} += 0.1 * {W} ; {V}[1:] = {A}[:-1]"
    " ; {V}[1:] -= 0.1 * {A}[:-1] ; {V}[index] = {W} ; {V}[index] += 0.1 * {W} ; {V}[{A} > {C}] = {E}"
    " ; {V}[x < {C}] *= 0.8 ; m[{I} % 4] = {W} ; m[:, {I}] = ({W})[:4] ; m.T[{I}][1:3] *= {C} ; bump({V}, {i}, {E})"
    " ; {V}[: {i} % 7] = {E} ; {V}[{i} % 6 :] += 0.1 * {V}[{=} % 6 :] ; {V}[::2] = {A}[1::2] ; {V}[:] = {A}"
    " ; {V}[1], {V}[{I}] = {V}[{I}], {V}[1] ; m[[0, 2]] = m[[2, 0]] ; m[:, :4] = m[:, :4].T ; {V}[:] -= 0.2 * {A}",
    "R": "a = {W} ; b = {W} ; c = {W} ; box.v = {W} ; a, b = b, a ; a, b, c = b, c, {W}"
    " ; a, b = {W}, a ; m = np.sin(m)",
    "L": "a = b ; c = {V} ; box.v = {V} ; b = {A} ; a = bump({V}, {i}, {E}) ; c = a if {B} else b ; row = m[{I} % 4]",
}
FORMS = {kind: text.split(" ; ") for kind, text in FORMS.items()}
LOOPS = [
    "for {n} in range({T}):",
    "for {n} in range({T}, 0, -1):",
    "for {n} in reversed(range({T})):",
    "for {n}, t in enumerate({V}[:6]):",
    "for {n}, (s, t) in enumerate(zip(x[:6], {V}[::-1]), 1):",
    "for {n} in index[:6] % 5:",
    "{n} = 0\nwhile {n} < {T}:\n    {n} += 1",
    "{n} = 0\nwhile {n} < {T} and ({n} < 3 or {B}):\n    {n} += 1",
]
INNER_LOOPS = [*LOOPS, "for {n} in range({i} % 4):", "for {n} in range({i} % 3, k % 6):"]


class Writer:
    """Makes the text of one program. Rebinding and writing in place are mixed in some, since that seldom rolls."""

    def __init__(self, seed, statements):
        self.random, self.left, self.counters = random.Random(seed), statements, []
        self.kinds = self.random.choice(["NPP", "NPP", "NPP", "NRR", "NRR", "NRRL", "NPPR", "NPPRL"])

    def filled(self, form, depth=0, **fixed):
        head, brace, rest = form.partition("{")
        if not brace:
            return form
        kind, rest = rest[0], rest[2:]
        return head + (fixed.get(kind) or self.part(kind, depth)) + self.filled(rest, depth, **fixed)

    def part(self, kind, depth=0):
        if kind == "C":
            return f"{self.random.uniform(-0.9, 0.9):.4f}"
        if kind == "T":
            return str(self.random.randint(5, 9))
        if kind == "i":
            self.last = self.random.choice(self.counters or ["i"])
        if kind in "i=":  # "=" repeats the last counter
            return self.last
        forms = [form for form in FORMS[kind] if depth < 2 or not any(f"{{{deep}}}" in form for deep in "EWB")]
        return self.filled(self.random.choice(forms), depth + 1)

    def block(self, depth):
        lines = [self.statement(depth) for _ in range(self.random.randint(1, 2) if depth > 1 else 4)]
        return textwrap.indent("\n".join(lines), "    ")

    def statement(self, depth):
        self.left -= 1
        choice = self.random.random() if self.left > 0 and depth < 4 else 1
        if choice < 0.15:
            return self.loop(depth)
        if choice < 0.35:
            text = f"if {self.part('B')}:\n{self.block(depth + 1)}"
            return text + f"\nelse:\n{self.block(depth + 1)}" if choice < 0.25 else text
        if choice < 0.45:
            jump = self.random.choice(["break", "break", "continue", "continue", "return a, b, m, s, k, np.array(out)"])
            return self.filled(f"if {{i}} > 2 and ({{B}}):\n    {{N}}\n    {jump}")
        return self.part(self.random.choice(self.kinds))

    def loop(self, depth):
        name = "ijlnp"[depth]
        head = self.filled(self.random.choice(INNER_LOOPS if depth else LOOPS), n=name)
        self.counters.append(name)
        text = f"{head}\n{self.block(depth + 1)}"
        self.counters.pop()
        return text + f"\nelse:\n    {self.part('N')}" if self.random.random() < 0.2 else text


def source(seed, statements=8):
    """Return the text of a module that defines `program`."""
    writer = Writer(seed, statements)
    return PROGRAM.format(body=textwrap.indent(writer.loop(0), "    "), start=writer.random.choice(["0.0", "x[4] * 1"]))


def defined(text, module=np, name="program"):
    """Run source as a notebook runs a cell, with `np` bound to a module, and return one thing that it defines."""
    filename = f"<cell {next(_numbers)}>"
    linecache.cache[filename] = (len(text), None, text.splitlines(keepends=True), filename)
    names = {"np": module, "__name__": "__main__"}
    exec(compile(text, filename, "exec", dont_inherit=True), names)
    return names[name]


@contextlib.contextmanager
def rolling(always=True):
    """Roll even short loops, or none."""
    change = (roll, "MOST_UNROLLED_STEPS", 1e-9) if always else (roll.Roller, "attempt", lambda *args: None)
    with mock.patch.object(*change):
        yield


def inputs(seed, size=6):
    generator = numpy.random.default_rng(seed)
    return generator.uniform(-1, 1, size), generator.uniform(-1, 1, (4, size)), generator.integers(-6, 6, size)


def derivative(function):
    """Return the gradient of a number that depends on all the results of a function."""

    def total(x, y, index):
        parts = [np.ravel(part) for part in function(x, y, index)]
        parts = [part.real + 2 * part.imag if part.dtype.kind == "c" else part for part in parts]
        return sum(np.sum(np.sin(part + np.arange(len(part)))) for part in parts)

    return minipy.grad(total, (0, 1))


def assert_agree(got, expected, note, tolerance=1e-8):
    assert len(got) == len(expected), note
    for position, (a, b) in enumerate(zip(map(numpy.asarray, got), map(numpy.asarray, expected), strict=True)):
        assert (a.shape, a.dtype) == (b.shape, b.dtype), f"result {position} of {note}"
        bound = max(tolerance, 1e-5 * (b.dtype == numpy.float32)) * numpy.abs(b).max(initial=1)
        numpy.testing.assert_allclose(a, b, rtol=0, atol=bound, err_msg=f"result {position} of {note}")


def check(text, order, rolled=True, calls=3, size=6):
    """Compare a derivative of a program under `jit` with the eager one, or its value with NumPy's. Return the jit."""
    function = defined(text)
    for _ in range(order):
        function = derivative(function)
    fast, reference = minipy.jit(function), function if order else defined(text, numpy)
    tolerance = 1e-4 if order and ("h[" in text or "h * 0.5" in text) else 1e-8  # cotangents pass through float32
    for call in range(calls):
        ours, theirs = (list(map(np.array, inputs(call, size))) for _ in range(2))
        theirs = theirs if order else inputs(call, size)
        expected = reference(*theirs)
        with rolling(rolled):
            got = fast(*ours)
        assert_agree([*got, *ours], [*expected, *theirs], f"call {call}, order {order}, of\n{text}", tolerance)
    assert "the compiler failed" not in str(fast.explain()), text
    return fast


def assert_alike(got, expected):
    """Compare the types too."""
    if isinstance(expected, (tuple, list)):
        assert type(got) is type(expected)
        for pair in zip(got, expected, strict=True):
            assert_alike(*pair)
    elif type(expected) in (bool, int, float, complex):
        assert type(got) is type(expected) and got == pytest.approx(expected, rel=1e-12)
    else:
        assert isinstance(got, np.ndarray) == isinstance(expected, numpy.ndarray)
        assert_agree([got], [expected], "the program", 1e-12)
