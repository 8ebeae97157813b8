"""The keys of a target's table of instructions, and the products of integers that they name.

A key is an op and the distinct types of its operands and result, such as `cast u8x8 i32x8`.
"""

from __future__ import annotations

import re
from dataclasses import dataclass

from tenfold.ir import dtypes
from tenfold.ir.dtypes import BOOL, I8, I16, I32, U8, DType
from tenfold.ir.primitives import PRIMITIVES

LANE_TYPES = {name.replace("ui", "u"): dtype for dtype, name in dtypes.NAMES.items()}
VECTOR_TYPE = re.compile(rf"\b({'|'.join(LANE_TYPES)})x(\d+)\b")
_NAMES = {dtype: name for name, dtype in LANE_TYPES.items()}
_WIDTHS = 2, 4, 8, 16, 32, 64


@dataclass(frozen=True)
class Product:
    """An instruction that adds to each lane of its sums the products of the factors in that lane."""

    lhs: DType
    rhs: DType
    sums: DType = I32
    saturates: bool = False
    """Whether each pair of products is first clamped to 16 bits."""
    time: float = 1
    """Its time over that of a multiply-add of floats."""

    @property
    def group(self) -> int:
        """How many products a lane adds up."""
        return self.sums.itemsize // self.lhs.itemsize

    def key(self, lanes: int) -> str:
        """For registers that hold this many f32."""
        types = (f"{_NAMES[t]}x{4 * lanes // t.itemsize}" for t in (self.sums, self.lhs, self.rhs))
        return " ".join(["saturating_dot" if self.saturates else "dot", *dict.fromkeys(types)])


PRODUCTS = (
    Product(U8, I8),
    Product(I8, I8),
    Product(U8, I8, saturates=True, time=3),
    Product(U8, I8, I16, saturates=True, time=2),
    Product(I16, I16, time=2),
)
"""Those that `loop.dot` has, the best for bytes first, each with its usual time."""


def is_used(key: str) -> bool:
    """Whether any op of the loop dialect would be printed with the instruction of this key."""
    op, *names = key.split(" ")
    if op in ("dot", "saturating_dot"):
        return any(key == product.key(lanes) for product in PRODUCTS for lanes in _WIDTHS)
    found = [VECTOR_TYPE.fullmatch(name) for name in dict.fromkeys(names)]
    types = [(LANE_TYPES[match[1]], int(match[2])) for match in found if match]
    if len(types) != len(names) or any(lanes not in _WIDTHS for _, lanes in types):
        return False
    match op, *types:
        case "partial_load" | "partial_store", _:
            return True
        case "cast" | "bitcast" | "select", (source, lanes), (result, count) if lanes == count:
            fits = {"select": source == BOOL, "bitcast": source.itemsize == result.itemsize}
            return fits.get(op, True)
        case "join", (source, lanes), joined:
            return joined == (source, 2 * lanes)
        case _, (dtype, lanes), *result if op in PRIMITIVES:
            mask = [(BOOL, lanes)] * (PRIMITIVES[op].compares and dtype != BOOL)
            return PRIMITIVES[op].accepts(dtype) and result == mask
        case _:
            return False
