"""Turns a prompt into tokens and tokens into text, with the libraries of the extra `text`."""

from __future__ import annotations

import json
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from importlib import import_module
from typing import Any, NoReturn, TypeAlias, cast

from tenfold.errors import InputError, ModelError, UnsupportedError
from tenfold.generation.files import Companions

Prompt: TypeAlias = str | Sequence[Mapping[str, Any]]
"""What the user says, or a conversation: messages with a `role` and a `content`."""


def _library(name: str) -> Any:
    try:
        return import_module(name)
    except ImportError:
        message = f"generating text needs the package {name.partition('.')[0]}"
        raise UnsupportedError(message, notes=["pip install 'tenfold[text]'"]) from None


class Text:
    """The tokenizer and the chat template in a decoder's folder."""

    def __init__(self, files: Companions) -> None:
        self._folder, self._library = files.folder, _library("tokenizers")
        source, file = files.text("tokenizer.json"), files.folder / "tokenizer.json"
        try:
            tokenizer = self._library.Tokenizer.from_str(source)
        except Exception as error:  # The library raises no narrower class.
            raise ModelError(f"this is not a tokenizer: {error}", str(file)) from None
        # transformers requires a tokenizers before 1.0, so users have either interface.
        self._is_old = not hasattr(tokenizer, "compile")
        if self._is_old:
            tokenizer.no_padding()
            tokenizer.no_truncation()
        else:
            tokenizer.padding = tokenizer.truncation = None
        self._tokenizer = tokenizer if self._is_old else tokenizer.compile()
        config = files.json("special_tokens_map.json") | files.json("tokenizer_config.json")
        self._special: dict[str, str] = {
            role: cast(dict[str, str], token).get("content", "")
            if isinstance(token, dict)
            else token
            for role, token in config.items()
            if role.endswith("_token") and isinstance(token, str | dict)
        }
        self._template = _template(files, config)
        self.end_token: int | None = self._tokenizer.token_to_id(self._special.get("eos_token", ""))

    def encode(self, prompt: Prompt, chat: bool) -> list[int]:
        if isinstance(prompt, str) and not (chat and self._template):
            return self._tokens(prompt, add_special_tokens=True)
        if not (chat and self._template):
            raise InputError("messages need a chat template; give the prompt as text")
        messages = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
        return self._tokens(self._rendered(self._template, messages), add_special_tokens=False)

    def _tokens(self, text: str, add_special_tokens: bool) -> list[int]:
        try:
            text.encode()
        except UnicodeEncodeError:
            raise InputError("the prompt is not valid Unicode") from None
        return list(self._tokenizer.encode(text, add_special_tokens=add_special_tokens).ids)

    def _rendered(self, template: str, messages: Prompt) -> str:
        """Templates are written for these settings and functions, which transformers has."""

        def refuse(message: str) -> NoReturn:
            raise InputError(f"the chat template refuses these messages: {message}")

        environment = _library("jinja2.sandbox").ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        environment.filters["tojson"] = partial(json.dumps, ensure_ascii=False)
        environment.globals.update(
            self._special, raise_exception=refuse, strftime_now=time.strftime
        )
        try:
            compiled = environment.from_string(template)
            return compiled.render(messages=messages, add_generation_prompt=True)
        except (_library("jinja2").TemplateError, TypeError) as error:
            raise ModelError(f"the chat template failed: {error}", str(self._folder)) from None

    def streamer(self, before: Sequence[int]) -> Callable[[int], str | None]:
        """A function that takes each further token, and returns the text that it completes."""
        if self._is_old:
            stream = self._library.decoders.DecodeStream(list(before), skip_special_tokens=True)
            return partial(stream.step, self._tokenizer)
        return self._tokenizer.decode_stream(ids=list(before), skip_special_tokens=True).step


def _template(files: Companions, config: Mapping[str, Any]) -> str | None:
    if "chat_template.jinja" in files.contents:
        return files.text("chat_template.jinja")
    found = files.json("chat_template.json").get("chat_template", config.get("chat_template"))
    if isinstance(found, list):
        named = cast(list[dict[str, str]], found)
        return next((each["template"] for each in named if each["name"] == "default"), None)
    return found
