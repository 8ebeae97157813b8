"""Which part and which case of a model is to be imported."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from numpy.typing import NDArray


@dataclass(frozen=True)
class Selection:
    outputs: tuple[str, ...] | None = None
    """None stands for all."""
    fixed: Mapping[str, NDArray[Any]] = field(default_factory=dict[str, Any])
    """The values of the inputs that must be known when compiling."""
    shapes: Mapping[str, tuple[int | str, ...] | None] = field(default_factory=dict[str, Any])
    """Replaces the declared shapes of inputs, unless it is None. An empty name is a symbol of its
    own. An input that is named here is fed, even if it has a default."""
    reversed_choices: frozenset[int] = frozenset()
    """See `NodeBuilder.choose`."""

    def key(self) -> object:
        fixed = [(name, a.dtype.name, a.shape, a.tobytes()) for name, a in self.fixed.items()]
        parts = fixed, self.shapes.items(), self.reversed_choices
        return self.outputs, *(tuple(sorted(part)) for part in parts)
