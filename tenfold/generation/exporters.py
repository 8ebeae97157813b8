"""A program that writes a transformers model as ONNX: exporters.py SOURCE FOLDER.

onnxruntime-genai's builder comes first, since it writes the large ops that compile fastest.
PyTorch's exporter takes the architectures that the builder does not know.
"""

from __future__ import annotations

import gc
import runpy
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from tenfold.compiler.pytorch import export

_PROBE = [*range(3, 15)]
"""The tokens on which a graph must agree with transformers."""


def _model(source: str, dtype: str = "float32") -> Any:
    options = {"dtype": dtype, "trust_remote_code": False, "use_safetensors": True}
    kind = import_module("transformers").AutoModelForCausalLM
    model, report = kind.from_pretrained(source, **options, output_loading_info=True)
    if missing := sorted(report["missing_keys"]):
        raise ValueError(f"as a language model it lacks weights, such as {missing[0]}")
    return model.eval()


def with_builder(source: str, folder: Path) -> None:
    """It builds a graph from the configuration, and may misread one, so its result is checked."""
    torch, genai = import_module("torch"), import_module("onnxruntime_genai")
    with torch.no_grad():
        wanted = _model(source)(torch.tensor([_PROBE])).logits[0, -1].numpy()
    options = ["hf_token=false", "hf_remote=false", "exclude_embeds=false"]
    sys.argv = ["builder", "-i", source, "-o", str(folder), "-p", "fp32", "-e", "cpu"]
    sys.argv += ["-c", f"{source}-cache", "--extra_options", *options]
    runpy.run_module("onnxruntime_genai.models.builder", run_name="__main__")
    gc.collect()
    parameters = genai.GeneratorParams(model := genai.Model(str(folder)))
    parameters.set_search_options(max_length=2 * len(_PROBE))
    (generator := genai.Generator(model, parameters)).append_tokens(_PROBE)
    if not np.allclose(generator.get_logits().ravel(), wanted, 0, 2e-3 * abs(wanted).max()):
        raise ValueError("its graph gives other logits than transformers")


def with_pytorch(
    source: str, folder: Path, dtype: str = "float32", write: Callable[..., object] = export
) -> None:
    """The cache becomes plain tensors, which each call concatenates to.

    `write` takes the arguments of `torch.onnx.export`.
    """
    torch, transformers = import_module("torch"), import_module("transformers")
    model = _model(source, dtype)

    def tensors(cache: Any) -> list[Any]:
        return [x for layer in cache.layers for x in (layer.keys, layer.values)]

    def new_cache(past: list[Any]) -> Any:
        return transformers.DynamicCache(list(zip(past[::2], past[1::2], strict=True)))

    class Step(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()  # pyright: ignore[reportUnknownMemberType]
            self.model = model

        def forward(self, ids: Any, mask: Any, positions: Any, past: list[Any]) -> Any:
            cache = new_cache(past)
            named = {"attention_mask": mask, "position_ids": positions, "past_key_values": cache}
            return self.model(ids, **named, use_cache=True).logits, *tensors(cache)

    ids = torch.ones(2, 8, dtype=torch.int64)
    with torch.no_grad():
        past = tensors(model(ids[:, :5], use_cache=True).past_key_values)
    parts = [f"{i}.{kind}" for i in range(len(past) // 2) for kind in ("key", "value")]
    arguments = ids[:, 5:].clone(), ids, ids.cumsum(1)[:, 5:] - 1, past
    new, seen, old = (
        {0: "batch_size", axis: f"{which}sequence_length"}
        for axis, which in [(1, ""), (1, "total_"), (2, "past_")]
    )
    rows, rooms = (dict.fromkeys(each, torch.export.Dim.DYNAMIC) for each in (new, old))
    # Left to itself, torch.onnx would trace a branch on data, and keep only the side that it took.
    shapes = rows, rows, rows, [rooms] * len(past)
    program = torch.export.export(Step().eval(), arguments, dynamic_shapes=shapes)
    caches = [f"past_key_values.{part}" for part in parts]
    write(
        program,
        args=arguments,
        f=folder / "model.onnx",
        input_names=["input_ids", "attention_mask", "position_ids", *caches],
        output_names=["logits", *(f"present.{part}" for part in parts)],
        dynamic_shapes=(new, seen, new, [old] * len(past)),
    )
    transformers.AutoTokenizer.from_pretrained(source).save_pretrained(folder)


def main(source: str, folder: Path) -> int:
    """Prints why each exporter failed."""
    for name, exporter in ("onnxruntime-genai", with_builder), ("PyTorch", with_pytorch):
        try:
            with redirect_stdout(sys.stderr):
                exporter(source, folder)
            return 0
        except Exception as error:
            print(f"{name}: {type(error).__name__}: {str(error).strip().partition(chr(10))[0]}")
            for file in folder.iterdir():
                file.unlink()
    return 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], Path(sys.argv[2])))
