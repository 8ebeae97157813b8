"""Times each kind of op at a realistic size and at ten times that, beside onnxruntime.

It lists the ops whose time or workspace grows faster than their job, and those far behind.
"""

import re
import statistics
import time
from collections.abc import Callable, Iterator

import numpy as np
import onnx.parser
import onnxruntime

import tenfold
from benchmarks import cases
from benchmarks.race import distance
from benchmarks.results import Row, progress, save, table

CLIFF, STEEP = 0.8, 20

Case = tuple[str, int, str, str]
"""A name, the size n, the inputs, and nodes that end in y.

Floats are normal noise, or from 0 to 1 if their name starts with p. Integers lie below the number in
their name, or else below n. `w3x4` is a weight of that shape, and `[1, 2]` or `[0.5]` a constant.
"""

UNARY = """Abs Acos Asin Asinh Atan Atanh Ceil Celu Cos Cosh Elu Erf Exp Floor Gelu HardSigmoid HardSwish
IsInf IsNaN LeakyRelu Log Mish Neg Reciprocal Relu Round Selu Shrink Sigmoid Sign Sin Sinh Softplus
Softsign Sqrt Tan Tanh ThresholdedRelu"""
BINARY = "Add Div Equal Less Max Mean Mul PRelu Pow Sub"
ALONG = "ArgMax Hardmax LogSoftmax LpNormalization Softmax"
REDUCING = "L1 L2 LogSum LogSumExp Max Mean Prod Sum SumSquare"
ROWS, IMAGE = "float[n, 512] x", "float[1, 32, n, 128] x"
BOXES = "corners = Mul (p, [150.0]) ends = Add (corners, [13.0]) boxes = Concat <axis = -1> (corners, ends)"


def simple() -> Iterator[Case]:
    yield from ((op, 256, "float[n, 512] p", f"y = {op} (p)") for op in UNARY.split())
    yield from (
        (op, 256, "float[n, 512] p, float[512] x", f"y = {op} (p, x)") for op in BINARY.split()
    )
    for op in ALONG.split():
        yield op, 256, ROWS, f"y = {op} <axis = 1> (x)"
        yield f"{op}, short rows", 20000, "float[n, 5] x", f"y = {op} <axis = 1> (x)"
        yield f"{op}, 3 columns", 20000, "float[n, 3] x", f"y = {op} <axis = 0> (x)"
    yield from (
        (f"Reduce{k}", 256, "float[n, 512] p", f"y = Reduce{k} (p, [1])") for k in REDUCING.split()
    )
    for mode in "constant", "edge", "reflect":
        yield f"Pad, {mode}", 64, IMAGE, f'y = Pad <mode = "{mode}"> (x, [0, 0, 2, 2, 0, 0, 2, 2])'
    for mode in "nearest", "linear", "cubic":
        yield (
            f"Resize, {mode} half",
            64,
            IMAGE,
            f'y = Resize <mode = "{mode}"> (x, , [1.0, 1.0, 0.5, 0.5])',
        )
        yield (
            f"GridSample, {mode}",
            32,
            f"{IMAGE}, float[1, n, 128, 2] p",
            f'y = GridSample <mode = "{mode}"> (x, p)',
        )
    for kind, gates in ("RNN", 128), ("GRU", 384), ("LSTM", 512):
        yield (
            kind,
            50,
            "float[n, 1, 64] x",
            f"y = {kind} <hidden_size = 128> (x, w1x{gates}x64, w1x{gates}x128)",
        )


OTHERS: list[Case] = [
    ("AffineGrid", 64, "float[1, 2, 3] t, float[1, 1, n, 512] x", "s = Shape (x) y = AffineGrid (t, s)"),
    ("BatchNormalization", 64, IMAGE, "v = Abs (w32) y = BatchNormalization (x, w32, w32, w32, v)"),
    ("BitShift", 256, "uint32[n, 512] i, uint32[512] i8", 'y = BitShift <direction = "LEFT"> (i, i8)'),
    ("Cast", 256, ROWS, "y = Cast <to = 7> (x)"),
    ("Col2Im", 4, "float[n, 144, 900] x", "y = Col2Im (x, [32, 32], [3, 3])"),
    ("Compress", 100000, "float[n] x", "c = Less (x, [0.0]) y = Compress (x, c)"),
    ("Concat", 256, ROWS, "y = Concat <axis = 1> (x, x, x)"),
    ("Conv, 3 channels depthwise", 224, "float[1, 3, n, 224] x", "y = Conv <group = 3> (x, w3x1x5x5)"),
    ("Conv, groups of 2", 64, IMAGE, "y = Conv <group = 16> (x, w32x2x3x3)"),
    ("CumSum", 256, ROWS, "y = CumSum (x, [1])"),
    ("CumSum, down columns", 256, ROWS, "y = CumSum (x, [0])"),
    ("DeformConv", 16, "float[1, 32, n, 64] x, float[1, 18, n, 64] p", "y = DeformConv <pads = [1, 1, 1, 1]> (x, w32x32x3x3, p)"),
    ("DepthToSpace", 64, IMAGE, "y = DepthToSpace <blocksize = 2> (x)"),
    ("Det", 500, "float[n, 6, 6] x", "y = Det (x)"),
    ("DFT", 16384, "float[1, n, 1] x", "y = DFT (x)"),
    ("DynamicQuantizeLinear", 256, ROWS, "y, s, z = DynamicQuantizeLinear (x)"),
    ("Einsum", 16, "float[n, 64, 64] x", 'y = Einsum <equation = "bij,bkj->bik"> (x, x)'),
    ("Expand", 256, "float[n, 1] x", "y = Expand (x, [1, 512])"),
    ("GatherElements", 256, f"{ROWS}, int64[n, 512] i512", "y = GatherElements <axis = 1> (x, i512)"),
    ("GatherND", 256, f"{ROWS}, int64[n, 1] i", "y = GatherND (x, i)"),
    ("GlobalMaxPool", 64, IMAGE, "y = GlobalMaxPool (x)"),
    ("Loop, carrying weights", 200, "float[1, 800] x, float[n] t", "m = Size (t) y, u = Loop (m, , x, w800x800) <body = b (int64 i, bool c, float[1, 800] h, float[800, 800] v) => (bool d, float[1, 800] k, float[800, 800] s) { d = Identity (c) s = Identity (v) q = MatMul (h, v) k = Sigmoid (q) }>"),
    ("Loop, growing", 200, "float[1, 64] x, float[n] t", "m = Size (t) y = Loop (m, , x) <body = b (int64 i, bool c, float[?, 64] h) => (bool d, float[?, 64] k) { d = Identity (c) k = Concat <axis = 0> (h, x) }>"),
    ("LpPool", 64, IMAGE, "y = LpPool <kernel_shape = [3, 3]> (x)"),
    ("LRN", 64, IMAGE, "y = LRN <size = 5> (x)"),
    ("MatMul, one row", 256, "float[1, n] r, float[n, 2048] x", "y = MatMul (r, x)"),
    ("MaxPool, with indices", 64, IMAGE, "v, y = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (x)"),
    ("MaxUnpool", 64, IMAGE, "v, i = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (x) y = MaxUnpool <kernel_shape = [2, 2], strides = [2, 2]> (v, i)"),
    ("MeanVarianceNormalization", 64, IMAGE, "y = MeanVarianceNormalization (x)"),
    ("Mod", 256, "int64[n, 512] i", "y = Mod (i, [7])"),
    ("NonMaxSuppression", 25200, "float[1, n, 2] p, float[1, 1, n] s", f"{BOXES} y = NonMaxSuppression (boxes, s, [9999], [0.3])"),
    ("NonMaxSuppression, the best 100", 25200, "float[1, n, 2] p, float[1, 1, n] s", f"{BOXES} y = NonMaxSuppression (boxes, s, [100], [0.3])"),
    ("NonZero", 256, ROWS, "c = Less (x, [0.0]) y = NonZero (c)"),
    ("OneHot", 256, "int64[n] i512", "y = OneHot (i512, [512], [0.0, 1.0])"),
    ("Range", 100000, "float[n] x", "s = Size (x) z = Sub (s, s) o = Div (s, s) y = Range (z, s, o)"),
    ("Resize, antialias", 500, "float[1, 3, n, 1500] x", 'y = Resize <mode = "linear", antialias = 1> (x, , , [1, 3, 224, 224])'),
    ("ReverseSequence", 256, "float[n, 8, 64] x, int64[8] i", "y = ReverseSequence (x, i)"),
    ("RoiAlign", 100, "float[1, 256, 200, 200] x, float[n, 2] p, int64[n] i1", f"{BOXES} y = RoiAlign <output_height = 7, output_width = 7> (x, boxes, i1)"),
    ("ScatterElements", 256, f"{ROWS}, int64[n, 512] i512", 'y = ScatterElements <axis = 1, reduction = "add"> (x, i512, x)'),
    ("ScatterND", 256, f"{ROWS}, int64[n, 1] i", 'y = ScatterND <reduction = "add"> (x, i, x)'),
    ("Slice, backwards", 256, ROWS, "y = Slice (x, [-1], [-9999], [1], [-2])"),
    ("SoftmaxCrossEntropyLoss", 256, f"{ROWS}, int64[n] i512", "y = SoftmaxCrossEntropyLoss (x, i512)"),
    ("SpaceToDepth", 64, IMAGE, "y = SpaceToDepth <blocksize = 2> (x)"),
    ("STFT, 400", 48000, "float[1, n, 1] x", "y = STFT (x, [160], w400)"),
    ("STFT, 2048", 48000, "float[1, n, 1] x", "y = STFT (x, [512], w2048)"),
    ("Tile", 256, ROWS, "y = Tile (x, [2, 2])"),
    ("TopK, few", 50000, "float[4, n] x", "v, y = TopK (x, [50])"),
    ("TopK, all", 50000, "float[n] x", "k = Shape (x) v, y = TopK (x, k)"),
    ("Trilu", 256, ROWS, "y = Trilu (x)"),
    ("Unique", 50000, "int64[n] i", "y, a, b, c = Unique (i)"),
    ("Where", 256, ROWS, "c = Less (x, [0.0]) y = Where (c, x, w512)"),
]  # fmt: skip


def build(inputs: str, nodes: str) -> onnx.ModelProto:
    random, constants = np.random.default_rng(0), {}

    def constant(match: re.Match[str]) -> str:
        array = np.array(match[2].split(","), np.float32 if "." in match[2] else np.int64)
        constants[name := f"c{len(constants)}"] = array
        return match[1] + name

    nodes = re.sub(r"(, )\[([-\d., ]+)\]", constant, nodes)
    for text in re.findall(r"\bw([\dx]+)\b", nodes):
        shape = list(map(int, text.split("x")))
        constants[f"w{text}"] = random.standard_normal(shape, np.float32) / shape[-1] ** 0.5
    model = onnx.parser.parse_model(
        f'<ir_version: 9, opset_import: ["": 20]> g ({inputs}) => (y) {{ {nodes} }}'
    )
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(a, name) for name, a in constants.items()
    )
    return model


def feeds_for(model: tenfold.Model, n: int) -> cases.Feeds:
    random, feeds = np.random.default_rng(0), {}
    for port in model.inputs:
        shape = [n if size == "n" else size for size in port.shape]
        if port.dtype.kind != "f":
            array = random.integers(int(port.name[1:] or n), size=shape)
        else:
            array = random.random(shape) if port.name[0] == "p" else random.standard_normal(shape)
        feeds[port.name] = array.astype(port.dtype)
    return feeds


def seconds(runs: list[Callable[..., object]], feeds: cases.Feeds) -> list[float]:
    """The median time of each, taken in turns."""
    times, end = [[] for _ in runs], time.perf_counter() + 0.1
    while time.perf_counter() < end or len(times[0]) < 3:
        for run, own in zip(runs, times, strict=True):
            start = time.perf_counter()
            run(None, feeds)
            own.append(time.perf_counter() - start)
    return list(map(statistics.median, times))


def measure(name: str, n: int, inputs: str, nodes: str) -> Row:
    source, options = build(inputs, nodes), onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    model = tenfold.compile(source, threads=1)
    runs = [model.run, onnxruntime.InferenceSession(source.SerializeToString(), options).run]
    samples = [feeds_for(model, size) for size in (n, 10 * n)]
    error = distance(*(run(None, samples[0]) for run in runs), np.inf)
    (small, peer_small), (large, peer_large) = (seconds(runs, feeds) for feeds in samples)
    memory = [model.workspace_size(feeds) for feeds in samples]
    return {
        "op": name,
        "ms": f"{small * 1e3:.3g}",
        "ratio": f"{peer_small / small:.2f}",
        "ratio at ten times": f"{peer_large / large:.2f}",
        "growth": f"{large / small:.0f}",
        "onnxruntime's": f"{peer_large / peer_small:.0f}",
        "workspace (MB)": f"{memory[1] / 1e6:.1f}",
        "its growth": f"{memory[1] / max(memory[0], 2**16):.0f}",
        "error": f"{error:.0e}",
    }


def main() -> None:
    parser = cases.argument_parser("scaling", __doc__, models=False)
    parser.add_argument("-k", "--filter", default="", help="a regular expression for the names")
    args = parser.parse_args()
    rows = [progress(measure(*c)) for c in (*simple(), *OTHERS) if re.search(args.filter, c[0])]
    save(args.output, rows, table(rows), ["tenfold", "onnxruntime"])
    for row in rows:
        ratios = row["ratio"], row["ratio at ten times"]
        if (
            max(map(float, ratios)) < CLIFF
            or max(int(row["growth"]), int(row["its growth"])) > STEEP
        ):
            print(f"cliff: {row['op']}: ratios of {' and '.join(ratios)}, growth {row['growth']}")


if __name__ == "__main__":
    main()
