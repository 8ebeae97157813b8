"""What reaches a terminal: progress, and no control character from a name."""

import json
import os
import pty
import re
import select
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import tenfold
from tenfold.support import progress
from tenfold.support.terminal import escaping

NAME = "\x1b[2J\x07\x08\x7f\x9b\u202e"
CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202e]")


def read_until(screen, wanted):
    """A terminal hands over its text in pieces of any size."""
    shown = b""
    while wanted not in shown and select.select([screen], [], [], 60)[0]:
        shown += os.read(screen.fileno(), 4096)
    return shown


def test_progress_shows_on_a_terminal(monkeypatch):
    screen, terminal = pty.openpty()
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.setattr(progress, "_DELAY", 0)
    wanted = rb"tenfold: [packing]\u001b[2J"
    with open(terminal, "w") as stream, open(screen, "rb", buffering=0) as shown:
        monkeypatch.setattr(sys, "stderr", stream)
        with escaping(), progress.progress() as show:
            show("[packing]\x1b[2J")
            assert wanted in read_until(shown, wanted)


def test_progress_is_logged_but_at_most_once_a_while_as_info(monkeypatch, caplog):
    monkeypatch.setattr(progress, "_DELAY", 1e9)
    with caplog.at_level("DEBUG", "tenfold"), progress.progress() as show:
        show("first\x1b")
        show("second")
    logged = [(record.levelname, record.message) for record in caplog.records]
    assert logged == [("INFO", r"first\u001b"), ("DEBUG", "second")]


def named(op="Softmax", name=NAME):
    """A model with that in every name."""
    x, y = (onnx.helper.make_tensor_value_info(n + name, 1, [f"n{name}", 2]) for n in "xy")
    node = onnx.helper.make_node(op, [x.name], [y.name], f"node{name}")
    graph = onnx.helper.make_graph([node], name, [x], [y])
    model = onnx.helper.make_model(
        graph, ir_version=10, opset_imports=[onnx.helper.make_opsetid("", 21)]
    )
    onnx.helper.set_model_props(model, {name: name})
    return model


@pytest.mark.parametrize(
    ("line", "status"),
    [
        ("tenfold run good@.onnx --engine reference", 0),
        ("tenfold run good@.onnx --engine reference --inputs wrong.npz", 1),
        ("tenfold run good@.onnx --dim other=1", 1),
        ("tenfold run unknown@.onnx", 1),
        ("tenfold run missing@.onnx", 1),
        ("tenfold run good@.onnx --@", 2),
        ("tenfold run bad@.mlir", 1),
        ("tenfold import unused@.mlir -o out.mlir --plugin loud@.py", 0),
        ("tenfold-opt unused@.mlir -p select-main", 0),
        ("tenfold-opt good@.onnx -p optimize --print-ir-after-all --print-debuginfo", 0),
        ("tenfold-opt good@.onnx --syntax-highlight", 0),
    ],
)
def test_no_command_prints_a_control_character(cli, line, status):
    onnx.save(named(), f"good{NAME}.onnx")
    onnx.save(named(f"Op{NAME}"), f"unknown{NAME}.onnx")
    np.savez("wrong.npz", **{f"x{NAME}": np.ones(3, np.float32)})
    Path(f"bad{NAME}.mlir").write_text(f"nn.nothing // {NAME}", "utf-8")
    functions = "func.func @main() { func.return }\nfunc.func private @other() { func.return }"
    Path(f"unused{NAME}.mlir").write_text(functions)
    Path(f"loud{NAME}.py").write_text("print(__file__)")
    outcome = cli(line.replace("@", NAME))
    shown = re.sub(r"\x1b\[\d+m", "", outcome.out + outcome.err)
    assert outcome.status == status
    assert r"\u001b[2J" in shown and not CONTROL.search(shown)


def test_escaped_names_keep_their_meaning(cli):
    onnx.save(named(), "model.onnx")
    Path("piped.mlir").write_text(cli("tenfold-opt model.onnx").out)
    (port,) = tenfold.compile("piped.mlir", engine="reference").inputs
    assert port == tenfold.compile("model.onnx", engine="reference").inputs[0]
    assert [*json.loads(cli("tenfold run model.onnx --engine loop --json").out)] == [f"y{NAME}"]


def test_an_error_in_python_is_printable_and_a_name_starts_no_line():
    model = tenfold.compile(named(name=f"{NAME}\r\nnote: forged"), engine="reference")
    with pytest.raises(tenfold.InputError) as caught:
        model.run(None, {})
    text = str(caught.value)
    assert "forged" in text
    assert not CONTROL.search(text) and "\nnote: forged" not in text
