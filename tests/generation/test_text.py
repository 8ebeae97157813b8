"""Prompts, templates, sampling and streaming, on a tiny model whose tokens are bytes."""

import json
from collections import Counter

import numpy as np
import pytest

import tenfold
from tenfold.generation.files import Companions
from tenfold.generation.sampling import Sampler
from tenfold.generation.text import Text
from tenfold.tools.main import main
from tests.generation import tiny

TEMPLATE = "{% for m in messages %}{{ bos_token }}{{ m.role[0] }}:{{ m.content }}{% endfor %}>"
END, START = 256, 257


def write_tokenizer(folder, **config):
    """A token's number is its byte. Those that follow the two special ones say their numbers."""
    special = {"<e>": END, "<s>": START}
    vocabulary = {f"<0x{n:02X}>": n for n in range(256)} | special
    vocabulary |= {f"({n})": n for n in range(258, tiny.VOCABULARY)}
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    tokenizer = {
        "version": "1.0",
        **dict.fromkeys(["truncation", "padding", "normalizer", "pre_tokenizer", "post_processor"]),
        "added_tokens": [
            {"id": n, "content": s, "special": True, **flags} for s, n in special.items()
        ],
        "decoder": {"type": "Sequence", "decoders": [{"type": "ByteFallback"}, {"type": "Fuse"}]},
        "model": {"type": "BPE", "vocab": vocabulary, "merges": [], "byte_fallback": True},
    }
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    config = {"eos_token": "<e>", "bos_token": {"content": "<s>"}, **config}
    (folder / "tokenizer_config.json").write_text(json.dumps(config), "utf-8-sig")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """The model says only the tokens that are numbers."""
    model = tiny.decoder(favourites=range(258, tiny.VOCABULARY))
    write_tokenizer(
        folder := tiny.hugging_face_folder(tmp_path_factory.mktemp("tiny"), model),
        chat_template=TEMPLATE,
    )
    return folder


def greedy(folder, tokens, count):
    for _ in range(count):
        tokens = [*tokens, int(tiny.logits_of(folder / "onnx/model.onnx", tokens)[-1].argmax())]
    return [f"({token})" for token in tokens[-count:]]


def test_greedy_text_is_onnxruntimes_whatever_came_before(folder):
    decoder = tenfold.Decoder(folder)
    for prompt in "hé", "héllo", "hé", "x":
        expected = greedy(folder, [START, *f"u:{prompt}>".encode()], 5)
        assert list(decoder.generate(prompt, 5)) == expected
    assert list(decoder.generate("hé", 4, chat=False)) == greedy(folder, list("hé".encode()), 4)
    messages = [{"role": "system", "content": "a"}, {"role": "user", "content": "b"}]
    assert list(decoder.generate(messages, 3)) == greedy(
        folder, [START, *b"s:a", START, *b"u:b>"], 3
    )


def test_two_texts_may_be_generated_in_turns(folder):
    decoder = tenfold.Decoder(folder)
    alone = [list(decoder.generate(prompt, 5)) for prompt in ("abc", "x")]
    turns = zip(decoder.generate("abc", 5), decoder.generate("x", 5), strict=True)
    assert list(turns) == list(zip(*alone, strict=True))


def test_the_end_token_ends_it(folder):
    pieces = list(tenfold.Decoder(folder).generate("hi", 6))
    config = folder / "generation_config.json"
    config.write_text(json.dumps({"eos_token_id": [END, int(pieces[-1].strip("()"))]}))
    decoder = tenfold.Decoder(folder)
    config.unlink()
    assert list(decoder.generate("hi", 50)) == pieces[: pieces.index(pieces[-1])]


def test_a_decoder_keeps_the_tokenizer_that_it_was_opened_with(folder, tmp_path):
    expected = list(tenfold.Decoder(folder).generate("hi", 4))
    assert main(["compile", str(folder), "-o", str(tmp_path)]) == 0
    decoder = tenfold.Decoder(tmp_path)
    for file in tmp_path.iterdir():
        file.write_text("{}")
    assert list(decoder.generate("hi", 4)) == expected


def test_the_command_repeats_with_a_seed(folder, capsys):
    def text(seed):
        options = ["--max-tokens", "20", "--temperature", "2", "--top-k", "30", "--seed", seed]
        assert main(["generate", str(folder), "hi", *options]) == 0
        return capsys.readouterr().out

    assert text("1") == text("1") != text("2")


def test_a_character_waits_for_its_last_byte(folder):
    step = Text(Companions.read(folder)).streamer([260])
    assert "".join(filter(None, map(step, [*"é€".encode(), 261]))) == "é€(261)"


def test_errors_leave_the_context_whole(folder, tmp_path):
    decoder, fresh = tenfold.Decoder(folder, context=12), tenfold.Decoder(folder)
    decoder.feed([1, 2, 3])
    for arguments, message in [
        (["x" * 20], "context is full"),
        ([["text"]], "a role and a content"),
        (["\ud800"], "not valid Unicode"),
        (["x", 5, -1], "temperature"),
    ]:
        with pytest.raises(tenfold.InputError, match=message):
            list(decoder.generate(*arguments))
    tiny.assert_close(decoder.feed([4]), fresh.feed([1, 2, 3, 4]))
    with pytest.raises(tenfold.ModelError, match=r"tokenizer\.json: there is no such file"):
        Text(Companions.read(tmp_path))
    write_tokenizer(tmp_path, chat_template="{{ messages.__class__.__mro__ }}")
    with pytest.raises(tenfold.ModelError, match="the chat template failed"):
        Text(Companions.read(tmp_path)).encode("x", chat=True)


@pytest.mark.parametrize(
    ("options", "weights"),
    [
        ((1, None, 1), [1, 4, 2, 3]),
        ((0.5, None, 1), [1, 16, 4, 9]),
        ((1, 2, 1), [0, 4, 0, 3]),
        ((1, None, 0.75), [0, 4, 2, 3]),
        ((1e-30, None, 1), [0, 1, 0, 0]),
    ],
)
def test_the_distribution_of_samples(options, weights):
    sample, logits = Sampler(*options, seed=0), np.log(np.float32([1, 4, 2, 3]))
    counts = Counter(sample(logits) for _ in range(3000))
    shares = [counts[token] / 3000 for token in range(4)]
    np.testing.assert_allclose(shares, np.divide(weights, sum(weights)), 0.2)
