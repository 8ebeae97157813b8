"""Writes results as JSON, as a Markdown table and as a chart."""

import json
import math
import platform
import re
import statistics
import sys
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from html import escape
from importlib.metadata import version
from itertools import groupby
from pathlib import Path

from benchmarks.race import Result
from benchmarks.runtimes import OPENERS
from tenfold.support.host import cores
from tenfold.targets import get_target

Row = dict[str, str]


def machine(packages: Iterable[str]) -> str:
    info = Path("/proc/cpuinfo")
    name = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    versions = ", ".join(f"{package} {version(package)}" for package in packages)
    processor = name[1] if name else platform.machine()
    return f"{processor}, {cores()} cores, {get_target('native').name}; {versions}"


def table(rows: Sequence[Row]) -> str:
    heads = list(rows[0])
    rule = ["---", *["--:"] * (len(heads) - 1)]
    lines = [heads, rule, *([row.get(head, "") for head in heads] for row in rows)]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def progress(row: Row) -> Row:
    print("  ".join(f"{head}: {cell}" for head, cell in row.items()), file=sys.stderr)
    return row


def save(output: Path, data: object, markdown: str, packages: Iterable[str] = OPENERS) -> None:
    output.parent.mkdir(parents=True, exist_ok=True)
    record = {"machine": machine(packages), "arguments": sys.argv[1:], "results": data}
    Path(f"{output}.json").write_text(json.dumps(record, indent=1) + "\n")
    Path(f"{output}.md").write_text(markdown := f"{markdown}\n{record['machine']}\n")
    print(markdown)


def timing_row(result: Result) -> Row:
    row = {"model": result.name, "shape": result.shape, "threads": str(result.threads)}
    for runtime in dict.fromkeys([*OPENERS, *result.seconds]):
        time = f"{result.seconds[runtime] * 1e3:.4g}" if runtime in result.seconds else "none"
        row[f"{runtime} (ms)"] = time + "†" * (runtime in result.notes)
    row["ratio"] = f"**{result.ratio:.2f}**" if result.ratio else "none"
    return row | {"error": f"{result.errors.get('tenfold', math.nan):.0e}"}


def _setting(result: Result) -> tuple[str, int]:
    return result.shape, result.threads


def save_timings(output: Path, results: Iterable[Result]) -> None:
    results = sorted(results, key=_setting)
    rows: list[Row] = []
    for (shape, threads), group in groupby(results, _setting):
        members = list(group)
        rows += map(timing_row, members)
        ratios = [result.ratio for result in members]
        mean = f"**{statistics.geometric_mean(ratios):.2f}**" if all(ratios) else "none"
        rows.append(
            {"model": "geometric mean", "shape": shape, "threads": str(threads), "ratio": mean}
        )
    notes = {
        f"\n† {result.name}, {runtime}: {note.splitlines()[0]}\n"
        for result in results
        for runtime, note in result.notes.items()
    }
    save(output, list(map(asdict, results)), table(rows) + "".join(sorted(notes)))
    Path(f"{output}.svg").write_text(chart(results))


def chart(results: Sequence[Result]) -> str:
    """A group of bars for each model, with a line where Tenfold and the faster peer are even."""
    names = list(dict.fromkeys(result.name for result in results))
    settings = sorted(set(map(_setting, results)))
    colours = "#2563eb", "#f59e0b", "#059669", "#9333ea"
    left, top, bar = 20 + 7 * max(map(len, names)), 56, 13
    pitch = bar * len(settings) + 10
    unit = 480 / max([1.2, *(result.ratio or 0 for result in results)])
    bottom = top + pitch * len(names)
    parts = [
        '<text x="10" y="20" font-weight="bold">The faster peer\'s time over Tenfold\'s</text>'
    ]
    for number, (shape, threads) in enumerate(settings):
        label = f"■ {shape} shape, {threads} thread{'s' * (threads > 1)}"
        parts.append(
            f'<text x="{10 + 160 * number}" y="40" fill="{colours[number % 4]}">{label}</text>'
        )
    for number, name in enumerate(names):
        y = top + pitch * number + bar * len(settings) / 2 + 4
        parts.append(f'<text x="{left - 8}" y="{y}" text-anchor="end">{escape(name)}</text>')
    parts.append(
        f'<path d="M{left + unit:.1f} {top - 6}V{bottom}" stroke="#888" stroke-dasharray="3"/>'
    )
    parts.append(f'<text x="{left + unit:.1f}" y="{bottom + 14}" text-anchor="middle">even</text>')
    for result in results:
        number, width = settings.index(_setting(result)), unit * (result.ratio or 0)
        y = top + pitch * names.index(result.name) + bar * number
        label = f"{result.ratio:.2f}" if result.ratio else "no result"
        parts += [
            f'<rect x="{left}" y="{y}" width="{width:.1f}" height="{bar - 1}" fill="{colours[number % 4]}"/>',
            f'<text x="{left + width + 4:.1f}" y="{y + bar - 3}" font-size="11">{label}</text>',
        ]
    size = f'width="{max(left + 540, 20 + 160 * len(settings))}" height="{bottom + 24}"'
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
    )
    return "\n".join([head, '<rect width="100%" height="100%" fill="white"/>', *parts, "</svg>\n"])
