"""The options of sessions and runs. Those that cannot change results are accepted and ignored."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import IntEnum

from tenfold.onnxruntime.errors import InvalidArgument, Partial
from tenfold.onnxruntime.values import OrtValue
from tenfold.runtime.services import Cancellation

GraphOptimizationLevel = IntEnum(
    "GraphOptimizationLevel",
    {"ORT_DISABLE_ALL": 0, "ORT_ENABLE_BASIC": 1, "ORT_ENABLE_EXTENDED": 2, "ORT_ENABLE_LAYOUT": 3, "ORT_ENABLE_ALL": 99},
)  # fmt: skip
ExecutionMode = IntEnum("ExecutionMode", {"ORT_SEQUENTIAL": 0, "ORT_PARALLEL": 1})
ExecutionOrder = IntEnum(
    "ExecutionOrder", {"DEFAULT": 0, "PRIORITY_BASED": 1, "MEMORY_EFFICIENT": 2}
)


@dataclass
class SessionOptions(Partial):
    intra_op_num_threads: int = 0
    inter_op_num_threads: int = 0
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    enable_profiling: bool = False
    use_deterministic_compute: bool = False
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    optimized_model_filepath: str = ""
    profile_file_prefix: str = "onnxruntime_profile_"
    use_per_session_threads: bool = True
    entries: dict[str, str] = field(default_factory=dict[str, str], init=False)
    dims: dict[str, int] = field(default_factory=dict[str, int], init=False)
    initializers: dict[str, OrtValue] = field(default_factory=dict[str, OrtValue], init=False)

    def add_session_config_entry(self, key: str, value: str) -> None:
        self.entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        if key not in self.entries:
            raise RuntimeError(f"the session options have no entry {key}")
        return self.entries[key]

    def add_free_dimension_override_by_name(self, name: str, value: int) -> None:
        self.dims[name] = value

    def add_initializer(self, name: str, value: OrtValue) -> None:
        """It takes the place of the model's own."""
        if self.initializers.setdefault(name, value) is not value:
            raise InvalidArgument(f"the initializer '{name}' was added before")

    def add_external_initializers(self, names: Sequence[str], values: Sequence[OrtValue]) -> None:
        for name, value in zip(names, values, strict=True):
            self.add_initializer(name, value)


@dataclass
class RunOptions(Partial):
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    only_execute_path_to_fetches: bool = False
    cancellation: Cancellation = field(default_factory=Cancellation, init=False)
    _entries: dict[str, str] = field(default_factory=dict[str, str], init=False)

    @property
    def terminate(self) -> bool:
        """Setting it ends the runs that have these options, those under way too."""
        return self.cancellation.is_set

    @terminate.setter
    def terminate(self, is_set: bool) -> None:
        self.cancellation.set(is_set)

    def add_run_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        return self._entries[key]
