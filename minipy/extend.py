"""Functions with derivative rules of their own, in autograd's terms.

>>> import minipy.numpy as np
>>> @primitive
... def softplus(x):
...     return np.logaddexp(0, x)
>>> defvjp(softplus, lambda ans, x: lambda g: g * np.exp(x - ans))

A rule is called during the backward pass, with the values that the arguments had at the call. Written in
`minipy.numpy` and other primitives, it gives derivatives of every order, and forward products too.
"""

from minipy.basics.stable_names import publish as _publish
from minipy.custom.extend import defjvp, defjvp_argnum, defvjp, defvjp_argnum, defvjp_argnums, primitive

__all__ = ["defjvp", "defjvp_argnum", "defvjp", "defvjp_argnum", "defvjp_argnums", "primitive"]

_publish(__name__, *map(globals().get, __all__))
