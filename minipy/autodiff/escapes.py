"""Ways in which a tracked value steers a result where no tape can follow: solvers, caches and shared memory."""

import sys
from collections.abc import Iterator
from types import FrameType

import numpy

from minipy.array.storage import owner_of
from minipy.array.values import Array, Stored, own
from minipy.autodiff import tape
from minipy.autodiff.arguments import is_lent
from minipy.dispatch.scope import current
from minipy.errors import TrackedValueError, line_of, warn

__all__: list[str] = []

_SOLVER_PACKAGES = frozenset({"scipy", "sklearn", "statsmodels", "mpmath", "nlopt", "iminuit", "cyipopt"})
_SEARCHES = ("scipy.optimize", "scipy.integrate")
"""Modules in which comparisons alone can lead to an answer, as in a golden-section search."""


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


def refuse_in_solver(x: Stored) -> None:
    """Raise if the tracked `x` is becoming a plain number inside another library's solver, or in its callback."""
    frames = list(_differentiated_frames())
    inside = [n for n, frame in enumerate(frames) if _package(frame) in _SOLVER_PACKAGES]
    if not inside:
        return
    caller = frames[min(inside[-1] + 1, len(frames) - 1)]
    entry = frames[max([n for n in inside if "._lib." not in _module(frames[n])] or inside)]  # not a decorator
    public = [part for part in _module(entry).split(".")[:2] if not part.startswith("_")]
    line = line_of(caller.f_code, caller.f_lineno)
    message = (
        f"{'.'.join(public)}.{entry.f_code.co_name} works on plain numbers, and would drop the gradient of a tracked "
        f"value ({line}).\nUse minipy.scipy where that has a derivative, give the call a rule with "
        "minipy.customop, or call minipy.stop_gradient if no gradient is wanted."
    )
    for node in tape.live_nodes(x._storage):
        node.recorder.refusal = message
    raise TrackedValueError(message)


def refuse_in_search(x: Stored, caller: FrameType) -> None:
    """Raise if a solver itself looks at the tracked `x`, in one of the ways that are silent in a user's code."""
    if _module(caller).startswith(_SEARCHES) and tape.is_tracked(x):
        refuse_in_solver(x)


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
    """Tell whether the running part of a differentiated function has a plain array over `owner` in a variable."""
    for frame in _differentiated_frames():
        for x in (*frame.f_locals.values(), *map(frame.f_globals.get, frame.f_code.co_names)):
            if type(x) is numpy.ndarray and owner_of(x) is owner:
                return True
    return False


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
