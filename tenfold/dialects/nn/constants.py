"""Constants: small ones inline, large ones as recipes over the keys of a weight store."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Data, Operation, SSAValue
from xdsl.parser import AttrParser
from xdsl.printer import Printer

from tenfold.dialects.nn.elementwise import Cast
from tenfold.dialects.nn.op import OPS, Op, Run, detached, producer
from tenfold.dialects.nn.types import TensorType, tensor
from tenfold.errors import ModelError
from tenfold.ir import dtypes
from tenfold.ir.declarative import Param, read_with
from tenfold.ir.dtypes import Array, DType
from tenfold.ir.syntax import Reader, codec_for, quote, read_fields, show_scalar
from tenfold.ir.weights import WeightStore
from tenfold.shapes.dims import expect_possible
from tenfold.shapes.facts import Facts

INLINE_LIMIT = 64
"""A constant of more elements than this belongs in the weight store."""

_SHAPE = re.compile(r"(?:[0-9]{1,18}x)*")
_SEGMENTS = codec_for(tuple[int, ...])


def _show_type(shape: tuple[int, ...], dtype: DType) -> str:
    return "x".join([*map(str, shape), dtypes.NAMES[dtype]])


def _read_type(reader: Reader) -> tuple[tuple[int, ...], DType]:
    sizes = reader.match(_SHAPE, "a shape").split("x")[:-1]
    shape = tuple(map(int, sizes))
    expect_possible(shape)
    return shape, reader.dtype()


class Dense:
    """An array that prints exactly: `2x2xf32[1.0, -0.0, inf, nan]`."""

    def __init__(self, array: Array) -> None:
        self.array = np.array(array)
        self.array.flags.writeable = False
        self.type = tensor(self.array.shape, self.array.dtype)

    @cached_property
    def _text(self) -> str:
        flat = self.array.ravel()
        # Halves print through f32, which holds them exactly and reads back to the same half.
        items = map(show_scalar, flat.astype(dtypes.computed_in(flat.dtype)))
        return f"{_show_type(self.array.shape, flat.dtype)}[{', '.join(items)}]"

    def __str__(self) -> str:
        return self._text

    @staticmethod
    def read(reader: Reader) -> Dense:
        shape, dtype = _read_type(reader)
        read = (
            codec_for(bool).read
            if dtype == dtypes.BOOL
            else (Reader.number if dtypes.is_float(dtype) else Reader.integer)
        )
        items = [read(reader) for _ in reader.items("[]")]
        if len(items) != math.prod(shape):
            reader.fail(f"expected {math.prod(shape)} elements, not {len(items)}")
        try:
            with np.errstate(all="ignore", over="raise"):
                return Dense(np.array(items, dtype).reshape(shape))
        except (OverflowError, FloatingPointError):
            reader.fail(f"an element does not fit {dtypes.NAMES[dtype]}")


class Recipe:
    """How to compute a weight: `transpose("conv.w" : 8x4x3x3xf32) {perm = [0, 2, 3, 1]}`.

    It is a stored array, an inline one, or an nn op applied to recipes. Printed IR of any stage
    thus needs nothing but the original weights.
    """

    @property
    def type(self) -> TensorType:
        raise NotImplementedError

    @property
    def parts(self) -> tuple[Recipe, ...]:
        return ()

    def evaluate(self, weights: WeightStore | None) -> Array:
        raise NotImplementedError

    def walk(self) -> Iterator[Recipe]:
        yield self
        for part in self.parts:
            yield from part.walk()

    @staticmethod
    def read(reader: Reader) -> Recipe:
        if reader.sees('"'):
            key = reader.string()
            reader.expect(":")
            return Stored(key, *_read_type(reader))
        if not re.compile(r"[\w.]+\s*\(").match(reader.text, reader.position):
            return Inline(Dense.read(reader))
        name = reader.word()
        if (cls := OPS.get(name) or OPS.get(f"nn.{name}")) is None:
            reader.fail(f"there is no op '{name}'")
        parts = tuple(reader.nested(lambda: Recipe.read(reader)) for _ in reader.items("()"))
        codecs = {n: f.codec for n, f in cls.fields.items() if f.role == "param"}
        codecs["segments"] = _SEGMENTS
        values = read_fields(reader, codecs) if reader.sees("{") else {}
        recipe = Computed(cls, tuple((n, Param.of(v, codecs[n])) for n, v in values.items()), parts)
        try:
            if len(recipe.op.results) != 1 or recipe.type.static_shape is None:
                reader.fail("a recipe has one result, of a static shape")
        except ModelError as error:
            reader.fail(error.message)
        return recipe


@dataclass(frozen=True)
class Stored(Recipe):
    key: str
    shape: tuple[int, ...]
    dtype: DType

    @property
    def type(self) -> TensorType:
        return tensor(self.shape, self.dtype)

    def evaluate(self, weights: WeightStore | None) -> Array:
        array = (weights or WeightStore(None))[self.key]
        if (array.shape, array.dtype) != (self.shape, self.dtype):
            raise ModelError(f"the IR has {self}, but {array.dtype}{list(array.shape)} is stored")
        return array

    def __str__(self) -> str:
        return f"{quote(self.key)} : {_show_type(self.shape, self.dtype)}"


@dataclass(frozen=True)
class Inline(Recipe):
    dense: Dense

    @property
    def type(self) -> TensorType:
        return self.dense.type

    def evaluate(self, weights: WeightStore | None) -> Array:
        return self.dense.array

    def __str__(self) -> str:
        return str(self.dense)


@dataclass(frozen=True)
class Computed(Recipe):
    kind: type[Op]
    params: tuple[tuple[str, Param], ...]
    operands: tuple[Recipe, ...]

    @staticmethod
    def of(op: Op, operands: tuple[Recipe, ...]) -> Computed:
        """`op`, which has `evaluate`, one result and static shapes, applied to recipes."""
        params = [(n, p) for n, p in op.properties.items() if isinstance(p, Param)]
        if "segments" in op.properties:
            params = [(n, p) for n, p in params if n != "segments" or not _is_default(op)]
        return Computed(type(op), tuple(params), operands)

    @property
    def parts(self) -> tuple[Recipe, ...]:
        return self.operands

    @cached_property
    def op(self) -> Op:
        return _detached(self.kind, self.params, tuple(part.type for part in self.operands))

    @property
    def type(self) -> TensorType:
        return self.op.result.type

    def evaluate(self, weights: WeightStore | None) -> Array:
        return self._evaluate(weights, {})

    def _evaluate(self, weights: WeightStore | None, known: dict[int, Array]) -> Array:
        """A part may occur several times. One that is smaller than its operand is computed once."""
        if id(self) in known:
            return known[id(self)]
        arrays = [
            part._evaluate(weights, known) if isinstance(part, Computed) else part.evaluate(weights)
            for part in self.operands
        ]
        with np.errstate(all="ignore"):
            result = self.op.evaluate(Run(dict(zip(self.op.operands, arrays, strict=True)), {}))
        result = dtypes.convert(np.asarray(result), self.type.dtype)
        if arrays and 8 * result.size <= arrays[0].size:
            known[id(self)] = result
        return result

    def __str__(self) -> str:
        call = f"{self.kind.name.removeprefix('nn.')}({', '.join(map(str, self.operands))})"
        params = ", ".join(f"{name} = {param.text}" for name, param in self.params)
        return f"{call} {{{params}}}" if params else call


@lru_cache(1024)
def _detached(
    kind: type[Op], params: tuple[tuple[str, Param], ...], types: tuple[TensorType, ...]
) -> Op:
    """The recipes of a model's layers differ only in their leaves, and so share their ops."""
    return detached(kind, dict(params), types)


def as_halves(recipe: Recipe) -> Recipe | None:
    """The same numbers as halves, if the recipe only widens halves to f32 and rearranges them."""
    if not isinstance(recipe, Computed) or recipe.type.dtype != dtypes.F32:
        return None
    if recipe.kind is Cast:
        return recipe.parts[0] if recipe.parts[0].type.dtype in dtypes.HALVES else None
    parts = tuple(filter(None, map(as_halves, recipe.parts))) if recipe.kind.moves_data else ()
    is_whole = len(parts) == len(recipe.parts) and len({part.type.dtype for part in parts}) == 1
    return replace(recipe, operands=parts) if is_whole else None


def _is_default(op: Op) -> bool:
    """Whether the op has only its required operands, so that their grouping goes without saying."""
    return len(op.operands) == sum(field.role == "operand" for field in op.fields.values())


class Constant(Op):
    """A small array that is written out in the IR."""

    name = "nn.constant"
    value: Dense

    bare = "value"

    def infer_types(self, facts: Facts) -> TensorType:
        return self.value.type

    def evaluate(self, run: Run) -> Array:
        return self.value.array


class Weight(Op):
    """A constant that is computed from the module's weight store when the model is packed."""

    name = "nn.weight"
    recipe: Recipe

    bare = "recipe"

    def infer_types(self, facts: Facts) -> TensorType:
        return self.recipe.type

    def evaluate(self, run: Run) -> Array:
        return self.recipe.evaluate(run.weights)


class WeightsAttr(Data[WeightStore]):
    """The module attribute `nn.weights`: `<"model.onnx", sha256 = "9f86...">`.

    A relative path starts at the folder of the IR's file. Without a digest, any weights will do.
    """

    name = "nn.weights"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> WeightStore:
        with parser.in_angle_brackets():
            name, digest = read_with(parser, _read_weights)
        path = Path(parser.lexer.input.name).parent / name if name else None
        return WeightStore(path, digest=digest)

    def print_parameter(self, printer: Printer) -> None:
        digest = f", sha256 = {quote(known)}" if (known := self.data.digest()) else ""
        printer.print_string(f"<{quote(self.data.spelling)}{digest}>")


def _read_weights(reader: Reader) -> tuple[str, str | None]:
    name = reader.string()
    if not reader.accept(","):
        return name, None
    reader.expect("sha256")
    reader.expect("=")
    return name, reader.string()


def weight_store(op: Operation) -> WeightStore | None:
    """The store of the module that is, or holds, `op`."""
    module = op.get_toplevel_object()
    attribute = module.attributes.get(WeightsAttr.name) if isinstance(module, ModuleOp) else None
    return attribute.data if isinstance(attribute, WeightsAttr) else None


def recipe_of(value: SSAValue | None) -> Recipe | None:
    """How to compute `value`, if it is a constant."""
    match producer(value):
        case Constant(value=dense):
            return Inline(dense)
        case Weight(recipe=recipe):
            return recipe
        case _:
            return None


def constant_array(value: SSAValue | None, limit: float = INLINE_LIMIT) -> Array | None:
    """The contents of `value`, if it is a constant of at most `limit` elements."""
    op, recipe = producer(value), recipe_of(value)
    if op is None or recipe is None or int(recipe.type.size) > limit:
        return None
    return recipe.evaluate(weight_store(op))
