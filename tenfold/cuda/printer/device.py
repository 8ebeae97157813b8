"""Prints the body of a `loop.grid` as a kernel of CUDA C++."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.ir import Operation

from tenfold.backend.accesses import Pointer
from tenfold.backend.arithmetic import CValue
from tenfold.backend.kernels import FunctionPrinter
from tenfold.backend.writer import size_of
from tenfold.cuda.printer.alignment import ALIGNMENT, Origins
from tenfold.cuda.printer.pipelines import PipelinePrinter, feeders_registers
from tenfold.cuda.printer.vectors import LaneAccesses, LaneArithmetic, lane_of
from tenfold.cuda.printer.writer import INT_LIMIT, DeviceWriter
from tenfold.cuda.targets import as_gpu
from tenfold.dialects import loop
from tenfold.dialects.loop.grids import grid_of
from tenfold.dialects.loop.memory import is_local, origin
from tenfold.dialects.loop.op import function_of
from tenfold.dialects.loop.pipelines import is_staged
from tenfold.shapes import dims
from tenfold.shapes.dims import Dim

_MOST_UNROLLED = 128


@dataclass(frozen=True)
class PrintedGrid:
    name: str
    text: str
    prelude: dict[str, str]
    arguments: list[str]
    """The host's C for each parameter. All have 64 bits."""
    threads: int
    shared_bytes: int
    checks: bool
    has_pipeline: bool


class DevicePrinter(FunctionPrinter):
    writer: DeviceWriter  # pyright: ignore[reportIncompatibleVariableOverride]

    def __init__(
        self, host: FunctionPrinter, name: str, origins: Origins, reasons: dict[str, int]
    ) -> None:
        """`reasons` numbers the messages of all the model's checks, and grows."""
        super().__init__(host.kernels, DeviceWriter(host.writer), name)
        self.pointers, self.substitutes = host.pointers, dict(host.substitutes)
        self.arithmetic = self.lanes = LaneArithmetic(self.writer)
        self.accesses = self.memory = LaneAccesses(self.writer, self.lanes, self._alignment_of)
        self._origins, self._reasons, self._shared_bytes = origins, reasons, 0
        self._pipeline: PipelinePrinter | None = None

    def grid(self, op: loop.Grid) -> PrintedGrid:
        writer, self._factors = self.writer, self._origins.factors(function_of(op))
        blocks = min(self.dim(op.count).bounds()[1], INT_LIMIT - 1)
        writer.line(f"{self.declared(op.block, blocks - 1)} = blockIdx.x;")
        threads, kept = op.threads, None
        for inner in (inner for inner in op.walk() if isinstance(inner, loop.Pipeline)):
            self._pipeline = PipelinePrinter(self, writer, self.memory, inner, self.declared)
            self._shared_bytes, threads = self._pipeline.shared_bytes, threads + inner.feeders
            kept = (
                feeders_registers(inner, op)
                if as_gpu(self.kernels.target).moves_registers
                else None
            )
            self._pipeline.feeders(op, kept)
        writer.line(f"{self.declared(op.thread, op.threads - 1)} = threadIdx.x;")
        self._body(op)
        buffers, sizes = writer.captured_buffers, sorted(writer.captured_sizes)
        # A restrict pointer is read through a cache that earlier kernels' stores may not have reached.
        # And nvcc 13.0 may merge its load with one of memory that the kernel itself writes.
        weights = {p.root.name for x, p in self.pointers.items() if self._origins.is_weight(x)}
        restricted = () if _rereads(op) else weights
        parameters = [
            f"{'const ' * (name not in writer.written)}{ctype} *{'__restrict__ ' * (name in restricted)}{name}"
            for name, ctype in buffers.items()
        ]
        arguments = [f"(uintptr_t){name}" for name in buffers]
        if any(isinstance(inner, loop.Arrive) for inner in op.walk()):
            parameters.append("u32 *tf_arrivals")
            arguments.append("tf_arrivals(run)")
        parameters += [f"int64_t {size}" for size in sizes] + ["TF_CHECKS"] * self.checks
        # Unless it is told how few blocks suffice, ptxas spills registers to make room for more.
        has_teams = not self._pipeline and any(isinstance(x, loop.Across) for x in op.walk())
        bounds = f", {max(512 // threads, 1)}" if kept or has_teams else ""
        text = writer.function(f"TF_KERNEL({threads}{bounds}) {self.name}({', '.join(parameters)})")
        return PrintedGrid(
            self.name,
            text,
            writer.prelude,
            arguments + sizes,
            threads,
            self._shared_bytes,
            self.checks,
            bool(self._pipeline),
        )

    def _body(self, op: loop.Grid) -> None:
        """Waits for the kernel before as late as it can, so that weights are loaded meanwhile."""
        has_waited = self._pipeline is not None
        for inner in op.body.block.ops:
            if not has_waited and any(map(self._touches_data, inner.walk())):
                self.writer.line("tf_follow();")
                has_waited = True
            self.op(inner)
        if not has_waited:  # The next kernel relies on this one to have waited.
            self.writer.line("tf_follow();")

    def _touches_data(self, op: Operation) -> bool:
        if isinstance(op, loop.Load | loop.Store):
            is_private = isinstance(origin(op.buffer).owner, loop.Local | loop.Shared)
            return not (is_private or self._origins.is_weight(op.buffer))
        return isinstance(op, loop.Check | loop.Arrive)

    def _alignment_of(self, pointer: Pointer) -> int:
        root = next(buffer for buffer, own in self.pointers.items() if own.root is pointer.root)
        is_aligned = self._origins.is_aligned(root)  # pyright: ignore[reportArgumentType]
        return self._factors.of(pointer.offset) if is_aligned else 1

    def declared(self, symbol: Dim, most: int, is_constant: bool = True) -> str:
        """Declares a symbol's variable. From here on, dims know that it is no larger than `most`."""
        variable, name = self.declare(symbol), str(symbol.name)
        alias = str(self.substitutes.get(name, symbol).name)
        self.substitutes[name] = ranged = dims.symbol(alias, max(min(most, dims.LIMIT), 0) + 1)
        return f"{'const ' * is_constant}{self.writer.index_type(ranged)} {variable}"

    def let(self, symbol: Dim, value: Dim) -> None:
        name, is_sum = str(symbol.name), all(len(monomial) <= 1 for monomial in value.terms)
        # A short sum stays as it is, so that divisions of it can be simplified.
        is_plain = value.atom or (
            is_sum and len(value.terms) <= 1 + (() in value.terms) and value.bounds()[0] >= 0
        )
        most = max(min(_most(value), dims.LIMIT), 0)
        self.substitutes[name] = value if is_plain else self.writer.named(name, value, most)

    def _for(self, op: loop.For) -> None:
        if op.unroll and _fills_stage(op):
            # The copies' addresses then differ by constants, or are worked out before the pipeline's loop.
            return super()._for(op)
        start, stop, outside = self.dim(op.start), self.dim(op.stop), dict(self.substitutes)
        first, end = self.writer.index(start), self.writer.index(stop)
        # Copies of a loop's branches would only cost registers. Beside a pipeline, no loop is hot.
        prefix = "TF_ROLLED " * bool(self._pipeline or any(inner.regions for inner in op.body.ops))
        prefix = "TF_UNROLLED " if op.unroll or _indexes_registers(op) else prefix
        with self.writer.block() as head:
            # The counter passes the end by a step.
            declared = self.declared(op.counter, max(_most(start), _most(stop) + op.step), False)
            i = declared.rpartition(" ")[2]
            step = f"{i}++" if op.step == 1 else f"{i} += {op.step}"
            head.append(f"{prefix}for ({declared} = {first}; {i} < {end}; {step})")
            self.region(op.body)
        self.substitutes = outside

    def _local(self, op: loop.Local) -> None:
        root = self.root(op.results[0], op.element, op.results[0].name_hint or "local")
        self.writer.line(f"{root.ctype} {root.name}[{max(op.size, 1)}];")

    def op(self, op: Operation) -> None:
        values, lanes, line = self.values, self.lanes, self.writer.line
        match op:
            case _ if self._pipeline and self._pipeline.skips(op):
                pass
            case loop.Bind():
                line(f"{self.declared(op.symbol, dims.LIMIT)} = {values[op.value]};")
            case loop.Check():
                self.checks = True
                reason = self._reasons.setdefault(op.reason, len(self._reasons))
                line(f"if (!{lanes.all_of(values[op.condition])}) TF_FAULT({reason});")
            case loop.Shared():
                root = self.root(op.results[0], op.element, op.results[0].name_hint or "shared")
                line(
                    f"{root.ctype} *const {root.name} = TF_SHARED({root.ctype}, {self._shared_bytes});"
                )
                self._shared_bytes += int(dims.round_up(op.size * size_of(op.element), ALIGNMENT))
            case loop.Barrier() if grid := grid_of(op):
                line(f"tf_meet<{grid.threads}>();" if self._pipeline else "__syncthreads();")
            case loop.Across():
                values[op.results[0]] = self._across(op)
            case loop.Arrive() if grid := grid_of(op):
                counter = f"tf_arrivals + {self.index(op.group)}"
                arrival = f"tf_arrive<{grid.threads}>({counter}, {self.index(op.members)})"
                values[op.results[0]] = lanes.define(op.element, arrival)
            case loop.Splat():
                values[op.results[0]] = lanes.each_lane(op.element, values[op.value].text)
            case loop.Shuffle():
                both, count = (values[op.first], values[op.second]), op.first.type.lanes
                picked = (lane_of(both[i // count], i % count).text for i in op.picks)
                values[op.results[0]] = lanes.define(op.element, f"{{{', '.join(picked)}}}")
            case loop.Fold():
                values[op.results[0]] = lanes.fold(op.kind, values[op.value])
            case loop.Pipeline() | loop.Stage() | loop.Fetch() | loop.Multiply() if self._pipeline:
                self._pipeline.op(op)
            case loop.Prefetch():
                pass
            case _:
                super().op(op)

    def _across(self, op: loop.Across) -> CValue:
        scalar = loop.Element(op.element.dtype)
        ctype, pair = self.writer.type(scalar), [CValue(name, scalar) for name in ("a", "b")]
        combine = f"[]({ctype} a, {ctype} b) -> {ctype} {{ return {self.lanes.expression(op.kind, pair, scalar)}; }}"
        call = f"tf_across<{op.members}, {op.stride}>({lane_of(self.values[op.value])}, {combine})"
        return self.lanes.each_lane(op.element, call)


def _rereads(op: loop.Grid) -> bool:
    """Whether it loads from a tensor that it stores to."""
    read, written = (
        {origin(inner.buffer) for inner in op.walk() if isinstance(inner, kind)}
        for kind in (loop.Load, loop.Store)
    )
    return not all(map(is_local, read & written))


def _fills_stage(op: loop.For) -> bool:
    """By copies, or by stores without a division, around whose slow path the feeders would spill."""
    stores = any(isinstance(x, loop.Store) and is_staged(x.buffer) for x in op.body.ops)
    divides = any(x.name == "loop.div" for x in op.walk())
    return any(isinstance(x, loop.Fetch) for x in op.body.ops) or (stores and not divides)


def _indexes_registers(op: loop.For) -> bool:
    """Whether a short loop counts through a local array, which only constants keep in registers."""
    trips = (op.stop - op.start).constant
    return (
        trips is not None
        and trips <= _MOST_UNROLLED * op.step
        and any(
            is_local(inner.buffer)
            and any(op.counter.names & size.names for size in inner.used_dims())
            for inner in op.walk()
            if isinstance(inner, loop.Load | loop.Store | loop.View)
        )
    )


def _most(value: Dim) -> int:
    """The largest value of a dim. An interval alone would not see that a remainder is small."""
    for atom in value.atoms:
        if atom.kind == "floordiv" and value == atom.args[0] - atom.dim * atom.args[1]:
            low, high = atom.args[1].bounds()
            return high - 1 if low > 0 else max(high - 1, atom.args[0].bounds()[1])
    return value.bounds()[1]
