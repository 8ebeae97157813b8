"""Loads and stores of vectors, in C."""

from __future__ import annotations

import numpy as np

from tenfold.backend.accesses import AccessPrinter, Pointer
from tenfold.backend.arithmetic import CValue
from tenfold.backend.writer import Writer, size_of
from tenfold.cpu.printer.arithmetic import VectorArithmetic
from tenfold.cpu.targets.target import Target
from tenfold.dialects.loop import Element
from tenfold.ir.dtypes import BOOL, U8
from tenfold.shapes import dims
from tenfold.shapes.dims import Dim


class VectorAccesses(AccessPrinter):
    def __init__(self, writer: Writer, arithmetic: VectorArithmetic, target: Target) -> None:
        super().__init__(writer, arithmetic, is_iso=target.lanes == 1)
        self._vectors, self._instructions = arithmetic, arithmetic.instructions
        self._register_size = 4 * target.lanes

    def prefetch(self, pointer: Pointer, index: Dim) -> None:
        offset = self._writer.index(pointer.offset + index * size_of(pointer.element))
        self._writer.line(f"TF_PREFETCH({self._base(pointer.root, pointer.root.ctype)}, {offset});")

    def load_lanes(
        self, pointer: Pointer, index: Dim, stride: Dim, count: Dim | None, element: Element
    ) -> CValue:
        if stride == 0 and count is None:
            scalar = self.load(pointer, index, stride, None, pointer.element)
            return self._vectors.splat(scalar, element.lanes)
        stored = _in_memory(element)
        vector = self._vectors.define(stored, self._read(pointer, index, stride, count, stored))
        return self._vectors.cast(vector, element.dtype)

    def _read(
        self, pointer: Pointer, index: Dim, stride: Dim, count: Dim | None, element: Element
    ) -> str:
        vector, address = self._writer.type(element), self.address(pointer, index)
        if stride == 1 and count is None:
            return f"TF_AT({vector}, {address})"
        if stride == 1 and count is not None and (load := self._instructions.partial_load(element)):
            return f"{load}({address}, {self._writer.index(count)})"
        start, step, limit = self._pieces(pointer, address, stride, count, element.lanes)
        if known := element.lanes if count is None else count.constant:
            lanes = ", ".join(f"{start}[{lane} * {step}]" for lane in range(known))
            apart = f"({vector}){{{lanes}}}"
        else:
            apart = f"TF_LANES({vector}, {limit}, {start}[tf_l * {step}])"
        whole = _whole(stride, step, count, limit, element.lanes)
        return f"{whole} ? ({vector})TF_AT({vector}, {start}) : {apart}" if whole else apart

    def store_lanes(
        self, value: CValue, pointer: Pointer, index: Dim, stride: Dim, count: Dim | None
    ) -> None:
        value = self._arithmetic.cast(value, _in_memory(value.element).dtype)
        vector, address = self._writer.type(value.element), self.address(pointer, index)
        if stride == 1 and count is None:
            return self._writer.line(f"TF_AT({vector}, {address}) = {value};")
        if stride == 1 and count is not None and (store := self._partial_store(value.element)):
            return self._writer.line(f"{store}({address}, {self._writer.index(count)}, {value});")
        start, step, limit = self._pieces(pointer, address, stride, count, value.lanes)
        if known := value.lanes if count is None else count.constant:
            each = (f"{start}[{lane} * {step}] = {value}[{lane}]" for lane in range(known))
            apart = ", ".join(each) + ";"
        else:
            each = f"{start}[tf_l * {step}] = {value}[tf_l];"
            apart = f"for (int tf_l = 0; tf_l < {limit}; tf_l++) {each}"
        if whole := _whole(stride, step, count, limit, value.lanes):
            self._writer.line(f"if ({whole}) TF_AT({vector}, {start}) = {value};")
        self._writer.line(f"else {apart}" if whole else apart)

    def _partial_store(self, element: Element) -> str | None:
        """The C function that stores the first `count` lanes, if there can be one.

        It is the target's instruction, or else stores a piece for each bit of the count.
        """
        writer, lanes, size = self._writer, element.lanes, size_of(element)
        if (name := self._instructions.partial_store(element)) or size > self._register_size:
            return name
        vector, picks = map(writer.type, (element, Element(np.dtype(f"i{size // lanes}"), lanes)))
        body = [
            f"if (count >= {lanes}) TF_AT({vector}, p) = v;",
            f"if (count >= {lanes} || count < 1) return;",
        ]
        while lanes := lanes // 2:
            size //= 2
            word = np.dtype(f"i{min(size, 8)}")
            words = writer.type(Element(word, size_of(element) // word.itemsize))
            piece = Element(word, size // word.itemsize)
            low = ", ".join(f"(({words})v)[{i}]" for i in range(piece.lanes))
            rest = ", ".join(str(lane ^ lanes) for lane in range(element.lanes))
            body += [
                f"if (count & {lanes}) {{",
                f"    const {writer.type(piece)} low = {{{low}}};",
                f"    p = (char *)memcpy(p, &low, {size}) + {size};",
                *[f"    v = TF_SHUFFLE({picks}, v, v, {rest});"] * (lanes > 1),
                "}",
            ]
        parameters = f"void *p, int64_t count, {vector} v"
        return writer.helper("void", f"tf_partial_store_{vector}", parameters, body)

    def _pieces(
        self, pointer: Pointer, address: str, stride: Dim, count: Dim | None, lanes: int
    ) -> tuple[str, str, str]:
        """The first address, the stride and the number of lanes, for going lane by lane."""
        writer = self._writer
        start = writer.names.numbered("p")
        ctype = writer.pointer_type(pointer.root.name, writer.type(pointer.element))
        writer.line(f"{ctype}const {start} = {address};")
        limit = dims.dim(lanes) if count is None else dims.minimum(count, lanes)
        return (
            start,
            writer.define("int64_t", writer.index(stride), "d"),
            f"({writer.index(limit)})",
        )


def _in_memory(element: Element) -> Element:
    return Element(U8, element.lanes) if element.dtype == BOOL else element


def _whole(stride: Dim, step: str, count: Dim | None, limit: str, lanes: int) -> str:
    """The C condition under which the access is contiguous and unmasked; empty if it never is."""
    if stride.constant not in (None, 1) or (count is not None and count.constant is not None):
        return ""
    conditions = [f"{step} == 1"] * (stride != 1) + [f"{limit} == {lanes}"] * (count is not None)
    return " && ".join(conditions)
