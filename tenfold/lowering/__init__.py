"""From the nn dialect to the loop dialect."""

from tenfold.transforms import define_passes

define_passes(
    __name__,
    {
        "bufferize": "bufferize:Bufferize",
        "convert-to-loops": "lower:ConvertToLoops",
        "decompose": "decompose:Decompose",
        "expand-schedules": "expand_schedules:ExpandSchedules",
        "fuse-kernels": "fuse_kernels:FuseKernels",
        "lower": "lower:Lower",
        "narrow-weights": "narrow_weights:NarrowWeights",
        "plan-memory": "plan_memory:PlanMemory",
        "select-schedules": "select_schedules:SelectSchedules",
        "state-in-place": "state_in_place:StateInPlace",
    },
)
