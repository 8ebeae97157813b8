import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import onnx
import pytest

NAME = "</title></pre></svg><script>document.title = 'ran'</script><img src=x>&amp;$title"


@pytest.fixture
def report(cli, small):
    model = onnx.load("small.onnx")
    model.graph.input[0].name = model.graph.node[0].input[0] = model.graph.node[0].name = NAME
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "<img src=n>"
    onnx.save(model, "small.onnx")
    return json.loads(cli("tenfold report small.onnx --runs 1 --json").out)


def test_the_page_is_whole_and_names_stay_text(report):
    page = Path(report["page"]).read_text("utf-8")
    assert not re.search(r"<script|<img|<link|https?://", page)
    assert "&lt;script&gt;" in page
    assert page.count('<summary class="row">') == len(report["kernels"])
    assert "void tf_k_" in page
    assert "<ins>" in page and "<del>" in page
    assert any(row["schedule"].startswith("matmul, tile = ") for row in report["kernels"])
    assert all(f"<small>{row['schedule']}</small>" in page for row in report["kernels"])
    assert re.search(r'<text class="label"[^>]*>\w[\w.]*: [\d.e-]+ MB</text>', page)
    assert 0 < max(report["memory"]["live"]) <= report["memory"]["workspace"]


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
def test_in_a_browser(report, tmp_path):
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    flags += " --disable-component-update --disable-sync --dump-dom"
    command = ["chromium", *flags.split(), f"--user-data-dir={tmp_path / 'profile'}"]
    command += ["--no-sandbox"] * (os.geteuid() == 0)
    url = Path(report["page"]).absolute().as_uri()
    dom = subprocess.check_output([*command, url], text=True, timeout=120)
    elements = re.findall(r"<(\w+)", re.sub(r'="[^"]*"', "", dom))
    assert "<title>small.onnx</title>" in dom
    assert not {"script", "img"} & set(elements)
    assert elements.count("svg") == 3
    assert re.findall(r'<h2 id="(\w+)"', dom) == ["graph", "passes", "kernels", "memory"]
