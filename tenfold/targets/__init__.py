"""The processors that code can be scheduled for."""

import os
from dataclasses import dataclass, replace
from typing import Literal

from tenfold.errors import BuildError, InputError
from tenfold.support import host

_KB, _MB = 2**10, 2**20


@dataclass(frozen=True)
class Target:
    name: str
    family: Literal["x86", "arm", "generic"]
    lanes: int
    """How many f32 a vector register holds."""
    registers: int
    l1: int
    l2: int
    l3: int
    dot: Literal["vnni", "avx2", "sdot", "none"]
    """The instructions that multiply and add bytes."""
    features: tuple[str, ...] = ()
    """The extensions of the instruction set that it uses, as gcc and clang name them."""
    macros: tuple[str, ...] = ()
    """What those define when they may use these instructions."""

    def is_for_this_machine(self) -> bool:
        """Whether it has this machine's architecture, if perhaps not its extensions."""
        family = {"x86_64": "x86", "aarch64": "arm", "arm64": "arm"}.get(os.uname().machine)
        return self.family in (family, "generic")


_V3 = Target(
    "x86-64-v3", "x86", 8, 16, 32 * _KB, 512 * _KB, 8 * _MB, "avx2",
    ("avx2", "fma", "f16c", "bmi2"),
    ("__AVX2__", "__FMA__", "__F16C__", "__BMI2__"),
)  # fmt: skip
_V4 = Target(
    "x86-64-v4", "x86", 16, 32, 32 * _KB, _MB, 16 * _MB, "avx2",
    (*_V3.features, "avx512f", "avx512bw", "avx512dq", "avx512vl"),
    (*_V3.macros, "__AVX512F__", "__AVX512BW__", "__AVX512DQ__", "__AVX512VL__"),
)  # fmt: skip
_ARM = Target(
    "aarch64", "arm", 4, 32, 32 * _KB, 256 * _KB, 2 * _MB, "none", (), ("__aarch64__", "__ARM_NEON")
)


def _with_dot(
    base: Target, suffix: str, dot: Literal["vnni", "sdot"], feature: str, macro: str
) -> Target:
    features, macros = (*base.features, feature), (*base.macros, macro)
    return replace(base, name=f"{base.name}-{suffix}", dot=dot, features=features, macros=macros)


TARGETS = {
    target.name: target
    for target in (
        _with_dot(_V4, "vnni", "vnni", "avx512vnni", "__AVX512VNNI__"),
        _V4,
        _with_dot(_V3, "vnni", "vnni", "avxvnni", "__AVXVNNI__"),
        _V3,
        _with_dot(_ARM, "dotprod", "sdot", "dotprod", "__ARM_FEATURE_DOTPROD"),
        _ARM,
        Target("generic", "generic", 1, 16, 32 * _KB, 256 * _KB, 2 * _MB, "none"),
    )
}
"""The most capable first."""


def get_target(name: str = "native") -> Target:
    """`native` is the best target that this machine runs, with the sizes of its caches."""
    if name == "native":
        return _native()
    if name not in TARGETS:
        choices = ", ".join(["native", *sorted(TARGETS)])
        raise InputError(f"there is no target '{name}'", notes=[f"the targets are {choices}"])
    return TARGETS[name]


def _native() -> Target:
    try:
        macros = host.native_macros(host.c_compiler())
    except BuildError:
        macros = frozenset[str]()  # Lowering and interpreting need no compiler.
    best = next(target for target in TARGETS.values() if macros.issuperset(target.macros))
    sizes = host.cache_sizes()
    return replace(
        best, l1=sizes.get(1, best.l1), l2=sizes.get(2, best.l2), l3=sizes.get(3, best.l3)
    )
