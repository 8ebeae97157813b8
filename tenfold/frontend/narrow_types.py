"""Tensors of int4, uint4 and the floats of 8 bits.

The IR has no such types: a value is held in an i8, a ui8 or an f32, and the importer remembers
which tensors those are. Ops that only rearrange one pass that on, a few converters ask, and any
other use is refused.
"""

from __future__ import annotations

from collections.abc import Sequence

from tenfold.frontend.builder import NodeBuilder
from tenfold.frontend.registry import OnnxValue
from tenfold.ir.weights.onnx_file import FOUR_BIT_TYPES, type_name

_REARRANGE = {"Flatten", "Identity", "Pad", "Reshape", "Squeeze", "Transpose", "Unsqueeze"}
_READ = {"Cast", "CastLike", "DequantizeLinear", "Shape", "Size"}
_READ_INTEGERS = {"GatherBlockQuantized", "QuantizeLinear"}


def _code(b: NodeBuilder, inputs: Sequence[OnnxValue]) -> int | None:
    return next(filter(None, map(b.narrow_type, inputs)), None)


def check_narrow_types(b: NodeBuilder, inputs: Sequence[OnnxValue]) -> None:
    """Refuses the node that `b` is to convert, unless it can take these inputs."""
    if code := _code(b, inputs):
        readers = _READ | _READ_INTEGERS if code in FOUR_BIT_TYPES else _READ
        if b.op_type not in readers | _REARRANGE:
            b.refuse(f"on {type_name(code)}")


def follow_narrow_types(
    b: NodeBuilder, inputs: Sequence[OnnxValue], results: Sequence[OnnxValue]
) -> None:
    """Notes which results of the node that `b` has converted are narrow."""
    if b.op_type in _REARRANGE and (code := _code(b, inputs)):
        b.translation.narrow_types |= dict.fromkeys(b.tensors(results), code)
