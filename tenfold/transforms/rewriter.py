"""Patterns, and the driver that applies them until none matches.

A pattern is a function of an op and a builder. The annotation of its first parameter says which
ops it sees. It returns what replaces the op, or None if it does not match, or raises `Decline`:

    pattern = Patterns()

    @pattern
    def silu(op: nn.Mul, b: Rewriter) -> Replacement:
        for x, gate in commuted(op):
            match nn.producer(gate):
                case nn.Sigmoid(y) if y is x:
                    return nn.Silu(x)

The builder's `replace` and `erase` change other ops than the one that the pattern was given, its
root. The driver removes what a rewrite leaves unused, and the new ops take over its locations. It
undoes a rewrite that would drop an op's schedule.
"""

from __future__ import annotations

import inspect
from abc import abstractmethod
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, ClassVar, TypeVar

from xdsl.context import Context
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.passes import ModulePass

from tenfold.dialects import nn
from tenfold.dialects.nn.extern import open_ops
from tenfold.dialects.nn.function import functions
from tenfold.dialects.nn.scheduling import has_schedule
from tenfold.dialects.nn.shapes import facts_of, refine_shapes
from tenfold.errors import ModelError
from tenfold.ir import locations
from tenfold.ir.declarative import describe
from tenfold.shapes.facts import Facts, equal
from tenfold.support.faults import blame_plugin, is_from_plugin
from tenfold.transforms import record
from tenfold.transforms.dead_code import erase, is_dead, remove_dead_ops
from tenfold.transforms.ordering import restore_order
from tenfold.transforms.requests import dropped_request

Replacement = nn.Op | nn.Value | Sequence[nn.Value] | None
"""A new op, which the driver inserts, or a value for each result."""

Pattern = Callable[[Any, "Rewriter"], Replacement]
P = TypeVar("P", bound=Pattern)

_Edits = dict[nn.Op, list[nn.Value]]
"""The ops that go, each with the values that replace its results, if any do."""

_REWRITES_PER_OP = 50


class Decline(Exception):
    """Raised by a pattern that nearly matches. The message says why not, for `--remarks`."""


class Patterns(list[Pattern]):
    """A list, in order of priority, that a decorator adds to."""

    def __call__(self, pattern: P) -> P:
        self.append(pattern)
        return pattern


class Rewriter(nn.Builder):
    """A builder that inserts before the op that is being rewritten."""

    def __init__(self, op: nn.Op, facts: Facts) -> None:
        super().__init__(op, facts)
        self.created: list[nn.Op] = []
        self.edits: dict[nn.Op, Replacement] = {}
        """What becomes of other ops once the pattern returns. None stands for erasing."""

    def place(self, op: nn.Op) -> None:
        super().place(op)
        self.created.append(op)

    def replace(self, op: nn.Op, new: nn.Op | nn.Value | Sequence[nn.Value]) -> None:
        """Replaces any op of the function, unless the pattern then declines.

        Ops are moved up as far as needed for each value to be defined before its uses.
        """
        self.edits[op] = new

    def erase(self, op: nn.Op) -> None:
        """Removes an op, such as a guard, whose results are unused once the pattern has returned."""
        self.edits[op] = None


def commuted(op: nn.Binary) -> list[tuple[nn.Value, nn.Value]]:
    """The operands, in each order that means the same."""
    return [(op.lhs, op.rhs), (op.rhs, op.lhs)] if op.commutes else [(op.lhs, op.rhs)]


def users(value: SSAValue) -> list[Operation]:
    """The ops that use `value`, each once. A return is one."""
    return list(dict.fromkeys(use.operation for use in value.uses))


def sole_producer(value: SSAValue | None) -> nn.Op | None:
    """Like `nn.producer`, but None if `value` has another use, which would keep the op alive."""
    return nn.producer(value) if value is not None and value.has_one_use() else None


@cache
def _root(pattern: Pattern) -> Any:
    first, *_ = inspect.signature(pattern, eval_str=True).parameters.values()
    return nn.Op if first.annotation is first.empty else first.annotation


class _Driver:
    """Sweeps over a function in order, and follows each rewrite up at once from a worklist."""

    def __init__(
        self, function: func.FuncOp, patterns: Sequence[Pattern], name: str, keeps_schedules: bool
    ) -> None:
        self.function = function
        self.has_requests = keeps_schedules and any(map(has_schedule, function.walk()))
        self.name = name
        self.patterns = patterns
        self.patterns_for = cache(self._patterns_for)
        self.facts: dict[Block, Facts] = {}
        """What is known of the sizes in each block. It is emptied when the guards change."""
        self.is_refined = False
        """Whether the guards are in their places, and the dims in the simplest form they allow."""
        self.fired = Counter[str]()
        self.declined: list[tuple[nn.Op, str]] = []
        self.record = record.current() or record.Record()
        self.budget = _REWRITES_PER_OP * sum(1 for _ in function.walk())

    def _patterns_for(self, kind: type[nn.Op]) -> list[Pattern]:
        return [pattern for pattern in self.patterns if issubclass(kind, _root(pattern))]

    def run(self) -> None:
        before = -1
        while before != (before := self.fired.total()):
            if not self.is_refined:
                self.facts = {self.function.body.block: refine_shapes(self.function)}
                record.count(self.name, "dead ops", remove_dead_ops(self.function))
            self.declined.clear()
            self.sweep()
        for name, times in self.fired.items():
            record.count(self.name, name, times)
        for op, reason in self.declined:
            record.remark(self.name, op.location, reason)

    def sweep(self) -> None:
        self.is_refined = True
        worklist = list(open_ops(self.function.body))[::-1]
        while worklist:
            op = worklist.pop()
            if op.parent is not None and isinstance(op, nn.Op) and self.patterns_for(type(op)):
                affected = self.visit(op)
                if any(isinstance(new, nn.Guard) for new in affected):
                    self.is_refined = False
                worklist += reversed(affected)

    def facts_in(self, block: Block) -> Facts:
        if block not in self.facts:
            outer = block.parent_block() if block is not self.function.body.block else None
            self.facts[block] = facts_of(block, outer and self.facts_in(outer))
        return self.facts[block]

    def visit(self, op: nn.Op) -> list[Operation]:
        """Applies the first pattern that matches, and returns the ops to look at again."""
        assert op.parent is not None
        b = Rewriter(op, self.facts_in(op.parent))
        for pattern in self.patterns_for(type(op)):
            if self.record.rewrites >= self.record.limit:
                break
            self.record.last_tried = pattern.__name__, op.location
            try:
                if (values := self.attempt(pattern, op, b)) is not None:
                    self.charge(pattern.__name__, op)
                    return self.commit(op, values, b, pattern.__name__)
            except Decline as decline:
                self.declined.append((op, str(decline)))
            b.edits.clear()
            if b.created:
                self.undo(b)
                b.facts = self.facts_in(op.parent)
        return []

    def attempt(self, pattern: Pattern, root: nn.Op, b: Rewriter) -> _Edits | None:
        """What the pattern returns and asks of `b`, with its new ops in place. None if it does not match."""
        try:
            result = pattern(root, b)
        except Decline:
            raise
        except Exception as error:
            what = f"{self.name}: the pattern {pattern.__name__}"
            blame_plugin(error, pattern, what, describe(root.location))
            raise
        if result is None and not b.edits:
            return None
        asked = b.edits if result is None or result is root else {**b.edits, root: result}
        for op in asked:
            if not self.function.is_ancestor(op):
                what = f"changes a {op.name} that is not in the function"
                raise self.fault(pattern.__name__, what, root)
        edits = {
            op: [] if new is None else self.fitted(new, op, b, pattern) for op, new in asked.items()
        }
        kept = {value for values in edits.values() for value in values}
        if self.has_requests and (op := dropped_request(edits, b.created, kept)):
            reason = f"{op.name} stays for its schedule, which {pattern.__name__} would drop"
            self.declined.append((op, reason))
            return None
        return edits

    def undo(self, b: Rewriter) -> None:
        while b.created:
            op = b.created.pop()
            op.detach()
            op.drop_all_references()
            if isinstance(op, nn.Guard):
                self.facts.clear()

    def charge(self, name: str, op: nn.Op) -> None:
        self.fired[name] += 1
        self.record.rewrites += 1
        self.budget -= 1
        if self.budget < 0:
            busiest = ", ".join(name for name, _ in self.fired.most_common(2))
            message = f"{self.name}: the patterns never come to rest; the busiest: {busiest}"
            raise ModelError(message, describe(op.location))

    def fitted(
        self, new: nn.Op | nn.Value | Sequence[nn.Value], op: nn.Op, b: Rewriter, pattern: Pattern
    ) -> list[nn.Value]:
        """The replacement's values, with their dims in the very form that the users expect.

        The built-in patterns know of some sizes that they are equal where the facts do not.
        """
        if isinstance(new, nn.Op):
            new = (new if new.parent else b.insert(new)).outputs
        values = [new] if isinstance(new, SSAValue) else list(new)
        is_trusted = not is_from_plugin(pattern) and not is_from_plugin(type(op))
        if len(values) != len(op.results) or not all(
            _may_be_equal(value.type, result.type, b.facts)
            and (is_trusted or b.facts.same_shape(value.type.shape, result.type.shape))
            for value, result in zip(values, op.outputs, strict=True)
        ):
            old, given = (", ".join(str(v.type) for v in side) for side in (op.outputs, values))
            raise self.fault(pattern.__name__, f"replaces {old} with {given}", op)
        return [b.reshape(v, old.type.shape) for v, old in zip(values, op.outputs, strict=True)]

    def fault(self, pattern: str, what: str, op: Operation) -> ModelError:
        return ModelError(f"{self.name}: the pattern {pattern} {what}", describe(op.location))

    def commit(self, root: nn.Op, edits: _Edits, b: Rewriter, pattern: str) -> list[Operation]:
        """Carries out the edits. Returns the ops to look at again."""
        values: dict[SSAValue, SSAValue] = {}
        for op, new in edits.items():
            values.update(zip(op.results, new, strict=False))
        for old, value in values.items():
            for _ in values:  # The new value may itself be replaced.
                value = values.get(value, value)
            old.replace_all_uses_with(value)
        if b.edits:
            self.settle_edits(root, edits, values.values(), pattern)
        erased = [each for op in edits for each in erase(op)]
        for new in reversed(b.created):
            if new.parent is not None and is_dead(new):
                erased += erase(new)
        created = [new for new in b.created if new.parent is not None]
        absorbed = [old for old in erased if old in edits or _computes(old)]
        if created and len(absorbed) > 1:
            location = locations.merge(old.location for old in reversed(absorbed))
            for new in created:
                new.location = location
        # A value that is down to one use may let that user absorb its producer.
        freed = (value.get_user_of_unique_use() for old in erased for value in old.operands)
        return [*(inner for new in created for inner in new.walk()), *filter(None, freed)]

    def settle_edits(
        self, root: nn.Op, old: Collection[nn.Op], new: Iterable[SSAValue], pattern: str
    ) -> None:
        """Checks and reorders the function after a pattern has changed other ops than its root."""
        for op in old:
            for user in (use.operation for result in op.results for use in result.uses):
                if not any(gone.is_ancestor(user) for gone in old):
                    raise self.fault(pattern, f"erases a {op.name} that {user.name} uses", op)
        blocks: list[Block | None] = [root.parent]
        for value in new:
            home = value.owner if isinstance(value.owner, Block) else value.owner.parent
            if not all(home and home.is_ancestor(use.operation) for use in value.uses):
                raise self.fault(pattern, "uses a value outside of its region", root)
            blocks.append(home)
        for block in dict.fromkeys(blocks):
            while block is not None and self.function.is_ancestor(block):
                if not restore_order(block):
                    raise self.fault(pattern, "makes a value depend on itself", root)
                block = block.parent_block()
        self.facts.clear()
        self.is_refined = False


def _computes(op: Operation) -> bool:
    """Whether an op's location passes to the op that absorbs it.

    That of a view does not, since a view that sinks along a chain would spread it over all the ops.
    """
    views = nn.Transpose, nn.Reshape, nn.Expand
    return bool(op.operands) and not isinstance(op, (*views, nn.GenerateShape))


def _may_be_equal(a: nn.TensorType, b: nn.TensorType, facts: Facts) -> bool:
    if (a.rank, a.dtype, a.quantization) != (b.rank, b.dtype, b.quantization):
        return False
    return all(
        m == n or not facts.refutes(equal(m, n)) for m, n in zip(a.shape, b.shape, strict=True)
    )


def rewrite(
    module: ModuleOp, patterns: Iterable[Pattern], name: str, keeps_schedules: bool = True
) -> None:
    """Applies `patterns` until none matches. Statistics and remarks go under `name`."""
    patterns = list(patterns)
    for function in functions(module):
        _Driver(function, patterns, name, keeps_schedules).run()


@dataclass(frozen=True)
class PatternPass(ModulePass):
    """A pass that is a list of patterns."""

    keeps_schedules: ClassVar[bool] = True
    """Whether schedules are requests here. Once every op has been given one, they are not."""

    @abstractmethod
    def patterns(self) -> Iterable[Pattern]: ...

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        rewrite(op, self.patterns(), self.name, self.keeps_schedules)
