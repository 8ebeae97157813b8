"""The benchmarks report no time for a wrong answer."""

import numpy as np
import pytest

from benchmarks.cases import Case
from benchmarks.race import race
from benchmarks.runtimes import Failure


def runtime(output, seconds):
    def call(method, *arguments):
        if output is None:
            raise Failure("refused")
        return {"open": None, "run": [np.float32(output)], "time": [seconds]}[method]

    return call


@pytest.mark.parametrize(
    ("output", "ratio"),
    [([1, 2.0001], 3), ([1, 2.001], None), ([1, np.nan], None), ([[1, 2]], None), (None, None)],
)
def test_outputs_are_checked_first(output, ratio):
    team = {
        "tenfold": runtime(output, 1),
        "onnxruntime": runtime([1, 2], 4),
        "openvino": runtime([1, 2], 3),
    }
    (result,) = race(Case("case", None, {"first": {}}), 1, team, seconds=1, rounds=2)
    assert result.ratio == ratio
    assert ("tenfold" in result.seconds) == ("tenfold" not in result.notes) == (ratio is not None)
