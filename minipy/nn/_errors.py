"""The errors of the training stack."""


class SetupError(ValueError, AssertionError):
    """A model or an iterator was set up wrongly. MinPy asserts in these cases, so it is an `AssertionError` too."""
