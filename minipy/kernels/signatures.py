"""The kernels that a source declares: their names, template types and parameters."""

import re
from typing import NamedTuple

import numpy

from minipy.kernels.source import Source, code_only
from minipy.native.toolchain import BuildError

CPP_NAMES = {
    **{numpy.dtype(f"{sign}int{bits}"): f"{sign}int{bits}_t" for sign in ("", "u") for bits in (8, 16, 32, 64)},
    numpy.dtype("float32"): "float",
    numpy.dtype("float64"): "double",
    numpy.dtype("bool"): "bool",
}
"""The dtypes that kernels take."""

_SIGNED = {"short": "h", "int": "i", "long": "l", "long long": "q"}
_DTYPES: dict[str, numpy.dtype] = {
    **{name: dtype for dtype, name in CPP_NAMES.items()},
    **{name: numpy.dtype(code) for name, code in _SIGNED.items()},
    **{f"unsigned {name}": numpy.dtype(code.upper()) for name, code in _SIGNED.items()},
    **{"signed char": numpy.dtype("b"), "unsigned char": numpy.dtype("B"), "unsigned": numpy.dtype("I")},
    "size_t": numpy.dtype("uintp"),
}
_DIRECTIVE = re.compile(r"^[ \t]*#(?:\\\n|[^\n])*", re.MULTILINE)
_KERNEL = re.compile(r"(?:\btemplate\s*<([^<>]*)>\s*)?\bMINIPY_KERNEL\b(?:\s+void\s+(\w+)\s*\(([^()]*)\)\s*([{;]))?")
_PARAMETER = re.compile(r"([\w\s]+?)\s*(\*\s*(?:(?:const|__restrict__|__restrict)\s+)*|\s)(\w+)")


class Parameter(NamedTuple):
    """`type` is a dtype, or the name of a template type."""

    name: str
    type: numpy.dtype | str
    is_array: bool
    is_written: bool
    declared: str  # its C++ type


class Prototype(NamedTuple):
    """One kernel. It is `one_pass` if it touches arrays in a single `parfor` alone, and so needs no barrier."""

    name: str
    template: tuple[str, ...]
    parameters: tuple[Parameter, ...]
    one_pass: bool


def signatures(source: Source) -> list[Prototype]:
    """Return the kernels of a source, or raise `BuildError` for one that Python could not call."""
    code = _DIRECTIVE.sub(lambda found: " " * len(found[0]), code_only(source.text))
    kernels: dict[str, Prototype] = {}
    for found in _KERNEL.finditer(code):
        if found[4] == ";":
            continue
        try:
            kernel = _signature(found)
            if kernel.name in kernels and kernels[kernel.name][:3] != kernel[:3]:
                raise ValueError(f"two kernels are named {kernel.name}. Rename one, or write a template")
        except ValueError as error:
            raise BuildError(f"{source.place(found.end())}: error: {error}.") from None
        # Of a kernel that has several definitions, only the preprocessor knows which one counts.
        one_pass = kernel.name not in kernels and _is_one_pass(code[found.end() :], kernel.parameters)
        kernels[kernel.name] = kernel._replace(one_pass=one_pass)
    if not kernels:
        raise BuildError(f"{source.place(source.text.index(chr(10)) + 1)}: error: the source has no MINIPY_KERNEL.")
    return list(kernels.values())


def _signature(found: re.Match[str]) -> Prototype:
    if not found[2]:
        raise ValueError("a kernel is defined as `MINIPY_KERNEL void name(parameters) { ... }`")
    template = []
    for text in found[1].split(",") if found[1] is not None else ():
        if not (member := re.fullmatch(r"\s*(?:typename|class)\s+(\w+)\s*", text)):
            raise ValueError(f"a kernel's template takes only types, such as `typename T`, not `{text.strip()}`")
        template.append(member[1])
    texts = [] if found[3].strip() in ("", "void") else found[3].split(",")
    parameters = tuple(_parameter(text.strip(), template) for text in texts)
    for name in template:
        if name not in [p.type for p in parameters if isinstance(p.type, str)]:
            raise ValueError(f"no parameter of {found[2]} has the type {name}, so no call could choose it")
    return Prototype(found[2], tuple(template), parameters, False)


def _parameter(text: str, template: list[str]) -> Parameter:
    found = _PARAMETER.fullmatch(text.replace("std::", ""))
    words = found[1].split() if found else []
    base = " ".join(word for word in words if word != "const")
    if not found or found[3] in _DTYPES or not (base in template or base in _DTYPES):
        raise ValueError(
            f"the parameter `{text}` cannot be passed from Python. Write `T name`, `const T* name` or `T* name`, "
            "where T is a template type, bool, float, double or an integer type such as int64_t"
        )
    is_array = "*" in found[2]
    kind = base if base in template else _DTYPES[base]
    return Parameter(found[3], kind, is_array, is_array and "const" not in words, base + "*" * is_array)


def _is_one_pass(code: str, parameters: tuple[Parameter, ...]) -> bool:
    """Tell whether a body is declarations that name no array and then one `parfor`. `code` starts inside it."""
    head = re.match(r"(?:[^;{}\[]*;)*?\s*parfor\s*(\()[^;{}\[]*,\s*\[", code)
    if head is None:
        return False
    words = re.findall(r"\w+", head[0])
    if words.count("parfor") > 1 or any(p.is_array and p.name in words for p in parameters):
        return False
    depth = 0
    for bracket in re.compile(r"[()]").finditer(code, head.start(1)):
        depth += 1 if bracket[0] == "(" else -1
        if not depth:
            return re.match(r"\s*;\s*}", code[bracket.end() :]) is not None
    return False
