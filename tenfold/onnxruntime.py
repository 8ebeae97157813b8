"""The interface of onnxruntime, for programs that were written against it.

    import tenfold.onnxruntime
    tenfold.onnxruntime.install()  # From here on, `import onnxruntime` gives this module.

Options that cannot change results are accepted and ignored. Whatever else is missing raises an error
that says so.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from functools import partial
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

import tenfold
from tenfold.compiler.request import why_no_gpu
from tenfold.errors import InputError, UnsupportedError

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from tenfold.ir.dtypes import Array

__all__ = [
    "ExecutionMode", "ExecutionOrder", "GraphOptimizationLevel", "InferenceSession", "ModelMetadata",
    "NodeArg", "RunOptions", "SessionOptions", "disable_telemetry_events", "get_all_providers",
    "get_available_providers", "get_device", "install", "set_default_logger_severity",
]  # fmt: skip

__version__ = "1.32.0"
"""That of the release whose interface this follows."""

_CPU, _CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"

Providers = Sequence[str | tuple[str, Mapping[str, Any]]]

GraphOptimizationLevel = IntEnum(
    "GraphOptimizationLevel",
    {"ORT_DISABLE_ALL": 0, "ORT_ENABLE_BASIC": 1, "ORT_ENABLE_EXTENDED": 2, "ORT_ENABLE_LAYOUT": 3, "ORT_ENABLE_ALL": 99},
)  # fmt: skip
ExecutionMode = IntEnum("ExecutionMode", {"ORT_SEQUENTIAL": 0, "ORT_PARALLEL": 1})
ExecutionOrder = IntEnum(
    "ExecutionOrder", {"DEFAULT": 0, "PRIORITY_BASED": 1, "MEMORY_EFFICIENT": 2}
)


class _Missing(UnsupportedError, AttributeError):
    """Programs that test for a name with `hasattr` find that it is not there."""

    def __init__(self, name: str) -> None:
        super().__init__(f"tenfold.onnxruntime does not have {name}")


def __getattr__(name: str) -> Any:
    raise _Missing(name)


class _Partial:
    def __getattr__(self, name: str) -> Any:
        raise _Missing(f"{type(self).__name__}.{name}")


@dataclass
class SessionOptions(_Partial):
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
    _entries: dict[str, str] = field(default_factory=dict[str, str], init=False)
    _dims: dict[str, int] = field(default_factory=dict[str, int], init=False)

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return self._entries[key]

    def add_free_dimension_override_by_name(self, name: str, value: int) -> None:
        self._dims[name] = value


@dataclass
class RunOptions(_Partial):
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    only_execute_path_to_fetches: bool = False
    terminate: bool = False
    """Is read when a run starts."""

    def add_run_config_entry(self, key: str, value: str) -> None:
        """None of them changes results."""


@dataclass(frozen=True)
class NodeArg:
    name: str
    shape: list[int | str | None]
    type: str


@dataclass(frozen=True)
class ModelMetadata:
    producer_name: str
    graph_name: str
    graph_description: str
    domain: str
    description: str
    version: int
    custom_metadata_map: dict[str, str]


class InferenceSession(_Partial):
    def __init__(
        self,
        path_or_bytes: str | os.PathLike[str] | bytes,
        sess_options: SessionOptions | None = None,
        providers: Providers | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        **kwargs: Any,
    ) -> None:
        from tenfold.frontend.declarations import read_declarations

        self._options = options = sess_options or SessionOptions()
        if options.optimized_model_filepath:
            raise UnsupportedError("Tenfold does not write an optimized ONNX model")
        self._device = _chosen_device(providers, provider_options)
        source, declared = read_declarations(path_or_bytes)
        dims: dict[str, int] = vars(options)["_dims"]
        names = {size for port in declared.inputs for size in port.shape}
        dims = {name: size for name, size in dims.items() if name in names}

        def described(ports: Sequence[Any]) -> list[NodeArg]:
            return [
                NodeArg(p.name, [dims.get(size, size) for size in p.shape], p.type) for p in ports
            ]

        threads = options.intra_op_num_threads or None
        self._compile = partial(tenfold.compile, source, dims=dims, threads=threads)
        self._model = self._compiled(self._device)
        self._inputs, self._defaults = described(declared.inputs), described(declared.defaults)
        self._outputs = list(map(self._completed, described(declared.outputs)))
        self._meta = ModelMetadata(*declared.about)

    def _compiled(self, device: int | None) -> tenfold.Model:
        return self._compile() if device is None else self._compile(target="cuda", device=device)

    def _completed(self, output: NodeArg) -> NodeArg:
        """With what the compiler has inferred, where the model declares less."""
        try:
            port = next(port for port in self._model.outputs if port.name == output.name)
        except InputError:
            return output
        named = {size for each in self._inputs for size in each.shape}
        inferred = [size if isinstance(size, int) or size in named else None for size in port.shape]
        given = output.shape if len(output.shape) == len(inferred) else inferred
        shape = [
            n if isinstance(n, int) or m is None else m
            for m, n in zip(given, inferred, strict=True)
        ]
        element = {"float32": "float", "float64": "double"}.get(port.dtype.name, port.dtype.name)
        return NodeArg(output.name, shape, f"tensor({element})")

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, ArrayLike],
        run_options: RunOptions | None = None,
    ) -> list[Array]:
        if run_options is not None and run_options.terminate:
            raise InputError("the run options say to terminate")
        outputs = self._model.run(output_names, input_feed)
        return outputs if self._device is None else list(map(np.asarray, outputs))

    def get_inputs(self) -> list[NodeArg]:
        return list(self._inputs)

    def get_outputs(self) -> list[NodeArg]:
        return list(self._outputs)

    def get_overridable_initializers(self) -> list[NodeArg]:
        return list(self._defaults)

    def get_modelmeta(self) -> ModelMetadata:
        return self._meta

    def get_session_options(self) -> SessionOptions:
        return self._options

    def get_providers(self) -> list[str]:
        return list(self.get_provider_options())

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        gpu = {} if self._device is None else {_CUDA: {"device_id": str(self._device)}}
        return gpu | {_CPU: {}}

    def set_providers(
        self,
        providers: Providers | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
    ) -> None:
        if (device := _chosen_device(providers, provider_options)) != self._device:
            self._model, self._device = self._compiled(device), device

    def disable_fallback(self) -> None:
        """A session never falls back to another provider."""

    enable_fallback = disable_fallback


def _chosen_device(
    providers: Providers | None, options: Sequence[Mapping[str, Any]] | None
) -> int | None:
    """The GPU of the first provider that is available, or None if that is the CPU.

    As in onnxruntime, one that is not available gets a warning, and the next takes over.
    """
    import warnings

    for number, provider in enumerate(providers or ()):
        given: Mapping[str, Any] = options[number] if options and number < len(options) else {}
        name, settings = (provider, given) if isinstance(provider, str) else provider
        if name == _CPU:
            return None
        if not (reason := why_no_gpu() if name == _CUDA else "Tenfold does not have it"):
            if not str(device := settings.get("device_id", 0)).isdecimal():
                raise InputError(f"device_id must be a number, not {device!r}")
            return int(device)
        warnings.warn(f"the provider {name} is not available: {reason}", stacklevel=3)
    return None


def get_available_providers() -> list[str]:
    return [_CPU] if why_no_gpu() else [_CUDA, _CPU]


def get_all_providers() -> list[str]:
    return [_CUDA, _CPU]


def get_device() -> str:
    return "CPU" if why_no_gpu() else "GPU"


def disable_telemetry_events() -> None:
    """Tenfold sends none."""


def set_default_logger_severity(severity: int) -> None:
    """Tenfold keeps no log."""


def install() -> None:
    """Makes `import onnxruntime` give this module. The real one must not have been imported."""
    this = sys.modules[__name__]
    if sys.modules.setdefault("onnxruntime", this) is not this:
        raise UnsupportedError("onnxruntime is imported already; call install() before that")
    # Programs name the classes, and onnxruntime's errors, by the modules that define them there.
    capi, state = (
        ModuleType(f"onnxruntime.capi{end}") for end in ("", ".onnxruntime_pybind11_state")
    )
    errors = {
        "InvalidArgument": InputError,
        "NotImplemented": UnsupportedError,
        **dict.fromkeys(["InvalidGraph", "InvalidProtobuf", "NoSuchFile"], tenfold.ModelError),
        **dict.fromkeys(["Fail", "RuntimeException"], tenfold.Error),
    }
    vars(state).update({name: vars(this)[name] for name in __all__}, **errors)
    vars(this)["capi"], capi.__path__ = capi, []
    for module in capi, state:
        module.__spec__ = ModuleSpec(module.__name__, None)
        sys.modules[module.__name__] = module
    for name in "onnxruntime_pybind11_state", "onnxruntime_inference_collection", "_pybind_state":
        sys.modules[f"onnxruntime.capi.{name}"] = vars(capi)[name] = state
