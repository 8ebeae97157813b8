"""The exported function's inputs and outputs: their types, their names and the sizes they bring."""

from __future__ import annotations

from collections.abc import Sequence
from typing import cast

from xdsl.dialects import arith, builtin, func, tensor
from xdsl.dialects.builtin import ArrayAttr, DictionaryAttr, StringAttr
from xdsl.ir import Attribute, SSAValue

from tenfold.dialects import nn
from tenfold.linalg import tensors
from tenfold.linalg.ops import TensorBitcastOp
from tenfold.linalg.scope import BlockWriter
from tenfold.linalg.types import Tensor, element_type, static_sizes
from tenfold.shapes import dims
from tenfold.shapes.dims import ONE, ZERO, Dim, Shape

Port = tuple[str, nn.TensorType]


def begin(inputs: Sequence[Port]) -> tuple[BlockWriter, list[Tensor]]:
    """The function's body, with its symbols defined, and its arguments."""
    body = BlockWriter(_typed(type_.shape, _port_element(type_)) for _, type_ in inputs)
    found = [
        Tensor(
            _bitcast(body, arg, type_.shape, element_type(type_.dtype)), type_.shape, type_.dtype
        )
        for arg, (_, type_) in zip(body.block.args, inputs, strict=True)
    ]
    # A symbol comes from the first axis that it is the size of. The other axes are checked.
    others: list[tuple[SSAValue, Dim, str]] = []
    for x, (name, _) in zip(found, inputs, strict=True):
        for axis, size in enumerate(x.shape):
            if size.constant is None:
                actual = body.add(tensor.DimOp(x.value, body.size(axis)))
                if size.name and size.atoms[0] not in body.symbols:
                    body.symbols[size.atoms[0]] = actual
                else:
                    others.append(
                        (actual, size, f"input '{name}' must have the shape {[*x.shape]}")
                    )
    for actual, size, message in others:
        body.require(body.add(arith.CmpiOp(actual, body.size(size), "eq")), message)
    return body, found


def finish(
    body: BlockWriter, inputs: Sequence[Port], outputs: Sequence[Port], results: Sequence[Tensor]
) -> func.FuncOp:
    values = [
        _bitcast(body, x.value, x.shape, _port_element(type_))
        for x, (_, type_) in zip(results, outputs, strict=True)
    ]
    return func.FuncOp(
        "main",
        (body.block.arg_types, [value.type for value in values]),
        body.region(func.ReturnOp(*values)),
        arg_attrs=_identifiers(inputs),
        res_attrs=_identifiers(outputs),
    )


def _identifiers(ports: Sequence[Port]) -> ArrayAttr[DictionaryAttr] | None:
    entries = [DictionaryAttr({"ml_program.identifier": StringAttr(name)}) for name, _ in ports]
    return ArrayAttr(entries) if entries else None


def _port_element(type_: nn.TensorType) -> Attribute:
    """The element type in the signature, which is the only place where integers are marked
    unsigned."""
    if type_.dtype.kind == "u":
        return builtin.IntegerType(8 * type_.dtype.itemsize, builtin.Signedness.UNSIGNED)
    return element_type(type_.dtype)


def _typed(shape: Shape, element: Attribute) -> Attribute:
    return builtin.TensorType(element, static_sizes(shape))


def _bitcast(scope: BlockWriter, x: SSAValue, shape: Shape, element: Attribute) -> SSAValue:
    if x.type == (type_ := _typed(shape, element)):
        return x
    if dims.product(shape) != 1:
        return scope.add(TensorBitcastOp(x, type_))
    # IREE 3.14 cannot compile the bitcast of a single element, so it goes as one of two.
    two = (2 * ONE, *shape)
    first = (ZERO,) * len(two), (ONE,) * len(two), (ONE,) * len(two)
    old = cast(builtin.TensorType[Attribute], x.type).element_type
    pair = scope.add(tensor.EmptyOp([], _typed(two, old)))
    pair = tensors.on_slice(scope, tensor.InsertSliceOp, [x, pair], pair.type, *first)
    pair = scope.add(TensorBitcastOp(pair, _typed(two, element)))
    return tensors.on_slice(scope, tensor.ExtractSliceOp, [pair], type_, *first)
