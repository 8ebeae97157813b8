"""Plans the memory of entries that are written by hand."""

import numpy as np
import pytest

from tenfold.dialects.text import new_context, parse_module, verify_module
from tenfold.errors import ModelError
from tenfold.interpreters import loop
from tenfold.tools.passes import parse_passes

ENTRY = """
loop.kernel "neg" [m] (%y: !loop.buffer<f32>, %x: !loop.buffer<f32>) {{
  loop.nest [i to m] {{
    %0 = loop.load %x[i] : f32
    %1 = loop.neg %0 : f32
    loop.store %1, %y[i]
  }}
}}
loop.entry ["x" : !nn.tensor<[n], f32>] -> ["y" : !nn.tensor<[n], f32>] target "generic"
    (%x: !loop.buffer<f32>) {{
  %y = loop.output 0 : f32
  {}
}}
"""


def through(size):
    return f"""
    %a = loop.alloc {size} : f32
    %b = loop.alloc {size} : f32
    loop.call "neg"(%a, %x) [n]
    loop.call "neg"(%b, %a) [n]
    loop.call "neg"(%y, %b) [n]
    """


def after(passes, text):
    module = parse_module(text)
    for step in parse_passes(passes):
        step.apply(new_context(), module)
        verify_module(module)
    return module


@pytest.mark.parametrize(
    "body",
    [
        f"loop.let room = n + 1 {through('room')}",
        f"loop.let bytes0 = n {through('n')}",
        f"loop.if [n >= 9] {{ loop.let k = n {through('k')} }} "
        f"else {{ loop.let k = 9 {through('k')} }}",
    ],
)
def test_an_entry_may_name_its_own_sizes(body):
    module = after("plan-memory,plan-memory", ENTRY.format(body))
    for size in 3, 40:
        x = np.arange(size, dtype=np.float32)
        np.testing.assert_array_equal(loop.run(module, [x])[0], -x)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (f"loop.for k = 0 to 2 {{ {through('n + k')} }}", "cannot depend on the counter k"),
        (f"%w = loop.workspace 64 : ui8 {through('n')}", "planned already"),
    ],
)
def test_a_buffer_that_cannot_be_placed_is_refused(body, message):
    with pytest.raises(ModelError, match=message):
        after("plan-memory", ENTRY.format(body))


def test_planning_waits_for_the_scratch_memory_of_schedules():
    text = """
    func.func @main(%x: !nn.tensor<[4], f32>) -> !nn.tensor<[4], f32> {
      %y = nn.neg %x
      func.return %y : !nn.tensor<[4], f32>
    }"""
    with pytest.raises(ModelError, match="run expand-schedules first"):
        after("bufferize,plan-memory", text)
