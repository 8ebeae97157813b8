"""What this machine has: a C compiler, cores, memory and caches."""

import os
import sys
import warnings
from contextlib import suppress
from functools import cache
from itertools import takewhile
from pathlib import Path

from tenfold.errors import BuildError
from tenfold.support.container import limits


def c_compiler() -> tuple[str, ...]:
    """The command: `$CC`, else `cc`, else that of the ziglang package."""
    import shlex
    import shutil
    from importlib.util import find_spec

    try:
        command = shlex.split(os.environ.get("CC", ""))
    except ValueError as error:
        raise BuildError(f"CC is not a command: {error}") from None
    if command:
        if not shutil.which(program := command[0]):
            raise BuildError(f"CC names the C compiler '{program}', which was not found")
        return os.path.abspath(program) if os.sep in program else program, *command[1:]
    if shutil.which("cc"):
        return ("cc",)
    if find_spec("ziglang"):
        return sys.executable, "-m", "ziglang", "cc"
    advice = "install gcc or clang, set CC, or run: pip install ziglang"
    raise BuildError("no C compiler was found", notes=[advice])


def has_c_compiler() -> bool:
    try:
        return _macros(c_compiler()) is not None
    except BuildError:
        return False


def architecture() -> str:
    """This machine's architecture, by its name on Linux. macOS and the BSDs have others."""
    machine = os.uname().machine
    return {"amd64": "x86_64", "arm64": "aarch64"}.get(machine, machine)


def _macros(compiler: tuple[str, ...], *flags: str) -> frozenset[str] | None:
    """What the compiler defines under these flags, or None if it rejects them."""
    import subprocess

    command = [*compiler, *flags, "-dM", "-E", "-x", "c", os.devnull]
    done = subprocess.run(command, capture_output=True, errors="replace")
    defines = (line for line in done.stdout.splitlines() if line.startswith("#define "))
    return None if done.returncode else frozenset(line.split()[1] for line in defines)


@cache
def native_macros(compiler: tuple[str, ...]) -> frozenset[str]:
    """The macros that the compiler defines when it builds for this very processor."""
    flags = ["-march=native"] if architecture() == "x86_64" else ["-mcpu=native", "-march=native"]
    for flag in flags:
        if (macros := _macros(compiler, flag)) is not None:
            return macros
    if (macros := _macros(compiler)) is None:
        return frozenset()  # It does not work at all, which building will report.
    warnings.warn(
        f"the C compiler '{' '.join(compiler)}' rejects {flags[0]}, so the target 'native' has only "
        "the instructions that it uses by default; name a target to get others",
        stacklevel=1,
    )
    return macros


@cache
def gcc_version(compiler: tuple[str, ...]) -> int:
    """The major one, or 0 for any other compiler."""
    import subprocess

    macros = _macros(compiler) or frozenset[str]()
    if "__GNUC__" not in macros or macros & {"__clang__", "__INTEL_COMPILER", "__NVCOMPILER"}:
        return 0
    done = subprocess.run([*compiler, "-dumpversion"], capture_output=True, errors="replace")
    return int(major) if (major := done.stdout.strip().partition(".")[0]).isdecimal() else 0


@cache
def baseline_flags(compiler: tuple[str, ...]) -> list[str]:
    """zig builds for the processor at hand unless it gets this flag, which the others reject."""
    return ["-mcpu=baseline"] if _macros(compiler, "-Werror", "-mcpu=baseline") else []


@cache
def processor() -> str:
    """Text that differs between kinds of processor, and is quicker to get than the macros."""
    lines = [architecture()]
    with suppress(OSError), open("/proc/cpuinfo") as file:
        first = takewhile(str.strip, file)
        lines += [line for line in first if line.startswith(("model", "flags", "CPU", "Features"))]
    return "".join(lines)


def processor_name() -> str:
    """As a person would know it. Arm's processors have only numbers."""
    fields = (line.partition(":") for line in processor().removeprefix(architecture()).splitlines())
    known = (value.strip() for key, _, value in fields if key.strip() in ("model name", "CPU part"))
    return next(known, architecture())


def cores() -> int:
    """The number of processors that this process may run on, and that its container pays for."""
    count = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    return max(min(count, int(limits().processors + 0.5)), 1)


@cache
def memory() -> int:
    """The bytes of physical memory that this process may use."""
    return min(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), limits().memory)


def cache_sizes() -> dict[int, int]:
    """The bytes of data cache that one core sees at each level that the system describes."""
    return {
        int((index / "level").read_text()): int((index / "size").read_text().strip("K\n")) * 1024
        for index in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*")
        if (index / "size").exists() and (index / "type").read_text().strip() != "Instruction"
    }
