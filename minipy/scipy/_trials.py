"""The calls that a solver makes of its callback on the way to a result, whose derivatives nobody needs."""

import contextlib
import contextvars
from collections.abc import Iterator

from minipy.autodiff import tape

_depth = contextvars.ContextVar("minipy_trial_depth", default=-1)


@contextlib.contextmanager
def trial(solver: str, line: str) -> Iterator[None]:
    """Keep nothing on the open tapes. A value that the callback keeps all the same raises if it is differentiated."""
    token = _depth.set(tape.depth())
    try:
        with tape.discarding(f"A value that the callback of {solver} kept from one of its calls", line):
            yield
    finally:
        _depth.reset(token)


def is_trial() -> bool:
    """Tell whether every open tape is about to discard what it records, so that a solver may spare that work."""
    return _depth.get() == tape.depth()
