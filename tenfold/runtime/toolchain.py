"""Builds C into shared libraries, and loads them."""

import ctypes
import os
import re
import sys
from collections.abc import Generator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from tenfold.errors import BuildError
from tenfold.runtime import cache
from tenfold.runtime.code import HEADERS, PLATFORM, Code, support_file
from tenfold.support import host

_FLAGS = ("-std=c11", "-O2", "-ffp-contract=off", "-fno-math-errno", "-fPIC", "-DTF_EMBEDDED=0")
_LIBRARY = "library.so"


def model_library(code: Code) -> ctypes.CDLL:
    """Builds and loads a model's code. Models that differ only in their weights share the library."""
    try:
        return _library(code.sources, code.headers, code.runtime, code.flags, code.link_flags)
    except BuildError as error:
        for name, _, link_flags in code.backends:
            linked = f", and links with {' '.join(link_flags)}" * bool(link_flags)
            error.notes.append(f"the model calls the back end '{name}'{linked}")
        raise


def pool_library() -> ctypes.CDLL:
    return _library({"pool.c": support_file("pool.c")}, _headers())


@contextmanager
def preparing(threads: int) -> Generator[None]:
    """Builds what all models share on a spare core, unless the cache has it already.

    A failure is left for whoever needs the result to meet again.
    """
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(1) as executor:
        executor.submit(_runtime_object, support_file("runtime.c"), _headers())
        if threads > 1:
            executor.submit(pool_library)
        yield


def _headers() -> dict[str, str]:
    return {name: support_file(name) for name in (*HEADERS, PLATFORM)}


def _library(
    units: Mapping[str, str],
    headers: Mapping[str, str],
    runtime: str | None = None,
    flags: Sequence[str] = (),
    link_flags: Sequence[str] = (),
) -> ctypes.CDLL:
    def build(folder: Path) -> cache.Stamps:
        import tempfile

        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            objects = _compile(Path(scratch), units, headers, flags)
            if runtime is not None:
                Path(scratch, "runtime.o").write_bytes(_runtime_object(runtime, headers))
                objects.append("runtime.o")
            libraries = *link_flags, "-lm", "-pthread"
            _run(Path(scratch), [["-shared", *objects, *libraries, "-o", f"../{_LIBRARY}"]])
        return {flag: cache.stamp(flag) for flag in link_flags if os.path.isabs(flag)}

    return cache.fetch((_toolchain(), units, headers, runtime, flags, link_flags), build, _load)


def _toolchain() -> object:
    """The part of a cache key that says how C is built. A compiler may build for this processor."""
    return os.environ.get("CC"), _FLAGS, sys.platform, host.processor()


def _runtime_object(text: str, headers: Mapping[str, str]) -> bytes:
    """runtime.c, compiled. Most libraries share it, so it has its own entry in the cache."""

    def build(folder: Path) -> cache.Stamps:
        _compile(folder, {"runtime.c": text}, headers)
        return {}

    key = _toolchain(), host.c_compiler(), text, headers
    return cache.fetch(key, build, lambda folder: (folder / "runtime.o").read_bytes())


def _compile(
    folder: Path, units: Mapping[str, str], headers: Mapping[str, str], flags: Sequence[str] = ()
) -> list[str]:
    """Returns the names of the objects."""
    for name, text in {**headers, **units}.items():
        (folder / name).write_text(text, "utf-8")
    longest_first = sorted(units, key=lambda name: -len(units[name]))
    objects = {name: f"{Path(name).stem}.o" for name in longest_first}
    options = [*_FLAGS, *flags, "-pipe", "-c"]
    _run(folder, [[*options, name, "-o", made] for name, made in objects.items()])
    return list(objects.values())


def _run(folder: Path, jobs: Sequence[Sequence[str]]) -> None:
    """Runs the compiler with each list of arguments, on all cores."""
    import subprocess
    from concurrent.futures import ThreadPoolExecutor

    from tenfold.support.progress import progress

    compiler = host.c_compiler()
    baseline = host.baseline_flags(compiler)

    def call(arguments: Sequence[str]) -> None:
        command = [*compiler, *baseline, *arguments]
        done = subprocess.run(command, cwd=folder, capture_output=True, errors="replace")
        if done.returncode:
            message = f"the C compiler '{' '.join(compiler)}' failed"
            raise BuildError(message, notes=_causes(done.stderr))

    executor = ThreadPoolExecutor(host.cores())
    try:
        with progress() as show:
            show(f"compiling {len(jobs)} C files")
            for count, _ in enumerate(executor.map(call, jobs), 1):
                show(f"compiled {count} of {len(jobs)} C files")
    finally:
        executor.shutdown(cancel_futures=True)


def _causes(output: str) -> list[str]:
    """The lines of a compiler's output that say why it failed. An #error explains all the others."""
    if refusal := re.search(r'# *error "(.*)"', output):
        return [refusal[1]]
    lines = [line for line in output.splitlines() if line.strip()]
    causes = [line for line in lines if re.search("error|cannot find|not found", line, re.I)]
    return causes[:5] or lines[-5:]


def _load(folder: Path) -> ctypes.CDLL:
    try:
        return ctypes.CDLL(str(folder / _LIBRARY))
    except OSError as error:
        raise BuildError(f"cannot load the compiled model: {error}") from None
