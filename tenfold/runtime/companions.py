"""The tokenizer and the configuration that lie beside a language model."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

from tenfold.errors import ModelError

_NAMES = (
    *("genai_config.json", "config.json", "generation_config.json"),
    *("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json"),
    *("chat_template.jinja", "chat_template.json"),
)


@dataclass(frozen=True)
class Companions:
    """They are read along with the model, since the folder may later hold another one."""

    folder: Path
    contents: Mapping[str, bytes]

    @staticmethod
    def read(folder: Path) -> Companions:
        try:
            return Companions(folder, read_companions(folder.joinpath))
        except OSError as error:
            raise ModelError(f"cannot read the file: {error.strerror}", error.filename) from None

    def text(self, name: str) -> str:
        try:
            return self.contents[name].decode("utf-8-sig").replace("\r\n", "\n")
        except KeyError:
            raise ModelError("there is no such file", str(self.folder / name)) from None
        except UnicodeDecodeError:
            raise ModelError("this is not UTF-8 text", str(self.folder / name)) from None

    def json(self, name: str) -> dict[str, Any]:
        """A file that does not exist is empty."""
        try:
            content: object = json.loads(self.text(name)) if name in self.contents else {}
        except ValueError as error:
            raise ModelError(f"this is not valid JSON: {error}", str(self.folder / name)) from None
        if not isinstance(content, dict):
            raise ModelError("this JSON must be an object", str(self.folder / name))
        return cast(dict[str, Any], content)


def read_companions(path_of: Callable[[str], Path]) -> dict[str, bytes]:
    """The contents of those that exist."""
    return {name: path_of(name).read_bytes() for name in _NAMES if os.path.lexists(path_of(name))}
