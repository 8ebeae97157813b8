"""Every example runs, and gives what it promises."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"


def run_example(name, *arguments, folder):
    command = [sys.executable, EXAMPLES / f"{name}.py", *arguments]
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_each_example_has_a_test():
    assert [
        path.name for path in EXAMPLES.glob("*.py") if f"test_{path.stem}" not in globals()
    ] == []


@pytest.mark.slow
def test_demo(tmp_path):
    assert run_example("demo", folder=tmp_path).count("of the largest output") == 2


@pytest.mark.slow
def test_sentence_search(tmp_path):
    for package in "huggingface_hub", "tokenizers":
        pytest.importorskip(package, reason="needs the extra 'examples'")
    # Two batches, with a text that is longer than the model takes.
    lines = ["The train is late."] * 40 + ["rain " * 600, "Simmer the lentils with garlic."]
    (tmp_path / "lines.txt").write_text("\n".join(lines))
    output = run_example("sentence_search", "what should I cook?", "lines.txt", folder=tmp_path)
    assert output.splitlines()[0].endswith(lines[-1])


@pytest.mark.slow
def test_sample_picture(tmp_path):
    pytest.importorskip("diffusers", reason="needs the extra 'diffusion'")
    from PIL import Image

    run_example("sample_picture", "picture.png", "--steps", "10", folder=tmp_path)
    pixels = np.asarray(Image.open(tmp_path / "picture.png"), float)[::8, ::8]
    # In a picture, unlike in noise, neighbours are alike.
    assert pixels.shape == (32, 32, 3) and pixels.std() > 10
    assert np.corrcoef(pixels[1:].ravel(), pixels[:-1].ravel())[0, 1] > 0.7
