"""Scalar code in ISO C, for any processor and any compiler."""

from tenfold.targets.target import Target

TARGETS = [Target(name="generic", architecture=None, lanes=1, registers=16, tiles=[(3, 4, 1.0)])]
