"""A sequence of calls of a model, which carries state from each to the next."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING

from tenfold.runtime.carrier import Carrier, Engine
from tenfold.runtime.signature import Signature
from tenfold.support.options import checked_seed, listed

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from tenfold.ir.dtypes import Array

    Feeds = Mapping[str, ArrayLike]


class Stream:
    """Made by `Model.stream`. Streams of one model share its code and weights, and nothing else."""

    def __init__(
        self, call: Callable[[Feeds, Callable[[Engine], list[Array]]], list[Array]]
    ) -> None:
        self._call, self._lock = call, threading.Lock()
        self._carrier: Carrier | None = None

    def run(
        self, output_names: Iterable[str] | None, feeds: Feeds, *, seed: int | None = None
    ) -> list[Array]:
        """The named outputs, or all that are not states. If the call fails, the state is unchanged.

        `feeds` needs no state. One that it has replaces the stream's own.
        """
        number, names = checked_seed(seed), listed(output_names)
        return self._call(feeds, lambda engine: self._step(engine, names, feeds, number))

    def _step(
        self, engine: Engine, output_names: list[str], feeds: Feeds, seed: int
    ) -> list[Array]:
        declared = engine.signature.declared
        chosen = declared.select(output_names) if output_names else None
        given: dict[str, Array] = {}
        if isinstance(feeds, Mapping) and not feeds.keys().isdisjoint(declared.state_inputs):  # pyright: ignore[reportUnnecessaryIsInstance]
            ports = tuple(declared.input(name) for name in declared.state_inputs if name in feeds)
            arrays = Signature(ports, ()).arrange({port.name: feeds[port.name] for port in ports})
            given = {port.name: array for port, array in zip(ports, arrays, strict=True)}
            feeds = {name: value for name, value in feeds.items() if name not in given}
        inputs = declared.stateless.arrange(feeds)
        with self._lock:
            carrier = self._carrier
            if carrier is None or given or carrier.engine is not engine:
                carrier = Carrier(engine, inputs, (carrier.state() if carrier else {}) | given)
            outputs = carrier.step(inputs, seed)
            self._carrier = carrier
            if not chosen:
                return outputs
            named = dict(zip((p.name for p in declared.stateless.outputs), outputs, strict=True))
            sources = {state.output: state.input for state in declared.states}
            names = [declared.outputs[number].name for number in chosen]
            return [named[n] if n in named else carrier.state()[sources[n]].copy() for n in names]

    def reset(self) -> None:
        """Forgets the state, so that the next call is like the first."""
        with self._lock:
            self._carrier = None
