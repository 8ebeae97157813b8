"""The upstream ops that xDSL lacks, or does not print in a way that serves."""

from __future__ import annotations

import json
from dataclasses import dataclass

import numpy as np
from xdsl.dialects import arith, builtin
from xdsl.ir import Attribute, BuiltinAttribute, Data, SSAValue
from xdsl.irdl import IRDLOperation, irdl_op_definition, operand_def, prop_def, result_def
from xdsl.parser import AttrParser
from xdsl.printer import Printer

from tenfold.ir import dtypes
from tenfold.ir.dtypes import Array
from tenfold.linalg.types import element_type, tensor_type
from tenfold.shapes.dims import shape_of

_LONGEST_LIST = 64
_CHUNK = 2**20


@irdl_op_definition
class RemfOp(arith.FloatingPointLikeBinaryOperation):
    name = "arith.remf"


@irdl_op_definition
class TensorBitcastOp(IRDLOperation):
    name = "tensor.bitcast"
    source = operand_def()
    result = result_def()
    assembly_format = "$source attr-dict `:` type($source) `to` type($result)"

    def __init__(self, source: SSAValue, result_type: Attribute) -> None:
        super().__init__(operands=[source], result_types=[result_type])


@dataclass(frozen=True, eq=False)
class _Held:
    """An array that compares by identity, as the contents of an attribute must be hashable."""

    array: Array


class Elements(Data[_Held], BuiltinAttribute):
    """`dense<...>`, printed straight from an array, which may be a mapped file.

    xDSL's own attribute makes a Python number of every element to print it, takes 0.0 and -0.0 for
    a splat, and spells bools in hexadecimal, which releases of MLIR read in different ways.
    """

    name = "dense"

    @property
    def type(self) -> Attribute:
        return tensor_type(shape_of(self.data.array.shape), self.data.array.dtype)

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> _Held:
        parser.raise_error("this attribute reads back as xDSL's own")

    def print_builtin(self, printer: Printer) -> None:
        printer.print_string(self.name)
        self.print_parameter(printer)
        printer.print_string(f" : {self.type}")

    def print_parameter(self, printer: Printer) -> None:
        array = self.data.array
        with printer.in_angle_brackets():
            if array.size <= _LONGEST_LIST or array.dtype == dtypes.BOOL:
                _print_list(printer, array)
            else:
                _print_bytes(printer, array)


def _print_list(printer: Printer, array: Array) -> None:
    if not isinstance(element := element_type(array.dtype), builtin.AnyFloat):
        printer.print_string(json.dumps(array.tolist()))
    elif array.ndim:
        with printer.in_square_brackets():
            printer.print_list(array, lambda row: _print_list(printer, np.asarray(row)))
    else:
        printer.print_float(float(array), element)


def _print_bytes(printer: Printer, array: Array) -> None:
    data = np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
    printer.print_string('"0x')
    for start in range(0, len(data), _CHUNK):
        printer.print_string(data[start : start + _CHUNK].hex())
    printer.print_string('"')


@irdl_op_definition
class TensorConstantOp(IRDLOperation):
    name = "arith.constant"
    value = prop_def(Elements)
    result = result_def()

    def __init__(self, array: Array) -> None:
        value = Elements(_Held(array))
        super().__init__(properties={"value": value}, result_types=[value.type])

    def print(self, printer: Printer) -> None:
        printer.print_string(" ")
        printer.print_attribute(self.value)
