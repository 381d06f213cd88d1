"""Whether a function's lists of ints are data, as labels are, or settings, as a shape is."""

from minipy.array.types import Args, Kwargs
from minipy.compiler.guards.state import State
from minipy.compiler.schedule.program import Program
from minipy.compiler.tracing.signature import Signature

_ON_AN_INT = "the value of a int64"
_MOST_REMEMBERED = 64


class IntLists:
    """They select the program until they are seen to change. Then they are inputs, unless Python looks at them."""

    def __init__(self) -> None:
        self.are_inputs = self._are_settings = False
        self._seen: dict[int, int] = {}  # the hash of a signature, by its hash without those values

    def start_to_vary(self, args: Args, kwargs: Kwargs, signature: Signature, state: State) -> bool:
        """Note a call that has no program, and tell whether it makes inputs of such lists."""
        if self.are_inputs or self._are_settings or state.compares_types or len(self._seen) > _MOST_REMEMBERED:
            return False
        exact = hash(tuple(signature.tokens))
        loose = hash(tuple(Signature(args, kwargs, lists_as_inputs=True).tokens))
        self.are_inputs = self._seen.setdefault(loose, exact) != exact
        return self.are_inputs

    def were_looked_at(self, program: Program | None) -> bool:
        """Tell whether a trace with such lists as inputs came to no good, and if so go back for good."""
        if program is None or any(_ON_AN_INT in line for line in program.description):
            self.are_inputs, self._are_settings = False, True
        return self._are_settings
