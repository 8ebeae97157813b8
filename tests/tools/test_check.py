"""check and reduce, with faults plugged in on purpose."""

import json
import math
import platform
from pathlib import Path

import numpy as np
import onnx.parser
import pytest

from tenfold.tools.check import difference

ZOO = Path(__file__).parents[2] / "benchmarks" / "zoo"

PASS = """
from tenfold.extend import PatternPass, nn, optimization

def pattern(op: nn.{op}, b):
    if isinstance(nn.producer(op.input), nn.{after}):
        return {replacement}

@optimization
class Wrong(PatternPass):
    name = "wrong"

    def patterns(self):
        return [pattern]
"""

WRONG_KERNEL = """
from tenfold.extend import nn, optimization

class Squash(nn.Unary):
    name = "test.squash"
    reference, scalar = nn.Tanh.reference, nn.Relu.scalar
    primitive = "tanh"

@optimization
def squash(op: nn.Tanh, b):
    return Squash(op.input)
"""


def plug(replacement, op="Tanh", after="Add"):
    Path("wrong.py").write_text(PASS.format(op=op, after=after, replacement=replacement))


@pytest.mark.parametrize(
    ("actual", "expected", "gap"),
    [
        ([1.0, 4.5], [1.0, 4.0], 0.125),
        ([np.nan, np.inf, 1], [np.nan, np.inf, 1], 0),
        ([np.nan], [1.0], math.inf),
        ([1.0], [np.nan], math.inf),
        ([-np.inf], [np.inf], math.inf),
        ([2**60 + 1], [2**60], math.inf),
        ([1.0, 1.0], [1.0], math.inf),
        ([], [], 0),
    ],
)
def test_difference(actual, expected, gap):
    assert difference(np.array(actual), np.array(expected)) == gap


def test_a_sound_model_passes_on_every_engine(cli, small):
    outcome = cli("tenfold check small.onnx --inputs in.npz --json")
    stages = json.loads(outcome.out)["stages"]
    assert outcome.status == 0
    assert {stage["status"] for stage in stages} == {"agrees"}
    assert {stage["engine"] for stage in stages} == {"onnxruntime", "reference", "loop", "c"}


def test_a_wrong_pass_is_named_and_reduced(cli, small):
    plug("nn.Relu(op.input)")
    outcome = cli("tenfold check small.onnx --inputs in.npz --plugin wrong.py")
    assert outcome.status == 1
    assert outcome.err.startswith("error: pass 'wrong': output 'y' is ")
    assert (
        "first wrong value is the !nn.tensor<[n, 8], f32> of nn.relu, at node 'squashed'"
        in outcome.err
    )

    outcome = cli("tenfold reduce small.onnx --inputs in.npz --plugin wrong.py -o few.mlir")
    assert outcome.err.startswith("2 ops left")
    assert "nn.add %x0, %x0" in Path("few.mlir").read_text()
    again = outcome.err.partition("to see it again: ")[2]
    assert cli(again).err.startswith("error: pass 'wrong'")


def test_a_pass_that_crashes_only_on_symbols(cli, small):
    plug("None if op.input.type.static_shape else 1 / 0")
    outcome = cli("tenfold reduce small.onnx --inputs in.npz --plugin wrong.py --json")
    result = json.loads(outcome.out)
    assert "failed: ZeroDivisionError: division by zero" in result["fault"]["detail"]
    assert result["ops"] == 2
    assert "[n, 8]" in result["ir"]


def test_a_wrong_kernel_is_reduced_to_its_op(cli, small):
    Path("wrong.py").write_text(WRONG_KERNEL)
    result = json.loads(
        cli("tenfold reduce small.onnx --inputs in.npz --plugin wrong.py --json").out
    )
    assert (result["fault"]["stage"], result["ops"]) == ("expand-schedules", 1)
    assert "test.squash" in result["ir"]


PATTERNS = """
from tenfold.extend import nn, optimization

@optimization
def harmless(op: nn.Add, b):
    return nn.Mul(op.lhs, b.like(2, op.lhs))

@optimization
def guilty(op: nn.Softmax, b):
    {}

@optimization
def innocent(op: nn.Tanh, b):
    return None
"""


@pytest.mark.parametrize("body", ["return nn.Relu(op.input)", "return 1 / 0"])
def test_the_pattern_at_fault_is_named(cli, small, body):
    Path("wrong.py").write_text(PATTERNS.format(body))
    outcome = cli("tenfold check small.onnx --inputs in.npz --plugin wrong.py")
    assert outcome.err.startswith("error: pass 'plugin-patterns'")
    assert "the pattern at fault is 'guilty', on the op at node 'y'" in outcome.err
    outcome = cli("tenfold reduce small.onnx --inputs in.npz --plugin wrong.py -o few.mlir")
    assert "'guilty'" in cli(outcome.err.partition("to see it again: ")[2]).err


def test_a_fault_that_a_batch_of_one_hides(cli, small):
    body = "return b.reshape(b(nn.Softmax(b.reshape(x, [x.type.size]), 0)), x.type.shape)"
    Path("wrong.py").write_text(PATTERNS.format(f"if (x := op.input).type.rank > 1: {body}"))
    assert cli("tenfold check small.onnx --plugin wrong.py --hint n=1 -p optimize").status == 0
    outcome = cli("tenfold check small.onnx --plugin wrong.py")
    assert outcome.status == 1
    assert "the inputs are x [3, 12]" in outcome.err


SPY = """
from dataclasses import dataclass
from xdsl.passes import ModulePass
from tenfold.extend import optimization

@optimization
@dataclass(frozen=True)
class Spy(ModulePass):
    name = "spy"

    def apply(self, ctx, module):
        raise ValueError([op.target for op in module.ops if op.name == "loop.entry"])
"""


@pytest.mark.parametrize(
    ("lower", "seen"), [("lower", "aarch64"), ("lower{target=generic}", "generic")]
)
def test_a_given_pipeline_takes_the_target(cli, small, lower, seen):
    Path("spy.py").write_text(SPY)
    outcome = cli(f"tenfold check small.onnx --plugin spy.py --target aarch64 -p {lower},spy")
    assert f"ValueError: ['{seen}']" in outcome.err


def test_code_for_another_machine_is_skipped(cli, small):
    target = "x86-64-v3" if platform.machine() in ("arm64", "aarch64") else "aarch64"
    outcome = cli(f"tenfold check small.onnx --target {target} -p lower --json")
    *_, loops, c = json.loads(outcome.out)["stages"]
    assert (outcome.status, loops["status"], c["status"]) == (0, "agrees", "skipped")


@pytest.mark.zoo
def test_a_unet_is_cut_to_a_few_ops(cli):
    plug("nn.Gelu(op.input)", op="Silu", after="GroupNorm")
    for name in "unet.onnx", "unet.onnx.data", "unet.inputs.npz":
        Path(name).symlink_to(ZOO / name)
    outcome = cli("tenfold reduce unet.onnx --inputs unet.inputs.npz --plugin wrong.py --json")
    result = json.loads(outcome.out)
    assert result["fault"]["stage"] == "wrong"
    assert result["ops"] <= 5


def test_check_reports_what_a_lower_precision_costs_and_where(cli):
    graph = (
        "g (float[n, 128] x) => (y) { [calm] a = MatMul(x, w) b = Exp(a) [wild] y = MatMul(b, v) }"
    )
    model = onnx.parser.parse_model('<ir_version: 10, opset_import: ["": 21]>' + graph)
    random = np.random.default_rng(0)
    w, v = (0.3 * random.standard_normal((128, 128), np.float32) for _ in range(2))
    w[:, 0], v[0] = 0.2, 0  # An outlier that the second product does not use.
    model.graph.initializer.extend(
        map(onnx.numpy_helper.from_array, (w / 8 + np.float32(w == w[0, 0]) / 20, v), "wv")
    )
    onnx.save(model, "two.onnx")
    np.savez("in.npz", x=random.uniform(0, 1, (5, 128)).astype(np.float32))
    line = "tenfold check two.onnx --inputs in.npz --precision half --target x86-64-v3 --hint n=128"
    report = json.loads(cli(f"{line} --json").out)
    stage, *_ = (stage for stage in report["stages"] if stage["status"] == "rounds")
    assert report["ok"] and stage["stage"] == "lower-precision" and stage["difference"] > 1e-3
    first, second = report["rounding"]
    assert "wild" in first["place"] and first["error"] > 10 * second["error"]
    assert "2 ops round their operands" in cli(line).out
