"""Dissolves the ops that are faster in parts, and joins the products that are faster as one.

%y = nn.group_norm %x, scale %g, bias %b {groups = 32, epsilon = 1e-05, layout = nhwc}

becomes statistics, and arithmetic that fuses into whatever reads it:

%m = nn.group_moments %x, scale %g {groups = 32, epsilon = 1e-05}
%y = (%x - %m[0]) * %m[1] + %b
"""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import TypeGuard

from xdsl.dialects.builtin import ModuleOp

from tenfold.dialects import nn
from tenfold.dialects.nn.moments import GroupMoments
from tenfold.dialects.nn.movement import invert
from tenfold.dialects.nn.scheduling import has_schedule
from tenfold.dialects.nn.window import to_channels_last
from tenfold.errors import UnsupportedError
from tenfold.ir import dtypes
from tenfold.ir.declarative import describe
from tenfold.lowering.schedules.selection import candidates
from tenfold.shapes import dims
from tenfold.shapes.facts import Facts, at_most
from tenfold.transforms.fold_constants import FoldConstants
from tenfold.transforms.rewriter import (
    Pattern,
    PatternPass,
    Patterns,
    Replacement,
    Rewriter,
    rewrite,
    sole_producer,
)

pattern = Patterns()


@pattern
def forget_sources(op: nn.Op, b: Rewriter) -> Replacement:
    """Symbols are values from here on, so no tensor is kept for the sake of its shape."""
    if isinstance(op, nn.ShapeOf):
        return nn.GenerateShape((), op.input.type.shape, (op.input.type.rank,))
    if isinstance(op, nn.GenerateShape):
        return op.replace(inputs=()) if op.inputs else None
    return op.without_size_sources()


@pattern
def decomposition(op: nn.Op, b: Rewriter) -> Replacement:
    """An op that a schedule may take waits for `select-schedules`."""
    if op.has("element") and len(op.results) == 1:
        return None
    if op.has("element") and not op.has("decompose"):
        message = f"{op.name} has {len(op.results)} results, and 'element' can give only one"
        notes = ["instead, define 'decompose' with an op for each result, or 'loops'"]
        raise UnsupportedError(message, describe(op.location), notes)
    return op.decompose(b) if op.has("decompose") and not candidates(op) else None


def _runs_along_rows(op: nn.Op | None, facts: Facts) -> TypeGuard[nn.Spatial]:
    """Whether an nhwc op between two transposes would vectorise as well without them."""
    match op:
        case nn.Pool(window=window):
            suits = window.rank > 1 or (not window.leaves_image and window.all_strides[-1] <= 2)
        case nn.Resize():
            suits = all(op.repeats(axis, facts) is not None for axis in range(len(op.sizes)))
        case nn.GroupNorm():
            suits = True
        case _:
            return False
    before, after = sole_producer(op.input), op.result.get_user_of_unique_use()
    perm = to_channels_last(op.input.type.rank)
    perms = [step.perm for step in (before, after) if isinstance(step, nn.Transpose)]
    return suits and op.is_channels_last and perms == [perm, invert(perm)]


@pattern
def keep_channels_first(op: nn.Transpose, b: Rewriter) -> Replacement:
    inner = nn.producer(op.input)
    if _runs_along_rows(inner, b.facts) and isinstance(before := inner.input.owner, nn.Transpose):
        return inner.replace(input=before.input, layout="nchw")


@pattern
def enlarge_after_transposing(op: nn.Transpose, b: Rewriter) -> Replacement:
    """Interpolating between whole lines vectorises in any layout, so it can come last."""
    resize = sole_producer(op.input)
    if not isinstance(resize, nn.Resize) or resize.coordinates.startswith("tf_") or resize.factors:
        return None
    if not resize.is_channels_last or op.perm != (0, 3, 1, 2) or resize.mode == "nearest":
        return None
    (height, width), scales, lines = resize.sizes, resize.scales, resize.input.type.shape[1]
    if scales[0] <= 1 if scales else b.facts.proves(at_most(height, lines)):
        return None
    # A half would be rounded twice.
    if dtypes.computed_in(resize.input.type.dtype) != resize.input.type.dtype:
        return None
    wide = b(resize.replace(sizes=(lines, width), scales=scales and (1.0, scales[1])))
    moved = b.transpose(wide, op.perm)
    return resize.replace(input=moved, layout="nchw", scales=scales and (scales[0], 1.0))


@pattern
def group_norm_in_parts(op: nn.GroupNorm, b: Rewriter) -> Replacement:
    if not op.is_channels_last or _runs_along_rows(op, b.facts):
        return None
    batch, channels, sizes = op.split(op.input.type.shape)
    moments = b(GroupMoments(op.input, op.groups, op.epsilon, op.scale))
    per_channel = op.join(batch, channels, [dims.ONE] * len(sizes))
    mean, factor = (b.reshape(b.slice(moments, 0, part, 1), per_channel) for part in range(2))
    wide = dtypes.computed_in(op.input.type.dtype)
    y = b(nn.Mul(b(nn.Sub(b.cast(op.input, wide), mean)), factor))
    return b.cast(
        y if op.bias is None else b(nn.Add(y, b.cast(op.bias, wide))), op.input.type.dtype
    )


@pattern
def unfold_and_matmul_as_conv(op: nn.MatMul, b: Rewriter) -> Replacement:
    """Patches times a constant are a convolution."""
    if has_schedule(op):
        return None
    if op.rhs.type.rank != 2 or nn.recipe_of(op.rhs) is None or op.rhs.type.dtype.kind == "u":
        return None
    match nn.producer(op.lhs):
        case nn.Unfold(layout="nhwc") as unfold if not op.lhs.type.quantization:
            shape = (op.rhs.type.shape[1], unfold.input.type.shape[-1], *unfold.window.kernel)
            filter_ = b.reshape(b.transpose(op.rhs, (1, 0)), shape)
            conv = b(nn.Conv(unfold.input, filter_, unfold.window, op.bias, layout="nhwc"))
            return b.reshape(conv, op.result.type.shape)
        case _:
            return None


@pattern
def repeat_multiplied_channels(op: nn.Conv, b: Rewriter) -> Replacement:
    """A depthwise conv with a few outputs for each channel fills the lanes once its input repeats."""
    outputs, inputs = op.filter.type.shape[:2]
    times = (outputs // op.groups).constant or 0
    if not op.is_channels_last or op.groups == 1 or inputs != 1 or not 1 < times < 8:
        return None
    *cells, channels = op.input.type.shape
    repeated = b(
        nn.Expand(b.reshape(op.input, (*cells, channels, 1)), (*cells, channels, dims.dim(times)))
    )
    return op.replace(input=b.reshape(repeated, (*cells, outputs)), groups=int(outputs))


def _feeds_attention(op: nn.MatMul) -> bool:
    """Whether the product is a projection by constants whose result is only rearranged for attention."""
    constants = [op.rhs] if op.bias is None else [op.rhs, op.bias]
    if has_schedule(op) or op.rhs.type.rank != 2 or None in map(nn.recipe_of, constants):
        return False
    user = op.result.get_user_of_unique_use()
    while isinstance(user, nn.Reshape | nn.Transpose):
        user = user.result.get_user_of_unique_use()
    return isinstance(user, nn.Attention)


@pattern
def merge_projections(op: nn.Attention, b: Rewriter) -> Replacement:
    """Query, key and value that are projected from one tensor come from one matmul."""

    def path(value: nn.Value) -> list[nn.Op]:
        step = nn.producer(value)
        if isinstance(step, nn.Reshape | nn.Transpose):
            return [*rest, step] if (rest := path(step.input)) else []
        return [step] if isinstance(step, nn.MatMul) and _feeds_attention(step) else []

    paths = {field: path(getattr(op, field)) for field in ("query", "key", "value")}
    products = {field: p[0] for field, p in paths.items() if p and isinstance(p[0], nn.MatMul)}
    if (last := products.get("value")) is None:
        return None
    alike = {
        field: product
        for field, product in products.items()
        if product.lhs is last.lhs and (product.bias is None) == (last.bias is None)
    }
    if len(alike) < 2:
        return None
    biases = tuple(product.bias for product in alike.values() if product.bias is not None)
    weights = b(nn.Concat(tuple(product.rhs for product in alike.values()), 1))
    merged = b(nn.MatMul(last.lhs, weights, b(nn.Concat(biases, 0)) if biases else None))
    start, operands = dims.ZERO, dict[str, nn.Value]()
    for field, product in alike.items():
        operands[field] = b.slice(merged, merged.type.rank - 1, start, product.rhs.type.shape[1])
        start += product.rhs.type.shape[1]
        for step in paths[field][1:]:
            operands[field] = b(step.replace(input=operands[field]))
    return op.replace(**operands)


def decompose_unscheduled(module: ModuleOp, ops: Collection[nn.Op]) -> None:
    """Decomposes ops that all their schedules have declined."""

    def declined(op: nn.Op, b: Rewriter) -> Replacement:
        return op.decompose(b) if op in ops else None

    rewrite(module, [declined, *Decompose().patterns()], Decompose.name)


@dataclass(frozen=True)
class Decompose(PatternPass):
    """Dissolves named ops into the parts that kernels are made of."""

    name = "decompose"

    def patterns(self) -> Iterable[Pattern]:
        return [*FoldConstants().patterns(), *pattern]
