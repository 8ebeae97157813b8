"""The rules of the loop dialect, and how to find the parts of a module."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import cast

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, Region, SSAValue

from tenfold.dialects import loop
from tenfold.dialects.loop import BufferType, Element, IntegerOp, ValueType
from tenfold.errors import ModelError
from tenfold.ir import dtypes
from tenfold.ir.declarative import describe
from tenfold.ir.dtypes import BOOL, I64
from tenfold.ir.primitives import PRIMITIVES
from tenfold.ir.syntax import walk_dims
from tenfold.shapes.dims import Dim

MAX_UNROLL = 4096
"""How many copies of an op the unrolled loops around it may make."""
MAX_STACK = 2**20
"""How many bytes one `loop.local` may have."""

_ENTRY_ONLY = (loop.Guard, loop.Alloc, loop.Workspace, loop.Output, loop.Weight, loop.Seed)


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
    return cast(tuple[loop.Buffer, ...], function.body.block.args)


def call_place(call: loop.Call) -> str:
    """The call, as an error message names it."""
    if len(call.nodes) > 1:
        return "one of the nodes " + ", ".join(f"'{node}'" for node in call.nodes[:8])
    return f"node '{call.nodes[0]}'" if call.nodes else describe(call.location)


def verify_loops(module: ModuleOp) -> None:
    """Raises ModelError at the first op that breaks a rule. A module need not have an entry."""
    verifier, entries, symbols = _Verifier(kernels_of(module)), 0, set[str]()
    for op in module.ops:
        if isinstance(op, loop.Kernel):
            _expect(op, op.symbol not in symbols, f"'{op.symbol}' is defined twice")
            symbols.add(op.symbol)
            verifier.kernel(op)
        elif isinstance(op, loop.Entry):
            _expect(op, (entries := entries + 1) == 1, "a module has only one entry")
            verifier.entry(op)
        else:
            _expect(op, not isinstance(op, loop.Op), "must be inside a kernel or the entry")


def _expect(op: Operation, condition: object, message: str) -> None:
    if not condition:
        raise ModelError(f"{op.name}: {message}", describe(op.location))


@dataclass(frozen=True)
class _Scope:
    symbols: set[str]
    counters: frozenset[str] = frozenset()
    """Those of the unrolled loops around, which are constants in each copy."""
    values: dict[SSAValue, bool] = field(default_factory=dict[SSAValue, bool])
    """What is visible, and whether it is on the stack."""
    in_entry: bool = False
    in_task: bool = False
    copies: int = 1


class _Verifier:
    def __init__(self, kernels: dict[str, loop.Kernel]) -> None:
        self.kernels = kernels
        self._parallel: dict[str, bool | None] = {}
        """Whether each kernel starts tasks, itself or through a call; None while that is open."""

    def kernel(self, op: loop.Kernel) -> None:
        if op.symbol not in self._parallel:
            self._parallel[op.symbol] = None
            self._function(op, _Scope(_define(op, op.sizes, set())))
            self._parallel[op.symbol] = any(map(self._starts_tasks, op.walk()))

    def _starts_tasks(self, op: Operation) -> bool:
        calls = isinstance(op, loop.Call) and self._parallel[op.callee]
        return calls or isinstance(op, loop.Parallel)

    def entry(self, op: loop.Entry) -> None:
        sizes = [size for port in op.inputs for size in port.type.shape]
        symbols = {size.name for size in sizes if size.name} | loop.THREADS.names
        _known(op, sizes, symbols)
        wanted = tuple(BufferType(Element(port.type.dtype)) for port in op.inputs)
        _expect(
            op,
            op.body.blocks and op.body.block.arg_types == wanted,
            "must take a buffer of each input's type",
        )
        self._function(op, _Scope(symbols, in_entry=True))
        given = {inner.number for inner in op.walk() if isinstance(inner, loop.Output)}
        for number, port in enumerate(op.outputs):
            _expect(op, number in given, f"output '{port.name}' has no loop.output")

    def _function(self, op: loop.Function, scope: _Scope) -> None:
        _expect(op, len(op.body.blocks) == 1, "a region must be one block")
        takes_buffers = all(isinstance(arg.type, BufferType) for arg in op.body.block.args)
        _expect(op, takes_buffers, "takes only buffers")
        self._region(op, op.body, replace(scope, values=dict.fromkeys(op.body.block.args, False)))

    def _region(self, parent: Operation, region: Region, scope: _Scope) -> None:
        _expect(parent, len(region.blocks) == 1, "a region must be one block")
        bare = isinstance(parent, loop.Function) or not region.block.args
        _expect(parent, bare, "its region takes no arguments")
        scope = replace(scope, symbols=set(scope.symbols), values=dict(scope.values))
        for op in region.block.ops:
            inner = isinstance(op, loop.Op) and not isinstance(op, loop.Function)
            _expect(op, inner, "cannot be inside a function of the loop dialect")
            self._op(cast(loop.Op, op), scope)

    def _op(self, op: loop.Op, scope: _Scope) -> None:
        _check_parts(op, scope)
        _check_types(op)
        match op:
            case loop.For():
                self._for(op, scope)
            case loop.Parallel():
                _expect(op, not scope.in_entry, "belongs in a kernel")
                _expect(op, not scope.in_task, "cannot be inside another loop.parallel")
                symbols = _define(op, [op.counter, op.worker], set(scope.symbols))
                shared = {
                    value: False
                    for value, on_stack in scope.values.items()
                    if isinstance(value.type, BufferType) and not on_stack
                }
                inner = replace(scope, symbols=symbols, values=shared, in_task=True)
                self._region(op, op.body, inner)
            case loop.If():
                for region in op.regions:
                    self._region(op, region, scope)
            case loop.Let() | loop.Bind():
                _define(op, [op.symbol], scope.symbols)
            case loop.Call():
                self._call(op, scope)
            case loop.Output():
                ports = cast(loop.Entry, _function_of(op)).outputs
                _expect(op, 0 <= op.number < len(ports), f"there is no output {op.number}")
                _expect(
                    op,
                    op.element.dtype == ports[op.number].type.dtype,
                    "must have the output's type",
                )
                _known(op, ports[op.number].type.shape, scope.symbols)
            case _:
                pass
        on_stack = isinstance(op, loop.View) and scope.values[op.buffer]
        scope.values.update(dict.fromkeys(op.results, on_stack or isinstance(op, loop.Local)))

    def _for(self, op: loop.For, scope: _Scope) -> None:
        _expect(op, op.step > 0, "the step must be positive")
        _expect(op, op.start.bounds()[1] >= 0, "cannot count from below 0")
        inner = replace(scope, symbols=_define(op, [op.counter], set(scope.symbols)))
        if op.unroll:
            constant = (op.start.names | op.stop.names) <= scope.counters
            _expect(op, constant, "unrolling needs constant bounds")
            copies = scope.copies * max(((op.stop - op.start).constant or 1) // op.step, 1)
            _expect(op, copies <= MAX_UNROLL, f"unrolls to more than {MAX_UNROLL} copies")
            inner = replace(inner, counters=scope.counters | op.counter.names, copies=copies)
        self._region(op, op.body, inner)

    def _call(self, op: loop.Call, scope: _Scope) -> None:
        _expect(op, op.callee in self.kernels, f"there is no kernel '{op.callee}'")
        self.kernel(callee := self.kernels[op.callee])
        _expect(op, self._parallel[op.callee] is not None, f"'{op.callee}' calls itself")
        nests = scope.in_task and self._parallel[op.callee]
        _expect(op, not nests, f"'{op.callee}' holds a loop.parallel, and so does its caller")
        given, wanted = (
            ", ".join(str(buffer.type.data) for buffer in buffers)
            for buffers in (op.buffers, parameters_of(callee))
        )
        _expect(op, given == wanted, f"'{op.callee}' takes buffers of ({wanted}), not ({given})")
        count = len(callee.sizes)
        _expect(op, len(op.sizes) == count, f"'{op.callee}' takes {count} sizes")


def _function_of(op: Operation) -> Operation:
    while not isinstance(op, loop.Function) and (parent := op.parent_op()):
        op = parent
    return op


def _define(op: Operation, symbols: Iterable[Dim], known: set[str]) -> set[str]:
    for symbol in symbols:
        _expect(op, symbol.name, f"{symbol} is not a symbol")
        _expect(op, symbol.name not in known, f"{symbol} is already defined")
        known |= symbol.names
    return known


def _known(op: Operation, sizes: Iterable[Dim], symbols: set[str]) -> None:
    for size in sizes:
        if not size.names <= symbols:
            _expect(op, False, f"{min(size.names - symbols)} is not defined here")


def _check_parts(op: loop.Op, scope: _Scope) -> None:
    """The op may stand here, and has the results, operands and symbols that it should."""
    _expect(op, scope.in_entry or not isinstance(op, _ENTRY_ONLY), "belongs in the entry")
    returns = [op.returns] if op.returns else []
    _expect(op, [type(result.type) for result in op.results] == returns, "has the wrong results")
    _expect(
        op, not (scope.in_entry and returns and op.element.lanes > 1), "the entry has no vectors"
    )
    for name, declared in op.fields.items():
        part = getattr(op, name)
        if declared.is_operand:
            wanted = BufferType if name.startswith("buffer") else ValueType
            for value in part if declared.role == "variadic" else [part]:
                _expect(op, isinstance(value.type, wanted), f"'{name}' must be a {wanted.name}")
                rule = ": tasks share only buffers that are not local" * scope.in_task
                _expect(op, value in scope.values, f"'{name}' is not visible here{rule}")
        elif declared.role == "param" and name not in ("symbol", "counter", "worker", "recipe"):
            _known(op, [part] if isinstance(part, Dim) else walk_dims(part), scope.symbols)


def _check_types(op: loop.Op) -> None:
    match op:
        case loop.Arithmetic():
            _check_arithmetic(op, [arg.type.data for arg in op.args], op.element)
        case loop.Load() | loop.Store():
            value = op.element if isinstance(op, loop.Load) else op.value.type.data
            held = op.buffer.type.data
            fits = value == held or (held.lanes == 1 and held.dtype == value.dtype)
            _expect(op, fits, f"a buffer of {held} does not hold {value}")
            plain = held.lanes == 1 or (op.stride == 1 and op.count is None)
            _expect(op, plain, "a buffer of vectors takes no stride or count")
        case loop.Local():
            size = op.size * op.element.lanes * op.element.dtype.itemsize
            _expect(op, 0 <= size <= MAX_STACK, f"must have from 0 to {MAX_STACK} bytes")
        case loop.View():
            _expect(op, op.element.lanes == 1, "must have scalar elements")
            held = op.buffer.type.data
            _expect(op, held.lanes == 1 or held.dtype != BOOL, "cannot view vectors of i1")
        case loop.Weight():
            _expect(op, op.element.dtype == op.recipe.type.dtype, "must have the recipe's type")
        case loop.Seed():
            _expect(op, op.element == Element(dtypes.U64), "must hold a ui64")
        case loop.Constant():
            array = op.value.array
            fits = array.dtype == op.element.dtype and array.shape in ((), (op.element.lanes,))
            _expect(op, fits, f"{op.value} is not a value of {op.element}")
        case loop.Size():
            _expect(op, op.element == Element(I64), "must be an i64")
        case loop.Bind():
            _expect(op, op.value.type.data == Element(I64), "takes an i64")
        case loop.Check():
            _expect(op, op.condition.type.dtype == BOOL, "takes an i1")
        case loop.Splat():
            _expect(
                op, op.value.type.data == Element(op.element.dtype), "takes a scalar of its type"
            )
        case loop.Shuffle():
            lanes, source = op.element.lanes, op.first.type
            alike = source == op.second.type and source.dtype == op.element.dtype
            vectors = min(lanes, source.lanes) > 1
            _expect(op, alike and vectors, "operands and result must be vectors of one type")
            valid = len(op.picks) == lanes and all(0 <= i < 2 * source.lanes for i in op.picks)
            _expect(op, valid, f"needs {lanes} picks from 0 to {2 * source.lanes - 1}")
        case IntegerOp():
            _expect(op, not (fault := op.fault()), fault or "")
        case loop.Fold():
            dtype = op.value.type.dtype
            _expect(op, PRIMITIVES[op.kind].accepts(dtype), f"does not take {dtypes.NAMES[dtype]}")
            _expect(op, op.element == Element(dtype), "gives a scalar of the operand's type")
        case _:
            pass


def _check_arithmetic(op: loop.Arithmetic, args: list[Element], result: Element) -> None:
    primitive = PRIMITIVES.get(op.name.removeprefix("loop."))
    arity = primitive.arity if primitive else 3 if isinstance(op, loop.Select) else 1
    _expect(op, len(args) == arity, f"takes {arity} operands")
    _expect(op, all(arg.lanes == result.lanes for arg in args), "lanes must agree")
    dtype = args[-1].dtype
    if primitive:
        _expect(op, len(set(args)) == 1, "the operands must have one type")
        _expect(op, primitive.accepts(dtype), f"does not take {dtypes.NAMES[dtype]}")
        wanted = Element(BOOL if primitive.compares else dtype, result.lanes)
        _expect(op, result == wanted, f"gives {wanted}, not {result}")
    elif isinstance(op, loop.Select):
        fits = args[0].dtype == BOOL and args[1] == args[2] == result
        _expect(op, fits, "takes an i1 and two values of its type")
    elif isinstance(op, loop.Bitcast):
        _expect(op, dtype.itemsize == result.dtype.itemsize, "the sizes must agree")
