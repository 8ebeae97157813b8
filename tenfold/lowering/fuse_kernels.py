"""Groups ops into kernels, by what their `element` functions read and cost.

    %0 = nn.silu %x                        %2 = nn.fused %x, %w body(%a, %b) {
    %1 = nn.conv %0, %w {...}       =>       %0 = nn.silu %a
    %2 = nn.relu %1                          %1 = nn.conv %0, %b {...}
                                             %2 = nn.relu %1
                                             nn.yield %2
                                           }

Ops are visited last to first. Each is either stored, as the root of a new kernel, or computed where
its users read it. An op that only moves data is copied into every kernel that reads it; any other
joins one kernel, and only if that computes each element about once. A kernel holds at most one op
with a tuned schedule, its anchor: what comes before is its prologue, and what follows its epilogue.
A schedule may absorb a second such op into its prologue, unless someone has changed that one's.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, field

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, Region, SSAValue

from tenfold.dialects import nn
from tenfold.dialects.nn.function import functions
from tenfold.dialects.nn.scheduling import has_schedule
from tenfold.dialects.nn.shapes import facts_of, refine_shapes
from tenfold.ir import locations
from tenfold.lowering.access import Access, Read, access_of
from tenfold.lowering.outlining import kernel_key
from tenfold.lowering.schedules.base import BaseSchedule
from tenfold.lowering.schedules.generic import Generic
from tenfold.lowering.schedules.selection import candidates, is_as_selected, tuned_schedule
from tenfold.lowering.tuning import LoweringPass, Tuning
from tenfold.shapes.facts import Facts
from tenfold.transforms import record
from tenfold.transforms.dead_code import remove_dead_ops

_MOST_OPS = 40
_MOST_WORK = 100
"""Together these bound the depth of an expression, and the C compiler's time on one function."""
_MOST_ROUTES = 16
"""Bounds how often a kernel's code repeats an op, for different indices."""
_MOST_BRANCHES = 2
"""Bounds how many concats of concats an element is looked up through."""
_SPARE_WORK = 2
"""Recomputing this much for an element costs no more than storing and loading it."""
_ABSORBED_REPEATS = 8
"""About how often an anchor in a prologue reads its operands: once for each set of channels."""


@dataclass(eq=False)
class _Kernel:
    ops: list[nn.Op]
    """Last to first."""
    anchor: nn.Op | None = None
    reduces: bool = False
    absorbed: bool = False
    """Whether its prologue holds a second op with a schedule."""
    work: int = 0


@dataclass(frozen=True)
class _Route:
    """One path of reads from a kernel's result back to a value."""

    kernel: _Kernel
    reindexings: tuple[tuple[nn.Op, int], ...] = ()
    """The reads on the path that are not pointwise, each as an op and the number of its read."""
    in_reduction: bool = False
    branches: int = 0

    @property
    def is_prologue(self) -> bool:
        return any(op is self.kernel.anchor for op, _ in self.reindexings)


@dataclass
class _Fuser:
    block: Block
    facts: Facts
    tuning: Tuning
    accesses: dict[Operation, Access] = field(default_factory=dict[Operation, Access])
    schedules: dict[Operation, BaseSchedule] = field(default_factory=dict[Operation, BaseSchedule])
    anchors: dict[object, nn.Op] = field(default_factory=dict[object, nn.Op])
    """For each op that can be an epilogue, the anchor that it follows. An anchor maps to itself."""
    gathered: set[object] = field(default_factory=set[object])
    """The gathers of whole rows, and the ops that follow them pointwise."""
    probed: dict[Hashable, Access] = field(default_factory=dict[Hashable, Access])

    def run(self) -> None:
        ops = [op for op in self.block.ops if isinstance(op, nn.Op)]
        for op in ops:
            self._inspect(op)
        for op in ops:
            if (anchor := self._anchor_before(op)) is not None:
                self.anchors[op] = anchor
            if self._follows_gather(op):
                self.gathered.add(op)
        demands: dict[SSAValue, dict[_Route, float]] = defaultdict(lambda: defaultdict(float))
        """For each value, the routes that reach it, and how many elements each of them reads."""
        kernels: list[_Kernel] = []
        for op in reversed(ops):
            if op not in self.accesses:
                continue
            routes = demands.pop(op.result, {})
            if not self._can_inline(op, routes):
                if isinstance(op, nn.Constant):
                    continue
                kernels.append(_Kernel([]))
                routes = {_Route(kernels[-1]): float(self.tuning.nominal(op.result.type.size))}
            access = self.accesses[op]
            for kernel in dict.fromkeys(route.kernel for route in routes):
                kernel.ops.append(op)
                if op in self.schedules:
                    kernel.absorbed = kernel.anchor is not None
                    kernel.anchor = kernel.anchor or op
                    if kernel.absorbed:
                        host = self.schedules[kernel.anchor].name
                        message = f"{op.name}: joins a {host} kernel, whose schedule takes over"
                        record.remark(FuseKernels.name, op.location, message)
                kernel.reduces |= access.reduces
                kernel.work += access.work
            for route, times in routes.items():
                for number, read in enumerate(access.reads):
                    reindexings = (
                        route.reindexings if read.pointwise else (*route.reindexings, (op, number))
                    )
                    onward = _Route(
                        route.kernel,
                        reindexings,
                        route.in_reduction or access.reduces,
                        route.branches + access.branches,
                    )
                    demand = demands[op.operands[read.operand]]
                    again = _ABSORBED_REPEATS if op in self.schedules and route.reindexings else 1
                    demand[onward] = max(demand[onward], times * read.times * again)
        for kernel in kernels:
            if len(kernel.ops) > 1:
                _outline(kernel.ops[::-1])

    def _inspect(self, op: nn.Op) -> None:
        if isinstance(op, nn.Constant):
            if op.result.type.size == 1:
                self.accesses[op] = Access()
        elif (schedule := self._anchors_schedule(op)) is not None:
            if not schedule.fuses:
                return
            self.schedules[op] = schedule
            size = self.tuning.nominal(op.result.type.size)
            self.accesses[op] = Access(
                [
                    Read(i, schedule.reuse(x) * self.tuning.nominal(x.type.size) / size)
                    for i, x in enumerate(op.tensors)
                ]
            )
        elif op.has("element"):
            self.accesses[op] = self._access(op)

    def _access(self, op: nn.Op) -> Access:
        if (key := kernel_key(op)) not in self.probed:
            self.probed[key] = access_of(op, self.facts, self.tuning.nominal)
        return self.probed[key]

    def _anchors_schedule(self, op: nn.Op) -> BaseSchedule | None:
        """A sum whose schedule is yet to be selected is an anchor too, so that any finds its epilogue."""
        if has_schedule(op) or not (op.has("element") and candidates(op, self.tuning.target)):
            return tuned_schedule(op, self.tuning, self.facts)
        return Generic(op, self.tuning, self.facts) if self._access(op).reduces else None

    def _is_pointwise(self, op: Operation, value: SSAValue) -> bool:
        access = self.accesses.get(op)
        if access is None or access.reduces or op.parent is not self.block:
            return False
        return all(read.pointwise for read in access.reads if op.operands[read.operand] is value)

    def _anchor_before(self, op: nn.Op) -> nn.Op | None:
        if op in self.schedules:
            return op if self.schedules[op].has_epilogue else None
        for x in op.operands:
            if x.owner in self.anchors and all(self._is_pointwise(u.operation, x) for u in x.uses):
                return self.anchors[x.owner]
        return None

    def _follows_gather(self, op: nn.Op) -> bool:
        if op in self.accesses and self.accesses[op].gathers:
            return op.tensors[0].type.shape[-1:] == op.result.type.shape[-1:]
        return any(x.owner in self.gathered and self._is_pointwise(op, x) for x in op.operands)

    def _is_absorbed(self, op: nn.Op, route: _Route) -> bool:
        """Whether the kernel's anchor takes the anchor that `op` follows into its prologue."""
        anchor = route.kernel.anchor
        if anchor is None or route.kernel.absorbed or route.reindexings != ((anchor, 0),):
            return False
        if op not in self.anchors or not self.schedules[anchor].absorbs(inner := self.anchors[op]):
            return False
        return is_as_selected(inner, self.tuning, self.facts)

    def _can_inline(self, op: nn.Op, routes: dict[_Route, float]) -> bool:
        """Whether to compute the op in the kernels that read it, instead of storing it."""
        access, kernels = self.accesses[op], {route.kernel for route in routes}
        readers = [use.operation for use in op.result.uses]
        if isinstance(op, nn.Constant):
            return True
        if not routes or any(
            user not in self.accesses or user.parent is not self.block for user in readers
        ):
            return False
        if len(routes) > _MOST_ROUTES * len(kernels) or any(
            len(kernel.ops) >= _MOST_OPS for kernel in kernels
        ):
            return False
        if access.work and any(kernel.work >= _MOST_WORK for kernel in kernels):
            return False
        if access.branches and any(route.branches >= _MOST_BRANCHES for route in routes):
            return False
        route, *others = routes
        follows = not others and not route.reindexings and route.kernel.anchor is None
        if not others and self._is_absorbed(op, route):
            return True
        if op in self.schedules:
            return follows and self.schedules[op].has_epilogue and not route.kernel.reduces
        # What widens its elements, as dequantizing does, is better done after they are stored.
        if op in self.anchors and access.work and not _widens(op):
            return follows and not route.kernel.reduces
        # Gathered rows cannot be transposed in registers, so each element would be stored alone.
        is_transposed = any(self.accesses[reader].strides for reader, _ in route.reindexings)
        if op in self.gathered and access.work and is_transposed and route.kernel.anchor is None:
            return False
        repeats = sum(routes.values()) / self.tuning.nominal(op.result.type.size)
        if access.reduces:
            staged = not others and route.is_prologue and len(route.reindexings) == 1
            anchor = route.kernel.anchor
            is_wanted = anchor and len(kernels) == 1 and self.schedules[anchor].absorbs(op)
            return (
                follows or bool(is_wanted) or (staged and repeats <= 1 and not route.in_reduction)
            )
        if op.result.type.size == 1 or (access.work == 0 and not access.strides):
            return True
        work = access.work + 8 * access.strides
        return len(kernels) == 1 and (repeats - 1) * work <= _SPARE_WORK


def _widens(op: nn.Op) -> bool:
    size = op.result.type.size
    widths = [x.type.dtype.itemsize for x in op.tensors if x.type.size == size]
    return op.result.type.dtype.itemsize > max(widths, default=8)


def _outline(ops: list[nn.Op]) -> None:
    """Replaces the last op with an nn.fused that holds copies of all."""
    root, inner = ops[-1], {op.result for op in ops}
    inputs = tuple(dict.fromkeys(x for op in ops for x in op.tensors if x not in inner))
    body = Block(arg_types=[x.type for x in inputs])
    mapping: dict[SSAValue, SSAValue] = dict(zip(inputs, body.args, strict=True))
    copies = [op.clone_without_regions(mapping) for op in ops]
    body.add_ops([*copies, nn.Yield((copies[-1].result,))])
    fused = nn.Fused(inputs, Region(body))
    fused.set_result_types([root.result.type])
    fused.location = locations.merge(op.location for op in ops if op.operands)
    assert root.parent is not None
    root.parent.insert_op_before(fused, root)
    root.result.replace_all_uses_with(fused.result)


@dataclass(frozen=True)
class FuseKernels(LoweringPass):
    """Groups ops into the nn.fused regions that become one kernel each."""

    name = "fuse-kernels"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for function in functions(op):
            facts = refine_shapes(function)
            remove_dead_ops(function)
            self._fuse(function.body.block, facts, self.tuning_for(op, function))
            remove_dead_ops(function)

    def _fuse(self, block: Block, facts: Facts, tuning: Tuning) -> None:
        for op in block.ops:
            for region in () if isinstance(op, nn.Fused) else op.regions:
                self._fuse(region.block, facts_of(region.block, facts), tuning)
        _Fuser(block, facts.fork(), tuning).run()
