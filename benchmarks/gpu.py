"""Times a GPU beside PyTorch's three ways: eager, eager in a CUDA graph, and torch.compile.

Tensors stay on the device. PyTorch's calls are queued back to back, while each of Tenfold's waits for its
result. A ratio is the best of PyTorch's times at the same precision over Tenfold's; TF32 counts in none.
It needs the zoo's environment, with the extra `cuda` and a PyTorch for the GPU.
"""

import copy
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import groupby
from pathlib import Path

import numpy as np
import torch
import torch._inductor.config
import transformers

import tenfold
from benchmarks import cases, export_zoo, tooling
from benchmarks.race import TOLERANCE, distance
from benchmarks.results import Row, progress, save, table

MODELS = "resblock,unfold,resnet50,mobilenet_v2,minilm,vit,gpt2"
DECODERS = "smollm2_135m_int4,qwen3_600m_random_int4"
_TOLERANCES = {torch.float32: TOLERANCE, torch.float16: 3e-2}
"""Of PyTorch's largest output in float32."""

Call = Callable[[], object]


def microseconds(call: Call, wait: Call, seconds: float) -> float:
    """The median over rounds of 20 calls. The first round warms up."""
    times: list[float] = []
    while len(times) < 4 or sum(times[1:]) < seconds:
        wait()
        start = time.perf_counter()
        for _ in range(20):
            call()
        wait()
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:]) / 20 * 1e6


def ways(module: torch.nn.Module, inputs: Sequence[torch.Tensor]) -> Iterator[Callable[[], Call]]:
    """Each prepares one way to call the module, and may fail."""

    def captured() -> Call:
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            module(*inputs)
        return graph.replay

    def compiled() -> Call:
        torch.compiler.reset()
        return partial(torch.compile(module, mode="reduce-overhead"), *inputs)

    yield lambda: partial(module, *inputs)
    if inputs[0].is_cuda:
        yield captured
    yield compiled


def best_time(
    module: torch.nn.Module, inputs: Sequence[torch.Tensor], timer: Callable, tf32: bool
) -> float:
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = tf32
    times = []
    for prepare in ways(module, inputs):
        try:
            times.append(timer(prepare()))
        except RuntimeError as error:
            progress({"left out": prepare.__name__, "since": str(error).partition("\n")[0]})
    return min(times)


def batches(name: str, feeds: cases.Feeds) -> Iterator[tuple[int, cases.Feeds]]:
    yield 1, feeds
    count = 8 if name == "resblock" else 32
    larger = {
        key: np.tile(x, (1, 1, 2, 2)) if x.ndim == 4 and count == 8 else x
        for key, x in feeds.items()
    }
    yield count, {key: np.repeat(x, count, 0) for key, x in larger.items()}


def measure(name: str, device: torch.device, timer: Callable, scratch: Path) -> Iterator[Row]:
    torch.manual_seed(0)
    sample = export_zoo.RECIPES[name](path := scratch / f"{name}.onnx")
    source = sample.reference
    if source is None:  # MiniLM's file is a published one.
        published = transformers.AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
        source = export_zoo.Positional(published, list(sample.inputs)).eval()
    source = source.to(device)
    tooling.halves(path, narrow := scratch / f"{name}_f16.onnx", ())
    for dtype, file in (torch.float32, path), (torch.float16, narrow):
        model = tenfold.compile(file, target="cuda" if device.type == "cuda" else "native")
        module = copy.deepcopy(source).to(dtype)
        for count, feeds in batches(name, sample.inputs):
            wide = [torch.from_numpy(x).to(device) for x in feeds.values()]
            inputs = [x.to(dtype) if x.is_floating_point() else x for x in wide]
            run = partial(model.run, None, dict(zip(feeds, inputs, strict=True)))
            torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
            actual, expected = np.asarray(run()[0], np.float32), source(*wide).cpu().numpy()
            error = distance([actual], [expected], np.inf)
            own, peer = timer(run), best_time(module, inputs, timer, False)
            tf32 = f"{best_time(module, inputs, timer, True):.0f}" if dtype == torch.float32 else ""
            is_right = error <= _TOLERANCES[dtype]
            yield {
                "model": name,
                "type": str(dtype).removeprefix("torch."),
                "batch": str(count),
                "tenfold (µs)": f"{own:.0f}" if is_right else "none",
                "pytorch (µs)": f"{peer:.0f}",
                "pytorch, TF32 (µs)": tf32,
                "ratio": f"{peer / own:.2f}" if is_right else "none",
                "error": f"{error:.0e}",
            }


def step(name: str, target: str, timer: Callable) -> Row:
    """One token after 128, with the copy of its logits to the host."""
    decoder = tenfold.Decoder(cases.ZOO / name, target=target)
    decoder.feed(range(128))

    def call() -> None:
        decoder.feed([5])
        decoder.rewind(128)

    return {"model": name, "type": "4 bits", "batch": "1", "tenfold (µs)": f"{timer(call):.0f}"}


def means(rows: Sequence[Row]) -> Iterator[Row]:
    def kind(row: Row) -> tuple[str, str]:
        return row["type"], "all" if row["type"] == "float32" else "1" if row[
            "batch"
        ] == "1" else "large"

    for (type_, batch), group in groupby(sorted(rows, key=kind), kind):
        ratios = [row["ratio"] for row in group]
        mean = (
            "none"
            if "none" in ratios
            else f"**{statistics.geometric_mean(map(float, ratios)):.2f}**"
        )
        yield {"model": "geometric mean", "type": type_, "batch": batch, "ratio": mean}


def main() -> None:
    parser = cases.argument_parser("gpu", __doc__)
    parser.set_defaults(models=MODELS)
    parser.add_argument("--decoders", type=cases.words, default=DECODERS, help="of the zoo")
    parser.add_argument(
        "--device", type=torch.device, default="cuda", help="cpu only tries the script"
    )
    parser.add_argument("--seconds", type=float, default=1, help="of timing for each way")
    args = parser.parse_args()
    on_gpu = args.device.type == "cuda"
    timer = partial(
        microseconds, wait=torch.cuda.synchronize if on_gpu else lambda: None, seconds=args.seconds
    )
    torch.backends.cudnn.benchmark = True
    freezing = torch._inductor.config.patch(freezing=True)
    with tempfile.TemporaryDirectory() as scratch, torch.no_grad(), freezing:
        found = (measure(name, args.device, timer, Path(scratch)) for name in args.models)
        rows = [progress(row) for each in found for row in each]
    steps = [
        progress(step(name, "cuda" if on_gpu else "native", timer))
        for name in args.decoders
        if name
    ]
    rows += [*means(rows), *steps]
    save(
        args.output,
        rows,
        table(rows) + (f"\n{torch.cuda.get_device_name()}\n" if on_gpu else ""),
        ["torch"],
    )


if __name__ == "__main__":
    main()
