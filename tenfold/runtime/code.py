"""What a compiled folder holds, and how it is read."""

from __future__ import annotations

import hashlib
import mmap
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

from tenfold.errors import ModelError
from tenfold.ir.signature import Port, Signature, State
from tenfold.runtime.dependencies import compare, without_the_systems
from tenfold.runtime.loader import Built, SharedLibrary
from tenfold.runtime.manifest import MANIFEST, Manifest, Stored, digest_of
from tenfold.targets import KINDS, get_target, part_of

if TYPE_CHECKING:
    from tenfold.ir.dtypes import Array
    from tenfold.runtime.devices import Device

WEIGHTS = "model.weights"
EMBEDDED = "weights.c"
CHECKSUM = "tenfold_checksum.h"
HEADERS = "tenfold.h", "runtime.h", "arithmetic.h"
"""Those that generated code includes."""
PLATFORM = "tenfold_platform.h"
"""What the runtime and the pool need of the system. The first folders of version 1 lack it."""

_RUNTIME = *HEADERS, PLATFORM, "runtime.c"
"""The support files that a library for Python is built from."""
COMPANIONS = (
    *("genai_config.json", "config.json", "generation_config.json"),
    *("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"),
    *("chat_template.jinja", "chat_template.json"),
)


class CallRecord(NamedTuple):
    """One of the entry's calls. Its costs are the text of dims."""

    kernel: str
    nodes: Sequence[str]
    flops: str
    traffic: str
    target: str = ""
    """Whose code makes it, if the model has several."""


class BackendRecord(NamedTuple):
    """A back end whose library the code calls."""

    name: str
    compile_flags: list[str]
    link_flags: list[str]


class Toolchain(Protocol):
    """What a machine's module `toolchain` offers."""

    def setting(self, target: str) -> object:
        """What the target of this name depends on, if it stands for the hardware at hand."""
        ...

    def resolved(self, target: str, device: int | None) -> str:
        """The name of the target, which is another if it stands for this device of the machine's."""
        ...

    def device(self, number: int | None) -> Device | None:
        """What runs the kernels, unless that is the host. By default it is the thread's current one."""
        ...

    def build(self, code: Code) -> Built:
        """The shared library, which may be for another host."""
        ...

    def load(self, code: Code, built: Built | None) -> SharedLibrary:
        """The library that was `built` earlier if this system takes it, or else a new one."""
        ...


@dataclass(frozen=True)
class Code:
    manifest: Manifest
    files: Mapping[str, str]
    """The C and the files that build it, with any edits of the user's."""
    companions: Mapping[str, bytes] = field(default_factory=dict[str, bytes])
    """The tokenizer and the configuration of a language model."""

    @staticmethod
    def read(folder: Path | Stored) -> Code:
        """Raises OSError, or ModelError for what is no folder of a version that we know."""
        stored = folder if isinstance(folder, Stored) else Stored(folder)
        manifest = stored.manifest
        try:
            needed = {*manifest["sources"], *_RUNTIME}
            texts = (name for name in manifest["files"] if _is_support(name) or name in needed)
            files = {
                name: stored.path(name).read_text("utf-8", "surrogateescape")
                for name in texts
                if name in needed or stored.path(name).is_file()
            }
            code = Code(
                manifest, files, read_companions(stored.path) if "states" in manifest else {}
            )
            # Each of these reads a part of the manifest, and raises if that is damaged.
            for part in "signature", "name", "architecture", "digest", "toolchain":
                getattr(code, part)
        except (ValueError, KeyError, TypeError) as error:
            raise ModelError(
                f"this compiled folder is damaged: {error}", str(stored.folder)
            ) from None
        return code

    @property
    def name(self) -> str:
        return self.manifest["name"]

    @property
    def target(self) -> str:
        return self.manifest["target"]

    @property
    def architecture(self) -> str | None:
        """None if the code runs on any. A manifest may leave it out for a built-in target."""
        if "architecture" in self.manifest:
            return self.manifest["architecture"]
        return get_target(self.target).architecture

    @property
    def toolchain(self) -> Toolchain:
        """That of the kind of machine which the code is for."""
        if (kind := self.manifest.get("machine", "cpu")) not in KINDS:
            raise ValueError(f"Tenfold knows no machine '{kind}'")
        return part_of(kind, "toolchain")  # pyright: ignore[reportReturnType]

    @property
    def has_device(self) -> bool:
        """Whether the kernels run on a device with memory of its own."""
        return self.manifest.get("device", False)

    @property
    def flags(self) -> list[str]:
        """The options that the target and the back ends need from the C compiler."""
        own = [flag for backend in self.backends for flag in backend.compile_flags]
        return [*self.manifest.get("flags", []), *own]

    @property
    def link_flags(self) -> list[str]:
        own = [flag for backend in self.backends for flag in backend.link_flags]
        return own + ["-ldl"] * self.has_device  # The device's driver is found when the code runs.

    @property
    def backends(self) -> list[BackendRecord]:
        return [BackendRecord(**record) for record in self.manifest.get("backends", [])]

    @property
    def sources(self) -> dict[str, str]:
        """The files that were generated for this model: its C, and any that a device needs."""
        return {name: self.files[name] for name in self.manifest["sources"]}

    @property
    def headers(self) -> dict[str, str]:
        return {name: self.files[name] for name in [*HEADERS, *self.files.keys() & {PLATFORM}]}

    @property
    def runtime(self) -> str:
        return self.files["runtime.c"]

    @cached_property
    def digest(self) -> str:
        """Of all that its shared library is built from."""
        parts = (
            self.sources,
            self.runtime,
            sorted(self.headers.items()),
            self.flags,
            self.link_flags,
        )
        return hashlib.sha256(ascii(parts).encode()).hexdigest()

    def with_library(self, built: Built) -> Code:
        """Its manifest then lists `library_name`."""
        record: dict[str, object] = self._library_record(built.contents)
        if dependencies := without_the_systems(built.dependencies):
            record["dependencies"] = dependencies
        manifest = {**self.manifest, "library": record}
        name = Code(manifest, {}).library_name
        manifest["files"] = sorted([*self.manifest["files"], name])
        manifest["digests"] = {**self.manifest["digests"], name: digest_of(built.contents)}
        return replace(self, manifest=manifest)

    def _library_record(self, contents: bytes) -> dict[str, object]:
        return {"source": self.digest, "contents": hashlib.sha256(contents).hexdigest()}

    @property
    def library_name(self) -> str:
        return f"{self.name}.{self.manifest['library']['contents'][:16]}.so"

    def library_in(self, stored: Stored) -> Built | None:
        """The built library, if that is whole and was built from the C as it is now."""
        with suppress(OSError, KeyError, TypeError, ValueError, AttributeError):
            record = dict(self.manifest["library"])
            if self.library_name in self.manifest["files"]:
                contents = stored.path(self.library_name).read_bytes()
                built = Built(contents, record.pop("dependencies", {}))
                is_changed, _ = compare(built.dependencies)
                if record == self._library_record(contents) and not is_changed:
                    return built

    @property
    def calls(self) -> list[CallRecord]:
        return [CallRecord(**record) for record in self.manifest["calls"]]

    @cached_property
    def signature(self) -> Signature:
        inputs, outputs = (tuple(map(_port, self.manifest[key])) for key in ("inputs", "outputs"))
        records = self.manifest.get("states", ())
        states = tuple(replace(State(**each), first=tuple(each["first"])) for each in records)
        hints, guards = (list(map(str, self.manifest.get(key, ()))) for key in ("hints", "guards"))
        return Signature(
            inputs, outputs, states, dict(self.manifest.get("metadata", {})), hints, guards
        )


def _is_support(name: str) -> bool:
    """Whether a folder's file is C, or builds it, and does not follow from the weights."""
    return name not in (MANIFEST, WEIGHTS, EMBEDDED, CHECKSUM, *COMPANIONS) and not name.endswith(
        ".so"
    )


def read_companions(path_of: Callable[[str], Path]) -> dict[str, bytes]:
    """The contents of those that exist."""
    return {n: path_of(n).read_bytes() for n in COMPANIONS if os.path.lexists(path_of(n))}


def map_weights(folder: Path) -> Array:
    """Only for a folder of Tenfold's own, whose files nobody overwrites."""
    with (folder / WEIGHTS).open("rb") as file:
        return np.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), np.uint8)


def _port(record: Mapping[str, Any]) -> Port:
    if record["type"] == "bfloat16":
        import_module("ml_dtypes")  # It tells NumPy of that type.
    shape = tuple(int(size) if str.isdecimal(size) else size for size in record["shape"])
    return Port(record["name"], shape, np.dtype(record["type"]))
