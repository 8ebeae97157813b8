"""Prompts, templates, sampling and streaming, on a tiny model whose tokens are bytes."""

import io
import json
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import tenfold
from tenfold.generation.chat import Chat
from tenfold.generation.companions import Companions
from tenfold.generation.sampling import Sampler
from tenfold.generation.settings import Settings
from tenfold.generation.tokenizer import Tokenizer
from tenfold.tools.main import main
from tests.generation import tiny
from tests.generation.tiny import END, START, write_tokenizer


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tiny.speaking_folder(tmp_path_factory.mktemp("tiny"))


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


def test_threads_that_share_a_decoder_get_their_own_texts(folder):
    decoder, prompts = tenfold.Decoder(folder), ["abc", "x", "hello", "yz"] * 10

    def text(prompt):
        return "".join(decoder.generate(prompt, 20))

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(text, prompts)) == list(map(text, prompts))


def test_texts_that_take_their_steps_together(folder):
    decoder, asked = tenfold.Decoder(folder), [("abc", 6), ("x", 2), ("hello", 4)]
    alone = ["".join(decoder.generate(*each)) for each in asked]
    texts = [decoder.generate(*each) for each in asked]
    steps = [tenfold.step_many(texts) for _ in range(7)]
    assert ["".join(pieces) for pieces in zip(*steps, strict=True)] == alone


@pytest.mark.parametrize(
    ("prompt", "said", "text"),
    [
        ("q", [*"é€".encode(), 261], "é€(261)"),
        ("a\ufffd", list(b" ok"), " ok"),
        ("q", list("ok\ufffd".encode()), "ok\ufffd"),
        ("q", [*b"a", 0xE2, 0x82], "a\ufffd\ufffd"),
        ("q", [*"中".encode(), 0xFF, 260, *b"b"], "中\ufffd(260)b"),
        ("q", [*b"a", START, *b"b"], "ab"),
    ],
)
def test_bytes_in_the_stream(prompt, said, text, tmp_path):
    decoder = tenfold.Decoder(tiny.scripted_folder(tmp_path, [*prompt.encode(), *said]))
    assert "".join(decoder.generate(prompt)) == text


@pytest.mark.parametrize(
    ("options", "config", "text", "reason", "count"),
    [
        ({}, {}, "abab#c", "end", 7),
        ({"max_tokens": 2}, {}, "ab", "length", 2),
        ({"max_tokens": 0}, {}, "", "length", 0),
        ({"stop": "b#"}, {}, "aba", "stop", 5),
        ({"stop": ["cd", "x"]}, {}, "abab#c", "end", 7),
        ({"stop": ["bab", "abab"]}, {}, "", "stop", 4),
        ({"repetition_penalty": 2}, {}, "ab?b#c", "end", 7),
        ({"presence_penalty": 3}, {}, "ab?b#c", "end", 7),
        ({"frequency_penalty": 1.5}, {}, "abab#c", "end", 7),
        ({"on_logits": lambda seen, x: x.put(END, 11 * (len(seen) > 3))}, {}, "aba", "end", 4),
        ({"repetition_penalty": 1}, {"repetition_penalty": 2}, "abab#c", "end", 7),
        ({}, {"repetition_penalty": 2}, "ab?b#c", "end", 7),
        ({}, {"no_repeat_ngram_size": 2}, "aba?#c", "end", 7),
        ({}, {"min_new_tokens": 8}, "abab#c??", "end", 9),
        ({}, {"min_length": 8}, "abab#c?", "end", 8),
        ({}, {"suppress_tokens": [98], "begin_suppress_tokens": [97]}, "??a?#c", "end", 7),
        ({}, {"bad_words_ids": [[98, 35], [END]]}, "abab?c", "end", 7),
        ({}, {"sequence_bias": [[[35, 63], 3.0]]}, "abab#?", "end", 7),
        ({}, {"stop_strings": ["ba"]}, "aba", "stop", 3),
        ({}, {"eos_token_id": [35]}, "abab", "end", 5),
        ({}, {"do_sample": True, "typical_p": 0.5, "num_beams": 1}, "abab#c", "end", 7),
        ({"temperature": 9}, {"do_sample": True, "top_k": 1}, "abab#c", "end", 7),
    ],
)
def test_settings_and_why_a_text_ends(options, config, text, reason, count, tmp_path):
    stale = {"eos_token_id": ord("b"), "repetition_penalty": 9}
    files = {"generation_config": {"eos_token_id": END} | config, "config": stale}
    made = tenfold.Decoder(tiny.scripted_folder(tmp_path, b"qabab#c", **files)).generate(
        "q", **options
    )
    assert ("".join(made), made.reason, len(made.tokens), made.prompt_tokens) == (
        text,
        reason,
        count,
        1,
    )


def test_a_full_context_ends_the_text(tmp_path):
    made = tenfold.Decoder(tiny.scripted_folder(tmp_path, b"qabcdef"), context=3).generate("q")
    assert ("".join(made), made.reason) == ("abc", "context")


@pytest.mark.parametrize(
    ("config", "error"),
    [
        ({"num_beams": 4}, tenfold.UnsupportedError),
        ({"do_sample": True, "typical_p": 0.5}, tenfold.UnsupportedError),
        ({"repetition_penalty": "high"}, tenfold.ModelError),
        ({"bad_words_ids": [[]]}, tenfold.ModelError),
    ],
)
def test_a_setting_that_cannot_be_applied_is_refused(config, error, tmp_path):
    decoder = tenfold.Decoder(tiny.scripted_folder(tmp_path, b"q", generation_config=config))
    with pytest.raises(error, match=rf"generation_config\.json: .*{[*config][-1]}"):
        decoder.generate("q", temperature=1)


PARTS = [{"type": "text", "text": "a"}, {"type": "text", "text": "b"}]


def rendered(template, content="hi", tools=None, **variables):
    files = Companions(
        Path(), {"tokenizer_config.json": json.dumps({"chat_template": template}).encode()}
    )
    return Chat(files, {"eos_token": "<e>"}).rendered(
        [{"role": "user", "content": content}], tools, variables
    )


def test_chat_templates():
    said, tools = "{{ messages[0].content }}", [{"name": "<é>"}]
    assert rendered("{% generation %}a{% endgeneration %}{{ eos_token }}") == "a<e>"
    assert rendered("{{ tools is none }}{{ documents is none }}{{ think }}", think=0) == "TrueTrue0"
    assert rendered("{{ tools | tojson }}", tools=tools) == '[{"name": "<é>"}]'
    named = [
        {"name": "default", "template": "d"},
        {"name": "tool_use", "template": "{{ tools and 1 }}"},
    ]
    assert (rendered(named), rendered(named, tools=tools)) == ("d", "1")
    for plain in said, "{{ '' + messages[0].content }}", "{{ messages[0].content | trim }}":
        assert rendered(plain, PARTS) == "ab"
    assert (
        rendered("{% for p in messages[0].content %}[{{ p.text }}]{% endfor %}", PARTS) == "[a][b]"
    )
    with pytest.raises(tenfold.UnsupportedError, match="takes no tools"):
        rendered(said, tools=tools)
    with pytest.raises(tenfold.UnsupportedError, match="not a part of type 'image_url'"):
        rendered(said, [{"type": "image_url"}])


def test_the_tokenizers_files_override_each_other_as_in_transformers(tmp_path):
    (tmp_path / "special_tokens_map.json").write_text('{"eos_token": "(299)"}')
    write_tokenizer(tmp_path)
    assert Tokenizer(Companions.read(tmp_path)).end_token == 299
    write_tokenizer(tmp_path, added_tokens_decoder={"300": {"content": "<turn>", "special": True}})
    tokenizer = Tokenizer(Companions.read(tmp_path))
    assert (tokenizer.end_token, tokenizer.encode("<turn>a", False)) == (END, [300, 97])


def test_the_command_takes_a_system_prompt_standard_input_and_a_chat(folder, capsys, monkeypatch):
    def printed(*arguments):
        assert main(["generate", str(folder), "--max-tokens", "2", *arguments]) == 0
        return capsys.readouterr().out

    def answer(*tokens):
        return "".join(greedy(folder, list(tokens), 2))

    assert printed("--system", "a", "b") == answer(START, *b"s:a", START, *b"u:b>") + "\n"
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"\xef\xbb\xbfb\r\n")))
    first = answer(START, *b"u:b>")
    assert printed() == first + "\n"
    monkeypatch.setattr(sys, "stdin", stdin := io.StringIO("b\nc\n"))
    stdin.isatty = lambda: True
    second = answer(START, *b"u:b", START, *f"a:{first}".encode(), START, *b"u:c>")
    assert printed() == f"> {first}\n> {second}\n> \n"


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
        Tokenizer(Companions.read(tmp_path))
    with pytest.raises(tenfold.ModelError, match="the chat template failed"):
        rendered("{{ messages.__class__.__mro__ }}")


@pytest.mark.parametrize(
    ("options", "weights"),
    [
        ((1, 0, 1), [1, 4, 2, 3]),
        ((0.5, 0, 1), [1, 16, 4, 9]),
        ((1, 2, 1), [0, 4, 0, 3]),
        ((1, 0, 0.75), [0, 4, 2, 3]),
        ((1, 0, 1, 0.6), [0, 4, 0, 3]),
        ((1e-30, 0, 1), [0, 1, 0, 0]),
    ],
)
def test_the_distribution_of_samples(options, weights):
    sample, logits = Sampler(Settings(*options), (), seed=0), np.log(np.float32([1, 4, 2, 3]))
    counts = Counter(sample(logits.copy(), [0], 1) for _ in range(3000))
    shares = [counts[token] / 3000 for token in range(4)]
    np.testing.assert_allclose(shares, np.divide(weights, sum(weights)), 0.2)
