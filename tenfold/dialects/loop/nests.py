"""Scalar loop nests, whose order and lanes are still open. The pass `vectorize` replaces them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import cast

from xdsl.ir import Region

from tenfold.dialects.loop.nest_schedule import NestSchedule
from tenfold.dialects.loop.op import Op, Value, ValueType
from tenfold.ir.expression import Combiner
from tenfold.ir.syntax import Reader
from tenfold.shapes.dims import Dim
from tenfold.shapes.facts import Condition


@dataclass(frozen=True)
class Range:
    """`i to n`: a counter that takes each value from 0 to below its extent."""

    counter: Dim
    extent: Dim

    def __str__(self) -> str:
        return f"{self.counter} to {self.extent}"

    @staticmethod
    def read(reader: Reader) -> Range:
        counter = reader.dim()
        reader.expect("to")
        return Range(counter, reader.dim())


class Ranged(Op):
    """An op whose body sees the counters of its ranges."""

    ranges: tuple[Range, ...]
    body: Region

    def defined_symbols(self) -> Sequence[Dim]:
        return [each.counter for each in self.ranges]

    def used_dims(self) -> Iterator[Dim]:
        return (each.extent for each in self.ranges)


class Nest(Ranged):
    """Runs a scalar body at every index of its ranges, in any order.

    No extent may be negative, and no iteration may read or write an element that another writes.
    The engine `loop` checks both; `vectorize` assumes them. A body loads from a buffer before it
    stores to it. With `parallel true`, iterations may run on any thread, under the rules of
    `loop.parallel`, and the kernel must take the size `tf_threads`. A `schedule`, such as
    `<split = [t = j by 32], order = [t, i, j], lanes = j>`, says how to arrange its loops.
    """

    name = "loop.nest"
    parallel: bool = False
    schedule: NestSchedule | None = None

    syntax = " $ranges{? parallel $parallel?}{? schedule $schedule?} $body"


class Reduce(Ranged):
    """Combines what a scalar body yields at every index of its ranges, in any order.

    `max` and `min` give NaN if a term is NaN; `larger` is a `max` that may not. The rules of
    `loop.nest` hold. The body may store the value that it yields, unless the op is inside another
    reduction or a `loop.choose`.
    """

    name, returns = "loop.reduce", ValueType
    kind: Combiner

    syntax = " $kind $ranges : $type $body"


class Choose(Op):
    """What the first region yields if all conditions hold, and else what the second does."""

    name, returns = "loop.choose", ValueType
    conditions: tuple[Condition, ...]
    then: Region
    otherwise: Region

    syntax = " $conditions : $type $then else $otherwise"


class Checked(Op):
    """A scalar whose use implies a `loop.check` of the condition."""

    name, returns = "loop.checked", ValueType
    value: Value
    condition: Value
    reason: str

    syntax = " $value if $condition, $reason : $type"


class Yield(Op):
    """Ends a region of `loop.reduce` or `loop.choose`."""

    name = "loop.yield"
    value: Value

    syntax = " $value"


ScalarRoot = Nest | Reduce | Choose | Checked
"""The ops that C cannot print."""


def yielded_scalar(region: Region) -> Value:
    return cast(Yield, region.block.last_op).value
