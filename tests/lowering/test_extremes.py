"""Kernels on values that are huge, not finite or far from 0. Each element has its own bound."""

from functools import cache

import numpy as np
import pytest

import tenfold
from tenfold.dialects import nn
from tenfold.dialects.nn.scheduling import SCHEDULE, Choice, ScheduleAttr
from tenfold.interpreters import reference
from tenfold.shapes import dims
from tests.frontend.models import model, run
from tests.lowering.helpers import Graph, for_this_machine, interpret, kernel_names, lowered

NO_DATA = np.nan, np.inf, -3.4028235e38, 9.96921e36, 1e20, 1e7, 1e3


def scheduled(value, name, **parameters):
    value.owner.attributes[SCHEDULE] = ScheduleAttr(Choice(name, (*parameters.items(),)))
    return value


def compiled(module, threads=2):
    for_this_machine(low := lowered(module, target="x86-64-v3"))
    built = tenfold.compile(low, threads=threads)
    return lambda *feeds: built.run(None, {f"x{i}": x for i, x in enumerate(feeds)})[0]


def conv_of(weights, outputs=None, is_doubled=False, pads=(1, 1, 1, 1)):
    g = Graph()
    x = g.input("n", "h", "w", weights.shape[1], dtype=weights.dtype)
    if is_doubled:
        n, h, w, c = x.type.shape
        x = g(nn.Expand(g.reshape(x, (n, h, 1, w, 1, c)), dims.shape_of((n, h, 2, w, 2, c))))
        x = g.reshape(x, (n, 2 * h, 2 * w, c))
    y = g(nn.Conv(x, g.constant(weights), nn.Window((3, 3), pads=pads), layout="nhwc"))
    return g.module(scheduled(y, "winograd", outputs=outputs) if outputs else y)


def assert_convolves(actual, x, weights, **options):
    """Within a share of the sum of each output's own terms."""
    x, weights = x.astype(np.float64), weights.astype(np.float64)
    (exact,) = reference.run(conv_of(weights, **options), [x])
    (terms,) = reference.run(conv_of(abs(weights), **options), [abs(x)])
    is_finite, may_overflow = np.isfinite(terms), np.isfinite(terms) & (terms > 3e38)
    np.testing.assert_array_equal(actual[~is_finite], exact[~is_finite])
    is_bound = is_finite & ~may_overflow
    assert (abs(actual[is_bound] - exact[is_bound]) <= 2e-5 * terms[is_bound]).all()


WEIGHTS = np.random.default_rng(0).normal(0, 0.06, (40, 35, 3, 3)).astype(np.float32)
FORMS = {
    "4x4": ("4", {}),
    "2x2": ("2", {"pads": (0, 2, 0, 0)}),
    "upsampled": ("4", {"is_doubled": True}),
}


@cache
def winograd(form):
    outputs, options = FORMS[form]
    return compiled(conv_of(WEIGHTS, outputs, **options))


@pytest.mark.parametrize("background", [0, 1e-6, 1])
@pytest.mark.parametrize("form", FORMS)
def test_under_winograd_an_output_depends_only_on_its_window(form, background):
    rng = np.random.default_rng(1)
    for mark in NO_DATA:
        x = background * rng.standard_normal((2, 13, 18, 35), np.float32)
        x[0, 5, 6], x[0, -1, -1], x[1, 0, 0, 34], x[1, 8:, 9:] = mark, mark, mark, mark
        assert_convolves(winograd(form)(x), x, WEIGHTS, **FORMS[form][1])


def test_under_winograd_a_blank_window_gives_exactly_zero():
    x = np.random.default_rng(1).standard_normal((1, 14, 15, 35), np.float32)
    x[:, 5:, 2:] = 0
    y = winograd("4x4")(x)
    assert not y[:, 6:, 3:].any()
    assert_convolves(y, x, WEIGHTS)


def test_a_channel_in_large_units_hides_no_outlier_from_winograd():
    weights = WEIGHTS.copy()
    weights[:, 0] *= 1e-9
    x = np.random.default_rng(1).standard_normal((1, 9, 9, 35), np.float32)
    x[..., 0], x[0, 4, 4, 1] = 1.7e9, 1e7
    assert_convolves(compiled(conv_of(weights, "4"))(x), x, weights)


def test_winograd_declines_a_filter_whose_outputs_read_different_channels():
    def schedules(*ignored):
        weights = WEIGHTS.copy()
        weights[ignored] = 0
        return kernel_names(
            lowered(conv_of(weights), "select-schedules,bufferize", target="x86-64-v3")
        )

    assert schedules(np.s_[:20], 5) != {"winograd"}
    assert schedules(np.s_[:], 5) == schedules(3) == {"winograd"}


def test_the_direct_tiles_of_winograd_keep_inside_their_buffers():
    weights = WEIGHTS[:9, :3]
    x = np.random.default_rng(1).standard_normal((1, 5, 6, 3), np.float32)
    x[0, :2, :2], x[0, -1, -1] = 0, 1e20
    (y,) = interpret(lowered(conv_of(weights, "4"), target="x86-64-v3"), [x], 2)
    assert_convolves(y, x, weights)


@pytest.mark.parametrize("schedule", ["attention", "attention_by_columns", "generic"])
def test_attention_overflows_no_sooner_than_its_parts(schedule):
    g = Graph()
    q, k, v = g.input(2, "s", 16), g.input(2, "t", 16), g.input(2, "t", 16)
    call = compiled(g.module(scheduled(g(nn.Attention(q, k, v, 1e-3)), schedule)))
    for queries in 1, 40:
        q, k, v = g.feeds({"s": queries, "t": 50})
        v[0], v[1, :, 3] = 3e38, -9.96921e36
        q[1], k[1] = 1e19, 1e19  # The product overflows unless it is scaled first.
        expected = np.broadcast_to(v.mean(1, np.float64, keepdims=True), q.shape)
        np.testing.assert_allclose(call(q, k, v), expected, 1e-5, 1e-6)


NORMS = {
    "layer": lambda x: nn.LayerNorm(x, 1, 1e-5),
    "group": lambda x: nn.GroupNorm(x, 1, 1e-5),
    "moments": lambda x: nn.GroupNorm(x, 1, 1e-5, layout="nhwc"),
}


@pytest.mark.parametrize("norm", NORMS)
def test_a_norm_rounds_relative_to_the_spread_of_its_input(norm):
    g = Graph()
    module = g.module(g(NORMS[norm](g.input("n", 24, "w"))))
    call, fills = compiled(module), np.float32([3e38, -9.96921e36, 1e20, 12345.678, 0])
    assert not call(np.tile(fills[:, None, None], (1, 24, 33))).any()
    (x,) = g.feeds({"n": 3, "w": 33})
    x[0] += 1e4
    x[1, 0, 0], x[2, 12, 16] = 1e7, -1e7
    # A mean of 1e4 is itself rounded by 5e-4.
    for ours, exact, bound in zip(call(x), *reference.run(module, [x]), (3e-4, 0, 0), strict=True):
        np.testing.assert_allclose(ours, exact, 1e-5, bound)
    assert call(x[:, :, :0]).shape == (3, 24, 0)


@pytest.mark.parametrize("engine", ["reference", "c"])
def test_sampling_reads_no_pixel_beyond_its_reach(engine):
    source = model("""(float[1, 1, 1, 10] x, float[1, 4] box) => (small, region)
        <int64[4] sizes = {1, 1, 1, 4}, int64[1] image = {0}> {
        small = Resize<mode = "linear", antialias = 1>(x, "", "", sizes)
        region = RoiAlign<sampling_ratio = 1>(x, box, image) }""")
    x = np.ones((1, 1, 1, 10), np.float32)
    x[..., 0] = np.nan
    small, region = run(source, engine, x=x, box=np.float32([[20, 20, 22, 22]]))
    np.testing.assert_allclose(small.ravel(), [np.nan, 1, 1, 1], 1e-6)
    assert region.tolist() == [[[[0]]]]
