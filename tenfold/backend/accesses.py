"""Loads and stores in C."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tenfold.backend.arithmetic import ArithmeticPrinter, CValue
from tenfold.backend.spelling import grouped
from tenfold.backend.writer import Writer, size_of
from tenfold.dialects.loop import Element
from tenfold.ir.dtypes import BOOL
from tenfold.shapes import dims
from tenfold.shapes.dims import Dim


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
    """Prints the loads and stores of one function, an element at a time. A machine adds vectors."""

    def __init__(self, writer: Writer, arithmetic: ArithmeticPrinter, is_iso: bool) -> None:
        """With `is_iso`, the code may not rely on a compiler's extensions."""
        self._writer, self._arithmetic, self._iso = writer, arithmetic, is_iso

    def _base(self, root: Root, ctype: str) -> str:
        if root.writer is not self._writer:
            self._writer.captured_buffers[root.name] = root.ctype
        return root.name if root.ctype == ctype else f"({ctype} *){root.name}"

    def _locate(self, pointer: Pointer, index: Dim) -> tuple[str, Dim]:
        """A C pointer to the elements, and an index from it."""
        ctype, size = self._writer.type(pointer.element), size_of(pointer.element)
        if pointer.root.ctype != "char" and pointer.offset.is_multiple_of(size):
            return self._base(pointer.root, ctype), pointer.offset // size + index
        if (offset := pointer.offset + index * size) == 0:
            return self._base(pointer.root, ctype), dims.ZERO
        bytes_ = f"{self._base(pointer.root, 'char')} + {grouped(self._writer.index(offset))}"
        return f"({ctype} *)({bytes_})", dims.ZERO

    def _element(self, pointer: Pointer, index: Dim) -> str:
        base, index = self._locate(pointer, index)
        return f"{grouped(base)}[{self._writer.offset(index)}]"

    def address(self, pointer: Pointer, index: Dim = dims.ZERO) -> str:
        base, index = self._locate(pointer, index)
        return base if index == 0 else f"&{grouped(base)}[{self._writer.offset(index)}]"

    def load(
        self, pointer: Pointer, index: Dim, stride: Dim, count: Dim | None, element: Element
    ) -> CValue:
        if (count := _partial(count, element.lanes)) == 0:
            return self._arithmetic.constant(np.zeros((), element.dtype), element.lanes)
        if pointer.element.lanes != element.lanes:
            return self.load_lanes(pointer, index, stride, count, element)
        text = self._element(pointer, index)
        if element.lanes == 1:
            text = f"{self._copier('load', element)}(&{text})" if self._iso else text
            text = f"{text} != 0" if element.dtype == BOOL else text
            text = text if count is None else f"{self._writer.index(count)} > 0 ? {text} : 0"
        return self._arithmetic.define(element, text)

    def store(
        self, value: CValue, pointer: Pointer, index: Dim, stride: Dim, count: Dim | None
    ) -> None:
        if (count := _partial(count, value.lanes)) == 0:
            return
        self._writer.written.add(pointer.root.name)
        if pointer.element != value.element:
            return self.store_lanes(value, pointer, index, stride, count)
        place = self._element(pointer, index)
        text = f"{place} = {value};"
        if self._iso and value.lanes == 1:
            text = f"{self._copier('store', value.element)}(&{place}, {value});"
        guard = "" if count is None else f"if ({self._writer.index(count)} > 0) "
        self._writer.line(guard + text)

    def load_lanes(
        self, pointer: Pointer, index: Dim, stride: Dim, count: Dim | None, element: Element
    ) -> CValue:
        """A vector, from a buffer of scalars."""
        raise NotImplementedError

    def store_lanes(
        self, value: CValue, pointer: Pointer, index: Dim, stride: Dim, count: Dim | None
    ) -> None:
        raise NotImplementedError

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


def _partial(count: Dim | None, lanes: int) -> Dim | None:
    """The count of a masked access, simplified: None if it covers all lanes, and 0 if none."""
    if count is None:
        return None
    low, high = count.bounds()
    return None if low >= lanes else dims.ZERO if high <= 0 else count
