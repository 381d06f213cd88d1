"""minipy's version of `scipy.ndimage`."""

import scipy.ndimage as _original

from minipy.scipy._copies import follow as _follow
from minipy.scipy._filters import images as _images  # noqa: F401
from minipy.scipy._filters import resampling as _resampling  # noqa: F401
from minipy.scipy._namespace import mirror as _mirror

_follow(_original, "center_of_mass maximum mean minimum standard_deviation sum sum_labels variance")

__getattr__, __dir__ = _mirror(globals(), _original)
