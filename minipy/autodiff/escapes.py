"""Ways in which a tracked value steers a result where no tape can follow: solvers, caches and shared memory."""

import contextlib
import contextvars
import dis
import functools
import gc
import inspect
import sys
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import PurePath
from types import CodeType, FrameType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import cast

import numpy

from minipy.array.storage import owner_of
from minipy.array.values import Array, Stored, own
from minipy.autodiff import tape
from minipy.autodiff.arguments import is_lent
from minipy.basics.adoption import ADOPTED
from minipy.dispatch.scope import current
from minipy.errors import TrackedValueError, line_of, user_line, warn

__all__: list[str] = []

_SOLVER_PACKAGES = frozenset({"scipy", "sklearn", "statsmodels", "mpmath", "nlopt", "iminuit", "cyipopt"})
_COMPILED = frozenset({"pandas", "matplotlib", "torch", "jax", "mxnet", "cupy"})
_SEARCHES = ("scipy.optimize", "scipy.integrate")
"""Modules in which comparisons alone can lead to an answer, as in a golden-section search."""
_MOST_SEARCHED = 2000  # objects
_slips: contextvars.ContextVar[list[str] | None] = contextvars.ContextVar("minipy_slips", default=None)


def _module(frame: FrameType) -> str:
    return frame.f_globals.get("__name__") or ""


def _package(frame: FrameType) -> str:
    return _module(frame).partition(".")[0]


def _differentiated_frames() -> Iterator[FrameType]:
    """Yield the frames inside the innermost differentiated call, from the inside out, without minipy's and NumPy's."""
    frame: FrameType | None = sys._getframe()
    while frame is not None and _module(frame) != "minipy.transforms.recording":
        if _package(frame) not in ("minipy", "numpy"):
            yield frame
        frame = frame.f_back


@functools.lru_cache(maxsize=256)
def _callee(code: CodeType, offset: int) -> tuple[str, ...]:
    """Return the dotted name that the instruction at `offset` calls; nothing if it is no such call."""
    earlier = [i for i in dis.get_instructions(code) if i.offset <= offset and i.positions]
    if not earlier[-1].opname.startswith(("CALL", "PRECALL")):
        return ()
    starts = [(i.positions.lineno, i.positions.col_offset) for i in earlier if i.positions]
    loads = [i for i, start in zip(earlier, starts, strict=True) if start == starts[-1] and "LOAD" in i.opname]
    return tuple(i.argval for i in loads if isinstance(i.argval, str))


def _compiled_solver(frame: FrameType) -> str | None:
    """Name the compiled function of a solver's package that a frame is calling. It has no frame of its own."""
    first, *rest = _callee(frame.f_code, frame.f_lasti) or ("",)
    function = frame.f_locals.get(first, frame.f_globals.get(first))
    for name in rest:
        function = inspect.getattr_static(function, name, None)
    if isinstance(function, (FunctionType, type, numpy.ufunc)):
        return None
    if type(function).__name__ == "fortran":  # f2py's functions name no module
        return ".".join((first, *rest))
    module = str(getattr(function, "__module__", None))
    return ".".join((first, *rest)) if module.partition(".")[0] in _SOLVER_PACKAGES else None


def _adoption_of(frame: FrameType) -> str:
    package = _package(frame)
    is_installed = not {"site-packages", "dist-packages"}.isdisjoint(PurePath(frame.f_code.co_filename).parts)
    if not is_installed or package in ADOPTED or package in _SOLVER_PACKAGES or package in _COMPILED:
        return ""
    return f"import {package} with minipy.adopt({package!r}), "


def advice_to_adopt() -> str:
    """Return a clause for a list of remedies, if the running line is in an installed package that could be adopted."""
    return next(map(_adoption_of, _differentiated_frames()), "")


def _is_in_callback() -> bool:
    """Tell whether one of minipy's own solvers is calling users' code."""
    frame: FrameType | None = sys._getframe()
    while frame is not None and (_module(frame), frame.f_code.co_name) != ("minipy.scipy._callbacks", "__call__"):
        frame = frame.f_back
    return frame is not None


@contextlib.contextmanager
def trial() -> Iterator[list[str]]:
    """Collect the refusals of a call whose result is thrown away if there are any, so that they do not stand."""
    slips: list[str] = []
    token = _slips.set(slips)
    try:
        yield slips
    finally:
        _slips.reset(token)


def refuse_in_solver(x: Stored) -> None:
    """Raise if the tracked `x` is becoming a plain number inside another library's solver, or in its callback."""
    if _is_in_callback():
        raise TrackedValueError(
            f"A solver's callback turns a tracked value into a plain number ({user_line()}), so the solution cannot "
            "be differentiated.\nUse minipy.numpy and minipy.math, and leave out `float`; or call .item() where no "
            "gradient is wanted."
        )
    frames = list(_differentiated_frames())
    inside = [n for n, frame in enumerate(frames) if _package(frame) in _SOLVER_PACKAGES]
    if inside:
        caller = frames[min(inside[-1] + 1, len(frames) - 1)]
        entry = frames[max([n for n in inside if "._lib." not in _module(frames[n])] or inside)]  # not a decorator
        public = [part for part in _module(entry).split(".")[:2] if not part.startswith("_")]
        called = entry.f_code.co_qualname.removesuffix(".__init__").rpartition(".")[2]
        solver = ".".join((*public, called))
    elif compiled := [(frame, name) for frame in frames if (name := _compiled_solver(frame))]:
        caller, solver = compiled[-1]
    else:
        return
    line = line_of(caller.f_code, caller.f_lineno)
    home = solver.rpartition(".")[0]
    cure = f"minipy.{home}" if home.startswith("scipy.") else "minipy.scipy"
    remedy = f"Import it from {cure}" if solver.startswith("scipy.") or not inside else f"Use {cure} in its place"
    mirrored, real = (
        getattr(sys.modules.get(name), "__dict__", {}).get(solver.rpartition(".")[2]) for name in (cure, home)
    )
    if mirrored is not None and mirrored is real:
        remedy = f"{cure} has no derivative for it. Write its formula"
    message = (
        f"{solver} works on plain numbers, and would drop the gradient of a tracked "
        f"value ({line}).\n{remedy}, {_adoption_of(caller)}give the call a rule with "
        "minipy.customop, or call minipy.stop_gradient if no gradient is wanted."
    )
    if (slips := _slips.get()) is not None:
        slips.append(message)
    else:
        for node in tape.live_nodes(x._storage):
            node.recorder.refusal = message
    raise TrackedValueError(message)


def refuse_in_search(x: Stored, caller: FrameType) -> None:
    """Raise if a solver itself looks at the tracked `x`, in one of the ways that are silent in a user's code."""
    if _module(caller).startswith(_SEARCHES) and tape.is_tracked(x):
        refuse_in_solver(x)


def refuse_item(x: Stored, caller: FrameType) -> None:
    """Like `refuse_in_search`, for `item`. In a `trial`, no part of SciPy may call it on the tracked `x`."""
    if _slips.get() is not None and _package(caller) == "scipy" and tape.is_tracked(x):
        refuse_in_solver(x)
    refuse_in_search(x, caller)


def note_key(x: Stored) -> None:
    """Remember that `x` was hashed. That is harmless until it matches another key."""
    if tape.is_tracked(x):
        for node in tape.live_nodes(x._storage):
            node.recorder.keys.add(node)


def _is_key(x: object) -> bool:
    return isinstance(x, Stored) and any(node in node.recorder.keys for node in x._storage.nodes)


def warn_if_keys_match(a: object, b: object, equal: object) -> None:
    """Warn if a tracked key has just compared equal to another: a cache would return what that other one gave."""
    if a is not b and (_is_key(a) or _is_key(b)) and numpy.ndim(equal) == 0 and equal is not NotImplemented and equal:  # type: ignore[arg-type]
        warn(
            "A tracked value matched an equal key of a cache, a dict or a set. What is stored under that key does "
            "not have this value's gradient. Do without the cache here, or use .item() as the key if no gradient "
            "is wanted."
        )


def _references(x: Array) -> int:
    """Count the references to the memory of `x` that no array of minipy's explains, plus a constant.

    Each of those arrays refers once to the storage, and once to the owner of the memory or to the root.
    """
    root = x._storage.root
    owner = owner_of(root)
    count = sys.getrefcount(owner) - sys.getrefcount(x._storage)
    # Apart, `root` and `owner` are also counted for the link between them and for a second call.
    return count if owner is root else count + sys.getrefcount(root) - _CALL - 1


def _call_references() -> int:
    probe = object()
    return sys.getrefcount(probe) - 1


_CALL = _call_references()
_UNSHARED = _references(own(numpy.empty(1)))


def _held_by_our_calls(root: numpy.ndarray) -> int:
    """Count the variables that hold `root` in the calls of minipy that led here."""
    frame: FrameType | None = sys._getframe(1)
    count = 0
    while frame is not None and _package(frame) == "minipy":
        count += sum(x is root for x in frame.f_locals.values())
        frame = frame.f_back
    return count


def _is_named_by_user(owner: numpy.ndarray) -> bool:
    """Tell whether the running part of a differentiated function can get at a plain array over `owner`."""
    frames = list(_differentiated_frames())
    names = {name for frame in frames for name in frame.f_code.co_names}
    waiting: deque[object] = deque()
    for frame in frames:
        waiting += (*frame.f_locals.values(), *map(frame.f_globals.get, frame.f_code.co_names))
    seen: dict[int, object] = {}
    while waiting and len(seen) < _MOST_SEARCHED:
        x = waiting.popleft()
        if issubclass(type(x), numpy.ndarray):
            if owner_of(cast("numpy.ndarray", x)) is owner:
                return True
        elif id(x) not in seen and not isinstance(x, (Stored, int, float, str)):
            seen[id(x)] = x
            waiting += islice(_parts(x, names), _MOST_SEARCHED)
    return False


def _parts(x: object, names: set[str]) -> Iterable[object]:
    """Return what code that spells `names` can get from `x`, and add the names that its own code spells."""
    if isinstance(x, (list, tuple, deque, dict)):
        return x.values() if isinstance(x, dict) else x
    if isinstance(x, (MethodType, functools.partial, property)):
        return gc.get_referents(x)
    home = x.__name__ if isinstance(x, ModuleType) else getattr(x if callable(x) else type(x), "__module__", "")
    if str(home).partition(".")[0] in ("minipy", "numpy", "scipy") and not hasattr(x, "params"):
        return ()
    if isinstance(x, FunctionType):
        names.update(x.__code__.co_names)
        enclosed = gc.get_referents(*(x.__closure__ or ()))
        return (*enclosed, *(x.__defaults__ or ()), *map(x.__globals__.get, x.__code__.co_names))
    found: dict[str, object] = {}
    while fresh := names - found.keys():  # a method leads to the attributes that it names
        for name in fresh:
            member = found[name] = inspect.getattr_static(x, name, None)
            if isinstance(member, MemberDescriptorType) and not isinstance(x, type):
                found[name] = getattr(x, name, None)
            elif isinstance(method := member.fget if isinstance(member, property) else member, FunctionType):
                names.update(method.__code__.co_names)
    return [member for member in found.values() if member is not None]


def warn_if_aliased(target: Array) -> None:
    """Warn, as `target` gets its first tracked value, if plain NumPy code could read that unseen."""
    if is_lent(target._storage.root):  # the caller holds it, but waits for the call to end
        aliased = _is_named_by_user(owner_of(target._storage.root))
    elif target._storage.foreign and (current().observer or owner_of(target._storage.root).base is not None):
        aliased = True  # references say nothing about another library's buffer, and a trace adds its own
    else:
        surplus = _references(target) - _UNSHARED
        aliased = surplus > 0 and surplus > _held_by_our_calls(target._storage.root)
    if aliased:
        warn(
            "A tracked value was written to memory that a plain NumPy array shares. Whatever is computed from that "
            "plain array has no gradient. Make the buffer with minipy.numpy, or copy it with np.array."
        )
