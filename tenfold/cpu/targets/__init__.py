"""The processors that code can be scheduled for, a module for each family, which registers its own."""

from dataclasses import replace

from tenfold.cpu.targets import arm, generic, wasm, x86  # pyright: ignore[reportUnusedImport]
from tenfold.cpu.targets.target import Target
from tenfold.errors import BuildError
from tenfold.support import host
from tenfold.targets import DETECTED, TARGETS


def native() -> Target:
    """The best target that this machine runs, with its own caches and adders: the one with the
    widest vectors, and then the most extensions."""
    ours = (t for t in TARGETS.values() if isinstance(t, Target) and t.macros)
    runnable = (target for target in ours if target.architecture == host.architecture())
    usable = [target for target in runnable if _native_macros().issuperset(target.macros)]
    best = max(usable, key=lambda t: (t.lanes, len(t.macros)), default=generic.GENERIC)
    sizes = host.cache_sizes()
    caches = {f"l{level}": sizes[level] for level in (1, 2, 3) if level in sizes}
    return replace(best, **caches, adders=best.adders or x86.has_adders(_native_macros()))


def _native_macros() -> frozenset[str]:
    try:
        return host.native_macros(host.c_compiler())
    except BuildError:
        return frozenset()  # Lowering and interpreting need no compiler.


DETECTED.define("native", native)
