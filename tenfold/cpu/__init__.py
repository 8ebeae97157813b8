"""All that only a CPU needs. machine.py lists the parts."""

from tenfold.transforms import define_passes

define_passes(
    __name__,
    {
        "expand-gemm": "expand_gemm.expand_gemm:ExpandGemm",
        "lower-precision": "lower_precision:LowerPrecision",
        "prepare-integers": "prepare_integers:PrepareIntegers",
        "vectorize": "vectorize.vectorize:Vectorize",
    },
)
