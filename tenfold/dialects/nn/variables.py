"""Variables: memory that grows as it is written, and outlives the region that writes it.

A symbol that a region binds means nothing outside, so no result of the region can have it as a size.
Such a tensor leaves through a variable, and its size as a number:

    %count = nn.if %c then() {
      nn.bind %found, hits
      nn.write %positions {variable = "v"}          %positions : [hits]
      nn.yield %found
    } ...
    nn.bind %count, size
    %positions = nn.read {variable = "v", shape = [size], dtype = i64}

The states of a loop grow and shrink in the same way.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from tenfold.dialects.nn.op import Op, Run
from tenfold.dialects.nn.types import TensorType, Value, tensor
from tenfold.ir.dtypes import Array, DType
from tenfold.shapes import dims
from tenfold.shapes.dims import Dim
from tenfold.shapes.facts import Facts


def _elements(run: Run, variable: str, dtype: DType, count: int) -> Array:
    """A view of a variable's first `count` elements. The variable grows if it has fewer."""
    old, size = run.variables.get(variable, np.zeros(0, np.uint8)), count * dtype.itemsize
    if size > old.size:
        run.variables[variable] = old = np.pad(old, (0, 2 * size - old.size))
    return old[:size].view(dtype)


class Write(Op):
    """Stores a tensor's elements in a variable, in row-major order from `start` on."""

    name = "nn.write"
    input: Value
    variable: str
    start: Dim = dims.ZERO

    pure = False

    def infer_types(self, facts: Facts) -> Sequence[TensorType]:
        facts.require_nonnegative("start", self.start)
        return ()

    def evaluate(self, run: Run) -> Sequence[Array]:
        x, start = run[self.input], run.size(self.start)
        _elements(run, self.variable, x.dtype, start + x.size)[start:] = x.ravel()
        return ()


class Read(Op):
    """A copy of a variable's first elements. Those that were never written are undefined."""

    name = "nn.read"
    variable: str
    shape: tuple[Dim, ...]
    dtype: DType

    pure = False

    def infer_types(self, facts: Facts) -> TensorType:
        facts.require_nonnegative("size", *self.shape)
        return tensor(self.shape, self.dtype)

    def evaluate(self, run: Run) -> Array:
        shape = run.shape(self.shape)
        return _elements(run, self.variable, self.dtype, math.prod(shape)).reshape(shape).copy()
