"""The tokens that a language model has read, and its cache of them."""

from __future__ import annotations

import threading
from collections.abc import Generator, Iterable, Mapping
from contextlib import ExitStack, contextmanager
from operator import index
from typing import TYPE_CHECKING

from tenfold.errors import InputError
from tenfold.generation.program import Program
from tenfold.runtime.stream import Carrier
from tenfold.support.options import checked_integer

if TYPE_CHECKING:
    from tenfold.ir.dtypes import Array


class Context:
    """Runs a step as step.py imports it."""

    def __init__(self, program: Program) -> None:
        self.program, self.capacity = program, program.capacity
        self.tokens: list[int] = []
        self.lock = threading.RLock()
        self.carrier: Carrier = program.carrier()
        self._cached = 0
        """How many tokens the cache holds for sure. That may be fewer or more than `tokens`."""
        self._is_settled = True
        """False from the start of a call until it succeeds: the cache may then hold more."""
        self._switch = 0
        """The last of the program's switches that the sequence had reached when the cache was filled."""

    def fork(self) -> Context:
        other = Context(self.program)
        with self.lock:
            self._keep(len(self.tokens))
            other.tokens, other._cached = self.tokens.copy(), self._cached
            other.carrier, other._switch = self.program.carrier(self.carrier), self._switch
        return other

    def rewind(self, length: int) -> None:
        with self.lock:
            del self.tokens[checked_integer("length", length, 0, len(self.tokens)) :]

    def checked(self, token_ids: Iterable[int], old: int) -> list[int]:
        """Tokens that are to follow `old` others."""
        try:
            tokens = list(map(index, token_ids))
        except TypeError:
            raise InputError("the tokens must be a list of integers") from None
        if not tokens:
            raise InputError("there must be at least one token")
        vocabulary = self.program.vocabulary
        for token in min(tokens), max(tokens):
            if not 0 <= token < vocabulary:
                raise InputError(f"token {token} is outside the vocabulary of {vocabulary}")
        if old + len(tokens) > self.capacity:
            message = f"the context is full: {old} + {len(tokens)} tokens exceed {self.capacity}"
            raise InputError(message, notes=["rewind, or choose a larger context"])
        return tokens

    def unread(self, sequence: list[int]) -> list[list[int]]:
        """The chunks that bring the cache to this sequence. They hold at least its last token.

        The cache then counts as unknown, until `settle`.
        """
        shared = min(len(self.tokens), len(sequence) - 1)
        if self.tokens[:shared] != sequence[:shared]:
            shared = next(i for i in range(shared) if self.tokens[i] != sequence[i])
        del self.tokens[shared:]
        # Beyond a switch every token is read otherwise, so the first chunk must reach it.
        switch = max((n for n in self.program.switches if n <= len(sequence)), default=0)
        self._keep(shared)
        if switch != self._switch or self._cached < switch:
            self._keep(0)
        start, size = self._cached, self.program.chunk
        first = max(start + size, switch)
        self._is_settled, self._switch = False, switch
        later = (sequence[i : i + size] for i in range(first, len(sequence), size))
        return [sequence[start:first], *later]

    def settle(self, sequence: list[int]) -> None:
        self.tokens, self._cached, self._is_settled = sequence.copy(), len(sequence), True

    def _keep(self, length: int) -> None:
        """Drops what the cache holds beyond `length` tokens, or all of it if that cannot be done."""
        if self._is_settled and self._cached <= length:
            return
        if self.program.can_rewind:
            self._cached = min(length, self._cached)
            self.carrier.rewind(self._cached)
        else:
            self.carrier, self._cached = self.program.carrier(), 0
        self._is_settled = True


@contextmanager
def locked(contexts: Iterable[Context]) -> Generator[None]:
    with ExitStack() as stack:
        for context in sorted(contexts, key=id):  # One order for all threads, or two could wait.
            stack.enter_context(context.lock)
        yield


def read_together(sequences: Mapping[Context, list[int]]) -> list[Array]:
    """Makes each context hold its sequence, and returns the logits of the tokens that follow.

    Those that lack only one token, and stem from one decoder, take a step together. If that fails,
    each is left with the start that its old and new tokens share.
    """
    with locked(sequences):
        logits: dict[Context, Array] = {}
        singles: dict[Program, dict[Context, int]] = {}
        for context, sequence in sequences.items():
            chunks, program = context.unread(sequence), context.program
            if len(chunks[-1]) == 1:
                singles.setdefault(program, {})[context] = chunks.pop()[0]
            for chunk in chunks:
                logits[context] = program.step(context.carrier, chunk)
        for program, tokens in singles.items():
            rows = program.step_each([each.carrier for each in tokens], list(tokens.values()))
            logits |= zip(tokens, rows, strict=True)
        for context, sequence in sequences.items():
            context.settle(sequence)
        return [logits[context] for context in sequences]
