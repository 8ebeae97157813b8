"""The CPU's patterns in `decompose`. They give each op the form that fills the lanes."""

from __future__ import annotations

from typing import TypeGuard

from tenfold.dialects import nn
from tenfold.dialects.nn.movement import invert
from tenfold.dialects.nn.window import to_channels_last
from tenfold.ir import dtypes
from tenfold.lowering.group_norms import with_moments
from tenfold.shapes import dims
from tenfold.shapes.facts import Facts, at_most
from tenfold.transforms.rewriter import (
    Patterns,
    Replacement,
    Rewriter,
    sole_producer,
)

pattern = Patterns()


def _runs_along_rows(op: nn.Op | None, facts: Facts) -> TypeGuard[nn.Spatial]:
    """Whether an nhwc op between two transposes would vectorise as well without them."""
    match op:
        case nn.Pool(window=window):
            suits = window.rank > 1 or (not window.leaves_image and window.all_strides[-1] <= 2)
        case nn.Resize():
            suits = all(op.repeats(axis, facts) is not None for axis in range(len(op.sizes)))
        case nn.GroupNorm() | nn.Fold():
            suits = True
        case _:
            return False
    before, after = sole_producer(op.input), op.result.get_user_of_unique_use()
    into, back = (to_channels_last(x.type.rank) for x in (op.input, op.result))
    perms = [step.perm for step in (before, after) if isinstance(step, nn.Transpose)]
    return suits and op.is_channels_last and perms == [into, invert(back)]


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
    return None if _runs_along_rows(op, b.facts) else with_moments(op, b)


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
