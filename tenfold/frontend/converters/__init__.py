"""The converters of the standard ONNX ops, a module per family. Importing one registers it."""

# pyright: reportUnusedImport=false

from tenfold.frontend.converters import (
    arithmetic,
    attention,
    control,
    detection,
    indexing,
    linear,
    movement,
    normalization,
    ordering,
    quantized,
    random,
    recurrent,
    reductions,
    resampling,
    sampling,
    sequences,
    signal,
    tensors,
    windows,
)
