"""The inputs and outputs of a module, in the form that the runtime knows."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from xdsl.dialects.builtin import ModuleOp

from tenfold.dialects import loop, nn
from tenfold.dialects.loop.verifier import entry_of, is_lowered
from tenfold.dialects.nn.function import input_names, main_function, output_names, returned
from tenfold.dialects.nn.op import arguments
from tenfold.runtime.signature import Port, Signature


def signature_of(module: ModuleOp) -> Signature:
    def ports(names: Iterable[str], values: Sequence[nn.Value]) -> tuple[Port, ...]:
        return tuple(_port(name, x.type) for name, x in zip(names, values, strict=True))

    if is_lowered(module):
        return entry_signature(entry_of(module))
    function = main_function(module)
    inputs = ports(input_names(function), arguments(function.body.block))
    return Signature(inputs, ports(output_names(function), returned(function)))


def entry_signature(entry: loop.Entry) -> Signature:
    sides = entry.inputs, entry.outputs
    return Signature(*(tuple(_port(port.name, port.type) for port in side) for side in sides))


def _port(name: str, type_: nn.TensorType) -> Port:
    shape = (str(size) if size.constant is None else size.constant for size in type_.shape)
    return Port(name, tuple(shape), type_.dtype)
