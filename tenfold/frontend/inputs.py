"""The inputs of an ONNX model: their types, their symbols, and values that are fixed."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

import numpy as np
from onnx import ValueInfoProto

from tenfold.dialects import nn
from tenfold.dialects.nn import Value
from tenfold.dialects.nn.types import symbols_in
from tenfold.errors import InputError, NeedsInputs, UnsupportedError
from tenfold.frontend.builder import NodeBuilder, Translation
from tenfold.frontend.graphs import declared_shape
from tenfold.frontend.registry import Sizes
from tenfold.frontend.specialization import expect_dims
from tenfold.ir.dtypes import Array
from tenfold.ir.weights.onnx_file import element_type
from tenfold.shapes import dims
from tenfold.shapes.facts import equal
from tenfold.support.selection import Selection


def declared_sizes(x: ValueInfoProto) -> Sizes:
    return tuple(dims.dim(n) if isinstance(n, int) else None for n in declared_shape(x) or ())


def input_types(
    translation: Translation,
    inputs: Sequence[ValueInfoProto],
    selection: Selection,
    sizes: Mapping[str, int],
) -> list[nn.TensorType]:
    for x in inputs:
        if not x.type.HasField("tensor_type"):
            raise UnsupportedError(f"input '{x.name}' must be a tensor")
    shapes = {x.name: declared_shape(x) for x in inputs}
    names = {size for shape in shapes.values() for size in shape or () if isinstance(size, str)}
    shapes |= {name: shape for name, shape in selection.shapes.items() if shape is not None}
    if unranked := [name for name, shape in shapes.items() if shape is None]:
        raise NeedsInputs("rank", unranked)
    translation.symbols.update(names, *(map(str, shape or ()) for shape in shapes.values()))

    def size_of(name: str, axis: int, size: int | str) -> dims.DimLike:
        if isinstance(size, str) and re.fullmatch(r"|\?|-\d+", size):
            return translation.fresh_symbol(f"{name_hint(name) or 'dim'}_{axis}")
        return size if isinstance(size, int) else dims.symbol(size)

    types: list[nn.TensorType] = []
    for x in inputs:
        shape = [size_of(x.name, *each) for each in enumerate(shapes[x.name] or ())]
        types.append(nn.tensor(shape, element_type(x.type.tensor_type.elem_type)))
        dims.expect_possible(types[-1].shape)
    expect_dims(sizes, symbols_in(types))
    return [type_.map_dims(lambda size: size.substitute(sizes)) for type_ in types]


def fix_input(b: NodeBuilder, given: Value, name: str, array: Array) -> Value:
    """Replaces an input with a constant, and guards that a run gives that very value."""
    message = f"input '{name}' must have the value that the model was compiled for"
    if np.can_cast(array.dtype, given.type.dtype, "same_kind"):  # It may have been a list.
        array = array.astype(given.type.dtype)
    if array.dtype != given.type.dtype or array.ndim != given.type.rank:
        raise InputError(f"input '{name}' must be {given.type.dtype}{list(given.type.shape)}")
    for size, actual in zip(given.type.shape, array.shape, strict=True):
        b.require(equal(size, actual), message)
    constant = b.constant(np.asarray(array))
    if array.size:
        same = b.reduce("min", b.equal(given, constant), range(array.ndim))
        b.require_true(same, f"{name_hint(name) or 'input'}_unchanged", message)
    return constant


def name_hint(name: str) -> str | None:
    """A short name for a value: `conv1.weight`, or `conv1.Conv` for /model/conv1/Conv_output_0."""
    parts = re.sub(r"(_output)?(_\d+)+$", "", str(name)).replace("/", ".").split(".")
    short = re.sub(r"[^A-Za-z0-9_.]+", "_", ".".join(parts[-2:])).lstrip("._0123456789")
    short = re.sub(r"(_\d*)+$", "", short[:40])
    return short if short not in ("", "val") else None
