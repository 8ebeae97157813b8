"""Ops with `loops`: what is hoisted, what becomes a nest, and what must not."""

import numpy as np
import pytest

from tenfold.errors import ModelError
from tenfold.extend import Schedule, nn, scalar
from tests.cuda import helpers as gpu
from tests.lowering.helpers import Graph, check, lowered
from tests.lowering.test_nest_schedules import scheduled


def selective_scan():
    class Scan(nn.Op):
        name = "test.scan"
        x: nn.Value
        decay: nn.Value

        def infer_types(self, facts):
            return self.x.type, self.decay.type

        def evaluate(self, run):
            state, ys = np.zeros_like(run[self.decay]), np.zeros_like(run[self.x])
            for t, x in enumerate(run[self.x]):
                state = np.tanh(x[:, None]) * np.sin(run[self.decay]) * state + x[:, None]
                ys[t] = state.sum(1)
            return ys, state

        def loops(self, b):
            (length, channels), size = self.x.type.shape, self.decay.type.shape[1]
            ys, state = map(b.output, self.outputs)

            def channel(index):
                with b.loop(size) as k:
                    state[[*index, k]] = 0
                with b.loop(length) as t:
                    x = b.load(self.x, [t, *index])
                    with b.loop(size) as k:
                        gate = scalar.tanh(x) * scalar.sin(b.load(self.decay, [*index, k]))
                        state[[*index, k]] = gate * state[[*index, k]] + x
                    ys[[t, *index]] = b.reduce("sum", [size], lambda k: state[[*index, *k]])

            b.each([channels], channel)

    g = Graph()
    return g, g.insert(Scan(g.input("t", "c"), g.input("c", "n")))


SIZES = {"t": 3, "c": 37, "n": 9}, {"t": 2, "c": 1, "n": 0}, {"t": 0, "c": 8, "n": 2}


@pytest.mark.parametrize("engine", ["loop", "c"])
@pytest.mark.parametrize("text", ["", "lanes = none", "unroll = [i0 by 2]", "lanes = i0"])
def test_a_scan_that_returns_its_state(text, engine):
    g, op = selective_scan()
    check(
        g,
        [scheduled(op.outputs[0], text) if text else op.outputs[0], op.outputs[1]],
        *SIZES,
        engine=engine,
        threads=(2,),
    )


@gpu.engines
def test_a_scan_on_a_gpu(engine):
    g, op = selective_scan()
    gpu.check(g, op.outputs, *SIZES, engine=engine)


def test_a_scan_hoists_what_does_not_vary_and_fills_lanes():
    g, op = selective_scan()
    module = lowered(g.module(*op.outputs), "bufferize,expand-schedules", target="x86-64-v3")
    depths = {
        op.name: len(op.parent_op().ranges)
        for op in module.walk()
        if op.name in ("loop.tanh", "loop.sin")
    }
    assert depths == {"loop.tanh": 1, "loop.sin": 2}


def on_columns(body, reference):
    class Columns(nn.Op):
        name = "test.columns"
        x: nn.Value

        def infer_types(self, facts):
            return self.x.type

        def evaluate(self, run):
            return reference(run[self.x])

        def loops(self, b):
            rows, columns = self.x.type.shape
            y = b.output(self.result)
            b.each([columns], lambda c: body(b, lambda r: b.load(self.x, [r, *c]), y, rows, c[0]))

    g = Graph()
    return g, g(Columns(g.input("m", 21)))


def carried(b, x, y, rows, c):
    y[[0, c]] = x(0)
    with b.loop(rows - 1) as r:
        y[[r + 1, c]] = y[[r, c]] + x(r + 1)


def swapped(b, x, y, rows, c):
    """A value that was read stays as it was."""
    last = b.scratch((), np.float32)
    last[()] = 0
    with b.loop(rows) as r:
        before = last[()]
        last[()] = x(r)
        y[[r, c]] = last[()] - before


def reversed_in_place(b, x, y, rows, c):
    with b.loop(rows) as r:
        y[[r, c]] = x(r)
    with b.loop(rows // 2) as r:
        y[[r, c]], y[[rows - 1 - r, c]] = y[[rows - 1 - r, c]], y[[r, c]]


def scaled_by_the_first(b, x, y, rows, c):
    with b.loop(rows) as r:
        y[[r, c]] = x(r)
    with b.loop(rows) as r:
        y[[r, c]] = y[[r, c]] * scalar.tanh(y[[0, c]])


def _scaled(x):
    first = x[:1] * np.tanh(x[:1])
    return np.concatenate([first, x[1:] * np.tanh(first)])


def branching(b, x, y, rows, c):
    with b.loop(rows) as r:
        y[[r, c]] = 0
        with b.when(x(r) > 0):
            y[[r, c]] = x(r)


@pytest.mark.parametrize(
    ("body", "reference"),
    [
        (carried, lambda x: x.cumsum(0)),
        (swapped, lambda x: np.diff(x, axis=0, prepend=np.float32(0))),
        (reversed_in_place, lambda x: x[::-1]),
        (scaled_by_the_first, _scaled),
        (branching, lambda x: np.maximum(x, 0)),
    ],
)
def test_statements_keep_their_order(body, reference):
    g, y = on_columns(body, reference)
    check(g, [y], {"m": 9}, {"m": 1}, threads=(2,))


def test_lanes_that_branch_apart_are_refused():
    g, y = on_columns(branching, None)
    with pytest.raises(ModelError, match="along i0 differ in their branches"):
        lowered(g.module(scheduled(y, "lanes = i0")), target="x86-64-v3")


def test_a_schedule_serves_an_op_with_two_results():
    class Both(nn.Op):
        name = "test.both"
        x: nn.Value

        def infer_types(self, facts):
            return self.x.type, self.x.type

        def decompose(self, b):
            return b(nn.Exp(self.x)), b(nn.Neg(self.x))

    class Together(Schedule):
        name = "together"
        op: Both
        results = 2

        def cost(self):
            return 1

        def emit(self, b):
            def stores(position):
                x = b.load(self.op.x, index := b.indices(position[0], self.op.x.type.shape))
                return [b.finish(index, y, n) for n, y in enumerate([scalar.exp(x), -x])][
                    : self.results
                ]

            b.nest([self.op.x.type.size], stores, schedule="unroll = [i0 by 2]")

    g = Graph()
    outputs = g.insert(Both(g(nn.Relu(g.input("m", 5))))).outputs
    assert check(g, outputs, {"m": 7}) == {"relu", "together"}
    Together.results = 1
    with pytest.raises(ModelError, match="stores no result 1"):
        lowered(g.point.parent_op().parent_op())
