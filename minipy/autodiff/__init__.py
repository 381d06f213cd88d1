"""One call, one write, the tapes that record them, and the backward pass."""
