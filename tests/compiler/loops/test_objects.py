"""Loops whose bodies make objects, rearrange containers or write to lists roll, and mean what Python means."""

import dataclasses
import textwrap

import loop_programs
import numpy
import pytest
from loop_programs import assert_alike

import minipy
import minipy.numpy as np
from minipy.compiler.loops import roll

HEAD = """
import collections, copy, dataclasses, enum, functools, itertools

@dataclasses.dataclass
class State:
    x: float
    v: float = 0.5
    seen: list = dataclasses.field(default_factory=list)
    def __post_init__(self): self.energy = self.x**2

@dataclasses.dataclass(frozen=True, slots=True)
class Frozen:
    q: object
    t: int = 0

class Pair:
    def __init__(self, a, b): self.a, self.b = a, b
    def __add__(self, other): return type(self)(self.a + other.a, self.b + other.b)
    def __rmul__(self, k): return self.__class__(k * self.a, k * self.b)
    def __len__(self): return 0
    @property
    def size(self): return self.a**2 + self.b**2

class Turned(Pair):
    def __init__(self, a, b): super().__init__(b, -a)
    def __call__(self, k): return self.a * k

Phase = enum.Enum("Phase", "SOLID LIQUID")
Point = collections.namedtuple("Point", "x y")
"""

ROLLED = {
    "a dataclass that is carried and appended": """
        s = first = State(x[0]); history = []
        for v in x:
            s = State(s.x + v * s.v, v=np.sin(s.energy))
            s.seen.append(v)
            history.append(s)
        s.x = s.x * 3
        return first.x, [h.x for h in history], s.seen, history[-1] is s, type(history[2]) is State
    """,
    "replace, _replace and copy": """
        f, p, c = Frozen(x * 1), Point(1.0, x[0]), Pair(x[1], x[2])
        for v in x:
            f = dataclasses.replace(f, q=np.sin(f.q) * v, t=f.t + 1)
            p = p._replace(x=p.x * v)
            c = copy.copy(c); c.a += v
        return f.q, f.t, p.x, p.y, c.a, c.b
    """,
    "operators, parents and branches": """
        r = Pair(x[0], x[1])
        for v in x:
            t = Turned(r.a, v)
            step = Pair(t(2), t.b) if v > 0 else Pair(r.size, v)
            r += 0.1 * step
            if r or not isinstance(t, Pair): r.a = v
        return r.a, r.b
    """,
    "dicts and their keys": """
        s, w, log = dict(a=x[0]), {"w0": x[1], "w1": x[2]}, collections.defaultdict(list)
        for v in x:
            s = {**s, "a": s["a"] * v}
            for k in range(2): s.update(a=s["a"] + w[f"w{k}"] * w["w" + str(1 - k)])
            log["a"].append(s.setdefault("a", 0))
        return s["a"], log["a"]
    """,
    "windows": """
        q, lags, recent, s = collections.deque([0.5] * 15, 15), [0.0, 0.0], [], 0
        for i in range(20):
            q.append(q[0] * x[i % 6] + q[-1])
            lags.insert(0, lags.pop() + q[3])
            recent.append(q[-1])
            if len(recent) > 5: recent.pop(0)
            s += sum(recent)
        return list(q), lags, s
    """,
    "the tail of a history": """
        h = [x[0], x[1]]
        for v in x: h.append(v * sum(h[-2:]))
        return h
    """,
    "a list that was made beforehand": """
        s, counts, sieve = [0.0] * 9, [0] * 4, [True] * 9
        s[0] = x[0]
        for t in range(1, 8):
            s[t] = s[t - 1] * x[t % 6] + len(s)
            counts[t % 3] += t
            sieve[-t] = t % 2 == 0
        return s, counts, sieve
    """,
    "a table of lists": """
        d = [[float("inf")] * 7 for _ in range(7)]; d[0][0] = 0; last = d[-1]
        for i in range(1, 7):
            row = d[i]
            for j in range(1, 7):
                row[j] = (x[i - 1] - x[-j]) ** 2 + min(d[i - 1][j], row[j - 1], d[i - 1][j - 1])
            last[0] = i
        return d
    """,
    "convergence by allclose": """
        a = x * 1
        for i in range(99):
            b, a = a, np.cos(a)
            if np.allclose(a, b, atol=1e-3) or np.array_equal(a, b): break
        return a, i
    """,
    "appends in some trips": """
        some, none, a = [x * 1], [x[0]], x * 1
        for v in x:
            a = a * v
            if v > 0: some.append(a)
            if v > 5: none.append(v)
        return some, none, some[-1] is a
    """,
    "a long history that a second loop reads": """
        h, states, records, total = x * 1, [], [], 0
        for i in range(300):
            h = np.sin(h + x); states.append(h); records.append(Pair(i * 0.5, {"h": h[0]}))
        for state, record in zip(states, records): total += state[1] * record.a * record.b["h"] / 1000
        return total, records[7].a
    """,
    "arrays that replace the items of a list": """
        a = [x * 1] + [None] * 7; first = a[0]
        for t in range(1, 7): a[t] = np.sin(a[t - 1]) * x[t - 1]
        for t in reversed(range(6)): a[t] = a[t] + 0.5 * a[t + 1]
        return a[:7], first, a[7] is None
    """,
    "keys that vary": """
        rates, total = {0: x[0], 2: x[1], 1: 0.5}, 0
        for i, (a, b) in enumerate(itertools.pairwise(x)):
            k = min(range(3), key=lambda k: abs(rates[k] - a))
            total += rates[i % 3] * [a, b, a * b][-k]
        return total
    """,
    "a search that raises if it finds nothing": """
        total = 0
        for v in x:
            for k in range(50):
                if k * 0.1 > v: break
            else: raise ValueError(f"no place for {v}")
            total += k * v
        return total
    """,
    "labels and None": """
        mode, last, never, gaps, box = "up", None, None, 0, Pair(Phase.SOLID, 0.0)
        for i, v in enumerate(x):
            if mode == "up":
                if v < 0: mode = "down"
            elif mode in ("down", "out") and v > 0.5: mode = "up"
            if v < 0:
                if last is not None: gaps += (i - last) * v
                last = i
            if v > 5: never = v
            if box.a is Phase.SOLID and v < -0.5: box.a = Phase.LIQUID
            if box.a != Phase.SOLID: box.b += v
        return mode == "up", last, never is None, gaps, box.a.value, box.b
    """,
    "pairs of objects": """
        bodies = [Pair(v, 0.0) for v in x]
        for _ in range(5):
            for i, p in enumerate(bodies):
                for q in bodies[i + 1:]: p.b += q.a; q.b -= p.a
            for p in bodies: p.a = np.sin(p.b)
        return [p.a for p in bodies]
    """,
    "dicts whose keys count up": """
        states, losses, total = {-1: x * 1}, {}, 0
        for t in range(20):
            states[t] = np.sin(states[t - 1] + x)
            losses[t] = states[t][0] * states[-1][1]
        for t in reversed(range(20)): total = total / 2 + losses[t] * states[t][2]
        return list(states), list(states.values()), list(losses.items()), total
    """,
    "map, reduce, try and count": """
        s = x[0]
        for i in itertools.count(1):
            a, b = map(lambda p, q: p * q + s, (1, 2), x)
            try: s = np.sin(functools.reduce(lambda p, q: p * q, (a, b), 1.0 / (i - 9)))
            except ZeroDivisionError: s = s + 1
            if i > 15: break
        return s, i
    """,
}

SHARED = {
    "a loop with no trips leaves the same object": """
        s = first = Pair(x[0], x[1]); q = other = [x[0], x[1]]
        while s.a > 5: s = Pair(s.a / 2, s.b); q = [q[1], s.a]
        s.b = q[0] = 7.0
        return first.b, other
    """,
    "a write to the last trip's object": """
        s = first = Pair(x[0], x[1]); history = []
        for v in x:
            s.a = v; s = Pair(s.b, v); history.append(s)
        return first.a, [h.a for h in history]
    """,
    "a write to the first object by another name": """
        s = first = Pair(x[0], x[1])
        for v in x:
            first.a = v + 2; s = Pair(s.a + 1, s.b)
        return s.a
    """,
    "a write to the last trip's dict": """
        s = first = {"a": 1.0}; history = []
        for v in x:
            s["a"] = v; s = {"a": v * 2}; history.append(s)
        return first["a"], [h["a"] for h in history]
    """,
    "two names after a break": """
        history = []
        for v in x:
            s = {"v": v}; history.append(s)
            if len(history) > 4: break
        s["v"] = 3.0
        return [h["v"] for h in history]
    """,
    "one row many times": """
        d = [[0.0] * 6] * 6
        for i in range(6): d[i][i] = x[i] + d[0][i - 1]
        return d
    """,
    "a list that is written and summed through a dict": """
        s = [1.0] * 6; box = {"s": s}; total = 0
        for i in range(6): s[i] = x[i]; total += np.sum(box["s"]) + sum(s[:2])
        return total
    """,
    "writes to the dicts of a list": """
        rows = [{"v": v} for v in x]
        for row in rows: row["v"] = row["v"] * 2
        return [row["v"] for row in rows]
    """,
    "a dict that is found in a list": """
        rows, found = [{"v": v} for v in x], None
        for i in range(6):
            if i > 3: found = rows[i]; break
        found["v"] = 3.0
        return [row["v"] for row in rows]
    """,
    "a write to an array of a long list": """
        a = x * 1; rows = [a] * 300; total = 0
        for row in rows: a += 0.01; total += row[0]
        return total
    """,
    "two names through a branch": """
        s = t = [x[0], x[1]]
        for v in x:
            t = s = [s[1], v]
            if v > 5: s = [v, v]
        s[0] = 9.0
        return t
    """,
    "the object of the trip before": """
        s = before = Pair(x[0], x[1]); history = []
        for v in x:
            before = s; s = Pair(s.b, v); history.append(s)
        before.a = 9.0
        return [h.a for h in history]
    """,
    "a dict whose keys come again": """
        d = {0: x[0]}
        for t in range(1, 9): d[t % 5] = d[(t - 1) % 5] * 2
        return list(d.items())
    """,
    "identity": """
        s = t = Pair(x[0], x[1]); n = 0
        for v in x:
            n += s is t; s = t = Pair(v, s.a)
        return n
    """,
    "an array in an object": """
        a = x * 1; s = Pair(a, 0.0)
        for v in x:
            s = Pair(s.a, v); s.a += v
        return a, s.a is a
    """,
}


def programs(body):
    text = HEAD + "def program(x):" + textwrap.indent(textwrap.dedent(body), "    ")
    return loop_programs.defined(text), loop_programs.defined(text, numpy)


def total(found):
    if isinstance(found, (list, tuple)):
        return sum(map(total, found))
    return np.sum(np.sin(found * 1.0))


@pytest.mark.parametrize("name", ROLLED | SHARED)
def test_values(name):
    ours, plain = programs((ROLLED | SHARED)[name])
    fast = minipy.jit(ours)
    for seed in range(2):
        x = loop_programs.inputs(seed)[0]
        with loop_programs.rolling():
            assert_alike(fast(np.array(x)), plain(x))
    text = fast.explain()
    assert "the compiler failed" not in text, text
    assert name in SHARED or ("is rolled" in text and "not rolled" not in text and not fast.counts.eager), text


@pytest.mark.parametrize(
    "name",
    [
        "a dataclass that is carried and appended",
        "windows",
        "a list that was made beforehand",
        "appends in some trips",
        "a long history that a second loop reads",
        "arrays that replace the items of a list",
    ],
)
def test_gradients(name):
    ours, plain = programs(ROLLED[name])
    x, direction = loop_programs.inputs(0)[0], loop_programs.inputs(1)[0]
    with loop_programs.rolling():
        found = minipy.jit(minipy.grad(lambda x: total(ours(x))))(x)
    ahead, behind = (float(total(plain(x + h * direction))) for h in (1e-6, -1e-6))
    assert float(found @ direction) == pytest.approx((ahead - behind) / 2e-6, rel=1e-6)


def test_an_inner_loop_that_is_not_worth_it_is_not_read_in_every_trip(monkeypatch):
    def program(x):
        for _ in range(150):
            sorted(())
            while x > 1:
                x = x / 2
            x = x * 3
        return x

    readings, planned = [], roll.planned
    monkeypatch.setattr(roll, "planned", lambda *args: readings.append(1) or planned(*args))
    assert minipy.jit(program)(5.0) == program(5.0)
    assert len(readings) < 75


@dataclasses.dataclass
class Progress:
    w: object
    t: int = 0
    rate = 0.5

    def __post_init__(self):
        self.size = np.sum(self.w**2)


class Trainer:
    def __init__(self):
        self.state, self.before, self.history = Progress(np.ones(2)), None, []

    def epoch(self, x):
        self.before = self.state
        for v in x:
            self.state = Progress(np.sin(self.state.w + v * self.state.size) * self.state.rate, self.state.t + 1)
            self.history.append(self.state.size)


def test_a_dataclass_and_a_history_in_the_state(monkeypatch):
    ours, theirs = Trainer(), Trainer()
    fast = minipy.jit(ours.epoch)
    for seed in range(9):
        monkeypatch.setattr(Progress, "rate", 0.5 if seed < 7 else 0.9)
        x, last = np.array(loop_programs.inputs(seed)[0]), ours.state
        with loop_programs.rolling():
            fast(x)
        theirs.epoch(x)
        assert ours.before is last and type(ours.state.t) is int and ours.state.t == theirs.state.t
        numpy.testing.assert_allclose(*([*t.history, t.state.size, *t.state.w] for t in (ours, theirs)), rtol=1e-12)
    assert fast.counts.compiled >= 5 and "not rolled" not in fast.explain(), fast.explain()


SETTINGS = {"gain": 1.0}


class Scaled:
    offset = 0.0

    def __init__(self, x):
        self.x = x * SETTINGS["gain"] + self.offset


def test_what_a_constructor_reads_is_guarded(monkeypatch):
    def program(x):
        s = 0.0
        for v in x:
            s = Scaled(s + v).x
        return s

    fast, x = minipy.jit(program), loop_programs.inputs(0)[0]
    for gain, offset in (1.0, 0.0), (0.5, 0.0), (0.5, 2.0):
        monkeypatch.setitem(SETTINGS, "gain", gain)
        monkeypatch.setattr(Scaled, "offset", offset)
        with loop_programs.rolling():
            assert_alike(fast(x), program(x))
    assert "is rolled" in fast.explain()
