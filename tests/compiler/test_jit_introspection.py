"""What code can ask of an object besides its values is never stale under `jit`."""

import functools
import types

import numpy
import pytest

import minipy
import minipy.numpy as np

pytestmark = pytest.mark.filterwarnings("ignore::minipy.JitWarning")


def writeable(module):
    a = module.ones(3)
    return lambda: a.flags.writeable, lambda: a.setflags(write=False)


def field_names(module):
    a = module.zeros(3, "f8,f8")
    return lambda: len(a.dtype.names[0]), lambda: setattr(a.dtype, "names", ("first", "second"))


def contents_of_the_base(module):
    box = types.SimpleNamespace(view=module.ones(4)[:2])
    return lambda: box.view.base[3], lambda: box.view.base.fill(5)


def having_a_base(module):
    box = types.SimpleNamespace(a=module.ones(4)[:2])
    return lambda: box.a.base is None, lambda: setattr(box, "a", module.ones(2))


def names_of_a_dtype(module):
    dtype = module.dtype("f8,f8")
    return lambda: len(dtype.names[0]), lambda: setattr(dtype, "names", ("first", "second"))


def directory(module):
    box = types.SimpleNamespace()
    return lambda: len(dir(box)), lambda: setattr(box, "added", 1)


def directory_of_a_class(module):
    box = type("Box", (), {})()
    return lambda: len(dir(box)), lambda: setattr(type(box), "added", 1)


def class_name(module):
    box = type("Box", (), {})()
    return lambda: len(type(box).__name__), lambda: setattr(type(box), "__name__", "Longer")


def cache_info(module):
    cached = functools.cache(lambda n: n)
    cached(1)
    return lambda: cached.cache_info().hits, lambda: cached(1)


@pytest.mark.parametrize("module", [numpy, np], ids=["plain", "minipy"])
@pytest.mark.parametrize(
    "case",
    [
        *(writeable, field_names, contents_of_the_base, having_a_base, names_of_a_dtype),
        *(directory, directory_of_a_class, class_name, cache_info),
    ],
)
def test_a_change_shows(case, module):
    read, change = case(module)
    jitted = minipy.jit(lambda x: x + read())
    before = [float(jitted(1.0)) for _ in range(2)]
    change()
    assert before[0] == before[1] != float(jitted(1.0)) == 1.0 + read()


@pytest.mark.parametrize("module", [numpy, np], ids=["plain", "minipy"])
def test_the_flags_and_the_base_of_an_argument(module):
    f = lambda x: x + x.flags.writeable + 2 * (x.base is None)
    jitted, frozen = minipy.jit(f), module.ones(2)
    frozen.setflags(write=False)
    for x in (module.ones(2), frozen, module.ones(4)[:2], module.ones(2)):
        assert jitted(x).tolist() == f(x).tolist()


TYPE_QUESTIONS = [
    lambda s: type(s) == np.float64,
    lambda s: type(s) is numpy.float64,
    lambda s: type(s * 2) in (np.float32, np.int64),
    lambda s: issubclass(type(s), np.floating),
    lambda s: len(type(s).__name__),
    lambda s: type(s)(s + 0.75),
]


@pytest.mark.parametrize("question", TYPE_QUESTIONS)
@pytest.mark.parametrize("kind", [float, numpy.float64, numpy.float32, numpy.int64])
def test_the_type_of_a_number_that_is_an_input(question, kind):
    function = lambda s: s + question(s)
    jitted = minipy.jit(function)
    assert [jitted(kind(value)) for value in (2, 2, 3)] == [function(kind(value)) for value in (2, 2, 3)]
