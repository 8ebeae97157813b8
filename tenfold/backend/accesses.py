"""Loads and stores in C."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tenfold.backend.arithmetic import ArithmeticPrinter, CValue
from tenfold.backend.spelling import grouped
from tenfold.backend.writer import Writer, size_of
from tenfold.dialects.loop import Element
from tenfold.ir.dtypes import BOOL, U8
from tenfold.shapes import dims
from tenfold.shapes.dims import Dim
from tenfold.targets import Target


@dataclass(frozen=True)
class Root:
    """A C pointer or array. `writer` is that of the function that declares it."""

    name: str
    ctype: str
    writer: Writer


@dataclass(frozen=True)
class Pointer:
    """A buffer, as an offset from a root.

    A view gets no C variable of its own, so that the compiler sees the restrict pointer in each access.
    """

    root: Root
    element: Element
    offset: Dim = dims.ZERO
    """In bytes."""

    def view(self, offset: Dim, element: Element) -> Pointer:
        return Pointer(self.root, element, self.offset + offset * size_of(self.element))


class AccessPrinter:
    """Prints the loads and stores of one function."""

    def __init__(self, writer: Writer, arithmetic: ArithmeticPrinter, target: Target) -> None:
        self._writer = writer
        self._arithmetic = arithmetic
        self._instructions = arithmetic.instructions
        self._iso = target.lanes == 1
        self._register_size = 4 * target.lanes

    def _base(self, root: Root, ctype: str) -> str:
        if root.writer is not self._writer:
            self._writer.captured_buffers[root.name] = root.ctype
        return root.name if root.ctype == ctype else f"({ctype} *){root.name}"

    def _locate(self, pointer: Pointer, index: Dim) -> tuple[str, Dim]:
        """A C pointer to the elements, and an index from it."""
        ctype, size = self._writer.type(pointer.element), size_of(pointer.element)
        if pointer.root.ctype != "char" and pointer.offset.is_multiple_of(size):
            elements = Dim({term: factor // size for term, factor in pointer.offset.terms.items()})
            return self._base(pointer.root, ctype), elements + index
        if (offset := pointer.offset + index * size) == 0:
            return self._base(pointer.root, ctype), dims.ZERO
        bytes_ = f"{self._base(pointer.root, 'char')} + {grouped(self._writer.index(offset))}"
        return f"({ctype} *)({bytes_})", dims.ZERO

    def _element(self, pointer: Pointer, index: Dim) -> str:
        base, index = self._locate(pointer, index)
        return f"{grouped(base)}[{self._writer.index(index)}]"

    def address(self, pointer: Pointer, index: Dim = dims.ZERO) -> str:
        base, index = self._locate(pointer, index)
        return base if index == 0 else f"&{grouped(base)}[{self._writer.index(index)}]"

    def prefetch(self, pointer: Pointer, index: Dim) -> None:
        offset = self._writer.index(pointer.offset + index * size_of(pointer.element))
        self._writer.line(f"TF_PREFETCH({self._base(pointer.root, pointer.root.ctype)}, {offset});")

    def load(
        self, pointer: Pointer, index: Dim, stride: Dim, count: Dim | None, element: Element
    ) -> CValue:
        define, lanes = self._arithmetic.define, element.lanes
        count = _partial(count, lanes)
        if count == 0:
            return self._arithmetic.constant(np.zeros((), element.dtype), lanes)
        if pointer.element.lanes > 1:
            return define(element, self._element(pointer, index))
        if lanes == 1:
            text = self._element(pointer, index)
            text = f"{self._copier('load', element)}(&{text})" if self._iso else text
            text = f"{text} != 0" if element.dtype == BOOL else text
            if count is not None:
                text = f"{self._writer.index(count)} > 0 ? {text} : 0"
            return define(element, text)
        if stride == 0 and count is None:
            scalar = self.load(pointer, index, stride, None, pointer.element)
            return self._arithmetic.splat(scalar, lanes)
        stored = _in_memory(element)
        vector = define(stored, self._read(pointer, index, stride, count, stored))
        return self._arithmetic.cast(vector, element.dtype)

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

    def store(
        self, value: CValue, pointer: Pointer, index: Dim, stride: Dim, count: Dim | None
    ) -> None:
        if (count := _partial(count, value.lanes)) == 0:
            return
        self._writer.written.add(pointer.root.name)
        if pointer.element == value.element:
            place = self._element(pointer, index)
            text = f"{place} = {value};"
            if self._iso and value.lanes == 1:
                text = f"{self._copier('store', value.element)}(&{place}, {value});"
            guard = "" if count is None else f"if ({self._writer.index(count)} > 0) "
            return self._writer.line(guard + text)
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
        """The target's instruction, or else a function that stores a piece for each bit of the count."""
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

    def _copier(self, kind: str, element: Element) -> str:
        """A function that loads or stores by memcpy, as ISO C demands of memory that changes type."""
        ctype = self._writer.type(element)
        name = f"tf_{kind}_{ctype}"
        self._writer.prelude[name] = "static inline " + (
            f"{ctype} {name}(const void *p) {{ {ctype} v; memcpy(&v, p, sizeof v); return v; }}"
            if kind == "load"
            else f"void {name}(void *p, {ctype} v) {{ memcpy(p, &v, sizeof v); }}"
        )
        return name


def _in_memory(element: Element) -> Element:
    return Element(U8, element.lanes) if element.dtype == BOOL else element


def _partial(count: Dim | None, lanes: int) -> Dim | None:
    """The count of a masked access, simplified: None if it covers all lanes, and 0 if none."""
    if count is None:
        return None
    low, high = count.bounds()
    return None if low >= lanes else dims.ZERO if high <= 0 else count


def _whole(stride: Dim, step: str, count: Dim | None, limit: str, lanes: int) -> str:
    """The C condition under which the access is contiguous and unmasked; empty if it never is."""
    if stride.constant not in (None, 1) or (count is not None and count.constant is not None):
        return ""
    conditions = [f"{step} == 1"] * (stride != 1) + [f"{limit} == {lanes}"] * (count is not None)
    return " && ".join(conditions)
