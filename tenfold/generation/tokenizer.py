"""Turns text into tokens and tokens into text, as transformers does with the same files."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, cast

from tenfold.errors import InputError, ModelError, UnsupportedError
from tenfold.generation.companions import Companions, library

_FILE, _CONFIG = "tokenizer.json", "tokenizer_config.json"
_FLAGS = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized", "special"], False)
_LISTS = "additional_special_tokens", "extra_special_tokens"
_SPACED = " .", " ?", " !", " ,", " ' ", " n't", " 'm", " 's", " 've", " 're"
"""What loses its spaces under `clean_up_tokenization_spaces`."""
_REPLACEMENT = "\N{REPLACEMENT CHARACTER}"


class Tokenizer:
    def __init__(self, files: Companions) -> None:
        tokenizers, config = library("tokenizers", "text"), files.json(_CONFIG)
        if "added_tokens_decoder" not in config:  # transformers reads the older files only then.
            config |= {k: v for k, v in files.json("special_tokens_map.json").items() if v}
            older = files.json("added_tokens.json").items()
            added = {number: {"content": text, "normalized": True} for text, number in older}
            config["older_tokens"] = added
        if config.get("split_special_tokens"):
            raise UnsupportedError("split_special_tokens is not supported", files.place(_CONFIG))
        files.text(_FILE)
        source = files.json(_FILE)
        try:
            self.named = _named_tokens(config)
            """The special tokens by their roles, such as `eos_token`."""
            source["added_tokens"] = _added_tokens(source, config, self.named.values())
            tokenizer = tokenizers.Tokenizer.from_str(
                json.dumps(source | {"padding": None, "truncation": None})
            )
        except Exception as error:  # The library raises no narrower class.
            raise ModelError(f"this is not a tokenizer: {error}", files.place(_FILE)) from None
        # transformers requires a tokenizers before 1.0, so users have either interface.
        self._tokenizer = tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer
        self.end_token: int | None = self._tokenizer.token_to_id(self.named.get("eos_token", ""))
        is_bpe = "merges" in source["model"]
        self.spaced = _SPACED if config.get("clean_up_tokenization_spaces") and not is_bpe else ()

    def encode(self, text: str, add_special_tokens: bool) -> list[int]:
        try:
            text.encode()
        except UnicodeEncodeError:
            raise InputError("the prompt is not valid Unicode") from None
        return list(self._tokenizer.encode(text, add_special_tokens=add_special_tokens).ids)

    def decode(self, tokens: list[int]) -> str:
        return self._tokenizer.decode(tokens, skip_special_tokens=True)


def _content(token: object) -> object:
    return cast(dict[str, Any], token).get("content") if isinstance(token, dict) else token


def _named_tokens(config: Mapping[str, Any]) -> dict[str, str]:
    roles = {role: token for role, token in config.items() if role.endswith("_token")}
    if isinstance(config.get("extra_special_tokens"), dict):
        roles |= config["extra_special_tokens"]
    contents = {role: _content(token) for role, token in roles.items()}
    return {role: text for role, text in contents.items() if isinstance(text, str)}


def _added_tokens(
    source: Mapping[str, Any], config: Mapping[str, Any], named: Iterable[str]
) -> list[dict[str, Any]]:
    """Those of tokenizer.json, as the configuration extends and overrides them."""
    vocabulary = source["model"]["vocab"]
    if isinstance(vocabulary, list):
        vocabulary = {text: n for n, (text, _) in enumerate(cast(list[Any], vocabulary))}
    added = {token["content"]: token for token in source.get("added_tokens") or ()}

    def add(token: Mapping[str, Any]) -> None:
        if (text := token["content"]) not in added:
            following = max([len(vocabulary), *(each["id"] + 1 for each in added.values())])
            added[text] = {"id": vocabulary.get(text, following), "content": text, **_FLAGS}
        added[text] |= {flag: token[flag] for flag in _FLAGS if flag in token}

    older = {n: t for n, t in config.get("older_tokens", {}).items() if t["content"] not in added}
    declared: Mapping[Any, Any] = config.get("added_tokens_decoder") or older
    for number in sorted(declared, key=int):
        add(declared[number])
    lists = [cast(list[Any], config[k]) for k in _LISTS if isinstance(config.get(k), list)]
    for text in filter(None, [*named, *(_content(token) for each in lists for token in each)]):
        add({"content": text, "special": True})
    return list(added.values())


def before_prefix(text: str, words: Iterable[str]) -> int:
    """The length of `text` without its longest end that could still grow into one of the words."""
    lengths = (n for word in words for n in range(1, len(word)) if text.endswith(word[:n]))
    return len(text) - max(lengths, default=0)


class TextStream:
    """Decodes token by token. A token's text depends on the one before it, and may need those after it."""

    def __init__(self, tokenizer: Tokenizer, before: Sequence[int]) -> None:
        self._tokenizer, self._before = tokenizer, list(before)
        self._text_before = tokenizer.decode(self._before)
        self._waiting: list[int] = []
        self._unspaced = ""

    def add(self, token: int) -> str:
        """The text that this token completes."""
        self._waiting.append(token)
        text = self._text()
        if not text or text.endswith(_REPLACEMENT):  # It may be the start of a character.
            return ""
        self._before, self._waiting = self._waiting, []
        self._text_before = self._tokenizer.decode(self._before)
        text = self._cleaned(text)
        length = before_prefix(text, self._tokenizer.spaced)
        self._unspaced = text[length:]
        return text[:length]

    def rest(self) -> str:
        """The text that waits, once no token follows."""
        return self._cleaned(self._text())

    def _text(self) -> str:
        whole = self._tokenizer.decode(self._before + self._waiting)
        if whole.startswith(self._text_before):
            return whole[len(self._text_before) :]
        # A stray byte spoils the bytes before it too, but their text is out already.
        return self._tokenizer.decode(self._waiting)

    def _cleaned(self, text: str) -> str:
        text = self._unspaced + text
        for word in self._tokenizer.spaced:
            text = text.replace(word, word.strip())
        return text
