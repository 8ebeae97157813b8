"""Checks many graphs at little cost, and finds the ones that fail, by a crash or a hang too."""

import gc
import multiprocessing
import os
import random
import shutil
import signal
import traceback
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field

from tenfold.transforms.record import recording
from tests.fuzz.trial import Trial, check_compiled

BATCH = 50
MODES = (
    *("plain", "hints", "size", "plain", "optimized", "hints", "generic", "plain", "size", "hints"),
    *("plain", "stages", "size", "plain", "sanitized", "hints", "generic", "plain", "plain", "plain"),
)  # fmt: skip
"""Batches take these in turn, so that a seed has the same mode in every run."""

_SECONDS = 900
_UNOPTIMIZED = """sh -c 'exec {} "$@" -O0' cc""".format(shutil.which("clang") or "cc")
"""Optimizing the C takes longer than all else together, and clang is the quicker without it."""

_processes = multiprocessing.get_context("forkserver")
_processes.set_forkserver_preload(
    [__name__, "tenfold.compiler.driver", "tenfold.frontend.importer", "tenfold.lowering.lower"]
)


@dataclass
class Outcome:
    counts: Counter = field(default_factory=Counter)
    """What the graphs reached, by a kind and a name."""
    failures: dict = field(default_factory=dict)
    """What went wrong, by range of seeds."""

    def __add__(self, other):
        return Outcome(self.counts + other.counts, self.failures | other.failures)


def check(seeds, mode=None, target=None):
    """Runs the graphs in a process of their own. If that fails, it tries each half."""
    mode = mode or MODES[seeds[0] // BATCH % len(MODES)]
    mode = "plain" if target and mode in ("generic", "sanitized", "stages") else mode
    try:
        with ProcessPoolExecutor(1, _processes) as process:
            return Outcome(process.submit(_check_together, seeds, mode, target).result())
    except Exception as error:
        cause = error.__cause__ or "".join(traceback.format_exception_only(error))
        failed = Outcome(failures={seeds: f"in the mode '{mode}': {cause}"})
    if len(seeds) == 1:
        return failed
    middle = len(seeds) // 2
    halves = check(seeds[:middle], mode, target) + check(seeds[middle:], mode, target)
    return halves if halves.failures else failed


def _check_together(seeds, mode, target):
    signal.alarm(_SECONDS)
    gc.disable()
    trials = [Trial.of_seed(seed) for seed in seeds]
    counts = Counter({("graphs", mode): len(trials)})
    for trial in trials:
        if not target:  # The reference is the same for all targets.
            counts.update({("runs", by): n for by, n in trial.check_against_onnxruntime().items()})
        counts.update(("nodes", node.op_type) for node in trial.graph.nodes)
        if mode == "stages":
            trial.check_passes()
    if mode != "optimized":
        os.environ["CC"] = _UNOPTIMIZED
    with recording() as record:
        kernels = check_compiled(trials, **{"target": target or "native", **_options(mode, trials)})
    counts.update({("kernels", name): times for name, times in kernels.items()})
    for (_, name), times in record.statistics.items():
        counts["rewrites", name] += times
    counts["CPU-seconds", mode] = round(sum(os.times()[:4]))
    return counts


def _options(mode, trials):
    names = {size.name for t in trials for x in t.graph.inputs for size in x.shape if size.name}
    return {
        "size": {"optimize": "size"},
        "generic": {"target": "generic"},
        "sanitized": {"sanitize": True},
        "hints": {"hints": {n: random.Random(n).choice([1, 3, 14, 56, 600]) for n in names}},
    }.get(mode, {})
