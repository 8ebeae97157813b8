"""What the call of an nn.extern costs, for profiles."""

from __future__ import annotations

from collections.abc import Iterable

from xdsl.ir import Block, Operation

from tenfold.dialects import nn
from tenfold.shapes import dims
from tenfold.shapes.dims import Dim, product
from tenfold.shapes.facts import Facts


def extern_costs(op: nn.Extern, facts: Facts) -> tuple[Dim, Dim]:
    """The flops of its products, done directly, and the bytes of its tensors and constants."""
    constants = [x.result for x in op.body.ops if isinstance(x, nn.Constant | nn.Weight)]
    values = dict.fromkeys([*op.tensors, *constants, *op.outputs])
    traffic = sum((x.type.size * x.type.dtype.itemsize for x in values), dims.ZERO)
    return _total(op.body.ops, facts), traffic


def _total(ops: Iterable[Operation], facts: Facts) -> Dim:
    return sum((_flops(op, facts) for op in ops), dims.ZERO)


def _flops(op: Operation, facts: Facts) -> Dim:
    match op:
        case nn.Conv() | nn.IntegerConv():
            return 2 * op.result.type.size * product(op.filter.type.shape[1:])
        case nn.MatMul() | nn.IntegerMatMul():
            return 2 * op.result.type.size * op.lhs.type.shape[-1]
        case nn.Attention():
            return 2 * product(op.scores_shape) * (op.key.type.shape[-1] + op.value.type.shape[-1])
        case nn.Op() if op.has("decompose") and not op.has("element"):
            op.decompose(nn.Builder(parts := Block(), facts.fork()))
            total = _total(parts.ops, facts)
            parts.drop_all_references()
            return total
        case _:
            return dims.ZERO
