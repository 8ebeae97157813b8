"""Has each kernel's schedule write its loops: blocking, packing and threads.

    loop.kernel "matmul" [m] (%y, %x, %w) {       loop.kernel "matmul" [m, tf_threads] (%y, %w, %x) {
      loop.compute (%x, %w) into (%y) ... {         loop.parallel task to tasks worker worker {
        %0 = nn.matmul %a, %b {schedule = ...}        loop.for unit = first to stop {
        %1 = nn.relu %0                       =>        loop.gemm %0, %1, %2 tile 6x16 ...
        nn.yield %1                                     loop.nest [i to rows, j to 32] { ... }
      }                                               }
    }                                               } }

The calls change with the kernel: they pass its weights as it wants them packed, and its scratch
memory. A kernel without a tuned schedule becomes one `loop.nest`.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import cast

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block

from tenfold.dialects import loop, nn
from tenfold.dialects.loop.calls import Callers
from tenfold.dialects.loop.verifier import kernels_of, parameters_of, verify_loops
from tenfold.dialects.nn.types import retype
from tenfold.errors import ModelError, UnsupportedError
from tenfold.ir.declarative import describe
from tenfold.ir.syntax import map_dims
from tenfold.lowering.anchors import kernel_schedules
from tenfold.lowering.builders.function import FunctionBuilder
from tenfold.lowering.builders.kernel import Argument, BaseKernelBuilder, Input, Output, Scratch
from tenfold.lowering.builders.module import ModuleBuilder
from tenfold.lowering.machine import machine_of
from tenfold.lowering.outlining import kernel_name
from tenfold.lowering.schedules.base import BaseSchedule, reporting_faults
from tenfold.lowering.schedules.generic import Generic
from tenfold.lowering.schedules.selection import schedules_for
from tenfold.lowering.tuning import LoweringPass
from tenfold.lowering.weights import computed
from tenfold.shapes import dims
from tenfold.shapes.dims import Dim
from tenfold.shapes.facts import Facts, at_least
from tenfold.support.faults import is_from_plugin


def _expose_factors(block: Block, facts: Facts) -> None:
    """Writes h as 4 * (h floordiv 4) where 4 divides it, so that loops can be split at its factors."""
    for value in [*block.args, *(result for op in block.ops for result in op.results)]:
        retype(value, cast(nn.TensorType, value.type).map_dims(facts.factored))
    for op in block.ops:
        if isinstance(op, nn.Op) and op.results:
            for name, param in list(op.params()):
                if (factored := map_dims(param.data, facts.factored)) != param.data:
                    op.set_param(name, factored)


def _expand(kernel: loop.Kernel, op: loop.Compute, module: ModuleBuilder, callers: Callers) -> bool:
    """Adds the kernel that replaces `kernel`, and tells whether a plugin had a part in it."""
    facts = callers.facts(kernel)
    _expose_factors(op.body.block, facts)
    parts = [part for part in op.body.ops if isinstance(part, nn.Op) and part.results]
    anchor, tuned = kernel_schedules(op.body.block, module.tuning, facts)
    target = module.tuning.target
    b = machine_of(target).builder(module, facts, op, anchor.op if anchor else None)
    _write_body(b, op, parts, anchor, tuned)
    # A kernel that is named after a schedule follows it, if the attribute has been edited since.
    name, stem = kernel.symbol, kernel.symbol.partition(".")[0]
    if stem in schedules_for(target) and stem != kernel_name(parts, anchor):
        name = kernel_name(parts, anchor)
    module.release(kernel.symbol)
    schedule = str(anchor.choice()) if anchor else ""
    new = module.add(name, b.block, b.outer_symbols(), kernel.comment, schedule)
    new.location = kernel.location
    flops = sum((dims.dim(each.flops()) for each in tuned.values()), dims.ZERO)
    for call in callers.of(kernel):
        _Call(call, kernel, op).rewrite(new, b, flops)
    return any(is_from_plugin(type(each)) for each in (*parts, *tuned.values()))


def _write_body(
    b: BaseKernelBuilder,
    op: loop.Compute,
    parts: Sequence[nn.Op],
    anchor: BaseSchedule | None,
    tuned: Mapping[nn.Op, BaseSchedule],
) -> None:
    is_alone = len(parts) == 1 and tuple(parts[0].results) == b.outputs
    if anchor is None and is_alone and parts[0].has("loops"):
        anchor = Generic(parts[0], b.module.tuning, b.facts)
    for part in parts:
        is_literal = isinstance(part, nn.Constant) and part.result.type.size == 1
        if not (part.has("element") or is_literal or (anchor and part is anchor.op)):
            message = f"{part.name} cannot become loops here: it defines no 'element'"
            raise UnsupportedError(message, describe(part.location))
    if len(b.outputs) > 1 and not (is_alone and anchor):
        message = (
            "only an op with 'loops' or a schedule, alone in its kernel, can have several results"
        )
        raise UnsupportedError(message, describe(op.location))
    sizes = b.outputs[0].type.shape if len(b.outputs) == 1 else ()
    with b.when(*(at_least(size, 1) for size in sizes)):
        for part in parts:
            if part not in tuned or isinstance(tuned[part], Generic):
                b.lay_out_weights(part)
        if anchor is None:
            b.generic_nest()
        else:
            _emit(anchor, b)


def _emit(schedule: BaseSchedule, b: BaseKernelBuilder) -> None:
    op = schedule.op
    with reporting_faults(type(schedule), op):
        schedule.emit(b)
    for nest in b.scopes[-1].block.walk():
        if isinstance(nest, loop.Nest) and nest.schedule:
            nest.location = op.location
    unwritten = [number for number, result in enumerate(b.results) if not result.buffer.uses]
    if unwritten and not isinstance(schedule, Generic):
        which = f" {unwritten[0]}" * (len(b.results) > 1)
        message = f"{op.name}: the schedule {schedule.name} stores no result{which}"
        notes = ["what `finish` gives is stored only if the body of a nest returns it"]
        raise ModelError(message, describe(op.location), notes)


def _elements_read(x: nn.Value) -> Dim:
    """All, unless only gathers read it: then those that they pick."""

    def picked(value: nn.Value) -> Dim | None:
        total = dims.ZERO
        for use in value.uses:
            match op := use.operation:
                case nn.Gather() | nn.GatherND() | nn.GatherElements() if use.index == 0:
                    total += op.result.type.size
                case nn.Reshape() | nn.Transpose() | nn.Slice() | nn.Cast() if n := picked(
                    op.result
                ):
                    total += n
                case _:
                    return None
        return total

    return x.type.size if (count := picked(x)) is None else dims.minimum(count, x.type.size)


class _Call:
    """Rewrites one call of a kernel for the buffers that its new body takes."""

    def __init__(self, op: loop.Call, kernel: loop.Kernel, compute: loop.Compute) -> None:
        self.op, self.compute = op, compute
        self.passed = dict(zip(parameters_of(kernel), op.buffers, strict=True))

    def rewrite(self, callee: loop.Kernel, b: BaseKernelBuilder, flops: Dim) -> None:
        old, code = self.op, FunctionBuilder(b.module)
        with code.replacing(old):
            pairs = [self._argument(code, b, argument) for argument in b.arguments]
            traffic = sum((size * buffer.type.dtype.itemsize for buffer, size in pairs), dims.ZERO)
            buffers = tuple(buffer for buffer, _ in pairs)
            code.add(
                old.replace(
                    callee=callee.symbol,
                    buffers=buffers,
                    sizes=callee.sizes,
                    flops=flops,
                    traffic=traffic,
                )
            )
        for buffer in set(self.passed.values()):
            if isinstance(buffer.owner, loop.Weight) and not buffer.uses:
                buffer.owner.detach()

    def _argument(
        self, code: FunctionBuilder, b: BaseKernelBuilder, argument: Argument
    ) -> tuple[loop.Buffer, Dim]:
        """The buffer, and how many of its elements have to come from memory or go there."""
        match argument:
            case Output(number):
                return self.passed[self.compute.outputs[number]], b.outputs[number].type.size
            case Scratch(size, dtype):
                return code.buffer(loop.Alloc(size), dtype).buffer, dims.ZERO
            case Input(number, pack):
                buffer, type_ = self.passed[self.compute.inputs[number]], b.inputs[number].type
                if pack is None:
                    return buffer, _elements_read(b.inputs[number])
                recipe = cast(loop.Weight, buffer.owner).recipe
                if recipe.type.shape != type_.shape:
                    recipe = computed(nn.Reshape, recipe, shape=type_.shape)
                recipe = pack(recipe)
                return code.buffer(loop.Weight(recipe), recipe.type.dtype).buffer, recipe.type.size


@dataclass(frozen=True)
class ExpandSchedules(LoweringPass):
    """Replaces each kernel's nn ops with its schedule's loops around loop.gemm and loop.nest."""

    name = "expand-schedules"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        module, callers = ModuleBuilder(op, self.tuning_for(op)), Callers(op)
        has_plugin_code = False
        for kernel in kernels_of(op).values():
            compute = kernel.body.block.first_op
            if isinstance(compute, loop.Compute) and not isinstance(compute, loop.Extern):
                module.point = kernel
                module.symbols.update(*(size.names for size in kernel.sizes))
                has_plugin_code |= _expand(kernel, compute, module, callers)
                kernel.detach()
        # A compile does not verify between its passes, and later ones rely on the dialect's rules.
        if has_plugin_code:
            try:
                verify_loops(op)
            except ModelError as error:
                error.notes.append("a plugin's schedule or op wrote these loops")
                raise
