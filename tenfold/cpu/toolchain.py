"""A CPU's kernels are C like the entry, so the C compiler builds all of a model."""

from tenfold.backend.toolchain import build, load

__all__ = ["build", "load"]
