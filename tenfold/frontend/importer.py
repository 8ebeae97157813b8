"""Translates an ONNX model into the nn dialect, node by node, and optimises nothing.

A node becomes what its converter builds, or else its body: a local function's, or the one that the
ONNX standard gives the op.
"""

from __future__ import annotations

import re
from collections import ChainMap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto
from xdsl.dialects.builtin import ModuleOp, NameLoc, NoneAttr, StringAttr
from xdsl.ir import Block

from tenfold.dialects import nn
from tenfold.dialects.nn import Value
from tenfold.dialects.nn.function import new_module
from tenfold.dialects.nn.op import arguments
from tenfold.errors import Error, InputError, ModelError, UnsupportedError
from tenfold.frontend.builder import NodeBuilder, Translation
from tenfold.frontend.four_bits import follow_4_bits
from tenfold.frontend.graphs import domain_of, functions_of, in_order, label, opsets_of
from tenfold.frontend.registry import OnnxValue, TensorSequence, find_converter
from tenfold.frontend.schemas import NEWEST_OPSET, find_schema
from tenfold.frontend.specialization import expect_dims
from tenfold.frontend.supported import DEEPEST_NESTING, expect_supported
from tenfold.ir.declarative import describe
from tenfold.ir.dtypes import Array
from tenfold.ir.weights import WeightStore
from tenfold.ir.weights.onnx_file import (
    AnyTensor,
    ModelFile,
    element_type,
    initializers,
)
from tenfold.shapes import dims
from tenfold.shapes.facts import Facts, equal


def import_model(file: ModelFile, sizes: Mapping[str, int], fixed: Mapping[str, Array]) -> ModuleOp:
    try:
        return _Importer(file).module(sizes, fixed)
    except Error as error:
        if file.path and error.place != str(file.path):
            error.place = ", ".join(filter(None, [str(file.path), error.place]))
        raise


@dataclass(frozen=True)
class _Scope:
    """What names mean in a graph or a function. An initializer becomes an op on first use."""

    values: ChainMap[str, OnnxValue | AnyTensor]
    opsets: Mapping[str, int]
    attributes: Mapping[str, AttributeProto]
    homes: Mapping[str, _Scope]
    """For each attribute that a caller gave, the scope in which it was written."""
    caller: str = ""
    """In a function's body: the name of the node that calls it, which errors then name."""
    depth: int = 0

    def deeper(self, **changes: Any) -> _Scope:
        if self.depth >= DEEPEST_NESTING:
            raise UnsupportedError(f"functions and graphs nest more than {DEEPEST_NESTING} deep")
        return replace(self, depth=self.depth + 1, **changes)


class _Importer:
    def __init__(self, file: ModelFile) -> None:
        self.model = file.model
        self.translation = Translation(file, nn.Contents(WeightStore(file.path, *file.entries())))
        self.functions = functions_of(self.model)

    def module(self, sizes: Mapping[str, int], fixed: Mapping[str, Array]) -> ModuleOp:
        graph, opsets = self.model.graph, opsets_of(self.model)
        expect_supported(self.model)
        if not graph.output:
            raise ModelError("the model has no outputs")
        # Protobuf gives bytes for a name that is not UTF-8. Only these names must be text.
        if not all(type(port.name) is str for port in (*graph.input, *graph.output)):
            raise ModelError("the name of an input or an output is not UTF-8")
        constants = dict(initializers(graph))
        inputs = {x.name: x for x in graph.input if x.name not in constants}
        types = self._input_types(list(inputs.values()), sizes)
        block = Block(arg_types=types)
        self.translation.inputs = dict(zip(arguments(block), inputs, strict=True))
        self.translation.fixed = list(fixed)
        b = NodeBuilder(self.translation, block, Facts())
        self.translation.seed = b(nn.Seed())
        values: dict[str, OnnxValue | AnyTensor] = {}
        for value, name in self.translation.inputs.items():
            value.name_hint = _name_hint(name)
            values[name] = _fix_input(b, value, name, fixed[name]) if name in fixed else value
        items = self._graph(b, graph, _Scope(ChainMap(values), opsets, {}, {}))
        if any(isinstance(item, TensorSequence) for item in items):
            raise UnsupportedError("a sequence cannot be an output of the model")
        outputs = b.tensors(items)
        store = self.translation.contents.weights
        names = [output.name for output in graph.output]
        module = new_module(block, outputs, list(inputs), names, store)
        for op in list(block.walk()):
            if isinstance(op, nn.Constant | nn.Weight | nn.Seed) and op.result.first_use is None:
                op.detach()
        return module

    def _input_types(
        self, inputs: Sequence[onnx.ValueInfoProto], sizes: Mapping[str, int]
    ) -> list[nn.TensorType]:
        symbols = self.translation.symbols
        symbols.update(size.dim_param for x in inputs for size in x.type.tensor_type.shape.dim)
        types: list[nn.TensorType] = []
        for x in inputs:
            if not x.type.tensor_type.HasField("shape"):
                raise UnsupportedError(f"input '{x.name}' must be a tensor of a known rank")
            shape: list[dims.DimLike] = []
            for axis, size in enumerate(x.type.tensor_type.shape.dim):
                if size.HasField("dim_value") and size.dim_value >= 0:
                    shape.append(size.dim_value)
                elif re.fullmatch(r"|\?|-\d+", str(size.dim_param)):
                    shape.append(
                        self.translation.fresh_symbol(f"{_name_hint(x.name) or 'dim'}_{axis}")
                    )
                else:
                    shape.append(dims.symbol(str(size.dim_param)))
            types.append(nn.tensor(shape, element_type(x.type.tensor_type.elem_type)))
            dims.expect_possible(types[-1].shape)
        expect_dims(sizes, {name for type_ in types for size in type_.shape for name in size.names})
        return [type_.map_dims(lambda size: size.substitute(sizes)) for type_ in types]

    def _graph(self, b: NodeBuilder, graph: GraphProto, scope: _Scope) -> list[OnnxValue]:
        for name, tensor in initializers(graph):
            scope.values.maps[0].setdefault(name, tensor)  # For an input it is only a default.
        for node in in_order(graph.node):
            self._node(b, node, scope)
        values = [self._value(b, output.name, scope) for output in graph.output]
        if None in values:
            raise ModelError("an output of the graph has no value")
        if any(map(b.is_4_bit, values)):
            raise UnsupportedError("an output of a graph cannot be int4 or uint4")
        return values

    def _value(self, b: NodeBuilder, name: str, scope: _Scope) -> OnnxValue:
        if not name:
            return None
        if name not in scope.values:
            raise ModelError(f"'{name}' is not defined")
        value = scope.values[name]
        if isinstance(value, AnyTensor):
            value = scope.values[name] = b.stored(value)
            value.name_hint = _name_hint(name)
        return value

    def _node(self, outer: NodeBuilder, node: NodeProto, scope: _Scope) -> None:
        name = scope.caller or label(node)
        b = NodeBuilder(
            self.translation, outer.block, outer.facts, NameLoc(StringAttr(name), NoneAttr())
        )
        b.op_type, b.wanted = node.op_type, [bool(output) for output in node.output]
        try:
            results = self._convert(b, node, scope, name)
            for position, output in enumerate(node.output):
                value = results[position] if position < len(results) else None
                if output and value is None:
                    raise UnsupportedError(f"output {position} of {node.op_type} is not supported")
                if output and value is not None:
                    scope.values[output] = value
                    if not (isinstance(value, TensorSequence) or value.name_hint or scope.caller):
                        value.name_hint = _name_hint(output)
        except Error as error:
            error.place = error.place or describe(b.location)
            raise
        except (ValueError, IndexError, ArithmeticError) as error:
            message = f"the inputs or attributes do not suit {node.op_type}"
            raise ModelError(message, describe(b.location), [str(error)]) from error

    def _convert(
        self, b: NodeBuilder, node: NodeProto, scope: _Scope, name: str
    ) -> Sequence[OnnxValue]:
        domain = domain_of(node.domain)
        b.opset = scope.opsets.get(domain, 1)
        inputs = [self._value(b, name, scope) for name in node.input]
        while inputs and inputs[-1] is None:
            inputs.pop()
        attributes = {
            attribute.name: scope.attributes[reference] if reference else attribute
            for attribute in node.attribute
            if not (reference := attribute.ref_attr_name) or reference in scope.attributes
        }
        homes = {each.name: scope.homes.get(each.ref_attr_name, scope) for each in node.attribute}
        if (function := self.functions.get((domain, node.op_type, node.overload))) is not None:
            defaults = {attribute.name: attribute for attribute in function.attribute_proto}
            homes = {key: homes[key] for key in attributes}
            return self._call(b, function, inputs, defaults | attributes, scope, name, homes)
        # An op that is newer than the model's opset is checked all the same.
        schema = find_schema(domain, node.op_type, b.opset)
        if schema := schema or find_schema(domain, node.op_type, NEWEST_OPSET):
            schema.check(node, attributes)
        for position, value in enumerate(inputs):
            kind = "sequence" if isinstance(value, TensorSequence) else "tensor"
            if value is not None and kind not in (schema.kinds(position) if schema else ["tensor"]):
                b.refuse(f"on a {kind}")

        def standard_body() -> Sequence[OnnxValue]:
            if not schema or not schema.has_body:
                raise UnsupportedError(f"unsupported ops: {node.op_type}")
            padded = inputs + [None] * (len(node.input) - len(inputs))
            # The body is many ops, and halves would round, or overflow, between each two.
            wide = [x if x is None or isinstance(x, TensorSequence) else b.widen(x) for x in padded]
            body = schema.body(node, attributes, wide, b.opset)
            results = self._call(b, body, wide, schema.defaults() | attributes, scope, name, homes)
            return results if wide == padded else schema.narrowed(b, padded, results)

        if (convert := find_converter(domain, node.op_type, b.opset)) is None:
            return standard_body()
        b.standard_body = standard_body
        given = {
            key: self._attribute(value, scope, homes[key]) for key, value in attributes.items()
        }
        results = convert(b, inputs, given)
        follow_4_bits(b, inputs, results)
        return results

    def _call(
        self,
        b: NodeBuilder,
        function: FunctionProto,
        inputs: Sequence[OnnxValue],
        attributes: Mapping[str, AttributeProto],
        outer: _Scope,
        caller: str,
        homes: Mapping[str, _Scope],
    ) -> Sequence[OnnxValue]:
        values: dict[str, OnnxValue | AnyTensor] = dict.fromkeys(function.input)
        values.update(zip(function.input, inputs, strict=False))
        opsets = {**outer.opsets, **opsets_of(function)}
        scope = outer.deeper(
            values=ChainMap(values),
            opsets=opsets,
            attributes=attributes,
            homes=homes,
            caller=caller,
        )
        for node in in_order(function.node):
            self._node(b, node, scope)
        return [self._value(b, name, scope) if name in values else None for name in function.output]

    def _attribute(self, attribute: AttributeProto, scope: _Scope, home: _Scope) -> Any:
        """Strings are decoded, and a graph becomes a `Subgraph` that sees the names of `home`."""
        value = onnx.helper.get_attribute_value(attribute)
        if attribute.type == attribute.STRING:
            return value.decode(errors="replace")
        if attribute.type == attribute.STRINGS:
            return [item.decode(errors="replace") for item in value]
        if attribute.type != attribute.GRAPH:
            return value

        def build(b: NodeBuilder, inputs: Sequence[OnnxValue]) -> list[OnnxValue]:
            names = [x.name for x in value.input]
            if len(names) != len(inputs):  # Before IR version 4, initializers are listed too.
                defaults = dict(initializers(value))
                names = [name for name in names if name not in defaults]
            b.expect(
                len(names) == len(inputs), f"'{attribute.name}' must take {len(inputs)} inputs"
            )
            values = home.values.new_child(dict(zip(names, inputs, strict=True)))
            return self._graph(b, value, replace(home, depth=scope.depth).deeper(values=values))

        return build


def _fix_input(b: NodeBuilder, given: Value, name: str, array: Array) -> Value:
    """Replaces an input with a constant, and guards that a run gives that very value."""
    message = f"input '{name}' must have the value that the model was compiled for"
    if np.can_cast(array.dtype, given.type.dtype, "same_kind"):  # It may have been a list.
        array = array.astype(given.type.dtype)
    if array.dtype != given.type.dtype or array.ndim != given.type.rank:
        raise InputError(f"input '{name}' must be {given.type.dtype}{list(given.type.shape)}")
    for size, actual in zip(given.type.shape, array.shape, strict=True):
        b.require(equal(size, actual), message)
    constant = b.constant(np.asarray(array))
    if array.size:
        same = b.reduce("min", b.equal(given, constant), range(array.ndim))
        b.require(equal(b.bind(same, f"{_name_hint(name) or 'input'}_unchanged"), 1), message)
    return constant


def _name_hint(name: str) -> str | None:
    """A short name for a value: `conv1.weight`, or `conv1.Conv` for /model/conv1/Conv_output_0."""
    parts = re.sub(r"(_output)?(_\d+)+$", "", str(name)).replace("/", ".").split(".")
    short = re.sub(r"[^A-Za-z0-9_.]+", "_", ".".join(parts[-2:])).lstrip("._0123456789")
    short = re.sub(r"(_\d*)+$", "", short[:40])
    return short if short not in ("", "val") else None
