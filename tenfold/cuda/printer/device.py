"""Prints the body of a `loop.grid` as a kernel of CUDA C++."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.ir import Operation

from tenfold.backend.accesses import Pointer
from tenfold.backend.arithmetic import CValue
from tenfold.backend.kernels import FunctionPrinter
from tenfold.backend.writer import size_of
from tenfold.cuda.printer.alignment import ALIGNMENT, Alignment
from tenfold.cuda.printer.pipelines import PipelinePrinter
from tenfold.cuda.printer.vectors import LaneAccesses, LaneArithmetic, lane_of
from tenfold.cuda.printer.writer import INT_LIMIT, DeviceWriter
from tenfold.dialects import loop
from tenfold.dialects.loop.memory import is_local, origin
from tenfold.dialects.loop.op import function_of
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
    def __init__(
        self, host: FunctionPrinter, name: str, alignment: Alignment, reasons: dict[str, int]
    ) -> None:
        """`reasons` numbers the messages of all the model's checks, and grows."""
        super().__init__(host.kernels, DeviceWriter(host.writer), name)
        self.pointers, self.substitutes = host.pointers, dict(host.substitutes)
        self.arithmetic = self.lanes = LaneArithmetic(self.writer)
        self.accesses = self.memory = LaneAccesses(self.writer, self.lanes, self._alignment_of)
        self._alignment, self._reasons, self._shared_bytes = alignment, reasons, 0
        self._pipeline: PipelinePrinter | None = None

    def grid(self, op: loop.Grid) -> PrintedGrid:
        writer, self._factors = self.writer, self._alignment.factors(function_of(op))
        blocks = min(self.dim(op.count).bounds()[1], INT_LIMIT - 1)
        writer.line(f"{self.declared(op.block, blocks - 1)} = blockIdx.x;")
        threads = op.threads
        for inner in (inner for inner in op.walk() if isinstance(inner, loop.Pipeline)):
            self._pipeline = PipelinePrinter(self, self.memory, inner, self.declared)
            self._shared_bytes, threads = self._pipeline.shared_bytes, threads + inner.feeders
            self._pipeline.feeders(op)
        writer.line(f"{self.declared(op.thread, op.threads - 1)} = threadIdx.x;")
        self.region(op.body)
        buffers, sizes = writer.captured_buffers, sorted(writer.captured_sizes)
        # nvcc 13.0 may merge a load of a restrict pointer with one of memory that the kernel writes,
        # and then read both through the read-only cache.
        restrict = "" if _rereads(op) else "__restrict__ "
        parameters = [
            f"{ctype} *{name}" if name in writer.written else f"const {ctype} *{restrict}{name}"
            for name, ctype in buffers.items()
        ]
        parameters += [f"int64_t {size}" for size in sizes] + ["TF_CHECKS"] * self.checks
        text = writer.function(f"TF_KERNEL({threads}) {self.name}({', '.join(parameters)})")
        arguments = [*(f"(uintptr_t){name}" for name in buffers), *sizes]
        return PrintedGrid(
            self.name,
            text,
            writer.prelude,
            arguments,
            threads,
            self._shared_bytes,
            self.checks,
            bool(self._pipeline),
        )

    def _alignment_of(self, pointer: Pointer) -> int:
        root = next(buffer for buffer, own in self.pointers.items() if own.root is pointer.root)
        is_aligned = self._alignment.holds_for(root)  # pyright: ignore[reportArgumentType]
        return self._factors.of(pointer.offset) if is_aligned else 1

    def declared(self, symbol: Dim, most: int, is_constant: bool = True) -> str:
        """Declares a symbol's variable. From here on, dims know that it is no larger than `most`."""
        variable, name = self.declare(symbol), str(symbol.name)
        alias = str(self.substitutes.get(name, symbol).name)
        self.substitutes[name] = ranged = dims.symbol(alias, max(min(most, dims.LIMIT), 0) + 1)
        return f"{'const ' * is_constant}{self.writer.index_type(ranged)} {variable}"

    def let(self, symbol: Dim, value: Dim) -> None:
        if value.constant is not None:
            return super().let(symbol, value)
        if value.atom:  # It has a variable already.
            self.substitutes[str(symbol.name)] = value
            return
        expression = self.writer.index(value)
        self.writer.line(f"{self.declared(symbol, _most(value))} = {expression};")

    def _for(self, op: loop.For) -> None:
        start, stop, outside = self.dim(op.start), self.dim(op.stop), dict(self.substitutes)
        first, end = self.writer.index(start), self.writer.index(stop)
        # Copies of a loop's branches would only cost registers.
        prefix = "TF_ROLLED " * any(inner.regions for inner in op.body.ops)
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
            case loop.Barrier():
                line("__syncthreads();")
            case loop.Across():
                values[op.results[0]] = self._across(op)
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
