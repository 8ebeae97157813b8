"""Lowers one op, or one nn.fused, to a kernel."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from tenfold.dialects import loop, nn
from tenfold.dialects.nn.function import yielded
from tenfold.dialects.nn.integer import IntegerConv
from tenfold.errors import UnsupportedError
from tenfold.lowering.access import producers_in_step
from tenfold.lowering.builders.compose import row_major
from tenfold.lowering.builders.function import ModuleBuilder
from tenfold.lowering.builders.kernel import Argument, KernelBuilder, is_weight
from tenfold.lowering.builders.sequential import Loops
from tenfold.lowering.schedules import schedule_for
from tenfold.lowering.schedules.conv import filters
from tenfold.lowering.tuning import Tuning
from tenfold.shapes import dims
from tenfold.shapes.dims import Dim
from tenfold.shapes.facts import Facts, at_least


@dataclass(frozen=True)
class Built:
    function: loop.Kernel
    arguments: Sequence[Argument]
    flops: Dim


def _parts(op: nn.Op) -> list[nn.Op]:
    if not isinstance(op, nn.Fused):
        return [op]
    return [inner for inner in op.body.ops if isinstance(inner, nn.Op) and inner.results]


def kernel_key(op: nn.Op) -> Hashable:
    """Equal for ops that can share a kernel."""
    inputs = op.body.block.args if isinstance(op, nn.Fused) else op.operands
    values = [*inputs, *(result for part in _parts(op) for result in part.results)]
    numbers = {value: number for number, value in enumerate(values)}
    return (
        tuple((x.type, nn.recipe_of(x) is None) for x in op.operands),
        tuple(
            (
                p.name,
                frozenset(p.properties.items()),
                tuple(numbers[x] for x in p.operands),
                p.result_types,
            )
            for p in _parts(op)
        ),
        numbers[yielded(op.body)[0]] if isinstance(op, nn.Fused) else None,
    )


def build_kernel(
    op: nn.Op, library: ModuleBuilder, facts: Facts, tuning: Tuning, nodes: str
) -> Built:
    kernel, parts = KernelBuilder(op, library, facts), _parts(op)
    for part in parts:
        if not (
            part.has("element") or isinstance(part, nn.Constant) or (part is op and op.has("loops"))
        ):
            raise UnsupportedError(f"{part.name} cannot become loops here: it defines no 'element'")
    tuned = {part: found for part in parts if (found := schedule_for(part, tuning))}
    candidates = producers_in_step(kernel.outputs[0], facts, tuning.nominal)
    schedule = next(filter(None, map(tuned.get, candidates)), None)
    sizes = kernel.outputs[0].type.shape if len(kernel.outputs) == 1 else ()
    for _ in kernel.code.when(*(at_least(size, 1) for size in sizes)):
        for part in parts:
            if isinstance(part, nn.Conv | IntegerConv) and part not in tuned:
                _put_filter_outputs_last(part, kernel)
        if schedule is not None:
            schedule.emit(kernel)
        elif op.has("loops") and not op.has("element"):
            op.loops(Loops(kernel))
        else:
            kernel.emit_nest()
    names = [part.name.partition(".")[2] for part in parts if part.operands or len(parts) == 1]
    name = schedule.name if schedule else "_".join(list(dict.fromkeys(names))[-3:]) or "fill"
    shapes = " -> ".join(
        ", ".join(str(list(x.type.shape)) for x in side) for side in (op.tensors, op.outputs)
    )
    comment = f"{', '.join(names)}: {shapes}" + f"; first for {nodes}" * bool(nodes)
    function = library.add(name, kernel.code, kernel.code.outer_symbols(), comment)
    flops = sum((each.flops() for each in tuned.values()), dims.ZERO)
    return Built(function, kernel.arguments, flops)


def _put_filter_outputs_last(conv: nn.Conv | IntegerConv, kernel: KernelBuilder) -> None:
    """A depthwise conv runs with its channels in the lanes, so its filter must have them last."""
    filter_ = conv.filter
    if conv.is_channels_last and is_weight(filter_):
        packed = kernel.packed(filter_, filters.outputs_last, filter_.type.dtype)
        source = row_major(packed, (*filter_.type.shape[1:], filter_.type.shape[0]))
        kernel.b.provide(filter_, lambda index: source([*index[1:], index[0]]))
