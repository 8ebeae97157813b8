"""One text while it is generated: its tokens, its pieces, and why it ends."""

# pyright: reportPrivateUsage=false

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Literal, Self

from tenfold.errors import InputError
from tenfold.generation.context import Context, read_together
from tenfold.generation.sampling import Sampler
from tenfold.generation.tokenizer import TextStream, before_prefix

if TYPE_CHECKING:
    from tenfold.ir.dtypes import Array

Reason = Literal["end", "stop", "length", "context", "closed"]


class Stops:
    """Watches a text for strings that end it: `before` them, or with the piece that they end in."""

    def __init__(self, before: Sequence[str], after: Sequence[str]) -> None:
        self._before, self._after = before, after
        self._held = self._tail = ""
        self.is_found = False

    def passed(self, piece: str, is_last: bool) -> str:
        """The text that is now known to come before any stop."""
        text, tail = self._held + piece, self._tail + piece
        starts = [start for stop in self._before if (start := text.find(stop)) >= 0]
        self.is_found = bool(starts) or any(stop in tail for stop in self._after)
        if self.is_found or is_last:
            return text[: min(starts, default=len(text))]
        length = before_prefix(text, self._before)
        self._held, self._tail = text[length:], tail[before_prefix(tail, self._after) :]
        return text[:length]


class Generation:
    """An iterator over the pieces of a text. Made by `Decoder.generate`."""

    def __init__(
        self,
        context: Context,
        prompt: list[int],
        max_tokens: int,
        sampler: Sampler,
        text: TextStream,
        stops: Stops,
    ) -> None:
        self._context, self._sequence, self._max_tokens = context, prompt, max_tokens
        self._sampler, self._text, self._stops = sampler, text, stops
        self.prompt_tokens = len(prompt)
        """How many tokens the prompt has."""
        self.reason: Reason | None = None if max_tokens else "length"
        """Why the text has ended: at the model's end token, at a stop string, after `max_tokens`,
        with a full context, or by `close`. None until then."""

    @property
    def tokens(self) -> list[int]:
        """Those that were generated so far, with the end token."""
        return self._sequence[self.prompt_tokens :]

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> str:
        while self.reason is None:
            if piece := step_many([self])[0]:
                return piece
        raise StopIteration

    def close(self) -> None:
        """Ends the text."""
        self.reason = self.reason or "closed"

    def _take(self, logits: Array) -> str:
        """Chooses a token, and returns the text that is now settled."""
        token = self._sampler(logits, self._sequence, self.prompt_tokens)
        self._sequence.append(token)
        if token in self._sampler.ends:
            self.reason = "end"
        elif len(self._sequence) - self.prompt_tokens == self._max_tokens:
            self.reason = "length"
        elif len(self._sequence) > self._context.capacity:
            self.reason = "context"
        piece = "" if self.reason == "end" else self._text.add(token)
        if self.reason:
            piece += self._text.rest()
        piece = self._stops.passed(piece, is_last=bool(self.reason))
        if self._stops.is_found:
            self.reason = "stop"
        return piece

    def _claim(self, taken: set[Context]) -> Context:
        """Its context. If another text uses that, it goes on in one of its own, since taking turns
        would read both texts again at each step."""
        is_displaced = len(self._sequence) > self.prompt_tokens and (
            self._context.tokens != self._sequence[:-1]
        )
        if is_displaced or self._context in taken:
            self._context = self._context.fork()
        taken.add(self._context)
        return self._context


def step_many(generations: Iterable[Generation]) -> list[str]:
    """Adds a token to each text, all in one step of the model, and returns their new pieces.

    A piece may be empty, and is for a text that has ended.
    """
    texts = list(generations)
    if not all(isinstance(each, Generation) for each in texts) or len(set(texts)) < len(texts):  # pyright: ignore[reportUnnecessaryIsInstance]
        raise InputError("step_many takes what Decoder.generate returns, each once")
    running, taken = [each for each in texts if each.reason is None], set[Context]()
    rows = read_together({each._claim(taken): each._sequence for each in running})
    pieces = {each: each._take(row) for each, row in zip(running, rows, strict=True)}
    return [pieces.get(each, "") for each in texts]
