"""The exported models of benchmarks/zoo, which `make zoo` writes."""

from collections import Counter
from pathlib import Path
from statistics import geometric_mean

import numpy as np
import onnx
import onnxruntime
import pytest

import tenfold
from tenfold.dialects import nn, text
from tenfold.dialects.nn.contents import is_small
from tenfold.dialects.nn.function import input_names, main_function
from tenfold.frontend.sources import load_module
from tenfold.interpreters import reference
from tenfold.transforms.fuse_shape_ops import FuseShapeOps
from tenfold.transforms.optimize import Optimize
from tenfold.transforms.split_shape_ops import SplitShapeOps
from tests.backend.folders import Toolchain
from tests.zoo.oracles import in_pieces, run_in_doubles, session

pytestmark = pytest.mark.zoo

ZOO = Path(__file__).parents[2] / "benchmarks" / "zoo"

EXPORTED_TWICE = {
    "resblock": {"nn.resblock": 1, "nn.transpose": 2},
    "unet": {"nn.resblock": 22, "nn.attention": 6, "nn.transpose": 2},
    "sd_unet": {"nn.resblock": 17, "nn.attention": 22},
    "unfold": {"nn.unfold": 3, "nn.transpose": 1},
}
HOLDS = {
    **EXPORTED_TWICE,
    **{f"{name}_ts": counts for name, counts in EXPORTED_TWICE.items()},
    "minilm": {"nn.attention": 6, "nn.layer_norm": 13, "nn.gelu": 6},
    "gpt2": {"nn.attention": 6, "nn.gelu": 6, "nn.bind": 0},
    "vit": {"nn.attention": 12},
    "resnet50": {"nn.transpose": 1},
    "mobilenet_v2": {"nn.transpose": 1},
}


def feeds_of(name, which="inputs"):
    return dict(np.load(ZOO / f"{name}.{which}.npz"))


def applied(step, module):
    step.apply(text.new_context(), module)
    text.verify_module(module)
    return module


def check_against_onnxruntime(name, *samples):
    model = tenfold.compile(ZOO / f"{name}.onnx")
    peer = onnxruntime.InferenceSession(ZOO / f"{name}.onnx")
    for feeds in (feeds_of(name, which) for which in samples):
        for found, wanted in zip(model.run(None, feeds), peer.run(None, feeds), strict=True):
            np.testing.assert_allclose(found, wanted, 0, 2e-4 * np.abs(wanted).max(), strict=True)


@pytest.mark.parametrize("name", HOLDS)
def test_one_binary_matches_onnxruntime_at_both_shapes(name):
    check_against_onnxruntime(name, "inputs", "alt")


@pytest.mark.parametrize(
    "name", ["regnet", "resnext", "ssd", "minilm_fused", "minilm_extended", "mobilenet_v2_extended"]
)
def test_other_families_and_what_onnxruntimes_optimizers_write(name):
    check_against_onnxruntime(name, "inputs", "alt")


@pytest.mark.parametrize("which", ["inputs", "alt"])
def test_mask_rcnn_is_as_near_to_float64_as_onnxruntime(which):
    check_nearness_to_float64("mask_rcnn", [feeds_of("mask_rcnn", which)])


def test_piper_is_as_near_to_float64_as_onnxruntime():
    check_piper([feeds_of("piper"), feeds_of("piper", "alt")])


def check_nearness_to_float64(name, samples, **options):
    """onnxruntime's own error changes twofold with its optimizer. Ours may be twice that again.

    Returns the largest errors by sample and output: ours, and the larger of onnxruntime's two.
    """
    path = ZOO / f"{name}.onnx"
    model, compiled = onnx.load(path), tenfold.compile(path, **options)
    runtimes = compiled, session(model), session(model, optimizes=False)

    def errors(feeds):
        runs = [runtime.run(None, feeds) for runtime in runtimes]
        for exact, found, *others in zip(run_in_doubles(model, feeds), *runs, strict=True):
            assert (found.shape, found.dtype) == (others[0].shape, others[0].dtype)
            yield np.abs(found - exact).max(), max(np.abs(x - exact).max() for x in others)

    ours, theirs = np.moveaxis([list(errors(feeds)) for feeds in samples], -1, 0)
    assert (ours.max(axis=0) <= 4 * theirs.max(axis=0)).all(), (ours, theirs)
    return ours, theirs


def check_piper(sentences, **options):
    """Its flows magnify the roundings of a few frames, so one sentence's error is luck.

    From one sentence or processor to the next it varies tenfold in any runtime. So this takes
    each sentence at eight lengths, and bounds the mean ratio of the errors as well as the worst.
    """
    endings = [(feeds, feeds["input"][:, 2 * n :]) for feeds in sentences for n in range(8)]
    samples = [feeds | {"input": x, "input_lengths": np.array([x.size])} for feeds, x in endings]
    ours, theirs = check_nearness_to_float64("piper", samples, **options)
    assert geometric_mean((ours / theirs).flat) <= 2, (ours, theirs)


@pytest.mark.parametrize("name", ["kokoro", "kokoro_int8"])
def test_kokoro_matches_onnxruntime_piece_by_piece(name):
    samples, whole = [feeds_of(name), feeds_of(name, "alt")], tenfold.compile(ZOO / f"{name}.onnx")
    assert all(np.isfinite(whole.run(None, feeds)[0]).all() for feeds in samples)
    check_kokoro_piece_by_piece(name, samples)


def check_kokoro_piece_by_piece(name, samples, **options):
    """It takes sines of long sums, phases of bins that are all rounding, and bytes that one rounding
    flips. No two runs agree beyond those places, so each piece starts from onnxruntime's values.

    Within a quantized LSTM a byte of the state may still flip, which is 1 / 127 of its range.
    """
    model = onnx.load(ZOO / f"{name}.onnx")
    nodes = model.graph.node
    recurrent = [node.output[0] for node in nodes if node.op_type == "DynamicQuantizeLSTM"]
    cuts = [node.output[0] for node in nodes if node.op_type == "STFT"] + recurrent
    cuts += [n.input[0] for n in nodes if "DynamicQuantize" in n.op_type or "gen/Sin" in n.name]
    pieces, samples = in_pieces(
        model, [x for x in dict.fromkeys(cuts) if x not in samples[0]], samples
    )
    ours, theirs = tenfold.compile(pieces, **options), session(pieces, optimizes=False)
    for feeds in samples:
        for port, found, wanted in zip(
            ours.outputs, ours.run(None, feeds), theirs.run(None, feeds), strict=True
        ):
            share = 1 / 127 if port.name in recurrent else 2e-4
            np.testing.assert_allclose(
                found, wanted, 0, share * np.abs(wanted).max(), err_msg=port.name, strict=True
            )


@pytest.mark.parametrize("compiler", ["clang-19", "zig"])
@pytest.mark.parametrize("name", [*(name for name in HOLDS if not name.endswith("_ts")), "piper"])
def test_other_compilers_than_cc(name, compiler, monkeypatch):
    monkeypatch.setenv("CC", Toolchain("native", compiler).command)
    check_against_onnxruntime(name, "inputs", *["alt"] * (name != "piper"))


@pytest.mark.parametrize("name", HOLDS)
def test_what_optimize_leaves(name):
    module = applied(Optimize(), load_module(ZOO / f"{name}.onnx"))
    counts = Counter(op.name for op in module.walk())
    expected = {"nn.shape": 0, **HOLDS[name]}
    assert {op: counts[op] for op in expected} == expected
    assert all(op.is_channels_last for op in module.walk() if isinstance(op, nn.Spatial))
    assert text.print_module(module) == text.print_module(applied(Optimize(), module))


def test_the_shape_passes_on_minilm():
    module = load_module(ZOO / "minilm.onnx")
    inputs = [feeds_of("minilm", "alt")[name] for name in input_names(main_function(module))]
    expected = reference.run(module, inputs)

    def on_sizes():
        ops = (op for op in module.walk() if isinstance(op, nn.Op) and op.results)
        return Counter(op.name for op in ops if is_small(op.result) and op.result.type.dtype == int)

    assert on_sizes()["nn.shape"] > 40
    applied(FuseShapeOps(), module)
    assert on_sizes().keys() <= {"nn.generate_shape", "nn.constant"}
    assert on_sizes()["nn.generate_shape"] >= 24
    np.testing.assert_equal(reference.run(module, inputs), expected)
    applied(SplitShapeOps(), module)
    assert not on_sizes()["nn.generate_shape"]
    np.testing.assert_equal(reference.run(module, inputs), expected)


def test_sd_unet_refuses_a_size_that_it_cannot_halve_twice():
    feeds = feeds_of("sd_unet")
    feeds["sample"] = np.zeros((*feeds["sample"].shape[:2], 30, 30), np.float32)
    with pytest.raises(tenfold.Error, match=r"mod 4 == 0, and 'sample' has (height|width) = 30"):
        tenfold.compile(ZOO / "sd_unet.onnx").run(None, feeds)


def test_minilm_refuses_more_tokens_than_it_has_positions():
    feeds = {name: np.ones((1, 600), np.int64) for name in feeds_of("minilm")}
    with pytest.raises(tenfold.Error, match=r"<= 512, and 'input_ids' has sequence_length = 600"):
        tenfold.compile(ZOO / "minilm.onnx").run(None, feeds)
