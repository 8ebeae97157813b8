"""The converters of ONNX ops, a module per family. Importing one registers it."""

# pyright: reportUnusedImport=false

from tenfold.frontend.converters import (
    arithmetic,
    attention,
    blocks,
    branches,
    convolutions,
    detection,
    indexing,
    linear,
    loops,
    movement,
    normalization,
    ordering,
    pools,
    quantized,
    random,
    recurrent,
    reductions,
    resampling,
    sampling,
    scans,
    sequences,
    signal,
    tensors,
)
