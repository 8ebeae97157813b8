"""The rules of the loop dialect, and how to find the parts of a module."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import cast, get_args

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, Region, SSAValue

from tenfold.dialects import loop
from tenfold.dialects.loop import BufferType, Element, ValueType
from tenfold.dialects.loop.calls import Callers
from tenfold.dialects.loop.effects import Effects, checked_effects
from tenfold.dialects.loop.grid_rules import check_grid_rules
from tenfold.dialects.loop.memory import origin
from tenfold.dialects.loop.nests import Ranged
from tenfold.dialects.loop.op import function_of
from tenfold.dialects.loop.type_rules import check_types
from tenfold.dialects.nn.extern import body_fault
from tenfold.dialects.nn.function import yielded
from tenfold.dialects.nn.scheduling import has_schedule
from tenfold.dialects.nn.types import TensorType
from tenfold.dialects.nn.verifier import verify_body
from tenfold.errors import ModelError
from tenfold.ir.declarative import describe, expect
from tenfold.shapes.dims import Dim

MAX_UNROLL = 4096
"""How many copies of an op the unrolled loops around it may make."""

_ENTRY_ONLY = (
    loop.Guard,
    loop.Alloc,
    loop.Workspace,
    loop.Output,
    loop.Weight,
    loop.Seed,
    loop.Variable,
    loop.Break,
)
_KERNEL_ONLY = loop.Parallel | loop.Grid | loop.Compute | loop.Gemm | loop.ScalarRoot
_IN_SCALAR_BODIES = (
    *(loop.Load, loop.Store, loop.Constant, loop.Size, loop.Arithmetic, loop.Let, loop.Bind),
    *(loop.Reduce, loop.Choose, loop.Checked, loop.Yield),
)


def is_lowered(module: ModuleOp) -> bool:
    return any(isinstance(op, loop.Function) for op in module.ops)


def entry_of(module: ModuleOp) -> loop.Entry:
    entries = [op for op in module.ops if isinstance(op, loop.Entry)]
    if len(entries) != 1:
        notes = [] if is_lowered(module) else ["the pass lower makes one"]
        raise ModelError(f"the module must have one loop.entry, not {len(entries)}", notes=notes)
    return entries[0]


def kernels_of(module: ModuleOp) -> dict[str, loop.Kernel]:
    return {op.symbol: op for op in module.ops if isinstance(op, loop.Kernel)}


def parameters_of(function: loop.Function) -> tuple[loop.Buffer, ...]:
    return cast("tuple[loop.Buffer, ...]", function.body.block.args)


def call_place(call: loop.Call) -> str:
    """The call, as an error message names it."""
    if len(call.nodes) > 1:
        return "one of the nodes " + ", ".join(f"'{node}'" for node in call.nodes[:8])
    return f"node '{call.nodes[0]}'" if call.nodes else describe(call.location)


def verify_loops(module: ModuleOp) -> None:
    """Raises ModelError at the first op that breaks a rule. A module need not have an entry."""
    verifier, entries, symbols = _Verifier(module), 0, set[str]()
    for op in module.ops:
        if isinstance(op, loop.Kernel):
            expect(op, op.symbol not in symbols, f"'{op.symbol}' is defined twice")
            symbols.add(op.symbol)
            verifier.kernel(op)
        elif isinstance(op, loop.Entry):
            expect(op, (entries := entries + 1) == 1, "a module has only one entry")
            verifier.entry(op)
        else:
            expect(op, not isinstance(op, loop.Op), "must be inside a kernel or the entry")


@dataclass(frozen=True)
class _Context:
    """What an op can see, and what lies around it."""

    symbols: set[str]
    counters: frozenset[str] = frozenset()
    """The counters of the unrolled loops around, which are constants in each copy."""
    values: dict[SSAValue, bool] = field(default_factory=dict[SSAValue, bool])
    """What is visible, and whether it is on the stack."""
    in_entry: bool = False
    in_task: bool = False
    grid: loop.Grid | None = None
    varying: set[str] = field(default_factory=set[str])
    """The symbols that may differ between the threads of a block."""
    copies: int = 1
    written: set[SSAValue] | None = None
    """In a scalar body: the buffers that it has stored to so far."""


class _Verifier:
    def __init__(self, module: ModuleOp) -> None:
        self.kernels, self.callers = kernels_of(module), Callers(module)
        self._parallel: dict[str, bool | None] = {}
        """Whether each kernel starts tasks, itself or through a call; None while that is open."""
        self._effects: dict[str, Effects] = {}

    def kernel(self, op: loop.Kernel) -> None:
        if op.symbol not in self._parallel:
            self._parallel[op.symbol] = None
            self._function(op, _Context(_define(op, op.sizes, set())))
            self._effects[op.symbol] = checked_effects(op, self._effects)
            self._parallel[op.symbol] = any(map(self._starts_tasks, op.walk()))

    def _starts_tasks(self, op: Operation) -> bool:
        if isinstance(op, loop.Call):
            return bool(self._parallel[op.callee])
        is_parallel = isinstance(op, loop.Parallel | loop.Grid)
        return op.parallel if isinstance(op, loop.Nest) else is_parallel

    def entry(self, op: loop.Entry) -> None:
        sizes = [size for port in op.inputs for size in port.type.shape]
        symbols = {size.name for size in sizes if size.name} | loop.THREADS.names
        _known(op, sizes, symbols)
        wanted = tuple(BufferType(Element(port.type.dtype)) for port in op.inputs)
        expect(
            op,
            op.body.blocks and op.body.block.arg_types == wanted,
            "must take a buffer of each input's type",
        )
        self._function(op, _Context(symbols, in_entry=True))
        checked_effects(op, self._effects)
        given = {inner.number for inner in op.walk() if isinstance(inner, loop.Output)}
        for number, port in enumerate(op.outputs):
            expect(op, number in given, f"output '{port.name}' has no loop.output")

    def _function(self, op: loop.Function, context: _Context) -> None:
        expect(op, len(op.body.blocks) == 1, "a region must be one block")
        takes_buffers = all(isinstance(arg.type, BufferType) for arg in op.body.block.args)
        expect(op, takes_buffers, "takes only buffers")
        self._region(op, op.body, replace(context, values=dict.fromkeys(op.body.block.args, False)))

    def _region(self, parent: Operation, region: Region, context: _Context) -> None:
        expect(parent, len(region.blocks) == 1, "a region must be one block")
        bare = isinstance(parent, loop.Function) or not region.block.args
        expect(parent, bare, "its region takes no arguments")
        context = replace(
            context,
            symbols=set(context.symbols),
            values=dict(context.values),
            varying=set(context.varying),
        )
        for op in region.block.ops:
            inner = isinstance(op, loop.Op) and not isinstance(op, loop.Function)
            expect(op, inner, "cannot be inside a function of the loop dialect")
            self._op(cast(loop.Op, op), context)

    def _op(self, op: loop.Op, context: _Context) -> None:
        _check_parts(op, context)
        check_types(op)
        check_grid_rules(op, context.grid)
        if context.written is not None:
            _check_scalar(op, context.written)
        match op:
            case loop.For():
                self._for(op, context)
            case loop.Parallel():
                self._region(op, op.body, _in_task(op, _inside(op, context)))
            case loop.Grid():
                inner = _in_task(op, _inside(op, context))
                self._region(op, op.body, replace(inner, grid=op, varying=set(op.thread.names)))
            case loop.Pipeline():
                self._pipeline(op, context)
            case loop.Nest() | loop.Reduce() | loop.Choose():
                self._scalar_regions(op, context)
            case loop.Yield():
                parent = op.parent_op()
                is_last = op.next_op is None and isinstance(parent, loop.Reduce | loop.Choose)
                expect(op, is_last, "must end a region of loop.reduce or loop.choose")
            case loop.Break():
                is_inside = isinstance(parent := op.parent_op(), loop.For) and not parent.unroll
                expect(op, is_inside, "must be in the body of a loop.for that is not unrolled")
            case loop.Compute():
                self._compute(op, context)
            case loop.If():
                for region in op.regions:
                    self._region(op, region, context)
            case loop.Let() | loop.Bind():
                _define(op, [op.symbol], context.symbols)
                if isinstance(op, loop.Bind) or op.value.names & context.varying:
                    context.varying.update(op.symbol.names if context.grid else ())
            case loop.Call():
                self._call(op, context)
            case loop.Output():
                ports = (entry := cast(loop.Entry, function_of(op))).outputs
                expect(op, 0 <= op.number < len(ports), f"there is no output {op.number}")
                expect(
                    op,
                    op.element.dtype == ports[op.number].type.dtype,
                    "must have the output's type",
                )
                _known(op, ports[op.number].type.shape, context.symbols)
                alike = [i for i, x in enumerate(entry.inputs) if x.type == ports[op.number].type]
                expect(op, op.input in (None, *alike), "must start from an input of its own type")
            case _:
                pass
        on_stack = isinstance(op, loop.View) and context.values[op.buffer]
        context.values.update(dict.fromkeys(op.results, on_stack or isinstance(op, loop.Local)))

    def _for(self, op: loop.For, context: _Context) -> None:
        expect(op, op.step > 0, "the step must be positive")
        expect(op, op.start.bounds()[1] >= 0, "cannot count from below 0")
        inner = _inside(op, context)
        if op.start.names & context.varying:
            inner = replace(inner, varying=context.varying | op.counter.names)
        if op.unroll:
            constant = (op.start.names | op.stop.names) <= context.counters
            expect(op, constant, "unrolling needs constant bounds")
            copies = context.copies * max(((op.stop - op.start).constant or 1) // op.step, 1)
            expect(op, copies <= MAX_UNROLL, f"unrolls to more than {MAX_UNROLL} copies")
            inner = replace(inner, counters=context.counters | op.counter.names, copies=copies)
        self._region(op, op.body, inner)

    def _pipeline(self, op: loop.Pipeline, context: _Context) -> None:
        inner = _inside(op, context)
        self._region(op, op.feed, replace(_uniform(op, inner), varying=set(op.feeder.names)))
        self._region(op, op.use, replace(inner, symbols=inner.symbols - op.feeder.names))

    def _scalar_regions(self, op: loop.Nest | loop.Reduce | loop.Choose, context: _Context) -> None:
        inner = _inside(op, context) if isinstance(op, Ranged) else context
        if isinstance(op, loop.Nest) and op.schedule:
            fault = op.schedule.fault([str(each.counter.name) for each in op.ranges], op.parallel)
            expect(op, not fault, fault or "")
        if isinstance(op, loop.Nest) and op.parallel and context.grid:
            inner = _uniform(op, inner)
        elif isinstance(op, loop.Nest) and op.parallel:
            inner = _in_task(op, inner)
            _known(op, [loop.THREADS], context.symbols)
        if context.written is None:
            inner = replace(inner, written=set())
        for region in op.regions:
            self._region(op, region, inner)
            if op.results:
                last = region.block.last_op
                fits = isinstance(last, loop.Yield) and last.value.type.data == op.element
                expect(op, fits, f"each region must end with a loop.yield of {op.element}")

    def _compute(self, op: loop.Compute, context: _Context) -> None:
        kernel = cast(loop.Kernel, op.parent_op())
        is_alone = op.prev_op is None and op.next_op is None and op.parent_op() is function_of(op)
        expect(op, is_alone, "must be the only op of its kernel")
        expect(op, len(op.body.blocks) == 1, "a region must be one block")
        verify_body(op.body.block, self.callers.facts(kernel), set(context.symbols))
        for buffers, values in (op.inputs, op.body.block.args), (op.outputs, yielded(op.body)):
            held = [Element(cast(TensorType, value.type).dtype) for value in values]
            expect(op, [x.type.data for x in buffers] == held, "takes a buffer for each tensor")
        if isinstance(op, loop.Extern):
            expect(op, not (fault := body_fault(op.body)), fault or "")
        distinct = {*op.inputs, *op.outputs}
        expect(op, len(distinct) == len(op.operands), "takes each buffer once")
        expect(op, op.outputs, "must have an output")
        expect(op, all(0 <= i < len(op.inputs) for i in op.weights), "weights must number inputs")
        for call in self.callers.of(kernel):
            expect(call, isinstance(function_of(call), loop.Entry), "belongs in the entry")
            expect(call, call.sizes == kernel.sizes, f"must pass the sizes {list(kernel.sizes)}")
            given = dict(zip(parameters_of(kernel), call.buffers, strict=False))
            for i in op.weights:
                weight = given[op.inputs[i]].owner if op.inputs[i] in given else None
                size = cast(TensorType, op.body.block.args[i].type).size
                fits = isinstance(weight, loop.Weight) and weight.recipe.type.size == size
                expect(
                    call, fits, f"input {i} of '{kernel.symbol}' must be a loop.weight of {size}"
                )

    def _call(self, op: loop.Call, context: _Context) -> None:
        expect(op, op.callee in self.kernels, f"there is no kernel '{op.callee}'")
        self.kernel(callee := self.kernels[op.callee])
        expect(op, self._parallel[op.callee] is not None, f"'{op.callee}' calls itself")
        nests = context.in_task and self._parallel[op.callee]
        expect(op, not nests, f"'{op.callee}' holds a loop.parallel, and so does its caller")
        given, wanted = (
            ", ".join(str(buffer.type.data) for buffer in buffers)
            for buffers in (op.buffers, parameters_of(callee))
        )
        expect(op, given == wanted, f"'{op.callee}' takes buffers of ({wanted}), not ({given})")
        count = len(callee.sizes)
        expect(op, len(op.sizes) == count, f"'{op.callee}' takes {count} sizes")


def _inside(op: loop.Op, context: _Context) -> _Context:
    """The context of an op's body, which also has the symbols that the op defines."""
    return replace(context, symbols=_define(op, op.defined_symbols(), set(context.symbols)))


def _in_task(op: loop.Op, context: _Context) -> _Context:
    expect(op, not context.in_task, "cannot be inside another loop.parallel")
    shared = {
        value: False
        for value, on_stack in context.values.items()
        if isinstance(value.type, BufferType) and not on_stack
    }
    return replace(context, values=shared, in_task=True)


def _uniform(op: loop.Op, context: _Context) -> _Context:
    """The context of a body that any thread of a block may run. It sees nothing of one thread's."""
    around: Operation | None = op
    while isinstance(around, loop.Op) and around is not context.grid:
        is_uniform = all(size.names.isdisjoint(context.varying) for size in around.used_dims())
        expect(op, is_uniform, "all threads of a block must reach it alike")
        around = around.parent_op()
    inner = _in_task(op, replace(context, in_task=False))
    return replace(inner, symbols=inner.symbols - context.varying)


def _check_scalar(op: loop.Op, written: set[SSAValue]) -> None:
    """Checks that the op may stand in the body of a nest, a reduction or a choice."""
    expect(op, isinstance(op, _IN_SCALAR_BODIES), "cannot be inside a scalar body")
    types = [cast(ValueType, value.type) for value in (*op.operands, *op.results)]
    expect(op, all(type_.lanes == 1 for type_ in types), "a scalar body has no vectors")
    if isinstance(op, loop.Load | loop.Store):
        expect(op, op.stride == 1 and op.count is None, "a scalar body has no stride or count")
    if isinstance(op, loop.Load):
        expect(op, origin(op.buffer) not in written, "must come before the stores to its buffer")
    elif isinstance(op, loop.Store):
        written.add(origin(op.buffer))
        parent, last = op.parent_op(), op.parent and op.parent.last_op
        is_term = isinstance(last, loop.Yield) and last.value is op.value
        allowed = isinstance(parent, loop.Nest) or (isinstance(parent, loop.Reduce) and is_term)
        expect(op, allowed, "must be directly in a loop.nest, or store the term of a loop.reduce")
        is_buried = parent and isinstance(parent.parent_op(), loop.Reduce | loop.Choose)
        expect(op, not is_buried, "its loop.reduce cannot be inside another, or in a loop.choose")


def _define(op: Operation, symbols: Iterable[Dim], known: set[str]) -> set[str]:
    for symbol in symbols:
        expect(op, symbol.name, f"{symbol} is not a symbol")
        expect(op, symbol.name not in known, f"{symbol} is already defined")
        known |= symbol.names
    return known


def _known(op: Operation, sizes: Iterable[Dim], symbols: set[str]) -> None:
    for size in sizes:
        if not size.names <= symbols:
            expect(op, False, f"{min(size.names - symbols)} is not defined here")


def _check_parts(op: loop.Op, context: _Context) -> None:
    """Checks that the op may stand here, and has the results, operands and symbols that it
    should."""
    expect(op, context.in_entry or not isinstance(op, _ENTRY_ONLY), "belongs in the entry")
    expect(op, not (context.in_entry and isinstance(op, _KERNEL_ONLY)), "belongs in a kernel")
    expect(
        op,
        not has_schedule(op),
        "takes no such attribute; a nest has `schedule <...>` after its ranges",
    )
    returns = [op.returns] if op.returns else []
    expect(op, [type(result.type) for result in op.results] == returns, "has the wrong results")
    expect(
        op, not (context.in_entry and returns and op.element.lanes > 1), "the entry has no vectors"
    )
    for name, declared in op.fields.items():
        if declared.is_operand:
            part, annotation = getattr(op, name), declared.annotation
            (wanted,) = get_args(
                get_args(annotation)[0] if declared.role == "variadic" else annotation
            )
            for value in part if declared.role == "variadic" else [part]:
                expect(op, isinstance(value.type, wanted), f"'{name}' must be a {wanted.name}")
                rule = ": tasks share only buffers that are not local" * context.in_task
                expect(op, value in context.values, f"'{name}' is not visible here{rule}")
    _known(op, op.used_dims(), context.symbols)
