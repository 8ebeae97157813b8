"""Tenfold compiles neural networks to fast, dependency-free C."""

from tenfold.compiler.api import compile, load
from tenfold.compiler.model import Model
from tenfold.errors import BuildError, Error, InputError, ModelError, UnsupportedError

__all__ = [
    "BuildError",
    "Error",
    "InputError",
    "Model",
    "ModelError",
    "UnsupportedError",
    "compile",
    "load",
]
