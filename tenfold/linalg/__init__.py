"""From the nn dialect to upstream MLIR."""

from tenfold.transforms import define_passes

define_passes(__name__, {"convert-nn-to-linalg": "convert:ConvertNNToLinalg"})
