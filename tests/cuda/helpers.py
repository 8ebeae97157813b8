"""Runs graphs that are lowered for a GPU: on the loop engine, or through the driver that is found."""

import numpy as np
import pytest

import tenfold
from tenfold.cuda.targets import detected
from tenfold.dialects.nn.scheduling import SCHEDULE, Choice, ScheduleAttr
from tenfold.interpreters import loop, reference
from tests.lowering.helpers import assert_close, kernel_names, lowered, round_trip

ENGINES = ["loop", pytest.param("c", marks=pytest.mark.gpu)]
engines = pytest.mark.parametrize("engine", ENGINES)
targets = pytest.mark.parametrize("target", ["cuda-sm90", "cuda-sm80"])
SPOILERS = np.inf, np.nan


def scheduled(y, name, **parameters):
    y.owner.attributes[SCHEDULE] = ScheduleAttr(Choice(name, tuple(parameters.items())))
    return y


def runner(module, engine, target="cuda-sm90", **options):
    """A function of the feeds, and the kernels' names. A real GPU gets a target that it can run."""
    if engine == "c" and target == "cuda-sm90":
        target = detected().name
    low = round_trip(lowered(module, target=target, **options))
    if engine == "loop":
        return lambda feeds: loop.run(low, feeds, 3), kernel_names(low)
    model = tenfold.compile(low)
    return lambda feeds: model.run(None, {f"x{i}": x for i, x in enumerate(feeds)}), kernel_names(
        low
    )


def check(graph, outputs, *cases, engine, spoil=(), **options):
    """Compares with the reference at each set of sizes, and again with each of the values in `spoil`
    somewhere in each input. Returns the kernels' names."""
    module = graph.module(*outputs)
    run, names = runner(module, engine, **options)
    for sizes in cases or [{}]:
        for value in None, *spoil:
            feeds = graph.feeds(sizes)
            for x in feeds if value is not None else ():
                x.flat[graph.rng.integers(x.size)] = value
            with np.errstate(all="ignore"):
                assert_close(run(feeds), reference.run(module, feeds))
    return names
