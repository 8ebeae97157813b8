"""Samples a picture from the diffusion model google/ddpm-cifar10-32, and saves it as a PNG.

    pip install ".[diffusion]"
    python examples/sample_picture.py picture.png

PyTorch is only used once, to export the published weights to ONNX.
"""

import argparse
from pathlib import Path

import numpy as np
from PIL import Image

import tenfold

REPOSITORY = "google/ddpm-cifar10-32"
SIGNAL = np.cumprod(1 - np.linspace(1e-4, 0.02, 1000))
"""The share of the picture's variance that is left at each of the model's training steps."""


def export(path: Path) -> None:
    import diffusers
    import torch

    model = diffusers.UNet2DModel.from_pretrained(REPOSITORY).eval()
    example = torch.zeros(1, 3, 32, 32), torch.zeros(1, dtype=torch.int64)
    path.parent.mkdir(parents=True, exist_ok=True)
    torch.onnx.export(model, example, path, input_names=["sample", "timestep"], verbose=False)


def sample(model: tenfold.Model, steps: int, seed: int) -> np.ndarray:
    """DDIM: guess the noise, take it out, and put a smaller share of it back."""
    x = np.random.default_rng(seed).standard_normal((1, 3, 32, 32))
    times = np.linspace(999, 0, steps).astype(np.int64)
    for time, now, then in zip(times, SIGNAL[times], [*SIGNAL[times[1:]], 1.0], strict=True):
        (noise,) = model.run(None, {"sample": x.astype(np.float32), "timestep": time[None]})
        clean = np.clip((x - np.sqrt(1 - now) * noise) / np.sqrt(now), -1, 1)
        noise = (x - np.sqrt(now) * clean) / np.sqrt(1 - now)
        x = np.sqrt(then) * clean + np.sqrt(1 - then) * noise
    return np.round((x[0].transpose(1, 2, 0) + 1) * 127.5).astype(np.uint8)


def main() -> None:
    parser = argparse.ArgumentParser(description=f"Samples a picture from {REPOSITORY}.")
    parser.add_argument("output", type=Path)
    parser.add_argument("--model", type=Path, default=Path("build/examples/ddpm.onnx"))
    parser.add_argument("--steps", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    if not args.model.exists():
        export(args.model)
    pixels = sample(tenfold.compile(args.model), args.steps, args.seed)
    Image.fromarray(pixels).resize((256, 256), Image.Resampling.NEAREST).save(args.output)


if __name__ == "__main__":
    main()
