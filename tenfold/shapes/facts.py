"""Conditions on dims, and what follows from those that a function guards."""

from __future__ import annotations

import copy
import math
from bisect import bisect_left
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from tenfold.errors import ModelError
from tenfold.shapes import dims
from tenfold.shapes.dims import Atom, Dim, DimLike, Interval, Shape, dim

Relation = Literal["==", ">=", "<=", "broadcasts_to", "broadcasts_with"]

_LONGEST_PERIOD = 256


class Refuted(ModelError):
    """A requirement on sizes can never hold. In a branch, that only rules out the branch."""


@dataclass(frozen=True)
class Condition:
    """A relation between two dims.

    `a broadcasts_to b` holds when a is 1 or b, and `a broadcasts_with b` also when b is 1.
    """

    lhs: Dim
    relation: Relation
    rhs: Dim

    def __str__(self) -> str:
        return f"{self.lhs} {self.relation} {self.rhs}"

    @cached_property
    def names(self) -> frozenset[str]:
        return self.lhs.names | self.rhs.names

    @cached_property
    def slack(self) -> Dim:
        """The difference of the sides, signed so that an inequality holds when it is >= 0."""
        return self.rhs - self.lhs if self.relation == "<=" else self.lhs - self.rhs

    @property
    def cases(self) -> tuple[Condition, ...]:
        """Equations or an inequality, of which one must hold."""
        match self.relation:
            case "broadcasts_to":
                return equal(self.lhs, 1), equal(self.lhs, self.rhs)
            case "broadcasts_with":
                return equal(self.lhs, 1), equal(self.rhs, 1), equal(self.lhs, self.rhs)
            case _:
                return (self,)

    def holds(self, sizes: Mapping[str, int]) -> bool:
        if len(cases := self.cases) > 1:
            return any(case.holds(sizes) for case in cases)
        slack = self.slack.evaluate(sizes)
        return slack == 0 if self.relation == "==" else slack >= 0


def equal(a: DimLike, b: DimLike) -> Condition:
    return Condition(dim(a), "==", dim(b))


def at_least(a: DimLike, b: DimLike) -> Condition:
    return Condition(dim(a), ">=", dim(b))


def at_most(a: DimLike, b: DimLike) -> Condition:
    return Condition(dim(a), "<=", dim(b))


class Facts:
    """What the guards met so far say about symbols.

    Type inference states its needs through `require`. One that cannot be proved is assumed, and
    queued in `pending` for the builder to turn into a guard.
    """

    def __init__(self) -> None:
        self.pending: list[tuple[Condition, str]] = []
        self.ranges: dict[Atom, Interval] = {}
        self._stages: dict[str, int] = {}
        self.history: tuple[Condition | str, ...] = ()
        """What was assumed and defined. Facts with equal histories give equal answers."""
        self._knows_anything = False
        self._inequalities: dict[str, tuple[Condition, ...]] = {}
        """The known inequalities, listed under each of their symbols."""
        self._equations: list[Condition] = []
        self._choices: list[Condition] = []
        self._orderings: set[Dim] = set()
        """Dims known not to be negative, where no range of a symbol says as much."""
        self._residues: dict[Atom, tuple[int, int]] = {}
        self._rewrites: dict[Atom, Dim] = {}
        self._memo: dict[Dim, Dim] = {}
        self._simplest: dict[Dim, Dim] = {}
        self._proofs: dict[Condition, bool] = {}

    def fork(self) -> Facts:
        """A copy whose assumptions, such as those of a branch, stay its own."""
        other = Facts()
        for name, value in vars(self).items():
            # An assumption replaces the memos, so until then both can add to them.
            is_memo = name in ("_memo", "_simplest", "_proofs")
            setattr(other, name, value if is_memo else copy.copy(value))
        other.pending = []
        return other

    def define(self, name: str) -> None:
        """Notes that `name` is known only at run time, so that no earlier size is put in its terms."""
        if name not in self._stages:
            self._stages[name] = len(self._stages) + 1
            self.history += (name,)

    def simplify(self, size: DimLike) -> Dim:
        """The one form of all the dims that the facts show to equal `size`."""
        size = dim(size)
        if size.constant is not None or not self._knows_anything:
            return size
        if (known := self._simplest.get(size)) is None:
            known = self._simplest[size] = self._contract(self.factored(size))
        return known

    def factored(self, size: Dim) -> Dim:
        """Like `simplify`, but with known factors visible: h is 4 * (h floordiv 4) if 4 divides it."""
        if (known := self._memo.get(size)) is None:
            known = self._memo[size] = size.map_atoms(self._factored_atom)
        return known

    def _factored_atom(self, atom: Atom) -> Dim:
        if atom in self._rewrites:
            return self.factored(self._rewrites[atom])
        if atom.kind != "symbol":
            args = tuple(map(self.factored, atom.args))
            if atom.kind in ("min", "max"):
                for low, high in args, args[::-1]:
                    if high - low in self._orderings:
                        return low if atom.kind == "min" else high
            rebuilt = atom.with_args(args, self.ranges)
            return rebuilt.map_atoms(
                lambda new: self.factored(self._rewrites[new]) if new in self._rewrites else new.dim
            )
        low, high = atom.bounds(self.ranges)
        if low == high:
            return dim(low)
        period, residue = self._residues.get(atom, (1, 0))
        return atom.dim // period * period + residue

    def _contract(self, size: Dim) -> Dim:
        for atom in sorted(self._residues, key=lambda atom: atom.name):
            period, residue = self._residues[atom]
            if atom in size.symbols:
                quotient, rest = dims.divide(size, atom.dim // period * period)
                size = quotient * (atom.dim - residue) + rest
        return size

    def divide(self, a: Dim, b: Dim) -> Dim | None:
        """a / b, if the division is exact as one of polynomials."""
        if (b := self.factored(b)) == 0:
            return None
        quotient, rest = dims.divide(self.factored(a), b)
        return self.simplify(quotient) if rest == 0 else None

    def bounds(self, size: Dim) -> Interval:
        return self.factored(size).bounds(self.ranges)

    def same(self, a: DimLike, b: DimLike) -> bool:
        return dim(a) == b or self.proves(equal(a, b))

    def same_shape(self, a: Shape, b: Shape) -> bool:
        return len(a) == len(b) and all(map(self.same, a, b))

    def proves(self, condition: Condition) -> bool:
        if (known := self._proofs.get(condition)) is None:
            known = self._proofs[condition] = self._prove(condition)
        return known

    def _prove(self, condition: Condition) -> bool:
        if len(cases := condition.cases) > 1:
            return any(map(self.proves, cases)) or any(
                self._implies(known, condition) for known in self._choices
            )
        slack = self.factored(condition.slack)
        if slack == 0:
            return True
        if condition.relation in (">=", "<="):
            return dims.is_nonnegative(slack, self.ranges) or any(
                dims.is_nonnegative(slack - self.factored(known.slack), self.ranges, 1)
                for known in {
                    c for name in condition.names for c in self._inequalities.get(name, ())
                }
            )
        either = slack, -slack
        return any(self.factored(known.slack) in either for known in self._equations)

    def _implies(self, known: Condition, choice: Condition) -> bool:
        given, sides = ([self.factored(c.lhs), self.factored(c.rhs)] for c in (known, choice))
        if choice.relation == "broadcasts_to":
            return known.relation == "broadcasts_to" and given == sides
        return given in (sides, sides[::-1])

    def refutes(self, condition: Condition) -> bool:
        if len(cases := condition.cases) > 1:
            return all(map(self.refutes, cases))
        slack = self.factored(condition.slack)
        if dims.is_nonnegative(-slack - 1, self.ranges):
            return True
        return condition.relation == "==" and dims.is_nonnegative(slack - 1, self.ranges)

    def require(self, condition: Condition, message: str) -> None:
        """Proves `condition`, or else guards it. It is an error if it can never hold."""
        if self.proves(condition):
            return
        if self.refutes(condition):
            raise Refuted(message)
        self.pending.append((self.assume(condition), message))

    def require_nonnegative(self, what: str, *values: Dim) -> None:
        """`what` names a value in the message, as "size" or "count" does."""
        for value in values:
            self.require(at_least(value, 0), f"the {what} {value} is negative")

    def unify(self, a: Dim, b: Dim, message: str) -> Dim:
        """Requires two sizes to be equal, and returns the one form of both."""
        if a != b:
            self.require(equal(a, b), f"{message}: {a} and {b}")
        return self.simplify(a)

    def broadcast(self, shapes: Iterable[Shape]) -> Shape:
        """The shape that NumPy's rule gives, with its conditions required."""
        first, *others = shapes
        result = list(first)
        for shape in others:
            result[:0] = [dims.ONE] * (len(shape) - len(result))
            for axis, size in enumerate(shape, len(result) - len(shape)):
                result[axis] = self._broadcast(result[axis], size, axis)
        return tuple(result)

    def _broadcast(self, a: Dim, b: Dim, axis: int) -> Dim:
        if a == b or b == 1:
            return a
        if a == 1:
            return b
        a, b = self.simplify(a), self.simplify(b)
        message = f"operands do not broadcast on axis {axis}"
        if not self._may_stretch(a, b) and not self._may_stretch(b, a):
            return self.unify(a, b, message)
        result = dims.broadcast(a, b, self.ranges)
        # Stated on the operands alone, since `result` is only meaningful once it holds.
        if result in (a, b):
            condition = Condition(b if result == a else a, "broadcasts_to", result)
        else:
            first, second = result.atoms[0].args
            first, second = (first, second) if {first, second} == {a, b} else (a, b)
            condition = Condition(first, "broadcasts_with", second)
        self.require(condition, f"{message}: {a} and {b}")
        return result

    def _may_stretch(self, a: Dim, b: Dim) -> bool:
        """Whether a may be 1 while b is not."""
        if self.refutes(equal(a, 1)):
            return False
        case = self.fork()
        for condition in at_least(a, 1), at_most(a, 1):
            case.assume(condition)
        return case.bounds(b) != (1, 1)

    def assume(self, condition: Condition) -> Condition:
        """Takes `condition` as true, and returns the plainest way to state it."""
        slack = self.factored(condition.slack)
        self.history += (condition,)
        match condition.relation:
            case "==":
                condition = self._learn_equality(slack) or condition
                if condition.relation == "==":
                    self._equations.append(condition)
            case ">=" | "<=":
                bound = self._learn_bound(slack)
                self._remember(condition := bound or condition, is_tightest=bool(bound))
            case "broadcasts_to" | "broadcasts_with":
                self._choices.append(condition)
        self._knows_anything, self._memo, self._simplest, self._proofs = True, {}, {}, {}
        return condition

    def _remember(self, inequality: Condition, is_tightest: bool) -> None:
        side = inequality.lhs, inequality.relation
        for name in inequality.names:
            kept = (
                known
                for known in self._inequalities.get(name, ())
                if not (is_tightest and (known.lhs, known.relation) == side and not known.rhs.names)
            )
            self._inequalities[name] = *kept, inequality

    def _learn_bound(self, slack: Dim) -> Condition | None:
        if len(slack.symbols) != 1:
            self._orderings.add(slack)
            positive = [term for term, coefficient in slack.terms.items() if coefficient > 0]
            if len(positive) == 1 and len(slack.terms) == 2 and slack.terms.get((), 0) < 0:
                for atom in positive[0]:  # No factor of a positive product is 0.
                    if atom.kind == "symbol":
                        self._learn_bound(atom.dim - 1)
            return None
        (symbol,) = slack.symbols
        low, high = symbol.bounds(self.ranges)

        def possible(start: int, stop: int) -> bool:
            return slack.bounds({symbol: (start, stop)})[1] >= 0

        values = range(low, high + 1)
        first = low + bisect_left(values, True, key=lambda stop: possible(low, stop))
        last = low + bisect_left(values, True, key=lambda start: not possible(start, high)) - 1
        if first > last:
            return None
        self.ranges[symbol] = first, last
        if not dims.is_nonnegative(slack, self.ranges) or (first != low and last != high):
            return None
        return at_least(symbol.dim, first) if first != low else at_most(symbol.dim, last)

    def _learn_equality(self, slack: Dim) -> Condition | None:
        if (congruence := self._learn_residue(slack)) is not None:
            return congruence
        solutions = [
            (atom, parts[1] * -parts[0])
            for atom in slack.atoms
            if (parts := slack.split(atom)) and parts[0] in (1, -1)
        ]
        for atom, value in solutions:
            if atom.kind in ("min", "max") and value in atom.args:
                other = atom.args[atom.args[0] == value]
                return self.assume((at_most if atom.kind == "min" else at_least)(value, other))
        solutions = [pair for pair in solutions if self._stage(pair[0].dim) == self._stage(slack)]
        if solutions:
            atom, value = max(
                solutions, key=lambda s: (s[0].kind != "symbol", s[1].bounds()[0] >= 0)
            )
            low, _ = atom.bounds(self.ranges)
            if low > 0:
                self._learn_bound(value - low)
            self._rewrites[atom] = value
        return None

    def _stage(self, size: Dim) -> int:
        return max((self._stages.get(name, 0) for name in size.names), default=0)

    def _learn_residue(self, slack: Dim) -> Condition | None:
        """Solves an equation such as 2 * ((h + 1) floordiv 2) == h, which is periodic in h."""
        divisors = [a.args[1].constant or 0 for a in slack.atoms if a.kind == "floordiv"]
        if len(slack.symbols) != 1 or not divisors:
            return None
        (symbol,) = slack.symbols
        known_period, known_residue = self._residues.get(symbol, (1, 0))
        period = math.lcm(known_period, *divisors)
        if not 0 < period <= _LONGEST_PERIOD:
            return None
        values = {
            residue: slack.substitute({symbol.name: symbol.dim * period + residue}).constant
            for residue in range(known_residue, period, known_period)
        }
        roots = [residue for residue, value in values.items() if value == 0]
        if None in values.values() or len(roots) != 1:
            return None
        self._residues[symbol] = period, roots[0]
        low, high = symbol.bounds(self.ranges)
        self.ranges[symbol] = low + (roots[0] - low) % period, high
        self._rewrites = {
            atom: value for atom, value in self._rewrites.items() if symbol not in atom.symbols
        }
        return equal(symbol.dim % period, roots[0])
