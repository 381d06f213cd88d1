"""Which threads do each nest, and the steps rearranged so that each has one answer."""

import dataclasses
import enum
import itertools
from collections.abc import Iterator, Sequence

from minipy.compiler.graph.nodes import Const
from minipy.compiler.loops.routine.formulas import native_function
from minipy.compiler.loops.routine.ir import (
    INT,
    Assign,
    Buffer,
    Call,
    If,
    Loop,
    Ref,
    Unrollable,
    bounds,
    new_array,
    points,
    targets,
)
from minipy.compiler.loops.routine.simplify import SMALL, Move, Nest, Step, is_product

LONGEST_FOR_ONE_THREAD = 4096  # points
_LARGEST_PRODUCT = 1 << 24  # multiplications. Beyond this, cuBLAS on each trip beats plain loops


class Crew(enum.Enum):
    """Who does the points of a nest."""

    EACH = "every thread does them all, for its own small buffers"
    LEADER = "one thread does them all, in order"
    GRID = "the threads share them"


def reduced_axes(s: Assign) -> tuple[int, ...]:
    """Return the axes along which a statement combines many points into one element."""
    if not s.mode or s.target.gathers:
        return ()
    return tuple(axis for axis, n in enumerate(bounds(s.target.shape)) if n > 1 and not s.target.strides[axis])


def collides(s: Assign) -> bool:
    """Tell whether two points may write one element, other than along the reduced axes."""
    joined = reduced_axes(s)
    kept = s.target._replace(shape=tuple(1 if axis in joined else n for axis, n in enumerate(s.target.shape)))
    return any(ref.repeats for ref in (kept, *targets(s)[1:]))


def _adds_atomically(s: Assign) -> bool:
    return s.mode == "add" and s.op != "take" and (s.target.dtype.kind in "fc" or s.target.dtype == INT)


def walk_steps(block: Sequence[Step]) -> Iterator[Step]:
    """Yield each step, and after it those inside it."""
    for step in block:
        yield step
        if isinstance(step, (If, Loop)):
            yield from walk_steps(step.body if isinstance(step, Loop) else [*step.then, *step.otherwise])


class Sharing:
    """`steps` do what the given ones do. Every assignment in them is in a nest, which has a crew."""

    def __init__(self, steps: Sequence[Step]) -> None:
        self._on_stacks = {step.ref.buffer for step in walk_steps(steps) if isinstance(step, Move)}
        self.crews: dict[Nest, Crew] = {}
        self.steps = self._block(steps)

    def is_common(self, buffer: Buffer) -> bool:
        """Tell whether there is one copy of a buffer, and not one for each thread."""
        return buffer.size > SMALL or buffer in self._on_stacks

    def _block(self, block: Sequence[Step]) -> list[Step]:
        result: list[Step] = []
        for step in block:
            match step:
                case If():
                    result.append(If(step.condition, self._block(step.then), self._block(step.otherwise)))  # type: ignore[arg-type]
                case Loop():
                    result.append(Loop(step.again, self._block(step.body)))  # type: ignore[arg-type]
                case Nest():
                    result += self._nests(step.members)
                case Assign():
                    result += self._nests([step])
                case Call():
                    result += self._call(step)
                case _:
                    result.append(step)
        return result

    def _call(self, call: Call) -> Sequence[Step]:
        name, refs = call.primitive.name, [x for x in call.args if isinstance(x, Ref)]
        if native_function(call) is not None:
            if name == "norm" and points(refs[0].shape) > SMALL:
                return [nest for members in _norm(call, refs[0]) for nest in self._nests(members)]
            small = not any(self.is_common(x.buffer) for x in call.results)
            if small and all(points(x.shape) <= LONGEST_FOR_ONE_THREAD for x in refs):
                return [call]
        raise Unrollable(f"a kernel on a card cannot do its call of {name}")

    def _nests(self, members: list[Assign]) -> list[Nest]:
        """Return the members of one nest as several, with copies around them where small buffers need those."""
        before: list[Assign] = []
        after: list[Assign] = []
        members = [self._with_common_targets(s, before, after) for s in members]
        result = [nest for s in before for nest in self._nests([s])]
        for crew, run in itertools.groupby(members, self._crew):
            joined: tuple[int, ...] = ()
            for position, s in enumerate(run):
                axes = reduced_axes(s) if crew is Crew.GRID and not collides(s) else ()
                if not position or (axes and joined and axes != joined):
                    result.append(Nest(s.target.shape, []))
                    self.crews[result[-1]] = crew
                result[-1].members.append(s)
                joined = axes or joined
        return result + [nest for s in after for nest in self._nests([s])]

    def _with_common_targets(self, s: Assign, before: list[Assign], after: list[Assign]) -> Assign:
        """Return a statement that writes only small buffers, at few points, or only common ones.

        No other member of its nest uses the buffers that are replaced, since fusion keeps such statements apart.
        """
        own = [ref.buffer for ref in targets(s) if not self.is_common(ref.buffer)]
        if not own or (len(own) == len(targets(s)) and _is_brief(s)):
            return s
        copies = {buffer: Buffer(buffer.dtype, SMALL + 1) for buffer in own}
        for buffer, copy in copies.items():
            before.append(Assign(buffer.flat._replace(buffer=copy), "cast", (buffer.flat,)))
            after.append(Assign(buffer.flat, "cast", (buffer.flat._replace(buffer=copy),)))
        target, *args = (
            x._replace(buffer=copies.get(x.buffer, x.buffer)) if isinstance(x, Ref) else x for x in (s.target, *s.args)
        )
        return dataclasses.replace(s, target=target, args=tuple(args))  # type: ignore[arg-type]

    def _crew(self, s: Assign) -> Crew:
        count = points(s.target.shape)
        if not self.is_common(s.target.buffer):
            return Crew.EACH
        if is_product(s) and count > _LARGEST_PRODUCT:
            raise Unrollable("its products are large, and belong to cuBLAS")
        if count > SMALL and (not collides(s) or _adds_atomically(s)):
            return Crew.GRID
        if count > LONGEST_FOR_ONE_THREAD:
            raise Unrollable("it writes through a long index array, in an order that a card does not keep")
        return Crew.LEADER


def _is_brief(s: Assign) -> bool:
    """Tell whether a statement is worth less than the barriers that sharing it would take."""
    return points(s.target.shape) <= 4 * SMALL


def _norm(call: Call, x: Ref) -> list[list[Assign]]:
    """Return the members of nests that do a call of `norm`."""
    (result,), axes = call.results, call.params["axis"] or range(len(x.shape))
    kept = tuple(1 if axis in axes else n for axis, n in enumerate(x.shape))  # type: ignore[operator]
    total = new_array(kept, x.dtype)
    spread = total._replace(
        shape=x.shape, strides=tuple(s * (n != 1) for s, n in zip(total.strides, kept, strict=True))
    )
    return [
        [Assign(total, "cast", (Const.of(0, x.dtype),))],
        [Assign(spread, "square", (x,), "add")],
        [Assign(result.buffer.flat, "sqrt", (total.buffer.flat,))],
    ]
