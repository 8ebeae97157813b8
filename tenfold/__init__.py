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
from tenfold.generation.decoder import Decoder, feed_many
from tenfold.generation.generation import Generation, step_many
from tenfold.runtime.devices import DeviceArray
from tenfold.runtime.stream import Stream

__all__ = [
    "BuildError",
    "Decoder",
    "DeviceArray",
    "DeviceError",
    "Error",
    "Generation",
    "InputError",
    "LibraryError",
    "Model",
    "ModelError",
    "Stream",
    "UnsupportedError",
    "compile",
    "feed_many",
    "load",
    "step_many",
]
