"""Runs ONNX's node tests, each in a process of its own, so that a crash or a hang is an outcome."""

import argparse
import gc
import multiprocessing
import os
import re
import sys
import tempfile
from collections import Counter
from multiprocessing.connection import wait
from time import monotonic

from tests.conformance import suite

PATIENCE = 600


def outcomes(cases, engine, jobs):
    context, waiting, running = multiprocessing.get_context("fork"), cases[::-1], {}
    gc.freeze()  # Or else each child's collector would touch, and so copy, the whole heap.
    while waiting or running:
        while waiting and len(running) < jobs:
            case, (reader, writer) = waiting.pop(), context.Pipe(duplex=False)
            process = context.Process(target=_report, args=(writer, case, engine))
            process.start()
            writer.close()
            running[reader] = case, process, monotonic() + PATIENCE
        ready = wait(running, timeout=1)
        for reader, (case, process, deadline) in list(running.items()):
            if reader in ready or monotonic() > deadline:
                try:
                    outcome = reader.recv() if reader in ready else ("crashed", "it hangs")
                except EOFError:
                    outcome = "crashed", "the process died"
                process.kill()
                process.join()
                del running[reader]
                yield case, *outcome


def _report(writer, case, engine):
    writer.send(suite.attempt(case, engine))


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.conformance", description=__doc__)
    parser.add_argument("--engine", choices=["c", "loop", "reference"], default="c")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("-k", default="", metavar="REGEX", help="only the tests whose names match")
    options = parser.parse_args()
    cases = [case for case in suite.collect() if re.search(options.k, case.name)]
    counts, surprises = Counter(), 0
    with tempfile.TemporaryDirectory() as cache:
        os.environ["TENFOLD_CACHE_DIR"] = cache
        for case in list(filter(suite.is_ordinary, cases))[:1]:
            suite.attempt(case, options.engine)  # Imports once.
        for case, outcome, detail in outcomes(cases, options.engine, options.jobs):
            counts[outcome] += suite.is_ordinary(case)
            if outcome != (expected := suite.expectation(case, options.engine)[0]):
                surprises += 1
                print(f"{case.name}: {outcome}, not {expected}\n{detail}\n", flush=True)
    summary = ", ".join(f"{count} {outcome}" for outcome, count in counts.most_common() if count)
    print(f"{counts.total()} tests of ordinary types: {summary}")
    print(f"{surprises} of all {len(cases)} tests did not go as expected")
    return bool(surprises)


if __name__ == "__main__":
    sys.exit(main())
