"""The C computes what the loop interpreter does, on every target."""

import re
import subprocess

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tenfold
from tenfold.backend import spelling
from tenfold.compiler.emitter import emit_c
from tenfold.interpreters import loop
from tenfold.ir.syntax import Reader, quote, read_all
from tenfold.targets import get_target
from tests.backend import programs
from tests.backend.folders import MEMORY_SANITIZERS, Toolchain, export


def interpreted(table):
    module = table.module()
    return module, loop.run(module, list(table.feeds.values()))


def test_common_types_on_this_machine():
    table = programs.every_op("native", {1, get_target().lanes}, ["f32", "i32", "i1"])
    module, expected = interpreted(table)
    table.assert_same(tenfold.compile(module).run(None, table.feeds), expected)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("toolchain", "widths"),
    [
        (Toolchain("native", "gcc"), [get_target().lanes]),
        (Toolchain("native", "gcc"), [2, 4]),
        (Toolchain("native", "clang", MEMORY_SANITIZERS), [get_target().lanes]),
        (Toolchain("generic", "gcc", MEMORY_SANITIZERS), [1]),
        (Toolchain("aarch64", "gcc"), [1, 4]),
        (Toolchain("aarch64-dotprod", "clang-19"), [4]),
    ],
    ids=str,
)
def test_every_op_on_every_type(toolchain, widths, tmp_path):
    assert toolchain.command
    table = programs.every_op(toolchain.target, widths)
    module, expected = interpreted(table)
    toolchain.make(export(module, tmp_path))
    table.assert_same(toolchain.run(tmp_path, table.feeds), expected)


def test_every_half_converts_both_ways():
    module = programs.parsed("""
    loop.kernel "convert" [n] (%h: !loop.buffer<f16>, %x: !loop.buffer<f32>,
                               %wide: !loop.buffer<f32>, %narrow: !loop.buffer<f16>) {
      loop.for i = 0 to n {
        %a = loop.load %h[i] : f16  %b = loop.cast %a : f32  loop.store %b, %wide[i]
        %c = loop.load %x[i] : f32  %d = loop.cast %c : f16  loop.store %d, %narrow[i]
      }
    }
    loop.entry ["h" : !nn.tensor<[n], f16>, "x" : !nn.tensor<[n], f32>]
        -> ["wide" : !nn.tensor<[n], f32>, "narrow" : !nn.tensor<[n], f16>] target "generic"
        (%h: !loop.buffer<f16>, %x: !loop.buffer<f32>) {
      %wide = loop.output 0 : f32
      %narrow = loop.output 1 : f16
      loop.call "convert"(%h, %x, %wide, %narrow) [n]
    }""")
    halves = np.arange(2**16).astype(np.uint16).view(np.float16)
    with np.errstate(all="ignore"):
        ties = (halves.astype(np.float32) + np.roll(halves, 1)) / 2
        wide, narrow = tenfold.compile(module).run(None, {"h": halves, "x": ties})
        np.testing.assert_array_equal(wide, halves.astype(np.float32))
        np.testing.assert_array_equal(narrow, ties.astype(np.float16))


DIMS = [
    "(a - 7) floordiv 4",
    "(a - 7) floordiv 3",
    "a floordiv 8 + a floordiv 3",
    "(a + 1) floordiv b",
    "(a - 7) floordiv (b - 2)",
    "a mod (b + 1)",
    "min(a, b) - max(a - 3, 2 * b)",
    "broadcast(a, b)",
    "scale(a, 0.7)",
    "-a * a * b + 3",
]


def test_dims_have_their_values_in_kernels_and_in_the_entry():
    def stores(start):
        return " ".join(
            f"%v{start + i} = loop.size {size} : i64 loop.store %v{start + i}, %y[{start + i}]"
            for i, size in enumerate(DIMS)
        )

    model = tenfold.compile(
        programs.parsed(f"""
        loop.kernel "sizes" [a, b] (%y: !loop.buffer<i64>) {{ {stores(0)} }}
        loop.entry ["x" : !nn.tensor<[a, b], i8>] -> ["y" : !nn.tensor<[2, {len(DIMS)}], i64>]
            target "generic" (%x: !loop.buffer<i8>) {{
          %y = loop.output 0 : i64
          loop.call "sizes"(%y) [a, b]
          {stores(len(DIMS))}
        }}""")
    )
    sizes = [read_all(text, Reader.dim) for text in DIMS]
    for a, b in np.ndindex(12, 5):
        expected = [size.evaluate({"a": a, "b": b}) for size in sizes]
        (actual,) = model.run(None, {"x": np.zeros((a, b), np.int8)})
        assert actual.tolist() == [expected] * 2


HOSTILE = ["*/ #error", '"\\', "??/", "a\nb", "%s%n", "${name}$(x)", "\0", "‮π", "int", "run"]
HOSTILE += ["NAN", "sqrtf", "f32", "v1", "d1", "tf_min", "tf", "1", "", "a b", "a-b", "size_t"]
HOSTILE += ["f32x8", "tenfold", "x" * 5000]


def test_names_stay_text(tmp_path):
    names = list(map(quote, HOSTILE))
    symbols = [quote(name) for name in HOSTILE if name]
    module = programs.parsed(f"""
    {" ".join(f"loop.kernel {name} [{', '.join(symbols)}] comment {name} () {{}}" for name in names)}
    loop.entry [{", ".join(f"{name} : !nn.tensor<[{name}], i8>" for name in symbols)}]
        -> [{names[0]} : !nn.tensor<[0], i8>] target "generic"
        ({", ".join(f"%x{i}: !loop.buffer<i8>" for i in range(len(symbols)))}) {{
      loop.guard {symbols[4]} <= 1, {quote(" ".join(HOSTILE[:6]))}
      %y = loop.output 0 : i8
      {" ".join(f"loop.call {name}() [{', '.join(symbols)}] nodes [{name}]" for name in names)}
    }}""")
    feeds = {name: np.zeros(2, np.int8) for name in HOSTILE if name}
    done = Toolchain().attempt(Toolchain().make(export(module, tmp_path)), feeds)
    assert " ".join(HOSTILE[:6]).replace("\n", "\n  ") in done.stderr  # No name starts a line.
    assert "'%s%n' has %s%n = 2" in done.stderr


@given(
    st.lists(st.text("tfi32_x1- ") | st.sampled_from(["tf", "t", "typeof", "math", "i8x", "f32x8"]))
)
def test_identifiers_are_distinct(hints):
    names = spelling.Names()
    given = [names.fresh(hint) for hint in hints * 2]
    assert len(set(given)) == len(given)
    assert all(re.fullmatch(r"(?!tf_|[if]32$)[a-z]\w*", name) for name in given)


def test_generic_code_needs_no_extension(tmp_path):
    text = emit_c(programs.matmul("generic"))
    own = re.sub(r"#include <.*>", "", text)
    command = [*Toolchain("generic", "gcc").command.split(), "-std=c11", "-U__GNUC__", "-E", "-"]
    expanded = subprocess.run(command, input=own, capture_output=True, text=True, check=True).stdout
    assert "model_k_tile" in expanded
    assert not re.findall(r"\b__\w+", expanded)
