"""Which of the libraries' functions and objects a program can do without: the tables behind the audit."""

import builtins
import io
import struct
import types

import numpy

PURE_MODULES = frozenset(
    """builtins math cmath operator itertools functools collections collections.abc collections_abc contextlib copy
    copyreg dataclasses typing types enum abc py_abc numbers fractions statistics heapq bisect string textwrap re sre
    json struct array keyword reprlib unicodedata codecs encodings colorsys graphlib weakref weakrefset contextvars
    annotationlib inspect argparse hashlib blake2 binascii base64 zlib pickle calendar configparser pathlib posixpath
    ntpath genericpath typing_extensions""".split()
)
"""Modules of the standard library whose functions depend on their arguments alone, `_IMPURE` apart."""

NUMERICAL = frozenset({"numpy", "scipy", "pandas", "sklearn"})
"""Packages that count as pure for as long as the audit sees them touch no file, clock or source of entropy."""

_IMPURE = frozenset(
    """builtins.print builtins.input builtins.open builtins.eval builtins.exec builtins.globals builtins.id
    builtins.breakpoint builtins.__import__ contextvars.copy_context contextvars.set weakref.getweakrefcount
    inspect.stack inspect.currentframe argparse.parse_args argparse.parse_known_args contextlib.chdir
    builtins.__subclasses__ inspect.getmodule argparse.__repr__ argparse.__eq__
    numpy.fromfile numpy.tofile numpy.set_printoptions numpy.get_printoptions numpy.seterrcall
    numpy.geterr pandas.now pandas.today pandas.utcnow pandas.set_option pandas.get_option
    pathlib.home pathlib.expanduser posixpath.expanduser posixpath.expandvars ntpath.expanduser
    ntpath.expandvars""".split()
)
_PURE = frozenset(
    """os.getenv os.fspath posix.fspath nt.fspath posix._path_normpath posix._path_splitroot_ex os.__getitem__
    sys.exc_info sys.exception sys.intern warnings.__init__ warnings.__enter__ warnings.__exit__ warnings.simplefilter
    warnings.filterwarnings thread.acquire thread.release thread.__enter__ thread.__exit__ thread.allocate_lock
    threading.RLock datetime.total_seconds datetime.weekday datetime.toordinal datetime.isoformat logging.debug
    logging.info logging.warning logging.error logging.log logging.isEnabledFor logging.getLogger""".split()
)
_OUTSIDE = frozenset("posix nt io time random secrets socket select mmap subprocess concurrent multiprocessing".split())
_OUTSIDE_NAMES = frozenset(
    """builtins.print builtins.input threading.start datetime.now datetime.today datetime.utcnow numpy.fromfile
    numpy.tofile logging._log""".split()
)
_CONSTANT_TYPES = frozenset(
    """date datetime time timedelta timezone ZoneInfo Decimal Pattern Struct itemgetter attrgetter methodcaller
    _tuplegetter _abc_data GenericAlias UnionType Union TypeVar code lock RLock _local getset_descriptor
    member_descriptor wrapper_descriptor method_descriptor classmethod_descriptor""".split()
)
_BARS = ("tqdm", "trange", "tqdm_asyncio", "tqdm_notebook", "tnrange")
_POINTER = struct.calcsize("P")

IN_MEMORY = (io.StringIO, io.BytesIO)
"""Files that a call may make and use. One that outlives the call is an unknown object in its state."""
RESEEDING = ("seed", "set_state", "get_state", "state", "spawn", "jumped")
"""Uses of a generator that need not leave it in another state, so that watching the state does not show them."""
GLOBAL_GENERATOR = numpy.random.mtrand._rand


def home_of(module: object) -> str:
    """Return the package of a module's name, counting an accelerator such as `_operator` as its front."""
    return str(module).partition(".")[0].removeprefix("_py_").lstrip("_")


def name_in_c(function: object) -> tuple[str, str]:
    """Return the package and the name of a function or a method that is written in C."""
    name, owner = getattr(function, "__name__", ""), getattr(function, "__self__", None)
    module = getattr(function, "__module__", None)
    if type(owner) in IN_MEMORY:
        module = "builtins"
    elif owner is not None and not isinstance(owner, types.ModuleType):
        kinds = (*(owner.__mro__ if isinstance(owner, type) else ()), *type(owner).__mro__)
        inherited = (kind for kind in kinds if name in vars(kind))
        module = next((k for k in inherited if not isinstance(vars(k)[name], types.FunctionType)), kinds[0]).__module__
    elif module is None:
        module = getattr(owner, "__name__", "numpy" if vars(numpy).get(name) is function else "")
    return "builtins" if function is builtins.open else home_of(module), name


def is_pure(package: str, name: str) -> bool:
    """Tell whether the user's code may call a library's function, and a program leave that call out."""
    if package in PURE_MODULES or package in NUMERICAL or package == "minipy":
        return f"{package}.{name}" not in _IMPURE
    return f"{package}.{name}" in _PURE


def is_pure_in_c(function: object) -> bool:
    """Like `is_pure`, for a function or a bound method that is written in C."""
    package, name = name_in_c(function)
    owner = getattr(function, "__self__", None)
    if package == "torch" and hasattr(type(owner), "__array__"):  # a tensor's contents are guarded
        return not name.endswith("_") and name not in ("bernoulli", "multinomial", "backward", "data_ptr")
    if owner is GLOBAL_GENERATOR or (name != "default_rng" and vars(numpy.random).get(name) is function):
        return False
    if isinstance(owner, (numpy.random.RandomState, numpy.random.Generator, numpy.random.SeedSequence)):
        return name not in RESEEDING
    return is_pure(package, name)


def is_draw(function: object) -> bool:
    """Tell whether a function is a draw from one of NumPy's generators, which rewritten code has recorded."""
    owner, name = getattr(function, "__self__", None), getattr(function, "__name__", "")
    is_plain = type(owner) in (numpy.random.RandomState, numpy.random.Generator)
    return is_plain and name[0] != "_" and name not in (*RESEEDING, "shuffle", "bytes")


def is_progress_bar(x: object) -> bool:
    """Tell whether `x` is tqdm's own `tqdm` or `trange`, in any of its styles."""
    modules = ("tqdm.std", "tqdm.auto", "tqdm.asyncio", "tqdm.notebook")
    return isinstance(x, (type, types.FunctionType)) and x.__module__ in modules and x.__name__ in _BARS


def reaches_outside(package: str, name: str) -> bool:
    """Tell whether a call that a pure library makes touches a file, a clock, a thread or a source of entropy."""
    full = f"{package}.{name}"
    return full in _OUTSIDE_NAMES or full == "builtins.open" or (package in _OUTSIDE and full not in _PURE)


def slots_of(kind: type) -> list[str]:
    """Return the names of the slots of a class and its bases. Those of the compiled core have another descriptor."""
    return [
        name
        for base in kind.__mro__
        if "__slots__" in vars(base)
        for name, member in vars(base).items()
        if type(member) is types.MemberDescriptorType
        or (type(member) is types.GetSetDescriptorType and name in base.__slots__ and name[:2] != "__")  # type: ignore[attr-defined]
    ]


def hides_state(kind: type) -> bool:
    """Tell whether an instance has fields in C, which neither its `__dict__` nor its slots show."""
    if issubclass(kind, (int, float, complex, str, bytes, BaseException)) or home_of(kind.__module__) in NUMERICAL:
        return False
    if any(base.__name__ in _CONSTANT_TYPES and base.__flags__ & _IMMUTABLE_TYPE for base in kind.__mro__):
        return False
    if home_of(kind.__module__) == "minipy" and kind.__flags__ & _IMMUTABLE_TYPE:  # compiled from a class with slots
        return False
    shown = len(slots_of(kind)) + (kind.__dictoffset__ > 0) + (kind.__weakrefoffset__ > 0)
    return kind.__basicsize__ > object.__basicsize__ + shown * _POINTER


_IMMUTABLE_TYPE = 1 << 8  # a flag that no class written in Python has
