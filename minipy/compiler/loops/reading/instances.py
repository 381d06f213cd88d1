"""Objects of the user's classes that a body makes. Their attributes are kept as a dict's items are."""

import dataclasses
import inspect
import types
from collections.abc import Sequence

from minipy.compiler.loops.reading.objects import Bound, Objects
from minipy.compiler.loops.reading.world import Made, class_of
from minipy.compiler.loops.routine.ir import Unrollable


def constructed(reader: Objects, kind: type, args: Sequence[object], kwargs: dict[str, object]) -> Made:
    """Return `kind(*args, **kwargs)`."""
    made = reader.world.make(kind, {})
    if kind.__init__ is not object.__init__ or args or kwargs:  # type: ignore[misc]
        reader.call(Bound(kind.__init__, made), args, kwargs)  # type: ignore[misc]
    return made


def is_generated(function: object) -> bool:
    """Tell whether a function is the `__init__` that `dataclass` wrote, which has no source."""
    code = function.__code__ if isinstance(function, types.FunctionType) else None
    return code is not None and code.co_qualname == "__create_fn__.<locals>.__init__"


def fill_fields(reader: Objects, method: Bound, args: Sequence[object], kwargs: dict[str, object]) -> None:
    """Do what such an `__init__` does."""
    x, kind = method.owner, class_of(method.owner)
    owner = next((base for base in kind.__mro__ if vars(base).get("__init__") is method.function), None)
    try:
        fields = dataclasses.fields(owner)  # type: ignore[arg-type]
        signature = inspect.signature(method.function)  # type: ignore[arg-type]
        given = signature.bind(x, *args, **kwargs).arguments
    except TypeError as error:
        raise Unrollable(f"a call has the wrong arguments: {error}") from None
    if len(signature.parameters) != 1 + sum(field.init for field in fields):
        raise Unrollable("it makes a dataclass with an InitVar")
    is_frozen = owner.__dataclass_params__.frozen  # type: ignore[union-attr]
    for field in fields:
        if field.init and field.name in given:
            value = given[field.name]
        elif field.default_factory is not dataclasses.MISSING:
            value = reader.call(field.default_factory, (), {})
        elif field.default is not dataclasses.MISSING:
            value = reader.world.inputs.imported(field.default)
        else:
            continue
        reader.set_attribute(x, field.name, value, directly=is_frozen)
    if hasattr(owner, "__post_init__"):
        reader.call(reader.attribute(x, "__post_init__"), (), {})


def replaced(reader: Objects, x: object, changes: dict[str, object]) -> object:
    """Return `dataclasses.replace(x, **changes)`."""
    kind = class_of(x)
    if not dataclasses.is_dataclass(kind):
        raise Unrollable(f"it replaces the fields of a {kind.__name__}")
    names = [field.name for field in dataclasses.fields(kind) if field.init and field.name not in changes]
    return reader.call(kind, (), {name: reader.attribute(x, name) for name in names} | changes)
