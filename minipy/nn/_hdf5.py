"""Named arrays in an HDF5 file: atomic writing with checksums, and reading of nothing but numbers in that file."""

from __future__ import annotations

import itertools
import math
import os
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy

from minipy.array import wrap
from minipy.nn._atomic import replacing

if TYPE_CHECKING:
    from types import ModuleType

    import h5py

    from minipy.array.types import ArrayLike

Path = str | os.PathLike[str]

_SIGNATURE = b"\x89HDF\r\n\x1a\n"
_NUMBERS = "biufc"
_FORMAT = ("v108", "v108")  # HDF5 1.8, the oldest in which names, shapes and dtypes have checksums
_CHUNK_BYTES = 2**20


class _Refused(Exception):
    """The file opens as HDF5, and holds something that is not read."""


def import_h5py() -> ModuleType:
    """Return h5py, or raise an `ImportError` that says what to install."""
    try:
        import h5py
    except ImportError as error:
        raise ImportError(
            "Saving and loading need h5py. Install it with pip install h5py, or install minipy's 'nn' extra."
        ) from error
    return h5py


def _chunk_shape(array: numpy.ndarray) -> tuple[int, ...]:
    chunk, room = [], _CHUNK_BYTES // array.itemsize
    for length in reversed(array.shape):
        pieces = math.ceil(length / room)
        chunk.append(math.ceil(length / pieces))  # even pieces, since the last is stored at full size
        room //= chunk[-1]
    return tuple(reversed(chunk))


def _store(file: h5py.File, name: str, array: numpy.ndarray) -> None:
    """Add a dataset whose data HDF5 itself checks, for any program that reads it."""
    h5py = import_h5py()
    if array.ndim and array.size:
        # Fletcher's sum of zeros is zero, so a chunk that was never written would pass. Zeros are no gzip stream,
        # and level 0 spends no time on compressing.
        checks = {"fletcher32": True, "compression": "gzip", "compression_opts": 0}
        file.create_dataset(name, data=array, chunks=_chunk_shape(array), **checks)
        return
    # A scalar can have no filter. It goes into its header, which has a checksum.
    options = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    options.set_layout(h5py.h5d.COMPACT)
    options.set_obj_track_times(False)
    kind, space = h5py.h5t.py_create(array.dtype, logical=True), h5py.h5s.create_simple(array.shape)
    dataset = file[name] = h5py.Dataset(h5py.h5d.create(file.id, None, kind, space, dcpl=options))
    dataset[...] = array


def write(path: Path, arrays: Mapping[str, ArrayLike], attributes: Mapping[str, Any] | None = None) -> None:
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
    # A cached chunk is written when its dataset is collected, where a full disk crashes h5py.
    with replacing(path) as stream, h5py.File(stream, "w", libver=_FORMAT, rdcc_nbytes=0) as file:
        file.attrs.update(attributes or {})
        for name, value in plain.items():
            _store(file, name, value)


def _datasets(group: h5py.Group, prefix: str, seen: set[Any]) -> Iterator[tuple[str, h5py.Dataset]]:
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


def _array(name: str, dataset: h5py.Dataset) -> numpy.ndarray:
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
    if dataset.fletcher32 and dataset.compression_opts == 0:
        _check_chunks(name, dataset)
    try:
        return numpy.asarray(dataset[()], dtype=dataset.dtype.newbyteorder("="))
    except OSError as error:
        if not dataset.fletcher32:
            raise
        raise _Refused(f"it is damaged, since {name} does not match its checksum") from error


def _check_chunks(name: str, dataset: h5py.Dataset) -> None:
    """The index of chunks has no checksum, and HDF5 reads one that is not listed there as zeros."""
    for corner in itertools.product(*map(range, [0] * dataset.ndim, dataset.shape, dataset.chunks)):
        skipped_filters, stored = dataset.id.read_direct_chunk(corner)
        if skipped_filters or len(stored) < math.prod(dataset.chunks) * dataset.dtype.itemsize:
            raise _Refused(f"it is damaged, since part of {name} is missing")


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
