"""Keeps track of the source nodes that an op stands for."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import cast

from xdsl.dialects.builtin import ArrayAttr, FusedLoc, LocationAttr, NoneAttr, UnknownLoc

_MOST = 48
"""An op names no more places than this, so that folding a long chain takes linear time."""


def places(location: LocationAttr) -> Iterator[LocationAttr]:
    """The single places that make up a location."""
    if isinstance(location, FusedLoc):
        for part in cast(Sequence[LocationAttr], location.locations):
            yield from places(part)
    elif not isinstance(location, UnknownLoc):
        yield location


def merge(locations: Iterable[LocationAttr]) -> LocationAttr:
    """One location for an op that does the work of several. Errors name its first place."""
    unique = dict.fromkeys(place for location in locations for place in places(location))
    if len(unique) <= 1:
        return next(iter(unique), UnknownLoc())
    return FusedLoc(ArrayAttr(islice(unique, _MOST)), NoneAttr())
