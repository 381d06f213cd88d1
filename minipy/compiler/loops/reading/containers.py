"""Reading the methods of lists, deques and dicts."""

from collections import deque
from collections.abc import Callable, Sequence

from minipy.compiler.loops.reading.expressions import Expressions
from minipy.compiler.loops.reading.objects import MOST_UNROLLED, is_plain
from minipy.compiler.loops.reading.sequences import DictView
from minipy.compiler.loops.reading.world import class_of, container_kind
from minipy.compiler.loops.routine.ir import Unrollable, tried

_REARRANGING = {"pop": 0, "popleft": 0, "reverse": 0, "rotate": 0, "append": 1, "appendleft": 1, "insert": 1}
"""The methods that only move items about, each with how many of its last arguments are items."""


class Containers(Expressions):
    """The part of the reader that changes containers."""

    @staticmethod
    def _native(function: Callable[..., object], args: Sequence[object], kwargs: dict[str, object]) -> object:
        return tried(function.__name__, lambda: function(*args, **kwargs))

    def _of_container(self, owner: object, name: str, args: Sequence[object], kwargs: dict[str, object]) -> object:
        world, kind = self.world, container_kind(owner)
        if name == "copy" and not args and not kwargs and class_of(owner) in (list, dict):
            return world.make(class_of(owner), world.contents(owner))
        if name == "append" and len(args) == 1 and not kwargs and self.piles.takes(owner):
            return self.piles.append(owner, args[0])  # type: ignore[arg-type,func-returns-value]
        if kind is dict:
            return self._of_dict(owner, name, args, kwargs)
        if name == "extend" and len(args) == 1 and not kwargs and kind:
            for item in self.items(args[0]):
                self._of_container(owner, "append", (item,), {})
            return None
        if kwargs or name not in _REARRANGING or not kind or not hasattr(kind, name):
            raise Unrollable(f"it calls the method {name} of a {class_of(owner).__name__}")
        self.piles.keep_whole(owner)
        contents = world.contents(owner)
        if not is_plain(tuple(args[: len(args) - _REARRANGING[name]])) or len(contents) > MOST_UNROLLED:
            raise Unrollable(f"it calls {name} with a position that varies, or on over {MOST_UNROLLED} items")
        items = deque(contents, owner.maxlen) if isinstance(owner, deque) else list(contents)
        found = self._native(getattr(items, name), args, {})
        self.change(owner, tuple(items))
        return world.inputs.imported(found)

    def _of_dict(self, owner: object, name: str, args: Sequence[object], kwargs: dict[str, object]) -> object:
        contents = dict(self.world.contents(owner))  # type: ignore[arg-type]
        if name in ("keys", "values", "items"):
            view = DictView(self._native(getattr(contents, name), args, kwargs))  # type: ignore[arg-type]
            view.source = owner, name
            return view
        if name == "update":
            self.change(owner, contents | self.entries(args, kwargs))
            return None
        if name not in ("get", "setdefault") or not is_plain(tuple(args[:1])):
            raise Unrollable(f"it calls the method {name} of a dict")
        size, found = len(contents), self._native(getattr(contents, name), args, kwargs)
        if len(contents) > size:
            self.change(owner, contents)
        return self.world.inputs.imported(found)
