"""`torch.compile(module, backend="tenfold")`. PyTorch finds this by an entry point.

Each graph that Dynamo captures is exported to ONNX and compiled. Dynamo hands a module's parameters
in as inputs. They become constants here, so that they are packed, and a change of one leads to
another compile. It is noticed by the tensor's version, or by a sample of its bytes where PyTorch keeps
none: after a write through `.data`, and in a tensor made in inference mode.
"""

from __future__ import annotations

import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import nullcontext
from typing import Any

from tenfold.compiler.api import compile as compile_model
from tenfold.compiler.model import Model
from tenfold.compiler.pytorch import export
from tenfold.errors import UnsupportedError
from tenfold.runtime.devices import DeviceArray

_MOST_COMPILES = 32
"""Dynamo uses one graph for all modules of a class, each with its own parameters."""

_SAMPLES = 256
"""How many of a parameter's bytes are compared in each call. All would take as long as the model."""


def _device_of(tensors: Iterable[Any]) -> int | None:
    """The number of the GPU that holds them, or None for the CPU. Numbers may be on the CPU."""
    places = {(x.device.type, x.device.index) for x in tensors if x.ndim or x.device.type != "cpu"}
    if len(places) > 1 or any(kind not in ("cpu", "cuda") for kind, _ in places):
        raise UnsupportedError(
            "the back end 'tenfold' needs all tensors on the CPU, or on one CUDA GPU"
        )
    return next((index for kind, index in places if kind == "cuda"), None)


def _tensor(torch: Any, array: object) -> Any:
    return (torch.from_dlpack if isinstance(array, DeviceArray) else torch.from_numpy)(array)


class _Samples:
    """Some bytes of each parameter, as they were."""

    def __init__(self, torch: Any, tensors: Sequence[Any]) -> None:
        memories = (x.new_empty(0, dtype=torch.uint8).set_(x.untyped_storage()) for x in tensors)
        self._torch, self._views = torch, [m[:: len(m) // _SAMPLES | 1] for m in memories]
        self._were = torch.cat(self._views) if tensors else None

    def have_changed(self) -> bool:
        return bool(self._views) and not self._torch.equal(self._torch.cat(self._views), self._were)


class _Compiled:
    """Runs one captured graph. `options` are keywords of `tenfold.compile`."""

    def __init__(self, graph: Any, examples: Sequence[Any], options: Mapping[str, Any]) -> None:
        self._graph, self._options = graph, options
        self._torch: Any = sys.modules["torch"]
        torch = self._torch
        tensors = {i: x for i, x in enumerate(examples) if isinstance(x, torch.Tensor)}
        self._device = _device_of(tensors.values())
        if self._device is not None:
            self._options = {"target": "cuda", **options, "device": self._device}
        if torch.is_grad_enabled() and any(x.requires_grad for x in tensors.values()):
            notes = ["call the model under torch.no_grad() or torch.inference_mode()"]
            raise UnsupportedError("the back end 'tenfold' computes no gradients", notes=notes)
        nodes = [node for node in graph.graph.nodes if node.op == "placeholder"]
        traced = [node.meta["example_value"] for node in nodes]
        results = (node.meta["example_value"] for node in graph.graph.output_node().args[0])
        self._places = [getattr(y, "device", "cpu") for y in results]
        self._held = [
            i
            for i, x in tensors.items()
            if isinstance(x, torch.nn.Parameter) or hasattr(x, "_dynamo_static_input_type")
        ]
        self._fed = {
            i: {
                axis: str(n)
                for axis, n in enumerate(traced[i].shape)
                if isinstance(n, torch.SymInt)
            }
            for i in tensors
            if i not in self._held
        }
        """For each true input, the axes whose sizes may change, with their symbols."""
        places = {name: (i, axis) for i, axes in self._fed.items() for axis, name in axes.items()}
        numbers = {i: str(x) for i, x in enumerate(traced) if i not in tensors}
        self._sizes = {i: places[name] for i, name in numbers.items() if name in places}
        self._constants = [i for i in numbers if i not in self._sizes]
        self._models: dict[object, tuple[Model, _Samples]] = {}
        """Each keeps views of its parameters, so that no others come to lie at their addresses."""

    def __call__(self, *arguments: Any) -> tuple[Any, ...]:
        held = [arguments[i] for i in self._held]
        key = (
            *(arguments[i] for i in self._constants),
            *((x.data_ptr(), 0 if x.is_inference() else x._version) for x in held),
        )
        known = self._models.get(key)
        if known is None or known[1].have_changed():
            found = key, (self._compiled(arguments), _Samples(self._torch, held))
            self._models = dict([*self._models.items(), found][-_MOST_COMPILES:])
        torch, model = self._torch, self._models[key][0]
        fed = {f"input{i}": arguments[i].detach() for i in self._fed}
        feeds = {name: x.contiguous() if x.is_cuda else x.numpy() for name, x in fed.items()}
        # PyTorch shares tensors of its current device alone.
        with nullcontext() if self._device is None else torch.cuda.device(self._device):
            outputs = zip(model.run(None, feeds), self._places, strict=True)
            return tuple(_tensor(torch, y).to(place) for y, place in outputs)

    def _compiled(self, arguments: Sequence[Any]) -> Model:
        torch, graph, fed, sizes = self._torch, self._graph, self._fed, self._sizes

        def forward(*inputs: Any) -> Any:
            given = dict(enumerate(arguments)) | dict(zip(fed, inputs, strict=True))
            given |= {i: getattr(module, f"held{i}") for i in self._held}
            given |= {i: given[tensor].shape[axis] for i, (tensor, axis) in sizes.items()}
            return module.graph(*given.values())

        module = torch.nn.Module()
        module.forward, module.graph = forward, graph
        for i in self._held:
            module.register_buffer(f"held{i}", arguments[i].detach())
        loose = tuple(dict.fromkeys(axes, torch.export.Dim.AUTO) for axes in fed.values())
        inputs = tuple(arguments[i].clone() for i in fed)
        program = torch.export.export(
            module.eval(), inputs, dynamic_shapes=(loose,) if fed else None
        )
        signature = program.run_decompositions({}).graph_signature
        if signature.buffers_to_mutate or signature.user_inputs_to_mutate:
            raise UnsupportedError(
                "the back end 'tenfold' does not change inputs or buffers in place"
            )
        exported = export(torch, program, input_names=[f"input{i}" for i in fed])
        return compile_model(exported, **self._options)


def backend(
    graph: Any, examples: Sequence[Any], options: Mapping[str, Any] | None = None
) -> _Compiled:
    return _Compiled(graph, examples, options or {})
