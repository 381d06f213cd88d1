"""Reading the methods of lists, deques and dicts."""

from collections.abc import Callable, Sequence

from minipy.compiler.loops.reading.expressions import Expressions
from minipy.compiler.loops.reading.growing import Growing
from minipy.compiler.loops.reading.objects import is_plain
from minipy.compiler.loops.reading.sequences import (
    DictView,
)
from minipy.compiler.loops.reading.world import container_kind
from minipy.compiler.loops.routine.ir import Unrollable


class Containers(Expressions):
    """The part of the reader that changes containers."""

    @staticmethod
    def _native(function: Callable[..., object], args: Sequence[object], kwargs: dict[str, object]) -> object:
        try:
            return function(*args, **kwargs)
        except Exception as error:
            raise Unrollable(f"{function.__name__} raises {type(error).__name__}") from None

    def _of_container(self, owner: object, name: str, args: Sequence[object], kwargs: dict[str, object]) -> object:
        if kwargs:
            raise Unrollable(f"it calls the method {name} with keywords")
        if container_kind(owner) is dict:
            contents = self.world.contents(owner)
            if name in ("keys", "values", "items") or (name == "get" and args and is_plain(args[0])):
                found = self._native(getattr(contents, name), args, {})
                if name == "get":
                    return self.world.inputs.imported(found)
                view = DictView(found)  # type: ignore[arg-type]
                view.source = owner, name
                return view
        elif name in ("append", "extend") and len(args) == 1:
            for item in args if name == "append" else self.items(args[0]):
                if isinstance(owner, (list, Growing)) and id(owner) not in self.world.made:
                    self.piles.append(owner, item)
                else:
                    self.change(owner, (*self.world.contents(owner), item))
            return None
        if name == "copy" and not args:
            return self.world.make(container_kind(owner) or list, self.world.contents(owner))
        raise Unrollable(f"it calls the method {name} of a list or a dict")
