"""The file in which `tenfold tune` keeps what it has measured. docs/formats.md describes it."""

from __future__ import annotations

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from tenfold.errors import InputError
from tenfold.support.files import locked, replacing

FORMAT, VERSION = "tenfold-tuning", 1


@dataclass
class Entry:
    """What is known of one kernel, at one set of sizes, on one machine."""

    kernel: str
    target: str
    processor: str
    threads: int
    precision: str
    optimize: str
    sizes: list[int]
    """Those of the kernel's symbols s0, s1..."""
    schedule: str = ""
    """The winner, with the parameters that differ from its defaults. Empty if the default has won."""
    tried: dict[str, float | str] = field(default_factory=dict[str, float | str])
    """Each candidate's time as a share of the default's, or why it has none."""
    confirmed: list[str] = field(default_factory=list[str])
    """The candidates whose times are from the whole model."""

    @property
    def key(self) -> object:
        setting = self.target, self.processor, self.threads, self.precision, self.optimize
        return self.kernel, *setting, *self.sizes


_TYPES: dict[str, Any] = {"threads": int, "sizes": list, "tried": dict, "confirmed": list}


def _entry(record: dict[str, Any]) -> Entry:
    entry = Entry(**record)
    is_sound = all(type(value) is _TYPES.get(name, str) for name, value in record.items())
    if not (is_sound and all(type(size) is int and size >= 0 for size in entry.sizes)):
        raise ValueError("an entry has a value of the wrong kind")
    return entry


def read(path: Path) -> list[Entry]:
    try:
        log = json.loads(path.read_bytes())
        if log["format"] != FORMAT:
            raise ValueError(f"its format is {log['format']}")
        if log["version"] != VERSION:
            message = f"this tuning log has version {log['version']}, and Tenfold reads {VERSION}"
            raise InputError(message, str(path))
        return [_entry(record) for record in log["entries"]]
    except OSError as error:
        raise InputError(f"cannot read the tuning log: {error.strerror}", str(path)) from None
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        notes = [f"{type(error).__name__}: {error}"]
        raise InputError("this is no tuning log, or a damaged one", str(path), notes) from None


def update(path: Path, entries: Iterable[Entry]) -> None:
    """Adds these to the file, in the place of those with the same key."""
    with locked(path.parent):
        merged = {entry.key: entry for entry in (*(read(path) if path.exists() else ()), *entries)}
        log = {"format": FORMAT, "version": VERSION, "entries": [*map(asdict, merged.values())]}
        with replacing(path) as new:
            new.write_text(json.dumps(log, indent=1) + "\n")
