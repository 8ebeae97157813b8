"""Each step of lowering works on the printed text of the one before, and what it prints runs."""

import re

import numpy as np
import pytest

import tenfold
from tenfold.dialects import nn
from tenfold.dialects.text import new_context, parse_module, print_module, verify_module
from tenfold.errors import ModelError
from tenfold.interpreters import reference
from tenfold.shapes import dims
from tenfold.tools.passes import parse_passes
from tests.lowering.helpers import STEPS, Graph, assert_close, interpret, lowered, stepwise
from tests.lowering.test_schedules import conv


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def small(g, *shape, dtype=np.int8):
    return g.constant(g.rng.integers(-60, 60, shape), dtype)


def matmul(g):
    x = g(nn.Neg(g.input("n", "w", 13)))
    return [g(nn.Relu(g(nn.MatMul(x, g.weight(13, 37), g.weight(37)))))]


def matmul_of_inputs(g):
    return [g(nn.MatMul(g.input("n", "h", "w"), g.input("n", "w", 19)))]


def integer_matmul(g):
    return [g(nn.IntegerMatMul(g.input("w", 13, dtype=np.int8), small(g, 13, 20)))]


def conv_3x3(g):
    x = g(nn.Relu(g.input("n", "h", "w", 17)))
    return [g(nn.Neg(conv(g, x, 20, (3, 3), pads=(1, 1, 1, 1))))]


def integer_conv(g):
    x, window = g.input("n", "h", "w", 33, dtype=np.int8), nn.Window((3, 3), pads=(1, 1, 1, 1))
    return [g(nn.IntegerConv(x, small(g, 34, 33, 3, 3), window, layout="nhwc"))]


def depthwise(g):
    wide = g(nn.Relu(conv(g, g.input("n", "h", "w", 3), 20, (1, 1))))
    return [conv(g, wide, 20, (3, 3), 20, pads=(1, 1, 1, 1))]


def attention(g):
    q, k = g.input("n", 2, "w", 5), g.input("n", 1, "h", 5)
    return [g(nn.Attention(q, k, k, 0.4, g.input("w", "h"), zero_nan=True))]


def softmax(g):
    return [g(nn.Softmax(g.input("n", "h", "w"), 1)), g(nn.Softmax(g.input("h", 40), 1))]


def pool(g):
    return [g(nn.Pool(g.input("n", 2, "h", "w"), "mean", nn.Window((3, 3), pads=(1, 1, 1, 1))))]


def group_norm(g):
    return [g(nn.GroupNorm(g.input("n", "h", "w", 12), 3, 1e-5, g.weight(12), layout="nhwc"))]


def nests(g):
    x = g.input("h", "w")
    picks = g(nn.TopK(x, 1, dims.minimum(2, x.type.shape[1])))
    padded = g(nn.Pad(g(nn.Concat((x, g(nn.Exp(x))), 1)), (1, 2), (0, 1)))
    normed = g(nn.LayerNorm(g.transpose(padded, (1, 0)), 1, 1e-5))
    return [normed, g(nn.GatherElements(x, picks, 1)), g(nn.Cumulate(x, "sum", 0))]


GRAPHS = [
    matmul, matmul_of_inputs, integer_matmul, conv_3x3, integer_conv, depthwise, attention,
    softmax, pool, group_norm, nests,
]  # fmt: skip
SIZES = {"n": 1, "h": 3, "w": 7}


def prepared(build, target="x86-64-v3"):
    """The module after select-schedules, its inputs, and the right outputs."""
    g = Graph()
    module = g.module(*build(g))
    feeds = g.feeds(SIZES)
    expected = reference.run(module, feeds)
    for step in parse_passes(
        f"prepare-integers{{target={target}}},decompose,select-schedules{{target={target}}}"
    ):
        step.apply(new_context(), module)
    return module, feeds, expected


def in_c(module, feeds):
    return tenfold.compile(module).run(None, {f"x{i}": feed for i, feed in enumerate(feeds)})


@pytest.mark.parametrize("build", GRAPHS)
@pytest.mark.parametrize("target", ["x86-64-v3", slow("aarch64-dotprod"), slow("generic")])
def test_every_step_reads_the_text_of_the_one_before(build, target):
    module, feeds, expected = prepared(build, target)
    for name, stage in stepwise(module):
        if name != "plan-memory" or target == "x86-64-v3":
            assert_close(interpret(stage, feeds, threads=3), expected)
    assert f'target "{target}"' in print_module(stage)


def test_every_step_compiles_to_the_same_bits():
    module, feeds, expected = prepared(lambda g: [*matmul(g), *nests(g)], "generic")
    first, *others = (in_c(stage, feeds) for _, stage in stepwise(module))
    assert_close(first, expected)
    assert len(others) == len(STEPS) - 1
    for other in others:
        assert all(map(np.array_equal, first, other))


def with_schedule(module, schedule):
    """Replaces the last schedule in the text."""
    text = re.sub(r"(?s)(.*#nn\.schedule<).*?>", rf"\g<1>{schedule}>", print_module(module))
    verify_module(edited := parse_module(text, "edited.mlir"))
    return edited


def final_text(module):
    *_, (_, last) = stepwise(module)
    return re.sub(r' (comment|schedule) ".*?"| nodes \[.*\]', "", print_module(last)), last


EDITS = [
    (matmul, ["matmul, tile = 3x24", "matmul, tile = 1x8", "matmul, block = 7x9", "generic"]),
    (matmul_of_inputs, ["matmul, tile = 2x32, block = 1x1", "generic"]),
    (integer_matmul, ["matmul, integers = words", "matmul, tile = 2x8"]),
    slow(
        conv_3x3,
        [
            *("winograd, outputs = 2", "winograd, outputs = 4, tile = 5x8, block = 1x16"),
            *("direct_conv, tile = 2x8", "direct_conv, block = 2x3", "conv", "generic"),
        ],
    ),
    slow(integer_conv, ["integer_winograd, tile = 3x8, block = 5x24", "conv, integers = bytes"]),
    slow(depthwise, ["depthwise, tile = 2x8", "depthwise, block = 1x2", "direct_conv", "conv"]),
    slow(
        attention,
        ["attention, tile = 2x8", "attention, value_tile = 3x16", "attention, queries = 6"],
    ),
    (lambda g: softmax(g)[:1], ["softmax, strip = 3", "generic"]),
    (pool, ["pool, cells = 1", "generic"]),
]


@pytest.mark.parametrize(("build", "schedules"), EDITS)
def test_editing_a_schedule_changes_the_code_and_not_the_values(build, schedules):
    module, feeds, expected = prepared(build)
    texts = {final_text(module)[0]}
    for schedule in schedules:
        text, lowered = final_text(with_schedule(module, schedule))
        assert text not in texts, schedule
        texts.add(text)
        assert_close(interpret(lowered, feeds, threads=2), expected)


def test_a_schedule_can_be_edited_in_its_kernel():
    module, feeds, expected = prepared(conv_3x3)
    buffered = dict(stepwise(module))["bufferize"]
    text, lowered = final_text(with_schedule(buffered, "conv, tile = 2x8"))
    assert '"product_2x8"' in text and 'loop.call "conv"' in text and "winograd" not in text
    assert_close(interpret(lowered, feeds), expected)


def test_compiling_keeps_a_schedule_that_is_written_by_hand():
    g = Graph()
    module = g.module(*matmul(g))
    by_hand = r"\g<0> {schedule = #nn.schedule<matmul, tile = 2x3>}"
    text = re.sub(r"nn.matmul [^:]*\w", by_hand, print_module(module))
    model, feeds = tenfold.compile(parse_module(text), target="generic"), g.feeds(SIZES)
    assert_close(model.run(None, {"x0": feeds[0]}), reference.run(module, feeds))
    assert "tile_2x3" in "".join(model._engines.last().code.sources.values())


@pytest.mark.parametrize(
    ("build", "schedule", "message"),
    [
        (matmul, "winograd", "it is for other ops"),
        (matmul, "fast", "there is no schedule 'fast'"),
        (matmul, "matmul, tile = 6x12", "whole vectors wide"),
        (matmul, "matmul, tile = 6x64", "needs 56 registers"),
        (matmul, "matmul, block = 0x8", "expected rows and columns"),
        (
            matmul,
            "matmul, tiles = 6x16",
            "no parameter 'tiles'; it has integers, weights, tile, block",
        ),
        (matmul, "matmul, integers = bytes", "multiplies no integers"),
        (conv_3x3, "winograd, outputs = 3", "outputs must be 2 or 4"),
        (conv_3x3, "depthwise", "each channel must be a group"),
        (depthwise, "winograd", "without strides, dilations or groups"),
        (attention, "attention, queries = 7", "a positive multiple of 6"),
    ],
)
@pytest.mark.parametrize("step", ["select-schedules", "fuse-kernels", "bufferize"])
def test_a_schedule_that_does_not_suit_is_an_error_at_its_line(build, schedule, message, step):
    edited = with_schedule(prepared(build)[0], schedule)
    lines = print_module(edited).splitlines()
    line = max(number for number, text in enumerate(lines, 1) if "#nn.schedule" in text)
    with pytest.raises(ModelError, match=f"edited.mlir:{line}:.*{message}"):
        parse_passes(step)[0].apply(new_context(), edited)


NEST = """
loop.kernel "k" [n] (%y: !loop.buffer<f32>, %x: !loop.buffer<f32>) {{
  loop.nest [i to 2 * n] {{
    %0 = loop.load %x[i] : f32
    loop.store %0, %y[i]
  }}
  {}
}}
loop.entry ["x0" : !nn.tensor<[n, 2], f32>] -> ["y" : !nn.tensor<[n, 2], f32>] target "x86-64-v3"
    (%x: !loop.buffer<f32>) {{
  %y = loop.output 0 : f32
  loop.call "k"(%y, %x) [n]
}}
"""

SWAP = """
loop.nest [i to n] {{
  %a = loop.load %y[i] : f32
  %b = loop.load %y[n + {0}] : f32
  %c = loop.exp %a : f32
  loop.store %b, %y[i]
  loop.store %c, %y[n + {0}]
}}"""

ONE_NAME_TWICE = """
loop.nest [i to 2 * n] {
  %first = loop.reduce sum [r to n] : f32 {
    %a = loop.load %x[r] : f32
    loop.yield %a
  }
  %second = loop.reduce max [r to n] : f32 {
    %b = loop.load %x[r] : f32
    %c = loop.choose [r >= i] : f32 {
      %d = loop.mul %b, %first : f32
      loop.yield %d
    } else {
      loop.yield %b
    }
    loop.yield %c
  }
  loop.store %second, %y[i]
}"""

TRIANGLE = """
%scale = loop.load %x[0] : f32
loop.nest [i to n, j to 2, one to 1] {
  loop.let row = 2 * i + j + one
  %sum = loop.reduce sum [r to row] : f32 {
    %a = loop.load %x[r] : f32
    loop.yield %a
  }
  %scaled = loop.mul %sum, %scale : f32
  loop.store %scaled, %y[row]
}"""


STORED_AGAIN = """
loop.nest [i to n] {
  %a = loop.load %x[i + 1] : f32
  %b = loop.load %x[i + 2] : f32
  loop.store %a, %y[i]
  loop.store %b, %y[i]
  loop.store %a, %y[i]
}"""

STORED_BEFORE_A_REDUCTION = """
loop.nest [i to n] {
  %a = loop.load %x[i] : f32
  loop.store %a, %y[2 * i]
  %sum = loop.reduce sum [r to 2] : f32 {
    %b = loop.neg %a : f32
    loop.store %b, %y[2 * i + r]
    loop.yield %b
  }
}"""

LOADED_BEFORE_A_REDUCTION = """
loop.nest [i to n] {
  %old = loop.load %y[2 * i] : f32
  %sum = loop.reduce sum [r to 2] : f32 {
    %a = loop.load %x[r] : f32
    %b = loop.choose [r >= 1] : f32 {
      loop.yield %old
    } else {
      loop.yield %a
    }
    loop.store %b, %y[2 * i + r]
    loop.yield %b
  }
}"""

BY_HAND = [
    SWAP.format("i"), SWAP.format("(i + 3) mod n"), ONE_NAME_TWICE, TRIANGLE, STORED_AGAIN,
    STORED_BEFORE_A_REDUCTION, LOADED_BEFORE_A_REDUCTION,
]  # fmt: skip


@pytest.mark.parametrize("body", BY_HAND)
def test_vectorize_keeps_the_meaning_of_nests_that_are_written_by_hand(body):
    verify_module(module := parse_module(NEST.format(body)))
    feeds = [np.random.default_rng(0).standard_normal((19, 2), np.float32)]
    expected = interpret(module, feeds)
    assert not np.allclose(expected[0], feeds[0])
    parse_passes("vectorize")[0].apply(new_context(), module)
    verify_module(module)
    assert "loop.nest" not in print_module(module)
    assert_close(interpret(module, feeds), expected)


STORING_SUM = """
%sum = loop.reduce sum [r to 2] : f32 {{
  %a = loop.load %x[r] : f32
  loop.store %a, %y[{}]
  loop.yield %a
}}"""


def copy(ranges, source, target):
    return f"loop.nest [{ranges}] {{ %a = loop.load {source} : f32 loop.store %a, {target} }}"


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (copy("i to n - 20", "%x[i]", "%y[i]"), "the extent n - 20 is negative: -1"),
        (copy("i to n", "%y[i]", "%y[i + 1]"), "reads an element that another iteration"),
        (copy("i to n, j to 2", "%x[i]", "%y[j]"), "writes an element that another iteration"),
        (STORING_SUM.format("0"), "another iteration of the loop.reduce"),
        (f"loop.nest [i to n] {{ {STORING_SUM.format('r')} }}", "iteration of the loop.nest"),
        (
            "%c = loop.load %x[0] : f32 %d = loop.reduce sum [i to n] : f32 "
            f"{{ {STORING_SUM.format('2 * i + r')} loop.yield %c }}",
            "cannot be inside another",
        ),
    ],
)
def test_a_nest_whose_meaning_vectorize_would_change_is_refused(body, message):
    with pytest.raises(ModelError, match=message):
        verify_module(module := parse_module(NEST.format(body)))
        interpret(module, [np.ones((19, 2), np.float32)])


def test_options_that_come_too_late_are_refused():
    g = Graph()
    module = g.module(g(nn.MatMul(g.input("m", 8), g.weight(8, 8))))
    module = lowered(module, "lower", target="generic")
    with pytest.raises(tenfold.InputError, match="lowered for generic, and not aarch64"):
        tenfold.compile(module, target="aarch64")
    with pytest.raises(tenfold.InputError, match="the precision 'model'"):
        tenfold.compile(module, precision="int8")
