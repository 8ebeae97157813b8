"""Everything that a plugin needs, under names that stay. See docs/plugins.md.

An op registers by subclassing `nn.Op` with a `name`. `@optimization` adds a pattern or a pass to
the pipelines, `@converter` maps an ONNX op to nn ops, and `register_target` adds a processor.
"""

# A plugin is warned when it replaces something built in, so all of that is defined first.
import tenfold.frontend.converters  # pyright: ignore[reportUnusedImport]
import tenfold.linalg  # pyright: ignore[reportUnusedImport]
import tenfold.lowering  # noqa: F401  # pyright: ignore[reportUnusedImport]
from tenfold.dialects import nn
from tenfold.frontend.builder import NodeBuilder
from tenfold.frontend.registry import converter
from tenfold.ir import scalar
from tenfold.shapes.dims import Dim
from tenfold.shapes.facts import Facts, at_least, at_most, equal
from tenfold.targets import Target, register_target
from tenfold.transforms.matching import splat
from tenfold.transforms.places import optimization
from tenfold.transforms.rewriter import (
    Decline,
    PatternPass,
    Replacement,
    Rewriter,
    commuted,
    sole_producer,
)

__all__ = [
    "Decline",
    "Dim",
    "Facts",
    "NodeBuilder",
    "PatternPass",
    "Replacement",
    "Rewriter",
    "Target",
    "at_least",
    "at_most",
    "commuted",
    "converter",
    "equal",
    "nn",
    "optimization",
    "register_target",
    "scalar",
    "sole_producer",
    "splat",
]
