"""C++ and CUDA from one description of a kernel, and their launches."""
