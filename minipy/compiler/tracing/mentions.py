"""What code may reach, read from its bytecode; and whose code is worth reading."""

import dis
import functools
import os
import re
import sys
import types
from collections.abc import Iterable
from typing import NamedTuple

from minipy.basics.adoption import ADOPTED
from minipy.compiler.tracing.purity import NUMERICAL, PURE_MODULES, home_of

ANY_ATTRIBUTE = frozenset(
    """getattr setattr hasattr vars __dict__ attrgetter methodcaller deepcopy __getattribute__ getmembers dumps
    __match_args__ __reduce__ __reduce_ex__ __getstate__ dir __dir__""".split()
)
"""Names with which code can read an attribute that it does not name."""

SHOWS, EQUATES = "__repr__", "__eq__"
"""Names that stand for code which may turn an object into text, or compare two. C may then read every attribute."""

SINK_HOOK = "text_sink"
"""What a rewritten function asks about a `print` that it is about to call."""

STORES_ITEMS = "[]"
"""The name that stands for code which may change a list or a dict."""

_MUTATORS = frozenset(
    """append appendleft extend insert pop popleft popitem remove clear update setdefault sort reverse move_to_end
    setitem __setitem__ heappush heappop""".split()
)
_LIBRARIES = frozenset(
    """minipy numpy scipy mxnet cupy cupyx torch jax pandas sklearn matplotlib pytest _pytest tqdm IPython
    typing_extensions""".split()
)
_PLAIN_BASES = ("builtins", "abc", "typing", "types", "argparse", "enum")
_STANDARD = os.path.dirname(os.__file__)
_GLOBAL_ACCESS = frozenset({"LOAD_GLOBAL", "STORE_GLOBAL", "DELETE_GLOBAL", "LOAD_NAME"})
_ATTRIBUTE_READS = frozenset({"LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR", "IMPORT_FROM"})
_READS = _ATTRIBUTE_READS | {"LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF", "LOAD_CLASSDEREF", "LOAD_FROM_DICT_OR_DEREF"}
_USES_A_VALUE = ("STORE_", "RETURN_", "YIELD_", "JUMP", "POP_JUMP", "FOR_ITER")
_MAKE_TEXT = frozenset("repr str ascii format format_map vformat saferepr __str__ __format__".split())
_COMPARE = frozenset("eq ne __ne__ index count contains".split())
_CONVERSION = re.compile(r"%(\(\w*\))?[-\d.]*[sra]")


class Mentions(NamedTuple):
    """The names in a function and in the functions that it defines."""

    globals: tuple[str, ...]
    imports: tuple[str, ...]  # with a leading dot for each level of a relative import
    attributes: frozenset[str]  # every name that may be an attribute
    chains: frozenset[tuple[str, ...]]  # a variable and the attributes that follow it, as in `numpy.random.seed`
    compares_identity: bool  # whether it has an `is` between two things that are not constants
    compared: frozenset[str]  # the names beside such an `is`
    codes: tuple[types.CodeType, ...]
    stores: frozenset[str]  # the attributes, globals and enclosed variables that it binds or deletes


@functools.lru_cache(maxsize=4096)
def mentions(code: types.CodeType) -> Mentions:
    """Return the names in `code`."""
    instructions = [i for i in dis.get_instructions(code) if i.opname != "EXTENDED_ARG"]
    named = [i.argval for i in instructions if i.opname in _GLOBAL_ACCESS]
    # The two instructions before an import load its level and its list of names.
    imports = [
        "." * instructions[k - 2].argval + i.argval for k, i in enumerate(instructions) if i.opname == "IMPORT_NAME"
    ]
    attributes = set(code.co_names)
    chains: set[tuple[str, ...]] = set()
    chain: tuple[str, ...] = ()
    compared: set[str] = set()
    compares_identity, codes = False, [code]
    binding = [i for i in instructions if i.opname.startswith(("STORE_", "DELETE_")) and "FAST" not in i.opname]
    stores = {i.argval if isinstance(i.argval, str) else STORES_ITEMS for i in binding}
    if not _MUTATORS.isdisjoint(code.co_names) or any(i.argrepr in ("+=", "|=") for i in instructions):
        stores.add(STORES_ITEMS)
    for k, i in enumerate(instructions):
        before = instructions[k - 1]
        if i.opname in _ATTRIBUTE_READS and chain:
            chains.add(chain := (*chain, i.argval))
        elif i.opname == "IMPORT_NAME":
            chain = tuple(i.argval.split("."))
        else:
            chain = (i.argval,) if i.opname in _READS or (imports and i.opname.startswith("LOAD_FAST")) else ()
        if i.opname == "MATCH_CLASS":  # the names of its keywords are the constant before it
            attributes.update(before.argval, ["__match_args__"] * bool(i.arg))
        if _may_show(i) and _text_is_used(code, instructions[k:]):
            attributes.add(SHOWS)
        if _may_equate(i, before):
            attributes.add(EQUATES)
        if i.opname == "IS_OP" and before.opname != "LOAD_CONST":
            compares_identity = True
            compared.update(near.argval for near in instructions[max(k - 3, 0) : k] if near.opname in _READS)
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            inner = mentions(constant)
            named += inner.globals
            imports += inner.imports
            attributes |= inner.attributes
            chains |= inner.chains
            compares_identity |= inner.compares_identity
            compared |= inner.compared
            codes += inner.codes
            stores |= inner.stores
        elif isinstance(constant, str) and not {"format", "format_map", "vformat"}.isdisjoint(code.co_names):
            attributes.update(re.findall(r"\.(\w+)", constant))  # as in "{0.rate}".format(config)
    unique = tuple(dict.fromkeys(named)), tuple(dict.fromkeys(imports))
    return Mentions(
        *unique,
        frozenset(attributes),
        frozenset(chains),
        compares_identity,
        frozenset(compared),
        tuple(codes),
        frozenset(stores),
    )


def is_template(value: object) -> bool:
    """Tell whether `value % x` would show `x`, whatever its type."""
    return type(value) is str and _CONVERSION.search(value) is not None


def _may_show(i: dis.Instruction) -> bool:
    if i.opname == "FORMAT_VALUE":  # only numbers and strings take a format, unless they are converted first
        return bool(i.argval[0]) or not i.argval[1]
    if i.opname in _READS:
        return i.argval in _MAKE_TEXT
    return i.opname in ("FORMAT_SIMPLE", "CONVERT_VALUE") or (i.opname == "LOAD_CONST" and is_template(i.argval))


def _may_equate(i: dis.Instruction, before: dis.Instruction) -> bool:
    if i.opname == "CONTAINS_OP" or (i.opname == "COMPARE_OP" and i.argval in ("==", "!=")):
        return before.opname not in ("LOAD_CONST", "LOAD_SMALL_INT")
    return i.opname in _READS and i.argval in _COMPARE


def _text_is_used(code: types.CodeType, rest: Iterable[dis.Instruction]) -> bool:
    """Tell whether a statement does more than raise, which keeps a call eager unless a handler reads the message."""
    return _ending(rest) != "RAISE_VARARGS" or bool(code.co_exceptiontable)


def _ending(rest: Iterable[dis.Instruction]) -> str | None:
    """Return the instruction that disposes of the value which the first of `rest` helps to make."""
    names = (i.opname for i in rest)
    return next((name for name in names if name.startswith(("POP_TOP", "RAISE_VARARGS", *_USES_A_VALUE))), None)


@functools.lru_cache(maxsize=4096)
def names_by_offset(code: types.CodeType) -> dict[int, str]:
    """Return the global, enclosed variable or attribute that each instruction reads."""
    names: dict[int, str] = {}
    offsets = []
    last = None
    for i in dis.get_instructions(code):
        offsets.append(i.offset)  # Python may report an instruction at its prefix
        is_judged_by_its_call = i.argval == "print" and last == SINK_HOOK
        last = i.argval if i.opname in _READS else last
        if (i.opname in _READS and not is_judged_by_its_call) or i.opname == "MATCH_CLASS":
            names |= dict.fromkeys(offsets, "__match_args__" if i.opname == "MATCH_CLASS" else i.argval)
        if i.opname != "EXTENDED_ARG":
            offsets = []
    return names


CodeIdentity = tuple[str, str, int]


def identity_of(code: types.CodeType) -> CodeIdentity:
    """Return what the audit knows a function by. A rewritten copy of the function must have the same."""
    return code.co_filename, code.co_name, code.co_firstlineno


def package_of(x: object) -> str:
    """Return the top-level package of a module, a class or a function."""
    name = x.__name__ if isinstance(x, types.ModuleType) else getattr(x, "__module__", None)
    return name.partition(".")[0] if isinstance(name, str) else ""


def is_library(package: str) -> bool:
    """Tell whether a package's globals and classes are taken not to change, so that its code is not read."""
    if package in ADOPTED:
        return False
    if package in sys.stdlib_module_names:  # a user's module may have such a name too
        return (getattr(sys.modules.get(package), "__file__", None) or _STANDARD).startswith(_STANDARD)
    return package in _LIBRARIES


def has_unread_methods(kind: type) -> bool:
    """Tell whether a class has pure methods from a library, which may use any attribute without our seeing its name.

    A call of any other library's method keeps the call eager.
    """
    return any(_is_trusted(base) and base.__module__ not in _PLAIN_BASES for base in kind.__mro__)


def is_foreign(x: object) -> bool:
    """Tell whether a module, a class or a function is from a library that is neither read nor known to be pure."""
    return is_library(package_of(x)) and not _is_trusted(x)


def _is_trusted(x: object) -> bool:
    package = package_of(x)
    return is_library(package) and (package == "minipy" or package in NUMERICAL or home_of(package) in PURE_MODULES)


@functools.lru_cache(maxsize=1024)
def names_in_methods(kind: type) -> frozenset[str]:
    """Return the names in a class's own methods: what a library's object may use of the user's objects."""
    methods = [member for member in vars(kind).values() if isinstance(member, types.FunctionType)]
    return frozenset(name for method in methods for name in method.__code__.co_names)
