"""Keeps track of the source nodes that an op stands for."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import cast

from xdsl.dialects.builtin import (
    ArrayAttr,
    FusedLoc,
    LocationAttr,
    NameLoc,
    NoneAttr,
    StringAttr,
    UnknownLoc,
)

_MOST = 48
"""An op names no more places than this, so that folding a long chain takes linear time."""

FIRST = "the first op"
"""The role of the part of a fused op that reads its input."""


def places(location: LocationAttr) -> Iterator[LocationAttr]:
    """The single places that make up a location."""
    if isinstance(location, FusedLoc):
        for part in cast("Sequence[LocationAttr]", location.locations):
            yield from places(part)
    elif not isinstance(location, UnknownLoc):
        yield location


def merge(locations: Iterable[LocationAttr]) -> LocationAttr:
    """One location for an op that does the work of several. Errors name its first place."""
    unique = dict.fromkeys(part for location in locations for part in _parts(location))
    if len(unique) <= 1:
        return next(iter(unique), UnknownLoc())
    return FusedLoc(ArrayAttr(islice(unique, _MOST)), NoneAttr())


def names_of(location: LocationAttr) -> LocationAttr:
    """The nodes among its places, without the files that they were read from."""
    named = (place for place in places(location) if isinstance(place, NameLoc))
    return merge(NameLoc(place.desc, NoneAttr()) for place in named)


def in_role(location: LocationAttr, role: str) -> LocationAttr:
    """Marks the location of an op that is about to be fused, so that `of_role` finds it again."""
    found = list(places(location))
    return FusedLoc(ArrayAttr(found), StringAttr(role)) if found else location


def of_role(location: LocationAttr, *roles: str) -> LocationAttr:
    """The part of a fused op's location that `in_role` marked with one of `roles`, the first that
    is found. Failing that, the unmarked part, which is that of the last op that was fused."""
    for wanted in *roles, None:
        if parts := [part for part in _parts(location) if _role(part) == wanted]:
            return merge(place for part in parts for place in places(part))
    return location


def _role(location: LocationAttr) -> str | None:
    mark = location.metadata if isinstance(location, FusedLoc) else None
    return mark.data if isinstance(mark, StringAttr) else None


def _parts(location: LocationAttr) -> Iterator[LocationAttr]:
    """Like `places`, but those with a role stay together."""
    if isinstance(location, FusedLoc) and _role(location) is None:
        for part in cast("Sequence[LocationAttr]", location.locations):
            yield from _parts(part)
    elif not isinstance(location, UnknownLoc):
        yield location
