"""Fuses the residual block of diffusion models into one op.

    x ─▶ group_norm ─▶ silu ─▶ conv ─▶ (+) ─▶ group_norm ─▶ silu ─▶ conv ─▶ add ─▶ (scale) ─▶ y
    t ─▶ silu ─▶ matmul ─▶ [N, C, 1, 1] ─┘              x, or a conv of x ───┘
    ---
    %y = nn.resblock %x, %filter1, %filter2, time %t, ...

The time branch may be missing, or may scale and shift the second norm's result. The match walks back
from the add, and gives its reason wherever a block that has both convs turns out to be none.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, TypeVar

from tenfold.dialects import nn
from tenfold.dialects.nn.resblock import ResBlock
from tenfold.ir import locations
from tenfold.ir.declarative import describe
from tenfold.shapes import dims
from tenfold.shapes.dims import Dim
from tenfold.transforms.exactness import expect_no_step_after
from tenfold.transforms.fold_constants import FoldingPass
from tenfold.transforms.matching import scaled, splat
from tenfold.transforms.permutations import padded
from tenfold.transforms.recognize import Recognize
from tenfold.transforms.rewriter import (
    Decline,
    Pattern,
    Patterns,
    Replacement,
    Rewriter,
    commuted,
    sole_producer,
    users,
)

T = TypeVar("T", bound=nn.Op)

pattern = Patterns()


def _decline(reason: str) -> Decline:
    return Decline(f"resblock not fused: {reason}")


class _ChainMatcher:
    """Follows one chain of ops backwards. Nothing outside may use a value inside it."""

    def __init__(self, user: nn.Op) -> None:
        self.user = user
        self.roles: dict[str, nn.Op] = {}

    def back(self, value: nn.Value, kind: type[T], role: str) -> T:
        if not isinstance(op := nn.producer(value), kind):
            raise _decline(f"{op.name if op else 'an input'} stands where {role} should")
        if others := [user for user in users(value) if user is not self.user]:
            place = describe(others[0].location)
            raise _decline(
                f"{role}'s result is also used by {others[0].name}{place and f' ({place})'}"
            )
        self.user = self.roles[role] = op
        return op


def _unreshaped(value: nn.Value) -> nn.Value:
    while isinstance(op := nn.producer(value), nn.Reshape):
        value = op.input
    return value


def _rows(value: nn.Value, image: nn.Spatial) -> tuple[Dim, Dim]:
    """The batch and the channels of a value that is the same all over an image."""
    shape = padded(value.type.shape, image.input.type.rank)
    batch, channels, sizes = image.split(shape)
    if len(shape) != image.input.type.rank or any(size != 1 for size in sizes):
        raise _decline("the time vector does not lie along the channels")
    return batch, channels


def _time(projection: nn.Value, shape: tuple[Dim, Dim], chain: _ChainMatcher) -> dict[str, Any]:
    match nn.producer(projection):
        case nn.MatMul(x, weight, bias) as matmul if isinstance(silu := nn.producer(x), nn.Silu):
            if projection.type.shape != shape:
                raise _decline("the time vector does not have a value for each channel")
            chain.roles |= {"the time silu": silu, "the time matmul": matmul}
            return {"time": silu.input, "time_weight": weight, "time_bias": bias}
        case _:
            raise _decline("the time vector is no matmul of a silu")


def _half(value: nn.Value, index: int, shape: tuple[Dim, Dim]) -> nn.Value:
    """The matrix of whose rows `value` holds the first or the second half."""
    batch, channels = shape
    match nn.producer(_unreshaped(value)):
        case nn.Slice(whole, axis, start, size, 1) if (start, size) == (index * channels, channels):
            if (
                dims.product(whole.type.shape[:axis]) == batch
                and whole.type.shape[axis] == 2 * size
            ):
                return _unreshaped(whole)
        case _:
            pass
    raise _decline("scale and shift are not the two halves of the time vector")


def _split(op: nn.Binary, kind: type[nn.Op]) -> tuple[nn.Value, nn.Value]:
    """The two operands. If an op of this `kind` computes one of them, that one comes first."""
    return max(commuted(op), key=lambda pair: isinstance(nn.producer(pair[0]), kind))


def _scale_shift(value: nn.Value, chain: _ChainMatcher) -> tuple[nn.GroupNorm, dict[str, Any]]:
    """norm * (1 + scale) + shift"""
    product, shift = _split(chain.back(value, nn.Add, "the shift"), nn.Mul)
    normed, gain = _split(chain.back(product, nn.Mul, "the scale"), nn.GroupNorm)
    norm = chain.back(normed, nn.GroupNorm, "the second norm")
    batch, channels = shape = _rows(shift, norm)
    if isinstance(add := nn.producer(_unreshaped(gain)), nn.Add) and _rows(gain, norm) == shape:
        for one, scale in commuted(add):
            if splat(one) == 1 and (whole := _half(scale, 0, shape)) is _half(shift, 1, shape):
                return norm, _time(whole, (batch, 2 * channels), chain) | {
                    "time_mode": "scale_shift"
                }
    raise _decline("the second norm is not multiplied by 1 + scale")


def _match(add: nn.Add, branch: nn.Value, residual: nn.Value) -> ResBlock:
    chain = _ChainMatcher(add)
    conv2 = chain.back(branch, nn.Conv, "the second conv")
    y = chain.back(conv2.input, nn.Silu, "the second silu").input
    if isinstance(nn.producer(y), nn.Add):
        norm2, time = _scale_shift(y, chain)
    else:
        norm2, time = chain.back(y, nn.GroupNorm, "the second norm"), {}
    y = norm2.input
    if isinstance(nn.producer(y), nn.Add) and not time:
        y, vector = _split(chain.back(y, nn.Add, "the sum with time"), nn.Conv)
        time = _time(_unreshaped(vector), _rows(vector, norm2), chain)
    conv1 = chain.back(y, nn.Conv, "the first conv")
    y = chain.back(conv1.input, nn.Silu, "the first silu").input
    norm1 = chain.back(y, nn.GroupNorm, "the first norm")

    convs = [conv1, conv2]
    skip: dict[str, Any] = {}
    if residual is not norm1.input:
        conv = nn.producer(residual)
        if not isinstance(conv, nn.Conv) or conv.input is not norm1.input:
            raise _decline("the residual comes from another tensor")
        chain.user = add
        convs.append(chain.back(residual, nn.Conv, "the skip conv"))
        skip = {"skip_filter": conv.filter, "skip_bias": conv.bias, "skip_window": conv.window}
    if any(conv.groups != 1 for conv in convs):
        raise _decline("a conv has groups")
    if any(op.layout != norm1.layout for op in (norm2, *convs)):
        raise _decline("its ops differ in layout")
    for role, op in chain.roles.items():
        op.location = locations.in_role(op.location, locations.FIRST if op is norm1 else role)
    return ResBlock(
        norm1.input,
        conv1.filter,
        conv2.filter,
        groups=(norm1.groups, norm2.groups),
        epsilons=(norm1.epsilon, norm2.epsilon),
        window1=conv1.window,
        window2=conv2.window,
        scale1=norm1.scale,
        shift1=norm1.bias,
        bias1=conv1.bias,
        scale2=norm2.scale,
        shift2=norm2.bias,
        bias2=conv2.bias,
        layout=norm1.layout,
        **time,
        **skip,
    )


def _is_second_half(value: nn.Value) -> bool:
    """Whether `value` is a conv of a silu, and something other than an input lies before that."""
    match nn.producer(value):
        case nn.Conv(x) if isinstance(silu := nn.producer(x), nn.Silu):
            return isinstance(nn.producer(silu.input), nn.GroupNorm | nn.Add | nn.Unary)
        case _:
            return False


@pattern
def resblock(op: nn.Add, b: Rewriter) -> Replacement:
    reasons: list[Decline] = []
    for branch, residual in commuted(op):
        # The add of the time vector has a conv before it too, but no image beside that.
        if _is_second_half(branch) and not isinstance(
            nn.producer(_unreshaped(residual)), nn.MatMul
        ):
            try:
                return _match(op, branch, residual)
            except Decline as reason:
                reasons.append(reason)
    if reasons:
        raise reasons[0]


@pattern
def output_scale(op: nn.Mul | nn.Div, b: Rewriter) -> Replacement:
    if (found := scaled(op)) and isinstance(block := sole_producer(found[0]), ResBlock):
        expect_no_step_after(op.result, f"{op.name} not absorbed")
        return block.replace(output_scale=block.output_scale * found[1])


@dataclass(frozen=True)
class FuseResBlock(FoldingPass):
    """Fuses residual blocks, after recognizing their norms, activations and biases."""

    name = "fuse-resblock"

    def patterns(self) -> list[Pattern]:
        return [*Recognize().patterns(), *pattern]
