"""Only the core knows how a value is stored. The layers above it go through `minipy.array.access`."""

import ast
from pathlib import Path

import minipy

PACKAGE = Path(minipy.__file__).parent
CORE = {"basics", "dispatch", "engines", "array", "autodiff"}
SLOTS = {"_raw", "_storage"}


def lines_naming_slots(source):
    """Strings count too, since `getattr`, `attrgetter` and `__slots__` take names."""
    return [
        node.lineno
        for node in ast.walk(ast.parse(source))
        if (isinstance(node, ast.Attribute) and node.attr in SLOTS)
        or (isinstance(node, ast.Constant) and str(node.value).partition(".")[0] in SLOTS)
    ]


def test_slots_are_found_as_attributes_and_as_strings():
    assert sorted(lines_naming_slots("x._raw.T\nx.raw\ngetattr(x, '_storage')\nattrgetter('_raw.shape')")) == [1, 3, 4]


def test_only_the_core_names_the_slots_of_a_value():
    found = [
        f"{path.relative_to(PACKAGE)}:{line}"
        for path in PACKAGE.rglob("*.py")
        if path.relative_to(PACKAGE).parts[0] not in CORE
        for line in lines_naming_slots(path.read_text(encoding="utf-8"))
    ]
    assert not found, "Use an accessor from minipy/array/access.py, or add one."
