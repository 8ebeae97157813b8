"""The tokens that a language model has read, and its cache of them."""

from __future__ import annotations

import threading
from collections.abc import Iterable
from operator import index
from typing import TYPE_CHECKING

import numpy as np

from tenfold.errors import InputError
from tenfold.runtime.stream import Carrier, Engine
from tenfold.support.options import checked_integer

if TYPE_CHECKING:
    from tenfold.ir.dtypes import Array

_CHUNK = 256
"""The most tokens in one call, which bounds the workspace."""


class Context:
    """Runs a step as step.py imports it."""

    def __init__(self, engine: Engine, capacity: int) -> None:
        self.tokens: list[int] = []
        self.capacity, self.vocabulary = capacity, int(engine.signature.outputs[0].shape[0])
        self._engine, self._dtype = engine, engine.signature.inputs[0].dtype
        self._lock = threading.RLock()
        self._carrier = self._empty()
        self._cached = 0
        """How many tokens the cache holds, or -1 during a call. It may lag behind `tokens`."""

    def _empty(self) -> Carrier:
        return Carrier(self._engine, [np.zeros((1, 0), self._dtype)], {}, self.capacity)

    def feed(self, token_ids: Iterable[int]) -> Array:
        new = self.checked(token_ids)
        with self._lock:
            old = len(self.tokens)
            self._expect_room(old, len(new))
            if self._cached != old:
                self._forget()
            pending, self._cached = self.tokens[self._cached :] + new, -1
            *earlier, last = (pending[i : i + _CHUNK] for i in range(0, len(pending), _CHUNK))
            for chunk in earlier:
                self._carrier.step([np.array([chunk], self._dtype)])
            (logits,) = self._carrier.step([np.array([last], self._dtype)])
            self.tokens += new
            self._cached = len(self.tokens)
            return logits

    def restart(self, token_ids: Iterable[int]) -> Array:
        """Like `feed` on an empty context, but tokens that it starts with are not read again."""
        tokens = self.checked(token_ids)
        self._expect_room(0, len(tokens))
        with self._lock:
            pairs = enumerate(zip(self.tokens, tokens[:-1], strict=False))
            shortest = min(len(self.tokens), len(tokens) - 1)
            shared = next((i for i, (old, new) in pairs if old != new), shortest)
            self.rewind(shared)
            return self.feed(tokens[shared:])

    def _expect_room(self, old: int, new: int) -> None:
        if old + new > self.capacity:
            message = f"the context is full: {old} + {new} tokens exceed {self.capacity}"
            raise InputError(message, notes=["rewind, or choose a larger context"])

    def _forget(self) -> None:
        """Drops what the cache holds beyond `tokens`. If only all can go, they are read again."""
        if self._engine.signature.can_rewind:
            self._carrier.rewind(len(self.tokens))
            self._cached = len(self.tokens)
        else:
            self._carrier, self._cached = self._empty(), 0

    def rewind(self, length: int) -> None:
        with self._lock:
            del self.tokens[checked_integer("length", length, 0, len(self.tokens)) :]

    def checked(self, token_ids: Iterable[int]) -> list[int]:
        try:
            tokens = list(map(index, token_ids))
        except TypeError:
            raise InputError("the tokens must be a list of integers") from None
        if not tokens:
            raise InputError("there must be at least one token")
        for token in min(tokens), max(tokens):
            if not 0 <= token < self.vocabulary:
                raise InputError(f"token {token} is outside the vocabulary of {self.vocabulary}")
        return tokens
