"""Everything that a plugin needs, under names that stay. See docs/plugins.md.

An op, a schedule or a back end registers by subclassing `nn.Op`, `Schedule` or `Backend` with a
`name`. `@optimization` adds a pattern or a pass to the pipelines, `@register_pass` only names one,
`@converter` maps an ONNX op to nn
ops, and `register_target` adds a processor.
"""

# Whatever these imports define is built in, and nothing that comes later.
import tenfold.frontend.converters  # pyright: ignore[reportUnusedImport]
import tenfold.linalg  # pyright: ignore[reportUnusedImport]
import tenfold.lowering.schedules.selection  # noqa: F401  # pyright: ignore[reportUnusedImport]
from tenfold.cpu.builders import KernelBuilder
from tenfold.cpu.schedules.base import Schedule
from tenfold.cpu.targets.target import Target
from tenfold.dialects import loop, nn
from tenfold.dialects.loop import Tile
from tenfold.frontend.builder import NodeBuilder
from tenfold.frontend.registry import converter
from tenfold.ir import scalar
from tenfold.lowering.lower import places
from tenfold.lowering.schedules.base import parameter
from tenfold.shapes.dims import Dim, maximum, minimum
from tenfold.shapes.facts import Facts, at_least, at_most, equal
from tenfold.support import registry
from tenfold.targets import parts, register_target
from tenfold.transforms.backends import Backend, CallBuilder
from tenfold.transforms.matching import splat
from tenfold.transforms.places import PLACES, optimization, register_pass
from tenfold.transforms.rewriter import (
    Decline,
    PatternPass,
    Replacement,
    Rewriter,
    commuted,
    sole_producer,
)

for _part in parts("machine"):
    PLACES.update(places(_part.MACHINE))
registry.seal()

__all__ = [
    "Backend",
    "CallBuilder",
    "Decline",
    "Dim",
    "Facts",
    "KernelBuilder",
    "NodeBuilder",
    "PatternPass",
    "Replacement",
    "Rewriter",
    "Schedule",
    "Target",
    "Tile",
    "at_least",
    "at_most",
    "commuted",
    "converter",
    "equal",
    "loop",
    "maximum",
    "minimum",
    "nn",
    "optimization",
    "parameter",
    "register_pass",
    "register_target",
    "scalar",
    "sole_producer",
    "splat",
]
