"""Adds kernels to a module."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Sequence

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, Region

from tenfold.dialects import loop
from tenfold.dialects.loop.verifier import kernels_of
from tenfold.lowering.tuning import Tuning, entries
from tenfold.shapes.dims import Dim


def symbols_of(function: loop.Function) -> set[str]:
    """The name of every symbol that a function takes or defines."""
    if isinstance(function, loop.Entry):
        taken = [size for port in function.inputs for size in port.type.shape]
    else:
        taken = list(function.sizes) if isinstance(function, loop.Kernel) else []
    inner = (op for op in function.walk() if isinstance(op, loop.Op))
    defined = [symbol for op in inner for symbol in op.defined_symbols()]
    return {name for size in (*taken, *defined) for name in size.names}


class ModuleBuilder:
    def __init__(self, module: ModuleOp, tuning: Tuning) -> None:
        self.module, self.tuning = module, tuning
        self.symbols = {name for entry in entries(module) for name in symbols_of(entry)}
        """The names of the model's symbols, which kernels must not shadow."""
        self.routines: dict[Hashable, loop.Kernel] = {}
        """The kernels that other kernels share."""
        self.point: Operation | None = None
        """New kernels go before this op, or else at the end."""
        self._names = set(kernels_of(module))
        self._counts = Counter[str]()

    def release(self, symbol: str) -> None:
        """Frees the name of a kernel that is about to be replaced."""
        self._names.remove(symbol)

    def add(
        self, name: str, body: Block, sizes: Sequence[Dim], comment: str, schedule: str = ""
    ) -> loop.Kernel:
        """Adds a kernel. If its name is taken, it gets a number."""
        symbol = name
        while symbol in self._names:
            self._counts[name] += 1
            symbol = f"{name}.{self._counts[name] + 1}"
        self._names.add(symbol)
        kernel = loop.Kernel(Region(body), symbol, tuple(sizes), comment, schedule)
        if self.point is None:
            self.module.body.block.add_op(kernel)
        else:
            self.module.body.block.insert_op_before(kernel, self.point)
        return kernel
