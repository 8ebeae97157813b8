"""The pipeline that simplifies a graph of nn ops, whatever the target.

%s = nn.sigmoid %x
%m = nn.mul %x, %s
%y = nn.pool %m {kind = max, window = <kernel = [2]>}
---
%m = nn.silu %x
%t = nn.transpose %m {perm = [0, 2, 1]}
%p = nn.pool %t {kind = max, window = <kernel = [2]>, layout = nhwc}
%y = nn.transpose %p {perm = [0, 2, 1]}
"""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from tenfold.transforms import convert_layout, quant_fuse, quant_propagate
from tenfold.transforms.canonicalize import Canonicalize
from tenfold.transforms.convert_layout import ConvertLayout
from tenfold.transforms.cse import CSE, merge_equal_ops
from tenfold.transforms.fold_constants import FoldingPass
from tenfold.transforms.fuse_resblock import FuseResBlock
from tenfold.transforms.fuse_shape_ops import FuseShapeOps, fuse_sizes
from tenfold.transforms.hoist_slices import HoistSlices, hoist_slice
from tenfold.transforms.inline import InlineCalls
from tenfold.transforms.pipeline import Pipeline
from tenfold.transforms.places import PluginPatterns, plugins_at
from tenfold.transforms.quant_fuse import QuantFuse
from tenfold.transforms.recognize import Recognize
from tenfold.transforms.rewriter import Pattern


@dataclass(frozen=True)
class Optimize(Pipeline):
    """Simplifies the graph, recognizes large ops, and moves images to channels-last."""

    name = "optimize"

    def stages(self) -> list[ModulePass]:
        return [
            InlineCalls(),
            *plugins_at("before-optimize"),
            Canonicalize(),
            FuseShapeOps(),
            CSE(),
            QuantFuse(),
            Recognize(),
            *plugins_at("after-recognize"),
            FuseResBlock(),
            *plugins_at("after-fuse-resblock"),
            ConvertLayout(),
            HoistSlices(),
            Settle(),
        ]


@dataclass(frozen=True)
class Settle(FoldingPass):
    """Applies all the rewrites of optimize together, until none has anything left to do."""

    name = "settle"

    def patterns(self) -> list[Pattern]:
        others = fuse_sizes, *quant_propagate.pattern, *quant_fuse.pattern, *convert_layout.pattern
        return [*PluginPatterns().patterns(), *FuseResBlock().patterns(), *others, hoist_slice]

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        super().apply(ctx, op)
        while merge_equal_ops(op):
            super().apply(ctx, op)
