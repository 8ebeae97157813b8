"""The targets that code can be compiled for, and the kinds of machine that they belong to.

A kind of machine is a folder of this package. Its module `targets` registers its targets, `machine`
is its part of the compiler (lowering/machine.py), and `toolchain` builds its code (runtime/code.py).
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from types import ModuleType
from typing import Any, ClassVar, Self, TypeVar

from tenfold.errors import InputError
from tenfold.support.registry import Table

KINDS = "cpu", "cuda"


@dataclass(frozen=True, kw_only=True)
class BaseTarget:
    """What every target has. Each kind of machine describes its hardware in a subclass."""

    kind: ClassVar[str]
    has_device: ClassVar[bool] = False
    """Whether its kernels run on a device with memory of its own, and not on the host."""

    name: str
    architecture: str | None
    """That of the host, as `uname -m` prints it on Linux, or None if the code runs on any."""
    flags: Sequence[str] = field(default=(), hash=False)
    """Options for the C compiler, where no attribute can enable the instructions."""

    def memory_cycles(self, size: float) -> float:
        """About how long it takes to read so many bytes from memory."""
        raise NotImplementedError

    def particulars(self) -> dict[str, Any]:
        """How it differs from the registered target of its name, as fields of `nn.tuning`."""
        return {}

    def with_particulars(self, recorded: Any) -> Self:
        """The target as a module's `nn.tuning` describes it."""
        return self

    def expect_fallback(self, later: BaseTarget) -> None:
        """Refuses a target that cannot follow this one in a list, as code for other machines."""
        raise InputError(f"the target {self.name} cannot be in a list")


T = TypeVar("T", bound=BaseTarget)

TARGETS = Table[BaseTarget]("target")
DETECTED = Table[Callable[[], BaseTarget]]("target")
"""The names that stand for the hardware at hand, such as `native`."""


def register_target(target: T) -> T:
    """Makes it a choice for `target=` and `--target`."""
    TARGETS.define(target.name, target)
    return target


def part_of(kind: str, name: str) -> ModuleType:
    """A module that every kind of machine has."""
    return import_module(f"tenfold.{kind}.{name}")


def parts(name: str) -> list[ModuleType]:
    """That module of each kind."""
    return [part_of(kind, name) for kind in KINDS]


def get_target(name: str = "native") -> BaseTarget:
    parts("targets")
    if name in DETECTED:
        return DETECTED[name]()
    if name not in TARGETS:
        choices = ", ".join([*DETECTED, *sorted(TARGETS)])
        notes = [f"the targets are {choices}; a plugin can add others"]
        raise InputError(f"there is no target '{name}'", notes=notes)
    return TARGETS[name]
