"""A call as a graph of immutable values, and the passes that rewrite it."""
