"""Tenfold compiles neural networks to fast, dependency-free C."""

from tenfold.compiler.api import compile, load
from tenfold.compiler.decoder import Decoder
from tenfold.errors import BuildError, Error, InputError, LibraryError, ModelError, UnsupportedError
from tenfold.runtime.model import Model
from tenfold.runtime.stream import Stream

__all__ = [
    "BuildError",
    "Decoder",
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
