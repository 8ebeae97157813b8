"""Compares the C of random graphs with the unoptimized reference, and that with onnxruntime.

    python -m tests.fuzz --count 10000
    python -m tests.fuzz --seed 1234 --count 1 --save failure.onnx

A graph's seed decides its mode. The C compiler runs with -O0, except in the mode 'optimized'.

    plain      40%  the default options
    hints      20%  hints from 1 to 600, which choose other schedules
    size       15%  optimize="size"
    generic    10%  the target without vectors
    optimized   5%  the C compiler and flags that users get
    sanitized   5%  the standalone program, under the address and undefined-behaviour sanitizers
    stages      5%  also the reference after each stage of optimize, and a second optimize
"""

import argparse
import os
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby

import onnx

from tests.fuzz.batches import BATCH, MODES, Outcome, check
from tests.fuzz.graph import model_of
from tests.fuzz.trial import Trial


def parse_arguments():
    parser = argparse.ArgumentParser(
        "python -m tests.fuzz", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--count", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0, help="that of the first graph")
    parser.add_argument("--mode", choices=sorted(set(MODES)), help="one for all graphs")
    parser.add_argument("--target", help="cuda, say; the modes for CPUs alone are then plain")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--save", metavar="FILE", help="write the first graph as ONNX")
    parser.add_argument("--reached", action="store_true", help="count nodes, rewrites and kernels")
    return parser.parse_args()


def main():
    args = parse_arguments()
    if args.save:
        onnx.save(model_of([Trial.of_seed(args.seed).graph]), args.save)
    groups = groupby(range(args.seed, args.seed + args.count), lambda seed: seed // BATCH)
    batches = [range(seeds[0], seeds[-1] + 1) for seeds in (list(group) for _, group in groups)]
    total = Outcome()
    with tempfile.TemporaryDirectory() as cache, ThreadPoolExecutor(args.jobs) as threads:
        os.environ.update(TENFOLD_CACHE_DIR=cache, TENFOLD_CACHE_MB="200")
        outcomes = threads.map(lambda seeds: check(seeds, args.mode, args.target), batches)
        for batch, outcome in zip(batches, outcomes, strict=True):
            total += outcome
            for seeds, failure in outcome.failures.items():
                print(f"--seed {seeds[0]} --count {len(seeds)} fails {failure}", flush=True)
            if batch.stop % 100 == 0 or batch is batches[-1]:
                failed = [seeds[0] for seeds in total.failures]
                print(f"{batch.stop - args.seed} graphs, {len(failed)} failed {failed}", flush=True)
    for kind in "graphs", "CPU-seconds", "runs", *["nodes", "rewrites", "kernels"] * args.reached:
        counts = [f"{name} {n}" for (of, name), n in total.counts.most_common() if of == kind]
        print(f"{kind}:", ", ".join(counts))
    return bool(total.failures)


if __name__ == "__main__":
    sys.exit(main())
