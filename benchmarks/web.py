"""Times models as WebAssembly under node, beside onnxruntime-web, on one thread. It needs npm."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx

from benchmarks import cases
from benchmarks.race import TOLERANCE
from benchmarks.results import Row, progress, save, table

EXAMPLE = Path(__file__).parents[1] / "examples" / "web"
FOLDER = cases.RESULTS / "node"


def measure(name: str) -> Row:
    case, out = cases.zoo_case(name, ["first"]), FOLDER / name
    settings = f"MODEL={case.path}", f"OUT={out}", f"CC={sys.executable} -m ziglang cc"
    subprocess.run(["make", "-sB", "-C", EXAMPLE, *settings], check=True)
    onnx.save(onnx.load(case.path), out / "whole.onnx")
    feeds = case.feeds["first"]
    listed = {k: [a.dtype.name, a.shape, np.ravel(a).tolist()] for k, a in feeds.items()}
    (out / "feeds.json").write_text(json.dumps(listed))
    done = subprocess.run(["node", "web.mjs", out], cwd=FOLDER, check=True, stdout=subprocess.PIPE)
    ours, theirs, error = json.loads(done.stdout)
    if not (error is not None and error <= TOLERANCE):
        sys.exit(f"error: the outputs of {name} are off by {error}")
    peer = FOLDER / "node_modules/onnxruntime-web/dist/ort-wasm-simd-threaded.wasm"
    sizes = [file.stat().st_size / 1e3 for file in (out / "model.wasm", peer)]
    return {
        "model": name,
        "ms": f"{ours:.1f} / {theirs:.1f}",
        "ratio": f"**{theirs / ours:.2f}**",
        "code (kB)": "{:,.0f} / {:,.0f}".format(*sizes),
        "error": f"{error:.0e}",
    }


def main() -> None:
    parser = cases.argument_parser("web", __doc__)
    parser.set_defaults(models="mobilenet_v2,minilm")
    args = parser.parse_args()
    FOLDER.mkdir(parents=True, exist_ok=True)
    subprocess.run(
        ["npm", "install", "--silent", "--prefix", FOLDER, "onnxruntime-web@1.31.1"], check=True
    )
    for file in EXAMPLE / "model.mjs", Path(__file__).with_suffix(".mjs"):
        shutil.copy(file, FOLDER)
    rows = [progress(measure(name)) for name in args.models]
    save(args.output, rows, table(rows), ["tenfold", "ziglang"])


if __name__ == "__main__":
    main()
