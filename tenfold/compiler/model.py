"""A compiled model, as Python programs use it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from tenfold.errors import InputError
from tenfold.ir.signature import Port
from tenfold.runtime.buffers import from_buffers, to_buffers
from tenfold.runtime.devices import DeviceArray, any_on_device
from tenfold.runtime.native import Native
from tenfold.runtime.stream import Engine, Stream
from tenfold.support.options import checked_integer, checked_seed, listed

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from tenfold.ir.dtypes import Array
    from tenfold.runtime.profiling import Timing

    Feeds = Mapping[str, ArrayLike]


T = TypeVar("T")


class Engines:
    """What a model runs on. Here it is one engine; a subclass compiles others as calls need them."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def last(self) -> Engine:
        """The one that ran last."""
        return self._engine

    def call(self, feeds: Feeds, action: Callable[[Engine], T]) -> T:
        """Does `action` with the engine for these feeds."""
        return action(self._engine)


class Model:
    """Made by `tenfold.compile` and `tenfold.load`. Threads may share it, and it pickles."""

    def __init__(self, engine: Engines) -> None:
        self._engines = engine

    @property
    def inputs(self) -> tuple[Port, ...]:
        return self._engines.last().signature.declared.inputs

    @property
    def outputs(self) -> tuple[Port, ...]:
        return self._engines.last().signature.declared.outputs

    @property
    def metadata(self) -> dict[str, str]:
        """The `metadata_props` of the ONNX model."""
        return dict(self._engines.last().signature.metadata)

    @property
    def device(self) -> int | None:
        """The number of the GPU that it runs on, or None for the CPU."""
        device = self._engines.last().device
        return device.number if device else None

    def run(
        self, output_names: Iterable[str] | None, feeds: Feeds, *, seed: int | None = None
    ) -> list[Array]:
        """The named outputs, or all of them, as new arrays.

        On a GPU, a feed may be any tensor there that offers DLPack. The outputs are then `DeviceArray`s.
        Random ops without a seed of their own draw anew in each run, unless `seed` is given.
        """
        number, names = checked_seed(seed), listed(output_names)

        def run(engine: Engine) -> list[Array]:
            chosen = engine.signature.declared.select(names) if names else None
            outputs = engine.run(_arranged(engine, feeds), number)
            if engine.signature.lengths:
                views = from_buffers(engine.signature, outputs, are_outputs=True)
                outputs = [_dense(view) for view in views]
            return [outputs[position] for position in chosen] if chosen else outputs

        return self._engines.call(feeds, run)

    def stream(self) -> Stream:
        """A new sequence of calls, in which the outputs that are states become the next inputs."""
        return Stream(self._engines.call)

    def save(
        self,
        folder: str | PathLike[str],
        *,
        name: str = "model",
        embed_weights: bool = False,
        build: bool = False,
    ) -> None:
        """Writes the folder of C that `tenfold compile` would, and that `tenfold.load` reads.

        With `build` it holds a shared library too, so that loading needs no compiler.
        """
        from tenfold.backend.folder import save
        from tenfold.backend.templates import configured

        engine = _native(self._engines.last())
        code = configured(engine.code, name, embed_weights)
        save(Path(folder), code, [engine.weights.data], engine.library_of(code) if build else None)

    def workspace_size(self, feeds: Feeds) -> int:
        """The bytes of scratch memory that a run on these inputs takes."""
        return self._engines.call(feeds, lambda e: _native(e).workspace_size(_arranged(e, feeds)))

    def profile(self, feeds: Feeds, *, runs: int = 10) -> list[Timing]:
        """The median time of each kernel call, in the order of the code."""
        from tenfold.runtime.profiling import profile

        runs = checked_integer("runs", runs, 1, 2**31 - 1)
        return self._engines.call(feeds, lambda e: profile(_native(e), _arranged(e, feeds), runs))


def _native(engine: Engine) -> Native:
    if not isinstance(engine, Native):
        raise InputError("this needs a model that was compiled with the engine 'c'")
    return engine


def _arranged(engine: Engine, feeds: Feeds) -> list[Array]:
    signature, device = engine.signature, engine.device
    arrays = signature.declared.arrange(feeds, device)
    return to_buffers(signature, arrays, None, device if device and any_on_device(arrays) else None)


def _dense(array: Array) -> Array:
    return array if isinstance(array, DeviceArray) or array.flags.c_contiguous else array.copy()
