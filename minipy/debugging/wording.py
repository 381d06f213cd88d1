"""The error that tells where a NaN came from, in the words of the user's own code."""

import dis
import itertools
import linecache
from collections.abc import Iterator, Sequence
from types import FrameType

import numpy

from minipy.array.access import layout_of
from minipy.array.values import Stored, host
from minipy.basics.sites import Site
from minipy.debugging.origins import Origin

_INSTRUCTIONS = {
    "STORE_SUBSCR": "the write",
    "STORE_SLICE": "the write",
    "BINARY_SUBSCR": "the indexing",
    "BINARY_SLICE": "the indexing",
    "UNARY_NEGATIVE": "the operator -",
}
_ATTRIBUTES = ("LOAD_ATTR", "LOAD_METHOD")
_NAMES = ("LOAD_NAME", "LOAD_GLOBAL", "LOAD_DEREF", "LOAD_FAST")
_UNSPOKEN = ("", "fill", "write", "gather", "chain", "chain_over")  # steps whose names would tell a user nothing
_MOST_MEMBERS = 200


def _up_to(site: Site) -> list[dis.Instruction]:
    instructions = [x for x in dis.get_instructions(site.code) if x.offset <= site.offset]
    instructions = [x for x in instructions if x.opname not in ("EXTENDED_ARG", "PUSH_NULL", "KW_NAMES")]
    # The names of a call's keywords are loaded just before it, and claim the place of its function.
    keywords = {x.offset for x, then in itertools.pairwise(instructions) if then.opname == "CALL_KW"}
    return [x for x in instructions if x.offset not in keywords]


def _start(instruction: dis.Instruction) -> object:
    return instruction.positions and (instruction.positions.lineno, instruction.positions.col_offset)


def _callee(instructions: Sequence[dis.Instruction]) -> str:
    """Return the function of the last instruction, a call. Its expression starts where the call does."""
    call = instructions[-1]
    parts: list[str] = []
    for x in reversed(instructions):
        if _start(x) != _start(call) or x.positions == call.positions:
            if parts:
                break
        elif x.opname in _ATTRIBUTES:
            parts.append(f".{x.argval}")
        elif x.opname.startswith(_NAMES):
            name = x.argval[-1] if isinstance(x.argval, tuple) else x.argval  # some instructions load two names
            return "".join([name, *reversed(parts)]) if name.isidentifier() else ""
        elif parts:
            break
        else:
            inner = _callee(instructions[: instructions.index(x) + 1]) if "CALL" in x.opname else ""
            return inner and f"{inner}(...)"
    return f"the method {parts[0][1:]}" if parts else ""


def function_at(site: Site | None, step: str) -> str:
    """Return what the user called at a site, and the step within it that is meant if that has another name."""
    instructions = _up_to(site) if site else []
    name = ""
    if instructions:
        last = instructions[-1]
        if "CALL" in last.opname:
            name = _callee(instructions)
        elif last.opname == "BINARY_OP":
            name = "the indexing" if last.argrepr == "[]" else f"the operator {last.argrepr}"
        else:
            name = _INSTRUCTIONS.get(last.opname, "")
    if not name or step in _UNSPOKEN or step.rpartition(".")[2] == name.replace(" ", ".").rpartition(".")[2]:
        return name or step or "a call"
    return f"{name} [{step}]"


def _members(name: str, x: object) -> Iterator[tuple[str, object]]:
    if type(x) is dict and len(x) <= _MOST_MEMBERS:
        yield from ((f"{name}[{key!r}]", member) for key, member in x.items() if type(key) in (str, int))
    elif type(x) in (list, tuple) and len(x) <= _MOST_MEMBERS:  # type: ignore[arg-type]
        yield from ((f"{name}[{k}]", member) for k, member in enumerate(x))  # type: ignore[arg-type,var-annotated]
    elif type(x).__module__ != "builtins" and type(x).__dictoffset__:
        yield from ((f"{name}.{key}", member) for key, member in object.__getattribute__(x, "__dict__").items())


def describe_input(x: object, bad: numpy.ndarray, frame: FrameType | None) -> str:
    """Return the user's name for a value, with the position of its first `bad` element."""
    data = layout_of(x) if isinstance(x, Stored) else numpy.asarray(x)
    scope = {**frame.f_globals, **frame.f_locals} if frame else {}
    variables = (
        [(name, scope[name]) for name in (*frame.f_locals, *frame.f_code.co_names) if name in scope] if frame else []
    )
    for name, y in (*variables, *(member for pair in variables for member in _members(*pair))):
        other = layout_of(y) if issubclass(type(y), Stored) else y  # type: ignore[arg-type]
        if y is x and not bad.ndim and name not in ("inf", "nan"):
            return name
        is_alike = type(other) is numpy.ndarray and other.dtype == data.dtype and numpy.may_share_memory(other, data)
        if is_alike and (places := numpy.argwhere(~numpy.isfinite(host(y)))).size:
            return f"{name}[{', '.join(map(str, places[0]))}]"
    if not bad.ndim:
        return f"the number {host(x)}"
    return f"element {list(map(int, numpy.argwhere(bad)[0]))} of an array of shape {bad.shape}"


def describe_call(name: str, operands: Sequence[object], out: numpy.ndarray, bad: numpy.ndarray) -> str:
    """Return a pointwise call at its first bad element, such as `log(-1.0) = nan`."""
    first = tuple(numpy.argwhere(bad)[0]) if bad.ndim else ()
    numbers = [str(numpy.broadcast_to(x, bad.shape)[first]) for x in operands]  # type: ignore[call-overload]
    return f"{name}({', '.join(numbers)}) = {out[first]}"


def _kind(is_nan: bool) -> str:
    return "a NaN" if is_nan else "an infinity"


def _place(origin: Origin) -> str:
    site = origin.site
    function = function_at(site, site.step if site and site.order else origin.step)
    order = site.order if site else 0
    if order:
        function = f"the {['', 'second ', 'third '][order - 1] if order < 4 else 'higher '}derivative of {function}"
    where = f"{function} ({site})" if site else function
    if origin.inner is not None:
        where += f", at {function_at(origin.inner, origin.step)} in its rule ({origin.inner})"
    return f"{'backwards' if site and site.backward else 'forwards'}, in {where}"


def _excerpt(site: Site | None, outermost: Site | None) -> Iterator[str]:
    """Yield the lines of a traceback that ends at a site, and starts no further out than the block."""
    if site is None:
        return
    if outermost is None or site.code is not outermost.code:
        yield from _excerpt(site.caller, outermost)
    yield f'  File "{site.code.co_filename}", line {site.line}, in {site.code.co_name}'
    source = linecache.getline(site.code.co_filename, site.line).rstrip()
    if source:
        yield f"    {source.lstrip()}"
        span = _up_to(site)[-1].positions
        if span and span.lineno == span.end_lineno and source.isascii() and span.end_col_offset:
            start = max((span.col_offset or 0) - (len(source) - len(source.lstrip())), 0)
            yield f"    {' ' * start}{'^' * (span.end_col_offset - (span.col_offset or 0))}"


def error_for(history: Sequence[Origin], reached: str, block: Site | None) -> FloatingPointError:
    """Return the error for a value with this history, the oldest origin first."""
    first, last = history[0], history[-1]
    subject = "It" if first.is_nan == last.is_nan else f"It began as {_kind(first.is_nan)}, which"
    if first.given:
        story = f"{subject} was already in an input, {first.detail}, and came in {_place(first)}."
    else:
        story = f"{subject} arose {_place(first)}{first.detail and f', first as {first.detail}'}."
    lines = [f"{_kind(last.is_nan).replace('a', 'A', 1)} reached {reached}. {story}"]
    for before, origin in zip(history, history[1:], strict=False):
        lines.append(f"It {'was used' if origin.is_nan == before.is_nan else 'became NaN'} {_place(origin)}.")
    if not first.given and first.site and first.site.order and first.inner is None:
        lines.append("The slope there is not finite. Keep the argument off that point, or drop it with np.where.")
    error = FloatingPointError("\n".join(lines))
    if excerpt := list(_excerpt(first.site, block)):
        error.add_note("\n".join(excerpt))
    return error
