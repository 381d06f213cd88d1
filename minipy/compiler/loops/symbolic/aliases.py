"""Where a routine copies an array that Python would only give a second name.

A variable that is bound to different arrays on different paths gets one buffer, and each path copies to it. That
shows only if either array is then written in place, so both are frozen, and a write to a frozen buffer is refused.
"""

from collections.abc import Callable, Hashable, Iterable

from minipy.compiler.loops.routine.builder import Builder, integer
from minipy.compiler.loops.routine.ir import INT, Assign, Buffer, Operand, Ref, Unsettled, new_array

PARTIAL = 1
"""The lowest bit of a tag: the value is a view of the array that the other bits name. Negative ones name inputs."""


_SHARED_WRITE = "an array or a list is written in place while another variable may hold it too"

Mutable = Hashable
"""An array's buffer, the `id` of a list or a dict, or a call of a random generator."""


class Aliases:
    """What may not be written, what has been, and which array each buffer stands for as the routine runs."""

    def __init__(self, builder: Builder) -> None:
        self._builder = builder
        self.frozen: set[Mutable] = set()
        self.writes: list[Mutable] = []
        self.origins: dict[Mutable, set[Mutable]] = {}
        """The buffers whose arrays each may have taken over."""
        self.tags: dict[Buffer, Operand] = {}
        self._clock = new_array((), INT, given=True)

    def lineage(self, start: Mutable) -> set[Mutable]:
        """Return all that a write to `start` might be a write to, in Python."""
        found, pending = {start}, [start]
        while pending:
            new = self.origins.get(pending.pop(), set()) - found
            found |= new
            pending += new
        return found

    def note_write(self, target: Mutable) -> None:
        """Note a write in place, or refuse it."""
        if not self.frozen.isdisjoint(self.lineage(target)):
            raise Unsettled(_SHARED_WRITE)
        self.writes.append(target)

    def check_repeated(self, writes: Iterable[Mutable], is_new: Callable[[Mutable], bool]) -> None:
        """Refuse a loop's writes to what is frozen by the end of a trip, unless each trip makes that anew."""
        for target in {found for written in writes for found in self.lineage(written) if not is_new(found)}:
            if not self.frozen.isdisjoint(self.lineage(target)):
                raise Unsettled(_SHARED_WRITE)

    def tag(self, ref: Ref) -> Operand:
        """Return a number that is equal for two views just if Python would hold one array for both."""
        buffer = ref.buffer
        if buffer not in self.tags:
            found = self.tags[buffer] = new_array((), INT)
            steps = Assign(self._clock, "cast", (integer(2),), "add"), Assign(found, "cast", (self._clock,))
            self._builder.births[buffer].statements[:0] = steps
        if ref == buffer.whole:
            return self.tags[buffer]
        return self._builder.map("bitwise_or", (self.tags[buffer], integer(PARTIAL)), INT)
