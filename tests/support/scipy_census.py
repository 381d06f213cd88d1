"""Which of SciPy's public names have a derivative registered. Run this file to rewrite `docs/scipy-coverage.md`."""

import importlib
import inspect
import sys
import textwrap
from pathlib import Path

import numpy
import scipy

from minipy.numpy._routing.registry import COMPOSITES, DIRECT
from minipy.scipy._copies import FOLLOWED
from minipy.scipy._distributions import Distribution
from minipy.scipy._interpolate.functions import OTHERS
from minipy.scipy._interpolate.objects import Interpolant

PAGE = Path(__file__).parents[2] / "docs" / "scipy-coverage.md"
VERSION = ".".join(scipy.__version__.split(".")[:2])
MODULES = """fft fftpack integrate interpolate linalg ndimage optimize signal sparse sparse.linalg spatial
    spatial.distance spatial.transform special stats""".split()
PLAIN_PYTHON = {"integrate.fixed_quad"}
"""What needs no registration, since SciPy's own code keeps the gradient."""

COPIED = ("*",)
"""In the place of the methods of a distribution that has only copies of SciPy's code."""

HEAD = """# SciPy coverage

What has a derivative in `minipy.scipy`, and what is left, for SciPy {version}. [SciPy](scipy.md) names the arguments
and options that have none. `python tests/support/scipy_census.py` writes this page from what is registered, and a
test fails if it is out of date.

A name that is left still gives SciPy's values. With a tracked argument it keeps the gradient if its code is plain
Python over NumPy, and otherwise raises `NoGradientFuncError`. Many of them, such as those that count or label, have
no derivative by nature. No name is registered in the modules that are not listed.

| Module | With a derivative | Left |
|---|---|---|
"""


def _is_listed(x):
    return callable(x) and not (isinstance(x, type) and issubclass(x, BaseException))


def _has_derivative(module, name, original):
    ours = getattr(module, name)
    if isinstance(original, numpy.ufunc):
        return ours.apply is not None
    if original in COMPOSITES or original in DIRECT or original in FOLLOWED:
        return True
    if "sparse" in module.__name__ and inspect.isfunction(original):
        return original in getattr(sys.modules.get("minipy.scipy.sparse._functions"), "FOLLOWED", ())
    replaced = inspect.getclosurevars(module.__getattr__).nonlocals["extras"] or {}
    return name in replaced and (name not in OTHERS or isinstance(ours, type))


def _methods(member):
    if isinstance(member, Distribution):
        methods = (getattr(member._original, name, None) for name in dir(member) if name[0] != "_")
        own = tuple(method.__name__ for method in methods if inspect.ismethod(method) and method in COMPOSITES)
        return own or COPIED
    if isinstance(member, type) and issubclass(member, Interpolant):
        return tuple(sorted(name.strip("_") for name in member._formulas if name != "__init__"))
    return ()


def census(path):
    """Return a module's names that have derivatives, by the methods that do if it matters, and the other names."""
    module, original = (importlib.import_module(f"{root}.{path}") for root in ("minipy.scipy", "scipy"))
    groups, left = {(): []}, []
    for name in sorted({name for name in original.__all__ if _is_listed(vars(original).get(name))}, key=_order):
        if f"{path}.{name}" in PLAIN_PYTHON or _has_derivative(module, name, vars(original)[name]):
            groups.setdefault(_methods(getattr(module, name)), []).append(name)
        else:
            left.append(name)
    return groups, left


def _order(name):
    return name.lower(), name


def _spelled(names):
    return " ".join(f"`{name}`" for name in names)


def render():
    rows, sections = [], []
    for path in MODULES:
        groups, left = census(path)
        rows.append(f"| [`{path}`](#{path.replace('.', '')}) | {sum(map(len, groups.values()))} | {len(left)} |\n")
        sections.append(f"## {path}")
        if plain := groups.pop(()):
            sections.append(textwrap.fill(f"**With a derivative:** {_spelled(plain)}", 120))
        copied = groups.pop(COPIED, ())
        if groups:
            table = (f"| {_spelled(names)} | {_spelled(methods)} |" for methods, names in groups.items())
            sections.append("\n".join(["| Objects | Methods with a derivative |", "|---|---|", *table]))
        if copied:
            sections.append(textwrap.fill(f"**In the methods that SciPy writes as formulas:** {_spelled(copied)}", 120))
        if left:
            sections.append(textwrap.fill(f"**Left:** {_spelled(left)}", 120))
    return HEAD.format(version=VERSION) + "".join(rows) + "\n" + "\n\n".join(sections) + "\n"


if __name__ == "__main__":
    PAGE.write_text(render())
