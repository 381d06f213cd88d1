"""One real call, recorded as a graph."""
