"""IR text: ordinary files simply work, and damaged ones get an error, never a crash."""

import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from xdsl.ir import Block

from tenfold.dialects import nn
from tenfold.dialects.nn.constants import Stored
from tenfold.dialects.nn.function import input_names, main_function, new_module, output_names
from tenfold.dialects.nn.op import OPS
from tenfold.dialects.text import decode, parse_module, print_module, verify_module
from tenfold.errors import ModelError
from tenfold.ir.syntax import Reader, TextError, read_all
from tenfold.shapes import dims
from tenfold.shapes.facts import Facts, at_least

FILECHECK = Path(__file__).parents[2] / "filecheck" / "dialects"
TOKEN = re.compile(r"[%!#@]?[\w.]+|\s+|.")

MODULE = """// A comment in Ελληνικά.
func.func @main(%x: !nn.tensor<["größe"], f32> {nn.name = "入力"}) -> !nn.tensor<["größe"], f32> {
  nn.guard "größe" >= 1 {reason = "non è vuoto"}
  %y = nn.relu %x
  func.return %y : !nn.tensor<["größe"], f32>
}
"""


def parts(folder):
    texts = [path.read_text("utf-8") for path in sorted(folder.rglob("*.mlir"))]
    return [part for text in texts for part in text.split("// -----")]


def valid_samples():
    """Each op of the FileCheck tests, in a function of its own."""
    samples = []
    for part in parts(FILECHECK):
        if "expected-error" not in part:
            text = re.sub(r"(?m)^ *//.*\n", "", part)
            for function in re.findall(r"(?ms)^func\.func.*?^}", text) or [text]:
                head, *lines = function.strip().splitlines()
                if head.startswith("func.func") and "\n    " not in function:
                    samples += [f"{head}\n{line}\n  func.return\n}}" for line in lines[:-2]]
                else:
                    samples.append(function)
    return samples


SAMPLES = valid_samples()
WORDS = sorted({token for sample in SAMPLES for token in TOKEN.findall(sample)})
WORDS += ["", "-1", "9" * 30, "9" * 5000, "1e999", "\0", "\\", '"', "é", "²"]


def reprinted(text):
    verify_module(module := parse_module(text))
    return print_module(module)


def test_every_op_has_a_round_trip_test():
    valid = "".join(part for part in parts(FILECHECK / "nn") if "expected-error" not in part)
    ours = {name for name, kind in OPS.items() if kind.__module__.startswith("tenfold.dialects")}
    assert ours - set(re.findall(r"nn\.\w+", valid)) == set()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_ordinary_files(encoding, newline):
    printed = reprinted(decode(MODULE.replace("\n", newline).encode(encoding), "file"))
    assert printed == reprinted(MODULE) == reprinted(printed)
    assert input_names(main_function(parse_module(printed))) == ["入力"]
    assert '"größe" >= 1 {reason = "non è vuoto"}' in printed


@settings(max_examples=40)
@given(st.text(min_size=1), st.booleans())
@example('\r\b\f\0\\"é\u2028/', False)
@example('\r\b\f\0\\"é\u2028/', True)
def test_any_name_survives_printing(name, generic):
    block = Block(arg_types=[nn.tensor([dims.symbol(name)])])
    b = nn.Builder(block, Facts())
    b.require(at_least(dims.symbol(name), 1), name)
    weight = b(nn.Weight(Stored(name, (1,), np.dtype(np.float32))))
    printed = print_module(new_module(block, [weight], [name], [name]), generic)
    function = main_function(module := parse_module(decode(printed.encode(), "file")))
    assert input_names(function) == output_names(function) == [name]
    assert print_module(module, generic) == printed


def test_other_encodings_are_refused():
    with pytest.raises(ModelError, match="file: this is not UTF-8"):
        decode(MODULE.encode("utf-16"), "file")


@pytest.mark.parametrize(
    "text",
    [
        "builtin.module {" * 5000,
        MODULE.replace(">= 1", ">= " + "(" * 5000),
        MODULE.replace(">= 1", ">= " + "-" * 5000),
    ],
    ids=["regions", "brackets", "signs"],
)
def test_deep_nesting(text):
    with pytest.raises(ModelError, match="nested"):
        parse_module(text)


@st.composite
def damaged_texts(draw):
    random = draw(st.randoms(use_true_random=True))
    tokens = TOKEN.findall(random.choice(SAMPLES))
    for _ in range(random.choice([1, 1, 2])):
        place = random.randrange(len(tokens))
        alike = [w for w in WORDS if w[:1].isdigit() == tokens[place][:1].isdigit()]
        tokens[place] = random.choice(random.choice([WORDS, tokens, alike]))
    return "".join(tokens[: random.randrange(len(tokens) * 20)])


@settings(max_examples=400)
@given(damaged_texts())
def test_damaged_text_is_refused_or_reads_back(text):
    try:
        printed = reprinted(text)
    except ModelError as error:
        assert error.message
    else:
        assert reprinted(printed) == printed


DIM_WORDS = 'n "é" 0 1 7 + - * ( ) , mod floordiv min( max( broadcast( scale( 0.7 1e-60 inf nan "'


@settings(max_examples=500)
@given(st.lists(st.sampled_from(DIM_WORDS.split()), max_size=7).map(" ".join) | st.text())
def test_any_dim_text_is_refused_or_reads_back(text):
    try:
        size = read_all(text, Reader.dim)
    except TextError as error:
        assert 0 <= error.position <= len(text)
    else:
        assert read_all(str(size), Reader.dim) == size
