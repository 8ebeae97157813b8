"""State: the tensors that a model carries from one call to the next."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, BlockArgument, Data
from xdsl.parser import AttrParser
from xdsl.printer import Printer

from tenfold.dialects.nn.function import Fused, yielded
from tenfold.dialects.nn.movement import replaced
from tenfold.dialects.nn.op import Op, Run, producer
from tenfold.dialects.nn.types import TensorType, Value
from tenfold.ir.declarative import read_with
from tenfold.ir.dtypes import Array
from tenfold.ir.scalar import ElementBuilder, Index, Scalar
from tenfold.ir.syntax import codec_for
from tenfold.shapes.dims import Dim
from tenfold.shapes.facts import Facts, at_least, at_most


@dataclass(frozen=True)
class Carried:
    """Says that what one call returns as `output` is the next call's `input`.

    With an `axis`, both are one buffer that has room to spare on that axis. The model reads only
    the part in use, and writes only beyond it. How much is in use is carried too: it is n in the
    shape [0, n] of the input and the output that are both named `length`.
    """

    input: str
    output: str
    axis: int | None = None
    length: str | None = None


class StateAttr(Data[tuple[Carried, ...]]):
    """The module attribute `nn.state`: `#nn.state<[<input = "h", output = "next_h">]>`."""

    name = "nn.state"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> tuple[Carried, ...]:
        with parser.in_angle_brackets():
            return read_with(parser, codec_for(tuple[Carried, ...]).read)

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(f"<{codec_for(tuple[Carried, ...]).show(self.data)}>")


def state_of(module: ModuleOp) -> tuple[Carried, ...]:
    attribute = module.attributes.get(StateAttr.name)
    return attribute.data if isinstance(attribute, StateAttr) else ()


def set_state(module: ModuleOp, state: Sequence[Carried]) -> None:
    module.attributes.pop(StateAttr.name, None)
    if state:
        module.attributes[StateAttr.name] = StateAttr(tuple(state))


class Append(Op):
    """`buffer` with `part` written over it, from `start` on along `axis`.

    The buffer is an argument of the function. Where the result is returned, only the part is written.
    """

    name = "nn.append"
    buffer: Value
    part: Value
    axis: int
    start: Dim

    moves_data = True

    def infer_types(self, facts: Facts) -> TensorType:
        whole = self.buffer.type.shape
        self.expect(isinstance(self.buffer.owner, Block), "the buffer must be an argument")
        self.expect_alike(self.buffer, self.part)
        self.expect_axis(self.axis, min(len(whole), self.part.type.rank))
        self.expect_shape(facts, "part", replaced(whole, self.axis, self.size))
        facts.require_nonnegative("start", self.start)
        facts.require(at_most(self.start + self.size, whole[self.axis]), "the state is full")
        return self.buffer.type

    @property
    def size(self) -> Dim:
        return self.part.type.shape[self.axis]

    def evaluate(self, run: Run) -> Array:
        result, start = run[self.buffer].copy(), run.size(self.start)
        used = slice(start, start + run.size(self.size))
        result.swapaxes(0, self.axis)[used] = run[self.part].swapaxes(0, self.axis)
        return result

    def element(self, b: ElementBuilder, index: Index) -> Scalar:
        position = index[self.axis] - self.start
        return b.choose(
            [at_least(position, 0), at_most(position, self.size - 1)],
            lambda: b.load(self.part, replaced(index, self.axis, position)),
            lambda: b.load(self.buffer, index),
        )


def appended_to(op: Op | None) -> Value | None:
    """The buffer of an `nn.append`, or of an `nn.fused` that ends with one."""
    if isinstance(op, Fused):
        inner = appended_to(producer(yielded(op.body)[0]))
        return op.inputs[inner.index] if isinstance(inner, BlockArgument) else None
    return op.buffer if isinstance(op, Append) else None
