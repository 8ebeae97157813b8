"""Finds the large ops that exporters spell out in small ones, a module per family.

%s = nn.sigmoid %x
%y = nn.mul %x, %s
---
%y = nn.silu %x
"""

from __future__ import annotations

from dataclasses import dataclass

from tenfold.transforms.canonicalize import Canonicalize
from tenfold.transforms.fold_constants import FoldingPass
from tenfold.transforms.recognize import (
    activations,
    affine,
    attention,
    masks,
    norms,
    softmax,
    windows,
)
from tenfold.transforms.rewriter import Pattern


@dataclass(frozen=True)
class Recognize(FoldingPass):
    """Finds activations, norms, softmax, attention and unfold; absorbs scales, biases and pads."""

    name = "recognize"

    def patterns(self) -> list[Pattern]:
        families = activations, norms, affine, softmax, attention, masks, windows
        return [*Canonicalize().patterns(), *(p for family in families for p in family.pattern)]
