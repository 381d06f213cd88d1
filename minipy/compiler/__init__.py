"""`jit`: from one recorded call to a table of native launches.

jit.py, signature.py, state.py    which program serves a call
walk.py, audit.py, purity.py      what a call may read, and whether it did anything that a program would not
trace.py, lower.py, graph.py      one real call, recorded as a graph of immutable values
passes.py, fuse.py, kernel.py     dead work dropped, writes made in place, nodes grouped into kernels
memory.py, program.py             buffers planned once, and a call replayed
render.py, cpu.py, cuda.py        C++ and CUDA from one description, and their launches
"""

__all__: list[str] = []
