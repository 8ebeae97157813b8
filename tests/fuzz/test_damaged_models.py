"""A damaged ONNX model is refused with an error, or optimizes to valid IR."""

import random
from collections import Counter
from contextlib import suppress

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import tenfold
from tenfold.dialects import text
from tenfold.frontend.sources import load_module
from tenfold.transforms.optimize import Optimize
from tests.fuzz.graph import model_of
from tests.fuzz.trial import Trial

ODD = 0, 1, -1, 2, 5, -7, 2**31, 2**63 - 1, -(2**63)
OP_TYPES = sorted(schema.name for schema in onnx.defs.get_all_schemas())


def change_a_list(numbers, source):
    place = source.randrange(len(numbers) + 1)
    numbers[place : place + source.randrange(2)] = source.choices(ODD, k=source.randrange(2))


def an_attribute(graph, source):
    attribute = source.choice([a for node in graph.node for a in node.attribute])
    if attribute.type == attribute.INTS:
        change_a_list(numbers := list(attribute.ints), source)
        attribute.ints[:] = numbers
    else:
        attribute.i, attribute.f, attribute.s = (number := source.choice(ODD)), number, b"\xff"
        attribute.type = source.choice([attribute.type, attribute.type, attribute.INT])


def a_constant(graph, source):
    tensor = source.choice([t for t in graph.initializer if t.data_type == t.INT64])
    change_a_list(numbers := numpy_helper.to_array(tensor).ravel().tolist(), source)
    tensor.CopyFrom(numpy_helper.from_array(np.array(numbers, np.int64), tensor.name))


def an_operand(graph, source):
    names = [name for node in graph.node for name in (*node.input, *node.output)]
    inputs = source.choice(graph.node).input
    inputs[source.randrange(len(inputs))] = source.choice(["", *names])


def an_op_type(graph, source):
    source.choice(graph.node).op_type = source.choice(OP_TYPES)


def a_tensor_header(graph, source):
    tensor = source.choice(graph.initializer)
    if source.randrange(2):
        tensor.data_type = source.randrange(30)
    else:
        tensor.dims.append(source.choice(ODD))


def damaged(model, source):
    copy = onnx.ModelProto.FromString(model.SerializeToString())
    damage = source.choice(
        [an_attribute, a_constant, an_operand, an_op_type, a_tensor_header, None]
    )
    if damage:
        with suppress(IndexError):  # The graph has no such part.
            damage(copy.graph, source)
    data = bytearray(copy.SerializeToString())
    if not damage:
        data[source.randrange(min(len(data), 2000))] = source.randrange(256)
    return data


def outcome_of(source):
    try:
        module = load_module(source)
        text.verify_module(module)
        Optimize().apply(text.new_context(), module)
    except tenfold.Error as error:
        assert error.message
        return "refused"
    text.verify_module(module)
    return "valid"


@pytest.mark.parametrize("seeds", [range(6), pytest.param(range(6, 100), marks=pytest.mark.slow)])
def test_damaged_models(seeds, tmp_path):
    outcomes = Counter()
    for seed in seeds:
        model, source = model_of([Trial.of_seed(seed).graph]), random.Random(seed)
        for number in range(10):
            (path := tmp_path / f"{seed}-{number}.onnx").write_bytes(damaged(model, source))
            outcomes[outcome_of(path)] += 1
    assert outcomes["refused"] > len(seeds) < outcomes["valid"]


@pytest.mark.parametrize("count", range(4))
def test_every_op_with_any_number_of_inputs(count):
    x = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, [2, 3, 4])
    y = helper.make_empty_tensor_value_info("y")
    outcomes = set()
    for op_type in OP_TYPES:
        node = helper.make_node(op_type, ["x"] * count, ["y"])
        graph = helper.make_graph([node], op_type, [x], [y])
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)])
        outcomes.add(outcome_of(model))
    assert outcomes == {"refused", "valid"}
