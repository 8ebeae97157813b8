import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from tenfold.tools.arrays import read_arrays, write_arrays

COMMANDS = "import", "compile", "run", "bench", "profile", "check", "reduce", "report", "ops"


@pytest.mark.parametrize("command", ["tenfold", "tenfold-opt", *(f"tenfold {c}" for c in COMMANDS)])
def test_help_has_an_example(cli, command):
    outcome = cli(f"{command} --help")
    assert outcome.status == 0
    assert re.search(rf"examples?:\n  {command} ", outcome.out)


def test_import_compile_run_bench_and_profile(cli, small):
    assert cli("tenfold import small.onnx -o small.mlir").status == 0
    Path("small.onnx").unlink()
    assert cli("tenfold compile small.mlir -o out --name net").status == 0
    assert "net_run" in Path("out/model.h").read_text()

    outcome = cli("tenfold run out --inputs in.npz -o out.npz")
    assert re.fullmatch(r"output +type +values\ny +float32\[3, 8\] +[\d. ]+\n", outcome.out)
    np.testing.assert_allclose(np.load("out.npz")["y"], small, 1e-5)

    figures = json.loads(cli("tenfold bench out --hint n=5 --runs 4 --threads 1 --json").out)
    assert (figures["runs"], figures["threads"]) == (4, 1)
    assert 0 < figures["seconds"]["fastest"] <= figures["seconds"]["median"]

    assert "the model has no dim 'm'" in cli("tenfold bench out --hint m=5").err

    kernels = json.loads(cli("tenfold profile out --inputs in.npz --json").out)["kernels"]
    assert sum(kernel["share"] for kernel in kernels) == pytest.approx(1)
    assert max(kernel["flops"] for kernel in kernels) == 2 * 3 * 12 * 8
    assert all(kernel["nodes"] for kernel in kernels)


def test_a_cached_run_imports_neither_xdsl_nor_onnx(cli, small):
    assert cli("tenfold compile small.onnx -o out").status == 0
    command = [
        sys.executable,
        "-X",
        "importtime",
        "-m",
        "tenfold",
        "run",
        "out",
        "--inputs",
        "in.npz",
    ]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "numpy" in imports
    assert not re.search(r"\| +(xdsl|onnx)\b", imports)


@pytest.fixture
def bad_files(cli, small):
    Path("cut.onnx").write_bytes(Path("small.onnx").read_bytes()[:200])
    Path("cut.npz").write_bytes(Path("in.npz").read_bytes()[:200])
    Path("bad.mlir").write_text("func.func @main(%x: !nn.tensor<[n] f32>)")
    Path("empty").mkdir()
    x = np.zeros((3, 12), np.float32)
    np.savez("name.npz", z=x)
    np.savez("type.npz", x=x.astype(np.float64))
    np.savez("shape.npz", x=x.T)
    np.savez("objects.npz", x=np.array([None]))
    model = onnx.load("small.onnx")
    model.opset_import.add(domain="example", version=1)
    for node in model.graph.node[1], model.graph.node[3]:
        node.domain = "example"
    onnx.save(model, "custom.onnx")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("run missing.onnx", "missing.onnx: .*No such file"),
        ("run cut.onnx", "cut.onnx"),
        ("run bad.mlir", r"bad.mlir:1:36: expected ','\n.*\n.*\^"),
        ("run empty", "this is no compiled folder"),
        ("run empty --engine loop", "do not apply to a compiled folder"),
        ("run custom.onnx", "(?s)Sigmoid.*Tanh"),
        ("run small.onnx --inputs missing.npz", "missing.npz: No such file"),
        ("run small.onnx --inputs cut.npz", "cut.npz: this is not an .npz file"),
        ("run small.onnx --inputs objects.npz", "this is not an .npz file of numbers"),
        ("run small.onnx --engine reference --inputs name.npz", "there is no input 'z'"),
        ("run small.onnx --engine reference --inputs type.npz", "must be float32, not float64"),
        ("run small.onnx --engine reference --inputs shape.npz", r"shape \[n, 12\], not \[12, 3\]"),
        ("run small.onnx --engine reference --inputs in.npz -o nowhere/out.npz", "cannot write"),
        ("compile small.onnx -o out --dim m=1", "the model has no dim 'm'"),
        ("compile small.onnx -o out --target z80", "z80"),
        ("reduce small.onnx --inputs in.npz -o in.mlir", "in.npz: the result would replace this"),
        ("reduce small.onnx --inputs in.npz -p cse", "there is nothing to reduce"),
        ("ops conf", "did you mean 'nn.conv'"),
    ],
)
def test_errors(cli, bad_files, arguments, message):
    outcome = cli(f"tenfold {arguments}")
    assert outcome.status == 1
    assert outcome.err.startswith("error: ")
    assert re.search(message, outcome.err)


@pytest.mark.parametrize("command", ["import", "run", "reduce", "report"])
def test_an_output_cannot_replace_the_model(cli, command):
    outcome = cli(f"tenfold {command} small.onnx -o small.onnx")
    assert outcome.status == 2
    assert "error: argument -o/--output: the name must end in" in outcome.err


def test_a_misspelt_hint_in_a_pipeline(cli, small):
    assert "the model has no dim 'm'" in cli('tenfold-opt small.onnx -p lower{hints="m=2"}').err


def test_opt_cannot_replace_the_model(cli, small):
    before = Path("small.onnx").read_bytes()
    assert "cannot have this name" in cli("tenfold-opt small.onnx -o small.onnx").err
    assert Path("small.onnx").read_bytes() == before


def test_ir_can_name_a_path_that_is_not_utf8(cli, small):
    path = Path("small.onnx").rename(os.fsdecode(b"caf\xe9.onnx"))
    cli(f"tenfold-opt {path} -o out.mlir")
    cli("tenfold run out.mlir --engine reference --inputs in.npz -o out.npz")
    np.testing.assert_allclose(np.load("out.npz")["y"], small, 1e-5)


def test_an_output_may_be_a_link_or_a_pipe(cli, small):
    Path("link.mlir").symlink_to("real.mlir")
    os.mkfifo("pipe")
    with open(os.open("pipe", os.O_RDONLY | os.O_NONBLOCK)) as pipe:
        for output in "link.mlir", "pipe":
            assert cli(f"tenfold-opt small.onnx -o {output}").status == 0
        assert pipe.read() == Path("real.mlir").read_text() != ""


def test_without_a_c_compiler(cli, small, monkeypatch, tmp_path):
    monkeypatch.setenv("TENFOLD_CACHE_DIR", str(tmp_path / "empty"))  # A hit would need none.
    monkeypatch.setenv("CC", "no-such-compiler")
    outcome = cli("tenfold run small.onnx --inputs in.npz")
    assert outcome.status == 1
    assert outcome.err.startswith("error: CC names the C compiler 'no-such-compiler'")


def test_arrays_keep_any_name_and_type(tmp_path):
    types = [np.float32, np.bool_, onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.BFLOAT16)]
    arrays = {
        name: np.ones(2, dtype) for name, dtype in zip(["file", "a/b:0", "é"], types, strict=True)
    }
    write_arrays(tmp_path / "a.npz", arrays)
    read = read_arrays(tmp_path / "a.npz")
    assert {k: (a.dtype, a.tobytes()) for k, a in read.items()} == {
        k: (a.dtype, a.tobytes()) for k, a in arrays.items()
    }


def test_the_op_reference_is_current(cli):
    """`tenfold ops --markdown > docs/ops.md` renews it."""
    page = Path(__file__).parents[2] / "docs" / "ops.md"
    assert cli("tenfold ops --markdown").out == page.read_text("utf-8")


def test_the_reference_of_the_loop_dialect_is_current(cli):
    """`tenfold ops loop --markdown > docs/loop.md` renews it."""
    page = Path(__file__).parents[2] / "docs" / "loop.md"
    assert cli("tenfold ops loop --markdown").out == page.read_text("utf-8")
    assert cli("tenfold ops loop.gemm").out.startswith("loop.gemm %a, %b, %c tile TILE (format")


def test_every_op_is_described(cli):
    assert [
        op["name"] for op in json.loads(cli("tenfold ops --json").out) if not op["summary"]
    ] == []
