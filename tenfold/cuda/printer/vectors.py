"""Arithmetic on a thread's vectors, and their loads and stores, in CUDA C++."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tenfold.backend import spelling
from tenfold.backend.accesses import AccessPrinter, Pointer
from tenfold.backend.arithmetic import ArithmeticPrinter, CValue
from tenfold.backend.writer import Writer
from tenfold.cuda.printer.alignment import ALIGNMENT
from tenfold.dialects.loop import Element
from tenfold.dialects.loop.pipelines import GROUP_BYTES
from tenfold.ir.dtypes import BOOL, Array
from tenfold.shapes import dims
from tenfold.shapes.dims import Dim

LANE = "tf_l"


def lane_of(value: CValue, lane: object = LANE) -> CValue:
    return CValue(f"{value}[{lane}]", Element(value.dtype)) if value.lanes > 1 else value


class LaneArithmetic(ArithmeticPrinter):
    """A GPU has no vector units, so each op is the scalar one on each lane."""

    def __init__(self, writer: Writer) -> None:
        super().__init__(writer, has_fma=True)

    def each_lane(self, element: Element, expression: str) -> CValue:
        """A vector, from an expression for its lane `LANE`."""
        if element.lanes == 1:
            return self.define(element, expression)
        name = self._writer.names.numbered("v")
        self._writer.line(f"TF_LANES({self._type(element)}, {name}, {expression});")
        return CValue(name, element)

    def constant(self, array: Array, lanes: int) -> CValue:
        element = Element(array.dtype, lanes)
        if array.size > 1:
            return self.define(element, f"{{{', '.join(map(spelling.literal, array.flat))}}}")
        value = super().constant(array, 1)
        return value if lanes == 1 else self.each_lane(element, value.text)

    def apply(self, kind: str, args: Sequence[CValue], result: Element) -> CValue:
        if result.lanes == 1:
            return super().apply(kind, args, result)
        lanes = [lane_of(arg) for arg in args]
        return self.each_lane(result, self.expression(kind, lanes, Element(result.dtype)))

    def fold(self, kind: str, value: CValue) -> CValue:
        lanes = [lane_of(value, lane) for lane in range(value.lanes)]
        while half := len(lanes) // 2:
            pairs = zip(lanes[:half], lanes[half:], strict=True)
            lanes = [self.apply(kind, pair, Element(value.dtype)) for pair in pairs]
        return lanes[0]

    def all_of(self, flags: CValue) -> CValue:
        return self.fold("and", flags)


class LaneAccesses(AccessPrinter):
    """A vector is one access if its address is known to be aligned, and else one for each lane."""

    def __init__(
        self, writer: Writer, arithmetic: LaneArithmetic, alignment: Callable[[Pointer], int]
    ) -> None:
        super().__init__(writer, arithmetic, is_iso=False)
        self._lanes, self.alignment = arithmetic, alignment
        self.stages: set[str] = set()
        """The roots whose chunks are swizzled."""

    def _locate(self, pointer: Pointer, index: Dim) -> tuple[str, Dim]:
        if pointer.root.name not in self.stages:
            return super()._locate(pointer, index)
        return self._staged(pointer.view(index, pointer.element)), dims.ZERO

    def _staged(self, start: Pointer, more: str = "") -> str:
        """Whole groups of rows stay outside the swizzle, so that copies can share its result."""
        groups = max(start.offset.terms.get((), 0), 0) // GROUP_BYTES * GROUP_BYTES
        offset, ctype = (
            self._writer.index(start.offset - groups) + more,
            self._writer.type(start.element),
        )
        return f"({ctype} *)({start.root.name}{f' + {groups}' * (groups != 0)} + tf_swizzled({offset}))"

    def _is_whole(self, start: Pointer, stride: Dim, count: Dim | None, element: Element) -> bool:
        size = min(element.lanes * element.dtype.itemsize, ALIGNMENT)
        if start.root.name in self.stages and element.lanes * element.dtype.itemsize > ALIGNMENT:
            return False
        return stride == 1 and count is None and self.alignment(start) >= size

    def _lane(self, pointer: Pointer, index: Dim, stride: Dim) -> str:
        step = "" if stride == 1 else f" * {spelling.grouped(self._writer.index(stride))}"
        if pointer.root.name in self.stages:
            more = f" + {pointer.element.dtype.itemsize} * {LANE}{step}"
            return f"*{self._staged(pointer.view(index, pointer.element), more)}"
        wide = "(int64_t)" * (max(map(abs, stride.bounds())) >= 2**24)
        return f"{spelling.grouped(self.address(pointer, index))}[{wide}{LANE}{step}]"

    def load(
        self, pointer: Pointer, index: Dim, stride: Dim, count: Dim | None, element: Element
    ) -> CValue:
        is_plain = element.dtype != BOOL and pointer.element.lanes == 1
        if count is not None and is_plain and count.is_multiple_of(element.lanes):
            start = pointer.view(index, pointer.element)
            if element.lanes == 1 or self._is_whole(start, stride, None, element):
                address = f"(const {self._writer.type(element)} *){self.address(start)}"
                test = f"{self._writer.index(count // element.lanes)} > 0"
                return self._lanes.define(element, f"tf_load_if({address}, {test})")
        return super().load(pointer, index, stride, count, element)

    def load_lanes(
        self, pointer: Pointer, index: Dim, stride: Dim, count: Dim | None, element: Element
    ) -> CValue:
        start = pointer.view(index, pointer.element)
        if self._is_whole(start, stride, count, element) and element.dtype != BOOL:
            vector = self._writer.type(element)
            return self._lanes.define(
                element, f"*(const {vector} *){self.address(start, dims.ZERO)}"
            )
        text = self._lane(pointer, index, stride) + " != 0" * (element.dtype == BOOL)
        text = text if count is None else f"{LANE} < {self._writer.index(count)} ? {text} : 0"
        return self._lanes.each_lane(element, text)

    def store_lanes(
        self, value: CValue, pointer: Pointer, index: Dim, stride: Dim, count: Dim | None
    ) -> None:
        start, writer = pointer.view(index, pointer.element), self._writer
        if self._is_whole(start, stride, count, value.element):
            return writer.line(f"*({writer.type(value.element)} *){self.address(start)} = {value};")
        guard = "" if count is None else f"if ({LANE} < {writer.index(count)}) "
        place = self._lane(pointer, index, stride)
        writer.line(f"TF_EACH({value.lanes}) {guard}{place} = {lane_of(value)};")
