"""Figures for people and for programs."""

from __future__ import annotations

import json
import math
import sys
from collections.abc import Iterable, Mapping, Sequence

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from tenfold.errors import printable
from tenfold.ir.dtypes import Array
from tenfold.support.terminal import unescaped


def print_json(data: object) -> None:
    """Prints `data` as JSON. NaN and infinities, which JSON lacks, become null."""
    print(json.dumps(json.loads(json.dumps(data), parse_constant=lambda _: None), indent=2))


def print_table(heads: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """A head that starts with '>' has its column set to the right. In a pipe nothing is cut."""
    columns = [
        Column(head.lstrip(">"), justify="right" if head[0] == ">" else "left", no_wrap=True)
        for head in heads
    ]
    columns[-1].no_wrap = False
    table = Table(*columns, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*(Text(printable(cell.replace("\n", "\\n"))) for cell in row))
    stream = unescaped(sys.stdout)
    console = Console(file=stream, width=None if stream.isatty() else 10_000)
    with console.capture() as captured:
        console.print(table)
    print("\n".join(line.rstrip() for line in captured.get().splitlines()), file=stream)


def show_shapes(feeds: Mapping[str, Array]) -> str:
    return ", ".join(f"{name} {list(array.shape)}" for name, array in feeds.items())


def milliseconds(seconds: float) -> str:
    """A time in milliseconds, with at least three significant digits."""
    value = seconds * 1e3
    return f"{value:.{max(0, 2 - math.floor(math.log10(value or 1)))}f}"
