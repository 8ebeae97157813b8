"""Chooses the next token from a language model's logits."""

from __future__ import annotations

from numbers import Real
from typing import TYPE_CHECKING

import numpy as np

from tenfold.errors import InputError
from tenfold.support.options import checked_integer, checked_seed

if TYPE_CHECKING:
    from tenfold.ir.dtypes import Array


class Sampler:
    def __init__(
        self, temperature: float, top_k: int | None, top_p: float, seed: int | None
    ) -> None:
        if not (isinstance(temperature, Real) and 0 <= temperature < np.inf):
            raise InputError(f"temperature must be a number that is 0 or more, not {temperature!r}")
        if not (isinstance(top_p, Real) and 0 < top_p <= 1):
            raise InputError(f"top_p must be above 0 and at most 1, not {top_p!r}")
        self._temperature, self._top_p = float(temperature), float(top_p)
        self._top_k = checked_integer("top_k", top_k or 0, 0, 2**63)
        self._random = np.random.default_rng(checked_seed(seed))

    def __call__(self, logits: Array) -> int:
        best = int(logits.argmax())
        if not np.isfinite(logits[best]):
            raise InputError(f"the model's largest logit is {logits[best]}")
        if not self._temperature:
            return best
        tokens = np.arange(len(logits))
        if 0 < self._top_k < len(logits):
            tokens = np.argpartition(logits, -self._top_k)[-self._top_k :]
        with np.errstate(over="ignore"):
            weights = np.exp((logits[tokens].astype(np.float64) - logits[best]) / self._temperature)
        if self._top_p < 1:
            # Lighter tokens weigh less than 1 - top_p together, so only the others need sorting.
            total = weights.sum()
            (heavy,) = np.nonzero(weights >= (1 - self._top_p) * total / len(weights))
            order = heavy[np.argsort(-weights[heavy], kind="stable")]
            order = order[: np.searchsorted(weights[order].cumsum(), self._top_p * total) + 1]
            tokens, weights = tokens[order], weights[order]
        return int(self._random.choice(tokens, p=weights / weights.sum()))
