"""Real language models, as their exporters write them."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest

import tenfold
from tests.generation.tiny import logits_of

pytestmark = pytest.mark.zoo

ZOO = Path(__file__).parents[2] / "benchmarks" / "zoo"
GRAPHS = [
    *(f"smollm2_135m_{kind}/model.onnx" for kind in ("int4", "f32")),
    *(
        f"{name}_plain/onnx/model{bits}.onnx"
        for name in ("smollm2_135m", "distilgpt2")
        for bits in ("", "_q4")
    ),
    *(
        f"{name}_random_int4/model.onnx"
        for name in ("qwen3_600m", "qwen2", "gemma2", "phi2", "phi3")
    ),
]
TOKENS = [504, 3575, 282, 4649, 314, 7042, 30, 378, 2240, 314, 1343, 327, 624, 4517, 28, 1194] * 2
TOKENS += np.random.default_rng(0).integers(3, 30000, 16).tolist()
ENDS = 1, 2, 19, *range(20, 41), 48


def onnxruntimes(path, in_floats, ends=ENDS):
    config = path.with_name("genai_config.json")
    size = (
        json.loads(config.read_text())["model"]["decoder"]["head_size"] if config.exists() else None
    )
    model = onnx.load(path)
    for attribute in (each for node in model.graph.node for each in node.attribute):
        if attribute.name in ["sliding_window_cache", *["accuracy_level"] * in_floats]:
            attribute.i = 0
    return logits_of(model, TOKENS, size)[np.subtract(ends, 1)]


def ours(path, precision):
    """In calls of several sizes, each after a detour."""
    decoder, rows = tenfold.Decoder(path, precision=precision), []
    for start, end in zip((0, *ENDS), ENDS, strict=False):
        decoder.feed([7, 8])
        decoder.rewind(start)
        rows.append(decoder.feed(TOKENS[start:end]))
    return np.array(rows)


def divergence(logits, exact):
    p, q = (x - np.logaddexp.reduce(x, 1, keepdims=True) for x in np.float64([exact, logits]))
    return (np.exp(p) * (p - q)).sum(1).mean()


@pytest.mark.parametrize("graph", GRAPHS)
def test_logits(graph):
    exact = onnxruntimes(ZOO / graph, in_floats=True)
    np.testing.assert_allclose(ours(ZOO / graph, "float"), exact, 0, 2e-4 * np.abs(exact).max())
    if "int4" in graph:
        theirs = divergence(onnxruntimes(ZOO / graph, in_floats=False), exact)
        assert divergence(ours(ZOO / graph, "model"), exact) <= 1.5 * theirs


@pytest.mark.parametrize("name", ["smollm2_135m_int4", "smollm2_135m_plain"])
def test_an_answer(name):
    pieces = list(tenfold.Decoder(ZOO / name).generate("What is the capital of France?", 200))
    assert "Paris" in "".join(pieces) and len(pieces) < 200
