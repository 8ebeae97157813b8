"""One HTML page on a model: its graph, what each pass did, its kernels and its memory."""

from __future__ import annotations

import time
from argparse import Namespace
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from difflib import unified_diff
from html import escape
from importlib.resources import files
from pathlib import Path
from string import Template

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from tenfold.compiler.emitter import printer_of
from tenfold.compiler.passes import apply_pass
from tenfold.dialects.loop.verifier import is_lowered, kernels_of
from tenfold.dialects.signature import signature_of
from tenfold.dialects.text import print_module
from tenfold.errors import InputError
from tenfold.lowering.decompose import Decompose
from tenfold.lowering.plan_memory import PlanMemory
from tenfold.support.files import replacing
from tenfold.tools import drawing, profile
from tenfold.tools.display import print_json
from tenfold.tools.liveness import live_bytes
from tenfold.tools.peak import peak_of
from tenfold.tools.subject import Subject

_MOST_LINES = 20_000


class _History:
    """Prints a module again and again, with each value under the name that it first had."""

    def __init__(self, module: ModuleOp) -> None:
        self._module = module
        self._names: dict[SSAValue, str] = {}
        self._lines = self._print()
        self.sections = [_section("import", f"{len(self._lines)} lines", self._lines)]

    def _print(self) -> list[str]:
        unnamed = [v for op in self._module.walk() for v in op.results if v.name_hint is None]
        for value in unnamed:
            value.name_hint = self._names.setdefault(value, f"v{len(self._names)}")
        lines = print_module(self._module).split("\n")
        for value in unnamed:
            value.name_hint = None
        return lines

    def record(self, name: str, seconds: float) -> None:
        before, self._lines = self._lines, self._print()
        diff = list(unified_diff(before, self._lines, lineterm="", n=2))[2:]
        added, removed = (sum(line.startswith(sign) for line in diff) for sign in "+-")
        change = f"{added} lines added, {removed} removed" if diff else "no change"
        self.sections.append(_section(name, f"{change}; {seconds:.2f} s", diff or self._lines))


def _section(name: str, remark: str, lines: Sequence[str]) -> str:
    def marked(line: str) -> str:
        tag = {"+": "ins", "-": "del"}.get(line[:1])
        return f"<{tag}>{escape(line)}</{tag}>" if tag else escape(line)

    shown = list(map(marked, lines[:_MOST_LINES]))
    if len(lines) > _MOST_LINES:
        shown.append(f"... and {len(lines) - _MOST_LINES} more lines, which tenfold-opt can print")
    text = "\n".join(shown)
    return f"<details><summary>{escape(name)} <small>{remark}</small></summary><pre>{text}</pre></details>"


def _cells(texts: Iterable[str]) -> str:
    return "".join(f'<span title="{escape(text)}">{escape(text)}</span>' for text in texts)


def _kernels(module: ModuleOp, rows: Sequence[profile.Row], schedules: Mapping[str, str]) -> str:
    functions = printer_of(module)
    parts = [f'<div class="row head">{_cells(head.lstrip(">") for head in profile.HEADS)}</div>']
    for row in rows:
        schedule = f"<small>{escape(schedules[row.kernel])}</small>"
        summary = f'<summary class="row">{_cells(row.cells())}{schedule}</summary>'
        parts.append(f"<details>{summary}<pre>{escape(functions[row.kernel].text)}</pre></details>")
    return "\n".join(parts)


def command(args: Namespace) -> int:
    subject = Subject(args)
    module, feeds = subject.imported()
    if is_lowered(module):
        raise InputError("a report starts from nn ops, and this IR is lowered", str(args.model))
    signature = signature_of(module)
    sizes = signature.bind(signature.arrange(feeds))
    before = after = drawing.graph(module)
    history, live = _History(module), list[int]()
    for stage in subject.stages(module):
        if isinstance(stage, Decompose):
            after = drawing.graph(module)
        elif isinstance(stage, PlanMemory):
            live = live_bytes(module, sizes, subject.threads)
        start = time.perf_counter()
        apply_pass(stage, module)
        history.record(stage.name, time.perf_counter() - start)

    model = subject.built(module)
    timings, peak = model.profile(feeds, runs=args.runs or 10), peak_of(model, subject.threads)
    rows, workspace = profile.summarize(timings, peak), model.workspace_size(feeds)
    calls = [(t.kernel, t.seconds, size) for t, size in zip(timings, live, strict=True)]
    schedules = {name: kernel.schedule or "generic" for name, kernel in kernels_of(module).items()}
    page = Template((files("tenfold.tools") / "report.html").read_text("utf-8")).substitute(
        title=escape(args.model.name),
        inputs=escape(", ".join(f"{n}: {a.dtype}{list(a.shape)}" for n, a in feeds.items())),
        headline=escape(profile.headline(rows, peak)),
        before=before,
        after=after,
        passes="\n".join(history.sections),
        kernels=_kernels(module, rows, schedules),
        memory=drawing.memory(calls, workspace),
    )
    output = args.output or Path(args.model.with_suffix(".html").name)
    with replacing(output) as new:
        new.write_text(page, "utf-8")
    if args.json:
        kernels = [asdict(row) | {"schedule": schedules[row.kernel]} for row in rows]
        memory = {"workspace": workspace, "live": live}
        print_json({"page": str(output), "kernels": kernels, "memory": memory})
    else:
        print(output)
    return 0
