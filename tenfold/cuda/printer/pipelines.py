"""Prints a grid's pipeline. Its feeders are further threads of each block, which branch off at the start.

They run the loops around the pipeline too, so they fill the next tile's stages while the others still
store the last one's results.
"""

from __future__ import annotations

import math
import textwrap
from collections import defaultdict
from collections.abc import Callable

from xdsl.ir import Operation, SSAValue

from tenfold.backend.accesses import Pointer
from tenfold.backend.kernels import FunctionPrinter
from tenfold.backend.spelling import scalar_type
from tenfold.cuda.printer.alignment import ALIGNMENT
from tenfold.cuda.printer.vectors import LaneAccesses
from tenfold.cuda.printer.writer import DeviceWriter
from tenfold.dialects import loop
from tenfold.dialects.loop.grids import WARP
from tenfold.dialects.loop.pipelines import GROUP_BYTES, ROW_BYTES, WARP_GROUP, is_staged
from tenfold.ir.declarative import expect
from tenfold.ir.dtypes import F16, F32, I8, NAMES, U8, DType
from tenfold.shapes import dims
from tenfold.shapes.dims import Dim
from tenfold.shapes.facts import Condition

_BARRIER_BYTES = 16
_INSTRUCTIONS = {
    F32: ("k8.f32.tf32.tf32", ", 1, 1"),
    F16: ("k16.f32.f16.f16", ", 1, 1, 0"),
    I8: ("k32.s32.s8.s8", ""),
    U8: ("k32.s32.u8.s8", ""),
}
"""By the left operand's type: the rest of wgmma's name, and its operands that neither negate nor transpose."""
_MOST_SUMS = 64
"""From this many accumulators on, a thread's share of registers in a block of 384 is too small."""


def feeders_registers(op: loop.Pipeline, grid: loop.Grid) -> int | None:
    """How many a feeder keeps, if the block's own threads need more than their share."""
    products = [x for x in op.walk() if isinstance(x, loop.Multiply)]
    sums = sum(x.columns // 2 * (1 + (x.b.type.dtype != F16)) for x in products)
    if (grid.threads, op.feeders) != (2 * WARP_GROUP, WARP_GROUP) or sums < _MOST_SUMS:
        return None
    fetches = [x for x in op.feed.walk() if isinstance(x, loop.Fetch)]
    computes = any(isinstance(x, loop.Store) for x in op.feed.walk())
    if sums <= 96:
        return 136 if len(products) == 1 else 88
    is_plain = not computes and len(fetches) <= 10 and all(len(x.conditions) <= 2 for x in fetches)
    return 56 if is_plain else 120 if sums <= 128 or len(products) > 1 else 88


def ring_bytes(size: int, depth: int) -> int:
    """The shared memory for a pipeline's stages and barriers, with room to align them."""
    return GROUP_BYTES + depth * (size + _BARRIER_BYTES)


class PipelinePrinter:
    def __init__(
        self,
        function: FunctionPrinter,
        writer: DeviceWriter,
        memory: LaneAccesses,
        op: loop.Pipeline,
        declared: Callable[[Dim, int], str],
    ) -> None:
        self._function, self._memory, self._op, self._declared = function, memory, op, declared
        self._writer, self.shared_bytes = writer, ring_bytes(op.size, op.depth)
        self._is_feeding = self._has_stored = False
        self._copied = -1
        """The last offset in a stage that a fetch of single chunks may write."""
        self._stage, self._rows = "", 0

    def feeders(self, grid: loop.Grid, registers: int | None) -> None:
        op, writer, function = self._op, self._writer, self._function
        self._rows = grid.threads // 2
        writer.line(
            f"tf_pipeline<{op.depth}, {op.size}> tf_ring({op.feeders}, {grid.threads // WARP});"
        )
        writer.line("tf_follow();")
        outside, self._is_feeding = dict(function.substitutes), True
        with writer.block() as head:
            head.append(f"if (threadIdx.x >= {grid.threads})")
            if registers:
                writer.line(f"tf_give_registers<{registers}>();")
            writer.line(
                f"{self._declared(op.feeder, op.feeders - 1)} = threadIdx.x - {grid.threads};"
            )
            function.region(grid.body)
            writer.line("return tf_ring.drain();")
        function.substitutes, self._is_feeding = outside, False
        if registers:
            writer.line(f"tf_take_registers<{registers}>();")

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
            op, start.offset.is_multiple_of(GROUP_BYTES), "a tile must start at a group of 8 rows"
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
        tests = self._tests([function.condition(test) for test in op.conditions])
        inside = self._writer.define("bool", tests) if tests else "true"
        size = math.gcd(op.count * itemsize, memory.alignment(source), memory.alignment(target))
        size = max(size, itemsize)
        fixed, moving = self._writer.split(function.dim(op.position), function.dim(self._op.step))
        start = memory.address(function.pointers[op.source], fixed)
        for first in map(dims.dim, range(0, op.count, size // itemsize if size >= 4 else 1)):
            to, at = (
                memory.address(target, first),
                f"{start} + ({self._writer.index(moving + first)})",
            )
            if size < 4:
                line(f"*{to} = {inside} ? *({at}) : 0;")
                self._has_stored = True
            else:
                line(f"tf_fetch<{size}>({to}, {at}, {inside});")
        self._copied = max(self._copied, target.offset.bounds()[1])

    def _tests(self, conditions: list[Condition]) -> str:
        """What all steps share is worked out before them, and should take few registers. So the tests on
        a term with a short range, such as a window's tap, become one mask with a bit for each value."""
        writer, step, tests = self._writer, self._function.dim(self._op.step), list[str]()
        masks = defaultdict[Dim, list[str]](list)
        for condition in conditions:
            fixed, moving = writer.split(condition.slack, step)
            term = -moving if -moving in masks else moving
            low, high = term.bounds()
            if condition.relation == "==" or high - low > 30 or moving == 0:
                tests.append(writer.condition(condition))
                continue
            first = -fixed - low if term == moving else fixed - low + 1
            mask = f"tf_from({writer.index(dims.maximum(dims.minimum(first, 31), 0))})"
            masks[term].append(mask if term == moving else f"~{mask}")
        for term, parts in masks.items():
            tests.append(f"({' & '.join(parts)}) >> ({writer.index(term - term.bounds()[0])}) & 1")
        return " & ".join(f"({test})" for test in tests)  # && would branch.

    def _multiply(self, op: loop.Multiply) -> None:
        sums, a, b = map(self._pointer, (op.sums, op.a, op.b))
        is_direct = op.a.type.dtype != F32
        dtype = (op.a if is_direct else op.b).type.dtype
        if not op.transposed:
            key = f"wgmma {op.columns} {NAMES[dtype]} {is_direct}"
            self._writer.prelude[key] = _wgmma(dtype, op.columns, is_direct)
        left = self._memory.address(a)
        if is_staged(op.a):
            tile = f"tf_address({self._tile(op, a)}), {self._rows * ROW_BYTES}, {'tf_ring.group' if self._rows > 64 else 0}"
            left = f"tf_tile<{self._writer.type(a.element)}>{{{tile}}}"
        if (
            not op.transposed
            and min(x.offset.bounds()[0] for x in [b] + [a] * is_direct) <= self._copied
        ):
            self._writer.line("tf_ring.fence();")
        form = f"{scalar_type(dtype)}, {op.columns}, {op.parts}" + ", true" * op.transposed
        form += f", false, {op.quarters}" * (op.quarters < 4)
        operands = f"{self._memory.address(sums)}, {left}, tf_address({self._tile(op, b)})"
        self._writer.line(f"tf_multiply{'_tiles' * is_direct}<{form}>({operands});")


def _wgmma(dtype: DType, columns: int, is_direct: bool) -> str:
    """One step of a product. The left operand is a descriptor if `is_direct`, or else in registers."""
    count, (shape, modes) = columns // 2, _INSTRUCTIONS[dtype]
    sum_, constraint = ("f32", "+f") if dtype.kind == "f" else ("i32", "+r")
    numbers = [f"%{i}" for i in range(count + (3 if is_direct else 6))]
    sums, a, b, accumulate = ",".join(numbers[:count]), ",".join(numbers[count:-2]), *numbers[-2:]
    slots = (i // 2 % 2 * (columns // 4) + i // 4 * 2 + i % 2 for i in range(count))
    outputs = textwrap.fill(
        ", ".join(f'"{constraint}"(d[{i}])' for i in slots), 90, subsequent_indent=" " * 10
    )
    if is_direct:
        parameter, inputs, modes = "u64 a", '"l"(a)', modes + ", 0" * (dtype == F16)
    else:
        parameter, inputs, a = (
            "const u32 *a",
            ", ".join(f'"r"(a[{i}])' for i in range(4)),
            f"{{{a}}}",
        )
    return f"""#if TF_HOPPER
TF_INLINE void tf_wgmma(tf_form<{scalar_type(dtype)}, {columns}>, {sum_} *d, {parameter}, u64 b, u32 accumulate) {{
    asm volatile(
        "{{.reg .pred p; setp.ne.u32 p, {accumulate}, 0; wgmma.mma_async.sync.aligned.m64n{columns}{shape} "
        "{{{sums}}}, {a}, {b}, p{modes};}}"
        : {outputs}
        : {inputs}, "l"(b), "r"(accumulate) : "memory");
}}
#endif"""
