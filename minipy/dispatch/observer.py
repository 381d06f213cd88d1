"""What a transform can be told of a running function, and how several transforms listen at once."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

if TYPE_CHECKING:
    from minipy.array.types import Args, Function, Kwargs, Operand
    from minipy.array.values import Array, Stored
    from minipy.autodiff.entries import Recorder
    from minipy.autodiff.primitive import Primitive

__all__: list[str] = []

Found = TypeVar("Found")


class PureFunction(Protocol):
    """A user's function as native code. It takes its own arguments, and then the `closed` arrays that it reads."""

    closed: int
    may_branch: bool

    def __call__(self, *operands: Operand) -> Any: ...

    def margins(self, *operands: Operand) -> Any:
        """Return a vector with a member that changes sign wherever the function changes branch."""

    def bound(self, closure: Sequence[Operand], margins: bool = False) -> Function:
        """Return it, or its margins, as a quick function of NumPy's arrays, for one thread."""


CALLBACK_READERS: list[Callable[..., tuple[PureFunction, list[Stored]] | str]] = []
"""The compiler's offer to the layers below it: what `Observer.compiled` gives after `caller`, or the reason why not."""


class Deputy(Protocol):
    """Another way to the results of calls and writes on the host. Observers hear of them as usual."""

    def call(self, primitive: Primitive, operands: Sequence[Any], params: Kwargs) -> Stored | None:
        """Return the result of a primitive, or None if NumPy is to compute it."""

    def write(self, target: Array, value: Operand, accumulate: bool) -> bool:
        """Do a write that has no index, or return False if NumPy is to."""


class Observer:
    """Hears what one thread does with arrays while `scope.call` has it in force. Each hook does nothing by default."""

    follows_math = False
    """Whether `minipy.math` should treat what `varies` as it does tracked values, and make no Python float of it."""
    only_watches = False
    """Whether it repeats no step, so that a compiled program may run in their place and a solver's need no record."""
    deputy: Deputy | None = None

    def call(
        self, primitive: Primitive, operands: Sequence[Operand | None], params: Kwargs, out: Stored | tuple[Stored, ...]
    ) -> None:
        """A primitive gave `out`, a stored value or a tuple of them."""

    def write(self, target: Array, value: Operand, index: Sequence[Stored], accumulate: bool) -> None:
        """A write is about to happen. The arguments are those of `writes.write`."""

    def constant(self, x: Stored) -> None:
        """An array was made from Python objects."""

    def peek(self, x: Stored) -> None:
        """Python code is about to act on the value of `x`."""

    def rules_out(self, failure: Stored) -> bool:
        """Python would raise if a boolean were true. Tell whether this takes over the check, and wants no look."""
        return False

    def saw_text(self, x: Stored) -> None:
        """`x` is about to be formatted."""

    def saw_exception(self) -> None:
        """A call or a write failed. If the function goes on, it has caught that."""

    def abandon(self, reason: str) -> None:
        """Something happened that no other hook describes, so repeating the steps would not repeat the function."""

    def recomputing(self) -> None:
        """The next calls repeat earlier ones on purpose, so that the earlier results need not be kept."""

    def before_host_call(self, effects: object) -> None:
        """A function on NumPy arrays is about to run. `effects` is as for `call_on_host`."""

    def called_back(self, function: Function) -> None:
        """The next host call is of a solver, which has run users' code as often as values that vary led it to."""

    def inside_host_call(self) -> Observer:
        """Return who listens in this observer's place while such a function runs."""
        return self

    def host_call(
        self,
        function: Function,
        args: Args,
        kwargs: Kwargs,
        result: object,
        made: list[Stored],
        effects: object,
    ) -> object:
        """Such a function gave `result`, in which `made` are new. Return what the caller gets instead, or None."""
        return None

    def recorded(self, name: str, recorder: Recorder, values: Sequence[object]) -> None:
        """A tape took down a call that is no primitive's. `values` are its operands and results."""

    def picked(self, x: Array, key: tuple[object, ...]) -> Array | None:
        """Return what stands for the view `x[key]`, whose position is computed; or None, to look at the position."""
        return None

    def varies(self, x: Stored) -> bool:
        """Tell whether `x` may differ when the steps are repeated. Such a scalar stays a stored value."""
        return False

    def prepared(self, function: Function) -> Function:
        """Return what a transform should call in the place of a user's function. It must do just the same."""
        return function

    def compiled(
        self,
        caller: str,
        function: Function,
        examples: Sequence[Operand],
        moving: Sequence[bool],
        margins: Mapping[Function, Function],
    ) -> tuple[PureFunction, list[Stored]] | None:
        """Return a solver's callback as a pure function, and the arrays that it reads; or None if Python must run it.

        It will get arguments like `examples`, of which the `moving` ones may be tracked. `margins` has, for each ufunc
        that changes branch, a formula of its operands that changes sign there.
        """
        return None

    def find(self, kind: type[Found]) -> Found | None:
        """Return the innermost observer of some class."""
        return self if isinstance(self, kind) else None


class Stack(Observer):
    """An observer on top of another, which may itself be a stack.

    The inner one hears first, so that whatever it does in answer, such as a copy ahead of a write, reaches the
    outer one in the order in which it happened.
    """

    def __init__(self, inner: Observer, outer: Observer) -> None:
        self.inner, self.outer = inner, outer
        self.follows_math = inner.follows_math
        self.deputy = inner.deputy or outer.deputy

    @staticmethod
    def _to_both(hook: str) -> Callable[..., None]:
        def tell(self: Stack, *args: object) -> None:
            getattr(self.inner, hook)(*args)
            getattr(self.outer, hook)(*args)

        return tell

    call, write, constant, peek, saw_text = map(_to_both, ("call", "write", "constant", "peek", "saw_text"))
    saw_exception, abandon, recorded = map(_to_both, ("saw_exception", "abandon", "recorded"))
    recomputing, before_host_call, called_back = map(_to_both, ("recomputing", "before_host_call", "called_back"))

    def inside_host_call(self) -> Observer:
        return Stack(self.inner.inside_host_call(), self.outer.inside_host_call())

    def host_call(
        self,
        function: Function,
        args: Args,
        kwargs: Kwargs,
        result: object,
        made: list[Stored],
        effects: object,
    ) -> object:
        for observer in (self.outer, self.inner):  # the inner one may compute with the result
            instead = observer.host_call(function, args, kwargs, result, made, effects)
            result = result if instead is None else instead
        return result

    def picked(self, x: Array, key: tuple[object, ...]) -> Array | None:
        found = self.inner.picked(x, key)
        return self.outer.picked(x, key) if found is None else found

    def rules_out(self, failure: Stored) -> bool:
        return self.inner.rules_out(failure)

    def varies(self, x: Stored) -> bool:
        return self.inner.varies(x) or self.outer.varies(x)

    def prepared(self, function: Function) -> Function:
        return self.outer.prepared(self.inner.prepared(function))

    def compiled(self, *request: Any) -> tuple[PureFunction, list[Stored]] | None:  # type: ignore[override]
        return self.inner.compiled(*request) or self.outer.compiled(*request)

    def find(self, kind: type[Found]) -> Found | None:
        return self.inner.find(kind) or self.outer.find(kind)
