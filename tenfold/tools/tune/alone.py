"""Takes one kernel out of its model."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue

from tenfold.dialects import nn
from tenfold.dialects.nn.constants import weight_store
from tenfold.dialects.nn.function import new_module
from tenfold.dialects.nn.scheduling import TuningAttr
from tenfold.ir import dtypes
from tenfold.ir.dtypes import U8, Array
from tenfold.lowering.tunable import Tunable
from tenfold.lowering.tuning import recorded_options
from tenfold.shapes import dims


def _guards(op: Operation) -> Iterator[nn.Guard]:
    """Those that the op may rely on."""
    block = op.parent
    while block is not None:
        yield from (guard for guard in block.ops if isinstance(guard, nn.Guard))
        block = block.parent_block()


def module_of(kernel: Tunable, model: ModuleOp) -> ModuleOp:
    """A model of the kernel alone, which lowers to the same code. Its first inputs are empty, and
    each gives a symbol its value."""
    op, names = kernel.op, set(kernel.symbols)
    while True:
        guards = [guard for guard in _guards(op) if names & guard.condition.names]
        if names == (names := names.union(*(guard.condition.names for guard in guards))):
            break
    symbols = sorted(names)
    block = Block(arg_types=[nn.tensor([0, dims.symbol(name)], U8) for name in symbols])
    block.add_ops(guard.clone() for guard in guards)
    values: dict[SSAValue, SSAValue] = {}
    for x in dict.fromkeys(op.tensors):
        if isinstance(x.owner, nn.Weight | nn.Constant):
            block.add_op(x.owner.clone(values))
        else:
            values[x] = block.insert_arg(x.type, len(block.args))
    block.add_op(copy := op.clone(values))
    ports = [
        [f"{side}{n}" for n in range(len(xs))]
        for side, xs in (("x", block.args), ("y", op.results))
    ]
    module = new_module(block, copy.outputs, ports[0], ports[1], weight_store(model))
    options = recorded_options(model)
    assert options is not None
    hints = tuple(f"{name}={kernel.tuning.nominal[name]}" for name in symbols)
    module.attributes[TuningAttr.name] = TuningAttr(replace(options, hints=hints))
    return module


def noise(type_: nn.TensorType, sizes: Mapping[str, int], caution: int) -> Array:
    """With more `caution` the values suit more ops, such as a logarithm or a gather, and show less."""
    random, shape = np.random.default_rng(0), [size.evaluate(sizes) for size in type_.shape]
    if dtypes.is_float(type_.dtype):
        return random.uniform(-1 if caution == 0 else 0.1, 1, shape).astype(type_.dtype)
    low, high = [(0, 100), (0, 2), (0, 1), (1, 2)][caution]
    return random.integers(low, min(high, 2) if type_.dtype == bool else high, shape).astype(
        type_.dtype
    )


CAUTIONS = range(4)
