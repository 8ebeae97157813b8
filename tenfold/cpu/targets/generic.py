"""Scalar code in ISO C, for any processor and any compiler."""

from tenfold.cpu.targets.target import Target
from tenfold.targets import register_target

GENERIC = register_target(
    Target(name="generic", architecture=None, lanes=1, registers=16, tiles=[(3, 4, 1.0)])
)
