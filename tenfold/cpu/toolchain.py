"""A CPU's kernels are C like the entry, so the C compiler builds all of a model."""

import os

from tenfold.backend.toolchain import build, load
from tenfold.errors import InputError
from tenfold.support import host

__all__ = ["build", "device", "load", "resolved", "setting"]


def setting(target: str) -> object:
    return (host.processor(), os.environ.get("CC")) if "native" in target else None


def resolved(target: str, device: int | None) -> str:
    return target


def device(number: int | None) -> None:
    if number is not None:
        raise InputError("a device was chosen, but this model is compiled for a CPU")
