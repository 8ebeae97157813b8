"""Turns the main function into kernels of loops, and an entry that calls them.

    %y = nn.relu %x : !nn.tensor<[n], f32>

becomes

    loop.kernel "relu" [n] (%y, %x) { loop.for i = 0 to n step 8 { ... } }
    loop.entry [...] -> [...] target "x86-64-v3" (%x) {
      %y = loop.output 0 : f32
      loop.call "relu"(%y, %x) [n]
    }

Equal ops share a kernel. Values between kernels get a `loop.alloc`.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp, NameLoc
from xdsl.ir import Block, Region, SSAValue

from tenfold.dialects import loop, nn
from tenfold.dialects.nn import function as signature
from tenfold.dialects.nn.constants import Recipe
from tenfold.dialects.nn.op import arguments
from tenfold.dialects.nn.shapes import facts_of, refine_shapes
from tenfold.errors import UnsupportedError
from tenfold.ir import dtypes, scalar
from tenfold.ir.declarative import describe
from tenfold.ir.dtypes import DType
from tenfold.ir.syntax import map_dims
from tenfold.lowering.build_kernel import Built, build_kernel, kernel_key
from tenfold.lowering.builders.compose import Composer
from tenfold.lowering.builders.function import Address, FunctionBuilder, ModuleBuilder
from tenfold.lowering.builders.kernel import Argument, Operand, Result, Scratch
from tenfold.lowering.tuning import LoweringPass, Tuning
from tenfold.lowering.vectorize.nests import nest
from tenfold.shapes import dims
from tenfold.shapes.facts import Facts
from tenfold.transforms import locations


def _copy(code: FunctionBuilder, dtype: DType) -> str:
    """Copies elements."""
    into, source = code.parameter("y", dtype), code.parameter("x", dtype)
    count = code.size_parameter("count", 1 << 16)
    nest(Composer(code, Facts()), [count], lambda i: [into.write(i[0], source[i[0]])])
    return f"copy_{dtypes.NAMES[dtype]}"


def _expose_factors(block: Block, facts: Facts) -> None:
    """Writes h as 4 * (h floordiv 4) where 4 divides it, so that loops can be split at its factors."""
    for value in [*block.args, *(result for op in block.ops for result in op.results)]:
        assert isinstance(value.type, nn.TensorType)
        value._type = value.type.map_dims(facts.factored)  # pyright: ignore[reportPrivateUsage]
    for op in block.ops:
        if isinstance(op, nn.Op) and op.results:
            for name, param in list(op.params()):
                if (factored := map_dims(param.data, facts.factored)) != param.data:
                    op.set_param(name, factored)
        if isinstance(op, nn.Fused):
            _expose_factors(op.body.block, facts)


def _is_view(op: nn.Op) -> bool:
    parts = list(op.body.ops)[:-1] if isinstance(op, nn.Fused) else [op]
    return len(op.operands) == 1 and all(isinstance(part, nn.Reshape) for part in parts)


def _node_names(op: nn.Op) -> tuple[str, ...]:
    places = locations.places(op.location)
    return tuple(p.desc.data if isinstance(p, NameLoc) else describe(p) for p in places)


class _Entry:
    def __init__(self, function: func.FuncOp, tuning: Tuning) -> None:
        self.function, self.tuning = function, tuning
        self.inputs = arguments(function.body.block)
        self.known = {name for x in self.inputs for size in x.type.shape for name in size.names}
        symbols = self.known.union(
            *(op.defined_symbols() for op in function.walk() if isinstance(op, nn.Op))
        )
        if str(loop.THREADS) in symbols:
            raise UnsupportedError(f"the name {loop.THREADS} is reserved; rename that dim")
        self.library = ModuleBuilder(tuning.target, tuning.nominal, symbols)
        self.code = FunctionBuilder(self.library)
        self.buffers: dict[SSAValue, Address] = {}
        self.kernels: dict[Hashable, Built] = {}
        self.returned = signature.returned(function)
        self.outputs: dict[int, Address] = {}

    def build(self, facts: Facts) -> loop.Entry:
        ports = [
            tuple(loop.Port(name, x.type) for name, x in zip(names, values, strict=True))
            for names, values in (
                (signature.input_names(self.function), self.inputs),
                (signature.output_names(self.function), self.returned),
            )
        ]
        for x in self.inputs:
            self.buffers[x] = self.code.parameter(x.name_hint or "x", x.type.dtype)
        self._block(self.function.body.block, facts)
        for number, value in enumerate(self.returned):
            self._copy(self.outputs[number], value)
        return loop.Entry(Region(self.code.block), ports[0], ports[1], self.tuning.target.name)

    def _block(self, block: Block, facts: Facts) -> None:
        _expose_factors(block, facts)
        for op in block.ops:
            if block is self.function.body.block and not isinstance(op, nn.Guard):
                self._declare_outputs()
            match op:
                case nn.Guard():
                    self.code.add(loop.Guard(op.condition, op.reason))
                case nn.Bind():
                    self._bind(op)
                case nn.Seed():
                    self.buffers[op.result] = self.code.memory(loop.Seed(), dtypes.U64)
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
                self.outputs[number] = self.code.memory(loop.Output(number), value.type.dtype)

    def _weight(self, recipe: Recipe) -> Address:
        return self.code.memory(loop.Weight(recipe), recipe.type.dtype)

    def _read(self, value: SSAValue) -> Address:
        recipe = nn.recipe_of(value)
        return self.buffers[value] if recipe is None else self._weight(recipe)

    def _allocate(self, type_: nn.TensorType) -> Address:
        return self.code.memory(loop.Alloc(type_.size), type_.dtype)

    def _define(self, value: nn.Value) -> Address:
        """The memory of a result: the caller's, if it is returned."""
        output = self.outputs.get(self.returned.index(value)) if value in self.returned else None
        self.buffers[value] = output or self._allocate(value.type)
        return self.buffers[value]

    def _copy(self, into: Address, value: nn.Value, source: Address | None = None) -> None:
        if (source := source or self._read(value)) != into:
            routine = self.library.routine(_copy, value.type.dtype)
            self.code.call(routine, [into, source], [value.type.size])

    def _call(self, op: nn.Op, facts: Facts) -> None:
        nodes = _node_names(op)
        if (key := kernel_key(op)) not in self.kernels:
            self.kernels[key] = build_kernel(
                op, self.library, facts.fork(), self.tuning, ", ".join(nodes[:4])
            )
        built = self.kernels[key]
        for result in op.outputs:
            self._define(result)
        pairs = [self._argument(op, argument) for argument in built.arguments]
        traffic = sum((size * memory.dtype.itemsize for memory, size in pairs), dims.ZERO)
        buffers = tuple(memory.buffer for memory, _ in pairs)
        self.code.add(
            loop.Call(
                built.function.symbol, buffers, built.function.sizes, built.flops, traffic, nodes
            )
        )

    def _argument(self, op: nn.Op, argument: Argument) -> tuple[Address, dims.Dim]:
        """The buffer, and how many of its elements have to come from memory or go there."""
        match argument:
            case Operand(number, pack):
                value = op.tensors[number]
                if pack is None or (recipe := nn.recipe_of(value)) is None:
                    return self._read(value), value.type.size
                return self._weight(packed := pack(recipe)), packed.type.size
            case Result(number):
                return self.buffers[op.outputs[number]], op.outputs[number].type.size
            case Scratch(size, dtype):
                return self.code.memory(loop.Alloc(size), dtype), dims.ZERO

    def _bind(self, op: nn.Bind) -> None:
        size = self._read(op.input)[0].to(dtypes.I64)
        valid = size.bits_as(dtypes.U64) <= dims.LIMIT
        message = "a size that depends on data is out of range"
        safe = scalar.check(valid, scalar.where(valid, size, 0), message)
        with self.code.scope():
            (value,) = Composer(self.code, Facts()).emitter.emit(safe)
        self.code.add(loop.Bind(op.symbol, value))
        self.known |= op.symbol.names

    def _region(self, region: Region, facts: Facts) -> Sequence[nn.Value]:
        self._block(region.block, facts_of(region.block, facts))
        return signature.yielded(region)

    def _if(self, op: nn.If, facts: Facts) -> None:
        results = [self._define(result) for result in op.outputs]
        for taken in self.code.when_true(self.code.load(self._read(op.condition))):
            values = self._region(op.then if taken else op.otherwise, facts)
            for result, value in zip(results, values, strict=True):
                self._copy(result, value)

    def _scan(self, op: nn.Scan, facts: Facts) -> None:
        code, (iteration, *states) = self.code, arguments(op.body.block)
        results = [self._define(result) for result in op.outputs]
        for result, start in zip(results, op.states, strict=False):
            self._copy(result, start)
        with code.loop("iteration", op.count) as step:
            # The body reads copies, since one state may be yielded in the place of another.
            for state, result in zip(states, results, strict=False):
                self._copy(self._define(state), state, result)
            code.store(code.value(loop.Size(step), dtypes.I64), self._define(iteration))
            for number, value in enumerate(self._region(op.body, facts)):
                offset = step * value.type.size if number >= len(states) else 0
                self._copy(results[number] + offset, value)


@dataclass(frozen=True)
class ConvertToLoops(LoweringPass):
    """Gives each op, or nn.fused group, a kernel of loops, and makes main an entry that calls them."""

    name = "convert-to-loops"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if any(isinstance(inner, loop.Entry) for inner in op.ops):
            return
        function = signature.main_function(op)
        facts = refine_shapes(function)
        entry = _Entry(function, self.tuning(function))
        lowered = entry.build(facts)
        for old in list(op.ops):
            old.detach()
        op.body.block.add_ops([*entry.library.kernels, lowered])
