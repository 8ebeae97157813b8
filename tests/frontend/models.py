"""Small ONNX models from text, and their comparison with onnxruntime."""

import numpy as np
import onnx.parser
import onnxruntime

import tenfold
from tenfold.dialects.text import parse_module, print_module, verify_module
from tenfold.frontend.sources import load_module


def model(text, opset=20, functions=""):
    """`text` is a graph without its name. Outputs need no types."""
    header = f'<ir_version: 10, opset_import: ["" : {opset}, "local" : 1]>'
    return onnx.parser.parse_model(f"{header} graph {text} {functions}")


def function(text):
    return f'<domain: "local", opset_import: ["" : 20, "local" : 1]> {text}'


def ir(text, opset=20):
    return print_module(load_module(model(text, opset)))


def run(source, engine="reference", **feeds):
    return tenfold.compile(source, engine=engine, threads=1).run(None, feeds, seed=0)


def draw(proto, values):
    """Inputs: those in `values` as given, and the others random, at the sizes in `values`."""
    rng, feeds = np.random.default_rng(0), {}
    for port in proto.graph.input:
        dtype = onnx.helper.tensor_dtype_to_np_dtype(port.type.tensor_type.elem_type)
        if port.name in values:
            feeds[port.name] = np.array(values[port.name], dtype)
        else:
            sizes = port.type.tensor_type.shape.dim
            shape = [values[size.dim_param] if size.dim_param else size.dim_value for size in sizes]
            array = rng.standard_normal(shape) * (1 if dtype.kind == "f" else 3)
            feeds[port.name] = np.asarray(array > 0 if dtype.kind == "b" else array).astype(dtype)
    return feeds


def check_against_onnxruntime(proto, samples, engine):
    """One compiled model must match at every sample, and its IR must verify once printed."""
    text = print_module(load_module(proto))
    verify_module(parsed := parse_module(text))
    assert print_module(parsed) == text
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(proto.SerializeToString(), options)
    compiled = tenfold.compile(proto, engine=engine, threads=1)
    for values in samples:
        feeds = draw(proto, values)
        pairs = zip(
            proto.graph.output, compiled.run(None, feeds), session.run(None, feeds), strict=True
        )
        for port, actual, wanted in pairs:
            message = f"{port.name} at {values}"
            np.testing.assert_allclose(actual, wanted, 1e-4, 1e-5, err_msg=message, strict=True)
