"""Builds C into shared libraries, and loads them."""

import ctypes
import os
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from tenfold import host
from tenfold.backend import cache
from tenfold.backend.code import Code, support_file
from tenfold.errors import BuildError

_FLAGS = ("-std=c11", "-O2", "-ffp-contract=off", "-fno-math-errno", "-fPIC", "-DTF_EMBEDDED=0")
_LIBRARY = "library.so"


def model_library(code: Code) -> ctypes.CDLL:
    """Models that differ only in their weights share one."""
    headers = {name: code.files[name] for name in ("tenfold.h", "runtime.h", "arithmetic.h")}
    return _library(code.sources, headers, {"runtime.c": code.files["runtime.c"]})


def pool_library() -> ctypes.CDLL:
    headers = {name: support_file(name) for name in ("tenfold.h", "runtime.h")}
    return _library({"pool.c": support_file("pool.c")}, headers, {})


def _library(
    units: Mapping[str, str], headers: Mapping[str, str], common: Mapping[str, str]
) -> ctypes.CDLL:
    """The `common` units are the same for many libraries, so their objects are cached too."""

    def build(folder: Path) -> Sequence[Path]:
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            objects = _compile(Path(scratch), units, headers)
            for name, text in common.items():
                objects.append(Path(scratch, name).with_suffix(".o"))
                objects[-1].write_bytes(_common_object(name, text, headers))
            link = ["-shared", *(file.name for file in objects), "-lm", "-pthread"]
            _run(Path(scratch), [[*link, "-o", f"../{_LIBRARY}"]])
        return ()

    return cache.fetch((_toolchain(), units, headers, common), build, _load)


def _toolchain() -> object:
    return os.environ.get("CC"), _FLAGS, sys.platform, os.uname().machine


def _common_object(name: str, text: str, headers: Mapping[str, str]) -> bytes:
    def build(folder: Path) -> Sequence[Path]:
        _compile(folder, {name: text}, headers)
        return ()

    key = _toolchain(), host.c_compiler(), name, text, headers
    return cache.fetch(key, build, lambda folder: (folder / name).with_suffix(".o").read_bytes())


def _compile(folder: Path, units: Mapping[str, str], headers: Mapping[str, str]) -> list[Path]:
    for name, text in {**headers, **units}.items():
        (folder / name).write_text(text, "utf-8")
    longest_first = sorted(units, key=lambda name: -len(units[name]))
    objects = [Path(name).with_suffix(".o") for name in longest_first]
    _run(folder, [[*_FLAGS, "-c", f"{file.stem}.c", "-o", str(file)] for file in objects])
    return objects


def _run(folder: Path, jobs: Sequence[Sequence[str]]) -> None:
    """Runs the compiler with each list of arguments, on all cores."""
    import subprocess
    from concurrent.futures import ThreadPoolExecutor

    from tenfold.backend.progress import progress

    compiler = host.c_compiler()

    def call(arguments: Sequence[str]) -> None:
        command = [*compiler, *arguments]
        done = subprocess.run(command, cwd=folder, capture_output=True, errors="replace")
        if done.returncode:
            lines = [line for line in done.stderr.splitlines() if line.strip()]
            notes = [line for line in lines if "error" in line][:5] or lines[-5:]
            raise BuildError(f"the C compiler '{' '.join(compiler)}' failed", notes=notes)

    executor = ThreadPoolExecutor(host.cores())
    try:
        with progress() as show:
            show(f"compiling {len(jobs)} C files")
            for count, _ in enumerate(executor.map(call, jobs), 1):
                show(f"compiled {count} of {len(jobs)} C files")
    finally:
        executor.shutdown(cancel_futures=True)


def _load(folder: Path) -> ctypes.CDLL:
    try:
        return ctypes.CDLL(str(folder / _LIBRARY))
    except OSError as error:
        raise BuildError(f"cannot load the compiled model: {error}") from None
