"""Gives plain xdsl-opt our dialects and passes, through the entry point `xdsl.universe`.

Every xDSL tool loads this module, so it imports nothing heavy until a dialect or a pass is used.
Pass names get the prefix `tenfold-`, since xDSL has a `canonicalize` and a `cse` of its own.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from xdsl.ir import Dialect
from xdsl.passes import ModulePass
from xdsl.universe import Universe

import tenfold.linalg  # pyright: ignore[reportUnusedImport]
import tenfold.lowering  # noqa: F401  # pyright: ignore[reportUnusedImport]
from tenfold.targets import parts
from tenfold.transforms import PASSES

parts(
    "toolchain"
)  # Importing a machine's folder names its passes, and this is its lightest module.


def _nn() -> Dialect:
    from tenfold.dialects.text import nn_dialect

    return nn_dialect()


def _loop() -> Dialect:
    from tenfold.dialects.text import loop_dialect

    return loop_dialect()


def _renamed(name: str, load: Callable[[], type[ModulePass]]) -> type[ModulePass]:
    return type(load().__name__, (load(),), {"name": name})


UNIVERSE = Universe(
    all_dialects={"nn": _nn, "loop": _loop},
    all_passes={
        f"tenfold-{name}": partial(_renamed, f"tenfold-{name}", load)
        for name, load in PASSES.items()
    },
)
