"""Schedules on nests, and on ops as the parameters of `generic`."""

import random

import numpy as np
import pytest

import tenfold
from tenfold.dialects import loop, nn
from tenfold.dialects.nn.scheduling import SCHEDULE, Choice, ScheduleAttr
from tenfold.dialects.text import parse_module, print_module, verify_module
from tenfold.errors import InputError, ModelError
from tenfold.ir.syntax import read_all
from tests.cuda import helpers as gpu
from tests.lowering.helpers import Graph, check, lowered


def scheduled(y, text):
    y.owner.attributes[SCHEDULE] = ScheduleAttr(read_all(f"generic, {text}", Choice.read))
    return y


def product(g):
    return g(nn.MatMul(g(nn.Relu(g.input(2, "m", 11))), g.input(11, "n")))


def dot_products(g):
    return g(nn.MatMul(g.input(2, "m", 19), g.transpose(g.input("n", 19), (1, 0))))


def transposed_sum(g):
    return g(nn.Add(g.transpose(g.input(3, "n", "m"), (0, 2, 1)), g.input(1, "m", 1)))


def softmax(g):
    return g(nn.Softmax(g.input(2, "m", "n"), 2))


def pool(g):
    return g(nn.Pool(g.input(1, "m", "n"), "max", nn.Window((3,), pads=(1, 1)), layout="nhwc"))


def concat(g):
    return g(nn.Concat((g.input(2, "m", 5), g.input(2, "m", "n")), 2))


OPS = [product, dot_products, transposed_sum, softmax, pool, concat]
SIZES = {"m": 9, "n": 37}, {"m": 1, "n": 1}, {"m": 16, "n": 32}


def drawn(seed, is_gpu):
    """A schedule that any nest of rank 3 can obey."""
    r, axes = random.Random(seed), ["i0", "i1", "i2"]
    lanes = r.choice([*axes, "none", "i2"])
    unroll = {a: r.choice([2, 3, 4]) for a in r.sample(axes, r.choice([0, 1, 2]))}
    splits, loops = [], [[a] for a in axes]
    for own, axis in zip(loops, axes, strict=True):
        size = unroll.get(axis, 1) * (8 if axis == lanes else 1)
        for level in range(r.choice([0, 0, 1, 2])):
            size *= r.choice([1, 2, 3]) if level == 0 else 2
            splits.append(f"t{axis}{level} = {axis} by {size}")
            own.insert(0, f"t{axis}{level}")
    order = []
    while loops := [own for own in loops if own]:
        order.append(r.choice(loops).pop(0))
    shared = order[: r.randrange(4)]
    optional = [f"order = [{', '.join(order)}]", f"threads = [{', '.join(shared)}]"]
    if is_gpu:
        optional.append(
            f"blocks = [{', '.join(r.sample(order[len(shared) :], min(2, len(order) - len(shared))))}]"
        )
    factors = ", ".join(f"{axis} by {n}" for axis, n in unroll.items())
    always = [f"split = [{', '.join(splits)}]", f"lanes = {lanes}", f"unroll = [{factors}]"]
    return ", ".join(always + [part for part in optional if r.random() < 0.7])


@pytest.mark.parametrize("seed", [*range(22), 142, 214])
def test_random_schedules_on_a_cpu(seed):
    g = Graph()
    y = g(nn.Neg(scheduled(OPS[seed % 6](g), drawn(seed, False))))
    check(g, [y], *SIZES, engine="c" if seed >= 18 else "loop", threads=(3,))


@gpu.engines
@pytest.mark.parametrize("seed", range(12))
def test_random_schedules_on_a_gpu(seed, engine):
    g = Graph()
    gpu.check(
        g, [g(nn.Neg(scheduled(OPS[seed % 6](g), drawn(seed, True))))], *SIZES[:2], engine=engine
    )


@pytest.mark.parametrize(
    "text", ["split = [t = i2 by 12]", "split = [t = i2 by 5]", "order = [i2, i0]", "lanes = i1"]
)
def test_what_is_left_out_fits_what_is_given(text):
    g = Graph()
    check(g, [scheduled(transposed_sum(g), text)], SIZES[0])


@pytest.mark.parametrize("engine", ["loop", "c"])
@pytest.mark.parametrize("kind", ["sum", "max"])
def test_jammed_rows_each_keep_several_chains(kind, engine):
    g = Graph()
    y = g(nn.Reduce(g.input(5, "n"), kind, (1,)))
    sizes = ({"n": n} for n in (1, 16, 75, 20_003))
    check(g, [scheduled(y, "lanes = none, unroll = [i0 by 2]")], *sizes, engine=engine)


def test_an_axis_keeps_its_name_when_it_is_taken_apart_for_a_reshape():
    g = Graph()
    moved = g.transpose(g.input("m", 4, 8), (0, 2, 1))
    y = g(nn.Exp(g.reshape(moved, (moved.type.shape[0], 32))))
    check(g, [scheduled(y, "order = [i1, i0], unroll = [i1 by 2]")], SIZES[0])


@pytest.mark.parametrize("build", OPS)
def test_the_printed_schedule_gives_the_same_code(build):
    g = Graph()
    module = lowered(g.module(build(g)), "bufferize,expand-schedules", target="x86-64-v3")
    printed = parse_module(print_module(lowered(module, "schedule-nests")))
    assert all(op.schedule for op in printed.walk() if isinstance(op, loop.Nest))
    module = parse_module(print_module(module))
    assert print_module(lowered(printed, "vectorize")) == print_module(lowered(module, "vectorize"))


NEST = """loop.kernel "k" [n, tf_threads] (%y: !loop.buffer<f32>, %x: !loop.buffer<f32>) {{
  loop.nest [i to n, j to 32] {} {{
    %0 = loop.load %x[32 * i + j] : f32
    loop.store %0, %y[n * j + i]
  }}
}}"""


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("schedule <lanes = k>", "there is no loop k; the loops are i, j"),
        ("schedule <order = [i, i]>", "i is named twice"),
        ("schedule <split = [j = i by 4]>", "j is named twice"),
        ("schedule <split = [t = i by 0]>", "must be positive"),
        ("schedule <split = [t = i by 4], lanes = t>", "t counts tiles"),
        ("schedule <split = [t = i by 4], order = [i, t]>", "outside its own tiles"),
        ("schedule <unroll = [i by 16, j by 8]>", "at most 64 copies"),
        ("schedule <threads = [i]>", "not parallel"),
        ("parallel true schedule <threads = [j], order = [i, j]>", "must be the outermost"),
        ("parallel true schedule <blocks = [i]>", "a CPU has no blocks"),
        ("schedule <split = [t = j by 6], lanes = j>", "multiples of 4"),
    ],
)
def test_an_illegal_choice_is_an_error_at_its_line(text, message):
    with pytest.raises(ModelError, match=f"^<text>:2:3: .*{message}"):
        verify_module(module := parse_module(NEST.format(text)))
        lowered(module, "vectorize", target="x86-64-v3")


def test_every_unrolled_copy_is_checked():
    g = Graph()
    y = g(nn.Div(g.input(64, dtype=np.int32), g.input(64, dtype=np.int32)))
    model = tenfold.compile(g.module(scheduled(y, "unroll = [i0 by 2]")))
    for zero in 0, 63:
        with pytest.raises(InputError, match="division by zero"):
            model.run(
                None, {"x0": np.ones(64, np.int32), "x1": (np.arange(64) != zero).astype(np.int32)}
            )
