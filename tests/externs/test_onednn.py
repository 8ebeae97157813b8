"""examples/backends/onednn.py, on every variant of nn.resblock."""

import numpy as np
import pytest

from tenfold.dialects import nn
from tests.externs.libraries import partitioned, runs
from tests.lowering.helpers import Graph, assert_close

pytestmark = pytest.mark.slow


def resblock(g, x, outputs, time=None, mode="add", skip=False, plain=False, window=None, **more):
    """Channels first, as in ONNX. A `plain` one has no scales, shifts or biases."""
    inputs, rank = int(x.type.shape[1]), x.type.rank - 2
    same = nn.Window((3,) * rank, pads=(1,) * 2 * rank)
    window, hidden = window or same, 6

    def weight(*shape):
        return g.constant(g.rng.standard_normal(shape) / 2, x.type.dtype)

    sizes = {"scale1": inputs, "shift1": inputs, "bias2": outputs}
    sizes |= dict.fromkeys(["bias1", "scale2", "shift2"], hidden)
    if time:
        width = hidden * (2 if mode == "scale_shift" else 1)
        more |= {"time": time, "time_mode": mode, "time_weight": weight(5, width)}
        sizes["time_bias"] = width
    if skip:
        skip_window = window if window is not same else nn.Window((1,) * rank)
        more |= {"skip_filter": weight(outputs, inputs, *skip_window.kernel)}
        more["skip_window"], sizes["skip_bias"] = skip_window, outputs
    more |= {} if plain else {name: weight(size) for name, size in sizes.items()}
    filter1 = more.pop("filter1", None) or weight(hidden, inputs, *window.kernel)
    filter2 = weight(outputs, hidden, *same.kernel)
    return g(nn.ResBlock(x, filter1, filter2, (2, 3), (1e-5, 1e-3), window, same, **more))


def test_each_variant_is_one_call():
    g = Graph()
    x, time, other = g.input("n", 4, "h", "w"), g.input("n", 5), g.input("m", 5)
    odd = nn.Window((3, 2), (2, 1), (1, 2), (1, 0, 2, 2))
    blocks = [
        resblock(g, x, 4, time),
        resblock(g, x, 4, plain=True, output_scale=0.5),
        resblock(g, x, 19, time, "scale_shift", skip=True),
        resblock(g, x, 3, time, "scale_shift", skip=True, plain=True, window=odd),
        resblock(g, x, 4, other),
        resblock(g, g.input("n", 4, "w"), 4, time),
        resblock(g, g.input(1, 2, 3, "h", 2), 5, time, skip=True),
        resblock(g, g(nn.Add(x, g.constant(50, np.float32))), 8, skip=True),
    ]
    module = g.module(*blocks)
    calls, behind, _ = partitioned(module, "onednn")
    assert len(calls) == len(blocks) and "nn.resblock" not in behind
    cases = (2, 2, 5, 7), (3, 1, 5, 7), (1, 3, 1, 1), (0, 1, 2, 2), (1, 0, 9, 4)
    sizes = [dict(zip("nmhw", case, strict=True)) for case in cases]
    for actual, expected in runs(g, module, "onednn", sizes, threads=2):
        assert_close(actual, expected)


def test_the_others_are_declined_with_a_reason():
    g = Graph()
    x = g.input(1, 4, 3, 3)
    blocks = {
        "it is not in f32": resblock(g, g.input(1, 4, 3, 3, dtype=np.float64), 4),
        "its weights are not constants": resblock(g, x, 4, filter1=g.input(6, 4, 3, 3)),
        "a sum broadcasts along more than the batch": resblock(g, x, 1),
        "a window rounds its size up": resblock(
            g, x, 4, skip=True, window=nn.Window((2, 2), (2, 2), ceil=True)
        ),
        "a sample might be empty": resblock(
            g, g.input(1, 4, "h"), 4, skip=True, window=nn.Window((1,), pads=(1, 1))
        ),
    }
    calls, _, reasons = partitioned(g.module(*blocks.values()), "onednn")
    assert (calls, sorted(reasons)) == ([], sorted(blocks))
