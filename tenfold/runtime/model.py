"""A compiled model, as Python programs use it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from tenfold.errors import InputError
from tenfold.runtime.buffers import from_buffers, to_buffers
from tenfold.runtime.carrier import Engine
from tenfold.runtime.native import Native
from tenfold.runtime.signature import Port
from tenfold.runtime.stream import Stream
from tenfold.support.options import checked_integer, checked_seed

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from tenfold.ir.dtypes import Array
    from tenfold.runtime.profiling import Timing

    Feeds = Mapping[str, ArrayLike]


class Deferred(ABC):
    """Stands in for an engine that can only be made once the feeds are known."""

    @abstractmethod
    def select(self, feeds: Feeds | None) -> Engine:
        """The engine for these feeds; without any, the one that ran last."""


class Model:
    """Made by `tenfold.compile` and `tenfold.load`. Threads may share it, and it pickles."""

    def __init__(self, engine: Engine | Deferred) -> None:
        self._engine = engine

    @property
    def inputs(self) -> tuple[Port, ...]:
        return self._select(None).signature.declared.inputs

    @property
    def outputs(self) -> tuple[Port, ...]:
        return self._select(None).signature.declared.outputs

    def run(
        self, output_names: Iterable[str] | None, feeds: Feeds, *, seed: int | None = None
    ) -> list[Array]:
        """The named outputs, or all of them, as new arrays.

        Random ops without a seed of their own draw anew in each run, unless `seed` is given.
        """
        seed, engine = checked_seed(seed), self._select(feeds)
        chosen = engine.signature.declared.select(output_names) if output_names else None
        outputs = engine.run(_arranged(engine, feeds), seed)
        if engine.signature.lengths:
            views = from_buffers(engine.signature, outputs, are_outputs=True)
            outputs = [view if view.flags.c_contiguous else view.copy() for view in views]
        return [outputs[number] for number in chosen] if chosen else outputs

    def stream(self) -> Stream:
        """A new sequence of calls, in which the outputs that are states become the next inputs."""
        return Stream(self._select)

    def save(
        self, folder: str | PathLike[str], *, name: str = "model", embed_weights: bool = False
    ) -> None:
        """Writes the folder of C that `tenfold compile` would, and that `tenfold.load` reads."""
        from tenfold.runtime.folder import save

        engine = self._native(None)
        code = engine.code.configured(name, embed_weights)
        save(Path(folder), code, [engine.weights.data])

    def workspace_size(self, feeds: Feeds) -> int:
        """The bytes of scratch memory that a run on these inputs takes."""
        engine = self._native(feeds)
        return engine.workspace_size(_arranged(engine, feeds))

    def profile(self, feeds: Feeds, *, runs: int = 10) -> list[Timing]:
        """The median time of each kernel call, in the order of the code."""
        from tenfold.runtime.profiling import profile

        runs, engine = checked_integer("runs", runs, 1, 2**31 - 1), self._native(feeds)
        return profile(engine, _arranged(engine, feeds), runs)

    def _select(self, feeds: Feeds | None) -> Engine:
        return self._engine.select(feeds) if isinstance(self._engine, Deferred) else self._engine

    def _native(self, feeds: Feeds | None) -> Native:
        if not isinstance(engine := self._select(feeds), Native):
            raise InputError("this needs a model that was compiled with the engine 'c'")
        return engine


def _arranged(engine: Engine, feeds: Feeds) -> list[Array]:
    return to_buffers(engine.signature, engine.signature.declared.arrange(feeds))
