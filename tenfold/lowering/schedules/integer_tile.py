"""The register tile for integers. It runs in the block product of tile.py.

    for k, four bytes of a row at a time:
      sums += dot(repeat(a[row, k : k + group]), b[k : k + group, :])

b is packed as [panels, depth / group, width, group], so that the factors of one sum lie in its
lane. Where a holds 16-bit words, b may still hold bytes, which are widened as they are loaded.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from tenfold.dialects import loop, nn
from tenfold.dialects.loop import Dot, Repeat
from tenfold.dialects.nn.constants import Recipe
from tenfold.ir import dtypes
from tenfold.ir.dtypes import I32, DType
from tenfold.lowering.builders.function import Address, FunctionBuilder
from tenfold.lowering.builders.kernel import computed
from tenfold.lowering.schedules.tile import Tile
from tenfold.shapes import dims
from tenfold.shapes.dims import Dim


@dataclass(frozen=True)
class IntegerTile(Tile):
    left: DType
    right: DType
    saturate: bool = False
    """Whether pairs of products are added in 16 bits, which the weights must make safe."""

    @property
    def types(self) -> tuple[DType, DType, DType]:
        return self.left, self.right, I32

    @property
    def group(self) -> int:
        return 4 // self.left.itemsize if self.lanes > 1 else 1

    @property
    def suffix(self) -> str:
        return f"_{dtypes.NAMES[self.left]}_{dtypes.NAMES[self.right]}"

    def pack(self, matrices: Recipe, panels_together: int = 1) -> Recipe:
        batch, depth, columns = matrices.type.shape
        steps = dims.ceildiv(depth, self.group)
        panels = dims.ceildiv(columns, self.width * panels_together) * panels_together
        after = (0, steps * self.group - depth, panels * self.width - columns)
        if any(size != 0 for size in after):
            matrices = computed(nn.Pad, matrices, before=(0, 0, 0), after=after)
        split = computed(nn.Reshape, matrices, shape=(batch, steps, self.group, panels, self.width))
        return computed(nn.Transpose, split, perm=(0, 3, 1, 4, 2))

    def step(
        self,
        code: FunctionBuilder,
        sums: Address,
        a: Address,
        a_stride: Dim,
        height: int,
        b: Sequence[Address],
    ) -> None:
        loads = (self._factors(code, vector, self.lanes * self.group) for vector in b)
        columns = list(loads) if height > 1 else loads  # One row takes too many to hold them all.
        with code.loop("r", height, unroll=True) as r:
            row = self._factors(code, a + r * a_stride, self.group)
            if self.lanes > 1:
                row = code.value(Repeat(row), self.left, self.lanes * self.group)
            for v, column in enumerate(columns):
                slot = sums + (r * len(b) + v)
                code.store(self._added(code, code.load(slot), row, column), slot)

    def _factors(self, code: FunctionBuilder, memory: Address, count: int) -> loop.Value:
        dtype, value = self.left if self.lanes > 1 else I32, code.load(memory, count)
        is_narrower = memory.dtype.itemsize < dtype.itemsize
        return code.arithmetic("cast", value, dtype=dtype) if is_narrower else value

    def _added(
        self, code: FunctionBuilder, sums: loop.Value, a: loop.Value, b: loop.Value
    ) -> loop.Value:
        if self.lanes == 1:
            return code.arithmetic("add", sums, code.arithmetic("mul", a, b))
        return code.value(Dot(sums, a, b, self.saturate), I32, self.lanes)
