"""Named arrays in an HDF5 file: atomic writing, and reading that takes nothing but numbers stored in that file."""

import os
from collections.abc import Iterator, Mapping
from typing import Any

import numpy

from minipy.array import wrap
from minipy.nn._atomic import replacing

Path = str | os.PathLike[str]

_SIGNATURE = b"\x89HDF\r\n\x1a\n"
_NUMBERS = "biufc"


class _Refused(Exception):
    """The file is sound HDF5, and holds something that is not read."""


def import_h5py() -> Any:
    """Return h5py, or raise an `ImportError` that says what to install."""
    try:
        import h5py
    except ImportError as error:
        raise ImportError(
            "Saving and loading need h5py. Install it with pip install h5py, or install minipy's 'nn' extra."
        ) from error
    return h5py


def write(path: Path, arrays: Mapping[str, Any], attributes: Mapping[str, Any] | None = None) -> None:
    """Replace `path` with a file that has a dataset for each array, and numbers or strings as the root's attributes.

    A slash in a name makes a group, and `read` gives the name back whole.
    """
    h5py = import_h5py()
    plain = {name: numpy.asarray(wrap(value)) for name, value in arrays.items()}
    for name, value in plain.items():
        if value.dtype.kind not in _NUMBERS:
            raise TypeError(f"Cannot save {name!r}: it is a {type(arrays[name]).__name__}, not an array of numbers.")
        if {"", "."} & set(name.split("/")) or "\0" in name:
            raise ValueError(f"Cannot save {name!r}: HDF5 would change that name.")
    with replacing(path) as stream, h5py.File(stream, "w") as file:
        file.attrs.update(attributes or {})
        for name, value in plain.items():
            file.create_dataset(name, data=value)


def _datasets(group: Any, prefix: str, seen: set[Any]) -> Iterator[tuple[str, Any]]:
    h5py = import_h5py()
    if group.id in seen:
        raise _Refused(f"{prefix!r} is a link to another group")
    seen.add(group.id)
    for key in group:
        if not isinstance(group.get(key, getlink=True), h5py.HardLink):
            raise _Refused(f"{prefix + key!r} is a link, and links are not followed")
        member = group[key]
        if isinstance(member, h5py.Group):
            yield from _datasets(member, f"{prefix}{key}/", seen)
        else:
            yield prefix + key, member


def _array(name: str, dataset: Any) -> numpy.ndarray:
    h5py = import_h5py()
    if not isinstance(dataset, h5py.Dataset):
        raise _Refused(f"{name!r} is not an array of numbers")
    if dataset.is_virtual or dataset.external:  # before the shape, which HDF5 may look up in those files
        raise _Refused(f"{name!r} keeps its data in other files, which are not opened")
    if dataset.dtype.kind not in _NUMBERS or dataset.shape is None:
        raise _Refused(f"{name!r} is not an array of numbers")
    z, options = h5py.h5z, dataset.id.get_create_plist()
    built_in = {z.FILTER_DEFLATE, z.FILTER_SHUFFLE, z.FILTER_FLETCHER32, z.FILTER_LZF}
    if any(options.get_filter(k)[0] not in built_in for k in range(options.get_nfilters())):
        raise _Refused(f"{name!r} needs a filter other than gzip or LZF, and plug-ins are not loaded")
    if dataset.size and not dataset.id.get_storage_size():
        raise _Refused(f"the data of {name!r} was never written")
    return numpy.asarray(dataset[()], dtype=dataset.dtype.newbyteorder("="))


def read(path: Path) -> tuple[dict[str, numpy.ndarray], dict[str, Any]]:
    """Return a file's arrays and its root's attributes.

    A missing file is a `FileNotFoundError`. Anything wrong with the content is a `ValueError` that names the cause.
    """
    h5py = import_h5py()
    with open(path, "rb") as stream:
        start = stream.read(len(_SIGNATURE))
        try:
            with h5py.File(stream, "r") as file:
                arrays = {name: _array(name, dataset) for name, dataset in _datasets(file, "", set())}
                attributes = {key: x.item() if isinstance(x, numpy.generic) else x for key, x in file.attrs.items()}
            return arrays, attributes
        except _Refused as error:
            cause = str(error)
        except Exception as error:  # h5py reports damage with half a dozen types
            if not start:
                cause = "it is empty"
            elif not _SIGNATURE.startswith(start):
                cause = "it is not an HDF5 file"
            else:
                cause = f"it is cut off or damaged ({error})"
    raise ValueError(f"Cannot load {os.fspath(path)}: {cause}.")
