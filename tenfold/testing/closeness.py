"""When outputs count as right."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from tenfold.errors import InputError
from tenfold.interpreters import reference
from tenfold.ir import dtypes
from tenfold.ir.dtypes import Array, DType
from tenfold.transforms.matching import precision

_TOLERANCE = 2e-4
_NUDGES = 4


def assert_close(actual: Sequence[Array], expected: Sequence[Array], what: str = "") -> None:
    """Shapes, types, integers, NaN and infinities are equal, and other floats close.

    Close is within 2e-4, or for halves a few roundings, of an output's largest element.
    """
    _assert_close(actual, expected, what, [0] * len(expected))


def _assert_close(
    actual: Sequence[Array], expected: Sequence[Array], what: str, noise: Sequence[float]
) -> None:
    assert len(actual) == len(expected), f"{what}: {len(actual)} outputs, not {len(expected)}"
    for number, (found, wanted) in enumerate(zip(actual, expected, strict=True)):
        where = f"{what}, output {number}"
        types = [f"{array.dtype}{list(array.shape)}" for array in (found, wanted)]
        assert types[0] == types[1], f"{where}: {types[0]}, not {types[1]}"
        if not dtypes.is_float(dtype := wanted.dtype):
            np.testing.assert_array_equal(found, wanted, where)
            continue
        found, wanted = found.astype(dtypes.F64), wanted.astype(dtypes.F64)
        largest = max(_largest(wanted), _least_normal(dtype))
        allowed = max(_TOLERANCE, 4 * _rounding(dtype)) * largest
        # Functions such as exp may give 0 for a result below the normal range of their arithmetic.
        allowed = max(allowed, noise[number], _least_normal(dtypes.computed_in(dtype)))
        np.testing.assert_allclose(found, wanted, 0, allowed, err_msg=where)


def _largest(array: Array) -> float:
    return float(np.abs(array[np.isfinite(array)]).max(initial=0))


def _rounding(dtype: DType) -> float:
    return 2.0 ** -precision(dtype)[0]


def _least_normal(dtype: DType) -> float:
    return 2.0 ** (2 - 2 ** (precision(dtype)[1] - 1))


class Example:
    """Inputs with their right outputs. The reference also checks each op's inferred shapes."""

    def __init__(self, module: ModuleOp, inputs: Sequence[Array]) -> None:
        self._module, self.inputs = module, inputs
        self.outputs = reference.run(module, inputs)

    def __str__(self) -> str:
        return str([array.shape for array in self.inputs])

    def assert_right(self, actual: Sequence[Array], what: str) -> None:
        with suppress(AssertionError):
            return assert_close(actual, self.outputs)
        _assert_close(actual, self.outputs, f"{what} on {self}", self._noise)

    @cached_property
    def _noise(self) -> list[float]:
        """For each output, a few times how far it moves when the inputs move by a rounding.

        Where terms cancel, as in the mean of a normalized row, the right output is itself rounding
        error, and its size is no measure of what is close.
        """
        rng, noise = np.random.default_rng(0), [0.0] * len(self.outputs)

        def nudged(x: Array) -> Array:
            if not dtypes.is_float(x.dtype):
                return x
            return np.asarray(x * (1 + _rounding(x.dtype) * rng.uniform(-2, 2, x.shape)), x.dtype)

        for _ in range(_NUDGES):
            with suppress(InputError), np.errstate(all="ignore"):
                moved = reference.run(self._module, list(map(nudged, self.inputs)))
                for number, (a, b) in enumerate(zip(moved, self.outputs, strict=True)):
                    if a.shape == b.shape:
                        gap = _largest(np.asarray(a.astype(dtypes.F64) - b.astype(dtypes.F64)))
                        noise[number] = max(noise[number], min(8 * gap, _TOLERANCE))
        return noise
