"""What the loop interpreter catches. Its arithmetic is compared with the C in tests/backend."""

import numpy as np
import pytest

from tenfold import ModelError
from tenfold.interpreters import loop
from tests.backend.programs import parsed


def run(body, threads=1):
    module = parsed(f"""
    loop.kernel "k" [n] (%x: !loop.buffer<f32>, %y: !loop.buffer<f32>) {{ {body} }}
    loop.entry ["x" : !nn.tensor<[n], f32>] -> ["y" : !nn.tensor<[n], f32>] target "generic"
        (%x: !loop.buffer<f32>) {{
      %y = loop.output 0 : f32
      loop.call "k"(%x, %y) [n]
    }}""")
    return loop.run(module, [np.array([1, 2, 3], np.float32)], threads)[0]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (
            "%v = loop.load %x[n] : f32",
            "loop.load in 'k': elements 3 to 3 are outside a buffer of 3",
        ),
        ("%v = loop.load %x[0] : 4xf32", "elements 0 to 3 are outside"),
        ("%v = loop.load %x[0] stride -1 : 2xf32", "elements 0 to -1 are outside"),
        ("%v = loop.load %x[0] : f32 loop.store %v, %y[-1]", "elements -1 to -1 are outside"),
        ("%v = loop.load %x[0] : f32 loop.store %v, %x[0]", "writes to the model.s input 0"),
        ("%w = loop.view %x[1] : f64", "byte 4 is misaligned for f64"),
        ("loop.let m = n - 4", "out of range: -1"),
    ],
)
def test_faults(body, message):
    with pytest.raises(ModelError, match=message):
        run(body)


def test_lanes_beyond_the_count_touch_nothing():
    y = run("%v = loop.load %x[1] count 2 : 8xf32 loop.store %v, %y[0] count n")
    assert y.tolist() == [2, 3, 0]


def test_memory_that_was_never_written_is_nan():
    y = run("%t = loop.local 1 : f32 %v = loop.load %t[0] : f32 loop.store %v, %y[0]")
    assert np.isnan(y).all()


def test_tasks_run_in_reverse_on_all_workers():
    y = run(
        """loop.parallel i to n worker w {
             %v = loop.load %x[i] : f32
             loop.store %v, %y[w]
           }""",
        threads=2,
    )
    assert y[:2].tolist() == [1, 2]
