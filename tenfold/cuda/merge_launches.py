"""Makes one launch of small ones that follow each other, and do not depend on each other.

    loop.call "rotate"(%q, %x) [n]              loop.kernel "rotate_append" [n] (%q, %x, %v) {
    loop.call "append"(%v, %x) [n]       =>       loop.grid block to a + b, thread to 128 {
                                                    loop.if [block <= a - 1] { ... } else { ... }

Such a kernel takes as long as its launch, whatever it does.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, BlockArgument, Operation, SSAValue

from tenfold.cuda.builders import GpuBuilder
from tenfold.dialects import loop
from tenfold.dialects.loop.memory import origin
from tenfold.dialects.loop.verifier import kernels_of, parameters_of
from tenfold.lowering.builders.module import ModuleBuilder, symbols_of
from tenfold.lowering.tuning import LoweringPass, entries
from tenfold.shapes import dims
from tenfold.shapes.dims import Dim
from tenfold.shapes.facts import Facts, at_most

_MOST_MERGED = 4
_MOST_BLOCKS = 4096
_MOST_BUFFERS = 32
_MEMORY = loop.Alloc | loop.Weight | loop.Output
"""These say where they lie, and may stand between calls that merge."""
_ALONE = loop.Pipeline | loop.Shared | loop.Arrive | loop.Check


@dataclass(frozen=True)
class _Launch:
    """A kernel that is one grid."""

    kernel: loop.Kernel
    before: list[Operation]
    """The ops that name the grid's sizes and buffers."""
    grid: loop.Grid
    count: Dim
    """The blocks, in terms of the kernel's sizes. It is 0 where the grid is skipped."""
    written: set[SSAValue]


def _launch_of(kernel: loop.Kernel) -> _Launch | None:
    block, before, values, taken = kernel.body.block, list[Operation](), dict[str, Dim](), dims.ONE
    while True:
        for op in takewhile(lambda op: op is not block.last_op, block.ops):
            if not isinstance(op, loop.Let | loop.View):
                return None
            before.append(op)
            if isinstance(op, loop.Let):
                values[str(op.symbol.name)] = op.value.substitute(values)
        match block.last_op:
            case loop.If() as op if not op.otherwise.block.ops and all(
                test.relation in (">=", "<=") for test in op.conditions
            ):
                for test in op.conditions:
                    taken *= dims.maximum(dims.minimum(test.slack.substitute(values) + 1, 1), 0)
                block = op.then.block
            case loop.Grid() as op if not any(isinstance(inner, _ALONE) for inner in op.walk()):
                written: set[SSAValue] = {
                    origin(x.buffer) for x in op.walk() if isinstance(x, loop.Store)
                }
                return _Launch(kernel, before, op, op.count.substitute(values) * taken, written)
            case _:
                return None


def _memory_of(buffer: loop.Buffer) -> Hashable:
    """An output that starts from an input may be that input."""
    if isinstance(root := origin(buffer), BlockArgument):
        return root.index
    return (
        root.owner.input
        if isinstance(root.owner, loop.Output) and root.owner.input is not None
        else root
    )


class _Merger:
    def __init__(self, module: ModuleBuilder) -> None:
        self.module = module
        self.launches = {
            name: _launch_of(kernel) for name, kernel in kernels_of(module.module).items()
        }
        self.merged: dict[Hashable, loop.Kernel] = {}

    def _small(self, op: Operation) -> _Launch | None:
        if not isinstance(op, loop.Call) or not (launch := self.launches.get(op.callee)):
            return None
        is_known = all(isinstance(origin(x).owner, Block | _MEMORY) for x in op.buffers)
        is_small = (
            self.module.tuning.nominal(launch.count) <= _MOST_BLOCKS
            and len(op.buffers) <= _MOST_BUFFERS
        )
        return launch if is_known and is_small and op.sizes == launch.kernel.sizes else None

    def groups(self, block: Block) -> Iterator[list[tuple[loop.Call, _Launch]]]:
        group, touched, written = (
            list[tuple[loop.Call, _Launch]](),
            set[Hashable](),
            set[Hashable](),
        )
        for op in [op for op in block.ops if not isinstance(op, _MEMORY | loop.View)]:
            if not (isinstance(op, loop.Call) and (launch := self._small(op))):
                yield group
                group = []
                continue
            pairs = list(
                zip(parameters_of(launch.kernel), map(_memory_of, op.buffers), strict=True)
            )
            own, changed = (
                {memory for _, memory in pairs},
                {m for x, m in pairs if x in launch.written},
            )
            is_free = own.isdisjoint(written) and changed.isdisjoint(touched)
            if not (
                is_free
                and 0 < len(group) < _MOST_MERGED
                and launch.grid.threads == group[0][1].grid.threads
            ):
                yield group
                group, touched, written = [], set[Hashable](), set[Hashable]()
            group.append((op, launch))
            touched, written = touched | own, written | changed
        yield group

    def merge(self, calls: Sequence[loop.Call], launches: Sequence[_Launch]) -> None:
        buffers = tuple(dict.fromkeys(x for call in calls for x in call.buffers))
        places = tuple(tuple(map(buffers.index, call.buffers)) for call in calls)
        if (key := (tuple(call.callee for call in calls), places)) not in self.merged:
            self.merged[key] = self._kernel(launches, buffers, places)
        kernel, nodes = self.merged[key], tuple(name for call in calls for name in call.nodes)
        flops, traffic = (
            sum((getattr(call, x) for call in calls), dims.ZERO) for x in ("flops", "traffic")
        )
        b = GpuBuilder(self.module, Facts())
        with b.replacing(calls[-1]):
            b.add(loop.Call(kernel.symbol, buffers, kernel.sizes, flops, traffic, nodes))
        for call in calls[:-1]:
            call.detach()
            call.drop_all_references()

    def _kernel(
        self,
        launches: Sequence[_Launch],
        buffers: Sequence[loop.Buffer],
        places: Sequence[Sequence[int]],
    ) -> loop.Kernel:
        kernels = [launch.kernel for launch in launches]
        b = GpuBuilder(self.module, Facts(), set[str]().union(*map(symbols_of, kernels)))
        parameters = [b.parameter("x", x.type.dtype).buffer for x in buffers]
        ends = [dims.ZERO]
        for launch in launches:
            ends.append(b.let("end", ends[-1] + launch.count))
        with b.grid(ends[-1], launches[0].grid.threads) as (block, thread):
            for launch, own, start, end in zip(launches, places, ends, ends[1:], strict=False):
                mapping: dict[SSAValue, SSAValue] = {
                    x: parameters[i] for x, i in zip(parameters_of(launch.kernel), own, strict=True)
                }
                with b.when(at_most(start, block), at_most(block, end - 1)):
                    b.add(loop.Let(launch.grid.block, block - start))
                    b.add(loop.Let(launch.grid.thread, thread))
                    ops = *launch.before, *launch.grid.body.ops
                    b.scopes[-1].block.add_ops(op.clone(mapping) for op in ops)
        sizes = list(dict.fromkeys(size for kernel in kernels for size in kernel.sizes))
        name = "_".join(dict.fromkeys(kernel.symbol.partition(".")[0] for kernel in kernels))
        self.module.point = kernels[0]
        kernel = self.module.add(name, b.block, sizes, "; and ".join(k.comment for k in kernels))
        kernel.location = kernels[0].location
        return kernel


@dataclass(frozen=True)
class MergeLaunches(LoweringPass):
    """Makes one grid of small kernels that follow each other and are independent."""

    name = "merge-launches"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        merger, replaced = _Merger(ModuleBuilder(op, self.tuning_for(op))), set[str]()
        for block in [
            r.block for entry in entries(op) for inner in entry.walk() for r in inner.regions
        ]:
            for group in [group for group in merger.groups(block) if len(group) > 1]:
                replaced.update(call.callee for call, _ in group)
                merger.merge([call for call, _ in group], [launch for _, launch in group])
        called, kernels = {x.callee for x in op.walk() if isinstance(x, loop.Call)}, kernels_of(op)
        for name in replaced - called:
            kernels[name].detach()
