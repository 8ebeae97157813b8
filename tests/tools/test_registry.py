"""Where a definition holds, and what the cache makes of it. The rewrites here are wrong on
purpose, so that a result shows whether one applied."""

import json
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import tenfold
from tenfold.compiler import driver
from tenfold.extend import nn, optimization

CASES = Path(__file__).parents[1] / "cases"

MODEL = """
<ir_version: 10, opset_import: ["": 21, "test": 1]>
model (float[1] x) => (float[1] y) {{ y = {}(x) }}
"""

PATTERN = """
from tenfold.extend import nn, optimization

@optimization
def swap(op: nn.Neg, b):
    return nn.{}(op.input)
"""

PASS = """
from tenfold.extend import PatternPass, nn, optimization

def swap(op: nn.Neg, b):
    return nn.Sqrt(op.input)

@optimization
class Swap(PatternPass):
    name = "{}"

    def patterns(self):
        return [swap]
"""

CONVERTER = """
from tenfold.extend import converter

@converter("{}", domain="{}", since=1 if "{}" else 20)
def convert(b, x):
    return b.mul(x, {})
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    Path("neg.onnxtxt").write_text(MODEL.format("Neg"))
    Path("twice.onnxtxt").write_text(MODEL.format("test.Twice"))


@pytest.fixture
def compiles(monkeypatch):
    """Grows with each miss in the cache."""
    seen, lower = [], driver.lower
    monkeypatch.setattr(driver, "lower", lambda *args: seen.append(lower(*args)))
    return seen


def plugin(name, text):
    Path(name).write_text(text)
    return name


def converter(op, factor, domain="test"):
    return CONVERTER.format(op, domain, domain, factor)


def at_four(*plugins, model="neg.onnxtxt", engine="loop"):
    compiled = tenfold.compile(model, plugins=plugins, engine=engine, threads=1)
    return compiled.run(None, {"x": np.float32([4])})[0].item()


@pytest.mark.parametrize("text", [PATTERN.format("Sqrt"), PASS.format("swap")])
def test_a_rewrite_applies_only_where_its_plugin_is_named(text):
    root = plugin("root.py", text)
    assert [at_four(root), at_four(), at_four(root)] == [2, -4, 2]


def test_the_cache_tells_compiles_apart_and_serves_each(compiles):
    root = plugin("root.py", PATTERN.format("Sqrt"))
    results = [at_four(*plugins, engine="c") for plugins in [[root], [], [root], []]]
    assert (results, len(compiles)) == ([2, -4, 2, -4], 2)
    plugin(root, "")
    assert at_four(root, engine="c") == -4


def test_the_programs_own_definitions_apply_everywhere_and_are_never_stale():
    assert at_four(engine="c") == -4
    chosen = [nn.Sqrt]

    @optimization
    def swap(op: nn.Neg, b):
        return chosen[-1](op.input)

    assert at_four(engine="c") == 2
    chosen.append(nn.Abs)
    assert at_four(engine="c") == 4


def test_a_converter_stays_loaded_but_not_in_the_cache():
    twice = plugin("twice.py", converter("Twice", 2))
    assert at_four(twice, model="twice.onnxtxt") == at_four(model="twice.onnxtxt", engine="c") == 8
    program = "import tenfold; tenfold.compile('twice.onnxtxt')"
    other = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "UnsupportedError" in other.stderr


def test_threads_do_not_see_each_others_plugins():
    sys.modules["meeting"] = barrier = threading.Barrier(2, timeout=60)
    wait = """
@optimization(at="before-optimize")
def wait(op: nn.Neg, b):
    import sys
    sys.modules["meeting"].wait()
"""
    files = [plugin(f"{op}.py", PATTERN.format(op) + wait) for op in ("Sqrt", "Abs")]
    try:
        with ThreadPoolExecutor(2) as pool:
            assert list(pool.map(at_four, files)) == [2, 4]
    finally:
        barrier.abort()
        del sys.modules["meeting"]


def test_a_module_belongs_to_every_plugin_that_imports_it():
    Path("shared_patterns").mkdir()
    plugin("shared_patterns/__init__.py", "from . import root")
    plugin("shared_patterns/root.py", PATTERN.format("Sqrt"))
    first, second = (plugin(f"{name}.py", "import shared_patterns") for name in "ab")
    assert [at_four(first), at_four(), at_four(second)] == [2, -4, 2]


def test_an_edit_to_an_imported_module_reaches_the_next_process():
    plugin("twice.py", "from settings import FACTOR\n" + converter("Twice", "FACTOR"))
    program = """if True:
        import numpy, tenfold.extend
        model = tenfold.compile("twice.onnxtxt", plugins=["twice.py"], threads=1)
        print(model.run(None, {"x": numpy.float32([4])})[0].item())
    """
    for factor in 2, 30:
        plugin("settings.py", f"FACTOR = {factor}")
        environment = os.environ | {"PYTHONSAFEPATH": "", "PYTHONPATH": "."}
        output = subprocess.check_output([sys.executable, "-c", program], env=environment)
        assert float(output) == 4 * factor


OP = """
from tenfold.extend import nn

class Neg(nn.Neg):
    name = "nn.neg"
"""


@pytest.mark.parametrize(
    ("text", "what", "result"),
    [
        (OP, "op 'nn.neg'", -4),
        (PASS.format("decompose"), "pass 'decompose'", 2),
        (converter("Neg", 3, domain=""), "converter 'Neg'", 12),
    ],
)
def test_replacing_what_is_built_in_warns_and_does_not_last(text, what, result):
    with pytest.warns(UserWarning, match=f"replaces the built-in {what}") as caught:
        assert at_four(plugin("replace.py", text)) == result
    assert Path(caught[0].filename).name == "replace.py"
    assert at_four() == -4


CENSUS = """
import json
from dataclasses import dataclass

from xdsl.passes import ModulePass

from tenfold.extend import optimization

for place in {}:
    @optimization(at=place)
    @dataclass(frozen=True)
    class Census(ModulePass):
        name = place
        target: str = ""

        def apply(self, ctx, module):
            blocks = [op.layout for op in module.walk() if op.name == "nn.resblock"]
            print(json.dumps([self.name, self.target, blocks]))
"""


def test_each_place_sees_its_form_of_a_resblock(capsys):
    expected = [
        ["before-optimize", "", []],
        ["after-recognize", "", []],
        ["after-fuse-resblock", "", ["nchw"]],
        ["before-lower", "generic", ["nhwc"]],
        ["before-select-schedules", "generic", []],
    ]
    census = plugin("census.py", CENSUS.format([row[0] for row in reversed(expected)]))
    source = CASES / "paddle_resblock.onnxtxt"
    tenfold.compile(source, plugins=[census], engine="loop", target="generic")
    assert list(map(json.loads, capsys.readouterr().out.splitlines())) == expected


def test_a_late_pattern_may_bring_an_op_that_decomposes():
    text = """
from tenfold.extend import nn, optimization

class Square(nn.Op):
    name = "test.square"
    input: nn.Value

    def infer_types(self, facts):
        return self.input.type

    def decompose(self, b):
        return b(nn.Mul(self.input, self.input))

@optimization(at="before-select-schedules")
def swap(op: nn.Neg, b):
    return Square(op.input)
"""
    assert at_four(plugin("square.py", text)) == 16


def test_an_unknown_place():
    with pytest.raises(tenfold.InputError, match=r"no place 'last'.*\n.*before-lower"):
        optimization(at="last")
