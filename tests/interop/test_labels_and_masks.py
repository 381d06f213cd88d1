"""A tracked value that meets a column, a frame or a masked array keeps its gradient and their meaning, or raises."""

import operator

import numpy
import pytest

import minipy
import minipy.numpy as np

pandas = pytest.importorskip("pandas")
pytestmark = pytest.mark.filterwarnings("error::minipy.errors.GradientWarning", "ignore:.* encountered in")

P = numpy.array([0.7, 1.3, 2.1])
S = pandas.Series([1.0, 2.0, 4.0], index=list("abc"), name="s")
SHUFFLED = pandas.Series([3.0, 5.0, 7.0], index=list("cab"))
PARTIAL = pandas.Series([3.0, numpy.nan, 7.0], index=list("dbc"))
F = pandas.DataFrame({"c": [1, 2.5, 3, 0.5], "a": [4, 5, 7, 2], "b": [0.5, numpy.nan, 1.5, 3.0]}, index=[9, 2, 5, 7])
M = numpy.ma.array([1.0, numpy.nan, 4.0], mask=[0, 1, 0])
GRID = numpy.ma.array([[1.0, 2, 0], [4, 5, 6], [2, 9, 3]], mask=[[0, 1, 0], [0, 1, 0], [1, 1, 0]])
OPERATORS = [operator.add, operator.sub, operator.mul, operator.truediv, operator.pow, operator.mod]


def in_place(total, term):
    alias = total
    total += term
    total *= 2
    return alias


def through_a_view(np, p):
    x = p * M
    tail = x[1:]
    tail *= p[0]
    x[0] = np.ma.masked
    return x


def assigned(np, p):
    table = F * p
    assert isinstance(table, pandas.DataFrame) and isinstance(p * M, np.ma.MaskedArray) and np.ma.isMaskedArray(p * M)
    table["d"] = table["a"][::-1] * p[1]
    table.loc[5, "c"] = p[2]
    table[table > 8] = 1
    return table.where(table < 6, table[::-1] * p[0])


CASES = {
    "assignment": assigned,
    "windows": lambda np, p: (F * p).rolling(2).mean() + (F * p).rolling(3, 2, center=True).std(ddof=0),
    "windows with gaps": lambda np, p: (F * p).b.expanding(2).var() + (F * p).b.rolling(2, 0, closed="left").sum(),
    "windows in time": lambda np, p: (
        (p * pandas.Series(P, pandas.to_datetime([0, 1, 5], unit="D"))).rolling("2D").max()
    ),
    "windows ahead": lambda np, p: (F * p).rolling(pandas.api.indexers.FixedForwardWindowIndexer(window_size=2)).min(),
    "changes over gaps": lambda np, p: (F * p + 1).pct_change(fill_method=None),
    "changes": lambda np, p: (F * p + 1).ffill().pct_change().bfill(),
    "a masked row": lambda np, p: np.ma.atleast_2d(p * M),
    "groups": lambda np, p: (
        (p[0] * F["b"] + p[1]).groupby(["x", "y", None, "y"]).mean() + (p * S).groupby(list("yyx"), sort=False).sum()
    ),
    "categories": lambda np, p: (p * S).groupby(pandas.Categorical(list("cac"), list("abc")), observed=False).sum(),
    "an index": lambda np, p: p[0] * F.index * F["c"] + np.asarray(F.index ** p[1]),
    "masked choice": lambda np, p: np.ma.where(p * GRID > 3, p * GRID, M * p[0]),
    "counted": lambda np, p: np.bincount(F["a"], weights=F["c"] * p[0]) * np.interp(S, [0, 2, 5], p)[0],
    **{
        f"{python.__name__}, {name}, {side}": lambda np, p, python=python, data=data, side=side: (
            python(data, p) if side == "left" else python(p[0], data)
        )
        for python in OPERATORS
        for name, data in {"column": PARTIAL, "frame": F, "masked": GRID}.items()
        for side in ("left", "right")
    },
    "alignment": lambda np, p: p * S + SHUFFLED,
    "partial alignment": lambda np, p: PARTIAL - (p * S) * (SHUFFLED + p[1]),
    "a column meets a frame": lambda np, p: F * (p * S) + (F.iloc[:2, ::-1] - p[0]),
    "along the rows": lambda np, p: (F * p).div(F["a"][::-1] * p[0], axis=0),
    "ufuncs": lambda np, p: np.maximum(SHUFFLED, np.exp(S * p[0])) + numpy.hypot(S, p) + numpy.sin(p * S),
    "nullable": lambda np, p: (pandas.Series([1, None, 3], dtype="Int64") * p).sum(),
    "products": lambda np, p: (F.fillna(0) * p) @ S + np.matmul(F.fillna(1), p) + (p * S).dot(SHUFFLED) + p @ S,
    "arrays": lambda np, p: np.where(p * S > 2, p * S, SHUFFLED) + np.dot(S, p) + np.linalg.norm(p - S),
    "clip": lambda np, p: np.clip(S, p[1], p[2]) + (SHUFFLED * p).clip(upper=7),
    "polynomial": lambda np, p: np.polynomial.polynomial.polyval(S, p) + SHUFFLED + np.polyval(p, S),
    "selection": lambda np, p: (F * p).a.loc[[5, 9]] + (F * p).iloc[0, 1] + (F * p)[F["c"] > 0.7]["b"] + (S * p)["c"],
    "own mask": lambda np, p: (p * S)[p * S > 2],
    "moves": lambda np, p: (F * p).T.sort_index().shift(1).diff(axis=1).fillna(p[0]).reset_index(drop=True),
    "dropna": lambda np, p: (F * p).dropna().abs().cumsum() + (F * p).cumprod(axis=1),
    "values": lambda np, p: (p * S).values + (p * SHUFFLED).to_numpy() + sum(p * S),
    "in place": lambda np, p: in_place(p * S, PARTIAL),
    "into an array": lambda np, p: np.asarray(in_place(p * 1, S)),
    **{
        f"{name} of labels": lambda np, p, name=name: (
            getattr(F * p, name)() + getattr(F * p, name)(axis=1).iloc[1] + getattr(np, name)(PARTIAL * p)
        )
        for name in "sum prod mean var std min max".split()
    },
    "median": lambda np, p: (F * p).median() + (S * p).sum(skipna=False) + np.mean(F * p),
    **{
        f"{name} of masks": lambda np, p, name=name: getattr(GRID * p, name)(axis=0) + getattr(np, name)(M - p)
        for name in "sum prod mean var std min max".split()
    },
    "domains": lambda np, p: np.ma.log(GRID - p) + np.ma.sqrt(p - 1) + 1 / (p - M),
    "masked ufuncs": lambda np, p: np.sin(p * M) + numpy.multiply(GRID, p) + np.abs(p - M),
    "new masks": lambda np, p: np.ma.array(p, mask=[0, 0, 1]) * np.ma.masked_where(GRID.data < 1.5, GRID * p),
    "invalid": lambda np, p: np.ma.masked_invalid(p * M.data).mean() + np.ma.sum(p * M),
    "masked moves": lambda np, p: np.ravel((p * GRID).T[::-1]).reshape(3, 3)[1:].cumsum(1),
    "unmasking": lambda np, p: (p * M).filled(p[0]) * (p * M).compressed()[1] / (p * M).count(),
    "masked dot": lambda np, p: np.ma.dot(GRID, p) + (p * GRID).dot(M),
    "nothing masked": lambda np, p: np.dot(np.outer(p, p), numpy.ma.asarray(P)),
    "masked view": through_a_view,
}


def total(y):
    """Return a sum in which each element's place counts."""
    if not y.ndim:
        return y * y
    y = y.to_numpy() if hasattr(y, "to_numpy") else y.filled(0) if hasattr(y, "filled") else y
    return np.sum(np.where(np.isnan(y), 0, y) ** 2 * (1 + np.arange(y.size).reshape(y.shape)))


def slopes(f, x):
    return numpy.array([(f(x + h) - f(x - h)) / 2e-6 for h in 1e-6 * numpy.eye(3)])


@pytest.mark.parametrize("name", CASES)
def test_meaning_and_two_derivatives(name):
    case = CASES[name]
    gradient, result = minipy.grad_and_aux(lambda p: (total(y := case(np, p)), y))(P)
    expected = case(numpy, P.copy())
    if hasattr(expected, "axes"):
        assert all(a.equals(b) for a, b in zip(result.axes, expected.axes, strict=True))
    if numpy.ma.isMaskedArray(expected):
        assert result.mask.tolist() == numpy.ma.getmaskarray(expected).tolist()
    assert total(result) == pytest.approx(total(expected))
    numpy.testing.assert_allclose(gradient, slopes(lambda p: total(case(numpy, p)), P), rtol=1e-5, atol=1e-6)
    f = lambda p: total(case(np, p))
    curvature = minipy.hessian(f)(P)
    numpy.testing.assert_allclose(curvature, slopes(minipy.grad(f), P), atol=1e-6 * (1 + np.abs(curvature).max()))


@pytest.mark.parametrize("name", ["partial alignment", "a column meets a frame", "std of labels", "domains"])
def test_compiled(name):
    f = minipy.grad(lambda p: total(CASES[name](np, p)))
    compiled = minipy.jit(f)
    for scale in (1, 1.1, 0.9, 1.6, 0.6):
        numpy.testing.assert_allclose(compiled(P * scale), f(P * scale), rtol=1e-10)
    assert compiled.counts.compiled >= 3, compiled.explain()


@pytest.mark.filterwarnings("ignore::minipy.errors.JitWarning")
@pytest.mark.parametrize("transform", [minipy.jit, minipy.checkpoint])
@pytest.mark.parametrize("data", [PARTIAL, M], ids=["column", "masked"])
def test_passing_in_and_out_of_a_transform(transform, data):
    make, use = transform(lambda p: p * data), transform(lambda y: (y * y).sum())
    for scale in (1, 2, 3, 4):
        found = minipy.grad(lambda p: use(make(p)))(P * scale)
        numpy.testing.assert_allclose(found, slopes(lambda p: ((p * data) ** 2).sum(), P * scale), rtol=1e-6)


def test_a_column_as_the_output():
    numpy.testing.assert_allclose(minipy.jacobian(lambda p: p * S + SHUFFLED)(P), numpy.diag(S))


def test_stop_gradient():
    found = minipy.grad(lambda p: (minipy.stop_gradient(p * S) * (p * SHUFFLED)).sum())(P)
    numpy.testing.assert_allclose(found, slopes(lambda p: (P * S * (p * SHUFFLED)).sum(), P))
    found = minipy.grad(lambda p: (minipy.stop_gradient(p * M) * p).sum())(P)
    numpy.testing.assert_allclose(found, (P * M).filled(0))


REFUSED = {
    "a method": lambda p: (p * S).ewm(2),
    "a method of windows": lambda p: (p * S).rolling(2).skew(),
    "a frame's own product": lambda p: F @ p,
    "in place": lambda p: in_place(S.copy(), p),
    "repeated labels": lambda p: p * S + pandas.Series([1.0, 2.0], index=["a", "a"]),
    "a function that would keep labels": lambda p: np.repeat(p * S, 2),
    "a new column": lambda p: S.to_frame().assign(t=p * S),
    "under the mask": lambda p: (p * M).data,
    "ignoring the mask": lambda p: np.linalg.norm(p - M),
    "a masked output": lambda p: p * M,
    "both": lambda p: p * M + S,
    "both, tracked": lambda p: p * S + p * M,
    "both, reversed": lambda p: p * S + M,
    "numpy.ma": lambda p: numpy.ma.sum(p * M),
}


@pytest.mark.parametrize("name", REFUSED)
def test_what_cannot_be_kept_raises(name):
    with pytest.raises(minipy.NoGradientFuncError):
        minipy.grad(REFUSED[name])(P)


def test_long_windows_are_cheap_and_in_double_precision():
    column = pandas.Series(numpy.random.default_rng(0).normal(100, 1, 100_000), dtype="float32")
    value, slope = minipy.value_and_grad(lambda p: (column * p).expanding().std().sum())(numpy.float32(2))
    assert value == pytest.approx(2 * column.expanding().std().sum(), rel=1e-9)
    assert slope == pytest.approx(value / 2, rel=1e-3)
