from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from xdsl.ir import Block

from tenfold.dialects import nn
from tenfold.dialects.nn.function import new_module
from tenfold.errors import ModelError
from tenfold.interpreters import reference
from tenfold.ir import dtypes
from tenfold.shapes import dims
from tenfold.shapes.facts import Facts
from tenfold.testing import check_op, check_pass, module_of
from tenfold.testing.samples import Sampler
from tenfold.transforms.fuse_resblock import FuseResBlock
from tenfold.transforms.optimize import Optimize
from tenfold.transforms.record import recording

N, M, H = map(dims.symbol, "nmh")
ONE_BY_ONE = nn.Window((1, 1))


@dataclass
class Variant:
    time: str = "add"
    skip: bool = False
    biases: bool = True
    scale: float = 1
    concat: bool = False
    commuted: bool = False
    time_batch: dims.Dim = N
    blocks: int = 1
    flaw: str = ""


def build(v):
    """Blocks of 4 channels and a width of 4, which share their filters and one silu(t)."""
    block = Block(
        arg_types=[nn.tensor([N, 2 if v.concat else 4, H, 4]), nn.tensor([v.time_batch, 3])]
    )
    b, rng, extra = nn.Builder(block, Facts()), np.random.default_rng(0), []

    def weights(*shape):
        return b.constant(rng.normal(size=shape), dtypes.F32)

    def apply(kind, x, y):
        return b(kind(y, x) if v.commuted else kind(x, y))

    def silu(x):
        return apply(nn.Mul, x, b(nn.Sigmoid(x)))

    def conv(x, filter_, groups=1):
        y = b(nn.Conv(x, filter_, nn.Window((3, 1), pads=(1, 0, 1, 0)), groups=groups))
        return apply(nn.Add, y, weights(4, 1, 1)) if v.biases else y

    def norm(x, groups, epsilon):
        y = apply(nn.Mul, b(nn.GroupNorm(x, groups, epsilon)), weights(4, 1, 1))
        return apply(nn.Add, y, weights(4, 1, 1)) if v.biases else y

    def time(width):
        rows = b(nn.MatMul(shared, weights(3, width), weights(width) if v.biases else None))
        sizes = (1, 1, width) if v.flaw == "time along the width" else (width, 1, 1)
        return b.reshape(rows, (v.time_batch, *sizes))

    x, t = block.args
    x = b(nn.Concat((x, b(nn.Tanh(x))), 1)) if v.concat else x
    shared, filter_ = t if v.flaw == "time without silu" else silu(t), weights(4, 4, 3, 1)
    for _ in range(v.blocks):
        y = conv(silu(norm(x, 1, 0.01)), filter_)
        extra += [y] if v.flaw == "first conv returned" else []
        y = b(nn.Tanh(y)) if v.flaw == "extra activation" else y
        y = norm(apply(nn.Add, y, time(4)) if v.time == "add" else y, 2, 0.125)
        if v.time == "scale_shift":
            both = time(8)
            halves = [b.slice(both, 1, start, 4) for start in (0, 4)]
            scale, shift = halves[::-1] if v.flaw == "halves swapped" else halves
            y = apply(nn.Add, apply(nn.Mul, y, apply(nn.Add, scale, b.like(1, y))), shift)
        y = conv(silu(y), weights(4, 2, 3, 1), 2) if v.flaw == "groups" else conv(silu(y), filter_)
        skip = b(nn.Tanh(x)) if v.flaw == "other residual" else x
        skip = conv(skip, weights(4, 4, 3, 1)) if v.skip else skip
        x = y if v.flaw == "no residual" else apply(nn.Add, y, skip)
        x = b(nn.Div(x, b.like(v.scale, x)))
    return new_module(block, [x, *extra], (), ())


def names(module):
    return [op.name for op in module.walk() if isinstance(op, nn.Op) and op.operands]


@settings(max_examples=20)
@given(
    st.builds(
        Variant,
        time=st.sampled_from(["none", "add", "scale_shift"]),
        skip=st.booleans(),
        biases=st.booleans(),
        scale=st.sampled_from([1, 2**0.5]),
        concat=st.booleans(),
        commuted=st.booleans(),
        time_batch=st.sampled_from([N, M, dims.ONE]),
        blocks=st.integers(1, 2),
    )
)
def test_every_variant_fuses(variant):
    module = build(variant)
    found = names(check_pass(FuseResBlock(), module, [*map(Sampler(module), range(2))]))
    assert found == ["nn.tanh", "nn.concat"] * variant.concat + ["nn.resblock"] * variant.blocks


def test_blocks_move_to_channels_last_whole():
    found = names(check_pass(Optimize(), build(Variant("scale_shift", skip=True, blocks=2))))
    assert found == ["nn.transpose", "nn.resblock", "nn.resblock", "nn.transpose"]


@pytest.mark.parametrize(
    ("variant", "reason"),
    [
        (Variant(flaw="no residual"), None),
        (Variant(flaw="other residual"), "the residual comes from another tensor"),
        (Variant(flaw="other residual", skip=True), "the residual comes from another tensor"),
        (
            Variant(flaw="first conv returned"),
            "the first conv's result is also used by func.return",
        ),
        (
            Variant(flaw="extra activation", time="none"),
            "nn.tanh stands where the first conv should",
        ),
        (Variant(flaw="time along the width"), "the time vector does not lie along the channels"),
        (Variant(flaw="time without silu"), "the time vector is no matmul of a silu"),
        (
            Variant(flaw="halves swapped", time="scale_shift"),
            "scale and shift are not the two halves of the time vector",
        ),
        (Variant(flaw="groups"), "a conv has groups"),
    ],
)
def test_near_misses_stay_and_say_why(variant, reason):
    with recording() as record:
        assert "nn.resblock" not in names(check_pass(FuseResBlock(), build(variant)))
    reasons = {r.message for r in record.remarks if r.message.startswith("resblock")}
    assert reasons == ({f"resblock not fused: {reason}"} if reason else set())


def plain_block(x, filter_, time=None, weight=None, **changes):
    fields = {"groups": (1, 1), "epsilons": (1e-5, 1e-5), "time": time, "time_weight": weight}
    return nn.ResBlock(
        x, filter_, filter_, window1=ONE_BY_ONE, window2=ONE_BY_ONE, **fields | changes
    )


def test_worked_examples():
    x, identity = np.float32([1, 3]).reshape(1, 2, 1, 1), np.eye(2, dtype="f4").reshape(2, 2, 1, 1)
    arrays = [x, identity, np.float32([[1]]), np.float32([[2, 0]])]
    for count, expected in (2, [0.73106, 3.73104]), (4, [1.73097, 2.73107]):
        module = module_of(plain_block, *(nn.tensor(a.shape) for a in arrays[:count]))
        (y,) = reference.run(module, arrays[:count])
        np.testing.assert_allclose(y.ravel(), expected, atol=1e-5)


@pytest.mark.slow
def test_the_op():
    def block(*operands):
        return plain_block(*operands, epsilons=(0.1, 0.2), time_mode="scale_shift", layout="nhwc")

    check_op(block, "[n, h, 3, 2], f32", "[2, 2, 1, 1], f32", "[m, 3], f32", "[3, 4], f32")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"groups": (1,)}, "expected two groups and epsilons"),
        ({"groups": (1, 3)}, "3 groups leave channels over"),
        ({"time_weight": None}, "time goes with time_weight"),
        ({"skip_window": ONE_BY_ONE}, "skip_filter goes with skip_window"),
        ({"time_mode": "scale_shift"}, "time must give two values a channel"),
    ],
)
def test_invalid_blocks(changes, message):
    types = map(nn.tensor, ([1, 2, 1, 1], [2, 2, 1, 1], [1, 3], [3, 2]))
    with pytest.raises(ModelError, match=f"nn.resblock: .*{message}"):
        module_of(lambda *operands: plain_block(*operands, **changes), *types)
