"""One random graph, its inputs and right outputs, and the checks on it."""

import copy
import random
import subprocess
import tempfile
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnxruntime
from onnx.reference import ReferenceEvaluator
from xdsl.dialects.builtin import ModuleOp

import tenfold
from tenfold.frontend.graphs import needed_for
from tenfold.frontend.sources import load_module
from tenfold.shapes import dims
from tenfold.testing import check_pass
from tenfold.testing.closeness import Example
from tenfold.transforms.optimize import Optimize
from tests.fuzz import control  # noqa: F401
from tests.fuzz.bounds import Bounds
from tests.fuzz.graph import Graph, Invalid, model_of
from tests.fuzz.motifs import random_graph
from tests.fuzz.steps import STEPS

PLAIN, HARD = ("ordinary", "short", "empty"), ("wide", "shifted", "outliers")
RUNS = *PLAIN, "special", *HARD
"""Each graph runs twice on plain inputs, then with sizes of 0, with NaN or infinity, with values of
very different sizes, with large means, and with outliers."""

_MOST_STEPS = {"ordinary": 5000}
"""Of a graph's scans. The reference is slow at those, so one run alone takes many."""

_SANITIZE = "-fsanitize=address,undefined -fno-sanitize-recover=all"


@dataclass
class Trial:
    graph: Graph
    sizes: list
    feeds: list
    examples: list
    """What the reference engine gives on the graph as it is imported."""
    module: ModuleOp

    @staticmethod
    def of_seed(seed):
        """Successive seeds start with each step in turn."""
        source, sizes = random.Random(seed), None
        while sizes is None:
            with suppress(Invalid):
                graph = random_graph(source, f"g{seed}_", STEPS[seed % len(STEPS)])
                sizes = [
                    graph.draw_sizes(run == "empty", _MOST_STEPS.get(run, 200)) for run in RUNS
                ]
        feeds = [graph.draw_feeds(s, run) for s, run in zip(sizes, RUNS, strict=True)]
        module = load_module(model_of([graph]))
        return Trial(graph, sizes, feeds, [Example(module, [*f.values()]) for f in feeds], module)

    @property
    def inputs(self):
        """Those of the runs whose outputs are all of about one size."""
        return [
            [*feeds.values()]
            for run, feeds in zip(RUNS, self.feeds, strict=True)
            if run not in HARD
        ]

    @property
    def elements(self):
        """How many the graph's values hold in all, in its largest run."""
        total = sum(
            (dims.product(x.shape) for x in self.graph.values + self.graph.hidden), dims.ZERO
        )
        return max(total.evaluate(sizes) for sizes in self.sizes)

    def assert_right(self, number, actual):
        """Each element has its own bound. On plain inputs no bound may be wide, as it is at a tie."""
        example, what = self.examples[number], f"the {RUNS[number]} run, at {self.sizes[number]},"
        Bounds(self.module, example.inputs, example.outputs).assert_right(actual, what)
        if RUNS[number] not in HARD and (disputed := self._disputed(example, actual)):
            example.assert_right(_with(example, {n: actual[n] for n in disputed}), what)

    def _disputed(self, example, outputs):
        """Those that are not close to the reference's, by their largest element.

        Where an output's terms cancel, so that all of it is rounding, only its own terms can judge it.
        """
        far = [n for n, y in enumerate(outputs) if not _agrees(example, n, y)]
        bounds = far and Bounds(self.module, example.inputs, example.outputs)
        return [n for n in far if not bounds.is_all_rounding(n, outputs[n])]

    def check_passes(self):
        module = load_module(model_of([self.graph]))
        # An unfold needs an image as large as its window.
        check_pass(Optimize(), module, self.inputs, may_require="a window of")

    def check_against_onnxruntime(self):
        """Returns how many runs each oracle agreed with.

        It is no oracle for empty tensors or NaN, which many of its kernels treat otherwise. Nor is
        it for tiny outputs: its sigmoid, for one, is 0 below -18. So where it differs, ONNX's own
        evaluator decides, at the same tolerance.
        """
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        runs = [
            (sizes, feeds, example)
            for run, sizes, feeds, example in zip(
                RUNS, self.sizes, self.feeds, self.examples, strict=True
            )
            if run in PLAIN
            and all(
                dims.product(x.shape).evaluate(sizes) for x in self.graph.values + self.graph.hidden
            )
            and not any(np.isnan(array).any() for array in example.outputs)
        ]
        agreeing = Counter()
        if runs:
            model = model_of([self.graph])
            session = onnxruntime.InferenceSession(model.SerializeToString(), options)
            for sizes, feeds, example in runs:
                outputs = session.run(None, feeds)
                # The evaluator stacks a Loop's scalars as a column, so the shapes stay.
                disputed = {
                    n: np.reshape(_evaluated(model, n, feeds), outputs[n].shape)
                    for n in self._disputed(example, outputs)
                }
                oracle = "onnx.reference" if disputed else "onnxruntime"
                example.assert_right(_with(example, disputed), f"{oracle}, at {sizes},")
                agreeing[oracle] += 1
        return agreeing


def _with(example, outputs):
    return [outputs.get(number, y) for number, y in enumerate(example.outputs)]


def _agrees(example, number, found):
    try:
        example.assert_right(_with(example, {number: found}), "")
    except AssertionError:
        return False
    return True


def _evaluated(model, number, feeds):
    """One output by ONNX's evaluator, which lacks onnxruntime's own ops, and so gets no needless node."""
    part, name = copy.deepcopy(model), model.graph.output[number].name
    del part.graph.node[:]
    part.graph.node.extend(needed_for([name], model.graph.node))
    return ReferenceEvaluator(part).run([name], feeds)[0]


def check_compiled(trials, *, sanitize=False, **options):
    """Compiles the graphs as one model, which shares the cost of starting the C compiler.

    Returns how often each kind of kernel is called.
    """
    model = tenfold.compile(model_of([trial.graph for trial in trials]), threads=2, **options)
    feeds = [{k: v for t in trials for k, v in t.feeds[i].items()} for i in range(len(RUNS))]
    calls = model.profile(feeds[RUNS.index("empty")], runs=1)
    results = _sanitized(model, feeds) if sanitize else [model.run(None, each) for each in feeds]
    for number, actual in enumerate(results):
        for trial in trials:
            count = len(trial.graph.outputs)
            trial.assert_right(number, actual[:count])
            actual = actual[count:]
    return Counter(call.kernel.partition(".")[0] for call in calls)


def _sanitized(model, runs):
    """The outputs of the standalone program, under the address and undefined-behaviour checks."""
    results = []
    with tempfile.TemporaryDirectory() as scratch:
        model.save(folder := Path(scratch, "model"))
        _call("make", "-C", folder, "CC=cc", f"CFLAGS=-O0 {_SANITIZE}", f"LDFLAGS={_SANITIZE}")
        outputs = [folder / f"output{i}.npy" for i in range(len(model.outputs))]
        for feeds in runs:
            inputs = [folder / f"{name}.npy" for name in feeds]
            for path, array in zip(inputs, feeds.values(), strict=True):
                np.save(path, array)
            _call(folder / "model_run", folder / "model.weights", *inputs, *outputs)
            results.append([np.load(path) for path in outputs])
    return results


def _call(*command):
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
