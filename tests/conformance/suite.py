"""The node tests of the onnx package, and what counts as passing one."""

import re
import traceback
import warnings
from importlib import import_module

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.case import node
from onnx.backend.test.runner import Runner

import tenfold
from tenfold import onnx_backend
from tenfold.ir.weights.onnx_file import ELEMENT_TYPES
from tests.conformance.expected import EXPECTED, EXPECTED_OF_REFERENCE, ORACLES


def collect(modules=()):
    """The cases of some of onnx's modules, or all. Importing a module computes its cases."""
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        if not modules:
            return node.collect_testcases(None)
        for name in modules:
            import_module(f"{node.__name__}.{name}")
    return list(node._NodeTestCases)


def is_ordinary(case):
    """Whether the inputs and outputs are tensors of bools, integers or floats of 8 to 64 bits."""
    ports = *case.model.graph.input, *case.model.graph.output
    return all(port.type.tensor_type.elem_type in ELEMENT_TYPES for port in ports)


def expectation(case, engine):
    """The outcome that the case must have, and why."""
    if not is_ordinary(case):
        return "refused", "a type that is not supported"
    listed = EXPECTED | (EXPECTED_OF_REFERENCE if engine == "reference" else {})
    for pattern, expected in listed.items():
        if re.fullmatch(pattern, case.name.removeprefix("test_")):
            return expected
    return "passed", ""


def _arrays(items):
    return [numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else x for x in items]


def _difference(case, wanted, actual):
    try:
        Runner.assert_similar_outputs(list(map(np.asarray, wanted)), actual, case.rtol, case.atol)
    except AssertionError as error:
        return str(error)


def attempt(case, engine, target="native"):
    """The outcome and a detail: passed, refused, differs, crashed, or a key of `ORACLES`."""
    ((given, stored),) = (map(_arrays, data) for data in case.data_sets)
    try:
        actual = onnx_backend.prepare(case.model, engine=engine, target=target, threads=1).run(
            given
        )
    except tenfold.UnsupportedError as error:
        return "refused", str(error)
    except Exception:
        return "crashed", traceback.format_exc(limit=-3)
    outcome, difference = expectation(case, engine)[0], _difference(case, stored, actual)
    if difference is None and outcome != "random":  # A few random bits may agree by chance.
        return "passed", ""
    if oracle := ORACLES.get(outcome):
        pairs = zip(oracle(given, actual), stored, strict=True)
        wanted = [x.astype(like.dtype).reshape(like.shape) for x, like in pairs]
        if (difference := _difference(case, wanted, actual)) is None:
            return outcome, ""
    return "differs", difference
