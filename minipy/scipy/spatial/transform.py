"""minipy's version of `scipy.spatial.transform`."""

import scipy.spatial.transform as _original

from minipy.scipy._namespace import mirror as _mirror
from minipy.scipy.spatial import _rotation

__getattr__, __dir__ = _mirror(globals(), _original, {"Rotation": _rotation.Rotation, "Slerp": _rotation.Slerp})
