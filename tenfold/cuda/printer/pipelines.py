"""Prints a grid's pipeline. Its feeders are further threads of each block, which branch off at the start.

They run the loops around the pipeline too, so they fill the next tile's stages while the others still
store the last one's results.
"""

from __future__ import annotations

import math
import textwrap
from collections.abc import Callable

from xdsl.ir import Operation, SSAValue

from tenfold.backend.accesses import Pointer
from tenfold.backend.kernels import FunctionPrinter
from tenfold.cuda.printer.alignment import ALIGNMENT
from tenfold.cuda.printer.vectors import LaneAccesses
from tenfold.dialects import loop
from tenfold.dialects.loop.grids import WARP
from tenfold.dialects.loop.pipelines import GROUP_ROWS, ROW_BYTES, is_staged
from tenfold.ir.declarative import expect
from tenfold.shapes import dims
from tenfold.shapes.dims import Dim

_GROUP_BYTES = GROUP_ROWS * ROW_BYTES
_BARRIER_BYTES = 16


def ring_bytes(size: int, depth: int) -> int:
    """The shared memory for a pipeline's stages and barriers, with room to align them."""
    return _GROUP_BYTES + depth * (size + _BARRIER_BYTES)


class PipelinePrinter:
    def __init__(
        self,
        function: FunctionPrinter,
        memory: LaneAccesses,
        op: loop.Pipeline,
        declared: Callable[[Dim, int], str],
    ) -> None:
        self._function, self._memory, self._op, self._declared = function, memory, op, declared
        self._writer, self.shared_bytes = function.writer, ring_bytes(op.size, op.depth)
        self._is_feeding = self._has_stored = False
        self._copied = -1
        """The last offset in a stage that a fetch of single chunks may write."""
        self._stage = ""

    def feeders(self, grid: loop.Grid) -> None:
        op, writer, function = self._op, self._writer, self._function
        writer.line(
            f"tf_pipeline<{op.depth}, {op.size}> tf_ring({op.feeders}, {grid.threads // WARP});"
        )
        outside, self._is_feeding = dict(function.substitutes), True
        with writer.block() as head:
            head.append(f"if (threadIdx.x >= {grid.threads})")
            writer.line(
                f"{self._declared(op.feeder, op.feeders - 1)} = threadIdx.x - {grid.threads};"
            )
            function.region(grid.body)
            writer.line("return tf_ring.drain();")
        function.substitutes, self._is_feeding = outside, False

    def skips(self, op: Operation) -> bool:
        """Feeders leave out what is neither in their region, around it, nor an index that they know."""
        if not self._is_feeding or self._op.feed.is_ancestor(op) or op.is_ancestor(self._op):
            return False
        if isinstance(op, loop.View) and op.buffer not in self._function.pointers:
            return True
        if isinstance(op, loop.Let | loop.View):
            names = (name for size in op.used_dims() for name in self._function.dim(size).names)
            return not all(map(self._writer.knows, names))
        return True

    def op(self, op: loop.Pipeline | loop.Stage | loop.Fetch | loop.Multiply) -> None:
        match op:
            case loop.Pipeline():
                self._steps(op)
            case loop.Stage():
                root = self._function.root(op.results[0], op.element, "stage", "char")
                self._memory.stages.add(root.name)
                self._writer.line(f"char *const {root.name} = {self._stage};")
            case loop.Fetch():
                self._fetch(op)
            case loop.Multiply():
                self._multiply(op)

    def _steps(self, op: loop.Pipeline) -> None:
        function, writer = self._function, self._writer
        count, outside = function.dim(op.count), dict(function.substitutes)
        end = writer.index(count)
        with writer.block() as head:
            declared = self._declared(op.step, count.bounds()[1]).removeprefix("const ")
            step = declared.rpartition(" ")[2]
            head.append(f"TF_ROLLED for ({declared} = 0; {step} < {end}; {step}++)")
            self._stage = writer.names.fresh("slot")
            if self._is_feeding:
                writer.line(f"char *const {self._stage} = tf_ring.claim();")
                function.region(op.feed)
                stores = (
                    x for x in op.feed.walk() if isinstance(x, loop.Store) and is_staged(x.buffer)
                )
                has_stored = self._has_stored or any(True for _ in stores)
                writer.line(f"tf_ring.commit<{str(has_stored).lower()}>();")
            else:
                writer.line(f"char *const {self._stage} = tf_ring.await();")
                function.region(op.use)
                writer.line("tf_ring.release();")
        function.substitutes = outside

    def _pointer(self, buffer: SSAValue, index: Dim = dims.ZERO) -> Pointer:
        pointer = self._function.pointers[buffer]
        return pointer.view(self._function.dim(index), pointer.element)

    def _tile(self, op: loop.Op, start: Pointer) -> str:
        """The address of a group of rows, which the swizzle leaves where it is."""
        expect(
            op, start.offset.is_multiple_of(_GROUP_BYTES), "a tile must start at a group of 8 rows"
        )
        return f"{start.root.name} + {self._writer.index(start.offset)}"

    def _fetch(self, op: loop.Fetch) -> None:
        function, memory, line = self._function, self._memory, self._writer.line
        source, target = self._pointer(op.source, op.position), self._pointer(op.stage, op.index)
        itemsize = op.stage.type.dtype.itemsize
        if op.packed:
            expect(
                op,
                memory.alignment(source) == ALIGNMENT,
                f"its source must be aligned to {ALIGNMENT} bytes",
            )
            ends = f"{self._tile(op, target)}, {memory.address(source)}, {function.index(self._op.feeder)}"
            return line(f"tf_ring.fetch_packed<{op.count * itemsize}, {self._op.feeders}>({ends});")
        tests = " && ".join(self._writer.condition(function.condition(c)) for c in op.conditions)
        inside = self._writer.define("bool", tests) if tests else "true"
        size = math.gcd(op.count * itemsize, memory.alignment(source), memory.alignment(target))
        size = max(size, itemsize)
        for first in map(dims.dim, range(0, op.count, size // itemsize if size >= 4 else 1)):
            to, at = memory.address(target, first), memory.address(source, first)
            if size < 4:
                line(f"*{to} = {inside} ? *{at} : 0;")
                self._has_stored = True
            else:
                at = f"{inside} ? (const void *)({at}) : {source.root.name}" if tests else at
                line(f"tf_fetch<{size}>({to}, {at}, {inside});")
        self._copied = max(self._copied, target.offset.bounds()[1])

    def _multiply(self, op: loop.Multiply) -> None:
        self._writer.prelude[f"wgmma {op.columns}"] = _wgmma(op.columns)
        sums, a, b = map(self._pointer, (op.sums, op.a, op.b))
        left = f"tf_address({self._tile(op, a)})" if is_staged(op.a) else self._memory.address(a)
        operands = f"{self._memory.address(sums)}, {left}, tf_address({self._tile(op, b)})"
        if b.offset.bounds()[0] <= self._copied:
            self._writer.line("tf_ring.fence();")
        self._writer.line(f"tf_multiply<{op.columns}, {op.parts}>({operands});")


def _wgmma(columns: int) -> str:
    count = columns // 2
    numbers = [f"%{i}" for i in range(count + 6)]
    sums, a, b, accumulate = ",".join(numbers[:count]), ",".join(numbers[count:-2]), *numbers[-2:]
    outputs = textwrap.fill(
        ", ".join(f'"+f"(d[{i}])' for i in range(count)), 90, subsequent_indent=" " * 10
    )
    return f"""#if TF_HOPPER
template <> __device__ __forceinline__ void tf_wgmma<{columns}>(f32 *d, const u32 *a, u64 b, u32 accumulate) {{
    asm volatile(
        "{{.reg .pred p; setp.ne.u32 p, {accumulate}, 0; wgmma.mma_async.sync.aligned.m64n{columns}k8.f32.tf32.tf32 "
        "{{{sums}}}, {{{a}}}, {b}, p, 1, 1;}}"
        : {outputs}
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "r"(accumulate) : "memory");
}}
#endif"""
