"""From the nn dialect to the loop dialect."""

from tenfold.transforms import define_passes

define_passes(
    __name__,
    {
        "apply-tuning": "apply_tuning:ApplyTuning",
        "bufferize": "bufferize:Bufferize",
        "convert-to-loops": "lower:ConvertToLoops",
        "decompose": "decompose:Decompose",
        "expand-schedules": "expand_schedules:ExpandSchedules",
        "fuse-kernels": "fuse_kernels:FuseKernels",
        "keep-float": "keep_float:KeepFloat",
        "lower": "lower:Lower",
        "narrow-weights": "narrow_weights:NarrowWeights",
        "plan-memory": "plan_memory:PlanMemory",
        "quantize-weights": "quantize_weights:QuantizeWeights",
        "schedule-nests": "schedule_nests:ScheduleNests",
        "select-schedules": "select_schedules:SelectSchedules",
        "share-weights": "share_weights:ShareWeights",
        "state-in-place": "state_in_place:StateInPlace",
    },
)
