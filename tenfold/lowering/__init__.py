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
        "lower": "lower:Lower",
        "narrow-weights": "narrow_weights:NarrowWeights",
        "plan-memory": "plan_memory:PlanMemory",
        "schedule-nests": "schedule_nests:ScheduleNests",
        "select-schedules": "select_schedules:SelectSchedules",
        "state-in-place": "state_in_place:StateInPlace",
    },
)
