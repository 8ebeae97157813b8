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
from pathlib import Path
from time import monotonic

from tenfold.compiler.driver import export
from tenfold.compiler.request import Options, Request
from tests.conformance import suite

PATIENCE = 600


def outcomes(cases, engine, target, jobs):
    context, waiting, running = multiprocessing.get_context("fork"), cases[::-1], {}
    gc.freeze()  # Or else each child's collector would touch, and so copy, the whole heap.
    while waiting or running:
        while waiting and len(running) < jobs:
            case, (reader, writer) = waiting.pop(), context.Pipe(duplex=False)
            process = context.Process(target=_report, args=(writer, case, engine, target))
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


def _report(writer, case, engine, target):
    writer.send(suite.attempt(case, engine, target))


def _import_once(case, options):
    """It must not start a GPU's driver, which the children could then not use."""
    if not options.target.startswith("cuda"):
        return suite.attempt(case, options.engine, options.target)
    with tempfile.TemporaryDirectory() as folder:
        export(Request(case.model, options=Options("cuda-sm80")), Path(folder), build=True)


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.conformance", description=__doc__)
    parser.add_argument("--engine", choices=["c", "loop", "reference"], default="c")
    parser.add_argument("--target", default="native")
    parser.add_argument("--cache", help="a folder that keeps the compiled models for another run")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("-k", default="", metavar="REGEX", help="only the tests whose names match")
    options = parser.parse_args()
    cases = [case for case in suite.collect() if re.search(options.k, case.name)]
    counts, surprises = Counter(), 0
    with tempfile.TemporaryDirectory() as cache:
        os.environ["TENFOLD_CACHE_DIR"] = options.cache or cache
        for case in list(filter(suite.is_ordinary, cases))[:1]:
            _import_once(case, options)
        for case, outcome, detail in outcomes(cases, options.engine, options.target, options.jobs):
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
