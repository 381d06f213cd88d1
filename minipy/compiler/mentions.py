"""What code may reach, read from its bytecode; and whose code is worth reading."""

import dis
import functools
import os
import re
import sys
import types
from typing import Any, NamedTuple

_LIBRARIES = frozenset(
    "minipy numpy scipy mxnet cupy cupyx torch jax pandas sklearn matplotlib pytest _pytest tqdm IPython".split()
)
_PLAIN_BASES = ("builtins", "abc", "typing", "types", "argparse", "enum")
_STANDARD = os.path.dirname(os.__file__)
_GLOBAL_ACCESS = frozenset({"LOAD_GLOBAL", "STORE_GLOBAL", "DELETE_GLOBAL", "LOAD_NAME"})
_PRINTERS = frozenset("print pprint write warn log debug info warning error set_description set_postfix".split())
_USES_A_VALUE = ("STORE_", "RETURN_", "YIELD_", "JUMP", "POP_JUMP", "FOR_ITER")


class Mentions(NamedTuple):
    """The names in a function and in the functions that it defines."""

    globals: tuple[str, ...]
    imports: tuple[str, ...]  # with a leading dot for each level of a relative import
    attributes: frozenset[str]  # every name that may be an attribute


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
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            inner = mentions(constant)
            named += inner.globals
            imports += inner.imports
            attributes |= inner.attributes
        elif isinstance(constant, str) and "format" in code.co_names:
            attributes.update(re.findall(r"\.(\w+)", constant))  # as in "{0.rate}".format(config)
    return Mentions(tuple(dict.fromkeys(named)), tuple(dict.fromkeys(imports)), frozenset(attributes))


def is_printing() -> bool:
    """Tell whether the user's code seems to be in a statement like `print(...)`, whose value is dropped."""
    frame = sys._getframe(1)
    while frame.f_back is not None and is_library(str(frame.f_globals.get("__name__")).partition(".")[0]):
        frame = frame.f_back
    return _drops_its_value(frame.f_code, frame.f_lasti)


@functools.lru_cache(maxsize=1024)
def _drops_its_value(code: types.CodeType, offset: int) -> bool:
    later = (i.opname for i in dis.get_instructions(code) if i.offset > offset)
    ending = next((name for name in later if name == "POP_TOP" or name.startswith(_USES_A_VALUE)), None)
    return ending == "POP_TOP" and not _PRINTERS.isdisjoint(code.co_names)


def package_of(x: Any) -> str:
    """Return the top-level package of a module, a class or a function."""
    name = x.__name__ if isinstance(x, types.ModuleType) else getattr(x, "__module__", None)
    return name.partition(".")[0] if isinstance(name, str) else ""


def is_library(package: str) -> bool:
    """Tell whether a package's globals and classes are taken not to change, so that its code is not read."""
    if package in sys.stdlib_module_names:  # a user's module may have such a name too
        return (getattr(sys.modules.get(package), "__file__", None) or _STANDARD).startswith(_STANDARD)
    return package in _LIBRARIES


def has_unread_methods(kind: type) -> bool:
    """Tell whether a class has methods from a library, which may use any attribute without our seeing its name."""
    return any(is_library(package_of(base)) and base.__module__ not in _PLAIN_BASES for base in kind.__mro__)


@functools.lru_cache(maxsize=1024)
def names_in_methods(kind: type) -> frozenset[str]:
    """Return the names in a class's own methods: what a library's object may use of the user's objects."""
    methods = [member for member in vars(kind).values() if isinstance(member, types.FunctionType)]
    return frozenset(name for method in methods for name in method.__code__.co_names)
