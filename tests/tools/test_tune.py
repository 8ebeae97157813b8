"""The search, and its log. Where a time decides, a plugin's schedule is slower by thousands of times."""

import json
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest

import tenfold
from tenfold.errors import InputError

PLUGIN = """
import os, time
from typing import Literal
from tenfold.extend import *

class Twice(nn.Op):
    name = "test.twice"
    x: nn.Value
    def infer_types(self, facts): return self.x.type
    def decompose(self, b): return b(nn.Add(self.x, self.x))

class Way(Schedule):
    name = "way"
    op: Twice
    @parameter
    def how(self) -> Literal["slow", "wrong", "crash", "hang", "fast"]: return "slow"
    def candidates(self): return [{"how": how} for how in HOWS]
    def cost(self): return 1
    def emit(self, b):
        if self.how == "crash": os.abort()
        if self.how == "hang": time.sleep(1000)
        def store(index):
            x = b.load(self.op.x, index)
            return b.finish(index, x * 3 if self.how == "wrong" else x + x)
        if self.how == "slow":
            waste = b.scratch("waste", 8)
            b.nest([8], lambda i: waste.write(i[0], 1))
            with b.loop("again", 500_000):
                b.nest([8], lambda i: waste.write(i[0], scalar.tanh(waste[i[0]] + 1)))
        b.nest(self.op.x.type.shape, store)
"""
MODEL = """func.func @main(%x: !nn.tensor<[rows, 8], f32>) -> !nn.tensor<[rows, 8], f32> {
  %y = test.twice %x
  func.return %y : !nn.tensor<[rows, 8], f32>
}"""
TUNE = "tenfold tune a.mlir --plugin p.py -o log.json --seconds 600 --threads 1"
STORED = Path(__file__).parents[1] / "backend" / "version_1" / "tuning.json"


def prepare(*hows):
    Path("p.py").write_text(f"HOWS = {hows}\n{PLUGIN}")
    Path("a.mlir").write_text(MODEL)


def entry():
    (only,) = json.loads(Path("log.json").read_text())["entries"]
    return only


def test_the_search_skips_what_is_wrong_or_crashes_and_logs_the_winner(cli):
    prepare("wrong", "crash", "fast")
    found = cli(TUNE)
    assert found.status == 0 and "<way, how = crash> skipped, crashed" in found.err
    assert (entry()["schedule"], entry()["confirmed"]) == ("way, how = fast", ["way, how = fast"])
    assert entry()["tried"]["way, how = wrong"] == "wrong"
    Path("other.mlir").write_text(MODEL.replace("rows", "n"))
    shown = cli('tenfold-opt other.mlir --plugin p.py -p lower{tuning="log.json"}').out
    assert 'schedule "way, how = fast"' in shown


@pytest.mark.slow
def test_the_search_skips_what_hangs_and_goes_on_after_ctrl_c(cli):
    prepare("fast", "hang")
    command = [sys.executable, "-m", *TUNE.split()]
    # A shell's background jobs inherit that the signal is ignored.
    heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, preexec_fn=heed) as process:
        next(line for line in process.stderr if "how = fast" in line)
        process.send_signal(signal.SIGINT)
        process.communicate()
    assert process.returncode == 130 and entry()["schedule"] == "way, how = fast"
    found = cli(TUNE)
    assert "how = hang> skipped, hung" in found.err and found.err.count("how = fast") == 1


@pytest.mark.gpu
def test_the_search_runs_on_a_gpu(cli):
    Path("a.mlir").write_text(MODEL.replace("test.twice", "nn.exp"))
    assert cli("tenfold tune a.mlir -o log.json --target cuda --seconds 600").status == 0
    assert (
        entry()["target"].startswith("cuda-")
        and type(entry()["tried"]["generic, lanes = none"]) is float
    )


def test_another_file_is_never_replaced(cli):
    prepare()
    Path("log.json").write_text('{"mine": 1}')
    assert "this is no tuning log" in cli(TUNE).err
    assert Path("log.json").read_text() == '{"mine": 1}'


PRODUCT = """func.func @main(%x: !nn.tensor<[m, 24], f32>, %w: !nn.tensor<[24, 40], f32>) -> !nn.tensor<[m, 40], f32> {
  %p = nn.matmul %x, %w
  %y = nn.relu %p
  func.return %y : !nn.tensor<[m, 40], f32>
}"""


def applied(cli, options="", model=PRODUCT, **changes):
    log = json.loads(STORED.read_text())
    log["entries"][0] |= changes
    Path("log.json").write_text(json.dumps(log), "utf-8-sig")
    Path("b.mlir").write_text(model)
    passes = f'lower{{tuning="log.json" target="x86-64-v3"{options}}}'
    return cli("tenfold-opt b.mlir --remarks -p", passes)


def test_the_first_version_of_the_log_applies(cli):
    assert "block = 12x48" in applied(cli).out


@pytest.mark.filterwarnings("ignore:.*no entry is for")
@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"target": "aarch64"}, "it is for another target"),
        ({"schedule": "gone"}, "there is no schedule gone"),
        ({"schedule": "matmul, tile = 60x64"}, "the tile 60x64 needs"),
        ({"schedule": "matmul, ("}, "expected a name"),
        ({"options": ' hints="m=1000"'}, "it is for another size of m"),
        (
            {
                "model": PRODUCT.replace(
                    "%x, %w\n", "%x, %w {schedule = #nn.schedule<matmul, block = 6x16>}\n"
                )
            },
            "was asked for",
        ),
    ],
)
def test_an_entry_that_does_not_apply_is_skipped(cli, changes, reason):
    found = applied(cli, **changes)
    assert "block = 12x48" not in found.out and "loop.entry" in found.out
    assert "the log's entry is skipped" in found.err and reason in found.err


def test_the_cache_follows_the_log(cli):
    def source():
        tenfold.compile("b.mlir", target="generic", tuning="log.json").save("out")
        return "".join(file.read_text() for file in Path("out").glob("*.c"))

    for block in "12x48", "18x32":
        applied(cli, target="generic", schedule=f"matmul, block = {block}")
        assert f"block = {block}" in source()
    Path("log.json").write_text('{"format": "tenfold-tuning", "version": 2}')
    with pytest.raises(InputError, match="has version 2"):
        source()
