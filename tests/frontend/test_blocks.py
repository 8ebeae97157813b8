"""Weights of 4 and 8 bits in blocks, against onnxruntime."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import tenfold
from tenfold.dialects import nn
from tenfold.errors import ModelError, UnsupportedError
from tenfold.frontend.sources import load_module
from tests.frontend.nodes import INT4, UINT4, Draw, compare, expected, graph, node, optimized


def matmul(bits=4, block=16, zeros=None, dtype=np.float32, rows=(2, 3), fed=("x",), **attributes):
    draw, depth, width = Draw(), 40, 6
    blocks = -(-depth // block)
    arrays = {
        "x": draw(*rows, depth, dtype=dtype),
        "w": draw(width, blocks, block * bits // 8, dtype=np.uint8),
        "scales": draw(width * blocks, dtype=dtype),
        "zeros": {
            None: None,
            "packed": draw(width * -(-blocks * bits // 8), dtype=np.uint8),
            "float": draw(width, blocks, dtype=dtype) + 8,
        }[zeros],
        "g_idx": None,
        "bias": draw(width, dtype=dtype) if zeros else None,
    }
    sizes = {"K": depth, "N": width, "bits": bits, "block_size": block}
    return node("MatMulNBits", arrays, fed=fed, **sizes | attributes)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"block": 128, "rows": ()},
        {"zeros": "packed"},
        {"zeros": "packed", "block": 32, "fed": ("x", "w", "scales", "zeros")},
        {"zeros": "float"},
        {"zeros": "packed", "bits": 8},
        {"bits": 8, "block": 64},
        {"zeros": "packed", "dtype": np.float16},
    ],
    ids=str,
)
def test_matmul(options):
    compare(*matmul(**options))


@pytest.mark.parametrize(("level", "int8_products"), [(0, False), (4, True)])
def test_a_weight_stays_packed(level, int8_products):
    module = optimized(matmul(zeros="packed", accuracy_level=level)[0])
    ops = [op for op in module.walk() if isinstance(op, nn.Op) and op.operands]
    assert [op.name for op in ops] == ["nn.dequantize_blocks", "nn.transpose", "nn.matmul"]
    assert ops[0].int8_products == int8_products


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"bits": 3}, UnsupportedError, "with bits = 3"),
        ({"weight_prepacked": 1}, UnsupportedError, "with weight_prepacked"),
        ({"novel": 1}, UnsupportedError, "'novel'"),
        ({"K": 100}, ModelError, "cannot reshape"),
        ({"block_size": "16"}, ModelError, "'block_size' must be of type int"),
    ],
)
def test_matmul_refusals(options, error, message):
    with pytest.raises(error, match=message):
        load_module(matmul(**options)[0])


@pytest.mark.parametrize("zeros", [False, True])
@pytest.mark.parametrize(
    ("dtype", "bits", "shape", "gathered", "blocked"),
    [
        (np.uint8, 4, (5, 24), 0, 1),
        (np.uint8, 4, (5, 2, 16), 0, 2),
        (np.uint8, 4, (5, 20), 0, 1),
        (np.uint8, 8, (5, 40), 0, -1),
        (INT4, 4, (5, 37), 0, 1),
        (UINT4, 4, (37, 5), 1, 0),
        (INT4, 4, (3, 20, 5), -1, 1),
        (UINT4, 4, (5, 20, 3), 0, 1),
        (INT4, 4, (20, 3), 0, 0),
    ],
)
def test_gather(dtype, bits, shape, gathered, blocked, zeros):
    draw, blocks = Draw(), list(shape)
    packing = 8 // bits if dtype == np.uint8 else 1
    blocks[blocked] = -(-shape[blocked] * packing // 16)
    arrays = {
        "data": draw(*shape, dtype=dtype),
        "ids": np.array([[4, 0, -1], [2, 2, 1]]),
        "scales": draw(*blocks),
        "zeros": draw(*blocks[:-1], -(-blocks[-1] // packing), dtype=dtype) if zeros else None,
    }
    axes = {"gather_axis": gathered, "quantize_axis": blocked}
    proto, feeds = node(
        "GatherBlockQuantized", arrays, fed=["ids"], bits=bits, block_size=16, **axes
    )
    compare(proto, feeds)
    (op,) = (op for op in optimized(proto).walk() if isinstance(op, nn.DequantizeBlocks))
    assert isinstance(op.data.owner, nn.Gather) or gathered == blocked


def dequantize(dtype, shape, axis, block, zeros, fed=()):
    draw = Draw()
    if block:
        scales = [
            -(-size // block) if i == axis % len(shape) else size for i, size in enumerate(shape)
        ]
    else:
        scales = [] if axis is None else [shape[axis]]
    arrays = {
        "x": draw(*shape, dtype=dtype),
        "scale": draw(*scales),
        "zero": draw(*scales, dtype=dtype) if zeros else None,
    }
    return node("DequantizeLinear", arrays, fed=fed, domain="", axis=axis, block_size=block)


@pytest.mark.parametrize("zeros", [False, True])
@pytest.mark.parametrize("dtype", [INT4, UINT4, np.int8, np.uint8], ids=str)
@pytest.mark.parametrize(
    ("shape", "axis", "block"),
    [((37, 5), 0, 16), ((3, 7), -1, 3), ((2, 9, 5), 1, 4), ((37, 5), 1, 0), ((37, 5), None, 0)],
)
def test_dequantize(dtype, shape, axis, block, zeros):
    compare(*dequantize(dtype, shape, axis, block, zeros))


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_blocks_that_are_inputs_are_packed_by_the_run(dtype):
    compare(*dequantize(dtype, (7, 3), 0, 3, True, ("x", "scale", "zero")), engine="loop")


@pytest.mark.parametrize("external", [False, True])
def test_nibbles_in_a_file(tmp_path, external):
    proto, feeds = dequantize(INT4, (67, 33), 0, 32, True)
    wanted = expected(proto, feeds)
    onnx.save(proto, tmp_path / "model.onnx", save_as_external_data=external)
    compare(tmp_path / "model.onnx", feeds, wanted)


@pytest.mark.parametrize("dtype", [INT4, UINT4], ids=str)
@pytest.mark.parametrize("by_zero_point", [False, True])
def test_quantizing_saturates_to_4_bits(dtype, by_zero_point):
    draw = Draw()
    arrays = {"x": draw(3, 8) * 9, "scale": abs(draw(3, 2)), "zero": draw(3, 2, dtype=dtype)}
    given = ["scale", "zero"] if by_zero_point else ["scale"]
    typed = {} if by_zero_point else {"output_dtype": helper.np_dtype_to_tensor_dtype(dtype)}
    nodes = [
        helper.make_node("QuantizeLinear", ["x", *given], ["q"], block_size=4, **typed),
        helper.make_node("DequantizeLinear", ["q", *given], ["y"], block_size=4),
    ]
    compare(*graph(nodes, arrays, ["y"], ["x"]), engine="loop")


def test_4_bits_are_rearranged_and_widened():
    x = Draw()(9, 9, dtype=INT4)
    nodes = [
        helper.make_node("Transpose", ["x"], ["t"]),
        helper.make_node("Cast", ["t"], ["y"], to=TensorProto.INT8),
    ]
    compare(*graph(nodes, {"x": x}, ["y"], []), [x.T.astype(np.int8)])


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "message"),
    [
        ("Add", "qq", {}, "Add is not supported on int4"),
        ("Identity", "q", {}, "output of a graph cannot be int4"),
        ("Cast", "x", {"to": TensorProto.UINT4}, "into int4"),
        ("CastLike", "xq", {}, "into int4"),
    ],
)
def test_other_uses_of_4_bits_are_refused(op, inputs, attributes, message):
    arrays = {"x": Draw()(3), "q": Draw()(3, dtype=INT4)}
    proto, _ = graph([helper.make_node(op, list(inputs), ["y"], **attributes)], arrays, "y", "x")
    with pytest.raises(UnsupportedError, match=message):
        tenfold.compile(proto, engine="reference")
