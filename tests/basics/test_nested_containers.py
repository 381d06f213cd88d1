"""The walker of nested containers, and what users see of it."""

import collections
import dataclasses
import time

import numpy
import pytest

import minipy
import minipy.numpy as np
import minipy.testing
from minipy.basics import tree
from minipy.extend import primitive

Point = collections.namedtuple("Point", "x y")


@dataclasses.dataclass(frozen=True)
class Box:
    x: object
    y: object


class Row(list):
    pass


class Spread(tuple):
    def __new__(cls, *items):
        return super().__new__(cls, items)


class WithFirst(tuple):
    def __init__(self, items):
        self.first = self[0]


CONTAINERS = [
    [1, 2],
    (1, 2),
    {"x": 1, "y": 2},
    Point(1, 2),
    Box(1, 2),
    Row([1, 2]),
    Spread(1, 2),
    WithFirst([1, 2]),
    collections.deque([1, 2]),
    collections.OrderedDict(x=1, y=2),
]
ALL = tree.Walker((list, tuple, dict, collections.deque), tree.field_names)


@pytest.mark.parametrize("container", CONTAINERS, ids=lambda x: type(x).__name__)
def test_a_container_is_rebuilt_as_its_own_kind(container):
    new = ALL.map(lambda n: 10 * n, container)
    assert type(new) is type(container)
    assert list(ALL.members(new).values()) == [10, 20]
    assert list(ALL.members(container).values()) == [1, 2]
    assert ALL.map(lambda n: n, container) is container


@pytest.mark.parametrize("walker", [ALL, tree.TREES, tree.Walker((tuple,), inert=frozenset({str}), plain=True)])
def test_mapping_and_finding_meet_the_leaves_that_paths_lead_to(walker):
    nested = ["label", *CONTAINERS, {"inner": tuple(CONTAINERS)}]
    expected, met = [leaf for _, leaf in walker.paths(nested)], []
    walker.map(met.append, nested)
    assert list(map(id, met)) == list(map(id, expected))
    assert walker.finder(int)(nested) == [x for x in expected if type(x) is int]


def test_tuples_that_only_their_constructor_can_make():
    assert tree.map_leaves(lambda n: -n, WithFirst([1, 2])).first == -1
    assert tree.map_leaves(lambda n: n + 1, time.gmtime(0)).tm_year == 1971


def cyclic():
    found = [np.ones(2)]
    found.append({"again": found})
    return found


def nest(x, levels):
    for _ in range(levels):
        x = [x]
    return x


USES = {
    "argument": minipy.grad(lambda x: 1.0),
    "result": lambda x: minipy.grad(lambda y: x)(1.0),
    "stop_gradient": minipy.stop_gradient,
    "function": np.concatenate,
    "array": np.array,
    "customop": minipy.customop("numpy")(lambda x: 1.0),
    "primitive": primitive(lambda x: 1.0),
    "check_grads": minipy.testing.check_grads(lambda x: 1.0),
}


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("make", [cyclic, lambda: nest(np.ones(2), 2000)], ids=["cyclic", "deep"])
def test_endless_nesting_is_refused(use, make):
    with pytest.raises(ValueError, match="holds itself, or is nested more than"):
        USES[use](make())


def test_an_argument_that_is_not_differentiated_may_hold_itself():
    scaled = minipy.grad(lambda x, other: x * other[0].sum())
    assert scaled(1.0, cyclic()) == 2
    with pytest.raises(ValueError, match="nested more than"):
        scaled(1.0, nest(numpy.ones(2), 2000))


def test_deep_nesting_below_the_limit_is_differentiated():
    gradient = minipy.grad(lambda x: tree.leaves(x)[0] ** 2)(nest(3.0, tree.DEEPEST - 10))
    assert tree.leaves(gradient) == [6]
