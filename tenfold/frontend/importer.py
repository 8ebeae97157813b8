"""Translates an ONNX model into the nn dialect, node by node, and optimises nothing.

A node becomes what its converter builds, or else its body: a local function's, or the one that the
ONNX standard gives the op.
"""

from __future__ import annotations

import json
from collections import ChainMap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import onnx
from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto
from xdsl.dialects.builtin import ModuleOp, NameLoc, NoneAttr, StringAttr
from xdsl.ir import Block

from tenfold.dialects import nn
from tenfold.dialects.nn.function import new_module, set_metadata
from tenfold.dialects.nn.op import arguments
from tenfold.errors import Error, InputError, ModelError, UnsupportedError
from tenfold.frontend.builder import NodeBuilder, Subgraph, Translation
from tenfold.frontend.graphs import domain_of, functions_of, in_order, label, needed_for, opsets_of
from tenfold.frontend.halves import widen_halves
from tenfold.frontend.inputs import declared_sizes, fix_input, input_types, name_hint
from tenfold.frontend.narrow_types import check_narrow_types, follow_narrow_types
from tenfold.frontend.registry import OnnxValue, TensorSequence, find_converter
from tenfold.frontend.schemas import NEWEST_OPSET, find_schema
from tenfold.frontend.specialization import chosen_outputs
from tenfold.frontend.supported import DEEPEST_NESTING, expect_supported
from tenfold.ir.declarative import describe
from tenfold.ir.weights import WeightStore
from tenfold.ir.weights.onnx_file import (
    AnyTensor,
    ModelFile,
    initializers,
    type_name,
)
from tenfold.shapes.facts import Facts
from tenfold.support.selection import Selection


def import_model(file: ModelFile, sizes: Mapping[str, int], selection: Selection) -> ModuleOp:
    try:
        return _Importer(file).module(sizes, selection)
    except Error as error:
        if file.path and error.place != str(file.path):
            error.place = ", ".join(filter(None, [str(file.path), error.place]))
        raise


@dataclass(frozen=True)
class _Namespace:
    """What names mean in a graph or a function. An initializer becomes an op on first use."""

    values: ChainMap[str, OnnxValue | AnyTensor]
    opsets: Mapping[str, int]
    attributes: Mapping[str, AttributeProto]
    homes: Mapping[str, _Namespace]
    """For each attribute that a caller gave, the scope in which it was written."""
    caller: str = ""
    """In a function's body: the name of the node that calls it, which errors then name."""
    depth: int = 0

    def deeper(self, **changes: Any) -> _Namespace:
        """A copy with `changes`, for a graph or a function that is nested one level deeper."""
        if self.depth >= DEEPEST_NESTING:
            raise UnsupportedError(f"functions and graphs nest more than {DEEPEST_NESTING} deep")
        return replace(self, depth=self.depth + 1, **changes)


class _Importer:
    def __init__(self, file: ModelFile) -> None:
        self.model = file.model
        self.translation = Translation(file, nn.Contents(WeightStore(file.path, *file.entries())))
        self.functions = functions_of(self.model)

    def module(self, sizes: Mapping[str, int], selection: Selection) -> ModuleOp:
        graph, opsets, fixed = self.model.graph, opsets_of(self.model), selection.fixed
        names = chosen_outputs([output.name for output in graph.output], selection.outputs)
        nodes = graph.node if selection.outputs is None else needed_for(names, graph.node)
        expect_supported(self.model, nodes)
        if not graph.output:
            raise ModelError("the model has no outputs")
        # Protobuf gives bytes for a name that is not UTF-8. Only these names must be text.
        if not all(type(port.name) is str for port in (*graph.input, *graph.output)):
            raise ModelError("the name of an input or an output is not UTF-8")
        constants = dict(initializers(graph)).keys() - selection.shapes.keys()
        inputs = {x.name: x for x in graph.input if x.name not in constants}
        if unknown := selection.shapes.keys() - inputs.keys():
            raise InputError(f"there is no input '{min(unknown)}'")
        types = input_types(self.translation, list(inputs.values()), selection, sizes)
        block = Block(arg_types=types)
        self.translation.inputs = dict(zip(arguments(block), inputs, strict=True))
        self.translation.fixed = list(fixed)
        self.translation.reversed_choices = selection.reversed_choices
        self.translation.counts_runs = selection.counts_runs
        b = NodeBuilder(self.translation, block, Facts())
        self.translation.seed = b(nn.Seed())
        values: dict[str, OnnxValue | AnyTensor] = {}
        for value, name in self.translation.inputs.items():
            value.name_hint = name_hint(name)
            values[name] = fix_input(b, value, name, fixed[name]) if name in fixed else value
        items = self._graph(b, graph, _Namespace(ChainMap(values), opsets, {}, {}), nodes, names)
        if any(isinstance(item, TensorSequence) for item in items):
            raise UnsupportedError("a sequence cannot be an output of the model")
        outputs = b.tensors(items)
        store = self.translation.contents.weights
        module = new_module(block, outputs, list(inputs), names, store)
        metadata = {str(p.key): str(p.value) for p in self.model.metadata_props}
        for name, y in zip(names, outputs, strict=True):
            if y in self.translation.maps:
                metadata[f"tenfold.labels.{name}"] = json.dumps(self.translation.maps[y])
        set_metadata(module, metadata)
        widen_halves(module, self.translation.roundings)
        for op in list(block.walk()):
            if isinstance(op, nn.Constant | nn.Weight | nn.Seed) and op.result.first_use is None:
                op.detach()
        return module

    def _graph(
        self,
        b: NodeBuilder,
        graph: GraphProto,
        scope: _Namespace,
        nodes: Sequence[NodeProto],
        outputs: Sequence[str],
    ) -> list[OnnxValue]:
        for name, tensor in initializers(graph):
            scope.values.maps[0].setdefault(name, tensor)  # For an input it is only a default.
        for node in in_order(nodes):
            self._node(b, node, scope)
        values = [self._value(b, name, scope) for name in outputs]
        if None in values:
            raise ModelError("an output of the graph has no value")
        for code in filter(None, map(b.narrow_type, values)):
            raise UnsupportedError(f"an output of a graph cannot be {type_name(code)}")
        return values

    def _value(self, b: NodeBuilder, name: str, scope: _Namespace) -> OnnxValue:
        if not name:
            return None
        if name not in scope.values:
            raise ModelError(f"'{name}' is not defined")
        value = scope.values[name]
        if isinstance(value, AnyTensor):
            value = scope.values[name] = b.stored(value)
            value.name_hint = name_hint(name)
        return value

    def _node(self, outer: NodeBuilder, node: NodeProto, scope: _Namespace) -> None:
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
                        value.name_hint = name_hint(output)
        except Error as error:
            error.place = error.place or describe(b.location)
            raise
        except (ValueError, IndexError, ArithmeticError) as error:
            message = f"the inputs or attributes do not suit {node.op_type}"
            raise ModelError(message, describe(b.location), [str(error)]) from error

    def _convert(
        self, b: NodeBuilder, node: NodeProto, scope: _Namespace, name: str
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
        if node.op_type != "Identity" and not self.translation.maps.keys().isdisjoint(inputs):
            b.refuse("on the result of a ZipMap, which must be an output")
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
        check_narrow_types(b, inputs)
        results = convert(b, inputs, given)
        follow_narrow_types(b, inputs, results)
        return results

    def _call(
        self,
        b: NodeBuilder,
        function: FunctionProto,
        inputs: Sequence[OnnxValue],
        attributes: Mapping[str, AttributeProto],
        outer: _Namespace,
        caller: str,
        homes: Mapping[str, _Namespace],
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

    def _attribute(self, attribute: AttributeProto, scope: _Namespace, home: _Namespace) -> Any:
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
            inner = replace(home, depth=scope.depth).deeper(values=values)
            return self._graph(b, value, inner, value.node, [y.name for y in value.output])

        return Subgraph(build, list(map(declared_sizes, value.output)))
