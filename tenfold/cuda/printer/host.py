"""Prints the host's side of a model for a GPU. Its pointers are the device's, so it reads by copying."""

from __future__ import annotations

from collections.abc import Callable

from xdsl.ir import Operation

from tenfold.backend.accesses import AccessPrinter
from tenfold.backend.arithmetic import ArithmeticPrinter, CValue
from tenfold.backend.entry import EntryPrinter
from tenfold.backend.kernels import FunctionPrinter
from tenfold.backend.writer import Writer
from tenfold.dialects import loop
from tenfold.dialects.loop.memory import is_local
from tenfold.errors import ModelError, UnsupportedError
from tenfold.ir.declarative import describe, expect
from tenfold.ir.dtypes import BOOL


class HostScalars:
    """The host computes scalars alone, and launches grids."""

    def __init__(
        self, writer: Writer, launch: Callable[[FunctionPrinter, loop.Grid], None]
    ) -> None:
        self.arithmetic = ArithmeticPrinter(writer, has_fma=True)
        self.accesses = AccessPrinter(writer, self.arithmetic, is_iso=False)
        self._launch = launch

    def loop_head(self, op: loop.For, start: str, condition: str, step: str) -> str:
        return f"for ({start}; {condition}; {step})"

    def op(self, function: FunctionPrinter, op: Operation) -> None:
        if not isinstance(op, loop.Grid):
            notes = ["run the pass lower, with a GPU as its target"]
            raise ModelError(f"{op.name} cannot become a GPU's code", describe(op.location), notes)
        self._launch(function, op)


class HostPrinter(FunctionPrinter):
    def op(self, op: Operation) -> None:
        types = (x.type for x in op.results if isinstance(x.type, loop.ValueType | loop.BufferType))
        expect(op, all(type_.lanes == 1 for type_ in types), "outside a grid there are no vectors")
        match op:
            case loop.Load() | loop.Store() if not is_local(op.buffer):
                self._copy(op)
            case loop.Extern():
                message = f"the back end '{op.backend}' calls its library on the host's memory"
                notes = ["compile for a CPU, or without this plugin"]
                raise UnsupportedError(message, describe(op.location), notes)
            case _:
                super().op(op)

    def _copy(self, op: loop.Load | loop.Store) -> None:
        self.takes_run, writer = True, self.writer
        pointer, index, _, count = self._access(op)
        address = self.accesses.address(pointer, index)
        guard = "" if count is None else f"if ({writer.index(count)} > 0) "
        if isinstance(op, loop.Store):
            writer.written.add(pointer.root.name)
            value = self.values[op.value]
            return writer.line(f"{guard}tf_write(run, {address}, &{value}, sizeof {value});")
        name = writer.names.numbered("v")
        writer.line(f"{writer.type(op.element)} {name} = 0;")
        writer.line(f"{guard}tf_read(run, &{name}, {address}, sizeof {name});")
        is_flag = op.element.dtype == BOOL
        self.values[op.results[0]] = (
            self.arithmetic.define(op.element, f"{name} != 0")
            if is_flag
            else CValue(name, op.element)
        )


class GpuEntryPrinter(EntryPrinter, HostPrinter):
    fault_test = "tf_checked"
    seed = "tf_seed(run)"
