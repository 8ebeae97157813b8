"""Measures peak resident memory from a warm cache, and the workspace beside the largest live set."""

import tenfold
from benchmarks import cases
from benchmarks.results import Row, progress, save, table
from benchmarks.runtimes import OPENERS, Worker
from tenfold.compiler.passes import apply_pass
from tenfold.frontend.sources import load_module
from tenfold.ir.signature import Signature
from tenfold.lowering.lower import Lower
from tenfold.tools.liveness import live_bytes
from tenfold.transforms.optimize import Optimize
from tenfold.transforms.pipeline import flatten


def measure(case: cases.Case, threads: int, optimize: str) -> dict[str, int]:
    (feeds,) = case.feeds.values()
    model = tenfold.compile(case.path, threads=threads, optimize=optimize)
    figures = {}
    for runtime in OPENERS:
        with Worker(runtime) as worker:
            worker("open", case.path, threads, *[optimize] * (runtime == "tenfold"))
            for _ in range(3):
                worker("run", feeds)
            figures[runtime] = worker("peak_memory")
    module = load_module(case.path)
    for stage in flatten([Optimize(), Lower(optimize=optimize)]):
        if stage.name != "plan-memory":
            apply_pass(stage, module)
    signature = Signature(model.inputs, model.outputs)
    live = max(live_bytes(module, signature.bind(signature.arrange(feeds)), threads))
    return figures | {"workspace": model.workspace_size(feeds), "live set": live}


def row(name: str, figures: dict[str, int]) -> Row:
    pairs = ("tenfold", "onnxruntime"), ("workspace", "live set")
    sizes = {f"{what} (MB)": f"{size / 1e6:.1f}" for what, size in figures.items()}
    return (
        {"model": name} | sizes | {f"{a} / {b}": f"{figures[a] / figures[b]:.2f}" for a, b in pairs}
    )


def main() -> None:
    parser = cases.argument_parser("memory", __doc__)
    parser.add_argument("--threads", type=int, default=1, help="count")
    parser.add_argument("--shape", choices=cases.SHAPES, default="first", help="of the inputs")
    parser.add_argument(
        "--optimize", choices=["speed", "size"], default="speed", help="for Tenfold"
    )
    args = parser.parse_args()
    results = {}
    for name in args.models:
        results[name] = measure(cases.zoo_case(name, [args.shape]), args.threads, args.optimize)
        progress(row(name, results[name]))
    save(args.output, results, table([row(*item) for item in results.items()]))


if __name__ == "__main__":
    main()
