"""Renders a conversation with a model's chat template, in the setting that transformers gives it."""

from __future__ import annotations

import json
import time
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, NoReturn, TypeAlias, cast

from tenfold.errors import InputError, ModelError, UnsupportedError
from tenfold.generation.companions import Companions, library

Message: TypeAlias = Mapping[str, Any]
Prompt: TypeAlias = str | Sequence[Message]
"""What the user says, or a conversation: messages with a `role` and a `content`."""


def check_prompt(prompt: object) -> None:
    match prompt:
        case str():
            return
        case Sequence() if prompt and all(map(_is_message, prompt)):  # pyright: ignore[reportUnknownArgumentType]
            return
        case _:
            raise InputError("a prompt is text, or a list of dicts with a role and a content")


def _is_message(message: object) -> bool:
    if not (isinstance(message, Mapping) and "role" in message):
        return False
    return "content" in message or "tool_calls" in message


class Chat:
    def __init__(self, files: Companions, named_tokens: Mapping[str, str]) -> None:
        self._place, self._named_tokens = str(files.folder), named_tokens
        self._templates = _templates(files)
        self.has_template = bool(self._templates)

    def rendered(
        self, prompt: Prompt, tools: Sequence[Message] | None, variables: Mapping[str, Any]
    ) -> str:
        messages = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
        name = "tool_use" if tools is not None and "tool_use" in self._templates else "default"
        if name not in self._templates:
            raise ModelError("none of the chat templates is named default", self._place)
        template = self._templates[name]
        given = {"tools": tools, "documents": None, "add_generation_prompt": True}
        given = {**self._named_tokens, **given, **variables}
        flat = [_with_text(message) for message in messages]
        text = self._render(template, {**given, "messages": flat})
        if tools and text == self._render(template, {**given, "messages": flat, "tools": None}):
            raise UnsupportedError("this model's chat template takes no tools", self._place)
        if flat == list(messages):
            return text
        # A template that knows lists of parts joins them in its own way. Others fail on a list,
        # leave it out, or print it as Python would.
        try:
            own = self._render(template, {**given, "messages": messages})
        except ModelError:
            return text
        contents: list[Any] = [message.get("content") for message in messages]
        lists = [content for content in contents if not isinstance(content, str | None)]
        is_whole = all(part["text"].strip() in own for parts in lists for part in parts)
        return own if is_whole and not any(str(parts) in own for parts in lists) else text

    def _render(self, template: str, variables: Mapping[str, Any]) -> str:
        try:
            return _compiled(template).render(variables)
        except (InputError, UnsupportedError):
            raise
        except Exception as error:  # A template is a program, and may raise anything.
            raise ModelError(f"the chat template failed: {error}", self._place) from None


def _with_text(message: Message) -> Message:
    """The message with its parts joined."""
    if isinstance(content := message.get("content"), str | None):
        return message
    texts: list[str] = []
    for part in cast(Sequence[Any], content) if isinstance(content, Sequence) else [content]:
        match part:
            case {"type": "text", "text": str(text)}:
                texts.append(text)
            case {"type": kind} if kind != "text":  # pyright: ignore[reportUnknownVariableType]
                raise UnsupportedError(f"a decoder reads only text, not a part of type {kind!r}")
            case _:
                raise InputError("a content is text, or a list of dicts with a type and a text")
    return {**message, "content": "".join(texts)}


def _templates(files: Companions) -> dict[str, str]:
    """By their names."""
    if "chat_template.jinja" in files.contents:
        return {"default": files.text("chat_template.jinja")}
    for name in "tokenizer_config.json", "chat_template.json":
        found: Any = files.json(name).get("chat_template")
        if not found:
            continue
        try:
            if isinstance(found, list):
                return {each["name"]: each["template"] for each in cast(list[Any], found)}
            return {"default": found} if isinstance(found, str) else dict(found)
        except (KeyError, TypeError, ValueError):
            raise ModelError("chat_template is not a template", files.place(name)) from None
    return {}


def _refuse(message: str) -> NoReturn:
    raise InputError(f"the chat template refuses these messages: {message}")


def _to_json(value: object, ensure_ascii: bool = False, indent: Any = None, **more: Any) -> str:
    """Jinja's own filter escapes HTML."""
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, **more)


@cache
def _compiled(template: str) -> Any:
    class Generation(library("jinja2.ext", "text").Extension):
        """`{% generation %}` marks the assistant's text for training, and renders as its body."""

        tags = frozenset({"generation"})

        def parse(self, parser: Any) -> Any:
            next(parser.stream)
            body = parser.parse_statements(["name:endgeneration"], drop_needle=True)
            return library("jinja2.nodes", "text").Scope(body)

    environment = library("jinja2.sandbox", "text").ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[Generation, "jinja2.ext.loopcontrols"]
    )
    environment.filters["tojson"] = _to_json
    environment.globals.update(raise_exception=_refuse, strftime_now=time.strftime)
    return environment.from_string(template)
