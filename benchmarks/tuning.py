"""Tunes models, and times each with and without its log."""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import tenfold
from benchmarks import cases, sweep
from benchmarks.results import progress, save, table


def measure(case: cases.Case, seconds: float, threads: int) -> dict[str, str]:
    (feeds,) = case.feeds.values()
    with tempfile.TemporaryDirectory() as folder:
        np.savez(inputs := Path(folder, "inputs.npz"), **feeds)
        options = [
            "--inputs",
            inputs,
            "--seconds",
            str(seconds),
            "--threads",
            str(threads),
            "--json",
        ]
        command = [
            sys.executable,
            "-m",
            "tenfold",
            "tune",
            case.path,
            "-o",
            log := Path(folder, "log.json"),
        ]
        found = json.loads(
            subprocess.run([*command, *options], stdout=subprocess.PIPE, check=True).stdout
        )
        models = [tenfold.compile(case.path, threads=threads, tuning=each) for each in (None, log)]
    ratios, end = [], time.perf_counter() + 2
    while len(ratios) < 9 or time.perf_counter() < end:
        moments = [time.perf_counter()]
        for model in models:
            model.run(None, feeds)
            moments.append(time.perf_counter())
        ratios.append(np.divide(*np.diff(moments)))
    return {
        "model": case.name,
        "gain": f"{np.median(ratios):.2f}",
        "candidates": str(found["tried"]),
        "winners": str(len(found["winners"])),
        "of the slowest": next((each["schedule"] for each in found["winners"]), ""),
    }


def main() -> None:
    parser = cases.argument_parser("tuning", __doc__)
    parser.add_argument(
        "--ops", type=cases.words, help="of benchmarks.sweep, in place of the models"
    )
    parser.add_argument("--seconds", type=float, default=120, help="of tuning for each")
    parser.add_argument("--threads", type=int, default=1)
    args = parser.parse_args()
    if args.ops:
        (folder := cases.RESULTS / "ops").mkdir(parents=True, exist_ok=True)
        nodes = {node[0]: node for node in sweep.nodes()}
        chosen = [sweep.build(nodes[name], folder, dynamic=False) for name in args.ops]
    else:
        chosen = [cases.zoo_case(name, ["first"]) for name in args.models]
    rows = [progress(measure(case, args.seconds, args.threads)) for case in chosen]
    mean = statistics.geometric_mean(float(row["gain"]) for row in rows)
    rows.append({"model": "geometric mean", "gain": f"{mean:.2f}"})
    save(args.output, rows, table(rows), ["tenfold"])


if __name__ == "__main__":
    main()
