from dataclasses import dataclass

import numpy as np
import onnx
import pytest

from tenfold.tools import main, opt

MODEL = """
<ir_version: 10, opset_import: ["": 21]>
small (float[n, 12] x) => (float[n, 8] y) {
    product = MatMul(x, w)
    gate = Sigmoid(product)
    twice = Add(gate, gate)
    squashed = Tanh(twice)
    y = Softmax(squashed)
}
"""


@dataclass
class Outcome:
    status: int
    out: str
    err: str


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Runs a command line in this process, in a new folder."""
    monkeypatch.chdir(tmp_path)

    def run(line, *more):
        program, *arguments = *line.split(), *more
        try:
            status = {"tenfold": main.main, "tenfold-opt": opt.main}[program](arguments)
        except SystemExit as error:
            status = error.code
        return Outcome(status, *capsys.readouterr())

    return run


@pytest.fixture
def small(tmp_path):
    """Writes small.onnx and in.npz, and returns the right output."""
    random = np.random.default_rng(0)
    x, w = (random.standard_normal(shape, np.float32) for shape in [(3, 12), (12, 8)])
    model = onnx.parser.parse_model(MODEL)
    model.graph.initializer.append(onnx.numpy_helper.from_array(w, "w"))
    onnx.save(model, tmp_path / "small.onnx")
    np.savez(tmp_path / "in.npz", x=x)
    powers = np.exp(np.tanh(2 / (1 + np.exp(-x @ w))))
    return powers / powers.sum(1, keepdims=True)
