"""Finds and loads plugins: Python files, and the entry points of the group `tenfold.plugins`.

A plugin registers its ops, patterns, passes and ONNX converters by defining them; see
`tenfold.extend`. They hold inside `using`, so each compile gets just the ones that it asked for.
"""

from __future__ import annotations

import importlib
import threading
import traceback
from collections.abc import Generator, Iterable, Sequence
from contextlib import contextmanager
from functools import cache
from importlib.metadata import EntryPoints, entry_points
from os import PathLike
from pathlib import Path

from tenfold.compiler import tracing
from tenfold.compiler.tracing import Trace
from tenfold.errors import Error, InputError
from tenfold.support import stamps

_lock = threading.RLock()


@contextmanager
def using(paths: Iterable[str | PathLike[str]] = ()) -> Generator[None]:
    """Adds the installed plugins and these files to the registry.

    At the end it notes every file that they have imported or read, early or late.
    """
    files = list(dict.fromkeys(Path(path).resolve() for path in paths))
    if not (files or _installed()):
        yield
        return
    importlib.import_module("tenfold.extend")  # This seals the built-in definitions.
    trace, is_outermost = Trace(), not tracing.is_tracing()
    with tracing.tracing(trace, "a plugin"):
        with _lock:
            if is_outermost:
                tracing.forget_changed()
            _load(files)
        loaded, defined = trace.reached()[1:], len(trace.definitions)
        try:
            yield
        finally:
            _note_files(trace)
            _remember_late_work(trace, loaded)
            if len(trace.definitions) > defined:
                # A plugin may skip an import that it has done once, unless it starts afresh.
                tracing.expire(files)


@cache
def _installed() -> EntryPoints:
    return entry_points(group="tenfold.plugins")


def _load(files: Sequence[Path]) -> None:
    for entry in _installed():
        with _blaming(f"plugin '{entry.name}'"):
            importlib.import_module(entry.module)
    for file in files:
        if not file.is_file():
            raise InputError("there is no such plugin file", str(file))
        with _blaming(str(file)):
            tracing.run_file(file)


def _note_files(trace: Trace) -> None:
    """One that has changed already, such as a temporary file, leaves its contents unknown."""
    for each in trace.reached():
        files = each.files.copy().items()
        stamps.note_all({file: stamps.renewed(file, was) or stamps.UNKNOWN for file, was in files})


def _remember_late_work(trace: Trace, loaded: Sequence[Trace]) -> None:
    """A plugin may keep what it has read during one compile, so all later ones depend on it."""
    for late in set(trace.reached()).difference(loaded):
        for each in loaded:
            if each.is_editable or each in trace.imports:
                each.files = late.files | each.files


@contextmanager
def _blaming(place: str) -> Generator[None]:
    """Turns whatever a plugin raises into an error at its line."""
    try:
        yield
    except SyntaxError as error:
        place = f"{error.filename}:{error.lineno}:{error.offset}" if error.lineno else place
        raise InputError(error.msg, place) from error
    except Exception as error:
        frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename == place]
        line = f":{frames[-1].lineno}:{(frames[-1].colno or 0) + 1}" if frames else ""
        cause = str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}"
        raise InputError(f"the plugin failed to load: {cause}", place + line) from error
