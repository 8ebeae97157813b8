"""SiLU and GELU, in whatever order their factors are multiplied.

    %s = nn.sigmoid %x
    %y = nn.mul %s, %x
    ---
    %y = nn.silu %x

Constants are compared at the precision of the type in which the model wrote them.
"""

from __future__ import annotations

import math

from numpy.polynomial import Polynomial

from tenfold.dialects import nn
from tenfold.dialects.nn.function import written_types
from tenfold.transforms.matching import is_close, precision, scaled, splat
from tenfold.transforms.rewriter import (
    Decline,
    Patterns,
    Replacement,
    Rewriter,
    commuted,
    sole_producer,
)

_DEPTH = 6
"""No spelling of a formula is nested deeper."""

_ERF_ARGUMENT = (0, math.sqrt(0.5))
_TANH_ARGUMENT = (0, math.sqrt(2 / math.pi), 0, 0.044715 * math.sqrt(2 / math.pi))

pattern = Patterns()


@pattern
def silu(op: nn.Mul, b: Rewriter) -> Replacement:
    for x, gate in commuted(op):
        if isinstance(sigmoid := nn.producer(gate), nn.Sigmoid) and sigmoid.input is x:
            return nn.Silu(x)


@pattern
def gelu(op: nn.Mul | nn.Div, b: Rewriter) -> Replacement:
    """0.5 * x * (1 + erf(p(x))), or the same with tanh, for the right polynomial p."""
    coefficient, factors = _factors(op, _DEPTH)
    for x, gate in (factors, factors[::-1]) if len(factors) == 2 else ():
        if x.type != op.result.type or not isinstance(add := nn.producer(gate), nn.Add):
            continue
        for one, term in commuted(add):
            if splat(one) == 1 and isinstance(curve := nn.producer(term), nn.Erf | nn.Tanh):
                approximate = isinstance(curve, nn.Tanh)
                if (argument := _polynomial(curve.input, x, _DEPTH)) is None:
                    continue
                found = (coefficient, *argument.coef.tolist())
                wanted = (0.5, *(_TANH_ARGUMENT if approximate else _ERF_ARGUMENT))
                pairs = zip(found, wanted, strict=False)
                coarsest = min(written_types(x), key=precision)
                if len(found) == len(wanted) and all(is_close(*p, coarsest) for p in pairs):
                    return nn.Gelu(x, approximate)
                raise Decline("gelu not recognized: its constants differ from the formula's")


def _factors(op: nn.Op, depth: int) -> tuple[float, list[nn.Value]]:
    """The result as a number times values, taking apart the products that nothing else uses."""
    if (found := scaled(op)) is not None:
        operands, coefficient = [found[0]], found[1]
    elif isinstance(op, nn.Mul):
        operands, coefficient = [op.lhs, op.rhs], 1.0
    else:
        return 1, [op.result]
    factors: list[nn.Value] = []
    for operand in operands:
        inner = sole_producer(operand)
        further = depth and isinstance(inner, nn.Mul | nn.Div)
        number, values = _factors(inner, depth - 1) if inner and further else (1, [operand])
        coefficient *= number
        factors += values
    return coefficient, factors


def _polynomial(value: nn.Value, x: nn.Value, depth: int) -> Polynomial | None:
    if value is x:
        return Polynomial([0, 1])
    if (number := splat(value)) is not None:
        return Polynomial([number]) if math.isfinite(number) else None
    if not depth or not isinstance(op := nn.producer(value), nn.Add | nn.Mul | nn.Div | nn.Pow):
        return None
    left, right = (_polynomial(operand, x, depth - 1) for operand in op.tensors)
    if left is None or right is None:
        return None
    match op, splat(op.rhs):
        case nn.Add(), _:
            return left + right
        case nn.Mul(), _:
            return left * right
        case nn.Div(), float(divisor) if divisor:
            return left / divisor
        case nn.Pow(), 2 | 3 as exponent:
            return left ** int(exponent)
        case _:
            return None
