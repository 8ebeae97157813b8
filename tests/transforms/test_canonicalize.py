import itertools

import numpy as np
from xdsl.ir import Block

from tenfold.dialects import nn, text
from tenfold.dialects.nn.function import new_module
from tenfold.interpreters import reference
from tenfold.ir import dtypes
from tenfold.shapes.facts import Facts
from tenfold.transforms.canonicalize import Canonicalize

TYPES = list(dtypes.BY_NAME.values())


def edge_values(dtype):
    powers = [2**k + d for k in (0, 7, 8, 11, 15, 16, 24, 31, 32, 53, 63) for d in (-1, 0, 1)]
    integers = np.array([n % 2**64 for p in powers for n in (p, -p)], np.uint64).view(np.int64)
    floats = np.array([0.5, -0.0, 1e-7, 1e-40, 1 + 2**-9, 1 + 2**-30, 1e300, np.inf, np.nan])
    return np.concatenate([dtypes.convert(numbers, dtype) for numbers in (integers, floats)])


def test_every_pair_of_casts_keeps_every_edge_value():
    inputs = [edge_values(dtype) for dtype in TYPES]
    block = Block(arg_types=[nn.tensor(array.shape, array.dtype) for array in inputs])
    b = nn.Builder(block, Facts())
    chains = itertools.product(block.args, TYPES, TYPES)
    module = new_module(block, [b.cast(b.cast(x, a), z) for x, a, z in chains], (), ())
    expected, before = reference.run(module, inputs), len(block.ops)
    Canonicalize().apply(text.new_context(), module)
    assert len(block.ops) < before
    for found, wanted in zip(reference.run(module, inputs), expected, strict=True):
        assert found.tobytes() == wanted.tobytes(), (found, wanted)
