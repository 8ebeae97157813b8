"""Passes that are sequences of other passes."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass


@dataclass(frozen=True)
class Pipeline(ModulePass):
    """A pass whose stages a tool can step through, to print, time or check each."""

    @abstractmethod
    def stages(self) -> Sequence[ModulePass]: ...

    def fitted(self, module: ModuleOp) -> Pipeline:
        """The pipeline for this module, where its stages depend on what the IR records."""
        return self

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for stage in self.fitted(op).stages():
            stage.apply(ctx, op)


def flatten(passes: Iterable[ModulePass], module: ModuleOp | None = None) -> Iterator[ModulePass]:
    """The passes, with each pipeline replaced by its stages for `module` as it is by then."""
    for step in passes:
        if isinstance(step, Pipeline):
            yield from flatten((step if module is None else step.fitted(module)).stages(), module)
        else:
            yield step


def end_stages(passes: Iterable[ModulePass], end: Literal[0, -1]) -> dict[str, str]:
    """For each pipeline among the passes or inside them, the name of its first or its last stage."""
    found: dict[str, str] = {}
    for step in passes:
        if isinstance(step, Pipeline) and (stages := list(flatten([step]))):
            found |= end_stages(step.stages(), end) | {step.name: stages[end].name}
    return found
