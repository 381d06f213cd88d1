"""The file that holds a Solver's state, and whether it fits another Solver.

The root's attributes are `format`, `version` and `crc`. The dataset `contents` is JSON that describes the state
and names the other datasets, such as `params/w1`.
"""

import contextlib
import os
from collections.abc import Iterator
from typing import Any, NoReturn

import numpy

import minipy.numpy as np
from minipy.nn import _hdf5
from minipy.nn._hdf5 import Path
from minipy.nn._packing import checksum, pack, unpack
from minipy.nn._renumbering import renumbering

FORMAT = b"minipy.nn.Solver"
VERSION = 1

Saved = dict[str, Any]


def write(path: Path, state: Saved) -> None:
    contents, arrays = pack(state)
    attributes = {"format": numpy.bytes_(FORMAT), "version": VERSION, "crc": checksum(contents)}
    _hdf5.write(path, {"contents": contents, **arrays}, attributes)


def exists(path: Path) -> bool:
    """Tell whether there is a file to resume from. If none could be written, say so before an epoch is spent."""
    _hdf5.import_h5py()
    folder = os.path.dirname(os.path.realpath(path))
    if not os.path.isdir(folder):
        raise FileNotFoundError(f"Cannot write {os.fspath(path)}: the folder {folder} does not exist.")
    return os.path.exists(path)


def read(path: Path) -> Saved:
    arrays, attributes = _hdf5.read(path)
    name, version = attributes.get("format"), attributes.get("version")
    if not isinstance(name, bytes) or name != FORMAT or not isinstance(version, int) or version < 1:
        hint = "; it looks like a model's file, for model.load" if any(x.startswith("param_") for x in arrays) else ""
        _refuse(path, f"it is not a Solver's checkpoint{hint}")
    if version > VERSION:
        _refuse(path, f"it has the newer format version {version}, and this minipy reads up to version {VERSION}")
    with blamed(path, "it is damaged: "):
        if "contents" not in arrays or checksum(arrays["contents"]) != attributes.get("crc"):
            raise ValueError("its table of contents does not match its checksum")
        return unpack(arrays["contents"], arrays)


@contextlib.contextmanager
def blamed(path: Path, prefix: str = "") -> Iterator[None]:
    """Report what goes wrong in a block as a fault of the file."""
    try:
        yield
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        _refuse(path, prefix + (f"it lacks {error}" if isinstance(error, KeyError) else str(error).rstrip(".")))


def _refuse(path: Path, cause: str) -> NoReturn:
    raise ValueError(f"Cannot load {os.fspath(path)}: {cause}.") from None


def check_fit(saved: Saved, own: Saved) -> None:
    """Raise a `ValueError` unless a solver whose state is `own` can continue from `saved`."""
    for option in ("task_type", "update_rule"):
        if saved[option] != own[option]:
            raise ValueError(f"its {option} is {saved[option]!r}, and this solver's is {own[option]!r}")
    for group, kind in {"params": "parameter", "aux_params": "auxiliary parameter"}.items():
        for name, x in own[group].items():
            if name not in saved[group]:
                raise ValueError(f"it lacks the {kind} {name!r}")
            y = saved[group][name]
            if x is not None and y is not None and np.shape(x) != np.shape(y):
                raise ValueError(
                    f"the {kind} {name!r} has shape {np.shape(y)} in the file and {np.shape(x)} in the model"
                )
    if own["params"] and (unknown := [name for name in saved["params"] if name not in own["params"]]):
        raise ValueError(f"the model has no parameter {unknown[0]!r}")


def renumbered(saved: Saved, own: Saved) -> Saved:
    """Return `saved` with the names of `own`, if only their numbers differ: layers are counted across a process."""
    names = renumbering(*({*state["params"], *state["aux_params"]} for state in (saved, own)))

    def renamed(values: Saved) -> Saved:
        return {names.get(name, name): x for name, x in values.items()}

    groups = ("params", "aux_params", "optim_configs", "best_params", "best_aux_params")
    latest = saved["latest"] and tuple(map(renamed, saved["latest"]))
    return saved | {group: renamed(saved[group]) for group in groups} | {"latest": latest}
