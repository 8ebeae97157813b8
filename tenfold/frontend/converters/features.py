"""The ops of ai.onnx.ml that prepare numeric features, and its ZipMap."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import TensorProto

from tenfold.dialects import nn
from tenfold.dialects.nn import Value
from tenfold.frontend.builder import NodeBuilder
from tenfold.frontend.converters.predictors import labels_of, rows_of
from tenfold.frontend.registry import ML, converter
from tenfold.ir import dtypes
from tenfold.ir.dtypes import F32, I32, I64, Array
from tenfold.shapes import dims


@converter("Scaler", domain=ML)
def scaler(b: NodeBuilder, x: Value, *, offset: Sequence[float], scale: Sequence[float]) -> Value:
    x = x if dtypes.is_float(x.type.dtype) else b.cast(x, F32)
    centred = b.sub(x, b.constant(offset, x.type.dtype))
    return b.cast(b.mul(centred, b.constant(scale, x.type.dtype)), F32)


@converter("Normalizer", domain=ML)
def normalizer(b: NodeBuilder, x: Value, *, norm: str = "MAX") -> Value:
    """A row whose norm is 0 stays as it is."""
    b.expect(norm in ("MAX", "L1", "L2"), f"there is no norm {norm}")
    rows = rows_of(b, x)
    if norm == "L2":
        size = b(nn.Sqrt(b.reduce("sum", b.mul(rows, rows), [1])))
    else:
        size = (
            b.reduce("max", rows, [1]) if norm == "MAX" else b.reduce("sum", b(nn.Abs(rows)), [1])
        )
    return b.reshape(b.div(rows, b.where(b.equal(size, 0), 1, size)), x.type.shape)


@converter("Binarizer", domain=ML)
def binarizer(b: NodeBuilder, x: Value, *, threshold: float = 0.0) -> Value:
    numbers = x if dtypes.is_float(x.type.dtype) else b.cast(x, dtypes.F64)
    return b.cast(b.less(threshold, numbers), x.type.dtype)


def _is(b: NodeBuilder, x: Value, number: float) -> Value:
    return b(nn.IsNaN(x)) if math.isnan(number) else b.equal(x, number)


@converter("Imputer", domain=ML)
def imputer(
    b: NodeBuilder,
    x: Value,
    *,
    imputed_value_floats: Sequence[float] = (),
    imputed_value_int64s: Sequence[int] = (),
    replaced_value_float: float = 0.0,
    replaced_value_int64: int = 0,
) -> Value:
    old, new = replaced_value_int64, imputed_value_int64s
    if dtypes.is_float(x.type.dtype):
        old, new = replaced_value_float, imputed_value_floats
    b.expect(new, "there are no imputed values of the input's type")
    return b.where(_is(b, x, old), b.constant(new, x.type.dtype), x)


@converter("ArrayFeatureExtractor", domain=ML)
def extractor(b: NodeBuilder, x: Value, indices: Value) -> Value:
    b.expect(x.type.rank, "the input must have rank 1 or more")
    x = x if x.type.rank > 1 else b.unsqueeze(x, 0)
    return b.take(x, b.flatten(indices), x.type.rank - 1)


@converter("FeatureVectorizer", domain=ML)
def vectorizer(b: NodeBuilder, *inputs: Value, inputdimensions: Sequence[int]) -> Value:
    """Each input is cut or padded to its number of features."""
    parts: list[Value] = []
    for x, size in zip(inputs, inputdimensions, strict=True):
        rows, *rest = x.type.shape if x.type.rank > 1 else (dims.ONE, *x.type.shape)
        width = b.static(dims.product(rest), "the number of features")
        parts.append(b.slice(b.reshape(b.cast(x, F32), (rows, width)), 1, 0, min(width, size)))
        parts += [b.full((rows, size - width), 0, F32)] if size > width else []
    return b.concat(parts, 1)


@converter("OneHotEncoder", domain=ML)
def one_hot_encoder(
    b: NodeBuilder,
    x: Value,
    *,
    cats_int64s: Sequence[int] = (),
    cats_strings: Sequence[str] = (),
    zeros: int = 1,
) -> Value:
    categories = b.constant(labels_of(b, cats_int64s, cats_strings))
    hot = b.equal(b.unsqueeze(b.cast(x, I64), x.type.rank), categories)
    if not zeros:
        are_known = b.reduce("min", b.reduce("max", hot, [x.type.rank]), range(hot.type.rank))
        b.require_true(are_known, "known", "a value is none of the categories")
    return b.cast(hot, F32)


@converter("LabelEncoder", domain=ML, since=2)
def label_encoder(b: NodeBuilder, x: Value, **given: Any) -> Value:
    """Of equal keys the last one counts."""
    tensors = [value for value in given.values() if isinstance(value, TensorProto)]
    has_strings = any(tensor.data_type == TensorProto.STRING for tensor in tensors)
    b.refuse_any(strings=has_strings or given.get("keys_strings") or given.get("values_strings"))

    def array(prefix: str) -> Array:
        if (tensor := given.get(f"{prefix}_tensor")) is not None:
            return b.translation.file.read(tensor).ravel()
        is_float = f"{prefix}_floats" in given
        return np.array(
            given.get(f"{prefix}_{'floats' if is_float else 'int64s'}", ()),
            F32 if is_float else I64,
        )

    keys, values = array("keys"), array("values")
    b.expect(len(keys) == len(values) > 0, "each key must have a value")
    is_float = dtypes.is_float(values.dtype)
    other = given.get("default_float", -0.0) if is_float else given.get("default_int64", -1)
    other = array("default")[0] if "default_tensor" in given else other
    column, table = b.unsqueeze(x, x.type.rank), b.constant(keys, x.type.dtype)
    found = b.equal(column, table)
    if np.isnan(keys).any():
        found = b.either(found, b.both(b(nn.IsNaN(column)), b(nn.IsNaN(table))))
    numbers = b.where(found, b.add(b.iota(len(keys), dtype=I32), 1), 0)
    last = b.reduce("max", numbers, [x.type.rank], keep=False)
    return b.take(b.constant(np.insert(values, 0, other)), last)


@converter("ZipMap", domain=ML)
def zip_map(
    b: NodeBuilder,
    x: Value,
    *,
    classlabels_int64s: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
) -> Value:
    """The scores stay a tensor. The importer notes their labels, if they are an output."""
    scores, labels = rows_of(b, x), [*classlabels_int64s, *classlabels_strings]
    y = b(nn.Reshape(scores, (scores.type.shape[0], dims.dim(len(labels)))))
    b.translation.maps[y] = labels
    return y
