"""Building native code at run time, and keeping what was built."""

__all__: list[str] = []
