"""The converters of ONNX ops, a module per family. Importing one registers it."""

# pyright: reportUnusedImport=false

from tenfold.frontend.converters import (
    arithmetic,
    attention,
    blocks,
    branches,
    convolutions,
    detection,
    group_query,
    indexing,
    linear,
    loops,
    movement,
    multi_head,
    normalization,
    ordering,
    pools,
    quantized,
    random,
    recurrent,
    reductions,
    resampling,
    rotary,
    sampling,
    scans,
    sequences,
    signal,
    tensors,
)
