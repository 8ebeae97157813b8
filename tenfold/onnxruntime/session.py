"""`InferenceSession`."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from typing import TYPE_CHECKING, Any

import numpy as np

from tenfold.compiler.model import Model
from tenfold.compiler.request import (
    Options,
    Request,
    Source,
    checked_sizes,
    checked_threads,
    why_no_gpu,
)
from tenfold.compiler.variants import Variants
from tenfold.errors import Error, InputError, ModelError, UnsupportedError
from tenfold.onnxruntime.errors import (
    InvalidArgument,
    InvalidProtobuf,
    MissingInputs,
    NoSuchFile,
    Partial,
    RunFailed,
    translated,
    twin_of,
)
from tenfold.onnxruntime.options import RunOptions, SessionOptions
from tenfold.onnxruntime.values import IOBinding, OrtValue, type_text
from tenfold.support.options import checked_seed
from tenfold.support.selection import COUNTER_BITS, Selection

if TYPE_CHECKING:
    from tenfold.frontend.declarations import Declarations

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
SEEDS: list[int] = []
"""What `set_seed` was given."""
_DATA_FOLDER = "session.model_external_initializers_file_folder_path"

Providers = Sequence[str | tuple[str, Mapping[str, Any]]]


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


class InferenceSession(Partial):
    @translated()
    def __init__(
        self,
        path_or_bytes: str | os.PathLike[str] | bytes,
        sess_options: SessionOptions | None = None,
        providers: Providers | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        **kwargs: Any,
    ) -> None:
        self._options = options = sess_options or SessionOptions()
        if options.optimized_model_filepath:
            raise UnsupportedError("Tenfold does not write an optimized ONNX model")
        self._device = _chosen_device(providers, provider_options)
        is_bytes = isinstance(path_or_bytes, bytes)
        self._model_path = None if is_bytes else os.fspath(path_or_bytes)
        self._model_bytes = path_or_bytes if is_bytes else None
        source, declared = _read(path_or_bytes, options)
        names = {size for port in declared.inputs for size in port.shape}
        dims = {name: size for name, size in options.dims.items() if name in names}

        def described(ports: Sequence[Any]) -> list[NodeArg]:
            return [
                NodeArg(p.name, [dims.get(size, size) for size in p.shape], p.type) for p in ports
            ]

        self._threads = checked_threads(max(options.intra_op_num_threads, 0) or None)
        selection = Selection(dims=checked_sizes("dims", dims), counts_runs=True)
        self._request, self._runs = Request(source, selection), count()
        self._model = self._compiled(self._device)
        self._inputs, self._defaults = described(declared.inputs), described(declared.defaults)
        self._outputs = list(map(self._completed, described(declared.outputs)))
        self._meta = ModelMetadata(*declared.about)
        self._maps: dict[str, list[int | str]] = declared.maps
        self._salt = checked_seed(SEEDS[-1] if SEEDS else None) << COUNTER_BITS & 2**64 - 1

    def _compiled(self, device: int | None) -> Model:
        request = replace(self._request, options=Options("native" if device is None else "cuda"))
        return Model(Variants(request, "c", self._threads, device))

    def _completed(self, output: NodeArg) -> NodeArg:
        """With what the compiler has inferred, where the model declares less."""
        if output.type.startswith("seq"):
            return output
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
        return NodeArg(output.name, shape, type_text(port.dtype))

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        outputs = self._run(output_names, input_feed, run_options)
        if self._device is not None:
            outputs = list(map(np.asarray, outputs))
        if not self._maps:
            return outputs
        names = output_names or (port.name for port in self._outputs)
        return [
            [dict(zip(labels, row, strict=True)) for row in y.tolist()]
            if (labels := self._maps.get(name))
            else y
            for name, y in zip(names, outputs, strict=True)
        ]

    def _run(
        self, names: Sequence[str] | None, feeds: Mapping[str, Any], options: RunOptions | None
    ) -> list[Any]:
        """The outputs stay on a GPU if any input is there."""
        if OrtValue in map(type, feeds.values()):
            feeds = {name: x.array if isinstance(x, OrtValue) else x for name, x in feeds.items()}
        seed = self._salt | next(self._runs) % 2**COUNTER_BITS
        try:
            if options is None:
                return self._model.run(names, feeds, seed=seed)
            with options.cancellation.watched():
                return self._model.run(names, feeds, seed=seed)
        except InputError as error:
            raise twin_of(error, self._fault(names, feeds)) from None
        except Error as error:
            raise twin_of(error) from None

    def _fault(self, names: Sequence[str] | None, feeds: Mapping[str, Any]) -> type[Error]:
        """The class of error for a call that was refused."""
        if any(port.name not in feeds for port in self._inputs):
            return MissingInputs
        ports = {port.name: port for port in (*self._inputs, *self._defaults)}
        is_valid = {*(names or ())} <= {port.name for port in self._outputs} and all(
            name in ports and _suits(x, ports[name]) for name, x in feeds.items()
        )
        return RunFailed if is_valid else InvalidArgument

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        return list(map(OrtValue, self._run(output_names, input_dict_ort_values, run_options)))

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], object],
        user_data: object,
        run_options: RunOptions | None = None,
    ) -> None:
        def work() -> None:
            try:
                outputs, message = self.run(output_names, input_feed, run_options), ""
            except Error as error:
                outputs, message = [], str(error)
            callback(outputs, user_data, message)

        threading.Thread(target=work).start()

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    @translated()
    def run_with_iobinding(
        self, iobinding: IOBinding, run_options: RunOptions | None = None
    ) -> None:
        iobinding.run(self._device, partial(self._run, options=run_options))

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
        gpu = {} if self._device is None else {CUDA: {"device_id": str(self._device)}}
        return gpu | {CPU: {}}

    @translated()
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
        if name == CPU:
            return None
        if not (reason := why_no_gpu() if name == CUDA else "Tenfold does not have it"):
            if not str(device := settings.get("device_id", 0)).isdecimal():
                raise InputError(f"device_id must be a number, not {device!r}")
            return int(device)
        warnings.warn(f"the provider {name} is not available: {reason}", stacklevel=4)
    return None


def _read(
    given: str | os.PathLike[str] | bytes, options: SessionOptions
) -> tuple[Source, Declarations]:
    from tenfold.frontend.declarations import read_declarations, with_weights

    try:
        source, declared = read_declarations(given)
    except ModelError as error:
        is_there = isinstance(given, bytes) or os.path.exists(given)
        raise twin_of(error, InvalidProtobuf if is_there else NoSuchFile) from None
    arrays = {name: value.numpy() for name, value in options.initializers.items()}
    folder = options.entries.get(_DATA_FOLDER)
    return with_weights(source, arrays, folder) if arrays or folder else source, declared


def _suits(value: Any, port: NodeArg) -> bool:
    """Whether it has the declared type and shape. Other things than arrays may have."""
    if not hasattr(value, "dtype"):
        return True
    sizes = zip(value.shape, port.shape, strict=False)
    fits = not port.shape or len(value.shape) == len(port.shape)
    return (
        fits
        and type_text(value.dtype) == port.type
        and all(n == m for n, m in sizes if type(m) is int)
    )
