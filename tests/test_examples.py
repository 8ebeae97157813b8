"""Every example runs, and gives what it promises."""

import runpy
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import numpy as np
import pytest

import tenfold
from tenfold.tools.main import main
from tests.backend.folders import STRICT, Toolchain, call, need
from tests.generation import tiny

EXAMPLES = Path(__file__).parents[1] / "examples"


def run_example(name, *arguments, folder):
    command = [sys.executable, EXAMPLES / f"{name}.py", *arguments]
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_each_example_has_a_test():
    assert [
        path.name for path in EXAMPLES.glob("*.py") if f"test_{path.stem}" not in globals()
    ] == []


@pytest.mark.slow
def test_demo(tmp_path):
    assert run_example("demo", folder=tmp_path).count("of the largest output") == 2


@pytest.mark.slow
def test_sentence_search(tmp_path):
    for package in "huggingface_hub", "tokenizers":
        pytest.importorskip(package, reason="needs the extra 'examples'")
    # Two batches, with a text that is longer than the model takes.
    lines = ["The train is late."] * 40 + ["rain " * 600, "Simmer the lentils with garlic."]
    (tmp_path / "lines.txt").write_text("\n".join(lines))
    output = run_example("sentence_search", "what should I cook?", "lines.txt", folder=tmp_path)
    assert output.splitlines()[0].endswith(lines[-1])


@pytest.mark.slow
def test_sample_picture(tmp_path):
    pytest.importorskip("diffusers", reason="needs the extra 'diffusion'")
    from PIL import Image

    run_example("sample_picture", "picture.png", "--steps", "10", folder=tmp_path)
    pixels = np.asarray(Image.open(tmp_path / "picture.png"), float)[::8, ::8]
    # In a picture, unlike in noise, neighbours are alike.
    assert pixels.shape == (32, 32, 3) and pixels.std() > 10
    assert np.corrcoef(pixels[1:].ravel(), pixels[:-1].ravel())[0, 1] > 0.7


@pytest.mark.slow
def test_transcribe(tmp_path):
    pytest.importorskip("huggingface_hub", reason="needs the extra 'examples'")
    need("espeak-ng")
    sentence = "Hello, my name is John and I live in London."
    call("espeak-ng", "-v", "en-us", "-s", "140", "-w", tmp_path / "speech.wav", sentence)
    assert run_example("transcribe", "speech.wav", folder=tmp_path) == sentence + "\n"


@pytest.mark.slow
def test_generating_in_c(tmp_path):
    source, folder = tiny.hugging_face_folder(tmp_path / "source"), tmp_path / "model"
    assert main(["compile", str(source), "-o", str(folder)]) == 0
    Toolchain().make(folder)
    call("cc", *STRICT.split(), "-I.", EXAMPLES / "generate.c", "libmodel.a", "-lm", cwd=folder)
    tokens = [5, 6, 7]
    printed = call("./a.out", "model.weights", 6, *tokens, cwd=folder)
    for _ in range(6):
        tokens.append(int(tiny.logits_of(tiny.decoder(), tokens)[-1].argmax()))
    assert list(map(int, printed.split())) == tokens[3:]


@pytest.mark.slow
def test_the_web_page(tmp_path):
    need("chromium", "make")
    folder = shutil.copytree(
        EXAMPLES / "web", tmp_path / "web", ignore=shutil.ignore_patterns("out")
    )
    call("make", f"CC={sys.executable} -m ziglang cc", cwd=folder)
    with HTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder)
    ) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        flags = "--headless", "--no-sandbox", "--virtual-time-budget=60000", "--dump-dom"
        address = f"http://127.0.0.1:{server.server_port}/"
        page = call("chromium", *flags, f"--user-data-dir={tmp_path}/profile", address)
        server.shutdown()
    # The pixels just inside the rectangle's border, and those just outside.
    assert f"{202 * 102 - 198 * 98} pixels lie on an edge" in page


def test_serve(tmp_path):
    openai, serving = pytest.importorskip("openai"), pytest.importorskip("werkzeug.serving")
    folder = tiny.speaking_folder(tmp_path)
    decoder, prompts = tenfold.Decoder(folder), ["a", "bcd", "hé", "0123456"]
    alone = ["".join(decoder.fork().generate(prompt, 12)) for prompt in prompts]
    app = runpy.run_path(EXAMPLES / "serve.py")["application"](decoder, "tiny")
    server = serving.make_server("127.0.0.1", 0, app, threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    client = openai.OpenAI(
        base_url=f"http://127.0.0.1:{server.port}/v1",
        api_key="none",
        http_client=openai.DefaultHttpxClient(trust_env=False),
    )

    def ask(prompt, **options):
        messages = [{"role": "user", "content": [{"type": "text", "text": prompt}]}]
        options = {"temperature": 0, "max_tokens": 12} | options
        return client.chat.completions.create(model="tiny", messages=messages, **options)

    try:
        with ThreadPoolExecutor(4) as threads:
            answers = list(threads.map(ask, prompts))
        assert [each.choices[0].message.content for each in answers] == alone
        assert (answers[0].choices[0].finish_reason, answers[0].usage.total_tokens) == (
            "length",
            17,
        )
        *chunks, last = ask("a", stream=True, stop=[alone[0][10:15]])
        assert (
            "".join(c.choices[0].delta.content for c in chunks)
            == alone[0].split(alone[0][10:15])[0]
        )
        assert last.choices[0].finish_reason == "stop"
        for options, message in ({"top_p": 7}, "top_p must be"), ({"n": 2}, "does not take n"):
            with pytest.raises(openai.BadRequestError, match=message):
                ask("a", **options)
        with pytest.raises(openai.BadRequestError, match="not trusted"):
            client.models.list(extra_headers={"Host": "example.com"})
    finally:
        server.shutdown()
