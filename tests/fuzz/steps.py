"""The single ops that random graphs are made of. Each step adds one, and returns its result."""

import math

import numpy as np

from tenfold.shapes import dims
from tests.fuzz.graph import plain

STEPS = []


def step(function):
    """A step that is decorated twice is drawn twice as often."""
    STEPS.append(function)
    return function


def replaced(shape, axis, *sizes):
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def with_axis(g):
    x = g.pick(lambda x: x.rank)
    return x, g.random.randrange(x.rank)


def matrices(g):
    shape = [g.size(), g.size(), g.choice(1, 3, 4, 8, 32, 50, 96)][g.choice(0, 1) :]
    return g.pick(lambda x: x.rank >= 2 and x.shape[-1].constant, shape)


def partner(g, x):
    """Something that broadcasts to `x`."""
    same = [y for y in g.values if y.shape == x.shape[x.rank - y.rank :] and y.rank <= x.rank]
    if g.chance(0.4):
        return g.choice(*same or [x])
    shape = [
        size if plain(size) and g.chance(0.6) else 1 for size in x.shape[g.choice(0, 0, 1, 2) :]
    ]
    if g.chance(0.4):
        symbolic = [axis for axis, size in enumerate(shape) if size in g.symbols]
        if symbolic and g.chance(0.3):
            maybe = dims.symbol(g.name())
            g.stretched[maybe], shape[symbolic[0]] = dims.dim(shape[symbolic[0]]), maybe
        return g.input(shape)
    static = [dims.dim(size).constant or 1 for size in shape]
    fill = g.choice(None, None, 1, 0, 0.5, 1 + 5e-6)
    return g.constant(
        g.numbers.integers(-8, 9, static) / 4 if fill is None else np.full(static, fill)
    )


@step
@step
def unary(g):
    x = g.pick()
    exact = "Relu", "Neg", "Abs", "Identity"
    kind = g.choice(*exact, "Tanh", "Sigmoid", "Erf", "Softplus", "Exp", "Sin", "Cos")
    if kind == "Exp":
        return g.apply(kind, g.apply("Tanh", x))
    return g.apply(kind, x, exact=x.exact and kind in exact)


@step
def activation(g):
    x = g.pick()
    if g.chance(0.3):
        return g.node("Clip", [x, g.constant(g.choice(0, -1)), g.constant(6)], x.shape)
    return g.apply(g.choice("LeakyRelu", "HardSwish", "HardSigmoid", "Gelu", "Elu"), x)


@step
@step
@step
def binary(g):
    x = g.pick()
    y, kind = partner(g, x), g.choice("Add", "Add", "Mul", "Mul", "Sub", "Max", "Min", "Div")
    if kind == "Div":
        y = g.apply("Add", g.apply("Abs", y), g.constant(1))
    elif g.chance(0.3):
        x, y = y, x
    return g.apply(kind, x, y, exact=x.exact and y.exact and kind not in ("Mul", "Div"))


@step
def select(g):
    x = g.pick(lambda x: x.exact)
    y = y if (y := partner(g, x)).exact else g.constant(0)
    holds = g.apply(g.choice("Less", "Equal", "GreaterOrEqual"), x, y, dtype=bool)
    if g.chance(0.3):
        return g.cast(holds, np.float32)
    return g.apply("Where", holds, x, partner(g, x), dtype=np.float32)


@step
def casts(g):
    x = g.pick(lambda x: x.exact)
    x = g.node("Clip", [x, g.constant(-100), g.constant(100)], x.shape, exact=True)
    for _ in range(g.choice(1, 2)):
        x = g.cast(x, g.choice(np.int32, np.int64, np.int8, np.float16, np.float64, bool))
    return g.cast(x, np.float32)


@step
def quantize(g):
    x = g.pick(lambda x: x.exact)
    parameters = [g.constant(0.125), g.constant(g.choice(0, 3), g.choice(np.int8, np.uint8))]
    q = g.node("QuantizeLinear", [x, *parameters], x.shape, parameters[1].dtype)
    return g.node("DequantizeLinear", [q, *parameters], x.shape, np.float32, exact=True)


@step
@step
def transpose(g):
    x = g.pick(lambda x: x.rank > 1)
    return g.transpose(x, g.random.sample(range(x.rank), x.rank))


@step
@step
def reshape(g):
    x, axis = with_axis(g)
    own, size = [[(x, a)] for a in range(x.rank)], x.shape[axis].constant
    if size == 1 and g.chance(0.7):
        return g.move("Squeeze", [x, g.ints([axis])], replaced(x.shape, axis))
    if size and size % 2 == 0 and g.chance(0.6):
        return g.reshape(x, *replaced(own, axis, *g.choice((2, size // 2), (size // 2, 2))))
    if axis + 1 < x.rank and g.chance(0.7):
        pair = [own[axis] + own[axis + 1]] if g.chance(0.8) else [own[axis + 1], own[axis]]
        return g.reshape(x, *own[:axis], *pair, *own[axis + 2 :])
    return g.move("Unsqueeze", [x, g.ints([axis])], replaced(x.shape, axis, 1, x.shape[axis]))


@step
@step
def slice_(g):
    x, axis = with_axis(g)
    size, far = x.shape[axis], 2**63 - 1
    start, stop, stride, count = g.choice(
        (0, far, 1, size),
        (-1, -far - 1, -1, size),
        (0, far, 2, (size + 1) // 2),
        (1, far, 1, dims.maximum(size - 1, 0)),
        (0, 2, 1, dims.minimum(size, 2)),
        (-2, far, 1, dims.minimum(size, 2)),
    )
    bounds = (g.ints([number]) for number in (start, stop, axis, stride))
    return g.move("Slice", [x, *bounds], replaced(x.shape, axis, count))


@step
@step
def concat(g):
    x, axis = with_axis(g)
    parts = [y for y in g.values if replaced(y.shape, axis, 0) == replaced(x.shape, axis, 0)]
    parts = [x, *g.random.choices([y for y in parts if y.rank == x.rank], k=g.choice(0, 1, 1, 2))]
    if all(map(plain, x.shape)) and g.chance(0.4):
        parts.insert(0, g.input(replaced(x.shape, axis, g.size())))
    shape = replaced(x.shape, axis, sum(y.shape[axis] for y in parts))
    return g.node("Concat", parts, shape, exact=all(y.exact for y in parts), axis=axis)


@step
def pad(g, x=None):
    x = x or g.pick(lambda x: x.rank)
    pads = [g.choice(0, 1, 2) if axis >= 2 or g.slips() else 0 for axis in 2 * [*range(x.rank)]]
    mode = g.choice("edge", "reflect") if g.chance(0.3) else "constant"
    for axis, size in enumerate(x.shape if mode != "constant" else ()):
        g.need_positive(size - (mode == "reflect") * max(pads[axis], pads[x.rank + axis]))
    shape = [size + pads[axis] + pads[x.rank + axis] for axis, size in enumerate(x.shape)]
    border = [g.constant(g.choice(0, 1))] if g.chance(0.3) else []
    return g.move("Pad", [x, g.ints(pads), *border], shape, mode=mode)


@step
def tile(g):
    x, axis = with_axis(g)
    if g.chance(0.5):
        repeats = [g.choice(1, 1, 2) for _ in x.shape]
        return g.move(
            "Tile", [x, g.ints(repeats)], map(math.prod, zip(x.shape, repeats, strict=True))
        )
    parts = replaced([g.ints([1])] * x.rank, axis, g.size_of(x, 0))
    repeats = g.node("Concat", parts, [x.rank], axis=0)
    return g.move("Tile", [x, repeats], replaced(x.shape, axis, x.shape[axis] * x.shape[0]))


@step
def expand(g):
    like = g.pick()
    x = partner(g, like)
    return g.move("Expand", [x, g.node("Shape", [like], [like.rank], np.int64)], like.shape)


@step
def gather(g):
    x, axis = with_axis(g)
    g.need_positive(x.shape[axis])
    indices = g.ints(g.choice(0, -1, [0], [-1, 0, 0], [[0, -1]]))
    return g.move("Gather", [x, indices], replaced(x.shape, axis, *indices.shape), axis=axis)


@step
def gather_by_data(g):
    x, axis = with_axis(g)
    g.need_positive(x.shape[axis] - 1)
    count = g.size()
    indices = g.cast(g.apply("Less", g.input([count]), g.constant(0), dtype=bool), np.int64)
    indices = g.apply("Sub", indices, g.ints(g.choice(0, 2)))
    return g.move("Gather", [x, indices], replaced(x.shape, axis, count), axis=axis)


def tamed(g, total):
    """Scales a sum down, since what follows expects numbers near 1."""
    g.values.remove(total)
    return g.apply("Mul", total, g.constant(2**-5))


@step
@step
@step
def reduce(g, x=None, kind=None, axes=None):
    x = x or g.pick(lambda x: x.rank)
    keep = axes is not None or g.chance(0.5)
    axes = axes or sorted(g.random.sample(range(x.rank), g.random.randint(1, min(x.rank, 3))))
    shape = [1 if a in axes else n for a, n in enumerate(x.shape) if keep or a not in axes]
    kind = kind or g.choice("Sum", "Sum", "Mean", "Mean", "Max", "Max", "Min", "L2", "LogSumExp")
    y = g.node(f"Reduce{kind}", [x, g.ints(axes)], shape, keepdims=int(keep))
    return tamed(g, y) if kind in ("Sum", "L2") else y


@step
@step
def arg_extreme(g):
    """Exact numbers have many ties."""
    x = g.pick(lambda x: x.exact and x.rank)
    axis, keep = g.random.randrange(x.rank), g.choice(0, 1)
    g.need_positive(x.shape[axis])
    attributes = {"axis": axis, "keepdims": keep, "select_last_index": g.choice(0, 1)}
    shape = replaced(x.shape, axis, *[1] * keep)
    y = g.node(g.choice("ArgMax", "ArgMin"), [x], shape, np.int64, **attributes)
    return y if g.chance(0.6) else tamed(g, g.cast(y, np.float32))


@step
def integers(g):
    x = g.pick(lambda x: x.exact and x.rank)
    x = g.node("Clip", [x, g.constant(-2), g.constant(2)], x.shape, exact=True)
    x = g.cast(g.apply("Mul", x, g.constant(16), exact=True), g.choice(np.int32, np.int64))
    kind = g.choice("Add", "Mul", "Div", "Mod", "Max")
    x = g.apply(kind, x, g.constant(g.choice(3, -5, 8), x.dtype))
    axis = g.random.randrange(x.rank)
    kind = g.choice("ReduceSum", "ReduceMax", "ReduceMin")
    return g.node(kind, [x, g.ints([axis])], replaced(x.shape, axis, 1))


@step
def cumulative_sum(g):
    x, axis = with_axis(g)
    attributes = {"exclusive": g.choice(0, 1), "reverse": g.choice(0, 1)}
    return tamed(g, g.node("CumSum", [x, g.ints(axis)], x.shape, **attributes))


@step
def triangle(g):
    x = g.pick(lambda x: x.rank >= 2)
    return g.move("Trilu", [x, g.ints(g.choice(0, 1, -2))], x.shape, upper=g.choice(0, 1))


@step
@step
def softmax(g):
    x, axis = with_axis(g)
    return g.node(g.choice("Softmax", "Softmax", "LogSoftmax"), [x], x.shape, axis=axis)


@step
def arithmetic_on_sizes(g):
    x, axis = with_axis(g)
    size = g.size_of(x, axis)
    for _ in range(g.choice(1, 2, 3)):
        kind = g.choice("Add", "Sub", "Mul", "Div", "Mod", "Min", "Max")
        other = g.ints(g.choice(2, 3, -2))
        if kind not in ("Div", "Mod", "Mul") and g.chance(0.4):
            other = g.size_of(*with_axis(g))
        size = g.apply(kind, size, other, **({"fmod": g.choice(0, 1)} if kind == "Mod" else {}))
    size = g.cast(size, g.choice(np.int32, np.int8)) if g.chance(0.2) else size
    real = g.apply("Mul", g.cast(size, np.float32), g.constant(2**-6))
    del g.values[-2:]
    return g.apply("Add", x, g.apply("Sin", real))


@step
@step
def linear(g, x=None, outputs=None):
    x = x or matrices(g)
    depth, outputs = int(x.shape[-1]), outputs or g.choice(1, 3, 8, 16, 40, 64, 70, 130)
    weights = g.weights([depth, outputs], depth)
    if x.rank == 3 and g.chance(0.4):
        rows = g.reshape(x, [(x, 0), (x, 1)], depth)
        y = g.node(
            "Gemm", [rows, weights, g.weights([outputs])], [rows.shape[0], outputs], alpha=0.5
        )
        return g.reshape(y, [(x, 0)], [(x, 1)], outputs)
    y = g.node("MatMul", [x, weights], [*x.shape[:-1], outputs])
    return g.apply("Add", y, g.weights([outputs])) if g.chance(0.6) else y


@step
def product(g):
    """Of two computed operands, whose leading axes broadcast."""
    x = g.pick(lambda x: x.rank >= 2)
    if g.chance(0.5) or not plain(x.shape[-1]):
        y = g.transpose(x, [*range(x.rank - 2), x.rank - 1, x.rank - 2])
    else:
        batch = [size if plain(size) and g.chance(0.6) else 1 for size in x.shape[:-2]]
        y = g.input([*batch[g.choice(0, 1) :], x.shape[-1], g.size()])
    return tamed(g, g.node("MatMul", [x, y], [*x.shape[:-1], y.shape[-1]]))
