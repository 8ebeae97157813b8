"""The ops that compute values."""

from __future__ import annotations

from typing import Literal, cast

from tenfold.dialects.loop.op import Op, Value, ValueType
from tenfold.dialects.nn.constants import Dense
from tenfold.ir.primitives import PRIMITIVES
from tenfold.shapes.dims import Dim


class Constant(Op):
    """A scalar such as `f32[0.5]`, which fills every lane, or a value for each: `2xi32[0, 1]`."""

    name, returns = "loop.constant", ValueType
    value: Dense

    syntax = " $value : $type"


class Size(Op):
    """A dim as an i64 scalar."""

    name, returns = "loop.size", ValueType
    value: Dim

    syntax = " $value : $type"


class Splat(Op):
    """A scalar in every lane."""

    name, returns = "loop.splat", ValueType
    value: Value

    syntax = " $value : $type"


class Shuffle(Op):
    """Picks lanes from two vectors of one type, laid end to end."""

    name, returns = "loop.shuffle", ValueType
    first: Value
    second: Value
    picks: tuple[int, ...]

    syntax = " $first, $second $picks : $type"


class Fold(Op):
    """Combines the lanes of a vector with a primitive: each lane with the one half a vector on,
    until one is left."""

    name, returns = "loop.fold", ValueType
    kind: Literal["add", "mul", "larger", "smaller", "maximum", "minimum"]
    value: Value

    syntax = " $kind $value : $type"


class Arithmetic(Op):
    """An op that works lane by lane. Its operands have as many lanes as its result."""

    returns = ValueType
    args: tuple[Value, ...]

    syntax = " $args : $type"


class Select(Arithmetic):
    """The second operand where the first is true, and else the third."""

    name = "loop.select"


class Cast(Arithmetic):
    """Converts to another type. A float becomes an integer by truncating and saturating, and NaN
    becomes 0. An integer wraps."""

    name = "loop.cast"


class Bitcast(Arithmetic):
    """The same bits as another type of the same size."""

    name = "loop.bitcast"


ARITHMETIC = cast(
    dict[str, type[Arithmetic]],
    {
        name: type(name.title(), (Arithmetic,), {"name": f"loop.{name}", "__doc__": each.meaning})
        for name, each in PRIMITIVES.items()
    }
    | {"select": Select, "cast": Cast, "bitcast": Bitcast},
)
"""The op for each kind of scalar node: `loop.add`, `loop.sqrt` and the other primitives."""
