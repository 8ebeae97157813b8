"""A back end that gives XNNPACK the largest subgraphs that it takes, channels-last.

    apt install libxnnpack-dev libpthreadpool-dev
    tenfold run mobilenet.onnx --plugin examples/backends/xnnpack.py
    tenfold-opt mobilenet.onnx --plugin examples/backends/xnnpack.py -p optimize,xnnpack --remarks

It is written for the XNNPACK of Debian 12, whose subgraphs have fixed shapes and are therefore built
again when a size changes. XNNPACK may round a quantized value that lies near a tie to the other side.
It turns a NaN into a number, so a call refuses one, and the ops that make them stay behind.
"""

import math
from collections import defaultdict
from dataclasses import dataclass

import numpy as np
from xdsl.ir import SSAValue

from tenfold.extend import (
    Backend,
    CallBuilder,
    Decline,
    Dim,
    Facts,
    at_least,
    commuted,
    nn,
    sole_producer,
    splat,
)

SOURCE = r"""
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <xnnpack.h>

#define TRY(function, ...) do { \
    const int status = function(__VA_ARGS__); \
    if (status && !*call->message) strcpy(call->message, "in " #function); \
    if (status) return status; \
} while (0)

/* XNNPACK reads up to XNN_EXTRA_BYTES past the end of a tensor, so it works on padded copies of the
   inputs and outputs. Their addresses then never change, which spares it work in each run. */
typedef struct {
    xnn_subgraph_t subgraph;
    xnn_runtime_t runtime;
    size_t count;
    struct xnn_external_value copies[];
} graph;

static int start_library(tenfold_call *call) {
    TRY(xnn_initialize, NULL);
    call->library = pthreadpool_create(call->threads);
    return call->library ? 0 : xnn_status_out_of_memory;
}

static int start_graph(tenfold_call *call, size_t count, const size_t *bytes) {
    graph *g = call->state = calloc(1, sizeof *g + count * sizeof *g->copies);
    if (!g) return xnn_status_out_of_memory;
    for (g->count = 0; g->count < count; g->count++) {
        g->copies[g->count].id = g->count;
        g->copies[g->count].data = calloc(bytes[g->count] + XNN_EXTRA_BYTES, 1);
        if (!g->copies[g->count].data) return xnn_status_out_of_memory;
    }
    return xnn_create_subgraph(count, 0, &g->subgraph);
}

static inline int copy_floats(tenfold_call *call, float *copy, const float *x, size_t bytes) {
    int has_nan = 0;
    for (size_t i = 0; i < bytes / sizeof *x; i++) has_nan |= (copy[i] = x[i]) != x[i];
    if (has_nan) strcpy(call->message, "an operand holds a NaN, which XNNPACK would lose");
    return has_nan ? xnn_status_unsupported_parameter : 0;
}

static void delete_graph(graph *g) {
    if (!g) return;
    if (g->runtime) xnn_delete_runtime(g->runtime);
    if (g->subgraph) xnn_delete_subgraph(g->subgraph);
    for (size_t i = 0; i < g->count; i++) free(g->copies[i].data);
    free(g);
}
"""

UNARY = {
    nn.Abs: "abs",
    nn.Ceil: "ceiling",
    nn.Floor: "floor",
    nn.Neg: "negate",
    nn.Round: "bankers_rounding",
    nn.Sigmoid: "sigmoid",
}
CLAMPING = {nn.Add: "add2", nn.Sub: "subtract", nn.Mul: "multiply2", nn.Div: "divide"}
DATATYPES = {"float32": "fp32", "int8": "qint8", "uint8": "quint8", "int32": "qint32"}
UNBOUNDED = -math.inf, math.inf
SLACK = 0.01
"""The share of a quantization step by which a result may move, so that it suits XNNPACK's integers."""


@dataclass(eq=False)
class Static:
    """A constant in XNNPACK's layout. Integers have one scale, or one for each output channel."""

    array: np.ndarray
    scale: np.ndarray | None = None
    zero_point: int = 0


@dataclass
class Node:
    """A call of xnn_define_NAME. The arguments are those before the output."""

    name: str
    arguments: list[nn.Value | Static | Dim | float | tuple[Dim, ...]]
    ops: list[nn.Op]

    @property
    def operands(self) -> list[nn.Value]:
        return [x for x in self.arguments if isinstance(x, SSAValue)]


def expect(holds: object, reason: str) -> None:
    if not holds:
        raise Decline(reason)


def array(value: nn.Value) -> np.ndarray:
    contents = nn.constant_array(value, math.inf)
    expect(contents is not None, "its weights are not constants")
    return contents


def is_divisor(value: nn.Value) -> bool:
    return nn.recipe_of(value) is not None and array(value).all()


def translate(op: nn.Op) -> Node:
    """The node that computes `op`, and with it perhaps some ops before it."""
    match op:
        case nn.QuantCast(x) if x.type.quantization is None:
            return quantized(op) or Node("convert", [x], [op])
        case nn.QuantCast(x):
            expect(op.quantization is None, "XNNPACK does not convert between quantized types")
            return Node("convert", [x], [op])
        case nn.IntegerConv() | nn.IntegerMatMul():
            raise Decline(why_not_quantized(op))
        case nn.Conv() | nn.MatMul():
            filter_ = weights(op, array(op.tensors[1]))
            bias = array(op.bias) if op.bias else np.zeros(len(filter_), np.float32)
            return product([op], Static(filter_), Static(bias), UNBOUNDED)
        case nn.Pool():
            return pool(op)
        case nn.Reduce(x, "mean", (1, 2)) if x.type.rank == 4:
            return Node("global_average_pooling_2d", [*UNBOUNDED, x], [op])
        case nn.Softmax(x):
            expect(op.axis == x.type.rank - 1, "XNNPACK's softmax is along the last axis")
            return Node("softmax", [x], [op])
        case nn.Reshape(x):
            shape = op.result.type.shape
            return Node("static_reshape", [len(shape), shape, x], [op])
        case nn.Pad(x, before, after, "constant", value) if x.type.dtype == np.float32:
            expect(
                all((pad.constant or -1) > 0 or pad == 0 for pad in before + after), "it may crop"
            )
            border = float(array(value)) if value else 0.0
            return Node("static_constant_pad", [before, after, border, x], [op])
        case nn.Sqrt() | nn.Div() if not (isinstance(op, nn.Div) and is_divisor(op.rhs)):
            raise Decline("it may make a NaN, which XNNPACK would lose")
        case _ if clamp := as_clamp(op):
            return Node("clamp", [*clamp[1:], clamp[0]], [op])
        case nn.Max(x, y) | nn.Min(x, y):
            return Node("maximum2" if isinstance(op, nn.Max) else "minimum2", [x, y], [op])
        case _ if type(op) in CLAMPING:
            return Node(CLAMPING[type(op)], [*UNBOUNDED, *op.tensors], [op])
        case _ if type(op) in UNARY:
            return Node(UNARY[type(op)], [*op.tensors], [op])
    raise Decline("the back end has no node for this op")


def as_clamp(op: nn.Op | None) -> tuple[nn.Value, float, float] | None:
    """XNNPACK fuses clamps into one range, which must not be empty. These all hold 0 to a little more."""
    if isinstance(op, nn.Relu):
        return op.input, 0.0, math.inf
    for x, other in commuted(op) if isinstance(op, nn.Max | nn.Min) else ():
        if nn.recipe_of(other) and x.type == op.result.type and (bound := splat(other)) is not None:
            if isinstance(op, nn.Max) and bound <= 0:
                return x, float(bound), math.inf
            if isinstance(op, nn.Min) and bound > 0:
                return x, -math.inf, float(bound)
    return None


def padding(op: nn.Conv | nn.IntegerConv | nn.Pool) -> list[Dim]:
    expect(op.is_channels_last and op.window.rank == 2, "its images are not 2-D and channels-last")
    expect(not op.window.ceil, "its window rounds its size up")
    (top, left), (bottom, right) = op.window.before, op.window.after
    return [top, right, bottom, left]


def pool(op: nn.Pool) -> Node:
    window = op.window
    geometry = [*padding(op), *window.kernel, *window.all_strides]
    expect(math.prod(window.kernel) > 1, "its window has one cell")
    expect(not window.dilations, "its window has gaps")
    pads = zip((*window.before, *window.after), window.kernel * 2, strict=True)
    expect(all(p.constant in range(size) for p, size in pads), "a window may hold only padding")
    if op.kind == "max":
        return Node("max_pooling_2d", [*geometry, 1, 1, *UNBOUNDED, op.input], [op])
    expect(not (op.count_pads and window.pads), "XNNPACK's mean does not count padding")
    return Node("average_pooling_2d", [*geometry, *UNBOUNDED, op.input], [op])


def weights(op: nn.Op, stored: np.ndarray) -> np.ndarray:
    """With the outputs first and the inputs last."""
    expect(stored.size, "it has no weights")
    if isinstance(op, nn.Spatial):
        return np.moveaxis(stored, 1, -1)
    expect(stored.ndim == 2, "its weights are more than one matrix")
    return stored.T


def product(ops: list[nn.Op], filter_: Static, bias: Static, bounds: tuple[float, float]) -> Node:
    op = ops[0]
    rest = [*bounds, op.tensors[0], filter_, bias]
    if not isinstance(op, nn.Conv | nn.IntegerConv):
        return Node("fully_connected", rest, ops)
    window, (outputs, *_, inputs) = op.window, filter_.array.shape
    geometry = [*padding(op), *window.kernel, *window.all_strides, *window.all_dilations]
    return Node("convolution_2d", [*geometry, op.groups, inputs, outputs // op.groups, *rest], ops)


def quantized(op: nn.QuantCast) -> Node | None:
    """A node on bytes for the arithmetic that `op` quantizes, if there is one."""
    try:
        return on_bytes(op)
    except Decline:
        return None


def why_not_quantized(op: nn.Op) -> str:
    """Repeats the attempt that the quantization after an integer product has made."""
    while isinstance(op, nn.Op) and len(op.results) == 1 and not isinstance(op, nn.QuantCast):
        op = op.result.get_user_of_unique_use()
    try:
        if isinstance(op, nn.QuantCast) and op.quantization:
            on_bytes(op)
    except Decline as decline:
        return str(decline)
    return "its sums are not just scaled and quantized again"


def on_bytes(end: nn.QuantCast) -> Node | None:
    """Matches a sum of two quantized tensors, or an integer product with its scale and its bias.
    Clamps may follow either."""
    ops, op, (low, high) = [end], sole_producer(end.input), UNBOUNDED
    while clamp := as_clamp(op):
        ops, op = [op, *ops], sole_producer(clamp[0])
        low, high = max(low, clamp[1]), min(high, clamp[2])
    step, zero = end.quantization.scale, end.quantization.zero_point
    limits = np.iinfo(end.to)
    span = min(high / step + zero, limits.max) - max(low / step + zero, limits.min)
    expect(span >= 2, "its result is clamped to almost one value")
    bias = None
    if isinstance(op, nn.Add):
        ops, casts = [op, *ops], [sole_producer(x) for x in op.tensors]
        if all(isinstance(cast, nn.QuantCast) for cast in casts):
            terms = [cast.input for cast in casts]
            expect(all(x.type.dtype == end.to for x in terms), "its types differ in sign")
            ratios = [x.type.quantization.scale / step for x in terms]
            expect(all(2**-9 < ratio < 2**7 for ratio in ratios), "its scales are too far apart")
            return Node("add2", [low, high, *terms], [*casts, *ops])
        sums, bias = op.tensors if nn.recipe_of(op.rhs) else op.tensors[::-1]
        op = sole_producer(sums) if nn.recipe_of(bias) else None
    if isinstance(op, nn.Dequantize) and isinstance(sole_producer(op.input), nn.IntegerProduct):
        return integer_product([nn.producer(op.input), op, *ops], bias, (low, high))
    return None


def integer_product(ops: list[nn.Op], bias: nn.Value | None, bounds: tuple[float, float]) -> Node:
    op, scaling, *_, end = ops
    data, shape = op.tensors[0].type, op.result.type.shape

    def per_channel(value: nn.Value | None) -> np.ndarray:
        numbers = array(value) if value else np.zeros(())
        expect(numbers.shape[:-1] == (1,) * (numbers.ndim - 1), "a scale or a bias is per position")
        return np.broadcast_to(numbers.ravel(), len(filter_))

    expect(not isinstance(op, nn.Spatial) or op.is_channels_last, "its channels are not last")
    expect(data.quantization, "its data has no constant scale")
    expect(data.dtype == end.to, "its data and its result differ in sign")
    expect(end.result.type.shape == shape, "its sums are broadcast")
    expect(not array(scaling.zero_point).any(), "its sums have a zero point")
    filter_ = weights(op, array(op.tensors[1])).astype(np.int16)
    filter_ = (filter_.T - per_channel(op.weight_zero).astype(np.int16)).T
    scale, step = per_channel(scaling.scale), end.quantization.scale
    expect((scale > 0).all(), "a scale is not positive")
    reach = 255 * abs(filter_).reshape(len(filter_), -1).sum(1)
    per_tensor = (scale == scale[0]).all()
    if not per_tensor:
        expect(isinstance(op, nn.IntegerConv), "XNNPACK has no matmul with a scale per channel")
        expect(data.dtype == np.int8, "XNNPACK's uint8 ops take no scale per channel")
        # The scale of a dead channel is so small that its bias has no room in 32 bits.
        dead = reach * scale <= SLACK * step
        filter_[dead], reach[dead], scale = 0, 0, np.where(dead, SLACK * step, scale)
    expect(((scale / step > 2**-31) & (scale / step < 2**7)).all(), "its scales are too far apart")
    offsets = np.rint(per_channel(bias).astype(np.float64) / scale)
    fits = (abs(offsets * scale - per_channel(bias)) <= SLACK * step) & (
        abs(offsets) + reach < 2**31
    )
    expect(fits.all(), "its bias does not fit the scale of its sums")
    scale = scale[:1] if per_tensor else scale
    zero, limit = (0, 127) if data.dtype == np.int8 else (max(0, -int(filter_.min())), 255)
    expect(abs(filter_ + zero).max() <= limit and zero < 256, "its weights need more bits")
    stored = Static((filter_ + zero).astype(data.dtype), scale / data.quantization.scale, zero)
    return product(ops, stored, Static(offsets.astype(np.int32), scale), bounds)


class Subgraph:
    """Writes the calls that define a subgraph. The id of a tensor is a variable of the C."""

    def __init__(self, b: CallBuilder) -> None:
        self.b, self.external = b, [*b.inputs, *b.outputs]
        self.ids: dict[nn.Value | Static, str] = {}

    def define(self, name: str, *arguments: object, when: str = "") -> None:
        texts = ", ".join(map(self.text, arguments))
        self.b.setup(f"{when}TRY(xnn_define_{name}, g->subgraph, {texts});")

    def text(self, argument: object) -> str:
        match argument:
            case str():
                return argument
            case int() | Dim():
                return self.b.size(argument)
            case float():
                return f"{argument}f".replace("inff", "INFINITY").replace("nanf", "NAN")
            case tuple():
                return f"(const size_t[]){{{', '.join(map(self.text, argument)) or 1}}}"
        if argument not in self.ids:
            self.ids[argument] = f"v{len(self.ids)}"
            self.b.setup(f"uint32_t {self.ids[argument]};")
            self.tensor(argument, f"&{self.ids[argument]}")
        return self.ids[argument]

    def tensor(self, x: nn.Value | Static, id_: str) -> None:
        if not isinstance(x, Static) and nn.recipe_of(x):
            x = Static(array(x))
        place = ["XNN_INVALID_VALUE_ID", 0, id_]
        if isinstance(x, Static):
            shape, dtype, scale, zero = x.array.shape, x.array.dtype, x.scale, x.zero_point
            data = self.b.constant(np.append(x.array, np.zeros(16, dtype)))  # XNN_EXTRA_BYTES
        else:
            shape, dtype, data, q = x.type.shape, x.type.dtype, "NULL", x.type.quantization
            scale, zero = ([q.scale], q.zero_point) if q else (None, 0)
            if x in self.external:
                role = "INPUT" if x in self.b.inputs else "OUTPUT"
                place[:2] = self.external.index(x), f"XNN_VALUE_FLAG_EXTERNAL_{role}"
        kind, rest = f"xnn_datatype_{DATATYPES[dtype.name]}", [shape, data, *place]
        rank = max(len(shape), 1)
        if scale is None:
            self.define("tensor_value", kind, rank, *rest)
        elif len(scale) == 1:
            self.define("quantized_tensor_value", kind, zero, float(scale[0]), rank, *rest)
        else:
            kind, scales = kind.replace("qint", "qcint"), self.b.constant(np.float32(scale))
            self.define("channelwise_quantized_tensor_value", kind, scales, rank, 0, *rest)


class XNNPACK(Backend):
    """Gives XNNPACK the largest subgraphs that it takes."""

    name = "xnnpack"
    source = SOURCE
    setup = "return start_library(call);"
    teardown = "pthreadpool_destroy(call->library);"
    link_flags = "-lXNNPACK", "-lpthreadpool"

    def prepare(self, module) -> list[str]:
        """XNNPACK's uint8 ops take one scale for each tensor, and its int8 convs any."""
        scalings = [
            op
            for op in module.walk()
            if isinstance(op, nn.Dequantize) and isinstance(op.input.owner, nn.IntegerProduct)
        ]
        per_tensor = scalings and all(splat(op.scale) is not None for op in scalings)
        return ["quant-to-asymmetric"] if per_tensor else []

    def takes(self, op: nn.Op, facts: Facts) -> list[nn.Op]:
        node = translate(op)
        for x in op.result, *node.operands:
            is_byte = x.type.quantization and x.type.dtype.itemsize == 1
            expect(x.type.dtype == np.float32 or is_byte, "it is not in f32 or quantized bytes")
            expect(x.type.rank <= 6, "a tensor has more than 6 axes")
            sizes = x.type.shape[1:] if "_2d" in node.name else x.type.shape[-1:]
            if isinstance(op, nn.Pad):
                axes = zip(x.type.shape, op.before, op.after, strict=True)
                sizes = [size for size, before, after in axes if before + after != 0]
            expect(all(facts.proves(at_least(n, 1)) for n in sizes), "a row might be empty")
        constants = [array(x) for x in node.operands if nn.recipe_of(x)]
        constants += [x.array for x in node.arguments if isinstance(x, Static)]
        expect(not any(np.isnan(x).any() for x in constants), "a constant holds a NaN")
        return node.ops

    def emit(self, b: CallBuilder) -> None:
        subgraph = Subgraph(b)
        sizes = tuple(x.type.size * x.type.dtype.itemsize for x in subgraph.external)
        b.setup(f"TRY(start_graph, call, {len(sizes)}, {subgraph.text(sizes)});")
        b.setup("graph *g = call->state;")
        # XNNPACK aborts on empty tensors, so a node is left out if all that it leads to is empty.
        nodes = {match[-1].result: translate(match[-1]) for match in b.matches}
        leads_to = defaultdict(set, {y: {b.size(y.type.size)} for y in b.outputs})
        for y, node in reversed(nodes.items()):
            for x in node.operands:
                leads_to[x] |= leads_to[y]
        for y, node in nodes.items():
            condition = " + ".join(sorted(leads_to[y]))
            subgraph.define(node.name, *node.arguments, y, 0, when=f"if ({condition}) ")
        b.setup("""
            TRY(xnn_create_runtime_v2, g->subgraph, call->library, XNN_FLAG_YIELD_WORKERS, &g->runtime);
            TRY(xnn_setup_runtime, g->runtime, g->count, g->copies);
        """)
        b.run("graph *g = call->state;")
        for i, x in enumerate(b.inputs):
            copy = f"g->copies[{i}].data, {b.pointer(x)}, {b.size(sizes[i])}"
            b.run(f"memcpy({copy});" if x.type.quantization else f"TRY(copy_floats, call, {copy});")
        b.run("TRY(xnn_invoke_runtime, g->runtime);")
        for i, y in enumerate(b.outputs, len(b.inputs)):
            b.run(f"memcpy({b.pointer(y)}, g->copies[{i}].data, {b.size(sizes[i])});")
        b.teardown("delete_graph(call->state);")
