"""Tensors of int4 and uint4.

The IR has no such types: a value is held in an i8 or a ui8, and the importer remembers which
tensors those are. Ops that only rearrange one pass that on, a few converters ask, and any other use
is refused.
"""

from __future__ import annotations

from collections.abc import Sequence

from tenfold.frontend.builder import NodeBuilder
from tenfold.frontend.registry import OnnxValue

_REARRANGE = {"Flatten", "Identity", "Pad", "Reshape", "Squeeze", "Transpose", "Unsqueeze"}
_READ = {
    "Cast", "CastLike", "DequantizeLinear", "GatherBlockQuantized", "QuantizeLinear", "Shape", "Size",
}  # fmt: skip


def follow_4_bits(
    b: NodeBuilder, inputs: Sequence[OnnxValue], results: Sequence[OnnxValue]
) -> None:
    """Notes which results of the node that `b` has converted have 4 bits."""
    if b.op_type in _READ or not any(map(b.is_4_bit, inputs)):
        return
    if b.op_type not in _REARRANGE:
        b.refuse("on int4 or uint4")
    b.translation.four_bits.update(b.tensors(results))
