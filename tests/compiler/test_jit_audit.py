"""`jit` compiles only what it can account for, and what never runs costs nothing."""

import collections
import configparser
import copy
import copyreg
import cProfile
import ctypes
import dataclasses
import datetime
import decimal
import functools
import gc
import io
import itertools
import json
import logging
import math
import mmap
import numbers
import operator
import os
import pathlib
import queue
import random
import re
import secrets
import sqlite3
import string
import sys
import threading
import time
import types
import uuid
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy
import pytest
from jit_oracle import assert_ran, assert_same, check, counts, vector, vectors

import minipy
import minipy.numpy as np
from minipy.extend import defjvp, defvjp, primitive

WAYS = {}
BOX = {"rate": 1.0}


def way(make):
    """Register a function of a path and `monkeypatch` that returns a reader of some state, and its setter."""
    WAYS[make.__name__] = make


def in_file(name, read, write=lambda path, value: path.write_text(str(value))):
    WAYS[name] = lambda path, patch: (functools.partial(read, path), functools.partial(write, path))


def in_attribute(name, make, attribute, read):
    def both(path, patch):
        holder = make()
        return lambda: read(holder), lambda value: patch.setattr(holder, attribute, value, raising=False)

    WAYS[name] = both


def read_whole(path):
    with open(path) as file:
        return float(file.read())


def by_match(holder):
    match holder:
        case types.SimpleNamespace(rate=value):
            return value


class Positional:
    __match_args__ = ("rate",)


def by_position(holder):
    match holder:
        case Positional(value):
            return value


in_file("open", read_whole)
in_file("read_text", lambda path: float(path.read_text()))
in_file("loadtxt", lambda path: numpy.loadtxt(path))
in_file("our_loadtxt", lambda path: np.loadtxt(path))
in_file("genfromtxt", lambda path: np.genfromtxt(str(path)))
in_file("fromfile", lambda path: numpy.fromfile(str(path), sep=" ")[0])
in_file("our_fromfile", lambda path: np.fromfile(str(path), sep=" ")[0])
in_file("load", lambda path: np.load(path), numpy.save)
in_file("memmap", lambda path: np.memmap(path, float, "r")[0], lambda path, v: numpy.array([v]).tofile(path))
in_file("size", lambda path: os.path.getsize(path), lambda path, value: path.write_text("x" * int(value)))
in_file("exists", lambda path: 1 + path.exists(), lambda path, v: path.touch() if v > 1 else path.unlink(True))
in_attribute("match", types.SimpleNamespace, "rate", by_match)
in_attribute("match_by_position", Positional, "rate", by_position)
in_attribute("attrgetter", types.SimpleNamespace, "rate", operator.attrgetter("rate"))
in_attribute("methodcaller", types.SimpleNamespace, "rate", operator.methodcaller("__getattribute__", "rate"))
in_attribute("format_map", types.SimpleNamespace, "rate", lambda x: float("{x.rate}".format_map({"x": x})))
in_attribute("sys", lambda: sys, "jit_rate", lambda module: module.jit_rate)
in_attribute("pure_module", lambda: string, "jit_rate", lambda module: module.jit_rate)
in_attribute("numpy", lambda: numpy, "jit_rate", lambda _: numpy.jit_rate)
in_attribute("builtins", lambda: sys.modules["builtins"], "jit_rate", lambda _: jit_rate)  # noqa: F821
in_attribute("thread", threading.Thread, "rate", lambda thread: thread.rate)
in_attribute("exception", ValueError, "rate", lambda error: error.rate)
in_attribute("template", types.SimpleNamespace, "rate", lambda x, text="{0.rate}": float(text.format(x)))
for label, show in {
    "repr": repr,
    "str_itself": str,
    "str": lambda x: str(x),
    "f_string": lambda x: f"{x}",
    "padded": lambda x: f"{x!r:>40}",
    "percent": lambda x: "%s" % x,  # noqa: UP031
    "format": lambda x: "{}".format(x),  # noqa: UP032
    "in_a_list": lambda x: str([x]),
}.items():
    in_attribute(f"whole_{label}", types.SimpleNamespace, "rate", lambda x, show=show: float(show(x)[-5:].strip("=)]")))
ONE = types.SimpleNamespace(**{"rate": 1.0})
in_attribute("whole_equal", types.SimpleNamespace, "rate", lambda x: 2 - (x == ONE))
in_attribute("whole_member", types.SimpleNamespace, "rate", lambda x: 2 - [ONE].count(x))
in_attribute("whole_new", types.SimpleNamespace, "rate", lambda x: 1 + (x != types.SimpleNamespace(rate=1.0)))
in_attribute("getattr_itself", types.SimpleNamespace, "rate", lambda x, get=getattr: get(x, "rate"))
in_attribute("getstate", Positional, "rate", lambda x: x.__getstate__()["rate"])
in_attribute("fill_value", lambda: numpy.ma.array([0.0], mask=True), "fill_value", lambda x: x.filled()[0])
in_attribute("partial", lambda: functools.partial(len), "rate", lambda x: x.rate)
in_attribute("jitted", lambda: minipy.jit(len), "rate", lambda x: x.rate)
in_attribute("special_name", Positional, "__rate__", lambda x: x.__rate__)
in_attribute("docstring", lambda: lambda: None, "__doc__", lambda x: x.__doc__)
in_attribute("class_of_a_library", lambda: collections.Counter, "rate", lambda x: x.rate)
in_attribute("ctypes", ctypes.c_double, "value", lambda number: number.value)

for _name, _read in {
    "eval": lambda: eval("BOX")["rate"],
    "globals": lambda: globals()["BOX"]["rate"],
    "modules": lambda: sys.modules[__name__].BOX["rate"],
    "frame": lambda: sys._getframe().f_globals["BOX"]["rate"],
    "import": lambda: __import__(__name__, fromlist=["BOX"]).BOX["rate"],
    "json": lambda: json.loads(json.dumps(BOX))["rate"],
    "chain_map": lambda chained=collections.ChainMap(BOX): chained["rate"],
    "cache_of_no_size": functools.lru_cache(0)(lambda: BOX["rate"]),
}.items():
    WAYS[_name] = lambda path, patch, read=_read: (read, functools.partial(patch.setitem, BOX, "rate"))


@way
def inside_frompyfunc(path, patch):
    box = {}
    get = numpy.frompyfunc(lambda key: box[key], 1, 1)
    return lambda: get(0), lambda value: box.update({0: value})


@way
def dtype_of_a_column(path, patch):
    frame = pytest.importorskip("pandas").DataFrame({"a": [1.0], "b": [1.0]})
    return lambda: 1 + (frame.b.dtype.kind == "i"), lambda value: frame.__setitem__("b", [1 if value > 1 else 1.0])


@way
def rotation(path, patch):
    make = pytest.importorskip("scipy.spatial.transform").Rotation.from_rotvec
    turns = make([[1.0, 0, 0]])
    return lambda: round(turns.as_rotvec()[0, 0]), lambda value: turns.__setitem__(0, make([value, 0, 0]))


@way
def argv(path, patch):
    return lambda: float(sys.argv[0]), lambda value: patch.setattr(sys, "argv", [str(value)])


@way
def environ(path, patch):
    return lambda: float(os.environ.get("JIT_RATE")), lambda value: patch.setenv("JIT_RATE", str(value))


@way
def working_folder(path, patch):
    def change(value):
        (path / str(value)).mkdir(parents=True, exist_ok=True)
        patch.chdir(path / str(value))

    return lambda: float(pathlib.Path.cwd().name), change


@way
def decimal_precision(path, patch):
    read = lambda: len(str(decimal.Decimal(1) / 3)) - 2
    return read, lambda value: patch.setattr(decimal.getcontext(), "prec", int(value))


@way
def print_options(path, patch):
    return lambda: np.get_printoptions()["edgeitems"], lambda value: numpy.set_printoptions(edgeitems=int(value))


@way
def string_buffer(path, patch):
    buffer = io.StringIO()
    return lambda: float(buffer.getvalue()), lambda value: (buffer.seek(0), buffer.write(str(value)))


@way
def lines_of_a_buffer(path, patch):
    buffer = io.StringIO()
    return lambda: float(*buffer), lambda value: (buffer.seek(0), buffer.write(str(value)), buffer.seek(0))


@way
def config_parser(path, patch):
    parser = configparser.ConfigParser()
    return lambda: parser.getfloat("run", "rate"), lambda value: parser.read_dict({"run": {"rate": value}})


@way
def level_of_a_logger_by_name(path, patch):
    read = lambda: 1 + logging.getLogger("jit.named").isEnabledFor(5)
    return read, lambda value: logging.getLogger("jit.named").setLevel(1 if value > 1 else 50)


@way
def home_folder(path, patch):
    return lambda: float(os.path.expanduser("~")), lambda value: patch.setenv("HOME", str(value))


@way
def patched_function(path, patch):
    return lambda: math.erfc(0), lambda value: patch.setattr(math, "erfc", lambda x: 2) if value > 1 else patch.undo()


@way
def flat_iterator(path, patch):
    rates = numpy.ones(1)
    return lambda flat=rates.flat: flat[0], rates.fill


@way
def mapped_memory(path, patch):
    memory = mmap.mmap(-1, 1)
    return lambda: memory[0], lambda value: memory.__setitem__(0, int(value))


@way
def database(path, patch):
    base = sqlite3.connect(":memory:")
    read = lambda: base.execute("pragma user_version").fetchone()[0]
    return read, lambda value: base.execute(f"pragma user_version = {int(value)}")


@way
def waiting_items(path, patch):
    items = queue.Queue()
    return items.get, items.put


@way
def event(path, patch):
    flag = threading.Event()
    return lambda: 1 + flag.is_set(), lambda value: flag.set() if value > 1 else flag.clear()


@way
def weak_proxy(path, patch):
    holder = Positional()
    proxy = weakref.proxy(holder)
    return lambda: proxy.rate, functools.partial(setattr, holder, "rate")


@way
def weak_dictionary(path, patch):
    table, kept = weakref.WeakValueDictionary(), Positional()
    table["settings"] = kept
    return lambda: table["settings"].rate, functools.partial(setattr, kept, "rate")


@way
def descriptor(path, patch):
    class Rate:
        def __get__(self, instance, owner):
            return BOX["rate"]

    holder = type("Holder", (), {"rate": Rate()})()
    return lambda: holder.rate, functools.partial(patch.setitem, BOX, "rate")


@way
def single_dispatch(path, patch):
    read = functools.singledispatch(lambda x: 0)
    read.register(int, lambda x: BOX["rate"])
    return lambda: read(1), functools.partial(patch.setitem, BOX, "rate")


@way
def level_of_a_logger(path, patch):
    logger = logging.getLogger("jit.level")
    return lambda: 1 + logger.isEnabledFor(5), lambda value: logger.setLevel(1 if value > 1 else 50)


@way
def state_of_a_generator(path, patch):
    bits = numpy.random.PCG64()
    return lambda: bits.state["uinteger"], lambda v: setattr(bits, "state", bits.state | {"uinteger": int(v)})


@way
def slider(path, patch):
    widgets, figure = (pytest.importorskip(f"matplotlib.{name}") for name in ("widgets", "figure"))
    slider = widgets.Slider(figure.Figure().add_subplot(), "rate", 0, 9)
    return lambda: slider.val, slider.set_val


@way
def plot_settings(path, patch):
    matplotlib = pytest.importorskip("matplotlib")
    return lambda: matplotlib.rcParams["font.size"], functools.partial(patch.setitem, matplotlib.rcParams, "font.size")


@way
def table_in_a_file(path, patch):
    pandas = pytest.importorskip("pandas")
    return lambda: pandas.read_csv(path)["rate"][0], lambda value: path.write_text(f"rate\n{value}")


for _size in (None, 2):

    def cached_settings(path, patch, size=_size):
        settings = functools.lru_cache(size)(lambda: {})
        return lambda: settings()["rate"], lambda value: settings().update(rate=value)

    def cleared_cache(path, patch, size=_size):
        rate = functools.lru_cache(size)(lambda: BOX["rate"])
        return rate, lambda value: (patch.setitem(BOX, "rate", value), rate.cache_clear(), rate())

    WAYS |= {f"cached_settings_{_size}": cached_settings, f"cleared_cache_{_size}": cleared_cache}


@pytest.mark.parametrize("name", WAYS)
def test_no_answer_is_stale(name, tmp_path, monkeypatch):
    read, change = WAYS[name](tmp_path / "rate.npy", monkeypatch)
    jitted = minipy.jit(lambda: read())
    with numpy.printoptions():
        for rate in (1.0, 1.0, 2.0, 2.0, 1.0):
            change(rate)
            assert jitted() == rate, jitted.explain()


def in_a_thread():
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(float, 1).result()


@pytest.mark.parametrize(
    ("call", "named"),
    [
        (lambda: time.time(), "time.time"),
        (lambda: time.perf_counter_ns(), "time.perf_counter_ns"),
        (lambda: time.sleep(0), "time.sleep"),
        (functools.partial(time.monotonic), "calls"),
        (lambda: datetime.datetime.now(), "datetime.now"),
        (lambda: datetime.date.today(), "datetime.today"),
        (lambda: numpy.datetime64("now"), "datetime64"),
        (lambda: uuid.uuid4(), "uuid.uuid4"),
        (lambda: os.urandom(1), "os.urandom"),
        (lambda: os.getpid(), "os.getpid"),
        (lambda: int.__subclasses__(), "__subclasses__"),
        (lambda: secrets.randbelow(5), "secrets.randbelow"),
        (lambda: random.SystemRandom().random(), "does not record"),
        (lambda: numpy.random.SeedSequence(), "does not record"),
        (lambda: numpy.random.get_state(), "does not record"),
        (lambda: threading.get_ident(), "get_ident"),
        (lambda: sys.getrecursionlimit(), "sys.getrecursionlimit"),
        (lambda: gc.get_count(), "gc.get_count"),
        (lambda: id(BOX), "`id`"),
        (lambda: print(end=""), "`print`"),
        (lambda: list(map(print, [""])), "`print`"),
        (lambda: sys.stderr.write(""), "write"),
        (lambda: logging.getLogger(__name__).critical(""), "logging"),
        (in_a_thread, "concurrent"),
    ],
)
def test_the_call_and_its_line_are_named(call, named):
    jitted = check(lambda x: (call(), x * 2)[1], vectors(), because=named)
    assert named == "calls" or re.search(r"test_jit_audit.py:\d+", jitted.explain())


@pytest.mark.parametrize("draw", ["Sobol", "LatinHypercube", "torch"])
def test_generators_of_other_libraries(draw):
    if draw == "torch":
        torch = pytest.importorskip("torch")
        jitted = minipy.jit(lambda x: x * torch.rand(2).numpy())
    else:
        engine = getattr(pytest.importorskip("scipy.stats").qmc, draw)
        jitted = minipy.jit(lambda x: x * engine(2).random(1)[0])
    assert len({jitted(np.ones(2)).tobytes() for _ in range(3)}) == 3


OWN = numpy.random.RandomState(0)


@pytest.mark.parametrize(
    ("seeded", "draw"),
    [
        (lambda: numpy.random.seed(3), numpy.random.rand),
        (lambda seed=numpy.random.seed: seed(3), numpy.random.rand),
        (lambda: OWN.seed(3), OWN.rand),
        (lambda: random.seed(3), random.random),
    ],
)
def test_seeding_happens_in_each_call(seeded, draw):
    jitted = minipy.jit(lambda: seeded())
    seeded()
    assert len({(jitted(), draw()) for _ in range(3)}) == 1


def test_output_happens_in_each_call(tmp_path, capsys, caplog):
    logger = logging.getLogger("jit.output")
    with open(tmp_path / "losses", "w") as file, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for show in (print, file.write, logger.error, warnings.warn):
            jitted = minipy.jit(lambda x, show=show: show(f"{x.sum()} "))
            for k in range(3):
                jitted(np.full(2, k))
    for shown in (capsys.readouterr().out, (tmp_path / "losses").read_text(), "".join(caplog.messages)):
        assert shown.split() == ["0", "2", "4"]
    assert [str(w.message) for w in caught if w.category is not minipy.JitWarning] == ["0 ", "2 ", "4 "]


def test_arrays_are_saved_in_each_call(tmp_path):
    path = str(tmp_path / "saved.npy")
    jitted = minipy.jit(lambda: np.save(path, np.ones(2)))
    for _ in range(3):
        jitted()
        os.remove(path)


def test_logging_compiles_while_it_is_off(caplog):
    logger = logging.getLogger("jit.quiet")
    logger.setLevel(logging.INFO)
    jitted = check(lambda x: (logger.debug("at %s", x), x * 2)[1], vectors())
    logger.setLevel(logging.DEBUG)
    jitted(vector(0)), jitted(vector(0))
    assert len(caplog.messages) == 2


@pytest.mark.parametrize("size", [None, 4])
def test_buffer_from_a_cached_function(size):
    total = functools.lru_cache(size)(lambda n: np.zeros(n))
    jitted = minipy.jit(lambda x: np.add(total(2), x, out=total(2)))
    for _ in range(4):
        jitted(np.ones(2))
    assert_same(total(2), np.full(2, 4.0))
    assert counts(jitted) == (2, 2, 1)


@pytest.mark.parametrize("forward", [False, True])
def test_derivative_rules_are_state(forward):
    schedule, same = {"strength": 1.0}, primitive(lambda x: x * 1)
    if forward:
        defjvp(same, lambda g, ans, x: -schedule["strength"] * g)
    else:
        defvjp(same, lambda ans, x: lambda g: -schedule["strength"] * g)
    jitted = minipy.jit(minipy.grad(lambda x: np.sum(same(x))))
    for schedule["strength"] in (1.0, 1.0, 0.5, 0.5):
        assert_same(jitted(np.ones(2)), np.full(2, -schedule["strength"]))
    assert_ran(jitted, traces=2)
    defvjp(same, lambda ans, x: lambda g: 7 * g)
    assert_same(jitted(np.ones(2)), np.full(2, 7.0))


@pytest.mark.parametrize("module", [np, numpy])
def test_identity_of_arguments(module):
    jitted, x = minipy.jit(lambda a, b: a is b), module.ones(2)
    pair = [x]
    for _ in range(2):
        assert [jitted(x, x), jitted(x, x[:]), jitted(pair, pair), jitted(pair, [x])] == [True, False, True, False]


@pytest.mark.parametrize(("default", "equal"), [(0.25, float("0.25")), ({"rate": 0.5}, {"rate": 0.5})])
def test_identity_with_a_default(default, equal):
    jitted = minipy.jit(lambda x: x is default)
    assert [jitted(x) for x in (equal, default, equal, default)] == [False, True, False, True]


KINDS = (float, int, complex, numpy.generic, numpy.floating, numpy.integer, np.float32, np.float64, numpy.bool_)
KINDS += (numbers.Number, numbers.Real, numbers.Integral, numpy.ndarray)


@pytest.mark.parametrize("dtype", ["float64", "float32", "complex128", "int64", "bool"])
def test_isinstance_of_traced_and_tracked_scalars(dtype):
    kinds = lambda s: [*(isinstance(s, kind) for kind in KINDS), numpy.isscalar(s), np.isscalar(s)]
    expected, jitted = kinds(numpy.ones(2, dtype)[0]), minipy.jit(lambda x: kinds(x[0]))
    assert [jitted(np.ones(2, dtype)) for _ in range(2)] == [expected] * 2
    if dtype[0] in "fc":
        seen = []
        minipy.grad(lambda x: (seen.append(kinds(x[0])), abs(x))[1])(np.ones(2, dtype))
        assert seen == [expected]


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
@pytest.mark.parametrize("bounds", [(-200, 100), (5, 1000), (-300, 300)])
def test_clip_with_a_bound_outside_the_dtype(dtype, bounds):
    check(lambda x: np.clip(x, *bounds), [(np.array([0, 90, 127], dtype),)] * 3)


class Annotated:
    rate: float = 2.0
    Pair = collections.namedtuple("Pair", "a b")

    def __init__(self, by: float | str = 1.0) -> None:
        self.by = self.parse(by) if isinstance(by, str) else by

    def parse(self, text: str) -> float:
        return eval(text)


@dataclasses.dataclass(frozen=True)
class Settings:
    rate: float = 2.0
    batches: object = None


UNUSED = types.SimpleNamespace(
    rate=2.0, batches=itertools.count(), text=io.StringIO(), pool=ThreadPoolExecutor(1), things=numpy.array([None])
)
SETTINGS, LOCK, PATTERN = Settings(batches=iter([])), threading.Lock(), re.compile(r"\d")


def never(x):
    if x[0] > 100 and "warned" not in globals():
        print(time.time(), next(UNUSED.batches), UNUSED.text.read(), UNUSED.pool, UNUSED.things, numpy.random.rand())
    return x * UNUSED.rate


FOLDER = pathlib.Path("a/b")


def in_memory(x):
    text = io.StringIO()
    text.write("1 2 3 4")
    return x * numpy.loadtxt(io.StringIO(text.getvalue()))


def guarded(x):
    with LOCK, warnings.catch_warnings(), numpy.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        return x * 2


@pytest.mark.parametrize(
    "function",
    [
        never,
        guarded,
        in_memory,
        lambda x: x * len(str(FOLDER / "c")) * len(os.path.join(FOLDER.name, "d")),
        lambda x: x * Annotated(2.0).by * Annotated.rate * Annotated.Pair(1, 2)._replace(a=3).a,
        lambda x: x * dataclasses.replace(SETTINGS, rate=3.0).rate,
        lambda x: x * math.gamma(2.5) * functools.reduce(operator.mul, sorted([2, 1])) * sys.float_info.epsilon,
        lambda x: x * int(PATTERN.search("a2").group()) * len(re.split(",", "a,b")),
        lambda x: x * numpy.linalg.inv(numpy.diag(numpy.linspace(1, 2, 4))).sum() * numpy.finfo(float).eps,
        lambda x: x * numpy.random.default_rng(0).normal(size=4),
        lambda x: x * datetime.timedelta(hours=1).total_seconds() * collections.Counter("aab")["a"],
        lambda x: x * len(os.getenv("JIT_UNSET", "ab")) * len(os.environ.get("JIT_UNSET", "ab")),
    ],
)
def test_what_is_pure_or_never_runs_compiles(function):
    check(function, vectors())


def test_profilers_go_on():
    seen = []
    hook = lambda frame, event, value: seen.append(frame.f_code.co_name)
    sys.setprofile(hook)
    try:
        minipy.jit(never)(vector(0))
        assert sys.getprofile() is hook
    finally:
        sys.setprofile(None)
    assert "never" in seen
    with cProfile.Profile() as profile:
        check(lambda x: x * time.time() * 0, vectors(), because="time.time")
        guarded(vector(0))
    assert guarded.__code__ in [entry.code for entry in profile.getstats()]


def test_the_text_of_an_exception_is_state():
    error = ValueError("a")
    jitted = minipy.jit(lambda x: x * len(str(error)))
    for text in ("a", "a", "abc"):
        error.args = (text,)
        assert jitted(np.ones(1)) == len(text)


def test_a_message_that_is_never_raised_does_not_guard_a_whole_namespace():
    run = types.SimpleNamespace(rate=2.0, history=[])

    def f(x):
        if x.shape != x.T.shape:
            raise ValueError(f"{x.shape} in {run}")
        return x * run.rate

    jitted = minipy.jit(f)
    for seed in range(3):
        run.history.append(jitted(vector(seed)))
    assert_ran(jitted)


class Gain:
    rate = 2.0

    def get(self):
        return self.rate


@pytest.mark.parametrize(
    ("make", "refer", "read", "compiles"),
    [
        (Gain, weakref.ref, lambda x: x.rate, True),
        (Gain, lambda x: weakref.WeakMethod(x.get), lambda method: method(), True),
        (lambda: np.array(2.0), weakref.ref, lambda x: x, False),
        (lambda: numpy.array(2.0), weakref.ref, lambda x: x, False),
        (lambda: lambda: 2.0, weakref.ref, lambda f: f(), False),
    ],
)
def test_the_target_of_a_weak_reference_may_die(make, refer, read, compiles):
    target = make()
    reference = refer(target)
    jitted = minipy.jit(lambda x: x * (1.0 if reference() is None else read(reference())))
    assert [jitted(np.ones(1)) for _ in range(3)] == [2, 2, 2]
    assert bool(jitted.counts.compiled) == compiles
    del target
    gc.collect()
    assert reference() is None and jitted(np.ones(1)) == 1


def test_code_is_not_taken_for_its_namesake(monkeypatch):
    class Walked:
        def __reduce__(self):
            return float, (1.0,)

    def __reduce__(x):
        return float, (BOX["rate"],)

    walked = Walked()
    monkeypatch.setitem(copyreg.dispatch_table, Gain, __reduce__)  # a table that no walk reads
    jitted = minipy.jit(lambda x: x * copy.copy(walked) * copy.copy(Gain()))
    for rate in (1.0, 1.0, 2.0):
        monkeypatch.setitem(BOX, "rate", rate)
        assert jitted(np.ones(1)) == rate


@pytest.mark.parametrize("module", [numpy, np])
@pytest.mark.parametrize("restores", [True, False])
def test_error_modes_compile_if_they_are_put_back(module, restores):
    def f(x):
        old = module.seterr(invalid="ignore")
        y = np.sqrt(x)
        if restores:
            module.seterr(**old)
        return y

    jitted = minipy.jit(f)
    for _ in range(3):
        with numpy.errstate(invalid="warn"):
            assert jitted(np.full(1, 4.0)) == 2
            assert numpy.geterr()["invalid"] == ("warn" if restores else "ignore")
    assert jitted.counts.compiled == 2 * restores
