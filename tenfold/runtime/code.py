"""What a compiled folder holds, and how it is read."""

from __future__ import annotations

import hashlib
import json
import mmap
import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tenfold.errors import InputError, ModelError
from tenfold.runtime.signature import Port, Signature, State
from tenfold.runtime.stream_tables import stream_tables
from tenfold.targets import BaseTarget, get_target

if TYPE_CHECKING:
    from tenfold.ir.dtypes import Array

MANIFEST = "model.json"
WEIGHTS = "model.weights"
EMBEDDED = "weights.c"
HEADERS = "tenfold.h", "runtime.h", "arithmetic.h"
"""Those that generated code includes."""
PLATFORM = "tenfold_platform.h"
"""What the runtime and the pool need of the system. The first folders of version 1 lack it."""

_FORMAT = "tenfold-folder"
_VERSION = 1
_SUPPORT = (
    "model.h",
    *HEADERS,
    PLATFORM,
    "runtime.c",
    "pool.c",
    "model_run.c",
    "Makefile",
    "CMakeLists.txt",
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


def support_file(file: str, **fields: str) -> str:
    """A file of the folder `c`, with its `${field}`s filled in."""
    fields = {"name": "model", "embedded": "0", **fields}
    text = (Path(__file__).parent.parent / "backend" / "c" / file).read_text("utf-8")
    return re.sub(r"\$\{([a-z]+)\}", lambda match: fields[match[1]], text)


@dataclass(frozen=True)
class Code:
    manifest: Mapping[str, Any]
    files: Mapping[str, str]

    @staticmethod
    def of(
        targets: Sequence[BaseTarget],
        signature: Signature,
        calls: Sequence[CallRecord],
        bound: Sequence[str],
        sources: Mapping[str, str],
        backends: Sequence[BackendRecord] = (),
    ) -> Code:
        manifest: dict[str, Any] = {
            "format": _FORMAT,
            "version": _VERSION,
            "target": ",".join(target.name for target in targets),
            "architecture": next(filter(None, (target.architecture for target in targets)), None),
            "flags": list(targets[0].flags),
            "inputs": [_port_record(port) for port in signature.inputs],
            "outputs": [_port_record(port) for port in signature.outputs],
            "sources": list(sources),
            "calls": [call._asdict() for call in calls],
        }
        if len(targets) == 1:
            for record in manifest["calls"]:
                del record["target"]
        if bound:
            manifest["bound"] = list(bound)
        if backends:
            manifest["backends"] = [backend._asdict() for backend in backends]
        if signature.metadata:
            manifest["metadata"] = dict(signature.metadata)
        if signature.states:
            manifest["states"] = [asdict(state) for state in signature.states]
        return Code(manifest, sources).configured("model", embedded=False)

    @staticmethod
    def read(folder: Path) -> Code:
        """Raises OSError, or ModelError for what is no folder of a version that we know."""
        manifest = read_manifest(folder)
        try:
            names = [name for name in manifest["files"] if name.endswith((".c", ".h"))]
            names = [name for name in names if name != EMBEDDED]
            code = Code(manifest, {name: (folder / name).read_text("utf-8") for name in names})
            _ = (
                code.signature,
                code.name,
                code.architecture,
                code.sources,
                code.headers,
                code.runtime,
                code.backends,
            )
        except (ValueError, KeyError, TypeError) as error:
            raise ModelError(f"this compiled folder is damaged: {error}", str(folder)) from None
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
    def flags(self) -> list[str]:
        """The options that the target and the back ends need from the C compiler."""
        own = [flag for backend in self.backends for flag in backend.compile_flags]
        return [*self.manifest.get("flags", []), *own]

    @property
    def link_flags(self) -> list[str]:
        return [flag for backend in self.backends for flag in backend.link_flags]

    @property
    def backends(self) -> list[BackendRecord]:
        return [BackendRecord(**record) for record in self.manifest.get("backends", [])]

    @property
    def sources(self) -> dict[str, str]:
        """The C files that were generated for this model."""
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

    def with_library(self, contents: bytes) -> Code:
        """Its manifest then lists `library_name`. The loader goes by names, so that tells the contents."""
        record = {"source": self.digest, "contents": hashlib.sha256(contents).hexdigest()}
        manifest = {**self.manifest, "library": record}
        manifest["files"] = sorted([*self.manifest["files"], Code(manifest, {}).library_name])
        return Code(manifest, {**self.files, MANIFEST: _manifest_text(manifest)})

    @property
    def library_name(self) -> str:
        return f"{self.name}.{self.manifest['library']['contents'][:16]}.so"

    def library_in(self, folder: Path) -> Path | None:
        """The file of the built library, if that is whole and was built from the C as it is now."""
        with suppress(OSError, KeyError, TypeError):
            file = folder / self.library_name
            found = {
                "source": self.digest,
                "contents": hashlib.sha256(file.read_bytes()).hexdigest(),
            }
            return (
                file
                if found == self.manifest["library"] and file.name in self.manifest["files"]
                else None
            )

    @property
    def calls(self) -> list[CallRecord]:
        return [CallRecord(**record) for record in self.manifest["calls"]]

    @cached_property
    def signature(self) -> Signature:
        inputs, outputs = (tuple(map(_port, self.manifest[key])) for key in ("inputs", "outputs"))
        records = self.manifest.get("states", ())
        states = tuple(replace(State(**each), first=tuple(each["first"])) for each in records)
        return Signature(inputs, outputs, states, dict(self.manifest.get("metadata", {})))

    def configured(
        self, name: str, embedded: bool, others: Mapping[str, str] | None = None
    ) -> Code:
        """With the support files for this prefix of symbols and this place for the weights, and
        with any `others`."""
        check_name(name)
        has_state = bool(self.signature.states)
        units = [
            *self.sources,
            "runtime.c",
            "pool.c",
            *["stream.c"] * has_state,
            *[EMBEDDED] * embedded,
        ]
        fields = {
            "name": name,
            "embedded": str(int(embedded)),
            "target": self.target,
            "sources": " ".join(units),
            "flags": "".join(f" {_for_shell(flag)}" for flag in self.flags),
            "libraries": "".join(f" {_for_shell(flag)}" for flag in self.link_flags),
            "items": "".join(f" {_link_item(flag)}" for flag in self.link_flags),
            "ports": _listing(self.signature),
        }
        files = self.sources | {file: support_file(file, **fields) for file in _SUPPORT}
        if has_state:
            declared = self.signature.declared
            listing = _listing(
                declared.stateless, [declared.input(n) for n in declared.state_inputs]
            )
            files["stream.h"] = support_file("stream.h", name=name, ports=listing)
            files["stream.c"] = support_file(
                "stream.c", name=name, tables=stream_tables(self.signature)
            )
        files |= others or {}
        listed = sorted([*files, MANIFEST, WEIGHTS, *[EMBEDDED] * embedded])
        manifest = {**self.manifest, "name": name, "files": listed}
        manifest.pop("library", None)
        return Code(manifest, files | {MANIFEST: _manifest_text(manifest)})


def _manifest_text(manifest: Mapping[str, Any]) -> str:
    return json.dumps(manifest, indent=1) + "\n"


def _for_shell(flag: str) -> str:
    """A space is the only sign in a flag that would need quotes."""
    return flag.replace(" ", "\\ ")


def _link_item(flag: str) -> str:
    """CMake quotes the path of a library, but passes an option to the shell as it is."""
    return f"[[{_for_shell(flag) if flag.startswith('-') else flag}]]" if " " in flag else flag


def _listing(signature: Signature, states: Sequence[Port] = ()) -> str:
    """The ports, for a comment."""
    lines = [f"inputs[{i}] is {port}" for i, port in enumerate(signature.inputs)]
    lines += [f"outputs[{i}] is {port}" for i, port in enumerate(signature.outputs)]
    lines += [f"state {i} is {port}" for i, port in enumerate(states)]
    return "\n".join(f"   {inert(line)}" for line in lines)


def inert(text: str) -> str:
    """One line that cannot end, nest or extend the comment that holds it."""
    text = "".join(c if c.isprintable() and c != "\\" else " " for c in text)
    return re.sub(r"\*(?=/)|/(?=\*)|\?(?=\?)", r"\g<0> ", text)


def check_name(name: str) -> None:
    is_identifier = re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,63}", name)
    if not is_identifier or re.match(r"(tf|tenfold)(_|$)", name, re.IGNORECASE):
        rule = "use a letter, then letters, digits and underscores; tf and tenfold are taken"
        raise InputError(f"'{name}' cannot be the prefix of C symbols", notes=[rule])


def read_manifest(folder: Path) -> dict[str, Any]:
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        is_ours = manifest["format"] == _FORMAT
        is_safe = all(re.fullmatch(r"\w[\w.]*", name) for name in manifest["files"])
        version = manifest["version"]
    except (FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError):
        is_ours = is_safe = False
        manifest, version = dict[str, Any](), None
    if not (is_ours and is_safe):
        raise ModelError(f"this is no compiled folder: it lacks a valid {MANIFEST}", str(folder))
    if version != _VERSION:
        message = f"this folder has version {version} of the format, and Tenfold knows {_VERSION}"
        raise ModelError(message, str(folder))
    return manifest


def map_weights(folder: Path) -> Array:
    with (folder / WEIGHTS).open("rb") as file:
        if not os.fstat(file.fileno()).st_size:
            raise ModelError("the weights are truncated: the file is empty", file.name)
        return np.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), np.uint8)


def _port_record(port: Port) -> dict[str, object]:
    return {"name": port.name, "type": port.dtype.name, "shape": list(map(str, port.shape))}


def _port(record: Mapping[str, Any]) -> Port:
    if record["type"] == "bfloat16":
        import_module("ml_dtypes")  # It tells NumPy of that type.
    shape = tuple(int(size) if str.isdecimal(size) else size for size in record["shape"])
    return Port(record["name"], shape, np.dtype(record["type"]))
