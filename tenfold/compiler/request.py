"""What to compile, and how: the options, and the checks on them."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from tenfold.errors import InputError, UnsupportedError
from tenfold.support import host
from tenfold.support.options import (
    Goal,
    Precision,
    check_choice,
    check_type,
    checked_integer,
)
from tenfold.support.selection import Selection
from tenfold.targets import parts

if TYPE_CHECKING:
    import onnx
    from xdsl.dialects.builtin import ModuleOp

Source: TypeAlias = "str | os.PathLike[str] | onnx.ModelProto | ModuleOp"
EngineName = Literal["c", "loop", "reference"]


@dataclass(frozen=True)
class Options:
    """Those of the pass `lower`."""

    target: str = "native"
    hints: Mapping[str, int] = field(default_factory=dict[str, int])
    optimize: Goal = "speed"
    precision: Precision = "model"
    tuning: str = ""
    """The absolute path of a log."""
    keep_float: tuple[str, ...] = ()
    """Patterns for the names of nodes that `precision` leaves alone."""

    def __post_init__(self) -> None:
        check_choice("optimize", self.optimize, Goal)
        check_choice("precision", self.precision, Precision)
        check_type("target", self.target, str, "a name")

    def by_target(self) -> list[Options]:
        """One for each target of a list."""
        names = dict.fromkeys(name.strip() for name in self.target.split(","))
        return [replace(self, target=name) for name in names]

    def on(self, device: int | None) -> Options:
        """With the name of its own target in the place of one that stands for this device."""
        names = [each.target for each in self.by_target()]
        for toolchain in parts("toolchain"):
            names = [toolchain.resolved(name, device) for name in names]
        return replace(self, target=",".join(names))

    def of_passes(self) -> dict[str, Any]:
        hints = tuple(f"{name}={size}" for name, size in sorted(self.hints.items()))
        return {**vars(self), "hints": hints}


@dataclass(frozen=True)
class Request:
    source: Source
    selection: Selection = field(default_factory=Selection)
    options: Options = field(default_factory=Options)
    plugins: Sequence[str | os.PathLike[str]] = ()
    layout: Mapping[str, Any] | None = None
    """Of the packed weights of another program, which this one reads if it needs no others."""

    def __post_init__(self) -> None:
        for plugin in self.plugins:
            check_type("a plugin", plugin, str | os.PathLike, "a path")

    def plugin_files(self) -> list[str]:
        return [os.path.realpath(plugin) for plugin in self.plugins]

    def frozen(self, copy: bool) -> Request:
        """For compiling later, whatever the working folder is then, and perhaps with its own model."""
        source = self.source
        if isinstance(source, str | os.PathLike):
            source = Path(source).absolute()
        elif copy:
            source = deepcopy(source)
        plugins = tuple(Path(plugin).absolute() for plugin in self.plugins)
        return replace(self, source=source, plugins=plugins)


def checked_tuning(log: str | os.PathLike[str] | None) -> str:
    if log is None:
        return ""
    check_type("tuning", log, str | os.PathLike, "a path")
    return str(Path(log).absolute())


def checked_names(option: str, names: Iterable[str] | None) -> tuple[str, ...]:
    check_type(option, names, Iterable | None, "a list of names")
    listed = (names,) if isinstance(names, str) else tuple(names or ())
    for name in listed:
        check_type(f"a name in {option}", name, str, "text")
    return listed


def checked_sizes(option: str, sizes: Mapping[str, int] | None) -> dict[str, int]:
    if sizes is None or sizes == {}:
        return {}
    from tenfold.shapes.dims import LIMIT

    check_type(option, sizes, Mapping, "a dict from names to sizes")
    for name in sizes:
        check_type(f"a name in {option}", name, str, "text")
    return {name: checked_integer(f"{option}['{name}']", sizes[name], 0, LIMIT) for name in sizes}


def checked_state(state: Mapping[str, str] | None) -> dict[str, str]:
    if state is None:
        return {}
    check_type("state", state, Mapping, "a dict from inputs to outputs")
    for name in *state, *state.values():
        check_type("a name in state", name, str, "text")
    return dict(state)


def checked_outputs(
    outputs: Iterable[str] | None, state: Mapping[str, str]
) -> tuple[str, ...] | None:
    """Those that are states are needed too."""
    if outputs is None:
        return None
    if not (names := checked_names("outputs", outputs)):
        raise InputError("outputs must name at least one")
    return tuple(dict.fromkeys([*names, *state.values()]))


def checked_threads(wanted: int | None) -> int:
    """The number of threads to use. It is at most that of the cores, since more would take turns."""
    cores = host.cores()
    return cores if wanted is None else min(checked_integer("threads", wanted, 1, 2**31 - 1), cores)


def checked_device(number: int | None) -> int | None:
    return None if number is None else checked_integer("device", number, 0, 2**31 - 1)


def why_no_gpu() -> str:
    """Empty if there is one that can run a model."""
    try:
        Options("cuda").on(None)
    except UnsupportedError as error:
        return error.message
    return ""
