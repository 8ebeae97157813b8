"""Decides what is stored where, and turns the main function into an entry that calls kernels.

    %0 = nn.relu %x : !nn.tensor<[n], f32>
    ---
    loop.kernel "relu" [n] (%y, %x) {
      loop.compute (%x) into (%y) (%0: !nn.tensor<[n], f32>) { %1 = nn.relu %0 ... }
    }
    loop.entry [...] -> [...] target "x86-64-v3" (%x) {
      %0 = loop.output 0 : f32
      loop.call "relu"(%0, %x) [n]
    }

A returned value is written straight to the caller's memory, a reshape shares its operand's, and
any other value gets a `loop.alloc`. Equal ops share a kernel. The output of an `nn.append` starts
from its input, so a caller who gives the same memory for both has it updated in place.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp, NameLoc
from xdsl.ir import Block, Operation, Region, SSAValue

from tenfold.dialects import loop, nn
from tenfold.dialects.nn import function as signature
from tenfold.dialects.nn.constants import Recipe
from tenfold.dialects.nn.op import arguments
from tenfold.dialects.nn.scheduling import schedule_of
from tenfold.dialects.nn.shapes import facts_of, refine_shapes
from tenfold.dialects.nn.state import appended_to
from tenfold.errors import UnsupportedError
from tenfold.ir import dtypes, locations
from tenfold.ir.declarative import describe
from tenfold.ir.dtypes import BOOL, I64, U64, DType
from tenfold.lowering.builders.function import Address
from tenfold.lowering.builders.module import ModuleBuilder
from tenfold.lowering.builders.nests import NestBuilder
from tenfold.lowering.extern_costs import extern_costs
from tenfold.lowering.outlining import kernel_key, outline
from tenfold.lowering.tuning import LoweringPass, entries
from tenfold.shapes import dims
from tenfold.shapes.facts import Facts, at_most
from tenfold.transforms.inline import select_main


def _copy(b: NestBuilder, dtype: DType) -> str:
    """Copies elements."""
    into, source = b.parameter("y", dtype), b.parameter("x", dtype)
    b.write_array(into, [b.size_parameter("count")], lambda i: source[i[0]])
    return f"copy_{dtypes.NAMES[dtype]}"


def _has_loops(op: Operation) -> bool:
    return (choice := schedule_of(op)) is not None and choice.names_axes


def _is_view(op: nn.Op) -> bool:
    parts = list(op.body.ops)[:-1] if type(op) is nn.Fused else [op]
    return len(op.operands) == 1 and all(
        isinstance(part, nn.Reshape) and not _has_loops(part) for part in parts
    )


def _node_names(op: nn.Op) -> tuple[str, ...]:
    places = locations.places(op.location)
    return tuple(p.desc.data if isinstance(p, NameLoc) else describe(p) for p in places)


class _EntryBuilder:
    def __init__(self, function: func.FuncOp, module: ModuleBuilder, facts: Facts) -> None:
        self.function, self.facts = function, facts
        self.inputs = arguments(function.body.block)
        self.known = {name for x in self.inputs for size in x.type.shape for name in size.names}
        symbols = self.known.union(
            *(op.defined_symbols() for op in function.walk() if isinstance(op, nn.Op))
        )
        if str(loop.THREADS) in symbols:
            raise UnsupportedError(f"the name {loop.THREADS} is reserved; rename that dim")
        module.symbols |= symbols
        self.code = NestBuilder(module, facts)
        self.buffers: dict[SSAValue, Address] = {}
        self.kernels: dict[Hashable, loop.Kernel] = {}
        self.returned = signature.returned(function)
        self.outputs: dict[int, Address] = {}

    def build(self) -> loop.Entry:
        ports = [
            tuple(loop.Port(name, x.type) for name, x in zip(names, values, strict=True))
            for names, values in (
                (signature.input_names(self.function), self.inputs),
                (signature.output_names(self.function), self.returned),
            )
        ]
        for x in self.inputs:
            self.buffers[x] = self.code.parameter(x.name_hint or "x", x.type.dtype)
        self._block(self.function.body.block, self.facts)
        for number, value in enumerate(self.returned):
            self._copy(self.outputs[number], value)
        return loop.Entry(
            Region(self.code.block), ports[0], ports[1], self.code.module.tuning.target.name
        )

    def _block(self, block: Block, facts: Facts) -> None:
        for op in block.ops:
            if block is self.function.body.block and not isinstance(op, nn.Guard):
                self._declare_outputs()
            match op:
                case nn.Guard():
                    self.code.add(loop.Guard(op.condition, op.reason, op.choice))
                case nn.Bind():
                    self._bind(op)
                case nn.Seed():
                    self.buffers[op.result] = self.code.buffer(loop.Seed(), U64)
                case nn.Write():
                    type_ = op.input.type
                    variable = loop.Variable(op.variable, op.start + type_.size)
                    self._copy(self.code.buffer(variable, type_.dtype) + op.start, op.input)
                case nn.Read():
                    variable = loop.Variable(op.variable, op.result.type.size)
                    self._copy(
                        self._define(op.result), op.result, self.code.buffer(variable, op.dtype)
                    )
                case nn.If():
                    self._if(op, facts)
                case nn.Scan():
                    self._scan(op, facts)
                case nn.Constant() | nn.Weight() | nn.Yield() | func.ReturnOp():
                    pass
                case nn.Op() if _is_view(op) and op.result not in self.returned:
                    self.buffers[op.result] = self._read(op.operands[0])
                case nn.Op():
                    self._call(op, facts)
                case _:
                    raise UnsupportedError(f"{op.name} cannot be lowered", describe(op.location))

    def _declare_outputs(self) -> None:
        for number, value in enumerate(self.returned):
            if number not in self.outputs and all(
                size.names <= self.known for size in value.type.shape
            ):
                output = loop.Output(number, self._appended_input(value))
                self.outputs[number] = self.code.buffer(output, value.type.dtype)

    def _appended_input(self, value: nn.Value) -> int | None:
        """The number of the input that a result is appended to, if it is returned."""
        buffer = appended_to(nn.producer(value))
        is_whole = buffer in self.inputs and buffer is not None and buffer.type == value.type
        return self.inputs.index(buffer) if is_whole and value in self.returned else None

    def _weight(self, recipe: Recipe) -> Address:
        return self.code.buffer(loop.Weight(recipe), recipe.type.dtype)

    def _read(self, value: SSAValue) -> Address:
        recipe = nn.recipe_of(value)
        return self.buffers[value] if recipe is None else self._weight(recipe)

    def _allocate(self, type_: nn.TensorType) -> Address:
        return self.code.buffer(loop.Alloc(self.facts.factored(type_.size)), type_.dtype)

    def _define(self, value: nn.Value) -> Address:
        """The memory of a result: the caller's, if it is returned."""
        output = self.outputs.get(self.returned.index(value)) if value in self.returned else None
        self.buffers[value] = output or self._allocate(value.type)
        return self.buffers[value]

    def _copy(self, into: Address, value: nn.Value, source: Address | None = None) -> None:
        if (source := source or self._read(value)) != into:
            routine = self.code.routine(_copy, value.type.dtype)
            self.code.call(routine, [into, source], [value.type.size])

    def _call(self, op: nn.Op, facts: Facts) -> None:
        nodes = _node_names(op)
        # A kernel may rely on its callers' guards, so branches with their own share none.
        if (key := (facts, kernel_key(op))) not in self.kernels:
            self.kernels[key] = outline(op, self.code.module, facts, nodes)
        kernel, buffers = self.kernels[key], [self._define(result) for result in op.outputs]
        if (old := appended_to(op)) is not None and self._appended_input(op.result) is None:
            self._copy(buffers[0], old)
        buffers += [self._read(x) for x in dict.fromkeys(op.tensors)]
        views = tuple(address.buffer for address in buffers)
        # Those of other calls follow from their schedules.
        costs = extern_costs(op, facts) if isinstance(op, nn.Extern) else ()
        self.code.add(loop.Call(kernel.symbol, views, kernel.sizes, *costs, nodes=nodes))

    def _bind(self, op: nn.Bind) -> None:
        code = self.code
        size = code.cast(code.load_from(self._read(op.input)), I64)
        unsigned = code.arithmetic("bitcast", size, dtype=U64)
        valid = code.arithmetic("le", unsigned, code.constant(dims.LIMIT, U64), dtype=BOOL)
        code.add(loop.Check(valid, "a size that depends on data is out of range"))
        code.add(loop.Bind(op.symbol, size))
        self.known |= op.symbol.names

    def _region(self, region: Region, facts: Facts) -> Sequence[nn.Value]:
        has_guards = any(isinstance(op, nn.Guard) for op in region.block.ops)
        self._block(region.block, facts_of(region.block, facts) if has_guards else facts)
        return signature.yielded(region)

    def _if(self, op: nn.If, facts: Facts) -> None:
        results = [self._define(result) for result in op.outputs]
        flag = self.code.load_from(self._read(op.condition))

        def side(region: Region) -> None:
            for result, value in zip(results, self._region(region, facts), strict=True):
                self._copy(result, value)

        self.code.if_else(
            [self.code.is_true(flag)], lambda: side(op.then), lambda: side(op.otherwise)
        )

    def _scan(self, op: nn.Scan, facts: Facts) -> None:
        code, (iteration, *states) = self.code, arguments(op.body.block)
        results = [self._define(result) for result in op.outputs]
        for result, start in zip(results, op.states, strict=False):
            self._copy(result, start)
        step = code.symbol("iteration", op.count)
        with code.counting(step, 0, op.count):
            if op.conditional:
                code.add(loop.Break(at_most(code.is_true(code.load_from(results[0])).lhs, 0)))
            self.buffers.update(zip(states, results, strict=False))
            code.store_to(code.value(loop.Size(step), I64), self._define(iteration))
            values = self._region(op.body, facts)
            for stack, value in list(zip(results, values, strict=True))[len(states) :]:
                self._copy(stack + step * value.type.size, value)
            sources = [self._read(value) for value in values[: len(states)]]
            for number, (source, value) in enumerate(zip(sources, values, strict=False)):
                if source in results[:number]:  # That state is about to be replaced.
                    sources[number] = self._allocate(value.type)
                    self._copy(sources[number], value)
            for result, value, source in zip(results, values, sources, strict=False):
                self._copy(result, value, source)


@dataclass(frozen=True)
class Bufferize(LoweringPass):
    """Gives each op, or nn.fused group, a kernel on buffers, and makes main an entry that calls them."""

    name = "bufferize"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if entries(op):
            return
        select_main(op)
        function = signature.main_function(op)
        self.record_options(op)
        module = ModuleBuilder(op, self.tuning_for(op, function))
        entry = _EntryBuilder(function, module, refine_shapes(function)).build()
        for old in [old for old in op.ops if not isinstance(old, loop.Kernel)]:
            old.detach()
        op.body.block.add_op(entry)
