"""The generic path: remainders, transposes, reductions, borders and gathers."""

import itertools

import numpy as np
import pytest

import tenfold
from tenfold.dialects import nn
from tenfold.dialects.text import new_context, verify_module
from tenfold.errors import InputError
from tenfold.interpreters import loop, reference
from tenfold.lowering.lower import Lower
from tests.lowering.helpers import Graph, assert_close, check, for_this_machine, lowered, round_trip

every_target = pytest.mark.parametrize("target", ["x86-64-v3", "x86-64-v4", "aarch64", "generic"])


@every_target
def test_transposes_of_every_kind(target):
    g = Graph()
    x = g.input("a", 2, "b")
    outputs = [g(nn.Neg(g.transpose(x, perm))) for perm in itertools.permutations(range(3))]
    check(
        g,
        outputs,
        {"a": 19, "b": 17},
        {"a": 1, "b": 3},
        {"a": 0, "b": 3},
        target=target,
        threads=[2],
    )


@every_target
@pytest.mark.parametrize("kind", ["sum", "max", "mean"])
def test_reductions_on_each_set_of_axes(target, kind):
    g = Graph()
    x = g.input("a", 3, "b")
    outputs = [g(nn.Reduce(x, kind, axes)) for axes in [(0,), (1,), (2,), (0, 2), (0, 1, 2)]]
    check(g, outputs, {"a": 2, "b": 69}, {"a": 0, "b": 2}, target=target, threads=[2])


@pytest.mark.parametrize("kind", ["max", "min"])
def test_a_nan_in_any_lane_wins_a_reduction(kind):
    g = Graph()
    module = g.module(g(nn.Reduce(g.input(43, 43), kind, (1,))))
    x = np.where(np.eye(43), np.nan, 1).astype(np.float32)
    assert np.isnan(loop.run(lowered(module, target="x86-64-v3"), [x])[0]).all()


def test_long_sums_keep_their_accuracy():
    g = Graph()
    low = lowered(g.module(g(nn.Reduce(g.input("n"), "mean", (0,)))), target="x86-64-v3")
    for_this_machine(low)
    model = tenfold.compile(low)
    (mean,) = model.run(None, {"x0": np.full(30_000_001, 0.1, np.float32)})
    assert mean == pytest.approx(0.1, rel=5e-5)


@every_target
def test_borders_that_fall_inside_a_vector(target):
    g = Graph()
    a, b = g.input(2, "m"), g.input(2, "n")
    joined = g(nn.Concat((a, b, a), 1))
    pads = [g(nn.Pad(b, (1, 3), (0, 5), mode)) for mode in ("constant", "edge", "reflect", "wrap")]
    aligned = g(nn.Concat((g.input(2, 32), g.input(2, 16)), 1))
    check(
        g,
        [joined, aligned, *pads],
        {"m": 11, "n": 21},
        {"m": 0, "n": 2},
        target=target,
        threads=[1],
    )


@every_target
def test_a_size_that_is_1_only_at_run_time_broadcasts(target):
    g = Graph()
    y = g(nn.Sub(g.input("a", "b"), g.input("c", "d")))
    cases = (2, 19, 1, 1), (1, 19, 2, 19), (2, 1, 2, 9)
    check(g, [y], *(dict(zip("abcd", case, strict=True)) for case in cases), target=target)


@pytest.mark.parametrize("layout", ["nchw", "nhwc"])
def test_windows(layout):
    g = Graph()
    x = g.input(*((1, "h", "w", 20) if layout == "nhwc" else (1, 2, "h", "w")))
    window = nn.Window((3, 2), (2, 1), (1, 2), (1, 1, 1, 0))
    pools = [g(nn.Pool(x, kind, window, layout=layout)) for kind in ("max", "mean")]
    check(g, [*pools, g(nn.Unfold(x, window, layout))], {"h": 5, "w": 13}, target="x86-64-v3")


def test_idle_lanes_divide_by_nothing():
    g = Graph()
    module = g.module(g(nn.Div(g.input("n", dtype=np.int32), g.input("n", dtype=np.int32))))
    low, x = lowered(module, target="x86-64-v3"), np.arange(1, 12, dtype=np.int32)
    assert_close(loop.run(low, [x * 7, x]), [np.full(11, 7, np.int32)])
    with pytest.raises(InputError, match="division by zero"):
        loop.run(low, [x, x - 11])


def test_a_long_chain_is_cut_into_kernels_that_share_memory():
    g = Graph()
    y = g.input("n")
    for _ in range(150):
        y = g(nn.Neg(g(nn.Abs(y))))
    module = g.module(y)
    low, feeds = round_trip(lowered(module)), g.feeds({"n": 3})
    assert_close(loop.run(low, feeds), reference.run(module, feeds))
    (workspace,) = (op for op in low.walk() if op.name == "loop.workspace")
    sizes = {"n": 1600}
    for let in (op for op in workspace.parent.ops if op.name == "loop.let"):
        sizes[let.symbol.name] = let.value.evaluate(sizes)
    assert workspace.size.evaluate(sizes) == 2 * 4 * 1600


@pytest.mark.parametrize("target", ["x86-64-v3", "x86-64-v4"])
def test_strides_of_two_are_shuffled(target):
    g = Graph()
    x = g.input(2, "n")
    n = x.type.shape[1]
    odd = g(nn.Neg(g.slice(x, 1, 1, n // 2, 2)))
    doubled = g.reshape(g(nn.Expand(g.reshape(x, (2, n, 1)), (2, n, 2))), (2, 2 * n))
    check(g, [odd, doubled], {"n": 64}, {"n": 37}, {"n": 1}, target=target, threads=[1])


def test_each_stage_of_lowering_prints_parses_and_runs():
    g = Graph()
    x = g.input("n", 5, 8)
    y = g(nn.Softmax(g(nn.MatMul(g(nn.GroupNorm(x, 2, 1e-5, layout="nhwc")), g.weight(8, 7))), 2))
    module, feeds = g.module(y), g.feeds({"n": 2})
    expected = reference.run(module, feeds)
    for stage in Lower().stages():
        stage.apply(new_context(), module)
        module = round_trip(module)
        verify_module(module)
        engine = loop if any(op.name == "loop.entry" for op in module.ops) else reference
        assert_close(engine.run(module, feeds), expected)


@pytest.mark.parametrize("op", [nn.Tanh, nn.Gelu, nn.Softplus, nn.Max])
def test_a_chain_of_long_formulas_does_not_exhaust_the_stack(op):
    g = Graph()
    x = y = g.input(8)
    for _ in range(45):
        y = g(op(y, x) if op is nn.Max else op(y))
    check(g, [y], target="x86-64-v3", threads=[1])


@pytest.mark.parametrize("size", [7, 9, 31, 33, 95])
def test_a_last_step_that_overlaps_stays_inside_its_row(size):
    g = Graph()
    outputs = []
    for x in g.input(3, 9, size), g.input(3, 9, "n"):
        outputs += [g(nn.Reduce(x, kind, (axis,))) for kind in ("max", "sum") for axis in (1, 2)]
        outputs += [g.transpose(x, (0, 2, 1)), g(nn.Add(x, g.weight(9, 1)))]
    check(g, outputs, {"n": size}, target="x86-64-v3", threads=[2])


@pytest.mark.parametrize("scales", [(), (2.5, 1.5)])
@pytest.mark.parametrize("coordinates", ["half_pixel", "pytorch_half_pixel", "align_corners"])
def test_an_image_that_leaves_channels_last_is_enlarged_in_two_steps(scales, coordinates):
    g = Graph()
    x = g.input(1, 4, 6, 3)
    large = [
        g(nn.Resize(x, (10, 9), mode, coordinates, scales=scales, layout="nhwc"))
        for mode in ("linear", "cubic")
    ]
    names = check(g, [g.transpose(y, (0, 3, 1, 2)) for y in large], target="x86-64-v3", threads=[1])
    assert names == {"resize_transpose", "resize"}


@pytest.mark.parametrize("target", ["x86-64-v3", "x86-64-v4", "aarch64"])
def test_a_border_that_crosses_both_the_lanes_and_a_jammed_loop(target):
    """The pool's rows share the pad's single row, so they are jammed. Only they move with a copy."""
    g = Graph()
    padded = g(nn.Pad(g.input(1, 1, 1, "w"), (0, 0, 2, 1), (0, 0, 2, 1)))
    y = g(nn.Pool(padded, "mean", nn.Window((3, 3), pads=(1, 1, 1, 0))))
    check(g, [y], {"w": 35}, target=target, threads=[1])


def test_a_gather_by_a_comparison():
    """The vectorizer of gcc 12 would take the comparison's mask, -1, for the index."""
    g = Graph()
    flags = g.cast(g(nn.Less(g.input(6), g.constant(0, np.float32))), np.dtype(np.int64))
    check(g, [g(nn.Gather(g.input(2, 4), flags, 1))], engine="c", threads=[1])


@pytest.mark.parametrize("target", ["x86-64-v3", "generic"])
def test_a_long_sum_of_equal_terms(target):
    g = Graph()
    low = lowered(g.module(g(nn.Reduce(g.input("n"), "sum", (0,)))), target=target)
    for_this_machine(low)
    x = np.full(65536, 0.1, np.float32)
    (total,) = tenfold.compile(low).run(None, {"x0": x})
    np.testing.assert_allclose(total, x.sum(dtype=float), 5e-6)


def test_what_follows_gathered_rows_is_stored_before_it_is_transposed():
    g = Graph()
    rows = g(nn.Gather(g.input(5, 16), g.constant([4, 0, 2] * 6, np.int64), 0))
    y = g.transpose(g(nn.Relu(rows)), (1, 0))
    assert "transpose" in check(g, [y], target="x86-64-v3", threads=[1])
