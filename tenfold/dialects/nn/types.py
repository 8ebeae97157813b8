"""Tensor types, whose shapes are symbolic."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
from xdsl.ir import Attribute, Data, SSAValue, TypeAttribute
from xdsl.parser import AttrParser
from xdsl.printer import Printer

from tenfold.ir import dtypes
from tenfold.ir.declarative import read_with
from tenfold.ir.dtypes import DType
from tenfold.ir.syntax import Reader
from tenfold.shapes.dims import Dim, DimLike, Shape, product, shape_of


@dataclass(frozen=True)
class Quantization:
    """Says that a stored integer q stands for (q - zero_point) * scale."""

    scale: float
    zero_point: int


class TensorType(Data[tuple[Shape, DType, Quantization | None]], TypeAttribute):
    """`!nn.tensor<[batch, 3, 2 * h], f32>`, or with the elements `quant<ui8, 0.5, 128>`."""

    name = "nn.tensor"

    @property
    def shape(self) -> Shape:
        return self.data[0]

    @property
    def dtype(self) -> DType:
        return self.data[1]

    @property
    def quantization(self) -> Quantization | None:
        return self.data[2]

    @property
    def zero_point(self) -> int:
        """The element that stands for 0."""
        return self.quantization.zero_point if self.quantization else 0

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Dim:
        """The number of elements."""
        return product(self.shape)

    @property
    def static_shape(self) -> tuple[int, ...] | None:
        static = all(size.constant is not None for size in self.shape)
        return tuple(map(int, self.shape)) if static else None

    def with_shape(self, shape: Iterable[DimLike]) -> TensorType:
        return tensor(shape, self.dtype, self.quantization)

    def map_dims(self, change: Callable[[Dim], Dim]) -> TensorType:
        shape = tuple(map(change, self.shape))
        return self if shape == self.shape else self.with_shape(shape)

    @property
    def element_text(self) -> str:
        name = dtypes.NAMES[self.dtype]
        if (quant := self.quantization) is None:
            return name
        return f"quant<{name}, {np.float32(quant.scale)!s}, {quant.zero_point}>"

    def __str__(self) -> str:
        return f"!nn.tensor<{list(self.shape)}, {self.element_text}>"

    @staticmethod
    def read(reader: Reader) -> TensorType:
        reader.expect("!nn.tensor")
        return TensorType.read_body(reader)

    @staticmethod
    def read_body(reader: Reader) -> TensorType:
        reader.expect("<")
        shape = [reader.dim() for _ in reader.items("[]")]
        if any(size.bounds()[1] < 0 for size in shape):
            reader.fail("a size cannot be negative")
        reader.expect(",")
        quantization = None
        if reader.accept("quant"):
            reader.expect("<")
            dtype = reader.dtype()
            reader.expect(",")
            scale = float(np.float32(reader.number()))
            reader.expect(",")
            quantization = Quantization(scale, reader.integer())
            low, high = dtypes.limits(dtype)
            if not dtypes.is_integer(dtype) or not low <= quantization.zero_point <= high:
                reader.fail("quantized elements are integers whose range holds the zero point")
            reader.expect(">")
        else:
            dtype = reader.dtype()
        reader.expect(">")
        return tensor(shape, dtype, quantization)

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> tuple[Shape, DType, Quantization | None]:
        return read_with(parser, cls.read_body).data

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(str(self).removeprefix("!nn.tensor"))


def retype(value: SSAValue, type_: TensorType) -> None:
    value._type = type_  # pyright: ignore[reportPrivateUsage]


def tensor(
    shape: Iterable[DimLike], dtype: DType = dtypes.F32, quantization: Quantization | None = None
) -> TensorType:
    return TensorType((shape_of(shape), np.dtype(dtype), quantization))


def symbols_in(types: Iterable[Attribute]) -> set[str]:
    """The names of the symbols in the shapes of tensor types."""
    shapes = (type_.shape for type_ in types if isinstance(type_, TensorType))
    return {name for shape in shapes for size in shape for name in size.names}


Value = SSAValue[TensorType]
