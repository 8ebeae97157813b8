"""Separates a group norm's statistics from its arithmetic, which then fuses into whatever reads it.

%y = nn.group_norm %x, scale %g, bias %b {groups = 32, epsilon = 1e-05, layout = nhwc}
---
%m = nn.group_moments %x, scale %g {groups = 32, epsilon = 1e-05}
%y = (%x - %m[0]) * %m[1] + %b
"""

from __future__ import annotations

from tenfold.dialects import nn
from tenfold.dialects.nn.moments import GroupMoments
from tenfold.ir import dtypes
from tenfold.shapes import dims
from tenfold.transforms.rewriter import Replacement, Rewriter


def with_moments(op: nn.GroupNorm, b: Rewriter) -> Replacement:
    if not op.is_channels_last:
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
