"""Exports a pure graph of `torch.compile` to ONNX. That takes seconds, so the cache keeps the result."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tenfold.compiler.keys import installation
from tenfold.compiler.pytorch import export
from tenfold.compiler.torch_packages import torch
from tenfold.compiler.torch_values import as_real, symbol_of, to_array, traced_inputs
from tenfold.errors import UnsupportedError
from tenfold.runtime import cache

if TYPE_CHECKING:
    import onnx

    from tenfold.ir.dtypes import Array

_FILE = "model.onnx"


class Exporter:
    """The model has an input `input<i>` for each argument that is a tensor."""

    def __init__(self, graph: Any) -> None:
        self._graph, self.traced = graph, traced_inputs(graph)
        nodes = [node for node in graph.graph.nodes if node.op == "placeholder"]
        self.tensors = [i for i, x in enumerate(self.traced) if isinstance(x, torch.Tensor)]
        for node in graph.graph.nodes:
            _expect_plain(node)
        self._axes = {
            (i, axis): symbol_of(size)
            for i in self.tensors
            for axis, size in enumerate(self.traced[i].shape)
            if hasattr(size, "node")
        }
        """The axes whose sizes may change, with their symbols."""
        places = {symbol: place for place, symbol in self._axes.items()}
        numbers = [i for i, node in enumerate(nodes) if node.users and i not in self.tensors]
        self._sizes = {
            i: place for i in numbers if (place := places.get(symbol_of(self.traced[i])))
        }
        self._constants = [i for i in numbers if i not in self._sizes]
        self._fixed: list[tuple[int, int]] = []
        """The axes that the exporter could not leave open."""

    def case(self, arguments: Sequence[Any]) -> tuple[object, ...]:
        """The numbers that a model for these arguments has built in."""
        sizes = ((i, axis, arguments[i].shape[axis]) for i, axis in self._fixed)
        return *(arguments[i] for i in self._constants), *sizes

    def model(
        self, arguments: Sequence[Any], outputs: Sequence[int], weights: Mapping[str, Array]
    ) -> onnx.ModelProto:
        """It returns the results at the positions `outputs`, and has the `weights` as constants."""
        import onnx

        def build(folder: Path) -> cache.Stamps:
            self._exported(arguments, outputs).save(folder / _FILE)
            return {}

        def read(folder: Path) -> onnx.ModelProto:
            return onnx.load(folder / _FILE)  # pyright: ignore[reportUnknownMemberType]

        while True:
            key = self._key(), self.case(arguments), outputs
            model = cache.fetch(key, build, read)
            shapes = {x.name: x.type.tensor_type.shape.dim for x in model.graph.input}
            fixed = [(i, a) for i, a in self._axes if shapes[f"input{i}"][a].HasField("dim_value")]
            self._fixed = sorted({*self._fixed, *fixed})
            if all(shapes[f"input{i}"][a].dim_value == arguments[i].shape[a] for i, a in fixed):
                break
        fed = [x for x in model.graph.input if x.name not in weights]
        del model.graph.input[:]
        model.graph.input.extend(fed)
        model.graph.initializer.extend(
            onnx.numpy_helper.from_array(x, n) for n, x in weights.items()
        )
        return model

    def _key(self) -> object:
        graph, digest = self._graph, hashlib.sha256()
        for module in graph.modules():
            digest.update(module.code.encode())
            for node in module.graph.find_nodes(op="get_attr"):
                if isinstance(x := attrgetter(node.target)(module), torch.Tensor):
                    digest.update(f"{x.dtype}{x.shape}".encode() + to_array(x.cpu()).tobytes())
        types = [
            (x.dtype, x.device, x.shape, x.stride()) if i in self.tensors else str(x)
            for i, x in enumerate(self.traced)
        ]
        libraries = torch.__version__, version("onnxscript"), torch.get_default_dtype()
        return installation(), libraries, digest.hexdigest(), types

    def _exported(self, arguments: Sequence[Any], outputs: Sequence[int]) -> Any:
        tensors = self.tensors

        def forward(*inputs: Any) -> Any:
            given = dict(enumerate(arguments))
            for i, x in zip(tensors, inputs, strict=True):
                given[i] = torch.view_as_complex(x) if arguments[i].is_complex() else x
            given |= {i: given[tensor].shape[axis] for i, (tensor, axis) in self._sizes.items()}
            results = module.pure(*given.values())
            chosen = (results[n] for n in outputs)
            return tuple(as_real(y) if isinstance(y, torch.Tensor) else y for y in chosen)

        module = torch.nn.Module()
        module.forward, module.pure = forward, self._graph
        loose = tuple({a: torch.export.Dim.AUTO for j, a in self._axes if j == i} for i in tensors)
        with torch.inference_mode(False), torch.no_grad():
            inputs = tuple(as_real(torch.empty_like(arguments[i])) for i in tensors)
            try:
                shapes = (loose,) if tensors else None
                program = torch.export.export(module.eval(), inputs, dynamic_shapes=shapes)
            except Exception as error:  # PyTorch has no class for these.
                notes = [str(error).strip().partition("\n")[0]]
                raise UnsupportedError("PyTorch cannot export this graph", notes=notes) from error
            return export(program, input_names=[f"input{i}" for i in tensors])


def _expect_plain(node: Any) -> None:
    """ONNX has dense tensors without strides, so an op that reads memory by strides would go wrong."""
    traced = node.meta.get("val")
    if isinstance(traced, torch.Tensor) and (traced.layout != torch.strided or traced.is_quantized):
        raise UnsupportedError("the back end 'tenfold' takes no sparse or quantized tensors")
    if node.target is torch.ops.higher_order.with_effects:
        raise UnsupportedError(f"the back end 'tenfold' has no {node.args[1]}, which has an effect")
    if "as_strided" in str(node.target):
        source = node.args[0].meta["val"]
        if not source.is_contiguous() or symbol_of(source.storage_offset()) != 0:
            raise UnsupportedError("the back end 'tenfold' has as_strided only for dense tensors")
