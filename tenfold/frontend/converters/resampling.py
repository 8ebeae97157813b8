"""Resizing."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeGuard, TypeVar, get_args

from tenfold.dialects import nn
from tenfold.dialects.nn import Value, resize
from tenfold.dialects.nn.movement import replaced
from tenfold.frontend.builder import NodeBuilder
from tenfold.frontend.registry import converter
from tenfold.ir import dtypes
from tenfold.ir.dtypes import F32, F64, I64
from tenfold.shapes import dims
from tenfold.shapes.dims import Dim

T = TypeVar("T")
Factor = float | Value
"""The scale of an axis: a number, or a scalar that is computed at run time."""


def _scaled(size: Dim, factor: float) -> Dim:
    """floor(size * factor): exact for a small fraction, and otherwise as float32 has it."""
    numerator, denominator = factor.as_integer_ratio()
    if max(numerator, denominator) <= 64 or denominator == 1:
        return size * numerator // denominator
    return dims.scale(size, factor)


def _is_given(value: Value | None) -> TypeGuard[Value]:
    return value is not None and value.type.size != 0


@converter("Resize", since=11)
def resize_(
    b: NodeBuilder,
    x: Value,
    roi: Value | None = None,
    scales: Value | None = None,
    sizes: Value | None = None,
    *,
    axes: Sequence[int] | None = None,
    keep_aspect_ratio_policy: str = "stretch",
    mode: Any = "nearest",
    coordinate_transformation_mode: Any = "half_pixel",
    nearest_mode: Any = "round_prefer_floor",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    antialias: int = 0,
    extrapolation_value: float = 0.0,
) -> Value:
    coordinates, shape, rank = coordinate_transformation_mode, x.type.shape, x.type.rank
    for given, kind in (
        (mode, resize.Mode),
        (coordinates, resize.Coordinates),
        (nearest_mode, resize.Rounding),
    ):
        b.expect(given in get_args(kind), f"'{given}' is not one of {', '.join(get_args(kind))}")
    b.expect(_is_given(scales) != _is_given(sizes), "exactly one of scales and sizes must be given")
    chosen = b.axes(range(rank) if axes is None else axes, rank)
    old = [shape[axis] for axis in chosen]
    if _is_given(scales):
        new, factors = _by_scales(b, old, scales)
    else:
        assert sizes is not None
        new, factors = _fitted(b, old, sizes, keep_aspect_ratio_policy)

    def on_all_axes(items: Sequence[T], defaults: Sequence[T]) -> list[T]:
        given = dict(zip(chosen, items, strict=True))
        return [given.get(axis, default) for axis, default in enumerate(defaults)]

    new = on_all_axes(new, shape)
    factors = factors and on_all_axes(factors, [1.0] * rank)
    starts, ends = [0.0] * rank, [1.0] * rank
    crops = coordinates == "tf_crop_and_resize"
    if crops and _is_given(roi):
        region: list[float] = b.array(roi).astype(F64).ravel().tolist()
        starts = on_all_axes(region[: len(chosen)], starts)
        ends = on_all_axes(region[len(chosen) :], ends)
    interpolates = mode != "nearest"

    def resized(image: Value, own: Sequence[int]) -> Value:
        """The axes `own` of x are the image's spatial ones. -1 stands for one that stays."""
        given: list[Factor] = (
            [factors[axis] if axis >= 0 else 1.0 for axis in own] if factors else []
        )
        numbers = [factor for factor in given if isinstance(factor, float)]
        target = [new[axis] if axis >= 0 else image.type.shape[-1] for axis in own]
        is_exact = all(
            size * int(factor) == n and factor.is_integer()
            for size, factor, n in zip(image.type.shape[2:], numbers, target, strict=False)
        )
        op = nn.Resize(
            image,
            tuple(target),
            mode,
            coordinates,
            "round_prefer_floor" if interpolates else nearest_mode,
            () if is_exact or len(numbers) < len(given) else tuple(numbers),
            cubic_coeff_a if mode == "cubic" else -0.75,
            interpolates and bool(exclude_outside),
            interpolates and bool(antialias),
            tuple(side[axis] for side in (starts, ends) for axis in own) if crops else (),
            extrapolation_value if crops else 0.0,
            sources=b.sources(sizes),
            factors=_stacked(b, given) if len(numbers) < len(given) else None,
        )
        return b(op)

    changing = [
        axis
        for axis in range(rank)
        if not b.facts.same(new[axis], shape[axis])
        or (factors and factors[axis] != 1)
        or (starts[axis], ends[axis]) != (0, 1)
    ]
    rounds = interpolates and dtypes.is_integer(x.type.dtype)
    is_image, y = rank > 2 and min(changing, default=2) >= 2, b.cast(x, F64) if rounds else x
    is_known = all(isinstance(factor, float) for factor in factors)
    if not coordinates.startswith("tf_") and (
        (interpolates and antialias) or not (is_image or is_known)
    ):
        y = b.widen(y)
        # The batch and the channels hardly ever change, so they wait until the image has shrunk.
        for axis in sorted(changing, key=lambda axis: axis < 2):
            y = _along(b, y, axis, lambda lines, axis=axis: resized(lines, [axis, -1]))
    elif is_image:
        y = resized(y, range(2, rank))
    else:  # All axes are spatial ones of a new image.
        y = b.reshape(resized(b.reshape(y, (1, 1, *shape)), range(rank)), new)
    return b.cast(b(nn.Round(y)) if rounds else y, x.type.dtype)


def _along(b: NodeBuilder, x: Value, axis: int, resize: Callable[[Value], Value]) -> Value:
    """Resizes one axis, as the rows of an image whose width stays. So the cells of a wide filter
    are added, not multiplied, over the axes, and each weight serves a whole row."""
    moved = 0 if dims.product(x.type.shape[axis + 1 :]) == 1 else axis
    shape = (x := b.move_axis(x, axis, moved)).type.shape
    y = resize(
        b.reshape(
            x, (dims.product(shape[:moved]), 1, shape[moved], dims.product(shape[moved + 1 :]))
        )
    )
    return b.move_axis(b.reshape(y, replaced(shape, moved, y.type.shape[2])), moved, axis)


def _factors(b: NodeBuilder, scales: Value) -> list[Factor]:
    """The scale of each axis: a number if it is a constant, or the value of a small input."""
    if b.known(scales) is None and isinstance(op := nn.producer(scales), nn.Concat):
        return [factor for part in op.inputs for factor in _factors(b, part)]
    if (array := b.known_if_fixed(scales)) is not None:
        return [float(factor) for factor in array.ravel()]
    vector = b.cast(b.flatten(scales), F32)
    return [b.pick(vector, 0, i) for i in range(b.static(scales.type.size, "the number of scales"))]


def _stacked(b: NodeBuilder, factors: Sequence[Factor]) -> Value:
    return b.stack((b.constant(f, F32) if isinstance(f, float | int) else f for f in factors), 0)


def _by_scales(b: NodeBuilder, old: Sequence[Dim], scales: Value) -> tuple[list[Dim], list[Factor]]:
    new: list[Dim] = []
    for size, factor in zip(old, factors := _factors(b, scales), strict=True):
        if isinstance(factor, float):
            b.expect(0 < factor < 2**31, "scales must be positive")
            new.append(_scaled(size, factor))
        else:
            b.require_true(b.less(0, factor), "is_positive", "scales must be positive")
            new.append(b.bind(b.cast(b.mul(b.scalar(size, F32), factor), I64), "scaled"))
    return new, factors


def _fitted(
    b: NodeBuilder, old: Sequence[Dim], sizes: Value, policy: str
) -> tuple[list[Dim], list[Factor]]:
    """The new sizes and, unless they follow from those, the scales."""
    if policy == "stretch":
        return list(b.sizes(sizes)), []
    b.expect(policy in ("not_larger", "not_smaller"), f"'{policy}' is not a policy")
    if b.known(sizes) is not None and all(size.constant is not None for size in old):
        ratios = [new / int(size) for new, size in zip(b.ints(sizes), old, strict=True)]
        factor = min(ratios) if policy == "not_larger" else max(ratios)
        return [dims.dim(int(int(size) * factor + 0.5)) for size in old], [factor] * len(old)
    before = b.cast(b.vector(old), F32)
    kind = "min" if policy == "not_larger" else "max"
    ratio = b.reduce(kind, b.div(b.cast(sizes, F32), before), [0], keep=False)
    return list(b.sizes(b.cast(b.add(b.mul(before, ratio), 0.5), I64))), [ratio] * len(old)


@converter("Upsample", since=7)
@converter("Resize", since=10)
def upsample(
    b: NodeBuilder, x: Value, scales: Value | Sequence[float], *, mode: str = "nearest"
) -> Value:
    scales = b.constant(scales, F32) if isinstance(scales, Sequence) else scales
    # Nearest neighbours round down where an axis grows, and up where it shrinks.
    factors = _factors(b, scales)
    for rounding in ("floor", "ceil") if mode == "nearest" else ("floor",):
        pick, pick_value = (max, b.max) if rounding == "floor" else (min, b.min)
        part = [pick(f, 1.0) if isinstance(f, float) else pick_value(f, 1) for f in factors]
        part = part if mode == "nearest" else factors
        if any(factor != 1 for factor in part):
            x = resize_(
                b,
                x,
                scales=_stacked(b, part),
                mode=mode.replace("bilinear", "linear"),
                coordinate_transformation_mode="asymmetric",
                nearest_mode=rounding,
            )
    return x
