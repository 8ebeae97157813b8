"""The command that prints what a language model answers, once or in a chat."""

from __future__ import annotations

import sys
from argparse import Namespace
from contextlib import suppress
from importlib import import_module

import tenfold
from tenfold.errors import InputError
from tenfold.generation.chat import Message, Prompt
from tenfold.support.terminal import unescaped

_SETTINGS = (
    *("max_tokens", "temperature", "top_k", "top_p", "min_p", "seed", "stop"),
    *("repetition_penalty", "presence_penalty", "frequency_penalty"),
)


def command(args: Namespace) -> int:
    is_chat = args.prompt is None and sys.stdin.isatty()
    if args.no_chat and (is_chat or args.system is not None):
        raise InputError("--no-chat needs a prompt, and takes no --system")
    text = "" if is_chat else _standard_input() if args.prompt is None else args.prompt
    options = {name: getattr(args, name) for name in ("target", "device", "keep_float", "tuning")}
    decoder = tenfold.Decoder(args.model, args.threads, args.context, args.precision, **options)
    messages = [] if args.system is None else [{"role": "system", "content": args.system}]
    if is_chat:
        _chat(decoder, [*messages], args)
    else:
        _answer(decoder, [*messages, {"role": "user", "content": text}] if messages else text, args)
    return 0


def _standard_input() -> str:
    try:
        text = sys.stdin.buffer.read().decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InputError("the standard input is not UTF-8 text") from None
    if not (text := text.replace("\r\n", "\n").removesuffix("\n")):
        raise InputError("there is no prompt, and the standard input is empty")
    return text


def _chat(decoder: tenfold.Decoder, messages: list[Message], args: Namespace) -> None:
    """It ends with the input. An error, such as a full context, ends only the turn."""
    with suppress(ImportError):
        import_module("readline")  # It lets `input` edit the line.
    while True:
        try:
            question = {"role": "user", "content": input("> ")}
        except EOFError:
            print()
            return
        try:
            answer = _answer(decoder, [*messages, question], args)
            messages += question, {"role": "assistant", "content": answer}
        except InputError as error:
            print(f"error: {error.message}", file=sys.stderr)


def _answer(decoder: tenfold.Decoder, prompt: Prompt, args: Namespace) -> str:
    settings = {name: getattr(args, name) for name in _SETTINGS}
    generation, pieces = decoder.generate(prompt, chat=not args.no_chat, **settings), list[str]()
    pipe = unescaped(sys.stdout)
    try:
        for piece in generation:
            # No escape would keep the meaning of this text, so a program gets it as it is.
            print(piece, end="", file=sys.stdout if pipe.isatty() else pipe, flush=True)
            pieces.append(piece)
    finally:
        print()
    if option := {"length": "--max-tokens", "context": "--context"}.get(generation.reason or ""):
        count = len(generation.tokens)
        print(f"note: the text was cut after {count} tokens; see {option}", file=sys.stderr)
    return "".join(pieces)
