"""Functions, loops, branches, and the ops that name symbols."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.ir import Region

from tenfold.dialects.loop.op import Buffer, Function, Op, Value
from tenfold.dialects.nn.types import TensorType
from tenfold.ir.syntax import Reader, quote
from tenfold.shapes import dims
from tenfold.shapes.dims import Dim
from tenfold.shapes.facts import Condition

THREADS = dims.symbol("tf_threads")
"""In the entry function: the number of workers, at least 1. Those of a GPU are its multiprocessors."""


@dataclass(frozen=True)
class Port:
    """An input or an output of the model."""

    name: str
    type: TensorType

    def __str__(self) -> str:
        return f"{quote(self.name)} : {self.type}"

    @staticmethod
    def read(reader: Reader) -> Port:
        name = reader.string()
        reader.expect(":")
        return Port(name, TensorType.read(reader))


class Kernel(Function):
    """A function of buffers and sizes. The comment, such as its source nodes, goes into the C.

    `schedule` records the one that wrote its loops.
    """

    name = "loop.kernel"
    symbol: str
    sizes: tuple[Dim, ...]
    comment: str = ""
    schedule: str = ""

    syntax = " $symbol $sizes{? comment $comment?}{? schedule $schedule?} $body"


class Entry(Function):
    """The model. Its body takes the inputs, whose shapes give their symbols values.

    `target` names the processor that the code was scheduled for.
    """

    name = "loop.entry"
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    target: str

    syntax = " $inputs -> $outputs target $target $body"


class Compute(Op):
    """Reads `inputs` as row-major tensors, runs nn ops on them, and writes what they yield to
    `outputs`. The pass `expand-schedules` replaces it with loops.

    It is the only op of its kernel, which the entry calls with its own symbols and whose ops may
    rely on the entry's guards. For the inputs that `weights` numbers, calls pass a `loop.weight`.
    """

    name, has_arguments = "loop.compute", True
    inputs: tuple[Buffer, ...]
    outputs: tuple[Buffer, ...]
    body: Region
    weights: tuple[int, ...] = ()

    syntax = " ($inputs) into ($outputs){? weights $weights?} $body"


class Extern(Compute):
    """A `loop.compute` that stays to the end, and becomes a call that this back end writes.

    Its constants are in its body.
    """

    name = "loop.extern"
    backend: str = ""

    syntax = " $backend ($inputs) into ($outputs) $body"


class Call(Op):
    """Calls a kernel. In the entry function, `nodes` names the source nodes and `flops` counts work."""

    name = "loop.call"
    callee: str
    buffers: tuple[Buffer, ...]
    sizes: tuple[Dim, ...]
    flops: Dim = dims.ZERO
    traffic: Dim = dims.ZERO
    nodes: tuple[str, ...] = ()

    syntax = " $callee($buffers) $sizes{? flops $flops?}{? traffic $traffic?}{? nodes $nodes?}"


class For(Op):
    """Counts from `start` to below `stop`. With `unroll`, which needs constant bounds, C has no loop."""

    name = "loop.for"
    counter: Dim
    start: Dim
    stop: Dim
    body: Region
    step: int = 1
    unroll: bool = False

    defining = ("counter",)
    syntax = " $counter = $start to $stop{? step $step?}{? unroll $unroll?} $body"


class Break(Op):
    """In the body of a `loop.for` of the entry function: ends that loop if the condition holds."""

    name = "loop.break"
    condition: Condition

    syntax = " $condition"


class Parallel(Op):
    """Runs `count` tasks on any threads, and waits for them. It does not nest, even through calls.

    `worker` is below the number of threads, and no two tasks have the same at one time. Only
    buffers and symbols are used from outside; buffers from `loop.local` are not.
    """

    name = "loop.parallel"
    counter: Dim
    count: Dim
    worker: Dim
    body: Region

    defining = "counter", "worker"
    syntax = " $counter to $count worker $worker $body"


class If(Op):
    """Branches on conditions on indices, all of which must hold."""

    name = "loop.if"
    conditions: tuple[Condition, ...]
    then: Region
    otherwise: Region

    syntax = " $conditions $then{? else $otherwise?}"


class Let(Op):
    """Names a nonnegative dim."""

    name = "loop.let"
    symbol: Dim
    value: Dim

    defining = ("symbol",)
    syntax = " $symbol = $value"


class Bind(Op):
    """Names a nonnegative i64 scalar, so that dims can use it."""

    name = "loop.bind"
    symbol: Dim
    value: Value

    defining = ("symbol",)
    syntax = " $symbol = $value"


class Guard(Op):
    """In the entry function: fails the run at once unless the condition holds."""

    name = "loop.guard"
    condition: Condition
    reason: str
    choice: int = 0

    syntax = " $condition, $reason{? choice $choice?}"


class Check(Op):
    """If a lane is false, the run fails once the kernel is done. The code after it must be safe."""

    name = "loop.check"
    condition: Value
    reason: str

    syntax = " $condition, $reason"
