"""What is public is a promise, so the manual's list and the modules' `__all__` must agree."""

import importlib
import pkgutil
import re
from collections import defaultdict
from pathlib import Path

import minipy

MIRRORS = ("minipy.numpy", "minipy.scipy", "minipy.math")


def documented():
    names, module = defaultdict(set), None
    table = (Path(__file__).parents[2] / "docs/api.md").read_text().partition("## Stored formats")[0]
    for first, second in re.findall(r"^\|(.*?)\|(.*?)\|", table, re.MULTILINE)[2:]:
        module = first.strip(" `") or module
        names[module] |= set(re.findall(r"`(\w+)`", second)) - {"minipy"}
    names["minipy"] |= names["minipy.errors"]
    return names


def test_the_page_lists_exactly_the_public_names():
    modules = ["minipy", *(found.name for found in pkgutil.walk_packages(minipy.__path__, "minipy."))]
    modules = [name for name in modules if "._" not in name and not name.startswith(MIRRORS)]
    public = {name: set(getattr(importlib.import_module(name), "__all__", ())) for name in modules}
    listed = documented()
    assert all(hasattr(minipy.numpy, name) for name in listed["minipy.numpy"])
    assert {k: v for k, v in public.items() if v} == {k: v for k, v in listed.items() if k not in MIRRORS}
