"""From the nn dialect to the loop dialect."""

from tenfold.transforms import define_passes

define_passes(
    __name__,
    {
        "convert-to-loops": "convert_to_loops:ConvertToLoops",
        "decompose": "decompose:Decompose",
        "fuse-kernels": "fuse_kernels:FuseKernels",
        "lower": "lower:Lower",
        "prepare-integers": "prepare_integers:PrepareIntegers",
        "plan-memory": "plan_memory:PlanMemory",
    },
)
