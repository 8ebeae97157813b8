"""Where a definition holds, and what the cache makes of it. The rewrites here are wrong on
purpose, so that a result shows whether one applied."""

import builtins
import importlib
import io
import json
import os
import py_compile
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
    yield
    sys.modules.pop("helper", None)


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


@pytest.mark.parametrize("engine", ["c", "loop"])
def test_a_converter_does_not_outlive_its_compile(engine):
    twice = plugin("twice.py", converter("Twice", 2))
    assert at_four(twice, model="twice.onnxtxt", engine=engine) == 8
    with pytest.raises(tenfold.UnsupportedError, match="Twice"):
        at_four(model="twice.onnxtxt", engine=engine)


def test_all_of_tenfold_is_built_in():
    program = """if True:
        import importlib, pkgutil, tenfold.extend
        for module in pkgutil.walk_packages(tenfold.__path__, "tenfold."):
            if not module.name.endswith("__main__"):
                importlib.import_module(module.name)
        print(tenfold.support.registry.added())
    """
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[]\n"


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


LATE = """
import functools, importlib
from tenfold.extend import converter, nn

{}

@converter("Twice", domain="test")
def convert(b, x):
    return b(nn.Neg(b.mul(x, late())))
"""

IMPORTS = [
    "def late():\n import helper\n return helper.FACTOR",
    "def late():\n return importlib.import_module('helper').FACTOR",
    "@functools.cache\ndef late():\n from helper import FACTOR\n return FACTOR",
]


@pytest.mark.parametrize("late", IMPORTS)
def test_a_late_import_defines_in_each_compile_that_does_it(late):
    plugin("helper.py", PATTERN.format("Sqrt") + "FACTOR = 4")
    first, second = (plugin(f"{name}.py", LATE.format(late)) for name in "ab")
    for each in first, first, second:
        assert at_four(each, model="twice.onnxtxt") == 4
        assert at_four() == at_four(each) == -4


def test_threads_that_share_a_late_import_both_get_its_definitions():
    plugin("helper.py", PATTERN.format("Sqrt") + "FACTOR = 4")
    late = plugin("late.py", LATE.format(IMPORTS[0]))
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(lambda _: at_four(late, model="twice.onnxtxt"), range(8))) == {4}


def test_a_module_may_replace_itself():
    plugin("helper.py", PATTERN.format("Sqrt") + "import sys\nsys.modules[__name__] = swap")
    first, second = (plugin(f"{name}.py", "import helper") for name in "ab")
    assert [at_four(first), at_four(), at_four(second)] == [2, -4, 2]


def test_a_library_gives_each_plugin_only_what_it_imports(monkeypatch):
    (package := Path("site-packages/vendor").absolute()).mkdir(parents=True)
    monkeypatch.syspath_prepend(package.parent)
    plugin(package / "__init__.py", "")
    plugin(package / "root.py", PATTERN.format("Sqrt") + "import vendor.circle")
    plugin(package / "circle.py", "import vendor.root")
    plugin(package / "plain.py", "")
    names = "root", "plain", "circle"
    files = [plugin(f"with_{name}.py", f"from vendor import {name}") for name in names]
    assert list(map(at_four, files)) == [2, -4, 2]


SOURCES = [
    "from helper import FACTOR\ndef late(): return FACTOR",
    *IMPORTS,
    "import runpy\ndef late(): return runpy.run_path('helper.py')['FACTOR']",
    "import pathlib\nTEXT = pathlib.Path('helper.py').read_text()\ndef late(): return int(TEXT[-1])",
    "@functools.cache\ndef late():\n with open('helper.py') as file: return int(file.read()[-1])",
]


@pytest.mark.parametrize("late", SOURCES)
def test_the_cache_follows_what_a_plugin_imports_or_reads(late, compiles, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    Path("other.onnxtxt").write_text(MODEL.format("test.Twice"))
    twice = plugin("twice.py", LATE.format(late))
    for factor in 2, 3:
        os.utime(plugin("helper.py", f"FACTOR = {factor}"), (0, 0))  # A .pyc file cannot tell.
        if factor == 2:
            py_compile.compile("helper.py")
        for model in ["twice.onnxtxt", "other.onnxtxt"] * 2:
            assert at_four(twice, model=model, engine="c") == -4 * factor
    assert len(compiles) == 4


def test_an_edit_to_a_module_that_is_imported_late_reaches_the_next_process():
    plugin("twice.py", LATE.format(IMPORTS[0]))
    program = """if True:
        import sys, tenfold
        sys.path.append(".")
        model = tenfold.compile("twice.onnxtxt", plugins=["twice.py"], threads=1)
        print(model.run(None, {"x": [4]})[0].item(), "xdsl" in sys.modules)
    """

    def run():
        return subprocess.check_output([sys.executable, "-c", program], text=True)

    plugin("helper.py", "FACTOR = 2")
    assert [run(), run()] == ["-8.0 True\n", "-8.0 False\n"]
    plugin("helper.py", "FACTOR = 3")
    assert run() == "-12.0 True\n"


def test_a_module_of_the_program_may_change_between_compiles():
    plugin("helper.py", "FACTOR = 2")
    helper, twice = importlib.import_module("helper"), plugin("twice.py", LATE.format(SOURCES[0]))
    for helper.FACTOR in 2, 3:
        assert at_four(twice, model="twice.onnxtxt", engine="c") == -4 * helper.FACTOR


def test_python_is_left_as_it_was():
    def state():
        return builtins.__import__, importlib.import_module, open, io.open, [*sys.meta_path]

    at_four()
    before = state()
    with pytest.raises(tenfold.InputError, match="failed to load"):
        at_four(plugin("broken.py", PATTERN.format("Sqrt") + "1 / 0"))
    assert (state(), at_four()) == (before, -4)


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
    with pytest.warns(UserWarning, match=f"replace.py replaces the built-in {what}"):
        assert at_four(plugin("replace.py", text)) == result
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
