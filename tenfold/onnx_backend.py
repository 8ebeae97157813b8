"""ONNX's Backend API, for its test runner and for tools that take any backend.

    import tenfold.onnx_backend as backend
    outputs = backend.prepare(model).run([x, y])

Keywords go to `tenfold.compile`.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend import base

import tenfold
from tenfold.compiler.request import why_no_gpu
from tenfold.errors import NeedsInputs
from tenfold.frontend.schemas import NEWEST_OPSET
from tenfold.frontend.sources import load_module
from tenfold.ir.weights.onnx_file import initializers

__all__ = ["Backend", "is_compatible", "prepare", "run_model", "run_node", "supports_device"]


class _Prepared(base.BackendRep):
    def __init__(self, model: onnx.ModelProto, options: Mapping[str, Any]) -> None:
        constants = dict(initializers(model.graph))
        self._inputs = [x.name for x in model.graph.input if x.name not in constants]
        self._outputs = base.namedtupledict("Outputs", [x.name for x in model.graph.output])
        self._model = tenfold.compile(model, **options)

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Takes a dict, a list in the order of the inputs, or one array."""
        feeds: Any = inputs
        if not isinstance(inputs, Mapping):
            arrays: Sequence[Any] = [feeds] if isinstance(inputs, np.ndarray) else feeds
            if len(arrays) != len(self._inputs):
                message = f"the model takes {len(self._inputs)} inputs, not {len(arrays)}"
                raise tenfold.InputError(message)
            feeds = dict(zip(self._inputs, arrays, strict=True))
        return self._outputs(*self._model.run(None, feeds))


class Backend(base.Backend):
    @classmethod
    def supports_device(cls, device: str) -> bool:
        kind = device.partition(":")[0]
        return kind == "CPU" or (kind == "CUDA" and not why_no_gpu())

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        try:
            load_module(model)
        except tenfold.UnsupportedError as error:
            return (
                isinstance(error, NeedsInputs)
                and error.what == "values"
                and cls.supports_device(device)
            )
        return cls.supports_device(device)

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> base.BackendRep:
        if not cls.supports_device(device):
            raise tenfold.UnsupportedError(
                f"this machine has no device {device}; the kinds are CPU and CUDA"
            )
        kind, _, number = device.partition(":")
        if kind == "CUDA":
            kwargs = {"target": "cuda", "device": int(number or 0), **kwargs}
        # ONNX's test runner passes its tolerances along.
        return _Prepared(model, {k: v for k, v in kwargs.items() if k not in ("rtol", "atol")})

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: object = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """`inputs` has an array for each input that is not left out."""
        feeds = dict(zip(filter(None, node.input), map(np.asarray, inputs), strict=True))
        declared = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in feeds.items()
        ]
        outputs = [onnx.ValueInfoProto(name=name) for name in node.output if name]
        opset = helper.make_opsetid(node.domain, kwargs.pop("opset_version", NEWEST_OPSET))
        graph = helper.make_graph([node], node.op_type, declared, outputs)
        model = helper.make_model(graph, opset_imports=[opset])
        return cls.run_model(model, feeds, device, **kwargs)


supports_device = Backend.supports_device
is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
