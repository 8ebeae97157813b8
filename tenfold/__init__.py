"""Tenfold compiles neural networks to fast, dependency-free C."""

from tenfold.compiler.api import compile, load
from tenfold.compiler.model import Model
from tenfold.errors import (
    BuildError,
    DeviceError,
    Error,
    InputError,
    LibraryError,
    ModelError,
    UnsupportedError,
)
from tenfold.generation.decoder import Decoder
from tenfold.runtime.devices import DeviceArray
from tenfold.runtime.stream import Stream

__all__ = [
    "BuildError",
    "Decoder",
    "DeviceArray",
    "DeviceError",
    "Error",
    "InputError",
    "LibraryError",
    "Model",
    "ModelError",
    "Stream",
    "UnsupportedError",
    "compile",
    "load",
]
