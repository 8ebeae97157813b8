"""Leaves Tenfold for upstream MLIR: func, linalg, tensor, arith, math, scf and cf.

%y = nn.matmul %x, %w : !nn.tensor<[n, 8], f32>

becomes

%n = tensor.dim %x, %c0 : tensor<?x4xf32>
%e = tensor.empty(%n) : tensor<?x8xf32>
%z = linalg.fill ins(%zero : f32) outs(%e : tensor<?x8xf32>) -> tensor<?x8xf32>
%y = linalg.generic {indexing_maps = [(i, j, k) -> (i, k), (i, j, k) -> (k, j), (i, j, k) -> (i, j)],
                     iterator_types = ["parallel", "parallel", "reduction"]}
     ins(%x, %w) outs(%z) { ... arith.mulf ... arith.addf ... }
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from xdsl.context import Context
from xdsl.dialects import cf, func, scf
from xdsl.dialects.builtin import ModuleOp, UnknownLoc
from xdsl.ir import Block, Operation, Region, SSAValue
from xdsl.passes import ModulePass

from tenfold.dialects import nn
from tenfold.dialects.nn.constants import WeightsAttr, weight_store
from tenfold.dialects.nn.function import input_names, main_function, output_names, returned, yielded
from tenfold.dialects.nn.op import arguments
from tenfold.dialects.nn.shapes import facts_of, refine_shapes
from tenfold.errors import Error, ModelError, UnsupportedError
from tenfold.ir import scalar
from tenfold.ir.declarative import describe
from tenfold.ir.dtypes import I64
from tenfold.ir.scalar import Index, Scalar
from tenfold.ir.weights import WeightStore
from tenfold.linalg import signature, tensors, tracer
from tenfold.linalg.generic import Generics
from tenfold.linalg.scope import BlockWriter
from tenfold.linalg.sequential import Loops
from tenfold.linalg.types import INDEX, Tensor
from tenfold.shapes import dims
from tenfold.shapes.facts import Facts
from tenfold.transforms.inline import select_main


@dataclass(frozen=True)
class ConvertNNToLinalg(ModulePass):
    """Exports the main function and its weights to upstream MLIR: linalg on builtin tensors."""

    name = "convert-nn-to-linalg"
    is_export: ClassVar[bool] = True

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for other in op.ops:
            if not isinstance(other, func.FuncOp):
                message = f"{other.name} cannot be exported to linalg, which takes only nn ops"
                raise UnsupportedError(message, describe(other.location))
        select_main(op)
        exported = _export(main_function(op))
        for old in list(op.ops):
            op.body.block.erase_op(old)
        op.body.block.add_op(exported)
        op.attributes.pop(WeightsAttr.name, None)


def _export(function: func.FuncOp) -> func.FuncOp:
    facts, block, results = refine_shapes(function), function.body.block, returned(function)
    inputs = list(zip(input_names(function), (x.type for x in arguments(block)), strict=True))
    outputs = list(zip(output_names(function), (x.type for x in results), strict=True))
    seeds = [op.result for op in function.walk() if isinstance(op, nn.Seed)]
    inputs += [("seed", seed.type) for seed in seeds[:1]]

    body, given = signature.begin(inputs)
    known: dict[SSAValue, Tensor] = dict(zip(block.args, given, strict=False))
    known.update((seed, given[-1]) for seed in seeds)
    _Exporter(known, weight_store(function)).block(block, body, facts)
    exported = signature.finish(body, inputs, outputs, [known[value] for value in results])
    _remove_unused(exported)
    return exported


@dataclass
class _Exporter:
    tensors: dict[SSAValue, Tensor]
    """What each nn value has become."""
    weights: WeightStore | None

    def block(self, block: Block, scope: BlockWriter, facts: Facts) -> None:
        for op in block.ops:
            if not isinstance(op, nn.Op) or isinstance(op, nn.Yield):
                continue
            try:
                results = self._op(op, scope, facts)
            except Error as error:
                error.place = error.place or describe(op.location)
                raise
            except TypeError as error:
                raise ModelError(f"{op.name}: {error}", describe(op.location)) from error
            for value, x in zip(op.outputs, results, strict=True):
                self.tensors[value] = tensors.cast(scope, x, value.type.shape)
            _locate(scope.block, op)

    def _region(
        self, region: Region, inputs: Sequence[Tensor], scope: BlockWriter, facts: Facts
    ) -> list[Tensor]:
        for arg, x in zip(arguments(region.block), inputs, strict=True):
            self.tensors[arg] = tensors.cast(scope, x, arg.type.shape)
        self.block(region.block, scope, facts_of(region.block, facts))
        return [self.tensors[value] for value in yielded(region)]

    def _op(self, op: nn.Op, scope: BlockWriter, facts: Facts) -> Sequence[Tensor]:
        operands = [self.tensors[value] for value in op.operands]
        if op.results and not op.regions and all(0 in x.type.shape for x in op.outputs):
            return [tensors.empty(scope, x.type.shape, x.type.dtype) for x in op.outputs]
        match op:
            case nn.Guard(condition=condition):
                message = f"the model needs {condition}"
                scope.require(scope.holds(condition), "; ".join(filter(None, [op.reason, message])))
                return []
            case nn.Bind():
                self._bind(op, operands[0], scope)
                return []
            case nn.Seed():
                return [self.tensors[op.result]]
            case nn.Constant() | nn.Weight():
                return [tensors.constant(scope, op.evaluate(nn.Run({}, {}, self.weights)))]
            case nn.Reshape() if 0 not in operands[0].shape:
                return [tensors.reshape(scope, operands[0], op.result.type.shape)]
            case nn.Concat():
                return [tensors.concat(scope, operands, op.axis)]
            case nn.Fused():
                return self._region(op.body, operands, scope, facts)
            case nn.If():
                return self._if(op, operands[0], scope, facts)
            case nn.Read() | nn.Write() | nn.Scan(conditional=True):
                what = "a loop that ends early" if op.regions else "a size that leaves a region"
                raise UnsupportedError(f"{op.name} cannot be exported to linalg: it is {what}")
            case nn.Scan():
                return self._scan(op, operands, scope, facts)
            case _ if op.has("element"):
                return [self._elements(op, scope, facts)]
            case _ if op.has("decompose"):
                return self._decomposed(op, scope, facts)
            case _ if op.has("loops"):
                op.loops(b := Loops(op, scope, self.tensors, facts))
                return b.results()
            case _:
                message = "it defines none of element, decompose and loops"
                raise UnsupportedError(f"{op.name} cannot be exported to linalg: {message}")

    def _elements(self, op: nn.Op, scope: BlockWriter, facts: Facts) -> Tensor:
        b, type_ = tracer.Tracer(scope.graph, self.tensors, facts), op.result.type

        def element(index: Index) -> Scalar:
            return tracer.narrowed(op.element(b, index), type_.dtype)

        return Generics(scope, facts).tabulate(type_.shape, element, describe(op.location))

    def _decomposed(self, op: nn.Op, scope: BlockWriter, facts: Facts) -> list[Tensor]:
        parts = Block()
        results = op.decompose(nn.Builder(parts, facts, op.location))
        self.block(parts, scope, facts)
        parts.drop_all_references()
        return [self.tensors[x] for x in (results if isinstance(results, Sequence) else [results])]

    def _bind(self, op: nn.Bind, x: Tensor, scope: BlockWriter) -> None:
        value = _only_element(x).to(I64)
        message = "a size that depends on data is out of range"
        scope.require(scope.scalar((value >= 0) & (value <= dims.LIMIT)), message)
        scope.symbols[op.symbol.atoms[0]] = scope.index(value)

    def _if(self, op: nn.If, condition: Tensor, scope: BlockWriter, facts: Facts) -> list[Tensor]:
        def side(region: Region) -> Region:
            inner = BlockWriter(parent=scope)
            return _yield(inner, self._region(region, [], inner, facts), op.outputs)

        holds = scope.scalar(_only_element(condition))
        return _typed(scope.branch(holds, side(op.then), side(op.otherwise)), op.outputs)

    def _scan(
        self, op: nn.Scan, states: list[Tensor], scope: BlockWriter, facts: Facts
    ) -> list[Tensor]:
        count = len(states)
        stacks = [tensors.empty(scope, x.type.shape, x.type.dtype) for x in op.outputs[count:]]
        start = _values(scope, states + stacks, op.outputs)
        inner = BlockWriter([INDEX, *(value.type for value in start)], scope)
        step = tracer.counter("step", op.count)
        inner.symbols[step] = inner.block.args[0]
        carried = _typed(inner.block.args[1:], op.outputs)
        number = tensors.of_scalar(inner, scalar.size(step.dim))
        results = self._region(op.body, [number, *carried[:count]], inner, facts)
        for n, stack in enumerate(carried[count:], count):
            if 0 not in stack.shape:
                row = tensors.reshape(inner, results[n], (dims.ONE, *stack.shape[1:]))
                starts = step.dim, *[dims.ZERO] * len(results[n].shape)
                stack = tensors.insert_slice(inner, row, stack, starts)
            results[n] = stack
        return _typed(scope.loop(op.count, start, _yield(inner, results, op.outputs)), op.outputs)


def _only_element(x: Tensor) -> Scalar:
    return tracer.load(x, [dims.ZERO] * len(x.shape))


def _values(
    scope: BlockWriter, given: Sequence[Tensor], like: Sequence[nn.Value]
) -> list[SSAValue]:
    return [tensors.cast(scope, x, y.type.shape).value for x, y in zip(given, like, strict=True)]


def _yield(scope: BlockWriter, given: Sequence[Tensor], like: Sequence[nn.Value]) -> Region:
    return scope.region(scf.YieldOp(*_values(scope, given, like)))


def _typed(values: Sequence[SSAValue], like: Sequence[nn.Value]) -> list[Tensor]:
    return [Tensor(x, y.type.shape, y.type.dtype) for x, y in zip(values, like, strict=True)]


def _locate(block: Block, source: Operation) -> None:
    """Gives the ops that were just added the location of the op that they came from."""
    for op in reversed(block.ops):
        if isinstance(source.location, UnknownLoc) or not isinstance(op.location, UnknownLoc):
            break
        op.location = source.location


def _remove_unused(holder: Operation) -> None:
    """Erases the ops whose results nothing uses, such as tensors that were only asked for their
    shapes."""
    for region in holder.regions:
        for op in reversed(list(region.block.ops)):
            is_unused = op.results and not any(result.first_use for result in op.results)
            if is_unused and not any(isinstance(inner, cf.AssertOp) for inner in op.walk()):
                region.block.erase_op(op)
            else:
                _remove_unused(op)
