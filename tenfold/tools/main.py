"""tenfold compiles, runs and examines models. MODEL is a .onnx, .onnxtxt or .mlir file, or
the folder of a language model."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence
from functools import partial
from importlib import import_module
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from tenfold.support import stamps
from tenfold.support.terminal import escaping
from tenfold.tools.diagnostics import exit_status


def _size(text: str) -> tuple[str, int]:
    name, _, value = text.rpartition("=")
    if not (name and value.isdecimal()):
        raise argparse.ArgumentTypeError(f"expected NAME=N, not '{text}'")
    return name, int(value)


def _pair(text: str) -> tuple[str, str]:
    old, _, new = text.partition("=")
    if not (old and new):
        raise argparse.ArgumentTypeError(f"expected IN=OUT, not '{text}'")
    return old, new


def _shape(text: str) -> tuple[str, tuple[int | str, ...]]:
    name, _, sizes = text.rpartition("=")
    if not name:
        raise argparse.ArgumentTypeError(f"expected INPUT=SIZE,..., not '{text}'")
    words = (word.strip() for word in sizes.split(",")) if sizes else ()
    return name, tuple(int(word) if word.isdecimal() else word for word in words)


def _names(text: str) -> list[str]:
    return text.split(",")


def _output(form: str, text: str) -> Path:
    """The path after -o. It must have the suffix of `form`, so that a slip cannot replace the model."""
    if (suffix := Path(form).suffix) and Path(text).suffix.lower() != suffix:
        raise argparse.ArgumentTypeError(f"the name must end in {suffix}")
    return Path(text)


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a positive integer, not '{text}'")
    return int(text)


def _share(text: str) -> float:
    if not 0 <= float(text) < float("inf"):
        raise argparse.ArgumentTypeError(f"expected a number that is 0 or more, not '{text}'")
    return float(text)


_SIZES: dict[str, Any] = {"type": _size, "action": "append", "metavar": "NAME=N"}
_OPTIONS: dict[str, dict[str, Any]] = {
    "--dim": _SIZES | {"help": "fix a symbolic size"},
    "--hint": _SIZES | {"help": "a size to be fastest at, which made-up inputs also get"},
    "--target": {
        "help": "native (default), x86-64-v3[-vnni], x86-64-v4[-vnni], aarch64[-dotprod], "
        "wasm32-simd128, generic, cuda (this machine's GPU), cuda-sm80, cuda-sm90 or a plugin's; "
        "or a list of them, best first"
    },
    "--device": {"type": int, "metavar": "N", "help": "the number of the GPU (default: the first)"},
    "--optimize": {
        "choices": ["speed", "size"],
        "help": "size gives up the schedules that enlarge weights (default: speed)",
    },
    "--precision": {
        "metavar": "{model,float,half,int8,int4}",
        "help": "what the operands of products are rounded to (default: as the model says)",
    },
    "--keep-float": {
        "action": "append",
        "metavar": "NAME",
        "help": "a node that --precision leaves alone; * matches any text",
    },
    "--tuning": {
        "type": Path,
        "metavar": "FILE",
        "help": "take schedules from a log of tenfold tune",
    },
    "--seconds": {"type": _share, "default": 60, "metavar": "N", "help": "in all; default: 60"},
    "--against": {
        "type": Path,
        "metavar": "ORIGINAL",
        "help": "the model that says what is right, if MODEL is edited IR of any stage",
    },
    "--outputs": {"type": _names, "metavar": "A,B", "help": "compute only these"},
    "--shape": {
        "type": _shape,
        "action": "append",
        "metavar": "INPUT=SIZE,...",
        "help": "numbers or names in place of an input's own shape; it is fed even if it has a default",
    },
    "--state": {
        "type": _pair,
        "action": "append",
        "metavar": "IN=OUT",
        "help": "an input that a stream takes from an output of the call before",
    },
    "--plugin": {"action": "append", "metavar": "FILE", "help": "load ops, passes and converters"},
    "--inputs": {"type": Path, "metavar": "IN.npz", "help": "arrays by name (default: made up)"},
    "--threads": {"type": _count, "metavar": "N", "help": "default: all cores"},
    "--engine": {"choices": ["c", "loop", "reference"], "help": "default: c"},
    "--runs": {"type": _count, "metavar": "N", "help": "how many runs to time"},
    "--passes": {"help": "the pipeline to check (default: optimize,lower)"},
    "--tolerance": {"type": _share, "help": "as a share of the largest output (default: 2e-4)"},
    "--name": {"help": "the prefix of every C symbol (default: model)"},
    "--embed-weights": {"action": "store_true", "help": "put the weights in the library"},
    "--seed": {"type": int, "metavar": "N", "help": "repeats what is drawn at random"},
    "--max-tokens": {"type": int, "default": 256, "metavar": "N", "help": "default: 256"},
    "--temperature": {"type": _share, "default": 0, "metavar": "T", "help": "default: 0, greedy"},
    "--top-k": {"type": _count, "metavar": "K", "help": "draw from the K likeliest tokens"},
    "--top-p": {"type": _share, "metavar": "P", "help": "or from a share P of all"},
    "--min-p": {
        "type": _share,
        "metavar": "P",
        "help": "or from those P times as likely as the best",
    },
    "--repetition-penalty": {"type": _share, "metavar": "X", "help": "default: the model's, or 1"},
    "--presence-penalty": {"type": float, "default": 0, "metavar": "X", "help": "default: 0"},
    "--frequency-penalty": {"type": float, "default": 0, "metavar": "X", "help": "default: 0"},
    "--stop": {"action": "append", "metavar": "TEXT", "help": "end before this"},
    "--system": {"metavar": "TEXT", "help": "the system prompt"},
    "--context": {"type": _count, "default": 2048, "metavar": "N", "help": "tokens; default: 2048"},
    "--no-chat": {"action": "store_true", "help": "continue the text, without the chat template"},
    "--build": {
        "action": "store_true",
        "help": "add a shared library, for loading without a compiler",
    },
    "--each-call": {"action": "store_true", "help": "list the calls in order, not the kernels"},
    "--markdown": {"action": "store_true", "help": "print the reference page"},
    "--json": {"action": "store_true", "help": "print JSON"},
}
_OPEN = "--dim --hint --target --device --optimize --precision --keep-float --outputs --plugin"
_COMPILING = f"{_OPEN} --tuning"
_RUNNING = f"{_COMPILING} --inputs --threads"
_CACHED = (
    "commands:run",
    "commands:bench",
    "generate:command",
    "profile:command",
    "tune.search:command",
)
"""The commands that leave plugins to `tenfold.compile`, which loads none for a cached model."""


def argument_parser() -> argparse.ArgumentParser:
    raw = argparse.RawDescriptionHelpFormatter
    epilog = "example:\n  tenfold run model.onnx --inputs in.npz -o out.npz"
    parser = argparse.ArgumentParser("tenfold", None, __doc__, epilog, formatter_class=raw)
    parser.add_argument("--version", action="store_true", help="print the version")
    parser.set_defaults(command=None)
    commands = parser.add_subparsers(title="commands", metavar="COMMAND")

    def command(
        name: str, function: str, text: str, options: str, example: str, output: str = ""
    ) -> None:
        """`output` is the form of -o, in brackets if it may be left out."""
        epilog = f"example:\n  tenfold {name} {example}"
        sub = commands.add_parser(name, help=text, epilog=epilog, formatter_class=raw)
        sub.description = f"{text[0].upper()}{text[1:]}."
        if name == "ops":
            sub.add_argument("names", nargs="*", metavar="NAME", help="ops to describe in full")
        elif name == "generate":
            where = "a name on the Hugging Face hub, a folder, or a graph in one"
            sub.add_argument("model", metavar="MODEL", help=where)
            what = "default: standard input, or on a terminal a chat"
            sub.add_argument("prompt", nargs="?", metavar="PROMPT", help=what)
        else:
            sub.add_argument("model", type=Path, metavar="MODEL")
        if output:
            form = output.strip("[]")
            path = partial(_output, form)
            sub.add_argument("-o", "--output", type=path, metavar=form, required=form == output)
        for option in options.split():
            sub.add_argument(*["-p"] * (option == "--passes"), option, **_OPTIONS[option])
        sub.set_defaults(command=function, dim=[], hint=[], plugin=[], target="native")
        sub.set_defaults(precision="model", state=[], shape=[], outputs=None, device=None)
        sub.set_defaults(optimize="speed", engine="c", name="model", tolerance=2e-4, threads=None)
        sub.set_defaults(tuning=None, inputs=None, keep_float=[])

    command(
        "import",
        "commands:import_model",
        "write a model as IR, with its weights in a .safetensors file beside it",
        "--dim --shape --outputs --state --plugin",
        "model.onnx -o model.mlir",
        "FILE.mlir",
    )
    command(
        "compile",
        "commands:compile_model",
        "write a folder of standalone C",
        f"{_COMPILING} --shape --state --name --embed-weights --build",
        "model.onnx -o out --target aarch64 --dim batch=1",
        "DIR",
    )
    command(
        "run",
        "commands:run",
        "run a model, or a folder that compile wrote",
        f"{_RUNNING} --engine --seed --json",
        "model.onnx --inputs in.npz -o out.npz",
        "[OUT.npz]",
    )
    command(
        "generate",
        "generate:command",
        "print what a language model answers",
        "--system --max-tokens --stop --temperature --top-k --top-p --min-p --repetition-penalty"
        " --presence-penalty --frequency-penalty --seed --no-chat --context --precision"
        " --keep-float --threads --target --device --tuning",
        "HuggingFaceTB/SmolLM2-135M-Instruct 'Why is the sky blue?'",
    )
    command(
        "bench",
        "commands:bench",
        "time a model, or a folder that compile wrote",
        f"{_RUNNING} --engine --runs --json",
        "model.onnx --hint sequence=64 --threads 1",
    )
    command(
        "profile",
        "profile:command",
        "time each kernel, against this machine's measured peak",
        f"{_RUNNING} --runs --each-call --json",
        "model.onnx --inputs in.npz --threads 1",
    )
    command(
        "tune",
        "tune.search:command",
        "try other schedules for the slowest kernels on this machine, and log those that win",
        f"{_OPEN} --state --inputs --threads --seconds --json",
        "model.onnx -o tuning.json --inputs in.npz --seconds 120",
        "FILE.json",
    )
    command(
        "check",
        "check:command",
        "compare the engines after each pass, and name the first pass and value that go wrong",
        f"{_RUNNING} --against --passes --tolerance --json",
        "model.onnx --inputs in.npz --plugin my_pass.py",
    )
    command(
        "reduce",
        "reduce:command",
        "shrink a model that fails check to a few ops that still fail",
        f"{_RUNNING} --passes --tolerance --json",
        "model.onnx --inputs in.npz --plugin my_pass.py -o small.mlir",
        "[FILE.mlir]",
    )
    command(
        "report",
        "report:command",
        "write one HTML page of graphs, passes, kernels and memory",
        f"{_RUNNING} --runs --json",
        "model.onnx -o report.html",
        "[FILE.html]",
    )
    command(
        "ops",
        "ops:command",
        "list or describe the ops of the nn dialect, or with the name loop those of that dialect",
        "--plugin --markdown --json",
        "conv softmax",
    )
    return parser


@escaping()
def main(argv: Sequence[str] | None = None) -> int:
    parser = argument_parser()
    args, rest = parser.parse_known_args(argv)
    # argparse gives up on an optional PROMPT once an option comes before it.
    if getattr(args, "prompt", "") is None and len(rest) == 1 + (rest[:1] == ["--"]):
        args.prompt = rest[-1] if rest[0] == "--" or " " in rest[0] or rest[0][:1] != "-" else None
    if rest and getattr(args, "prompt", None) is not rest[-1]:
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    if args.version:
        print(f"tenfold {import_module('importlib.metadata').version('tenfold')}")
        return 0
    if args.command is None:
        parser.print_help(sys.stderr)
        return 2
    return exit_status(partial(_run, args))


def _run(args: argparse.Namespace) -> int:
    """Imports only what the command needs: running a cached model takes neither xDSL nor ONNX."""
    command = resolve_name(f"tenfold.tools.{args.command}")
    if args.command in _CACHED:
        return command(args)
    from tenfold.compiler import plugins

    with stamps.recording(), plugins.using(args.plugin):
        return command(args)
