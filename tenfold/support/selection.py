"""Which part and which case of a model is to be imported."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tenfold.errors import NeedsInputs

if TYPE_CHECKING:
    from numpy.typing import NDArray

COUNTER_BITS = 32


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
    dims: Mapping[str, int] = field(default_factory=dict[str, int])
    """The symbolic sizes that are fixed."""
    state: Mapping[str, str] = field(default_factory=dict[str, str])
    """For each input that is a state, the output that it is taken from."""
    importer: Callable[[Path, Mapping[str, int]], Any] | None = None
    """Makes the module of a file and `dims`, in place of the usual import. Its `repr` is a key."""
    counts_runs: bool = False
    """Whether the low `COUNTER_BITS` of a run's seed count the runs. A random op with a seed of its
    own then goes on with its sequence in each run, where it would start again."""

    def key(self) -> object:
        fixed = [(name, a.dtype.name, a.shape, a.tobytes()) for name, a in self.fixed.items()]
        parts = fixed, self.shapes.items(), self.reversed_choices, self.dims.items()
        ordered = self.outputs, tuple(self.state.items()), self.importer, self.counts_runs
        return *ordered, *(tuple(sorted(part)) for part in parts)

    def meeting(self, needs: NeedsInputs, arrays: Mapping[str, NDArray[Any]]) -> Selection:
        """The case of these inputs."""
        if needs.what == "values":
            return replace(self, fixed={**self.fixed, **arrays})
        ranks = {name: ("",) * array.ndim for name, array in arrays.items()}
        return replace(self, shapes={**self.shapes, **ranks})
