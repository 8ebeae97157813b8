"""The steps that slide a window over an image."""

import math

from tests.fuzz.steps import pad, replaced, step


def has_channels(x):
    return x.rank in (3, 4) and x.shape[1].constant and all(size != 0 for size in x.shape)


def image(g, rank=None):
    n, h, w, _ = g.symbols
    channels = g.choice(1, 2, 3, 4, 8, 16, 20, 32, 64)
    shape = [g.choice(n, 1, 2), channels, g.choice(h, h, 1, 6), g.choice(w, w, channels % 7 + 1)]
    return g.pick(lambda x: has_channels(x) and rank in (None, x.rank), shape)


def window(g, x, kernels, same=False, ceil=False):
    """The attributes of a window on `x`, and the sizes of the result."""
    rank = x.rank - 2
    kernel = [g.choice(*kernels)] * rank if g.chance(0.8) else g.random.choices(kernels, k=rank)
    stride, gap = (1, 1) if same else (g.choice(1, 1, 1, 2, 2, 3), g.choice(1, 1, 1, 1, 2))
    pads = [k // 2 if same or g.chance(0.8) else 0 for k in 2 * kernel]
    if ceil:  # No window may start beyond the image.
        stride, gap, pads = min(stride, *kernel), 1, [0] * 2 * rank
    spare = [
        size + pads[axis] + pads[rank + axis] - (kernel[axis] - 1) * gap - 1
        for axis, size in enumerate(x.shape[2:])
    ]
    g.need_positive(*(size + 1 for size in spare), *(size + 1 - gap for size in x.shape[2:]))
    attributes = {"kernel_shape": kernel, "strides": [stride] * rank, "dilations": [gap] * rank}
    sizes = [(size + ceil * (stride - 1)) // stride + 1 for size in spare]
    return attributes | {"pads": pads} | ({"ceil_mode": 1} if ceil else {}), sizes


def per_channel(g, x, least=None):
    shape = replaced([1] * x.rank, 1, int(x.shape[1]))[g.choice(0, 1) :]
    if x.shape[-1].constant and g.slips():
        shape = [int(x.shape[-1])]
    numbers = g.numbers.normal(size=shape)
    return g.constant(numbers if least is None else abs(numbers) + least)


@step
@step
def conv(g, x=None, outputs=None, kernels=(1, 3, 3, 2, 5), groups=None):
    same = outputs is not None
    x = x or (pad(g, image(g)) if g.chance(0.2) else image(g))
    channels = int(x.shape[1])
    if groups:
        outputs = groups * (1 + g.slips())
    else:
        groups = g.choice(1, 1, 1, channels, math.gcd(channels, 2), math.gcd(channels, 8))
    if same:
        groups = math.gcd(channels, outputs) if g.slips() else 1
    outputs = outputs or groups * g.choice(1, 2, *([3, 8, 16, 24, 70] if groups < 3 else []))
    attributes, sizes = window(g, x, kernels, same)
    taps = [channels // groups, *attributes["kernel_shape"]]
    operands = [x, g.weights([outputs, *taps], math.prod(taps))]
    operands += [g.weights([outputs])] if g.chance(0.5) else []
    y = g.node("Conv", operands, [x.shape[0], outputs, *sizes], group=groups, **attributes)
    return g.apply("Add", y, per_channel(g, y)) if len(operands) == 2 and g.chance(0.5) else y


@step
def batch_norm(g):
    x = conv(g) if g.chance(0.7) else image(g)
    scale, shift, mean, spread = g.numbers.normal(size=(4, int(x.shape[1])))
    parameters = map(g.constant, (scale, shift, mean, spread**2 + 0.5))
    return g.node("BatchNormalization", [x, *parameters], x.shape)


@step
@step
def pool(g):
    x = pad(g, image(g)) if g.chance(0.3) else image(g)
    attributes, sizes = window(g, x, (2, 2, 3, 3, 5), ceil=g.chance(0.2))
    if g.chance(0.5):
        return g.move("MaxPool", [x], [*x.shape[:2], *sizes], **attributes)
    counts = g.choice(0, 1)
    return g.node(
        "AveragePool", [x], [*x.shape[:2], *sizes], count_include_pad=counts, **attributes
    )


@step
def resize(g, x=None):
    x = x or image(g, 4)
    g.need_positive(*x.shape[2:])
    shape = [*x.shape[:2], *(2 * size for size in x.shape[2:])]
    return g.node(
        "Resize",
        [x, None, g.constant([1, 1, 2, 2])],
        shape,
        mode=g.choice("nearest", "nearest", "linear"),
    )


@step
def global_pool(g):
    x = image(g)
    g.need_positive(*x.shape[2:])
    shape = [*x.shape[:2], 1, 1][: x.rank]
    return g.node(g.choice("GlobalAveragePool", "GlobalMaxPool"), [x], shape)


@step
def conv_transpose(g):
    x = image(g)
    g.need_positive(*x.shape[2:])
    rank, channels = x.rank - 2, int(x.shape[1])
    (kernel, border), stride = g.choice((2, 0), (3, 1), (4, 1)), g.choice(1, 2, 2)
    groups, outputs = g.choice(1, 1, math.gcd(channels, 2)), g.choice(1, 3, 16)
    sizes = [(size - 1) * stride + kernel - 2 * border for size in x.shape[2:]]
    operands = [x, g.weights([channels, outputs, *[kernel] * rank], channels * kernel)]
    attributes = {"strides": [stride] * rank, "pads": [border] * 2 * rank, "group": groups}
    return g.node("ConvTranspose", operands, [x.shape[0], groups * outputs, *sizes], **attributes)


@step
def wide_conv(g):
    """Wide enough for Winograd, which also takes in a nearest upsample."""
    n, h, w, _ = g.symbols
    x = g.pick(
        lambda x: has_channels(x) and x.rank == 4 and int(x.shape[1]) >= 16,
        [n, g.choice(16, 19, 32), h, w],
    )
    return conv(g, resize(g, x) if g.chance(0.3) else x, g.choice(16, 24, 40), (3,))


@step
def inverted_bottleneck(g):
    x = conv(g, image(g, 4), g.choice(8, 20, 48), (1,))
    x = g.node("Clip", [x, g.constant(0), g.constant(6)], x.shape)
    return conv(g, x, kernels=(3, 3, 5), groups=int(x.shape[1]))
