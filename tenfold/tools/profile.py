"""Where a model's time goes, kernel by kernel."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Sequence
from dataclasses import asdict, dataclass

from tenfold.runtime.profiling import Timing
from tenfold.tools.display import milliseconds, print_json, print_table
from tenfold.tools.peak import Peak, peak_of
from tenfold.tools.subject import Subject

HEADS = "kernel", ">calls", ">ms", ">share", ">GFLOP/s", ">GB/s", ">of peak", "nodes"
_SHOWN_NODES = 3


@dataclass(frozen=True)
class Row:
    kernel: str
    calls: int
    seconds: float
    share: float
    flops: int
    traffic: int
    bound: str
    """Which of the machine's limits is the closer one: "arithmetic" or "memory"."""
    of_peak: float
    nodes: list[str]

    def cells(self) -> list[str]:
        def rate(amount: int) -> str:
            return f"{amount / self.seconds / 1e9:.1f}" if amount and self.seconds else ""

        more = len(self.nodes) - _SHOWN_NODES
        return [
            self.kernel,
            str(self.calls),
            milliseconds(self.seconds),
            f"{self.share:.1%}",
            rate(self.flops),
            rate(self.traffic),
            f"{self.of_peak:.0%} {'flop' if self.bound == 'arithmetic' else 'byte'}",
            ", ".join(self.nodes[:_SHOWN_NODES]) + f" and {more} more" * (more > 0),
        ]


def summarize(timings: Sequence[Timing], peak: Peak, each_call: bool = False) -> list[Row]:
    """A row for each kernel, the slowest first, or else for each call in order."""
    groups: dict[str | int, list[Timing]] = {}
    for number, timing in enumerate(timings):
        groups.setdefault(number if each_call else timing.kernel, []).append(timing)
    total = sum(timing.seconds for timing in timings)

    def row(calls: list[Timing]) -> Row:
        seconds = sum(call.seconds for call in calls)
        flops, traffic = sum(call.flops for call in calls), sum(call.traffic for call in calls)
        least, bound = max((flops / peak.flops, "arithmetic"), (traffic / peak.bandwidth, "memory"))
        share, of_peak = (seconds / total, least / seconds) if seconds else (0, 0)
        nodes = list(dict.fromkeys(node for call in calls for node in call.nodes))
        return Row(
            calls[0].kernel, len(calls), seconds, share, flops, traffic, bound, of_peak, nodes
        )

    rows = list(map(row, groups.values()))
    return rows if each_call else sorted(rows, key=lambda row: -row.seconds)


def headline(rows: Sequence[Row], peak: Peak) -> str:
    return (
        f"{milliseconds(sum(row.seconds for row in rows))} ms in "
        f"{sum(row.calls for row in rows)} calls on {peak.workers}; "
        f"the machine's peak is {peak.flops / 1e9:.0f} GFLOP/s, "
        f"and {peak.bandwidth / 1e9:.1f} GB/s from main memory"
    )


def command(args: Namespace) -> int:
    subject = Subject(args)
    model, feeds = subject.compiled()
    timings = model.profile(feeds, runs=args.runs or 10)
    peak = peak_of(model, subject.threads)
    rows = summarize(timings, peak, args.each_call)
    if args.json:
        figures = {"flops": peak.flops, "bandwidth": peak.bandwidth}
        print_json({"threads": subject.threads, "peak": figures, "kernels": [*map(asdict, rows)]})
    else:
        print_table(HEADS, map(Row.cells, rows))
        print(headline(rows, peak))
    return 0
