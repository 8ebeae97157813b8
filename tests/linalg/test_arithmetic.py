"""Every primitive and every cast, on the values where `arith` and Tenfold could part."""

import numpy as np
import pytest
from xdsl.ir import Block

from tenfold.dialects import nn
from tenfold.dialects.nn.function import new_module
from tenfold.dialects.nn.op import arguments
from tenfold.interpreters import reference
from tenfold.ir import dtypes
from tenfold.shapes import dims
from tenfold.shapes.facts import Facts
from tests.linalg.upstream import check_export, with_iree, with_mlir

pytestmark = pytest.mark.slow

EXACT = [
    nn.Add, nn.Sub, nn.Mul, nn.Max, nn.Min, nn.Equal, nn.Less, nn.LessEqual, nn.And, nn.Or, nn.Xor,
    nn.ShiftLeft, nn.ShiftRight, nn.Neg, nn.Abs, nn.Not, nn.Relu, nn.IsNaN, nn.Floor, nn.Ceil,
    nn.Round,
]  # fmt: skip
FUNCTIONS = [
    nn.Sqrt, nn.Exp, nn.Expm1, nn.Log, nn.Log1p, nn.Erf, nn.Sigmoid, nn.Sin, nn.Cos, nn.Tan, nn.Asin,
    nn.Acos, nn.Atan, nn.Sinh, nn.Cosh, nn.Tanh, nn.Asinh, nn.Acosh, nn.Atanh, nn.Pow, nn.Softplus,
]  # fmt: skip


def extremes(dtype):
    if dtype == dtypes.BOOL:
        return np.array([False, True])
    if dtypes.is_float(dtype):
        sizes = [0, 0.5, 1, 1.5, 2.5, 127.5, 128, 255.9, 256, 2**15, 2**31, 2**32, 2**63, 2**64]
        with np.errstate(over="ignore"):
            return np.array([*sizes, *(-x for x in sizes), np.inf, -np.inf, np.nan], float).astype(
                dtype
            )
    low, high = dtypes.limits(dtype)
    bits = 8 * dtype.itemsize
    near = [low, low + 1, -7, -1, 0, 1, 2, 7, bits - 1, bits, high // 2 + 1, high - 1, high]
    return np.array([x for x in near if x >= low], dtype)


def compare(compiler, dtype, build, rtol=0.0):
    """Runs the ops that `build` yields on every pair of extremes. The third input has no 0."""
    block = Block(arg_types=[nn.tensor([dims.symbol("n")], dtype)] * 3)
    b = nn.Builder(block, Facts())
    ops = [b.insert(op) for op in build(*arguments(block))]
    module = new_module(block, [op.result for op in ops], (), ())
    x, y = (side.ravel() for side in np.meshgrid(extremes(dtype), extremes(dtype)))
    inputs = [x, y, np.where(y == 0, np.ones_like(y), y)]
    results = zip(ops, compiler(module)(inputs), reference.run(module, inputs), strict=True)
    for op, found, wanted in results:
        assert found.dtype == wanted.dtype
        if dtypes.is_float(wanted.dtype):
            found, wanted = found.astype(dtypes.F64), wanted.astype(dtypes.F64)
            np.testing.assert_allclose(found, wanted, rtol, rtol * 1e-30, err_msg=str(op))
        else:
            np.testing.assert_array_equal(found, wanted, str(op))


def applied(kinds, x, y):
    kind = "f" if dtypes.is_float(x.type.dtype) else x.type.dtype.kind
    return [op(x, y) if issubclass(op, nn.Binary) else op(x) for op in kinds if kind in op.kinds]


@pytest.mark.parametrize("name", dtypes.BY_NAME)
def test_exact_ops_and_casts(name):
    def build(x, y, divisor):
        yield from applied(EXACT, x, y)
        yield from applied([nn.Div, nn.Rem], x, divisor)
        yield from (nn.Cast(x, to) for to in dtypes.NAMES)

    compare(with_mlir, dtypes.BY_NAME[name], build)


@pytest.mark.parametrize("name", ["i1", "i8", "ui8", "ui32", "i64", "f16", "f32"])
def test_iree_agrees_and_keeps_unsigned_types(name):
    def build(x, y, divisor):
        yield from applied(EXACT, x, y)
        if name != "f16":  # Some quotients are subnormal, and IREE flushes those.
            yield from applied([nn.Div], x, divisor)
        yield from (nn.Cast(x, to) for to in dtypes.NAMES if to != dtypes.BF16)

    compare(with_iree, dtypes.BY_NAME[name], build)


@pytest.mark.parametrize("name", ["f32", "f64"])
def test_functions(name):
    compare(with_mlir, dtypes.BY_NAME[name], lambda x, y, _: applied(FUNCTIONS, x, y), 1e-6)


def test_iree_takes_powers_of_negative_numbers():
    block = Block(arg_types=[nn.tensor([dims.symbol("n")])] * 2)
    power = nn.Builder(block, Facts())(nn.Pow(*arguments(block)))
    values = np.array([0, 0.5, 1, 3, 4, np.inf, np.nan], dtypes.F32)
    inputs = [side.ravel() for side in np.meshgrid(*[np.concatenate([values, -values])] * 2)]
    check_export(with_iree, new_module(block, [power], (), ()), [inputs])


@pytest.mark.parametrize("rows", [2, 70], ids=["listed", "hexadecimal"])
def test_constants_keep_their_bits(rows):
    b = nn.Builder(block := Block(), Facts())
    arrays = [np.tile(extremes(dtype), (rows, 1)).T for dtype in dtypes.NAMES]
    arrays.append(np.tile(np.array([0.0, -0.0, 1e-45], dtypes.F32), rows))
    module = new_module(block, [b.constant(array) for array in arrays], (), ())
    for found, wanted in zip(with_mlir(module)([]), arrays, strict=True):
        assert (found.shape, found.tobytes()) == (wanted.shape, wanted.tobytes()), wanted.dtype
