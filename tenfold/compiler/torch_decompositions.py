"""Ops of PyTorch that are rewritten in its simpler ones before an export."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any


def _angle(torch: Any, z: Any) -> Any:
    """The exporter's has the faults of its atan2, and a translation is not asked for complex numbers."""
    if z.is_complex():
        return torch.atan2(z.imag, z.real)
    return torch.atan2(z.new_zeros(()), torch.where(z == 0, 1, z))


def _encoder_layer(torch: Any, x: Any, width: int, heads: int, *rest: Any) -> Any:
    """The one op that `nn.TransformerEncoderLayer` takes for inference, and that the exporter lacks."""
    F = torch.nn.functional
    inward, outward, (is_gelu, is_norm_first, epsilon) = rest[0:2], rest[2:4], rest[4:7]
    norms, up, down = (rest[7:9], rest[9:11]), rest[11:13], rest[13:15]
    mask, mask_type = (*rest[15:], None, None)[:2]

    def attend(x: Any) -> Any:
        q, k, v = F.linear(x, *inward).unflatten(-1, (3, heads, -1)).permute(2, 0, 3, 1, 4)
        scores = q @ k.mT * (width // heads) ** -0.5
        if mask is not None:
            hidden = mask[:, None, None] if mask_type == 1 else mask
            scores = scores.masked_fill(hidden != 0, -torch.inf)
        return F.linear((scores.softmax(-1) @ v).transpose(1, 2).flatten(2), *outward)

    def feed(x: Any) -> Any:
        return F.linear((F.gelu if is_gelu else F.relu)(F.linear(x, *up)), *down)

    for part, norm in zip((attend, feed), norms, strict=True):
        if is_norm_first:
            x = x + part(F.layer_norm(x, [width], *norm, epsilon))
        else:
            x = F.layer_norm(x + part(x), [width], *norm, epsilon)
    return x


def decompositions(torch: Any) -> dict[Any, Callable[..., Any]]:
    return {
        torch.ops.aten.angle.default: partial(_angle, torch),
        torch.ops.aten._transformer_encoder_layer_fwd.default: partial(_encoder_layer, torch),
    }
