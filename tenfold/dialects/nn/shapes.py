"""Whole-function reasoning about shapes: the facts of a block, and refinement."""

from __future__ import annotations

from xdsl.dialects import func
from xdsl.dialects.builtin import FunctionType, ModuleOp
from xdsl.ir import Block, Operation, Region

from tenfold.dialects.nn.builder import Builder, simplify_params
from tenfold.dialects.nn.calls import inline_calls
from tenfold.dialects.nn.function import ControlFlow, Fused, Guard, Yield, returned, yielded
from tenfold.dialects.nn.movement import Expand, Reshape
from tenfold.dialects.nn.op import Op, arguments
from tenfold.dialects.nn.types import TensorType, Value, retype
from tenfold.shapes import dims
from tenfold.shapes.facts import Condition, Facts, Refuted, equal


def _is_congruence(guard: Guard) -> bool:
    return guard.condition.relation == "==" and " mod " in str(guard.condition.lhs)


def facts_of(block: Block, outer: Facts | None = None) -> Facts:
    """What the guards of `block` say, on top of the facts of the block around it."""
    facts = outer.fork() if outer else Facts()
    for op in block.ops:
        if isinstance(op, Guard):
            facts.assume(op.condition)
        elif isinstance(op, Op):
            for name in op.defined_symbols():
                facts.define(name)
    return facts


def refine_shapes(function: func.FuncOp) -> Facts:
    """Makes every implicit requirement a guard, and puts every dim in its simplest form.

    Guards end up as early as their symbols allow, without those that the others imply. The inputs'
    types stay as declared. Call this before any rewrite, so that no requirement leaves with its op.
    A callee has requirements too, so this first inlines the module's calls.
    """
    if isinstance(module := function.parent_op(), ModuleOp):
        inline(module)
    return _refine_function(function)


def inline(module: ModuleOp) -> None:
    """Replaces each call with the body of its callee."""
    if len(module.ops) > 1:
        for function in inline_calls(module):
            _refine_function(function)


def _refine_function(function: func.FuncOp) -> Facts:
    block = function.body.block
    seen: set[Condition] = set()
    while True:
        facts = _order_guards(block, None)
        for arg in arguments(block):
            _refine_argument(arg, block, facts)
        # A guard may come back, when others imply it and yet fail to prove what it stands for.
        if (added := _refine_block(block, facts)) <= seen:
            break
        seen |= added
    outputs = [value.type for value in returned(function)]
    function.function_type = FunctionType.from_lists(block.arg_types, outputs)
    return facts


def _order_guards(block: Block, outer: Facts | None) -> Facts:
    facts = outer.fork() if outer else Facts()
    definitions: dict[str, tuple[int, Op]] = {}
    for op in block.ops:
        for name in op.defined_symbols() if isinstance(op, Op) else ():
            facts.define(name)
            definitions[name] = len(definitions) + 1, op  # pyright: ignore[reportArgumentType]

    def stage(guard: Guard) -> tuple[int, Op | None]:
        found = [definitions[name] for name in guard.condition.names if name in definitions]
        return max(found, key=lambda pair: pair[0], default=(0, None))

    guards = [op for op in block.ops if isinstance(op, Guard)]
    guards.sort(key=lambda guard: (stage(guard)[0], not _is_congruence(guard)))
    last: dict[int, Operation] = {}
    for guard in guards:
        guard.detach()
        if not facts.proves(guard.condition):
            facts.assume(guard.condition)
            number, definition = stage(guard)
            if (previous := last.get(number, definition)) is not None:
                block.insert_op_after(guard, previous)
            else:
                assert block.first_op is not None
                block.insert_op_before(guard, block.first_op)
            last[number] = guard
    return facts


def _refine_argument(arg: Value, block: Block, facts: Facts) -> None:
    """Lets the body see an input in its simplest shape, through a reshape that moves nothing."""
    shape = tuple(map(facts.simplify, arg.type.shape))
    if shape != arg.type.shape and any(not isinstance(use.operation, Reshape) for use in arg.uses):
        first = next(op for op in block.ops if not isinstance(op, Guard))
        view = Builder(first, facts)(Reshape(arg, shape))
        arg.replace_uses_with_if(view, lambda use: not isinstance(use.operation, Reshape))


def _refine_block(block: Block, facts: Facts) -> set[Condition]:
    """Infers the types anew, and returns the guards that this added."""
    guarded: set[Condition] = set()
    for op in block.ops:
        if not isinstance(op, Op) or (not op.regions and op.refined_from == _basis(op, facts)):
            continue
        for region in op.regions:
            for arg in arguments(region.block):
                retype(arg, arg.type.map_dims(facts.simplify))
            if isinstance(op, ControlFlow):
                guarded |= _refine_region(op, region, facts)
            else:
                inner = facts if isinstance(op, Fused) else _order_guards(region.block, facts)
                guarded |= _refine_block(region.block, inner)
        simplify_params(op, facts)
        for result, type_ in zip(op.results, op.checked_types(facts), strict=True):
            retype(result, type_)
        if facts.pending:
            guarded.update(condition for condition, _ in facts.pending)
            holder = op.parent_op()
            Builder(holder if isinstance(holder, Fused) else op, facts, op.location).guard_pending()
        else:
            op.refined_from = _basis(op, facts)
    return guarded


def _basis(op: Op, facts: Facts) -> object:
    """All that an op's inference reads and writes. Most passes leave that as it is for most ops."""
    types = [value.type for value in (*op.tensors, *op.results)]
    return facts.history, op.tensors, types, dict(op.properties)


def _refine_region(op: ControlFlow, region: Region, outer: Facts) -> set[Condition]:
    """Refines a branch or a loop's body, and returns the guards that this added.

    If the sizes now known rule the region out, the model may still be valid: the region is
    replaced with one that fails when it is reached.
    """
    block, types, shapes = region.block, [x.type for x in yielded(region)], op.yield_shapes()
    try:
        guarded = _refine_block(block, facts := _order_guards(block, outer))
        for x, shape in zip(yielded(region), shapes, strict=False):
            for condition in map(equal, x.type.shape, shape):
                facts.require(condition, f"a result of {op.name} must have the shape {list(shape)}")
    except Refuted as error:
        types[: len(shapes)] = map(TensorType.with_shape, types, shapes)
        _make_unreachable(block, types, outer, str(error))
        return set()
    guarded.update(condition for condition, _ in facts.pending)
    Builder(block.last_op or block, facts, op.location).guard_pending()
    return guarded


def _make_unreachable(block: Block, types: list[TensorType], outer: Facts, reason: str) -> None:
    """Replaces the ops of `block` with a guard that fails, and a yield of zeros."""
    for op in reversed(list(block.ops)):
        op.detach()
        op.drop_all_references()
    b = Builder(block, outer.fork())
    b.place(Guard(equal(0, 1), reason))
    zeros: list[Value] = []
    for type_ in types:
        shape = tuple(dims.ZERO if outer.bounds(size)[1] < 0 else size for size in type_.shape)
        zeros.append(b(Expand(b.constant(0, type_.dtype), shape)))
    b.insert(Yield(tuple(zeros)))
