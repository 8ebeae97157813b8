"""Calls of a library, from Python and from the folder of C."""

import gc
import json
import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tenfold
from tenfold.compiler import plugins
from tenfold.dialects import nn
from tenfold.dialects.text import new_context, parse_module, print_module, verify_module
from tenfold.interpreters import reference
from tenfold.tools.main import main
from tenfold.tools.passes import parse_passes
from tests.backend.folders import MEMORY_SANITIZERS, STRICT, Toolchain, call, need
from tests.externs.tiny import Tiny
from tests.lowering.helpers import Graph

MODEL = """
func.func @main(%x: !nn.tensor<[n], f32>, %z: !nn.tensor<[m], f32>)
    -> (!nn.tensor<[n], f32>, !nn.tensor<[m], f32>) {
  %one = nn.constant f32[-1.0]
  %a = nn.add %x, %one loc("first")
  %b = nn.relu %a
  %c = nn.relu %z
  %s = nn.sin %b
  %y = nn.relu %s loc("last")
  func.return %y, %c : !nn.tensor<[n], f32>, !nn.tensor<[m], f32>
}
"""

CONTROL = """
func.func @main(%x: !nn.tensor<[n], f32>, %k: !nn.tensor<[], i64>, %c: !nn.tensor<[], i1>)
    -> !nn.tensor<[m], f32> {
  nn.bind %k, m
  %s = nn.slice %x {axis = 0, start = 0, size = m}
  %y = nn.scan %s {count = 3} body(%i: !nn.tensor<[], i64>, %state: !nn.tensor<[m], f32>) {
    %next = nn.if %c then() {
      %half = nn.constant f32[0.5]
      %a = nn.add %state, %half
      nn.yield %a
    } otherwise() {
      %b = nn.relu %state
      nn.yield %b
    }
    nn.yield %next
  }
  func.return %y : !nn.tensor<[m], f32>
}
"""


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    need("cc")
    (folder := tmp_path_factory.mktemp("tiny") / "my library").mkdir()
    (folder / "model.mlir").write_text(MODEL)
    return Tiny(folder)


def compiled(tiny, **options):
    return tenfold.compile(tiny.folder / "model.mlir", **{"plugins": [tiny.plugin], **options})


def feeds(n, m=2):
    return {"x": np.linspace(-9, 9, n, dtype="f"), "z": np.linspace(-1, 1, m, dtype="f")}


def assert_right(run, n, m=2):
    x, z = feeds(n, m).values()
    expected = np.maximum(np.sin(np.maximum(x - 1, 0)), 0), np.maximum(z, 0)
    for actual, wanted in zip(run(feeds(n, m)), expected, strict=True):
        np.testing.assert_allclose(actual, wanted, 0, 1e-6, strict=True)


def runner(model):
    return lambda feeds: model.run(None, feeds)


@pytest.mark.parametrize("engine", ["c", "loop"])
def test_shapes_change_and_may_be_empty(tiny, engine):
    run = runner(compiled(tiny, engine=engine))
    for n, m in (5, 2), (70, 1), (0, 3), (4, 0), (0, 0), (5, 2):
        assert_right(run, n, m)


def test_handles_last_until_a_size_changes_and_end_with_the_model(tiny):
    gc.collect()
    model, made = compiled(tiny), tiny.count("plans_made")
    for n, plans in (5, 3), (5, 3), (6, 6):
        assert_right(runner(model), n)
        assert tiny.count("plans_made") - made == plans
        assert (tiny.count("devices"), tiny.count("plans")) == (1, 3)
    del model
    assert (tiny.count("devices"), tiny.count("plans")) == (0, 0)


def test_a_failure_is_an_error_and_leaves_the_model_usable(tiny):
    model = compiled(tiny)
    with pytest.raises(tenfold.LibraryError, match=r"'first': the back end 'tiny' .* status 2$"):
        model.run(None, feeds(13))
    assert_right(runner(model), 3)
    with pytest.raises(tenfold.LibraryError, match="status 4: 100% not a number"):
        model.run(None, feeds(3) | {"z": np.float32([1, np.nan])})
    assert_right(runner(model), 3)
    del model
    gc.collect()
    assert tiny.count("plans") == 0


def test_threads_share_a_model(tiny):
    run = runner(compiled(tiny))
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda n: assert_right(run, n), [100_000, 100_001] * 10))


def test_pickles_and_folders_need_no_plugin(tiny, tmp_path):
    model = compiled(tiny, plugins=[plugin := shutil.copy(tiny.plugin, tmp_path)])
    (tmp_path / plugin).unlink()
    model.save(tmp_path / "folder", name="other")
    for copy in pickle.loads(pickle.dumps(model)), tenfold.load(tmp_path / "folder"):
        assert_right(runner(copy), 7)
        assert copy.profile(feeds(7), runs=1)[0].kernel == "tiny"


def test_the_cache_tells_plugins_apart(tiny, tmp_path):
    def first(plugin):
        return compiled(tiny, plugins=plugin).run(None, feeds(2))[0][1]

    right = pytest.approx(np.sin(8))
    assert first([tiny.edited(tmp_path, "(steps))", "(steps))")]) == right
    assert first([tiny.edited(tmp_path, "(steps))", "(steps) * 2)")]) == pytest.approx(np.sin(7))
    assert first([]) == right


def test_calls_in_branches_and_loops_after_a_bind(tiny):
    model = tenfold.compile(parse_module(CONTROL), plugins=[tiny.plugin])
    x = np.float32([-1, 2, -3, 4])
    for k in 3, 0, 4:
        for flag, expected in (True, x + 1.5), (False, np.maximum(x, 0)):
            inputs = {"x": x, "k": np.array(k), "c": np.array(flag)}
            np.testing.assert_array_equal(model.run(None, inputs)[0], expected[:k])
    timings = model.profile(inputs, runs=1)
    assert sum(timing.kernel.startswith("tiny") for timing in timings) == 2


@pytest.mark.parametrize(
    ("old", "new", "error", "message"),
    [
        ("-ltiny", "-lnot_here", tenfold.BuildError, r"(?s)note: .*not_here.*back end 'tiny'"),
        ("<tiny.h>", "<not_here.h>", tenfold.BuildError, r"(?s)not_here\.h.*back end 'tiny'"),
        ('"-ltiny", ', "", tenfold.BuildError, "tiny_"),
        ("-ltiny", "-l$(reboot)", tenfold.InputError, "cannot be the flags of a back end"),
        ('"tiny"', '"a b"', tenfold.InputError, "cannot name a back end"),
        ("[op] if", "True if", tenfold.ModelError, "'takes' must give a list of ops, not True"),
    ],
)
def test_a_faulty_back_end_is_a_clear_error(tiny, tmp_path, old, new, error, message):
    with pytest.raises(error, match=message):
        compiled(tiny, plugins=[tiny.edited(tmp_path, old, new)])


def test_an_extern_needs_its_back_end_to_take_its_body(tiny):
    module = parse_module(MODEL)
    with plugins.using([tiny.plugin]):
        parse_passes("tiny")[0].apply(new_context(), module)
    assert_right(runner(tenfold.compile(module, engine="reference")), 4)
    with pytest.raises(tenfold.UnsupportedError, match="there is no back end 'tiny'"):
        tenfold.compile(module)
    edited = parse_module(print_module(module).replace("nn.relu", "nn.abs"))
    with pytest.raises(tenfold.UnsupportedError, match=r"'tiny' does not take this nn\.abs"):
        tenfold.compile(edited, plugins=[tiny.plugin])


def test_check_covers_the_calls(tiny, tmp_path, capsys):
    def check(plugin):
        return main(["check", str(tiny.folder / "model.mlir"), "--plugin", str(plugin)])

    assert check(tiny.plugin) == 0
    assert "skipped" not in capsys.readouterr().out.partition("\ntiny")[2]
    assert check(tiny.edited(tmp_path, "(steps))", "(steps) * 2)")) == 1
    assert "error: the C code: output 'output0' is" in capsys.readouterr().err


def test_an_export_has_the_body_of_a_call(tiny):
    module = parse_module(MODEL)
    with plugins.using([tiny.plugin]):
        for step in parse_passes("tiny,convert-nn-to-linalg"):
            step.apply(new_context(), module)
    names = [op.name for op in module.walk()]
    assert names.count("linalg.generic") == 5 and "nn.extern" not in names


@pytest.mark.slow
def test_a_report_shows_the_calls(tiny, tmp_path):
    model, page = tiny.folder / "model.mlir", tmp_path / "report.html"
    assert main(["report", str(model), "--plugin", str(tiny.plugin), "-o", str(page)]) == 0
    assert "tf_call_extern" in page.read_text("utf-8")


def test_a_model_without_calls_has_no_more_files(tiny, tmp_path):
    compiled(tiny, plugins=[]).save(tmp_path)
    manifest = json.loads((tmp_path / "model.json").read_text())
    assert manifest["sources"] == ["model.c"] and "backends" not in manifest


@settings(max_examples=40)
@given(
    st.lists(st.tuples(st.sampled_from("rrsm"), st.integers(1, 4), st.integers(1, 4)), max_size=14)
)
def test_any_graph_gets_the_fewest_calls(tiny, steps):
    g = Graph()
    values, runs = [g.input(3)], [0]  # The most runs of taken ops on a path to each value.
    for kind, *back in steps:
        i, j = (max(len(values) - each, 0) for each in back)
        op = {"r": nn.Relu, "s": nn.Sin}[kind](values[i]) if kind != "m" else None
        starts = kind == "r" and not isinstance(values[i].owner, nn.Relu)
        runs.append(runs[i] + starts if op else max(runs[i], runs[j]))
        values.append(g(op or nn.Mul(values[i], values[j])))
    module, inputs = g.module(*values), g.feeds({})
    expected = reference.run(module, inputs)
    with plugins.using([tiny.plugin]):
        parse_passes("tiny")[0].apply(new_context(), module)
    verify_module(module)
    assert sum(isinstance(op, nn.Extern) for op in module.walk()) == max(runs)
    np.testing.assert_array_equal(reference.run(module, inputs), expected)


FIRST_INTERFACE = """
#include <stdio.h>
#include "model.h"
#include "tiny.h"

int main(void) {
    _Alignas(64) static char workspace[4096];
    float x[13] = {3}, z = -1, y[13], c;
    tenfold_model model;
    tenfold_report report;
    tenfold_options options = {
        .size = sizeof options, .workspace = workspace, .workspace_size = sizeof workspace};
    tenfold_tensor in[] = {{x, sizeof x, 0, 1, {13}}, {&z, 4, 0, 1, {1}}};
    tenfold_tensor out[] = {{y, sizeof y, 0, 0, {0}}, {&c, 4, 0, 0, {0}}};
    model_open(&model, NULL, 0, &report);
    printf("%d ", model_run(&model, &options, in, out, &report));
    puts(report.message);
    in[0].shape[0] = 1;
    const int status = model_run(&model, &options, in, out, &report);
    printf("%d %.3f %d %d\\n", status, y[0], tiny_devices, tiny_plans);
    return 0;
}
"""


@pytest.mark.slow
@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_make_builds_it_and_nothing_leaks(tiny, tmp_path, compiler):
    compiled(tiny).save(tmp_path, embed_weights=True)
    toolchain = Toolchain(compiler=compiler, flags=MEMORY_SANITIZERS)
    toolchain.make(tmp_path)
    assert_right(lambda feeds: toolchain.run(tmp_path, feeds, threads=2), 9)
    failed = toolchain.attempt(tmp_path, feeds(13))
    assert failed.returncode == 1 and "the back end 'tiny' failed with status 2" in failed.stderr

    (tmp_path / "main.c").write_text(FIRST_INTERFACE)
    flags = *STRICT.split(), *MEMORY_SANITIZERS.split(), f"-I{tiny.folder}"
    call(compiler, *flags, "main.c", "libmodel.a", tiny.folder / "libtiny.so", "-lm", cwd=tmp_path)
    failure, success = call(*toolchain.launcher, "./a.out", cwd=tmp_path).splitlines()
    assert failure.startswith("7 ") and failure.endswith("failed with status 2")
    assert success == "0 0.909 0 0"


@pytest.mark.slow
def test_cmake_builds_it(tiny, tmp_path):
    need("cmake")
    compiled(tiny).save(tmp_path)
    call("cmake", "-B", "build", "-DCMAKE_RUNTIME_OUTPUT_DIRECTORY=..", cwd=tmp_path)
    call("cmake", "--build", "build", cwd=tmp_path)
    assert_right(lambda feeds: Toolchain().run(tmp_path, feeds), 9)
