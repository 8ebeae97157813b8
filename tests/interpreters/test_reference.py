import weakref

import numpy as np
import pytest

from tenfold.dialects import nn
from tenfold.dialects.text import parse_module
from tenfold.errors import InputError
from tenfold.interpreters import reference

VECTOR = "!nn.tensor<[n], f32>"


def module(body, other=VECTOR):
    return parse_module(
        f"func.func @main(%x: {VECTOR}, %y: {other}) -> {VECTOR} {{\n{body}\nfunc.return %z : {VECTOR}\n}}"
    )


def test_values_are_freed_after_their_last_use():
    chain = module("%a = nn.neg %x\n%b = nn.neg %a\n%c = nn.neg %b\n%z = nn.add %c, %a")
    seen, alive = [], []

    def observe(op, results):
        alive.append([array() is not None for array in seen])
        seen.append(weakref.ref(results[0]))

    reference.run(chain, [np.ones(2, np.float32)] * 2, observe)
    assert alive[-1] == [True, False, True]


def test_a_requirement_holds_without_a_guard():
    x, y = np.ones(2, np.float32), np.ones(3, np.float32)
    padded = module(
        "%w = nn.slice %y {axis = 0, start = 4, size = 1}\n%z = nn.add %x, %w",
        "!nn.tensor<[m], f32>",
    )
    with pytest.raises(InputError, match="the model needs m >= 5, and 'y' has m = 3"):
        reference.run(padded, [x, y])


def test_an_op_without_evaluate_runs_as_its_decomposition():
    class Hypot(nn.Op):
        name = "nn.hypot"
        lhs: nn.Value
        rhs: nn.Value

        def infer_types(self, facts):
            return self.lhs.type

        def decompose(self, b):
            return b(nn.Sqrt(b(nn.Add(*(b(nn.Mul(x, x)) for x in self.tensors)))))

    inputs, names = [np.array([3], np.float32), np.array([4], np.float32)], []
    outputs = reference.run(
        module("%z = nn.hypot %x, %y"), inputs, lambda op, _: names.append(op.name)
    )
    assert outputs == [[5]] and names == ["nn.hypot"]
