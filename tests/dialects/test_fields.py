"""What an op's author may call a field, and what a user may attach to an op."""

import io

import numpy as np
import pytest
from xdsl.dialects.builtin import StringAttr
from xdsl.printer import Printer

import tenfold
from tenfold.dialects import nn, text
from tenfold.dialects.roundtrip import expect_same_ir
from tenfold.errors import ModelError, UnsupportedError
from tenfold.testing import check_op, module_of
from tenfold.transforms.optimize import Optimize


def op_class(base, annotations, **members):
    return type("Mine", (base,), {"name": "test.mine", "__annotations__": annotations, **members})


@pytest.mark.parametrize("field", ["sources", "inputs", "self", "cls", "bias", "window"])
def test_no_pass_goes_by_the_name_of_an_operand(field):
    kind = op_class(
        nn.Elementwise,
        {"first": nn.Value, field: tuple[nn.Value, ...]},
        evaluate=lambda op, run: sum(run[x] for x in op.tensors),
        element=lambda op, b, index: sum(op.loads(b, index)),
    )
    check_op(lambda x, *rest: kind(x, rest).replace(), *["[n], f32"] * 3, engines=["loop"])


@pytest.mark.parametrize(
    ("base", "field"),
    [
        *((nn.Op, name) for name in ["dims", "result", "fields", "segments", "pure", "parent"]),
        (nn.Unary, "scalar"),
        (nn.Spatial, "split"),
    ],
)
def test_a_name_that_the_base_uses_is_refused(base, field):
    with pytest.raises(TypeError, match=f"Mine.{field}: .* already uses this name"):
        op_class(base, {field: int})


def test_a_subclass_gives_a_new_default():
    kind = op_class(nn.Softmax, {}, axis=1)
    x = module_of(nn.Neg, "[2, 3], f32").body.block.first_op.body.block.args[0]
    assert (kind(x).axis, kind(x, 0).axis) == (1, 0)


@pytest.mark.parametrize("dtype", ["f32", "i64"])
def test_two_results_need_more_than_element(dtype):
    members = {
        "infer_types": lambda op, facts: [op.input.type] * 2,
        "evaluate": lambda op, run: [run[op.input], -run[op.input]],
        "element": lambda op, b, index: b.load(op.input, index),
    }
    module = module_of(op_class(nn.Op, {"input": nn.Value}, **members), f"[3], {dtype}")
    with pytest.raises(UnsupportedError, match="has 2 results, and 'element' can give only one"):
        tenfold.compile(module, engine="loop")
    members["decompose"] = lambda op, b: [op.input, b(nn.Neg(op.input))]
    check_op(op_class(nn.Op, {"input": nn.Value}, **members), f"[3], {dtype}", engines=["loop"])


MARKED = """func.func @main(%x: !nn.tensor<[1, 2, n], f32>) -> !nn.tensor<[1, 2, n], f32> {
  %a = nn.pool %x {kind = max, my.device = "npu", window = <kernel = [1]>}
  %b = nn.relu %a {my.flag, "odd name" = [1 : i32, {a = "é"}]}
  %c = nn.relu %a
  %d = nn.add %b, %c
  func.return %d : !nn.tensor<[1, 2, n], f32>
}"""


def expect_roundtrip(module):
    for generic in False, True:
        expect_same_ir(module, text.parse_module(text.print_module(module, generic)), "text")


def test_attributes_survive_printing_and_passes():
    expect_roundtrip(module := text.parse_module(MARKED))
    Optimize().apply(text.new_context(), module)
    printed = text.print_module(module)
    assert 'layout = nhwc, my.device = "npu"}' in printed
    assert '{my.flag, "odd name" = [1 : i32, {' in printed
    assert printed.count("nn.relu") == 2


def test_parameters_that_are_printed_as_attributes_read_back():
    stream, module = io.StringIO(), text.parse_module(MARKED)
    Printer(stream, print_generic_format=True, print_properties_as_attributes=True).print_op(module)
    expect_same_ir(module, text.parse_module(stream.getvalue()), "text")


def test_every_op_of_both_dialects_keeps_an_attribute():
    module = tenfold.compile(text.parse_module(MARKED), engine="loop")._engines.last()._module
    for op in module.walk():
        op.attributes["my.device"] = StringAttr("npu")
    expect_roundtrip(module)
    outputs = tenfold.compile(text.parse_module(text.print_module(module)), engine="loop")
    assert outputs.run(None, {"x": np.float32([[[1], [-1]]])})[0].tolist() == [[[2], [0]]]


@pytest.mark.parametrize(
    ("printed", "lost"),
    [("{0}, {1} {{by = 2}}", "attribute 'my.note'"), ("{1}, {0} {{my.note}}", "operands")],
)
def test_a_printer_that_loses_something_is_caught(printed, lost):
    def careless(op, printer):
        printer.print_string(" " + printed.format("%x", "%y"))

    op_class(nn.Sub, {"by": int}, by=1, print=careless)
    module = text.parse_module("""
        func.func @main(%x: !nn.tensor<[], f32>, %y: !nn.tensor<[], f32>) {
          %z = test.mine %x, %y {by = 2, my.note}
          func.return
        }""")
    with pytest.raises(ModelError, match=f"test.mine reads back as other IR.*{lost}"):
        expect_roundtrip(module)


@pytest.mark.parametrize("braces", ["{axsi = 1}", '{"axis" = 1}', "{a.b, a.b}", "{a.b = }"])
def test_a_slip_is_not_taken_for_an_attribute(braces):
    with pytest.raises(ModelError, match="<text>:4:"):
        text.parse_module(MARKED.replace("nn.relu %a\n", f"nn.softmax %a {braces}\n"))
