"""`torch.compile(module, backend="tenfold")`. PyTorch finds this by an entry point.

AOTAutograd makes each graph that Dynamo captures a pure function, and itself applies its writes and
makes its views of inputs. That function is exported to ONNX and compiled. Parameters are inputs like
any others, unless the user freezes them: they then become constants, so that they are packed.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import nullcontext
from importlib import import_module
from inspect import signature
from typing import Any

from tenfold.compiler.api import compile as compile_model
from tenfold.compiler.model import Model
from tenfold.compiler.torch_export import Exporter
from tenfold.compiler.torch_packages import torch
from tenfold.compiler.torch_values import Results, to_array
from tenfold.errors import UnsupportedError

_MOST_COMPILES = 32
"""Dynamo uses one graph for all modules of a class, each with its own parameters."""
_MODES = None, "default", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs"
"""They choose among Inductor's ways to be fast, and none changes a result."""


def _device_of(tensors: Iterable[Any]) -> int | None:
    """The number of the GPU that holds them, or None for the CPU. Numbers may be on the CPU."""
    places = {(x.device.type, x.device.index) for x in tensors if x.ndim or x.device.type != "cpu"}
    if len(places) > 1 or any(kind not in ("cpu", "cuda") for kind, _ in places):
        raise UnsupportedError(
            "the back end 'tenfold' needs all tensors on the CPU, or on one CUDA GPU"
        )
    return next((index for kind, index in places if kind == "cuda"), None)


class _Compiled:
    """Runs one pure graph. `options` are keywords of `tenfold.compile`."""

    _boxed_call = True
    """Tells AOTAutograd that a call takes one list."""

    def __init__(self, graph: Any, options: Mapping[str, Any], is_frozen: bool) -> None:
        self._options = options
        self._exporter = exporter = Exporter(graph)
        self._results = Results(graph)
        self._device = _device_of(exporter.traced[i] for i in exporter.tensors)
        if self._device is not None:
            self._options = {"target": "cuda", **options, "device": self._device}
        static = torch._guards.TracingContext.get().fw_metadata.static_input_indices
        self._frozen = [i for i in exporter.tensors if is_frozen and i in static]
        self._fed = [i for i in exporter.tensors if i not in self._frozen]
        tags = (getattr(node.target, "tags", ()) for node in graph.graph.nodes)
        self._draws = any(torch.Tag.nondeterministic_seeded in each for each in tags)
        self._models: dict[object, tuple[Model, object]] = {}
        """Each keeps its frozen tensors' memory, so that no others come to lie at their addresses."""

    def __call__(self, arguments: list[Any]) -> list[Any]:
        arrays: list[Any] = []
        if self._results.computed:
            feeds = {f"input{i}": to_array(arguments[i]) for i in self._fed}
            seed = int(torch.randint(2**63 - 1, ())) if self._draws else 0
            # PyTorch shares tensors of its current device alone.
            with nullcontext() if self._device is None else torch.cuda.device(self._device):
                arrays = self._model(arguments).run(None, feeds, seed=seed)
                return self._results.of(arrays, arguments)
        return self._results.of(arrays, arguments)

    def _model(self, arguments: Sequence[Any]) -> Model:
        frozen = {i: arguments[i] for i in self._frozen}
        versions = ((x.data_ptr(), 0 if x.is_inference() else x._version) for x in frozen.values())
        key = self._exporter.case(arguments), *versions
        if key not in self._models:
            arrays = {f"input{i}": to_array(x.cpu()) for i, x in frozen.items()}
            # AOTAutograd watches a first call through a dispatch mode, which tracing must not meet.
            with torch.utils._python_dispatch._disable_current_modes():
                source = self._exporter.model(arguments, self._results.computed, arrays)
            key = self._exporter.case(arguments), *key[1:]
            found = compile_model(source, **self._options), [x.detach() for x in frozen.values()]
            self._models = dict([*self._models.items(), (key, found)][-_MOST_COMPILES:])
        return self._models[key][0]


def _refuse_gradients(graph: Any, examples: Sequence[Any]) -> None:
    notes = ["call the model under torch.no_grad() or torch.inference_mode()"]
    raise UnsupportedError("the back end 'tenfold' computes no gradients", notes=notes)


def backend(
    graph: Any,
    examples: Sequence[Any],
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    options = dict(options or {})
    is_frozen = options.pop("freezing", import_module("torch._inductor.config").freezing)
    if mode not in _MODES:
        raise UnsupportedError(f"the back end 'tenfold' has no mode {mode!r}")
    for name in options.keys() - (signature(compile_model).parameters.keys() - {"source"}):
        raise UnsupportedError(f"the back end 'tenfold' has no option {name!r}")
    if not is_frozen and options.get("precision", "model") not in ("model", "float"):
        warnings.warn(
            "precision rounds only frozen weights: add the option freezing=True", stacklevel=1
        )

    def compiled(pure: Any, examples: Sequence[Any]) -> _Compiled:
        return _Compiled(pure, options, is_frozen)

    aot_autograd = import_module("torch._dynamo.backends.common").aot_autograd
    return aot_autograd(fw_compiler=_refuse_gradients, inference_compiler=compiled)(graph, examples)
