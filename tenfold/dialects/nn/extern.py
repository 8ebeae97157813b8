"""The op that hands part of a graph to a library."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from xdsl.ir import Operation, Region

from tenfold.dialects.nn.constants import recipe_of
from tenfold.dialects.nn.function import Fused, yielded
from tenfold.dialects.nn.op import Op, producer
from tenfold.dialects.nn.types import TensorType
from tenfold.shapes.facts import Facts


class Extern(Fused):
    """A call of a C function, which the plugin's back end of this name writes.

    The body says what the call computes, and holds its constants. No pass rewrites it.
    """

    name = "nn.extern"
    backend: str

    def infer_types(self, facts: Facts) -> Sequence[TensorType]:
        self.expect(not (fault := body_fault(self.body)), fault or "")
        return self.yielded_types(facts)


def body_fault(body: Region) -> str | None:
    """Why one call could not stand for this region, if it could not."""
    results = yielded(body)
    computed = {x for x in results if producer(x) and recipe_of(x) is None}
    if not results or len(computed) < len(results):
        return "the body must yield distinct values that it computes"
    for op in list(body.ops)[:-1]:
        if not isinstance(op, Op) or not op.pure or op.regions:
            return f"the body cannot hold {op.name}"
    return None


def open_ops(region: Region) -> Iterator[Operation]:
    """The ops that passes may rewrite, in order: all but those inside an nn.extern."""
    for op in region.ops:
        yield op
        for inner in () if isinstance(op, Extern) else op.regions:
            yield from open_ops(inner)
