"""The algebra of transposes: composing them, and taking one through a reshape."""

from __future__ import annotations

from tenfold.dialects import nn
from tenfold.dialects.nn.movement import invert, permute, reshape_groups
from tenfold.dialects.nn.op import Permutation
from tenfold.shapes import dims
from tenfold.shapes.dims import Shape


def identity(rank: int) -> Permutation:
    return tuple(range(rank))


def padded(shape: Shape, rank: int) -> Shape:
    return (dims.ONE,) * (rank - len(shape)) + shape


def reorders(shape: Shape, perm: Permutation) -> bool:
    """Whether the transpose moves data. If not, it is a reshape."""
    long = [axis for axis in perm if shape[axis] != 1]
    return long != sorted(long)


def as_transpose(x: nn.Value, rank: int) -> tuple[nn.Value, Permutation]:
    """A value and the permutation that gives `x`, when both are padded to `rank`."""
    if not isinstance(op := nn.producer(x), nn.Transpose):
        return x, identity(rank)
    extra = rank - x.type.rank
    return op.input, (*range(extra), *(axis + extra for axis in op.perm))


def transposed(x: nn.Value, perm: Permutation, b: nn.Builder) -> nn.Value:
    """`x`, padded with leading ones and then transposed, with as little moving as possible."""
    if not x.type.rank:
        return x
    base, first = as_transpose(x, len(perm))
    shape, both = padded(base.type.shape, len(perm)), permute(first, perm)
    if reorders(shape, both):
        return b.transpose(b.reshape(base, shape), both)
    return b.reshape(base, permute(shape, both))


def reshape_first(op: nn.Reshape, b: nn.Builder) -> nn.Value | None:
    """Rebuilds reshape(transpose(x)) as transpose(reshape(x)).

    That is possible if the axes that the reshape merges lie side by side, and in order, in x.
    """
    if not isinstance(transpose := nn.producer(op.input), nn.Transpose):
        return None
    old, new = (tuple(map(b.facts.factored, s)) for s in (op.input.type.shape, op.shape))
    stored = sorted(transpose.perm[axis] for axis, size in enumerate(old) if size != 1)
    places: dict[int, int] = {}
    place = -1
    for before, after in reshape_groups(old, new):
        run = [stored.index(transpose.perm[axis]) for axis in before if old[axis] != 1]
        place = run[0] if run else place  # A new unit axis stays behind its neighbour.
        if run != list(range(place, place + len(run))):
            return None
        places.update(dict.fromkeys(after, place))
    order = tuple(sorted(places, key=places.__getitem__))
    return b.transpose(b.reshape(transpose.input, permute(op.shape, order)), invert(order))
