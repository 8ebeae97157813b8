"""A second kind of machine needs no change to the shared steps."""

import sys
from dataclasses import dataclass, replace
from types import SimpleNamespace

import numpy as np
import pytest

import tenfold
import tenfold.extend
from tenfold import targets
from tenfold.cpu import toolchain
from tenfold.cpu.machine import MACHINE
from tenfold.cpu.targets.target import Target
from tenfold.dialects import nn
from tenfold.dialects.text import parse_module, print_module
from tenfold.lowering.tuning import LoweringPass
from tenfold.runtime import code
from tenfold.support import registry
from tests.lowering.helpers import Graph, lowered


class Toy(Target):
    kind = "toy"


@pytest.fixture
def steps(monkeypatch):
    """Installs the machine, and lists what its own parts are asked to do."""
    seen = []

    @dataclass(frozen=True)
    class Late(LoweringPass):
        name = "toy-late"

        def apply(self, ctx, op):
            seen.append("late")

    def load(*arguments):
        seen.append("load")
        return toolchain.load(*arguments)

    modules = {
        "targets": SimpleNamespace(),
        "machine": SimpleNamespace(
            MACHINE=replace(MACHINE, late_passes=[*MACHINE.late_passes, Late])
        ),
        "toolchain": SimpleNamespace(**vars(toolchain) | {"load": load}),
    }
    for name, module in modules.items():
        monkeypatch.setitem(sys.modules, f"tenfold.toy.{name}", module)
    for module in targets, code:
        monkeypatch.setattr(module, "KINDS", ("cpu", "toy"))
    with registry.collecting():
        targets.register_target(
            Toy(name="toy", architecture=None, lanes=1, registers=16, tiles=[(3, 4, 1)])
        )
        yield seen


@pytest.mark.parametrize("passes", ["select-schedules", "select-schedules,fuse-kernels,bufferize"])
def test_ir_goes_on_with_the_machine_that_it_was_scheduled_for(steps, passes):
    g = Graph()
    text = print_module(lowered(g.module(g(nn.Neg(g.input(3)))), passes, target="toy"))
    model = tenfold.compile(parse_module(text))
    assert model.run(None, {"x0": np.ones(3, "f")})[0].tolist() == [-1] * 3
    assert steps == ["late", "load"]
    lowered(parse_module(text), "convert-to-loops")
    assert steps == ["late", "load", "late"]
