"""Interpolants whose values, knots and query points may be tracked. `objects.py` has the mechanism."""
