"""Times single ops at odd and small sizes, and lists the cliffs: those well behind a peer."""

import re
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from benchmarks import cases
from benchmarks.race import race, workers
from benchmarks.results import progress, save_timings, timing_row

CLIFF = 0.8
NOTICEABLE = 50e-6
"""A peer's time, in seconds, below which the cost of the call itself decides."""


@dataclass(frozen=True)
class Input:
    shape: tuple[int, ...]
    free: Sequence[int] = ()
    """The axes that --dynamic leaves symbolic."""
    below: int | None = None
    """Makes it integer indices."""


Operand = Input | tuple[int, ...] | cases.Array | None
"""An input, the shape of a random weight, a constant, or an operand that is left out."""

Node = tuple[str, str, list[Operand], dict[str, Any]]
"""A name, an ONNX op, its operands and its attributes."""


def _text(shape: Sequence[int]) -> str:
    return "x".join(map(str, shape))


def _image(*shape: int) -> Input:
    return Input(shape, [0, *range(2, len(shape))])


def matmuls() -> Iterator[Node]:
    sizes = [(m, 768, 768) for m in (1, 2, 3, 7, 19, 128)]
    sizes += [(1, 4096, 1000), (1, 384, 30522), (197, 3072, 768), (333, 257, 129), (1000, 17, 1000)]
    for m, k, n in [*sizes, (4099, 512, 1), (4099, 300, 7), (5001, 32, 33)]:
        yield f"matmul_{m}x{k}x{n}", "MatMul", [Input((m, k), [0]), (k, n)], {}
    for b, m, k, n in (12, 197, 64, 197), (12, 197, 197, 64), (32, 1, 128, 513), (999, 7, 9, 5):
        yield f"bmm_{b}x{m}x{k}x{n}", "MatMul", [Input((b, m, k), [1]), Input((b, k, n), [2])], {}
    yield "gemm_transposed", "Gemm", [Input((5, 2048), [0]), (1001, 2048), (1001,)], {"transB": 1}


def convs() -> Iterator[Node]:
    for kind, shape, filters, size, more in [
        ("stem", (1, 3, 225, 223), 32, 3, {"strides": [2, 2]}),
        ("stem7", (1, 3, 224, 224), 64, 7, {"strides": [2, 2]}),
        ("patches", (1, 3, 224, 224), 192, 16, {"strides": [16, 16], "pads": [0] * 4}),
        ("3x3", (1, 64, 57, 55), 64, 3, {}),
        ("3x3", (1, 512, 7, 7), 512, 3, {}),
        ("3x3", (3, 19, 33, 31), 37, 3, {}),
        ("to_rgb", (1, 64, 65, 63), 3, 3, {}),
        ("5x5", (1, 32, 29, 27), 48, 5, {}),
        ("1x1", (1, 96, 57, 55), 24, 1, {}),
        ("1x1", (1, 1024, 7, 7), 250, 1, {}),
        ("strided", (1, 128, 29, 27), 128, 3, {"strides": [2, 2]}),
        ("dilated", (1, 64, 33, 33), 64, 3, {"dilations": [2, 2]}),
        ("grouped", (1, 128, 28, 28), 128, 3, {"group": 32}),
        ("grouped2", (1, 96, 27, 27), 256, 3, {"group": 2}),
        ("depthwise", (1, 144, 57, 55), 144, 3, {"group": 144}),
        ("depthwise7", (1, 192, 28, 28), 192, 7, {"group": 192}),
        ("depthwise_strided", (1, 90, 113, 111), 90, 3, {"group": 90, "strides": [2, 2]}),
        ("multiplier", (1, 32, 57, 55), 64, 3, {"group": 32}),
        ("1d", (1, 80, 1001), 192, 5, {}),
        ("1d_depthwise", (1, 256, 501), 256, 31, {"group": 256}),
        ("3d", (1, 16, 9, 17, 19), 32, 3, {}),
    ]:
        axes = len(shape) - 2
        weight = (filters, shape[1] // more.get("group", 1), *[size] * axes)
        attributes = {"pads": [size // 2] * 2 * axes} | more
        yield (
            f"conv_{kind}_{_text(shape)}",
            "Conv",
            [_image(*shape), weight, (filters,)],
            attributes,
        )
    up = {"strides": [2, 2], "pads": [1] * 4}
    yield "conv_transposed", "ConvTranspose", [_image(1, 64, 29, 27), (64, 32, 4, 4)], up
    yield (
        "conv_transposed_1d",
        "ConvTranspose",
        [_image(1, 128, 201), (128, 64, 16)],
        {"strides": [8]},
    )


def images() -> Iterator[Node]:
    for shape in (1, 64, 113, 111), (2, 19, 57, 55):
        x, size = _image(*shape), _text(shape)
        for op in "MaxPool", "AveragePool":
            for window, stride in (2, 2), (3, 2), (3, 1):
                attributes = {"kernel_shape": [window] * 2, "strides": [stride] * 2}
                yield f"{op.lower()}_{window}s{stride}_{size}", op, [x], attributes
            padded = {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1] * 4}
            yield f"{op.lower()}_padded_{size}", op, [x], padded
        yield f"globalpool_{size}", "GlobalAveragePool", [x], {}
        for mode, by in ("nearest", 2), ("linear", 2), ("linear", 0.7), ("cubic", 1.5):
            scales = np.float32([1, 1, by, by])
            yield f"resize_{mode}_{by}_{size}", "Resize", [x, None, scales], {"mode": mode}
        yield f"instancenorm_{size}", "InstanceNormalization", [x, shape[1:2], shape[1:2]], {}
    yield (
        "groupnorm",
        "GroupNormalization",
        [_image(1, 320, 33, 31), (320,), (320,)],
        {"num_groups": 32},
    )


def rows() -> Iterator[Node]:
    for shape in (197, 768), (4001, 33), (3, 50257):
        x = Input(shape, [0])
        yield f"layernorm_{_text(shape)}", "LayerNormalization", [x, shape[1:], shape[1:]], {}
        yield f"softmax_{_text(shape)}", "Softmax", [x], {}
    x = Input((37, 129, 95), [0, 1])
    for axis in range(3):
        yield f"softmax_axis{axis}", "Softmax", [x], {"axis": axis}
        yield f"argmax_axis{axis}", "ArgMax", [x], {"axis": axis}
        for op in "ReduceSum", "ReduceMax":
            yield f"{op.lower()}_axis{axis}", op, [x, np.int64([axis])], {}
        yield f"gather_axis{axis}", "Gather", [x, Input((61,), below=37)], {"axis": axis}
    yield "reducemean_all", "ReduceMean", [x], {}
    yield "gather_table", "Gather", [(30522, 384), Input((4, 257), [0, 1], 30522)], {}
    for op in "Sigmoid", "Tanh", "Erf", "Gelu", "Sin":
        yield op.lower(), op, [x], {}
    yield "add_broadcast", "Add", [x, (129, 1)], {}
    for shape, perm in [
        ((1001, 513), (1, 0)),
        ((1, 67, 57, 55), (0, 2, 3, 1)),
        ((1, 225, 223, 3), (0, 3, 1, 2)),
        ((2, 197, 12, 64), (0, 2, 1, 3)),
    ]:
        yield f"transpose_{_text(shape)}", "Transpose", [Input(shape, [0])], {"perm": perm}


def nodes() -> list[Node]:
    return [*matmuls(), *convs(), *images(), *rows()]


def build(node: Node, folder: Path, dynamic: bool) -> cases.Case:
    name, op, operands, attributes = node
    random = np.random.default_rng(0)
    inputs, weights, feeds = [], [], {}
    names = ["" if operand is None else f"x{i}" for i, operand in enumerate(operands)]
    for key, operand in zip(names, operands, strict=True):
        if isinstance(operand, Input):
            feeds[key] = array = (
                random.integers(operand.below, size=operand.shape)
                if operand.below
                else random.standard_normal(operand.shape, np.float32)
            )
            free = operand.free if dynamic else ()
            shape = [f"{key}_{i}" if i in free else size for i, size in enumerate(array.shape)]
            element = helper.np_dtype_to_tensor_dtype(array.dtype)
            inputs.append(helper.make_tensor_value_info(key, element, shape))
        elif operand is not None:
            array = (
                random.standard_normal(operand, np.float32)
                if isinstance(operand, tuple)
                else operand
            )
            weights.append(numpy_helper.from_array(array, key))
    only = helper.make_node(op, names, ["y"], **attributes)
    graph = helper.make_graph([only], name, inputs, [onnx.ValueInfoProto(name="y")], weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)
    data = onnx.shape_inference.infer_shapes(model).SerializeToString()
    shape = "dynamic" if dynamic else "static"
    # An untouched file keeps its place in Tenfold's cache.
    if not (path := folder / f"{name}.{shape}.onnx").exists() or path.read_bytes() != data:
        path.write_bytes(data)
    return cases.Case(name, path, {shape: feeds})


def main() -> int:
    parser = cases.argument_parser("sweep", __doc__, models=False)
    add = parser.add_argument
    add("-k", "--filter", default="", help="a regular expression that names must contain")
    add("--list", action="store_true", help="only print the names")
    add("--dynamic", action="store_true", help="leave batch, row and image sizes symbolic")
    add("--threads", type=cases.numbers, default="1", help="counts")
    add("--seconds", type=float, default=0.6, help="of timing for each row of the table")
    args = parser.parse_args()
    chosen = [node for node in nodes() if re.search(args.filter, node[0])]
    if not chosen:
        parser.error("no name matches the filter")
    if args.list:
        print(*(name for name, *_ in chosen), sep="\n")
        return 0
    (folder := cases.RESULTS / "ops").mkdir(parents=True, exist_ok=True)
    results = []
    with workers() as team:
        for node in chosen:
            for threads in args.threads:
                (result,) = race(build(node, folder, args.dynamic), threads, team, args.seconds, 3)
                progress(timing_row(result) | result.notes)
                results.append(result)
    save_timings(args.output, results)
    for result in sorted(results, key=lambda result: result.ratio or 0):
        if result.ratio and result.ratio < CLIFF and min(result.seconds.values()) > NOTICEABLE:
            print(f"cliff: {result.name}, threads {result.threads}: {result.ratio:.2f}")
    return int(not all(result.ratio for result in results))


if __name__ == "__main__":
    sys.exit(main())
