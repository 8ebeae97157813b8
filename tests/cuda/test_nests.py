"""Nests, reductions and ops' own loops as the threads of a GPU share them."""

import numpy as np
import pytest

from tenfold.dialects import nn
from tenfold.dialects.text import new_context, parse_module, verify_module
from tenfold.errors import ModelError
from tenfold.interpreters import loop, reference
from tenfold.shapes import dims
from tenfold.tools.passes import parse_passes
from tests.cuda.helpers import ENGINES, check, runner
from tests.lowering.helpers import Graph, assert_close, interpret, round_trip

engines = pytest.mark.parametrize("engine", ENGINES)


@engines
def test_reductions_along_rows_columns_and_everything(engine):
    g = Graph()
    x, wide = g.input("n", 12, 20), g.input(3, 9000)
    outputs = [g(nn.Reduce(x, "sum", axes)) for axes in [(0,), (1,), (2,), (0, 2), (0, 1, 2)]]
    outputs += [g(nn.Softmax(x, axis)) for axis in range(3)]
    outputs += [
        g(nn.LayerNorm(wide, 1, 1e-5)),
        g(nn.Reduce(g(nn.Reshape(wide, dims.shape_of((900, 30)))), "max", (0,))),
    ]
    check(g, outputs, {"n": 1}, {"n": 37}, {"n": 0}, engine=engine)


@engines
@pytest.mark.parametrize("dtype", [np.int8, np.uint16, np.int64, np.float64, np.bool_])
def test_a_team_combines_every_type(engine, dtype):
    g = Graph()
    x = g.input(2, 700, dtype=dtype)
    check(g, [g(nn.Reduce(x, kind, (1,))) for kind in ("max", "min")], engine=engine)


@engines
def test_more_rows_than_a_grids_second_axis_could_have(engine):
    g = Graph()
    x = g.input("n", 3)
    outputs = g(nn.LogSoftmax(x, 1)), g(nn.Cumulate(x, "sum", 1))
    check(g, outputs, {"n": 70_000}, engine=engine)


@engines
def test_indices_beyond_32_bits(engine):
    """The tensor between the ops has 2^36 elements, and is never stored."""
    g = Graph()
    side = dims.symbol("n")
    square = g(nn.Expand(g.input(1, "n"), (side, side)))
    flat = g(nn.Reshape(square, (side * side,)))
    last = g(nn.Slice(flat, 0, side * side - 5, dims.dim(5)))
    x = np.arange(2**18, dtype="f")[None]
    assert runner(g.module(last), engine)[0]([x])[0].tolist() == x[0, -5:].tolist()


@engines
@pytest.mark.parametrize("n", [1, 3, 1000, 2**18 - 1])
def test_quotients_beyond_32_bits(engine, n):
    """Each element's position in a tensor of 2^28 rows is divided by the rows' length."""
    g, side = Graph(), dims.symbol("n")
    rows = g(nn.Expand(g.input(1, "n"), (dims.dim(2**28), side)))
    flat, step = g(nn.Reshape(rows, (2**28 * side,))), 2**20 + 7
    count = 2**28 * side // step
    x = np.arange(n, dtype="f")
    (found,) = runner(
        g.module(g(nn.Slice(flat, 0, dims.ZERO, dims.minimum(count, 9999), step))), engine
    )[0]([x[None]])
    assert found.tolist() == x[np.arange(len(found)) * step % n].tolist()
    assert len(found) == min(2**28 * n // step, 9999)


def test_each_step_reads_back_and_runs():
    g = Graph()
    y = g(nn.Softmax(g(nn.MatMul(g.input("n", "s", 160), g.weight(160, 96))), 2))
    module = g.module(g(nn.TopK(g(nn.Attention(y, y, y, 1.0)), 2, dims.dim(2))), y)
    feeds = g.feeds({"n": 2, "s": 9})
    expected = reference.run(module, feeds)
    steps = "fuse-kernels", "bufferize", "expand-schedules", "distribute", "plan-memory"
    for name in "select-schedules{target=cuda-sm80}", *steps:
        parse_passes(name)[0].apply(new_context(), module)
        verify_module(module := round_trip(module))
        assert_close(interpret(module, feeds), expected)


REVERSAL = """
loop.kernel "reverse" [] (%y: !loop.buffer<f32>, %x: !loop.buffer<f32>) {{
  loop.grid block to 2, thread to 32 {{
    %tile = loop.shared 32 : f32
    {}
    {}
    %v = loop.load %tile[31 - thread] : f32
    loop.store %v, %y[{}]
  }}
}}
loop.entry ["x0" : !nn.tensor<[64], f32>] -> ["y" : !nn.tensor<[64], f32>]
    target "cuda-sm80" (%input: !loop.buffer<f32>) {{
  %output = loop.output 0 : f32
  loop.call "reverse"(%output, %input) []
}}
"""
BY_THREAD = "%u = loop.load %x[32 * block + thread] : f32\nloop.store %u, %tile[thread]"
BY_NEST = """loop.nest [i to 32] parallel true {
  %u = loop.load %x[32 * block + i] : f32
  loop.store %u, %tile[i]
}"""
OWN_PLACE = "32 * block + thread"


@engines
@pytest.mark.parametrize("staging", [BY_THREAD, BY_NEST])
def test_threads_meet_at_a_barrier(engine, staging):
    module = parse_module(REVERSAL.format(staging, "loop.barrier", OWN_PLACE))
    x = np.arange(64, dtype="f")
    assert_close(runner(module, engine, "cuda-sm80")[0]([x]), [x.reshape(2, 32)[:, ::-1].ravel()])


@pytest.mark.parametrize(
    ("staging", "between", "place", "message"),
    [
        (BY_THREAD, "", OWN_PLACE, "reads an element that another thread writes, with no barrier"),
        (BY_NEST, "", OWN_PLACE, "with no barrier between"),
        (BY_THREAD, "loop.if [thread <= 15] { loop.barrier }", OWN_PLACE, "only some threads"),
        (BY_THREAD, "loop.barrier", "thread", "writes an element that another block writes"),
        (
            BY_THREAD.replace("tile[thread]", "tile[thread + 1]"),
            "",
            OWN_PLACE,
            "outside a buffer of 32",
        ),
    ],
)
def test_the_loop_engine_reports_what_a_gpu_would_get_wrong(staging, between, place, message):
    with pytest.raises(ModelError, match=message):
        loop.run(parse_module(REVERSAL.format(staging, between, place)), [np.zeros(64, "f")])
