import numpy as np
import onnx
import pytest
from onnx import helper

import tenfold
from tenfold.dialects import nn
from tenfold.dialects.nn.function import main_function
from tenfold.dialects.text import print_module
from tenfold.errors import NeedsInputs
from tenfold.frontend import registry
from tenfold.frontend.sources import load_module
from tenfold.support.selection import Selection
from tests.frontend.models import function, ir, model, run

NEGATE = "(float[n] x) => (y) { y = Neg (x) }"


def refusal(source, kind=tenfold.ModelError):
    with pytest.raises(kind) as caught:
        load_module(source)
    return str(caught.value)


def test_a_shape_subgraph_stays_and_its_reshape_knows_the_sizes():
    text = ir("""(float[a, b, 8] x) => (y) <int64[1] rest = {-1}> {
        last = Shape <start = 2> (x)
        shape = Concat <axis = 0> (rest, last)
        y = Reshape (x, shape)
    }""")
    assert "%y = nn.reshape %x, sources %shape {shape = [a * b, 8]}" in text


def test_a_size_of_zero_is_guarded_only_where_it_would_copy_another():
    graph = "(float[a, b] x) => (y) {{ {} s = Shape (z) y = Reshape (x, s) }}"
    assert "nn.guard" not in ir(graph.format("z = Neg (x)"))
    assert "nn.guard b >= 1" in ir(graph.format("z = Transpose (x)"))


def test_a_slice_to_a_far_bound_keeps_its_symbol():
    text = ir("""(float[n] x) => (y) <int32[1] start = {0}, int32[1] end = {2147483647}> {
        y = Slice (x, start, end)
    }""")
    assert "size = n}" in text and "nn.guard n <= 2147483647" in text


def test_equal_masks_share_a_symbol():
    text = ir("(bool[n] m) => (y) { a = NonZero (m) b = NonZero (m) y = Add (a, b) }")
    assert text.count("nn.bind") == 1 and "nn.guard" not in text


def test_guards_of_an_ordering_end_refinement():
    source = model("""(float[n] x, float[k] u) => (y) <int64[1] zero = {0}> {
        end = Shape (u)
        head = Slice (x, zero, end)
        y = Einsum <equation = "i,i->"> (head, u)
    }""")
    compiled = tenfold.compile(source, engine="loop")
    assert compiled.run(None, {"x": [1, 2, 3], "u": [4, 5]}) == [14]
    with pytest.raises(tenfold.InputError, match="k <= n"):
        compiled.run(None, {"x": [1], "u": [4, 5]})


def test_a_failed_guard_names_the_node_and_the_input():
    source = model('(float[n] x, float[3] w) => (y) { ["/head/Dot"] y = MatMul (x, w) }')
    with pytest.raises(tenfold.InputError, match=r"(?s)node '/head/Dot'.*'x' has n = 2"):
        run(source, x=[1, 2], w=[1, 2, 3])


def test_unnamed_and_negative_dims_are_independent():
    source = model("(float[?, ?, ?, ?, ?] x) => (y) { y = Neg (x) }")
    sizes = source.graph.input[0].type.tensor_type.shape.dim
    sizes[1].dim_value, sizes[2].dim_param, sizes[3].dim_param = -1, "?", "past + 1"
    sizes[4].dim_param = "x_0"
    assert run(source, x=np.ones((1, 2, 3, 4, 5), np.float32))[0].shape == (1, 2, 3, 4, 5)


def test_declared_output_shapes_are_only_hints():
    assert run(model("(float[n] x) => (float[7, 7] y) { y = Neg (x) }"), x=[1])[0].tolist() == [-1]


def test_an_initializer_that_is_also_an_input_is_a_constant():
    source = model("(float[1] x, float[1] w) => (y, w) <float[1] w = {2}> { y = Mul (x, w) }")
    assert run(source, x=[3]) == [[6], [2]]


def test_unsorted_nodes_and_the_values_that_subgraphs_capture():
    source = model("""(float[1] x, bool c) => (z) {
        z = If (c) <then_branch = t () => (r) { r = Neg (y) }, else_branch = e () => (y) {}>
        y = Add (w, w)
        w = Abs (x)
    }""")
    assert run(source, x=[-2], c=True) == [[-4]]


def test_local_functions_take_attributes_and_defaults():
    functions = function(
        "Leak <slope: float = 0.5> (a) => (b) { b = LeakyRelu <alpha: float = @slope> (a) }"
    ) + function(
        "Twice <s> (a) => (c) { b = local.Leak <slope: float = @s> (a) c = local.Leak (b) }"
    )
    source = model("(float[1] x) => (y) { y = local.Twice <s = 0.25> (x) }", functions=functions)
    assert run(source, x=[-8]) == [[-1]]


def test_a_long_chain_in_reverse_order():
    source = model("(float[n] v0) => (v3000) {}")
    nodes = (helper.make_node("Neg", [f"v{i}"], [f"v{i + 1}"]) for i in reversed(range(3000)))
    source.graph.node.extend(nodes)
    assert run(source, v0=[2]) == [[2]]


def test_all_unsupported_ops_are_listed_at_once():
    source = model(
        """(float[1] x, bool c) => (z) {
            a = local.Mystery (x)
            b = local.Mystery (a)
            z = If (c) <then_branch = t () => (r) { r = local.Wrapper (b) }, else_branch = e () => (b) {}>
        }""",
        functions=function("Wrapper (a) => (b) { b = StringSplit (a) }"),
    )
    assert refusal(source, tenfold.UnsupportedError).splitlines() == [
        "unsupported ops: StringSplit, local.Mystery",
        "note: StringSplit is used by node 'b'",
        "note: local.Mystery is used by node 'a' and 1 more",
    ]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y = Neg (a) a = Neg (b) b = Neg (a)", "node 'a': the graph has a cycle"),
        ("y = Neg (x) y = Abs (x)", "'y' is defined twice"),
        ("y = Neg (nothing)", "node 'y': 'nothing' is not defined"),
        ("z = Neg (x)", "'y' is not defined"),
        ("y = Add (x)", "Add takes at least 2 inputs, not 1"),
        ('y = Add ("", x)', "input 0 of Add must not be left out"),
        ("y = Neg <axis = 1> (x)", "Neg has no attribute 'axis'"),
        ("y = Softmax <axis = 1.0> (x)", "the attribute 'axis' must be of type int"),
        ("y = Softmax <axis = 2> (x)", "axis 2 is out of range for rank 2"),
        ("y = Concat (x)", "Concat needs the attribute 'axis'"),
        ("y = MatMul (x, x)", "node 'y': nn.matmul: the inner sizes differ: 3 and 2"),
        ("y = DepthToSpace <blocksize = 2> (x)", "do not suit DepthToSpace"),
        ('y = Einsum <equation = "ij->k"> (x)', "does not suit the inputs"),
        (
            "s = Constant <value_ints = [4294967296, 4294967296]> () y = ConstantOfShape (s)",
            "no tensor can have the shape",
        ),
    ],
)
def test_invalid_graphs(body, message):
    assert message in refusal(model(f"(float[2, 3] x) => (y) {{ {body} }}"))


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (model(NEGATE, 30), "opset 30 is newer than the newest that is supported, 29"),
        (model("(string[1] x) => (x) {}"), "the element type string is not supported"),
        (model("(float[] x) => (x) {}"), "the rank of 'x' must be known when compiling"),
        (
            model("(float[1] x) => (y) { y = Add <broadcast = 1> (x, x) }", 6),
            "the attribute 'broadcast' is not supported",
        ),
        (
            model("(float[n] x) => (y) { s = Size (x) y = Unsqueeze (x, s) }"),
            "Unsqueeze is not supported with parameters that are only known at run time",
        ),
        (
            model(
                "(float[1] x) => (y) { y = local.F (x) }",
                functions=function("F (a) => (b) { b = local.F (a) }"),
            ),
            "functions recurse",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unsupported_models(source, message):
    assert message in refusal(source, tenfold.UnsupportedError)


def test_an_opset_that_no_node_uses_is_ignored():
    source = model(NEGATE)
    source.opset_import.append(helper.make_opsetid("com.example", 1000))
    assert run(source, x=[1]) == [[-1]]


def test_an_input_that_decides_a_rank_is_fixed_and_then_checked():
    source = model("(float[2, 3] x, int64[1] axes) => (y) { y = ReduceSum (x, axes) }")
    with pytest.raises(NeedsInputs) as caught:
        load_module(source)
    assert caught.value.inputs == ["axes"]
    module, x = (
        load_module(source, selection=Selection(fixed={"axes": np.array([1])})),
        np.ones((2, 3), np.float32),
    )
    assert run(module, x=x, axes=[1])[0].tolist() == [[3], [3]]
    with pytest.raises(tenfold.InputError, match="the value that the model was compiled for"):
        run(module, x=x, axes=[0])


def test_a_list_serves_as_an_input_that_is_fixed():
    source = model('(float[2] x, float[1] scales) => (y) { y = Resize (x, "", scales) }')
    assert run(source, x=[1, 2], scales=[2])[0].tolist() == [1, 1, 2, 2]


def test_two_sizes_that_may_each_be_1_have_a_guard_that_says_so():
    source = model("(float[a] x, float[b] y) => (z) { w = Add (x, y) z = Mul (y, x) }")
    assert print_module(load_module(source)).count("nn.guard a broadcasts_with b") == 1
    assert run(source, x=[2], y=[3, 4])[0].tolist() == run(source, x=[3, 4], y=[2])[0].tolist()
    with pytest.raises(tenfold.InputError, match="needs a broadcasts_with b"):
        run(source, x=[1, 2], y=[1, 2, 3])


def test_converters_are_chosen_by_domain_and_version():
    @registry.converter("Scale", domain="local")
    def scale(b, x, *, factor=2.0):
        return b.mul(x, factor)

    @registry.converter("Scale", domain="local", since=3)
    def negate(b, x):
        return b(nn.Neg(x))

    source = model("(float[1] x) => (y) { y = local.Scale (x) }")
    results = []
    for source.opset_import[1].version in 2, 3:
        results += run(source, x=[5])
    assert results == [[10], [-5]]


def test_a_sparse_initializer():
    source = model("(float[2, 2] x) => (y) { y = Add (x, w) }")
    values = onnx.numpy_helper.from_array(np.array([5], np.float32), "w")
    places = onnx.numpy_helper.from_array(np.array([[1, 0]]))
    source.graph.sparse_initializer.append(helper.make_sparse_tensor(values, places, [2, 2]))
    assert run(source, x=np.ones((2, 2), np.float32))[0].tolist() == [[1, 1], [6, 1]]


def test_dims_are_substituted():
    module = load_module(model(NEGATE), {"n": 4})
    assert main_function(module).body.block.args[0].type == nn.tensor([4])
    with pytest.raises(tenfold.InputError, match=r"no dim 'm'\nnote: its dims are n"):
        load_module(model(NEGATE), {"m": 4})


@pytest.mark.parametrize(
    "call",
    [
        "FusedConv <novel = 1> (image, image)",
        "FusedGemm <novel = 1> (matrix, matrix)",
        "Attention <num_heads = 1, novel = 1> (tokens, matrix)",
        "NhwcMaxPool <kernel_shape = [1, 1], novel = 1> (bytes)",
        "QLinearSigmoid <novel = 1> (bytes, scale, zero, scale)",
        "QLinearAveragePool <kernel_shape = [1, 1], novel = 1> (bytes, scale, zero, scale)",
        "QLinearConv <novel = 1> (bytes, scale, zero, bytes, scale, zero, scale, zero)",
    ],
)
def test_an_unknown_attribute_that_a_converter_hands_on_is_refused(call):
    source = onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["" : 21, "com.microsoft" : 1]>
        g (float[1, 1, 3, 3] image, float[3, 3] matrix, float[1, 2, 3] tokens,
           uint8[1, 1, 3, 3] bytes, float scale, uint8 zero) => (y) {{ y = com.microsoft.{call} }}
    """)
    with pytest.raises(tenfold.UnsupportedError, match="the attribute 'novel' is not supported"):
        load_module(source)
