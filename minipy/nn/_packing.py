"""Nested values as JSON and named arrays, for a file or for other ranks. Unpacking runs no code."""

import json
import zlib
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

import numpy

import minipy.numpy as np
from minipy.array import Array, Value

Arrays = dict[str, numpy.ndarray]


def pack(values: object) -> tuple[numpy.ndarray, Arrays]:
    """Return the bytes of a table of contents, and the arrays that it names by their place in `values`."""
    arrays: Arrays = {}

    def entry(x: object, place: str) -> Any:
        if x is None or type(x) in (bool, int, float, str):
            return x
        if isinstance(x, (list, tuple)):
            return {"list" if isinstance(x, list) else "tuple": [entry(y, f"{place}/{k}") for k, y in enumerate(x)]}
        if isinstance(x, Mapping) and all(type(key) in (str, int) for key in x):
            return {"dict": [[key, entry(y, f"{place}/{_escaped(key)}")] for key, y in x.items()]}
        name = place.lstrip("/")
        if not isinstance(x, (Value, numpy.ndarray, numpy.generic)) or numpy.asarray(x).dtype.kind not in "biufc":
            raise TypeError(
                f"Cannot save {name}: it is a {type(x).__name__}, and only numbers, strings, arrays of numbers "
                "and their containers are saved."
            )
        array = arrays[name] = numpy.asarray(x, order="C")
        kind = "minipy" if type(x) is Array else "numpy" if isinstance(x, numpy.ndarray) else "scalar"
        return {"array": name, "kind": kind, "shape": array.shape, "crc": checksum(array)}

    return numpy.frombuffer(json.dumps(entry(values, "")).encode(), numpy.uint8), arrays


def unpack(contents: numpy.ndarray, arrays: Arrays) -> Any:
    """Undo `pack`. minipy's arrays belong to the context in force."""

    def value(entry: Any) -> Any:
        if not isinstance(entry, dict):
            return entry
        if "list" in entry:
            return [value(x) for x in entry["list"]]
        if "tuple" in entry:
            return tuple(value(x) for x in entry["tuple"])
        if "dict" in entry:
            return {key: value(x) for key, x in entry["dict"]}
        name, shape = entry["array"], tuple(entry["shape"])
        if name not in arrays:
            raise ValueError(f"{name} is missing")
        array = arrays[name]
        if array.shape != shape:
            raise ValueError(f"{name} has shape {array.shape}, and was saved with shape {shape}")
        if checksum(array) != entry["crc"]:
            raise ValueError(f"{name} does not match its checksum")
        return {"minipy": np.array, "numpy": numpy.array, "scalar": lambda x: x[()]}[entry["kind"]](array)

    return value(json.loads(contents.tobytes()))


def checksum(array: numpy.ndarray) -> int:
    return zlib.crc32(numpy.ascontiguousarray(array, array.dtype.newbyteorder("<")).data)


def _escaped(key: str | int) -> str:
    """Return a key as one part of a path, which no other key gives."""
    return quote(key, safe="").replace(".", "%2E") or "%" if isinstance(key, str) else f"#{key}"
