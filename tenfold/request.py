"""What to compile, and how: the options, checked, and the key that names their result."""

from __future__ import annotations

import hashlib
import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, get_args

from tenfold.backend.cache import stamp
from tenfold.dialects.dims import LIMIT
from tenfold.dialects.dtypes import Array
from tenfold.errors import InputError, UnsupportedError
from tenfold.plugins import plugin_files
from tenfold.targets import get_target

if TYPE_CHECKING:
    import onnx
    from xdsl.dialects.builtin import ModuleOp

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
    fixed: Mapping[str, Array] = field(default_factory=dict[str, Array])
    """The values of the inputs that must be known when compiling."""

    def __post_init__(self) -> None:
        check_choice("optimize", self.optimize, Goal)
        for option, sizes in ("dims", self.dims), ("hints", self.hints):
            for name, size in sizes.items():
                check_integer(f"{option}['{name}']", size, 0, LIMIT)

    def key(self) -> object | None:
        """Everything that the compiled folder depends on, if that can be told without compiling."""
        if (source := _identity(self.source)) is None:
            return None
        plugins = [(str(file), stamp(file)) for file in plugin_files(self.plugins)]
        sizes = [sorted(sizes.items()) for sizes in (self.dims, self.hints)]
        options = get_target(self.target), self.optimize, sizes, values_key(self.fixed)
        return _package_identity(), source, plugins, options


def check_choice(option: str, value: object, choices: Any) -> None:
    if value not in get_args(choices):
        raise InputError(f"{option} must be one of {', '.join(get_args(choices))}, not {value!r}")


def check_integer(option: str, value: object, low: int, high: int) -> None:
    if not isinstance(value, Integral) or not low <= int(value) <= high:
        raise InputError(f"{option} must be an integer from {low} to {high}, not {value!r}")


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
def _package_identity() -> object:
    """Any change to Tenfold itself, released or not, makes a new key."""
    return sorted(
        (name, stamp(os.path.join(folder, name))[:2])
        for folder, _, names in os.walk(os.path.dirname(__file__))
        if not folder.endswith("__pycache__")
        for name in names
    )
