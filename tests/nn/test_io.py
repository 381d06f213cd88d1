"""Iterators over batches."""

import pickle

import numpy
import pytest
from numpy.testing import assert_array_equal

import minipy.numpy as np
from minipy.array import Array
from minipy.nn import io

ROWS = numpy.arange(7)
HANDLES = ["pad", "discard", "roll_over"]


def epoch(batches):
    rows = [batch.data[0].tolist() for batch in batches]
    batches.reset()
    return rows


@pytest.mark.parametrize(
    ("handle", "first", "second", "pads"),
    [
        ("pad", [[0, 1, 2], [3, 4, 5], [6, 0, 1]], [[0, 1, 2], [3, 4, 5], [6, 0, 1]], [0, 0, 2]),
        ("discard", [[0, 1, 2], [3, 4, 5]], [[0, 1, 2], [3, 4, 5]], [0, 0]),
        ("roll_over", [[0, 1, 2], [3, 4, 5], [6, 0, 1]], [[2, 3, 4], [5, 6, 0]], [0, 0, 2]),
    ],
)
def test_last_batches(handle, first, second, pads):
    batches = io.NDArrayIter(ROWS, batch_size=3, last_batch_handle=handle)
    for expected in (first, second):
        assert batches.getnumiterations() == len(batches) == len(expected)
        assert epoch(batches) == expected
        batches.reset()  # a second reset loses nothing
    batches.hard_reset()
    assert [batch.pad for batch in batches] == pads
    assert list(batches) == list(batches) == []


def test_names_shapes_and_copies(engine):
    images = np.zeros((7, 2), "float32") + 1
    batches = io.NDArrayIter([images, ROWS], {"y": ROWS.tolist()}, 3)
    assert batches.provide_data == [("_0_data", (3, 2)), ("_1_data", (3,))]
    assert batches.provide_label == [("y", (3,))]
    batch = batches.next()
    assert [(type(x), x.dtype) for x in batch.data + batch.label] == [(Array, "float32"), (Array, int), (Array, int)]
    batch.data[0][...] = 5
    assert np.all(images == 1)
    plain = io.NDArrayIter([[1, 2], [3, 4]], [0, 1])
    assert plain.provide_data + plain.provide_label == [("data", (1, 2)), ("softmax_label", (1,))]
    assert io.NDArrayIter(ROWS).next().label == []


def test_data_frames_work():
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame({"a": [1.0, 2.0], "b": [3.0, 4.0]}, index=[5, 9])
    batch = io.NDArrayIter(frame, frame["b"], 2).next()
    assert (batch.data[0].tolist(), batch.label[0].tolist()) == ([[1, 3], [2, 4]], [3, 4])


def test_shuffling_happens_once_and_keeps_pairs():
    numpy.random.seed(0)
    batches = io.NDArrayIter(ROWS, -ROWS, 7, shuffle=True)
    assert epoch(batches) == epoch(batches) == [numpy.random.RandomState(0).permutation(7).tolist()]
    batch = batches.next()
    assert_array_equal(batch.data[0], -batch.label[0])
    assert_array_equal(batch.data[0], batch.index)


@pytest.mark.parametrize(("count", "kept"), [(2, 2), (4, 4), (100, 6)])
def test_a_subset_has_distinct_rows_and_full_batches(count, kept):
    batches = io.NDArrayIter(ROWS, batch_size=3, last_batch_handle="discard")
    batches.next()
    subset = list(batches.getsubiter(count))
    rows = [row for batch in subset for row in batch.data[0].tolist()[: 3 - batch.pad]]
    assert len(rows) == len(set(rows)) == kept and all(len(batch.data[0]) == 3 for batch in subset)
    assert epoch(batches) == [[3, 4, 5]]


@pytest.mark.parametrize("handle", HANDLES)
@pytest.mark.parametrize("taken", range(4))
def test_a_state_resumes_exactly(handle, taken):
    first, second = (io.NDArrayIter(ROWS, None, 3, True, handle) for _ in range(2))
    epoch(first)
    for _ in range(taken):
        next(first, None)
    state = first.state_dict()
    assert all(type(x) is int or x.dtype.kind == "i" for x in state.values())
    second.load_state_dict({key: numpy.asarray(x) for key, x in state.items()})
    assert [epoch(second) for _ in range(4)] == [epoch(first) for _ in range(4)]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"rows": 8}, "of 8 rows"),
        ({"batch_size": 2}, "batches of 2"),
        ({"order": ROWS // 2}, "order is damaged"),
        ({"order": ROWS + 1}, "order is damaged"),
        ({"position": 4}, "position is damaged"),
        ({"position": 12}, "position is damaged"),
    ],
)
def test_a_state_that_does_not_fit_changes_nothing(change, message):
    batches = io.NDArrayIter(ROWS, batch_size=3)
    with pytest.raises(ValueError, match=message):
        batches.load_state_dict({**batches.state_dict(), "order": ROWS[::-1], **change})
    assert epoch(batches)[0] == [0, 1, 2]


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ((ROWS, None, 8), "number of rows, 7, not 8"),
        ((ROWS, None, 0), "not 0"),
        ((ROWS, ROWS[1:]), "'softmax_label' has 6 rows"),
        (([],), "at least one array"),
        ((ROWS, None, 1, False, "drop"), "not 'drop'"),
    ],
)
def test_bad_arguments_are_named(args, message):
    with pytest.raises(ValueError, match=message):
        io.NDArrayIter(*args)


def test_a_subclass_needs_two_methods():
    class Countdown(io.DataIter):
        left = 3

        def iter_next(self):
            self.left -= 1
            return self.left > 0

        def getdata(self):
            return [self.left]

    assert [batch.data for batch in Countdown()] == [[2], [1]]


def test_data_files_are_minpys_pickles(tmp_path):
    path = tmp_path / "data"
    io.save_data_labels(ROWS, ["a"], path)
    assert list(pickle.loads(path.read_bytes())) == ["data", "labels"]
    data, labels = io.load_data_labels(path)
    assert (data.tolist(), labels) == (ROWS.tolist(), ["a"])
    for content, message in ((path.read_bytes()[:-9], "cut off"), (pickle.dumps([]), "'data' and 'labels'")):
        path.write_bytes(content)
        with pytest.raises(ValueError, match=message):
            io.load_data_labels(path)


def test_mxnets_iterators_and_arrays(mxnet, tmp_path):
    numpy.savetxt(tmp_path / "rows.csv", ROWS)
    batch = io.CSVIter(data_csv=str(tmp_path / "rows.csv"), data_shape=(1,), batch_size=7).next()
    assert epoch(io.NDArrayIter(batch.data, batch_size=7)) == [ROWS[:, None].tolist()]
