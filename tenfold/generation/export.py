"""Turns a folder of safetensors into ONNX, once, with the exporters of the extra `export`."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

from tenfold.errors import ModelError, UnsupportedError
from tenfold.generation.companions import EXPORTED, Companions
from tenfold.runtime import cache
from tenfold.runtime.code import COMPANIONS
from tenfold.support import stamps
from tenfold.support.progress import progress

_PACKAGES = "torch", "transformers", "onnxruntime_genai", "onnxscript"


def exported(files: Companions) -> Path:
    """The folder of the graph, in the cache."""
    folder = files.folder
    sources = sorted(
        {file for pattern in (*EXPORTED, *COMPANIONS) for file in folder.glob(pattern)}
    )

    def build(new: Path) -> stamps.Stamps:
        if missing := [name for name in _PACKAGES if not find_spec(name)]:
            message = f"this model is not ONNX yet, and exporting it needs the package {missing[0]}"
            raise UnsupportedError(message, str(folder), ["pip install 'tenfold[export]'"])
        read = {str(file): stamps.stamp(file) for file in sources}
        with tempfile.TemporaryDirectory(dir=new.parent) as scratch, progress() as show:
            show("exporting the model to ONNX")
            _export(_staged(files, sources, Path(scratch, "source")), new, str(folder))
        return read

    return cache.kept([str(file) for file in sources], build)


def _staged(files: Companions, sources: list[Path], staging: Path) -> Path:
    """A folder with only data in it, whose configuration names no code of the model's own."""
    staging.mkdir()
    for file in sources:
        if file.name in ("config.json", "tokenizer_config.json"):
            config = {k: v for k, v in files.json(file.name).items() if k != "auto_map"}
            (staging / file.name).write_text(json.dumps(config))
        else:
            (staging / file.name).symlink_to(file)
    return staging


def _export(source: Path, folder: Path, place: str) -> None:
    """In a process of its own, which has no network and gives PyTorch's memory back."""
    command = [sys.executable, "-P", Path(__file__).with_name("exporters.py"), source, folder]
    offline = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "ORT_DISABLE_TELEMETRY": "1"}
    done = subprocess.run(
        command,
        cwd=source.parent,
        env=os.environ | offline,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        errors="replace",
    )
    if done.returncode:
        notes = done.stdout.splitlines()[-4:] or done.stderr.splitlines()[-1:]
        notes = notes or [f"the exporter ended with the status {done.returncode}"]
        raise ModelError("no exporter can turn this model into ONNX", place, notes)
