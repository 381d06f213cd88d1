"""The C++ loops of array statements."""

from collections.abc import Iterator, Sequence

from minipy.compiler.loops.routine.formulas import cost, formula
from minipy.compiler.loops.routine.ir import FLOAT, Assign, Ref, bounds, points
from minipy.compiler.loops.routine.places import Places
from minipy.compiler.loops.routine.simplify import SMALL, Nest, is_product, refs_of
from minipy.compiler.targets.render import type_name

_SHORTEST_VECTOR = 8
_MOST_UNROLLED = 16  # points
_SMALLEST_FOR_BLAS = 8192  # multiplications
_WORK_PER_CHUNK = 120_000  # additions
_MOST_CHUNKS = 32


def work(nest: Nest) -> int:
    """Return the most additions that a nest is worth."""
    return points(nest.shape) * sum(map(cost, nest.members))


def assignment(s: Assign, places: Places, at: Sequence[str] = (), vector: bool = False, into: str = "") -> str:
    """Return the line that does a statement at one point. `into` names a register that stands for its target."""
    text = formula(s.op, s.args, vector)
    assert text is not None, s.op
    kind = type_name(s.target.dtype)
    operands = [places.value(x, at) for x in s.args]
    value = f"{kind}({text.format(*operands, T=type_name(s.args[-1].dtype))})"
    line = _combined(s, into or places.element(s.target, at), value, bool(into))
    return f"{line} {places.element(s.args[0], at)} = 0;" if s.op == "take" else line  # type: ignore[arg-type]


def _combined(s: Assign, element: str, value: str, wide: bool = False) -> str:
    if not s.mode:
        return f"{element} = {value};"
    if s.target.dtype.kind == "b":
        return f"{element} {'&' if s.mode == 'minimum' else '|'}= {value};"
    if s.mode == "add":
        return f"{element} += {value};" if wide and s.target.dtype.kind != "c" else f"{element} = {element} + {value};"
    kind, sign = type_name(s.target.dtype), ">" if s.mode == "maximum" else "<"
    return f"{{ const {kind} x = {value}; if (x {sign} {element} || x != x) {element} = x; }}"


class NestText:
    """The loops of one nest, with the axis of the smallest strides innermost."""

    def __init__(self, nest: Nest, places: Places, has_blas: bool) -> None:
        self.nest, self.places, self.has_blas = nest, places, has_blas
        self.lengths = bounds(nest.shape)
        read, self.written = refs_of(nest)
        self.refs = [ref for ref in read + self.written if ref.shape]
        self.ordered = any(s.target.gathers or s.op == "take" for s in nest.members)
        self.axes = [axis for axis, n in enumerate(nest.shape) if n != 1]
        if not self.ordered:
            self.axes.sort(key=self._weight, reverse=True)
        self.at = [f"i{axis}" if axis in self.axes else "0" for axis in range(len(nest.shape))]

    def _weight(self, axis: int) -> tuple[bool, int]:
        short = self.lengths[axis] < _SHORTEST_VECTOR <= max(self.lengths) // 4  # vectors pay more than locality
        return short, sum(abs(ref.strides[axis]) for ref in self.refs)

    def lines(self) -> Iterator[str]:
        """Yield the text of the nest."""
        product = self._product()
        if product is not None:
            condition, call = product
            yield f"if ({condition}) {call} else {{"
        else:
            yield "{"
        chunks = self._chunks()
        if chunks > 1:
            yield "in_parallel(host, [=](i64 begin, i64 end) __attribute__((always_inline)) {"
        yield from self._loops(0, chunks > 1)
        if chunks > 1:
            yield f"}}, {self.places.length(self.nest.shape[self.axes[0]])}, {chunks});"
        yield "}"

    def _chunks(self) -> int:
        """Return how many threads may share the outermost loop."""
        if self.ordered or not self.axes:
            return 1
        private = self.places.in_registers.get(self.nest, ())
        outer = self.axes[0]
        for ref in self.written:
            if ref.buffer not in private:
                moving = ref._replace(shape=tuple(n if s else 1 for n, s in zip(ref.shape, ref.strides, strict=True)))
                if ref.buffer.size <= SMALL or not ref.strides[outer] or moving.repeats:
                    return 1
        chunks = min(work(self.nest) // _WORK_PER_CHUNK, self.lengths[outer] // 4, _MOST_CHUNKS)
        return 1 << max(chunks, 1).bit_length() - 1

    def _loops(self, depth: int, shared: bool) -> Iterator[str]:
        members, places = self.nest.members, self.places
        if depth == len(self.axes):
            yield from self._body(False, {})
            return
        axis = self.axes[depth]
        i, n = f"i{axis}", places.length(self.nest.shape[axis])
        header = f"for (i64 {i} = {'begin' if shared else 0}; {i} < {'end' if shared else n}; ++{i}) {{"
        if members[0].op == "take":
            header = f"for (i64 {i} = {n}; {i}--;) {{"
        inner = points(tuple(self.nest.shape[a] for a in self.axes[depth:]))
        innermost = depth + 1 == len(self.axes)
        registers = {}
        for k, s in enumerate(members if innermost and not self.ordered else ()):
            if s.mode and not s.target.strides[axis]:
                registers[k] = f"r{k}"
                yield self._register(s, f"r{k}", axis)
        vector = innermost and self.lengths[axis] >= _SHORTEST_VECTOR and self._vectorises(registers)
        if vector:
            yield " ".join(["#pragma omp simd", *(f"reduction({_clause(members[k])}:r{k})" for k in registers)])
        elif inner <= _MOST_UNROLLED and isinstance(self.nest.shape[axis], int):
            yield f"#pragma GCC unroll {_MOST_UNROLLED}"
        yield header
        yield from self._body(vector, registers) if innermost else self._loops(depth + 1, False)
        yield "}"
        for k, name in registers.items():
            s, at = members[k], self._before(axis)
            value = f"{type_name(s.target.dtype)}({name})"
            yield (
                _combined(s, places.element(s.target, at), value)
                if s.mode == "add"
                else (f"{places.element(s.target, at)} = {value};")
            )

    def _before(self, axis: int) -> list[str]:
        return ["0" if a == axis else i for a, i in enumerate(self.at)]

    def _register(self, s: Assign, name: str, axis: int) -> str:
        # A long float32 sum would drift from NumPy's pairwise one.
        dtype = s.target.dtype
        kind = "i32" if dtype.kind == "b" else type_name(FLOAT if dtype.kind == "f" and s.mode == "add" else dtype)
        return f"{kind} {name} = {0 if s.mode == 'add' else self.places.element(s.target, self._before(axis))};"

    def _vectorises(self, registers: dict[int, str]) -> bool:
        if self.ordered or any(ref.buffer.dtype.kind == "c" or ref.gathers for ref in self.refs):
            return False
        members = self.nest.members
        extremes = [k for k, s in enumerate(members) if s.mode not in ("", "add") and s.target.dtype.kind != "b"]
        return not any(k in registers for k in extremes)

    def _body(self, vector: bool, registers: dict[int, str]) -> Iterator[str]:
        yield from ["WIDE_MATH"] * vector
        yield from map(self.places.declaration, self.places.in_registers.get(self.nest, ()))
        for k, s in enumerate(self.nest.members):
            yield assignment(s, self.places, self.at, vector, registers.get(k, ""))

    def _product(self) -> tuple[str, str] | None:
        """Return the call of BLAS that does this nest, if there is one, and the condition on which it may."""
        s = self.nest.members[0]
        if not (self.has_blas and is_product(s) and len(self.axes) == 3 and s.target.dtype.kind == "f"):
            return None
        refs = [x for x in (*s.args, s.target) if isinstance(x, Ref) and x.shape and x.dtype == s.target.dtype]
        if len(refs) < 3 or points(self.nest.shape) < _SMALLEST_FOR_BLAS:
            return None
        unused = [[axis for axis in self.axes if not ref.strides[axis]] for ref in refs]
        if sorted(unused) != [[axis] for axis in sorted(self.axes)]:
            return None
        (a, b, c), ((n,), (m,), (k,)) = refs, unused
        if c.strides[n] != c.dtype.itemsize:  # then the transpose of the result is the one in rows
            a, b, m, n = b, a, n, m
        forms = [self._matrix(*side) for side in ((a, m, k), (b, k, n), (c, m, n))]
        if forms[0] is None or forms[1] is None or forms[2] is None or forms[2][1]:
            return None
        (at_a, turn_a, lda), (at_b, turn_b, ldb), (at_c, _, ldc) = forms[0], forms[1], forms[2]
        rows, columns, inner = (self.places.length(self.nest.shape[axis]) for axis in (m, n, k))
        sizes = f"{turn_a}, {turn_b}, {rows}, {columns}, {inner}, {lda}, {ldb}, {ldc}"
        # Unlike `chain`, BLAS does not let a zero absorb an infinity or a NaN.
        finite = (
            f"all_finite({at_a}, {turn_a}, {rows}, {inner}, {lda}) && "
            f"all_finite({at_b}, {turn_b}, {inner}, {columns}, {ldb})"
        )
        return finite if s.op == "chain" else "true", f"blas_product(host, {at_a}, {at_b}, {at_c}, {sizes});"

    def _matrix(self, ref: Ref, rows: int, columns: int) -> tuple[str, int, str] | None:
        """Return the address of a matrix, whether it is transposed, and its leading dimension."""
        size = ref.dtype.itemsize
        for turned, (slow, fast) in enumerate(((rows, columns), (columns, rows))):
            if ref.strides[fast] == size and ref.strides[slow] >= size * self.lengths[fast]:
                return f"&{self.places.element(ref)}", turned, self.places.number(ref.strides[slow] // size)
        return None


def _clause(s: Assign) -> str:
    return "+" if s.target.dtype.kind != "b" else "&" if s.mode == "minimum" else "|"
