"""Names that MinPy's programs expect in `numpy`, and NumPy does not have."""

from typing import Any

from minipy.dispatch.policy import get_global_policy, set_global_policy
from minipy.numpy._registry import EXTRAS


def record_op_stat() -> None:
    """Start counting calls from zero. They are always counted."""
    get_global_policy().stats.reset()


def show_op_stat() -> None:
    """Print the calls per engine, each fallback's reason and the bytes moved."""
    get_global_policy().show_op_stat()


def set_policy(plc: Any) -> None:
    """The same as `minipy.set_global_policy`."""
    set_global_policy(plc)


EXTRAS.update({function.__name__: function for function in (record_op_stat, show_op_stat, set_policy)})
