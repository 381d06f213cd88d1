"""Reading `copy.copy` and `copy.deepcopy` of arrays and plain containers."""

import functools

from minipy.compiler.loops.reading.objects import Method, Objects, is_plain
from minipy.compiler.loops.reading.world import class_of, is_simple
from minipy.compiler.loops.routine.ir import Unrollable
from minipy.compiler.loops.symbolic.algebra import symbols_in
from minipy.compiler.loops.symbolic.symbols import Form, Symbol

_PROTOCOL = "__copy__ __deepcopy__ __reduce__ __reduce_ex__ __getstate__ __setstate__".split()


def copied(reader: Objects, x: object, copies: dict[int, tuple[object, object]] | None) -> object:
    """Return `copy.copy(x)`; or `copy.deepcopy(x)`, given what that has copied so far by `id`."""
    x, kind = reader.world.inputs.imported(x), class_of(x)
    if (isinstance(x, Symbol) and x.form is not Form.ARRAY) or is_plain(x):
        return x
    if copies is not None and id(x) in copies:
        return copies[id(x)][1]
    member = (lambda part: part) if copies is None else functools.partial(copied, reader, copies=copies)
    if isinstance(x, Symbol):
        found = reader.call(Method(x, "copy"), ("K",), {})
        for other, its_copy in (copies or {}).values():
            # The two may be one array in some trip, whose copies would be one too. Only a write would show it.
            if isinstance(other, Symbol) and other.shape == x.shape:
                reader.algebra.aliases.frozen.update(y.ref.buffer for y in symbols_in((found, its_copy)))
    elif kind is dict:
        contents = dict(reader.world.contents(x))  # type: ignore[arg-type]
        if not is_plain(tuple(contents)):
            raise Unrollable("it copies a dict whose keys are not plain values")
        found = reader.world.make(dict, {key: member(part) for key, part in contents.items()})
    elif kind in (list, tuple):
        parts = tuple(map(member, reader.items(x)))
        found = reader.world.make(list, parts) if kind is list else parts
    elif is_simple(kind) and all(getattr(kind, name, None) is getattr(object, name, None) for name in _PROTOCOL):
        found = reader.world.make(kind, {name: member(part) for name, part in reader.world.attributes(x).items()})
    else:
        raise Unrollable(f"it copies a {kind.__name__}")
    if copies is not None:
        copies[id(x)] = x, found
    return found
