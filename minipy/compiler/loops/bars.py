"""tqdm's progress bars around a loop's sequence. The traced call draws one; a compiled call has no trips to show."""

import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Protocol

from minipy.compiler.loops.reading import sequences
from minipy.compiler.tracing import purity
from minipy.compiler.tracing.output import put_out

_LOOKS = frozenset("desc total leave ncols mininterval ascii disable unit unit_scale position colour".split())


class _Tqdm(Protocol):
    n: int

    def update(self, n: int) -> object: ...

    def close(self) -> None: ...


class Bar:
    """A bar that is drawn from when it is first advanced."""

    def __init__(self, make: Callable[[], _Tqdm]) -> None:
        self._make, self._drawn = make, list[_Tqdm]()

    def advance(self, position: int) -> None:
        """Show that so many trips are done."""
        if not self._drawn:
            put_out(lambda: self._drawn.append(self._make()))
        put_out(self._drawn[0].update, position - self._drawn[0].n)

    def close(self) -> None:
        """Leave the bar as tqdm does after its loop."""
        for bar in self._drawn:
            put_out(bar.close)


def shown(maker: object, args: Sequence[object], kwargs: Mapping[str, object]) -> sequences.Shown | None:
    """Describe a call of `tqdm` or `trange` whose only effect is a bar on the screen, or return None."""
    are_plain = lambda values: all(type(x) in (str, int, float, bool, type(None)) for x in values)
    if not purity.is_progress_bar(maker) or not kwargs.keys() <= _LOOKS or not are_plain(kwargs.values()):
        return None
    if isinstance(maker, type):
        kind, inner = maker, args[0] if len(args) == 1 else None
    else:
        module = sys.modules[maker.__module__]
        kind = getattr(module, "tqdm_notebook", None) or module.tqdm
        inner = range(*args) if all(type(n) is int for n in args) else None  # type: ignore[call-overload]
    if not sequences.is_indexable(inner):
        return None
    options = {"total": sequences.real_length(inner), **kwargs}
    return sequences.Shown(inner, Bar(lambda: kind(**options)))
