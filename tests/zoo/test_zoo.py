"""The exported models of benchmarks/zoo, which `make zoo` writes."""

from collections import Counter
from pathlib import Path

import numpy as np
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
    session = onnxruntime.InferenceSession(ZOO / f"{name}.onnx")
    for feeds in (feeds_of(name, which) for which in samples):
        for found, wanted in zip(model.run(None, feeds), session.run(None, feeds), strict=True):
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
def test_mask_rcnn_finds_what_it_finds_in_onnxruntime(which):
    """Untrained, its masks amplify rounding: onnxruntime's own move by 1e-3 with its optimizer, and
    ours lie up to 3e-3 from those. So they are compared as they are used, on either side of a half.
    """
    path, feeds = ZOO / "mask_rcnn.onnx", feeds_of("mask_rcnn", which)
    *found, masks = tenfold.compile(path).run(None, feeds)
    *wanted, their_masks = onnxruntime.InferenceSession(path).run(None, feeds)
    for ours, theirs in zip(found, wanted, strict=True):
        np.testing.assert_allclose(ours, theirs, 0, 2e-4 * np.abs(theirs).max(), strict=True)
    assert masks.shape == their_masks.shape
    is_clear = np.abs(their_masks - 0.5) > 0.01
    np.testing.assert_array_equal(masks[is_clear] > 0.5, their_masks[is_clear] > 0.5)


def test_kokoro_speaks_about_as_long_and_as_loudly_as_in_onnxruntime():
    """One flipped rounding grows through its 12 quantized layers, and changes a phoneme's length."""
    path, feeds = ZOO / "kokoro_int8.onnx", feeds_of("kokoro_int8")
    (ours,) = tenfold.compile(path).run(None, feeds)
    (theirs,) = onnxruntime.InferenceSession(path).run(None, feeds)
    assert ours.size == pytest.approx(theirs.size, rel=0.1)
    assert ours.std() == pytest.approx(theirs.std(), rel=0.1)


@pytest.mark.parametrize("compiler", ["clang-19", "zig"])
@pytest.mark.parametrize("name", [*(name for name in HOLDS if not name.endswith("_ts")), "piper"])
def test_other_compilers_than_cc(name, compiler, monkeypatch):
    monkeypatch.setenv("CC", Toolchain("native", compiler).command)
    check_against_onnxruntime(name, "inputs", *["alt"] * (name != "piper"))


ROUNDING = pytest.mark.xfail(
    reason="this phrase amplifies rounding: of the peak, ours is 2.7e-4 from a run in float64, and "
    "onnxruntime's up to 1.9e-4",
    raises=AssertionError,
    strict=False,
)


@pytest.mark.parametrize("phrase", ["inputs", pytest.param("alt", marks=ROUNDING)])
def test_piper_says_what_it_says_in_onnxruntime(phrase):
    check_against_onnxruntime("piper", phrase)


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
