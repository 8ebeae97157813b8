"""A compiled model, as Python programs use it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Protocol

from numpy.typing import ArrayLike

from tenfold.backend import folder as folders
from tenfold.backend.native import Native, Timing
from tenfold.dialects.dtypes import Array
from tenfold.errors import InputError
from tenfold.signature import Port, Signature

Feeds = Mapping[str, ArrayLike]


class Engine(Protocol):
    signature: Signature

    def run(self, inputs: Sequence[Array]) -> list[Array]: ...


class Engines(Protocol):
    """The engines of a model that is compiled anew for each value of some inputs."""

    def select(self, feeds: Feeds | None) -> Engine:
        """Without feeds, the one that ran last."""
        ...


class Model:
    """Made by `tenfold.compile` and `tenfold.load`. Threads may share it, and it pickles."""

    def __init__(self, engines: Engines) -> None:
        self._engines = engines

    @property
    def inputs(self) -> tuple[Port, ...]:
        return self._engines.select(None).signature.inputs

    @property
    def outputs(self) -> tuple[Port, ...]:
        return self._engines.select(None).signature.outputs

    def run(self, output_names: Iterable[str] | None, feeds: Feeds) -> list[Array]:
        """The named outputs, or all of them, as new arrays."""
        engine = self._engines.select(feeds)
        chosen = engine.signature.select(output_names) if output_names else None
        outputs = engine.run(engine.signature.arrange(feeds))
        return [outputs[number] for number in chosen] if chosen else outputs

    def save(
        self, folder: str | PathLike[str], *, name: str = "model", embed_weights: bool = False
    ) -> None:
        """Writes the folder of C that `tenfold compile` would, and that `tenfold.load` reads."""
        engine = self._native(None)
        code = engine.code.configured(name, embed_weights)
        folders.save(Path(folder), code, [engine.weights.data])

    def workspace_size(self, feeds: Feeds) -> int:
        """The bytes of scratch memory that a run on these inputs takes."""
        engine = self._native(feeds)
        return engine.workspace_size(engine.signature.arrange(feeds))

    def profile(self, feeds: Feeds, *, runs: int = 10) -> list[Timing]:
        """The median time of each kernel call, in the order of the code."""
        if runs < 1:
            raise InputError(f"runs must be at least 1, not {runs}")
        engine = self._native(feeds)
        return engine.profile(engine.signature.arrange(feeds), runs)

    def _native(self, feeds: Feeds | None) -> Native:
        if not isinstance(engine := self._engines.select(feeds), Native):
            raise InputError("this needs a model that was compiled with the engine 'c'")
        return engine
