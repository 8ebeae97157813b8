"""What a schedule is, on any machine."""

from __future__ import annotations

import inspect
import math
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from typing import Any, ClassVar, TypeVar

from tenfold.dialects import nn
from tenfold.dialects.loop import Tile
from tenfold.dialects.nn.scheduling import Choice
from tenfold.errors import ModelError
from tenfold.ir import dtypes
from tenfold.ir.declarative import describe
from tenfold.ir.syntax import Codec, TextError, codec_for, read_all
from tenfold.lowering.builders.kernel import BaseKernelBuilder
from tenfold.lowering.tuning import Tuning
from tenfold.lowering.weights import Packer
from tenfold.shapes.dims import DimLike
from tenfold.shapes.facts import Facts
from tenfold.support.faults import blame_plugin
from tenfold.support.registry import Table
from tenfold.transforms.rewriter import Decline

T = TypeVar("T")


class parameter(cached_property[T]):
    """Marks a method of a schedule whose value is printed in the IR, where a user may change it.

    The method gives the default, and its return annotation the syntax.
    """

    @cached_property
    def codec(self) -> Codec:
        if "return" not in self.func.__annotations__:
            raise TypeError(f"the parameter '{self.attrname}' needs a return annotation")
        return codec_for(inspect.get_annotations(self.func, eval_str=True)["return"])


class BaseSchedule(ABC):
    """One way to compute an op: an algorithm with its parameters.

    A subclass has a `name`, says which ops it serves by annotating `op`, and defines `cost` and
    `emit`. Of the schedules that serve an op and do not decline it, the cheapest is selected.
    """

    name: ClassVar[str]
    has_epilogue: ClassVar[bool] = True
    """Whether ops that follow may join its kernel."""

    table: ClassVar[Table[type[BaseSchedule]]] = Table("schedule")
    """Where a subclass with a `name` registers. Each machine has its own, and this one is for all."""
    serves: ClassVar[Any] = nn.Op
    parameters: ClassVar[dict[str, parameter[Any]]] = {}
    op: Any

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.serves = inspect.get_annotations(cls, eval_str=True).get("op", cls.serves)
        own: dict[str, parameter[Any]] = {
            n: p for n, p in vars(cls).items() if isinstance(p, parameter)
        }
        cls.parameters = cls.parameters | own
        if "name" in vars(cls):
            if not (cls.name.isidentifier() and cls.name.isascii()):
                raise TypeError(f"the name of a schedule must be one word, unlike '{cls.name}'")
            cls.table.define(cls.name, cls)

    def __init__(self, op: nn.Op, tuning: Tuning, facts: Facts) -> None:
        self.op, self.facts = op, facts
        self.target, self.nominal, self.optimize = tuning.target, tuning.nominal, tuning.optimize
        self.precision = tuning.precision

    def check(self) -> None:  # noqa: B027
        """Raises `Decline` unless the schedule, with its parameters, computes the op correctly."""

    def check_unasked(self) -> None:  # noqa: B027
        """Raises `Decline` if only a user may choose the schedule, since it loses accuracy or memory."""

    @abstractmethod
    def cost(self) -> float:
        """About how many cycles one core takes at the nominal sizes.

        Raising `Decline` keeps the schedule from being selected, but a user or a search may still take it.
        """

    @abstractmethod
    def emit(self, b: BaseKernelBuilder) -> None:
        """Writes the loops. They read operands with `b.load`, and store with `b.finish`."""

    def candidates(self) -> Iterable[Mapping[str, object]]:
        """What `tenfold tune` tries: each sets some parameters, and the others stay as they are.

        It is asked again with the best so far in place. Those that `check` declines are left out.
        """
        return ()

    def scaled(self, name: str) -> Iterator[Mapping[str, object]]:
        """Candidates in which a parameter that is a number or a tile is larger or smaller."""
        for factor in 2, 0.5, 4, 0.25:
            match value := getattr(self, name):
                case Tile(rows, columns):
                    yield {name: Tile(math.ceil(rows * factor), columns)}
                    yield {name: Tile(rows, math.ceil(columns * factor))}
                case _:
                    yield from [{name: math.ceil(value * factor)}] if value else ()

    def packers(self) -> Mapping[nn.Value, Packer]:
        """How `emit` packs weights by moves, pads and exact casts. A gather may then read them there."""
        return {}

    @property
    def fuses(self) -> bool:
        """Whether other ops may join its kernel at all."""
        return len(self.op.results) == 1

    def flops(self) -> DimLike:
        """The arithmetic that the kernel does, for profiles."""
        return self.op.flops()

    def reuse(self, operand: nn.Value) -> float:
        """How often each element of the operand is loaded, and so its prologue computed."""
        return 1

    def absorbs(self, op: nn.Op) -> bool:
        """Whether the prologue may hold `op`: a reduction, or for the first operand an op that has a
        schedule too."""
        return False

    def expect(self, holds: object, reason: str) -> None:
        if not holds:
            raise Decline(reason)

    def expect_f32(self) -> None:
        self.expect(computes_in_f32(self.op), "it computes in f32, on tensors that are not empty")

    @classmethod
    def read_parameters(cls, choice: Choice) -> dict[str, object]:
        values, known = dict[str, object](), ", ".join(cls.parameters) or "none"
        for name, text in choice.parameters:
            if name not in cls.parameters:
                raise Decline(f"it has no parameter '{name}'; it has {known}")
            try:
                values[name] = read_all(text, cls.parameters[name].codec.read)
            except TextError as error:
                raise Decline(f"{name} = {text}: {error}") from None
        return values

    def set_parameters(self, choice: Choice) -> None:
        vars(self).update(self.read_parameters(choice))

    def choice(self) -> Choice:
        """The schedule as its attribute holds it. A parameter that is None is left out."""
        with reporting_faults(type(self), self.op):
            shown = [
                (name, each.codec.show(value))
                for name, each in self.parameters.items()
                if (value := getattr(self, name)) is not None
            ]
        return Choice(self.name, tuple(shown))


@contextmanager
def reporting_faults(kind: type[BaseSchedule | nn.Op], op: nn.Op) -> Generator[None]:
    """Turns whatever a plugin's schedule or `loops` raises into an error at the op."""
    try:
        yield
    except Decline as decline:
        message = f"{op.name}: the schedule does not suit this op: {decline}"
        raise ModelError(message, describe(op.location)) from None
    except Exception as error:
        what = f"the schedule {kind.name}" if issubclass(kind, BaseSchedule) else "'loops'"
        blame_plugin(error, kind, f"{op.name}: {what}", describe(op.location))
        raise


def computes_in_f32(op: nn.Op) -> bool:
    types = [value.type for value in (*op.tensors, *op.outputs)]
    kinds = {dtypes.computed_in(t.dtype) for t in types} - {dtypes.BOOL}
    return kinds == {dtypes.F32} and not any(0 in t.shape for t in types)
