"""What this machine has: a C compiler, cores, memory and caches."""

import os
import sys
from contextlib import suppress
from functools import cache
from itertools import takewhile
from pathlib import Path

from tenfold.errors import BuildError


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


@cache
def native_macros(compiler: tuple[str, ...]) -> frozenset[str]:
    """The macros that the compiler defines when it builds for this very processor."""
    import subprocess

    flag = "-march=native" if os.uname().machine == "x86_64" else "-mcpu=native"
    command = [*compiler, flag, "-dM", "-E", "-x", "c", os.devnull]
    text = subprocess.run(command, capture_output=True, text=True).stdout
    return frozenset(line.split()[1] for line in text.splitlines() if line.startswith("#define "))


@cache
def processor() -> str:
    """Text that differs between kinds of processor, and is quicker to get than the macros."""
    lines = [os.uname().machine]
    with suppress(OSError), open("/proc/cpuinfo") as file:
        first = takewhile(str.strip, file)
        lines += [line for line in first if line.startswith(("model", "flags", "CPU", "Features"))]
    return "".join(lines)


def cores() -> int:
    """The number of processors that this process may run on."""
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


@cache
def memory() -> int:
    """In bytes."""
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def cache_sizes() -> dict[int, int]:
    """The bytes of data cache that one core sees at each level that the system describes."""
    return {
        int((index / "level").read_text()): int((index / "size").read_text().strip("K\n")) * 1024
        for index in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*")
        if (index / "size").exists() and (index / "type").read_text().strip() != "Instruction"
    }
