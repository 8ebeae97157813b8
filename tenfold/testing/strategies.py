"""Hypothesis strategies for shapes, types and a module's inputs."""

from __future__ import annotations

from collections.abc import Sequence

from hypothesis import strategies as st
from xdsl.dialects.builtin import ModuleOp

from tenfold.dialects import nn
from tenfold.ir import dtypes
from tenfold.ir.dtypes import Array, DType
from tenfold.shapes import dims
from tenfold.shapes.dims import Shape
from tenfold.testing.samples import Sampler

_SIZES = dims.shape_of([1, 2, 3, 0, 5, 16, *map(dims.symbol, "abc")])


def shapes(min_rank: int = 0, max_rank: int = 4) -> st.SearchStrategy[Shape]:
    """Shapes of small numbers, 0 and 1 among them, and of the symbols a, b and c."""
    return st.lists(st.sampled_from(_SIZES), min_size=min_rank, max_size=max_rank).map(tuple)


def tensor_types(
    elements: Sequence[DType] = (dtypes.F32,), min_rank: int = 0, max_rank: int = 4
) -> st.SearchStrategy[nn.TensorType]:
    return st.builds(nn.tensor, shapes(min_rank, max_rank), st.sampled_from(elements))


def inputs(module: ModuleOp) -> st.SearchStrategy[list[Array]]:
    """Arrays for the main function's inputs, of sizes that pass its guards."""
    return st.integers(0, 2**32).map(Sampler(module))
