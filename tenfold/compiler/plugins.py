"""Finds and loads plugins: Python files, and the entry points of the group `tenfold.plugins`.

A plugin registers its ops, patterns, passes and ONNX converters by defining them; see
`tenfold.extend`. Loading collects those definitions, so that each compile gets just the ones that
it asked for.
"""

from __future__ import annotations

import ast
import sys
import threading
import traceback
from collections.abc import Generator, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from importlib.metadata import entry_points
from importlib.util import find_spec, resolve_name
from os import PathLike
from pathlib import Path
from types import ModuleType

from tenfold.errors import Error, InputError
from tenfold.runtime.cache import Stamps, stamp
from tenfold.support import registry
from tenfold.support.registry import Definition


@dataclass(frozen=True)
class _Plugin:
    definitions: list[Definition]
    stamps: Stamps
    """Its files, as they were when they ran."""
    source: bytes = b""


_lock = threading.RLock()
_files: dict[Path, _Plugin] = {}
_imported: list[Definition] = []
"""What the modules that plugins import have defined. Such a module runs only once, but its
definitions belong to every plugin that imports it."""


@contextmanager
def using(paths: Iterable[str | PathLike[str]] = ()) -> Generator[Stamps]:
    """Adds the installed plugins and these files to the registry, and gives their files' stamps."""
    files = dict.fromkeys(Path(path).resolve() for path in paths)
    with _lock:
        plugins = [*_installed(), *map(_load, files)]
    definitions = [each for plugin in plugins for each in plugin.definitions]
    with registry.current().extended(definitions).activated():
        yield {file: state for plugin in plugins for file, state in plugin.stamps.items()}


@cache
def _installed() -> list[_Plugin]:
    plugins: list[_Plugin] = []
    for entry in entry_points(group="tenfold.plugins"):
        with _running(f"plugin '{entry.name}'"):
            stamps = {str(file): stamp(file) for file in _package_files(entry.module)}
            entry.load()
        plugins.append(_of_modules(_parents(entry.module), stamps))
    return plugins


def _package_files(module: str) -> list[Path]:
    if (spec := find_spec(module.partition(".")[0])) is None:
        return []
    folders = spec.submodule_search_locations or ()
    sources = sorted(file for folder in folders for file in Path(folder).rglob("*.py"))
    return sources or [Path(spec.origin or "")]


def _load(file: Path) -> _Plugin:
    """Runs a file that is new, or has changed since it last ran."""
    if not file.is_file():
        raise InputError("there is no such plugin file", str(file))
    stamps, source = {str(file): stamp(file)}, file.read_bytes()
    if (known := _files.get(file)) is not None and known.source == source:
        return _Plugin(known.definitions, {**known.stamps, **stamps}, source)
    # Annotations are resolved through sys.modules, so the module must be listed there.
    module = sys.modules[str(file)] = ModuleType(str(file))
    module.__file__ = str(file)
    with _running(str(file)) as definitions:
        exec(compile(source, file, "exec", dont_inherit=True), vars(module))
    helpers = _of_modules(_imports(source, None), stamps)
    plugin = _files[file] = _Plugin([*helpers.definitions, *definitions], helpers.stamps, source)
    registry.keep(str(file), plugin.stamps, plugin.definitions)
    return plugin


def _of_modules(names: Iterable[str], stamps: Stamps) -> _Plugin:
    """The definitions and the files of these imported modules, and of those that they import."""
    defining = {each.module.partition(".")[0] for each in _imported}
    stamps, seen, pending = dict(stamps), set[str](), list(names)
    while pending:
        if (name := pending.pop()) in seen:
            continue
        seen.add(name)
        package, module = name.partition(".")[0], sys.modules.get(name)
        file = Path(getattr(module, "__file__", None) or "")
        is_library = package in ("tenfold", *sys.stdlib_module_names) or any(
            part in ("site-packages", "dist-packages") for part in file.parts
        )
        if module and file.suffix == ".py" and (package in defining or not is_library):
            with suppress(OSError, SyntaxError):
                stamps[str(file.absolute())] = _first_stamp(module, file)
                pending += _imports(file.read_bytes(), module.__package__)
    return _Plugin([each for each in _imported if each.module in seen], stamps)


@cache
def _first_stamp(module: ModuleType, file: Path) -> list[int]:
    """A module is imported once, so what later happens to its file does not change it."""
    return stamp(file)


def _imports(source: bytes, package: str | None) -> Iterator[str]:
    """The names of the modules that a source file may import."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (name for alias in node.names for name in _parents(alias.name))
        elif isinstance(node, ast.ImportFrom):
            with suppress(ImportError):
                base = resolve_name("." * node.level + (node.module or ""), package)
                yield from (name for a in node.names for name in _parents(f"{base}.{a.name}"))


def _parents(module: str) -> list[str]:
    """For `a.b.c`, these are `a`, `a.b` and `a.b.c`."""
    parts = module.split(".")
    return [".".join(parts[: count + 1]) for count in range(len(parts))]


@contextmanager
def _running(place: str) -> Generator[list[Definition]]:
    """Collects what a plugin defines, and turns whatever it raises into an error at its line."""
    with registry.collecting() as definitions:
        try:
            yield definitions
        except SyntaxError as error:
            place = f"{error.filename}:{error.lineno}:{error.offset}" if error.lineno else place
            raise InputError(error.msg, place) from error
        except Exception as error:
            frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename == place]
            line = f":{frames[-1].lineno}:{(frames[-1].colno or 0) + 1}" if frames else ""
            cause = str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}"
            raise InputError(f"the plugin failed to load: {cause}", place + line) from error
        finally:
            _imported.extend(each for each in definitions if each.module != place)
