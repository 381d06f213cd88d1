"""Functions that sum up or order an axis."""
