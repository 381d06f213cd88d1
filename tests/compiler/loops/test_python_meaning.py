"""Python that is easy to misread gives the values and the types under `jit` that it gives with plain NumPy."""

import textwrap

import loop_programs
import numpy
import pytest
from loop_programs import assert_alike

import minipy
import minipy.numpy as np

BODIES = {
    "a list that grows while it is iterated": """
        q = [1.0, 2.0, 3.0]
        for v in q:
            if v < 6: q.append(v + 1.5)
        return q
    """,
    "a second name of a growing list": """
        out = []
        other = out
        s = 0
        for i in range(9):
            out.append(x[i % 6] * 2)
            s += len(other)
        return s, other
    """,
    "a growing list that an object holds too": """
        out = [1.0]
        box = Box(); box.l = out
        for i in range(9):
            out.append(x[i % 6] * 2)
            box.l.append(x[0] * i)
        return out
    """,
    "an inner list that grows while it is iterated": """
        s = 0.0
        for i in range(9):
            q = [x[0], x[1]]
            for v in q:
                if len(q) < 5: q.append(v * 2)
                s += v
        return s
    """,
    "a list that changes while it is iterated": """
        q = [1.0, 2.0, 3.0, 4.0, 5.0]
        s = 0
        for i, v in enumerate(q):
            q[4] = v + x[0]
            s += v
        return s, q
    """,
    "an iterator used twice": """
        s = 0.0
        for i in range(9):
            pairs = zip(x, x)
            for a, b in pairs: s += a * b
            for a, b in pairs: s += a
        return s
    """,
    "an int that no scalar replaces": """
        best = 0
        for v in x:
            if v > 5: best = v
        return best, x[best]
    """,
    "an int that no float replaces": """
        k = 2
        for v in x:
            if v > 5: k = 0.5
        return k
    """,
    "an int that outgrows 64 bits": """
        k = 1; n = (x > 5).astype(int)
        for i in range(70):
            if n[i % 6]: k = n[0]
            k = k * 2
        return float(k)
    """,
    "an array appended twice": """
        out = []; a = x * 1
        for i in range(9):
            if i % 3 == 0: a = a * 2
            out.append(a)
        a[0] = 7
        return np.array(out)
    """,
    "an appended array under another name": """
        out = []; a = x * 1; b = x * 2
        for i in range(9):
            a, b = a + b, a
            out.append(a)
        b[0] = 7
        return np.array(out)
    """,
    "an array in two lists": """
        p, q = [], []
        for i in range(9):
            a = x * i
            p.append(a); q.append(a)
        p[2][0] = 7
        return np.array(q)
    """,
    "an array in an appended list": """
        p = []
        for i in range(9):
            a = x * i
            p.append([a, a + 1])
        a[0] = 7
        return np.array(p)
    """,
    "a new list with two names": """
        for i in range(9):
            p = q = [x[0] * i, x[1]]
        p[0] = 5.0
        return q
    """,
    "a row that outlives the loop": """
        m = np.outer(x, x)
        for row in m:
            row *= 2
        row[0] = 9
        return m
    """,
    "writes through out and through views": """
        a = x * 1; b = x * 2
        for i in range(9):
            np.add(a, b[::-1], out=a); np.add.at(b, [0, 0, i % 6], 1.0)
            np.asarray(a)[1] = i; a.reshape(2, 3)[1, 1] += 1
            a.astype(float, copy=False)[2] += 1; (+a)[3] = 0; np.array(a)[4] = 0; a.ravel()[5] -= 1; a.flatten()[0] = 3
        return a, b
    """,
    "arrays with no axes": """
        a = np.array(1.0); b = a; s = x[0] * 1; t = s
        for v in x:
            a += v; s += v
        return a, b, s, t
    """,
    "an array that is rebound while it is iterated": """
        s = 0
        for i in range(5):
            a = x * i
            for v in a:
                a[5] += 1; s += v
                if v > 1: a = a * 1
        return s
    """,
    "a write to one of two arrays": """
        s = 0
        for i in range(6):
            a = x * i; b = x + i
            (a if x[i] > 0 else b)[0] = 5
            s += a[0] + 2 * b[0]
        return s
    """,
    "nonlocal variables": """
        s = 0; n = 0
        def add(v):
            nonlocal s, n
            s = s + v; n += 1
        fs = []
        for v in x:
            add(v); last = v
        return s, n, (lambda: last)()
    """,
    "variables that a handler reads": """
        s = 0
        try:
            for i in range(9):
                t = i * 2; s += x[i]
            else:
                s = -1
        except IndexError:
            s += t
        finally:
            s += i
        return s
    """,
    "locals": """
        for i in range(9):
            t = x[i % 6] * 2
        return locals()["t"]
    """,
    "any stops early": """
        s = 0; box = Box(); box.n = 0
        def test(v):
            box.n += 1
            return v > 0
        for i in range(9):
            s += any(test(v) for v in x)
        return s, box.n
    """,
    "identity of booleans": """
        s = 0; a = x * 1; b = a
        for i in range(9):
            flag = i > 3
            if True is flag: s += 1
        return s
    """,
    "small integers wrap": """
        c = np.zeros(6, np.uint8); k = np.int8(1)
        for i in range(300):
            c[i % 6] += 7; c += 1
        return c
    """,
    "Python's integer arithmetic": """
        s = 0; t = 0.0
        for i in range(-9, 9):
            s += i // 4 + i % -3 + (i >> 1) + round(i / 2) + int(i / 4) + (-1) ** abs(i)
            t += (i / 3) % 0.7 + (i / 3) // 0.7 + True + (i > 0)
        return s, t
    """,
    "a dict that changes while it is iterated": """
        d = dict(a=1.0, b=2.0); s = 0
        for i in range(9):
            for k, v in d.items():
                d["b"] = v + x[0]; s += v
        return s
    """,
    "a view of a dict": """
        d = dict(a=x[0], b=x[1]); s = 0
        for i in range(9):
            vs = d.values(); d["a"] = d["a"] + 1
            s += sum(vs)
        return s
    """,
    "arrays in a dict and a list": """
        d = dict(a=x * 1); a = d["a"]; l = [a, x * 2]
        for i in range(9):
            d["a"][0] += 1; l[0] += 1; l[1] = l[1] * 2
        a[1] = 0
        return d["a"], l
    """,
    "private names": """
        class C:
            n = 0
            __k = 2
            def run(self, x):
                __t = 0
                for v in x:
                    self.n += 1; __t += v
                return __t
        c = C()
        return c.run(x), c.n, C.n
    """,
    "items and attributes as targets": """
        a = x * 1; box = Box()
        for a[0] in x: a[1] += a[0]
        for box.i in range(5): a[2] += box.i
        return a, box.i
    """,
    "while with else": """
        s = 0.0; i = 0
        while (t := x[i % 6] + i) < 7:
            s += t; i += 1
        else:
            s -= t
        return s, t, i
    """,
    "appended lists are changed": """
        out = []
        for v in x: out.append([v, v * 2])
        out[1][0] = 5.0; out[2].append(1.0)
        return out[1], out[2], out[3] is out[3]
    """,
    "items keep their identity": """
        out = []
        for v in x: out.append(x * v)
        return out[3] is out[3], out.index(out[0])
    """,
    "arrays that trade places": """
        a, b = x * 1, x * 2; a0, b0 = a, b
        for i in range(7):
            b[1:] = a[:-1] + 1; a, b = b, a
        a[0] = 5
        return a, b, a0, b0, a is b0
    """,
    "trading places under a view": """
        a, b = x * 1, x * 2; v = a[:3]; s = 0
        for i in range(7):
            b[1:] = a[:-1] + 1; a, b = b, a; s += v[1]
        return a, b, s
    """,
    "the best array so far": """
        a = x * 1; best = a
        for i in range(9):
            a = a * -1.1
            if a[0] > 0: best = a
        a += 1
        return a, best
    """,
    "a write and then a new array": """
        a = x * 1; a0 = a
        for i in range(9):
            a += 1
            if x[i % 6] > 0: a = a * 0.5
        return a, a0
    """,
    "a slice that outlives the loop": """
        for i in range(9):
            a = x * i; b = a[1:]
        b[0] = 9
        return a
    """,
    "a variable that stays unbound": """
        try:
            for i in range(9):
                if x[0] > 5: t = i
            return t
        except NameError: return -1
    """,
    "a power turns complex": """
        s = 0
        for i in range(9):
            s += (4.0 - i) ** 0.5
        return s
    """,
    "a write and then a break": """
        a = x * 1
        for i in range(9):
            a += 1
            if i == 1 + (x[0] > 5): break
            a = a * 2
        return a
    """,
    "a write and an inner loop with no trips": """
        a = first = x * 1
        for i in range(8):
            a *= 0.9
            for j in range(i // 6): a = a + 1
        return a, first
    """,
    "an array of appended lists": """
        out = []
        for v in x: out.append([v, 2 * v])
        return np.array(out)
    """,
    "arithmetic on an int that might be a float": """
        n = 0
        for v in x:
            n = n + 1 if v < 5 else n + 0.5
            m = n * 2
        return n, m, x[n - 1]
    """,
}


@pytest.mark.filterwarnings("ignore:overflow")
@pytest.mark.parametrize("name", BODIES)
def test_a_loop_means_what_python_means(name):
    text = "class Box: pass\ndef program(x):" + textwrap.indent(textwrap.dedent(BODIES[name]), "    ")
    fast, plain = minipy.jit(loop_programs.defined(text)), loop_programs.defined(text, numpy)
    for seed in range(2):
        x = loop_programs.inputs(seed)[0]
        with loop_programs.rolling():
            assert_alike(fast(np.array(x)), plain(x))
    assert "the compiler failed" not in fast.explain() and not fast.counts.eager, fast.explain()


def clock_that_may_reset(x):
    t = 0.1
    for value in x:
        t = value if value > 5 else t + 0.1
    return t


def turning(x):
    a = x[:6].reshape(2, 3) * 1
    for value in x:
        a = np.asfortranarray(a) if value > 0.5 else np.ascontiguousarray(a)
        a.ravel()[0] += 1
    return a


def large_count(x):
    n = 2**53
    for value in x:
        n = n + 1 if value < 5 else 0.5
    return n


@pytest.mark.parametrize("function", [clock_that_may_reset, turning, large_count])
def test_a_home_loses_nothing(function):
    x, fast = np.array(numpy.random.default_rng(0).uniform(size=41), "float32"), minipy.jit(function)
    for _ in range(2):
        found, expected = fast(x), function(x)
        assert type(found) is type(expected) and np.array_equal(found, expected)
