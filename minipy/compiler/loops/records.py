"""Rows of a structured array, for code that only uses their fields.

NumPy's own record reads and writes memory unseen, which ends a trace. These go through the array's columns.
"""

from collections.abc import Iterator

from minipy.array.values import Array


class Record:
    """`table[position]`. Rewritten code only unpacks one, or indexes it by a field's name."""

    def __init__(self, table: Array, position: object) -> None:
        self._table, self._position = table, position

    def __getitem__(self, name: str) -> object:
        return self._table[name][self._position]

    def __setitem__(self, name: str, value: object) -> None:
        self._table[name][self._position] = value

    def __iter__(self) -> Iterator[object]:
        return map(self.__getitem__, self._table.dtype.names)


class Records:
    """A structured array with one axis, which is about to be indexed or iterated over."""

    def __init__(self, table: Array) -> None:
        self._table = table.view()  # a record stays where it is if its array is reshaped

    def __getitem__(self, key: object) -> object:
        is_position = type(key) is int and -len(self._table) <= key < len(self._table)
        return Record(self._table, key) if is_position else self._table[key]

    def __iter__(self) -> Iterator[Record]:
        return (Record(self._table, position) for position in range(len(self._table)))


def records(x: object) -> object:
    """Return `x` as `Records` if it is a structured array with one axis."""
    return Records(x) if type(x) is Array and x.dtype.names is not None and x.ndim == 1 else x
