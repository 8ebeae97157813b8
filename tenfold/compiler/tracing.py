"""Finds out what the code of plugins defines, imports and reads.

Python runs a module once, but its definitions belong to every plugin that imports it, and its file
to every compile with such a plugin. So the first run leaves a `Trace`, which each later import
replays. Python reports neither an import that it has done before nor, cheaply, an opened file. While
any thread traces, the functions that import and open are therefore wrapped.
"""

from __future__ import annotations

import _io
import builtins
import importlib
import io
import os
import sys
import threading
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import resolve_name, source_from_cache
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from tenfold.runtime import cache
from tenfold.support import registry, stamps
from tenfold.support.context import setting
from tenfold.support.registry import Definition
from tenfold.support.stamps import Stamp


@dataclass(eq=False)
class Trace:
    """What the top level of a module has done or, without a source, what plugins do in a compile."""

    source: str | None = None
    """The module's file."""
    module: object = None
    """What `sys.modules` had for it at the end, which it may have replaced."""
    definitions: list[Definition] = field(default_factory=list[Definition])
    """Its own, and those of its imports."""
    files: dict[str, Stamp] = field(default_factory=dict[str, Stamp])
    """Its own source, and what it has read."""
    imports: dict[Trace, None] = field(default_factory=dict["Trace", None])

    def reached(self) -> list[Trace]:
        """This one, and all that it imports at any depth."""
        found, seen = list[Trace]([self]), set[Trace]([self])
        for trace in found:
            found += (each for each in [*trace.imports] if each not in seen)
            seen.update(trace.imports)
        return found

    def replay(self, imported: Trace) -> None:
        if imported not in self.imports:
            self.imports[imported] = None
            # In a circle of imports, a trace lacks what the others have defined after its turn.
            for trace in [imported] if self.source else imported.reached():
                self.definitions += [d for d in trace.definitions if d not in self.definitions]

    def read(self, file: str) -> None:
        _read.add(file)
        if file not in self.files:
            self.files[file] = stamps.stamp(file)

    @property
    def is_editable(self) -> bool:
        """Whether it is of a module that runs again when one of its files has changed."""
        return self.source is not None and not _is_library(self.source)


_current: ContextVar[Trace | None] = ContextVar("trace", default=None)
_traces: dict[str, Trace] = {}
"""By the name of the module."""
_read: set[str] = set()
"""The files of all traces. Code that comes from one of them is a plugin's."""
_siblings: dict[str, Path] = {}
"""The modules that were found beside a plugin, with their folders."""


def is_tracing() -> bool:
    return _current.get() is not None


@contextmanager
def tracing(trace: Trace, owner: str) -> Generator[None]:
    """Adds to `trace` what happens inside. Only there do its definitions hold."""
    definitions = registry.collecting(owner, trace.definitions)
    with _WRAPPERS.installed(), setting(_current, trace), definitions:
        yield


def run_file(file: Path) -> None:
    """Like an import, for a file that need not be on the path. That is its module's name."""
    _forget_namesakes(file.parent)
    if (name := str(file)) not in _traces:
        # Annotations are resolved through sys.modules, so the module must be listed there.
        module = sys.modules[name] = ModuleType(name)
        module.__file__ = name
        with _running(module):
            exec(compile(file.read_bytes(), file, "exec", dont_inherit=True), vars(module))
    _replay([name])


def _forget_namesakes(folder: Path) -> None:
    """Makes way for the modules in `folder` that have the names of ones beside other plugins."""
    for name, home in _siblings.copy().items():
        if home != folder and PathFinder.find_spec(name, [str(folder)]):
            for loaded in [n for n in sys.modules.copy() if n.partition(".")[0] == name]:
                del sys.modules[loaded]
                _traces.pop(loaded, None)
            del _siblings[name]


def expire(files: Iterable[Path]) -> None:
    """Makes these count as changed."""
    for name in _traces.keys() & map(str, files):
        _traces[name].files[name] = stamps.UNKNOWN


def forget_changed() -> None:
    """Lets each module run again whose files, or whose imports' files, have changed."""
    finished = {name: trace for name, trace in _traces.copy().items() if trace.module is not None}
    editable = {name: trace for name, trace in finished.items() if trace.is_editable}
    changed = {
        trace
        for trace in {each for trace in editable.values() for each in trace.reached()}
        if trace.is_editable
        and not all(stamps.renewed(*each) for each in trace.files.copy().items())
    }
    for name, trace in editable.items():
        if changed and not changed.isdisjoint(trace.reached()):
            del _traces[name]
            if sys.modules.get(name) is trace.module:
                del sys.modules[name]
            parent, _, child = name.rpartition(".")
            if getattr(sys.modules.get(parent), child, None) is trace.module:
                delattr(sys.modules[parent], child)
    importlib.invalidate_caches()


@contextmanager
def _running(module: ModuleType) -> Generator[None]:
    name, file = module.__name__, _absolute(module.__file__)
    importer, trace = _current.get(), Trace(file)
    assert importer is not None
    # A module may also be run by hand, under a name that stands for another or for none.
    listed = _traces if sys.modules.get(name) is module else dict[str, Trace]()
    listed[name] = trace
    try:
        with tracing(trace, file):
            trace.read(file)
            _replay(_with_parents(module.__package__ or ""))
            yield
    except BaseException:
        del listed[name]
        raise
    trace.module = sys.modules.get(name)
    importer.replay(trace)


def _replay(names: Iterable[str]) -> None:
    """Adds to the current trace what importing these modules has done."""
    importer = _current.get()
    assert importer is not None
    for name in names:
        module = sys.modules.get(name)
        if (trace := _traces.get(name)) and (trace.module is None or trace.module is module):
            importer.replay(trace)
        elif isinstance(file := getattr(module, "__file__", None), str):
            if file.endswith(".py") and not _is_library(file):
                # The program has imported it, and may have changed any of its variables.
                importer.files[file] = stamps.UNKNOWN
            elif file not in importer.files and importer.is_editable:
                importer.files[file] = stamps.stamp(file)


def _with_parents(module: str) -> list[str]:
    """For `a.b.c`, these are `a`, `a.b` and `a.b.c`."""
    parts = module.split(".")
    return [".".join(parts[: count + 1]) for count in range(len(parts))]


def _absolute(file: object) -> str:
    return str(Path(str(file)).absolute())


def _is_library(file: str) -> bool:
    return not {"site-packages", "dist-packages"}.isdisjoint(file.split(os.sep))


def _is_followed(module: str) -> bool:
    package = module.partition(".")[0]
    return package != "tenfold" and package not in sys.stdlib_module_names


class _Loader(SourceFileLoader):
    def get_code(self, fullname: str) -> CodeType | None:
        """A .pyc file misses an edit that keeps the size, within the second of the one before."""
        if _is_library(self.path):
            return super().get_code(fullname)
        return self.source_to_code(self.get_data(self.path), self.path)

    def exec_module(self, module: ModuleType) -> None:
        if not is_tracing():
            return super().exec_module(module)
        with _running(module):
            super().exec_module(module)


class _Finder:
    """Gives the modules that plugins import a `_Loader`."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if not (is_tracing() and _is_followed(name)):
            return None
        others = (finder for finder in [*sys.meta_path] if finder is not self)
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec is None and path is None:
            spec = _beside_importer(name)
        if spec and type(loader := spec.loader) is SourceFileLoader:
            spec.loader = _Loader(name, loader.path)
        return spec


def _beside_importer(name: str) -> ModuleSpec | None:
    """A module that is not on the path may lie beside the file that runs, or beside a plugin's."""
    trace = _current.get()
    assert trace is not None
    for source in [trace.source] if trace.source else [each.source for each in trace.imports]:
        if source and not _is_library(source):
            folder = Path(source).parent
            if spec := PathFinder.find_spec(name, [str(folder)]):
                _siblings[name] = folder
                return spec
    return None


def _import(
    original: Callable[..., ModuleType],
    name: str,
    globals: Mapping[str, Any] | None = None,
    locals: Mapping[str, Any] | None = None,
    fromlist: Sequence[str] | None = (),
    level: int = 0,
) -> ModuleType:
    """Wraps `__import__`. What Tenfold and its libraries import for themselves is no plugin's."""
    do_import = partial(original, name, globals, locals, fromlist, level)
    if not is_tracing() or (globals and _absolute(globals.get("__file__")) not in _read):
        with setting(_current, None):
            return do_import()
    package = globals.get("__package__") if globals else None
    return _traced(do_import, resolve_name("." * level + name, package), fromlist or ())


def _import_module(
    original: Callable[..., ModuleType], name: str, package: str | None = None
) -> ModuleType:
    if not is_tracing():
        return original(name, package)
    return _traced(partial(original, name, package), resolve_name(name, package), ())


def _traced(do_import: Callable[[], ModuleType], name: str, members: Sequence[str]) -> ModuleType:
    if not _is_followed(name):
        with setting(_current, None):
            return do_import()
    module = do_import()
    members = getattr(module, "__all__", ()) if "*" in members else members
    _replay([*_with_parents(name), *(f"{name}.{member}" for member in members)])
    return module


def _open(original: Callable[..., Any], file: Any, mode: str = "r", *args: Any, **more: Any) -> Any:
    if (trace := _current.get()) and "r" in mode and not isinstance(file, int):
        path = Path(os.fsdecode(file)).absolute()
        with suppress(ValueError):
            path = Path(source_from_cache(str(path))) if path.suffix == ".pyc" else path
        not_sources = "/dev", "/proc", "/sys", Path(__file__).parents[1], cache.directory()
        if str(path) not in stamps.recorded() and not any(map(path.is_relative_to, not_sources)):
            trace.read(str(path))
    return original(file, mode, *args, **more)


class _Wrappers:
    """They are installed while any thread needs them, and pass on the calls of all others."""

    def __init__(self) -> None:
        self._lock, self._users, self._undo = threading.Lock(), 0, ExitStack()

    @contextmanager
    def installed(self) -> Generator[None]:
        with self._lock:
            self._users += 1
            if self._users == 1:
                self._install()
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1
                if not self._users:
                    self._undo.close()

    def _install(self) -> None:
        opens = [(module, "open", _open) for module in (builtins, io, _io)]
        imports = (builtins, "__import__", _import), (importlib, "import_module", _import_module)
        for module, name, wrapper in *opens, *imports:
            self._undo.callback(setattr, module, name, original := getattr(module, name))
            setattr(module, name, partial(wrapper, original))
        sys.meta_path.insert(0, finder := _Finder())
        self._undo.callback(sys.meta_path.remove, finder)


_WRAPPERS = _Wrappers()
