"""Names on the hub, with a local folder in the place of the hub itself."""

import shutil
from fnmatch import fnmatch

import pytest

import tenfold
from tenfold.generation import export, hub
from tests.generation import tiny

huggingface_hub = pytest.importorskip("huggingface_hub")


@pytest.fixture
def served(tmp_path, monkeypatch):
    """The folder of the one model that there is, owner/model."""
    (remote := tmp_path / "remote").mkdir()

    def list_repo_files(name):
        if name != "owner/model":
            raise OSError("404")
        return [str(file.relative_to(remote)) for file in remote.rglob("*.*")]

    def snapshot_download(name, allow_patterns):
        for file in list_repo_files(name):
            if any(fnmatch(file, pattern) for pattern in allow_patterns):
                (tmp_path / "local" / file).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(remote / file, tmp_path / "local" / file)
        return tmp_path / "local"

    monkeypatch.setattr(huggingface_hub, "list_repo_files", list_repo_files)
    monkeypatch.setattr(huggingface_hub, "snapshot_download", snapshot_download)
    monkeypatch.chdir(tmp_path)
    return remote


def touch(folder, names):
    for name in names.split():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("{}")


def test_a_name_is_said_to_be_one_and_runs_its_own_graph(served, caplog):
    tiny.speaking_folder(served)
    touch(served, "model.safetensors")
    text = list(tenfold.Decoder("owner/model").generate("hi", 3))
    assert text == list(tenfold.Decoder(served).generate("hi", 3))
    assert caplog.messages == [
        "note: there is no folder owner/model, so it is taken as a name on the Hugging Face hub"
    ]


@pytest.mark.parametrize(
    ("inner", "there", "fetched"),
    [
        ("", "onnx/model.onnx onnx/model.onnx_data onnx/model_q4.onnx model.safetensors", 2),
        ("/onnx/model_q4.onnx", "onnx/model_q4.onnx onnx/model.onnx", 1),
        ("/cpu", "cpu/genai_config.json cpu/a.onnx cpu/a.onnx.data gpu/a.onnx", 3),
        ("", "model.safetensors merges.txt modeling.py pytorch_model.bin old/model.safetensors", 2),
    ],
)
def test_only_what_is_needed_is_fetched(served, inner, there, fetched):
    touch(served, f"config.json {there}")
    local = served.parent / "local"
    assert hub.located(f"owner/model{inner}") == local / inner[1:]
    found = {str(file.relative_to(local)) for file in local.rglob("*.*")}
    assert found == {"config.json", *there.split()[:fetched]}


def test_what_cannot_be_run_says_what_to_do(served, monkeypatch, caplog):
    def expect(message, path, error=tenfold.ModelError):
        with pytest.raises(error, match=message):
            tenfold.Decoder(path)

    for local in "remote/typo", "./owner/model", "model", served / "owner/model", "owner/a.onnx":
        expect("no such file or folder", local)
    assert not caplog.messages
    expect("no such folder, and the Hugging Face hub does not give", "owner/typo")
    touch(served, "q4.gguf")
    for path in "owner/model", served, served / "q4.gguf":
        expect("does not read GGUF(.|\n)*precision int4", path)
    touch(served, "model.safetensors")
    monkeypatch.setattr(export, "find_spec", lambda name: None)
    expect(r"tenfold\[export\]", "owner/model", tenfold.UnsupportedError)
