"""Tuned schedules, for the ops that a model spends its time in."""

from __future__ import annotations

from collections.abc import Callable

from tenfold.dialects import nn
from tenfold.lowering.schedules.attention import Attention
from tenfold.lowering.schedules.base import Schedule
from tenfold.lowering.schedules.conv.depthwise import Depthwise
from tenfold.lowering.schedules.conv.direct import DirectConv
from tenfold.lowering.schedules.conv.im2col import ConvProduct
from tenfold.lowering.schedules.conv.winograd import Winograd
from tenfold.lowering.schedules.gemm.integers import match_integer
from tenfold.lowering.schedules.gemm.matmul import MatrixProduct
from tenfold.lowering.schedules.moments import Moments
from tenfold.lowering.schedules.pool import SeparablePool
from tenfold.lowering.schedules.softmax import Softmax
from tenfold.lowering.tuning import Tuning

_CANDIDATES: list[Callable[[nn.Op, Tuning], Schedule | None]] = [
    Winograd.match,
    Depthwise.match,
    DirectConv.match,
    ConvProduct.match,
    MatrixProduct.match,
    match_integer,
    Attention.match,
    Softmax.match,
    SeparablePool.match,
    Moments.match,
]


def schedule_for(op: nn.Op, tuning: Tuning) -> Schedule | None:
    """The first schedule that suits the op. Without one it takes the generic path."""
    return next(filter(None, (match(op, tuning) for match in _CANDIDATES)), None)
