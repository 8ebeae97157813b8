"""Finds sizes for a module's inputs that pass its guards, for the checks that make inputs up."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping

from xdsl.dialects.builtin import ModuleOp

from tenfold.dialects import nn
from tenfold.dialects.nn.function import main_function
from tenfold.dialects.nn.op import arguments
from tenfold.dialects.nn.shapes import refine_shapes
from tenfold.ir.syntax import Reader, read_all
from tenfold.shapes import dims

_LONGEST_SEARCH = 64
_FARTHEST = 2**16


def accepted(
    wanted: Mapping[str, int], guards: Iterable[str], fixed: Collection[str]
) -> dict[str, int]:
    """The wanted sizes, with one changed at a time, and as little as will do, until the guards hold."""
    conditions = (read_all(text, Reader.condition) for text in guards)
    conditions, sizes = [c for c in conditions if c.names <= wanted.keys()], dict(wanted)
    for count, broken in enumerate(conditions, 1):
        steps = (sign * n for n in range(1, _FARTHEST) for sign in (1, -1))
        names = [name for name in reversed(sizes) if name in broken.names and name not in fixed]
        if names and not broken.holds(sizes):
            changes = (sizes | {name: sizes[name] + step} for step in steps for name in names)
            mended = (
                new for new in changes if min(new[name] for name in names) > 0 and broken.holds(new)
            )
            sizes = next(
                (new for new in mended if all(c.holds(new) for c in conditions[:count])), sizes
            )
    return sizes


class InputSizes:
    """What a module requires of the symbols in its inputs' shapes."""

    def __init__(self, module: ModuleOp) -> None:
        function = main_function(module.clone())
        self.facts = refine_shapes(function)
        self.types = [argument.type for argument in arguments(function.body.block)]
        names = sorted({name for t in self.types for size in t.shape for name in size.names})
        self.ranges = {name: self.facts.bounds(dims.symbol(name)) for name in names}
        guards = [op for op in function.walk() if isinstance(op, nn.Guard)]
        self.conditions = {
            guard.condition: guard.reason
            for guard in guards
            if guard.parent_op() is function and guard.condition.names.issubset(names)
        }
        """The guards' conditions that the inputs' shapes alone decide, with their reasons."""
        self.later = {g.condition: g.reason for g in guards if g.condition not in self.conditions}
        """The other conditions: those in regions, or on sizes that depend on data."""
        self.has_later_needs = bool(self.later) or any(
            isinstance(op, nn.Bind) for op in function.walk()
        )
        """Whether a run may refuse sizes that pass `conditions`."""

    def near(self, wanted: Mapping[str, int]) -> dict[str, int] | None:
        """Sizes that the guards accept, if clamping and rounding these gives some."""
        clamped = {n: min(max(wanted[n], low), high) for n, (low, high) in self.ranges.items()}
        # The factored form rounds a size to its multiple, and gives equal symbols one value.
        sizes = {n: self.facts.factored(dims.symbol(n)).evaluate(clamped) for n in clamped}
        is_possible = min(sizes.values(), default=0) >= 0
        return sizes if is_possible and all(c.holds(sizes) for c in self.conditions) else None

    def unlike(self, typical: Mapping[str, int], fixed: Collection[str]) -> list[dict[str, int]]:
        """Up to two sets of accepted sizes that show what the `typical` ones may hide.

        In the first, what is typically 1 is 3, and the other sizes are odd and unequal. The second
        has a batch of 2 and is otherwise as small as can be. Those in `fixed` stay.
        """
        usual = {name: typical[name] for name in self.ranges}
        batches = {name for name, size in usual.items() if size == 1}
        odd = {n: 3 if n in batches else usual[n] // 8 * 2 + 2 * i + 1 for i, n in enumerate(usual)}
        least = {name: 2 if name in batches else 1 for name in usual}
        found = [usual]
        for wanted in odd, least:
            for margin in range(_LONGEST_SEARCH):
                raised = {n: size + margin * (n not in batches) for n, size in wanted.items()}
                sizes = self.near(raised | {name: typical[name] for name in fixed})
                if sizes is not None and 0 not in sizes.values():
                    found += [sizes] * (sizes not in found)
                    break
        return found[1:]

    def shapes(self, sizes: Mapping[str, int]) -> list[tuple[int, ...]]:
        return [tuple(size.evaluate(sizes) for size in type_.shape) for type_ in self.types]
