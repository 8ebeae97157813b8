"""Runs the loop ops that work on whole buffers: `loop.compute` and `loop.gemm`."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tenfold.dialects import loop
from tenfold.dialects.nn.constants import weight_store
from tenfold.dialects.nn.op import Run, arguments
from tenfold.interpreters import reference
from tenfold.interpreters.memory import Frame, Pointer, invalid
from tenfold.ir import dtypes
from tenfold.ir.dtypes import Array
from tenfold.shapes.facts import Facts


def _locate(op: loop.Op, frame: Frame, buffer: loop.Buffer, offsets: Array) -> tuple[Array, Array]:
    """The memory, and the positions in it."""
    pointer: Pointer = frame[id(buffer)]
    data, index = pointer.memory[buffer.type.dtype], pointer.start + offsets
    if index.size and not (index.min() >= 0 and index.max() < data.size):
        raise invalid(
            op, f"elements {index.min()} to {index.max()} are outside a buffer of {data.size}"
        )
    return data, index


def _dense(op: loop.Op, frame: Frame, buffer: loop.Buffer, shape: tuple[int, ...]) -> Array:
    """A view of the buffer in row-major order."""
    size = math.prod(shape)
    data, ends = _locate(op, frame, buffer, np.array([0, size - 1] if size else [], np.int64))
    return data[ends[0] : ends[1] + 1].reshape(shape) if size else np.zeros(shape, data.dtype)


def run_compute(op: loop.Compute, frame: Frame, facts: Facts) -> None:
    state = Run({}, frame, weight_store(op))
    pairs = zip(op.inputs, arguments(op.body.block), strict=True)
    inputs = [_dense(op, frame, buffer, state.shape(x.type.shape)) for buffer, x in pairs]
    results = reference.run_block(op.body.block, inputs, state, facts.fork())
    for buffer, result in zip(op.outputs, results, strict=True):
        frame[id(buffer)].expect_writable(op)
        _dense(op, frame, buffer, result.shape)[...] = result


def run_gemm(op: loop.Gemm, frame: Frame) -> None:
    sizes = op.rows, op.panels, op.depth, op.a_stride, op.c_stride, op.run or op.depth, op.jump
    rows, panels, depth, a_stride, c_stride, run, jump = (size.evaluate(frame) for size in sizes)
    group, width = op.format.group, op.tile.columns
    if min(rows, panels, depth) < 0 or run % group or (depth and (run < 1 or depth % run)):
        raise invalid(
            op, f"cannot take {rows} rows of {depth} in runs of {run} and groups of {group}"
        )
    row, k = np.arange(rows)[:, None], np.arange(depth)
    data, index = _locate(op, frame, op.a, row * a_stride + k // run * jump + k % run)
    packed = _dense(op, frame, op.b, (panels, depth // group, width, group))
    right = packed.transpose(1, 3, 0, 2).reshape(depth, panels * width)
    product: Any = data[index].astype(dtypes.F64) @ right.astype(dtypes.F64)
    if op.format.sums != dtypes.F32:
        product = product.astype(dtypes.I64)
    data, index = _locate(op, frame, op.c, row * c_stride + np.arange(panels * width))
    frame[id(op.c)].expect_writable(op)
    data[index] = (product + data[index] if op.accumulate.evaluate(frame) else product).astype(
        data.dtype
    )
