"""Places every `loop.alloc` in one workspace, sharing memory between those never live together.

    %a = loop.alloc 16 * n : f32           %workspace = loop.workspace 128 * n : ui8
    %b = loop.alloc 16 * n : f32     =>    %a = loop.view %workspace[0] : f32
                                           %b = loop.view %workspace[64 * n] : f32

The arrangement is found at the nominal sizes, largest buffer first. What is kept of it is only which
buffer lies above which, so the offsets are expressions that are right for any sizes. Buffers whose
sizes need a symbol from `loop.bind` or `loop.let` form later stages, which lie above the earlier ones.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import cast

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass

from tenfold.dialects import loop
from tenfold.errors import ModelError
from tenfold.ir import dtypes
from tenfold.ir.declarative import describe
from tenfold.lowering.builders.module import symbols_of
from tenfold.lowering.nominal import Nominal
from tenfold.lowering.tuning import entries, recorded_options
from tenfold.shapes import dims
from tenfold.shapes.dims import Dim

_ALIGNMENT = 64


@dataclass(eq=False)
class _Buffer:
    op: loop.Alloc
    size: Dim
    """In bytes."""
    stage: int
    first: int
    last: int
    conflicts: list[_Buffer] = field(default_factory=list)
    """The buffers whose live ranges overlap this one's."""
    place: range | None = None
    """At the nominal sizes."""
    end: Dim | None = None
    below: int = 0
    """The buffers that lie below this one at any sizes, as a bit at the `first` of each."""


def _buffers(entry: loop.Entry, definitions: Sequence[Operation]) -> list[_Buffer]:
    """The entry's buffers, each with its live range, its conflicts and its stage.

    Stage 0 starts with the entry, and another after each of the `definitions` of a symbol.
    """
    times = {op: time for time, op in enumerate(entry.walk(region_first=True))}
    numbers = {op: stage for stage, op in enumerate(definitions, 1)}
    stages = dict.fromkeys(loop.THREADS.names, 0)
    stages |= {name: 0 for port in entry.inputs for size in port.type.shape for name in size.names}

    def uses(value: SSAValue, home: Operation) -> Iterator[int]:
        for use in value.uses:
            # A use inside a loop or a branch lasts until that ends.
            user = use.operation
            while user.parent is not home.parent:
                user = cast(Operation, user.parent_op())
            yield times[user]
            if isinstance(use.operation, loop.View):
                yield from uses(use.operation.results[0], home)

    buffers: list[_Buffer] = []
    live: list[_Buffer] = []
    for op, time in times.items():
        if isinstance(op, loop.Bind | loop.Let):
            stages[str(op.symbol.name)] = numbers[op]
        elif isinstance(op, loop.Alloc):
            if counters := op.size.names - stages.keys():
                message = f"{op.name}: its size cannot depend on the counter {min(counters)}"
                raise ModelError(message, describe(op.location))
            size = dims.round_up(op.size * op.element.dtype.itemsize, _ALIGNMENT)
            stage = max((stages[name] for name in size.names), default=0)
            # In a branch that is not taken, no guard has vouched for the size.
            size = size if op.parent_op() is entry else dims.maximum(size, 0)
            buffer = _Buffer(op, size, stage, time, max(uses(op.results[0], op), default=time))
            live = [other for other in live if other.last > time]
            for other in live:
                other.conflicts.append(buffer)
            buffer.conflicts += live
            live.append(buffer)
            buffers.append(buffer)
    return buffers


def _arrange(buffers: Sequence[_Buffer], nominal: Nominal) -> None:
    for buffer in sorted(buffers, key=lambda b: (b.stage, -nominal(b.size))):
        size = nominal(buffer.size)
        taken = [
            (other.place, other.stage) for other in buffer.conflicts if other.place is not None
        ]
        start = max((place.stop for place, stage in taken if stage < buffer.stage), default=0)
        for place, _ in sorted(taken, key=lambda pair: pair[0].start):
            if start + size > place.start:
                start = max(start, place.stop)
        buffer.place = range(start, start + size)


class _Stage:
    """Writes the offsets of one stage's buffers, and the request for a workspace that holds them."""

    def __init__(self, point: Operation, numbers: Iterator[int], suffix: str) -> None:
        while isinstance(point, loop.Guard | loop.Output) and point.next_op is not None:
            point = point.next_op
        self.point, self.numbers, self.suffix = point, numbers, suffix
        self.known: dict[Dim, Dim] = {}

    def add(self, op: loop.Op) -> None:
        assert self.point.parent is not None
        self.point.parent.insert_op_before(op, self.point)

    def named(self, hint: str, value: Dim) -> Dim:
        """Gives a value a symbol, by a `loop.let`, unless it is a short sum."""
        if len(value.terms) <= 2 and all(atom.kind == "symbol" for atom in value.atoms):
            return value
        if value not in self.known:
            self.known[value] = dims.symbol(f"{hint}{next(self.numbers)}{self.suffix}")
            self.add(loop.Let(self.known[value], value))
        return self.known[value]

    def above(self, buffers: Sequence[_Buffer]) -> tuple[Dim, int]:
        """The highest end of the buffers, and the set of all that lie below it, as bits."""
        top, below = dims.ZERO, 0
        for buffer in sorted(buffers, key=lambda b: -b.place.stop if b.place else 0):
            if buffer.end is not None and not below >> buffer.first & 1:
                below |= buffer.below | 1 << buffer.first
                top = self.named("offset", dims.maximum(top, buffer.end))
        return top, below

    def place(self, buffers: Sequence[_Buffer]) -> None:
        offsets: dict[_Buffer, Dim] = {}
        for buffer in sorted(buffers, key=lambda b: b.place.start if b.place else 0):
            offsets[buffer], buffer.below = self.above(buffer.conflicts)
            buffer.end = offsets[buffer] + self.named("bytes", buffer.size)
        self.add(workspace := loop.Workspace(self.above(buffers)[0]).typed(dtypes.U8))
        workspace.results[0].name_hint = "workspace"
        for buffer, offset in offsets.items():
            view = loop.View(cast(loop.Buffer, workspace.results[0]), offset).typed(
                buffer.op.element.dtype
            )
            assert buffer.op.parent is not None
            buffer.op.parent.insert_op_before(view, buffer.op)
            buffer.op.results[0].replace_all_uses_with(view.results[0])


def _expect_one_plan(module: ModuleOp, entry: loop.Entry) -> None:
    """Refuses IR that will need a second plan, whose buffers would overlap those of the first."""
    is_planned = any(isinstance(op, loop.Workspace) for op in entry.walk())
    for op in module.walk():
        if isinstance(op, loop.Compute) and not isinstance(op, loop.Extern):
            message = f"{op.name}: its scratch memory is not known yet"
            raise ModelError(message, describe(op.location), ["run expand-schedules first"])
        if is_planned and isinstance(op, loop.Alloc):
            message = f"{op.name}: the entry's workspace is planned already"
            raise ModelError(message, describe(op.location), ["add buffers before plan-memory"])


@dataclass(frozen=True)
class PlanMemory(ModulePass):
    """Places the entry's buffers in one workspace, by liveness."""

    name = "plan-memory"
    hints: tuple[str, ...] = ()

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        hints = (recorded.hints if (recorded := recorded_options(op)) else ()) + self.hints
        for entry in entries(op):
            _expect_one_plan(op, entry)
            definitions = [each for each in entry.walk() if isinstance(each, loop.Bind | loop.Let)]
            buffers = _buffers(entry, definitions)
            _arrange(buffers, Nominal((port.type for port in entry.inputs), hints))
            clashes = (name for name in symbols_of(entry) if name.startswith(("offset", "bytes")))
            numbers, suffix = count(), "_" * max(map(len, clashes), default=0)
            for stage in sorted({buffer.stage for buffer in buffers}):
                point = definitions[stage - 1].next_op if stage else entry.body.block.first_op
                assert point is not None
                _Stage(point, numbers, suffix).place(
                    [buffer for buffer in buffers if buffer.stage == stage]
                )
            for buffer in buffers:
                buffer.op.detach()
