"""Language models, as Python programs use them."""

from __future__ import annotations

import gc
import os
from collections.abc import Iterable
from typing import TYPE_CHECKING

from tenfold.compiler.engines import Variants, engine_for
from tenfold.compiler.request import Request, checked_threads
from tenfold.errors import UnsupportedError
from tenfold.runtime.context import Context
from tenfold.runtime.decoder_files import DecoderFiles
from tenfold.support.options import Precision, checked_integer

if TYPE_CHECKING:
    from tenfold.ir.dtypes import Array


class Decoder:
    """A language model that reads one sequence of tokens.

    `path` is a folder as onnxruntime-genai or Hugging Face lay it out, or an .onnx file in one.
    `context` is the most tokens that it holds.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        threads: int | None = None,
        context: int = 2048,
        precision: Precision = "model",
    ) -> None:
        context, threads = checked_integer("context", context, 1, 2**31), checked_threads(threads)
        self._files = files = DecoderFiles(path)
        request = Request(
            files.graph, {}, {}, "native", "speed", (), precision=precision, decoder=files.ports
        )
        if isinstance(engine := engine_for(request, "c", threads), Variants):
            message = "the values of this decoder's inputs decide its ranks or scales"
            raise UnsupportedError(message, str(files.graph))
        gc.collect()  # After a compile, the IR still maps the file of weights.
        self._context = Context(engine, min(context, files.longest_context or context))

    def feed(self, token_ids: Iterable[int]) -> Array:
        """Reads more tokens, and returns the logits of the one that would follow them."""
        return self._context.feed(token_ids)

    def rewind(self, length: int) -> None:
        """Forgets all but the first `length` tokens."""
        self._context.rewind(length)
