"""Every target's schedules, dealt out to any number of threads, at sizes beyond the interpreter.

Loop IR does not depend on the instruction set, so each schedule is compiled for this machine.
"""

import numpy as np
import pytest

import tenfold
from tenfold.dialects import nn
from tenfold.interpreters import reference
from tenfold.support import host
from tests.lowering.helpers import Graph, assert_close, for_this_machine, lowered
from tests.lowering.test_schedules import conv


def random_graph(rng):
    def pick(*options):
        return options[rng.integers(len(options))]

    def channels():
        return pick(3, 16, 20, 24, 36, 48, 64, 72, 100, 144, 200, 272)

    def window(kernel):
        pads = pick((0,) * 4, (1,) * 4, tuple(rng.integers(0, 3, 4).tolist()))
        gaps = pick({}, {}, {"strides": (2, 2)}, {"dilations": (2, 2)}, {"strides": (1, 3)})
        return {"kernel": kernel, "pads": pads, **gaps}

    g = Graph()
    c, wide, groups, depth = channels(), channels(), pick(1, 2, 4), pick(8, 20, 64)
    x, rows = g.input("n", "h", "w", c), g.input("n", "s", c)
    q, k = g.input("n", 4, "s", depth), g.input("n", pick(1, 2, 4), "t", depth)
    normed = g(nn.Silu(g(nn.GroupNorm(x, c // 4 if c % 4 == 0 else 1, 1e-5, layout="nhwc"))))
    return g, [
        conv(g, normed, channels(), (3, 3), pads=(1, 1, 1, 1)),
        conv(
            g,
            g(nn.Relu(conv(g, x, wide, (1, 1)))),
            wide,
            groups=wide,
            **window(pick((3, 3), (5, 2))),
        ),
        conv(g, g.input("n", "h", "w", 12), groups * channels(), groups=groups, **window((3, 2))),
        g(
            nn.Tanh(
                g(nn.Mul(g(nn.MatMul(rows, g.weight(c, channels()))), g.constant(0.02, np.float32)))
            )
        ),
        g(nn.MatMul(g.transpose(rows, (0, 2, 1)), g.input("n", "s", "t"))),
        g(nn.Attention(q, k, k, 0.1, g.input("s", "t"))),
    ]


def test_deep_sums_do_not_depend_on_the_threads(monkeypatch):
    g = Graph()
    module = g.module(g(nn.MatMul(g.input("m", 5000), g.weight(5000, 144))))
    monkeypatch.setattr(host, "cores", lambda: 64)
    models = [tenfold.compile(module, threads=threads) for threads in (1, 64)]
    for rows in 1, 2, 7:
        (x,) = g.feeds({"m": rows})
        alone, shared = (model.run(None, {"x0": x}) for model in models)
        assert_close(alone, reference.run(module, [x]))
        np.testing.assert_array_equal(alone, shared)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("target", ["x86-64-v3", "x86-64-v4", "aarch64"])
def test_any_partition_gives_the_same_values(target, seed, monkeypatch):
    rng = np.random.default_rng([seed, *target.encode()])
    g, outputs = random_graph(rng)
    module = g.module(*outputs)
    low = lowered(
        module,
        target=target,
        hints=(f"h={8 << seed % 3}", f"w={8 << seed % 3}", f"s={16 << 3 * (seed % 3)}"),
    )
    for_this_machine(low)
    monkeypatch.setattr(host, "cores", lambda: 64)
    models = [tenfold.compile(low, threads=threads) for threads in (1, 2, 7, 64)]
    for _ in range(4):
        sizes = {"n": rng.integers(1, 4), "s": rng.integers(1, 400), "t": rng.integers(1, 150)}
        feeds = g.feeds(sizes | {"h": rng.integers(9, 45), "w": rng.integers(5, 135)})
        first, *others = (m.run(None, {f"x{i}": x for i, x in enumerate(feeds)}) for m in models)
        assert_close(first, reference.run(module, feeds))
        for other in others:
            assert all(map(np.array_equal, first, other))
