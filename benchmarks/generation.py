"""Times language models on Tenfold, onnxruntime-genai and llama.cpp: reading a prompt, and generating.

llama.cpp runs the 4-bit models, on random Q4_0 weights of the same shapes. Build it for this machine:
CMAKE_ARGS="-DGGML_NATIVE=ON -DLLAVA_BUILD=OFF" pip install llama-cpp-python
"""

import statistics
from contextlib import ExitStack
from pathlib import Path

import numpy as np

import tenfold
from benchmarks import cases
from benchmarks.decoders import Session, write_gguf
from benchmarks.results import Row, progress, save, table
from benchmarks.runtimes import Worker
from tenfold.ir.signature import parse_dim
from tenfold.tools.peak import measure_peak

SETTINGS = (
    "smollm2_135m_int4:256,qwen3_600m_random_int4:256,smollm2_135m_int4:2000,"
    "smollm2_135m_f32:256,smollm2_135m_plain:256"
)
STEPS = 48
LEAST_CORRELATION = 0.98
"""Of Tenfold's logits with onnxruntime-genai's. The tests hold them to closer limits."""


def paths(folder: Path) -> dict[str, Path]:
    """What each runtime that takes the model opens."""
    if not (folder / "genai_config.json").exists():
        return {"tenfold": folder / "onnx" / "model.onnx"}
    found = {"tenfold": folder, "onnxruntime-genai": folder}
    if folder.name.endswith("int4"):
        found["llama.cpp"] = gguf = cases.RESULTS / f"{folder.name}.gguf"
        if not gguf.exists():
            gguf.parent.mkdir(parents=True, exist_ok=True)
            write_gguf(folder, gguf)
    return found


def bytes_a_step(path: Path, past: int) -> int:
    """The weights that Tenfold's products read, and the cache."""
    engine = tenfold.Decoder(path)._context.program._engine
    sizes = {"new": 1, "past": past, "tf_threads": 1}
    products = (call for call in engine.code.calls if "matmul" in call.kernel)
    caches = map(engine.signature.declared.input, engine.signature.declared.state_inputs)
    cells = (np.prod([sizes.get(n, n) for n in x.shape]) * x.dtype.itemsize for x in caches)
    return sum(parse_dim(call.traffic).evaluate(sizes) for call in products) + int(sum(cells))


def measure(name: str, length: int, threads: int, rounds: int) -> Row:
    found, tokens = (
        paths(cases.ZOO / name),
        np.random.default_rng(0).integers(3, 30000, length + STEPS),
    )
    prompt, following = tokens[:length].tolist(), tokens[length:].tolist()
    size = bytes_a_step(found["tenfold"], length + STEPS // 2)  # This also warms the cache.
    with ExitStack() as stack:
        team = {runtime: stack.enter_context(Worker(runtime, Session)) for runtime in found}
        starts = {
            r: team[r]("open", path, threads, length + 2 * STEPS) for r, path in found.items()
        }
        runs = {runtime: [] for runtime in team}
        for turn in range(rounds + 1):
            for runtime in np.roll(list(team), turn).tolist():
                runs[runtime].append(team[runtime]("time", prompt, following))
        memory = {runtime: worker("peak_memory") for runtime, worker in team.items()}
    if "onnxruntime-genai" in runs:
        ours, theirs = (runs[runtime][-1][2] for runtime in ("tenfold", "onnxruntime-genai"))
        if not np.corrcoef(ours, theirs)[0, 1] >= LEAST_CORRELATION:
            raise SystemExit(f"error: Tenfold's logits for {name} are wrong")
    row = {"model": name, "prompt": str(length), "threads": str(threads)}
    for column, phase in enumerate(["reading", "generating"]):
        ours, *peers = (
            statistics.median(run[column] for run in each[1:]) for each in runs.values()
        )
        row[phase] = " / ".join(f"{rate:.0f}" for rate in (ours, *peers))
        row[f"{phase} ratio"] = f"**{ours / max(peers):.2f}**" if peers else ""
    row["bandwidth"] = f"{ours * size / measure_peak(threads).bandwidth:.0%}"
    row["memory (MB)"] = " / ".join(f"{peak / 1e6:.0f}" for peak in memory.values())
    return row | {"start (s)": " / ".join(f"{seconds:.2f}" for seconds in starts.values())}


def main() -> None:
    parser = cases.argument_parser("generation", __doc__, models=False)
    add = parser.add_argument
    add("--models", type=cases.words, default=SETTINGS, help="each with the length of its prompt")
    add("--threads", type=cases.numbers, default="1,2", help="counts")
    add("--rounds", type=int, default=3, help="turns that each runtime gets, after one to warm up")
    args = parser.parse_args()
    rows = [
        progress(measure(name, int(length), threads, args.rounds))
        for name, _, length in (setting.partition(":") for setting in args.models)
        for threads in args.threads
    ]
    save(args.output, rows, table(rows), ["tenfold", "onnxruntime-genai", "llama-cpp-python"])


if __name__ == "__main__":
    main()
