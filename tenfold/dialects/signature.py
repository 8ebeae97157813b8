"""The inputs, outputs and state of a module, in the form that the runtime knows."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import asdict, replace

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation

from tenfold.dialects import loop, nn
from tenfold.dialects.loop.verifier import entry_of, is_lowered
from tenfold.dialects.nn.function import (
    input_names,
    main_function,
    metadata_of,
    output_names,
    returned,
)
from tenfold.dialects.nn.op import arguments
from tenfold.dialects.nn.scheduling import TuningAttr
from tenfold.dialects.nn.state import state_of
from tenfold.ir.signature import Port, Signature, State
from tenfold.shapes.dims import Dim

Size = int | str


def signature_of(module: ModuleOp) -> Signature:
    def ports(names: Iterable[str], values: Sequence[nn.Value]) -> tuple[Port, ...]:
        return tuple(_port(name, x.type) for name, x in zip(names, values, strict=True))

    if is_lowered(module):
        return entry_signature(entry_of(module))
    function = main_function(module)
    inputs = ports(input_names(function), arguments(function.body.block))
    outputs = ports(output_names(function), returned(function))
    return _completed(Signature(inputs, outputs), function)


def entry_signature(entry: loop.Entry) -> Signature:
    inputs, outputs = (
        tuple(_port(port.name, port.type) for port in side)
        for side in (entry.inputs, entry.outputs)
    )
    return _completed(Signature(inputs, outputs), entry)


def _port(name: str, type_: nn.TensorType) -> Port:
    return Port(name, tuple(map(_size, type_.shape)), type_.dtype)


def _size(size: Dim) -> Size:
    return str(size) if size.constant is None else size.constant


def _completed(signature: Signature, function: Operation) -> Signature:
    module = function.parent_op()
    if not isinstance(module, ModuleOp):
        return signature
    options = module.attributes.get(TuningAttr.name)
    hints = options.data.hints if isinstance(options, TuningAttr) else ()
    body = function.regions[0].block.ops
    guards = [str(op.condition) for op in body if isinstance(op, nn.Guard | loop.Guard)]
    signature = replace(signature, metadata=metadata_of(module), hints=hints, guards=guards)
    if not (carried := state_of(module)):
        return signature
    signature = replace(signature, states=tuple(State(**asdict(each)) for each in carried))
    signature.check_states()
    declared, ties = signature.declared, _ties(function)
    given = [size for port in declared.stateless.inputs for size in port.shape]

    def first(size: Size, later: Size) -> Size | None:
        """What an input has or a guard demands. Otherwise, a size that changes starts at 0."""
        equals = ties.get(size, [size])
        known = [n for n in given if n in equals] + [n for n in equals if isinstance(n, int)]
        return size if isinstance(size, int) else next(iter(known), None if later in equals else 0)

    states: list[State] = []
    for state in signature.states:
        old, new = declared.input(state.input), declared.output(state.output)
        states.append(replace(state, first=tuple(map(first, old.shape, new.shape))))
    return replace(signature, states=tuple(states))


def _ties(function: Operation) -> dict[Size, list[Size]]:
    """For each size, those that the guards compare it with for equality or broadcasting."""
    ties: dict[Size, list[Size]] = {}
    for op in function.walk():
        if isinstance(op, nn.Guard | loop.Guard) and op.condition.relation not in (">=", "<="):
            sides = _size(op.condition.lhs), _size(op.condition.rhs)
            group = list(dict.fromkeys(n for side in sides for n in ties.get(side, [side])))
            ties |= {size: group for size in group if isinstance(size, str)}
    return ties
