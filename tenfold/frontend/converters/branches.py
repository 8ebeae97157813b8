"""The If op."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from xdsl.ir import Block, Region

from tenfold.dialects import nn
from tenfold.dialects.nn import Value
from tenfold.errors import UnsupportedError
from tenfold.frontend.builder import NodeBuilder, Subgraph
from tenfold.frontend.registry import OnnxValue, converter
from tenfold.shapes import dims
from tenfold.shapes.facts import Facts, Refuted, at_least, equal


class _RanksDiffer(UnsupportedError):
    pass


def end_region(b: NodeBuilder, items: Sequence[OnnxValue]) -> Sequence[Value]:
    """Ends the block of `b` with a yield of `items`. Their sizes must be defined outside it."""
    values, ops = b.tensors(items), (op for op in b.block.walk() if isinstance(op, nn.Op))
    inner = {name for op in ops for name in op.defined_symbols()}
    if any(size.names & inner for value in values for size in value.type.shape):
        b.refuse("with a result whose size depends on data inside it")
    b.insert(nn.Yield(tuple(values)))
    return values


def branch(
    b: NodeBuilder, condition: Value, *sides: Callable[[NodeBuilder], Sequence[OnnxValue]]
) -> Sequence[Value]:
    """An nn.if of what the two functions build."""
    blocks = Block(), Block()
    results: list[Sequence[Value]] = []
    try:
        for side, inner in zip(sides, map(b.inside, blocks), strict=True):
            results.append(end_region(inner, side(inner)))
        pairs = [(x.type.shape, y.type.shape) for x, y in zip(*results, strict=True)]
        if any(len(first) != len(second) for first, second in pairs):
            raise _RanksDiffer(f"{b.op_type} is not supported with results that differ in rank")
    except (Refuted, _RanksDiffer) as error:
        for block in blocks:
            block.drop_all_references()
        if isinstance(error, _RanksDiffer):
            raise
        # The ops of one side do not suit these sizes, so a run must take the other.
        b.require(equal(b.bind(condition, "taken"), len(results)), str(error))
        return b.tensors(sides[1 - len(results)](b))
    taken = dims.ONE
    if not all(b.facts.same_shape(*pair) for pair in pairs):
        taken = b.bind(condition, "taken")
        for block, value in zip(blocks, (1, 0), strict=True):
            assert block.last_op is not None
            at_end = nn.Builder(block.last_op, Facts(), b.location)
            at_end.require(equal(taken, value), "the branch")
    shapes = [tuple(taken * (x - y) + y for x, y in zip(*pair, strict=True)) for pair in pairs]
    return b.insert(nn.If(condition, Region(blocks[0]), Region(blocks[1]), tuple(shapes))).outputs


@converter("If")
def if_(
    b: NodeBuilder, condition: Value, *, then_branch: Subgraph, else_branch: Subgraph
) -> Sequence[OnnxValue]:
    """With a known condition only that branch is imported: the other may be invalid here."""
    if (known := b.known(condition)) is None:
        try:
            return branch(b, condition, lambda b: then_branch(b, ()), lambda b: else_branch(b, ()))
        except _RanksDiffer:
            (holds,) = b.elements(condition)
        if holds is not None and holds.names <= b.translation.input_symbols():
            # PyTorch exports squeeze(axis) so, with the branch that squeezes first.
            message = "the branches differ in rank, so the second needs its dims fixed to compile"
            b.require(at_least(holds, 1), message)
            return then_branch(b, ())
        known = b.array(condition, "with branches whose results differ in rank")
    return (then_branch if known.item() else else_branch)(b, ())
