"""Copies one op, or the body of an nn.fused or an nn.extern, into a kernel of its own."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from xdsl.ir import Block, Region, SSAValue

from tenfold.dialects import loop, nn
from tenfold.dialects.nn.function import yielded
from tenfold.dialects.nn.op import arguments
from tenfold.lowering.anchors import kernel_schedules
from tenfold.lowering.builders.function import FunctionBuilder
from tenfold.lowering.builders.module import ModuleBuilder
from tenfold.lowering.schedules.base import BaseSchedule
from tenfold.lowering.schedules.generic import Generic
from tenfold.lowering.weights import is_weight
from tenfold.shapes import dims
from tenfold.shapes.facts import Facts


def parts_of(op: nn.Op) -> list[nn.Op]:
    if not isinstance(op, nn.Fused):
        return [op]
    return [inner for inner in op.body.ops if isinstance(inner, nn.Op) and inner.results]


def ends_of(op: nn.Op) -> tuple[Sequence[nn.Value], Sequence[nn.Value]]:
    """The operands and the results, as the parts know them."""
    if isinstance(op, nn.Fused):
        return arguments(op.body.block), yielded(op.body)
    return op.tensors, op.outputs


def kernel_key(op: nn.Op) -> Hashable:
    """A key that is equal for ops that can share a kernel."""
    (inputs, outputs), parts = ends_of(op), parts_of(op)
    values = [*inputs, *(result for part in parts for result in part.results)]
    numbers: dict[SSAValue, int] = {value: number for number, value in enumerate(values)}
    return (
        op.backend if isinstance(op, nn.Extern) else None,
        tuple((x.type, is_weight(x), op.tensors.index(x)) for x in op.tensors),
        tuple(
            (
                type(part),
                frozenset(part.properties.items()),
                frozenset(part.attributes.items()),
                tuple(numbers[x] for x in part.operands),
                part.result_types,
            )
            for part in parts
        ),
        tuple(numbers[x] for x in outputs),
    )


def _body(op: nn.Op, operands: Sequence[nn.Value]) -> Block:
    body, (inputs, outputs) = Block(arg_types=[x.type for x in operands]), ends_of(op)
    mapping: dict[SSAValue, SSAValue] = {
        inner: body.args[operands.index(x)] for inner, x in zip(inputs, op.tensors, strict=True)
    }
    body.add_ops(part.clone(mapping) for part in parts_of(op))
    body.add_op(nn.Yield(tuple(mapping[x] for x in outputs)))  # pyright: ignore[reportArgumentType]
    return body


def _names(parts: Sequence[nn.Op]) -> list[str]:
    return [part.name.partition(".")[2] for part in parts if part.operands or len(parts) == 1]


def kernel_name(parts: Sequence[nn.Op], anchor: BaseSchedule | None) -> str:
    """The name of a kernel: that of its anchor's schedule, or else those of its last ops."""
    if anchor and not isinstance(anchor, Generic):
        return anchor.name
    return "_".join(list(dict.fromkeys(_names(parts)))[-3:]) or "fill"


def outline(op: nn.Op, module: ModuleBuilder, facts: Facts, nodes: Sequence[str]) -> loop.Kernel:
    """Adds the op's kernel. It takes a buffer for each result, then one for each distinct operand."""
    code, operands = FunctionBuilder(module), list(dict.fromkeys(op.tensors))
    outputs = tuple(code.parameter("y", y.type.dtype).buffer for y in op.outputs)
    inputs = tuple(
        code.parameter("w" if is_weight(x) else "x", x.type.dtype).buffer for x in operands
    )
    body, weights = _body(op, operands), tuple(i for i, x in enumerate(operands) if is_weight(x))
    parts = parts_of(op)
    if isinstance(op, nn.Extern):
        code.add(compute := loop.Extern(inputs, outputs, Region(body), backend=op.backend))
        name, schedule = op.backend, "extern"
    else:
        code.add(compute := loop.Compute(inputs, outputs, Region(body), weights))
        anchor, _ = kernel_schedules(body, module.tuning, facts)
        name, schedule = kernel_name(parts, anchor), ""
    compute.location = op.location

    sides = (", ".join(str(list(x.type.shape)) for x in side) for side in (op.tensors, op.outputs))
    comment = f"{', '.join(_names(parts))}: {' -> '.join(sides)}"
    comment += f"; first for {', '.join(nodes[:4])}" * bool(nodes)
    used = [
        *(size for x in operands for size in x.type.shape),
        *(d for p in parts for d in p.dims()),
    ]
    sizes = [dims.symbol(each) for each in sorted({each for size in used for each in size.names})]
    return module.add(name, code.block, sizes, comment, schedule)
