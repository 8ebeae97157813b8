"""Turns each computation on sizes into one op, and back.

    %s = nn.shape %x
    %a = nn.slice %s {axis = 0, start = 0, size = 1}
    %b = nn.slice %s {axis = 0, start = 1, size = 1}
    %y = nn.mul %a, %b
    ---
    %y = nn.generate_shape %x {values = [a * b], shape = [1]}

The op names the function's arguments as the holders of its symbols, so it keeps no tensor alive.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, reduce

import xdsl.rewriter
from xdsl.context import Context
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation

from tenfold.dialects import dtypes, nn
from tenfold.dialects.dims import Atom, Dim, dim
from tenfold.dialects.facts import at_least
from tenfold.dialects.nn.function import functions
from tenfold.dialects.nn.op import arguments
from tenfold.dialects.nn.shapes import retype
from tenfold.dialects.syntax import map_dims
from tenfold.transforms import record
from tenfold.transforms.fold_constants import analyse, known_contents
from tenfold.transforms.matching import splat
from tenfold.transforms.rewriter import Decline, Pattern, PatternPass, Replacement, Rewriter


def _holders(names: Iterable[str], op: Operation) -> dict[str, tuple[nn.Value, int | None]]:
    """For each symbol, an argument and its axis, or else the tensor whose element was bound."""
    missing, found = set(names), dict[str, tuple[nn.Value, int | None]]()
    for name, value, axis in _definitions(op):
        if not missing:
            break
        if name in missing:
            missing.remove(name)
            found[name] = value, axis
    if missing:
        raise Decline(f"sizes not fused: no tensor in reach gives {min(missing)} its value")
    return found


def _definitions(op: Operation) -> Iterator[tuple[str | None, nn.Value, int | None]]:
    nest = [op]
    while not isinstance(holder := nest[-1].parent_op(), func.FuncOp | nn.Fused | None):
        nest.append(holder)
    for argument in arguments(holder.body.block) if holder else ():
        yield from ((size.name, argument, axis) for axis, size in enumerate(argument.type.shape))
    for earlier in nest:
        while (earlier := earlier.prev_op) is not None:
            if isinstance(earlier, nn.Bind):
                yield earlier.symbol.name, earlier.input, None


def generate_shape(values: Sequence[Dim], op: nn.Op) -> nn.GenerateShape:
    """An op that can stand in for `op`, whose result holds `values`."""
    holders = _holders((name for value in values for name in value.names), op)
    inputs = tuple(dict.fromkeys(value for value, _ in holders.values()))
    type_ = op.result.type
    return nn.GenerateShape(inputs, tuple(values), type_.static_shape or (), type_.dtype)


def fuse_sizes(op: nn.Op, b: Rewriter) -> Replacement:
    if isinstance(op, nn.GenerateShape) or (contents := analyse(op, b.facts)) is None:
        return None
    if (values := contents.dims(op.result)) and contents.array(op.result) is None:
        return generate_shape(values, op)


def split_sizes(op: nn.GenerateShape, b: Rewriter) -> Replacement:
    holders = _holders((name for value in op.values for name in value.names), op)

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


def unbind_known_sizes(function: func.FuncOp) -> int:
    """Puts a size in the place of each symbol that is bound to it, and not really to data."""
    sizes: dict[str, Dim] = {}
    for op in list(function.walk()):
        if not isinstance(op, nn.Op):
            continue
        for name, param in list(op.params()) if sizes else ():
            op.set_param(name, map_dims(param.data, lambda size: size.substitute(sizes)))
        for argument in (x for region in op.regions for x in arguments(region.block)):
            retype(argument, argument.type.map_dims(lambda size: size.substitute(sizes)))
        if isinstance(op, nn.Bind) and (size := _only_size(op.input)) is not None:
            sizes[op.symbol.name or ""] = size
            guard = nn.Guard(at_least(size, 0), f"the size {size} is negative")
            guard.location = op.location
            xdsl.rewriter.Rewriter.replace_op(op, guard)
    return len(sizes)


def _only_size(value: nn.Value) -> Dim | None:
    if isinstance(op := nn.producer(value), nn.GenerateShape):
        return op.values[0]
    return dim(number) if isinstance(number := splat(value), int) and number >= 0 else None


@dataclass(frozen=True)
class FuseShapeOps(PatternPass):
    """Replaces each computation on sizes with one nn.generate_shape, or with a constant."""

    name = "fuse-shape-ops"

    def patterns(self) -> list[Pattern]:
        return [known_contents, fuse_sizes]

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        super().apply(ctx, op)
        while unbound := sum(map(unbind_known_sizes, functions(op))):
            record.count(self.name, "unbound symbols", unbound)
            super().apply(ctx, op)


@dataclass(frozen=True)
class SplitShapeOps(PatternPass):
    """Spells each nn.generate_shape out in nn.shape and integer arithmetic."""

    name = "split-shape-ops"

    def patterns(self) -> list[Pattern]:
        return [split_sizes]
