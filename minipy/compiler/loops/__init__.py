"""Rolled loops: a Python loop becomes one native function, and one call on the tape and in the trace.

syntax/     finds a function's source, and rewrites it so that each loop first offers itself for rolling
routine/    a small imperative language of array statements, and its C++
card/       the same statements as one CUDA kernel
symbolic/   NumPy's and Python's operations on values that are unknown until the loop runs; the reverse sweep
reading/    interprets a loop's body on such values, which changes nothing and so can be given up at any point
roll.py     one loop, from its source to its effect on the program's variables
"""
