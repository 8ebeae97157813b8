"""Completes a model's generated C with its manifest, and with the support files of the folder `c`."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from tenfold.backend.stream_tables import stream_tables
from tenfold.errors import BuildError, InputError
from tenfold.ir.signature import Port, Signature
from tenfold.runtime.code import (
    CHECKSUM,
    EMBEDDED,
    HEADERS,
    PLATFORM,
    WEIGHTS,
    BackendRecord,
    CallRecord,
    Code,
)
from tenfold.runtime.manifest import FORMAT, MANIFEST, VERSION, digest_of
from tenfold.targets import BaseTarget

_SUPPORT = (
    *("model.h", *HEADERS, PLATFORM, "runtime.c", "pool.c"),
    *("model_run.c", "Makefile", "CMakeLists.txt"),
)


def support_file(file: str, **fields: str) -> str:
    """A file of the folder `c`, with its `${field}`s filled in."""
    fields = {"name": "model", "embedded": "0", "device": "0", **fields}
    text = (Path(__file__).parent / "c" / file).read_text("utf-8")
    return re.sub(r"\$\{([a-z]+)\}", lambda match: fields[match[1]], text)


def new_code(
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
        "machine": targets[0].kind,
        "target": ",".join(target.name for target in targets),
        "architecture": next(filter(None, (target.architecture for target in targets)), None),
        "flags": list(targets[0].flags),
        "inputs": [_port_record(port) for port in signature.inputs],
        "outputs": [_port_record(port) for port in signature.outputs],
        "sources": list(sources),
        "calls": [call._asdict() for call in calls],
    }
    if targets[0].has_device:
        manifest["device"] = True
    if len(targets) == 1:
        for record in manifest["calls"]:
            del record["target"]
    if bound:
        manifest["bound"] = list(bound)
    if backends:
        manifest["backends"] = [backend._asdict() for backend in backends]
    if signature.metadata:
        manifest["metadata"] = dict(signature.metadata)
    for name, texts in ("hints", signature.hints), ("guards", signature.guards):
        manifest |= {name: list(texts)} if texts else {}
    if signature.states:
        manifest["states"] = [asdict(state) for state in signature.states]
    files = {**sources, **_support_files(Code(manifest, sources), "model", embedded=False)}
    manifest["name"], manifest["files"] = "model", sorted([*files, MANIFEST, WEIGHTS, CHECKSUM])
    manifest["digests"] = {name: digest_of(text) for name, text in files.items()}
    return Code(manifest, files)


def configured(
    code: Code, name: str, embedded: bool, others: Mapping[str, str] | None = None
) -> Code:
    """With this prefix of symbols and this place for the weights, and with any `others` as companions.

    The code keeps its own support files, whichever release wrote them and whoever edited them. Only
    the lines change that depend on these settings.
    """
    check_name(name)
    listed, digests = set(code.manifest["files"]), dict(code.manifest.get("digests", {}))
    files, before = dict(code.files), _support_files(code, code.name, EMBEDDED in listed)
    for file, after in _support_files(code, name, embedded).items():
        if file in files and before[file] != after:
            files[file] = _changed(file, files[file], before[file], after)
            # The digest is of the file as Tenfold wrote it, so that an edit stays one.
            if digests.get(file) == digest_of(code.files[file]):
                digests[file] = digest_of(files[file])
    companions = {file: text.encode() for file, text in (others or {}).items()}
    digests |= {file: digest_of(contents) for file, contents in companions.items()}
    if not listed.isdisjoint(code.companions):
        companions = {**code.companions, **companions}
    names = [*files, *companions, MANIFEST, WEIGHTS, CHECKSUM, *[EMBEDDED] * embedded]
    manifest = {
        key: value for key, value in code.manifest.items() if key not in ("library", "checksum")
    }
    manifest |= {
        "name": name,
        "files": sorted(names),
        "digests": {n: digests[n] for n in names if n in digests},
    }
    return Code(manifest, files, companions)


def _changed(file: str, own: str, before: str, after: str) -> str:
    """Makes in `own` the changes of single lines that lead from `before` to `after`."""
    pairs = zip(before.split("\n"), after.split("\n"), strict=True)
    changes, lines = {old: new for old, new in pairs if old != new}, own.split("\n")
    if not changes.keys() <= set(lines):
        message = f"{file} was edited or is another release's, so its settings cannot be changed"
        raise BuildError(
            message, notes=["keep `name` and `embed_weights`, or compile the model again"]
        )
    return "\n".join(changes.get(line, line) for line in lines)


def _support_files(code: Code, name: str, embedded: bool) -> dict[str, str]:
    signature, has_state = code.signature, bool(code.signature.states)
    units = [
        *(file for file in code.sources if file.endswith(".c")),
        "runtime.c",
        "pool.c",
        *["stream.c"] * has_state,
        *[EMBEDDED] * embedded,
    ]
    fields = {
        "name": name,
        "embedded": str(int(embedded)),
        "target": code.target,
        "sources": " ".join(units),
        "flags": "".join(f" {_for_shell(flag)}" for flag in code.flags),
        "libraries": "".join(f" {_for_shell(flag)}" for flag in code.link_flags),
        "items": "".join(f" {_link_item(flag)}" for flag in code.link_flags),
        "ports": _listing(signature),
        "device": str(int(code.has_device)),
        "declarations": support_file("device.h", name=name) * code.has_device,
        "makerules": "".join(f"\ninclude {n}" for n in code.sources if n.endswith(".mk")),
        "cmakerules": "".join(f"\ninclude({n})" for n in code.sources if n.endswith(".cmake")),
    }
    files = {file: support_file(file, **fields) for file in _SUPPORT}
    if has_state:
        declared = signature.declared
        listing = _listing(declared.stateless, [declared.input(n) for n in declared.state_inputs])
        more = support_file("device_stream.h", name=name) * code.has_device
        files["stream.h"] = support_file("stream.h", name=name, ports=listing, declarations=more)
        files["stream.c"] = support_file("stream.c", name=name, tables=stream_tables(signature))
    return files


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


def _port_record(port: Port) -> dict[str, object]:
    return {"name": port.name, "type": port.dtype.name, "shape": list(map(str, port.shape))}
