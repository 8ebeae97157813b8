"""What the onnx package says about standard ops: their forms, and their bodies as functions."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import onnx
from onnx import AttributeProto, FunctionProto, NodeProto, defs, helper

from tenfold.dialects import nn
from tenfold.errors import ModelError
from tenfold.frontend.registry import OnnxValue, TensorSequence
from tenfold.ir.dtypes import F32
from tenfold.ir.weights.onnx_file import TYPE_CODES

NEWEST_OPSET = 29
"""A later opset may change the meaning of any op."""


@dataclass(frozen=True)
class Schema:
    source: Any
    attributes: Mapping[str, Any]
    optional_inputs: frozenset[int]
    input_kinds: Sequence[set[str]]

    def kinds(self, position: int) -> set[str]:
        """What an input may be: a "tensor", a "sequence" or both. The last one may repeat."""
        return self.input_kinds[min(position, len(self.input_kinds) - 1)]

    @property
    def has_body(self) -> bool:
        return self.source.has_function or self.source.has_context_dependent_function

    def check(self, node: NodeProto, attributes: Mapping[str, AttributeProto]) -> None:
        fewest, most = self.source.min_input, self.source.max_input
        if not fewest <= len(node.input) <= most:
            limit = f"at least {fewest}" if len(node.input) < fewest else f"at most {most}"
            raise ModelError(f"{node.op_type} takes {limit} inputs, not {len(node.input)}")
        for position, name in enumerate(node.input):
            if not name and position not in self.optional_inputs:
                raise ModelError(f"input {position} of {node.op_type} must not be left out")
        for name, attribute in attributes.items():
            if name not in self.attributes:
                raise ModelError(f"{node.op_type} has no attribute '{name}' in this opset")
            if attribute.type != int(wanted := self.attributes[name].type):
                raise ModelError(f"the attribute '{name}' must be of type {wanted.name.lower()}")
        for name, attribute in self.attributes.items():
            if attribute.required and name not in attributes:
                raise ModelError(f"{node.op_type} needs the attribute '{name}'")

    def defaults(self) -> dict[str, AttributeProto]:
        values = {name: attribute.default_value for name, attribute in self.attributes.items()}
        return {name: value for name, value in values.items() if value.type}

    def narrowed(
        self, b: nn.Builder, inputs: Sequence[OnnxValue], results: Sequence[OnnxValue]
    ) -> list[OnnxValue]:
        """Casts the results of a body that ran in float32 to the types that `inputs` call for.

        A result has the type of the input with the same type variable, or else of the first input.
        """
        types = {
            formal.type_str: x.type.dtype
            for formal, x in zip(self.source.inputs, inputs, strict=False)
            if x is not None and not isinstance(x, TensorSequence)
        }
        first = next(iter(types.values()))
        return [
            y
            if y is None or isinstance(y, TensorSequence) or y.type.dtype != F32
            else b.cast(y, types.get(formal.type_str, first))
            for formal, y in zip(self.source.outputs, results, strict=False)
        ]

    def body(
        self,
        node: NodeProto,
        attributes: Mapping[str, AttributeProto],
        inputs: Sequence[OnnxValue],
        opset: int,
    ) -> FunctionProto:
        def nearest(versions: Sequence[int]) -> int:
            return max((version for version in versions if version <= opset), default=min(versions))

        if self.source.has_function:
            version = nearest(self.source.function_opset_versions)
            return FunctionProto.FromString(self.source.get_function_with_opset_version(version))
        call = helper.make_node(node.op_type, list(node.input), list(node.output))
        for name, attribute in (self.defaults() | dict(attributes)).items():
            call.attribute.append(attribute)
            call.attribute[-1].name = name
        version = nearest(self.source.context_dependent_function_opset_versions)
        types = [_type_proto(value).SerializeToString() for value in inputs]
        try:
            data = self.source.get_context_dependent_function_with_opset_version(
                version, call.SerializeToString(), types
            )
        except (RuntimeError, onnx.shape_inference.InferenceError) as error:
            raise ModelError(str(error)) from None
        if not (function := FunctionProto.FromString(data)).node:
            raise ModelError(f"the inputs or attributes do not suit {node.op_type}")
        return function


@cache
def find_schema(domain: str, op: str, opset: int) -> Schema | None:
    try:
        source = defs.get_schema(op, opset, domain)
    except (defs.SchemaError, TypeError):
        return None
    optional = defs.OpSchema.FormalParameterOption.Optional
    positions = (i for i, formal in enumerate(source.inputs) if formal.option == optional)
    allowed = {each.type_param_str: each.allowed_type_strs for each in source.type_constraints}
    types = (allowed.get(formal.type_str, [formal.type_str]) for formal in source.inputs)
    kinds = [{"sequence" if "seq" in type_ else "tensor" for type_ in each} for each in types]
    return Schema(source, source.attributes, frozenset(positions), kinds or [{"tensor"}])


def _type_proto(value: OnnxValue) -> onnx.TypeProto:
    if value is None or isinstance(value, TensorSequence):
        return onnx.TypeProto()
    shape = [str(size) if size.constant is None else int(size) for size in value.type.shape]
    return helper.make_tensor_type_proto(TYPE_CODES[value.type.dtype], shape)
