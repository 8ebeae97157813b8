"""Language models, as Python programs use them."""

from __future__ import annotations

import gc
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from tenfold.compiler.engines import engine_for
from tenfold.compiler.request import Options, Request, checked_device, checked_threads
from tenfold.errors import InputError, ModelError
from tenfold.generation.context import Context
from tenfold.generation.files import Companions, DecoderFiles, is_compiled
from tenfold.generation.sampling import Sampler
from tenfold.generation.text import Prompt, Text
from tenfold.runtime.native import open_folder
from tenfold.support.options import Precision, checked_integer

if TYPE_CHECKING:
    from tenfold.ir.dtypes import Array


class Decoder:
    """A language model that reads one sequence of tokens.

    `path` is a folder as onnxruntime-genai or Hugging Face lay it out, an .onnx file in one, or
    what `tenfold compile` made of one. `context` is the most tokens that it holds.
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
    ) -> None:
        context, threads = checked_integer("context", context, 1, 2**31), checked_threads(threads)
        if is_compiled(path):
            if (precision, target) != ("model", "native"):
                raise InputError(
                    "a compiled folder has its precision and target already", str(path)
                )
            engine = open_folder(folder := Path(path).absolute(), threads, checked_device(device))
            files = DecoderFiles(folder, Companions(folder, engine.code.companions))
            declared = engine.signature.declared.stateless
            ranks = [
                [len(port.shape) for port in side] for side in (declared.inputs, declared.outputs)
            ]
            if ranks != [[2], [1]] or not engine.signature.states:
                raise ModelError(
                    "this folder was not compiled from that of a language model", str(path)
                )
        else:
            files = DecoderFiles(path)
            request = files.request(Request(path, options=Options(target, precision=precision)))
            engine = engine_for(request, "c", threads, checked_device(device))
            gc.collect()  # After a compile, the IR still maps the file of weights.
        self._files = files
        self._context = Context(engine, min(context, files.longest_context or context))

    def feed(self, token_ids: Iterable[int]) -> Array:
        """Reads more tokens, and returns the logits of the one that would follow them."""
        return self._context.feed(token_ids)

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
        top_p: float = 1,
        seed: int | None = None,
        chat: bool = True,
    ) -> Iterator[str]:
        """Yields the text that follows a prompt, piece by piece, up to the end token.

        The prompt replaces the context. It goes through the model's chat template, unless there is
        none or `chat` is false. At a temperature of 0 the likeliest token is taken.
        """
        count = checked_integer("max_tokens", max_tokens, 0, 2**63)
        sample = Sampler(temperature, top_k, top_p, seed)
        _check_prompt(prompt)
        return self._continuation(self._text.encode(prompt, chat), count, sample)

    @cached_property
    def _text(self) -> Text:
        return Text(self._files.files)

    def _continuation(self, prompt: list[int], count: int, sample: Sampler) -> Iterator[str]:
        ends = {*self._files.end_tokens, self._text.end_token}
        text_of, logits = self._text.streamer(prompt), self._context.restart(prompt)
        tokens = list(prompt)
        for left in reversed(range(count)):
            if (token := sample(logits)) in ends:
                return
            if text := text_of(token):
                yield text
            if left:
                # The caller may have used the context meanwhile, for another text too.
                is_ours = self._context.tokens == tokens
                tokens.append(token)
                logits = self._context.feed([token]) if is_ours else self._context.restart(tokens)


def _check_prompt(prompt: object) -> None:
    match prompt:
        case str():
            return
        case Sequence() if prompt and all(map(_is_message, prompt)):  # pyright: ignore[reportUnknownArgumentType]
            return
        case _:
            raise InputError("a prompt is text, or a list of dicts with a role and a content")


def _is_message(message: object) -> bool:
    return isinstance(message, Mapping) and "role" in message and "content" in message
