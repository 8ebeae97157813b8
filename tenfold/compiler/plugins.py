"""Finds and loads plugins: Python files, and the entry points of the group `tenfold.plugins`.

A plugin registers its ops, patterns, passes and ONNX converters by defining them; see
`tenfold.extend`.
"""

from __future__ import annotations

import sys
import traceback
from collections.abc import Generator, Iterable
from contextlib import contextmanager
from functools import cache
from importlib.metadata import EntryPoints, entry_points
from importlib.util import find_spec
from os import PathLike
from pathlib import Path
from types import ModuleType

from tenfold.errors import Error, InputError

_loaded: dict[Path, bytes] = {}


@cache
def _installed() -> EntryPoints:
    return entry_points(group="tenfold.plugins")


def plugin_files(paths: Iterable[str | PathLike[str]] = ()) -> list[Path]:
    """Every file that `load_plugins` depends on. Nothing is imported."""
    files = [Path(path).resolve() for path in paths]
    for file in files:
        if not file.is_file():
            raise InputError("there is no such plugin file", str(file))
    for entry in _installed():
        if spec := find_spec(entry.module.partition(".")[0]):
            folders = spec.submodule_search_locations or ()
            sources = sorted(file for folder in folders for file in Path(folder).rglob("*.py"))
            files += sources or [Path(spec.origin or "")]
    return files


def load_plugins(paths: Iterable[str | PathLike[str]] = ()) -> list[Path]:
    """Runs the installed plugins, then each file that is new or has changed since it last ran."""
    given = [Path(path).resolve() for path in paths]
    files = plugin_files(given)
    for entry in _installed():
        with _blame(f"plugin '{entry.name}'"):
            entry.load()
    for file in given:
        with _blame(str(file)):
            if _loaded.get(file) != (source := file.read_bytes()):
                # Annotations are resolved through sys.modules, so the module must be listed there.
                module = sys.modules[str(file)] = ModuleType(str(file))
                module.__file__ = str(file)
                exec(compile(source, file, "exec", dont_inherit=True), vars(module))
                _loaded[file] = source
    return files


@contextmanager
def _blame(place: str) -> Generator[None]:
    """Turns whatever a plugin raises into an error at its line."""
    try:
        yield
    except SyntaxError as error:
        place = f"{error.filename}:{error.lineno}:{error.offset}" if error.lineno else place
        raise InputError(error.msg, place) from error
    except Exception as error:
        frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename == place]
        if frames:
            place = f"{place}:{frames[-1].lineno}:{(frames[-1].colno or 0) + 1}"
        cause = str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}"
        raise InputError(f"the plugin failed to load: {cause}", place) from error
