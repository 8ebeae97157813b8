"""Finds the sentences that are closest in meaning to a query, with all-MiniLM-L6-v2.

pip install ".[examples]"
python examples/sentence_search.py "what should I cook tonight?" [sentences.txt]
"""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import tokenizers
from huggingface_hub import hf_hub_download

import tenfold

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
BATCH = 32
LONGEST = 256
SENTENCES = [
    "The train to the coast leaves at a quarter past nine.",
    "Simmer the lentils with garlic and serve them over rice.",
    "A compiler turns a program into instructions for a processor.",
    "Heavy rain is expected in the hills by evening.",
    "The goalkeeper saved two penalties in the final.",
    "Interest rates were left unchanged this month.",
]


def batch_encoder(path: str) -> Callable[[list[str]], list[tokenizers.Encoding]]:
    """Turns texts into tokens, padded to one length."""
    tokenizer = tokenizers.Tokenizer.from_file(path)
    if tokenizers.__version__.startswith("0."):  # The transformers package still needs these.
        tokenizer.enable_padding()
        tokenizer.enable_truncation(LONGEST)
        return tokenizer.encode_batch
    padding, truncation = tokenizers.Padding(), tokenizers.Truncation(LONGEST)
    return partial(tokenizer.compile().encode_batch, padding=padding, truncation=truncation)


def embed(model: tenfold.Model, encodings: list[tokenizers.Encoding]) -> np.ndarray:
    """The mean of each text's token vectors, at unit length. Any batch and length will do."""
    mask = np.array([encoding.attention_mask for encoding in encodings])
    feeds = {
        "input_ids": np.array([encoding.ids for encoding in encodings]),
        "attention_mask": mask,
        "token_type_ids": np.zeros_like(mask),
    }
    (tokens,) = model.run(None, feeds)
    total = (tokens * mask[..., None]).sum(axis=1)
    return total / np.linalg.norm(total, axis=1, keepdims=True)


def main() -> None:
    parser = argparse.ArgumentParser(description="Sentence search with all-MiniLM-L6-v2.")
    parser.add_argument("query")
    parser.add_argument("file", nargs="?", type=Path, help="a sentence on each line")
    args = parser.parse_args()
    sentences = args.file.read_text("utf-8").splitlines() if args.file else SENTENCES

    encode = batch_encoder(hf_hub_download(REPOSITORY, "tokenizer.json"))
    model = tenfold.compile(hf_hub_download(REPOSITORY, "onnx/model.onnx"))

    texts = [args.query, *sentences]
    batches = (texts[start : start + BATCH] for start in range(0, len(texts), BATCH))
    vectors = np.concatenate([embed(model, encode(batch)) for batch in batches])
    scores = vectors[1:] @ vectors[0]
    for best in np.argsort(-scores)[:3]:
        print(f"{scores[best]:5.2f}  {sentences[best]}")


if __name__ == "__main__":
    main()
