"""What the compiler knows of a kind of processor."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

from tenfold.cpu.targets.instructions import PRODUCTS, Product, is_used
from tenfold.errors import InputError
from tenfold.targets import TARGETS, BaseTarget

KB, MB = 2**10, 2**20

_BYTES_PER_CYCLE = 5
"""What one core gets from memory."""


@dataclass(frozen=True, kw_only=True)
class Target(BaseTarget):
    """A kind of processor: what schedules need to know of it, and how C is written for it."""

    kind = "cpu"

    lanes: int
    """How many f32 a vector register holds."""
    registers: int
    """How many vector registers there are."""
    tiles: Sequence[tuple[int, int, float]] = field(hash=False)
    """The register tiles of a matrix product: rows, vectors in a row, and relative time."""
    l1: int = 32 * KB
    l2: int = 256 * KB
    l3: int = 2 * MB
    instructions: Mapping[str, str] = field(default_factory=dict[str, str], hash=False)
    """The C for ops that vector extensions lack or do slowly, such as
    `{"sqrt f32x4": "_mm_sqrt_ps(a)"}`. docs/plugins.md gives the forms."""
    times: Mapping[str, float] = field(default_factory=dict[str, float], hash=False)
    """For the keys of its dots: their time over that of a multiply-add, where that is unusual."""
    preamble: str = ""
    """C that precedes the kernels. It may define TF_TARGET as an attribute for each of them."""
    cpu_test: str = "1"
    """A C expression that is true on a processor that has the instructions."""
    macros: Sequence[str] = field(default=(), hash=False)
    """What a compiler defines when it builds for such a processor. `native` goes by these."""
    adders: bool = False
    """Whether vectors are added on units of their own, while the multipliers work."""

    def __post_init__(self) -> None:
        for fault in self._faults():
            raise InputError(f"the target {self.name!r} is invalid: {fault}")

    def _faults(self) -> Iterator[str]:
        """The name and the flags go into C, makefiles and commands, so they must be plain."""
        if not re.fullmatch(r"[A-Za-z][\w.-]*", self.name, re.ASCII) or self.name == "native":
            yield "a name has letters, digits, dots, hyphens and underscores, and is not 'native'"
        if self.lanes not in (1, 4, 8, 16):
            yield f"lanes must be 1, 4, 8 or 16, not {self.lanes!r}"
        if min(self.l1, self.l2, self.l3) < 4 * KB:
            yield "l1, l2 and l3 are in bytes, and at least 4096"
        if any(len(tile) != 3 or min(tile) <= 0 for tile in self.tiles):
            yield "a tile is three positive numbers: rows, vectors and relative time"
        needs = [(rows + 1) * vectors + 2 for rows, vectors, _ in self.tiles]
        if not needs or (self.lanes > 1 and min(needs) > self.registers):
            yield "one tile at least must fit in the registers: (rows + 1) * vectors + 2 of them"
        for key in self.instructions:
            if not is_used(key):
                form = "a key is an op and its distinct vector types, such as 'cast u8x4 i32x4'"
                yield f"it has the unknown instruction '{key}'; {form}"
        for key in self.times.keys() - {product.key(self.lanes) for product in self.products}:
            yield f"it has a time for '{key}', which is none of its dots on whole registers"
        if isinstance(self.macros, str):
            yield "macros must be a list of names"
        if not all(re.fullmatch(r"-[\w=+,.:/-]+", flag, re.ASCII) for flag in self.flags):
            yield "flags must be a list of options such as '-mavx', without spaces or quotes"

    def memory_cycles(self, size: float) -> float:
        return size / _BYTES_PER_CYCLE

    def particulars(self) -> dict[str, Any]:
        is_detected = self is not TARGETS[self.name]
        return {"caches": (self.l1, self.l2, self.l3) if is_detected else (), "adders": self.adders}

    def with_particulars(self, recorded: Any) -> Self:
        caches = dict(zip(("l1", "l2", "l3"), recorded.caches, strict=False))
        return replace(self, **caches, adders=self.adders or recorded.adders)

    def expect_fallback(self, later: BaseTarget) -> None:
        if not isinstance(later, Target):
            raise InputError("the targets of one model must all be CPUs, or all GPUs")
        if len({self.architecture, later.architecture} - {None}) > 1:
            raise InputError("the targets of one model must have one architecture")
        for target in self, later:
            if target.flags:
                raise InputError(f"the target {target.name} needs flags, so it cannot be in a list")
        if self.cpu_test == "1" or set(self.macros) < set(later.macros):
            raise InputError(f"list the best target first: {later.name} before {self.name}")

    @property
    def has_fma(self) -> bool:
        return f"fma f32x{self.lanes}" in self.instructions

    @cached_property
    def products(self) -> list[Product]:
        """Its instructions for products of integers."""
        keyed = {product.key(self.lanes): product for product in PRODUCTS}
        own = (key for key in keyed if key in self.instructions)
        return [replace(keyed[key], time=self.times.get(key, keyed[key].time)) for key in own]


def as_cpu(target: BaseTarget) -> Target:
    if not isinstance(target, Target):
        raise InputError(f"this pass is for CPUs, and not for the target {target.name}")
    return target


def require_architecture(macro: str, name: str) -> str:
    """C that refuses a compiler for another architecture."""
    return f'#ifndef {macro}\n#error "this code is for {name}"\n#endif\n'


def require_compiler(name: str, gcc: int, clang: int) -> str:
    """C that refuses older compilers, and those that have no vector extensions."""
    advice = "the target generic suits any compiler"
    return (
        f"#if defined(__clang__) ? __clang_major__ < {clang} : __GNUC__ < {gcc}\n"
        f'#error "the target {name} needs gcc {gcc} or clang {clang}, or newer; {advice}"\n'
        "#endif\n"
    )
