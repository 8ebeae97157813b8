import json
from pathlib import Path

import numpy as np
import pytest

BAD = """func.func @main(%x: !nn.tensor<[n], f32>) {
  ABOVE
  %y = nn.softmax %x {axis = 1} BESIDE
  BELOW
  func.return
}
"""


def annotated(place="", comment="", axis=1):
    text = BAD.replace(place or "ABOVE", comment).replace("axis = 1", f"axis = {axis}")
    Path("test.mlir").write_text(
        text.replace("ABOVE", "").replace("BESIDE", "").replace("BELOW", "")
    )


@pytest.mark.parametrize(
    ("place", "offset"),
    [("ABOVE", "@below"), ("ABOVE", "@+1"), ("BESIDE", ""), ("BELOW", "@above"), ("BELOW", "@-1")],
)
def test_an_expected_error(cli, place, offset):
    annotated(place, f"// expected-error {offset} {{{{out of range}}}}")
    assert cli("tenfold-opt test.mlir --verify-diagnostics").status == 0


@pytest.mark.parametrize(
    ("comment", "axis", "message"),
    [
        ("// expected-error @below {{out of range}}", 0, "the expected error did not occur"),
        ("// expected-error @below {{other words}}", 1, "unexpected error: nn.softmax"),
        ("// expected-error @+2 {{out of range}}", 1, "unexpected error: nn.softmax"),
        ("// expected-remark @below {{anything}}", 0, "the expected remark did not occur"),
        ("", 0, "an error was expected, and there was none"),
    ],
)
def test_an_unmet_expectation_fails(cli, comment, axis, message):
    annotated("ABOVE", comment, axis)
    outcome = cli("tenfold-opt test.mlir --verify-diagnostics")
    assert outcome.status == 1
    assert message in outcome.err


def test_without_comments_errors_are_printed_for_filecheck(cli):
    annotated()
    outcome = cli("tenfold-opt test.mlir --verify-diagnostics")
    assert outcome.status == 0
    assert outcome.out.startswith("error: test.mlir:3:19: nn.softmax: axis 1 is out of range")


def test_a_failure_leaves_the_output_file_alone(cli):
    annotated()
    Path("out.mlir").write_text("earlier")
    assert cli("tenfold-opt test.mlir -o out.mlir").status == 1
    assert Path("out.mlir").read_text() == "earlier"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("missing.mlir", "missing.mlir: No such file"),
        ("missing.onnx", "missing.onnx"),
        ("in.npz", "in.npz"),
        ("small.onnx -p canonicalise", "did you mean 'canonicalize'?"),
        ("small.onnx -p lower{targte=generic}", "its options are: target=native"),
        ("small.onnx -p lower{", "Expected argument name"),
        ("small.onnx -p lower{target=z80}", "z80"),
        ("small.onnx -p cse --print-ir-after csee", "did you mean 'cse'?"),
        ("small.onnx -t c", "lower"),
        ("small.onnx -o nowhere/out.mlir", "No such file"),
        ("small.onnx --plugin missing.py", "there is no such plugin file"),
    ],
)
def test_errors(cli, small, arguments, message):
    outcome = cli(f"tenfold-opt {arguments}")
    assert outcome.status == 1
    assert outcome.err.startswith("error: ")
    assert message in outcome.err


def test_printed_ir_reads_back_and_finds_its_weights_from_any_folder(cli, small):
    Path("sub").mkdir()
    Path("sub/piped.mlir").write_text(text := cli("tenfold-opt small.onnx").out)
    assert cli("tenfold-opt sub/piped.mlir").out == text
    cli("tenfold-opt small.onnx -p optimize -o sub/written.mlir")
    for name in "piped", "written":
        cli(f"tenfold run sub/{name}.mlir --engine reference --inputs in.npz -o {name}.npz")
        np.testing.assert_allclose(np.load(f"{name}.npz")["y"], small, 1e-5)


def test_a_format_that_the_name_does_not_tell(cli, small):
    Path("small.onnx").rename("small.bin")
    assert '#nn.weights<"">' in cli("tenfold-opt small.bin -f onnx -p optimize").out
    assert cli("tenfold-opt in.npz -f onnx").err.startswith("error: in.npz: this is not an ONNX")


def test_ir_after_chosen_stages(cli, small):
    assert (
        cli("tenfold-opt small.onnx -p optimize --print-ir-after cse").err.count("// IR after") == 1
    )
    every = cli("tenfold-opt small.onnx -p cse,cse --print-ir-after-all")
    assert every.err.count("// IR after cse:") == 2


def test_statistics_as_json(cli, small):
    records = json.loads(cli("tenfold-opt small.onnx -p optimize,lower --statistics --json").err)
    assert records["expand-schedules"]["ops"]["nn.matmul"] == -1


def test_list_of_passes(cli):
    assert (
        "lower{target=native hints=... optimize=speed precision=model tuning=... keep-float=...}\n    Lowers"
        in cli("tenfold-opt --list-passes").out
    )
