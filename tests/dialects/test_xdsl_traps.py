"""The faults of xDSL that Tenfold works around, each beside our own behaviour.

When an assertion on xDSL fails here, it has been mended upstream, and the workaround can go.
"""

import inspect

import numpy as np
import pytest
from xdsl.context import Context
from xdsl.dialects import arith, builtin, func, test
from xdsl.ir import Block, Region
from xdsl.ir.affine import AffineExpr
from xdsl.parser import Parser
from xdsl.utils.exceptions import VerifyException
from xdsl.utils.mlir_lexer import MLIRLexer

from tenfold.dialects import nn
from tenfold.dialects.nn.constants import Dense
from tenfold.dialects.nn.function import main_function
from tenfold.dialects.text import parse_module, verify_module
from tenfold.errors import ModelError
from tenfold.ir.declarative import describe
from tenfold.ir.syntax import read_all
from tenfold.shapes import dims

CHAIN = """func.func @main(%x: !nn.tensor<[n], f32>) -> !nn.tensor<[n], f32> {
  %a = nn.relu %x
  %b = nn.tanh %a
  func.return %b : !nn.tensor<[n], f32>
}"""

UPSTREAM_CHAIN = """func.func @main(%x: i32) -> i32 {
  %a = arith.addi %x, %x : i32
  %b = arith.addi %a, %a : i32
  func.return %b : i32
}"""


def upstream_parser(text):
    context = Context()
    for dialect in builtin.Builtin, func.Func, arith.Arith, test.Test:
        context.load_dialect(dialect)
    return Parser(context, text)


@pytest.mark.parametrize("values", [[-np.inf, 1], [np.nan, 1], [16777216.0, 1], [0.0, -0.0]])
def test_dense_floats(values):
    array = np.float32(values)
    theirs = builtin.DenseIntOrFPElementsAttr.from_list(
        builtin.TensorType(builtin.f32, [2]), values
    )
    read = upstream_parser(str(theirs)).parse_attribute()
    assert np.float32(read.get_values()).tobytes() != array.tobytes()
    assert read_all(str(Dense(array)), Dense.read).array.tobytes() == array.tobytes()


def swap_first_ops(module):
    block = main_function(module).body.block
    first, second, _ = block.ops
    first.detach()
    block.insert_op_after(first, second)
    return module


def test_verification_of_dominance():
    swap_first_ops(upstream_parser(UPSTREAM_CHAIN).parse_module()).verify()
    ours = swap_first_ops(parse_module(CHAIN))
    with pytest.raises(ModelError, match="not defined before this use"):
        verify_module(ours)
    with pytest.raises(VerifyException, match="not defined before this use"):
        ours.verify()


def test_subtraction_from_a_number():
    assert (5 - AffineExpr.dimension(0)).eval([2], []) == -3
    assert (5 - dims.symbol("n")).evaluate({"n": 2}) == 3


def test_locations_of_parsed_ops():
    theirs = main_function(upstream_parser(UPSTREAM_CHAIN).parse_module())
    assert isinstance(theirs.body.block.first_op.location, builtin.UnknownLoc)
    ours = main_function(parse_module(CHAIN, "chain.mlir"))
    assert describe(ours.body.block.first_op.location) == "chain.mlir:2:3"


def test_a_string_that_never_ends():
    assert r"""[^"\\\n\v\f]+|""" in inspect.getsource(MLIRLexer)  # Trying it would never end.
    with pytest.raises(ModelError, match="never ends"):
        parse_module('"' + "a" * 100)


def test_non_ascii_strings():
    printed = str(builtin.StringAttr("é"))
    assert isinstance(upstream_parser(printed).parse_attribute(), builtin.BytesAttr)
    ours = parse_module(f"builtin.module attributes {{text = {printed}}} {{}}")
    assert ours.attributes["text"] == builtin.StringAttr("é")


def test_names_from_models():
    value = test.TestOp(result_types=[nn.tensor([])]).results[0]
    with pytest.raises(ValueError, match="name"):
        value.name_hint = "/encoder/layer.0/Add:0"


def test_equivalence_of_regions():
    """xDSL's cse rests on it, so ours compares the types inside regions itself."""
    types = builtin.i32, builtin.i64
    first, second = (Region(Block([test.TestOp(result_types=[type_])])) for type_ in types)
    assert first.is_structurally_equivalent(second)
