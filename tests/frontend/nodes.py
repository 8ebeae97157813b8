"""Models of one node with given arrays, and their comparison with onnxruntime."""

import ml_dtypes
import numpy as np
import onnxruntime
from onnx import helper, numpy_helper

import tenfold
from tenfold.dialects.text import new_context, parse_module, print_module, verify_module
from tenfold.frontend.sources import load_module
from tenfold.transforms.optimize import Optimize

INT4, UINT4 = np.dtype(ml_dtypes.int4), np.dtype(ml_dtypes.uint4)


class Draw:
    def __init__(self):
        self.rng = np.random.default_rng(0)

    def __call__(self, *shape, dtype=np.float32):
        if np.dtype(dtype).kind == "f":
            return self.rng.standard_normal(shape).astype(dtype)
        limits = ml_dtypes.iinfo(dtype)
        return self.rng.integers(limits.min, limits.max + 1, shape).astype(dtype)


def graph(nodes, arrays, outputs, fed):
    """A model whose inputs are the arrays named in `fed`, and its feeds. The others are weights."""
    feeds = {name: np.asarray(x) for name, x in arrays.items() if x is not None and name in fed}
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in feeds.items()
    ]
    weights = [
        numpy_helper.from_array(np.asarray(x), name)
        for name, x in arrays.items()
        if x is not None and name not in fed
    ]
    results = [helper.make_empty_tensor_value_info(name) for name in outputs if name]
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    body = helper.make_graph(nodes, "graph", inputs, results, weights)
    return helper.make_model(body, opset_imports=opsets, ir_version=10), feeds


def node(op, arrays, outputs=("y",), fed=None, domain="com.microsoft", **attributes):
    """`arrays` has the node's inputs in order; None for one that is left out."""
    names = [name if x is not None else "" for name, x in arrays.items()]
    only = helper.make_node(op, names, outputs, domain=domain, **attributes)
    return graph([only], arrays, outputs, arrays if fed is None else fed)


def expected(proto, feeds):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    return onnxruntime.InferenceSession(proto.SerializeToString(), options).run(None, feeds)


def optimized(proto):
    Optimize().apply(new_context(), module := load_module(proto))
    verify_module(parse_module(print_module(module)))
    return module


def compare(proto, feeds, wanted=None, engine="reference", cut=lambda outputs: outputs):
    """The model must agree both as imported and optimized. `cut` drops what is unspecified."""
    wanted = cut(expected(proto, feeds) if wanted is None else wanted)
    for source in [proto, optimized(proto)] if engine == "reference" else [proto]:
        actual = cut(tenfold.compile(source, engine=engine, threads=1).run(None, feeds))
        for number, (found, want) in enumerate(zip(actual, wanted, strict=True)):
            largest = float(np.abs(want).max(initial=0))
            share = {"float32": 1e-5, "float16": 2e-3}.get(want.dtype.name, 0)
            np.testing.assert_allclose(found, want, 0, share * largest, True, number, strict=True)
