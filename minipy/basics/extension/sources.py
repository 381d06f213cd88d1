"""Which modules the extension is built from. `setup.py` reads this file too, so it imports nothing of minipy."""

import os
import zlib

MODULES = (
    "minipy.basics.layout",
    "minipy.basics.tree",
    "minipy.dispatch.settings",
    "minipy.array.storage",
    "minipy.array.values",
    "minipy.array.offload",
    "minipy.autodiff.entries",
    "minipy.autodiff.tape",
    "minipy.autodiff.exchange",
    "minipy.autodiff.untracked",
    "minipy.autodiff.primitive",
    "minipy.autodiff.writes",
    "minipy.autodiff.subscripts",
    "minipy.autodiff.arithmetic",
    "minipy.autodiff.backward",
    "minipy.numpy._routing.chain",
)
"""No two may end in the same name, since they share one library."""

EXTENSION = "minipy.basics.extension._built"
SWITCH = "MINIPY_COMPILED"

HERE = os.path.dirname(os.path.abspath(__file__))
ROOT = os.path.dirname(os.path.dirname(os.path.dirname(HERE)))


def path_of(module: str) -> str:
    """Return the file of a module's source."""
    return os.path.join(ROOT, *module.split(".")) + ".py"


def digest() -> int:
    """Return a checksum of all that goes into the extension."""
    total = 0
    for path in (*map(path_of, MODULES), os.path.join(HERE, "structs.pxd"), os.path.join(HERE, "translation.py")):
        with open(path, "rb") as file:
            total = zlib.crc32(file.read(), total)
    return total


def wanted() -> bool | None:
    """Return whether the environment demands the extension or forbids it; None if it does neither."""
    setting = os.environ.get(SWITCH, "").strip()
    if setting not in ("", "0", "1"):
        raise ValueError(f"{SWITCH}={setting!r} means nothing. Use 1 for the compiled core or 0 for plain Python.")
    return setting == "1" if setting else None
