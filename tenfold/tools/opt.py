"""tenfold-opt reads a model or IR, runs passes over it, and prints the result."""

from __future__ import annotations

import argparse
import gc
import sys
from collections.abc import Sequence

from tenfold.support import stamps
from tenfold.support.terminal import escaping
from tenfold.tools.diagnostics import exit_status

EXAMPLES = """\
examples:
  tenfold-opt model.onnx -p optimize --remarks
  tenfold-opt model.onnx -p 'optimize,lower{target=generic}' -t c
  tenfold-opt model.onnx -p 'optimize,lower{target=cuda-sm90}' -t cuda
  tenfold-opt test.mlir --split-input-file --verify-diagnostics
"""


def argument_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "tenfold-opt",
        description=__doc__,
        epilog=EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument

    def flag(*names: str, help: str) -> None:
        add(*names, action="store_true", help=help)

    add("input", nargs="?", default="-", help=".onnx, .onnxtxt or .mlir (default: standard input)")
    add("-f", "--frontend", choices=["mlir", "onnx", "onnxtxt"], help="the format of the input")
    add("-p", "--passes", default="", help="a pipeline, such as 'cse,lower{target=generic}'")
    add(
        "-t",
        "--target",
        default="mlir",
        choices=["mlir", "c", "cuda"],
        help="what to print: IR, C, or a GPU's kernels",
    )
    add("-o", "--output-file", metavar="FILE", help="write there, not to standard output")
    add("--plugin", action="append", default=[], metavar="FILE", help="load ops and passes")
    flag("--list-passes", help="describe every pass and its options")
    flag("-v", "--version", help="print the version")

    add = parser.add_argument_group("reading and printing").add_argument
    flag("--split-input-file", help="treat the parts between lines of '// -----' separately")
    flag("--allow-unregistered-dialect", help="parse unknown ops; implies --disable-verify")
    flag("--no-implicit-module", help="require the text to be one builtin.module")
    flag("--print-op-generic", help="print ops in MLIR's generic form")
    flag("--print-no-properties", help="print the generic form's properties as attributes")
    flag("--print-debuginfo", help="print where each op came from")
    flag("--syntax-highlight", help="print IR in colour")

    add = parser.add_argument_group("checking").add_argument
    flag("--disable-verify", help="do not verify the input, nor the IR after each pass")
    flag("--verify-roundtrip", help="check that both printed forms read back unchanged")
    flag(
        "--verify-diagnostics",
        "--parsing-diagnostics",
        help="succeed only if the diagnostics are those of the input's comments, such as "
        "'// expected-error @below {{text}}'; without such comments, print the errors to standard "
        "output, and fail if there are none",
    )
    flag("--shrink", help="succeed only if a pass raises xDSL's ShrinkException")

    add = parser.add_argument_group("seeing what happened (on standard error)").add_argument
    flag("--print-ir-before-all", help="print the IR before each pass")
    add("--print-ir-before", action="append", default=[], metavar="PASS", help="or before this one")
    flag("--print-ir-after-all", help="print the IR after each pass")
    flag("--print-ir-after-change", help="print the IR after each pass that changed it")
    add("--print-ir-after", action="append", default=[], metavar="PASS", help="or after this one")
    flag("--print-between-passes", help="print the IR after each pass, on standard output")
    flag("--time-passes", help="show the time that each pass took")
    flag("--statistics", help="show the patterns that fired, and the ops that came and went")
    flag("--remarks", help="say why patterns declined to fire")
    flag("--json", help="give the times and the statistics as JSON")
    return parser


@escaping()
def main(argv: Sequence[str] | None = None) -> int:
    args = argument_parser().parse_args(argv)

    def run() -> int:
        # What the imports create lives to the end, so the collector need never look at it.
        gc.disable()
        from tenfold.compiler import plugins
        from tenfold.tools.opt_driver import Driver

        gc.freeze()
        gc.enable()
        with stamps.recording(), plugins.using(args.plugin):
            return Driver(args).run()

    return exit_status(run)


if __name__ == "__main__":
    sys.exit(main())
