"""Compiles a model again when a call needs another case of it.

The feeds may show that: with the value of an input that decides a rank, the rank of one that declares
none, an input that has a default, or sizes that share a name and yet differ. Or a run shows it, by
reporting a choice of the importer's whose other case it needs.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeVar, cast

import numpy as np

from tenfold.compiler.engines import engine_for
from tenfold.compiler.keys import digest_of
from tenfold.compiler.model import Engines
from tenfold.compiler.request import EngineName, Request
from tenfold.errors import InputError, ModelError, NeedsInputs
from tenfold.ir.signature import Port
from tenfold.runtime.dlpack import HOST
from tenfold.runtime.stream import Engine
from tenfold.support import stamps
from tenfold.support.selection import Selection

if TYPE_CHECKING:
    from tenfold.compiler.model import Feeds
    from tenfold.ir.dtypes import Array

T = TypeVar("T")

_MOST_VARIANTS = 32


class Variants(Engines):
    def __init__(
        self, request: Request, name: EngineName, threads: int, device: int | None = None
    ) -> None:
        self._name: EngineName = name
        self._request, self._threads, self._device = request, threads, device
        self._base = request.selection
        """The case that a call tries first. It includes the choices that earlier runs have reversed."""
        self._digest = digest_of(request.source)
        self._sources: stamps.Stamps = {}
        """The files that the cases so far were compiled from."""
        self._first = self._compiled(self._base)
        self._variants = {self._base.key(): self._first}
        self._request = request.frozen(copy=isinstance(self._first, NeedsInputs))
        self._last = self._usual = None if isinstance(self._first, NeedsInputs) else self._first
        self._usual_names = self._usual and {p.name for p in self._usual.signature.declared.inputs}

    def __reduce__(self) -> Any:
        """The source stays behind, unless it is a file or nothing runs without it."""
        if isinstance(self._first, NeedsInputs) or isinstance(self._request.source, os.PathLike):
            needless = {"_variants": {self._request.selection.key(): self._first}}
            return object.__new__, (Variants,), vars(self) | needless
        return Engines, (self._last,)

    def last(self) -> Engine:
        if self._last is None:
            assert isinstance(self._first, NeedsInputs)
            raise InputError(f"this model is compiled once a run gives {self._first.subject}")
        return self._last

    def call(self, feeds: Feeds, action: Callable[[Engine], T]) -> T:
        if self._usual and type(cast(object, feeds)) is dict and feeds.keys() == self._usual_names:
            engine, selection = self._usual, self._base
        else:
            engine, selection = self._select(feeds, self._base)
        try:
            result = action(engine)
        except InputError as error:
            return self._retry(feeds, action, engine, selection, error)
        self._last = engine
        return result

    def _retry(
        self,
        feeds: Feeds,
        action: Callable[[Engine], T],
        engine: Engine,
        selection: Selection,
        error: InputError,
    ) -> T:
        base: Selection = self._base
        tried, reported = {base.key()}, None
        while True:
            if number := error.choice:
                # Later choices are numbered for the case that is now left.
                kept: set[int] = {each for each in base.reversed_choices if each <= number}
                base = replace(base, reversed_choices=frozenset(kept ^ {number}))
            elif shapes := _apart(engine.signature.declared.inputs, feeds):
                optional = selection.shapes.keys() - base.shapes.keys()
                fed = {name: shape for name, shape in shapes.items() if name not in optional}
                base, reported = replace(base, shapes={**base.shapes, **fed}), reported or error
            if base.key() in tried:
                raise reported or error
            tried.add(base.key())
            try:
                engine, selection = self._select(feeds, base)
                result = action(engine)
            except InputError as later:
                error = later
            except ModelError:
                raise reported or error from None
            else:
                self._base, self._last = base, engine
                self._usual = engine if selection is base else None
                return result

    def _select(self, feeds: Feeds, selection: Selection) -> tuple[Engine, Selection]:
        if not isinstance(feeds, Mapping):  # pyright: ignore[reportUnnecessaryIsInstance]
            raise InputError("the inputs must be a dict from names to arrays")
        while isinstance(found := self._variant(selection), NeedsInputs):
            selection = selection.meeting(found, _arrays(feeds, found.inputs))
        others = feeds.keys() - {port.name for port in found.signature.declared.inputs}
        if others and all(isinstance(name, str) for name in others):  # pyright: ignore[reportUnnecessaryIsInstance]
            wider = replace(selection, shapes={**selection.shapes, **dict.fromkeys(others)})
            try:
                self._variant(wider)
            except InputError:
                return found, selection  # They are no inputs with defaults, as the run will say.
            return self._select(feeds, wider)
        return found, selection

    def _variant(self, selection: Selection) -> Engine | NeedsInputs:
        if (found := self._variants.get(key := selection.key())) is None:
            self._expect_unchanged()
            found = self._compiled(selection)
            self._expect_unchanged()
            self._variants = dict([*self._variants.items(), (key, found)][-_MOST_VARIANTS:])
        return found

    def _expect_unchanged(self) -> None:
        """All cases must be of one model."""
        message = "these inputs need another compile, but the model has changed since"
        is_copy = isinstance(self._first, NeedsInputs)
        if not is_copy and digest_of(self._request.source) != self._digest:
            raise ModelError(message)
        for file, known in self._sources.items():
            if known != stamps.UNKNOWN and not stamps.renewed(file, known):
                raise ModelError(message, file)

    def _compiled(self, selection: Selection) -> Engine | NeedsInputs:
        request = replace(self._request, selection=selection)
        with stamps.recording() as sources:
            try:
                found = engine_for(request, self._name, self._threads, self._device)
            except NeedsInputs as needs:
                found = needs.with_traceback(None)
        self._sources = {**sources, **self._sources}
        return found


def _arrays(feeds: Feeds, names: list[str]) -> dict[str, Array]:
    listed = ", ".join(f"'{name}'" for name in names)
    if any(name not in feeds for name in names):
        raise InputError(f"an input is missing: the model needs {listed}")
    try:
        return {name: _on_host(feeds[name]) for name in names}
    except (ValueError, TypeError, BufferError) as error:
        raise InputError(f"{listed} must be arrays: {error}") from None


def _on_host(value: Any) -> Array:
    is_elsewhere = hasattr(value, "__dlpack_device__") and value.__dlpack_device__()[0] != HOST[0]
    return np.array(np.from_dlpack(value, device="cpu") if is_elsewhere else value)


def _apart(ports: tuple[Port, ...], feeds: Feeds) -> dict[str, tuple[int | str, ...]]:
    """New shapes for the inputs on which a dim has another size than where it first appears."""
    sizes: dict[str, int] = {}
    found: dict[str, tuple[int | str, ...]] = {}
    for port in ports:
        try:
            actual = np.shape(feeds.get(port.name, ()))
        except ValueError:
            return {}
        shape = tuple(
            "" if isinstance(name, str) and sizes.setdefault(name, size) != size else name
            for name, size in zip(port.shape, actual, strict=False)
        )
        if len(actual) == len(port.shape) and shape != port.shape:
            found[port.name] = shape
    return found
