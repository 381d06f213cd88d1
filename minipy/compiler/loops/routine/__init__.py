"""A loop nest as array statements over mutable buffers, and how it is built and run."""
