"""Proves that addresses are aligned, so that a vector can be one access, and that buffers are weights."""

from __future__ import annotations

import math
from functools import cache
from typing import cast

from xdsl.ir import BlockArgument, Operation, SSAValue

from tenfold.dialects import loop
from tenfold.dialects.loop.calls import Callers
from tenfold.dialects.loop.memory import origin
from tenfold.dialects.loop.op import function_of
from tenfold.shapes.dims import Atom, Dim

ALIGNMENT = 16
"""The runtime sees to it that each tensor starts at a multiple of this many bytes."""


class Factors:
    """What the values of one function's symbols are multiples of."""

    def __init__(self, function: Operation) -> None:
        self._known: dict[str, int] = {}
        for op in function.walk():
            for symbol in op.defined_symbols() if isinstance(op, loop.Op) else ():
                factor = self.of(op.value) if isinstance(op, loop.Let) else 1
                factor = (
                    math.gcd(self.of(op.start), op.step) if isinstance(op, loop.For) else factor
                )
                # Scopes may reuse a name.
                self._known[name] = math.gcd(self._known.get(name := str(symbol.name), 0), factor)

    def of(self, size: Dim) -> int:
        """The largest factor of `ALIGNMENT` that is known to divide it."""
        terms = (c * math.prod(map(self._of_atom, atoms)) for atoms, c in size.terms.items())
        return math.gcd(ALIGNMENT, *terms)

    def _of_atom(self, atom: Atom) -> int:
        if atom.kind in ("min", "max"):
            return math.gcd(*map(self.of, atom.args))
        return self._known.get(atom.name.partition("\0")[0], 1) if atom.kind == "symbol" else 1


class Origins:
    """Knows what all calls pass for a kernel's buffers."""

    def __init__(self, callers: Callers) -> None:
        self._callers, self.factors = callers, cache(Factors)

    def _passed(self, buffer: BlockArgument) -> list[loop.Buffer]:
        kernel = buffer.block.parent_op()
        calls = self._callers.of(kernel) if isinstance(kernel, loop.Kernel) else []
        return [call.buffers[buffer.index] for call in calls]

    def is_aligned(self, buffer: loop.Buffer) -> bool:
        """Whether it starts at a multiple of `ALIGNMENT`."""
        if isinstance(view := buffer.owner, loop.View):
            offset = view.offset * view.buffer.type.dtype.itemsize
            is_whole = self.factors(function_of(view)).of(offset) == ALIGNMENT
            return is_whole and self.is_aligned(view.buffer)
        if isinstance(buffer, BlockArgument):
            return all(map(self.is_aligned, self._passed(buffer)))
        return not isinstance(buffer.owner, loop.Local | loop.Seed)

    def is_weight(self, buffer: SSAValue) -> bool:
        if isinstance(root := origin(cast(loop.Buffer, buffer)), BlockArgument):
            return bool(passed := self._passed(root)) and all(map(self.is_weight, passed))
        return isinstance(root.owner, loop.Weight)
