"""No register tile spills, with any compiler. This reads assembly, so it needs no such processor."""

import re
from functools import cache

import pytest

from tenfold.dialects import nn
from tenfold.targets import get_target
from tests.backend.folders import COMPILERS, Toolchain
from tests.lowering.helpers import lowered
from tests.quantization.graphs import U8, ByteGraph
from tests.targets.assembly import SPILL, assembly, inner_loops
from tests.targets.cpus import CPUS

PRODUCT = re.compile(
    r"^\s*(\{vex\}\s*)?(vfmadd\d+ps|mulps|fmla|vpdp\w+|v?pmaddwd|sdot|smlal2)\b", re.M
)
"""The instruction that a tile has once for each of its sums."""


@cache
def products(target, every_shape):
    """Matrix products on each of the target's tiles, or only the first, for each kind of operand."""
    g, outputs = ByteGraph(), []
    cpu = get_target(target)
    _, *others = widths = [vectors * cpu.lanes for _, vectors, _ in cpu.tiles]
    for width in widths[:1] + others * every_shape:
        outputs.append(g(nn.MatMul(g.input("m", 8), g.weight(8, width))))
    if every_shape:
        x = g.input("m", 8, dtype=U8)
        outputs += [g(nn.IntegerMatMul(x, g.bytes(8, widths[0], limit=n))) for n in (64, None)]
        image, filter_ = g.input(1, "h", "w", 8), g.weight(widths[0], 8, 2, 2)
        outputs.append(g(nn.Conv(image, filter_, nn.Window((2, 2)), layout="nhwc")))
    return lowered(g.module(*outputs), target=target)


def check(toolchain, every_shape):
    target, module = get_target(toolchain.target), products(toolchain.target, every_shape)
    found = {}
    for name, body in inner_loops(assembly(module, toolchain), "tile"):
        if count := len(PRODUCT.findall(body)):
            assert not SPILL.search(body), f"{name} spills:{body}"
            length = len(re.findall(r"^\s+[a-z{]", body, re.M))
            assert count < 10 or length <= 5 * count, f"{name} is slack:{body}"
            found[name] = count
    tiles = [op.symbol for op in module.ops if getattr(op, "symbol", "").startswith("tile")]
    assert len(found) == len(tiles)
    rows, vectors, _ = target.tiles[0]
    assert found[f"tile_{rows}x{vectors * target.lanes}"] == rows * vectors


@pytest.mark.parametrize("target", ["x86-64-v3", "x86-64-v4", "aarch64"])
def test_the_largest_tile(target):
    check(Toolchain(target, "gcc"), every_shape=False)


@pytest.mark.slow
@pytest.mark.parametrize("compiler", COMPILERS)
@pytest.mark.parametrize("target", [name for name, target in CPUS.items() if target.lanes > 1])
def test_every_tile(target, compiler):
    check(Toolchain(target, compiler), every_shape=True)
