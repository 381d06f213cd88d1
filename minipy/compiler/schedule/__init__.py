"""A graph's nodes grouped into kernels, its buffers planned once, and a call replayed."""
