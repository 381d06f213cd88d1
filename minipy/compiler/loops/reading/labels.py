"""A variable that is None, a string or a member of an enum on some paths, as in `mode = "cooling"`."""

import enum
from dataclasses import dataclass

NUMBER = -1
"""The tag of a variant that holds its number."""


@dataclass(eq=False)
class Variant:
    """The label at position `tag` in `labels`, or else `number`. Each of the two may be a symbol."""

    tag: object
    number: object
    labels: list[object]  # of the whole reading


def is_label(x: object) -> bool:
    """Tell whether a value equals nothing but itself."""
    return x is None or type(x) is str or (isinstance(x, enum.Enum) and type(x).__eq__ is object.__eq__)


def tag_of(label: object, labels: list[object]) -> int:
    """Return the position of a label, which is added if it is new."""
    if label not in labels:
        labels.append(label)
    return labels.index(label)


def as_variant(x: object, labels: list[object]) -> Variant:
    """Return a label, a number or a variant as a variant."""
    if isinstance(x, Variant):
        return x
    return Variant(tag_of(x, labels), 0, labels) if is_label(x) else Variant(NUMBER, x, labels)
