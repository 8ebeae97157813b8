"""Resizing."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeGuard, TypeVar, get_args

import numpy as np

from tenfold.dialects import nn
from tenfold.dialects.nn import Value, resize
from tenfold.frontend.builder import NodeBuilder
from tenfold.frontend.registry import converter
from tenfold.ir import dtypes
from tenfold.ir.dtypes import F32, F64
from tenfold.shapes import dims
from tenfold.shapes.dims import Dim

T = TypeVar("T")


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
        factors: list[float] = b.array(scales).ravel().tolist()
        b.expect(all(0 < factor < 2**31 for factor in factors), "scales must be positive")
        new = [_scaled(size, factor) for size, factor in zip(old, factors, strict=True)]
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
    # Unless the first two axes stay as they are, all axes are spatial ones of a new image.
    is_image = rank > 2 and b.facts.same_shape(tuple(new[:2]), shape[:2])
    is_image &= set(factors[:2] + ends[:2]) == {1} and set(starts[:2]) == {0}
    skip = 2 if is_image else 0
    image = x if is_image else b.reshape(x, (1, 1, *shape))
    interpolates = mode != "nearest"
    rounds = interpolates and dtypes.is_integer(x.type.dtype)
    exact = all(
        size * int(f) == n and f.is_integer()
        for size, f, n in zip(shape, factors, new, strict=False)
    )
    op = nn.Resize(
        b.cast(image, F64) if rounds else image,
        tuple(new[skip:]),
        mode,
        coordinates,
        "round_prefer_floor" if interpolates else nearest_mode,
        () if exact else tuple(factors[skip:]),
        cubic_coeff_a if mode == "cubic" else -0.75,
        interpolates and bool(exclude_outside),
        interpolates and bool(antialias),
        (*starts[skip:], *ends[skip:]) if crops else (),
        extrapolation_value if crops else 0.0,
        sources=b.sources(sizes),
    )
    y = b.cast(b(nn.Round(b(op))), x.type.dtype) if rounds else b(op)
    return y if is_image else b.reshape(y, new)


def _fitted(
    b: NodeBuilder, old: Sequence[Dim], sizes: Value, policy: str
) -> tuple[list[Dim], list[float]]:
    """The new sizes and, unless they follow from those, the scales."""
    if policy == "stretch":
        return list(b.sizes(sizes)), []
    b.expect(policy in ("not_larger", "not_smaller"), f"'{policy}' is not a policy")
    static = [b.static(size, "a size whose ratio is kept") for size in old]
    ratios = [new / size for new, size in zip(b.ints(sizes), static, strict=True)]
    factor = min(ratios) if policy == "not_larger" else max(ratios)
    return [dims.dim(int(size * factor + 0.5)) for size in static], [factor] * len(old)


@converter("Upsample", since=7)
@converter("Resize", since=10)
def upsample(
    b: NodeBuilder, x: Value, scales: Value | Sequence[float], *, mode: str = "nearest"
) -> Value:
    scales = b.constant(scales, F32) if isinstance(scales, Sequence) else scales
    factors = b.array(scales)
    # Nearest neighbours round down where an axis grows, and up where it shrinks.
    steps = [("floor", np.maximum(factors, 1)), ("ceil", np.minimum(factors, 1))]
    for rounding, part in steps if mode == "nearest" else [("floor", factors)]:
        if (part != 1).any():
            x = resize_(
                b,
                x,
                scales=b.constant(part),
                mode=mode.replace("bilinear", "linear"),
                coordinate_transformation_mode="asymmetric",
                nearest_mode=rounding,
            )
    return x
