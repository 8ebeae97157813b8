"""A language model's compiled steps, which all its sequences share."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from tenfold.ir.signature import Signature
from tenfold.runtime.stream import Carrier, Engine

if TYPE_CHECKING:
    from tenfold.ir.dtypes import Array

SEQUENCES = 8
"""The most that take a step together."""
SWITCHES = "tenfold.switches"
"""The key of a step's metadata that lists what switches.py has found."""

CHUNK = "tenfold.chunk"
"""The key that is there if a step cannot take `_CHUNK` tokens."""
_CHUNK = 256
"""The most tokens in one call, which bounds the workspace."""


class Program:
    def __init__(self, engine: Engine, capacity: int, batched: Callable[[], Engine | None]) -> None:
        """`batched` compiles the step on several sequences, if that can be done."""
        self._engine, self.capacity, self._batched = engine, capacity, batched
        signature, self._lock = engine.signature, threading.Lock()
        ids, self.vocabulary = signature.inputs[0], int(signature.outputs[0].shape[0])
        self._dtype, self.chunk = ids.dtype, int(signature.metadata.get(CHUNK, _CHUNK))
        self.switches = [*map(int, signature.metadata.get(SWITCHES, "").split())]
        """The lengths from which on the model reads all of a sequence in another way."""
        self.can_rewind = signature.can_rewind

    def carrier(self, like: Carrier | None = None, capacity: int | None = None) -> Carrier:
        """An empty cache, or a copy of one."""
        ids = np.zeros((1, 0), self._dtype)
        return Carrier(self._engine, [ids], like.state() if like else {}, capacity or self.capacity)

    def step(self, carrier: Carrier, tokens: Sequence[int]) -> Array:
        return carrier.step([np.array([tokens], self._dtype)])[0]

    def step_each(self, carriers: Sequence[Carrier], tokens: Sequence[int]) -> list[Array]:
        """Gives each cache one token."""
        rows: list[Array] = []
        for start in range(0, len(carriers), SEQUENCES):
            group, ids = carriers[start : start + SEQUENCES], tokens[start : start + SEQUENCES]
            if len(group) > 1:
                with self._lock:
                    if self._batch:
                        rows += self._batch.step(group, np.array(ids, self._dtype))
                        continue
            rows += (self.step(each, [token]) for each, token in zip(group, ids, strict=True))
        return rows

    @cached_property
    def _batch(self) -> _Batch | None:
        if (engine := self._batched()) is None:
            return None
        spares = [self.carrier(capacity=1) for _ in range(SEQUENCES)]
        return _Batch(engine, self._engine.signature, spares)


class _Batch:
    """Runs what the pass batch-sequences makes of a step, on caches that stay where they are."""

    def __init__(self, engine: Engine, single: Signature, spares: Sequence[Carrier]) -> None:
        """The `spares` stand in for the sequences that a call leaves out."""
        self._engine, self._spares, whole = engine, spares, engine.signature
        own, theirs = ({p.name: n for n, p in enumerate(s.inputs)} for s in (single, whole))
        self._buffers: list[tuple[int, int, int]] = []
        """The number of an input, and the sequence and the input of its cache that it is."""
        self._replaced: list[tuple[int, int, int]] = []
        """The same for the states and lengths that each call replaces."""
        for number, state in enumerate(whole.states):
            slot, twin = number // len(single.states), single.states[number % len(single.states)]
            assert state.axis == twin.axis, "both steps append to the same states"
            links = self._buffers if state.length else self._replaced
            links.append((theirs[state.input], slot, own[twin.input]))
            if state.length and twin.length:
                self._replaced.append((theirs[state.length], slot, own[twin.length]))
        self._replaced = sorted(set(self._replaced))
        self._joined = weakref.WeakKeyDictionary[Carrier, tuple[object, Carrier]]()
        """By the first of a group: the whole group, and the carrier of all its states."""

    def step(self, carriers: Sequence[Carrier], ids: Array) -> list[Array]:
        members = [*carriers, *self._spares[len(carriers) :]]
        group = [*map(weakref.ref, carriers)]
        known, joined = self._joined.get(carriers[0], (None, None))
        if joined is None or known != group:
            arrays = [ids] * len(self._engine.signature.inputs)
            for number, slot, own in self._buffers:
                arrays[number] = members[slot].arrays[own]
            joined = Carrier.around(self._engine, arrays)
            self._joined[carriers[0]] = group, joined
        for number, slot, own in self._replaced:
            joined.arrays[number] = members[slot].arrays[own]
        (logits,) = joined.step([ids.reshape(-1, 1, 1)])
        for number, slot, own in self._replaced:
            if slot < len(carriers):
                members[slot].arrays[own] = joined.arrays[number]
        return list(logits)
