"""What the call of an nn.extern costs, for profiles."""

from __future__ import annotations

from collections.abc import Iterable

from xdsl.ir import Block, Operation

from tenfold.dialects import nn
from tenfold.shapes import dims
from tenfold.shapes.dims import Dim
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
    if not isinstance(op, nn.Op):
        return dims.ZERO
    if op.has("element") or op.has("flops") or not op.has("decompose"):
        return op.flops()
    op.decompose(nn.Builder(parts := Block(), facts.fork()))
    total = _total(parts.ops, facts)
    parts.drop_all_references()
    return total
