"""The sizes that cost decisions assume. They never affect which inputs are accepted."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from tenfold.dialects import loop, nn
from tenfold.errors import InputError
from tenfold.shapes import dims
from tenfold.shapes.dims import DimLike


class Nominal(dict[str, int]):
    """A typical value for every symbol. Calling it evaluates a dim."""

    def __init__(self, inputs: Iterable[nn.TensorType] = (), hints: Sequence[str] = ()) -> None:
        super().__init__({str(loop.THREADS): 2})
        for type_ in sorted(inputs, key=lambda type_: -type_.rank):
            for axis, size in enumerate(type_.shape):
                if size.name:
                    self.setdefault(size.name, _typical(type_, axis))
        for hint in hints:
            name, _, value = hint.rpartition("=")
            if not (name and value.isdecimal()):
                raise InputError(f"a hint has the form NAME=N, unlike '{hint}'")
            self[name] = int(value)

    def __missing__(self, name: str) -> int:
        return 128

    def __call__(self, size: DimLike) -> int:
        return max(dims.dim(size).evaluate(self), 1)

    def generous(self, size: DimLike) -> int:
        """The nominal value, raised to 64 as far as the size can be that large.

        It serves choices that lose little if a symbolic size is small, and gain much if it is large.
        """
        return max(self(size), min(dims.dim(size).bounds()[1], 64))


def _typical(type_: nn.TensorType, axis: int) -> int:
    """A batch is 1, the side of a photograph 224, that of a feature map 32, a sequence 128."""
    if axis == 0:
        return 1 if type_.rank > 1 else 128
    if type_.rank < 4:
        return 128
    return 224 if type_.rank == 4 and {type_.shape[1], type_.shape[3]} & {1, 3} else 32
