"""Prints grids as CUDA C++, and all else as the host's C, which launches them."""
