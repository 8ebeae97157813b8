"""RMS, layer and group norms. Their scales and shifts are absorbed afterwards, in `affine`.

    %g = nn.reshape %x {shape = [n, 32, 10 * h * w]}
    %i = nn.group_norm %g {groups = 32, epsilon = 1e-05}
    %y = nn.reshape %i {shape = [n, 320, h, w]}
    ---
    %y = nn.group_norm %x {groups = 32, epsilon = 1e-05}

A layer norm is found in two steps: as an RMS norm, and then as one whose input is centred.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from tenfold.dialects import nn
from tenfold.shapes.dims import Shape
from tenfold.transforms.exactness import expect_no_step_after
from tenfold.transforms.matching import may_overflow, splat
from tenfold.transforms.rewriter import (
    Decline,
    Patterns,
    Replacement,
    Rewriter,
    commuted,
    sole_producer,
)

pattern = Patterns()


@pattern
def rms_norm(op: nn.Div | nn.Mul, b: Rewriter) -> Replacement:
    """x / sqrt(mean(x * x) + epsilon)"""
    for x, other in commuted(op):
        radicand = _under_root(other) if isinstance(op, nn.Div) else _under_inverse_root(other)
        found = _mean_square(radicand)
        if found and found.of is x and x.type == op.result.type:
            expect_no_step_after(op.result, "norm not recognized")
            return found.norm()


@pattern
def distributed_norm(op: nn.Add, b: Rewriter) -> Replacement:
    """TensorFlow's x * f + (bias - mean * f), where f is scale / sqrt(variance + epsilon)."""
    for scaled, shift in commuted(op):
        product, offset = sole_producer(scaled), nn.producer(shift)
        moved = nn.producer(offset.rhs) if isinstance(offset, nn.Sub) else None
        if not (offset and isinstance(product, nn.Mul) and isinstance(moved, nn.Mul)):
            continue
        for x, factor in commuted(product):
            for root, scale in _factorings(factor):
                found = _mean_square(_under_inverse_root(root))
                if not found or not isinstance(centred := nn.producer(found.of), nn.Sub):
                    continue
                is_whole = centred.lhs is x and x.type == op.result.type
                if is_whole and (centred.rhs, factor) in commuted(moved):
                    if scale and may_overflow(scale):
                        raise Decline("norm not recognized: its scale may be infinite")
                    y = b(found.norm())
                    return nn.Add(b(nn.Mul(y, scale)) if scale else y, offset.tensors[0])


def _factorings(value: nn.Value) -> Sequence[tuple[nn.Value, nn.Value | None]]:
    op = nn.producer(value)
    return commuted(op) if isinstance(op, nn.Mul) else [(value, None)]


@dataclass(frozen=True)
class _MeanSquare:
    """mean(of * of) + epsilon"""

    of: nn.Value
    axes: tuple[int, ...]
    epsilon: float

    def norm(self) -> nn.RMSNorm:
        if not self.axes or self.axes != tuple(range(self.axes[0], self.of.type.rank)):
            raise Decline("norm not recognized: its axes are not the last ones")
        return nn.RMSNorm(self.of, self.axes[0], self.epsilon)


def _mean_square(value: nn.Value | None) -> _MeanSquare | None:
    add = nn.producer(value)
    for mean, term in commuted(add) if isinstance(add, nn.Add) else ():
        match nn.producer(mean), splat(term):
            case nn.Reduce(squares, "mean", axes), float(epsilon) if x := _squared(squares):
                return _MeanSquare(x, axes, epsilon)
            case _:
                pass
    return None


def _under_root(value: nn.Value) -> nn.Value | None:
    match nn.producer(value):
        case nn.Sqrt(x):
            return x
        case nn.Pow(x, exponent) if splat(exponent) == 0.5:
            return x
        case _:
            return None


def _under_inverse_root(value: nn.Value) -> nn.Value | None:
    match nn.producer(value):
        case nn.Div(one, root) if splat(one) == 1:
            return _under_root(root)
        case nn.Pow(x, exponent) if splat(exponent) == -0.5:
            return x
        case _:
            return None


def _squared(value: nn.Value) -> nn.Value | None:
    match nn.producer(value):
        case nn.Mul(x, y) if x is y:
            return x
        case nn.Pow(x, exponent) if splat(exponent) == 2 and x.type == value.type:
            return x
        case _:
            return None


@pattern
def layer_norm(op: nn.RMSNorm, b: Rewriter) -> Replacement:
    """The RMS norm of x - mean(x)."""
    if isinstance(centred := nn.producer(op.input), nn.Sub):
        match nn.producer(centred.rhs):
            case nn.Reduce(x, "mean", op.axes) if x is centred.lhs:
                return nn.LayerNorm(x, op.axis, op.epsilon, op.scale, op.bias)
            case _:
                pass


@pattern
def neutral_parameter(op: nn.GroupNorm | nn.LayerNorm | nn.RMSNorm, b: Rewriter) -> Replacement:
    if splat(op.scale) == 1:
        return op.replace(scale=None)
    if splat(op.bias) == 0:
        return op.replace(bias=None)


@pattern
def group_norm(op: nn.Reshape, b: Rewriter) -> Replacement:
    """An instance norm of a view in which each group is one channel."""
    norm = sole_producer(op.input)
    if not isinstance(norm, nn.GroupNorm) or norm.is_channels_last:
        return None
    batch, groups, *_ = norm.input.type.shape
    if groups != norm.groups or not isinstance(view := nn.producer(norm.input), nn.Reshape):
        return None

    def has_channels(shape: Shape) -> bool:
        channels = shape[1].constant if len(shape) > 2 and shape[0] == batch else None
        return channels is not None and channels % norm.groups == 0

    # Reshapes before and after the norm have been merged with its own, so either end may be its.
    shape = next(filter(has_channels, (op.shape, view.input.type.shape)), None)
    if shape is None:
        raise Decline("group norm not recognized: neither shape has channels that fill the groups")

    def per_channel(per_group: nn.Value | None) -> nn.Value | None:
        if per_group is None:
            return None
        spread = nn.Expand(b.reshape(per_group, (groups, 1)), (groups, shape[1] // groups))
        return b.reshape(b(spread), shape[1:2])

    scale, bias = per_channel(norm.scale), per_channel(norm.bias)
    whole = norm.replace(input=b.reshape(view.input, shape), scale=scale, bias=bias)
    return b.reshape(b(whole), op.shape)
