"""What a compiled folder holds, and how it is read."""

from __future__ import annotations

import hashlib
import mmap
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tenfold.errors import BuildError, InputError, ModelError
from tenfold.runtime.companions import read_companions
from tenfold.runtime.dependencies import Dependencies, compare, without_the_systems
from tenfold.runtime.manifest import FORMAT, MANIFEST, VERSION, Manifest, Stored, digest_of
from tenfold.runtime.signature import Port, Signature, State
from tenfold.runtime.stream_tables import stream_tables
from tenfold.targets import BaseTarget, get_target

if TYPE_CHECKING:
    from tenfold.ir.dtypes import Array

WEIGHTS = "model.weights"
EMBEDDED = "weights.c"
CHECKSUM = "tenfold_checksum.h"
HEADERS = "tenfold.h", "runtime.h", "arithmetic.h"
"""Those that generated code includes."""
PLATFORM = "tenfold_platform.h"
"""What the runtime and the pool need of the system. The first folders of version 1 lack it."""

_RUNTIME = *HEADERS, PLATFORM, "runtime.c"
"""The support files that a library for Python is built from."""
_SUPPORT = "model.h", *_RUNTIME, "pool.c", "model_run.c", "Makefile", "CMakeLists.txt"
_STREAM = "stream.h", "stream.c"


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


class Built(NamedTuple):
    """A shared library of a model's code."""

    contents: bytes
    dependencies: Dependencies


def support_file(file: str, **fields: str) -> str:
    """A file of the folder `c`, with its `${field}`s filled in."""
    fields = {"name": "model", "embedded": "0", **fields}
    text = (Path(__file__).parent.parent / "backend" / "c" / file).read_text("utf-8")
    return re.sub(r"\$\{([a-z]+)\}", lambda match: fields[match[1]], text)


@dataclass(frozen=True)
class Code:
    manifest: Manifest
    files: Mapping[str, str]
    """The C and the files that build it, with any edits of the user's."""
    companions: Mapping[str, bytes] = field(default_factory=dict[str, bytes])
    """The tokenizer and the configuration of a language model."""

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
            "format": FORMAT,
            "version": VERSION,
            "target": ",".join(target.name for target in targets),
            "architecture": next(filter(None, (target.architecture for target in targets)), None),
            "flags": list(targets[0].flags),
            "inputs": [_port_record(port) for port in signature.inputs],
            "outputs": [_port_record(port) for port in signature.outputs],
            "sources": list(sources),
            "calls": [call._asdict() for call in calls],
            "digests": {name: digest_of(text) for name, text in sources.items()},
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
    def read(folder: Path | Stored) -> Code:
        """Raises OSError, or ModelError for what is no folder of a version that we know."""
        stored = folder if isinstance(folder, Stored) else Stored(folder)
        manifest = stored.manifest
        try:
            needed = {*manifest["sources"], *_RUNTIME}
            optional = {name for name in (*_SUPPORT, *_STREAM) if stored.path(name).is_file()}
            files = {
                name: stored.path(name).read_text("utf-8", "surrogateescape")
                for name in manifest["files"]
                if name in needed | optional
            }
            code = Code(
                manifest, files, read_companions(stored.path) if "states" in manifest else {}
            )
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
        return Signature(inputs, outputs, states, dict(self.manifest.get("metadata", {})))

    def configured(
        self, name: str, embedded: bool, others: Mapping[str, str] | None = None
    ) -> Code:
        """With the support files for this prefix of symbols and this place for the weights, and
        with any `others` as its companions.

        The manifest has the digests of the files as Tenfold wrote them, so an edit stays one.
        """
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
        files = {file: support_file(file, **fields) for file in _SUPPORT}
        if has_state:
            declared = self.signature.declared
            listing = _listing(
                declared.stateless, [declared.input(n) for n in declared.state_inputs]
            )
            files["stream.h"] = support_file("stream.h", name=name, ports=listing)
            files["stream.c"] = support_file(
                "stream.c", name=name, tables=stream_tables(self.signature)
            )
        companions = {name: text.encode() for name, text in (others or {}).items()}
        digests = {name: digest_of(each) for name, each in {**files, **companions}.items()}
        files |= self._edits(digests) | self.sources
        if not self.companions.keys().isdisjoint(self.manifest.get("files", ())):
            companions = {**self.companions, **companions}
        known = self.manifest.get("digests", {})
        digests = {name: known[name] for name in [*files, *companions] if name in known} | digests
        listed = [*files, *companions, MANIFEST, WEIGHTS, CHECKSUM, *[EMBEDDED] * embedded]
        manifest = {**self.manifest, "name": name, "files": sorted(listed), "digests": digests}
        for key in "library", "checksum":
            manifest.pop(key, None)
        return Code(manifest, files, companions)

    def _edits(self, digests: Mapping[str, str]) -> dict[str, str]:
        """The support files that the user has edited, where they had these digests before that."""
        known, edits = self.manifest.get("digests", {}), dict[str, str]()
        for name in sorted(digests.keys() & known.keys() & self.files.keys()):
            if known[name] == digests[name]:
                edits[name] = self.files[name]
            elif name in _RUNTIME and digest_of(self.files[name]) != known[name]:
                message = f"{name} was edited, and the saved model would lack that edit"
                raise BuildError(message, notes=["keep the folder's name, or copy the folder"])
        return edits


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


def map_weights(folder: Path) -> Array:
    """Only for a folder of Tenfold's own, whose files nobody overwrites."""
    with (folder / WEIGHTS).open("rb") as file:
        return map_descriptor(file.fileno())


def map_descriptor(descriptor: int) -> Array:
    return np.frombuffer(mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ), np.uint8)


def _port_record(port: Port) -> dict[str, object]:
    return {"name": port.name, "type": port.dtype.name, "shape": list(map(str, port.shape))}


def _port(record: Mapping[str, Any]) -> Port:
    if record["type"] == "bfloat16":
        import_module("ml_dtypes")  # It tells NumPy of that type.
    shape = tuple(int(size) if str.isdecimal(size) else size for size in record["shape"])
    return Port(record["name"], shape, np.dtype(record["type"]))
