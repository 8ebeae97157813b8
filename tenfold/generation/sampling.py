"""Chooses the next token from a language model's logits, in the order of steps of transformers."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from tenfold.errors import InputError
from tenfold.generation.settings import Settings
from tenfold.support.options import checked_seed

if TYPE_CHECKING:
    from tenfold.ir.dtypes import Array

Hook: TypeAlias = "Callable[[Sequence[int], Array], Array | None]"
"""Takes the tokens so far and the logits. It changes the logits, or returns others."""


class Sampler:
    def __init__(
        self, settings: Settings, ends: Collection[int], seed: int | None, hook: Hook | None = None
    ) -> None:
        """`ends` are the tokens that end a text."""
        if not (hook is None or callable(hook)):
            raise InputError("on_logits must be a function of the tokens and the logits")
        self._settings, self.ends, self._hook = settings, ends, hook
        self._random = np.random.default_rng(checked_seed(seed))

    def __call__(self, logits: Array, tokens: list[int], start: int) -> int:
        """The `tokens` from `start` on were generated. This overwrites the logits."""
        self._penalize(logits, tokens, start)
        logits[[t for t in self._banned(tokens, start) if 0 <= t < len(logits)]] = -np.inf
        if self._hook and (others := self._hook(tuple(tokens), logits)) is not None:
            if np.shape(others) != logits.shape:
                raise InputError(f"on_logits must return None or {len(logits)} numbers")
            logits = np.asarray(others, np.float32)
        best = int(logits.argmax())
        if not np.isfinite(logits[best]):
            raise InputError(f"the model's largest logit is {logits[best]}")
        return self._drawn(logits, best) if self._settings.temperature else best

    def _penalize(self, logits: Array, tokens: list[int], start: int) -> None:
        settings = self._settings
        for word, bias in settings.sequence_bias:
            if _completes(word, tokens) and 0 <= word[-1] < len(logits):
                logits[word[-1]] += bias
        if (penalty := settings.repetition_penalty) != 1:
            old = logits[seen := np.array(tokens)]
            logits[seen] = np.where(old < 0, old * penalty, old / penalty)
        if settings.presence_penalty or settings.frequency_penalty:
            said, counts = np.unique(np.array(tokens[start:], int), return_counts=True)
            logits[said] -= settings.presence_penalty + settings.frequency_penalty * counts

    def _banned(self, tokens: list[int], start: int) -> Iterator[int]:
        settings = self._settings
        yield from settings.suppress_tokens
        if len(tokens) == start:
            yield from settings.begin_suppress_tokens
        if len(tokens) < (settings.min_new_tokens and start + settings.min_new_tokens):
            yield from self.ends
        if len(tokens) < settings.min_length and not settings.min_new_tokens:
            yield from self.ends
        words = [w for w in settings.bad_words_ids if len(w) > 1 or w[0] not in self.ends]
        if size := settings.no_repeat_ngram_size:
            words += (tokens[i : i + size] for i in range(len(tokens) - size + 1))
        yield from (word[-1] for word in words if _completes(word, tokens))

    def _drawn(self, logits: Array, best: int) -> int:
        settings, tokens = self._settings, np.arange(len(logits))
        if 0 < settings.top_k < len(logits):
            tokens = np.argpartition(logits, -settings.top_k)[-settings.top_k :]
        with np.errstate(over="ignore"):
            gaps = logits[tokens].astype(np.float64) - logits[best]
            weights = np.exp(gaps / settings.temperature)
        if (share := settings.top_p) < 1:
            # Lighter tokens weigh less than 1 - top_p together, so only the others need sorting.
            total = weights.sum()
            (heavy,) = np.nonzero(weights >= (1 - share) * total / len(weights))
            order = heavy[np.argsort(-weights[heavy], kind="stable")]
            order = order[: np.searchsorted(weights[order].cumsum(), share * total) + 1]
            tokens, weights = tokens[order], weights[order]
        weights[weights < settings.min_p] = 0  # The likeliest weighs 1.
        return int(self._random.choice(tokens, p=weights / weights.sum()))


def _completes(word: list[int], tokens: list[int]) -> bool:
    """Whether the tokens end with all of the word but its last."""
    return len(word) == 1 or tokens[1 - len(word) :] == word[:-1]
