"""The If op."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from xdsl.ir import Block, Region

from tenfold.dialects import nn
from tenfold.dialects.nn import Value
from tenfold.dialects.nn.function import yielded
from tenfold.dialects.nn.op import bound_symbols
from tenfold.frontend.builder import NodeBuilder, Subgraph
from tenfold.frontend.converters.borders import Form, RanksDiffer, is_fixed
from tenfold.frontend.registry import OnnxValue, converter
from tenfold.shapes import dims
from tenfold.shapes.facts import Facts, Refuted, at_least, at_most, equal


def _side_by_side(
    b: NodeBuilder, builders: Sequence[NodeBuilder], results: Sequence[Sequence[OnnxValue]]
) -> list[Form | None]:
    """The form of each result that needs one. Tensors whose sizes are known outside do not."""
    b.expect(len(results[0]) == len(results[1]), "the branches differ in their number of results")
    inner = [bound_symbols(side.block) for side in builders]
    forms: list[Form | None] = []
    for pair in zip(*results, strict=True):
        first, second = map(Form.of, builders, pair, inner)
        form = first.join(b, second)
        is_plain = not form.is_sequence and is_fixed(first.shape) and is_fixed(second.shape)
        forms.append(None if is_plain else form)
    return forms


def branch(
    b: NodeBuilder, condition: Value, *sides: Callable[[NodeBuilder], Sequence[OnnxValue]]
) -> Sequence[OnnxValue]:
    """An nn.if of what the two functions build."""
    builders, results = [b.inside(Block()) for _ in sides], list[Sequence[OnnxValue]]()
    try:
        for side, inner in zip(sides, builders, strict=True):
            results.append(side(inner))
        forms = _side_by_side(b, builders, results)
    except (Refuted, RanksDiffer) as error:
        for inner in builders:
            inner.block.drop_all_references()
        if isinstance(error, RanksDiffer):
            raise
        # The ops of one side do not suit these sizes, so a run must take the other.
        b.require(equal(b.bind(condition, "taken"), len(results)), str(error))
        return sides[1 - len(results)](b)
    passages = [form.passages(b) if form else [] for form in forms]
    for inner, values in zip(builders, results, strict=True):
        sent: list[Value] = []
        for form, ways, value in zip(forms, passages, values, strict=True):
            pairs = zip(ways, form.tensors(inner, value) if form else (), strict=True)
            sent += (
                [y for way, x in pairs for y in way.send(inner, x)]
                if form
                else inner.tensors([value])
            )
        inner.insert(nn.Yield(tuple(sent)))
    outputs = iter(_merged(b, condition, *(Region(inner.block) for inner in builders)))
    return [
        form.value([way.receive(b, outputs) for way in ways]) if form else next(outputs)
        for form, ways in zip(forms, passages, strict=True)
    ]


def _merged(b: NodeBuilder, condition: Value, then: Region, otherwise: Region) -> Sequence[Value]:
    """The nn.if. Sizes that differ between the sides are chosen by the condition, as a symbol."""
    pairs = [
        (x.type.shape, y.type.shape) for x, y in zip(yielded(then), yielded(otherwise), strict=True)
    ]
    taken = dims.ONE
    if not all(b.facts.same_shape(*pair) for pair in pairs):
        taken = b.bind(condition, "taken")
        for region, value in (then, 1), (otherwise, 0):
            assert region.block.last_op is not None
            at_end = nn.Builder(region.block.last_op, Facts(), b.location)
            at_end.require(equal(taken, value), "the branch")
    shapes = [tuple(taken * (x - y) + y for x, y in zip(*pair, strict=True)) for pair in pairs]
    return b.insert(nn.If(condition, then, otherwise, tuple(shapes))).outputs


@converter("If")
def if_(
    b: NodeBuilder, condition: Value, *, then_branch: Subgraph, else_branch: Subgraph
) -> Sequence[OnnxValue]:
    """With a known condition only that branch is imported: the other may be invalid here."""
    if (known := b.known(condition)) is not None:
        return (then_branch if known.item() else else_branch)(b, ())
    try:
        return branch(b, condition, lambda b: then_branch(b, ()), lambda b: else_branch(b, ()))
    except RanksDiffer:
        (holds,) = b.sizes(condition)
    # PyTorch exports squeeze(axis) so, with the branch that squeezes first.
    is_first = b.choose("the branches differ in rank", at_least(holds, 1), at_most(holds, 0))
    return (then_branch if is_first else else_branch)(b, ())
