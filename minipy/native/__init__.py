"""Building, caching and running native code, for `jit` and for users' kernels alike."""
