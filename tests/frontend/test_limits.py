"""Models beyond a stated limit are refused, and long ones stay simple."""

import resource
import subprocess
import sys

import onnx
import pytest

import tenfold
from tenfold.dialects.nn.function import main_function, returned
from tenfold.frontend.sources import load_module
from tests.frontend.models import function, model


def chain(length, step, inputs="float[n] v0", constants=""):
    """`step` computes v@ from v#."""
    nodes = (step.replace("#", str(i)).replace("@", str(i + 1)) for i in range(length))
    return model(f"({inputs}) => (v{length}) {constants} {{ {' '.join(nodes)} }}")


def nested_loops(depth):
    body = "r0 = Neg (x)"
    for i in range(depth):
        body = (
            f'r{i + 1} = Loop (m, "", x) <body = b (i{i}, c{i}, v{i}) => (c{i}, r{i}) {{ {body} }}>'
        )
    return model(f"(float[1] x, int64 m) => (r{depth}) {{ {body} }}")


def calls(depth, body):
    """Each function's `body` calls F, which is the next one."""
    texts = [f"F{i} (a) => (c) {{ {body.replace('F', f'local.F{i + 1}')} }}" for i in range(depth)]
    functions = "".join(map(function, [*texts, f"F{depth} (a) => (c) {{ c = Neg (a) }}"]))
    return model("(float[1] x) => (y) { y = local.F0 (x) }", functions=functions)


def ir(shape, line=""):
    return f"func.func @main(%x: !nn.tensor<[{shape}], f32>) {{\n{line}\nfunc.return\n}}"


BEYOND = [
    (calls(40, "b = F (a) c = F (b)"), "more than 1,000,000 nodes"),
    (calls(70, "c = F (a)"), "nest more than 64 deep"),
    (nested_loops(7), "Loop is not supported inside 6 other loops"),
    (model("(float[4294967296, 4294967296] x) => (x) {}"), "no tensor can have the shape"),
    (model(f"(float[{', '.join('1' * 33)}] x) => (x) {{}}"), "33 axes, and the limit is 32"),
    (
        model(
            f"(float[1, 1{', 2' * 12}] x, float[1{', 1' * 12}, 12] g) => (y) "
            "{ y = GridSample (x, g) }"
        ),
        "more than 256 cells",
    ),
    (
        chain(
            40,
            "v@ = If (c#) <then_branch = t () => (r#) { r# = Concat <axis = 0> (v#, v#) },"
            "else_branch = e () => (v#) {}>",
            "float[n] v0, " + ", ".join(f"bool c{i}" for i in range(40)),
        ),
        "too intricate",
    ),
    (
        chain(
            12,
            "u# = Unsqueeze (v#, one) m# = Mul (u#, v#) r# = Reshape (m#, flat) "
            "v@ = Concat <axis = 0> (r#, v0)",
            constants="<int64[1] one = {1}, int64[1] flat = {-1}>",
        ),
        "too intricate",
    ),
    (
        model(
            f"(float[{', '.join(f'n{i}' for i in range(30))}] x) => (y) "
            f"<int64[60] pads = {{{', '.join('1' * 60)}}}> "
            "{ padded = Pad (x, pads) y = Flatten (padded) }"
        ),
        "too intricate",
    ),
    (
        ir("a, b, c, d, e, f", f"nn.guard a{' * a' * 80} floordiv (a + b + c + d + e + f) >= 1"),
        "too intricate",
    ),
    (ir("4294967296, 4294967296"), "no tensor can have the shape"),
    (ir("1", "%y = nn.constant 99999999999x0x99999999999xf32[]"), "no tensor can have the shape"),
    (ir("n, m", f"nn.guard n{' floordiv m' * 3000} >= 1"), "too intricate"),
    (ir("n, m", f"nn.guard 1{' * (n + m)' * 3000} >= 1"), "too many factors"),
]

LOAD = """
import sys, tenfold
from tenfold.frontend.sources import load_module
for path in sys.argv[1:]:
    try:
        print(type(load_module(path)))
    except tenfold.Error as error:
        print(error.message)
"""


def cap():
    resource.setrlimit(resource.RLIMIT_AS, (2**31, 2**31))
    resource.setrlimit(resource.RLIMIT_CPU, (60, 60))


def test_models_beyond_a_limit_are_refused_in_little_memory(tmp_path):
    paths = []
    for number, (source, _) in enumerate(BEYOND):
        if isinstance(source, str):
            paths.append(tmp_path / f"{number}.mlir")
            paths[-1].write_text(source)
        else:
            paths.append(tmp_path / f"{number}.onnx")
            onnx.save(source, paths[-1])
    output = subprocess.check_output(
        [sys.executable, "-c", LOAD, *paths], text=True, preexec_fn=cap
    )
    for line, (_, message) in zip(output.splitlines(), BEYOND, strict=True):
        assert message in line


def test_a_chain_of_slices_has_a_flat_size():
    constants = "<int64[1] start = {1}, int64[1] end = {-2}>"
    module = load_module(chain(100, "v@ = Slice (v#, start, end)", constants=constants))
    assert str(returned(main_function(module))[0].type.shape) == "(n - min(n, 300),)"


@pytest.mark.parametrize(
    ("text", "feeds"),
    [
        ("() => (y) <int64[1] s = {140737488355328}> { y = ConstantOfShape (s) }", {}),
        ("(float x, int64[3] s) => (y) { y = Expand (x, s) }", {"x": 1, "s": [2**40] * 3}),
        ("(float x, int64[3] s) => (y) { y = Expand (x, s) }", {"x": 1, "s": [2**40, 2**40, 0]}),
    ],
)
def test_a_tensor_beyond_memory_is_an_error_of_the_run(text, feeds):
    with pytest.raises(tenfold.InputError, match="not enough memory"):
        tenfold.compile(model(text), engine="reference").run(None, feeds)
