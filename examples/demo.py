"""Builds a small ResBlock as an exporter would write it, and takes it through the compiler."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.reference import ReferenceEvaluator

import tenfold

MODEL = """
<ir_version: 10, opset_import: ["": 21]>
resblock (float[batch, 16, height, width] x, float[batch, 8] time)
      => (float[batch, 16, height, width] y)
<int64[2] image_axes = {2, 3}>
{
    norm1 = GroupNormalization <num_groups = 4> (x, scale1, shift1)
    gate1 = Sigmoid(norm1)
    silu1 = Mul(norm1, gate1)
    conv1 = Conv <pads = [1, 1, 1, 1]> (silu1, filter1, bias1)
    time_gate = Sigmoid(time)
    time_silu = Mul(time, time_gate)
    projected = Gemm <transB = 1> (time_silu, time_weight, time_bias)
    per_channel = Unsqueeze(projected, image_axes)
    hidden = Add(conv1, per_channel)
    norm2 = GroupNormalization <num_groups = 4> (hidden, scale2, shift2)
    gate2 = Sigmoid(norm2)
    silu2 = Mul(norm2, gate2)
    conv2 = Conv <pads = [1, 1, 1, 1]> (silu2, filter2, bias2)
    y = Add(x, conv2)
}
"""

WEIGHTS = {"filter1": (16, 16, 3, 3), "filter2": (16, 16, 3, 3), "time_weight": (16, 8)}
VECTORS = "scale1", "shift1", "bias1", "time_bias", "scale2", "shift2", "bias2"


def build(path: Path, random: np.random.Generator) -> None:
    model = onnx.parser.parse_model(MODEL)
    for name, shape in (WEIGHTS | dict.fromkeys(VECTORS, (16,))).items():
        array = random.standard_normal(shape, np.float32) / 4
        model.graph.initializer.append(numpy_helper.from_array(array, name))
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(model, path)


def show(command: str, *arguments: str) -> None:
    """Runs one of Tenfold's commands, and prints its output without the constants."""
    print(f"\n$ {command} {' '.join(arguments)}", flush=True)
    module = {"tenfold": "tenfold", "tenfold-opt": "tenfold.tools.opt"}[command]
    output = subprocess.check_output([sys.executable, "-m", module, *arguments], text=True)
    for line in output.splitlines():
        if "= nn.weight " not in line and "= nn.constant " not in line:
            print(line)


def main() -> int:
    random, path = np.random.default_rng(0), Path("build/demo/resblock.onnx")
    build(path, random)
    print(f"Wrote {path}. Its IR, without the lines of its weights:")
    show("tenfold-opt", str(path))
    show("tenfold-opt", str(path), "-p", "optimize")
    show("tenfold", "compile", str(path), "-o", str(folder := path.with_name("c")))
    print(f"{folder} holds", ", ".join(sorted(file.name for file in folder.iterdir())))

    print("\nOne binary at two shapes, against ONNX's own reference implementation:")
    model = tenfold.load(folder)
    for batch, height, width in (1, 16, 16), (2, 7, 13):
        feeds = {
            "x": random.standard_normal((batch, 16, height, width), np.float32),
            "time": random.standard_normal((batch, 8), np.float32),
        }
        (actual,) = model.run(None, feeds)
        (expected,) = ReferenceEvaluator(str(path)).run(None, feeds)
        error = np.abs(actual - expected).max() / np.abs(expected).max()
        print(f"{list(actual.shape)}: off by {error:.1e} of the largest output")
        if not error < 2e-4:
            print("error: that is too much", file=sys.stderr)
            return 1
    return 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except tenfold.Error as error:
        sys.exit(f"error: {error}")
