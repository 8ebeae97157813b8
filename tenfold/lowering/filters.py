"""The orders in which kernels want a convolution's constant filter."""

from __future__ import annotations

from tenfold.dialects import nn
from tenfold.dialects.nn.constants import Recipe
from tenfold.lowering.weights import computed
from tenfold.shapes.dims import product


def as_matrices(filter_: Recipe, groups: int) -> Recipe:
    """The filter as a matrix for each group: [groups, taps * channels, outputs of a group]."""
    outputs, channels, *window = filter_.type.shape
    columns, taps = outputs // groups, product(window)
    split = computed(nn.Reshape, filter_, shape=(groups, columns, channels, taps))
    moved = computed(nn.Transpose, split, perm=(0, 3, 2, 1))
    return computed(nn.Reshape, moved, shape=(groups, taps * channels, columns))


def outputs_last(filter_: Recipe) -> Recipe:
    """The filter as [channels, *window, outputs], for kernels with the outputs in the lanes."""
    return computed(nn.Transpose, filter_, perm=(*range(1, filter_.type.rank), 0))
