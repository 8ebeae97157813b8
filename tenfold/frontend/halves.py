"""Makes a model of halves compute in float32 from node to node, as onnxruntime does on a CPU.

    %w = nn.weight "w" : 8x8xf16                %w = nn.weight cast("w" : 8x8xf16) {to = f32}
    %m = nn.matmul %x, %w                       %0 = nn.cast %x {to = f32}
    %y = nn.tanh %m                      =>     %m = nn.matmul %0, %w
    func.return %y                              %y = nn.tanh %m
                                                %1 = nn.cast %y {to = f16}
                                                func.return %1

Converters build ops of the types that the model declares, and this is the import's last step. In
the IR an op on halves rounds its result, so the few ops that must round are left as they are.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from typing import TypeGuard, cast

from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.rewriter import Rewriter

from tenfold.dialects import nn
from tenfold.dialects.nn.constants import Computed
from tenfold.dialects.nn.function import ControlFlow, main_function, set_half_products, set_widened
from tenfold.dialects.nn.op import arguments
from tenfold.dialects.nn.types import retype
from tenfold.errors import ModelError
from tenfold.ir.dtypes import F16, F32, HALVES, DType
from tenfold.shapes.facts import Facts


def widen_halves(module: ModuleOp, roundings: Collection[nn.Value]) -> None:
    """`roundings` are the results of the casts into halves that must take effect."""
    body = main_function(module).body.block
    for op in list(body.walk()):
        if isinstance(op, nn.Cast) and op.to in HALVES and op.result not in roundings:
            _drop_if_idle(op)
    widener = _HalfWidener(body, roundings)
    if {op.result.type.dtype for op in body.walk() if _is_product(op)} == {F16}:
        set_half_products(module)
    if widener.declared:
        widener.visit(body, Facts())
        set_widened(module, widener.widened)


def _is_product(op: Operation) -> TypeGuard[nn.Op]:
    """An outer product does not count: models in halves compute their rotary angles as one, in f32."""
    is_sum = isinstance(op, nn.MatMul) and op.lhs.type.shape[-1] != 1
    return is_sum or isinstance(op, nn.Conv | nn.Attention)


def _stays_half(op: Operation, roundings: Collection[nn.Value]) -> bool:
    """Whether an op keeps the types that the model declares."""
    returned = [isinstance(use.operation, func.ReturnOp) for y in op.results for use in y.uses]
    match op:
        case nn.Cast():
            return op.to in HALVES and (all(returned) or op.result in roundings)
        case nn.Concat():
            # It may be a cache. This call then reads what the next will, and it can grow in place.
            return any(returned)
        case _:
            return isinstance(op, nn.Constant | nn.Weight | func.ReturnOp)


class _HalfWidener:
    """Changes ops in place, first to last. A value that stays a half gets a twin in float32."""

    def __init__(self, body: Block, roundings: Collection[nn.Value]) -> None:
        types = {
            op: [x.type.dtype for x in _tensors(*op.operands, *op.results)] for op in body.walk()
        }
        self.declared = {op: each for op, each in types.items() if set(each) & set(HALVES)}
        """For each op on halves, the types that the model gives its operands and then its results."""
        self.kept = {op for op in self.declared if _stays_half(op, roundings)}
        self.twins: dict[tuple[nn.Value, Block | None], nn.Value] = {}
        self.widened: set[DType] = set()
        """The types in which the model wrote elementwise arithmetic that is now in float32."""

    def visit(self, block: Block, facts: Facts) -> None:
        for op in list(block.ops):
            if isinstance(op, nn.Guard):
                facts.assume(op.condition)
            elif isinstance(op, nn.Bind):
                facts.define(str(op.symbol.name))
            elif isinstance(op, ControlFlow):
                self._widen_operands(op)
                _widen_types(op.outputs)
                for region in op.regions:
                    _widen_types(arguments(region.block))
                    self.visit(region.block, facts.fork())
            elif op in self.kept or (op in self.declared and not self._widen(op, facts)):
                self._narrow_operands(op)

    def _widen(self, op: Operation, facts: Facts) -> bool:
        """Makes an op compute in float32, and tells whether it could. A plugin's op may take only
        halves."""
        assert isinstance(op, nn.Op)
        given = op.tensors
        self._widen_operands(op)
        if isinstance(op, nn.Cast) and op.to in HALVES:
            op.set_param("to", F32)
        elif isinstance(op, nn.Read):
            op.set_param("dtype", F32)
        try:
            types = op.checked_types(facts.fork())
        except ModelError:
            op.operands = given
            return False
        _widen_types(y for y, type_ in zip(op.outputs, types, strict=True) if type_.dtype == F32)
        if isinstance(op, nn.Cast):
            _drop_if_idle(op)
        elif isinstance(op, nn.Elementwise):
            self.widened.update(set(self.declared[op]) & set(HALVES))
        return True

    def _widen_operands(self, op: nn.Op) -> None:
        """Each block has its own twins, so that a cast can fuse into the kernels that read it."""
        for i, x in enumerate(op.tensors):
            if x.type.dtype in HALVES:
                if (x, op.parent) not in self.twins:
                    self.twins[x, op.parent] = _twin(x, nn.Builder(op, Facts()))
                op.operands[i] = self.twins[x, op.parent]

    def _narrow_operands(self, op: Operation) -> None:
        if not isinstance(op, nn.Cast):  # A cast rounds once, from whatever type it is given.
            b = nn.Builder(op, Facts())
            op.operands = list(map(b.cast, _tensors(*op.operands), self.declared[op]))


def _twin(half: nn.Value, b: nn.Builder) -> nn.Value:
    """A half's value in float32. That of a constant is a constant, for the patterns that look for
    weights."""
    match nn.producer(half):
        case nn.Constant(dense):
            twin = b.constant(dense.array, F32)
        case nn.Weight(recipe):
            twin = b(nn.Weight(Computed.of(widening := b.insert(nn.Cast(half, F32)), (recipe,))))
            Rewriter.erase_op(widening)
        case _:
            return b.cast(half, F32)
    twin.name_hint = half.name_hint
    return twin


def _tensors(*values: SSAValue) -> Sequence[nn.Value]:
    return cast(Sequence[nn.Value], values)


def _widen_types(values: Iterable[nn.Value]) -> None:
    for x in values:
        if x.type.dtype in HALVES:
            retype(x, nn.tensor(x.type.shape, F32))


def _drop_if_idle(op: nn.Cast) -> None:
    if op.input.type == op.result.type:
        Rewriter.replace_op(op, [], [op.input])
