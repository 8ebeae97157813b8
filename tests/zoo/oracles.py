"""A model's run in float64, which shows how much of an error is the model's own doing."""

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

import tenfold


def _widen(tensor):
    if tensor.data_type == TensorProto.FLOAT:
        tensor.CopyFrom(
            numpy_helper.from_array(numpy_helper.to_array(tensor).astype(float), tensor.name)
        )


def _in_doubles(graph):
    for port in graph.input:
        if port.type.tensor_type.elem_type == TensorProto.FLOAT:
            port.type.tensor_type.elem_type = TensorProto.DOUBLE
    for tensor in graph.initializer:
        _widen(tensor)
    for attribute in (each for node in graph.node for each in node.attribute):
        if attribute.name in ("to", "dtype") and attribute.i == TensorProto.FLOAT:
            attribute.i = TensorProto.DOUBLE
        elif attribute.HasField("t"):
            _widen(attribute.t)
        elif attribute.HasField("g"):
            _in_doubles(attribute.g)


def run_in_doubles(model, feeds):
    """Op by op in NumPy, since onnxruntime has no convolution of doubles."""
    wide = onnx.ModelProto.FromString(model.SerializeToString())
    _in_doubles(wide.graph)
    feeds = {name: x.astype(float) if x.dtype == np.float32 else x for name, x in feeds.items()}
    return tenfold.compile(wide, engine="reference").run(None, feeds)


def session(model, optimizes=True):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    options.add_session_config_entry("session.x64quantprecision", "1")  # No sum may saturate.
    if not optimizes:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def in_pieces(model, cuts, samples):
    """A model in which the values named in `cuts` are outputs, and their users read new inputs.

    Returns it with the samples, which now also feed those inputs with what onnxruntime computes.
    So an error cannot grow beyond the next cut.
    """
    model = onnx.ModelProto.FromString(model.SerializeToString())
    model.graph.output.extend(map(helper.make_empty_tensor_value_info, cuts))
    whole, fed = session(model, optimizes=False), {name: f"{name} as fed" for name in cuts}
    values = [dict(zip(fed.values(), whole.run(cuts, feeds), strict=True)) for feeds in samples]
    for name in fed.values():
        axes = zip(*(each[name].shape for each in values), strict=True)
        shape = [sizes[0] if len(set(sizes)) == 1 else f"one of {sizes}" for sizes in axes]
        code = helper.np_dtype_to_tensor_dtype(values[0][name].dtype)
        model.graph.input.append(helper.make_tensor_value_info(name, code, shape))
    for node in model.graph.node:
        node.input[:] = [fed.get(name, name) for name in node.input]
    del model.graph.value_info[:]
    return model, [feeds | more for feeds, more in zip(samples, values, strict=True)]
