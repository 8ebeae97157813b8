"""What an engineer asks for is done or refused."""

import re
from pathlib import Path

import pytest

import tenfold
from tenfold.errors import InputError
from tenfold.extend import optimization
from tenfold.transforms.places import PLACES

TYPE = "!nn.tensor<[s, 32], f32>"
BLOCK = f"""func.func @main(%x: {TYPE}, %w: !nn.tensor<[32, 32], f32>) -> {TYPE} {{
  %q = nn.matmul %x, %w FIRST
  %t = nn.transpose %x {{perm = [1, 0]}}
  %scores = nn.matmul %q, %t SECOND
  %p = nn.softmax %scores {{axis = 1}}
  %y = nn.matmul %p, %x
  func.return %y : {TYPE}
}}"""
ASKED = "{schedule = #nn.schedule<matmul, block = 12x64>}"
EXP = f"func.func @main(%x: {TYPE}) -> {TYPE} {{\n  %y = nn.exp %x\n  func.return %y : {TYPE}\n}}"


def write(**files):
    for name, text in files.items():
        Path(name.replace("_", ".")).write_text(text)


def test_a_schedule_holds_back_only_the_rewrites_that_would_drop_it(cli):
    write(a_mlir=BLOCK.replace("FIRST", ASKED).replace("SECOND", ""))
    write(b_mlir=BLOCK.replace("FIRST", "").replace("SECOND", ASKED))
    beside, inside = (cli(f"tenfold-opt {name}.mlir -p optimize --remarks") for name in "ab")
    assert "nn.attention" in beside.out and "12x64" in beside.out
    assert "nn.attention" not in inside.out and "12x64" in inside.out
    assert re.search("b.mlir:4:3: nn.matmul stays for its schedule", inside.err)


@pytest.mark.parametrize(
    "passes", ["optimize", "optimize,select-schedules", "optimize,select-schedules,fuse-kernels"]
)
def test_ir_of_any_stage_compiles_to_the_same_kernels(cli, passes):
    text = BLOCK.replace("FIRST", ASKED).replace("SECOND", "")
    last = "%z = nn.matmul %y, %w\n%r = nn.slice %z {axis = 0, start = s - 1, size = 1}\nfunc.return %r : ROW"
    text = text.replace(f"func.return %y : {TYPE}", last).replace(f"-> {TYPE}", "-> ROW")
    write(a_mlir=text.replace("ROW", "!nn.tensor<[1, 32], f32>"))
    cli(f"tenfold-opt a.mlir -p {passes} -o b.mlir")
    cli("tenfold compile b.mlir -o out")
    shown = re.findall(
        r'loop.call "(\w+)', cli("tenfold-opt a.mlir -p optimize,lower").out.split("loop.entry")[1]
    )
    built = re.findall(r'"kernel": "(\w+)', Path("out/model.json").read_text())
    assert built == shown and "attention" in built[1]


def test_a_schedule_that_its_kernel_would_drop_is_an_error(cli):
    body = f"%m = nn.matmul %a, %b {ASKED}\n%r = nn.reduce %m {{kind = sum, axes = [0]}}\n%s = nn.add %a, %r\nnn.yield %s"
    fused = (
        f"nn.fused %x, %w : {TYPE} body(%a: {TYPE}, %b: !nn.tensor<[32, 32], f32>) {{\n{body}\n}}"
    )
    write(a_mlir=f"{BLOCK.splitlines()[0]}\n%y = {fused}\nfunc.return %y : {TYPE}\n}}")
    assert (
        "a.mlir:3:1: nn.matmul: the schedule matmul cannot write"
        in cli("tenfold-opt a.mlir -p lower").err
    )


@pytest.mark.parametrize(
    ("schedule", "message"),
    [
        ("matmol", "there is no schedule"),
        ("softmax", "for other ops"),
        ("matmul, til = 1", "no parameter 'til'"),
        ("matmul, tile = 6", "tile = 6"),
    ],
)
def test_the_verifier_knows_the_schedules(cli, schedule, message):
    write(
        a_mlir=BLOCK.replace("FIRST", f"{{schedule = #nn.schedule<{schedule}>}}").replace(
            "SECOND", ""
        )
    )
    assert re.search(f"a.mlir:2:3: .*{message}", cli("tenfold-opt a.mlir").err)


@pytest.mark.parametrize("passes", ["bufferize", "lower"])
@pytest.mark.parametrize(
    ("buffers", "message"), [(r"\2, \1", "the model's input 0"), (r"\1, \1", "must not be another")]
)
def test_a_call_may_not_write_what_it_is_only_given(cli, passes, buffers, message):
    write(a_mlir=EXP)
    write(
        b_mlir=re.sub(
            r'(?<=call "exp"\()(%\w+), (%\w+)', buffers, cli(f"tenfold-opt a.mlir -p {passes}").out
        )
    )
    assert message in cli("tenfold-opt b.mlir").err


@pytest.mark.parametrize(
    ("returned", "message"),
    [
        (
            'nn.Reduce(op.input, "sum", (0,))',
            r"the pattern f replaces .*\[s, 32\].* with .*\[1, 32\]",
        ),
        ("nn.Transpose(op.input, (1, 0))", "the pattern f replaces"),
        ("op.inputs", r"(?s)the pattern f failed: AttributeError.*raised at .*p.py:3"),
    ],
)
def test_a_faulty_pattern_is_named(cli, returned, message):
    write(
        a_mlir=EXP,
        p_py=f"from tenfold.extend import *\n@optimization\ndef f(op: nn.Exp, b): return {returned}",
    )
    assert re.search(message, cli("tenfold-opt a.mlir --plugin p.py -p optimize").err)


def test_a_faulty_converter_is_named(cli, small):
    write(p_py='from tenfold.extend import *\n@converter("Tanh")\ndef f(b, x): return [][0]')
    with (
        pytest.warns(match="replaces the built-in"),
        pytest.raises(tenfold.ModelError, match=r"(?s)its converter failed.*p.py:3"),
    ):
        tenfold.compile("small.onnx", plugins=["p.py"])


def test_each_plugin_imports_the_module_beside_it(cli):
    write(a_mlir=EXP)
    for folder, op in ("one", "Neg"), ("two", "Relu"):
        Path(folder).mkdir()
        Path(folder, "p.py").write_text("import beside")
        Path(folder, "beside.py").write_text(
            f"from tenfold.extend import *\n@optimization\ndef f(op: nn.Exp, b): return nn.{op}(op.input)"
        )
    for folder, op in ("one", "nn.neg"), ("two", "nn.relu"), ("one", "nn.neg"):
        assert op in cli(f"tenfold-opt a.mlir --plugin {folder}/p.py -p optimize").out
    Path("two/beside.py").write_text("")
    assert "nn.exp" in cli("tenfold-opt a.mlir --plugin two/p.py -p optimize").out


PASS = """from dataclasses import dataclass
from xdsl.passes import ModulePass
from tenfold.extend import *
@{}
@dataclass(frozen=True)
class Serial(ModulePass):
    name = "serial"
    def apply(self, ctx, module):
        for op in module.walk():
            if isinstance(op, loop.Nest):
                op.set_param("schedule", loop.NestSchedule(threads=()))
"""


def test_a_pass_runs_between_two_steps_or_only_by_its_name(cli):
    write(
        a_mlir=EXP,
        placed_py=PASS.format('optimization(at="before-vectorize")'),
        named_py=PASS.format("register_pass"),
    )
    assert "loop.parallel" not in cli("tenfold-opt a.mlir --plugin placed.py -p lower").out
    assert "loop.parallel" in cli("tenfold-opt a.mlir --plugin named.py -p lower").out
    passes = "bufferize,expand-schedules,serial"
    assert "schedule <threads = []>" in cli(f"tenfold-opt a.mlir --plugin named.py -p {passes}").out


def test_a_pattern_cannot_go_where_there_are_no_nn_ops():
    assert {"after-distribute", "before-plan-memory", "after-decompose"} < PLACES.keys()
    with pytest.raises(InputError, match="patterns rewrite nn ops"):
        optimization(lambda op, b: None, at="after-bufferize")


PDL = """pdl.pattern : benefit(1) {
  %t = pdl.type
  %x = pdl.operand
  %e = pdl.operation "nn.exp"(%x : !pdl.value) -> (%t : !pdl.type)
  pdl.rewrite %e {
    %n = pdl.operation "nn.tanh"(%x : !pdl.value) -> (%t : !pdl.type)
    pdl.replace %e with %n
  }
}
"""


def test_xdsls_own_passes_run(cli):
    write(a_mlir=EXP, p_mlir=PDL, both_mlir=PDL + EXP)
    found = cli(
        'tenfold-opt a.mlir -p apply-pdl{pdl_file="p.mlir"},xdsl-cse,dce --print-ir-before-all'
    )
    assert "nn.tanh %x" in found.out and re.match(
        r"// IR before apply-pdl:\n(.*\n){2}.*nn.exp", found.err
    )
    assert "nn.tanh %x" in cli("tenfold-opt both.mlir -p apply-pdl").out
    assert "linalg.generic" in cli("tenfold-opt a.mlir -p convert-nn-to-linalg,cse").out


def test_saved_ir_keeps_the_names_of_its_nodes(cli, small):
    cli("tenfold-opt small.onnx -p optimize -o a.mlir")
    cli("tenfold-opt a.mlir -p select-schedules,fuse-kernels -o b.mlir")
    assert re.search(r'nodes \["product", "gate"', cli("tenfold-opt b.mlir -p lower").out)


@pytest.mark.parametrize(
    "passes", ["optimize", "optimize,bufferize,expand-schedules", "optimize,lower"]
)
def test_check_compares_edited_ir_with_its_original(cli, small, passes):
    cli(f"tenfold-opt small.onnx -p {passes} -o a.mlir")
    assert cli("tenfold check a.mlir --against small.onnx").status == 0
    write(b_mlir=re.sub(r"(nn|loop)\.add ", r"\1.mul ", Path("a.mlir").read_text()))
    found = cli("tenfold check b.mlir --against small.onnx")
    assert found.status == 1 and "error: the edited IR: output 'y'" in found.err


def test_made_up_inputs_follow_recorded_hints_and_guards(cli):
    write(a_mlir=EXP, b_mlir=EXP.replace("%y =", "nn.guard s mod 6 == 5\n%y ="))
    cli('tenfold-opt a.mlir -p select-schedules{hints="s=7"} -o hinted.mlir')
    cli("tenfold compile a.mlir --hint s=9 -o folder")
    for model, rows in ("hinted.mlir", 7), ("folder", 9), ("b.mlir", 5):
        assert f"x [{rows}, 32]" in cli(f"tenfold bench {model} --runs 1").err
