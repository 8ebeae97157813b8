"""Checks and hypothesis strategies for the author of an op or a pass. It needs hypothesis.

    def test_mish():
        check_op(Mish, "[n, 5], f32")

    @given(tensor_types())
    def test_mish_of_any_shape(type_):
        check_op(Mish, type_, engines=["loop"])

    def test_my_pass():
        check_pass(MyPass(), Path("model.onnx"))

Each check draws inputs of several sizes, unless it is given some.
"""

from tenfold.testing.checks import check_engines, check_op, check_pass, module_of
from tenfold.testing.closeness import assert_close
from tenfold.testing.strategies import inputs, shapes, tensor_types

__all__ = [
    "assert_close",
    "check_engines",
    "check_op",
    "check_pass",
    "inputs",
    "module_of",
    "shapes",
    "tensor_types",
]
