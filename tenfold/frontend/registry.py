"""The converters from ONNX ops to nn ops, by domain, op and version."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from tenfold.dialects.nn import Value
from tenfold.errors import ModelError, UnsupportedError
from tenfold.shapes.dims import Dim
from tenfold.support.faults import blame_plugin
from tenfold.support.registry import Table

T = TypeVar("T")

Sizes = tuple[Dim | None, ...]
"""A shape in which None stands for a size that varies."""


@dataclass(frozen=True)
class TensorSequence:
    """An ONNX sequence whose length is known when compiling."""

    items: tuple[Value, ...]


class StackedSequence(TensorSequence):
    """A sequence whose length is a dim: its tensors lie along the first axis of the one item."""


@dataclass(frozen=True)
class RaggedSequence(TensorSequence):
    """A sequence whose length is a dim, and whose tensors differ in shape.

    The first item holds all elements. The second has a row for each tensor: where it starts among
    those, and its sizes.
    """

    shape: Sizes
    """What the tensors have in common."""


OnnxValue = Value | TensorSequence | None
"""An input or an output of a node; None for one that is left out."""

Results = Value | TensorSequence | Sequence[OnnxValue]
ConverterFunction = TypeVar("ConverterFunction", bound=Callable[..., Results])

MICROSOFT = "com.microsoft"
"""The domain of onnxruntime's own ops."""
ML = "ai.onnx.ml"
"""The domain of classical models."""

CONVERTERS = Table["Converter"]("converter")


def converter(
    *ops: str, domain: str = "", since: int = 1
) -> Callable[[ConverterFunction], ConverterFunction]:
    """Registers how ONNX ops become nn ops, from the opset `since` until a later converter.

    The function takes a `NodeBuilder`, then the node's inputs (None for one that is left out), and
    its attributes by keyword. It returns the outputs. An attribute that it does not name is refused.

        @converter("Scale", domain="example")
        def scale(b: NodeBuilder, x: Value, *, factor: float = 1.0) -> Value:
            return b.mul(x, factor)
    """

    def register(function: ConverterFunction) -> ConverterFunction:
        for op in ops:
            CONVERTERS.define(_name(domain, op), Converter(function, since))
        return function

    return register


def find_converter(domain: str, op: str, opset: int) -> Converter | None:
    versions = {each.since: each for each in CONVERTERS.all(_name(domain, op))}
    return versions.get(max((since for since in versions if since <= opset), default=0))


def _name(domain: str, op: str) -> str:
    return f"{domain}::{op}" if domain else op


@dataclass
class Converter:
    """A registered function, and the first opset that it serves."""

    function: Callable[..., Results]
    since: int

    def __call__(
        self, builder: object, inputs: Sequence[OnnxValue], attributes: Mapping[str, Any]
    ) -> Sequence[OnnxValue]:
        try:
            results = call_checked(self.function, (builder, *inputs), attributes)
        except Exception as error:
            blame_plugin(error, self.function, "its converter", "")
            raise
        return results if isinstance(results, Sequence) else [results]


def call_checked(
    function: Callable[..., T], arguments: Sequence[object], attributes: Mapping[str, Any]
) -> T:
    """Calls `function` with a node's attributes as keywords. If the node does not fit the function's
    signature, the error is one for the user.

    A converter that takes `**attributes` hands them on through this.
    """
    try:
        return function(*arguments, **attributes)
    except (TypeError, AttributeError):
        _check_call(inspect.signature(function), arguments, attributes)
        raise


def _check_call(
    signature: inspect.Signature, arguments: Sequence[object], attributes: Mapping[str, Any]
) -> None:
    parameters = signature.parameters
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        for name in sorted(attributes.keys() - parameters.keys()):
            raise UnsupportedError(f"the attribute '{name}' is not supported") from None
    try:
        bound = signature.bind(*arguments, **attributes)
    except TypeError as error:
        raise ModelError(f"wrong inputs or attributes: {error}") from None
    # Outside the standard's domain, no schema has checked these.
    for name, given in bound.arguments.items():
        wanted = parameters[name].annotation
        if wanted == "Value" and given is None:
            raise ModelError(f"the input '{name}' must not be left out") from None
        if wanted in ("int", "float", "str") and type(given).__name__ != wanted:
            raise ModelError(f"the attribute '{name}' must be of type {wanted}") from None
