"""Language models, as Python programs use them."""

# pyright: reportPrivateUsage=false

from __future__ import annotations

import copy
import gc
import os
from collections.abc import Iterable, Mapping, Sequence
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from tenfold.compiler.engines import engine_beside, engine_for
from tenfold.compiler.request import (
    Options,
    Request,
    checked_device,
    checked_names,
    checked_threads,
    checked_tuning,
)
from tenfold.errors import InputError, ModelError
from tenfold.generation.chat import Chat, Message, Prompt, check_prompt
from tenfold.generation.companions import Companions
from tenfold.generation.context import Context, locked, read_together
from tenfold.generation.files import DecoderFiles, is_compiled
from tenfold.generation.generation import Generation, Stops
from tenfold.generation.hub import located
from tenfold.generation.program import SEQUENCES, Program
from tenfold.generation.sampling import Hook, Sampler
from tenfold.generation.settings import Settings, checked_stops
from tenfold.generation.tokenizer import TextStream, Tokenizer
from tenfold.runtime.native import Native, open_folder
from tenfold.runtime.stream import Engine
from tenfold.support import stamps
from tenfold.support.options import Precision, check_type, checked_integer

if TYPE_CHECKING:
    from tenfold.ir.dtypes import Array


class Decoder:
    """A language model that reads one sequence of tokens.

    `path` is a model's name on the Hugging Face hub, a folder as that or onnxruntime-genai lays it
    out, an .onnx file in one, or what `tenfold compile` made of one. `context` is the most tokens
    that it holds.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        threads: int | None = None,
        context: int = 2048,
        precision: Precision = "model",
        *,
        target: str = "native",
        device: int | None = None,
        keep_float: Iterable[str] | None = None,
        tuning: str | os.PathLike[str] | None = None,
    ) -> None:
        context, threads = checked_integer("context", context, 1, 2**31), checked_threads(threads)
        kept, device = checked_names("keep_float", keep_float), checked_device(device)
        options = Options(target, {}, "speed", precision, checked_tuning(tuning), kept)
        if is_compiled(path := located(path)):
            if options != Options():
                message = "a compiled folder has its precision, target and schedules already"
                raise InputError(message, str(path))
            files, engine = _open_compiled(path, threads, device)
            batched = _nothing
        else:
            files, plain = DecoderFiles(path), Request(path, options=options)
            with stamps.recording() as sources:
                engine = engine_for(files.request(plain), "c", threads, device)
            gc.collect()  # After a compile, the IR still maps the file of weights.
            batched = partial(engine_beside, engine, sources, files.request(plain, SEQUENCES))
        capacity = min(context, files.longest_context or context)
        self._files, self._context = files, Context(Program(engine, capacity, batched))
        self._text = cache(partial(_text_of, files.files))

    def fork(self) -> Decoder:
        """A decoder with the same tokens so far, the same code and weights, and a cache of its own."""
        other = copy.copy(self)
        other._context = self._context.fork()
        return other

    def feed(self, token_ids: Iterable[int]) -> Array:
        """Reads more tokens, and returns the logits of the one that would follow them."""
        return _feed([self._context], [token_ids])[0]

    def rewind(self, length: int) -> None:
        """Forgets all but the first `length` tokens."""
        self._context.rewind(length)

    def generate(
        self,
        prompt: Prompt,
        max_tokens: int = 100,
        temperature: float = 0,
        *,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | None = None,
        chat: bool = True,
        min_p: float | None = None,
        repetition_penalty: float | None = None,
        presence_penalty: float = 0,
        frequency_penalty: float = 0,
        stop: str | Sequence[str] | None = None,
        on_logits: Hook | None = None,
        tools: Sequence[Message] | None = None,
        variables: Mapping[str, Any] | None = None,
    ) -> Generation:
        """An iterator over the text that follows a prompt, piece by piece.

        The prompt replaces the context. It goes through the model's chat template, which also gets
        the `tools` and the `variables`, unless there is none or `chat` is false. At a temperature
        of 0 the likeliest token is taken. A setting that is None is left to the model's files.
        """
        count = checked_integer("max_tokens", max_tokens, 0, 2**63)
        settings = Settings.of(
            *self._files.settings,
            temperature=temperature,
            top_k=top_k,
            top_p=top_p,
            min_p=min_p,
            repetition_penalty=repetition_penalty,
            presence_penalty=presence_penalty,
            frequency_penalty=frequency_penalty,
        )
        stops = Stops(checked_stops("stop", stop), settings.stop_strings)
        check_prompt(prompt)
        check_type("variables", variables, Mapping | None, "a dict")
        tokenizer, template = self._text()
        if chat and template.has_template:
            tokens = tokenizer.encode(template.rendered(prompt, tools, variables or {}), False)
        elif isinstance(prompt, str) and not tools:
            tokens = tokenizer.encode(prompt, add_special_tokens=True)
        else:
            raise InputError("messages and tools need a chat template; give the prompt as text")
        ends = self._files.end_tokens or {tokenizer.end_token}
        sampler = Sampler(settings, [end for end in ends if end is not None], seed, on_logits)
        tokens, text = self._context.checked(tokens, 0), TextStream(tokenizer, tokens)
        return Generation(self._context, tokens, count, sampler, text, stops)


def feed_many(decoders: Iterable[Decoder], token_ids: Iterable[Iterable[int]]) -> Array:
    """`feed` for each of a decoder's forks, with a row of logits for each.

    Those that get one token take their step together, which reads the weights once.
    """
    for name, value in ("decoders", decoders), ("token_ids", token_ids):
        check_type(name, value, Iterable, "a list")
    listed, lists = list(decoders), list(token_ids)
    for each in listed:
        check_type("each decoder", each, Decoder, "a tenfold.Decoder")
    contexts = [each._context for each in listed]
    if not contexts or len(set(contexts)) != len(contexts) or len(lists) != len(contexts):
        raise InputError("feed_many takes decoders, each once, and a list of tokens for each")
    if len({each.program.vocabulary for each in contexts}) > 1:
        raise InputError("these decoders differ in their vocabularies")
    return np.stack(_feed(contexts, lists))


def _feed(contexts: Sequence[Context], token_ids: Sequence[Iterable[int]]) -> list[Array]:
    with locked(contexts):
        pairs = zip(contexts, token_ids, strict=True)
        return read_together({c: c.tokens + c.checked(new, len(c.tokens)) for c, new in pairs})


def _open_compiled(path: Path, threads: int, device: int | None) -> tuple[DecoderFiles, Native]:
    engine = open_folder(folder := path.absolute(), threads, device)
    declared = engine.signature.declared.stateless
    ranks = [[len(port.shape) for port in side] for side in (declared.inputs, declared.outputs)]
    if ranks != [[2], [1]] or not engine.signature.states:
        raise ModelError("this folder was not compiled from that of a language model", str(path))
    return DecoderFiles(folder, Companions(folder, engine.code.companions)), engine


def _nothing() -> Engine | None:
    """A compiled folder has only the step on one sequence."""


def _text_of(files: Companions) -> tuple[Tokenizer, Chat]:
    tokenizer = Tokenizer(files)
    return tokenizer, Chat(files, tokenizer.named)
