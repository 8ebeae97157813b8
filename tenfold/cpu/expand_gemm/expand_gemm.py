"""Replaces each `loop.gemm` with a call of routines that hold its register tiles.

    loop.gemm %a, %b, %c tile 6x16 rows m ...   =>   loop.call "product_6x16"(%a, %b, %c) [m, ...]

Products with the same tile and format share the routines.
"""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp

from tenfold.cpu.builders import CpuBuilder
from tenfold.cpu.expand_gemm.routines import call_product
from tenfold.cpu.products import tile_fault
from tenfold.dialects import loop
from tenfold.dialects.loop.verifier import kernels_of
from tenfold.errors import ModelError
from tenfold.ir.declarative import describe
from tenfold.lowering.builders.module import ModuleBuilder
from tenfold.lowering.tuning import LoweringPass
from tenfold.shapes.facts import Facts


@dataclass(frozen=True)
class ExpandGemm(LoweringPass):
    """Turns each loop.gemm into loops over register tiles for the target."""

    name = "expand-gemm"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        module = ModuleBuilder(op, self.tuning_for(op))
        for kernel in kernels_of(op).values():
            module.point = kernel
            for gemm in [inner for inner in kernel.walk() if isinstance(inner, loop.Gemm)]:
                _expand(gemm, CpuBuilder(module, Facts()))


def _expand(op: loop.Gemm, code: CpuBuilder) -> None:
    if fault := tile_fault(op.tile, code.target, op.format):
        raise ModelError(f"{op.name}: {fault}", describe(op.location))
    with code.replacing(op):
        call_product(code, op)
