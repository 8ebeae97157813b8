"""Builds a model's C into a shared library, and loads that."""

import json
import os
import re
import sys
import time
import zlib
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from tenfold.backend.templates import support_file
from tenfold.errors import BuildError
from tenfold.runtime import cache, dependencies
from tenfold.runtime.code import HEADERS, PLATFORM, Code
from tenfold.runtime.loader import Built, SharedLibrary, load_library
from tenfold.runtime.manifest import encoded
from tenfold.support import host
from tenfold.support.progress import progress

T = TypeVar("T")

_FLAGS = (
    *("-std=c11", "-O2", "-ffp-contract=off", "-fno-math-errno", "-fPIC"),
    # Python brings the weights and checks them, so one library serves any.
    *("-DTF_EMBEDDED=0", "-DTENFOLD_NO_CHECKSUM"),
)
_SOONER = (
    *("-O1", "-falign-functions", "-falign-jumps", "-falign-loops", "-fcaller-saves", "-fipa-ra"),
    *("-finline-small-functions", "-flra-remat", "-fpeephole2", "-free", "-ftree-vrp"),
    *("-freorder-blocks-algorithm=stc", "-fexpensive-optimizations"),  # The last brings vzeroupper.
)
"""What of gcc's -O2 matters to x86 kernels, which come vectorized. The rest is a quarter of its time.
The routines, in which a run spends most of its time, get it all, and so does a short model."""
ROUTINES = "kernels_shared"
"""Begins the name of a file whose kernels other models may have too."""
_LIBRARY = "library.so"
_DEPENDENCIES = "dependencies.json"
_SEARCH_PATHS = "CPATH", "C_INCLUDE_PATH", "LIBRARY_PATH"


DeviceCompiler = Callable[[Code], Mapping[str, bytes]]
"""Builds the files of a device's code, by their names, for the host's C to include."""


def load(
    code: Code, built: Built | None = None, device: DeviceCompiler | None = None
) -> SharedLibrary:
    """The library that was `built` earlier if this system takes it, or else one from the cache."""
    if built is None:
        return _fetch(code, load_library, device)
    try:
        return load_library(built)
    except BuildError as unsuitable:
        try:
            return _fetch(code, load_library, device)
        except BuildError as error:
            error.notes.append(f"the library that came with the model does not suit: {unsuitable}")
            raise


def build(code: Code, device: DeviceCompiler | None = None) -> Built:
    """The library, which may be for another machine."""
    return _fetch(code, lambda built, _: built, device)


@contextmanager
def preparing() -> Generator[None]:
    """Builds what all models share on a spare core, unless the cache has it already.

    A failure is left for whoever needs the result to meet again.
    """
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(1) as executor:
        executor.submit(_objects, {"runtime.c": support_file("runtime.c")}, _headers("model"))
        executor.submit(_objects, _services(), _headers("model"))
        yield


@contextmanager
def building(code: Code) -> Generator[None]:
    """Like `preparing`, for a model's own library. That is built while its weights are packed."""
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(build, code)
        yield
        with progress() as show:
            show("compiling C")
            future.exception()


def _fetch(code: Code, use: Callable[[Built, Path], T], device: DeviceCompiler | None) -> T:
    """Models that differ only in their weights share the library."""
    is_fresh = False

    def build(folder: Path) -> cache.Stamps:
        nonlocal is_fresh
        import tempfile

        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            found = _build(code, Path(scratch), device(code) if device else {})
            (folder / _DEPENDENCIES).write_text(json.dumps(found))
            Path(scratch, _LIBRARY).rename(folder / _LIBRARY)
        is_fresh = True
        return {}

    def read(folder: Path) -> T:
        found = json.loads((folder / _DEPENDENCIES).read_bytes())
        is_changed, is_missing = dependencies.compare({} if is_fresh else found)
        if is_changed or (is_missing and host.has_c_compiler()):
            raise BuildError("the library is out of date")  # The cache then builds it again.
        return use(Built((folder / _LIBRARY).read_bytes(), found), folder / _LIBRARY)

    # A compiler that was told to build for this very processor makes what runs on no other.
    is_tied = "native" in os.environ.get("CC", "")
    system = sys.platform, host.processor() if is_tied else host.architecture()
    key = system, _FLAGS, _SOONER, _services(), code.digest
    try:
        return cache.fetch(key, build, read, _setting())
    except BuildError as error:
        for name, _, link_flags in code.backends:
            linked = f", and links with {' '.join(link_flags)}" * bool(link_flags)
            error.notes.append(f"the model calls the back end '{name}'{linked}")
        raise


def _build(code: Code, folder: Path, images: Mapping[str, bytes]) -> dependencies.Dependencies:
    """Leaves the library in `folder`. Only a back end brings in files that a user may edit."""
    from concurrent.futures import ThreadPoolExecutor

    started, listing = time.time_ns(), ["-MD", "-MP"] * bool(code.backends)
    units = {name: text for name, text in code.sources.items() if name.endswith(".c")}
    headers = code.headers | {
        name: text for name, text in code.sources.items() if name.endswith(".h")
    }
    # The files that all models for a device share have their own entry in the cache.
    common = {"runtime.c": code.runtime} | {
        n: units.pop(n) for n in [*units] if n.startswith("tenfold_")
    }
    for name, contents in images.items():
        (folder / name).write_bytes(contents)
    # zig's cache does not see what the assembler includes.
    stamp = [f"-DTF_IMAGES={zlib.crc32(b''.join(images.values()))}"] * bool(images)
    is_plain = not code.backends
    is_long = is_plain and code.architecture == "x86_64" and not code.has_device and len(units) > 1
    # Before gcc 12, the pragma in arithmetic.h would drop these flags.
    flags = [*_SOONER * (is_long and host.gcc_version(host.c_compiler()) >= 12), *code.flags]
    routines = [{n: units.pop(n)} for n in [*units] if n.startswith(ROUTINES) and is_plain]
    with ThreadPoolExecutor(host.cores()) as executor:
        shared = [executor.submit(_objects, unit, headers, code.flags) for unit in routines]
        shared.append(executor.submit(_objects, common, headers))
        shared.append(executor.submit(_objects, _services(), _headers(code.name)))
        objects = _compile(folder, units, headers, [*flags, *listing, *stamp])
    for name, contents in (pair for each in shared for pair in each.result().items()):
        (folder / name).write_bytes(contents)
        objects.append(name)
    link = ["-shared", *objects, *code.link_flags, "-lm", "-pthread", "-o", _LIBRARY]
    if not code.backends:
        _run(folder, [link])
        return {}
    # No way of listing its inputs is known to every linker.
    try:
        printed = _run(folder, [[*link, "-Wl,--dependency-file=library.d"]])
    except BuildError:
        printed = _run(folder, [[*link, "-Wl,-t"]])
    written = (os.fsdecode(file.read_bytes()) for file in folder.glob("*.d"))
    return dependencies.record([*printed, *written], folder, started)


def _setting() -> object:
    return [os.environ.get(name) for name in ("CC", *_SEARCH_PATHS)], host.processor()


def _services() -> dict[str, str]:
    """What Python needs of any library, whichever release wrote the model's folder."""
    return {name: support_file(name) for name in ("pool.c", "interrupts.c")}


def _headers(name: str) -> dict[str, str]:
    return {file: support_file(file, name=name) for file in (*HEADERS, PLATFORM)}


def _objects(
    units: Mapping[str, str], headers: Mapping[str, str], flags: Sequence[str] = ()
) -> dict[str, bytes]:
    """The objects that many libraries share, and which so have their own entry in the cache."""

    def build(folder: Path) -> cache.Stamps:
        _compile(folder, units, headers, flags)
        return {}

    key = _setting(), (*_FLAGS, *flags), host.c_compiler(), units, sorted(headers.items())
    return cache.fetch(
        key, build, lambda f: {o.name: o.read_bytes() for o in sorted(f.glob("*.o"))}
    )


def _compile(
    folder: Path, units: Mapping[str, str], headers: Mapping[str, str], flags: Sequence[str] = ()
) -> list[str]:
    """Returns the names of the objects."""
    for name, text in {**headers, **units}.items():
        (folder / name).write_bytes(encoded(text))
    longest_first = sorted(units, key=lambda name: -len(units[name]))
    objects = {name: f"{Path(name).stem}.o" for name in longest_first}
    options = [*_FLAGS, *flags, "-pipe", "-c"]
    _run(folder, [[*options, name, "-o", made] for name, made in objects.items()])
    return list(objects.values())


def _run(folder: Path, jobs: Sequence[Sequence[str]]) -> list[str]:
    """Runs the compiler with each list of arguments, on all cores, and returns what it printed."""
    import subprocess
    from concurrent.futures import ThreadPoolExecutor

    compiler = host.c_compiler()
    baseline = host.baseline_flags(compiler)

    def call(arguments: Sequence[str]) -> str:
        command = [*compiler, *baseline, *arguments]
        done = subprocess.run(command, cwd=folder, capture_output=True, errors="replace")
        if done.returncode:
            message = f"the C compiler '{' '.join(compiler)}' failed"
            raise BuildError(message, notes=causes(done.stderr))
        return done.stdout

    executor, printed = ThreadPoolExecutor(host.cores()), list[str]()
    try:
        with progress() as show:
            show(f"compiling {len(jobs)} C files")
            for output in executor.map(call, jobs):
                printed.append(output)
                show(f"compiled {len(printed)} of {len(jobs)} C files")
        return printed
    finally:
        executor.shutdown(cancel_futures=True)


def causes(output: str) -> list[str]:
    """The lines of a compiler's output that say why it failed. An #error explains all the others."""
    if refusal := re.search(r'# *error "(.*)"', output):
        return [refusal[1]]
    lines = [line for line in output.splitlines() if line.strip()]
    causes = [line for line in lines if re.search("error|cannot find|not found", line, re.I)]
    return causes[:5] or lines[-5:]
