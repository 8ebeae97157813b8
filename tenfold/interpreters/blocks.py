"""Runs the loop ops that work on whole buffers: `loop.compute` and `loop.gemm`."""

from __future__ import annotations

import math

import numpy as np

from tenfold.dialects import loop
from tenfold.dialects.nn.constants import weight_store
from tenfold.dialects.nn.op import Run, arguments
from tenfold.interpreters import reference
from tenfold.interpreters.memory import Frame, Pointer, invalid
from tenfold.ir.blocks import BLOCK_VALUES, unpacked
from tenfold.ir.dtypes import F32, F64, I32, I64, Array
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
    if op.format.paired and depth % (4 * group):
        raise invalid(op, f"a depth of {depth} cannot be paired, four groups at a time")
    row, k = np.arange(rows)[:, None], np.arange(depth)
    data, index = _locate(op, frame, op.a, row * a_stride + k // run * jump + k % run)
    if op.format.block:
        product = _blockwise_product(op, frame, data[index], panels)
    else:
        packed = _dense(op, frame, op.b, (panels, depth // group, width, group))
        right = packed.transpose(1, 3, 0, 2).reshape(depth, panels * width)
        product = _product(op, data[index].astype(F64), right.astype(F64))
        product = product if op.format.sums == F32 else product.astype(I64)
    data, index = _locate(op, frame, op.c, row * c_stride + np.arange(panels * width))
    frame[id(op.c)].expect_writable(op)
    data[index] = (product + data[index] if op.accumulate.evaluate(frame) else product).astype(
        data.dtype
    )


def _product(op: loop.Gemm, a: Array, b: Array) -> Array:
    """a b, with the excess that pairing leaves."""
    if not op.format.paired:
        return a @ b
    group = op.format.group

    def excess(rows: Array) -> Array:
        runs = rows.reshape(*rows.shape[:-1], rows.shape[-1] // (4 * group), 4, group)
        return (runs[..., 0, :] * runs[..., 1, :]).sum((-2, -1))[..., None]

    return a @ b + excess(a) + excess(b.swapaxes(-1, -2)).swapaxes(-1, -2)


def _blockwise_product(op: loop.Gemm, frame: Frame, a: Array, panels: int) -> Array:
    (rows, depth), bits, block, width = a.shape, op.format.bits, op.format.block, op.tile.columns
    blocks, rest = divmod(depth, block)
    if rest:
        raise invalid(op, f"a depth of {depth} is no whole number of blocks")
    shape = panels, depth // op.format.group, width, 4 // op.format.rhs.itemsize
    values = unpacked(_dense(op, frame, op.b, shape), bits)
    right = values.transpose(1, 3, 0, 2).reshape(blocks, block, panels * width).astype(F64)
    if bits == 4 and op.format.lhs != F32:
        a = a.reshape(rows, blocks, 2, block // 2).swapaxes(2, 3)
    left = a.reshape(rows, blocks, block).swapaxes(0, 1).astype(F64)
    b_scale, *zeros = (
        _dense(op, frame, each, (panels, blocks, width))
        .swapaxes(0, 1)
        .reshape(blocks, 1, panels * width)
        .astype(F64)
        for each in op.scales[1:]
    )
    zero = zeros[0] if zeros and not op.format.paired else BLOCK_VALUES[bits].zero
    if op.format.lhs == F32:
        return (left @ (right - zero) * b_scale).sum(0)
    sums = _product(op, left, right)
    a_scale, a_sum = _dense(op, frame, op.scales[0], (rows, blocks, 2)).T[..., None]
    if op.format.paired:
        sums = (sums - a_sum.view(I32) - zeros.pop()).astype(I64).astype(I32).astype(F64)
    sums *= a_scale
    if zeros or BLOCK_VALUES[bits].zero:
        sums -= a_sum * zero
    return (sums * b_scale).sum(0)
