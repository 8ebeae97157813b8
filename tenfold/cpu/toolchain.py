"""A CPU's kernels are C like the entry, so the C compiler builds all of a model."""

import os

from tenfold.backend.toolchain import build, load
from tenfold.support import host

__all__ = ["build", "load", "setting"]


def setting(target: str) -> object:
    return (host.processor(), os.environ.get("CC")) if "native" in target else None
