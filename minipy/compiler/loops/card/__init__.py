"""A routine as one CUDA kernel, for loops whose arrays are large.

Every thread runs the whole routine, and has its own copy of each small buffer, so all take the same branches. Large
buffers and stacks are common to all, and the threads share the points of each nest that writes one.
"""
