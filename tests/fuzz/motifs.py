"""Large ops as exporters spell them, each with many chances to just miss its pattern."""

import math

import numpy as np

from tenfold.shapes import dims
from tests.fuzz.graph import Graph
from tests.fuzz.images import conv, image, per_channel, window
from tests.fuzz.steps import STEPS, linear, matrices, reduce, replaced, step, with_axis


def disturbed(g, x):
    return g.apply("Tanh", x) if g.slips() else x


def epsilon(g):
    """Large enough that a norm of nearly equal numbers does not magnify their rounding."""
    return g.choice(0.01, 0.125)


@step
def silu(g, x=None):
    x = x or g.pick()
    return disturbed(g, g.apply("Mul", x, g.apply("Sigmoid", disturbed(g, x))))


@step
def gelu(g):
    x = g.pick()
    if g.chance(0.5):
        curve = g.apply("Erf", g.apply("Div", x, g.number(math.sqrt(2))))
    else:
        cube = g.apply("Mul", g.apply("Pow", x, g.constant(3)), g.number(0.044715))
        inner = g.apply("Add", disturbed(g, x), cube)
        curve = g.apply("Tanh", g.apply("Mul", inner, g.number(math.sqrt(2 / math.pi))))
    a, b, c = g.random.sample([x, g.number(0.5), g.apply("Add", curve, g.number(1))], 3)
    return g.apply("Mul", g.apply("Mul", a, b), c)


@step
def spelled_softmax(g):
    x, axis = with_axis(g)
    g.need_positive(*x.shape)
    shifted = g.apply("Sub", x, reduce(g, x, "Max", [axis]))
    weights = g.apply("Exp", disturbed(g, shifted))
    axis = 0 if g.slips() else axis
    total = g.node("ReduceSum", [weights, g.ints([axis])], replaced(x.shape, axis, 1))
    if g.chance(0.5):
        return g.apply("Div", weights, total)
    return g.apply("Sub", shifted, g.apply("Log", total))


@step
@step
def layer_norm(g):
    x = matrices(g)

    def mean(x):
        return reduce(g, x, "Mean", [0] if g.slips() else [x.rank - 1])

    if g.chance(0.3):
        return g.node(
            "LayerNormalization", [x, g.weights(x.shape[-1:])], x.shape, epsilon=epsilon(g)
        )
    if g.chance(0.3):  # As TensorFlow rearranges it.
        centred = g.apply("Sub", x, centre := mean(x))
        variance = mean(g.apply("Mul", centred, centred))
        root = g.apply("Sqrt", g.apply("Add", variance, g.constant(epsilon(g))))
        factor = g.apply("Reciprocal", root)
        factor = g.apply("Mul", factor, g.weights(x.shape[-1:])) if g.chance(0.8) else factor
        shift = g.apply("Mul", disturbed(g, centre), factor)
        shift = g.apply("Sub", g.weights(x.shape[-1:]), shift)
        return g.apply("Add", g.apply("Mul", disturbed(g, x), factor), shift)
    x = g.apply("Sub", x, mean(x)) if g.chance(0.7) else x
    squares = g.apply("Mul", x, x) if g.chance(0.5) else g.apply("Pow", x, g.constant(2))
    root = g.apply("Sqrt", g.apply("Add", mean(squares), g.constant(epsilon(g))))
    x = disturbed(g, x)
    y = g.apply("Div", x, root) if g.chance(0.5) else g.apply("Mul", x, g.apply("Reciprocal", root))
    for kind in "Mul", "Add":
        y = g.apply(kind, y, g.weights(x.shape[-1:])) if g.chance(0.7) else y
    return y


@step
def scaler(g):
    """Picks or subtracts features, and standardizes them, as classical pipelines do."""
    x = matrices(g)
    features, outputs = np.eye(int(x.shape[-1])), g.choice(1, 5)
    plus, minus = (g.numbers.choice(features, outputs, axis=1) for _ in range(2))
    y = g.node("MatMul", [x, g.constant(plus - g.choice(0, 1) * minus)], [*x.shape[:-1], outputs])
    for kind in g.random.sample(["Sub", "Div", "Add", "Mul"], g.choice(1, 2, 3)):
        y = g.apply(kind, y, g.constant(g.numbers.uniform(0.5, 3, outputs)))
    return y


@step
def group_norm(g, x=None):
    x = x or image(g)
    channels = int(x.shape[1])
    groups = math.gcd(channels, g.choice(1, 2, 4, 32))
    g.need_positive(*x.shape)
    shape = [x.shape[0], groups, dims.product(x.shape[2:]) * (channels // groups)]
    view = g.move("Reshape", [x, g.ints([0, groups, -1])], shape)
    affine = [g.weights([groups]) if g.slips() else g.constant([n] * groups) for n in (1, 0)]
    normed = g.node("InstanceNormalization", [view, *affine], shape, epsilon=epsilon(g))
    y = g.move("Reshape", [normed, g.node("Shape", [x], [x.rank], np.int64)], x.shape)
    for kind in "Mul", "Add":
        y = g.apply(kind, y, per_channel(g, y)) if g.chance(0.9) else y
    return y


def time_vector(g, x, width):
    batch = x.shape[0] if x.shape[0] in g.symbols and g.chance(0.7) else 1
    t = g.pick(lambda t: t.shape == (batch, 5), [batch, 5])
    rows = linear(g, silu(g, t), width)
    return g.move("Unsqueeze", [rows, g.ints([*range(2, x.rank)])], [*rows.shape, 1, 1][: x.rank])


@step
def resblock(g):
    x = image(g)
    channels = g.choice(int(x.shape[1]), int(x.shape[1]), 4, 32)
    mode = g.choice("none", "add", "scale_shift")
    y = conv(g, silu(g, group_norm(g, x)), channels, (3, 3, 1))
    y = g.apply("Add", y, time_vector(g, x, channels)) if mode == "add" else y
    y = group_norm(g, y)
    if mode == "scale_shift":
        both = time_vector(g, x, 2 * channels)
        shape = [both.shape[0], channels, *both.shape[2:]]
        bounds = ([0], [channels], [1]), ([channels], [2 * channels], [1])
        halves = [g.move("Slice", [both, *map(g.ints, half)], shape) for half in bounds]
        scale, shift = halves[::-1] if g.slips() else halves
        y = g.apply("Add", g.apply("Mul", y, g.apply("Add", scale, g.number(1))), shift)
    y = conv(g, silu(g, y), channels, (3, 3, 1))
    skip = disturbed(g, x)
    skip = conv(g, skip, channels, (1,)) if channels != x.shape[1] or g.chance(0.2) else skip
    y = g.apply("Add", y, skip)
    return g.apply("Div", y, g.constant(g.choice(1, 2, math.sqrt(2)))) if g.chance(0.4) else y


def heads_of(g, x, heads, repeats, depth):
    own = [(x, 0)], [(x, 1)]
    y = g.transpose(g.reshape(linear(g, x, heads * depth), *own, heads, depth), [0, 2, 1, 3])
    if repeats == 1:
        return y
    axis = 1 if g.slips() else 2
    y = g.move("Unsqueeze", [y, g.ints([axis])], [*y.shape[:axis], 1, *y.shape[axis:]])
    times = [repeats if a == axis else 1 for a in range(5)]
    y = g.move("Expand", [y, g.ints(times)], map(math.prod, zip(y.shape, times, strict=True)))
    return g.reshape(y, own[0], heads * repeats, own[1], depth)


@step
def attention(g):
    n, h, _, s = g.symbols
    x = g.pick(lambda x: x.rank == 3 and x.shape[2].constant and x.shape[0] in (n, 1), [n, s, 8])
    context = g.input([x.shape[0], g.choice(h, 1, 19), 3]) if g.chance(0.4) else x
    groups, repeats, depth = g.choice(1, 2), g.choice(1, 1, 2, 3), g.choice(1, 4, 16, 20)
    q = heads_of(g, x, groups * repeats, 1, depth)
    k, v = (heads_of(g, context, groups, repeats, depth) for _ in range(2))
    if g.chance(0.5):
        flat = g.transpose(g.reshape(k, [(k, 0), (k, 1)], [(k, 2)], depth), [0, 2, 1])
        k = g.reshape(flat, [(k, 0)], [(k, 1)], depth, [(k, 2)])
    else:
        k = g.transpose(k, [0, 1, 3, 2])
    merges = g.chance(0.3)

    def product(a, b):
        if not merges:
            return g.node("MatMul", [a, b], [*a.shape[:3], b.shape[3]])
        flat = [g.reshape(y, [(y, 0), (y, 1)], [(y, 2)], [(y, 3)]) for y in (a, b)]
        y = g.node("MatMul", flat, [*flat[0].shape[:2], b.shape[3]])
        return g.reshape(y, [(a, 0)], [(a, 1)], [(a, 2)], [(b, 3)])

    root = g.apply("Sqrt", g.cast(g.size_of(q, 3), np.float32))
    if split := g.chance(0.5):
        q, k = (g.apply("Div", y, g.apply("Sqrt", root)) for y in (q, k))
    scores = product(q, k)
    scores = disturbed(g, scores if split else g.apply("Div", scores, root))
    ordinary = len(g.values)
    for _ in range(g.choice(0, 1, 1, 1, 2)):
        sizes = scores.shape[0], 1, g.choice(1, scores.shape[2]), scores.shape[3]
        shape = [size if size in g.symbols or dims.dim(size).constant else 1 for size in sizes]
        keep = g.apply("Less", g.input(shape), g.constant(1), dtype=bool)
        off = g.constant(g.choice(-np.inf, np.finfo(np.float32).min))
        if g.chance(0.5):
            mask = g.apply("Where", keep, g.constant(0), off, dtype=np.float32)
            scores = g.apply("Add", scores, mask)
        else:
            sides = g.random.sample([scores, g.choice(off, g.constant(-4))], 2)
            scores = g.apply("Where", keep, *sides, dtype=np.float32)
    weights = g.node("Softmax", [scores], scores.shape, axis=2 if g.slips() else -1)
    if g.chance(0.5):
        is_nan = g.apply("IsNaN", weights, dtype=bool)
        weights = g.apply("Where", is_nan, g.number(0), weights, dtype=np.float32)
    del g.values[ordinary:]  # Sums of the lowest float overflow, or not, by the order of the terms.
    y = g.transpose(product(weights, v), [0, 2, 1, 3])
    return g.reshape(y, [(y, 0)], [(y, 1)], groups * repeats * depth)


@step
def unfold(g):
    x = image(g, 4)
    kernel, stride, gap, pad = g.choice(1, 2, 3), g.choice(1, 2), g.choice(1, 2), g.choice(0, 1, 2)
    y = x
    if pad:
        shape = [*x.shape[:2], *(size + 2 * pad for size in x.shape[2:])]
        y = g.move("Pad", [x, g.ints([0, 0, pad, pad] * 2)], shape)
    for axis in 2, 4:
        short = gap * (kernel - 1) + g.slips()
        count = dims.ceildiv(y.shape[axis] - short, stride)
        g.need_positive(count)
        size = g.move("Squeeze", [g.size_of(y, axis)], [])
        stop = g.apply("Sub", size, g.ints(short))
        starts = g.node("Range", [g.ints(0), stop, g.ints(stride)], [count])
        taps = np.arange(kernel)[:: -1 if g.slips() else 1, None] * gap
        indices = g.apply(
            "Add", g.move("Unsqueeze", [starts, g.ints([0])], [1, count]), g.ints(taps)
        )
        shape = [*y.shape[:axis], kernel, count, *y.shape[axis + 1 :]]
        y = g.move("Gather", [y, indices], shape, axis=axis)
    y = g.transpose(y, [0, 1, 4, 2, 3, 5] if g.slips() else [0, 1, 2, 4, 3, 5])
    y = g.reshape(y, [(y, 0)], int(x.shape[1]) * kernel**2, [(y, 4), (y, 5)])
    return linear(g, g.transpose(y, [0, 2, 1])) if g.chance(0.4) else y


def dequantized(g, q, scale, zero_point, **attributes):
    operands = [q, g.constant(scale), g.constant(zero_point, q.dtype)]
    return g.node("DequantizeLinear", operands, q.shape, np.float32, exact=True, **attributes)


def requantized(g, x, scale):
    dtype = g.choice(np.int8, np.uint8)
    zero_point = g.choice(0, 5) + 128 * (dtype == np.uint8)
    operands = [x, g.constant(scale), g.constant(zero_point, dtype)]
    return dequantized(g, g.node("QuantizeLinear", operands, x.shape, dtype), scale, zero_point)


def byte_weights(g, shape, axis):
    """Scales are powers of two, so that sums of floats are as exact as those of integers."""
    limit, count = g.choice(64, 128), shape[axis]
    q = g.constant(g.numbers.integers(-limit, limit, shape), np.int8)
    if g.chance(0.5):
        return dequantized(g, q, 2**-9, g.choice(0, 0, 3))
    if g.slips():
        axis, count = 1 - axis, shape[1 - axis]
    return dequantized(g, q, 2.0 ** -g.numbers.integers(8, 11, count), [0] * count, axis=axis)


@step
def quantized_product(g):
    if g.chance(0.4):
        x = g.input([g.size(), g.size(), depth := g.choice(1, 3, 8, 33)][g.choice(0, 1) :])
        w = byte_weights(g, [depth, outputs := g.choice(1, 5, 16, 40)], 1)
        y = g.node("MatMul", [requantized(g, x, 2**-5), w], [*x.shape[:-1], outputs], exact=True)
    else:
        n, h, w, _ = g.symbols
        x = requantized(g, g.input([n, channels := g.choice(1, 3, 8, 32), h, w]), 2**-5)
        attributes, sizes = window(g, x, (1, 3, 3), same=g.chance(0.4))
        groups = g.choice(1, 1, channels)
        outputs = channels if groups > 1 else g.choice(2, 16, 35)
        w = byte_weights(g, [outputs, channels // groups, *attributes["kernel_shape"]], 0)
        y = g.node("Conv", [x, w], [n, outputs, *sizes], exact=True, group=groups, **attributes)
    y = g.apply("Relu", y, exact=True) if g.chance(0.3) else y
    return requantized(g, y, 2**-4) if g.chance(0.7) else y


def random_graph(random, prefix, first):
    """A graph of a few steps. It returns each step's result that no later one uses, and more."""
    g = Graph(random, prefix)
    steps = [first, *random.choices(STEPS, k=g.choice(0, 1, 1, 1, 2, 2, 2, 3, 6))]
    results = [each(g) for each in steps]
    used = {name for node in g.nodes for name in node.input}
    g.outputs += [x for x in results if x.name not in used or g.chance(0.1)]
    g.outputs = list(dict.fromkeys(g.outputs))
    return g
