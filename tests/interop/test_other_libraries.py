"""Results go straight into other libraries, files and processes."""

import copy
import datetime
import io
import json
import multiprocessing
import pickle
import pickletools
from pathlib import Path

import numpy
import pytest
from oracle import assert_same

import minipy
import minipy.numpy as np
from minipy import array
from minipy.array import Array, Value

pytestmark = pytest.mark.quick

X = numpy.array([[1.0, 2.0], [3.0, 5.0], [4.0, 4.5], [0.0, 1.0]])


def rosenbrock(x):
    return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


@pytest.mark.parametrize("method", ["L-BFGS-B", "SLSQP", "BFGS", "TNC", "Newton-CG", "trust-constr", "trust-exact"])
def test_minimize(method):
    optimize = pytest.importorskip("scipy.optimize")
    products = {"hessp": minipy.hessian_vector_product(rosenbrock)}
    options = {"Newton-CG": products, "trust-constr": products, "trust-exact": {"hess": minipy.hessian(rosenbrock)}}
    start = np.array([0.8, 0.9, 1.2])
    found = optimize.minimize(
        minipy.value_and_grad(rosenbrock), start, jac=True, method=method, **options.get(method, {})
    )
    numpy.testing.assert_allclose(found.x, 1, atol=2e-2)


@pytest.mark.parametrize("method", ["SLSQP", "trust-constr", "L-BFGS-B"])
def test_minimize_with_constraints_and_a_separate_gradient(engine, method):
    optimize = pytest.importorskip("scipy.optimize")
    f, inside = lambda x: np.sum((x - 2) ** 2), lambda x: 2 - x @ x
    limits = {"constraints": {"type": "ineq", "fun": inside, "jac": minipy.grad(inside)}}
    limits = {"bounds": np.array([[0, 1], [0, 1]])} if method == "L-BFGS-B" else limits
    found = optimize.minimize(f, np.zeros(2), jac=minipy.grad(f), method=method, **limits)
    numpy.testing.assert_allclose(found.x, 1, atol=1e-3)


@pytest.mark.parametrize(
    ("method", "loss"), [("trf", "linear"), ("trf", "soft_l1"), ("dogbox", "huber"), ("lm", "linear")]
)
def test_least_squares(method, loss):
    optimize = pytest.importorskip("scipy.optimize")
    t = np.linspace(0, 2, 40)
    residuals = lambda p: p[0] * np.exp(-p[1] * t) - 3 * np.exp(-0.5 * t)
    found = optimize.least_squares(residuals, np.ones(2), minipy.jacobian(residuals), method=method, loss=loss)
    numpy.testing.assert_allclose(found.x, [3, 0.5], atol=1e-5)


@pytest.mark.parametrize("method", ["RK45", "Radau", "BDF", "LSODA"])
def test_solve_ivp(method):
    integrate = pytest.importorskip("scipy.integrate")
    f = lambda t, y: np.array([y[1], -y[0]])
    options = {} if method == "RK45" else {"jac": minipy.jacobian(f, 1)}
    found = integrate.solve_ivp(f, (0, 1), np.array([0.0, 1.0]), method, np.linspace(0, 1, 3), rtol=1e-5, **options)
    numpy.testing.assert_allclose(found.y[0], numpy.sin([0, 0.5, 1]), atol=1e-3)


def test_matplotlib(engine):
    figure = pytest.importorskip("matplotlib.figure").Figure(figsize=(2, 2), dpi=40)

    def picture(np):
        figure.clear()
        axes, x = figure.add_subplot(), np.array(X) + 0
        axes.imshow(x)
        axes.contour(x)
        axes.plot(x[:, 0], x)
        axes.plot([row.sum() for row in x])
        axes.scatter(*x.T, c=x[:, 0], s=x[:, 1])
        axes.hist(x[:, 0])
        axes.bar(np.arange(4), x[:, 1], yerr=x[:, 0] / 9)
        axes.fill_between(x[:, 0], x[:, 1], where=x[:, 0] > 1)
        axes.axhline(x.mean())
        axes.set_xlim(x.min(), x.max())
        figure.savefig(content := io.BytesIO(), format="raw")
        return content.getvalue()

    assert picture(np) == picture(numpy)


@pytest.mark.filterwarnings("ignore:Treating an array-like object")
def test_pandas(engine):
    pandas = pytest.importorskip("pandas")

    def frames(np):
        x = np.array(X) + 0
        frame = pandas.DataFrame(x, columns=["a", "b"])
        frame["c"] = np.sqrt(x[:, 0])
        frame.loc[0, "a"] = float(x.sum())
        yield from (
            frame[x[:, 0] > 1],
            frame.iloc[np.argsort(x[:, 1])],
            frame * float(x.max()),
            frame["a"] + x[:, 0],
        )
        yield from (x + frame[["a", "b"]], np.exp(frame), np.add(frame["a"], x[:, 0]), x.T @ frame, x[0, 0] - frame)
        mask = x[:, 0] > 1
        frame["d"] = mask
        frame.loc[mask, "b"] = 0
        column = frame["c"].copy()
        column[mask] = column.iloc[~mask].sum()
        yield from (frame.iloc[mask], frame.loc[mask], frame.iloc[mask, [0]], column[mask], column, frame.index[mask])
        yield pandas.DataFrame({"x": x[:, 0], "n": np.arange(4), "sums": np.array([row.sum() for row in x])})
        yield pandas.Series(x[:, 0], index=np.arange(4) * 2).groupby(numpy.array([0, 0, 1, 1])).mean()

    for got, expected in zip(frames(np), frames(numpy), strict=True):
        assert type(got) is type(expected)
        pandas.testing.assert_frame_equal(pandas.DataFrame(got), pandas.DataFrame(expected))


def test_pandas_takes_scalar_results_as_numbers():
    pandas = pytest.importorskip("pandas")
    assert pandas.Series([row.sum() for row in np.array(X)]).dtype == float
    assert (pandas.Series([1.0]) * np.array(X).max()).dtype == float


def test_scikit_learn(engine):
    pytest.importorskip("sklearn")
    from sklearn import linear_model, metrics, model_selection, preprocessing

    def results(np):
        x, y = np.tile(np.array(X) + 0, (3, 1)), np.arange(12) % 2
        train, test, labels, truth = model_selection.train_test_split(x, y, random_state=0)
        model = linear_model.LogisticRegression(C=x.max()).fit(preprocessing.scale(train), labels)
        return model.predict_proba(test), metrics.accuracy_score(truth, model.predict(test))

    for got, expected in zip(results(np), results(numpy), strict=True):
        numpy.testing.assert_allclose(got, expected)


def samples():
    """What `data/arrays-v1.pickle` holds. That file must open forever, so neither changes."""
    return {
        "matrix": X,
        "fortran": numpy.asfortranarray(X, numpy.float32),
        "strided": X[::-2, 1] * 1j,
        "empty": numpy.zeros((0, 2), ">i2"),
        "0-d": numpy.array(True),
        "text": numpy.array(["one", "three"]),
        "dates": numpy.array(["2020-02-29"], "M8[D]"),
        "records": numpy.array([(1, (2.5, 3.5))], [("n", "<i4"), ("pair", "<f8", 2)]),
        "objects": numpy.array([None, [1, 2], "x"], object),
        "float": numpy.float64(0.1),
        "integer": numpy.int32(-7),
        "boolean": numpy.True_,
    }


def assert_are_the_samples(loaded):
    assert loaded.keys() == samples().keys()
    for name, expected in samples().items():
        assert isinstance(loaded[name], Value)
        assert_same(loaded[name], expected)
    assert loaded["fortran"].flags.f_contiguous and loaded["matrix"].flags.writeable


def test_a_stored_pickle_opens():
    assert_are_the_samples(pickle.loads((Path(__file__).parents[1] / "data" / "arrays-v1.pickle").read_bytes()))


@pytest.mark.parametrize("protocol", [0, 2, 5])
def test_pickles_name_nothing_private_of_numpys(engine, protocol):
    content = pickle.dumps({name: array.wrap(x).copy(order="K") for name, x in samples().items()}, protocol)
    assert_are_the_samples(pickle.loads(content))
    assert not any("core" in str(argument) for _, argument, _ in pickletools.genops(content))


def test_a_newer_pickle_is_refused():
    class Newer:
        def __reduce__(self):
            rebuild, (version, *state) = np.ones(2).__reduce__()
            return rebuild, (version + 1, *state)

    with pytest.raises(ValueError, match="format 2.*Upgrade minipy"):
        pickle.loads(pickle.dumps(Newer()))


def test_copies_are_independent(engine):
    x = np.array(X) + 0
    objects = np.array([[1], None], object)
    shallow, deep = copy.copy(x), copy.deepcopy({"x": x, "again": x, "objects": objects})
    x[:] = 0
    objects[0].append(2)
    assert_same((shallow, deep["x"]), (X, X))
    assert deep["x"] is deep["again"] and deep["objects"][0] == [1]


def test_json():
    value, gradient = minipy.value_and_grad(lambda x: x * x)(3.0)
    assert json.dumps([value, gradient, np.ones(2).mean(), np.arange(2).tolist()]) == "[9.0, 6.0, 1.0, [0, 1]]"


def test_numpys_files(engine, tmp_path):
    x = np.array(X) + 0
    for module in (np, numpy):
        module.save(tmp_path / "x.npy", x.T)
        module.savez(tmp_path / "x.npz", x, total=x.sum())
        module.savetxt(tmp_path / "x.txt", x)
        assert_same(np.load(tmp_path / "x.npy"), X.T)
        assert_same(np.loadtxt(tmp_path / "x.txt"), X)
        with np.load(tmp_path / "x.npz") as stored:
            assert (stored["arr_0"] == x).all() and stored["total"] == X.sum()
    assert_same(minipy.grad(lambda x: x * x)(np.load(tmp_path / "x.npy", mmap_mode="r")), 2 * X.T)


def slope(x):
    return minipy.value_and_grad(rosenbrock)(x)


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_process_pools(start, monkeypatch):
    if start not in multiprocessing.get_all_start_methods():
        pytest.skip(f"no {start} here")
    monkeypatch.syspath_prepend(Path(__file__).parents[2])
    rows = list(np.array(X))
    with multiprocessing.get_context(start).Pool(1) as pool:
        results, sums = pool.map(slope, rows), pool.map(np.sum, rows)
    for row, result, total in zip(rows, results, sums, strict=True):
        assert_same((*result, total), tuple(x.asnumpy() for x in (*slope(row), row.sum())))


def test_dlpack_with_numpy(engine):
    x, raw = np.array(X) + 0, X.copy()
    shared = x.__dlpack_device__() == (1, 0)
    assert shared or engine == "gpu"
    # NumPy takes nothing from a card unless it asks for the host, and it then gets a copy.
    exported, imported = numpy.from_dlpack(x.T, **({} if shared else {"device": "cpu"})), np.from_dlpack(raw[::2])
    x[0, 1], raw[0, 0] = 8, 9
    assert exported[1, 0] == (8 if shared else X[0, 1])
    assert_same(imported * 1, raw[::2])


def test_dlpack_with_torch_shares_memory_and_keeps_gradients_right():
    torch = pytest.importorskip("torch")
    x, theirs = np.ones(2), torch.ones(2, dtype=torch.float64)
    exported, imported = torch.from_dlpack(x), np.from_dlpack(theirs)

    def f(w):
        y = w * x * imported
        exported[0], theirs[1] = 3, 5
        return y + w * x * imported

    assert type(imported) is Array
    assert_same(minipy.grad(f)(numpy.ones(2)), numpy.array([4.0, 6.0]))


def test_host_arrays_have_no_cuda_interface():
    assert not hasattr(np.ones(2), "__cuda_array_interface__")


def test_exchange_on_a_card(gpu):
    cupy = pytest.importorskip("cupy")
    x = np.array(X) + 0
    if x.__dlpack_device__() != (2, 0):
        pytest.skip("the engine does not lend its memory")
    numpy.testing.assert_array_equal(cupy.from_dlpack(x.T).get(), X.T)
    cupy.asarray(x)[0] = 7
    assert x[0].tolist() == [7, 7]
    theirs = cupy.asarray(X)
    foreign = type("Foreign", (), {"__cuda_array_interface__": theirs.__cuda_array_interface__})()
    assert np.from_dlpack(theirs).context == gpu
    assert_same((np.from_dlpack(theirs), np.asarray(foreign)), (X, X))


def test_a_lender_may_reuse_its_memory_at_once(gpu):
    cupy = pytest.importorskip("cupy")
    theirs, busy = cupy.ones(1000), cupy.ones((4096, 4096))
    ours, other = cupy.cuda.Stream(non_blocking=True), cupy.cuda.Stream(non_blocking=True)
    cupy.cuda.runtime.deviceSynchronize()
    with ours:
        busy @ busy  # holds up the copy
        imported = np.from_dlpack(theirs)
    with other:
        theirs.fill(0)
    cupy.cuda.runtime.deviceSynchronize()
    assert_same(imported, numpy.ones(1000))


def test_array_namespace():
    def softmax(x):
        xp = x.__array_namespace__()
        return xp.exp(x) / xp.sum(xp.exp(x))

    assert np.ones(2).__array_namespace__() is np.ones(2).sum().__array_namespace__() is np
    assert_same(minipy.jacobian(softmax)(numpy.zeros(2)), numpy.array([[0.25, -0.25], [-0.25, 0.25]]))
    with pytest.raises(ValueError):
        np.ones(2).__array_namespace__(api_version="1999.12")


def strings(np):
    names = np.array(["pear", "fig", "apple"])
    names[1] = "kiwi"
    order = np.argsort(np.char.str_len(names) + np.zeros(3), kind="stable")
    picked = np.where(np.arange(3.0) + 1 > 1, names, "none")
    return np.sort(names), names[order], names == "kiwi", np.unique(picked), np.concatenate([names, ["x"]]), names[0]


def dates(np):
    days = np.arange("2024-02-27", "2024-03-02", dtype="M8[D]")
    days[0] -= np.timedelta64(7, "D")
    gaps = np.diff(days)
    return days + np.arange(4), gaps / np.timedelta64(1, "h"), gaps * (np.ones(3) + 1), days.max(), days.tolist()


def objects(np):
    things = np.empty(3, object)
    things[:] = [[1, 2], datetime.date(2024, 1, 1), None]
    large = np.array([10**30, 2], object)
    large += 1
    return things[0], things[::-1].copy(), things == None, large * np.arange(2), large.sum(), large.astype(float)  # noqa: E711


def records(np):
    table = np.zeros(3, [("name", "U3"), ("mass", float), ("at", "f4", 2)])
    table["mass"] = np.arange(3.0) / 4
    table["at"][1:] += np.ones(2)
    table[0] = ("abc", 7, (1, 2))
    table[2]["mass"] = 9
    return np.sort(table, order="mass"), table[table["mass"] > 1]["name"], table["mass"] * 2, table[["name"]].tolist()


def masks_and_matrices(np):
    x, masked, matrix = np.array(X) + 0, numpy.ma.array(X, mask=X > 4), numpy.matrix(X)
    results = [x + masked, masked * x, np.sqrt(masked), np.mean(masked, 0), x.T * matrix, matrix * x.T, x + matrix]
    return [(type(y), y.tolist()) for y in (*results, np.transpose(matrix), np.maximum(x, masked), x > masked)]


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
@pytest.mark.parametrize("program", [strings, dates, objects, records, masks_and_matrices])
def test_other_kinds_of_array_behave_as_in_numpy(engine, program):
    assert_same(program(np), program(numpy))


def test_a_row_of_records_that_is_written_later_leaves_the_gradient_right():
    table = np.ones(2, [("mass", float)])
    row = table[0]

    def f(w):
        y = w * table["mass"]
        row["mass"] = 5
        return y

    assert_same(minipy.grad(f)(numpy.ones(2)), numpy.ones(2))
