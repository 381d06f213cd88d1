"""Making chosen modules import minipy's `numpy`, `scipy` and `math`, while all others keep the real ones."""

import builtins
import importlib
import sys
from collections.abc import Callable, Mapping, Sequence
from importlib.machinery import ModuleSpec, SourceFileLoader
from types import ModuleType

from minipy.basics.adopted_source import Loader

Namespace = Mapping[str, object]

ADOPTED: set[str] = set()
"""The names that were given to `adopt`."""

_REDIRECTED = ("numpy", "scipy", "math")
_choices: list[Callable[[Namespace], bool]] = []
_replaced: list[Callable[..., ModuleType]] = []  # the `__import__` from before ours, once there is one


def _is_within(module: str, package: str) -> bool:
    return f"{module}.".startswith(f"{package}.")


def _is_adopted(module: object) -> bool:
    return any(_is_within(str(module), package) for package in tuple(ADOPTED))


def _is_chosen(namespace: Namespace) -> bool:
    return _is_adopted(namespace.get("__name__")) or any(choice(namespace) for choice in _choices)


def _is_private(name: str) -> bool:
    return name.startswith("_") and not name.endswith("__")


def _import(
    name: str,
    globals: Namespace | None = None,
    locals: Namespace | None = None,
    fromlist: Sequence[str] | None = (),
    level: int = 0,
) -> ModuleType:
    real = _replaced[0](name, globals, locals, fromlist, level)  # first, so that a wrong name gets its own error
    package = name.partition(".")[0]
    # Compiled code imports with its caller's globals and a list, and needs the real NumPy. A statement passes None or
    # a tuple.
    if package not in _REDIRECTED or level or isinstance(fromlist, list) or not globals or not _is_chosen(globals):
        return real
    if any(map(_is_private, name.split("."))):  # minipy's private modules are its own, whatever their names
        return real
    ours = importlib.import_module(f"minipy.{name}")
    if not fromlist:
        return sys.modules[f"minipy.{package}"]
    if "*" in fromlist:
        return ours
    members = ModuleType(name)
    for member in fromlist:
        if not _is_private(member) and hasattr(ours, member):
            setattr(members, member, getattr(ours, member))
        elif hasattr(real, member):
            setattr(members, member, getattr(real, member))
    return members


class _Finder:
    """Finds an adopted module as Python would, and has its conversions rewritten."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if not _is_adopted(name):
            return None
        others = [finder for finder in sys.meta_path if finder is not self and hasattr(finder, "find_spec")]
        specs = (finder.find_spec(name, path, target) for finder in others)
        spec = next(filter(None, specs), None)
        if spec is not None and type(spec.loader) is SourceFileLoader:
            spec.loader = Loader(name, spec.loader.path)
        return spec


def _install() -> None:
    # A statement inside a function imports at each call, so the hook stays for good.
    if not _replaced:
        _replaced.append(builtins.__import__)
        builtins.__import__ = _import
        sys.meta_path.insert(0, _Finder())


def redirect(choice: Callable[[Namespace], bool]) -> None:
    """From now on, redirect the imports of each module whose globals pass a test."""
    _install()
    _choices.append(choice)


def _loaded(package: str) -> list[str]:
    return [name for name, module in list(sys.modules.items()) if module and _is_within(name, package)]


def _check(name: str) -> None:
    if not isinstance(name, str):
        raise TypeError(
            f"adopt takes the name of a package, not a {type(name).__name__}. Write "
            f"minipy.adopt({getattr(name, '__name__', 'package')!r}) in the place of its import."
        )
    if not all(map(str.isidentifier, name.split("."))):
        raise ValueError(f"{name!r} is no name of a module. Give adopt the name that follows `import`.")
    package = name.partition(".")[0]
    if package in (*_REDIRECTED, "minipy"):
        advice = "" if package == "minipy" else f" Import minipy.{name} instead."
        raise ValueError(f"{name} cannot be adopted, since minipy itself runs on it.{advice}")
    early = [module for module in _loaded(name) if not _is_chosen(getattr(sys.modules[module], "__dict__", {}))]
    if early and not _is_adopted(name):
        raise ImportError(
            f"It is too late to adopt {name}: {min(early)} is already imported, with the real NumPy.\n"
            f"Call minipy.adopt({name!r}) before anything imports it. In a notebook, restart the kernel first.",
            name=name,
        )


def adopt_all(names: Sequence[str]) -> None:
    """Adopt several packages at once, so that any of them may import the others."""
    for name in names:
        _check(name)
    new, before = {name for name in names if not _is_adopted(name)}, set(sys.modules)
    _install()
    ADOPTED.update(new)
    try:
        for name in names:
            importlib.import_module(name)
    except BaseException:
        # What did load has minipy's NumPy, and must not serve a later, plain import.
        ADOPTED.difference_update(new)
        for module in {module for name in new for module in _loaded(name)} - before:
            del sys.modules[module]
        raise


def adopt(name: str) -> ModuleType:
    """Import a package or a module so that its `numpy`, `scipy` and `math` are minipy's, and return it.

    Call this before anything else imports it. Later imports of it, or of its submodules, give the adopted ones.
    Its files are not changed, and the libraries that it uses keep the real NumPy unless they are adopted too.
    """
    adopt_all([name])
    return sys.modules[name]
