"""Compiles random graphs, and compares the C with the reference engine and with onnxruntime.

    python -m tests.fuzz --count 10000
    python -m tests.fuzz --seed 1234 --count 1 --save failure.onnx

Each graph is also run after every stage of optimize. A third of the graphs are optimized for
size, and a tenth run under sanitizers.
"""

import argparse
import os
import sys
import tempfile
import traceback

import onnx

from tests.fuzz.graph import model_of
from tests.fuzz.trial import Trial, check_compiled, check_sanitized

BATCH = 10


def attempt(seeds, check, *arguments, **options):
    """Reports a failure, and returns the seeds that it concerns."""
    try:
        check(*arguments, **options)
    except Exception:
        print(
            f"seeds {seeds}: {check.__name__} failed\n{traceback.format_exc(limit=-2)}", flush=True
        )
        return set(seeds)
    return set()


def run_batch(seeds, engine):
    trials, failed = {}, set()

    def check_graph(seed):
        trial = Trial.of_seed(seed)
        trial.check_passes()
        trial.check_against_onnxruntime()
        trials[seed] = trial

    for seed in seeds:
        failed |= attempt([seed], check_graph, seed)
    if engine == "reference" or not trials:
        return failed
    number = seeds[0] // BATCH
    check, options = (
        check_compiled,
        {"engine": engine, "optimize": ["speed", "size"][number % 3 == 1]},
    )
    if engine == "c" and number % 10 == 9:
        check, options = check_sanitized, {}
    try:
        check([*trials.values()], **options)
    except Exception:
        alone = [attempt([seed], check, [trial], **options) for seed, trial in trials.items()]
        failed |= set().union(*alone) or attempt([*trials], check, [*trials.values()], **options)
    return failed


def main():
    parser = argparse.ArgumentParser(
        "python -m tests.fuzz", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--count", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0, help="that of the first graph")
    parser.add_argument("--engine", choices=["c", "loop", "reference"], default="c")
    parser.add_argument("--save", metavar="FILE", help="write the first graph as ONNX")
    args = parser.parse_args()
    if args.save:
        onnx.save(model_of([Trial.of_seed(args.seed).graph]), args.save)
    failed, stop = set(), args.seed + args.count
    for first in range(args.seed, stop, BATCH):
        with tempfile.TemporaryDirectory() as cache:
            os.environ["TENFOLD_CACHE_DIR"] = cache
            failed |= run_batch(range(first, min(first + BATCH, stop)), args.engine)
        done = min(first + BATCH, stop) - args.seed
        if done % 100 == 0 or done == args.count:
            print(f"{done} graphs, {len(failed)} failed {sorted(failed)}", flush=True)
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
