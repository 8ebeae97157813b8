"""A plugin with an op of its own, and a tuned schedule that computes it as a matrix product.

tenfold-opt model.mlir --plugin examples/schedules/distances.py -p select-schedules --remarks
"""

from collections.abc import Sequence

import numpy as np

from tenfold.extend import Dim, Facts, KernelBuilder, Schedule, Tile, minimum, nn, parameter, scalar


class Distances(nn.Op):
    """The squared distance from each of [rows, depth] points to each of [count, depth] centres."""

    name = "example.distances"
    points: nn.Value
    centres: nn.Value

    def infer_types(self, facts: Facts) -> nn.TensorType:
        self.expect_alike(self.points, self.centres, kinds="f")
        self.expect(self.points.type.rank == self.centres.type.rank == 2, "expected two matrices")
        (rows, depth), (count, other) = self.points.type.shape, self.centres.type.shape
        facts.unify(depth, other, "points and centres differ in depth")
        return self.points.type.with_shape((rows, count))

    def evaluate(self, run: nn.Run) -> np.ndarray:
        return np.square(run[self.points][:, None] - run[self.centres]).sum(-1)

    def element(self, b: scalar.ElementBuilder, index: Sequence[Dim]) -> scalar.Scalar:
        def term(k: Sequence[Dim]) -> scalar.Scalar:
            gap = b.load(self.points, [index[0], *k]) - b.load(self.centres, [index[1], *k])
            return gap * gap

        return b.reduce("sum", self.points.type.shape[1:], term)


class DistancesByProduct(Schedule):
    """|p - c|^2 is |p|^2 - 2 p.c + |c|^2, which rounds relative to the larger of p and c.

    sum the squares of each centre
    parallel over blocks of rows
      stage the points, with their prologue
      products = points centres
      store the epilogue of the three terms
    """

    name = "by_product"
    op: Distances

    @parameter
    def tile(self) -> Tile:
        return self.best_tile(self.op.centres.type.shape[0])

    @parameter
    def rows(self) -> int:
        return 8 * self.tile.rows

    def check(self) -> None:
        self.expect_f32()
        self.expect_tile(self.tile)
        self.expect(self.rows > 0, "a block must have rows")

    def flops(self) -> Dim:
        return 2 * self.op.result.type.size * self.op.points.type.shape[1]

    def cost(self) -> float:
        self.expect(self.nominal(self.op.centres.type.shape[0]) >= 8, "there are too few centres")
        return self.nominal(self.flops()) / (4 * self.target.lanes)

    def emit(self, b: KernelBuilder) -> None:
        op, tile = self.op, self.tile
        (rows, depth), count = op.points.type.shape, op.centres.type.shape[0]
        panels = (count + tile.columns - 1) // tile.columns
        stride = panels * tile.columns

        def squares(tensor: nn.Value, row: Dim) -> scalar.Scalar:
            return b.reduce("sum", [depth], lambda k: (x := b.load(tensor, [row, *k])) * x)

        centres, norms = b.panels(op.centres, tile, transposed=True), b.scratch("norms", count)
        b.nest([count], lambda j: norms.write(j[0], squares(op.centres, j[0])))
        staged = b.private("staged", self.rows * depth)
        sums = b.private("products", self.rows * stride)
        with b.parallel_for((rows + self.rows - 1) // self.rows, cost=self.flops() // 16) as block:
            first = block.number * self.rows
            height = b.let("height", minimum(self.rows, rows - first))
            points, products = staged(block.worker), sums(block.worker)

            def stage(index: Sequence[Dim]) -> scalar.Scalar:
                i, k = index
                return points.write(i * depth + k, b.load(op.points, [first + i, k]))

            def store(index: Sequence[Dim]) -> scalar.Scalar:
                i, j = index
                total = squares(op.points, first + i) - 2 * products[i * stride + j] + norms[j]
                return b.finish([first + i, j], scalar.maximum(total, 0))

            b.nest([height, depth], stage)
            b.gemm(
                tile, points, centres, products,
                rows=height, panels=panels, depth=depth, a_stride=depth, c_stride=stride,
            )  # fmt: skip
            b.nest([height, count], store)
