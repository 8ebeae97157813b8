"""Builds small modules, and compares lowered code with the reference engine."""

from dataclasses import replace

import numpy as np
from xdsl.ir import Block

import tenfold
from tenfold.dialects import nn
from tenfold.dialects.loop.verifier import is_lowered
from tenfold.dialects.nn.function import new_module
from tenfold.dialects.text import new_context, parse_module, print_module, verify_module
from tenfold.interpreters import loop, reference
from tenfold.shapes import dims
from tenfold.shapes.facts import Facts
from tenfold.targets import get_target
from tenfold.tools.passes import parse_passes


class Graph(nn.Builder):
    """Sizes given as strings are symbols."""

    def __init__(self):
        super().__init__(Block(), Facts())
        self.rng = np.random.default_rng(0)

    def input(self, *shape, dtype=np.float32):
        sizes = [dims.symbol(size) if isinstance(size, str) else size for size in shape]
        return self.point.insert_arg(nn.tensor(sizes, dtype), len(self.point.args))

    def weight(self, *shape):
        return self.constant(self.rng.standard_normal(shape), np.float32)

    def module(self, *outputs):
        names = [f"x{i}" for i in range(len(self.point.args))]
        return new_module(self.point, outputs, names, [f"y{i}" for i in range(len(outputs))])

    def feeds(self, sizes):
        return [
            (self.rng.standard_normal([n.evaluate(sizes) for n in x.type.shape]) * 2).astype(
                x.type.dtype
            )
            for x in self.point.args
        ]


def lowered(module, pipeline="lower", **options):
    module = module.clone()
    for step in parse_passes(pipeline):
        replace(step, **options).apply(new_context(), module)
    verify_module(module)
    return module


def for_this_machine(module):
    """Keeps the loops of lowered IR, and has its C use whichever instructions there are here."""
    module.body.block.last_op.set_param("target", get_target().name)


def kernel_names(module):
    return {op.symbol.partition(".")[0] for op in module.ops if op.name == "loop.kernel"}


def assert_close(actual, expected):
    for number, (got, want) in enumerate(zip(actual, expected, strict=True)):
        assert (got.shape, got.dtype) == (want.shape, want.dtype)
        if want.dtype.kind == "f":
            largest = np.abs(want[np.isfinite(want)]).max(initial=0)
            np.testing.assert_allclose(got, want, 0, 2e-5 * largest, err_msg=f"output {number}")
        else:
            np.testing.assert_array_equal(got, want, err_msg=f"output {number}")


def check(graph, outputs, *cases, engine="loop", threads=(1, 3), **options):
    """Runs the lowered graph at each set of sizes, and returns its kernels' names.

    The schedules are those of a named target, so that they are the same on every machine.
    """
    module = graph.module(*outputs)
    low = lowered(module, **{"target": "x86-64-v3", **options})
    if engine == "c":
        for_this_machine(low)
    for count in threads:
        model = tenfold.compile(low, threads=count) if engine == "c" else None
        for sizes in cases or [{}]:
            feeds = graph.feeds(sizes)
            if model:
                actual = model.run(None, {f"x{i}": feed for i, feed in enumerate(feeds)})
            else:
                actual = loop.run(low, feeds, count)
            assert_close(actual, reference.run(module, feeds))
    return kernel_names(low)


def round_trip(module):
    text = print_module(module)
    again = parse_module(text)
    assert print_module(again) == text
    return again


STEPS = [
    "select-schedules",
    "fuse-kernels",
    "bufferize",
    "expand-schedules",
    "expand-gemm",
    "vectorize",
    "plan-memory",
]


def stepwise(module):
    """Each step's name and result. A step gets only the text of the one before, and no options."""
    for name in STEPS:
        module = round_trip(module)
        parse_passes(name)[0].apply(new_context(), module)
        verify_module(module := round_trip(module))
        yield name, module


def interpret(module, feeds, threads=1):
    return loop.run(module, feeds, threads) if is_lowered(module) else reference.run(module, feeds)
