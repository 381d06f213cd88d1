"""minipy's version of `scipy.integrate`."""

import scipy.integrate as _original

from minipy.scipy._integration.boundary import solve_bvp as _solve_bvp
from minipy.scipy._integration.routing import SOLVERS as _SOLVERS
from minipy.scipy._namespace import mirror as _mirror

__getattr__, __dir__ = _mirror(globals(), _original, _SOLVERS | {"solve_bvp": _solve_bvp})
