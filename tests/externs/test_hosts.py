"""Both example back ends, in a C program and in a Python process that has threads and children."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tenfold
from tenfold.dialects import nn
from tenfold.interpreters import reference
from tests.backend.folders import MEMORY_SANITIZERS, Toolchain
from tests.externs.libraries import named, plugin
from tests.externs.test_onednn import resblock
from tests.lowering.helpers import Graph, assert_close

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def network():
    g = Graph()
    y = resblock(g, g.input("n", 4, "h", 32), 4, g.input("n", 5))
    y = g(nn.Relu(g(nn.Conv(y, g.weight(3, 4, 1, 1), nn.Window((1, 1))))))
    module = g.module(y)
    model = tenfold.compile(module, plugins=[plugin("onednn"), plugin("xnnpack")], threads=2)
    cases = [g.feeds({"n": n, "h": h}) for n, h in [(2, 32), (1, 5)]]
    return model, [(named(feeds), reference.run(module, feeds)) for feeds in cases]


def test_the_folder_builds_without_warnings_and_leaks_nothing(network, tmp_path):
    model, cases = network
    model.save(tmp_path)
    assert {path.name for path in tmp_path.glob("backend_*.c")} == {
        "backend_onednn.c",
        "backend_xnnpack.c",
    }
    toolchain = Toolchain(compiler="gcc", flags=MEMORY_SANITIZERS)
    toolchain.make(tmp_path)
    for feeds, expected in cases:
        assert_close(toolchain.run(tmp_path, feeds, threads=2), expected)


def test_threads_share_a_model(network):
    model, cases = network
    with ThreadPoolExecutor(3) as threads:
        list(threads.map(lambda case: assert_close(model.run(None, case[0]), case[1]), cases * 6))


def test_a_child_process_runs_it(network):
    model, ((feeds, _), _) = network
    (before,) = model.run(None, feeds)
    if (child := os.fork()) == 0:
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(60)
            os._exit(not np.array_equal(model.run(None, feeds)[0], before))
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0
    np.testing.assert_array_equal(model.run(None, feeds)[0], before)
