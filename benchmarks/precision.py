"""Times precision="half" against the peers' defaults, and "int8" against their float32.

Errors are shares of onnxruntime's largest output. Beside ours stand those of OpenVINO's default and
of onnxruntime's quantize_dynamic.
"""

import statistics
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import onnx
from onnxruntime.quantization import quantize_dynamic

from benchmarks import cases
from benchmarks.race import distance
from benchmarks.results import Row, progress, save, table
from benchmarks.runtimes import PEERS, ROUNDING, Worker


def quantized(case: cases.Case) -> Path:
    if not (path := cases.RESULTS / f"{case.name}_dynamic.onnx").exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        model = onnx.load(case.path)
        del model.graph.value_info[:]  # The quantizer trips over shapes that it has outdated.
        quantize_dynamic(model, path, op_types_to_quantize=["MatMul", "Gemm", "Conv"])
    return path


def measure(case: cases.Case, threads: int, team: dict[str, Worker], seconds: float) -> Row:
    feeds, rounds = case.feeds["first"], 4
    team["onnxruntime"]("open", quantized(case), threads)
    outputs = {"dynamic": team["onnxruntime"]("run", feeds)}
    for runtime, worker in team.items():
        worker("open", case.path, threads)
        outputs[runtime] = worker("run", feeds)
    times: dict[str, list[float]] = {runtime: [] for runtime in team}
    for turn in range(rounds):
        for runtime in np.roll(list(team), turn).tolist():
            times[runtime] += team[runtime]("time", seconds / rounds / len(team))
    ms = {runtime: statistics.median(each) * 1e3 for runtime, each in times.items()}

    def errors(*runtimes: str) -> str:
        return " / ".join(
            f"{distance(outputs[r], outputs['onnxruntime'], np.inf):.1e}" for r in runtimes
        )

    return {
        "model": case.name,
        "threads": str(threads),
        **{f"{runtime} (ms)": f"{time:.4g}" for runtime, time in ms.items()},
        "half ratio": f"**{min(ms['onnxruntime'], ms['openvino-default']) / ms['half']:.2f}**",
        "half error": errors("half", "openvino-default"),
        "int8 ratio": f"**{min(ms[peer] for peer in PEERS) / ms['int8']:.2f}**",
        "int8 error": errors("int8", "dynamic"),
    }


def main() -> None:
    parser = cases.argument_parser("precision", __doc__)
    parser.set_defaults(models="minilm,vit,gpt2,resnet50")
    parser.add_argument("--threads", type=cases.numbers, default="1,2", help="counts")
    parser.add_argument("--seconds", type=float, default=8, help="of timing for each row")
    args = parser.parse_args()
    with ExitStack() as stack:
        team = {runtime: stack.enter_context(Worker(runtime)) for runtime in (*PEERS, *ROUNDING)}
        rows = [
            progress(measure(cases.zoo_case(name, ["first"]), threads, team, args.seconds))
            for threads in args.threads
            for name in args.models
        ]
    save(args.output, rows, table(rows))


if __name__ == "__main__":
    main()
