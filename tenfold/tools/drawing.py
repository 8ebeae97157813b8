"""The report's pictures, as SVG."""

from __future__ import annotations

from collections.abc import Sequence
from html import escape
from itertools import count

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue

from tenfold.dialects import nn
from tenfold.dialects.nn.function import input_names, main_function, output_names
from tenfold.ir.declarative import describe

_ROW, _LANE, _LETTER = 20, 12, 7.3
_COLOURS = 6
_LABEL_HEIGHT = 8


def graph(module: ModuleOp) -> str:
    """Draws the ops like a commit graph: a row for each op, and a vertical lane for each live value.

    Constants and guards are left out.
    """
    function = main_function(module)
    block = function.body.block
    *ops, terminator = block.ops
    rows: list[tuple[str, str, Sequence[SSAValue], Sequence[SSAValue]]] = []
    for name, arg in zip(input_names(function), block.args, strict=True):
        rows.append((f"input {name}", "", [], [arg]))
    for op in ops:
        if not isinstance(op, nn.Constant | nn.Weight | nn.Guard):
            rows.append((op.name, describe(op.location), _reads(op), op.results))
    for name, value in zip(output_names(function), terminator.operands, strict=True):
        rows.append((f"output {name}", "", [value], []))

    last_use = {value: row for row, (_, _, reads, _) in enumerate(rows) for value in reads}
    live: dict[SSAValue, tuple[int, int]] = {}
    """The lane of each value, and the row where it starts."""
    edges: list[str] = []
    labels: list[str] = []
    width = 0.0
    for row, (name, place, reads, results) in enumerate(rows):
        sources = [live[value] for value in dict.fromkeys(reads) if value in live]
        live = {value: at for value, at in live.items() if last_use.get(value, 0) > row}
        taken = {lane for lane, _ in live.values()}
        lane = next(lane for lane in count() if lane not in taken)
        live.update(dict.fromkeys(results, (lane, row)))
        x, y = _point(lane, row)
        for source in sources:
            start, top = _point(*source)
            path = f"M{start} {top}V{y - _ROW}C{start} {y - 4} {x} {y - _ROW + 4} {x} {y}"
            edges.append(f'<path class="lane{source[0] % _COLOURS}" d="{path}"/>')
        left = _point(max([lane, *taken, *(source for source, _ in sources)]), row)[0] + _LANE
        types = " ".join(_short(value) for value in results)
        width = max(width, left + _LETTER * (len(name) + len(types) + 2))
        labels.append(
            f'<g><title>{escape(place or name)}</title><circle cx="{x}" cy="{y}" r="3.5"/>'
            f'<text x="{left}" y="{y + 4}">{escape(name)} <tspan>{escape(types)}</tspan></text></g>'
        )
    size = f'width="{width:.0f}" height="{_ROW * (len(rows) + 1)}"'
    return f'<svg class="graph" {size}>{"".join(edges + labels)}</svg>'


def _reads(op: Operation) -> list[SSAValue]:
    return [value for inner in op.walk() for value in inner.operands]


def _point(lane: int, row: int) -> tuple[int, int]:
    return _LANE * (lane + 1), _ROW * (row + 1)


def _short(value: SSAValue) -> str:
    return str(value.type).removeprefix("!nn.tensor<").removesuffix(">")


def memory(calls: Sequence[tuple[str, float, int]], workspace: int) -> str:
    """A bar for each call of (kernel, seconds, live bytes), as wide as the time that it takes."""
    width, height, top = 1000, 180, 24
    total = sum(seconds for _, seconds, _ in calls) or 1
    scale = height / max([workspace, 1, *(size for _, _, size in calls)])
    bars: list[str] = []
    labels: list[str] = []
    x = 0.0
    for kernel, seconds, size in calls:
        step, rise = width * seconds / total, size * scale
        place = f'x="{x:.2f}" y="{top + height - rise:.1f}" width="{step:.2f}" height="{rise:.1f}"'
        label = f"{escape(kernel)}: {megabytes(size)}"
        bars.append(f"<rect {place}><title>{label}</title></rect>")
        if step >= _LABEL_HEIGHT:
            upright = f"translate({x + step / 2:.1f} {top + height - 4}) rotate(-90)"
            labels.append(f'<text class="label" transform="{upright}">{label}</text>')
        x += step
    level, floor = top + height - workspace * scale, top + height
    return (
        f'<svg class="memory" viewBox="0 0 {width} {floor + 22}">{"".join(bars + labels)}'
        f'<path d="M0 {level:.1f}H{width}" stroke-dasharray="4"/><path d="M0 {floor}H{width}"/>'
        f'<text y="{level - 8:.1f}">workspace: {megabytes(workspace)}</text>'
        f'<text y="{floor + 17}">0</text>'
        f'<text x="{width}" y="{floor + 17}" text-anchor="end">{total * 1e3:.3g} ms</text></svg>'
    )


def megabytes(size: int) -> str:
    return f"{size / 1e6:.3g} MB" if size < 1e9 else f"{size / 1e6:.0f} MB"
