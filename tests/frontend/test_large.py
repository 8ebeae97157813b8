"""Ops whose algorithm changes with their size."""

import numpy as np
import pytest

import tenfold
from tests.frontend.models import check_against_onnxruntime, model

ENGINES = ["reference", pytest.param("c", marks=pytest.mark.slow)]


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    ("size", "lengths"), [("n", [1, 2, 3, 64, 100]), ("2048", [2048]), ("1100", [1100])]
)
def test_fourier_transforms(engine, size, lengths):
    text = f"""(float[2, {size}, 2] z, float[2, {size}, 1] x) => (a, b, c) {{
        a = DFT (z) b = DFT <inverse = 1> (z) c = DFT <onesided = 1> (x) }}"""
    compiled, random = tenfold.compile(model(text), engine=engine), np.random.default_rng(0)
    for length in lengths:
        z, x = (random.standard_normal((2, length, parts), np.float32) for parts in (2, 1))
        whole = z[..., 0] + 1j * np.float64(z[..., 1])
        spectra = np.fft.fft(whole), np.fft.ifft(whole), np.fft.rfft(np.float64(x[..., 0]))
        for actual, exact in zip(compiled.run(None, {"z": z, "x": x}), spectra, strict=True):
            exact = np.stack([exact.real, exact.imag], -1)
            np.testing.assert_allclose(actual, exact, 0, 3e-6 * np.abs(exact).max())


@pytest.mark.parametrize("largest", [0, 1])
def test_sorting_is_stable_whatever_the_count(largest):
    text = f"(float[2, n] x, int64[1] k) => (v, i) {{ v, i = TopK <largest = {largest}> (x, k) }}"
    compiled, reference = (tenfold.compile(model(text), engine=e) for e in ("c", "reference"))
    x = np.random.default_rng(0).choice(np.float32([*range(20), np.nan, np.inf]), (2, 300))
    for size, count in (1, 1), (10, 10), (16, 16), (17, 12), (300, 3), (300, 60), (300, 300):
        feeds = {"x": x[:, :size], "k": [count]}
        np.testing.assert_equal(compiled.run(None, feeds), reference.run(None, feeds))


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("mode", ["avg", "max"])
def test_regions_of_any_size(engine, mode):
    text = f"""(float[2, 19, h, w] x, float[4, 4] boxes, int64[4] images) => (y) {{
        y = RoiAlign <mode = "{mode}", output_height = 2, output_width = 3> (x, boxes, images) }}"""
    boxes = [[1, 1, 2, 2.5], [0, 0, 30, 20], [-9, 5, 40, 9], [3, 3, 3, 3]]
    sample = {"h": 21, "w": 30, "boxes": boxes, "images": [1, 0, 1, 1]}
    check_against_onnxruntime(model(text), [sample], engine)
