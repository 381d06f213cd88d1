"""CuPy as an engine, and as the way to a card for compiled code."""
