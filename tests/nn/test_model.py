"""ModelBase and its file.

Never rewrite the files in `data`. `model-v1.params` was written with plain h5py in MinPy's layout, and
`model-v2.params` by `save`, with checksums.
"""

import contextlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy
import pytest
from numpy.testing import assert_array_equal

import minipy.numpy as np
from minipy.array import Array
from minipy.nn import _hdf5, io
from minipy.nn.model import ModelBase

pytestmark = pytest.mark.quick

h5py = pytest.importorskip("h5py")

FIXTURE = Path(__file__).parents[1] / "data" / "model-v1"
CONTENT = {
    "param_w": numpy.arange(6, dtype="float32").reshape(2, 3),
    "param_b": numpy.array([0.5, -1, 2]),
    "aux_param_mean": numpy.array([1, 2, 3], "float32"),
}
CHECKED = {**CONTENT, "aux_param_steps": numpy.array(7), "aux_param_empty": numpy.ones((0, 2))}


def declared():
    return ModelBase().add_param("w", (2, 3)).add_params({"b": {"shape": 3}}).add_aux_param("mean", None)


def initialised():
    model = declared()
    model.params.update(w=np.full((2, 3), 9.0), b=np.full(3, 9.0))
    model.aux_params["mean"] = np.full(3, 9.0)
    return model


@pytest.fixture
def path(tmp_path):
    return Path(shutil.copy(f"{FIXTURE}.params", tmp_path / "net.params"))


def assert_refused(path, message, kind=ValueError):
    model = initialised()
    with pytest.raises(kind, match=message) as caught:
        model.load(path.with_suffix(""))
    assert str(path) in str(caught.value)
    assert (list(model.params), list(model.aux_params)) == (["w", "b"], ["mean"])
    assert all(np.all(x == 9) for x in (*model.params.values(), *model.aux_params.values()))


@pytest.mark.parametrize("make", [declared, ModelBase])
def test_minpys_file_loads_before_init_and_saves_the_same(make, tmp_path, engine):
    model = make()
    model.load(FIXTURE)
    assert make is ModelBase or list(model.params) == ["w", "b"]
    assert all(type(x) is Array for x in model.params.values())
    model.params["w"] = model.params["w"] * 1  # now it lies on the engine
    model.save(tmp_path / "again")
    assert os.listdir(tmp_path) == ["again.params"]
    with h5py.File(tmp_path / "again.params") as file:
        assert set(file) == set(CONTENT) and not file.attrs
        for name, expected in CONTENT.items():
            assert_array_equal(file[name][()], expected, strict=True)
            assert not file[name].attrs


def test_stored_file_with_checksums_loads():
    model = ModelBase()
    model.load(FIXTURE.with_name("model-v2"))
    assert model._datasets().keys() == CHECKED.keys()
    for name, x in model._datasets().items():
        assert_array_equal(numpy.asarray(x), CHECKED[name], strict=True)


def test_damage_is_refused_or_harmless(path):
    _hdf5.write(path, CHECKED)
    whole = path.read_bytes()
    zeroed = [whole[:k].ljust(len(whole), b"\0") for k in range(len(whole) - 1, 0, -61)]
    used = [k for k in range(0, len(whole), 7) if any(whole[max(k - 4, 0) : k + 4])]
    flipped = [whole[:k] + bytes([whole[k] ^ 1 << k % 8]) + whole[k + 1 :] for k in used]
    for content in zeroed + flipped:
        path.write_bytes(content)
        with contextlib.suppress(ValueError):
            arrays = _hdf5.read(path)[0]
            assert arrays.keys() == CHECKED.keys()
            for name, x in arrays.items():
                assert_array_equal(x, CHECKED[name], strict=True)


@pytest.mark.parametrize("lost", [1, 400, 815, 900])
def test_file_whose_end_was_never_written(path, lost):
    _hdf5.write(path, {"param_w": numpy.ones(100)})
    path.write_bytes(path.read_bytes()[:-lost] + bytes(lost))
    assert_refused(path, "damaged.*param_w does not match its checksum")


@pytest.mark.parametrize("shape", [(), (0,), (2, 0), (300_001,), (3, 140_001), (70, 50, 41)])
@pytest.mark.parametrize("dtype", ["?", "f2", "c16"])
def test_any_shape_is_read_by_plain_h5py(path, shape, dtype):
    x = numpy.asarray(numpy.random.default_rng(0).integers(0, 9, shape[::-1]), dtype).T
    _hdf5.write(path, {"param_x": x})
    assert path.stat().st_size < 1.05 * x.nbytes + 10_000
    with h5py.File(path) as file:
        assert_array_equal(file["param_x"][()], x, strict=True)
    assert_array_equal(_hdf5.read(path)[0]["param_x"], x, strict=True)


def test_load_writes_into_held_arrays(engine):
    model = initialised()
    w = model.params["w"]
    model.load(FIXTURE)
    assert model.params["w"] is w
    assert_array_equal(w.asnumpy(), CONTENT["param_w"].astype(float), strict=True)


def test_state_may_be_none_or_a_number(tmp_path):
    first, second = (initialised().add_aux_param("steps", 0) for _ in range(2))
    first.aux_params.update(mean=None, steps=7)
    first.save(tmp_path / "net")
    for _ in range(2):
        second.load(tmp_path / "net")
        assert second.aux_params == {"mean": None, "steps": 7} and type(second.aux_params["steps"]) is int


def test_compressed_and_big_endian_files_load(path):
    with h5py.File(path, "w") as file:
        for name, x in CONTENT.items():
            file.create_dataset(name, data=x.astype(">f8"), compression="gzip", shuffle=True, fletcher32=True)
    model = declared()
    model.load(path.with_suffix(""))
    assert_array_equal(model.params["b"], CONTENT["param_b"], strict=True)


def test_slashes_and_attributes_round_trip(path):
    _hdf5.write(path, {"a/b/é": 1.5}, {"version": 2, "rule": "adam"})
    assert _hdf5.read(path) == ({"a/b/é": 1.5}, {"version": 2, "rule": "adam"})


def test_missing_empty_cut_off_and_foreign_files(path):
    whole = path.read_bytes()
    for size in (3, 8, 100, len(whole) // 2, len(whole) - 1):
        path.write_bytes(whole[:size])
        assert_refused(path, "cut off")
    for content, message in ((b"", "empty"), (b"\x80\x04K\x01.", "not an HDF5 file")):
        path.write_bytes(content)
        assert_refused(path, message)
    h5py.File(path, "w").close()
    assert_refused(path, "holds no arrays")
    path.unlink()
    assert_refused(path, "No such file", FileNotFoundError)


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("param_w", None, "lacks the parameter 'w'"),
        ("param_w", numpy.ones((3, 2)), r"'w' has shape \(3, 2\) in the file and \(2, 3\) in the model"),
        ("param_b", numpy.ones(1), r"'b' has shape \(1,\)"),
        ("aux_param_mean", numpy.ones(4), r"'mean' has shape \(4,\)"),
        ("param_b", numpy.ones(3, complex), "complex128 in the file"),
        ("param_c", 1.0, "no parameter 'c'"),
        ("aux_param_c", 1.0, "no auxiliary parameter 'c'"),
        ("dense/kernel", 1.0, "not a model's file.*'dense/kernel'"),
        ("param_b", "text", "not an array of numbers"),
        ("param_b", h5py.Empty("f"), "not an array of numbers"),
        ("param_b", h5py.SoftLink("/aux_param_mean"), "is a link"),
        ("param_b", h5py.ExternalLink(f"{FIXTURE}.params", "param_b"), "is a link"),
    ],
)
def test_content_that_does_not_fit(path, name, value, message):
    with h5py.File(path, "a") as file:
        if name in file:
            del file[name]
        if value is not None:
            file[name] = value
    assert_refused(path, message)


@pytest.mark.parametrize("kind", ["external", "virtual", "plug-in", "unwritten", "cycle"])
def test_only_data_within_the_file_is_read(path, kind):
    with h5py.File(path, "a") as file:
        del file["param_b"]
        if kind == "external":
            file.create_dataset("param_b", data=numpy.ones(3), external=str(path.with_suffix(".raw")))
        elif kind == "virtual":
            layout = h5py.VirtualLayout((3,), "f8")
            layout[:] = h5py.VirtualSource(f"{FIXTURE}.params", "param_b", (3,))
            file.create_virtual_dataset("param_b", layout)
        elif kind == "plug-in":
            file.create_dataset("param_b", (3,), "f8", compression=300, allow_unknown_filter=True)
        elif kind == "unwritten":
            file.create_dataset("param_b", (3,), "f8")
        else:
            file["param_b"] = file["/"]
    assert_refused(
        path, {"plug-in": "plug-ins", "unwritten": "never written", "cycle": "link"}.get(kind, "other files")
    )


def test_a_failed_save_keeps_the_old_file(path, monkeypatch):
    def full(descriptor):
        raise OSError("No space left on device")

    old, model, prefix = path.read_bytes(), initialised(), path.with_suffix("")
    with pytest.raises(ValueError, match="'w', 'b' are not initialised"):
        declared().save(prefix)
    with pytest.raises(ValueError, match="no parameters yet"):
        ModelBase().save(prefix)
    with pytest.raises(TypeError, match="'aux_param_note'"):
        initialised().add_aux_param("note", "text").save(prefix)
    with pytest.raises(FileNotFoundError, match="folder .* does not exist"):
        model.save(path.parent / "absent" / "net")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        model.save(prefix)
    assert path.read_bytes() == old and os.listdir(path.parent) == [path.name]


@pytest.mark.parametrize(
    ("mishap", "status"),
    [
        ("os.fsync = lambda descriptor: os._exit(9)", 9),
        ("import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))", 1),
    ],
    ids=["killed", "out of space"],
)
def test_a_process_that_dies_while_saving_keeps_the_old_file(path, mishap, status):
    old = path.read_bytes()
    script = (
        "import os, sys, numpy; from minipy.nn.model import ModelBase; model = ModelBase(); "
        f"model.params['w'] = numpy.ones(100_000); {mishap}; model.save(sys.argv[1])"
    )
    run = subprocess.run(
        [sys.executable, "-B", "-c", script, path.with_suffix("")], cwd=FIXTURE.parents[2], capture_output=True
    )
    assert run.returncode == status, run.stderr.decode()
    assert status == 9 or b"File too large" in run.stderr
    assert path.read_bytes() == old


def test_saving_keeps_links_and_permissions(path):
    path.chmod(0o600)
    link = path.with_name("latest.params")
    link.symlink_to(path)
    initialised().save(link.with_suffix(""))
    assert link.is_symlink() and path.stat().st_mode & 0o777 == 0o600
    assert _hdf5.read(path)[0]["param_b"].tolist() == [9, 9, 9]


def test_without_h5py_the_error_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "h5py", None)
    with pytest.raises(ImportError, match="pip install h5py"):
        declared().load(FIXTURE)


def test_declarations():
    model = declared().add_param("v", (1,), init_rule="constant")
    assert model.param_configs["v"] == {"shape": (1,), "init_rule": "constant"}
    with pytest.raises(AssertionError, match="already has a parameter 'w'"):
        model.add_params({"new": {"shape": ()}, "w": {"shape": ()}})
    with pytest.raises(ValueError, match="already has an auxiliary"):
        model.add_aux_param("mean", 0)
    assert "new" not in model.param_configs


def test_batches_reach_forward_and_loss():
    class Echo(ModelBase):
        forward = loss = lambda self, *args: args

    assert Echo().forward_batch(io.DataBatch(["x", "other"], ["y"]), "test") == ("x", "test")
    assert Echo().loss_batch(io.DataBatch(["x"], ["y"]), "out") == ("out", "y")
    assert Echo().loss_batch(io.DataBatch(["x"], []), "out") == ("out", None)
    with pytest.raises(NotImplementedError, match="must define forward"):
        ModelBase().forward(1, "train")
