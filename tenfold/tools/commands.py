"""The commands that are a few calls of the Python API: import, compile, run and bench."""

from __future__ import annotations

import time
from argparse import Namespace

import numpy as np

from tenfold.tools.arrays import write_arrays
from tenfold.tools.display import milliseconds, print_json, print_table
from tenfold.tools.subject import Subject

_BENCH_SECONDS = 2
_SHOWN_VALUES = 8


def import_model(args: Namespace) -> int:
    from tenfold.compiler.driver import load
    from tenfold.frontend.saving import save_module

    save_module(load(Subject(args).request), args.output)
    return 0


def compile_model(args: Namespace) -> int:
    from tenfold.compiler.driver import export

    subject = Subject(args)
    request, files = subject.request, subject.language_model
    options = {"name": args.name, "embed_weights": args.embed_weights, "build": args.build}
    export(request, args.output, **options, others=files.companions() if files else {})
    return 0


def run(args: Namespace) -> int:
    model, feeds = Subject(args).compiled()
    arrays = model.run(None, feeds, seed=args.seed)
    outputs = {port.name: array for port, array in zip(model.outputs, arrays, strict=True)}
    if args.output:
        write_arrays(args.output, outputs)
    if args.json:
        print_json(
            {
                name: {
                    "dtype": a.dtype.name,
                    "shape": a.shape,
                    "first": a.flat[:_SHOWN_VALUES].tolist(),
                }
                for name, a in outputs.items()
            }
        )
        return 0
    rows: list[list[str]] = []
    for name, array in outputs.items():
        values = [
            f"{v:.6g}" if isinstance(v, float) else str(v)
            for v in array.flat[:_SHOWN_VALUES].tolist()
        ]
        more = " ..." * (array.size > _SHOWN_VALUES)
        rows.append([name, f"{array.dtype}{list(array.shape)}", " ".join(values) + more])
    print_table(["output", "type", "values"], rows)
    return 0


def bench(args: Namespace) -> int:
    subject = Subject(args)
    run = subject.repeatable()
    run()
    times: list[float] = []
    end = time.perf_counter() + _BENCH_SECONDS
    while len(times) < (args.runs or 3) or (not args.runs and time.perf_counter() < end):
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    figures = {"median": float(np.median(times)), "fastest": min(times), "slowest": max(times)}
    if args.json:
        print_json({"seconds": figures, "runs": len(times), "threads": subject.threads})
    else:
        heads = [*(f">{name} ms" for name in figures), ">runs", ">threads"]
        cells = [*map(milliseconds, figures.values()), str(len(times)), str(subject.threads)]
        print_table(heads, [cells])
    return 0
