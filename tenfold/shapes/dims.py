"""Symbolic sizes and indices: integer polynomials in a normal form.

The variables of a polynomial are atoms: symbols, and the floordiv, min, max, broadcast and scale
of other dims. Every symbol lies in [0, LIMIT]. Equal forms prove equal values; unequal forms prove
nothing. Simplification assumes that no divisor is 0, so whoever divides must guard against it.
"""

from __future__ import annotations

import json
import math
import re
from bisect import insort
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property, lru_cache, reduce
from operator import attrgetter
from typing import Literal
from weakref import WeakValueDictionary

import numpy as np

from tenfold.errors import ModelError, UnsupportedError

LIMIT = 2**48
"""No symbol exceeds this."""

HIGHEST_RANK = 32
"""Half of NumPy's limit, since ops split axes."""

MOST_TERMS = 1000
"""How many terms the polynomial of a tensor's size may have."""

_DEEPEST, _LONGEST = 100, 100_000
"""How deeply atoms may nest, and the characters of one."""

_MOST_FACTORS = 50_000
"""The atoms in all terms of a product, counted before it is multiplied out. This bounds its work."""

_REMEMBERED = 8192
"""How many results of each operation are kept. A model's layers ask for the same again and again."""

_TOO_INTRICATE = "a size is too intricate a function of the dims; give them fixed values"

Kind = Literal["symbol", "floordiv", "min", "max", "broadcast", "scale"]
Interval = tuple[int, int]
Ranges = Mapping["Atom", Interval]
Monomial = tuple["Atom", ...]

NO_RANGES: Ranges = {}
_RESERVED = {"floordiv", "mod", "min", "max", "broadcast", "scale", "to", "step", "unroll"}
_by_key = attrgetter("key")


class Atom:
    """A variable of a polynomial. Atoms are interned, so they compare by identity.

    A symbol that counts a loop has the loop's extent as its one argument.
    """

    _interned: WeakValueDictionary[tuple[Kind, tuple[Dim, ...], str], Atom] = WeakValueDictionary()  # noqa: RUF012

    def __init__(self, kind: Kind, args: tuple[Dim, ...], name: str) -> None:
        self.kind: Kind = kind
        self.args = args
        self.name = name
        """A symbol's name, or a scale's factor."""
        self.key = (kind != "symbol", self._spelled(), str(args))
        self.depth: int = max((atom.depth + 1 for arg in args for atom in arg.atoms), default=0)
        if kind != "symbol" and (self.depth > _DEEPEST or len(self.key[1]) > _LONGEST):
            raise UnsupportedError(_TOO_INTRICATE)

    @staticmethod
    def get(kind: Kind, args: tuple[Dim, ...], name: str = "") -> Atom:
        key = (kind, args, name)
        if (atom := Atom._interned.get(key)) is None:
            atom = Atom._interned[key] = Atom(kind, args, name)
        return atom

    @cached_property
    def dim(self) -> Dim:
        return _shared(Dim({(self,): 1}))

    @cached_property
    def symbols(self) -> frozenset[Atom]:
        if self.kind == "symbol":
            return frozenset([self])
        return frozenset[Atom]().union(*(arg.symbols for arg in self.args))

    def __str__(self) -> str:
        return self.key[1]

    def _spelled(self) -> str:
        match self.kind:
            case "symbol":
                bare = re.fullmatch(r"[A-Za-z_]\w*", self.name, re.ASCII)
                if bare and self.name not in _RESERVED:
                    return self.name
                return json.dumps(self.name, ensure_ascii=False)
            case "floordiv":
                return " floordiv ".join(arg.as_factor() for arg in self.args)
            case "scale":
                return f"scale({self.args[0]}, {self.name})"
            case _:
                return f"{self.kind}({self.args[0]}, {self.args[1]})"

    def with_args(self, args: Iterable[Dim], ranges: Ranges = NO_RANGES) -> Dim:
        """The same function of other arguments, simplified."""
        first, *rest = args
        if self.kind == "scale":
            return scale(first, float(self.name))
        return _BUILDERS[self.kind](first, rest[0], ranges)

    def evaluate(self, sizes: Mapping[str, int]) -> int:
        if self.kind == "symbol":
            return sizes[self.name]
        first, *rest = (arg.evaluate(sizes) for arg in self.args)
        match self.kind:
            case "scale":
                return _scaled(first, float(self.name))
            case "floordiv":
                return first // rest[0] if rest[0] else 0
            case "broadcast":
                return rest[0] if first == 1 else first
            case "min":
                return min(first, rest[0])
            case "max":
                return max(first, rest[0])

    @cached_property
    def _default_bounds(self) -> Interval:
        return self._bounds(NO_RANGES)

    def bounds(self, ranges: Ranges) -> Interval:
        return (ranges.get(self) or self._bounds(ranges)) if ranges else self._default_bounds

    def _bounds(self, ranges: Ranges) -> Interval:
        if self.kind == "symbol":
            return 0, max(self.args[0].bounds(ranges)[1] - 1, 0) if self.args else LIMIT
        low, high = self.args[0].bounds(ranges)
        if self.kind == "scale":
            return _scaled(low, float(self.name)), _scaled(high, float(self.name))
        other_low, other_high = self.args[1].bounds(ranges)
        match self.kind:
            case "min":
                return min(low, other_low), min(high, other_high)
            case "max":
                return max(low, other_low), max(high, other_high)
            case "broadcast":
                return min(low, other_low), max(high, other_high)
            case "floordiv" if other_low >= 0:
                divisors = max(other_low, 1), max(other_high, 1)
                return min(low // d for d in divisors), max(high // d for d in divisors)
            case "floordiv":
                return -max(-low, high), max(-low, high)


class Dim:
    """An immutable polynomial. A constant one equals, and hashes like, its int."""

    def __init__(self, terms: Mapping[Monomial, int]) -> None:
        self.terms = terms
        """The nonzero coefficient of each product of atoms."""
        self.constant: int | None = None
        """The value, if it depends on no symbol."""
        if not terms or (len(terms) == 1 and () in terms):
            self.constant = terms.get((), 0)
        self._hash = hash(frozenset(terms.items()) if self.constant is None else self.constant)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Dim):
            return self._hash == other._hash and self.terms == other.terms
        return self.constant is not None and self.constant == other

    def __int__(self) -> int:
        assert self.constant is not None, f"{self} is not a constant"
        return self.constant

    def __add__(self, other: DimLike) -> Dim:
        return _sum(self, dim(other))

    def __mul__(self, other: DimLike) -> Dim:
        return _product(self, dim(other))

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Dim:
        return _product(self, _MINUS_ONE)

    def __sub__(self, other: DimLike) -> Dim:
        return _sum(self, _product(dim(other), _MINUS_ONE))

    def __rsub__(self, other: int) -> Dim:
        return -self + other

    def __floordiv__(self, other: DimLike) -> Dim:
        return floordiv(self, other)

    def __mod__(self, other: DimLike) -> Dim:
        return self - self // other * other

    @property
    def factors(self) -> int:
        """How many atoms the terms have together, with each power written out."""
        return sum(map(len, self.terms))

    @cached_property
    def atoms(self) -> tuple[Atom, ...]:
        """The variables of the polynomial itself, not those inside them."""
        return tuple(sorted({atom for term in self.terms for atom in term}, key=_by_key))

    @cached_property
    def symbols(self) -> frozenset[Atom]:
        return frozenset[Atom]().union(*(atom.symbols for atom in self.atoms))

    @cached_property
    def names(self) -> frozenset[str]:
        return frozenset(atom.name for atom in self.symbols)

    @cached_property
    def atom(self) -> Atom | None:
        """The atom that this dim is, if it is just one."""
        return self.atoms[0] if len(self.atoms) == 1 and self == self.atoms[0].dim else None

    @property
    def name(self) -> str | None:
        """The name of the symbol that this dim is, if it is just one."""
        atom = self.atom
        return atom.name if atom and atom.kind == "symbol" else None

    def split(self, atom: Atom) -> tuple[Dim, Dim] | None:
        """(a, b) such that this dim is a * atom + b and neither holds `atom`, if there are any."""
        return _split(self, atom)

    def map_atoms(self, replace: Callable[[Atom], Dim]) -> Dim:
        if self.constant is not None:
            return self
        images = {atom: replace(atom) for atom in self.atoms}
        if all(image == atom.dim for atom, image in images.items()):
            return self
        terms = (product(images[atom] for atom in m) * c for m, c in self.terms.items())
        return sum(terms, ZERO)

    def substitute(self, values: Mapping[str, DimLike]) -> Dim:
        """Replaces symbols, by name."""

        def replace(atom: Atom) -> Dim:
            if atom.kind == "symbol":
                return dim(values.get(atom.name, atom.dim))
            return atom.with_args(arg.substitute(values) for arg in atom.args)

        return self if values.keys().isdisjoint(self.names) else self.map_atoms(replace)

    def evaluate(self, sizes: Mapping[str, int]) -> int:
        if self.constant is not None:
            return self.constant
        return sum(c * math.prod(a.evaluate(sizes) for a in m) for m, c in self.terms.items())

    def bounds(self, ranges: Ranges = NO_RANGES) -> Interval:
        """An interval that holds every value, when symbols keep to `ranges`."""
        low = high = 0
        for monomial, coefficient in self.terms.items():
            ends = (coefficient, coefficient)
            for atom in monomial:
                a, b = atom.bounds(ranges)
                corners = ends[0] * a, ends[0] * b, ends[1] * a, ends[1] * b
                ends = min(corners), max(corners)
            low, high = low + ends[0], high + ends[1]
        return low, high

    def is_multiple_of(self, factor: int) -> bool:
        return all(coefficient % factor == 0 for coefficient in self.terms.values())

    @cached_property
    def ordered_terms(self) -> list[tuple[Monomial, int]]:
        """Higher degrees first, and the constant last."""
        return sorted(self.terms.items(), key=lambda term: _rank(term[0]))

    @cached_property
    def _text(self) -> str:
        for atom in self.atoms:
            if atom.kind == "floordiv" and self == atom.args[0] - atom.dim * atom.args[1]:
                return " mod ".join(arg.as_factor() for arg in atom.args)
        text = ""
        for monomial, coefficient in sorted(self.ordered_terms, key=lambda term: term[1] < 0):
            alone = len(monomial) == 1 and abs(coefficient) == 1 and (text or coefficient > 0)
            factors = [str(atom) if alone else atom.dim.as_factor() for atom in monomial]
            if abs(coefficient) != 1 or not factors:
                factors.insert(0, str(abs(coefficient)))
            signs = (" + ", " - ") if text else ("", "-")
            text += signs[coefficient < 0] + " * ".join(factors)
        return text or "0"

    def __repr__(self) -> str:
        return self._text

    def as_factor(self) -> str:
        """The text, in parentheses unless it binds tighter than a product."""
        if (atom := self.atom) is not None:
            return f"({atom})" if atom.kind == "floordiv" else str(atom)
        return str(self) if self.constant is not None and self.constant >= 0 else f"({self})"


DimLike = Dim | int
Shape = tuple[Dim, ...]


def dim(value: DimLike) -> Dim:
    return value if isinstance(value, Dim) else _constant(int(value))


@lru_cache(_REMEMBERED)
def _shared(value: Dim) -> Dim:
    """The one object for equal dims, so that they also share what is worked out about them."""
    return value


@lru_cache(_REMEMBERED)
def _constant(value: int) -> Dim:
    return _shared(Dim({(): value} if value else {}))


@lru_cache(_REMEMBERED)
def _sum(a: Dim, b: Dim) -> Dim:
    terms = dict(a.terms)
    for monomial, coefficient in b.terms.items():
        if total := terms.get(monomial, 0) + coefficient:
            terms[monomial] = total
        else:
            del terms[monomial]
    return _shared(Dim(terms))


@lru_cache(_REMEMBERED)
def _product(a: Dim, b: Dim) -> Dim:
    is_linear = a.constant is not None or b.constant is not None
    if not is_linear and len(b.terms) * a.factors + len(a.terms) * b.factors > _MOST_FACTORS:
        raise UnsupportedError(_TOO_INTRICATE)
    terms: dict[Monomial, int] = {}
    for left, m in a.terms.items():
        for right, n in b.terms.items():
            both = tuple(sorted(left + right, key=_by_key)) if left and right else left + right
            terms[both] = terms.get(both, 0) + m * n
    return _shared(Dim({m: c for m, c in terms.items() if c}))


@lru_cache(_REMEMBERED)
def _split(value: Dim, atom: Atom) -> tuple[Dim, Dim] | None:
    slope: dict[Monomial, int] = {}
    rest: dict[Monomial, int] = {}
    for monomial, coefficient in value.terms.items():
        others = tuple(factor for factor in monomial if factor is not atom)
        if len(others) < len(monomial) - 1 or any(_holds(other, atom) for other in others):
            return None
        (rest if len(others) == len(monomial) else slope)[others] = coefficient
    return _shared(Dim(slope)), _shared(Dim(rest))


ZERO = dim(0)
ONE = dim(1)
_MINUS_ONE = dim(-1)


def shape_of(sizes: Iterable[DimLike]) -> Shape:
    return tuple(map(dim, sizes))


def expect_possible(sizes: Iterable[DimLike]) -> None:
    """Raises unless a tensor can have this shape."""
    shape = shape_of(sizes)
    if len(shape) > HIGHEST_RANK:
        raise UnsupportedError(f"a tensor has {len(shape)} axes, and the limit is {HIGHEST_RANK}")
    if any(len(size.terms) > MOST_TERMS for size in shape):
        raise UnsupportedError(_TOO_INTRICATE)
    constants = [size.constant for size in shape if size.constant]
    if min(constants, default=0) < 0 or math.prod(constants) > LIMIT:
        raise ModelError(f"no tensor can have the shape {list(shape)}")


def symbol(name: str, below: DimLike | None = None) -> Dim:
    """A symbol. Without a bound it is a size; with one it is a loop index from 0 to below that bound."""
    return Atom.get("symbol", () if below is None else (dim(below),), name).dim


def product(factors: Iterable[DimLike]) -> Dim:
    return reduce(_product, map(dim, factors), ONE)


def ceildiv(a: DimLike, b: DimLike) -> Dim:
    return floordiv(dim(a) + b - 1, b)


def round_up(a: DimLike, multiple: int) -> Dim:
    return ceildiv(a, multiple) * multiple


def _rank(monomial: Monomial) -> tuple[int, list[tuple[bool, str, str]]]:
    """An order that multiplying two monomials by a third does not change."""
    return -len(monomial), [atom.key for atom in monomial]


def _holds(outer: Atom, inner: Atom) -> bool:
    if outer.kind == "symbol" or inner.kind == "symbol":
        return inner in outer.symbols
    return any(atom is inner or _holds(atom, inner) for arg in outer.args for atom in arg.atoms)


def divide(a: Dim, b: Dim) -> tuple[Dim, Dim]:
    """Polynomial long division: (q, r) with a = q * b + r.

    A step changes only terms that come later in the order, so one pass visits them all.
    """
    lead, lead_coefficient = b.ordered_terms[0]
    quotient: dict[Monomial, int] = {}
    rest, pending = dict(a.terms), [monomial for monomial, _ in a.ordered_terms]
    for monomial in pending:
        times, is_inexact = divmod(rest[monomial], lead_coefficient)
        if not times or is_inexact or any(monomial.count(x) < lead.count(x) for x in lead):
            continue
        others = list(monomial)
        for atom in lead:
            others.remove(atom)
        quotient[tuple(others)] = times
        for changed, coefficient in (Dim({tuple(others): times}) * b).terms.items():
            if changed not in rest:
                insort(pending, changed, key=_rank)
            rest[changed] = rest.get(changed, 0) - coefficient
        if len(pending) > len(a.terms) + MOST_TERMS:
            raise UnsupportedError(_TOO_INTRICATE)
    return Dim(quotient), Dim({m: c for m, c in rest.items() if c})


def floordiv(a: DimLike, b: DimLike, ranges: Ranges = NO_RANGES) -> Dim:
    a, b = dim(a), dim(b)
    return _floordiv(a, b, ranges) if ranges else _floordiv_without_ranges(a, b)


@lru_cache(_REMEMBERED)
def _floordiv_without_ranges(a: Dim, b: Dim) -> Dim:
    return _floordiv(a, b, NO_RANGES)


def _floordiv(a: Dim, b: Dim, ranges: Ranges) -> Dim:
    if b.constant is not None:
        if a.constant is not None and b.constant:
            return _constant(a.constant // b.constant)
        if b.constant > 0:
            return _floordiv_by_constant(a, b.constant, ranges)
        return floordiv(-a, -b, ranges) if b.constant else ZERO
    quotient, rest = divide(a, b)
    if rest == 0 or _is_below(rest, b, ranges):
        return quotient
    return quotient + Atom.get("floordiv", (rest, b)).dim


def _is_below(a: Dim, b: Dim, ranges: Ranges) -> bool:
    return is_nonnegative(a, ranges) and is_nonnegative(b - 1 - a, ranges)


def _divmod_terms(a: Dim, divisor: int) -> tuple[Dim, Dim]:
    quotient = {m: c // divisor for m, c in a.terms.items() if c // divisor}
    return Dim(quotient), Dim({m: c % divisor for m, c in a.terms.items() if c % divisor})


def _floordiv_by_constant(a: Dim, divisor: int, ranges: Ranges) -> Dim:
    quotient, rest = _divmod_terms(a, divisor)
    low, high = rest.bounds(ranges)
    if low // divisor == high // divisor:
        return quotient + low // divisor
    # (g * x + small) floordiv (g * d) is x floordiv d.
    for common in sorted({math.gcd(c, divisor) for c in rest.terms.values()} - {1}, reverse=True):
        large, small = _divmod_terms(rest, common)
        if _is_below(small, dim(common), ranges):
            return quotient + _floordiv_by_constant(large, divisor // common, ranges)
    for atom in rest.atoms:
        if atom.kind == "floordiv" and rest.terms.get((atom,)) == 1:
            inner, by = atom.args
            if by.constant is not None:
                merged = inner + (rest - atom.dim) * by
                return quotient + _floordiv_by_constant(merged, divisor * by.constant, ranges)
    return quotient + Atom.get("floordiv", (rest, dim(divisor))).dim


def _commutative(kind: Kind, a: Dim, b: Dim) -> Dim:
    first, second = sorted((a, b), key=lambda arg: (arg.constant is not None, str(arg)))
    return Atom.get(kind, (first, second)).dim


def minimum(a: DimLike, b: DimLike, ranges: Ranges = NO_RANGES) -> Dim:
    a, b = dim(a), dim(b)
    if is_nonnegative(b - a, ranges):
        return a
    return b if is_nonnegative(a - b, ranges) else _flat_minimum(a, b, ranges)


def maximum(a: DimLike, b: DimLike, ranges: Ranges = NO_RANGES) -> Dim:
    a, b = dim(a), dim(b)
    if is_nonnegative(a - b, ranges):
        return a
    return b if is_nonnegative(b - a, ranges) else _commutative("max", a, b)


def _flat_minimum(a: Dim, b: Dim, ranges: Ranges) -> Dim:
    """The minimum of two dims. It merges the constants of nested minima, which a chain of slices
    would otherwise nest deeper at every step."""
    for size, bound in (a, b), (b, a):
        for atom in size.atoms if bound.constant is not None else ():
            if atom.kind == "min" and atom.args[1].constant is not None:
                whole, cut = atom.args
                if size == atom.dim:
                    return minimum(whole, minimum(cut, bound), ranges)
                if size == whole - atom.dim and int(bound) >= 0:
                    return minimum(whole, cut + bound, ranges) - atom.dim
    return _commutative("min", a, b)


def broadcast(a: DimLike, b: DimLike, ranges: Ranges = NO_RANGES) -> Dim:
    """The size that two sizes broadcast to, provided that they do."""
    a, b = dim(a), dim(b)
    if a == b:
        return a
    for this, other in (a, b), (b, a):
        low, high = this.bounds(ranges)
        if other == 1 or low > 1 or high < 1 or _broadcast_parts(other) <= _broadcast_parts(this):
            return this
    result = _commutative("broadcast", a, b)
    if result.atoms[0].depth > _DEEPEST // 4:
        return _balanced(sorted(_broadcast_parts(result), key=str))
    return result


def _balanced(parts: Sequence[Dim]) -> Dim:
    """A long chain of broadcasts, as a tree that is as shallow as can be."""
    if (half := len(parts) // 2) == 0:
        return parts[0]
    return _commutative("broadcast", _balanced(parts[:half]), _balanced(parts[half:]))


@lru_cache(_REMEMBERED)
def _broadcast_parts(size: Dim) -> frozenset[Dim]:
    if (atom := size.atom) is not None and atom.kind == "broadcast":
        return _broadcast_parts(atom.args[0]) | _broadcast_parts(atom.args[1])
    return frozenset([size])


def _scaled(size: int, factor: float) -> int:
    return int(np.floor(np.float32(min(max(size, -(2**62)), 2**62)) * np.float32(factor)))


def scale(size: DimLike, factor: float) -> Dim:
    """floor(size * factor) in float32, as a resize computes it. The factor is positive."""
    size = dim(size)
    if size.constant is not None:
        return dim(_scaled(size.constant, factor))
    shortest = float(np.format_float_scientific(np.float32(factor), unique=True))
    return Atom.get("scale", (size,), repr(shortest)).dim


_BUILDERS: dict[Kind, Callable[[Dim, Dim, Ranges], Dim]] = {
    "floordiv": floordiv,
    "min": minimum,
    "max": maximum,
    "broadcast": broadcast,
}


def is_nonnegative(value: Dim, ranges: Ranges = NO_RANGES, effort: int = 4) -> bool:
    """Whether `value >= 0` can be proved. `effort` limits how many atoms are reasoned away."""
    return _proof(value, ranges, effort) if ranges else _proof_without_ranges(value, effort)


@lru_cache(_REMEMBERED)
def _proof_without_ranges(value: Dim, effort: int) -> bool:
    return _proof(value, NO_RANGES, effort)


def _proof(value: Dim, ranges: Ranges, effort: int) -> bool:
    low, high = value.bounds(ranges)
    if low >= 0 or high < 0 or not effort:
        return low >= 0
    # Later atoms hold earlier ones, and a loop's extent may hold anything.
    for atom in sorted(value.atoms, key=lambda atom: bool(atom.args))[::-1]:
        if (parts := value.split(atom)) is not None:
            cases = _worst_cases(atom, *parts, ranges)
            if cases is not None:
                quantifier, values = cases
                return quantifier(is_nonnegative(case, ranges, effort - 1) for case in values)
    return False


def _worst_cases(
    atom: Atom, slope: Dim, rest: Dim, ranges: Ranges
) -> tuple[Callable[[Iterable[bool]], bool], list[Dim]] | None:
    """Dims without `atom`, any or all of which prove `slope * atom + rest >= 0`."""
    low, high = slope.bounds(ranges)
    rising, falling = low >= 0, high <= 0
    match atom.kind:
        case "min" | "max" | "broadcast":
            helps = rising if atom.kind == "max" else falling and atom.kind == "min"
            return any if helps else all, [slope * arg + rest for arg in atom.args]
        case "floordiv" if (by := atom.args[1].constant) and (rising or falling):
            worst = atom.args[0] - (by - 1) * rising
            return all, [slope * worst + rest * by + by - 1]
        case "symbol" if atom.args and falling:
            return all, [slope * (atom.args[0] - 1) + rest]
        case _ if rising or falling:
            return all, [slope * atom.bounds(ranges)[falling] + rest]
        case _:
            return None
