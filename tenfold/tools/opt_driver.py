"""What tenfold-opt does with its arguments."""

from __future__ import annotations

import io
import json
import re
import sys
import textwrap
import time
from argparse import Namespace
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TextIO

from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass
from xdsl.printer import Printer
from xdsl.syntax_printer import SyntaxPrinter
from xdsl.utils.exceptions import ShrinkException

from tenfold.compiler.passes import apply_pass, verify, verify_after
from tenfold.dialects.loop.verifier import is_lowered
from tenfold.dialects.nn.constants import weight_store
from tenfold.dialects.roundtrip import expect_same_ir
from tenfold.dialects.text import NamingPrinter, decode, parse_module, print_module
from tenfold.errors import Error, InputError, printable
from tenfold.ir.declarative import describe
from tenfold.support.files import replacing
from tenfold.support.terminal import unescaped
from tenfold.tools import diagnostics, expectations, passes
from tenfold.tools.diagnostics import Diagnostic
from tenfold.transforms import PASSES
from tenfold.transforms.inline import select_main
from tenfold.transforms.pipeline import end_stages, flatten
from tenfold.transforms.record import recording

_SEPARATOR = "// -----"


@dataclass
class PassTotals:
    """What all the runs of one pass did."""

    seconds: float = 0
    patterns: Counter[str] = field(default_factory=Counter[str])
    ops: Counter[str] = field(default_factory=Counter[str])
    """For each kind of op, how many more there are afterwards."""


class _Printer(Printer):
    """Escapes the text itself, since colours must pass."""

    def print_string(self, text: str, *, indent: int | None = None) -> None:
        super().print_string(printable(text), indent=indent)


class _ColouringPrinter(_Printer, SyntaxPrinter):
    pass


class _SavingPrinter(_Printer, NamingPrinter):
    pass


class Driver:
    def __init__(self, args: Namespace) -> None:
        self.args = args
        self.name = "<stdin>" if args.input == "-" else args.input
        self.verifies = not (args.disable_verify or args.allow_unregistered_dialect)
        self.records: dict[str, PassTotals] = {}
        self.seen: list[Diagnostic] = []
        if Path(args.output_file or "").suffix.lower() in (".onnx", ".onnxtxt", ".safetensors"):
            raise InputError("the output is IR or C, and cannot have this name", args.output_file)
        self.pipeline = pipeline = passes.parse_passes(args.passes)
        self.stages = list(flatten(pipeline))
        starts, ends = end_stages(pipeline, 0), end_stages(pipeline, -1)
        self.printed_before = {starts.get(name, name) for name in map(str, args.print_ir_before)}
        self.printed = {ends.get(name, name) for name in map(str, args.print_ir_after)}
        reads_result = args.target != "mlir" or args.verify_roundtrip
        if reads_result and any(map(passes.is_export, self.stages)):
            raise InputError("Tenfold can neither read an export back nor make C of it")
        names = [stage.name for stage in self.stages]
        for name in (self.printed | self.printed_before).difference(names):
            hint = diagnostics.suggestion(name, names)
            raise InputError(f"the pipeline has no stage '{name}'{hint}")

    def run(self) -> int:
        if self.args.version:
            print(f"tenfold-opt {version('tenfold')}, on xDSL {version('xdsl')}")
            return 0
        if self.args.list_passes:
            _list_passes()
            return 0
        try:
            status = self._process_input()
        except ShrinkException:
            return int(not self.args.shrink)
        self._show_records()
        return status or int(self.args.shrink)

    def _process_input(self) -> int:
        format_ = self.args.frontend or Path(self.name).suffix.lower().removeprefix(".")
        text = self._read_text() if format_ not in ("onnx", "onnxtxt") else None
        annotated = expectations.expects_diagnostics(text or "")
        outputs: list[list[str | ModuleOp]] = []
        errors = failures = 0
        for part, line in self._parts(text):
            self.seen = []
            outputs.append(output := [])
            try:
                module = self._import(format_) if part is None else self._parse(part, line)
                output.append(self._process(module))
            except Error as error:
                self.seen.append(Diagnostic.of(error))
            shown = self.seen
            errors += sum(each.severity == "error" for each in self.seen)
            if self.args.verify_diagnostics and annotated:
                shown = expectations.compare(part or "", self.name, line, self.seen)
            elif self.args.verify_diagnostics:
                output[:0], shown = (f"{each}\n" for each in self.seen), []
            for each in shown:
                print(each, file=sys.stderr)
            failures += sum(each.severity == "error" for each in shown)
        if not self.args.output_file:
            self._write(outputs, sys.stdout)
        elif not failures:
            with (
                replacing(Path(self.args.output_file)) as new,
                new.open("w", encoding="utf-8") as file,
            ):
                self._write(outputs, file)
        if self.args.verify_diagnostics and not annotated and not errors:
            raise InputError("an error was expected, and there was none", self.name)
        return int(failures > 0)

    def _read_bytes(self) -> bytes:
        return sys.stdin.buffer.read() if self.args.input == "-" else Path(self.name).read_bytes()

    def _read_text(self) -> str:
        text = decode(self._read_bytes(), self.name)
        diagnostics.remember_source(self.name, text)
        return text

    def _parts(self, text: str | None) -> Iterator[tuple[str | None, int]]:
        """Each part of the input with its first line; None stands for a whole ONNX model."""
        if text is None or not self.args.split_input_file:
            yield text, 1
            return
        line = 1
        for part in re.split(rf"(?m)^{_SEPARATOR}(?=\s*$)", text):
            yield part, line
            line += part.count("\n")

    def _parse(self, text: str, line: int) -> ModuleOp:
        module = parse_module(
            text,
            self.name,
            line,
            allow_unregistered=self.args.allow_unregistered_dialect,
            implicit_module=not self.args.no_implicit_module,
        )
        if self.verifies:
            verify(module)
        return module

    def _import(self, format_: str) -> ModuleOp:
        from tenfold.frontend.sources import load_module

        if self.name.endswith(f".{format_}"):
            return load_module(self.name)
        with TemporaryDirectory() as folder:
            copy = Path(folder, f"input.{format_}")
            copy.write_bytes(self._read_bytes())
            try:
                module = load_module(copy)
            except Error as error:
                error.place = error.place.replace(str(copy), self.name)
                raise
        if store := weight_store(module):
            # The weights stay mapped, but their file is gone.
            store.path, store.spelling = None, ""
        return module

    def _process(self, module: ModuleOp) -> str | ModuleOp:
        if hints := [hint for stage in self.stages for hint in getattr(stage, "hints", ())]:
            from tenfold.compiler.driver import expect_hints

            expect_hints(module, {hint.rpartition("=")[0] for hint in hints} - {""})
        is_exported = False
        for stage in flatten(self.pipeline, module):
            is_exported |= passes.is_export(stage)
            self._apply(stage, module, is_exported)
        if self.args.verify_roundtrip:
            _verify_roundtrip(module, self.name)
        if self.args.target != "mlir":
            from tenfold.compiler.emitter import emit_c, emit_device_code

            if is_lowered(module):
                select_main(module)
            return emit_c(module) if self.args.target == "c" else emit_device_code(module)
        if (store := weight_store(module)) and self.args.output_file:
            store.spell_from(Path(self.args.output_file).parent)
        return module

    def _apply(self, stage: ModulePass, module: ModuleOp, is_exported: bool) -> None:
        args, record = self.args, self.records.setdefault(stage.name, PassTotals())
        if args.print_ir_before_all or stage.name in self.printed_before:
            print(f"// IR before {stage.name}:", file=sys.stderr)
            print(self._print(module), file=unescaped(sys.stderr))
        before = self._print(module) if args.print_ir_after_change else None
        record.ops.subtract(self._op_names(module))
        start = time.perf_counter()
        with recording() as told:
            apply_pass(stage, module)
        record.seconds += time.perf_counter() - start
        for (_, pattern), count in told.statistics.items():
            record.patterns[pattern] += count
        for remark in told.remarks if args.remarks else ():
            new = Diagnostic("remark", remark.message, describe(remark.location))
            if new not in self.seen:
                self.seen.append(new)
        record.ops.update(self._op_names(module))
        wanted = args.print_ir_after_all or stage.name in self.printed
        if wanted or args.print_between_passes or before is not None:
            after = self._print(module)
            if after != before:
                stream = sys.stdout if args.print_between_passes else sys.stderr
                print(f"// IR after {stage.name}:", file=stream)
                print(after, file=unescaped(stream))
        if self.verifies and is_exported:
            module.verify()
        elif self.verifies:
            verify_after(stage, module)

    def _op_names(self, module: ModuleOp) -> list[str]:
        return [op.name for op in module.walk()] if self.args.statistics else []

    def _write(self, outputs: Sequence[Sequence[str | ModuleOp]], stream: TextIO) -> None:
        """Modules go straight to the stream, since one that holds its weights may be gigabytes."""
        for number, output in enumerate(outputs):
            stream.write(f"{_SEPARATOR}\n" if number else "")
            for piece in output:
                if isinstance(piece, str):
                    stream.write(piece)
                else:
                    self._print_to(stream, piece, bool(self.args.output_file))

    def _print(self, module: ModuleOp) -> str:
        self._print_to(stream := io.StringIO(), module)
        return stream.getvalue()

    def _print_to(self, stream: TextIO, module: ModuleOp, is_saved: bool = False) -> None:
        plain = _SavingPrinter if is_saved else _Printer
        (_ColouringPrinter if self.args.syntax_highlight else plain)(
            stream=unescaped(stream),
            print_generic_format=self.args.print_op_generic,
            print_properties_as_attributes=self.args.print_no_properties,
            print_debuginfo=self.args.print_debuginfo,
        ).print_op(module)
        stream.write("\n")

    def _show_records(self) -> None:
        if not (self.args.time_passes or self.args.statistics):
            return
        for record in self.records.values():
            record.ops = Counter(
                {op: change for op, change in sorted(record.ops.items()) if change}
            )
        if self.args.json:
            records = {name: vars(record) for name, record in self.records.items()}
            return print(json.dumps(records, indent=2), file=sys.stderr)
        total = sum(record.seconds for record in self.records.values())
        for name, record in self.records.items():
            timing = f"{record.seconds:8.3f} s {record.seconds / total:4.0%}  "
            print(f"{timing if self.args.time_passes else ''}{name}", file=sys.stderr)
            if self.args.statistics:
                for pattern, count in record.patterns.items():
                    print(f"  {count:6} x {pattern}", file=sys.stderr)
                for op, change in record.ops.items():
                    print(f"  {change:+6}   {op}", file=sys.stderr)


def _list_passes() -> None:
    for name, load in sorted(PASSES.items()):
        options = " ".join(passes.options(load()))
        print(f"{name}{{{options}}}" if options else name)
        print(textwrap.indent(textwrap.fill(passes.summary(load()), 92), "    "))
    print(
        textwrap.fill(
            f"xDSL's own: {', '.join(passes.xdsl_passes('xdsl-'))}", 96, break_on_hyphens=False
        )
    )


def _verify_roundtrip(module: ModuleOp, name: str) -> None:
    for generic in False, True:
        form = f"{'generic' if generic else 'custom'} form of {name}"
        diagnostics.remember_source(f"<{form}>", text := print_module(module, generic))
        expect_same_ir(module, parse_module(text, f"<{form}>"), form)
