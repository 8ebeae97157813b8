"""Ops of PyTorch that are rewritten in its simpler ones before an export."""

from __future__ import annotations

from collections.abc import Callable
from itertools import zip_longest
from typing import Any

from tenfold.compiler.torch_packages import torch


def _angle(z: Any) -> Any:
    """The exporter's has the faults of its atan2, and a translation is not asked for complex numbers."""
    if z.is_complex():
        return torch.atan2(z.imag, z.real)
    return torch.atan2(z.new_zeros(()), torch.where(z == 0, 1, z))


def _encoder_layer(x: Any, width: int, heads: int, *rest: Any) -> Any:
    """The one op that `nn.TransformerEncoderLayer` takes for inference, and that the exporter lacks."""
    F, schema = torch.nn.functional, torch.ops.aten._transformer_encoder_layer_fwd.default._schema
    given = dict(zip_longest((argument.name for argument in schema.arguments[3:]), rest))

    def weights(name: str) -> tuple[Any, Any]:
        return given[name.format("weight")], given[name.format("bias")]

    def attend(x: Any) -> Any:
        projected = F.linear(x, *weights("qkv_{}"))
        q, k, v = projected.unflatten(-1, (3, heads, -1)).permute(2, 0, 3, 1, 4)
        scores = q @ k.mT * (width // heads) ** -0.5
        if (mask := given["mask"]) is not None:
            hidden = mask[:, None, None] if given["mask_type"] == 1 else mask
            scores = scores.masked_fill(hidden != 0, -torch.inf)
        return F.linear((scores.softmax(-1) @ v).transpose(1, 2).flatten(2), *weights("proj_{}"))

    def feed(x: Any) -> Any:
        activation = F.gelu if given["use_gelu"] else F.relu
        return F.linear(activation(F.linear(x, *weights("ffn_{}_1"))), *weights("ffn_{}_2"))

    for part, norm in (attend, weights("norm_{}_1")), (feed, weights("norm_{}_2")):
        if given["norm_first"]:
            x = x + part(F.layer_norm(x, [width], *norm, given["eps"]))
        else:
            x = F.layer_norm(x + part(x), [width], *norm, given["eps"])
    return x


def decompositions() -> dict[Any, Callable[..., Any]]:
    return {
        torch.ops.aten.angle.default: _angle,
        torch.ops.aten._transformer_encoder_layer_fwd.default: _encoder_layer,
    }
