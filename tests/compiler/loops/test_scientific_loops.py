"""Loops as scientists write them are rolled, need one program, and give NumPy's values and slopes."""

import itertools

import numpy
import pytest

import minipy
import minipy.numpy as np
from minipy.compiler.loops import roll

PROGRAMS = []


def program(*shapes):
    """Enter a function of arrays with these shapes, whose values lie between 0.1 and 1."""

    def enter(function):
        PROGRAMS.append(pytest.param(function, shapes, id=function.__name__))
        return function

    return enter


@program((8, 9), (8, 9))
def diffusion_with_swapped_grids(old, new):
    for _ in range(20):
        new[1:-1, 1:-1] = (old[2:, 1:-1] + old[:-2, 1:-1] + old[1:-1, 2:] + old[1:-1, :-2]) / 4
        old, new = new, old
    return old


@program((9, 9), (9,))
def elimination_with_pivots(a, b):
    for k in range(len(b) - 1):
        best = k + np.argmax(np.abs(a[k:, k]))
        if best != k:
            a[[k, best]], b[[k, best]] = a[[best, k]], b[[best, k]]
        factors = a[k + 1 :, k] / a[k, k]
        a[k + 1 :, k:] -= np.outer(factors, a[k, k:])
        b[k + 1 :] -= factors * b[k]
    return b


@program((9, 7))
def householder(r):
    for k in range(r.shape[1]):
        v = r[k:, k].copy()
        v[0] += np.sign(v[0]) * np.linalg.norm(v)
        r[k:, k:] -= 2 * np.outer(v, v @ r[k:, k:]) / (v @ v)
    return r


@program((8, 8))
def shortest_paths(cost):
    for k in range(len(cost)):
        cost[:] = np.minimum(cost, np.add.outer(cost[:, k], cost[k]))
    return cost


@program((40,), (40,), (12,), (10,))
def sparse_product(values, columns, starts, x):
    columns, starts = (columns * 10).astype(int), np.sort((starts * 40).astype(int))
    y = np.zeros(len(starts) - 1)
    for row in range(len(y)):
        span = slice(starts[row], starts[row + 1])
        y[row] = values[span] @ x[columns[span]]
    return y


@program((6,), (5,))
def escape_under_masks(x, y):
    c = x - 1.2 + 1j * y[:, None]
    z = np.zeros_like(c)
    for _ in range(6):
        inside = abs(z) < 1
        z[inside] = z[inside] ** 2 + c[inside]
    return abs(z)


@program((7, 3))
def masked_rows(points):
    for k in range(8):
        low = points[:, k % 3] < 0.6
        points[low] = points[low] * 1.1 + 0.01
    return points


@program((12,), (15,))
def time_warping(a, b):
    cost = np.full((len(a) + 1, len(b) + 1), np.inf)
    cost[0, 0] = 0
    for i, x in enumerate(a, 1):
        for j, y in enumerate(b, 1):
            cost[i, j] = (x - y) ** 2 + min(cost[i - 1, j], cost[i, j - 1], cost[i - 1, j - 1])
    return cost[-1, -1]


@program((3, 3), (30, 3))
def hidden_markov(moves, likelihoods):
    belief, total = np.ones(3) / 3, 0
    for row in likelihoods:
        belief = belief @ moves * row
        total += np.log(belief.sum())
        belief /= belief.sum()
    return total


def newton(f, slope, x):
    for _ in range(50):
        step = f(x) / slope(x)
        x = x - step
        if abs(step) < 1e-13:
            return x
    raise RuntimeError("no convergence")


@program((20,))
def kepler(anomalies):
    return np.array([newton(lambda e: e - np.sin(e) / 2 - m, lambda e: 1 - np.cos(e) / 2, m) for m in anomalies])  # noqa: B023


def recur(weights, inputs):
    state, states, sizes = np.zeros(4), [], []
    for x in inputs:
        state = np.tanh(np.concatenate([state, x]) @ weights)
        states.append(state)
        sizes.append(state @ state)
    return states, sizes


@program((6, 4), (20, 2))
def lists_from_a_callee(weights, inputs):
    states, sizes = recur(weights, inputs)
    both = recur(weights, inputs[::-1])
    both[0].reverse()
    return np.stack(states).mean(axis=0) + sum(sizes) + np.array(both[0])[3]


class Chain:
    def __init__(self, x):
        self.x, self.v, self.energies = x, np.zeros_like(x), []

    def step(self, dt):
        self.v += dt * (np.roll(self.x, 1) - 2 * self.x + np.roll(self.x, -1))
        self.x += dt * self.v
        self.energies.append(np.sum(self.v**2))


@program((8,))
def state_in_an_object(x):
    chain = Chain(x)
    for _ in range(30):
        chain.step(0.1)
    return np.array(chain.energies)


@program((5, 5))
def index_grids(a):
    for i, j in np.ndindex(a.shape):
        a[i, j] += a[j, i] * a[i - 1, j] / 4
    for k, (x, i) in enumerate(itertools.product(a[0], range(1, 5))):
        a[0, i] += x / (k + 1)
    return a


@program((6, 3))
def pairs(points):
    total = 0
    for p, q in itertools.combinations(points, 2):
        for i, j in itertools.permutations(range(3), 2):
            total += p[i] * q[j] * (i + 1) / np.linalg.norm(p - q)
    return total


@program((40,))
def comprehensions(x):
    smooth = np.array([x[i : i + 5].mean() for i in range(len(x) - 5)])
    return smooth * sum(np.sin(a) * b for a, b in zip(x, x[1:], strict=False)) + max(
        np.sin(5 * a) for a in x if a > 0.3
    )


@program((17, 2))
def nested_comprehensions(points):
    return np.array([[np.exp(-np.sum((p - q) ** 2)) for q in points] for p in points])


@program((6, 2), (10, 2))
def comprehensions_in_a_body(points, centres):
    total = 0
    for x in points:
        total += min(np.linalg.norm(x - c) for c in centres) + np.std([x @ c for c in centres])
    return total


@program((4,))
def long_history_in_a_dict(x):
    log = {"states": [x], "sizes": []}
    for _ in range(40):
        x = x + np.sin(x[::-1]) / 10
        log["states"].append(x)
        log["sizes"].append(x @ x)
    log["states"][5] *= 2
    log["sizes"][35] = x[0]
    return np.array(log["states"]).sum(axis=1)[1:] * np.stack(log["sizes"])


@program((12,))
def memory_kernel(force):
    u = np.zeros(len(force))
    for n in range(1, len(u)):
        weights = np.ones(n) + np.exp(-np.arange(n) / 3) * np.arange(2, n + 2)
        u[n] = force[n] + weights @ u[:n][::-1] / 20 + np.sum(np.diff(force[:n]) ** 2)
    return u


@program((4, 5))
def enumerated_elements(a):
    for (i, j), x in np.ndenumerate(a):
        a[(i + 1) % 4, j] += x * j / 5
    return a


@program((9,), (3, 4, 2))
def searches_sorts_and_products(v, block):
    grid = np.linspace(0, 2, 9)
    for _ in range(4):
        v = np.sort(v) / 2 + np.convolve(v, v[:3], "same") / 9 + np.interp(v[::-1], grid, v) / 9
        v = (
            v
            + (np.cumprod(v) + v[np.argsort(v)] + np.searchsorted(grid, v) + np.prod(np.sort(block * v[0], 1), 1)[2, 1])
            / 50
        )
    return v


@program((16,))
def butterflies(x):
    half = 1
    for _ in range(4):
        for start in range(0, 16, 2 * half):
            for k in range(start, start + half):
                x[k], x[k + half] = x[k] + x[k + half] / 2, x[k] - x[k + half]
        half *= 2
    return x


@program((4, 5))
def positions_of_a_mask(a):
    for _ in range(5):
        rows, columns = np.where(a > 0.6)
        a[rows, columns] *= 0.9
        a[0] += np.flatnonzero(a[1] > 0.3).sum() / 100 + sum(p * q for p, q in zip(a[2], a[3], strict=True)) / 50
    return a


@program((2,))
def last_of_a_history_of_any_length(y):
    t, times = 0.0, [0.0]
    while t < 40:
        t += y[0] / 10
        times.append(t)
    return times[-1] * y


@program((3,))
def history_along_another_axis(y):
    states = []
    for _ in range(50):
        y = y + np.sin(y) / 20
        states.append(y)
    return np.stack(states, axis=1)[:, 10:] + np.array(states[10:]).T + np.column_stack(states)[:, :40]


def aliased(x):
    x += 1
    return x


@pytest.fixture(autouse=True)
def roll_short_loops(monkeypatch):
    monkeypatch.setattr(roll, "MOST_UNROLLED_STEPS", 0)


def loss_of(function):
    return lambda *arrays: np.sum(function(*[x.copy() for x in arrays]) ** 2)


def in_numpy(function, *arrays):
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(globals(), "np", numpy)
        return function(*arrays)


@pytest.mark.parametrize(("function", "shapes"), PROGRAMS)
def test_program(function, shapes):
    loss, rng = loss_of(function), numpy.random.default_rng(0)
    compiled = minipy.jit(minipy.value_and_grad(loss))
    for _ in range(3):
        x, *rest = (rng.uniform(0.1, 1, shape) for shape in shapes)
        value, gradient = compiled(np.array(x), *map(np.array, rest))
        numpy.testing.assert_allclose(value, in_numpy(loss, x, *rest), rtol=1e-10)
        step = 1e-7 * rng.standard_normal(x.shape)
        slope = (in_numpy(loss, x + step, *rest) - in_numpy(loss, x - step, *rest)) / 2
        numpy.testing.assert_allclose(np.sum(gradient * step), slope, rtol=1e-4)
    report = compiled.explain()
    assert "is rolled" in report and "not rolled" not in report and "leaves a trip" not in report, report
    assert (compiled.counts.traced, compiled.counts.eager) == (1, 0), report


def test_a_comprehension_that_repeats_one_array_shows_its_last_value():
    def function(x):
        total = 0
        for _ in range(4):
            total = total + np.sum([aliased(x) for _ in range(10)])
        return total + np.sum([aliased(x) for _ in range(20)])

    compiled = minipy.jit(function)
    for start in (0.0, 1.0):
        assert compiled(np.full(2, start)) == in_numpy(function, numpy.full(2, start))


def test_a_search_that_fails_raises():
    compiled = minipy.jit(lambda xs: np.array([newton(lambda x: x * x - a, lambda x: 2 * x, 1.5) for a in xs]))  # noqa: B023
    numpy.testing.assert_allclose(compiled(np.arange(1.0, 21)), numpy.arange(1, 21) ** 0.5)
    with pytest.raises(RuntimeError, match="no convergence"):
        compiled(np.arange(15.5, -4, -1))


def test_a_list_of_one_arrays_rows_may_hold_other_arrays_in_the_next_call():
    kept, data = [], numpy.arange(80.0).reshape(40, 2)
    of_argument, of_state = minipy.jit(lambda rows: np.stack(rows) * 2), minipy.jit(lambda: np.array(kept) * 2)
    for rows in (list(np.array(data)), list(np.array(data))[::-1], [np.array(row + 1) for row in data]):
        kept[:] = rows
        expected = [[2 * float(x) for x in row] for row in rows]
        assert of_argument(rows).tolist() == of_state().tolist() == expected
