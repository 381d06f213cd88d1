"""What a jitted function reaches other than through its arguments is guarded."""

import abc
import array
import collections
import contextvars
import dataclasses
import enum
import functools
import gc
import itertools
import os
import sys
import threading
import types
import weakref

import numpy
import pytest
from jit_oracle import assert_ran, assert_same, check, counts, vector, vectors

import minipy
import minipy.numpy as np

pytestmark = pytest.mark.quick

X = vector(0)
RATE = 1.0
WAYS = []


def way(make):
    """Register a function that returns a reader of some state, and its setter."""
    WAYS.append(make)
    return make


def set_rate(value):
    global RATE
    RATE = value


@way
def closure():
    rate = 1.0

    def change(value):
        nonlocal rate
        rate = value

    return lambda: rate, change


@way
def named_global():
    return lambda: RATE, set_rate


@way
def value_of_an_enum():
    kind = enum.Enum("kind", {"A": [1.0]})
    return lambda: kind.A.value[0], functools.partial(kind.A.value.__setitem__, 0)


@way
def member_of_an_enum_that_no_code_names():
    kind = enum.Enum("kind", "A B")
    return lambda: kind(2).rate, functools.partial(setattr, kind.B, "rate")


@way
def bases():
    parents = {rate: type("Parent", (), {"rate": rate}) for rate in (1.0, 2.0)}
    child = type("Child", (parents[1.0],), {})()
    return lambda: child.rate, lambda rate: setattr(type(child), "__bases__", (parents[rate],))


@way
def annotation():
    kind = type("Kind", (), {"__annotations__": {}})
    return lambda: kind.__annotations__["rate"], functools.partial(kind.__annotations__.__setitem__, "rate")


@way
def metadata_of_a_field():
    about = {"rate": 1.0}
    kind = dataclasses.make_dataclass("Kind", [("x", float, dataclasses.field(metadata=about))])
    kind.__module__ = __name__
    return lambda: dataclasses.fields(kind)[0].metadata["rate"], functools.partial(about.__setitem__, "rate")


@way
def metadata_of_a_dtype():
    rates = [1.0]
    dtype = numpy.dtype(float, metadata={"rates": rates})
    return lambda: dtype.metadata["rates"][0], functools.partial(rates.__setitem__, 0)


@way
def attribute_of_a_scalar():
    quantity = type("Quantity", (numpy.float64,), {})(3)
    return lambda: quantity.rate, functools.partial(setattr, quantity, "rate")


@way
def module():
    config = types.ModuleType("config")
    return lambda: config.rate, lambda value: setattr(config, "rate", value)


@way
def import_inside():
    settings = sys.modules["jit_settings"] = types.ModuleType("jit_settings")

    def read():
        from jit_settings import rate

        return rate

    return read, functools.partial(setattr, settings, "rate")


@way
def partial_and_containers():
    table = {"rates": [collections.deque([1.0])]}
    return functools.partial(lambda t: t["rates"][0][0], t=table), lambda v: table["rates"][0].__setitem__(0, v)


@way
def default():
    rates = [1.0]
    return lambda r=rates: r[0], functools.partial(rates.__setitem__, 0)


@way
def builtin_method():
    table = {}
    return functools.partial(table.get, "rate"), functools.partial(table.__setitem__, "rate")


@way
def property_over_a_slot():
    class Holder:
        __slots__ = ("_rate",)
        rate = property(lambda self: self._rate)

    holder = Holder()
    return lambda: holder.rate, functools.partial(setattr, holder, "_rate")


@way
def inherited_class_attribute():
    class Base:
        def read(self):
            return self.rate

    class Derived(Base):
        def read(self):
            return super().read()

    return Derived().read, functools.partial(setattr, Base, "rate")


@way
def computed_name():
    holder = types.SimpleNamespace()
    return lambda: getattr(holder, "ra" + "te".lower()), functools.partial(setattr, holder, "rate")


@way
def replaced_namespace():
    class Holder:
        pass

    holder = Holder()
    return lambda: holder.rate, lambda value: setattr(holder, "__dict__", {"rate": value})


@way
def constructor():
    class Made:
        def __init__(self):
            self.rate = RATE

    return lambda: Made().rate, set_rate


@way
def jitted_operator():
    class Callable:
        @minipy.jit
        def __call__(self):
            return RATE

    instance = Callable()
    return lambda: instance(), set_rate


@way
def method_that_only_a_library_calls():
    class Table(collections.UserDict):
        def items(self):
            return [("rate", RATE)]

    table = Table()
    return lambda: collections.abc.Mapping.__eq__(table, {"rate": 2.0}) + 1.0, set_rate


@way
def method_of_an_enum():
    class Mode(enum.Enum):
        FAST = 1

        def rate(self):
            return RATE

    return lambda: Mode.FAST.rate(), set_rate


@way
def metaclass():
    class Meta(type):
        rate = property(lambda cls: RATE)

    holder = Meta("Holder", (), {})
    return lambda: holder.rate, set_rate


@way
def replaced_class():
    kinds = {rate: type("Holder", (), {"rate": rate}) for rate in (1.0, 2.0)}
    holder = kinds[1.0]()
    return lambda: holder.rate, lambda value: setattr(holder, "__class__", kinds[value])


@way
def format_field():
    holder, template = types.SimpleNamespace(), str
    return lambda: float(template.format("{0.rate}", holder)), functools.partial(setattr, holder, "rate")


@way
def context_variable():
    rate = contextvars.ContextVar("rate")
    return rate.get, rate.set


@way
def environment():
    return lambda: float(os.getenv("JIT_TEST_RATE")), lambda value: os.environ.update(JIT_TEST_RATE=str(value))


@way
def dictionary_view():
    table = {}
    rates = table.values()
    return lambda: sum(rates), functools.partial(table.__setitem__, "rate")


@way
def plain_array():
    rates = numpy.ones((3, 2)).T
    return lambda: rates.sum() / 6, rates.fill


@way
def strided_plain_array():
    rates = numpy.ones(9)[::2]
    return lambda: rates[-1], rates.fill


@way
def buffer():
    rates = array.array("d", [1])
    return lambda: rates[0], functools.partial(rates.__setitem__, 0)


@pytest.mark.parametrize("make", WAYS, ids=lambda make: make.__name__)
def test_a_change_is_seen(make):
    read, change = make()
    jitted = minipy.jit(lambda: read())
    for rate in (1.0, 1.0, 2.0, 2.0, 1.0):
        change(rate)
        assert jitted() == rate
    assert_ran(jitted, traces=2)


def test_a_class_that_is_registered_later():
    abstract, thing = type(abc.ABC)("Abstract", (), {"__module__": __name__}), Scaler(0.0)
    jitted = minipy.jit(lambda x: x * isinstance(thing, abstract))
    assert [jitted(1.0), jitted(1.0)] == [0, 0]
    abstract.register(Scaler)
    assert jitted(1.0) == 1


def test_numpys_print_options():
    third, texts = numpy.array([1 / 3]), []
    jitted = minipy.jit(lambda: texts.append(str(third)))
    for precision in (1, 1, 3):
        with numpy.printoptions(precision=precision):
            jitted()
    assert texts == ["[0.3]", "[0.3]", "[0.333]"]


@dataclasses.dataclass
class Scaler:
    offset: float

    @minipy.jit
    def apply(self):
        return self.offset + self.rate()

    def rate(self):
        return RATE


class Table(dict):
    pass


def test_methods_and_attributes_of_container_arguments():
    table, read = Table(x=1), minipy.jit(lambda t: t.rate)
    for k, rate in enumerate((1.0, 1.0, 2.0, 2.0)):
        set_rate(rate)
        table.rate = rate
        assert (Scaler(float(k)).apply(), read(table)) == (k + rate, rate)
    assert_ran(Scaler.apply, traces=2)


def test_module_that_the_first_call_imports(tmp_path, monkeypatch):
    (tmp_path / "late_settings.py").write_text("rate = 1")
    monkeypatch.syspath_prepend(tmp_path)

    @minipy.jit
    def read():
        import late_settings

        return late_settings.rate

    assert [read(), read(), read()] == [1, 1, 1]
    sys.modules["late_settings"].rate = 2
    assert read() == 2
    del sys.modules["late_settings"]


def test_thread_local_state():
    local, seen = threading.local(), []
    jitted = minipy.jit(lambda: local.rate)

    def work(rate):
        local.rate = rate
        seen.append(jitted())

    work(1)
    thread = threading.Thread(target=work, args=(2,))
    thread.start()
    thread.join()
    assert seen == [1, 2]


class Model:
    def __init__(self, seed):
        self.weight, self.history = vector(seed), []

    @minipy.jit
    def predict(self, x):
        return self.weight * x


def test_captured_arrays_are_inputs_and_unnamed_attributes_are_no_guards():
    model = Model(1)
    jitted = minipy.jit(lambda x: model.predict(x))
    for seed in range(4):
        if seed % 2:
            model.weight = vector(seed)
        else:
            model.weight += 1
        model.history.append(seed)
        assert_same(jitted(X), model.weight * X)
    assert_ran(jitted)


def test_methods_keep_no_instance_or_old_weight_alive():
    for seed in range(4):  # each is likely to get the `id` of the one before
        model = Model(seed)
        first = weakref.ref(model.weight)
        model.predict(X)
        model.weight = vector(seed + 1)
        assert_same(model.predict(X), vector(seed + 1) * X)
        assert first() is None
        alive = weakref.ref(model), weakref.ref(model.weight)
        del model
        gc.collect()
        assert [reference() for reference in alive] == [None, None]


@pytest.mark.parametrize("module", [np, numpy])
def test_an_argument_that_is_also_captured(module):
    data = module.arange(4.0)
    jitted = minipy.jit(lambda x: x * data)
    for x in (data, module.ones(4), data[::-1], data, module.full(4, 2.0)):
        assert_same(jitted(x), x * data)
    assert_ran(jitted, traces=3)


@pytest.mark.parametrize("module", [np, numpy])
def test_a_write_to_an_argument_is_seen_through_a_capture(module):
    data = module.zeros(4)

    @minipy.jit
    def add(x, step):
        x += step
        return data.sum()

    assert [add(module.zeros(4), 1.0), add(data, 0.0), add(data, 1.0), add(data, 1.0)] == [0, 0, 4, 8]


def test_a_captured_plain_array_is_returned_itself():
    data = numpy.ones(3)
    jitted = minipy.jit(lambda: data)
    assert jitted() is data and jitted() is data


def test_rebinding_stores_what_eager_code_does():
    model = Model(1)
    model.steps = 0

    @minipy.jit
    def step(x, rate):
        model.steps += 1
        model.rate = rate
        model.history.append({"loss": (x * rate).sum()})

    for k in range(100):
        step(X, float(k))
        assert type(model.rate) is float
    assert model.steps == 100
    assert_same(model.history, [{"loss": (X * k).sum()} for k in range(100)])
    assert_ran(step, traces=2)


def test_state_that_only_the_first_call_sets():
    cache = {}

    def cached(x):
        if "table" not in cache:
            cache["table"] = np.arange(4.0)
        return x * cache["table"]

    jitted = minipy.jit(cached)
    for (x,) in vectors():
        assert_same(jitted(x), x * np.arange(4.0))
    assert counts(jitted) == (1, 2, 0)


def test_writes_to_a_captured_plain_array_stay_eager():
    total = numpy.zeros(4)
    jitted = minipy.jit(lambda x: np.add(total, x, out=total).sum())
    assert [jitted(np.full(4, k)) for k in (0.0, 1.0, 1.0)] == [0, 4, 8]


def test_functions_and_methods_as_arguments():
    model = Model(1)
    apply = minipy.jit(lambda function, x: function(x))
    for seed in range(3):
        model.weight = weight = vector(seed)
        assert_same(apply(model.predict, X), weight * X)
        assert_same(apply(lambda x, w=weight: x + w, X), weight + X)
    assert_ran(apply, traces=2)


def test_iterators_stay_eager():
    counter = itertools.count()
    jitted = minipy.jit(lambda: next(counter))
    assert [jitted(), jitted()] == [0, 1]
    assert_ran(jitted, because="iterator")


def test_an_array_that_cannot_be_reached_stays_eager(monkeypatch):
    monkeypatch.setattr(np, "hidden_weight", vector(1), raising=False)
    check(lambda x: x * np.hidden_weight, vectors(), because="neither an argument nor state")
