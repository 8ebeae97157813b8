"""The exported models of benchmarks/zoo on a GPU, at sizes that a simulator gets through."""

import numpy as np
import onnxruntime
import pytest

import tenfold
from tenfold.compiler import driver
from tenfold.compiler.request import Options, Request
from tenfold.dialects import loop
from tenfold.generation.files import DecoderFiles
from tests.generation.test_zoo import TOKENS, onnxruntimes
from tests.zoo.test_zoo import (
    ZOO,
    check_kokoro_piece_by_piece,
    check_nearness_to_float64,
    check_piper,
    feeds_of,
)

pytestmark = [pytest.mark.zoo, pytest.mark.gpu]


def small_feeds(name, model):
    """The first sample of a batch."""
    batched = {port.name for port in model.inputs if str(port.shape[:1]).startswith("('batch")}
    return {key: x[:1] if key in batched else x for key, x in feeds_of(name, "alt").items()}


@pytest.mark.parametrize(
    "name",
    [
        *("minilm", "minilm_fused", "minilm_extended", "gpt2", "vit", "unfold", "unfold_ts"),
        *("resblock", "resblock_ts", "unet", "sd_unet", "resnet50", "regnet", "resnext", "ssd"),
        *("mobilenet_v2", "mobilenet_v2_extended"),
    ],
)
def test_floats_match_onnxruntime(name):
    model = tenfold.compile(ZOO / f"{name}.onnx", target="cuda")
    feeds = small_feeds(name, model)
    expected = onnxruntime.InferenceSession(ZOO / f"{name}.onnx").run(None, feeds)
    for found, wanted in zip(model.run(None, feeds), expected, strict=True):
        np.testing.assert_allclose(found, wanted, 0, 2e-4 * np.abs(wanted).max(), strict=True)


def test_mask_rcnn():
    check_nearness_to_float64("mask_rcnn", [feeds_of("mask_rcnn", "alt")], target="cuda")


def test_piper():
    check_piper([feeds_of("piper", "alt")], target="cuda")


@pytest.mark.parametrize("name", ["kokoro", "kokoro_int8"])
def test_kokoro(name):
    check_kokoro_piece_by_piece(name, [feeds_of(name, "alt")], target="cuda")


@pytest.mark.parametrize(
    ("name", "original"),
    [
        ("resnet50_qdq", "resnet50"),
        *((f"mobilenet_v2_{kind}", "mobilenet_v2") for kind in ("qdq", "qoperator_int8")),
        *((f"minilm_{kind}", "minilm") for kind in ("int8", "fused_int8", "four_bits")),
    ],
)
def test_quantized_models_are_as_close_to_floats_as_onnxruntimes(name, original):
    exact = onnxruntime.SessionOptions()
    exact.add_session_config_entry("session.x64quantprecision", "1")
    peer = onnxruntime.InferenceSession(ZOO / f"{name}.onnx", exact)
    floats = onnxruntime.InferenceSession(ZOO / f"{original}.onnx")
    model = tenfold.compile(ZOO / f"{name}.onnx", target="cuda")
    feeds = small_feeds(name, model)
    truth, ours, theirs = (runner.run(None, feeds)[0] for runner in (floats, model, peer))
    assert np.linalg.norm(ours - truth) <= 1.1 * np.linalg.norm(theirs - truth)


@pytest.mark.parametrize(
    "graph",
    [
        "smollm2_135m_int4/model.onnx",
        "distilgpt2_plain/onnx/model.onnx",
        *(f"{name}_random_int4/model.onnx" for name in ("qwen2", "gemma2", "phi2", "phi3")),
    ],
)
def test_decoders_read_a_prompt_and_then_single_tokens(graph):
    exact = onnxruntimes(ZOO / graph, in_floats=True, ends=(9, 10, 11))
    decoder = tenfold.Decoder(ZOO / graph, target="cuda", context=64)
    found = [decoder.feed(tokens) for tokens in (TOKENS[:9], TOKENS[9:10], TOKENS[10:11])]
    np.testing.assert_allclose(found, exact, 0, 2e-4 * np.abs(exact).max())


@pytest.mark.parametrize("name", ["smollm2_135m_int4", "qwen3_600m_random_int4"])
def test_a_layer_of_a_decoder_is_six_kernels(name):
    request = DecoderFiles(ZOO / name).request(Request(ZOO / name, options=Options("cuda-sm90")))
    driver.lower(module := driver.load(request), request.options, lambda _: None)
    calls = [op.callee for op in module.walk() if isinstance(op, loop.Call)]
    layers = [i for i, callee in enumerate(calls) if "attention" in callee]
    assert len(layers) > 20 and set(np.diff(layers)) == {6}
