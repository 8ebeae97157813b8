"""Times a new process that opens a model: Tenfold from a cold cache, a warm one and a built
folder, and onnxruntime."""

import os
import statistics
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx
from onnx import helper, numpy_helper

from benchmarks import cases
from benchmarks.results import Row, progress, save, table

PROGRAMS = {
    "tenfold": "import sys, tenfold; tenfold.compile(sys.argv[1])",
    "built": "import sys, tenfold; tenfold.load(sys.argv[2] + '/built')",
    "onnxruntime": "import sys, onnxruntime; onnxruntime.InferenceSession(sys.argv[1])",
}


def open_in_process(runtime: str, path: Path, cache: str) -> float:
    environment = os.environ | {"TENFOLD_CACHE_DIR": cache}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)  # An installed package has its bytecode.
    start = time.perf_counter()
    subprocess.run(
        [sys.executable, "-c", PROGRAMS[runtime], path, cache], env=environment, check=True
    )
    return time.perf_counter() - start


def measure(path: Path, repeats: int) -> dict[str, float]:
    with TemporaryDirectory() as cache:
        cold = open_in_process("tenfold", path, cache)
        command = "tenfold", "compile", path, "--build", "-o", f"{cache}/built"
        subprocess.run([sys.executable, "-m", *command], check=True, capture_output=True)
        pairs = [[open_in_process(each, path, cache) for each in PROGRAMS] for _ in range(repeats)]
    warm, built, peer = map(statistics.median, zip(*pairs, strict=True))
    return {"cold": cold, "warm": warm, "built": built, "onnxruntime": peer}


def row(name: str, times: dict[str, float]) -> Row:
    seconds = {f"{what} (s)": f"{value:.2f}" for what, value in times.items()}
    ratios = {
        f"{w} / onnxruntime": f"{times[w] / times['onnxruntime']:.2f}" for w in ("cold", "warm")
    }
    return {"model": name} | seconds | ratios


def layered_model(layers: int, alike: bool, path: Path) -> None:
    """Linear, layer norm and GELU, over and over. Layers that are alike can share kernels."""
    random = np.random.default_rng(0)
    widths = [64 if alike else 64 + layer for layer in range(layers + 1)]
    nodes, weights = [], []
    for i in range(layers):
        for key, shape in (f"w{i}", widths[i : i + 2]), (f"g{i}", widths[i + 1]):
            weights.append(numpy_helper.from_array(random.standard_normal(shape, np.float32), key))
        nodes += [
            helper.make_node("MatMul", [f"x{i}", f"w{i}"], [f"m{i}"]),
            helper.make_node("LayerNormalization", [f"m{i}", f"g{i}"], [f"n{i}"]),
            helper.make_node("Gelu", [f"n{i}"], [f"x{i + 1}"]),
        ]
    first, last = (
        helper.make_tensor_value_info(f"x{i}", onnx.TensorProto.FLOAT, ["rows", widths[i]])
        for i in (0, layers)
    )
    graph = helper.make_graph(nodes, "layers", [first], [last], weights)
    onnx.save(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10), path
    )


def main() -> None:
    parser = cases.argument_parser("startup", __doc__)
    parser.add_argument(
        "--layers", type=cases.numbers, default="5,50", help="of the scaling models"
    )
    parser.add_argument("--repeats", type=int, default=3, help="of the warm start and the peer's")
    parser.add_argument("--only", choices=["zoo", "scaling"], help="leave out the other part")
    args = parser.parse_args()
    results: dict[str, dict[str, float]] = {}
    with TemporaryDirectory() as folder:
        paths = {n: cases.zoo_case(n, []).path for n in args.models if args.only != "scaling"}
        for kind in ("alike", "different") if args.only != "zoo" else ():
            for layers in args.layers:
                path = paths[f"{layers} {kind} layers"] = Path(folder, f"{kind}{layers}.onnx")
                layered_model(layers, kind == "alike", path)
        for name, path in paths.items():
            results[name] = measure(path, args.repeats)
            progress(row(name, results[name]))
    save(args.output, results, table([row(*item) for item in results.items()]))


if __name__ == "__main__":
    main()
