"""What a tuned schedule is."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import ClassVar

from tenfold.dialects import nn
from tenfold.ir import dtypes
from tenfold.lowering.builders.kernel import KernelBuilder
from tenfold.shapes import dims
from tenfold.shapes.dims import Dim


class Schedule(ABC):
    """A way to compute one op that beats the generic nest. It reads operands with `kernel.b.load`,
    which brings in the prologue, and hands results to `kernel.finish`, which adds the epilogue."""

    name: ClassVar[str]
    has_epilogue: ClassVar[bool] = True

    def reuse(self, operand: nn.Value) -> float:
        """How often each element of the operand is loaded."""
        return 1

    def absorbs(self, op: nn.Op) -> bool:
        """Whether the prologue of the first operand may hold `op`, which has a schedule too."""
        return False

    def flops(self) -> Dim:
        """The arithmetic that the kernel does, for profiles."""
        return dims.ZERO

    @abstractmethod
    def emit(self, kernel: KernelBuilder) -> None: ...


def computes_in_f32(op: nn.Op) -> bool:
    types = [value.type for value in (*op.tensors, op.result)]
    kinds = {dtypes.computed_in(t.dtype) for t in types} - {dtypes.BOOL}
    return kinds == {dtypes.F32} and not any(0 in t.shape for t in types)
