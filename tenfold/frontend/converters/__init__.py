"""The converters of the standard ONNX ops, a module per family. Importing one registers it."""

from tenfold.frontend.converters import (
    arithmetic,
    indexing,
    linear,
    movement,
    normalization,
    quantized,
    reductions,
    resampling,
    tensors,
    windows,
)
