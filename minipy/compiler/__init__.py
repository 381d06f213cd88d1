"""`jit`: from one recorded call to a table of native launches.

jit.py, programs.py, guards/    which program serves a call
capture.py, tracing/            one real call, recorded
graph/                          its immutable values; dead work dropped, and writes made in place
schedule/                       nodes grouped into kernels, buffers planned once, and a call replayed
targets/                        C++ and CUDA from one description, and their launches
verify.py                       a new program tried against the call that it was made from
"""

__all__: list[str] = []
