"""The models and inputs that are measured, and the options that choose among them."""

import argparse
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Feeds = dict[str, Array]

ZOO = Path(__file__).parent / "zoo"
RESULTS = Path(__file__).parent.parent / "build" / "benchmarks"
HEADLINE = "resblock,unfold,unet,sd_unet,resnet50,mobilenet_v2,minilm,vit,gpt2"
SHAPES = {"first": "inputs", "second": "alt"}
_FLOAT_MODELS = {
    "resnet50_qdq": "resnet50",
    "mobilenet_v2_qdq": "mobilenet_v2",
    "mobilenet_v2_qoperator_int8": "mobilenet_v2",
    "minilm_int8": "minilm",
    "minilm_fused_int8": "minilm",
}


@dataclass(frozen=True)
class Case:
    name: str
    path: Path
    feeds: dict[str, Feeds]
    """By the name of their shape."""
    float_model: Path | None = None
    """What a quantized model approximates."""


def zoo_case(name: str, shapes: list[str]) -> Case:
    if not (path := ZOO / f"{name}.onnx").exists():
        sys.exit(f"error: {path} is missing; `make zoo` exports the models")
    feeds = {shape: dict(np.load(ZOO / f"{name}.{SHAPES[shape]}.npz")) for shape in shapes}
    source = ZOO / f"{_FLOAT_MODELS[name]}.onnx" if name in _FLOAT_MODELS else None
    return Case(name, path, feeds, source)


def words(text: str) -> list[str]:
    return text.split(",")


def numbers(text: str) -> list[int]:
    return [int(word) for word in words(text)]


def argument_parser(
    name: str, description: str | None, models: bool = True
) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        f"python -m benchmarks.{name}",
        description=description,
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    if models:
        parser.add_argument("--models", type=words, default=HEADLINE, help="of the zoo")
    parser.add_argument(
        "-o", "--output", type=Path, default=RESULTS / name, help="path, less suffix"
    )
    return parser
