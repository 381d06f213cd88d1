"""Mirroring SciPy's modules, and the route that a call to one of their functions takes."""

import functools
import importlib
import importlib.abc
import importlib.machinery
import importlib.util
import inspect
import sys
import types
from collections.abc import Callable, Sequence
from typing import Any

import numpy

from minipy.array.types import Args, Function, Kwargs
from minipy.array.values import Value, wrap
from minipy.autodiff import tape
from minipy.autodiff.host_call import map_nested, stored_in
from minipy.dispatch.scope import current
from minipy.errors import TrackedValueError, Unsupported, user_line
from minipy.numpy._routing.passing import pass_through
from minipy.numpy._routing.registry import COMPOSITES, WRITTEN
from minipy.numpy._routing.routes import call, lift
from minipy.numpy._routing.ufuncs import lift_ufunc
from minipy.scipy._attempt import attempt
from minipy.scipy._copies import FOLLOWED

_PURE = ("scipy.special", "scipy.linalg", "scipy.signal", "scipy.fft", "scipy.ndimage")
"""Subpackages whose results depend on their arguments alone, so that `jit` may replay a call."""

REPLACED: dict[str, dict[str, Any]] = {}
"""For a module of SciPy's whose mirror has no file, the members that are minipy's own."""

_CALLBACKS = (types.FunctionType, types.MethodType, functools.partial)


def _for_scipy(values: Any, what: str, name: str, line: str) -> Any:
    """Return `values` with NumPy's arrays and scalars for minipy's, none of which may be tracked."""
    if any(map(tape.is_tracked, stored_in((values,)))):
        raise TrackedValueError(
            f"SciPy's {name} has no derivative, and {what} is tracked ({line}).\n"
            "Wrap that value in minipy.stop_gradient, or give the call a rule with minipy.customop."
        )
    return map_nested(lambda x: x.asnumpy() if isinstance(x, Value) else x, values)


class _Callback:
    """A function handed to SciPy. Its results show whether it closes over a tracked value, as no argument does."""

    __wrapped__: Function

    def __init__(self, function: Function, caller: str) -> None:
        functools.update_wrapper(self, function)
        self._call_site = caller, user_line()

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return _for_scipy(self.__wrapped__(*args, **kwargs), "the result of its callback", *self._call_site)


def _watched(caller: str, x: Any) -> object:
    # Other callable objects, such as splines and linear operators, are told apart by their type.
    is_function = isinstance(x, _CALLBACKS) or ("__wrapped__" in getattr(x, "__dict__", ()) and not isinstance(x, type))
    return _Callback(x, caller) if is_function else x


def _parameters(original: Function) -> list[str]:
    try:
        return list(inspect.signature(original).parameters)
    except (TypeError, ValueError):
        return []


class _Report:
    """Keeps whole a result that is a tuple with further attributes, as statistical tests return.

    No tape can follow those attributes, so a call with tracked arguments raises on meeting this.
    """

    def __init__(self, result: tuple[Any, ...]) -> None:
        self.result = result


def _opened(result: object) -> object:
    return result.result if type(result) is _Report else result


def _writable(x: object) -> object:
    return x.copy(order="K") if isinstance(x, numpy.ndarray) and not x.flags.writeable else x


def host_form(original: Function) -> Function:
    """Return `original` in the form in which it passes through."""

    @functools.wraps(original, updated=())
    def run(*args: Any, **kwargs: Any) -> Any:
        try:
            result = original(*args, **kwargs)
        except ValueError as error:
            # Cython's views ask for writable memory even where they only read.
            if "buffer source array is read-only" not in str(error):
                raise
            result = original(*map_nested(_writable, args), **map_nested(_writable, kwargs))
        return _Report(result) if isinstance(result, tuple) and getattr(result, "__dict__", None) else result

    return run


def lift_function(original: Function) -> Function:
    """Return minipy's version of one of SciPy's functions or bound methods."""
    names = _parameters(original)
    permissions = {position: name for position, name in enumerate(names) if name.startswith("overwrite_")}
    module = getattr(original, "__module__", None) or ""
    on_host = host_form(original)
    if module.startswith("scipy.ndimage") and "output" in names:
        WRITTEN[on_host] = (names.index("output"), "output")

    @functools.wraps(original, assigned=("__name__", "__qualname__", "__doc__"), updated=())
    def function(*args: Any, **kwargs: Any) -> Any:
        if permissions:
            # LAPACK ignores the read-only flag, and no tape or engine would learn of its write.
            args = tuple(False if position in permissions else x for position, x in enumerate(args))
            kwargs = {name: False if name in permissions.values() else x for name, x in kwargs.items()}
        if original in COMPOSITES:
            return call(original, args, kwargs)
        name = f"{'.'.join(module.split('.')[:2])}.{original.__name__}"
        may_repeat = on_host not in WRITTEN and kwargs.get("out") is None
        tracked = any(map(tape.is_tracked, stored_in((args, kwargs))))
        if original in FOLLOWED and (observer := current().observer) is not None and observer.follows_math:
            # It must see the same steps, such as the comparisons in a solver's callback, whatever is tracked.
            tracked = tracked or any(map(observer.varies, stored_in((args, kwargs))))
        try:
            if tracked and may_repeat and (followed := attempt(original, name, args, kwargs)):
                return followed.result
        except Unsupported as error:
            return _opened(pass_through(on_host, args, kwargs, str(error)))
        try:
            return on_plain_values(args, kwargs)
        except TrackedValueError:
            # Only its result shows that a callback closes over a tracked value.
            if not tracked and may_repeat and (followed := attempt(original, name, args, kwargs)):
                return followed.result
            raise

    def on_plain_values(args: Args, kwargs: Kwargs) -> Any:
        args, kwargs = map_nested(functools.partial(_watched, original.__name__), (args, kwargs))
        if (
            (observer := current().observer) is None
            or observer.only_watches
            or (module.startswith(_PURE) and not any(map(callable, (*args, *kwargs.values()))))
        ):
            result = call(on_host, args, kwargs)
        else:
            # A replay would miss what callbacks and objects hold, so the trace follows this as it does user code.
            args, kwargs = _for_scipy((args, kwargs), "one of its arguments", original.__name__, user_line())
            result = map_nested(lambda x: wrap(x) if hasattr(x, "dtype") else x, on_host(*args, **kwargs))
        return _opened(result)

    return function


def _counterpart(member: object, module_name: str, name: str) -> object:
    if isinstance(member, numpy.ufunc):
        return lift_ufunc(member)
    if isinstance(member, types.ModuleType) and member.__name__.startswith("scipy.") and "._" not in member.__name__:
        return importlib.import_module(f"minipy.{member.__name__}")
    if isinstance(member, type(numpy.sum)):
        return lift(member)
    if inspect.isroutine(member):
        function = lift_function(member)
        function.__module__, function.__qualname__ = module_name, name  # so that it pickles by this name
        return function
    return member


def mirror(
    namespace: dict[str, Any], module: types.ModuleType, extras: dict[str, Any] | None = None
) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """Return `__getattr__` and `__dir__` for a module, given its globals, that stands in for `module`."""
    if hasattr(module, "__path__"):
        namespace.setdefault("__path__", [])  # only a package can have submodules imported

    def __getattr__(name: str) -> Any:
        if extras and name in extras:
            member = extras[name]
        elif name == "__all__":
            member = list(getattr(module, "__all__", None) or (n for n in vars(module) if n[0] != "_"))
        elif name.startswith("_") and name != "__version__":
            # Adopted code may reach into SciPy's private names, but a private module of minipy's goes first.
            if name.endswith("__") or importlib.machinery.PathFinder.find_spec(name, namespace.get("__path__", [])):
                raise AttributeError(f"module {namespace['__name__']!r} has no attribute {name!r}")
            return getattr(module, name)
        else:
            member = _counterpart(getattr(module, name), namespace["__name__"], name)
        namespace[name] = member
        return member

    return __getattr__, lambda: [name for name in dir(module) if name[0] != "_"]


class _Subpackages(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Imports `minipy.scipy.x` as a mirror of `scipy.x`, where there is no file of that name."""

    def find_spec(
        self, fullname: str, path: Sequence[str] | None = None, target: types.ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        if not fullname.startswith("minipy.scipy.") or "._" in fullname:
            return None
        found = importlib.util.find_spec(fullname.removeprefix("minipy."))
        return found and importlib.machinery.ModuleSpec(fullname, self)

    def exec_module(self, module: types.ModuleType) -> None:
        original, namespace = importlib.import_module(module.__name__.removeprefix("minipy.")), vars(module)
        namespace["__doc__"] = f"minipy's version of `{original.__name__}`."
        namespace["__getattr__"], namespace["__dir__"] = mirror(namespace, original, REPLACED.get(original.__name__))


def serve_subpackages() -> None:
    """Make each public module of SciPy importable under `minipy.scipy`."""
    sys.meta_path.append(_Subpackages())
