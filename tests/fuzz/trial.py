"""One random graph, its inputs and right outputs, and the checks on it."""

import random
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

import tenfold
from tenfold.dialects import dims
from tenfold.frontend.sources import load_module
from tenfold.interpreters import reference
from tenfold.testing import assert_close, check_pass
from tenfold.transforms.optimize import Optimize
from tests.fuzz.graph import Graph, Invalid, model_of
from tests.fuzz.motifs import random_graph

RUNS = "ordinary", "ordinary", "empty", "special"
"""Each graph runs twice on plain inputs, then with sizes of 0, then with NaN and infinity."""

_SANITIZE = "-fsanitize=address,undefined -fno-sanitize-recover=all"


@dataclass
class Trial:
    graph: Graph
    sizes: list
    feeds: list
    expected: list
    """What the reference engine gives on the graph as it is imported."""

    @staticmethod
    def draw(source, prefix=""):
        try:
            graph = random_graph(source, prefix)
            sizes = [graph.draw_sizes(zeros=run == "empty") for run in RUNS]
        except Invalid:
            return Trial.draw(source, prefix)
        feeds = [graph.draw_feeds(s, run == "special") for s, run in zip(sizes, RUNS, strict=True)]
        module = load_module(model_of([graph]))
        return Trial(graph, sizes, feeds, [reference.run(module, [*f.values()]) for f in feeds])

    @staticmethod
    def of_seed(seed):
        return Trial.draw(random.Random(seed), f"g{seed}_")

    @property
    def inputs(self):
        return [list(feeds.values()) for feeds in self.feeds]

    @property
    def elements(self):
        """How many the graph's values hold in all, in its largest run."""
        total = sum(dims.product(x.shape) for x in self.graph.values)
        return max(total.evaluate(sizes) for sizes in self.sizes)

    def check_passes(self):
        check_pass(Optimize(), load_module(model_of([self.graph])), self.inputs)

    def check_against_onnxruntime(self):
        """It is no oracle for empty tensors or NaN, which many of its kernels treat otherwise."""
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        session = onnxruntime.InferenceSession(model_of([self.graph]).SerializeToString(), options)
        for run, sizes, feeds, expected in zip(
            RUNS, self.sizes, self.feeds, self.expected, strict=True
        ):
            empty = any(not dims.product(x.shape).evaluate(sizes) for x in self.graph.values)
            has_nan = any(np.isnan(array).any() for array in expected)
            if run != "special" and not empty and not has_nan:
                assert_close(expected, session.run(None, feeds), f"the reference, at {sizes}")


def _check_runs(trials, run_model, optimize):
    for number, run in enumerate(RUNS):
        actual = run_model({k: v for trial in trials for k, v in trial.feeds[number].items()})
        for trial in trials:
            expected = trial.expected[number]
            own, actual = actual[: len(expected)], actual[len(expected) :]
            # A fast convolution spreads one NaN or infinity over a whole tile of its result.
            spreads = optimize == "speed" and any(n.op_type == "Conv" for n in trial.graph.nodes)
            if not (run == "special" and spreads):
                assert_close(own, expected, f"the {run} run, at {trial.sizes[number]}")


def check_compiled(trials, engine="c", optimize="speed"):
    """Compiles the graphs as one model, which shares the cost of starting the C compiler."""
    model = tenfold.compile(
        model_of([trial.graph for trial in trials]), engine=engine, optimize=optimize, threads=2
    )
    _check_runs(trials, lambda feeds: model.run(None, feeds), optimize)


def check_sanitized(trials):
    """Builds the standalone folder with the address and undefined-behaviour sanitizers."""
    model = model_of([trial.graph for trial in trials])
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "model")
        onnx.save(model, source := Path(scratch, "model.onnx"))
        _call(sys.executable, "-m", "tenfold", "compile", source, "-o", folder)
        _call("make", "-C", folder, f"CFLAGS=-O1 {_SANITIZE}", f"LDFLAGS={_SANITIZE}")

        def run_model(feeds):
            inputs = [folder / f"{name}.npy" for name in feeds]
            outputs = [folder / f"output{i}.npy" for i in range(len(model.graph.output))]
            for path, array in zip(inputs, feeds.values(), strict=True):
                np.save(path, array)
            _call(folder / "model_run", folder / "model.weights", *inputs, *outputs)
            return [np.load(path) for path in outputs]

        _check_runs(trials, run_model, "speed")


def _call(*command):
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
