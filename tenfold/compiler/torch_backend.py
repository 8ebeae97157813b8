"""`torch.compile(module, backend="tenfold")`. PyTorch finds this by an entry point.

Each graph that Dynamo captures is exported to ONNX and compiled. Dynamo hands a module's parameters
in as inputs. They become constants here, so that they are packed, and a change of one leads to
another compile. It is noticed by the tensor's version, or by a sample of its bytes where PyTorch keeps
none: after a write through `.data`, and in a tensor made in inference mode.
"""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from typing import Any

from tenfold.compiler.api import compile as compile_model
from tenfold.compiler.model import Model
from tenfold.compiler.pytorch import export
from tenfold.errors import UnsupportedError
from tenfold.ir.dtypes import Array

_MOST_COMPILES = 32
"""Dynamo uses one graph for all modules of a class, each with its own parameters."""

_SAMPLES = 256
"""How many of a parameter's bytes are compared in each call. All would take as long as the model."""


class _Compiled:
    """Runs one captured graph. `options` are keywords of `tenfold.compile`."""

    def __init__(self, graph: Any, examples: Sequence[Any], options: Mapping[str, Any]) -> None:
        self._graph, self._options = graph, options
        self._torch: Any = sys.modules["torch"]
        torch = self._torch
        tensors = {i: x for i, x in enumerate(examples) if isinstance(x, torch.Tensor)}
        if any(x.device.type != "cpu" for x in tensors.values()):
            raise UnsupportedError("the back end 'tenfold' runs on the CPU")
        if torch.is_grad_enabled() and any(x.requires_grad for x in tensors.values()):
            notes = ["call the model under torch.no_grad() or torch.inference_mode()"]
            raise UnsupportedError("the back end 'tenfold' computes no gradients", notes=notes)
        nodes = [node for node in graph.graph.nodes if node.op == "placeholder"]
        traced = [node.meta["example_value"] for node in nodes]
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
        self._models: dict[object, tuple[Model, list[tuple[Array, bytes]]]] = {}
        """Each keeps views of its parameters, so that no others come to lie at their addresses."""

    def __call__(self, *arguments: Any) -> tuple[Any, ...]:
        held = [arguments[i] for i in self._held]
        key = (
            *(arguments[i] for i in self._constants),
            *((x.data_ptr(), 0 if x.is_inference() else x._version) for x in held),
        )
        known = self._models.get(key)
        if known is None or any(view.tobytes() != was for view, was in known[1]):
            found = key, (self._compiled(arguments), list(map(self._sample, held)))
            self._models = dict([*self._models.items(), found][-_MOST_COMPILES:])
        feeds = {f"input{i}": arguments[i].detach().numpy() for i in self._fed}
        return tuple(map(self._torch.from_numpy, self._models[key][0].run(None, feeds)))

    def _sample(self, tensor: Any) -> tuple[Array, bytes]:
        memory = self._torch.empty(0, dtype=self._torch.uint8).set_(tensor.untyped_storage())
        view = memory.numpy()[:: len(memory) // _SAMPLES | 1]
        return view, view.tobytes()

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
