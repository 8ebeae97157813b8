"""What to compile, and how: the options, checked, and the key that names their result."""

from __future__ import annotations

import hashlib
import os
import sys
from collections.abc import Mapping
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import cache
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, get_args

from tenfold import host
from tenfold.backend.cache import stamp
from tenfold.errors import InputError, UnsupportedError

if TYPE_CHECKING:
    import onnx
    from xdsl.dialects.builtin import ModuleOp

    from tenfold.dialects.dtypes import Array

Source: TypeAlias = "str | os.PathLike[str] | onnx.ModelProto | ModuleOp"
EngineName = Literal["c", "loop", "reference"]
Goal = Literal["speed", "size"]


class Unfixed(UnsupportedError):
    """The model can only be compiled for known values of these inputs."""

    def __init__(self, message: str, place: str, notes: list[str], inputs: list[str]) -> None:
        super().__init__(message, place, notes)
        self.inputs = inputs


@dataclass(frozen=True)
class Request:
    source: Source
    dims: Mapping[str, int]
    hints: Mapping[str, int]
    target: str
    optimize: Goal
    plugins: tuple[str | os.PathLike[str], ...]
    fixed: Mapping[str, Array] = field(default_factory=dict[str, Any])
    """The values of the inputs that must be known when compiling."""

    def __post_init__(self) -> None:
        check_choice("optimize", self.optimize, Goal)
        check_type("target", self.target, str, "a name")
        for plugin in self.plugins:
            check_type("a plugin", plugin, str | os.PathLike, "a path")

    def frozen(self) -> Request:
        """One that means the same later, whatever happens to the caller's model and folder."""
        source = self.source
        source = (
            Path(source).absolute() if isinstance(source, str | os.PathLike) else deepcopy(source)
        )
        plugins = tuple(map(os.path.abspath, self.plugins))
        return replace(self, source=source, plugins=plugins)

    def key(self) -> object | None:
        """What the compiled folder depends on, apart from the files that compiling reads.

        None if that cannot be told: the source is a module, or ops or patterns have been added
        to this process.
        """
        if "tenfold.extend" in sys.modules or (source := _identity(self.source)) is None:
            return None
        target = (
            (host.processor(), os.environ.get("CC")) if self.target == "native" else self.target
        )
        sizes = [sorted(sizes.items()) for sizes in (self.dims, self.hints)]
        plugins = [os.path.realpath(plugin) for plugin in self.plugins]
        return (
            _installation(),
            source,
            target,
            self.optimize,
            sizes,
            plugins,
            values_key(self.fixed),
        )


def check_choice(option: str, value: object, choices: Any) -> None:
    if value not in get_args(choices):
        raise InputError(f"{option} must be one of {', '.join(get_args(choices))}, not {value!r}")


def check_type(option: str, value: object, kind: Any, words: str) -> None:
    if not isinstance(value, kind):
        raise InputError(f"{option} must be {words}, not {value!r}")


def checked_sizes(option: str, sizes: Mapping[str, int] | None) -> dict[str, int]:
    if sizes is None or sizes == {}:
        return {}
    from tenfold.dialects.dims import LIMIT

    check_type(option, sizes, Mapping, "a dict from names to sizes")
    for name in sizes:
        check_type(f"a name in {option}", name, str, "text")
    return {name: checked_integer(f"{option}['{name}']", sizes[name], 0, LIMIT) for name in sizes}


def checked_integer(option: str, value: object, low: int, high: int) -> int:
    if not isinstance(value, Integral) or not low <= int(value) <= high:
        raise InputError(f"{option} must be an integer from {low} to {high}, not {value!r}")
    return int(value)


def checked_threads(wanted: int | None) -> int:
    """More threads than cores could only take turns."""
    cores = host.cores()
    return cores if wanted is None else min(checked_integer("threads", wanted, 1, 2**31 - 1), cores)


def values_key(arrays: Mapping[str, Array]) -> tuple[object, ...]:
    return tuple((name, a.dtype.name, a.shape, a.tobytes()) for name, a in sorted(arrays.items()))


def _identity(source: object) -> object | None:
    if isinstance(source, str | os.PathLike):
        path = Path(source)  # pyright: ignore[reportUnknownArgumentType]
        return (str(path.absolute()), stamp(path)) if os.path.isfile(path) else None
    if "onnx" in sys.modules:
        import onnx

        # Protobuf cannot serialise 2 GB, so the weights are hashed one by one.
        if isinstance(source, onnx.ModelProto):
            return os.getcwd(), _digest(source)
    return None


def _digest(message: Any) -> str:
    digest = hashlib.sha256()
    for descriptor, value in message.ListFields():
        if descriptor.name == "graph":
            parts = [_digest(value).encode()]
        elif descriptor.message_type is None:
            parts = [ascii(value).encode()]
        else:
            items = [value] if hasattr(value, "ListFields") else value
            parts = (item.SerializeToString() for item in items)
        for part in parts:
            digest.update(b"%d %d " % (descriptor.number, len(part)))
            digest.update(part)
    return digest.hexdigest()


@cache
def _installation() -> object:
    """Changes with any file of Tenfold, and with the set of packages, which may bring plugins."""
    files = [
        os.path.join(folder, name)
        for folder, _, names in os.walk(os.path.dirname(__file__))
        if not folder.endswith("__pycache__")
        for name in names
    ]
    for folder in sys.path:
        with suppress(OSError):
            entries = os.scandir(folder or ".")
            files += [e.path for e in entries if e.name.endswith((".dist-info", ".egg-info"))]
    return sorted({(os.path.basename(file), os.lstat(file).st_mtime_ns) for file in files})
