"""Spells computations on sizes out, for a consumer that knows only tensor arithmetic.

%y = nn.generate_shape %x {values = [a * b], shape = [1]}
---
%s = nn.shape %x
%a = nn.slice %s {axis = 0, start = 0, size = 1}
%b = nn.slice %s {axis = 0, start = 1, size = 1}
%y = nn.mul %a, %b
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache, reduce

from tenfold.dialects import nn
from tenfold.ir import dtypes
from tenfold.shapes.dims import Atom, Dim
from tenfold.shapes.facts import at_least
from tenfold.transforms.fuse_shape_ops import holders_of
from tenfold.transforms.rewriter import Pattern, PatternPass, Replacement, Rewriter


def split_sizes(op: nn.GenerateShape, b: Rewriter) -> Replacement:
    holders = holders_of(op.values, op)

    @cache
    def number(value: int) -> nn.Value:
        return b.constant([value], dtypes.I64)

    @cache
    def shape(x: nn.Value) -> nn.Value:
        return b(nn.ShapeOf(x))

    @cache
    def polynomial(size: Dim) -> nn.Value:
        terms: list[nn.Value] = []
        for monomial, coefficient in size.ordered_terms or [((), 0)]:
            factors = [*map(atom, monomial)]
            factors += [number(coefficient)] if coefficient != 1 or not factors else []
            terms.append(reduce(lambda x, y: b(nn.Mul(x, y)), factors))
        return reduce(lambda x, y: b(nn.Add(x, y)), terms)

    @cache
    def atom(part: Atom) -> nn.Value:
        args = [*map(polynomial, part.args)]
        match part.kind:
            case "symbol":
                x, axis = holders[part.name]
                if axis is None:
                    return b.cast(b.reshape(x, [1]), dtypes.I64)
                return b.slice(shape(x), 0, axis, 1)
            case "min" | "max":
                return b((nn.Min if part.kind == "min" else nn.Max)(*args))
            case "broadcast":
                return b(nn.Where(b(nn.Equal(args[0], number(1))), args[1], args[0]))
            case "scale":
                factor = b.constant(float(part.name), dtypes.F32)
                scaled = b(nn.Mul(b.cast(args[0], dtypes.F32), factor))
                return b.cast(b(nn.Floor(scaled)), dtypes.I64)
            case "floordiv":
                return floordiv(*part.args)

    def floordiv(top: Dim, bottom: Dim) -> nn.Value:
        x, y = polynomial(top), polynomial(bottom)
        quotient = b(nn.Div(x, y))
        if b.facts.proves(at_least(top, 0)) and b.facts.proves(at_least(bottom, 0)):
            return quotient
        # nn.div rounds towards 0, which is upwards if the remainder and the divisor differ in sign.
        rest = b(nn.Sub(x, b(nn.Mul(quotient, y))))
        sign = b(nn.Max(b(nn.Min(y, number(1))), number(-1)))
        rounded_up = b(nn.Less(b(nn.Mul(rest, sign)), number(0)))
        return b(nn.Sub(quotient, b.cast(rounded_up, dtypes.I64)))

    parts = [*map(polynomial, op.values)] or [b.constant([], dtypes.I64)]
    flat = b(nn.Concat(tuple(parts), 0)) if len(parts) > 1 else parts[0]
    return b.cast(b.reshape(flat, op.shape), op.dtype)


@dataclass(frozen=True)
class SplitShapeOps(PatternPass):
    """Spells each nn.generate_shape out in nn.shape and integer arithmetic."""

    name = "split-shape-ops"

    def patterns(self) -> list[Pattern]:
        return [split_sizes]
