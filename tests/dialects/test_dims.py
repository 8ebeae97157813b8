"""The dim algebra against integer arithmetic."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tenfold.ir.syntax import Reader, read_all
from tenfold.shapes import dims
from tests.dialects.expressions import NAMES, POINTS, build, expressions, table, value

h, n, w = map(dims.symbol, "hnw")
large_points = st.fixed_dictionaries({name: st.integers(0, dims.LIMIT) for name in NAMES})


@given(expressions(max_leaves=8), large_points)
def test_value_bounds_and_sign(expression, large):
    size = build(expression)
    low, high = size.bounds()
    nonnegative = dims.is_nonnegative(size)
    for point, expected in table(expression, [*POINTS, large]):
        assert size.evaluate(point) == expected
        assert low <= expected <= high
        assert expected >= 0 or not nonnegative


@given(expressions(max_leaves=8))
def test_text_reads_back(expression):
    size = build(expression)
    assert read_all(str(size), Reader.dim) == size


@given(st.text(min_size=1))
def test_any_name_reads_back(name):
    size = 2 * dims.symbol(name) + 1
    assert read_all(str(size), Reader.dim) == size


@given(expressions(), expressions(max_leaves=3))
def test_substitution(outer, inner):
    size = build(outer).substitute({"h": build(inner)})
    for point, image in table(inner):
        if image >= 0 and (expected := value(outer, point | {"h": image})) is not None:
            assert size.evaluate(point) == expected


@given(expressions(), expressions(max_leaves=3))
def test_long_division(a, b):
    a, b = build(a), build(b)
    if b != 0:
        quotient, rest = dims.divide(a, b)
        assert quotient * b + rest == a


@given(expressions("hnij"), expressions("hn", 3), expressions("hni", 3))
def test_loop_indices_stay_below_their_extents(expression, outer, inner):
    i = dims.symbol("i", build(outer))
    j = dims.symbol("j", build(inner).substitute({"i": i}))
    size = build(expression).substitute({"i": i, "j": j})
    low, high = size.bounds()
    nonnegative = dims.is_nonnegative(size)

    def steps(extent):
        return (
            sorted({0, 1, extent // 2, extent - 1} & {*range(min(extent, 999))}) if extent else []
        )

    for point, extent in table(outer, [point for point in POINTS if point["w"] == 0]):
        for first in steps(extent):
            for second in steps(value(inner, point | {"i": first})):
                at = point | {"i": first, "j": second}
                if (expected := value(expression, at)) is not None:
                    assert size.evaluate(at) == expected
                    assert low <= expected <= high
                    assert expected >= 0 or not nonnegative


i, j = dims.symbol("i", h), dims.symbol("j", w)


@pytest.mark.parametrize(
    ("size", "simplest"),
    [
        (n * h * w * 64 // (n * 8), 8 * h * w),
        ((2 * h + 1) // 2, h),
        ((h // 2) // 2, h // 4),
        ((h + 2 - 3) // 2 + 1, (h + 1) // 2),
        (dims.minimum(h, 2**63 - 1), h),
        (dims.maximum(h, 0), h),
        (dims.broadcast(h, dims.broadcast(w, h)), dims.broadcast(h, w)),
        ((i * w + j) // w, i),
        ((i * w + j) % w, j),
        (dims.scale(10, 0.7), 7),
    ],
    ids=str,
)
def test_identities(size, simplest):
    assert size == simplest
