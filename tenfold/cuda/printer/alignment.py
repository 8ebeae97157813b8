"""Proves that addresses are aligned, so that a vector can be one access."""

from __future__ import annotations

import math
from functools import cache

from xdsl.ir import BlockArgument, Operation

from tenfold.dialects import loop
from tenfold.dialects.loop.calls import Callers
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
        return self._known.get(atom.name, 1) if atom.kind == "symbol" else 1


class Alignment:
    """Knows which buffers of a module start at a multiple of `ALIGNMENT`."""

    def __init__(self, callers: Callers) -> None:
        self._callers, self.factors = callers, cache(Factors)

    def holds_for(self, buffer: loop.Buffer) -> bool:
        if isinstance(view := buffer.owner, loop.View):
            offset = view.offset * view.buffer.type.dtype.itemsize
            is_whole = self.factors(function_of(view)).of(offset) == ALIGNMENT
            return is_whole and self.holds_for(view.buffer)
        if isinstance(buffer, BlockArgument):
            kernel = buffer.block.parent_op()
            calls = self._callers.of(kernel) if isinstance(kernel, loop.Kernel) else []
            return all(self.holds_for(call.buffers[buffer.index]) for call in calls)
        return not isinstance(buffer.owner, loop.Local | loop.Seed)
