"""Tenfold compiles neural networks to fast, dependency-free C."""

from tenfold.compiler.api import compile, load
from tenfold.errors import BuildError, Error, InputError, LibraryError, ModelError, UnsupportedError
from tenfold.runtime.model import Model

__all__ = [
    "BuildError",
    "Error",
    "InputError",
    "LibraryError",
    "Model",
    "ModelError",
    "UnsupportedError",
    "compile",
    "load",
]
