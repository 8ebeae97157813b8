"""The attributes that hold lowering's decisions, so that they are printed and can be edited."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Literal

from xdsl.ir import Data, Operation
from xdsl.parser import AttrParser
from xdsl.printer import Printer

from tenfold.ir.declarative import read_with
from tenfold.ir.syntax import Reader, codec_for

SCHEDULE = "schedule"
"""The name of an op's `ScheduleAttr`."""

_VALUE = re.compile(r'"(?:[^"\\\n]|\\.)*"|\[[^\]\n]*\]|[\w.+-]+')


@dataclass(frozen=True)
class Choice:
    """The name of a schedule, and the text of each parameter. Only the schedule can read those."""

    name: str
    parameters: tuple[tuple[str, str], ...] = ()

    def __str__(self) -> str:
        return ", ".join([self.name, *(f"{name} = {text}" for name, text in self.parameters)])

    @staticmethod
    def read(reader: Reader) -> Choice:
        name, parameters = reader.word(), dict[str, str]()
        while reader.accept(","):
            if (key := reader.word()) in parameters:
                reader.fail(f"'{key}' is given twice")
            reader.expect("=")
            parameters[key] = reader.match(_VALUE, "a value")
        return Choice(name, tuple(parameters.items()))

    @property
    def names_axes(self) -> bool:
        """Whether it arranges the loops over the axes of the op's result."""
        return self.name == "generic" and bool(self.parameters)


class ScheduleAttr(Data[Choice]):
    """How an op is computed: `#nn.schedule<matmul, tile = 6x64, block = 96x256>`."""

    name = "nn.schedule"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Choice:
        def read(reader: Reader) -> Choice:
            reader.expect("<")
            choice = Choice.read(reader)
            reader.expect(">")
            return choice

        return read_with(parser, read)

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(f"<{self.data}>")


def has_schedule(op: Operation) -> bool:
    return SCHEDULE in op.attributes


def schedule_of(op: Operation) -> Choice | None:
    attribute = op.attributes.get(SCHEDULE)
    return attribute.data if isinstance(attribute, ScheduleAttr) else None


@dataclass(frozen=True)
class TuningOptions:
    """The options of `lower`. `caches` gives the bytes of L1, L2 and L3, if not the target's own.
    `adders` says that the processor has them, though not all of its target do."""

    target: str
    caches: tuple[int, ...] = ()
    hints: tuple[str, ...] = ()
    optimize: Literal["speed", "size"] = "speed"
    precision: str = "model"
    adders: bool = False

    def __post_init__(self) -> None:
        if len(self.caches) not in (0, 3) or any(size < 4096 for size in self.caches):
            raise ValueError("caches must be three sizes of at least 4096 bytes")


class TuningAttr(Data[TuningOptions]):
    """The module attribute `nn.tuning`: what the schedules were selected for. Later steps go by it."""

    name = "nn.tuning"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> TuningOptions:
        return read_with(parser, codec_for(TuningOptions).read)

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(codec_for(TuningOptions).show(self.data))
