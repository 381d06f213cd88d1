"""Tools under the import paths that MinPy's programs use."""

__all__: list[str] = []
