"""Tenfold compiles neural networks to fast, dependency-free C."""

from tenfold.errors import Error

__all__ = ["Error"]
